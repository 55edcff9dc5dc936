"""workfs bench, at tiny sizes: what it reports, what it refuses, and that it leaves nothing. Never speed."""

import contextlib
import json
import os
import pty
import shutil
import signal
import statistics
import subprocess
from xml.etree import ElementTree

import pytest

from harness import PATIENCE_SECONDS, is_alive, mounts_beneath, wait_until
from packkit import age

TINY = ["--files", "20", "--size", "130K"]
QUICK = ["bench", "--rounds", "1", *TINY]


def leftovers(node):
    places = ["workfs-bench-*", ".workfs/claims/*", ".workfs/contexts/workfs-bench-*", ".workfs/trash/*"]
    return [*(path for place in places for path in node.volume.glob(place)), *node.runtime.glob("bench.*")]


def start_long(node, **options):
    """Returns once it is at work. It would go on for far longer than any test takes to stop it."""
    bench = node.popen("bench", "--rounds", "100", "--files", "1000", "--size", "130K", **options)
    assert bench.stderr.readline() == b"round 1 of 100: files\n"
    return bench


def daemon_of_run(node):
    (runtime,) = node.runtime.glob("bench.*/run")
    return node.json("status", env={"WORKFS_RUNTIME_DIR": str(runtime)})["pid"]


def assert_consistent(report, rounds, has_workloads=True):
    assert len({step["name"] for step in report["steps"]}) == (21 if has_workloads else 15)
    for step in report["steps"]:
        raw, view = step["raw"]["rounds"], step["view"]["rounds"]
        assert len(raw) == len(view) == rounds and min(raw + view) > 0
        for series, values in [("raw", raw), ("view", view), ("ratio", [v / r for v, r in zip(view, raw)])]:
            assert [step[series][key] for key in ("median", "min", "max")] == \
                pytest.approx([statistics.median(values), min(values), max(values)])
    ratios = [step["ratio"]["median"] for step in report["steps"] if step["group"] == "files"]
    assert report["files_geomean"] == pytest.approx(statistics.geometric_mean(ratios))
    ratios = {step["name"].removeprefix("job-"): step["ratio"]["median"]
              for step in report["steps"] if step["group"] == "workloads"}
    kinds = {"write": ["unpack", "remove"], "cold": ["walk-cold", "read-cold"], "warm": ["walk", "read"]}
    assert report["workload_geomeans"] == (pytest.approx(
        {kind: statistics.geometric_mean(map(ratios.get, names)) for kind, names in kinds.items()})
        if has_workloads else None)


def test_reports_agree_and_nothing_is_left(node):
    node.configure(sharing="exclusive")
    env = {"WORKFS_VOLUME": None, "WORKFS_CONFIG": None}
    places = ["--volume", "volume", "--config", node.config]
    report = node.json("bench", "--rounds", "2", *TINY, *places, env=env)
    assert_consistent(report, 2)
    assert (report["volume"], report["sharing"], report["files"], report["size_bytes"]) == \
        (str(node.volume), "exclusive", 20, 130 << 10)
    found = subprocess.check_output(["findmnt", "-J", "-T", node.volume])
    mount = json.loads(found)["filesystems"][-1]
    assert report["filesystem"]["type"] == mount["fstype"]
    assert set(report["filesystem"]["options"].split(",")) == set(mount["options"].split(","))
    assert json.loads((node.root / "workfs-bench.json").read_text()) == report
    words = " ".join(ElementTree.parse(node.root / "workfs-bench.svg").getroot().itertext())
    assert all(step["title"] in words for step in report["steps"])
    assert (leftovers(node), node.site.watch()) == ([], [])


def test_an_ordinary_user_beside_a_daemon(user_node):
    user_node.exec("echo kept > data/note")
    daemon = user_node.pid()
    done = user_node.run(*QUICK, "--report", "/dev/null")
    assert "First job of a context" in done.stdout and "geometric mean" in done.stdout
    groups = ["files", "latency", "jobs", "workloads"]
    assert done.stderr.splitlines() == [*(f"round 1 of 1: {group}" for group in groups),
                                        "workfs: wrote workfs-bench.svg"]
    assert (user_node.pid(), leftovers(user_node)) == (daemon, [])
    assert user_node.exec("cat data/note").stdout == "kept\n"


def test_a_terminal_shows_progress_and_no_context_expires(node):
    node.configure(daemon_idle_seconds=0.001)  # also brings the first gc forward
    old = node.volume / "old"
    age(node, "old")
    ours, theirs = pty.openpty()
    bench = node.popen(*QUICK, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):
        while data := terminal.read(4096):
            shown += data
    assert bench.wait(PATIENCE_SECONDS) == 0, shown
    assert b"\r\033[Kround 1 of 1, job-remove: 95% (20 of 21)\r\033[K" in shown
    assert old.is_dir()
    node.configure(daemon_idle_seconds=600)
    assert [entry["context_id"] for entry in node.json("gc")["packed"]] == ["old"]


def test_only_its_own_reports_are_replaced(node):
    report, chart = node.root / "workfs-bench.json", node.root / "workfs-bench.svg"
    node.run(*QUICK)
    with report.open("a") as file:
        file.write("longer than the next one" * 1000)
    assert node.json(*QUICK) == json.loads(report.read_text())
    before = report.read_text(), chart.read_text()
    (node.root / "mine").write_text("{}")
    (node.root / "link").symlink_to(report)
    os.mkfifo(node.root / "fifo")
    for name in ["mine", "link", "fifo", "home", chart.name]:
        assert "is not what workfs bench writes there" in node.run(*QUICK, "--report", name, status=1).stderr
    assert "No such file" in node.run(*QUICK, "--chart", "missing/a.svg", status=1).stderr
    assert "the same file" in node.run(*QUICK, "--chart", "a", "--report", "./a", status=1).stderr
    assert (report.read_text(), chart.read_text(), (node.root / "mine").read_text()) == (*before, "{}")


def test_options_have_limits(node):
    for flag, values in {"--rounds": "0 101 x", "--files": "0 1000001", "--size": "0 127K 65G"}.items():
        for value in values.split():
            assert f"{flag} needs a" in node.run("bench", flag, value, status=2).stderr


def assert_refused(node, words):
    done = node.run(*QUICK, "--json", status=1)
    error = json.loads(done.stdout)["error"]
    assert words in error["message"] and error["remedy"]
    assert "round 1" not in done.stderr
    assert (leftovers(node), list(node.root.glob("workfs-bench.*"))) == ([], [])


def assert_left_out(node, words, rounds=1, files=20, **options):
    done = node.run("--json", "bench", f"--rounds={rounds}", f"--files={files}", "--size=130K", **options)
    (notice,) = [line for line in done.stderr.splitlines() if "file work in jobs is left out" in line]
    assert words in notice
    assert_consistent(json.loads(done.stdout), rounds, has_workloads=False)
    assert leftovers(node) == []


@pytest.mark.parametrize("settings, words", [({"quota_bytes": "1M"}, "a context gets 1.0 MiB"),
                                             ({"quota_inodes": 25}, "inodes, and a context gets 25")])
def test_a_small_quota_is_refused(node, settings, words):
    node.configure(**settings)
    assert_refused(node, words)


def test_a_policy_refuses_it_only_by_denying_true(node):
    (node.config / "settings.json").write_text('{"permissions": {"deny": ["shell(true)"]}}')
    assert_refused(node, "would deny")
    (node.config / "settings.json").write_text('{"permissions": {"allow": ["shell(ls)"]}}')
    assert_left_out(node, "would hold the run's jobs, which run \"tar ")
    rules = [f"shell({name}:*)" for name in ["tar", "find", "grep", "rm"]]
    (node.config / "settings.json").write_text(json.dumps({"permissions": {"allow": rules}}))
    assert_consistent(node.json(*QUICK), 1)


def test_workloads_are_left_out_if_a_program_is_missing(node):
    tools = node.site.folder("tools")
    for name in ["bash", "tar", "find", "rm"]:
        (tools / name).symlink_to(shutil.which(name))
    assert_left_out(node, "grep: command not found", rounds=2, env={"PATH": str(tools)})


def test_workloads_are_left_out_if_the_quota_has_no_room_for_their_archive(node):
    node.configure(quota_bytes="4M")
    assert_left_out(node, "a context gets 4.0 MiB", files=150)


def test_on_slow_storage_jobs_do_the_work_and_cold_reads_reach_it(slow_node):
    slow_node.slow.remount(read_us=0, write_us=0)
    assert_consistent(slow_node.json(*QUICK), 1)
    # The tree is unpacked in work0, walked cold in work1, and read cold in work2.
    assert len(set(slow_node.slow.requests("read", "/workfs-bench-*-work2/data/tree/*.c"))) == 20
    assert leftovers(slow_node) == []


def test_a_signal_ends_a_workload_that_hangs(slow_node):
    slow_node.slow.remount(read_us=0, write_us=0)
    slow_node.slow.hang("utimens", "/workfs-bench-*-raw/data/tree/*.c")
    bench = slow_node.popen(*QUICK)
    slow_node.slow.wait_for("utimens", "/workfs-bench-*-raw/data/tree/*.c")
    bench.terminate()
    assert bench.wait(PATIENCE_SECONDS) == 128 + signal.SIGTERM
    assert leftovers(slow_node) == []


@pytest.mark.parametrize("option, words", [("size=4m", "MiB free"), ("nr_inodes=60", "inodes, and")])
def test_a_full_volume_is_refused(node, option, words):
    subprocess.run(["mount", "-t", "tmpfs", "-o", option, "small", node.volume], check=True)
    try:
        assert_refused(node, words)
    finally:
        subprocess.run(["umount", node.volume], check=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_cleans_up(node, number):
    bench = start_long(node, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    assert leftovers(node)
    bench.send_signal(number)
    out, err = bench.communicate(timeout=PATIENCE_SECONDS)
    assert (bench.returncode, out) == (128 + number, b"") and f"stopped by {number.name}".encode() in err
    assert (leftovers(node), node.site.watch(), list(node.root.glob("workfs-bench.*"))) == ([], [], [])


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_pipe_cleans_up(node, stream):
    bench = start_long(node)
    getattr(bench, stream).close()
    assert bench.wait(PATIENCE_SECONDS) == 128 + signal.SIGPIPE
    assert (leftovers(node), node.site.watch()) == ([], [])


def test_the_death_of_its_daemon_is_an_error_and_cleans_up(node):
    bench = start_long(node)
    node.kill(daemon_of_run(node))
    assert bench.wait(PATIENCE_SECONDS) == 1
    assert leftovers(node) == [], bench.stderr.read()


def test_it_runs_beside_a_daemon_and_leaves_the_users_folders(node):
    node.exec("true")
    theirs = node.runtime / "bench.backup/report"
    theirs.parent.mkdir()
    theirs.write_text("mine")
    node.run(*QUICK)
    assert theirs.read_text() == "mine" and leftovers(node) == [theirs.parent]


@pytest.mark.parametrize("sweep", [["gc"], QUICK], ids=["gc", "next-run"])
def test_a_killed_run_is_swept_but_not_a_living_one(node, sweep):
    other = node.second()
    living = start_long(other)
    living.send_signal(signal.SIGSTOP)
    (claim,) = os.listdir(node.volume / ".workfs/claims")
    killed = start_long(node)
    daemon = daemon_of_run(node)
    killed.kill()
    killed.wait(PATIENCE_SECONDS)
    wait_until(lambda: not is_alive(daemon), "its daemon to end")
    assert mounts_beneath(node.runtime) == []
    assert len(list(node.volume.glob("workfs-bench-*-raw"))) == 2

    node.run(*sweep)
    # A daemon also sweeps when it starts, and gc doesn't wait for that.
    wait_until(lambda: os.listdir(node.volume / ".workfs/claims") == [claim], "the killed run's claim to go")
    names = {path.name for path in node.volume.glob("workfs-bench-*")}
    assert {f"{claim}-raw", f"{claim}-view"} <= names and all(name.startswith(claim) for name in names)
    assert sweep == ["gc"] or not list(node.runtime.glob("bench.*"))
    living.terminate()
    living.send_signal(signal.SIGCONT)
    assert living.wait(PATIENCE_SECONDS) == 128 + signal.SIGTERM
    assert leftovers(other) == []
