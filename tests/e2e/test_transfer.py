"""The git helper's part of export and import, called directly on copies of a context's folders."""

import itertools
import json
import shutil
import socket
import struct
import subprocess

import pytest

from gitkit import (add_base, add_worktree, commit, fingerprint, fsck, git, job, make_repository, refs, run,
                    snapshot)
from harness import PATIENCE_SECONDS, Node
from test_git_needs import ADD, BUMP, LFS, lfs_path, store

WORK = """set -e
save a 1; git branch topic; git tag -am one v1; git branch -u origin/main -q
git switch -qc side HEAD~; save a 2; git switch -q workfs/demo
git init -q nested; (cd nested; save n 1)
echo stashed >README; git stash -q
git rebase side >/dev/null 2>&1 || echo 3 >a; git add a
"""
STATE = ("git status -s; git stash list --format=%H; git rev-parse HEAD topic side v1; "
         "git -C nested log --format=%H")


def call(node, op, context, kill_at=None, **more):
    """One call of a new helper, killed at that renameat. Its result, its fault as a string, or None."""
    argv = [node.site.programs / "workfs-git"]
    if kill_at:
        argv = ["strace", "-fo", node.root / "trace", "--trace=?renameat",
                f"--inject=?renameat:signal=KILL:when={kill_at}", *argv]
    control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    (data, their_data), (life, their_life) = socket.socketpair(), socket.socketpair()
    # LeakSanitizer can't work beneath a tracer.
    env = {"ASAN_OPTIONS": node.env["ASAN_OPTIONS"] + ":detect_leaks=0"}
    result = None
    with control, data, life:
        with theirs, their_data, their_life:
            helper = node.spawn(argv, env, stdin=theirs, stdout=subprocess.DEVNULL, stderr=None)
            socket.send_fds(control, [b"c"], [their_data.fileno(), their_life.fileno()])
        request = json.dumps({"op": f"worktree.{op}", "volume": str(node.volume), "context": context, **more})
        data.settimeout(PATIENCE_SECONDS)
        data.sendall(struct.pack("<cI", b"Q", len(request)) + request.encode())
        with data.makefile("rb") as stream:
            while header := stream.read(5):
                kind, size = struct.unpack("<cI", header)
                payload = json.loads(stream.read(size))
                result = {b"R": payload, b"F": payload.get("message")}.get(kind)
        life.recv(4)
    assert helper.wait(PATIENCE_SECONDS) == 0
    return result


def state(node, context):
    return node.volume / ".workfs/contexts" / context


def archive(node, exports=True):
    """A copy of the two folders of "demo"."""
    folder = node.root / "archive"
    node.stop()
    if exports:
        assert call(node, "export", "demo") == {"worktrees": ["app"], "warnings": []}
    shutil.copytree(node.volume / "demo", folder / "files", symlinks=True)
    shutil.copytree(state(node, "demo"), folder / "state", symlinks=True,
                    ignore=shutil.ignore_patterns("*.lock", "receipts.db*", "usage"))
    shutil.rmtree(state(node, "demo") / "transfer", ignore_errors=True)
    (folder / "state/transfer").mkdir(exist_ok=True)
    (folder / "state/worktrees.json").rename(folder / "state/transfer/worktrees.json")
    return folder


def unpack(node, folder, context):
    shutil.copytree(folder / "files", node.volume / context, symlinks=True)
    shutil.copytree(folder / "state", state(node, context), symlinks=True)


def restore(node, folder, context="new", **more):
    unpack(node, folder, context)
    return call(node, "import", context, **{"from": "demo", "max_bytes": 0, **more})


@pytest.fixture
def far(node):
    """A node with another volume."""
    other = Node(node.site, node.site.folder("far-volume"))
    other.run("context", "create", "other")
    other.stop()
    return other


@pytest.mark.parametrize("place", ["same volume", "no base", "bare clone", "from expiry"])
def test_all_of_a_worktree_comes_back_under_another_id(node, far, place):
    old_base = add_base(node)
    add_worktree(node)
    job(node, WORK)
    before, folder = job(node, STATE), archive(node, exports=place != "from expiry")
    to = node if place in ("same volume", "from expiry") else far
    base, kept = to.volume / ".repos/app", fingerprint(node, old_base, but="new")
    if place == "bare clone":
        git(far, far.root, "clone", "-q", "--bare", node.root / "app-origin", base)
    result = restore(to, folder)
    assert [row["branch"] for row in result["worktrees"]] == ["workfs/new"]
    assert len(result["warnings"]) == (place == "no base") and not (state(to, "new") / "transfer").exists()
    assert {name: value for name, value in kept.items() if name.startswith("refs/")}.items() <= refs(
        node, old_base).items()
    git(to, base, "gc", "-q", "--prune=now")
    fsck(to, base)
    assert job(to, STATE, context="new") == before
    tip = job(to, "git fsck --no-dangling >&2 && git rebase --continue >&2 && git stash pop -q && "
              "test $(git rev-parse --abbrev-ref @{u}) = origin/main && "
              "git reflog workfs/new | grep -q 'a 1' && "
              "test -z $(git branch -l workfs/demo) && git rev-parse workfs/new", context="new")
    published = refs(to, base)
    assert published["refs/heads/workfs/new"] == tip and "refs/workfs/contexts/new/tags/v1" in published
    assert git(to, to.volume / "new/repos/app", "rev-parse", "HEAD") == tip
    to.run("worktree", "sync", "new", "app")
    job(to, "git rev-parse topic side v1 main", context="new")
    if place == "no base":
        to.run("repo", "fetch", "app")
        add_worktree(to, "other")


def test_submodules_and_a_jobs_own_worktrees_are_linked_again(node, far):
    add_base(node)
    add_worktree(node)
    job(node, "set -e; git init -q /tmp/lib; (cd /tmp/lib; save l 1); git worktree add -q ../../more; "
        "git -c protocol.file.allow=always submodule add -q /tmp/lib deps/lib; cd deps/lib; save l 2")
    git(far, far.root, "clone", "-q", "--bare", node.root / "app-origin", far.volume / ".repos/app")
    script = "git status -s && git -C deps/lib log --format=%H && git -C ../../more status -sb"
    before = job(node, script)
    assert restore(far, archive(node))["warnings"] == []
    assert job(far, "git worktree prune && " + script, context="new") == before


def test_a_rebase_in_a_jobs_own_worktree_goes_on_under_the_new_id(node):
    add_base(node)
    add_worktree(node)
    job(node, "set -e; save a 1; git switch -q --detach; git worktree add -q ../../more workfs/demo; "
        "cd ../../more; GIT_SEQUENCE_EDITOR='echo break >>' git rebase -qi HEAD~ >&2")
    assert restore(node, archive(node))["warnings"] == []
    script = "cd ../../more; git rebase --continue >&2 && git branch --show-current"
    assert job(node, script, context="new") == "workfs/new"


def test_a_shallow_base_and_an_object_found_by_its_hash(node, far):
    origin, base = make_repository(node, commits=3), node.volume / ".repos/app"
    git(node, origin, "clone", "-q", "--depth=1", f"file://{origin}", base)
    add_worktree(node)
    commit(node, base, {"late": "never given\n"})
    job(node, f"git update-index --add --cacheinfo 100644,{git(node, base, 'rev-parse', ':late')},late")
    restore(far, archive(node))
    fsck(far, far.volume / ".repos/app")
    assert job(far, "git show :late && git log --format=%s", context="new") == "never given\nversion 3"


def test_an_old_backup_loses_nothing_on_either_side(node):
    base = add_base(node)
    add_worktree(node)
    old = job(node, "save a 1; git branch topic; git rev-parse HEAD")
    folder = archive(node)
    new = job(node, "git commit -q --amend -m other; git branch -f topic; git rev-parse HEAD")
    node.run("context", "delete", "demo")
    assert len(restore(node, folder, "demo")["warnings"]) == 2
    own = "refs/workfs/contexts/demo/heads/"
    assert {"refs/heads/workfs/demo": new, own + "workfs/demo": old, own + "topic": old,
            own + f"topic-{new[:12]}": new}.items() <= refs(node, base).items()


def test_without_its_base_an_export_warns_and_an_import_says_what_it_needs(node, far):
    base = add_base(node)
    add_worktree(node)
    shutil.rmtree(base)
    assert "lacks its history" in call(node, "export", "demo")["warnings"][0]
    folder = archive(node, exports=False)
    assert 'no repository "app"' in restore(far, folder)
    unrelated = make_repository(far, "unrelated", commits=1)
    far.run("repo", "add", "app", unrelated)
    assert "neither the archive nor" in restore(far, folder, "again")
    assert not [name for name in refs(far, far.volume / ".repos/app") if "workfs" in name]


@pytest.mark.parametrize("flaw, cause", [("quota", "quota"), ("pack", "corrupt"), ("format", "format 2"),
                                         ("tree", "forbidden"), ("link", "Not a directory")])
def test_a_refused_import_leaves_no_base(node, far, flaw, cause):
    base = add_base(node)
    commit(node, base, {"big": run(node, base, "sh", "-c", "head -c 150000 /dev/urandom | base64")})
    if flaw == "tree":
        git(node, base, "tag", "odd", git(node, base, "mktree", input=b"100644 blob %s\t.git-workfs\n"
                                          % git(node, base, "rev-parse", ":big").encode()))
    add_worktree(node)
    folder = archive(node)
    if flaw == "pack":
        pack, = folder.glob("state/transfer/app/objects/pack/*.pack")
        pack.write_bytes(pack.read_bytes()[:100000])
    elif flaw == "format":
        (folder / "state/transfer/app/base.json").write_text('{"format": 2}')
    elif flaw == "link":
        shutil.rmtree(folder / "state/git/app")
        (folder / "state/git/app").symlink_to(base / ".git")
    assert cause in restore(far, folder, max_bytes=150000 if flaw == "quota" else 0)
    far.run("context", "delete", "new")
    assert call(far, "prune", "new") == {}
    assert snapshot(far.volume / ".repos") == {}


def test_an_archive_changes_nothing_else_in_a_base(node):
    base = add_base(node)
    add_worktree(node)
    mine = job(node, "save a 1; git rev-parse HEAD")
    folder = archive(node)
    before = fingerprint(node, base, but="new")
    for name in "app", "later":
        (folder / "state/worktrees" / name).mkdir(exist_ok=True)
        (folder / "state/worktrees" / name / "held.0").symlink_to("0config")
    with open(folder / "state/worktrees/app/exchanged", "a") as record:
        record.write(f"sent\trefs/../../../heads/main\t{mine}\ngiven\trefs/heads/forged\t{mine}\n")
    with open(folder / "state/transfer/app/packed-refs", "a") as packed:
        packed.write(f"{mine} refs/heads/forged\n{mine} refs/workfs/contexts/demo/heads/../../x/heads/y\n")
    assert restore(node, folder)["warnings"] == []
    after = fingerprint(node, base, but="new")
    assert {name: value for name, value in after.items() if name in before or "objects/" not in name} == \
        before
    assert not (state(node, "new") / "worktrees/later").exists()


def test_an_import_can_be_repeated_after_any_crash(node, far):
    add_base(node)
    add_worktree(node)
    made = job(node, "save a 1; git branch topic; git rev-parse HEAD")
    folder, base = archive(node), far.volume / ".repos/app"
    for number in itertools.count(1):
        is_done = restore(far, folder, kill_at=number) is not None
        if not is_done:
            assert call(far, "import", "new", **{"from": "demo"})["worktrees"][0]["head"] == "workfs/new"
        published = refs(far, base)
        assert published["refs/heads/workfs/new"] == made == published["refs/workfs/contexts/new/heads/topic"]
        assert git(far, far.volume / "new/repos/app", "status", "-sb") == "## workfs/new"
        if is_done:
            break
        for path in far.volume / "new", state(far, "new"), base:
            shutil.rmtree(path)
    assert number > 10


def publish_needs(node):
    """Publishes two versions of an LFS file, and of a submodule that has one. Returns the base."""
    base = add_base(node)
    add_worktree(node)
    job(node, f"""set -e; {LFS} save a.bin first; save a.bin second; {ADD}{BUMP}
        (cd vendor/lib; git reset -q --hard HEAD~; {LFS} save deep.bin deep); git commit -qam again""")
    return base


@pytest.mark.parametrize("holder", ["both", "base", "another context's store"])
def test_lfs_objects_and_submodules_come_along(node, far, holder):
    old_base = publish_needs(node)
    if holder != "both":
        node.run("worktree", "remove", "demo", "app", "--force")
        add_worktree(node)
    if holder == "another context's store":
        store(old_base).rename(store(old_base).with_name("other.git"))
    folder = archive(node)
    assert lfs_path(folder / "state/transfer/app", "first").exists() == (holder != "both")
    assert not [path for path in (folder / "state/transfer").rglob("*") if path.is_symlink()]
    assert len(restore(far, folder)["warnings"]) == 1
    far.run("context", "delete", "new")
    base = far.volume / ".repos/app"
    modules = base / ".git/workfs-modules/new.git"
    fsck(far, modules)
    for revision, subject in ("workfs/new", "deep.bin deep"), ("workfs/new~", "own 1"):
        link = git(far, base, "rev-parse", f"{revision}:vendor/lib")
        assert git(far, modules, "log", "--format=%s", f"commit-{link}") == f"{subject}\nlib 2\nlib 1"
    for git_dir, text in (base / ".git", "first"), (base / ".git", "second"), (modules, "deep"):
        assert lfs_path(git_dir, text).read_text() == f"{text}\n"


def test_damaged_lfs_objects_are_named_and_whole_ones_count_toward_the_quota(node, far):
    base = publish_needs(node)
    job(node, "head -c 300000 /dev/zero >big.bin; git add big.bin; git commit -qm big")
    node.run("worktree", "remove", "demo", "app", "--force")
    add_worktree(node)
    lfs_path(base / ".git", "first").chmod(0o644)
    lfs_path(base / ".git", "first").write_text("wrong\n")
    [warning] = call(node, "export", "demo")["warnings"]
    assert f"{lfs_path(base, 'first').name} is corrupt" in warning
    folder = archive(node, exports=False)
    assert "quota" in restore(far, folder, max_bytes=250000)
    shutil.rmtree(far.volume / ".repos/app")
    second = lfs_path(folder / "state/transfer/app", "second")
    second.chmod(0o644)
    second.write_text("forged\n")
    assert "is corrupt" in restore(far, folder, "again")
    assert not lfs_path(far.volume / ".repos/app/.git", "second").exists()
