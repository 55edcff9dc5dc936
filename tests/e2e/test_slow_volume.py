"""The model of a network volume, on whose faults and log other tests rely, and tools/bench-latency."""

import errno
import json
import os
import shutil

import pytest

from harness import PATIENCE_SECONDS, PROGRAMS, SOURCE, wait_until


def test_a_job_runs_on_it_and_its_requests_are_logged_in_order(slow_node):
    slow_node.exec("echo a >data/a && sync data/a && mv data/a data/b")
    assert (slow_node.slow.disk / "demo/data/b").read_text() == "a\n"
    slow_node.slow.forget()
    (slow_node.volume / "x").write_text("x")
    (slow_node.volume / "x").rename(slow_node.volume / "y")
    assert slow_node.slow.requests("create write flush rename", "/x") == \
        [("create", "/x"), ("write", "/x"), ("flush", "/x"), ("rename", "/x", "/y")]


def test_a_rule_fails_only_what_it_names_until_it_is_healed(slow_node):
    slow_node.slow.fail("mkdir rename", "/bad *", errno.ESTALE)
    (slow_node.volume / "good").mkdir()
    (slow_node.volume / "bad file").touch()
    for change in os.mkdir, (slow_node.volume / "good").rename:
        with pytest.raises(OSError, match="Stale"):
            change(slow_node.volume / "bad folder")
    assert sorted(os.listdir(slow_node.slow.disk)) == ["bad file", "good"]
    slow_node.slow.heal()
    (slow_node.volume / "bad folder").mkdir()


def test_a_request_hangs_until_it_is_healed_or_its_caller_killed(slow_node):
    slow_node.slow.hang("mkdir")
    killed = slow_node.spawn(["mkdir", slow_node.volume / "killed"])
    slow_node.slow.wait_for("mkdir", "/killed")
    killed.kill()
    killed.wait(10)
    healed = slow_node.spawn(["mkdir", slow_node.volume / "healed"])
    slow_node.slow.wait_for("mkdir", "/healed")
    assert os.listdir(slow_node.slow.disk) == []
    slow_node.slow.heal()
    assert healed.wait(10) == 0 and os.listdir(slow_node.slow.disk) == ["healed"]


def test_free_space_can_be_set(slow_node):
    slow_node.slow.set_free(1 << 20)
    assert shutil.disk_usage(slow_node.volume).free == 1 << 20
    slow_node.slow.set_free(None)
    assert shutil.disk_usage(slow_node.volume).free > 1 << 20


def test_a_remount_empties_the_caches(slow_node):
    assert not (slow_node.volume / "a").exists()
    (slow_node.slow.disk / "a").touch()
    assert not (slow_node.volume / "a").exists()
    slow_node.slow.remount(write_us=0)
    assert (slow_node.volume / "a").exists()


def bench_latency(node, *flags, status=0):
    bench = node.spawn([SOURCE / "tools/bench-latency", "--json", "--files", "5", *flags],
                       env={"WORKFS_PROGRAMS": str(PROGRAMS)})
    out, err = bench.communicate(timeout=PATIENCE_SECONDS)
    assert bench.returncode == status, err
    return err.decode() if status else json.loads(out)


def test_the_benchmark_runs_the_chosen_steps_and_those_that_they_need(node):
    report = bench_latency(node, "--only", "remove", "--delay", "0", "0")
    assert [step["name"] for step in report["steps"]] == ["untar", "remove"]
    assert list(report["against_raw"]) == ["write"]


def test_on_a_given_volume_the_benchmark_remounts_before_each_cold_step(node):
    assert "cold steps need --remount" in bench_latency(node, "--volume", node.volume, status=2)
    report = bench_latency(node, "--only", "cold", "--volume", node.volume, "--remount", "echo once >>mounts")
    assert [step["kind"] for step in report["steps"]] == ["write", "write", "cold", "cold"]
    assert ((node.root / "mounts").read_text(), os.listdir(node.volume)) == ("once\n" * 2, [])


@pytest.mark.threads
def test_a_job_checks_its_folders_side_by_side(slow_node):
    slow_node.exec("true")
    slow_node.slow.forget()
    slow_node.slow.hang("getattr", "/.workfs/contexts")
    slow_node.slow.hang("getattr", "/")
    client = slow_node.start("true")
    for folder in "/", "/.workfs/contexts":
        slow_node.slow.wait_for("getattr", folder)
    slow_node.slow.heal()
    assert client.wait() == 0


def test_a_job_reads_the_limits_and_the_last_use_only_when_they_have_changed(slow_node):
    node = slow_node
    node.configure(sharing="exclusive")

    def job_reads_neither():
        node.slow.forget()
        node.exec("touch data/lock; rm data/lock")
        return not node.slow.requests("open", "*/limits.json") + node.slow.requests("open", "*/.context.json")

    wait_until(job_reads_neither)
    node.run("context", "set", "demo", "--quota", "64K")
    assert "Disk quota exceeded" in node.exec("head -c 1M /dev/zero >data/big", status=1).stderr
