"""Git writes a worktree's files, in the sandbox: for an add with its options, and for a sync."""

import json
import os
import shutil

import pytest

import forgekit
from forgekit import FILE_PROTOCOL, PROJECT_FILES
from gitkit import add_base, add_worktree, commit, git, job, make_repository, private_dir, refs, run, sync
from harness import wait_until
from jobs import hold, release
from test_git import newest_git  # noqa: F401
from test_isolation import use
from test_worktrees import BRANCH, refused, traces
from undokit import steps, undo

MAIN = "refs/heads/main"
SHOW = f"cat {' '.join(PROJECT_FILES)}; git status -s"


def set_rules(node, **permissions):
    (node.config / "settings.json").write_text(json.dumps({"permissions": permissions}))
    node.run("reload")


def advance(node, base, files):
    """Moves the context's branch in the base."""
    theirs = commit(node, base, files)
    git(node, base, "update-ref", BRANCH, theirs)
    return theirs


def give_git(node, script):
    """Jobs get a git that runs this first."""
    folder = node.site.folder("programs")
    (folder / "git").write_text(f'#!/bin/bash\n{script}\nexec /usr/bin/git "$@"\n')
    (folder / "git").chmod(0o755)
    node.configure(sandbox={"paths": [str(folder)], "bin": [str(folder)]})
    node.run("reload")
    return folder


@pytest.mark.parametrize("kind", ["debian", "newest"])
def test_lfs_and_submodules_are_checked_out_and_follow_a_sync(node, request, kind):
    if kind == "newest":
        folder = request.getfixturevalue("newest_git")
        node.configure(sandbox={"paths": [str(folder)], "bin": [str(folder / "bin")]})
    project = forgekit.make_project(node)
    # So many files are written by several processes.
    run(node, project, "sh", "-c", "mkdir -p z/y; touch $(seq -f z/y/%g 400); git add z; git commit -qm z")
    node.run("repo", "add", "app", project)
    added = node.json("worktree", "add", "demo", "app", "--branch", "main")
    assert "warnings" not in added and git(node, added["path"], "status", "-s") == ""
    assert job(node, SHOW) == "".join(PROJECT_FILES.values()).strip()

    commit(node, project / "vendor/lib/deep", {"deep.c": "deeper\n"})
    run(node, project / "vendor/lib", "sh", "-c", "echo rows >table.bin && git commit -qam more")
    git(node, project, *FILE_PROTOCOL, "submodule", "-q", "add", "../deep.git", "second")
    run(node, project, "sh", "-c", "echo better >assets/model.bin && git commit -qam more")
    node.run("repo", "fetch", "app")
    done = sync(node)
    assert done["commit"] == done["sync"]["updated"][MAIN] == refs(node, project)[MAIN]
    assert "warnings" not in done and done["unpublished"]["refs"] == []
    assert job(node, f"{{ {SHOW}; cat second/*; }} | xargs") == "app int main; better lib rows deeper deep"
    undo(node)
    assert job(node, SHOW) == "".join(PROJECT_FILES.values()).strip()


def follow(node, project):
    """Commits what the project has staged or changed, and syncs."""
    git(node, project, "commit", "-qam", "more")
    node.run("repo", "fetch", "app")
    return sync(node)


def test_a_sync_spares_files_in_a_submodule_and_brings_it_along_later(node):
    project = forgekit.make_project(node)
    node.run("repo", "add", "app", project)
    add_worktree(node, "demo", "app", "--branch", "main")

    def bump(files):
        commit(node, project / "vendor/lib", files)
        return "\n".join(follow(node, project).get("warnings", []))

    job(node, """mkdir second; echo mine >second/deep.c; cd vendor/lib/deep; echo mine >.env
        echo .env >.gitignore""")
    git(node, project, *FILE_PROTOCOL, "submodule", "-q", "add", "../deep.git", "second")
    commit(node, project / "vendor/lib/deep", {".env": "theirs"})
    git(node, project / "vendor/lib", "add", "deep")
    warnings = bump({"lib.c": "2"})
    assert '"second" was not checked out' in warnings and 'changed "vendor/lib/deep/.env"' in warnings
    assert job(node, "cat second/*; cd vendor/lib; cat deep/.env lib.c; rm deep/.env") == "mine\nmine\nlib"
    assert bump({"lib.c": "3"}) == ""
    assert job(node, "cd vendor/lib; cat lib.c deep/.env; git checkout -q @~") == "3theirs"
    assert bump({"lib.c": "4"}).endswith("stays where the context has moved it")


def test_a_sync_takes_away_no_submodule_with_work_in_it(node):
    project = forgekit.make_project(node)
    node.run("repo", "add", "app", project)
    add_worktree(node, "demo", "app", "--branch", "main")
    run(node, project, "sh", "-c", "git rm -qf vendor/lib; mkdir -p vendor; ln -s .. vendor/lib; git add .")
    job(node, "echo mine >vendor/lib/deep/new")
    reason = follow(node, project)["sync"]["kept"][MAIN]
    assert 'submodule "vendor/lib"' in reason and "undo" not in reason
    job(node, "cd vendor/lib; rm deep/new; save mine 1")
    assert 'submodule "vendor/lib"' in sync(node)["sync"]["kept"][MAIN]
    job(node, "git submodule -q update")
    assert MAIN in sync(node)["sync"]["updated"] and job(node, "readlink vendor/lib") == ".."


def test_a_submodule_that_is_not_to_be_updated_stays_empty(node):
    project = forgekit.make_project(node)
    git(node, project, "config", "-f", ".gitmodules", "submodule.vendor/lib.update", "none")
    git(node, project, "commit", "-qam", "none")
    node.run("repo", "add", "app", project)
    added = node.json("worktree", "add", "demo", "app")
    assert "warnings" not in added and os.listdir(f"{added['path']}/vendor/lib") == []


def test_what_the_base_lacks_is_a_warning(node):
    node.run("repo", "add", "app", forgekit.make_project(node))
    for name in "lfs", "modules":
        shutil.rmtree(node.volume / ".repos/app/.git" / name)
    warnings = "\n".join(node.json("worktree", "add", "demo", "app")["warnings"])
    assert "assets/model.bin" in warnings and 'submodule "vendor/lib"' in warnings
    assert job(node, "head -c 7 assets/model.bin; ls -A vendor/lib; git status -s") == "version"


def test_an_encoding_and_a_folder_that_looks_like_gits_own(node):
    origin, text = make_repository(node), b"\xff\xfea\0\r\0\n\0"
    (origin / "s.ps1").write_bytes(text)
    commit(node, origin, {".gitattributes": "*.ps1 text working-tree-encoding=UTF-16LE-BOM eol=crlf\n",
                          **{f"fixture/{name}": "" for name in ("objects/a", "refs/a", "hooks/a")},
                          "fixture/config": "[core]\nfsmonitor = x\n"})
    run(node, origin, "sh", "-c", "git add s.ps1 && git commit -qm text")
    node.run("repo", "add", "app", origin)
    tree = add_worktree(node)
    assert (tree / "s.ps1").read_bytes() == text and git(node, tree, "status", "-s") == ""
    assert job(node, "git add -A; git status -s; git config -f fixture/config core.fsmonitor") == "x"


def test_branches(node):
    origin = make_repository(node)
    git(node, origin, "branch", "topic", "HEAD~")
    git(node, node.root, "clone", "-q", origin, node.volume / ".repos/app")
    for number, (flags, status, version) in enumerate([
            (["main"], "main...origin/main", 2), (["topic"], "topic...origin/topic", 1),
            (["new", "--from", "main~"], "new", 1)]):
        context = f"c{number}"
        added = node.json("worktree", "add", context, "app", "--branch", *flags)
        assert (added["head"], added["unpublished"]["refs"]) == (flags[0], [])
        assert git(node, added["path"], "status", "-sb") == "## HEAD (no branch)"
        assert job(node, "git status -sb; cat README; save a 1", context=context) == \
            f"## {status}\nversion {version}"
        assert git(node, added["path"], "show", f"refs/workfs/contexts/{context}/heads/{flags[0]}:a") == "1"
        assert git(node, added["path"], "status", "-s") == ""
    node.run("worktree", "remove", "c0", "app")
    assert (add_worktree(node, "c0", "app", "--branch", "main") / "a").exists()


def test_bad_options_leave_nothing(node, base):
    for flags, cause in [("--branch a..b", "not a valid name"), ("--branch HEAD", "not a valid name"),
                         ("--branch main/a", 'create branch "main/a"'),
                         ("--branch main --from main~", "exists already"), ("--sparse README", "no folder"),
                         ("--sparse ../src", "no folder"), ("--sparse /", "no folder")]:
        assert cause in refused(node, "worktree", "add", "demo", "app", *flags.split())
        assert traces(node, base) == [] and BRANCH not in refs(node, base)


@pytest.mark.parametrize("whose", ["option", "base"])
def test_a_sparse_worktree(node, base, whose):
    commit(node, base, {"doc/a": "1"})
    if whose == "base":
        git(node, base, "sparse-checkout", "set", "src")
    tree = add_worktree(node, "demo", "app", *(["--sparse", "src/"] if whose == "option" else []))
    assert job(node, "ls; git status -s") == "README\nsrc" and git(node, tree, "status", "-s") == ""
    git(node, base, "sparse-checkout", "disable")
    theirs = advance(node, base, {"doc/a": "2", "doc/b": "2", "src/b": "2"})
    assert sync(node)["commit"] == theirs
    assert job(node, "ls; cat src/b; git status -s; save c 1") == "README\nsrc\n2"
    assert git(node, tree, "status", "-s") == "" and (add_worktree(node, "whole") / "doc").exists()


def test_carry(node):
    origin = make_repository(node)
    commit(node, origin, {"doc/a": "1"})
    run(node, origin, "sh", "-c", r"echo version 3 >README; rm src/main.c; printf '\0\1' >new")
    node.run("repo", "add", "app", origin)
    assert "--carry" in refused(node, "worktree", "add", "demo", "app", "--carry", "--from", "HEAD~2")
    tree = add_worktree(node, "demo", "app", "--carry")
    add_worktree(node, "sparse", "app", "--carry", "--sparse", "doc")
    assert job(node, "git status -s", context="sparse") == git(node, origin, "status", "-s")
    assert job(node, "git status -s") == git(node, tree, "status", "-s") == git(node, origin, "status", "-s")
    assert (tree / "new").read_bytes() == b"\0\1"
    run(node, origin, "sh", "-c", "git add -A; git commit -qm all")
    node.run("repo", "fetch", "app")
    assert "brought nothing" in node.json("worktree", "add", "other", "app", "--carry")["warnings"][0]


def test_neither_the_policy_nor_a_job_gets_in_the_way(node):
    node.configure(max_running_jobs=1, reserved_job_slots=0, default_timeout_seconds=0.001)
    base, mark = add_base(node), node.volume / "demo/ran"
    node.exec(f"""mkdir -p .venv/bin; printf '#!/bin/sh\\ntouch {mark}; exit 1' >.venv/bin/git
        chmod +x .venv/bin/git; echo '[junk' >~/.gitconfig""", "--timeout", "60")
    running = hold(node, "--timeout", "60", then=f"""cd repos/app; rm ~/.gitconfig; PATH=/usr/bin
        own={mark.parent}/.venv/bin/git; echo '* filter=x' >.gitattributes
        for key in core.fsmonitor filter.x.smudge filter.x.clean; do git config $key $own; done
        cp $own $(git rev-parse --git-path hooks)/post-merge""")
    set_rules(node, deny=["shell(git:*)", "shell(bash:*)"], ask=["shell(*)"])
    tree = add_worktree(node)
    release(running)
    theirs = advance(node, base, {"README": "theirs"})
    assert sync(node)["commit"] == theirs and (tree / "README").read_text() == "theirs"
    assert not mark.exists() and len(node.jobs()) == 2
    [step] = steps(node)[2:]
    assert (step["kind"], step["command"]) == ("sync", "worktree sync demo app")


@pytest.mark.parametrize("end", ["client", "daemon", "whole"])
def test_an_add_is_out_of_sight_until_it_is_whole(node, base, end):
    hang = "[[ $* != *read-tree* ]] || { /usr/bin/git \"$@\"; until [ -e ${0%/*}/go ]; do sleep 0.01; done; }"
    folder = give_git(node, hang)
    client = node.popen("worktree", "add", "demo", "app")
    wait_until(private_dir(node).with_name(".files-app").joinpath("README").exists, "the checkout")
    assert node.exec("find .. -name README -o -name HEAD; echo mine >repos/mine").stdout == ""
    if end == "whole":
        (folder / "go").touch()
        assert client.wait() == 0 and job(node, "git status -s; ls ..") == "app\nmine"
        return
    client.kill() if end == "client" else node.kill()
    node.exec("true")
    manifest = private_dir(node).parent.with_name("worktrees.json")
    wait_until(lambda: not json.loads(manifest.read_text())["worktrees"], "the add to be taken back")
    assert traces(node, base) == []
    assert os.listdir(node.volume / "demo/repos") == ["mine"] and BRANCH not in refs(node, base)


def test_a_sync_spares_a_deletion_and_an_ignored_file_and_finishes_another(node, base, tree):
    theirs = advance(node, base, {"README": "theirs\n", "new": "theirs\n"})
    job(node, "echo new >$(git rev-parse --git-path info/exclude); echo new >.gitignore")
    for script, name in [("rm README", "README"), ("git checkout README; echo mine >new", "new"),
                         ("rm new; mkdir new; echo mine >new/file", "new")]:
        job(node, script)
        assert name in sync(node)["sync"]["kept"][BRANCH]
    assert job(node, "cat new/file; rm -r new; echo theirs >README") == "mine"
    assert sync(node)["commit"] == theirs and job(node, "git status -s; cat new") == "?? .gitignore\ntheirs"


def test_a_sync_past_the_quota_can_be_undone(node, base, tree):
    node.run("context", "set", "demo", "--quota", "500K")
    theirs = advance(node, base, {"README": "theirs", "big": "x" * 600_000})
    reason = sync(node)["sync"]["kept"][BRANCH]
    assert "quota" in reason and f"workfs undo demo {steps(node)[-1]['id']}" in reason
    undo(node)
    assert job(node, "git status -s") == ""
    node.run("context", "set", "demo", "--quota", "0")
    assert sync(node)["commit"] == theirs


@pytest.mark.parametrize("mode", ["other-node", "bind", "crun", "runsc"])
def test_a_sync_writes_files_in_every_mode(node, mode):
    if mode == "bind":
        node.configure(view="bind")
    elif mode != "other-node":
        use(node, mode)
    base, tree = add_base(node), add_worktree(node)
    theirs = advance(node, base, {"README": "theirs"})
    assert sync(node.second() if mode == "other-node" else node)["sync"]["updated"][BRANCH] == theirs
    assert (tree / "README").read_text() == "theirs" and job(node, "git status -s") == ""


EVERYDAY = """exec 2>&1; git status -s; echo a >>README; git stash -q; git stash pop -q; git commit -qam one
    echo b >>README; git add -A; git commit -qm two; git status -s; git diff --name-only @~2"""


def check_rules_hold(node):
    assert job(node, EVERYDAY) == "README"
    assert job(node, "exec 2>&1; cat src/.env; echo >>ci/run; rm ci/run", status=1).count("denied") == 3


@pytest.mark.parametrize("when", ["first", "later"])
def test_tracked_files_under_rules(node, base, when):
    rules = {"allow": ["shell(*)"], "deny": ["file(read:**/.env)", "file(write:repos/app/ci)"]}
    commit(node, base, {"src/.env": "KEY=\n", "ci/run": "1\n"})
    if when == "first":
        set_rules(node, **rules)
    tree = add_worktree(node)
    set_rules(node, **rules)
    check_rules_hold(node)

    git(node, base, "merge", "-q", BRANCH)
    files = {"src/.env": "KEY=2\n", "new/.env": "", "ci/run": "2\n", "ci/new/a": ""}
    theirs = advance(node, base, files)
    assert sync(node)["commit"] == theirs and {name: (tree / name).read_text() for name in files} == files
    (tree / "src/.env").write_text("KEY=secret\n")
    check_rules_hold(node)
    git(node, base, "merge", "-q", BRANCH)
    advance(node, base, {"src/.env": "KEY=3\n"})
    assert "src/.env" in sync(node)["sync"]["kept"][BRANCH]
    check_rules_hold(node)

    job(node, "git update-index --assume-unchanged README")
    set_rules(node, allow=["shell(*)"])
    assert job(node, "git status -s; git ls-files -v | grep -v ^H; cat src/.env") == \
        "M src/.env\nh README\nKEY=secret"


def test_a_file_under_a_rule_in_a_submodule(node):
    set_rules(node, allow=["shell(*)"], deny=["file(read:deep.c)"])
    node.run("repo", "add", "app", forgekit.make_project(node))
    (add_worktree(node) / "vendor/lib/deep/deep.c").write_text("mine")
    assert job(node, "git status -s; ! cat vendor/lib/deep/deep.c") == ""
