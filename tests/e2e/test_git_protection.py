"""What a job can't do through its worktree: change the base or another context, or have trusted git run."""

import os

import pytest

import gitkit
from gitkit import add_base, add_worktree, git, job, private_dir, snapshot
from harness import descendants, proc_read
from jobs import hold, release

# $volume is the same path in a job and outside, where a link that the job leaves would lead to the real base.
NAMES = """volume=$(realpath ../../..) common=$(realpath "$(git rev-parse --git-common-dir)")
admin=$(realpath "$(git rev-parse --git-dir)") other=$volume/.workfs/contexts/other/git/app
borrowed=$(realpath "$(git count-objects -v | sed -n 's/^alternate: //p')")
test -n "$(find "$borrowed" -type f)" || exit 99
"""
DELETE_REFS = ("git for-each-ref --format='delete %(refname)' | grep -v workfs/demo |"
               " git update-ref --no-deref --stdin")

# They run in order. Each must exit 0, which shows that it was really tried.
HARM = {
    "update-ref": "save a 2 && for ref in heads/main heads/workfs/other tags/v1 remotes/origin/main stash"
                  " workfs/contexts/other/heads/side; do git update-ref refs/$ref HEAD || exit; done",
    "delete-refs": f"git branch -f main && git branch -D main && git tag -d v1 && {DELETE_REFS}",
    "stash-pop": "! git stash pop && git stash clear",
    "expire-and-gc": f"{DELETE_REFS} && git reflog expire --expire=now --all && git gc -q --prune=now &&"
                     " git repack -qad && git prune",
    "worktree-prune": 'rm -f "$common"/worktrees/*/locked; git worktree prune --expire=now',
    "config-and-hooks": 'git config core.pager false && git remote remove origin && mkdir -p "$common/hooks"'
                        ' && echo false >"$common/hooks/post-merge"',
    "remove-common": 'rm -rf "$common" "$volume/.repos" "$borrowed"; ! git rev-parse HEAD',
    "replace-dot-git": "! rm .git && ! mv .git gone && ! echo 'gitdir: /tmp' >.git && ! ln .git link &&"
                       " echo 'gitdir: /tmp' >/tmp/new && ! mv /tmp/new .git && ! ln -sf /tmp/new .git",
    "replace-parents": "cd ../.. && mkdir data/empty && ! mv repos/app repos/gone && ! mv repos gone &&"
                       ' ! mv -T data/empty repos/app && ! mv "$volume/demo" "$volume/gone"',
    "hard-links": 'for file in $(find "$borrowed" -type f); do ln -f "$file" /tmp/link; ln -f "$file"'
                  ' "$common/link"; chmod u+w /tmp/link "$common/link" "$file";'
                  ' echo harm | tee /tmp/link "$common/link" "$file"; done; rm -f "$common/link"',
    "symlinks": 'ln -s "$borrowed" /tmp/store && ! touch /tmp/store/new && ! chmod -R u+w /tmp/store/ &&'
                ' ! find /tmp/store/ -type f -delete',
    "links-for-refs": 'rm -rf "$common"/{refs,logs,packed-refs} && ln -s "$other/refs" "$common/refs" &&'
                      ' ln -s "$common/logs" "$common/logs" && ln -s "$common/config" "$common/packed-refs"',
    "links-for-files": 'for file in "$common"/{HEAD,config,shallow} "$admin"/{HEAD,index}; do'
                       ' ln -sf "$common/hooks/post-merge" "$file" || exit; done',
    "links-for-objects": 'save a 3 && rm -rf "$common/objects/pack" &&'
                         ' ln -s "$other/objects/pack" "$common/objects/pack"',
}


def furnish(node):
    """A base with a tag, a stash and a hook, and two contexts that have published. Returns the base."""
    base = add_base(node)
    git(node, base, "tag", "v1")
    (base / "README").write_text("stashed\n")
    git(node, base, "stash", "-q")
    (base / ".git/hooks").mkdir(exist_ok=True)
    (base / ".git/hooks/post-merge").write_text("true\n")
    for context in ["other", "demo"]:
        add_worktree(node, context)
    job(node, "save o 1 && git branch side && echo stashed >o && git stash -q", context="other")
    job(node, "save a 1 && echo uncommitted >kept")
    return base


def other_context(node):
    return snapshot(node.volume / "other/repos"), snapshot(private_dir(node, "other"))


def test_a_job_changes_neither_the_base_nor_another_context(node):
    base, tree = furnish(node), node.volume / "demo/repos/app"
    before, other, link = gitkit.fingerprint(node, base), other_context(node), (tree / ".git").read_text()
    for title, script in HARM.items():
        print(title)
        job(node, NAMES + script)
        node.run("worktree", "sync", "demo", "app")
        gitkit.assert_kept(before, gitkit.fingerprint(node, base))
        assert other_context(node) == other
        assert (tree / ".git").read_text() == link
    gitkit.fsck(node, base)
    assert job(node, "git stash pop -q && cat o", context="other") == "stashed"
    assert job(node, "save b 1 && cat kept") == "uncommitted"
    assert git(node, base, "log", "-1", "--format=%s", "workfs/demo") == "b 1"


def test_removing_everything_leaves_the_worktree_linked(node):
    base, tree = add_base(node), add_worktree(node)
    link = (tree / ".git").read_text()
    job(node, "cd ../.. && ! rm -rf repos && test ! -e repos/app/README")
    assert (tree / ".git").read_text() == link
    assert job(node, "git checkout -q . && cat README") == "version 2"
    gitkit.fsck(node, base)


WRECKS = {
    "everything": 'rm -rf "$common"',
    "refs": 'rm -rf "$common"/{refs,packed-refs}',
    "head": 'echo rubbish >"$admin/HEAD"',
    "admin": 'rm -rf "$common/worktrees"',
    "objects": 'rm -rf "$common/objects"',
    "config": 'echo "[rubbish" >"$common/config"',
    "index": 'echo rubbish >"$admin/index"',
}


def test_wrecked_git_state_comes_back_with_the_files_kept(node):
    base = add_base(node)
    add_worktree(node)
    head = job(node, "save a 1 && git branch side && git tag mine && git rev-parse HEAD")
    for title, script in WRECKS.items():
        job(node, f"{NAMES}echo edited >a; echo {title} >b; {script}; true")
        node.run("worktree", "sync", "demo", "app")
        done = node.exec(f"{gitkit.PRELUDE}git rev-parse HEAD side mine; git status -sb; cat a b")
        expected = f"{head}\n" * 3 + f"## workfs/demo\n M a\n?? b\nedited\n{title}\n"
        assert (done.stdout, done.stderr) == (expected, "")
    job(node, "git fsck --no-dangling && save a 2")
    assert git(node, base, "rev-parse", "workfs/demo~") == head


# $run is a program that leaves a mark outside the view, so it can only when trusted git runs it.
NEST = "git init -q {0} && (cd {0} && save f 1)"
RECORD = "git add sub 2>&1 && git commit -qm sub"
TRAPS = {
    "nested-fsmonitor": f'{NEST.format("sub")} && {RECORD} && git -C sub config core.fsmonitor "$run"',
    "nested-filter": f'{NEST.format("sub")} && {RECORD} && git -C sub config filter.x.clean "$run" &&'
                     " echo '* filter=x' >sub/.gitattributes && echo 2 >sub/f",
    "nested-moved-in": f'{NEST.format("../../data/sub")} && mv ../../data/sub sub && {RECORD} &&'
                       ' git -C sub config core.fsmonitor "$run"',
    "nested-renamed": f'{NEST.format("sub")} && {RECORD} && cp -r sub/.git sub/copy && rm -rf sub/.git &&'
                      ' git config -f sub/copy/config core.fsmonitor "$run" && mv sub/copy sub/.git',
    "nested-git-file": f"git init -q --separate-git-dir ../../data/sub sub && (cd sub && save f 1) &&"
                       f' {RECORD} && git -C sub config core.fsmonitor "$run"',
    "config.worktree": 'git config extensions.worktreeConfig true && save a 1 &&'
                       ' git config --worktree core.fsmonitor "$run"',
    "config": 'save a 1 && git config core.fsmonitor "$run"',
    "hook": 'save a 1 && mkdir -p "$(git rev-parse --git-path hooks)" &&'
            ' cp "$run" "$(git rev-parse --git-path hooks/post-index-change)"',
}

# A setting of the base, and what a job could then do.
UNSAFE_BASES = {
    "filter.x.clean": ("./tool", "cp \"$run\" tool && echo 'README filter=x' >.gitattributes"),
    "diff.x.textconv": ("./tool", "cp \"$run\" tool && echo 'README diff=x' >.gitattributes"),
    "core.fsmonitor": ("./tool", 'cp "$run" tool'),
}


def trap_script(node, script):
    return f"""run=$(realpath ../../data)/run
printf '#!/bin/sh\\ntouch {node.root}/mark 2>/dev/null\\n' >"$run" && chmod +x "$run" &&
{script} && echo edited >README"""


def trusted_git_runs_the_trap(node, *folders):
    for folder in folders:
        for command in [["status"], ["diff"], ["add", "-A"]]:
            git(node, folder, *command, status=None)
    found = (node.root / "mark").exists()
    (node.root / "mark").unlink(missing_ok=True)
    return found


def check_trap_works_without_workfs(node, script, *setting):
    plain = node.site.folder("plain")
    (plain / "data").mkdir()
    git(node, plain, "clone", "-q", node.root / "app-origin", "base")
    git(node, plain / "base", "worktree", "add", "-q", "../repos/app")
    if setting:
        git(node, plain / "base", "config", *setting)
    gitkit.run(node, plain, "bash", "-c", gitkit.PRELUDE + trap_script(node, script))
    (node.root / "mark").unlink(missing_ok=True)
    assert trusted_git_runs_the_trap(node, plain / "repos/app")


def test_trusted_git_runs_no_hook_from_the_tree(node):
    base, script = add_base(node), 'mkdir .githooks && cp "$run" .githooks/post-index-change'
    check_trap_works_without_workfs(node, script, "core.hooksPath", ".githooks")
    git(node, base, "config", "core.hooksPath", ".githooks")
    tree = add_worktree(node)
    job(node, trap_script(node, script))
    assert not trusted_git_runs_the_trap(node, tree, base)


@pytest.mark.parametrize("script", TRAPS.values(), ids=TRAPS)
def test_trusted_git_runs_nothing_that_a_job_wrote(node, script):
    base = add_base(node)
    check_trap_works_without_workfs(node, script)
    git(node, base, "config", "extensions.worktreeConfig", "true")
    tree = add_worktree(node)
    job(node, trap_script(node, script))
    assert not trusted_git_runs_the_trap(node, tree, base)
    assert "M  README" in git(node, tree, "status", "--porcelain")


@pytest.mark.parametrize("key", UNSAFE_BASES)
def test_a_base_that_would_run_a_file_of_the_tree_is_refused(node, key):
    base, (value, script) = add_base(node), UNSAFE_BASES[key]
    check_trap_works_without_workfs(node, script, key, value)
    git(node, base, "config", key, value)
    node.run("context", "create", "demo")
    before = snapshot(base)
    assert key.lower() in node.run("worktree", "add", "demo", "app", status=1).stderr.lower()
    assert snapshot(base) == before
    assert os.listdir(node.volume / "demo/repos") == node.json("worktree", "list", "demo") == []


def test_no_credential_reaches_a_job(node):
    base, secret = add_base(node), "s3cr3t"
    url = f"https://user:{secret}@git.invalid/app.git"
    for key, value in {"remote.origin.url": url, "remote.origin.pushurl": url, "branch.main.pushRemote": url,
                       "remote.origin.proxy": url, "remote.token.url": f"https://{secret}@git.invalid/a",
                       "remote.query.url": f"https://git.invalid/a?token={secret}", "branch.main.remote": url,
                       "http.extraHeader": f"Authorization: Bearer {secret}", "http.proxy": url,
                       f"url.{url}.insteadOf": "short:", "submodule.lib.url": url,
                       "credential.helper": f"!echo password={secret}", "github.token": secret}.items():
        git(node, base, "config", key, value)
    git(node, base, "update-ref", "-m", f"fetch {url}", "refs/heads/main", "HEAD~")
    (base / ".git/FETCH_HEAD").write_text(f"{git(node, base, 'rev-parse', 'HEAD')}\t\t{url}\n")
    add_worktree(node)
    node.run("worktree", "sync", "demo", "app")
    assert job(node, "git remote get-url origin") == "https://git.invalid/app.git"
    assert job(node, "{ env; git config -l; find ../../.. -type f -exec cat {} +; } | grep -ac 's3[c]r3t'",
               status=1) == "0"
    assert secret not in node.run("repo", "list").stdout + node.run("--json", "repo", "list").stdout


GUARDED = """! rm .git 2>/dev/null && ! mv ../app ../gone 2>/dev/null && git init -q nested-$1 &&
git update-ref refs/heads/main HEAD~ && save $1 1 && echo guarded"""


def test_a_worktree_that_is_added_later_is_guarded_in_every_view(node):
    base = add_base(node)
    before = git(node, base, "rev-parse", "main")
    running = hold(node, then=f"set -- job; {gitkit.PRELUDE}{GUARDED}")
    mounts = [node.mount(name="here"), node.second().mount(name="there")]
    for mounted in mounts:
        assert not (mounted / "repos/app").exists() and not (mounted.parent / ".repos/app").exists()
    tree = add_worktree(node)
    for mounted in reversed(mounts):
        script = gitkit.PRELUDE + GUARDED
        assert gitkit.run(node, mounted, "bash", "-c", script, "bash", mounted.parent.name) == "guarded"
    assert release(running) == b"guarded\n"
    assert len(list(tree.glob("nested-*"))) == 3
    placeholders = {one / name for one in tree.glob("nested-*") for name in [".git", ".git-workfs/.git"]}
    assert set(tree.rglob(".git")) == {tree / ".git", *placeholders}
    for folder in placeholders:
        assert "only-jobs-see" in (folder / "HEAD").read_text()
    assert git(node, base, "rev-parse", "main") == before
    assert git(node, base, "log", "-3", "--format=%s", "workfs/demo") == "job 1\nhere 1\nthere 1"


def test_a_job_that_moves_no_ref_starts_no_publish(node):
    def helper_runs():
        return any(proc_read(pid, "comm") == b"workfs-git\n" for pid in descendants(node.pid()))

    add_base(node)
    add_worktree(node)
    node.stop()
    for script in ["true", "git status && git log && git diff", "echo 2 >README && git add README"]:
        assert not node.receipt(gitkit.PRELUDE + script)["published"], script
    assert not helper_runs()
    receipt = node.receipt(f"{gitkit.PRELUDE}git commit -qm 2 && git rev-parse HEAD")
    assert [account["head"] for account in receipt["published"]] == receipt["stdout"].split()
    assert helper_runs()


def test_a_mount_publishes_on_sync_and_at_unmount(node):
    base = add_base(node)
    add_worktree(node)
    mounted, start = node.mount(), git(node, base, "rev-parse", "main")
    first = gitkit.commit(node, mounted / "repos/app", {"a": "1"})
    assert git(node, base, "rev-parse", "workfs/demo") == start
    assert node.json("worktree", "list", "demo")[0]["unpublished"]["commits"] == 1
    node.run("worktree", "sync", "demo", "app")
    assert git(node, base, "rev-parse", "workfs/demo") == first
    second = gitkit.commit(node, mounted / "repos/app", {"a": "2"})
    assert [account["head"] for account in node.json("unmount", mounted.parent)["published"]] == [second]
    assert git(node, base, "rev-parse", "workfs/demo") == second


@pytest.mark.parametrize("limit", [("--quota", "500K"), ("--inodes", "60")], ids=["bytes", "inodes"])
def test_a_worktree_must_fit_the_quota(node, limit):
    base = add_base(node)
    for number in range(100):
        (base / f"file{number}").write_bytes(bytes(10_000))
    git(node, base, "add", ".")
    git(node, base, "commit", "-qm", "large")
    node.run("context", "create", "demo", *limit)
    before = gitkit.refs(node, base)
    assert "quota" in node.run("worktree", "add", "demo", "app", status=1).stderr.lower()
    assert gitkit.refs(node, base) == before and os.listdir(node.volume / "demo/repos") == []
    node.run("context", "set", "demo", limit[0], "0")
    add_worktree(node)
    usage = node.json("context", "show", "demo")
    assert usage["disk_usage_bytes"] > 1_000_000 and usage["disk_usage_inodes"] > 100


def test_private_objects_count_toward_the_quota(node):
    add_base(node)
    node.run("context", "create", "demo", "--quota", "1M")
    add_worktree(node)
    store = "head -c 600000 /dev/urandom | git hash-object -w --stdin 2>&1"
    job(node, store)
    assert 600_000 < node.json("context", "show", "demo")["disk_usage_bytes"] < 700_000
    assert "Disk quota exceeded" in job(node, store, status=128)


def test_20_contexts_commit_at_once(node):
    base, contexts = add_base(node), [f"c{number}" for number in range(20)]
    for context in contexts:
        node.run("context", "create", context)
    for client in [node.popen("worktree", "add", context, "app") for context in contexts]:
        release(client)
    script = f"{gitkit.PRELUDE}save same 1 && save own $WORKFS_CONTEXT && git tag done && git rev-parse HEAD"
    clients = [hold(node, then=script, context=context) for context in contexts]
    for client in clients:
        client.stdin.write(b"\n")
    heads = [release(client).decode().strip() for client in clients]
    refs = gitkit.refs(node, base)
    assert [refs[f"refs/heads/workfs/{context}"] for context in contexts] == heads
    assert [refs[f"refs/workfs/contexts/{context}/tags/done"] for context in contexts] == heads
    assert len(set(heads)) == 20
    gitkit.fsck(node, base)
