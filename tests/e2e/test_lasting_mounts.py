"""A mount outlives its daemon, and comes back after its server's death."""

import errno
import fcntl
import json
import os
import signal
import subprocess

import pytest

import isolation
from harness import is_alive, wait_until
from jobs import hold
from storage import stacked, waits_for_fuse

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="an ordinary user can't mount over a dead mount")


@pytest.fixture(params=["shared", "own-connection"])
def home(request, node):
    if request.param == "own-connection":
        node.env["WORKFS_VIEW_NO_IDMAP"] = "1"
    return node.mount()


def end_daemon(node, how):
    pid = node.pid()
    if how == "stop":
        node.run("stop", "--keep-mounts")
    else:
        os.kill(pid, getattr(signal, how))
    wait_until(lambda: not is_alive(pid), "the daemon to end")


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def listed(node):
    return [mount["path"] for mount in node.json("status")["mounts"]]


def can_read(path):
    try:
        return path.read_text()
    except OSError as error:
        assert error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
        return None


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM", "stop"])
@pytest.mark.threads
def test_open_files_and_locks_outlive_the_daemon_and_the_next_takes_the_mount_up(node, home, how):
    [server] = node.view_servers()
    with open(home / "data/f", "wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        for turn in range(2):
            end_daemon(node, how)
            file.write(b"x")
            assert is_locked(node.volume / "demo/data/f")
            assert node.exec("cat data/f").stdout == "x" * (turn + 1)
            assert node.view_servers() == [] and is_alive(server) and listed(node) == [str(home.parent)]
    node.run("unmount", home.parent)
    node.stop()
    wait_until(lambda: not is_alive(server), "the server to end")
    assert node.mounts() == [] and not list(node.runtime.glob("mounts")) + list(node.runtime.glob("view-*"))


@pytest.mark.threads
def test_a_job_of_a_daemon_that_was_killed_does_not_reserve_a_mounted_context(node, home):
    client = hold(node)
    node.kill()
    client.communicate()
    assert node.exec("echo next").stdout == "next\n"
    assert [job["state"] for job in node.jobs()] == ["uncertain", "completed"]


@pytest.mark.threads
def test_a_job_that_hangs_while_the_daemon_stops_does_not_end_a_kept_mount(node):
    node.configure(straggler_grace_seconds=0)
    home = node.mount()
    with stacked(node, node.volume / "demo/data") as storage, open(home / "output/f", "wb", 0) as file:
        stuck = hold(node, then="cat data/f")
        [server] = node.view_servers()
        storage.send_signal(signal.SIGSTOP)
        stuck.stdin.write(b"\n")
        wait_until(lambda: waits_for_fuse(server), "the server to block")
        end_daemon(node, "SIGTERM")
        storage.send_signal(signal.SIGCONT)
        assert file.write(b"x") == 1 and is_alive(server)


@pytest.mark.threads
def test_the_next_daemon_keeps_rules_and_worktrees_up(node, home, base):
    node.kill()
    node.run("worktree", "add", "demo", "app")
    assert (home / "repos/app/.git").read_text().startswith("gitdir: ../")
    (node.config / "settings.json").write_text(json.dumps({"permissions": {"deny": ["file(read:repos/**)"]}}))
    wait_until(lambda: subprocess.run(["cat", home / "repos/app/README"], capture_output=True).returncode)


@pytest.mark.threads
def test_stop_ends_mounts_also_when_no_daemon_runs(node, home):
    [server] = node.view_servers()
    node.kill()
    node.run("stop")
    assert node.mounts() == [] and not is_alive(server)


@pytest.mark.threads
def test_a_server_without_a_daemon_ends_with_its_mount(node, home):
    [server] = node.view_servers()
    node.kill()
    isolation.unmount(home.parent, 0)
    wait_until(lambda: not is_alive(server), "the server to end")
    node.exec("true")
    wait_until(lambda: listed(node) == [], "the mount to be forgotten")


@pytest.mark.threads
def test_a_mount_that_went_with_its_container_leaves_its_folder_free_at_once(node, home):
    [server] = node.view_servers()
    node.kill()
    isolation.unmount(home.parent, 0)
    wait_until(lambda: not is_alive(server), "the server to end")
    # The lock holds up the next daemon's last look at the old mount.
    with open(node.volume / ".workfs/contexts/demo/use.lock", "r+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        new = node.mount(context="new")
        assert listed(node) == [str(new.parent)]
    wait_until(lambda: "has ended" in node.log(), "the old mount to be forgotten")
    assert (new / "data").is_dir() and node.mounts() == [new.parent]


@pytest.mark.threads
def test_open_files_outlive_a_lazy_unmount(node, home):
    with open(home / "data/f", "wb", buffering=0) as file:
        isolation.unmount(home.parent)
        node.exec("true")
        file.write(b"late")
    wait_until(lambda: listed(node) == [], "the mount to be forgotten")
    assert (node.volume / "demo/data/f").read_text() == "late"


@as_root
@pytest.mark.parametrize("with_daemon", [False, True], ids=["alone", "with-the-daemon"])
@pytest.mark.threads
def test_a_mount_whose_server_dies_is_mounted_again_and_never_falls_through(node, home, with_daemon):
    (home / "data/f").write_text("kept")
    for _ in range(3):
        [server] = node.view_servers()
        if with_daemon:
            node.kill()
        node.kill(server)
        assert can_read(home / "data/f") is None or not with_daemon
        node.run("context", "list")
        # Without a pause, so that a bare folder would be seen.
        assert any(can_read(home / "data/f") == "kept" for _ in range(10 ** 6))
        assert len(node.mounts()) == 2
    node.run("unmount", home.parent)
    assert node.mounts() == [] and os.listdir(home.parent) == []


def test_an_ordinary_users_mount_comes_back_too(user_node):
    home = user_node.mount()
    reads = ["cat", home / ".context.json"]
    [server] = user_node.view_servers()
    user_node.kill()
    user_node.exec("true")
    assert user_node.spawn(reads).wait() == 0 and is_alive(server)
    user_node.kill(server)
    wait_until(lambda: user_node.spawn(reads).wait() == 0, "the mount to work")
    assert len(user_node.mounts()) == 1


@pytest.mark.threads
def test_jobs_are_not_called_alone_beside_a_mount_whose_daemon_is_gone(node, other):
    for each in node, other:
        each.configure(sharing="exclusive")
    home = node.mount()
    node.kill()
    for text in "one", "two":
        (home / "data/f").write_text(text)
        assert other.exec("cat data/f").stdout == text
