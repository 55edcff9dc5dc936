"""Bases of real repositories: LFS, submodules, husky, partial clones, credentials and uncommitted work."""

import os
import shutil

import pytest

from forgekit import (FILE_PROTOCOL, PASSWORD, USER, give_forge_credential, lfs_path, make_project,
                      serve_forge, upload)
from gitkit import add_worktree, commit, fsck, git, job, make_repository, publish, run, snapshot
from harness import PATIENCE_SECONDS, descendants, proc_read

LEFT_OUT = ".git/workfs-left-out.patch"
LIB, DEEP = ".git/modules/vendor/lib", ".git/modules/vendor/lib/modules/deep"


@pytest.fixture
def forge(node, net):
    forge = serve_forge(node, net)
    give_forge_credential(node, net, forge)
    return forge


def add(node, source, *flags, name="app"):
    """Returns the result and the base's folder."""
    return node.json("repo", "add", name, source, *flags), node.volume / ".repos" / name


def refusal(node, *args):
    error = node.run("repo", *args, status=1).stderr
    assert PASSWORD not in error
    return error


def has(node, git_dir, name):
    """Whether the object is there, without asking a remote for it."""
    return name in git(node, node.root, f"--git-dir={git_dir}", "cat-file", "--batch-all-objects",
                       "--batch-check=%(objectname)").split()


def head(node, folder, name="HEAD"):
    return git(node, folder, "rev-parse", name)


def assert_whole(node, base, project):
    assert lfs_path(base / ".git", "weights\n").read_text() == "weights\n"
    assert lfs_path(base / LIB, "table\n").read_text() == "table\n"
    assert has(node, base / LIB, head(node, project, "HEAD:vendor/lib"))
    assert has(node, base / DEEP, head(node, project.parent / "deep"))
    assert (base / "assets/model.bin").read_text() == "weights\n"
    assert git(node, base, "status", "--porcelain") == ""
    fsck(node, base)


def holders(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_a_private_remote_gives_lfs_objects_and_submodules_of_every_branch(node, forge):
    project = make_project(node, forge)
    added, base = add(node, f"{forge.url}/team/app.git")
    assert "warnings" not in added
    assert_whole(node, base, project)

    lib = project.parent / "lib"
    newer = commit(node, lib, {"table.bin": "newer table\n"})
    git(node, project, "switch", "-qc", "side")
    git(node, project, "update-index", "--cacheinfo", f"160000,{newer},vendor/lib")
    commit(node, project, {"side.bin": "side\n"})
    git(node, project, "switch", "-q", "main")
    main = commit(node, project, {"assets/model.bin": "retrained\n"})
    upload(node, forge, lib)
    upload(node, forge, project)
    fetched = node.json("repo", "fetch", "app")
    assert fetched["commit"] == main and not {"warning", "warnings"} & set(fetched)
    assert lfs_path(base / ".git", "side\n").exists() and lfs_path(base / LIB, "newer table\n").exists()
    assert (base / "assets/model.bin").read_text() == "retrained\n"
    assert holders(node.volume, PASSWORD) == [] and PASSWORD not in node.log()

    # Git takes the submodules for its own, and needs no remote for them.
    git(node, base, "submodule", "-q", "update", "--init", "--recursive", "--no-fetch")
    assert (base / "vendor/lib/deep/deep.c").read_text() == "deep\n"
    assert (base / "vendor/lib/table.bin").read_text() == "table\n"


def test_a_folder_gives_its_own_lfs_objects_and_submodules(user_node):
    node = user_node
    project = make_project(node)
    moved = project.rename(node.site.folder("elsewhere") / "app")
    before = snapshot(moved)
    added, base = add(node, moved)
    assert "warnings" not in added and snapshot(moved) == before
    assert_whole(node, base, moved.rename(project))
    assert all(path.stat().st_nlink == 1 for path in base.rglob("*") if path.is_file())
    run(node, project, "sh", "-c", "echo edited >vendor/lib/deep/deep.c")
    project.rename(moved)
    [warning] = node.json("repo", "fetch", "app")["warnings"]
    assert '"app/vendor/lib/deep" has uncommitted files' in warning and "deep.c" in warning


def test_what_is_lost_is_named_and_comes_with_the_next_fetch(node, forge):
    project = make_project(node, forge)
    lost = lfs_path(forge.root / "team/app.git", "weights\n")
    lost.unlink()
    (forge.root / "team/deep.git").rename(forge.root / "away")
    added, base = add(node, f"{forge.url}/team/app.git")
    lfs, submodule = added["warnings"]
    assert '1 LFS objects of "app"' in lfs and "404" in lfs and '"app/vendor/lib/deep"' in submodule
    assert not (base / DEEP).exists() and git(node, base, "status", "--porcelain") == ""
    lost.write_text("weights\n")
    (forge.root / "away").rename(forge.root / "team/deep.git")
    assert "warnings" not in node.json("repo", "fetch", "app")
    assert lfs_path(base / ".git", "weights\n").exists()
    assert has(node, base / DEEP, head(node, project.parent / "deep"))


def test_a_missing_git_lfs_is_named(node):
    source = make_repository(node)
    commit(node, source, {".gitattributes": "*.bin filter=lfs\n"})
    programs = node.site.folder("programs")
    for name in ("git", "fusermount3", "sh", "bash"):
        (programs / name).symlink_to(shutil.which(name))
    [warning] = node.json("repo", "add", "app", source, env={"PATH": str(programs)})["warnings"]
    assert "git-lfs is not installed" in warning


def test_a_credential_goes_only_to_its_endpoints(node, net, forge):
    """The other server would take it, and so would this one for other/."""
    elsewhere, source = serve_forge(node, net, "other.test"), make_repository(node, "app", commits=1)
    git(node, source, "lfs", "install", "--local")
    for name, url in [("far", f"{elsewhere.url}/team/app.git"), ("near", "../../other/app.git")]:
        git(node, source, "config", "-f", ".gitmodules", f"submodule.{name}.path", name)
        git(node, source, "config", "-f", ".gitmodules", f"submodule.{name}.url", url)
        git(node, source, "update-index", "--add", "--cacheinfo", f"160000,{head(node, source)},{name}")
    git(node, source, "add", ".gitmodules")
    commit(node, source, {".gitattributes": "*.bin filter=lfs\n", "a.bin": "a\n",
                          ".lfsconfig": f"[lfs]\nurl = {forge.url}/other/app.git/info/lfs\n"})
    upload(node, forge, source)
    assert len(add(node, f"{forge.url}/team/app.git")[0]["warnings"]) == 3
    assert "workfs.json" in refusal(node, "add", "b", f"{forge.url}/team/../other/app.git")

    answer = forge.function
    forge.function = lambda request: (
        request.reply(status=302, headers={"Location": elsewhere.url + request.path})
        if request.headers["Authorization"] else answer(request))
    assert "redirect" in refusal(node, "fetch", "app")
    outside = elsewhere.requests + [request for request in forge.requests if "other/" in request.path]
    assert {"/info/refs" in request.path for request in outside} == {True, False}
    assert not any(request.headers["Authorization"] for request in outside)


@pytest.mark.parametrize("way", ["basic", "header", "helper", "url"])
def test_each_way_to_give_a_password_keeps_it_out_of_sight(node, net, way):
    def answer(request):
        arguments.extend(proc_read(pid, "cmdline") for pid in descendants(daemon))
        if "echo" in request.path and request.headers["Authorization"]:
            return request.reply(f"you sent {PASSWORD}\n", 403, {"Content-Type": "text/plain"})
        backend(request)

    forge, arguments, home = serve_forge(node, net), [], node.site.folder("home")
    node.env["HOME"], node.env["GIT_TRACE"] = str(home), "1"
    backend, forge.function, url = forge.function, answer, f"{forge.url}/team/app.git"
    upload(node, forge, make_repository(node, "app", commits=1))
    give_forge_credential(node, net, forge, **{"header": {"header": "Authorization: Bearer {secret}"},
                                               "basic": {}}.get(way, {"endpoints": ["https://other.test"]}))
    if way == "header":
        forge.accepted = [f"Bearer {PASSWORD}"]
    if way == "helper":
        (home / ".git-credentials").write_text(f"https://{USER}:{PASSWORD}@{forge.authority}\n")
        url = url.replace("//", f"//{USER}@")
    if way == "url":
        url = url.replace("//", f"//{USER}:{PASSWORD.replace('-', '%2d')}@")
    git(node, home, "config", "--global", "credential.helper", "store")
    node.run("repo", "list")
    daemon = node.pid()
    assert add(node, url)[0]["source"] == f"{forge.url}/team/app.git"
    node.run("repo", "fetch", "app")
    assert any(b"git-remote-http" in line for line in arguments)
    assert not any(PASSWORD[-8:].encode() in line for line in arguments)
    assert holders(node.volume, PASSWORD[-8:]) == ([node.volume / ".repos/app/.git/config"] * (way == "url"))
    assert bool(holders(home, PASSWORD)) == (way == "helper")
    if way != "helper":
        assert "you sent ****" in refusal(node, "add", "echo", url.replace("app.git", "echo.git"))


def test_a_credential_without_its_secret_is_named(node, forge):
    os.unlink(node.settings["credentials"]["forge"]["file"])
    assert 'credential "forge"' in refusal(node, "add", "app", f"{forge.url}/team/app.git")


def test_ssh_runs_without_a_way_to_prompt_and_relative_urls_follow_it(node):
    """A stand-in for ssh runs the command here."""
    project, programs = make_project(node), node.site.folder("programs")
    (programs / "ssh").write_text(f"""#!/bin/sh
        case "$*" in *BatchMode=yes*git@host*) ;; *) exit 9; esac
        [ "$SSH_ASKPASS_REQUIRE" = never ] && ! (: </dev/tty) 2>/dev/null || exit 8
        for command; do :; done; cd {project.parent} && exec sh -c "$command"\n""")
    (programs / "ssh").chmod(0o755)
    node.env["PATH"] = f"{programs}:{node.env['PATH']}"
    git(node, project.parent / "lib", "rm", "-q", "table.bin")
    newer = commit(node, project.parent / "lib", {"lib.c": "2\n"})
    git(node, project, "rm", "-q", "assets/model.bin")
    git(node, project, "update-index", "--cacheinfo", f"160000,{newer},vendor/lib")
    git(node, project, "commit", "-qm", "without LFS")
    added, base = add(node, "git@host:app.git")
    assert "warnings" not in added
    assert git(node, base / DEEP, "config", "remote.origin.url") == "git@host:deep.git"


def test_set_changes_where_a_base_and_its_submodules_fetch_from(node, forge):
    project = make_project(node, forge)
    _, base = add(node, project)
    for source, words in [("ext::sh", "helper"), (node.root / "missing", "No such file")]:
        assert words in refusal(node, "set", "app", source)
    assert "no repository" in refusal(node, "set", "other", project)
    url = f"{forge.url}/team/app.git"
    assert node.json("repo", "set", "app", url.replace("//", f"//{USER}:{PASSWORD}@"))["source"] == url
    new = commit(node, project, {"new.bin": "new\n"})
    upload(node, forge, project)
    assert node.json("repo", "fetch", "app")["commit"] == new and (base / "new.bin").read_text() == "new\n"
    assert git(node, base / DEEP, "config", "remote.origin.url") == f"{forge.url}/team/deep.git"
    assert holders(base, PASSWORD) == [base / ".git/config"]
    assert (base / ".git/config").stat().st_mode & 0o77 == 0
    # It may hold other secrets.
    node.run("worktree", "add", "demo", "app")
    assert node.json("repo", "set", "app", url)["worktrees"] == ["demo"]
    assert (base / ".git/config").stat().st_mode & 0o77 == 0


def test_a_shallow_base_of_a_tag_stays_small(node):
    source = make_history(node)
    git(node, source, "tag", "v1", "main")
    node.run("repo", "add", "app", source, "--depth", "1", "--branch", "v1")
    node.run("repo", "fetch", "app")
    assert git(node, node.volume / ".repos/app", "rev-list", "--all", "--count") == "1"


def make_history(node):
    """Three commits on main, and one more on side."""
    source = make_repository(node, "app", commits=1)
    commit(node, source, {"docs/a": "old docs\n", "src/deep/b": "old b\n"})
    commit(node, source, {"docs/a": "docs\n", "src/deep/b": "b\n"})
    git(node, source, "switch", "-qc", "side")
    commit(node, source, {"src/deep/b": "side b\n", "docs/a": "side docs\n"})
    git(node, source, "switch", "-q", "main")
    return source


def present(node, base, source):
    names = ["main~:src/deep/b", "main:src/deep/b", "side:src/deep/b", "main:docs/a", "main:README"]
    return [int(has(node, base / ".git", head(node, source, name))) for name in names]


@pytest.mark.parametrize("flags, branch, blobs, is_remote", [
    (["--depth", "1"], "main", [0, 1, 0, 1, 1], True),
    (["--depth", "1", "--branch", "side"], "side", [0, 0, 1, 0, 1], False),
    (["--filter", "blob:none"], "main", [0, 1, 1, 1, 1], False),
    (["--filter", "tree:0", "--sparse", "src/deep"], "main", [0, 1, 1, 0, 1], True),
], ids=["depth", "branch", "filter", "sparse"])
def test_options_limit_what_a_base_holds(node, forge, flags, branch, blobs, is_remote):
    source = make_history(node)
    upload(node, forge, source)
    added, base = add(node, f"{forge.url}/team/app.git" if is_remote else source, *flags)
    assert (added["head"], added["shallow"]) == (branch, "--depth" in flags)
    assert present(node, base, source) == blobs and (base / "docs").exists() == ("--sparse" not in flags)
    git(node, source, "switch", "-q", branch)
    new = commit(node, source, {"src/deep/b": "new b\n", "docs/a": "new docs\n"})
    upload(node, forge, source)
    assert node.json("repo", "fetch", "app")["commit"] == new
    assert (base / "src/deep/b").read_text() == "new b\n"
    assert has(node, base / ".git", head(node, source, "HEAD:docs/a")) == ("--sparse" not in flags)
    fsck(node, base)
    node.run("repo", "remove", "app")


def test_bad_options_are_refused(node):
    source = make_repository(node, commits=1)
    for flags, words in [(["--branch", "nope"], "nope"), (["--filter", "what"], "what"),
                         (["--depth", "0"], "depth"), (["--sparse", "../up"], "inside"),
                         (["--sparse", "/src"], "inside")]:
        result = node.run("repo", "add", "app", source, *flags, status=None)
        assert result.returncode != 0 and words in result.stderr
    assert node.json("repo", "list") == []


def test_a_partial_clone_of_ones_own_is_completed_and_takes_commits(node, make_node):
    source, base = make_history(node), node.volume / ".repos/app"
    git(node, source, "config", "uploadpack.allowFilter", "true")
    git(node, node.root, "clone", "-q", "--filter=blob:none", f"file://{source}", base)
    node.run("repo", "fetch", "app")
    assert present(node, base, source) == [0, 1, 1, 1, 1]
    add_worktree(node)
    # The new tree names a file that only the remote has.
    account = publish(node, "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD~:docs/a),old\n"
                            "tree=$(git write-tree --missing-ok)\n"
                            "git update-ref HEAD $(git commit-tree -p HEAD -m old $tree)")
    assert "skipped" not in account and not account["repaired"]
    assert head(node, base, "workfs/demo:old") == head(node, source, "main~:docs/a")
    assert not node.json("worktree", "sync", "demo", "app")["published"]["repaired"]
    assert job(node, "git fsck --no-dangling --no-progress 2>&1") == ""
    git(node, base, "gc", "-q", "--prune=now")
    fsck(node, base)

    far, archive = make_node(), node.root / "demo.tar"
    assert "partial clone" in node.run("context", "export", "demo", archive).stderr
    assert "workfs repo add" in far.run("context", "import", "demo", archive, status=1).stderr
    _, far_base = add(far, source, "--filter", "blob:none")
    far.run("context", "import", "demo", archive)
    assert head(far, far_base, "workfs/demo") == head(node, base, "workfs/demo")


def test_a_sparse_partial_base_is_not_taken_for_damaged(node):
    add(node, make_history(node), "--filter", "blob:none", "--sparse", "src")
    assert "partial clone" in node.run("worktree", "add", "demo", "app", "--sparse", "docs", status=1).stderr
    add_worktree(node)
    job(node, "git merge -q --no-ff --no-commit origin/side 2>&1")
    assert not node.json("worktree", "sync", "demo", "app")["published"]["repaired"]
    assert "skipped" not in publish(node, "git commit -qm merged")
    assert job(node, "git diff --name-only --no-renames HEAD~ HEAD").split() == ["docs/a", "src/deep/b"]
    assert node.run("context", "fork", "demo", "copy").stderr == ""


def test_uncommitted_work_is_listed_and_saved_but_not_given_to_jobs(node):
    source = make_repository(node)
    git(node, source, "lfs", "install", "--local")
    commit(node, source, {".gitattributes": "*.bin filter=lfs\n", ".gitignore": "*.o\n", "gone": "1\n",
                          "old.bin": "old\n"})
    run(node, source, "sh", "-ec", """echo edited >README; rm gone; echo staged >staged; git add staged
        echo big >new.bin; echo >a.o; echo mine >>.git/info/exclude; echo >mine; touch $(seq -f u%g 101)
        echo changed >old.bin; echo too >staged.bin; touch -d 2001-01-01 staged.bin; git add staged.bin""")
    before = snapshot(source)
    added, base = add(node, source, "--depth", "1")
    left_out, [warning] = added["left_out"], added["warnings"]
    assert left_out["uncommitted"] == ["README", "gone", "old.bin", "staged", "staged.bin"]
    assert left_out["untracked"][0] == "new.bin"
    assert (len(left_out["untracked"]), left_out["count"], left_out["saved"]) == (100, 107, True)
    assert "5 uncommitted and 102 untracked" in warning and "--carry" in warning
    assert snapshot(source) == before
    assert (base / "README").read_text() == "version 2\n"
    assert not lfs_path(base / ".git", "big\n").exists()
    assert (base / LEFT_OUT).stat().st_mode & 0o77 == 0
    add_worktree(node)
    assert "edited" not in job(node, "git cat-file --batch-all-objects --batch | strings")
    tree = add_worktree(node, "carrying", "app", "--carry")
    assert [(tree / name).read_text() for name in ("README", "staged", "new.bin", "old.bin", "staged.bin")
            ] == ["edited\n", "staged\n", "big\n", "changed\n", "too\n"]
    assert not (tree / "gone").exists() and not list((node.volume / ".workfs").rglob(LEFT_OUT[5:]))

    run(node, source, "sh", "-ec", "git add -A; git commit -qm all; echo again >README")
    assert node.json("repo", "fetch", "app")["left_out"]["count"] == 1
    assert "+again\n" in (base / LEFT_OUT).read_text()
    git(node, source, "commit", "-qam", "again")
    assert "left_out" not in node.json("repo", "fetch", "app")
    assert not (base / LEFT_OUT).exists()


def test_a_folder_in_a_context_has_no_say_in_what_runs_or_is_fetched(node):
    """Whatever ran could write into .repos."""
    private, mark = make_repository(node, "private"), node.volume / ".repos/ran"
    node.run("context", "create", "demo")
    source = make_repository(node, "source").rename(node.volume / "demo/source")
    run(node, source, "sh", "-ec", f"""printf '#!/bin/sh\\ntouch {mark}\\n' >../evil; chmod +x ../evil
        git init -q inner; git -C inner commit -q --allow-empty -m a; echo '* filter=x' >.gitattributes
        git {' '.join(FILE_PROTOCOL)} submodule -q add {private} taken; git add . 2>&1; git commit -qm more
        rm -rf taken .git/modules; git config --remove-section submodule.taken
        echo edit | tee inner/a >README
        for git in 'git -C inner' git; do
            for key in core.fsmonitor filter.x.clean uploadpack.packObjectsHook core.alternateRefsCommand \\
                lfs.extension.x.clean; do $git config $key $PWD/../evil; done
        done
        ln -s $PWD/../evil .git/hooks/post-index-change; git config core.worktree {private}""")
    added, base = add(node, source)
    assert not mark.exists() and not (base / ".git/modules").exists()
    assert "+edit\n" in (base / LEFT_OUT).read_text()
    assert "a job may have written its URL" in added["warnings"][1]


def test_a_side_branch_cannot_have_another_private_repository_fetched(node, forge):
    source, private = make_repository(node, "app", commits=1), make_repository(node, "private")
    git(node, source, "switch", "-qc", "agent/x")
    git(node, source, "update-index", "--add", "--cacheinfo", f"160000,{head(node, private)},m")
    commit(node, source, {".gitmodules": '[submodule "m"]\npath = m\nurl = ../private.git\n'})
    upload(node, forge, private)
    upload(node, forge, source)
    added, base = add(node, f"{forge.url}/team/app.git")
    assert "only a side branch" in added["warnings"][0]
    assert not any("private" in request.path for request in forge.requests)
    git(node, base, "config", "submodule.m.url", f"{forge.url}/team/private.git")
    assert "warnings" not in node.json("repo", "fetch", "app")
    assert has(node, base / ".git/modules/m", head(node, private))


def test_a_remote_cannot_name_a_folder_or_a_bad_place_for_a_submodule(node, forge):
    source, private = make_repository(node, "app", commits=1), make_repository(node, "private")
    upload(node, forge, private)
    good, known = "../private.git", head(node, private)
    cases = [("local", private, known, "folder of this machine"), ("../out", good, known, "its name"),
             ("a", good, known, None), ("a/hooks/x", good, known, "its name"),
             ("dash", "-oX:y", known, "no URL"), ("guess", good, "1" * 40, "fetch commit 1111"),
             ("high", "../../../../x", known, "no URL")]
    for number, (name, url, wanted, _) in enumerate(cases):
        git(node, source, "config", "-f", ".gitmodules", f"submodule.{name}.path", f"m{number}")
        git(node, source, "config", "-f", ".gitmodules", "--", f"submodule.{name}.url", url)
        git(node, source, "update-index", "--add", "--cacheinfo", f"160000,{wanted},m{number}")
    git(node, source, "add", ".gitmodules")
    git(node, source, "commit", "-qm", "modules")
    upload(node, forge, source)
    added, base = add(node, f"{forge.url}/team/app.git")
    for words, warning in zip([words for *_, words in cases if words], added["warnings"], strict=True):
        assert words in warning
    assert os.listdir(base / ".git/modules") == ["a"] and not (base / ".git/out").exists()


@pytest.mark.parametrize("is_adopted", [False, True], ids=["added", "adopted"])
def test_trusted_git_runs_no_hook_or_lfs_program_of_a_job(node, is_adopted):
    source, base, mark = make_repository(node), node.volume / ".repos/app", node.root / "ran"
    git(node, source, "lfs", "install", "--local")
    commit(node, source, {".gitattributes": "*.bin filter=lfs\n", ".husky/pre-commit": "", "a.bin": "a\n"})
    if is_adopted:
        git(node, node.root, "clone", "-q", source, base)
        run(node, base, "sh", "-ec", "git lfs install --local; git lfs pull")
        git(node, base, "config", "core.hooksPath", ".husky")
    else:
        add(node, source)
    tree = add_worktree(node)
    # As npm install does, at any time.
    git(node, base, "config", "core.hooksPath", ".husky/_")
    publish(node, f"""printf '#!/bin/sh\\ntouch {mark}\\n' >evil; chmod +x evil; mkdir .husky/_
        for name in post-index-change pre-commit post-commit post-checkout post-merge reference-transaction
        do cp evil .husky/_/$name; done
        for key in lfs.extension.x.clean lfs.extension.x.smudge lfs.customtransfer.x.path \\
            filter.lfs.process core.askpass credential.helper; do git config -f .lfsconfig $key ./evil; done
        git config -f .lfsconfig lfs.standalonetransferagent x
        git -c core.hooksPath=/dev/null add . 2>&1; git -c core.hooksPath=/dev/null commit -qm evil 2>&1
        git config extensions.worktreeConfig true; git config --worktree core.hooksPath .husky/_
        git config -f .lfsconfig lfs.extension.x.priority 0; echo changed >a.bin""")
    script = "git status; git diff; git add -A; git commit -m mine; rm a.bin; git checkout .; git lfs fetch"
    # The extension, which has lost its commands, makes git-lfs fail.
    run(node, tree, "sh", "-c", "git diff; git config -f .lfsconfig --unset lfs.extension.x.priority")
    run(node, tree, "sh", "-c", script, status=None)
    assert git(node, tree, "log", "-1", "--format=%s") == "mine"
    run(node, base, "sh", "-c", f"git merge workfs/demo; echo b >a.bin; {script}", status=None)
    assert (base / "evil").exists() and not mark.exists()
    git(node, base, "-c", "core.hooksPath=.husky/_", "commit", "--allow-empty", "-m", "the hook does work")
    assert mark.exists()


def test_a_fetch_that_is_cut_short_leaves_no_process_and_can_be_repeated(node, forge):
    def answer(request):
        if request.command != "POST":
            return backend(request)
        started.extend(pid for pid in descendants(daemon) if proc_read(pid, "comm").startswith(b"git"))
        client.kill()

    source = make_repository(node, "app")
    upload(node, forge, source)
    add(node, f"{forge.url}/team/app.git", "--depth", "1")
    new = commit(node, source, {"README": "3\n"})
    upload(node, forge, source)
    backend, forge.function, started, daemon = forge.function, answer, [], node.pid()
    client = node.popen("repo", "fetch", "app")
    client.wait(PATIENCE_SECONDS)
    forge.function = backend
    assert node.json("repo", "fetch", "app")["commit"] == new
    assert started and not any(proc_read(pid, "cmdline") for pid in started)
