"""Removing the runtime folder, as cleaners and logging out do, costs no work and strands no daemon."""

import os
import shutil
import signal
import subprocess

import pytest

import gitkit
import isolation
from containerkit import DOCKER_CAPABILITIES, contained, docker
from harness import PATIENCE_SECONDS, descendants, is_alive, mounts_beneath, proc_read, proc_stat, wait_until


def unmount(node):
    """As logging out does to /run/user/UID."""
    isolation.unmount(node.runtime)


LOSSES = {
    "socket": lambda node: (node.runtime / "socket").unlink(),
    "lock": lambda node: (node.runtime / "daemon.lock").unlink(),
    "renamed": lambda node: node.runtime.rename(node.root / "elsewhere"),
    "unmounted": unmount,
}


def start_job(node, script="", *flags, **options):
    client = node.start(f"{script}\necho started; read; echo ended", "--stdin", *flags, stdin=-1, **options)
    assert client.stdout.readline() == b"started\n"
    return client


def keepers(node):
    return [pid for pid in descendants(node.pid()) if proc_read(pid, "comm") == b"workfs-keeper\n"]


@pytest.mark.parametrize("fixture, settings, in_docker", [
    ("node", {}, False), ("user_node", {}, False), ("node", {}, True), ("user_node", {}, True),
    ("node", {"view": "bind"}, False), ("user_node", {"view": "bind"}, False),
    ("node", {"isolation": "container"}, False), ("user_node", {"isolation": "container"}, False),
    ("node", {"isolation": "gvisor"}, False),
], ids=["root", "user", "root-docker", "user-docker", "root-bind", "user-bind", "root-container",
        "user-container", "root-gvisor"])
def test_removing_the_runtime_folder_deletes_nothing_of_a_context(request, fixture, settings, in_docker):
    node = request.getfixturevalue(fixture)
    node.configure(**settings)
    steps = docker([*DOCKER_CAPABILITIES, "SYS_ADMIN"]) if in_docker else []
    node.run("context", "create", "demo", **contained(node, *steps))
    start_job(node, "echo precious >data/x")
    upload = node.popen("file", "write", "other", "data/y", stdin=-1)
    upload.stdin.write(b"x" * (1 << 20))
    upload.stdin.flush()
    wait_until(lambda: list(node.volume.glob("other/**/.workfs-write-*")), "the upload to begin")
    node.run("file", "write", "other", "data/x", input="precious\n")
    daemon = node.pid()
    assert mounts_beneath(node.runtime) == [] and node.mounts() == []
    assert node.spawn(["find", node.runtime, "-delete"]).wait(PATIENCE_SECONDS) in (0, 1)
    wait_until(lambda: not is_alive(daemon), "the daemon to end")
    for context in ["demo", "other"]:
        assert node.exec("cat data/x", context=context).stdout == "precious\n"


@pytest.mark.parametrize("fixture", ["node", "user_node"])
def test_a_view_holds_none_of_the_hosts_mounts_and_ends_with_its_keeper(request, fixture):
    node = request.getfixturevalue(fixture)
    node.exec("true")
    [keeper] = keepers(node)
    kinds = [line.split()[2] for line in proc_read(keeper, "mounts").splitlines()]
    assert kinds == [b"tmpfs", b"fuse.workfs"]
    server = int(proc_stat(keeper)[1])
    node.kill(keeper)
    wait_until(lambda: not is_alive(server), "the view server to end")
    node.exec("true")


def test_an_ordinary_users_jobs_and_file_tools_need_no_fusermount(user_node):
    def hide():
        isolation.call("unshare", isolation.CLONE_NEWNS)
        isolation.mount("/dev/null", shutil.which("fusermount3"), flags=isolation.MS_BIND)

    user_node.run("file", "write", "demo", "f", input="text", **contained(user_node, hide))
    assert user_node.exec("cat f").stdout == "text"


@pytest.mark.parametrize("loss", LOSSES)
def test_a_daemon_that_nobody_can_reach_stops_in_order(node, loss):
    node.runtime.mkdir(0o700)
    if loss == "unmounted":
        isolation.mount("tmpfs", node.runtime, "tmpfs")
        node.runtime.chmod(0o700)
    daemon = node.popen("serve")
    wait_until(node.pid, "the daemon")
    base = gitkit.add_base(node)
    gitkit.add_worktree(node)
    moved = gitkit.commit(node, node.mount() / "repos/app", {"new": "text\n"})
    start_job(node)
    LOSSES[loss](node)
    assert daemon.wait(PATIENCE_SECONDS) == 1 and b"socket or lock was removed" in daemon.stderr.read()
    assert node.mounts() == [] and gitkit.git(node, base, "rev-parse", "workfs/demo") == moved
    [receipt] = node.jobs()
    assert receipt["state"] == "canceled" and "runtime folder" in receipt["reason"]
    node.exec("true")


def test_the_old_daemon_leaves_its_successor_alone(node):
    assert node.run("exec", "--stateless", "-c", "true").returncode == 0
    waiting = node.popen("exec", "--stateless", "--stdin", "-c", "echo started; read", stdin=-1)
    assert waiting.stdout.readline() == b"started\n"
    old = node.pid()
    os.kill(old, signal.SIGSTOP)
    node.runtime.rename(node.root / "elsewhere")
    assert node.run("exec", "--stateless", "-c", "true").returncode == 0
    client = node.popen("exec", "--stateless", "--stdin", "-c", "echo kept >f; cat f; read; cat f", stdin=-1)
    assert client.stdout.readline() == b"kept\n"
    new = node.pid()
    os.kill(old, signal.SIGCONT)
    wait_until(lambda: not is_alive(old), "the old daemon to end")
    assert client.communicate(b"\n", PATIENCE_SECONDS) == (b"kept\n", b"") and node.pid() == new


def test_no_second_daemon_starts_in_an_emptied_folder(node):
    node.run("context", "list")
    old = node.pid()
    os.kill(old, signal.SIGSTOP)
    for name in ["socket", "daemon.lock"]:
        (node.runtime / name).unlink()
    assert "already running" in node.run("serve", status=1).stderr
    os.kill(old, signal.SIGCONT)
    node.exec("true")
    assert node.pid() != old


def test_cleaners_are_told_to_pass_the_folder_over_and_may_take_what_is_empty(node):
    node.run("context", "list")
    assert subprocess.run(["flock", "--nonblock", node.runtime, "true"]).returncode == 1
    for name in ["jobs", "held"]:
        shutil.rmtree(node.runtime / name)
    node.run("exec", "--stateless", "-c", "true")
    node.exec("true")


def test_the_users_own_files_in_the_runtime_folder_stay(node):
    theirs = [node.runtime / name for name in ["jobs/1/result", "jobs/notes", "held/letter", "socket"]]
    for path in theirs:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.write_text("mine")
    assert "socket" in node.run("serve", status=1).stderr
    assert theirs[-1].read_text() == "mine"
    theirs.pop().unlink()
    node.exec("true")
    node.stop()
    assert [path.read_text() for path in theirs] == ["mine"] * 3


def test_what_a_killed_daemon_left_there_is_removed(node):
    client = node.popen("exec", "--stateless", "--stdin", "-c", "echo started; read", stdin=-1)
    assert client.stdout.readline() == b"started\n" and os.listdir(node.runtime / "jobs")
    node.kill()
    node.run("context", "list")
    assert os.listdir(node.runtime / "jobs") == []
