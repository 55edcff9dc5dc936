"""Git on the volume, or on a read-only mount, reads a job's repositories and runs nothing that it wrote."""

import os
import shutil

import pytest

import gitkit
import storage
from gitkit import add_base, add_worktree, git
from harness import PATIENCE_SECONDS
from view_server import ViewServer

# $run leaves a mark outside the view, so it can only when trusted git runs it. In a job it says "ran".
PRELUDE = """set -e
export GIT_{AUTHOR,COMMITTER}_NAME=Agent GIT_{AUTHOR,COMMITTER}_EMAIL=agent@example.org
run=$PWD/data/run; mkdir -p data
printf '#!/bin/sh\\necho ran >&2; touch %s/mark 2>/dev/null; exit 0\\n' ROOT >"$run"; chmod +x "$run"
new() { git init -q --template= "$@"; echo 1 >"$1/f"; git -C "$1" add f; git -C "$1" commit -qm one; }
monitor() { printf '[core]\\nfsmonitor = %s\\n' "$run"; }
hook() { mkdir -p "$1"; cp "$run" "$1/post-index-change"; }
parts() { cp -r "$1"/{HEAD,index,refs,objects} "$2"; }
"""

# Each makes x a working tree in which "git status" or "git add" runs $run.
TRAPS = {
    "config": 'new x; git -C x config core.fsmonitor "$run"',
    "appended": "new x; monitor >>x/.git/config",
    "include": "new x; monitor >x/more; git -C x config include.path ../more",
    "filter": "new x; git -C x config filter.a.clean \"$run\"; echo 'f filter=a' >x/.gitattributes",
    "hook": "new x; hook x/.git/hooks",
    "hooks-link": "new x; hook x/h; ln -s ../h x/.git/hooks",
    "hooks-path": "new x; hook x/h; git -C x config core.hooksPath h",
    "config.worktree": "new x; git -C x config extensions.worktreeConfig true;"
                       " monitor >x/.git/config.worktree",
    "submodule": "new l; new x; git -C x -c protocol.file.allow=always submodule -q add ../l s;"
                 " monitor >>x/.git/modules/s/config",
    "linked-worktree": "new m; git -C m worktree add -q ../x; hook m/.git/hooks",
    "git-file": "new x --separate-git-dir g; monitor >>g/config",
    "git-link": "new x; mv x/.git g; ln -s ../g x/.git; monitor >>g/config",
    "common-dir": "new x; mkdir c; monitor >c/config; cp -r x/.git/{refs,objects} c;"
                 " echo ../../c >x/.git/commondir",
    "renamed-in": "new x; mkdir g; monitor >g/config; hook g/hooks; parts x/.git g; rm -r x/.git;"
                  " mv g x/.git",
    "linked-parts": "new x; mv x/.git g; mkdir x/.git; monitor >x/.git/config; cp g/{HEAD,index} x/.git;"
                    " ln -s ../../g/{refs,objects} x/.git",
    "hard-link": "new x; touch c; ln -f c x/.git/config; monitor >>c",
    "held-open": "new x; mv x/.git g; mkdir x/.git; exec 3>x/.git/config; parts g x/.git; monitor >&3",
    "taken-apart": "new x; mv x/.git/objects o; monitor >>x/.git/config; mv o x/.git/objects",
    "copied": "new o; monitor >>o/.git/config; cp -a o x",
    "unpacked": "new o; hook o/.git/hooks; mkdir x; tar -cC o . | tar -xC x",
}

# The same where x is a repository that was there before.
EDITS = {
    "config": 'git -C x config core.fsmonitor "$run"',
    "appended": "monitor >>x/.git/config",
    "hard-link": "ln x/.git/config c; monitor >>c",
    "moved-and-back": "mv x/.git/refs r; monitor >>x/.git/config; mv r x/.git/refs",
    "new-hook": "cd x/.git/hooks; ln -s \"$run\" post-index-change",
    "hooks-part": 'echo "$run" >>x/.git/hooks/lib/common',
    "exchanged": "hook h; python3 -c 'import ctypes;"
                 ' assert not ctypes.CDLL(None).renameat2(-100, b"x/.git/hooks", -100, b"h", 2)\'',
}


def job(node, script, **options):
    return node.exec(PRELUDE.replace("ROOT", str(node.root)) + script, **options)


def in_folders(scripts):
    """One script that runs each in a folder of its name."""
    return "\n".join(f"mkdir -p {name}; (cd {name}; {script})" for name, script in scripts.items())


def runs_the_trap(node, folder):
    for command in [["status"], ["diff"], ["add", "-A"]]:
        git(node, folder, *command, status=None)
    found = (node.root / "mark").exists()
    (node.root / "mark").unlink(missing_ok=True)
    return found


def names_that_run_in_a_job(node, names, context="demo"):
    script = "for n in %s; do echo 2 >>$n/x/f; { git -C $n/x status; git -C $n/x add f; } 2>&1 |" \
             " grep -x ran >/dev/null && echo $n; done; true" % " ".join(names)
    return node.exec(script, context=context).stdout.split()


def adopt(node, path):
    """A repository with its owner's settings, and hooks that leave the mark "owner"."""
    folder = node.volume / "demo" / path
    gitkit.run(node, node.root, "mkdir", "-p", folder)
    gitkit.run(node, folder, "bash", "-c", f"""set -e; git init -q --template=; echo 1 >f; git add f
git commit -qm one; git config alias.mine log; mkdir -p .git/hooks/lib; cd .git/hooks
echo 'echo owner >&2; touch {node.root}/owner 2>/dev/null || true' >lib/common; chmod 640 ../config
printf '#!/bin/sh\\n. .git/hooks/lib/common\\n' >lib/main; chmod +x lib/main
ln -s lib/main {"post-commit" if "new-hook" in path else "post-index-change"}""")
    return folder


def test_a_repository_that_a_job_made(node):
    job(node, in_folders(TRAPS))
    assert names_that_run_in_a_job(node, TRAPS) == list(TRAPS)
    mounted = node.mount("--read-only")
    for top in [mounted, node.volume / "demo"]:
        assert [name for name in TRAPS if runs_the_trap(node, top / name / "x")] == []
        for name in TRAPS:
            assert git(node, top / name / "x", "log", "--format=%s") == "one", name
            assert "+2" in git(node, top / name / "x", "diff", "HEAD", "f"), name


def test_a_repository_that_was_there_before(user_node):
    node = user_node
    folders = {name: adopt(node, f"{name}/x") for name in EDITS}

    def owners():
        return {name: (gitkit.snapshot(folder / ".git/hooks"), (folder / ".git/config").read_text(),
                       (folder / ".git/config").stat().st_mode) for name, folder in folders.items()}

    before = owners()
    job(node, in_folders(EDITS))
    assert names_that_run_in_a_job(node, EDITS) == list(EDITS)
    assert [name for name, folder in folders.items() if runs_the_trap(node, folder)] == []
    assert owners() == before and (node.root / "owner").exists()
    done = job(node, "git -C config/x mine --format=%s; echo 3 >config/x/f; git -C config/x add f")
    assert done.stdout == "one\n" and "owner" in done.stderr


def test_on_network_storage(node):
    traps = {name: TRAPS[name] for name in ["config", "hook", "renamed-in", "held-open"]}
    with storage.stacked(node, node.volume):
        adopt(node, "old/x")
        job(node, in_folders({**traps, "old": EDITS["hooks-part"]}))
        names = [*traps, "old"]
        assert names_that_run_in_a_job(node, names) == names
        assert [name for name in names if runs_the_trap(node, node.volume / "demo" / name / "x")] == []
        node.exec(f"rm -r {' '.join(names)}")


def test_two_views_that_each_make_a_part(node):
    views = [ViewServer(node, name).start() for name in ["one", "other"]]
    folders = [f"d{number}" for number in range(100)]
    views[0].run("mkdir", *folders)
    scripts = ["mkdir $d/objects; echo x >>$d/config", "mkdir $d/hooks $d/refs"]
    for client in [view.spawn(["bash", "-c", f"for d in d*; do {script}; done"])
                   for view, script in zip(views, scripts)]:
        assert client.communicate(timeout=PATIENCE_SECONDS) == ("", "")
    for view in views:
        view.close()
    for folder in (views[0].raw / name for name in folders):
        assert (folder / "config.git-workfs").read_text() == "x\n"
        assert (folder / "config").read_text().startswith("#") and not (folder / "hooks").exists()


def test_a_job_that_only_commits_shares_the_owners_settings(node):
    folder = adopt(node, "x")
    assert "owner" in job(node, "cd x; echo 2 >f; git commit -qam two; git switch -qc side").stderr
    git(node, folder, "config", "later.key", "value")
    assert job(node, "git -C x config later.key").stdout == "value\n"
    assert list(folder.rglob("*.git-workfs")) == []


def test_the_owners_copies_keep_their_owner_and_fit_the_quota(node):
    folder = adopt(node, "x")
    (folder / ".git/hooks/large").write_bytes(bytes(600_000))
    os.chown(folder / ".git/config", 1234, 1234)
    node.run("context", "set", "demo", "--quota", "1M")
    before = gitkit.snapshot(folder)
    assert "quota" in node.exec("echo >>x/.git/config", status=1).stderr
    assert gitkit.snapshot(folder) == before
    node.run("context", "set", "demo", "--quota", "2M")
    node.exec("echo >>x/.git/config")
    assert (folder / ".git/config").stat().st_uid == 1234
    assert node.json("context", "show", "demo")["disk_usage_bytes"] > 1_200_000


def test_a_bare_repository_and_a_rebase(node):
    job(node, """new x; git clone -q --bare x b; cp "$run" data/pager; mkdir -p b/hooks
cp "$run" b/hooks/reference-transaction; git -C b config alias.x "!$run"
git -C x rebase -q --root --exec false --exec "$run" 2>/dev/null || true""")
    top = node.volume / "demo"
    git(node, top / "b", "tag", "mine")
    git(node, top / "b", "x", status=1)
    git(node, top / "x", "rebase", "--continue", status=128)
    assert not (node.root / "mark").exists()
    assert job(node, "git -C b x; git -C x rebase --continue").stderr.split().count("ran") == 2


@pytest.mark.parametrize("flags", ["", "--object-format=sha256"])
def test_trusted_git_clones_fetches_and_knows_the_remotes(node, flags):
    job(node, f"""new o {flags}; git clone -q o x; git -C x remote add far https://example.org/a
git -C x remote add helper 'ext::sh -c true'; echo 2 >x/f""")
    folder = node.volume / "demo/x"
    assert git(node, folder, "remote", "get-url", "far") == "https://example.org/a"
    assert "ext::" not in git(node, folder, "remote", "-v")
    assert "...origin/" in git(node, folder, "status", "-sb")
    git(node, node.root, "clone", "-q", folder, "clone")
    job(node, "git -C x commit -qam two")
    git(node, node.root / "clone", "pull", "-q")
    assert (node.root / "clone/f").read_text() == "2\n"

    git(node, folder, "config", "mine.key", "value")
    job(node, "git -C x remote remove far")
    assert git(node, folder, "config", "mine.key") == "value"


def test_trusted_git_status_hides_no_edit_from_a_job(node):
    # As if the add and the edit were made in one second.
    job(node, """git init -q x; cd x; git config core.trustCtime false
echo 1 >f; touch -d @1000 f; git add f; echo 2 >f; touch -d @1000 f .git/index""")
    assert git(node, node.volume / "demo/x", "status", "-s") == "AM f"
    assert job(node, "git -C x status -s").stdout == "AM f\n"


def test_nor_in_a_repository_that_was_there_before(node):
    folder = adopt(node, "x")
    git(node, folder, "config", "core.trustCtime", "false")
    job(node, """cd x; touch -d @1000 f; echo 2 >g; touch -d @1000 g; git add f g; echo 3 >g; touch -d @1000 g
cp .git/index .git/new; touch -d @1000 .git/new; mv .git/new .git/index""")
    assert git(node, folder, "status", "-s") == "AM g"
    assert job(node, "git -C x status -s").stdout == "AM g\n"


@pytest.mark.parametrize("version", ["2", "4"])
def test_a_jobs_status_hides_no_edit_from_the_owner(node, version):
    folder = adopt(node, "x")
    gitkit.run(node, folder, "sh", "-ec", f"""git config core.trustCtime false; echo 2 >g; touch -d @1000 f g
git add f g; git update-index --index-version {version}; echo 3 >g; touch -d @1000 g .git/index""")
    assert job(node, "cd x; git status -s; git status -s").stdout == "AM g\n" * 2
    assert git(node, folder, "--no-optional-locks", "status", "-s") == "AM g"
    job(node, "git -C x add g")
    assert (folder / ".git/index").stat().st_mtime > 1000


def test_file_tools_and_writable_mounts(node):
    job(node, "new tool/x; new mount/x; hook h")
    top, run = node.volume / "demo", node.volume / "demo/data/run"
    node.run("file", "write", "demo", "tool/x/.git/config", input=f"[core]\nfsmonitor = {run}\n")
    git(node, node.mount() / "mount/x", "config", "core.fsmonitor", run)
    assert names_that_run_in_a_job(node, ["tool", "mount"]) == ["tool", "mount"]
    assert not runs_the_trap(node, top / "tool/x") and not runs_the_trap(node, top / "mount/x")


def test_a_view_follows_a_split_that_another_made(node):
    folder, mounted = adopt(node, "x"), node.mount()
    before, hooks = gitkit.snapshot(folder / ".git/hooks"), os.open(mounted / "x/.git/hooks", os.O_RDONLY)
    assert "alias" in (mounted / "x/.git/config").read_text()
    node.exec("git -C x config job.key value")
    assert git(node, mounted / "x", "config", "job.key") == "value"
    (mounted / "x/.git/hooks/by-path").touch()
    try:
        os.mkdir("by-descriptor", dir_fd=hooks)
    except OSError as error:
        assert "Stale" in error.strerror
    finally:
        os.close(hooks)
    assert gitkit.snapshot(folder / ".git/hooks") == before


def test_a_worktrees_private_state_on_a_read_only_mount(node):
    add_base(node)
    tree = add_worktree(node)
    mounted = node.mount("--read-only")
    # What a node that doesn't split stores for its jobs.
    job(node, "true")
    monitor = f"[core]\nfsmonitor = {node.volume}/demo/data/run\n"
    shutil.copytree(gitkit.make_repository(node, "old"), tree / "old")
    (tree / "old/.git").rename(tree / "old/.git-workfs")
    for config in [tree / "old/.git-workfs/config", gitkit.private_dir(node) / "config"]:
        config.write_text(config.read_text() + monitor)
    assert not runs_the_trap(node, mounted / "repos/app")
    assert not runs_the_trap(node, mounted / "repos/app/old")
    done = job(node, """cd repos/app; hook "$(git rev-parse --git-path hooks)"; hook old/.git/hooks
new sub; monitor >>sub/.git/config; echo 3 >README; git status""")
    assert "ran" in done.stderr
    for folder in ["", "old", "sub"]:
        assert not runs_the_trap(node, mounted / "repos/app" / folder)
        assert git(node, mounted / "repos/app" / folder, "log", "-1", "--format=%an")
    assert git(node, mounted / "repos/app", "diff", "--name-only") == "README"


@pytest.mark.parametrize("script", ['git config core.fsmonitor "$run"',
                                    'hook "$(git rev-parse --git-path hooks)"'], ids=["config", "hook"])
def test_a_git_file_that_leads_to_a_worktrees_private_state(node, script):
    add_base(node)
    add_worktree(node)
    job(node, f"""mkdir x; touch x/f; echo 'gitdir: ../../.workfs/contexts/demo/git/app' >x/.git
cd repos/app; {script}""")
    assert not runs_the_trap(node, node.volume / "demo/x")
    assert "ran" in job(node, "cd repos/app; echo 3 >README; git add README").stderr


def test_it_holds_under_another_id(node):
    job(node, in_folders({name: TRAPS[name] for name in ["config", "hook", "submodule"]}))
    gitkit.run(node, node.volume, "sh", "-c",
               "mkdir copy && tar -cC demo config hook submodule data | tar -xC copy")
    node.exec("rm -r config hook submodule")
    assert not any(runs_the_trap(node, node.volume / "copy" / name / "x")
                   for name in ["config", "hook", "submodule"])
    assert "data/run" in node.exec("git -C config/x config core.fsmonitor", context="copy").stdout
    assert node.exec("ls hook/x/.git/hooks", context="copy").stdout == "post-index-change\n"


def test_a_job_sees_an_ordinary_folder(node):
    adopt(node, "old")
    node.exec("true")
    done = job(node, """new x; hook x/.git/hooks; git -C old config a.b c; find x old -name '*workfs*'
ls x/.git | grep -x -e config -e hooks | xargs
mkdir -p d/{hooks,objects,refs} e plain/{objects,refs}; rmdir d/*; mv -T e d; touch d/config; rm -r x old
for name in split config hooks.new; do ! touch d/$name.git-workfs 2>/dev/null || echo made; done""")
    assert done.stdout == "config hooks\n"
    assert os.listdir(node.volume / "demo/d") == ["config"]
    assert sorted(os.listdir(node.volume / "demo/plain")) == ["objects", "refs"]
    assert not (node.volume / "demo/x").exists() and not (node.volume / "demo/old").exists()


def test_the_quota_counts_both_sides(node):
    def usage():
        shown = node.json("context", "show", "demo")
        return shown["disk_usage_bytes"], shown["disk_usage_inodes"]

    job(node, "true")
    before = usage()
    job(node, "git init -q x; git -C x config user.name Somebody")
    paths = [node.volume / "demo/x", *(node.volume / "demo/x").rglob("*")]
    assert usage() == (before[0] + sum(path.stat().st_size for path in paths if path.is_file()),
                       before[1] + len(paths))
    job(node, "rm -r x")
    assert usage() == before


def test_a_split_that_was_cut_short_or_undone(node):
    git_dir = adopt(node, "x") / ".git"
    text = (git_dir / "config").read_text()
    shutil.copy(git_dir / "config", git_dir / "config.new.git-workfs")
    (git_dir / "config").rename(git_dir / "config.git-workfs")
    view = ViewServer(node, "view").start()
    assert view.job("touch x/.git/hooks/new; echo '#' >>x/.git/config; cat x/.git/config")[0] == text + "#"
    assert (git_dir / "config").read_text() == text

    (git_dir / "split.git-workfs").unlink()
    assert "cleaning" in view.job("mkdir x/.git/sequencer")[0]
    (git_dir / "config.git-workfs").rename(git_dir / "config")
    shutil.rmtree(git_dir / "hooks.git-workfs")
    assert view.job("echo '#' >>x/.git/config")[0] == ""
    assert (git_dir / "config").read_text() == text + "#\n"
    view.close()
