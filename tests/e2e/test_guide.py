"""The commands of the guide and the README, taken from the pages. tests/cluster has those of cluster.md."""

import json
import urllib.request
from pathlib import Path

import pytest
from gitkit import add_base, add_worktree, git
from guidekit import GUIDE, read_steps, run_steps
from harness import PATIENCE_SECONDS
from test_manual import README, blocks
from test_mcp import call, initialize, line
from test_network import SECRET, serve_git, serve_index, serve_registry, trust


@pytest.fixture
def reader(node):
    """Has just built workfs, and so has the default volume and config folder, neither of which exists."""
    home = Path(node.env["HOME"])
    del node.env["WORKFS_VOLUME"], node.env["WORKFS_CONFIG"]
    node.env["PATH"] = f"{node.site.programs}:{node.env['PATH']}"
    node.volume, node.config = home / ".local/share/workfs/volume", home / ".config/workfs"
    return node


def follow(reader, page, stand_ins=None):
    run_steps(reader, read_steps(GUIDE / page, stand_ins), {"GIT_TOKEN": SECRET}, cwd=reader.env["HOME"])


@pytest.fixture
def forge(reader, net):
    """The pages' git host. Its stand_ins also add the test's CA to the workfs.json that a page writes."""
    server = serve_git(reader, net, "x-access-token")
    server.repository = (server.root / "team/app.git").rename(server.root / "team/api.git")
    git(reader, reader.root, "config", "--global", "http.sslCAInfo", net.ca)
    server.stand_ins = {"git.example.com": server.authority,
                        '"credentials": {': f'"network": {{"ca_file": "{net.ca}"}}, "credentials": {{'}
    return server


def subject(reader, forge, branch):
    return git(reader, forge.repository, "log", "-1", "--format=%s", branch)


def assert_agent_can_work(reader, page):
    """Starts the server of the page's MCP configuration, as a client would."""
    [configuration] = blocks(page, "json")
    server = json.loads(configuration)["mcpServers"]["workfs"]
    client = reader.spawn([server["command"], *server["args"]], stdin=-1)
    messages = [initialize(), call(1, "bash", command="echo $WORKFS_CONTEXT")]
    replies, _ = client.communicate(b"".join(map(line, messages)), PATIENCE_SECONDS)
    assert json.loads(replies.splitlines()[-1])["result"]["structuredContent"]["stdout"] == "demo\n"


def test_every_page_has_a_test():
    assert [page.name for page in GUIDE.glob("*.md")
            if f"test_{page.stem.replace('-', '_')}" not in globals()] == ["cluster.md"]


@pytest.mark.parametrize("step", [("echo 1", "2\n"), ("echo 1; echo 2", "1\n"), ("false | cat\ntrue", None)])
def test_a_wrong_page_is_noticed(reader, step):
    with pytest.raises(AssertionError):
        run_steps(reader, [step])


def test_readme(reader):
    run_steps(reader, read_steps(README))
    assert_agent_can_work(reader, README)


def test_first_steps(reader):
    follow(reader, "first-steps.md")


def test_agents(reader):
    follow(reader, "agents.md")
    assert_agent_can_work(reader, GUIDE / "agents.md")
    server = json.loads(Path(reader.env["HOME"], "mcp.json").read_text())["mcpServers"]["workfs"]
    request = urllib.request.Request(server["url"], line(initialize()),
                                     {**server["headers"], "Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        assert json.load(reply)["result"]["serverInfo"]["name"] == "workfs"


def test_repositories(reader, forge):
    follow(reader, "repositories.md", forge.stand_ins)
    for branch in "workfs/demo", "agent/parser-fix":
        assert subject(reader, forge, branch) == "Note the fix"


def test_packages(reader, net):
    reader.config.mkdir(parents=True)
    trust(reader, net)
    files = net.serve().authority
    follow(reader, "packages.md", {"pypi.example.com": serve_index(net).authority,
                                   "npm.example.com": serve_registry(net).authority,
                                   "files.example.com:443": files, "files.example.com": files})


def test_policy(reader, forge):
    follow(reader, "policy.md", forge.stand_ins)
    assert subject(reader, forge, "trial") == "Try the policy"
    assert reader.json("policy", "check", "ls")["inert_rules"] == []


def test_backend(reader):
    follow(reader, "backend.md")
    assert reader.json("context", "list") == []


def test_servers(reader):
    follow(reader, "servers.md")


def test_backup(reader):
    add_base(reader)
    add_worktree(reader)
    reader.exec("cd repos/app && git commit -q --allow-empty -m saved")
    follow(reader, "backup.md")
    assert reader.exec("cd repos/app && git status -s && git log -1 --format=%s").stdout == "saved\n"
    assert Path(reader.env["HOME"], "backup/demo.tar.zst").is_file()


def test_troubleshooting(reader):
    follow(reader, "troubleshooting.md")
