"""A worktree's life: adding, listing, repairing and removing it, under crashes and from two nodes."""

import itertools
import json
import os
import shutil
import socket
import struct
import subprocess

import pytest

from gitkit import add_base, add_worktree, commit, fsck, git, job, private_dir, refs, run, snapshot
from harness import PATIENCE_SECONDS

BRANCH = "refs/heads/workfs/demo"


def refused(node, *args):
    done = node.run(*args, status=None)
    assert done.returncode != 0, done.stdout
    return done.stderr


def listed(node, context="demo"):
    return [row["name"] for row in node.json("worktree", "list", context)]


def traces(node, base, context="demo"):
    """All that a worktree leaves, but for its files and its branch."""
    state = node.volume / ".workfs/contexts" / context
    manifest = state / "worktrees.json"
    return [*base.glob(".git/worktrees/*"), *state.glob("git/*"), *state.glob("worktrees/*"),
            *base.glob(".git/refs/**/*.lock"),
            *(json.loads(manifest.read_text())["worktrees"] if manifest.exists() else []),
            *(name for name in refs(node, base) if name.startswith("refs/workfs/"))]


def assert_whole(node, base, tree):
    assert git(node, tree, "status", "--porcelain") == ""
    assert git(node, tree, "symbolic-ref", "HEAD") == BRANCH
    assert (private_dir(node) / "worktrees/workfs-demo/HEAD").read_text() == f"ref: {BRANCH}\n"
    fsck(node, base)


def test_it_is_a_real_locked_worktree_without_history(node, base):
    added = node.json("worktree", "add", "demo", "app")
    tree = node.volume / "demo/repos/app"
    assert (added["path"], added["branch"]) == (str(tree), "workfs/demo")
    assert added["commit"] == git(node, base, "rev-parse", "HEAD")
    assert_whole(node, base, tree)
    assert sorted(os.listdir(tree)) == [".git", "README", "src"]
    assert (tree / ".git").read_text() == "gitdir: ../../../.repos/app/.git/worktrees/workfs-demo\n"
    assert f"worktree {tree}\n" in git(node, base, "worktree", "list", "--porcelain")
    assert "locked" in git(node, base, "worktree", "list")
    assert not [path for path in (private_dir(node) / "objects").rglob("*") if path.is_file()]


def test_both_indexes_have_true_stat_data(node, tree):
    # Unlike status, diff-files goes by the stat data alone.
    assert git(node, tree, "diff-files", "--name-only") == ""
    assert job(node, "git diff-files --name-only") == ""


def test_a_job_sees_nothing_of_the_base_but_its_objects(node, base, tree):
    (base / ".git/hooks/secret").write_text("")
    git(node, base, "config", "secret.key", "value")
    assert job(node, "cd ../../../.repos/app && ls -A . .git/hooks && git config -f .git/config secret.key",
               status=1).split() == [".:", ".git", ".git/hooks:"]


def test_commit_needs_no_setup_and_the_jobs_own_identity_wins(node, tree):
    script = "cd repos/app && {} git commit -q --allow-empty -m x && git log -1 --format='%an %ae'"
    node.run_case(script.format(""), "demo demo@workfs.invalid")
    node.run_case(script.format("git config --global user.name A && git config --global user.email a@b &&"),
                  "A a@b")


def test_status_costs_no_publish(node, tree):
    assert not node.receipt("cd repos/app && touch README new && git status && git add new").get("published")


def test_a_bare_base_and_several_worktrees(node, base, tree):
    git(node, node.root, "clone", "-q", "--bare", base, node.volume / ".repos/bare")
    other = add_worktree(node, "demo", "bare")
    node.run_case("cd repos/bare && git commit -q --allow-empty -m new && git fsck --no-dangling", "")
    assert git(node, other, "log", "-1", "--format=%s") == "new"
    assert listed(node) == ["app", "bare"]


def test_an_ordinary_user(user_node):
    base, tree = add_base(user_node), add_worktree(user_node)
    job(user_node, "save a 1 && chmod 0 $(git rev-parse --git-common-dir)/refs")
    user_node.run("worktree", "sync", "demo", "app")
    assert job(user_node, "git log -1 --format=%s && chmod 0 src") == "a 1"
    user_node.run("worktree", "remove", "demo", "app", "--force")
    assert not tree.exists() and traces(user_node, base) == []


def test_the_volume_may_be_at_another_path(node, base, tree):
    node.stop()
    other = node.second()
    other.volume = node.volume.rename(node.root / "moved")
    other.env["WORKFS_VOLUME"] = str(other.volume)
    job(other, "save a 1")
    assert git(other, other.volume / "demo/repos/app", "log", "-1", "--format=%s") == "a 1"
    other.run("worktree", "remove", "demo", "app")
    assert not list(other.volume.glob(".repos/app/.git/worktrees/*"))


@pytest.mark.parametrize("attributes", ["", "*.bat text eol=crlf\n*.c ident\n"])
def test_the_files_are_those_that_git_writes(node, base, attributes):
    run(node, base, "sh", "-c", """
        for d in 1 2 3 4; do mkdir -p many/$d; for f in $(seq 100); do echo $d $f >many/$d/$f; done; done
        echo x >tool; chmod +x tool; ln -s /nowhere link; : >empty; echo x >"$(printf 'caf\\351')"; git add .
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module""")
    commit(node, base, {".gitattributes": attributes, "a.bat": "1\n2\n", "src/id.c": "$Id$\n",
                        "src/.gitattributes": "b.bat -text\n", "src/b.bat": "1\n"})
    tree, model = add_worktree(node), node.root / "model"
    run(node, base, "sh", "-c", f"umask 022; git worktree add -q --detach {model}")
    assert {**snapshot(tree), ".git": None} == {**snapshot(model), ".git": None}
    assert git(node, tree, "diff-files", "--name-only") == job(node, "git diff-files --name-only") == ""
    assert git(node, tree, "status", "--porcelain") == job(node, "git status --porcelain") == ""
    node.run("worktree", "remove", "demo", "app")


@pytest.mark.parametrize("entries", [
    [("40000", "..")], [("40000", ".git")], [("40000", ".GiT")], [("100644", ".git-workfs")],
    [("40000", "git~1")], [("40000", ".git. ")], [("100644", "a/b")], [("120000", ".gitmodules")],
    [("100644", "a"), ("100644", "a")], [("120000", "a"), ("40000", "a")],
], ids=str)
def test_an_unsafe_tree_is_refused(node, base, entries):
    blob, folder = git(node, base, "rev-parse", "HEAD:README", "HEAD:src").split()
    raw = b"".join(f"{mode} {name}\0".encode() + bytes.fromhex(folder if mode == "40000" else blob)
                   for mode, name in entries)
    bad = git(node, base, "hash-object", "-w", "-t", "tree", "--literally", "--stdin", input=raw)
    message = refused(node, "worktree", "add", "demo", "app", "--from",
                      git(node, base, "commit-tree", "-m", "bad", bad))
    assert ("twice" if len(entries) > 1 else "not safe") in message
    assert traces(node, base) == [] and BRANCH not in refs(node, base)
    assert not list(node.volume.glob("demo/repos/*"))


def test_from_and_an_existing_branch(node, base):
    assert 'no commit "nope"' in refused(node, "worktree", "add", "demo", "app", "--from", "nope")
    tree = add_worktree(node, "demo", "app", "--from", "HEAD~")
    assert (tree / "README").read_text() == "version 1\n"
    made = job(node, "save a 1 && git switch -qc side && save b 1 && git switch -q - && git rev-parse HEAD")
    assert node.json("worktree", "remove", "demo", "app")["commit"] == made
    assert not tree.exists() and listed(node) == []
    assert traces(node, base) == ["refs/workfs/contexts/demo/heads/side"]
    assert "exists already" in refused(node, "worktree", "add", "demo", "app", "--from", "main")
    add_worktree(node)
    assert job(node, "git rev-parse HEAD && git log -1 --format=%s side").split("\n") == [made, "b 1"]


def test_adding_again_after_the_branch_diverged(node, base, tree):
    theirs = commit(node, base, {"theirs": "1"})
    git(node, base, "update-ref", BRANCH, theirs)
    ours = job(node, "save ours 1 && git rev-parse HEAD")
    node.run("worktree", "remove", "demo", "app")
    add_worktree(node)
    assert job(node, "git status -s && git rev-parse HEAD") == ours and git(node, tree, "status", "-s") == ""
    job(node, "save more 1")
    assert git(node, tree, "status", "-s") == "" and refs(node, base)[BRANCH] == theirs


def test_a_repair_matches_the_files_though_the_branch_has_moved(node, base, tree):
    git(node, base, "update-ref", BRANCH, commit(node, base, {"theirs": "1"}))
    job(node, "echo junk >$(git rev-parse --git-dir)/HEAD")
    assert job(node, "git status -s") == ""


def test_adding_twice_loses_nothing(node, base, tree):
    (tree / "draft").write_text("mine")
    assert "has it already" in refused(node, "worktree", "add", "demo", "app")
    assert job(node, "git status -s") == "?? draft"


@pytest.mark.parametrize("script, cause", [
    ("mkdir repos/app && echo mine >repos/app/file", "exists already"),
    ("echo mine >repos/app", "exists already"),
    ("ln -s ../data repos/app", "exists already"),
    ("rmdir repos && ln -s data repos", "is a link"),
])
def test_something_in_the_way_stays(node, base, script, cause):
    node.exec(script)
    before = snapshot(node.volume / "demo")
    assert cause in refused(node, "worktree", "add", "demo", "app")
    assert {**snapshot(node.volume / "demo"), ".context.json": 0} == {**before, ".context.json": 0}
    assert traces(node, base) == [] and BRANCH not in refs(node, base)


@pytest.mark.parametrize("script, cause", [
    ("git switch -qc workfs/demo", "is checked out"),
    ("git worktree add -q -b workfs/demo ../../../theirs", "is checked out"),
    ("git worktree add -q --detach ../../../workfs-demo", "belongs to another worktree"),
    ("git branch workfs", "create branch"),
    ("git remote remove origin; git switch -q --orphan unborn", 'no commit "HEAD"'),
    ("git config core.hooksPath $PWD/hooks", "hookspath"),
])
def test_a_base_in_the_way_stays(node, base, script, cause):
    run(node, base, "sh", "-c", script)
    before = refs(node, base), git(node, base, "worktree", "list")
    assert cause.lower() in refused(node, "worktree", "add", "demo", "app").lower()
    assert (refs(node, base), git(node, base, "worktree", "list")) == before and listed(node) == []


def test_past_the_quota_nothing_is_left(node, base):
    commit(node, base, {"big": "x" * 300_000})
    node.run("context", "create", "demo", "--quota", "200K")
    assert "quota" in refused(node, "worktree", "add", "demo", "app")
    assert traces(node, base) == [] and BRANCH not in refs(node, base)


@pytest.mark.parametrize("script, cause", [
    ("echo version 3 >README", '"README" is modified'),
    ("git update-index --assume-unchanged README; echo version 3 >README", '"README" is modified'),
    ("chmod +x README", '"README" is modified'),
    ("rm README; mkfifo README", '"README" is modified'),
    ("rm src/main.c", '"src/main.c" is deleted'),
    ("echo 1 >new; git add new; rm new", '"new" has a staged change'),
    ("mkdir -p a/b; echo 1 >a/b/c", '"a/b/c" is untracked'),
    ("save .gitignore '*.log'; save src/.gitignore '!keep.log'; touch src/keep.log", "keep.log"),
    ("save .gitignore src/; echo 1 >src/main.c", '"src/main.c" is modified'),
    ("git init -q src/lib", '"src/lib/.git" is a nested repository'),
    ("echo 1 >README; git stash -q", "a stash"),
    ("echo 1 >README; git stash -q; git pack-refs --all", "a stash"),
    ("git switch -q --detach; save a 1", "on no branch"),
    ("git worktree add -q ../../data/more", "worktrees of its own"),
    ("git update-index --split-index", "index"),
])
def test_remove_refuses_to_lose_work(node, base, tree, script, cause):
    job(node, script)
    before = snapshot(tree)
    message = refused(node, "worktree", "remove", "demo", "app")
    assert cause in message and "--force" in message
    assert snapshot(tree) == before and listed(node) == ["app"]
    node.run("worktree", "remove", "demo", "app", "--force")
    assert not tree.exists() and not private_dir(node).exists() and BRANCH in refs(node, base)


@pytest.mark.parametrize("script", [
    "save .gitignore $'build/\\n*.o'; mkdir -p build/a empty; touch build/a/b src/main.o README",
    "echo notes >$(git rev-parse --git-common-dir)/info/exclude; touch notes",
    "mkfifo .gitignore src/.gitattributes",
    "save .gitattributes '* text=auto'; save dos $'1\\r'",
    "git sparse-checkout set other",
    "git switch -q --detach HEAD~",
])
def test_remove_takes_what_git_calls_clean(node, tree, script):
    assert job(node, f"{script}; find -type p | grep -q . || git status -s") == ""
    node.run("worktree", "remove", "demo", "app")
    assert job(node, "true", status=1) == "" and not tree.exists()


def test_remove_after_its_files_or_its_base_were_deleted_by_hand(node, base, tree):
    shutil.rmtree(tree)
    node.run("worktree", "remove", "demo", "app")
    assert traces(node, base) == []
    add_worktree(node)
    shutil.rmtree(base)
    assert "no repository" in node.json("worktree", "list", "demo")[0]["error"]
    assert "--force" in refused(node, "worktree", "remove", "demo", "app")
    node.run("worktree", "remove", "demo", "app", "--force")
    assert listed(node) == [] and not tree.exists()


def test_a_deleted_admin_folder_comes_back(node, base, tree):
    shutil.rmtree(base / ".git/worktrees")
    job(node, "save a 1")
    assert_whole(node, base, tree)


def test_deleting_the_context_keeps_only_its_branch(node, base, tree):
    made = job(node, "save a 1 && git rev-parse HEAD")
    node.run("context", "delete", "demo")
    assert traces(node, base) == [] and refs(node, base)[BRANCH] == made


def test_an_admin_folder_of_a_deleted_context_is_taken_over(node, base, tree):
    job(node, "save a 1 && git switch -q --detach HEAD~")
    node.stop()
    shutil.rmtree(node.volume / "demo")
    shutil.rmtree(node.volume / ".workfs/contexts/demo")
    assert_whole(node, base, add_worktree(node))
    assert (tree / "a").exists()


def test_two_nodes_add_at_once(node, base):
    other = node.second()
    node.run("context", "create", "demo")
    clients = [each.popen("worktree", "add", context, "app")
               for each, context in [(node, "demo"), (other, "demo"), (node, "one"), (other, "two")]]
    statuses = [client.wait(PATIENCE_SECONDS) for client in clients]
    assert statuses[:2].count(0) == 1 and statuses[2:] == [0, 0]
    assert_whole(node, base, node.volume / "demo/repos/app")
    assert listed(node) == listed(other) == listed(node, "two") == ["app"]


def call(node, op, kill_at=None):
    """One call of a new helper, killed on entering kill_at, (system call, count). Its result, or None."""
    argv = [node.site.programs / "workfs-git"]
    if kill_at:
        argv = ["strace", "-fo", node.root / "trace", f"--trace=?{kill_at[0]}",
                "--inject=?{}:signal=KILL:when={}".format(*kill_at), *argv]
    control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    (data, their_data), (life, their_life) = socket.socketpair(), socket.socketpair()
    # LeakSanitizer can't work beneath a tracer.
    env = {"ASAN_OPTIONS": node.env["ASAN_OPTIONS"] + ":detect_leaks=0"}
    with control, data, life:
        with theirs, their_data, their_life:
            helper = node.spawn(argv, env, stdin=theirs, stdout=subprocess.DEVNULL, stderr=None)
            socket.send_fds(control, [b"c"], [their_data.fileno(), their_life.fileno()])
        request = json.dumps({"op": f"worktree.{op}", "volume": str(node.volume), "context": "demo",
                              "name": "app"}).encode()
        data.settimeout(PATIENCE_SECONDS)
        data.sendall(struct.pack("<cI", b"Q", len(request)) + request)
        result = None
        with data.makefile("rb") as stream:
            while header := stream.read(5):
                kind, size = struct.unpack("<cI", header)
                payload = json.loads(stream.read(size))
                assert kind != b"F", (op, kill_at, payload)
                result = payload if kind == b"R" else None
        life.recv(4)
    assert helper.wait(PATIENCE_SECONDS) == 0
    return result


def each_crash(node, op, calls):
    """Kills op at each use of these system calls, each time from the same state."""
    node.stop()
    saved, count = node.root / "saved", 0
    shutil.copytree(node.volume, saved, symlinks=True)
    for name in calls:
        for number in itertools.count(1):
            is_done = call(node, op, (name, number)) is not None
            yield
            shutil.rmtree(node.volume)
            shutil.copytree(saved, node.volume, symlinks=True)
            if is_done:
                break
            count += 1
    assert count >= 3


def check_out(node, base):
    """What the daemon has git do between "stage" and "seal"."""
    git(node, private_dir(node).with_name(".files-app"), f"--git-dir={base}/.git", "--work-tree=.",
        "read-tree", "-u", "--reset", BRANCH,
        env={"GIT_INDEX_FILE": str(private_dir(node) / "worktrees/workfs-demo/index")})


@pytest.mark.parametrize("op, calls", [("stage", ["renameat"]), ("seal", ["renameat"]),
                                       ("place", ["renameat", "fsync"]), ("settle", ["renameat", "fsync"])])
def test_adding_is_all_or_nothing(node, base, op, calls):
    node.run("context", "create", "demo")
    tree, outcomes = node.volume / "demo/repos/app", set()
    if op != "stage":
        call(node, "stage")
        check_out(node, base)
    if op in ("place", "settle"):
        call(node, "seal")
    for _ in each_crash(node, op, calls):
        fsck(node, base)
        call(node, "settle")
        outcomes.add(tree.exists())
        if tree.exists():
            assert [row["name"] for row in call(node, "list")] == ["app"]
            assert_whole(node, base, tree)
        else:
            assert traces(node, base) == [] and BRANCH not in refs(node, base)
    assert outcomes == {False, op == "place"}


def test_removing_is_all_or_nothing(node, base, tree):
    made, outcomes = job(node, "save a 1 && git rev-parse HEAD"), set()
    for _ in each_crash(node, "remove", ["renameat", "fsync"]):
        call(node, "settle")
        outcomes.add(tree.exists())
        if tree.exists():
            assert [row["commit"] for row in call(node, "list")] == [made]
            assert_whole(node, base, tree)
        else:
            assert traces(node, base) == [] and refs(node, base)[BRANCH] == made
    assert outcomes == {False, True}


def test_a_repair_that_is_cut_short_is_repeated(node, base, tree):
    made = job(node, "save a 1 && git rev-parse HEAD")
    (private_dir(node) / "worktrees/workfs-demo/HEAD").write_text("junk")
    for _ in each_crash(node, "publish", ["renameat"]):
        assert call(node, "publish")["head"] == made == refs(node, base)[BRANCH]
        assert {"HEAD", "config", "refs"} <= set(os.listdir(private_dir(node)))


def test_sync_opens_nothing_that_the_jobs_config_includes(node, tree):
    os.mkfifo(node.root / "fifo")
    with open(private_dir(node) / "config", "a") as config:
        config.write(f"[Include]\npath = {node.root}/fifo\n")
    assert not node.json("worktree", "sync", "demo", "app")["published"]["repaired"]


def test_the_next_job_settles_and_prune_spares_the_living(node, base):
    node.run("context", "create", "demo")
    node.stop()
    call(node, "stage")
    node.exec("test ! -e repos/app")
    assert traces(node, base) == []
    tree = add_worktree(node)
    before = traces(node, base)
    call(node, "prune")
    assert traces(node, base) == before
    assert_whole(node, base, tree)


@pytest.mark.parametrize("branch", ["workfs/demo", "side"])
@pytest.mark.parametrize("wreck", [
    "rm -rf $common", "echo junk >$own/HEAD", "rm $own/HEAD; mkfifo $own/HEAD",
    "rm -r $common/refs; ln -s / $common/refs",
])
def test_a_wreck_is_restored_with_its_files(node, base, tree, wreck, branch):
    job(node, f"git switch -qC {branch} && save a 1")
    receipt = node.receipt("cd repos/app; own=$(git rev-parse --git-dir); common=${own%/worktrees/*}; "
                           f"echo edit >README; {wreck}; true")
    assert receipt["published"][0]["repaired"]
    node.run_case("cd repos/app && git branch --show-current && git log -1 --format=%s && git status -s && "
                  "git commit -qam more && git fsck --no-dangling", f"{branch}\na 1\n M README")
    assert git(node, tree, "log", "-1", "--format=%s") == "more"


def test_a_repair_keeps_commits_that_were_never_published(node, base, tree):
    job(node, "save a 1 && echo junk >$(git rev-parse --git-dir)/HEAD")
    assert "wreckage" in refused(node, "worktree", "remove", "demo", "app")
    assert git(node, base, "log", "-1", "--format=%s", BRANCH) == "a 1"


@pytest.mark.parametrize("lost", ["refs", "packed-refs"])
def test_restoring_refs_is_repeated_after_a_crash(node, base, tree, lost):
    made = job(node, "save a 1 && git branch side && git tag v1 && git pack-refs && git rev-parse HEAD")
    run(node, private_dir(node), "rm", "-r", lost, "worktrees/workfs-demo/HEAD")
    published = {name: value for name, value in refs(node, base).items() if "pins" not in name}
    for _ in each_crash(node, "publish", ["renameat"]):
        assert call(node, "publish")["head"] == made
        assert published.items() <= refs(node, base).items()
        found = run(node, private_dir(node), "grep", "-rH", "", "packed-refs", "refs")
        assert "refs/heads/side" in found and "refs/tags/v1" in found and "refs/heads/main" in found


@pytest.mark.parametrize("damage", [
    "echo junk >$own/index", "truncate -s 90 $own/index", "rm $own/index; mkfifo $own/index",
    "rm $common/config", "echo [junk >$common/config", "rm $common/HEAD", "echo junk >$common/HEAD",
    "save b 2; o=$common/objects/$(git rev-parse HEAD:b | sed 's,..,&/,'); rm -f $o b; echo junk >$o",
])
def test_sync_mends_what_a_publish_leaves(node, tree, damage):
    job(node, "save a 1")
    job(node, f"own=$(git rev-parse --git-dir); common=${{own%/worktrees/*}}; {damage}")
    assert node.json("worktree", "sync", "demo", "app")["published"]["repaired"]
    node.run_case("cd repos/app && git status -s && git fsck --no-dangling && git log -1 --format=%s", "a 1")
    assert not node.json("worktree", "sync", "demo", "app")["published"]["repaired"]
