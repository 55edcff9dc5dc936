"""The file, shell and git cases of tests/cases, in jobs."""

import pytest

import gitkit
from gitkit import add_base, add_worktree, git
from harness import read_cases

# Its 3,000 files take minutes in the emulated guest.
MARKS = {"more files than the server has descriptors": pytest.mark.only("cephfs")}


def rows(name):
    return [pytest.param(script, expected, id=title, marks=MARKS.get(title, ()))
            for title, script, expected in read_cases(name)]


@pytest.mark.parametrize("script, expected", rows("files.cases") + rows("shell.cases"))
def test_case(running_nodes, script, expected):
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
