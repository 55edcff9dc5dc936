"""When a view server polls for requests, and that no request waits behind the thread that does."""

import fcntl
import os
import signal
import subprocess
from pathlib import Path

import pytest

import harness
from view_server import ViewServer

needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core is never polled on")


def has_polled(pid):
    """A thread changes its name when it first does."""
    return any(harness.proc_read(pid, f"task/{task.name}/comm") == b"view-polling\n"
               for task in Path(f"/proc/{pid}/task").iterdir())


def polls_under_load(pid, folder):
    with open(folder / "load", "wb", buffering=0) as file:
        for _ in range(2000):
            file.write(b"x")
    return has_polled(pid)


def mounted_server(node):
    node.run("context", "create", "demo")
    home = node.mount()
    pid, = (pid for pid in harness.descendants(node.pid())
            if harness.proc_read(pid, "comm") == b"workfs-view\n")
    return pid, home


@pytest.fixture
def view(node):
    server = ViewServer(node, "view")
    yield server.start()
    server.close()


@needs_two_cores
def test_a_mount_polls_by_default(node):
    pid, home = mounted_server(node)
    harness.wait_until(lambda: polls_under_load(pid, home), "the server to poll")


def test_the_setting_turns_it_off(node):
    node.configure(view_polling=False)
    assert not polls_under_load(*mounted_server(node))


def test_never_on_one_core(node):
    server = ViewServer(node, "view", wrapper=["taskset", "-c", str(min(os.sched_getaffinity(0)))]).start()
    assert not polls_under_load(server.process.pid, server.home)
    server.close()


@needs_two_cores
def test_it_takes_no_time_once_the_requests_end(view):
    def cpu_and_wakes():
        return [harness.proc_read(view.process.pid, f"task/{task.name}/schedstat")
                for task in Path(f"/proc/{view.process.pid}/task").iterdir()]

    harness.wait_until(lambda: polls_under_load(view.process.pid, view.home), "the server to poll")
    seen = []
    harness.wait_until(lambda: seen.append(cpu_and_wakes()) or seen[-10:].count(seen[-1]) == 10,
                       "the server to fall asleep")


@needs_two_cores
def test_other_threads_serve_while_the_polling_one_is_blocked(view):
    """Opening a file for writing waits for whoever has a lease on it."""
    (view.raw / "leased").touch()
    (view.raw / "leased").chmod(0o666)
    harness.wait_until(lambda: polls_under_load(view.process.pid, view.home), "the server to poll")
    with open(view.raw / "leased") as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGWINCH)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        blocked = view.spawn(["bash", "-c", "for i in {1..500}; do echo; done >busy; echo done >leased"])
        harness.wait_until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_UNLCK, "the open to wait")
        # Unlike a request that uses names, this one can't queue behind a notice that waits for the open.
        longest_name = subprocess.check_output(["stat", "-fc", "%l", view.mount],
                                               timeout=harness.PATIENCE_SECONDS)
        assert int(longest_name) == 255
        assert blocked.poll() is None
    assert blocked.wait(harness.PATIENCE_SECONDS) == 0
