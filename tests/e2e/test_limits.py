"""Memory, processes and CPU, under cgroup v1 and rlimits. tests/storage/test_limits_v2.py has cgroup v2."""

import json
import os
import shlex
from pathlib import Path

import pytest

from harness import descendants, is_alive, proc_read, wait_until
from limitkit import HOG, MIB, forker

needs_v1 = pytest.mark.skipif(not os.access("/sys/fs/cgroup/memory/tasks", os.W_OK),
                              reason="needs root and cgroup v1")
each_means = pytest.mark.parametrize("means", [pytest.param("cgroup1", marks=needs_v1), "rlimit"])


def groups_of(pid):
    lines = (line.split(":", 2) for line in proc_read(pid, "cgroup").decode().splitlines())
    return {name: Path("/sys/fs/cgroup", name, path[1:]) for _, names, path in lines
            for name in names.split(",") if name in ("memory", "pids", "cpu")}


def start_sleeper(node, context="demo"):
    """The job's id, and that of its only process."""
    job = node.detach("exec sleep 600", context=context)
    daemon = node.pid()
    return job, wait_until(lambda: next((pid for pid in descendants(daemon)
                                         if proc_read(pid, "cmdline") == b"sleep\0" b"600\0"), None))


@each_means
def test_the_receipt_has_the_limits_and_the_peak(node, means):
    node.configure(limits={"means": means})
    receipt = node.receipt("perl -e '$held = q(x); $held x= 40 << 20'")
    assert 40 * MIB < receipt["limits"].pop("peak_memory_bytes") < 120 * MIB
    assert receipt["limits"] == {"means": means, "memory_bytes": 4 << 30, "processes": 2048, "cpus": None,
                                 "cpu_seconds": None, "added_bytes": None, "reached": [], "ended_by": None}
    assert node.show(receipt["id"])["limits"]["means"] == means


@needs_v1
@pytest.mark.parametrize("script", [HOG, f"{HOG}; sleep 600", "exec head -c 200M /dev/zero > /dev/shm/fill"],
                         ids=["alone", "shell-goes-on", "memory-of-no-process"])
def test_a_runaway_allocation_ends_that_job_alone(node, script):
    node.configure(limits={"means": "cgroup1", "memory_bytes": "32M"})
    neighbour, sleeper = start_sleeper(node, "other")
    receipt = node.receipt(script, status=None)
    assert (receipt["state"], receipt["stdout"]) == ("completed", "") and receipt["exit_code"] in (137, 143)
    assert receipt["reason"] == "ended by its memory limit of 32 MiB"
    assert (receipt["limits"]["ended_by"], receipt["limits"]["reached"]) == ("memory", ["memory"])
    assert 30 * MIB <= receipt["limits"]["peak_memory_bytes"] <= 33 * MIB
    assert is_alive(sleeper) and node.show(neighbour, "other")["state"] == "working"
    assert node.receipt("echo on > file")["limits"]["reached"] == []


def test_under_rlimits_an_allocation_fails_and_no_cause_is_claimed(node):
    node.configure(limits={"means": "rlimit", "memory_bytes": "32M", "cpus": 1})
    receipt = node.receipt(f"ulimit -d unlimited; {HOG}", status=1)
    assert "Out of memory" in receipt["stderr"] and receipt["stdout"] == ""
    assert [receipt["limits"][key] for key in ("reached", "ended_by", "cpus")] == [[], None, None]


HOLD = "held = bytearray(b'x') * (40 << 20)"
FILL = "[os.write(fd, bytes(1 << 20)) for _ in range(100)]"
SPRAWLS = {
    "processes": f"os.fork(); os.fork(); {HOLD}",
    "copied-on-write": f"{HOLD}; os.fork(); held[::4096] = bytes(10240)",
    "shared-mapping": "m = mmap.mmap(-1, 100 << 20); m[::4096] = bytes(25600)",
    "dev-shm": f"fd = os.open('/dev/shm/fill', os.O_WRONLY | os.O_CREAT); {FILL}; os.close(fd)",
    "memfd": f"fd = os.memfd_create('fill'); {FILL}",
    "system-v": "libc.shmat.restype = ctypes.c_void_p\nfor _ in range(10):\n"
                " at = ctypes.c_void_p(libc.shmat(libc.shmget(0, 10 << 20, 0o600), None, 0))\n"
                " ctypes.memset(at, 1, 10 << 20); libc.shmdt(at)",
    "first-thread-gone": f"os.fork(); os.fork()\ndef hold():\n time.sleep(.1); {HOLD}; time.sleep(600)\n"
                         "threading.Thread(target=hold).start(); libc.pthread_exit(None)",
}


def python(code):
    prelude = "import ctypes, mmap, os, threading, time; libc = ctypes.CDLL(None)"
    return "python3 -c " + shlex.quote(f"{prelude}\n{code}")


@pytest.mark.parametrize("sprawl", SPRAWLS)
def test_under_rlimits_the_memory_limit_covers_the_whole_job(node, sprawl):
    node.configure(limits={"means": "rlimit", "memory_bytes": "72M"})
    receipt = node.receipt(python(SPRAWLS[sprawl] + "\ntime.sleep(600)"), "--timeout", "20", status=137)
    assert receipt["reason"] == "ended by its memory limit of 72 MiB"
    assert (receipt["limits"]["ended_by"], receipt["limits"]["reached"]) == ("memory", ["memory"])
    assert receipt["limits"]["peak_memory_bytes"] > 72 * MIB


@pytest.mark.parametrize("code", [
    f"{HOLD}; os.fork(); os.fork(); time.sleep(.5)",
    f"{HOLD}; os.mkfifo('/dev/shm/gate'); os.system('(sleep .5; : > /dev/shm/gate) &')\n"
    "os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "
    "'/dev/shm/gate', 0, 0)])",
    "fd = os.memfd_create('m'); os.ftruncate(fd, 40 << 20); m = mmap.mmap(fd, 0); os.fork()\n"
    "m[::4096] = bytes(10240); time.sleep(.5)",
], ids=["fork", "vfork", "mapped-memfd"])
def test_under_rlimits_memory_that_processes_share_counts_once(node, code):
    node.configure(limits={"means": "rlimit", "memory_bytes": "72M"})
    assert node.receipt(python(code))["limits"]["reached"] == []


@needs_v1
def test_files_larger_than_the_memory_limit_are_no_runaway(node):
    node.configure(limits={"means": "cgroup1", "memory_bytes": "16M"})
    receipt = node.receipt("dd if=/dev/zero of=big bs=1M count=48 status=none && cat big | wc -c")
    assert (receipt["stdout"], receipt["limits"]["reached"]) == (f"{48 * MIB}\n", [])


@each_means
def test_a_kill_that_no_limit_caused_is_not_blamed_on_one(node, means):
    node.configure(limits={"means": means, "cpu_seconds": 100})
    for signal, status in ("KILL", 137), ("XCPU", 152):
        receipt = node.receipt(f"kill -{signal} $$", status=status)
        assert (receipt["reason"], receipt["limits"]["ended_by"]) == (None, None)


@each_means
def test_processes_are_counted_for_each_job(node, means):
    node.configure(limits={"means": means, "processes": 10})
    start_sleeper(node, "other")
    # The daemon may see that the limit was reached before the count is printed.
    assert node.receipt("trap '' TERM; " + forker("exit"), status=None)["stdout"] == "9\n"


@needs_v1
def test_a_runaway_process_count_ends_that_job_alone(node):
    node.configure(limits={"means": "cgroup1", "processes": 10})
    _, sleeper = start_sleeper(node, "other")
    receipt = node.receipt(forker("sleep 600"), status=143)
    assert receipt["reason"] == "ended by its limit of 10 processes and threads"
    assert (receipt["limits"]["ended_by"], receipt["limits"]["reached"]) == ("processes", ["processes"])
    assert is_alive(sleeper)


def test_cpu_time_and_wall_time_end_a_job(node):
    node.configure(limits={"cpu_seconds": 1})
    assert node.receipt("while :; do :; done", status=152)["limits"]["ended_by"] == "cpu_seconds"
    assert node.receipt("sleep 600", "--timeout", "0.1", status=124)["limits"]["ended_by"] == "time"


@needs_v1
def test_cpus_slow_a_job_down(node):
    node.configure(limits={"means": "cgroup1", "cpus": 0.1})
    receipt = node.receipt("perl -e '1 while (times)[0] + (times)[1] < 0.15'")
    assert receipt["limits"]["cpus"] == 0.1 and receipt["duration_ms"] > 900


@pytest.mark.parametrize("means, memory", [pytest.param("cgroup1", "256M", marks=needs_v1),
                                           ("rlimit", "256M"), ("rlimit", "4G")])
def test_node_java_and_go_start(node, means, memory):
    node.configure(limits={"means": means, "memory_bytes": memory})
    script = ("node -p 'new WebAssembly.Memory({initial: 1}).buffer.byteLength' && java -version &&"
              " echo 'echo   go' | shfmt")
    assert node.exec(script).stdout == "65536\necho go\n"


def test_sources_json_gives_the_memory_from_the_next_job(node):
    node.configure(limits={"memory_bytes": "1G"})
    assert node.receipt("true")["limits"]["memory_bytes"] == 1 << 30
    (node.config / "sources.json").write_text(json.dumps({"runtime": {"max_memory_mb": 32}}))
    receipt = node.receipt(HOG, status=None)
    assert (receipt["limits"]["memory_bytes"], receipt["stdout"]) == (32 * MIB, "")


@needs_v1
def test_groups_lie_beneath_the_daemons_allow_no_swap_and_are_removed(node):
    node.configure(limits={"memory_bytes": "64M"})
    job, sleeper = start_sleeper(node)
    groups, own = groups_of(sleeper), groups_of(node.pid())
    assert {name: group.parent.parent for name, group in groups.items()} == own == groups_of(os.getpid())
    assert (groups["memory"] / "memory.swappiness").read_text() == "0\n"
    assert (groups["memory"] / "memory.memsw.limit_in_bytes").read_text() == f"{64 * MIB}\n"
    assert (groups["pids"] / "cgroup.procs").read_text() == f"{sleeper}\n"
    assert sorted(os.listdir(f"/proc/{sleeper}/fd")) == ["0", "1", "2"]
    node.run("job", "cancel", "demo", job)
    node.wait(job)
    wait_until(lambda: not any(group.exists() for group in groups.values()), "the groups to go")
    node.stop()
    assert not any(group.parent.exists() for group in groups.values())


@needs_v1
def test_the_next_daemon_removes_a_killed_ones_groups_and_not_a_living_ones(node, make_node):
    living = make_node()
    living.exec("true")
    _, sleeper = start_sleeper(node)
    groups = groups_of(sleeper).values()
    node.kill()
    wait_until(lambda: not proc_read(sleeper, "stat"), "the job to die")
    node.exec("true", context="other")
    wait_until(lambda: not any(group.parent.exists() for group in groups), "the groups to go")
    assert living.receipt("true")["limits"]["means"] == "cgroup1"


@needs_v1
def test_a_user_without_cgroups_gets_rlimits_unless_the_setting_insists(user_node):
    user_node.configure(limits={"processes": 10})
    receipt = user_node.receipt(forker("exit"))
    assert (receipt["limits"]["means"], receipt["stdout"]) == ("rlimit", "9\n")
    assert "jobs get rlimits" in user_node.log()
    user_node.stop()
    for means, cause in ("cgroup1", "Permission denied"), ("cgroup2", "is not cgroup v2"):
        user_node.configure(limits={"means": means})
        error = user_node.exec("true", status=125).stderr
        assert f"limit jobs with {means}" in error and cause in error
        report = json.loads(user_node.run("doctor", "--json", status=1).stdout)
        assert [cause in row["detail"] for row in report["checks"] if row["result"] == "failed"] == [True]
    user_node.configure(limits={})


@pytest.mark.parametrize("key, value", [("means", "v2"), ("memory_bytes", 2048), ("memory_bytes", "0"),
                                        ("processes", 0), ("cpus", 0.001), ("cpus", "2"),
                                        ("cpu_seconds", -1)])
def test_a_bad_limit_is_refused_with_its_place(node, key, value):
    node.configure(limits={key: value})
    assert f'line 1: "{key}" must be' in node.exec("true", status=125).stderr
