"""context fork."""

import json
import os
import pty
import signal
import subprocess

import pytest

import isolation
import storage
from gitkit import add_base, add_worktree, assert_kept, commit, fingerprint, fsck, git, job
from harness import PROGRAMS, descendants, proc_read, wait_until
from jobs import hold, release
from packkit import ODD_FILES, WORK, WORK_STATE, age, gc, inventory, pack
from restkit import Api
from test_git_needs import ADD, BUMP, LFS


def fork(node, new="copy", *flags, source="demo"):
    return node.json("context", "fork", source, new, *flags)


def assert_nothing_left(node):
    assert not (node.volume / "copy").exists() and not (node.volume / ".workfs/contexts/copy").exists()
    assert not list(node.volume.glob(".workfs/trash/*"))


def refused(node, *flags, source="demo"):
    error = node.run("context", "fork", source, "copy", *flags, status=1).stderr
    assert_nothing_left(node)
    return error


def files_of(node, context):
    return {path: facts for path, facts in inventory(node.volume / context).items()
            if not path.startswith(".scratch")}


def serve_traced(node, *options):
    """A daemon under strace, whose options reach its helpers too."""
    node.stop()
    node.spawn(["strace", "-f", "-o", node.root / "trace", *options, node.program, "serve"],
               env={"ASAN_OPTIONS": node.env["ASAN_OPTIONS"] + ":detect_leaks=0"})
    wait_until(node.pid, "the daemon")


def start_stopped_fork(node):
    """The client of a fork that has copied the files, and its workfs-pack, which is stopped there."""
    serve_traced(node, "-e", "trace=syncfs", "-e", "inject=syncfs:signal=STOP")
    client, daemon = node.popen("context", "fork", "demo", "copy"), node.pid()
    wait_until(lambda: "stopped by SIGSTOP" in (node.root / "trace").read_text(), "the copy")
    return client, next(pid for pid in descendants(daemon) if proc_read(pid, "comm") == b"workfs-pack\n")


@pytest.mark.parametrize("kind", ["node", "user_node"])
def test_a_fork_has_the_files_and_nothing_else(request, kind):
    node = request.getfixturevalue(kind)
    node.configure(ttl_days=3)
    first = node.receipt(ODD_FILES, "--key", "k")
    node.run("context", "set", "demo", "--quota", "20G", "--ttl-days", "0")
    state = node.volume / ".workfs/contexts"
    for name in "grants.json", "profile.json":
        (state / "demo" / name).write_text("{}")
    before = files_of(node, "demo")
    made = fork(node)
    assert [made[key] for key in ["context_id", "forked_from", "warnings", "quota_bytes", "ttl_days"]] == \
        ["copy", "demo", [], 20 << 30, 3]
    assert files_of(node, "copy") == before == files_of(node, "demo")
    assert not os.listdir(node.volume / "copy/.scratch")
    assert not {"grants.json", "profile.json", "history"} & set(os.listdir(state / "copy"))
    assert node.jobs("copy") == []
    assert node.receipt("echo more >>data/a", "--key", "k", context="copy")["id"] != first["id"]
    assert (node.volume / "copy/.home/c").read_text() == "linked\nmore\n"
    assert files_of(node, "demo") == before


def test_a_plain_copy_will_do(node):
    node.exec(ODD_FILES + "head -c 3000000 /dev/urandom >large")
    serve_traced(node, "--seccomp-bpf", "-e", "trace=copy_file_range", "-e",
                 "inject=copy_file_range:error=EXDEV")
    fork(node)
    assert files_of(node, "copy") == files_of(node, "demo")
    assert "INJECTED" in (node.root / "trace").read_text()


def test_on_network_storage_that_cannot_say_where_holes_are(node):
    node.configure(single_node=True)
    with storage.stacked(node, node.volume):
        node.exec(ODD_FILES + 'ln -s "$PWD/a" link')
        fork(node)
        assert files_of(node, "copy") == files_of(node, "demo")
        assert node.exec("stat -c %F ../demo; cat data/link", context="copy").stdout == \
            "symbolic link\nlinked\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root mounts XFS")
def test_reflinks_take_no_room(node):
    image = node.root / "xfs"
    image.touch()
    os.truncate(image, 2 << 30)
    subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, node.volume], check=True)
    try:
        node.exec(ODD_FILES + "head -c 32M /dev/urandom >large; sync large")
        before, room = files_of(node, "demo"), os.statvfs(node.volume)
        fork(node)
        assert (room.f_bfree - os.statvfs(node.volume).f_bfree) * room.f_frsize < 8 << 20
        assert files_of(node, "copy") == before
        node.exec("echo other | dd of=data/large conv=notrunc status=none", context="copy")
        assert files_of(node, "demo") == before
    finally:
        node.stop()
        isolation.unmount(node.volume)


def test_worktrees_are_on_the_forks_own_branch(node):
    base = add_base(node)
    add_worktree(node)
    job(node, WORK + "git worktree add -q ../../data/second -b second")
    state, before = job(node, WORK_STATE), fingerprint(node, base, but="copy")
    assert fork(node)["warnings"] == []

    assert job(node, WORK_STATE, context="copy") == state
    assert job(node, "git branch --show-current; git -C ../../data/second rev-parse --show-toplevel",
               context="copy") == f"workfs/copy\n{node.volume}/copy/data/second"
    head = job(node, "git stash drop -q; save c 3; git rev-parse HEAD", context="copy")
    assert git(node, node.volume / "copy/repos/app", "rev-parse", "HEAD", "workfs/copy") == f"{head}\n{head}"
    assert_kept(before, fingerprint(node, base, but="copy"))
    assert job(node, WORK_STATE) == state
    node.run("context", "delete", "demo")
    git(node, base, "branch", "-D", "workfs/demo")
    git(node, base, "gc", "-q", "--prune=now")
    job(node, "git fsck --no-dangling", context="copy")
    fsck(node, base)


def test_lfs_objects_submodules_and_commits_from_outside_jobs_come_along(node):
    base = add_base(node)
    tree = add_worktree(node)
    job(node, f"set -e; {LFS} save a.bin model; {ADD}{BUMP}")
    theirs = commit(node, tree, {"by-hand": "x\n"})
    assert fork(node)["warnings"] == []

    assert git(node, base, "rev-parse", "workfs/copy") == theirs
    link = git(node, base, "rev-parse", "workfs/copy:vendor/lib")
    assert git(node, base / ".git/workfs-modules/copy.git", "log", "-1", "--format=%s", link) == "own 1"
    assert job(node, "cat a.bin; git -C vendor/lib rev-parse --show-toplevel", context="copy") == \
        f"model\n{node.volume}/copy/repos/app/vendor/lib"


@pytest.mark.parametrize("kind", ["node", "user_node"])
def test_many_fork_a_packed_template_at_once_from_two_nodes(request, kind):
    node = request.getfixturevalue(kind)
    node.configure(node="first")
    other = node.second()
    other.configure(node="second")
    add_base(node)
    add_worktree(node)
    job(node, WORK + "mkdir -p shut/in; touch shut/in/{1..40}; chmod 0 shut/in/* shut/in shut")
    before = {path: facts for path, facts in files_of(node, "demo").items() if path != "repos/app/.git"}
    pack(node)
    clients = {f"copy{n}": [node, other][n % 2].popen("context", "fork", "demo", f"copy{n}")
               for n in range(4)}
    for name, client in clients.items():
        assert client.communicate()[1] == b"" and client.returncode == 0
        files = files_of(node, name)
        # Its .git is written anew.
        assert [path for path in before if files[path] != before[path]] == ["repos/app"]
        assert git(node, node.volume / name / "repos/app", "branch", "--show-current") == f"workfs/{name}"
    assert gc(node)["demo"] == "recent"


def test_a_fork_holds_up_neither_another_fork_nor_the_source(node, other):
    node.exec("echo work >data/a")
    client, copier = start_stopped_fork(node)
    other.run("context", "fork", "demo", "sibling")
    assert other.exec("cat data/a; echo scratch >/tmp/t").stdout == "work\n"
    assert "in use" in other.run("context", "delete", "demo", status=1).stderr
    os.kill(copier, signal.SIGCONT)
    assert client.wait() == 0, client.stderr.read()


def test_a_live_job_on_any_node_is_refused_and_a_mount_is_not(node, other):
    client = hold(other)
    assert 'in use by a job on node "second"' in refused(node)
    release(client)
    (other.mount() / "data/a").write_text("work")
    fork(node)
    assert (node.volume / "copy/data/a").read_text() == "work"


@pytest.mark.parametrize("trouble", ["change", "client", "copier", "daemon"])
def test_a_fork_that_is_disturbed_leaves_nothing(node, trouble):
    node.exec("echo work >data/a")
    client, copier = start_stopped_fork(node)
    if trouble == "change":
        (node.volume / "demo/data/a").write_text("later\n")
        os.kill(copier, signal.SIGCONT)
        assert b"changed while they were being read" in client.communicate()[1]
    elif trouble == "client":
        client.kill()
    else:
        if trouble == "daemon":
            node.kill()
        os.kill(copier, signal.SIGKILL)
    assert client.wait() != 0
    wait_until(lambda: gc(node) == {"demo": "recent"} and
               not (node.volume / ".workfs/contexts/copy/pack.tmp").exists(), "its remains to go")
    node.stop()
    fork(node)


def test_a_crash_before_the_worktrees_are_connected_is_made_good(node):
    add_base(node)
    add_worktree(node)
    job(node, WORK)
    state = job(node, WORK_STATE)
    serve_traced(node, "-P", node.volume / ".workfs/contexts/copy/receipts.db",
                 "-e", "inject=openat:signal=KILL")
    assert node.run("context", "fork", "demo", "copy", status=None).returncode != 0
    assert "not yet connected" in node.run("context", "fork", "copy", "third", status=1).stderr
    assert job(node, WORK_STATE + "; git branch --show-current", context="copy") == state + "\nworkfs/copy"


def test_refusals_leave_nothing(node):
    node.exec("head -c 2M /dev/urandom >data/a; for n in {1..30}; do ln data/a data/$n; done")
    assert "--quota" in refused(node, "--quota", "1M")
    assert "--inodes" in refused(node, "--inodes", "20")
    assert "does not exist" in refused(node, source="none")
    assert "a/b" in refused(node, source="a/b")
    assert "another id" in node.run("context", "fork", "demo", "demo", status=1).stderr
    serve_traced(node, "--seccomp-bpf", "-e", "trace=linkat", "-e", "inject=linkat:error=ENOSPC")
    assert "No space left" in refused(node)
    node.stop()
    made = fork(node, "copy", "--quota", "3M", "--ttl-days", "9")
    assert (made["disk_usage_bytes"], made["ttl_days"]) == (2 << 20, 9)
    assert "quota exceeded" in node.exec("cp data/a data/b", context="copy", status=1).stderr


def test_a_terminal_shows_progress_and_slow_storage_is_asked_in_parallel(node):
    node.configure(single_node=True)
    stored = node.site.folder("stored")
    for number in range(32):
        (stored / f"demo/{number}").mkdir(parents=True)
        (stored / f"demo/{number}/file").write_bytes(b"x" * 40000)
    assert node.spawn([PROGRAMS / "slow-volume", stored, node.volume, "0", "2000"]).wait() == 0
    near, far = pty.openpty()
    try:
        serve_traced(node, "--seccomp-bpf", "-y", "-e", "trace=fsync")
        assert node.popen("context", "fork", "demo", "copy", stderr=far).wait() == 0
        assert b"Copying the context" in os.read(near, 4096)
        assert len({line.split()[0] for line in open(node.root / "trace") if "/file>" in line}) > 1
    finally:
        os.close(near)
        os.close(far)
        node.stop()
        isolation.unmount(node.volume)


def test_over_http_only_the_whole_nodes_admin_may(node):
    api = Api(node)
    node.exec("echo work >data/a")
    age(node)
    reply = api.call("POST", "/v1/contexts/demo/fork", {"to": "copy", "quota_inodes": 99})
    assert (reply.headers["Location"], reply.json["quota_inodes"]) == ("/v1/contexts/copy", 99)
    assert json.loads((node.volume / "copy/.context.json").read_text())["context_id"] == "copy"
    assert gc(node) == {"demo": "recent", "copy": "recent"}
    api.call("POST", "/v1/contexts/demo/fork", {"to": "copy"}, 409)
    api.call("POST", "/v1/contexts/demo/fork", {"to": ".x"}, 400)
    api.call("POST", "/v1/contexts/none/fork", {"to": "third"}, 404)
    for flags in ["--role", "agent"], ["--role", "admin", "--context", "demo"]:
        api.with_token(*flags).call("POST", "/v1/contexts/demo/fork", {"to": "third"}, 403)
