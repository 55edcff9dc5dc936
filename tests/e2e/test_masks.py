"""What settings.json denies is masked in the sandbox."""

import json
import os

import pytest

# Python stands for any interpreter, whose code the shell rules don't see.
STARTS = """import subprocess, sys
for path in sys.argv[1:]:
    try:
        subprocess.run([path, "--version"], capture_output=True)
        print(path)
    except PermissionError:
        pass
"""


def deny(node, *rules):
    allow = [f"shell({name}:*)" for name in ["python3", "cat", "ls", "echo", "chmod"]]
    (node.config / "settings.json").write_text(json.dumps({"permissions": {"allow": allow, "deny": rules}}))


def startable(node, *paths):
    return node.run("exec", "demo", "--", "python3", "-c", STARTS, *paths).stdout.split()


def make(folder, *entries):
    """Each is a name, "NAME -> TARGET" for a link, or "NAME = TARGET" for a hard link."""
    for entry in entries:
        name, *link = entry.split()
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not link:
            path.write_text("#!/bin/bash\n")
            path.chmod(0o755)
        elif link[0] == "->":
            path.symlink_to(link[1])
        else:
            os.link(path.parent / link[1], path)
    return [str(folder / entry.split()[0]) for entry in entries]


@pytest.fixture
def tools(node):
    node.configure(sandbox={"paths": [str(node.site.folder("tools"))]})
    return node.root / "tools"


@pytest.mark.parametrize("fixture", ["node", "user_node"])
def test_a_denied_program_cannot_be_started_until_the_rule_goes(request, fixture):
    node = request.getfixturevalue(fixture)
    copies = ["tac", "/usr/bin/tac", "/bin/tac"]
    deny(node, "shell(tac:*)", "shell(cat /etc/hosts:*)")
    assert startable(node, *copies, "cat") == ["cat"]
    deny(node)
    assert startable(node, *copies) == copies


def test_every_copy_goes_and_other_programs_stay(node, tools):
    gone = make(tools, "get", "bin/get", "v2/bin/get", "bin/get-1.2 = get", "bin/fetch = get", "bin/g -> get",
                "lib/nc.openbsd", "bin/nc -> ../lib/nc.openbsd", "bin/netcat -> ../lib/nc.openbsd",
                "bin/mawk2", "etc/alternatives/awk2 -> ../../bin/mawk2",
                "bin/awk2 -> ../etc/alternatives/awk2")
    kept = make(tools, "bin/getter", "bin/busybox", "bin/vi -> busybox", "sbin/toybox", "sbin/pack",
                "sbin/unpack = pack")
    gone += make(tools, "bin/wget -> busybox", "sbin/ftp = toybox", "sbin/packcat = pack")
    deny(node, *(f"shell({name}:*)" for name in ["get", "nc", "awk2", "wget", "ftp", "packcat"]))
    assert startable(node, *gone, *kept) == kept


def test_bash_still_runs_the_script(node, tools):
    alias = make(tools, "bin/rbash -> /bin/bash")
    deny(node, "shell(bash:*)", "shell(sh:*)", "shell(rbash:*)")
    assert node.exec("echo ran").stdout == "ran\n"
    assert startable(node, "/bin/sh", *alias) == []


def test_denied_paths_cannot_be_read(node, tools):
    gone = make(tools, "one", "alias -> one", "keys/a", "keys/deep/b", "x/y/z.pem", "real/secret")
    kept = make(tools, "two", "x/y/z.txt", "real/open")
    (node.root / "shortcut").symlink_to(tools / "real")
    deny(node, *(f"file(read:{pattern})" for pattern in [
        f"{tools}/one", f"{tools}/keys/**", f"{tools}/**/*.pem", f"{node.root}/shortcut/sec*",
        "/etc/hosts", "/etc/shadow:*", "/missing/**", "/proc/**:*"]))
    done = node.run("exec", "demo", "--", "python3", "-c", """import contextlib, os, sys
for path in sys.argv[1:]:
    with contextlib.suppress(OSError):
        os.chmod(path, 0o644)
    with contextlib.suppress(OSError), open(path):
        print(path)""", *gone, "/etc/hosts", *kept, "/proc/self/status")
    assert done.stdout.split() == [*kept, "/proc/self/status"]
    assert "masked" not in node.exec("ls /dev").stdout


def test_a_pattern_of_any_depth_is_sought_in_shown_paths(node, tools):
    secret, other = make(tools, "x/y/.env", "x/y/env")
    deny(node, "file(read:/**/.env)")
    assert startable(node, secret, other) == [other]


def test_a_link_in_the_workspace_cannot_move_a_mask(node):
    node.exec("ln -s /usr/bin secrets")
    deny(node, f"file(read:{node.volume}/demo/secrets/**)")
    assert node.exec("echo ran", context="other").stdout == "ran\n"


def test_sources_set_variables_below_those_of_the_node(node):
    registries = {name: {"enabled": True, "registries": [{"url": f"https://{name}.example.org/"}]}
                  for name in ["pip", "npm"]}
    (node.config / "sources.json").write_text(json.dumps({"package_managers": registries}))
    node.configure(sandbox={"env": {"PIP_INDEX_URL": "mine"}})
    lines = node.exec("env").stdout.splitlines()
    assert "PIP_INDEX_URL=mine" in lines and any("npm.example.org" in line for line in lines)
