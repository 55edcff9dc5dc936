"""Publishing a job's commits to the base, pinning what it borrows, and bringing the base's refs back."""

import os
import shutil
import zlib

import pytest

from gitkit import (PRELUDE, add_base, add_worktree, commit, fsck, git, job, private_dir, publish,
                    read_across, refs, repack, snapshot, sync)

BRANCH = "refs/heads/workfs/demo"
OWN = "refs/workfs/contexts/demo"


def own_refs(node, base):
    return {name[len(OWN) + 1:]: value for name, value in refs(node, base).items()
            if name.startswith(OWN) and name != f"{OWN}/pins"}


def advance(node, base, script):
    """A trusted user commits on the context's branch, away from its worktree."""
    other = node.site.root / "other"
    git(node, base, "worktree", "add", "-q", "--detach", other, BRANCH)
    assert node.spawn(["sh", "-ec", script], cwd=other).wait() == 0
    git(node, other, "add", "-A")
    git(node, other, "commit", "-qm", "theirs")
    theirs = git(node, other, "rev-parse", "HEAD")
    git(node, base, "update-ref", BRANCH, theirs)
    git(node, base, "worktree", "remove", other)
    return theirs


def test_the_branch_follows_commits_amends_and_resets(node, base, tree):
    others = {name: value for name, value in refs(node, base).items() if "demo" not in name}
    for script in "save a 1", "git commit -q --amend -m other", "git reset -q --hard HEAD~2":
        account = publish(node, script)
        assert account["refs"] == {BRANCH: job(node, "git rev-parse HEAD")} and not account["diverged"]
        assert git(node, tree, "rev-parse", "HEAD") == refs(node, base)[BRANCH] == account["head"]
        assert git(node, tree, "status", "-sb") == "## workfs/demo"
    assert others == {name: value for name, value in refs(node, base).items() if "demo" not in name}
    fsck(node, base)


def test_other_refs_go_to_the_namespace_and_leave_it(node, base, tree):
    head = publish(node, "git switch -qc a; save a 1; git tag -am one v1; git branch -f main")["head"]
    assert own_refs(node, base) == {"heads/a": head, "heads/main": head,
                                    "tags/v1": job(node, "git rev-parse v1")}
    assert git(node, tree, "status", "-sb") == "## HEAD (no branch)"
    git(node, base, "pack-refs", "--all")
    publish(node, r"git branch -m a/b; git tag -d v1; git branch $'\xff'; git branch -D workfs/demo")
    assert set(own_refs(node, base)) == {"heads/a/b", "heads/main", "heads/\ufffd"}
    assert BRANCH in refs(node, base)
    fsck(node, base)


def test_bad_refs_are_reported_and_stop_nothing(node, base, tree):
    publish(node, "git branch a; git branch b")
    heads = private_dir(node) / "refs/heads"
    (heads / "a").rename(heads / "c..d")
    os.mkfifo(heads / "a")
    (heads / "link").symlink_to("b")
    assert set(sync(node)["published"]["skipped"]) == {"refs/heads/a", "refs/heads/c..d", "refs/heads/link"}
    assert set(own_refs(node, base)) == {"heads/a", "heads/b"}


@pytest.mark.parametrize("offsets", ["true", "false"])
def test_packed_objects_and_large_batches(node, base, tree, offsets):
    head = publish(node, f"""for round in 1 2 3; do
        for i in $(seq 50); do seq $i $((500 + round)) >f$i; done; git add .; git commit -qm $round; done
        git -c repack.useDeltaBaseOffset={offsets} repack -adlq""")["head"]
    assert refs(node, base)[BRANCH] == head
    fsck(node, base)


def test_an_idle_sync_writes_nothing(node, base, tree):
    publish(node, "save a 1; git tag -am one v1")
    sync(node)

    def times():
        return {path: path.lstat().st_ctime_ns for path in node.volume.glob(".repos/app/.git/**/*")}

    before = times(), snapshot(private_dir(node).parent.parent / "worktrees")
    assert sync(node)["sync"] == {"updated": {}, "kept": {}}
    assert (times(), snapshot(private_dir(node).parent.parent / "worktrees")) == before


@pytest.mark.parametrize("damage, cause", [
    ("swapped", "corrupt"), ("cut", "corrupt"), ("gone", "missing"),
    ("link", "missing"), ("fifo", "missing")])
def test_a_damaged_object_leaves_the_base_untouched(node, base, tree, damage, cause):
    head, blob = job(node, "echo 1 >a; git add a; git commit-tree -p @ -m a $(git write-tree); "
                           "git rev-parse :a").split()
    path = private_dir(node) / "objects" / blob[:2] / blob[2:]
    sound = shutil.move(path, node.site.root / "sound")
    if damage == "link":
        path.symlink_to(sound)
    elif damage == "fifo":
        os.mkfifo(path)
    elif damage != "gone":
        path.write_bytes(zlib.compress(b"blob 2\0002\n") if damage == "swapped" else sound.read_bytes()[:9])
    before = snapshot(base)
    assert f"object {blob} is {cause}" in str(publish(node, f"git update-ref HEAD {head}"))
    assert snapshot(base) == before


@pytest.mark.parametrize("name, content", [
    (".git", "x"), (".git-workfs", "x"), (".gitmodules", '[submodule "a"]\nurl = -x')])
def test_a_forbidden_entry_is_refused(node, base, tree, name, content):
    before = snapshot(base)
    account = publish(node, f"""blob=$(echo '{content}' | git hash-object -w --stdin)
        git branch bad $(git commit-tree -m bad $(printf '100644 blob %s\t{name}' $blob | git mktree))""")
    assert "is refused" in str(account) and snapshot(base) == before


UPSTREAM = """git init -q -b main ../../data/up; up=file://$(realpath ../../data/up)
(cd ../../data/up; git config uploadpack.allowFilter true; save u 1; save u 2)
"""
# Each makes the branch "bad". The large ones are past what waits in memory.
UNPUBLISHABLE = {
    "shallow": (UPSTREAM + "git fetch -q --depth=1 $up main:bad", "git fetch --unshallow"),
    "partial": (UPSTREAM + "git remote add up $up; git fetch -q --filter=blob:none up main:bad", "partial"),
    "refused": ("tree=$(printf '100644 blob %s\\t.git' $(git rev-parse :README) | git mktree)\n"
                "git branch bad $(git commit-tree -m bad -p @ $tree)", "is refused"),
    "large": ("git switch -qc bad; seq 150 | split -l1 - big; git add .; git commit -qm big; save gone once\n"
              "blob=$(git rev-parse :gone); git switch -q -\n"
              "rm -f $(git rev-parse --git-path objects)/${blob::2}/${blob:2}", "is missing"),
}


@pytest.mark.parametrize("kind", UNPUBLISHABLE)
def test_one_unpublishable_ref_holds_back_no_other(node, base, tree, kind):
    script, reason = UNPUBLISHABLE[kind]
    account = publish(node, f"{script}\ngit tag on-bad bad; save a 1; git switch -qc good; save b 1")
    assert set(account["skipped"]) == {"refs/heads/bad", "refs/tags/on-bad"} and account["stranded"]
    assert all(reason in text for text in account["skipped"].values())
    assert own_refs(node, base) == {"heads/good": account["head"]}
    assert git(node, base, "log", "-1", "--format=%s", BRANCH) == "a 1"
    assert git(node, base, "fsck", "--unreachable", "--no-progress") == ""
    node.run("context", "delete", "demo", status=1)
    assert "bad" in node.run("worktree", "remove", "demo", "app", status=1).stderr
    if kind != "large":
        state = "git for-each-ref refs/heads refs/tags"
        before = job(node, state)
        assert not sync(node)["published"]["repaired"] and job(node, state) == before


def test_the_remedy_for_a_shallow_fetch_works(node, base, tree):
    account = publish(node, UNPUBLISHABLE["shallow"][0] + "; git switch -q --detach bad")
    assert set(account["skipped"]) == {"refs/heads/bad", "HEAD"}
    assert git(node, tree, "branch", "--show-current") == "workfs/demo"
    account = publish(node, "git fetch -q --unshallow file://$(realpath ../../data/up) main")
    assert "stranded" not in account and own_refs(node, base) == {"heads/bad": account["head"]}


def test_what_a_refused_ref_shares_is_published_with_the_sound_one(node, base, tree):
    account = publish(node, """git switch -qc z; seq 150 | split -l1 - big; git add .; git commit -qm big
        tree=$(printf '40000 tree %s\\t.git' $(git rev-parse @^{tree}) | git mktree)
        git branch a $(git commit-tree -m bad -p $(git commit-tree -m under $tree) -p @ @^{tree})
        git pack-refs --all""")
    assert set(account["skipped"]) == {"refs/heads/a"}
    assert own_refs(node, base) == {"heads/z": account["head"]}
    fsck(node, base)


def test_a_locked_ref_holds_back_no_other(node, base, tree):
    lock = base / ".git" / OWN / "heads/held.lock"
    lock.parent.mkdir()
    lock.touch()
    account = publish(node, "save a 1; git branch held")
    assert account["refs"] == {BRANCH: account["head"]} and account["stranded"]
    lock.unlink()
    assert publish(node, "true")["refs"] == {f"{OWN}/heads/held": account["head"]}


@pytest.mark.parametrize("mend", ["merge -q --no-edit", "rebase -q"])
def test_divergence_loses_neither_side(node, base, tree, mend):
    theirs = advance(node, base, "echo 1 >theirs")
    account = publish(node, "save ours 1")
    assert account["diverged"] and refs(node, base)[BRANCH] == theirs
    assert own_refs(node, base) == {"heads/workfs/demo": account["head"]}
    assert git(node, tree, "status", "-s") == ""
    assert BRANCH in sync(node)["sync"]["kept"]
    account = publish(node, f"git {mend} base/workfs/demo")
    assert not account["diverged"] and own_refs(node, base) == {}
    assert refs(node, base)[BRANCH] == account["head"]
    assert git(node, tree, "status", "-sb") == "## workfs/demo"


def test_a_trusted_reset_is_not_undone(node, base, tree):
    git(node, base, "update-ref", BRANCH, BRANCH + "~")
    assert publish(node, "save a 1")["diverged"]


def test_sync_fast_forwards_the_checkout(node, base, tree):
    publish(node, "save gone 1; echo mine >untracked")
    theirs = advance(node, base, "rm -r src README gone; mkdir README; echo 1 >README/a; ln -s README src")
    assert sync(node)["sync"]["updated"][BRANCH] == theirs
    assert job(node, "git rev-parse @; git status -s; cat src/a") == f"{theirs}\n?? untracked\n1"
    assert git(node, tree, "status", "-s") == "?? untracked"
    theirs = commit(node, tree, {"README/a": "2\n"})
    sync(node)
    assert job(node, "git rev-parse @; git status -s") == f"{theirs}\n?? untracked"


@pytest.mark.parametrize("script", ["echo mine >src/main.c", "mv src elsewhere; ln -s elsewhere src",
                                    "echo mine >new", "git rm -q --cached src/main.c",
                                    "mkdir new; echo mine >new/staged; git add new; rm -r new"])
def test_sync_leaves_what_the_job_has_changed(node, base, tree, script):
    state = "git rev-parse @; git status -s"
    before = job(node, f"{script}; {state}"), snapshot(tree)
    advance(node, base, "echo theirs | tee README new >src/main.c")
    assert BRANCH in sync(node)["sync"]["kept"]
    assert (job(node, state), snapshot(tree)) == before


def test_sync_spares_a_file_and_a_remote_that_have_its_own_names(node, base, tree):
    mine = job(node, "echo mine >.workfs-sync\n"
                     "git update-ref refs/remotes/base/main $(git commit-tree -m mine "
                     "@^{tree}); git rev-parse base/main")
    advance(node, base, "echo theirs >README")
    assert set(sync(node)["sync"]["kept"]) == {"refs/remotes/base/main"}
    assert job(node, "cat README .workfs-sync; git rev-parse base/main").split() == ["theirs", "mine", mine]


def test_sync_moves_only_unchanged_refs(node, base):
    for name in "mine", "gone":
        git(node, base, "branch", name)
    add_worktree(node)
    mine = job(node, "git branch -f mine @~; git rev-parse mine")
    main = commit(node, base, {"new": "1\n"})
    git(node, base, "branch", "-f", "mine")
    git(node, base, "branch", "-m", "gone", "gone/away")
    assert set(sync(node)["sync"]["kept"]) == {"refs/heads/mine"}
    assert job(node, "git rev-parse mine base/mine main").split() == [mine, main, main]
    assert job(node, "git branch --list 'gone*'") == "gone/away"


def test_sync_brings_many_refs_around_the_jobs_own(node, base, tree):
    publish(node, "git branch b1/mine; git tag -am one v1; git pack-refs --all; git branch b2")
    git(node, base, "update-ref", "--stdin",
        input="".join(f"create refs/heads/b{number} main~\n" for number in range(200)).encode())
    assert set(sync(node)["sync"]["kept"]) == {"refs/heads/b1", "refs/heads/b2"}
    assert job(node, "git fsck --no-dangling 2>&1") == ""
    assert job(node, "git branch | wc -l; git branch -r --list 'base/b*' | wc -l") == "202\n200"
    assert set(own_refs(node, base)) == {"heads/b1/mine", "heads/b2", "tags/v1"}


def test_gc_in_the_base_breaks_no_context(node, base):
    git(node, base, "switch", "-qc", "side")
    commit(node, base, {"side": "1\n"})
    git(node, base, "tag", "-am", "given", "given")
    git(node, base, "tag", "blob", git(node, base, "hash-object", "-w", "--stdin", input=b"alone"))
    git(node, base, "switch", "-q", "main")
    add_worktree(node)
    publish(node, "git switch -qc own side; save a 1; git tag -am own v1; echo 2 >a; git stash -q")
    publish(node, "git reset -q --hard main; git gc -q --prune=now")
    for name in refs(node, base):
        if name not in ("refs/heads/main", BRANCH, f"{OWN}/pins") and "remotes" not in name:
            git(node, base, "update-ref", "-d", name)
    git(node, base, "reflog", "expire", "--expire=now", "--all")
    git(node, base, "gc", "-q", "--prune=now")
    assert job(node, "git fsck --no-dangling 2>&1 && git cat-file -p blob && git show stash:a") == "alone2"
    fsck(node, base)


def test_a_shallow_base(node, base):
    shallow = base.with_name("shallow")
    git(node, base, "clone", "-q", "--depth=1", f"file://{base}", shallow)
    node.run("repo", "remove", "app", "--force")
    shallow.rename(base)
    add_worktree(node)
    advance(node, base, "echo 1 >theirs")
    assert publish(node, "save a 1")["diverged"]
    sync(node)
    assert not publish(node, "git merge -q --no-edit base/workfs/demo")["diverged"]
    git(node, base, "gc", "-q", "--prune=now")
    assert job(node, "git rev-list --count @") == "4"
    fsck(node, base)


def test_a_wreck_deletes_nothing(node, base, tree):
    head = publish(node, "save a 1; git branch kept; git tag v1")["head"]
    assert publish(node, 'rm -rf "$(git rev-parse --git-common-dir)"/refs/*')["repaired"]
    assert own_refs(node, base) == {"heads/kept": head, "tags/v1": head}
    assert job(node, "git rev-parse @ kept v1").split() == [head] * 3


def test_only_our_own_stale_lock_is_broken(node, base, tree):
    lock = base / ".git" / f"{BRANCH}.lock"
    lock.touch()
    assert "another git process holds" in str(publish(node, "save a 1"))
    (private_dir(node).parent.parent / "worktrees/app/held.0").symlink_to(f"0{BRANCH}.lock")
    assert sync(node)["published"]["refs"] == {BRANCH: job(node, "git rev-parse @")}


def test_a_crash_before_the_record_is_no_divergence(node, base, tree):
    records = private_dir(node).parent.parent / "worktrees/app"
    old = (records / "exchanged").read_bytes()
    head = publish(node, "save a 1")["head"]
    (records / "exchanged").write_bytes(old)
    (records / "intended").write_text(f"given\t{BRANCH}\t{head}\n")
    assert not publish(node, "git commit -q --amend -m other")["diverged"]


@pytest.mark.parametrize("env", [{}, {"WORKFS_VIEW_WATCHES": "0"}], ids=["watched", "unwatched"])
def test_a_running_job_finds_the_objects_that_gc_in_the_base_has_moved(node, env):
    node.env.update(env)
    base = add_base(node)
    add_worktree(node)
    assert read_across(node, lambda turn: repack(node, base, turn)) == ["version 2"] * 3


def test_twenty_contexts_on_two_nodes_beside_gc(node, base):
    nodes = [node, node.second()]
    names = [f"c{number}" for number in range(20)]
    for number, name in enumerate(names):
        add_worktree(nodes[number % 2], name)
    script = PRELUDE + "save same 1 && save own $0 && git tag -am one v1 && git rev-parse HEAD"
    clients = [nodes[number % 2].popen("exec", name, "-c", script.replace("$0", name))
               for number, name in enumerate(names)]
    while any(client.poll() is None for client in clients):
        git(node, base, "gc", "-q", status=None)
    found = refs(node, base)
    for name, client in zip(names, clients):
        assert client.communicate() == (f"{found[f'refs/heads/workfs/{name}']}\n".encode(), b"")
    fsck(node, base)


def test_a_sync_converts_files_as_git_does(node, base):
    commit(node, base, {".gitattributes": "*.bat text eol=crlf\n", "old.bat": "1\n", "gone.bat": "1\n"})
    tree = add_worktree(node)
    git(node, base, "rm", "-q", "gone.bat")
    tip = commit(node, base, {"old.bat": "2\n", "src/new.bat": "3\n", "src/.gitattributes": "raw.bat -text\n",
                              "src/raw.bat": "4\n"})
    git(node, base, "update-ref", "refs/heads/workfs/demo", tip)
    assert sync(node)["sync"]["kept"] == {}
    assert {path.name: path.read_bytes() for path in tree.rglob("*.bat")} == {
        "old.bat": b"2\r\n", "new.bat": b"3\r\n", "raw.bat": b"4\n"}
    assert job(node, "git status -s; git rev-parse HEAD") == tip


def test_trusted_commits_that_a_publish_displaces_outlive_the_worktree(node, base, tree):
    job(node, "git switch -qc side; save a 1")
    git(node, tree, "commit", "-q", "--allow-empty", "-m", "on HEAD")
    on_head, on_ref = git(node, tree, "rev-parse", "HEAD"), commit(node, base, {"theirs": "1"})
    git(node, base, "update-ref", f"{OWN}/heads/side", on_ref)
    job(node, "save a 2")
    job(node, "git commit -q --amend -m own")
    node.run("worktree", "remove", "demo", "app")
    assert {name: value for name, value in refs(node, base).items() if "/kept/" in name} == {
        f"{OWN}/kept/{value}": value for value in (on_head, on_ref)}
