"""Removing a worktree strands no commit that only the worktree leads to."""

import pytest

from gitkit import add_base, add_worktree, commit, git, job, make_repository

REMOVE = ("worktree", "remove", "demo", "app")


def refusal(node):
    done = node.run(*REMOVE, status=None)
    assert done.returncode != 0, done.stdout
    return done.stderr


@pytest.mark.parametrize("script, ref", [
    ("git notes add -m reviewed", "refs/notes/commits"),
    ("save a 1; git update-ref refs/wip/a HEAD; git reset -q --hard HEAD~; git pack-refs --all",
     "refs/wip/a"),
])
def test_a_ref_that_is_never_published_holds_it_back(node, script, ref):
    add_base(node)
    tree = add_worktree(node)
    job(node, script)
    assert f'"{ref}" holds work' in refusal(node)
    job(node, f"git branch kept {ref}")
    node.run(*REMOVE)
    assert not tree.exists()


def test_a_trusted_commit_on_a_detached_head_holds_it_back(node):
    add_base(node)
    tree = add_worktree(node)
    job(node, "git switch -qc topic; save a 1")
    commit(node, tree, {"a": "2\n"})
    made = commit(node, tree, {"a": "1\n"})
    assert made[:12] in refusal(node)
    git(node, tree, "branch", "kept")
    node.run(*REMOVE)
    assert not tree.exists()


def test_a_shallow_base_keeps_an_older_commit_of_the_branch(node):
    origin = make_repository(node, commits=4)
    git(node, origin, "clone", "-q", "--depth=2", f"file://{origin}", node.volume / ".repos/app")
    tree = add_worktree(node)
    job(node, "save a 1; git switch -q --detach HEAD~2")
    node.run(*REMOVE)
    assert not tree.exists()


def test_an_alias_of_a_branch_is_not_work(node):
    add_base(node)
    tree = add_worktree(node)
    job(node, "git symbolic-ref refs/heads/master refs/heads/main")
    node.run(*REMOVE)
    assert not tree.exists()
