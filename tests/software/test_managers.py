"""Each package manager asks the registry of sources.json, and installs where people expect."""

import os

import pytest

from netkit import declare
from test_toolchains import make_wheel, run, write

pytestmark = pytest.mark.timeout(600)

PROJECT = """echo '{"name": "app"}' >package.json"""
COMMANDS = [
    ("pip", "pip install sample"),
    ("pip", "pipx install sample"),
    ("pip", "uvx sample"),
    ("pip", "uv venv -q env; uv pip install -p env sample"),
    ("pip", "uv init -q --bare app; cd app; uv add sample"),
    ("npm", "npx -y sample"),
    ("npm", f"{PROJECT}; yarn add sample"),
    ("npm", f"{PROJECT}; touch yarn.lock; yarn-berry add sample"),
    ("npm", f"{PROJECT}; pnpm add sample"),
    ("npm", "corepack install -g pnpm@9.0.0"),
    ("conda", "micromamba create -y -n env sample"),
    ("go", "go install sample.test/sample@v1.0.0"),
    ("cargo", "cargo install sample"),
    ("cargo", "cargo init -q --name app --vcs none; echo 'sample = \"1\"' >>Cargo.toml; cargo fetch"),
]


@pytest.fixture(autouse=True)
def managers(node):
    """Those that Debian lacks."""
    folder = os.environ["WORKFS_TEST_MANAGERS"]
    node.configure(sandbox={"paths": [folder], "bin": [f"{folder}/bin"]})
    write(node, {})


@pytest.mark.parametrize("manager, command", COMMANDS)
def test_it_asks_the_registry(node, net, manager, command):
    server = net.serve(lambda request: request.reply("none", 404), tls=False)
    registry = {"url": f"{server.url}/mirror/", "trusted": True}
    declare(node, package_managers={manager: {"registries": [registry]}})
    receipt = node.receipt(f"cd data; {command}", "--timeout", "300", status=None, timeout=320)
    assert any(request.path.startswith("/mirror/") for request in server.requests), receipt["stderr"]


def test_debians_cargo_asks_a_git_index(node, net):
    server = net.serve(lambda request: request.reply("none", 404), tls=False)
    registry = {"url": f"{server.url}/index.git", "trusted": True}
    declare(node, package_managers={"cargo": {"registries": [registry]}})
    receipt = node.receipt("/usr/bin/cargo install sample", "--timeout", "300", status=None, timeout=320)
    assert any(request.path.startswith("/index.git/") for request in server.requests), receipt["stderr"]


def test_go_installs_into_path(node):
    write(node, {"go.mod": "module app\n", "a.go": "package main; func main() { println(42) }"})
    assert run(node, "go install .; app 2>&1") == "42\n"


def test_a_projects_tools_use_its_own_venv(node):
    write(node, {"app/pyproject.toml": '[tool.poetry]\nname = "app"\nversion = "1"\ndescription = ""\n'
                                       'authors = []\n'})
    make_wheel(node, "greet")
    make_wheel(node, "own")
    run(node, "pip install --no-index greet*.whl")
    assert "/pypoetry/virtualenvs/app-" in \
        run(node, "cd app; poetry run python -c 'import sys; print(sys.prefix)'")
    run(node, "mkdir b; cd b; uv venv -q; uv pip install -q --no-index ../own*.whl; .venv/bin/own")
    node.exec("type own", status=1)
