"""A packed context comes back whole, whoever asks for it."""

import json
import os
import pty
import shutil
import subprocess

import pytest

import httpkit
import isolation
import storage
from gitkit import add_base, add_worktree, git, job
from harness import PROGRAMS, wait_until
from packkit import ODD_FILES, WORK, WORK_STATE, age, archive_of, gc, inventory, pack


@pytest.mark.parametrize("kind", ["node", "user_node", "stacked"])
def test_files_come_back_as_they_were(request, kind):
    node = request.getfixturevalue("node" if kind == "stacked" else kind)
    # Like NFS 4.1, bindfs has no rename flags and can't say where a file's holes are.
    folder = (node.root / "stacked" if kind == "stacked" else node.volume) / "demo"
    with storage.stacked(node, node.volume) if kind == "stacked" else open(os.devnull):
        node.configure(single_node=True)
        node.exec(ODD_FILES)
        age(node)
        before = inventory(folder)
        usage = node.json("context", "show", "demo")["disk_usage_inodes"]
        assert gc(node) == {"demo": "expired"}
        assert not (node.volume / "demo").exists() and archive_of(node).stat().st_size < 1 << 20

        [listed] = node.json("context", "list")
        assert listed["packed"] and listed["packed_bytes"] == archive_of(node).stat().st_size
        assert listed["packed_at"] in node.run("context", "list").stdout
        assert node.json("context", "show", "demo") == listed and archive_of(node).exists()

        node.run("file", "stat", "demo", "data")
        assert inventory(folder) == before
        shown = node.json("context", "show", "demo")
        assert (shown["packed"], shown["disk_usage_inodes"]) == (False, usage)
        assert gc(node) == {"demo": "recent"} and not archive_of(node).exists()


def test_paths_longer_than_the_kernel_takes(node):
    down = "cd data; for i in {1..40}; do mkdir -p $(printf %0200d 0); cd $(printf %0200d 0); done; "
    node.exec(down + "echo deep >a; ln a b")
    pack(node)
    assert node.exec(down + "cat b; stat -c %h a").stdout == "deep\n2\n"


def test_receipts_grants_limits_and_git_state_come_back(node):
    base = add_base(node)
    add_worktree(node)
    node.run("context", "set", "demo", "--quota", "50M")
    grant = node.json("grant", "add", "demo", "--env", "A=granted")
    job(node, WORK)
    first, state = node.receipt("echo $A", "--key", "k"), job(node, WORK_STATE)
    jobs = node.jobs()
    pack(node)
    assert node.json("grant", "list") == [grant] and archive_of(node).exists()
    git(node, base, "worktree", "prune")
    git(node, base, "gc", "-q", "--prune=now")
    assert "demo" in node.run("repo", "remove", "app", status=1).stderr

    assert node.jobs() == jobs and node.receipt("echo $A", "--key", "k") == {**first, "replayed": True}
    assert job(node, WORK_STATE) == state and node.exec("echo $A").stdout == "granted\n"
    assert node.json("context", "show", "demo")["quota_bytes"] == 50 << 20
    job(node, "git fsck --no-dangling && git stash show")


COMMANDS = ["exec demo -c true", "exec demo --detach -c true", "exec demo --stdin -c cat", "job list demo",
            "context create demo", "context set demo --inodes 999", "context recover demo",
            "file read demo data/a", "file write demo data/b", "file list demo", "file search demo work",
            "file mkdir demo data/c", "worktree list demo", "worktree sync demo app",
            "worktree add demo other", "worktree remove demo other", "policy check --context demo ls",
            "grant add demo --env A=1", "mount demo mount"]


def test_every_command_unpacks(node):
    add_base(node)
    add_base(node, "other")
    add_worktree(node)
    node.exec("echo work >data/a")
    node.site.folder("mount")
    for command in COMMANDS:
        pack(node)
        done = node.run(*command.split(), input="input")
        assert (node.volume / "demo/data/a").read_text() == "work\n", command
        assert done.stderr == "" or "--detach" in command, command
        assert done.stdout == "input" or "--stdin" not in command
        wait_until(lambda: all(job["state"] == "completed" for job in node.jobs()), "the job to end")
    assert (node.root / "mount/demo/data/b").read_text() == "input"


def test_every_protocol_unpacks(node):
    web = httpkit.serve(node)
    node.exec("echo work >data/a")
    read = {"jsonrpc": "2.0", "id": 1, "method": "tools/call",
            "params": {"name": "bash", "arguments": {"command": "cat data/a"}}}
    start = {"jsonrpc": "2.0", "id": 0, "method": "initialize",
             "params": {"protocolVersion": "2025-11-25", "capabilities": {}}}
    for ask in [
        lambda: web.request("GET", "/v1/contexts/demo/files/data/a").body,
        lambda: web.request("POST", "/v1/contexts/demo/jobs?wait=true", json={"command": "cat data/a"}).body,
        lambda: web.request("PUT", "/v1/contexts/demo/files/data/b", body=b"work" * 99999)
        and (node.volume / "demo/data/b").read_bytes()[399992:],
        lambda: web.request("GET", "/api/v1/sandbox/team/files/agent/demo?path=data/a").body,
        lambda: node.run("mcp", "demo", input="\n".join(map(json.dumps, [start, read])) + "\n",
                         text=False).stdout,
    ]:
        pack(node)
        assert b"work" in ask()


def test_callers_on_two_nodes_wait_for_one_unpacking(node, other):
    node.exec("head -c 20M /dev/urandom >data/big; md5sum data/big >data/sum")
    pack(node)
    clients = [each.start("md5sum -c --quiet data/sum") for each in [node, other] * 3]
    assert [(client.communicate(), client.returncode) for client in clients] == [((b"", b""), 0)] * 6
    assert (node.log() + other.log()).count("unpacked context") == 1


def test_unpacking_shows_on_a_terminal_and_survives_a_crash(node):
    node.exec("echo work >data/a")
    pack(node)
    # A pipe in the archive's place holds the unpacking up.
    archive_of(node).rename(node.root / "archive")
    os.mkfifo(archive_of(node))
    near, far = pty.openpty()
    client = node.start("true", stderr=far)
    os.close(far)
    with open(near, "rb", buffering=0) as terminal, open(archive_of(node), "wb"):
        assert b"Unpacking the context" in terminal.read(4096)
        (node.root / "archive").rename(archive_of(node))
        node.kill()
        client.wait()
    assert node.exec("cat data/a").stdout == "work\n"


def test_a_write_after_the_archive_was_made_keeps_the_context(node):
    programs = node.site.folder("programs")
    for name in "workfs", "workfsd", "workfs-view", "workfs-init":
        shutil.copy(PROGRAMS / name, programs)
    node.program = programs / "workfs"
    # Its second call is the last look at the files. They have been moved, but someone may be inside.
    moved = archive_of(node).parent / "packed/tree/files"
    (programs / "workfs-pack").write_text(
        f'#!/bin/sh\n[ ! -d {moved} ] || echo new >{moved}/a\nexec {PROGRAMS}/workfs-pack\n')
    (programs / "workfs-pack").chmod(0o755)
    age(node)
    (node.volume / "demo/a").write_text("old\n")
    assert gc(node) == {"demo": "in_use"}
    assert (node.volume / "demo/a").read_text() == "new\n"


def test_a_file_that_is_open_for_writing_keeps_the_context(node):
    age(node)
    with open(node.volume / "demo/log", "w"):
        assert gc(node) == {"demo": "in_use"}
    assert gc(node) == {"demo": "expired"}


def test_a_folder_that_was_made_anew_is_merged(node):
    node.exec("echo packed | tee data/both data/ours")
    pack(node)
    (node.volume / "demo/data").mkdir(parents=True)
    for name in "both", "theirs":
        (node.volume / "demo/data" / name).write_text("direct\n")
    assert node.exec("cd data; cat both both.packed-* ours theirs").stdout.split() == \
        ["direct", "packed", "packed", "direct"]


def test_a_damaged_archive_stays_and_says_so(node):
    node.exec("echo work >data/a")
    pack(node)
    good = archive_of(node).read_bytes()
    archive_of(node).write_bytes(good[:-20])
    assert "cut short or damaged" in node.exec("true", status=125).stderr
    archive_of(node).rename(node.root / "elsewhere")
    assert "is missing" in node.exec("true", status=125).stderr
    archive_of(node).write_bytes(good)
    assert node.exec("cat data/a").stdout == "work\n"


def test_a_use_that_fails_puts_the_purge_off(node):
    node.configure(purge_days=30)
    node.exec("echo work >data/a")
    pack(node)
    os.truncate(archive_of(node), 100)
    os.utime(archive_of(node), (1, 1))
    assert gc(node, "--dry-run") == {"demo": "purged"}
    assert "damaged" in node.run("file", "read", "demo", "data/a", status=1).stderr
    assert gc(node) == {"demo": "packed"} and archive_of(node).exists()


def test_a_full_volume_loses_nothing(node):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8M", "small", node.volume], check=True)
    try:
        node.exec("head -c 5M /dev/urandom >data/a")
        age(node)
        assert gc(node, status=1) == {"demo": "failed"}
        node.exec("rm data/a; yes | head -c 5M >data/a")
        pack(node)
        (node.volume / "filler").write_bytes(bytes(5 << 20))
        assert "No space left" in node.exec("true", status=125).stderr
        (node.volume / "filler").unlink()
        assert node.exec("wc -c <data/a").stdout == f"{5 << 20}\n"
    finally:
        node.stop()
        isolation.unmount(node.volume)


def test_a_packed_context_is_deleted_as_it_is(node):
    base = add_base(node)
    add_worktree(node)
    pack(node)
    node.run("context", "delete", "demo")
    assert not archive_of(node).parent.exists() and "unpacked" not in node.log()
    assert "demo" not in git(node, base, "worktree", "list")


def test_tar_can_read_an_archive(node):
    node.exec("echo work >data/a")
    pack(node)
    assert subprocess.check_output(["tar", "-xOf", archive_of(node), "files/data/a"],
                                   stderr=subprocess.DEVNULL) == b"work\n"
