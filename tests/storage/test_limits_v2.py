"""Limits under cgroup v2, which the NFS guest has. The tests play systemd's part, and delegate a group."""

import os
import tempfile
from pathlib import Path

import pytest

import harness
from limitkit import HOG, MIB, forker

pytestmark = pytest.mark.only("nfs")
TOP = Path("/sys/fs/cgroup")


@pytest.fixture
def unit():
    (TOP / "cgroup.subtree_control").write_text("+memory +pids +cpu")
    group = Path(tempfile.mkdtemp(prefix="unit-", dir=TOP))
    yield group
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


@pytest.fixture
def node(unit):
    site = harness.Site(parent=tempfile.gettempdir())
    yield harness.Node(site)
    assert site.close() == []


def start_daemon(node, unit):
    """In the group from its first instruction, as a service is."""
    enter = 'echo 0 > "$0/cgroup.procs" && exec "$1" serve'
    daemon = node.spawn(["sh", "-c", enter, unit, node.program])
    harness.wait_until(lambda: daemon.poll() is not None or node.pid(), "the daemon")
    assert daemon.poll() is None, daemon.stderr.read()
    return daemon


def children(group):
    return sorted(path.name for path in group.iterdir() if path.is_dir())


def test_a_delegated_group_holds_jobs_and_is_left_as_it_was(node, unit):
    node.configure(limits={"memory_bytes": "32M", "processes": 6, "cpus": 1.5}, max_spare_sandboxes=0)
    daemon = start_daemon(node, unit)
    job = node.detach("exec sleep 600", context="other")
    (folder,) = unit.glob("workfs-*")
    group = folder / "job-1"
    harness.wait_until(lambda: group.exists() and (group / "cgroup.procs").read_text(), "the neighbour")
    assert (group / "memory.swap.max").read_text() == "0\n"
    assert (group / "cpu.max").read_text() == "150000 100000\n"

    limits = node.receipt(HOG, status=137)["limits"]
    assert (limits["means"], limits["ended_by"], limits["cpus"]) == ("cgroup2", "memory", 1.5)
    assert 30 * MIB <= limits["peak_memory_bytes"] <= 33 * MIB
    receipt = node.receipt(forker("sleep 600"), status=143)
    assert receipt["limits"]["ended_by"] == "processes" and receipt["stdout"] in ("5\n", "")
    harness.wait_until(lambda: children(folder) == ["daemon", "job-1"], "the ended jobs' groups to go")
    assert node.show(job, "other")["state"] == "working"

    node.stop()
    daemon.wait(harness.PATIENCE_SECONDS)
    assert children(unit) == [] and (unit / "cgroup.subtree_control").read_text().strip() == ""


def test_a_spare_waits_in_its_group_and_its_job_is_held_there(node, unit):
    node.configure(limits={"memory_bytes": "32M"}, spare_sandbox_seconds=3600, context_idle_seconds=3600)
    daemon = start_daemon(node, unit)
    node.exec("true")
    (folder,) = unit.glob("workfs-*")
    spare = folder / "job-2"
    harness.wait_until(lambda: spare.exists() and (spare / "cgroup.procs").read_text(), "a spare")
    inode = spare.stat().st_ino
    receipt = node.receipt(f"cd /sys/fs/cgroup; stat -c %i .; cat /proc/self/cgroup memory.max; {HOG}",
                           status=137)
    assert receipt["stdout"] == f"{inode}\n0::/\n{32 * MIB}\n" and receipt["limits"]["ended_by"] == "memory"

    node.stop()
    daemon.wait(harness.PATIENCE_SECONDS)
    assert children(unit) == []


def test_a_group_that_is_shared_is_left_alone(node, unit):
    other = node.spawn(["sleep", "600"])
    (unit / "cgroup.procs").write_text(str(other.pid))
    start_daemon(node, unit)
    assert node.receipt("true")["limits"]["means"] == "rlimit"
    assert children(unit) == [] and (unit / "cgroup.subtree_control").read_text().strip() == ""
    other.kill()


@pytest.mark.parametrize("mark, means, is_used", [(None, "auto", False), (b"1", "auto", True),
                                                  (None, "cgroup2", True)])
def test_under_systemd_a_group_needs_its_mark_or_the_setting(node, unit, mark, means, is_used):
    node.configure(limits={"means": means})
    if mark:
        os.setxattr(unit, "user.delegate", mark)
    os.makedirs("/run/systemd/system")
    try:
        start_daemon(node, unit)
    finally:
        os.rmdir("/run/systemd/system")
    assert bool(children(unit)) == is_used
