"""The file, shell and git cases of tests/cases, in jobs."""

import os

import pytest

import gitkit
from gitkit import add_base, add_worktree, git
from harness import read_cases

# At their full size, these take minutes in the emulated guest. WORKFS_TEST_FULL=1 runs them so.
FEWER = {"more files than the server has descriptors": ("3000", "300"),
         "a file being replaced is never missing": ("300", "30")}


def rows(name):
    return [pytest.param(*row, id=row[0]) for row in read_cases(name)]


@pytest.mark.parametrize("title, script, expected", rows("files.cases") + rows("shell.cases"))
def test_case(running_nodes, storage, title, script, expected):
    if storage == "nfs" and title in FEWER and not os.environ.get("WORKFS_TEST_FULL"):
        script, expected = script.replace(*FEWER[title]), expected.replace(*FEWER[title])
    running_nodes[0].run_case(script, expected, context="cases")


def test_git_cases_half_on_each_node(running_nodes, context):
    a, b = running_nodes
    base, cases = add_base(a), list(read_cases("git.cases"))
    add_worktree(a, context)
    for number, (title, script, expected) in enumerate(cases):
        done = (a if number < len(cases) / 2 else b).exec(script, context=context, status=None)
        assert (done.stdout.strip(), done.stderr) == (expected.strip(), ""), title
    head = gitkit.job(a, "git rev-parse HEAD", context=context)
    assert git(a, base, "rev-parse", f"workfs/{context}") == head
    assert git(a, a.volume / context / "repos/app", "status", "--porcelain") == ""
    gitkit.fsck(a, base)
