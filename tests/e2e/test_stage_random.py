"""Random operations and undos while jobs write behind. WORKFS_TEST_SEEDS=N tries more of them."""

import json
import os

import pytest

import random_ops
from test_random_ops import PROGRAM, RACE_RESULTS, assert_same, plain, play  # noqa: F401
from undokit import Game, assert_same as assert_same_picture, picture, undo

SEEDS = range(int(os.environ.get("WORKFS_TEST_SEEDS", 2)))
# What a job says of its files' times, so that they can be compared with the volume's.
TIMES = "find . -printf '%p %T@\\n' | LC_ALL=C sort"


def in_new_folder(node, folder, mode, *numbers):
    script = f'mkdir data/{folder} && cd data/{folder} && "$@" && {TIMES} >&2'
    receipt = node.json("exec", "demo", "--env", f"RANDOM_OPS={mode}", "--", "bash", "-c", script, "bash",
                        *PROGRAM, *numbers, timeout=120)
    assert (receipt["state"], receipt["exit_code"], receipt["unsent"]) == ("completed", 0, None), receipt
    assert receipt["send_ms"] is not None
    return receipt


@pytest.mark.threads
@pytest.mark.parametrize("mode", ["staged", "any"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_staged_tree_behaves_like_a_plain_folder(stacked_node, seed, mode):
    node = stacked_node
    node.env["RANDOM_OPS"] = mode
    node.exec("true")
    for turn, steps in enumerate([1200, 100]):
        numbers, raw = [str(100 * seed + turn), str(steps)], node.disk / f"demo/data/{turn}"
        os.chown(folder := node.site.folder(f"plain{turn}"), os.getuid() or 4321, os.getgid() or 4321)
        before, expected = picture(raw.parent), play(node, folder, *numbers)
        receipt = in_new_folder(node, turn, mode, *numbers)
        assert_same(json.loads(receipt["stdout"]), expected)
        after = picture(raw.parent)
        assert {path[2:]: found[:2] for path, (found, _) in after.items() if path.startswith(f"{turn}/")} == \
            {path: found[:2] for path, found in expected["tree"].items()}
        assert node.spawn(["bash", "-c", TIMES], cwd=raw).stdout.read().decode() == receipt["stderr"]
        undo(node)
        assert_same_picture(picture(raw.parent), before)
        undo(node, node.json("history", "demo")[-1]["id"])
        assert_same_picture(picture(raw.parent), after)


@pytest.mark.threads
@pytest.mark.parametrize("mode", ["staged", "any"])
def test_many_threads(stacked_node, plain, mode):  # noqa: F811
    node, numbers = stacked_node, ["1", "200", "8"]
    node.env["RANDOM_OPS"] = mode
    got = json.loads(in_new_folder(node, "new", mode, *numbers)["stdout"])
    assert_same(got, play(node, plain, *numbers))
    assert [line for line in got["shared_log"] if line[2] not in RACE_RESULTS | {"ESTALE"}] == []
    assert got["shared_tree"] == random_ops.tree(node.disk / "demo/data/new/shared")


@pytest.mark.threads
@pytest.mark.parametrize("seed", SEEDS)
def test_each_undo_gives_the_tree_of_that_time(stacked_node, seed):
    stacked_node.exec("true")
    Game([stacked_node], seed, lambda: picture(stacked_node.disk / "demo/data")).play(12)
