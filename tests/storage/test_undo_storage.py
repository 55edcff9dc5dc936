"""Undo and diff on both clients. WORKFS_TEST_SEED chooses other jobs, and WORKFS_TEST_TURNS more of them."""

import ctypes
import os

import random_ops
from undokit import Game, picture

SEED = os.environ.get("WORKFS_TEST_SEED", "1")


def refreshed(top):
    """An NFS client trusts what it knows of a file until that is opened."""
    for folder, _, names in os.walk(top):
        os.close(os.open(folder, os.O_RDONLY))
        for name in names:
            stat_now(f"{folder}/{name}")
    return top


def stat_now(path):
    at_cwd, no_follow, force_sync, basic = -100, 0x100, 0x2000, 0x7ff
    random_ops.libc.statx(at_cwd, os.fsencode(path), no_follow | force_sync, basic,
                          ctypes.create_string_buffer(256))


def test_random_jobs_are_undone_and_redone_from_either_node(nodes, storage):
    nodes[0].exec("true")
    turns = int(os.environ.get("WORKFS_TEST_TURNS", {"nfs": 6, "cephfs": 12}[storage]))
    Game(nodes, SEED, lambda: picture(refreshed(nodes[0].volume / "demo/data")), operations=60).play(turns)


def test_a_diff_on_one_node_shows_a_step_of_the_other(running_nodes, context):
    one, other = running_nodes
    one.exec("echo 1 >f; echo 1 >g", context=context)
    other.run("diff", context)
    one.exec("echo 2 >>f; rm g", context=context)
    assert [line for line in other.run("diff", context).stdout.splitlines() if line[0] in "+-"] == [
        "--- a/f", "+++ b/f", "+2", "--- a/g", "+++ /dev/null", "-1"]
