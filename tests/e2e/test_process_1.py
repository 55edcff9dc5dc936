"""The daemon as a container's process 1."""

import os
import signal

import pytest

from harness import descendants, proc_read, proc_stat, wait_until


@pytest.fixture
def container(node):
    """The process that exits as the daemon does, and the daemon's pid outside."""
    keeper = node.spawn(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", node.program, "serve"])
    wait_until(lambda: node.pid() == 1, "the daemon")
    return keeper, descendants(keeper.pid)[0]


def start_job(node):
    client = node.start("echo started; exec sleep 600")
    assert client.stdout.readline() == b"started\n"
    return client


def test_it_reaps_orphans_and_keeps_its_own_childrens_statuses(node, container):
    keeper, daemon = container
    client = start_job(node)
    views = [pid for pid in descendants(daemon) if proc_read(pid, "comm") == b"workfs-view\n"
             and proc_stat(pid)[1:2] == [b"%d" % daemon]]
    parent = node.spawn(["nsenter", "--pid", f"--target={daemon}", "sh", "-c", "sleep 599 & exit"])
    assert parent.wait() == 0
    [orphan] = wait_until(lambda: [pid for pid in descendants(daemon)
                                   if proc_read(pid, "cmdline") == b"sleep\x00599\x00"], "the orphan")
    for pid in [orphan, *views]:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not proc_stat(orphan), "the orphan to be reaped")
    client.wait()
    node.exec("exit 7", status=7)
    node.stop()
    assert b"died of signal 9" in keeper.communicate()[1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_gracefully(node, container, number):
    keeper, daemon = container
    client = start_job(node)
    os.kill(daemon, number)
    assert (client.wait(), keeper.wait()) == (130, 0)
