"""A ref that a mount or a file call moved reaches the base, whatever comes between."""

import os
import signal

import pytest

from gitkit import commit, git, job
from harness import descendants, proc_read, wait_until


def branch(node, base):
    return git(node, base, "rev-parse", "workfs/demo")


def move_by_mount(node):
    """Returns the commit, and what ends the writer."""
    folder = node.mount()
    moved = commit(node, folder / "repos/app", {"new": "text\n"})
    return moved, lambda: node.json("unmount", folder.parent, status=None)


def move_by_file_call(node):
    """Takes the branch one commit back. The call has yet to get its input."""
    moved, path = job(node, "git rev-parse HEAD^ && git rev-parse --git-path refs/heads/workfs/demo").split()
    return moved, lambda: node.json("file", "write", "demo", path, "--parents", input=moved + "\n",
                                    status=None)


def markers(node):
    return [path.name for path in (node.volume / ".workfs/contexts/demo").glob("publish.owed*")]


@pytest.mark.parametrize("move", [move_by_mount, move_by_file_call])
@pytest.mark.parametrize("holds_lease", [True, False], ids=["holder", "other-node"])
def test_a_failed_publish_is_retried_by_the_next_job(node, other, base, tree, move, holds_lease):
    holder = node if holds_lease else other
    moved, finish = move(node)
    holder.exec("true")
    lock = base / ".git/refs/heads/workfs/demo.lock"
    lock.touch()
    assert "error" in finish()["published"][0] and branch(node, base) != moved
    lock.unlink()
    assert holder.receipt("true")["published"][0]["head"] == moved == branch(node, base)
    assert holder.receipt("true")["published"] == [] and markers(node) == []


@pytest.mark.parametrize("by", ["restart", "other-node", "idle-holder"])
def test_what_a_mount_moved_is_published_after_its_daemon_was_killed(node, other, base, tree, by):
    moved, _ = move_by_mount(node)
    if by == "idle-holder":
        assert other.receipt("true")["published"] == []
    node.kill()
    assert branch(node, base) != moved
    if by == "restart":
        node.run("context", "list")
    else:
        other.exec("true")
    wait_until(lambda: branch(node, base) == moved, "the publish")
    node.stop()
    assert not markers(node)


def test_what_a_file_call_moved_is_published_after_its_daemon_was_killed(node, base, tree):
    moved, path = job(node, "git rev-parse HEAD^ && git rev-parse --git-path refs/heads/workfs/demo").split()
    daemon = node.pid()
    helpers = [pid for pid in descendants(daemon) if proc_read(pid, "comm") == b"workfs-git\n"]
    for helper in helpers:
        os.kill(helper, signal.SIGSTOP)
    client = node.popen("file", "write", "demo", path, "--parents", stdin=-1)
    client.stdin.write(moved.encode() + b"\n")
    client.stdin.close()
    wait_until(lambda: node.run("file", "read", "demo", path, status=None).stdout.strip() == moved,
               "the write")
    node.kill(daemon)
    for helper in set(helpers) & set(node.site.watch()):
        node.kill(helper)
    assert helpers and branch(node, base) != moved
    node.run("context", "list")
    wait_until(lambda: branch(node, base) == moved and not markers(node), "the publish")


def test_a_stop_publishes_what_a_mount_moved(node, base, tree):
    moved, _ = move_by_mount(node)
    node.stop()
    assert branch(node, base) == moved and markers(node) == []
    assert list((node.runtime / "held").iterdir()) == []


def test_another_publish_leaves_a_live_mount_its_marker(node, base, tree):
    folder = node.mount()
    job(node, "save a 1")
    moved = commit(node, folder / "repos/app", {"new": "text\n"})
    node.kill()
    node.run("context", "list")
    wait_until(lambda: branch(node, base) == moved, "the publish")
