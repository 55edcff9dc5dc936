"""Jobs and a trusted user each nest repositories in one worktree, and neither's git destroys the other's."""

import shutil

import pytest

from gitkit import add_base, add_worktree, commit, git, job, make_repository, run
from packkit import pack

SUBMODULE = "git -c protocol.file.allow=always submodule -q"


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "stored by an older version"])
def test_a_repository_in_a_tracked_folder_outlives_trusted_git(node, tree, is_old):
    if is_old:
        (make_repository(node, "old", commits=3) / ".git").rename(tree / "src/.git-workfs")
    else:
        job(node, "cd src; git init -q; save main.c 1; cd .git; git status 2>/dev/null || true")
    head = job(node, "git -C src rev-parse HEAD; ! rmdir src/.git 2>/dev/null")
    for command in ["clean -fdx", "clean -fdX", "stash -a", "add -A"]:
        run(node, tree, "sh", "-c", f"touch junk; git {command}")
        assert job(node, "git -C src fsck --no-dangling; git -C src rev-parse HEAD") == head


def test_a_jobs_git_folder_leaves_no_placeholder_behind(node, tree):
    job(node, "git init -q a; mv a/.git a/saved; git init -q b; rm -r b/.git; mkdir -p c/.git; rmdir c/.git")
    assert list(tree.rglob(".git")) == [tree / ".git"]


def test_a_jobs_git_spares_a_trusted_users_clones(node, tree):
    origin = make_repository(node)
    job(node, "mkdir one; git status")
    for name in ["one", "two"]:
        git(node, tree, "clone", "-q", origin, name)
        (tree / name / "new").write_text("precious")
    for other in ["b", "c"]:
        job(node, """git clean -fdx; git -C one clean -fdx; git stash -qu; git add -A 2>/dev/null || true
            ! git -C two config a.b c 2>/dev/null""")
        assert job(node, "git ls-files one two; git -C one remote; git status -s") == "?? one/\n?? two/"
        assert git(node, tree / "one", "status", "-s", "--ignored") == "?? new"
        # This replaces the view's routes.
        add_base(node, other)
        add_worktree(node, "demo", other)
    shutil.rmtree(tree / "one/.git")
    job(node, "git clean -fdq; test ! -e one; test -e two/new")


@pytest.fixture
def submodule(node, tree):
    """The commit that only a trusted user's submodule, lib/sub, has. It has one of its own, inner."""
    origin = make_repository(node)
    run(node, origin, "sh", "-ec", f"{SUBMODULE} add {make_repository(node, 'inner')}; git commit -qm inner")
    run(node, tree, "sh", "-ec", f"""{SUBMODULE} add {origin} lib/sub; {SUBMODULE} update --init --recursive
        git commit -qm sub; cd lib/sub; git branch config; git remote add up https://me:secret@example.org/a
        git config core.fsmonitor 'touch {node.root}/mark; false'""")
    return commit(node, tree / "lib/sub", {"mine": "1\n"})


def test_a_jobs_git_works_beside_a_trusted_users_submodule(node, tree, submodule):
    job(node, "git clean -fdq -e .gitmodules; git status")
    assert git(node, tree / "lib/sub", "status", "-s") == ""


@pytest.mark.parametrize("is_packed", [False, True], ids=["live", "packed"])
def test_delete_keeps_a_trusted_users_submodules(node, submodule, is_packed):
    if is_packed:
        pack(node)
    [path] = node.json("context", "delete", "demo")["kept"]
    assert git(node, node.volume / path / "lib/sub", "rev-parse", "HEAD") == submodule
    git(node, node.volume / path / "lib/sub/modules/inner", "log")


def test_an_export_carries_them(node, base, submodule):
    for old, new in [("demo", "copy"), ("copy", "third")]:
        node.run("context", "export", old, node.root / "a.zst")
        node.run("context", "import", new, node.root / "a.zst")
        node.run("context", "delete", old)
    shutil.rmtree(base / ".git/workfs-modules")
    (node.root / "mark").unlink(missing_ok=True)
    sub = node.volume / "third/repos/app/lib/sub"
    assert git(node, sub, "rev-parse", "HEAD", "--show-toplevel").split() == [submodule, str(sub)]
    assert git(node, sub, "status", "-s") == "" and not (node.root / "mark").exists()
    assert git(node, sub, "remote", "get-url", "up") == "https://example.org/a"
    git(node, sub, "log", "refs/heads/config")
    git(node, sub / "inner", "fsck")


def test_the_manuals_remedy_for_a_submodule_that_trusted_git_moved(node, tree):
    job(node, f"git init -q /tmp/o; (cd /tmp/o; save a 1); {SUBMODULE} add /tmp/o old; git commit -qm old")
    job(node, "cd old; save b 2")
    git(node, tree, "mv", "old", "new")
    job(node, "mv new old && git checkout .gitmodules && git mv old new")
    assert job(node, "git status >/dev/null; git -C new show HEAD:b") == "2"
