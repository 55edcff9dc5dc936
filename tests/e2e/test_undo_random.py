"""Random jobs, undone and redone in random order. WORKFS_TEST_SEEDS=N tries more of them."""

import os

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
