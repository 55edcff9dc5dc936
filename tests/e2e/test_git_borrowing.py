"""Contexts borrow a base's LFS objects and submodules, and a clone of a worktree gets them too."""

import functools
import json
import os
import shutil

import pytest

import forgekit
import gitkit
import isolation
import netkit
import packkit
from containerkit import contained
from forgekit import FILE_PROTOCOL, PROJECT_FILES, lfs_path
from gitkit import add_worktree, commit, fsck, git, job, private_dir, publish, run, sync
from test_bind_view import deprive
from test_git import newest_git, shell  # noqa: F401

UPDATE = "git lfs checkout >/dev/null; git submodule -q update --init --recursive\n"
SHOW = f"cat {' '.join(PROJECT_FILES)}; git status -s\n"
FILES = "".join(PROJECT_FILES.values()).strip()
FSCK = "git fsck --no-dangling; git submodule -q foreach --recursive git fsck --no-dangling\n"
WORK = """(cd vendor/lib; git switch -qc work; save new.bin inner; cd deep; save deep.c deeper
    cd ..; git commit -qam deep); git add vendor/lib; save new.bin outer\n"""
SHOW_WORK = "cat new.bin vendor/lib/new.bin vendor/lib/deep/deep.c\n"


def fetch_lfs(node, base):
    git(node, base, "lfs", "fetch")
    git(node, base / "vendor/lib", "lfs", "fetch")


def clone_base(node, forge, *flags):
    """As a person would. Jobs can't reach the forge until it is declared."""
    project = forgekit.make_project(node, forge)
    node.run("context", "create", "demo")
    git(node, node.volume, "clone", "-q", "--recurse-submodules", *flags, f"{forge.url}/team/app.git",
        ".repos/app")
    fetch_lfs(node, node.volume / ".repos/app")
    return project


def quiet(node, script, **options):
    """The output of a job that succeeds without a warning."""
    done = node.exec(gitkit.PRELUDE + "set -e\n" + script, **options)
    assert done.stderr == ""
    return done.stdout.strip()


def stored(folder, pattern):
    return [path for path in folder.glob(pattern) if path.is_file() and not path.is_symlink()]


def collect(node, base):
    """Leaves the base's submodules and LFS store nothing that their refs don't need, and then no refs."""
    for module in "vendor/lib", "vendor/lib/deep":
        run(node, base / module, "sh", "-ec", """git for-each-ref --format='delete %(refname)' |
            git update-ref --no-deref --stdin; git checkout -q --orphan none; git read-tree --empty
            git reflog expire --all --expire=now; git gc -q --prune=now""")
    for folder in base / ".git", base / ".git/modules/vendor/lib":
        shutil.rmtree(folder / "lfs/objects")
    git(node, base, "gc", "-q", "--prune=now")


@pytest.fixture
def forge(node, net):
    server = forgekit.serve_forge(node, net, tls=False)
    server.accepted = [None]
    return server


@pytest.fixture
def base(node, forge):
    clone_base(node, forge)
    return node.volume / ".repos/app"


@pytest.mark.parametrize("kind", ["shallow", "newest", "bind"])
def test_plain_git_needs_no_network_and_copies_nothing(node, forge, kind, request):
    clone_base(node, forge, *(["--shallow-submodules"] if kind == "shallow" else []))
    base = node.volume / ".repos/app"
    git(node, base / "vendor/lib", "config", "http.extraHeader", "Authorization: hush")
    if kind == "newest":
        folder = request.getfixturevalue("newest_git")
        node.configure(sandbox={"paths": [str(folder)], "bin": [str(folder / "bin")]})
    if kind == "bind":
        node.stop()
        deprive(node, view="bind")
    add_worktree(node)
    listed = quiet(node, UPDATE + SHOW + FSCK + "git lfs ls-files | cut -c12-")
    assert listed == FILES + "\n* assets/model.bin"
    assert not stored(private_dir(node), "**/lfs/objects/*/*/*")
    assert not stored(private_dir(node), "**/modules/**/objects/[0-9a-fp]*/*")
    assert job(node, """cd ../../../.repos; grep -rls hush .
        for file in .borrowed/app/{lent/*,workfs-pool/objects/*/*}
        do ! echo >>$file || echo $file; done""") == ""

    assert quiet(node, f"""git clone -q --bare . /tmp/bare; git -C /tmp/bare log --format=%s
        cd /tmp; git clone -q --recurse-submodules "$OLDPWD" clone; cd clone; {SHOW}
        find /tmp -name alternates""") == "app\n" + FILES

    assert "skipped" not in publish(node, WORK)
    store = base / ".git/workfs-modules/demo.git"
    fsck(node, store)
    assert git(node, store, "count-objects").startswith("8 objects")
    assert stored(store, "lfs/objects/*/*/*") == [lfs_path(store, "inner\n")]
    add_worktree(node, "next", "app", "--from", "workfs/demo")
    assert quiet(node, UPDATE + SHOW_WORK + FSCK, context="next") == "outer\ninner\ndeeper"


def test_a_push_goes_to_the_remote_with_borrowed_content(node, forge, base, tree):
    publish(node, UPDATE + WORK)
    add_worktree(node, "next", "app", "--from", "workfs/demo")
    node.run("context", "delete", "demo")
    netkit.allow(node, f"git.test:{forge.port}")
    job(node, "set -e\n" + UPDATE + """git -C vendor/lib push origin HEAD:refs/heads/work
        git lfs push origin HEAD; git push origin HEAD:work""", context="next")
    for name, folder, content in ("app", ".", "outer\n"), ("lib", "vendor/lib", "inner\n"):
        remote = forge.root / f"team/{name}.git"
        head = job(node, f"git -C {folder} rev-parse HEAD", context="next")
        assert git(node, remote, "rev-parse", "work") == head
        assert lfs_path(remote, content).read_text() == content


def test_a_sync_lends_what_was_fetched_and_a_mount_has_it(node, forge, base, tree):
    project = node.site.root / "project"
    commit(node, project / "lib", {"table.bin": "longer table\n"})
    git(node, project / "app", *FILE_PROTOCOL, "submodule", "-q", "update", "--remote")
    git(node, project / "app", "add", "vendor/lib")
    commit(node, project / "app", {"assets/model.bin": "trained\n"})
    for name in "lib", "app":
        forgekit.upload(node, forge, project / name)
    quiet(node, UPDATE)
    git(node, base, "pull", "-q", "--recurse-submodules")
    fetch_lfs(node, base)
    sync(node)
    assert shell(node, node.mount() / "repos/app", f"""export GIT_CONFIG_NOSYSTEM=1; git merge -q base/main
        {UPDATE} cat assets/model.bin vendor/lib/table.bin; git -C vendor/lib log --oneline ..origin/main
        git -C vendor/lib log --oneline origin/main..""") == ("trained\nlonger table", "")


def test_a_worktree_from_before_borrows_too_and_what_is_missing_is_named(node, base, tree):
    node.stop()
    private = private_dir(node)
    run(node, private, "bash", "-ec", f"""rm -rf lfs borrowed worktrees/*/modules ../../worktrees/app/lent
        rm -rf {base}/.git/{{workfs-pool,worktrees/*/lent}} {tree}/{{vendor/lib,assets/model.bin}}
        sed -i '/filter "lfs"/,+4d' config*""")
    assert quiet(node, "git checkout -qf\n" + UPDATE + SHOW) == FILES
    lfs_path(private_dir(node), "weights\n").unlink()
    done = node.exec("cd repos/app; rm assets/model.bin; git checkout assets", status=128)
    assert "Error downloading object: assets/model.bin" in done.stderr


def test_without_git_lfs_git_says_so(node, base):
    def remove_git_lfs():
        isolation.call("unshare", isolation.CLONE_NEWNS)
        isolation.mount("/dev/null", os.path.realpath(shutil.which("git-lfs")), flags=isolation.MS_BIND)

    node.stop()
    # The daemon has one, which jobs don't see.
    node.env["PATH"] = f"{os.path.dirname(shutil.copy(shutil.which('git-lfs'), node.site.folder('own')))}:" \
        + node.env["PATH"]
    node.spawn = functools.partial(node.spawn, **contained(node, remove_git_lfs))
    add_worktree(node)
    done = node.exec("""cd repos/app; rm assets/model.bin; git checkout -q assets; touch -d 2001-1-1 assets/*
        git status -s; head -c 7 assets/model.bin""")
    assert done.stdout == "version"
    assert done.stderr == "git-lfs is not installed, so this LFS file is not converted: assets/model.bin\n"


def test_huskys_hooks_run_in_jobs_alone_and_a_push_still_has_its_content(node, forge):
    project = forgekit.make_project(node, forge)
    commit(node, project, {".husky/pre-push": '. "$(dirname "$0")/_/husky.sh"\nlint "$1" >hook-ran\n'})
    git(node, project, "remote", "add", "origin", f"{forge.url}/team/app.git")
    node.run("repo", "add", "app", project)
    base = node.volume / ".repos/app"
    git(node, base, "config", "core.hooksPath", ".husky/_")
    tree = add_worktree(node)
    git(node, tree, "commit", "-q", "--allow-empty", "-m", "trusted")
    assert not (tree / "hook-ran").exists()
    netkit.allow(node, f"git.test:{forge.port}")
    assert job(node, f"""set -e; {UPDATE} {SHOW}
        HUSKY=0 save a 1; ls hook-ran || save new.bin big; rm hook-ran
        git remote add forge {forge.url}/team/app.git; ! git push -q forge HEAD:work
        mkdir -p node_modules/.bin; printf '#!/bin/sh\necho $1; wc -l' >node_modules/.bin/lint
        chmod +x node_modules/.bin/lint; git push -q forge HEAD:work >&2; cat hook-ran
        rm -r node_modules""") == FILES + "\nforge\n1"
    assert lfs_path(forge.root / "team/app.git", "big\n").exists()
    assert run(node, tree, "sh", "-c", "git status -s 2>&1") == ""


def test_a_worktree_can_start_to_use_lfs(node):
    gitkit.add_base(node)
    add_worktree(node)
    script = "git lfs track '*.bin' >/dev/null; save a.bin big; git show HEAD:a.bin | tail -n 1"
    assert quiet(node, script) == "size 4"


def test_what_git_lfs_prune_takes_comes_back_before_the_context_goes(node, base, tree):
    publish(node, "git switch -qc side; save side.bin aside; git switch -q -")
    git(node, base, "lfs", "prune", "--recent")
    assert not lfs_path(base / ".git", "aside\n").exists()
    node.run("context", "delete", "demo")
    assert lfs_path(base / ".git", "aside\n").read_text() == "aside\n"


def test_lfs_content_that_comes_after_its_pointer_is_charged(node, base, tree):
    publish(node, "seq 100000 >late; git lfs pointer --file=late >late.bin 2>/dev/null; git add late.bin\n"
                  "git commit -qm pointer; rm -rf $(git rev-parse --git-common-dir)/lfs")
    quiet(node, "git lfs clean <late >/dev/null")
    charge = gitkit.private_dir(node).parent.parent / "worktrees/app/charge.json"
    node.run("context", "export", "demo", node.root / "archive")
    assert lfs_path(base / ".git", (tree / "late").read_text()).exists()
    assert json.loads(charge.read_text())["bytes"] > (tree / "late").stat().st_size


def test_a_submodules_branches_and_tags_outlast_the_context(node, base, tree):
    branch, tag = quiet(node, UPDATE + """cd vendor/lib; git switch -qc topic; save new.bin mine
        git rev-parse @; cd deep; save tagged 1; git tag -am note inner; git rev-parse @
        git -c advice.nestedTag=false tag -am note mark inner; git tag -d inner >/dev/null
        git checkout -q @~""").split()
    kept = node.json("context", "delete", "demo")["kept"]
    assert kept == {f"workfs-modules/demo.git:commit-{branch}":
                    'has refs/heads/topic of submodule "vendor/lib"',
                    f"workfs-modules/demo.git:commit-{tag}":
                    'has refs/tags/mark of submodule "vendor/lib/modules/deep"'}
    store = base / ".git/workfs-modules/demo.git"
    assert git(node, store, "show", f"commit-{tag}:tagged") == "1" and lfs_path(store, "mine\n").exists()


def test_a_submodule_with_a_new_published_lfs_file_is_clean(node, base, tree):
    publish(node, UPDATE + "(cd vendor/lib; save new.bin mine); git commit -qam new")
    assert node.json("worktree", "list", "demo")[0]["dirty"]["count"] == 0
    node.run("worktree", "remove", "demo", "app")


def test_borrowed_things_outlast_collection_fork_pack_and_export(node, make_node, base, tree):
    publish(node, UPDATE + WORK + """git clone -q --recurse-submodules . ../../data/clone
        cd vendor/lib; cp deep/deep.c staged; git add staged; git -C deep tag -am note mark HEAD~""")
    again = "rm assets/*.bin vendor/lib/table.bin; git checkout -q assets; git -C vendor/lib checkout -q .\n"
    check = again + FSCK + SHOW_WORK + f"""cat assets/model.bin vendor/lib/table.bin
        git -C vendor/lib/deep log --format=%s; cd ../../data/clone; {FSCK}
        git submodule -q foreach --recursive git fetch -q; {again} {SHOW_WORK}"""
    expected = "outer\ninner\ndeeper\nweights\ntable\ndeep.c deeper\ndeep\nouter\ninner\ndeeper"
    collect(node, base)
    assert node.json("context", "fork", "demo", "twin")["warnings"] == []
    node.run("context", "delete", "demo")
    packkit.pack(node, "twin")
    assert quiet(node, check + "git fetch -q", context="twin") == expected

    archive, far = node.site.root / "archive", make_node()
    assert node.json("context", "export", "twin", archive)["warnings"] == []
    far.run("context", "import", "moved", archive)
    assert quiet(far, check, context="moved") == expected


def test_only_work_in_a_submodule_keeps_a_worktree_and_an_undo_takes_it_back(node, base, tree):
    quiet(node, UPDATE)
    publish(node, WORK)
    node.run("undo", "demo")
    assert quiet(node, SHOW + FSCK + "git -C vendor/lib log --format=%s") == FILES + "\nlib"
    assert git(node, tree, "status", "-s", "vendor") == ""
    for script, cause in [("echo >>deep.c", '"deep.c" is modified'), ("touch new", '"new" is untracked'),
                          ("echo >>deep.c; git stash -q", "has a stash"), ("save deep.c 2", "HEAD"),
                          ("git switch -qc side; save deep.c 2; git switch -qd HEAD~", "refs/heads/side"),
                          ("cd ..; echo big >b.bin; git add b.bin; git rm -qf b.bin", "LFS object")]:
        quiet(node, "cd vendor/lib/deep; " + script)
        assert cause in node.run("worktree", "remove", "demo", "app", status=1).stderr
        node.run("undo", "demo")
    publish(node, WORK + "(cd vendor/lib; save .gitignore .env; echo key >.env); git commit -qam env")
    removed = node.json("worktree", "remove", "demo", "app")
    assert removed["ignored"] == ["vendor/lib/.env"] and not tree.exists()
