"""Everyday git in a context's worktree: in jobs and on mounts, wherever the volume and the view are."""

import os
import pwd
import subprocess
from pathlib import Path

import pytest

import gitkit
import isolation
from gitkit import add_base, add_worktree, git, job
from harness import PATIENCE_SECONDS, SOURCE, read_cases

CASES = list(read_cases("git.cases"))


@pytest.fixture(scope="module")
def newest_git():
    """The folder into which tools/setup.sh installs conda-forge's git."""
    script = 'source tools/setup.sh && printf %s "$NEWEST_GIT"'
    folder = Path(subprocess.check_output(["bash", "-c", script], cwd=SOURCE, text=True))
    if not (folder / "bin/git").exists():
        pytest.skip(f"no git in {folder}: tools/test installs it if micromamba is in PATH")
    return folder


def shell(node, folder, script):
    """Both outputs of a script that runs outside any job."""
    child = node.spawn(["bash", "-c", script], cwd=folder, env={"TMPDIR": str(node.site.folder("temporary"))})
    return tuple(data.decode().strip() for data in child.communicate(timeout=PATIENCE_SECONDS))


def check_cases_in_jobs(node):
    base, tree = node.volume / ".repos/app", add_worktree(node)
    before = gitkit.fingerprint(node, base)
    for title, script, expected in CASES:
        done = node.exec(script, status=None)
        assert (done.stdout.strip(), done.stderr) == (expected.strip(), ""), title
    head = job(node, "git rev-parse HEAD")
    assert git(node, base, "rev-parse", "workfs/demo") == git(node, tree, "rev-parse", "HEAD") == head
    assert git(node, tree, "status", "--porcelain") == ""
    gitkit.assert_kept(before, gitkit.fingerprint(node, base))
    gitkit.fsck(node, base)


def test_cases(node):
    add_base(node)
    check_cases_in_jobs(node)


def test_cases_on_the_newest_git(node, newest_git):
    node.configure(sandbox={"paths": [str(newest_git)], "bin": [str(newest_git / "bin")]})
    assert node.exec("command -v git").stdout == f"{newest_git}/bin/git\n"
    add_base(node)
    check_cases_in_jobs(node)


def test_cases_as_an_ordinary_user_on_a_shallow_base_beneath_tmp(make_node, installed):
    node = make_node(parent="/tmp", programs=installed,
                     user=pwd.getpwnam("daemon") if os.geteuid() == 0 else None)
    origin = gitkit.make_repository(node, commits=3)
    node.run("context", "create", "demo")
    git(node, node.volume, "clone", "-q", "--depth=1", origin.as_uri(), ".repos/app")
    # Git itself refuses to push a shallow history into an empty repository, unless that allows it.
    (node.volume / "demo/.home/.gitconfig").write_text("[receive]\n\tshallowUpdate = true\n")
    check_cases_in_jobs(node)
    assert job(node, "git rev-parse --is-shallow-repository; git log --format=%s | tail -1").split("\n") == [
        "true", "version 3"]


def test_cases_on_a_mount(node):
    base = add_base(node)
    add_worktree(node)
    before, mounted = gitkit.fingerprint(node, base), node.mount()
    for title, script, expected in CASES:
        assert shell(node, mounted, script) == (expected.strip(), ""), title
    head = git(node, mounted / "repos/app", "rev-parse", "HEAD")
    node.run("unmount", mounted.parent)
    assert git(node, base, "rev-parse", "workfs/demo") == head
    gitkit.assert_kept(before, gitkit.fingerprint(node, base))
    gitkit.fsck(node, base)


PLACES = """realpath "$(git rev-parse --show-toplevel)" "$(git rev-parse --git-dir)" \\
"$(git rev-parse --git-common-dir)" "$(git count-objects -v | sed -n 's/^alternate: //p')"
"""


def check_inside(output, view):
    places = [Path(line) for line in output.splitlines()]
    assert len(places) == 4 and all(place.is_relative_to(view) for place in places), places


def test_git_stays_inside_a_mount_that_is_bound_elsewhere(node):
    base = add_base(node)
    add_worktree(node)
    before, elsewhere = gitkit.snapshot(base), node.site.folder("elsewhere")
    isolation.mount(node.mount().parent, elsewhere, flags=isolation.MS_BIND)
    try:
        output, errors = shell(node, elsewhere / "demo", f"{gitkit.PRELUDE}save a 1 && git gc -q && {PLACES}")
    finally:
        isolation.unmount(elsewhere)
    assert errors == ""
    check_inside(output, elsewhere)
    assert gitkit.snapshot(base) == before
    node.run("worktree", "sync", "demo", "app")
    assert git(node, base, "log", "-1", "--format=%s", "workfs/demo") == "a 1"


def test_git_stays_inside_the_view_on_a_node_with_the_volume_at_another_path(node):
    base, tree = add_base(node), add_worktree(node)
    job(node, "save a 1")
    node.stop()
    other, elsewhere = node.second(), node.site.folder("elsewhere")
    other.env["WORKFS_VOLUME"] = str(elsewhere)
    isolation.mount(node.volume, elsewhere, flags=isolation.MS_BIND)
    try:
        done = other.exec(f"{gitkit.PRELUDE}save a 2 && git worktree prune && {PLACES}")
        listed = job(other, "git worktree list --porcelain")
        mounted = other.mount()
        on_mount = shell(other, mounted / "repos/app", PLACES)
    finally:
        other.stop()
        isolation.unmount(elsewhere)
    assert done.stderr == on_mount[1] == ""
    check_inside(done.stdout, elsewhere)
    check_inside(on_mount[0], mounted.parent)
    assert f"worktree {elsewhere}/demo/repos/app\n" in listed
    assert git(node, base, "log", "-2", "--format=%s", "workfs/demo") == "a 2\na 1"
    assert git(node, tree, "status", "--porcelain") == ""


def test_the_tree_holds_no_placeholder(node):
    add_base(node)
    tree = add_worktree(node)
    expected = [".git", "README", "src", "src/main.c"]
    assert job(node, r"find . -mindepth 1 -printf '%P\n' | sort").split() == expected
    assert job(node, "git status --porcelain --ignored") == ""
    assert sorted(gitkit.snapshot(tree)) == expected
    assert os.listdir(tree.parent) == ["app"]
