"""Random jobs, undone and redone in random order. WORKFS_TEST_SEEDS=N tries more of them."""

import os
import signal

import pytest

from undokit import Game, picture

SEEDS = range(int(os.environ.get("WORKFS_TEST_SEEDS", 3)))


def play(nodes, seed, turns):
    nodes[0].exec("true")
    Game(nodes, seed, lambda: picture(nodes[0].volume / "demo/data")).play(turns)


@pytest.mark.threads
@pytest.mark.parametrize("seed", SEEDS)
def test_each_undo_gives_the_tree_of_that_time(node, seed):
    play([node], seed, 20)


def test_from_either_of_two_nodes(node):
    play([node, node.second()], "two", 12)


def test_under_an_ordinary_users_daemon(user_node):
    play([user_node], "user", 12)


def crash_at(node, call, path, script):
    """Kills the view servers while the script waits in this call of the volume, then recovers."""
    node.slow.hang(call, path)
    client = node.start(script)
    node.slow.wait_for(call, path)
    for pid in node.view_servers():
        os.kill(pid, signal.SIGKILL)
    client.communicate()
    node.slow.heal()
    node.exec("true")


@pytest.mark.parametrize("make", ["echo 1 >one; echo 2 >other", "mkdir one other"])
def test_a_crash_before_a_rename_replaces_what_the_step_made(slow_node, make):
    node, disk = slow_node, slow_node.slow.disk / "demo/data"
    node.configure(write_behind=False)
    node.exec("true")
    crash_at(node, "rename", "*/data/one", f"cd data; {make}; perl -e 'rename qw(one), qw(other)'")
    assert sorted(os.listdir(disk)) == ["one", "other"]
    node.run("undo", "demo")
    assert os.listdir(disk) == []


def test_a_crash_before_a_rename_replaces_what_an_earlier_step_made(slow_node):
    node = slow_node
    first = node.receipt("cd data; echo 1 >one; echo 2 >other")["id"]
    crash_at(node, "link", "*/data/other", "cd data; mv one other")
    node.run("undo", "demo", first, "--since")
    assert os.listdir(node.slow.disk / "demo/data") == []


def test_a_crash_before_removals_that_were_put_off(slow_node):
    node, disk = slow_node, slow_node.slow.disk / "demo/data"
    first = node.receipt("cd data; mkdir a b c; touch {1..5} {a,b,c}/file")["id"]
    node.slow.hang("unlink", "*/data/?/file")
    # The folders have lanes of their own. Once the last has had its turn, all records are on the volume.
    crash_at(node, "unlink", "*/data/c/file", "cd data; rm {1..5} {a,b,c}/file")
    assert len(list(disk.glob("?/file"))) == 3
    node.run("undo", "demo", first, "--since")
    assert os.listdir(disk) == []


def test_removals_that_were_made_stand_after_a_crash(slow_node):
    """Also one whose name leads to the same file again. With nothing to void, the journal is not flushed."""
    node, disk = slow_node, slow_node.slow.disk / "demo/data"
    node.exec("cd data; echo 1 >one; ln one same; echo 2 >two")
    before = picture(disk)
    crash_at(node, "getattr", "*/data/end", "cd data; rm one; ln same one; rm two; test -e end")
    journal = f"*/steps/*-{node.jobs()[1]['id']}"
    node.run("undo", "demo")
    assert picture(disk) == before and node.slow.requests("rename", journal)
    requests = node.slow.requests()
    assert set(node.slow.requests("fsync", journal)).isdisjoint(
        requests[requests.index(("getattr", "/demo/data/end")):])
