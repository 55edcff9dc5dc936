"""Removing a worktree or a base loses nothing that is only there."""

import pytest

from gitkit import add_base, add_worktree, commit, git, job, make_repository, run
from test_worktrees import call, each_crash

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


IGNORE = "save .gitignore $'.env\\nbuild/\\n*.o'; echo KEY=1 >.env; "
LFS_OBJECT = "lfs/objects/ab/ab/" + "ab" * 32


@pytest.mark.parametrize("script, cause", [
    ("git init -q build/a/lib", '"build/a/lib/.git" is a nested repository'),
    ("git init -q --bare build/lib", '"build/lib" is a nested repository'),
    ("git init -q /tmp/lib; (cd /tmp/lib; save l 1);"
     "git -c protocol.file.allow=always submodule add -q /tmp/lib;"
     "git commit -qm lib; (cd lib; save l 2; git checkout -q HEAD~); git submodule -q deinit lib",
     "submodule"),
    (f"install -D README $(git rev-parse --git-common-dir)/{LFS_OBJECT}", "LFS object abab"),
    ("echo 1 >README; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi --autostash HEAD", "under way"),
    ("save a 1; git update-ref refs/worktree/a HEAD; git reset -q --hard HEAD~", "refs/worktree/a"),
], ids=["nested", "bare", "submodule", "lfs", "autostash", "own ref"])
def test_work_that_git_status_does_not_show_holds_it_back(node, script, cause):
    add_base(node)
    tree = add_worktree(node)
    assert job(node, f"{IGNORE}{{ {script}; }} >&2; git status -s") == ""
    message = refusal(node)
    assert cause in message and '--force would also drop the ignored ".env"' in message
    assert "ignored" not in node.json(*REMOVE, "--force")
    assert not tree.exists() and not list(node.volume.glob("demo/ignored-*"))


def test_ignored_files_are_set_aside(node):
    add_base(node)
    tree = add_worktree(node)
    job(node, IGNORE + "mkdir -p build/a src/build/empty; echo 1 >build/a/b; touch build/.git;"
                       "ln -s / src/main.o")
    result = node.json(*REMOVE)
    assert sorted(result["ignored"]) == [".env", "build", "src/main.o"] and not tree.exists()
    assert node.exec(f"cd {result['ignored_path']} && cat .env build/a/b && readlink src/main.o && ls"
                     ).stdout.split() == ["KEY=1", "1", "/", "build", "src"]
    add_worktree(node)


def test_an_ignored_file_stays_under_its_rule(node):
    add_base(node)
    add_worktree(node)
    job(node, IGNORE)
    settings = node.config / "settings.json"
    settings.write_text('{"permissions": {"deny": ["file(read:${WORKSPACE}/repos/app/.env)"]}}')
    assert 'the ignored ".env" aside would take it out from under' in refusal(node)
    settings.write_text('{"permissions": {"allow": ["shell(cat:*)"], "deny": ["file(read:**/.env)"]}}')
    kept = node.json(*REMOVE)["ignored_path"]
    assert "Permission denied" in node.exec(f"cat {kept}/.env", status=1).stderr


def test_no_crash_loses_an_ignored_file(node):
    add_base(node)
    tree = add_worktree(node)
    job(node, IGNORE + "echo 1 >src/main.o")
    for _ in each_crash(node, "remove", ["renameat"]):
        call(node, "settle")
        folder, = [tree] if tree.exists() else node.volume.glob("demo/ignored-app-*")
        assert (folder / ".env").read_text() + (folder / "src/main.o").read_text() == "KEY=1\n1\n"


def test_a_base_goes_only_when_nothing_else_is_in_it(node):
    base = add_base(node)
    for script, undo, cause in [
            ("echo .env >>.git/info/exclude; touch .env", "rm .env", 'ignored files, such as ".env"'),
            (f"install -D README .git/{LFS_OBJECT}", "rm -r .git/lfs", "LFS objects"),
            ("git init -q --bare .git/modules/lib", "rm -r .git/modules", "submodules"),
            ("git init -q --bare .git/workfs-modules/gone.git", "rm -r .git/workfs-modules", "submodules"),
            ("git worktree add -qd ../../../mine", "git worktree remove mine", 'worktree "mine"')]:
        run(node, base, "sh", "-c", script)
        assert cause in node.run("repo", "remove", "app", status=None).stderr
        run(node, base, "sh", "-c", undo)
    node.run("repo", "remove", "app")
    assert not base.exists()


def test_tracked_files_that_are_laid_out_as_a_git_folder(node):
    base, tree = add_base(node), add_worktree(node)
    job(node, """mkdir -p t/{objects,refs,hooks}; echo 1 | tee t/{objects/a,refs/a,hooks/{a,b},config}
echo '*.o' >.gitignore; git add .; git commit -qm fixture; echo kept >t/hooks/a.o""")
    clone = node.site.root / "clone"
    git(node, base, "clone", "-qb", "workfs/demo", base, clone)
    git(node, clone, "rm", "-q", "t/hooks/b")
    commit(node, clone, {"t/config": "2\n", "t/hooks/new": "3\n"})
    git(node, base, "fetch", "-qu", clone, "workfs/demo:workfs/demo")
    node.run("worktree", "sync", "demo", "app")
    assert job(node, "git status -s; cat t/config t/hooks/*") == "2\n1\nkept\n3"
    assert not (tree / "t/hooks").exists()

    for script, cause in [("echo 4 >t/hooks/a", '"t/hooks/a" is modified'),
                          ("rm t/config", '"t/config" is deleted')]:
        job(node, script)
        assert cause in refusal(node)
        job(node, "git checkout -q .")
    (tree / "t/config").write_text("mine\n")
    assert '"t/config" was written outside jobs' in refusal(node)
    (tree / "t/config").unlink()
    job(node, "touch t/config")
    node.run(*REMOVE)
    assert [path.read_text() for path in node.volume.glob("demo/ignored-*/t/*/a.o")] == ["kept\n"]
