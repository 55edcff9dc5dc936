"""The last release kept what jobs wrote in a worktree's private copy under git's own names."""

import pytest

from gitkit import add_base, add_worktree, git, job

PRIVATE = ".workfs/contexts/demo/git/app"


@pytest.mark.parametrize("script, folder", [
    ('git config core.fsmonitor "$run"', "."),
    ('cp "$run" "$top/hooks/post-index-change"', "."),
    ('mkdir -p "$top/modules/a"; git init -q --separate-git-dir "$top/modules/a/b" b;'
     ' git -C b config core.fsmonitor "$run"; git -C b config --unset core.worktree || true', "modules/a/b"),
], ids=["config", "hook", "submodule"])
def test_a_git_file_that_leads_there_runs_nothing(node, old, script, folder):
    add_base(old)
    add_worktree(old)
    run, mark = node.volume / "demo/run", node.root / "mark"
    run.write_text(f"#!/bin/sh\necho ran >&2; touch {mark} 2>/dev/null; exit 0\n")
    run.chmod(0o755)
    job(old, f"run={run}; top=$(git rev-parse --git-common-dir); {script}")
    old.stop()
    node.exec(f"mkdir x; touch x/f; echo 'gitdir: ../../{PRIVATE}/{folder}' >x/.git")
    git(node, node.volume / "demo/x", "add", "f")
    assert not mark.exists()
    assert "ran" in job(node, "cd b 2>/dev/null || true; touch new; git add new 2>&1")


def test_a_private_copy_that_runs_nothing_stays_shared_with_the_release(node, old):
    git(old, add_base(old), "config", "pull.rebase", "true")
    add_worktree(old)
    old.stop()
    job(node, "git status")
    node.stop()
    job(old, "git config its.key value")
    old.stop()
    assert job(node, "git config pull.rebase; git config its.key") == "true\nvalue"
