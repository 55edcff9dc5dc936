"""sources.json and the context's .venv, with the real pip and an index in a folder."""
import json
import zipfile

import pytest

from harness import wait_until

SLOW = 240
pytestmark = pytest.mark.timeout(600)

# Stands in for "python -m venv" where a test is about what surrounds it. It waits while "hold" exists.
QUICK_VENV = """#!/bin/bash
[[ $2 == -c ]] && exec /usr/bin/python3 -I -c "import sys; sys.executable = '$0'
$3"
[[ ! -e broken ]] || { echo 'ensurepip is not available'; exit 1; }
set -- "$1" "$2" "$3" "$5"
mkdir -p "$4/bin"; echo made >> count; echo "home = $4" > "$4/pyvenv.cfg"
while [[ -e hold ]]; do sleep 0.05; done
printf '#!/bin/sh\\necho "%s $*"\\n' "$4" > "$4/bin/pip"; chmod +x "$4/bin/pip"
"""


def declare(node, **sections):
    (node.config / "sources.json").write_text(json.dumps(sections))


def workspace(node):
    node.run("context", "create", "demo")
    return node.volume / "demo"


def publish(index, name):
    (index / name).mkdir(parents=True)
    wheel = f"{name}-1.0-py3-none-any.whl"
    (index / name / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
    with zipfile.ZipFile(index / name / wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{name}.py", "answer = 42\n")
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


@pytest.fixture
def quick(node):
    """The workspace of a node whose interpreter makes a venv at once."""
    home = workspace(node)
    (home / "python").write_text(QUICK_VENV)
    (home / "python").chmod(0o755)
    declare(node, runtime={"interpreters": {"python": str(home / "python")}})
    return home


def test_pip_installs_from_the_registry_into_a_new_venv(node):
    home = workspace(node)
    publish(home / "index", "small")
    declare(node, package_managers={"pip": {"registries": [{"url": f"file://{home}/index"}]}})
    # Otherwise pip would turn to its default index.
    assert node.exec("echo $PIP_INDEX_URL").stdout == f"file://{home}/index\n"
    done = node.run("exec", "demo", "--", "python3", "-m", "pip", "install", "-q", "small", timeout=SLOW)
    assert (done.stdout, done.stderr) == ("", "")
    done = node.exec("command -v python; python -c 'import small; print(small.__file__)'")
    assert done.stdout.split()[0] == f"{home}/.venv/bin/python"
    assert done.stdout.split()[1].startswith(f"{home}/.venv/lib/")
    assert not [path for path in (home / ".venv/bin").iterdir()
                if not path.is_symlink() and b".workfs-venv" in path.read_bytes()]


@pytest.mark.parametrize("command", ["pip install x", "git clone -q none copy 2>/dev/null"])
def test_a_job_that_installs_or_clones_is_capped(node, quick, command):
    declare(node, runtime={"interpreters": {"python": str(quick / "python")}},
            package_managers={"pip": {"max_install_size_mb": 1}}, git={"max_clone_size_mb": 1})
    assert "quota exceeded" in node.exec(f"{command}; head -c 2M /dev/zero > a", status=1).stderr
    node.exec("head -c 2M /dev/zero > b")


def test_npm_reads_its_registry(node):
    declare(node, package_managers={"npm": {"registries": [{"url": "https://npm.example/"}]}})
    assert node.exec("npm config get registry", timeout=SLOW).stdout == "https://npm.example/\n"


def test_denied_jobs_never_start(node):
    home = workspace(node)
    declare(node, package_managers={"pip": {"blocked_packages": ["bad-one"]}},
            git={"allowed_remotes": ["https://hub.example/*"]})
    (home / "data/r.txt").write_text("six\r\nBad_One==1\r\n", encoding="utf-16")
    (home / ".scratch/r.txt").write_text("bad.one\n")
    for script, why in [("cd data && pip install -r r.txt", "line 2"),
                        ("pip install -r /tmp/r.txt", "bad-one"),
                        ("env A=1 npm ci", "npm"), ("git clone other.example:app", "other.example")]:
        assert why in node.exec(f"touch ran; {script}", status=126).stderr
    assert not (home / "ran").exists() and not (home / ".venv").exists()


@pytest.mark.parametrize("padding", [0, 120000])
def test_the_script_runs_as_it_would_have(node, quick, padding):
    """The longer one travels in pieces."""
    script = "echo $0 $# $SHLVL $- $LINENO; cat\n%s x >/dev/null\nno-such-program\nexit 7 #" + "x" * padding
    runs = [node.exec(script % command, "--stdin", input="in\n", status=7)
            for command in ("echo", "pip install")]
    assert runs[0].stdout == runs[1].stdout and "line 3: no-such-program" in runs[1].stderr
    assert (quick / ".venv/bin/pip").exists()


def test_parallel_jobs_make_one_venv(node, quick):
    (quick / "hold").touch()
    jobs = [node.detach("pip install x", "--parallel") for _ in range(3)]
    wait_until((quick / "count").exists)
    wait_until(lambda: all(node.show(job)["state"] == "working" for job in jobs))
    node.exec("rm hold", "--parallel")
    assert [node.wait(job)["stdout"] for job in jobs] == [f"{quick}/.venv install x\n"] * 3
    assert (quick / "count").read_text() == "made\n"


def test_a_killed_job_leaves_no_half_venv(node, quick):
    (quick / "hold").touch()
    job = node.detach("pip install x")
    wait_until((quick / "count").exists)
    node.run("job", "cancel", "demo", job, status=None)
    assert node.wait(job)["state"] == "canceled" and not (quick / ".venv").exists()
    node.exec("rm hold")
    assert node.exec("pip install x").stdout == f"{quick}/.venv install x\n"
    assert not list((quick / ".scratch/.workfs-venv").iterdir())


def test_a_users_own_venv_is_left_alone(node, quick):
    node.exec("mkdir -p .venv/bin; ln -s /bin/echo .venv/bin/pip")
    assert node.exec("pip install x").stdout == "install x\n"
    assert not (quick / "count").exists()


def test_a_failure_names_the_remedy_and_runs_nothing(node, quick):
    (quick / "broken").touch()
    said = node.exec("touch ran; pip install x", status=125).stderr
    assert "ensurepip is not available" in said and "python3-venv" in said
    declare(node, runtime={"interpreters": {"python": "/no/python"}})
    assert "has no /no/python" in node.exec("touch ran; pip install x", status=125).stderr
    assert not (quick / "ran").exists() and not (quick / ".venv").exists()
