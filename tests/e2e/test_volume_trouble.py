"""A volume that is full, out of inodes or read-only, and state on it that is damaged."""

import errno
import itertools
import json
import os
import re
import sqlite3
import subprocess

import pytest

import isolation
from gitkit import add_base, add_worktree, job, run
from harness import wait_until
from jobs import hold
from packkit import age, gc


@pytest.fixture
def small(node):
    isolation.call("mount", b"small", bytes(node.volume), b"tmpfs", 0, b"size=32M,nr_inodes=1000")
    yield node
    node.stop()
    isolation.unmount(node.volume)


def fill(node, what, folder="demo/data"):
    """As a direct writer would, to the last block or inode."""
    with pytest.raises(OSError) as caught:
        for number in itertools.count():
            with open(node.volume / folder / f"fill{number}", "ab", buffering=0) as file:
                while what == "blocks":
                    file.write(bytes(1 << 16))
    assert caught.value.errno == errno.ENOSPC


def remove_by_job(node):
    assert node.receipt("rm data/old", "--key", "k")["state"] == "completed"
    assert node.receipt("rm data/old", "--key", "k")["replayed"]
    return "demo/data/old"


def remove_by_file_tool(node):
    node.run("file", "delete", "demo", "data/old")
    return "demo/data/old"


def remove_context(node):
    node.run("context", "delete", "demo")
    return "demo"


def remove_worktree(node):
    node.run("worktree", "remove", "demo", "app")
    return "demo/repos/app"


def remove_by_gc(node):
    assert gc(node)["old"] == "expired"
    return "old"


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("what", ["blocks", "inodes"])
@pytest.mark.parametrize("remove", [remove_by_job, remove_by_file_tool, remove_context, remove_worktree,
                                    remove_by_gc])
def test_a_full_volume_can_be_cleaned_up(small, remove, what, restarts):
    add_base(small)
    add_worktree(small)
    small.exec("yes | head -c 1M >data/log", context="old")
    age(small, "old")
    small.exec("echo old >data/old")
    if restarts:
        small.stop()
    fill(small, what)
    assert not (small.volume / remove(small)).exists()


def test_a_worktree_that_the_volume_has_no_room_for_leaves_nothing(small):
    base = add_base(small)
    run(small, base, "sh", "-c", "yes | head -c 20M >big && git add big && git commit -qm big")
    assert "No space left" in small.run("worktree", "add", "demo", "app", status=1).stderr
    assert small.json("worktree", "list", "demo") == [] and not list(small.volume.rglob(".files-*"))


def test_jobs_that_keep_filling_the_volume_do_not_get_the_reserve(small):
    for _ in range(60):
        assert "No space left" in small.exec("cat /dev/zero >>data/fill", status=1).stderr
    assert "the volume is full" in small.exec("true", context="new", status=125).stderr
    small.exec("rm data/fill")
    small.exec("head -c 20M /dev/zero >data/again")
    assert [receipt["state"] for receipt in small.jobs()] == ["completed"] * 62
    assert [piece.stat().st_size for piece in (small.volume / ".workfs/reserve").iterdir()] == [32768] * 64


def make_read_only(node):
    wait_until(lambda: subprocess.run(["mount", "-o", "remount,ro", node.volume]).returncode == 0,
               "the writers to go")


@pytest.mark.parametrize("crashes", [False, True], ids=["stopped", "crashed"])
def test_a_read_only_volume_can_be_read(small, make_node, crashes):
    base = add_base(small)
    add_worktree(small)
    first = small.receipt("echo keep | tee data/keep", "--key", "k")
    (small.volume / "foreign").mkdir()
    (small.volume / "foreign/note").write_text("note\n")
    if crashes:
        hold(small)
        small.kill()
    else:
        small.stop()
    make_read_only(small)

    assert small.run("file", "read", "demo", "data/keep").stdout == "keep\n"
    assert small.run("file", "read", "foreign", "note").stdout == "note\n"
    assert "keep" in small.run("file", "list", "demo", "data").stdout
    assert "data/keep" in small.run("file", "search", "demo", "keep").stdout
    assert [receipt["state"] for receipt in small.jobs()] == ["completed"] + ["uncertain"] * crashes
    assert small.jobs("foreign") == []
    assert small.show(first["id"]) == first
    assert small.run("job", "logs", "demo", first["id"]).stdout == "keep\n"
    assert "demo" in small.run("context", "list").stdout
    assert small.json("context", "show", "demo")["context_id"] == "demo"
    assert (small.mount("--read-only") / "data/keep").read_text() == "keep\n"
    small.run("unmount", small.root / "mount")

    archive = small.root / "demo.tar.zst"
    assert "lacks its history" in small.json("context", "export", "demo", archive)["warnings"][0]
    far = make_node()
    far.run("repo", "add", "app", base)
    far.run("context", "import", "demo", archive)
    assert far.receipt(first["command"], "--key", "k")["id"] == first["id"]
    assert job(far, "cat README ../../data/keep") == "version 2\nkeep"

    for command in (["exec", "demo", "-c", "true"], ["exec", "new", "-c", "true"],
                    ["context", "delete", "demo"],
                    ["file", "delete", "demo", "data/keep"], ["file", "write", "demo", "data/new"],
                    ["context", "set", "demo", "--quota", "1G"], ["worktree", "remove", "demo", "app"]):
        done = small.run(*command, status=None)
        assert done.returncode and "the volume is read-only" in done.stderr, (command, done.stderr)
    subprocess.run(["mount", "-o", "remount,rw", small.volume], check=True)
    small.exec("touch data/new")


def test_older_receipts_are_read_on_a_read_only_volume(small):
    first = small.receipt("echo old")
    small.stop()
    database = sqlite3.connect(small.volume / ".workfs/contexts/demo/receipts.db")
    database.execute("ALTER TABLE receipts DROP COLUMN network")
    database.close()
    make_read_only(small)
    assert small.show(first["id"]) == first


USES = {
    "job": ["exec", "demo", "-c", "cd repos/app && git status && touch ../../data/new"],
    "read": ["file", "read", "demo", "data/keep"],
    "write": ["file", "write", "demo", "data/written"],
    "receipts": ["job", "list", "demo"],
    "show": ["context", "show", "demo"],
    "list": ["context", "list"],
    "worktrees": ["worktree", "list", "demo"],
    "grants": ["grant", "list", "demo"],
    "tokens": ["token", "list"],
    "gc": ["gc"],
    "neighbour": ["exec", "other", "-c", "true"],
}
STATE = ".workfs/contexts/demo/"
NEEDED_BY = {
    ".workfs/format": set(USES),
    ".workfs/clock.json": set(),
    ".workfs/tokens/0.json": {"tokens"},
    STATE + "receipts.db": {"job", "receipts"},
    STATE + "limits.json": {"job", "write"},
    STATE + "usage": set(),
    STATE + "worktrees.json": set(),
    STATE + "grants.json": {"job", "grants"},
    "demo/.context.json": {"show"},
}


@pytest.mark.parametrize("damage", [b"", b"\xff" * 9000], ids=["empty", "garbage"])
@pytest.mark.parametrize("name", NEEDED_BY)
def test_damage_blocks_only_what_needs_the_file_and_its_remedy_works(node, tree, name, damage):
    node.exec("echo keep >data/keep")
    node.stop()
    path = node.volume / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(damage)
    blocked = {use: done.stderr for use, command in USES.items()
               if (done := node.run(*command, status=None)).returncode}
    assert set(blocked) == NEEDED_BY[name], blocked
    for message in blocked.values():
        assert path.name in message and re.search(r"\(.*(remove|move it away).*\)", message), message
    if blocked:
        path.unlink()
    for use in blocked:
        node.run(*USES[use])


def test_a_damaged_list_of_worktrees_is_rebuilt(node, tree):
    job(node, "save a b && echo c >a && git stash -q")
    node.stop()
    manifest = node.volume / STATE / "worktrees.json"
    before = json.loads(manifest.read_text())
    manifest.write_text("{}")
    staging = node.volume / STATE / "git/.files-app"
    staging.mkdir()
    assert 'move "git/.files-app" out' in node.exec("true", status=125).stderr
    os.rename(staging, node.root / "staged")
    assert job(node, "git stash pop -q && cat a") == "c"
    after = json.loads(manifest.read_text())
    assert after.pop("generation") > before.pop("generation") and after == before
    assert manifest.with_suffix(".json.damaged").read_text() == "{}"


@pytest.mark.parametrize("what", ["blocks", "inodes"])
def test_another_node_can_make_room_through_the_holder(small, what):
    other = small.second()
    small.exec("touch data/old data/older")
    client = hold(small)
    other.run("context", "list")
    fill(small, what)
    other.run("file", "delete", "demo", "data/old")
    fill(small, what, "demo/output")
    other.run("job", "cancel", "demo", other.jobs()[-1]["id"])
    client.communicate()
    other.exec("rm data/older")
    other.stop()
    assert not list((small.volume / "demo/data").glob("old*"))
