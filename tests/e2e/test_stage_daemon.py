"""The daemon's side of writing behind: the stage's folders, receipts, deadlines and metrics."""

import contextlib
import fcntl
import mmap
import os
import re
import shutil
import signal
import subprocess
import time

import pytest

import harness
import isolation
from stagekit import Job, assert_sent, assert_stage_is_empty, stage_metrics


def folders(stage):
    return sorted(stage.glob("view-*"))


def stage_row(node):
    rows = node.json("doctor", status=None)["checks"]
    return next((row["result"], row["detail"]) for row in rows if row["check"] == "stage")


def test_a_server_has_a_folder_for_as_long_as_it_runs(slow_node):
    node, stage = slow_node, slow_node.runtime / "stage"
    node.configure(node_stage_max_bytes="8M")
    assert stage_row(node) == ("passed", f'jobs write behind, through up to 8 MiB in "{stage}"')
    node.exec("true", context="one")
    [first] = folders(stage)
    node.exec("true", context="two")
    node.exec("true", "--stateless")
    assert [folder.stat().st_mode & 0o777 for folder in [stage, *folders(stage)]] == [0o700] * 3
    assert (stage / "room").is_file()
    node.run("context", "delete", "one")
    harness.wait_until(lambda: not first.exists())
    assert len(folders(stage)) == 1
    node.stop()
    assert folders(stage) == []


@pytest.mark.parametrize("settings, why", [({"write_behind": False}, '"write_behind" is false'),
                                           ({"view": "bind"}, '"view": "bind"')])
def test_settings_turn_the_stage_off(slow_node, settings, why):
    slow_node.configure(**settings)
    slow_node.exec("true")
    assert folders(slow_node.runtime / "stage") == []
    result, detail = stage_row(slow_node)
    assert result == "passed" and "don't write behind" in detail and why in detail


def test_a_local_volume_has_no_stage(node):
    receipt = node.receipt("mkdir new; echo a > new/a")
    assert (receipt["send_ms"], receipt["unsent"]) == (None, None)
    assert not (node.runtime / "stage").exists()
    assert stage_row(node) == ("passed", "jobs don't write behind: the volume is local")


def test_a_reload_turns_it_on_but_does_not_move_it(slow_node):
    node = slow_node
    node.configure(write_behind=False)
    node.exec("true", context="one")
    node.configure(write_behind=True, stage_dir=str(node.root / "elsewhere"))
    reloaded = node.json("reload")
    assert (reloaded["changed"], reloaded["needs_restart"]) == (["write_behind"], ["stage_dir"])
    node.exec("true", context="two")
    assert len(folders(node.runtime / "stage")) == 1 and not (node.root / "elsewhere").exists()


def test_the_stage_takes_at_most_half_of_its_filesystem(slow_node):
    small = slow_node.site.folder("small")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20M", "tmpfs", small], check=True)
    try:
        slow_node.configure(stage_dir=str(small / "stage"))
        assert "up to 10 MiB" in stage_row(slow_node)[1]
    finally:
        isolation.unmount(small)


def test_when_the_stages_disk_fills_the_job_goes_on_on_the_volume(slow_node):
    small, disk = slow_node.site.folder("small"), slow_node.slow.disk / "demo"
    isolation.mount("tmpfs", small, "tmpfs")

    def leave_inodes(count):
        status = os.statvfs(small)
        options = f"remount,nr_inodes={status.f_files - status.f_ffree + count}"
        subprocess.run(["mount", "-o", options, small], check=True)

    try:
        slow_node.configure(stage_dir=str(small / "stage"))
        job = Job(slow_node)
        for number, make in enumerate([": >made", "mkdir made", "ln -s old made", "ln old made",
                                       "sync old; mv old made"]):
            leave_inodes(10000)
            job(f"mkdir {number}; echo old >{number}/old")
            leave_inodes(0)
            assert job(f"(cd {number}; {make})") == ""
            assert os.path.lexists(disk / f"{number}/made"), make
        assert_sent(job.end())
        assert (disk / "4/made").read_text() == "old\n"
    finally:
        slow_node.stop()
        isolation.unmount(small)


@pytest.mark.parametrize("path", ["volume", "volume/a/b", "link/a"])
def test_a_stage_inside_the_volume_is_refused(node, path):
    (node.root / "link").symlink_to(node.volume)
    node.configure(stage_dir=str(node.root / path))
    assert "is inside the volume" in node.exec("true", status=125).stderr
    result, detail = stage_row(node)
    assert result == "failed" and "is inside the volume" in detail
    assert not (node.volume / "a").exists()


def test_no_job_sees_the_stage(slow_node):
    node, shown = slow_node, slow_node.site.folder("shown")
    (shown / "tool").touch()
    node.configure(stage_dir=str(shown / "stage"), sandbox={"paths": [str(shown)]})
    node.exec("true")
    (shown / "stage").chmod(0o755)  # as it is for the jobs of an ordinary user's daemon
    assert folders(shown / "stage")
    assert node.exec(f"cd {shown}; echo *; ls -A stage 2>/dev/null; true").stdout == "stage tool\n"
    assert "the stage's folder" in node.run("mount", "demo", shown / "stage", status=None).stderr


@pytest.mark.parametrize("spoil, why", [
    (lambda stage: stage.touch(), "Not a directory"),
    (lambda stage: (stage.mkdir(), stage.chmod(0o777)), "others can write"),
    (lambda stage: (stage.mkdir(), os.chown(stage, 1, 1)), "belongs to user 1"),
], ids=["a-file", "open", "foreign"])
def test_jobs_run_without_a_stage_that_is_unfit(slow_node, spoil, why):
    node, stage = slow_node, slow_node.root / "stage"
    spoil(stage)
    node.configure(stage_dir=str(stage))
    for context in ["one", "two"]:
        assert node.receipt("mkdir new; echo a > new/a", context=context)["send_ms"] is None
        assert (node.slow.disk / context / "new/a").read_text() == "a\n"
    [line] = [line for line in node.log().splitlines() if "don't write behind" in line]
    result, detail = stage_row(node)
    assert why in line and result == "warning" and why in detail


def test_a_removed_stage_is_made_anew_only_where_it_stays_hidden(slow_node):
    node, second = slow_node, slow_node.second()
    second.configure(stage_dir=str(node.root / "stage"))
    for one, stage in [(node, node.runtime / "stage"), (second, node.root / "stage")]:
        one.run("context", "list")
        shutil.rmtree(stage)
        one.exec("true", context=one.runtime.name)
    assert len(folders(node.runtime / "stage")) == 1
    assert not (node.root / "stage").exists() and "has been removed" in second.log()


def test_a_new_daemon_removes_only_what_nobody_uses(slow_node):
    node, stage = slow_node, slow_node.root / "stage"
    node.configure(stage_dir=str(stage))
    dead = node.second()
    dead.exec("true", context="dead")
    [left], servers = folders(stage), dead.view_servers()
    node.exec("true")
    [running] = set(folders(stage)) - {left}
    dead.kill()
    harness.wait_until(lambda: not any(map(harness.is_alive, servers)))
    starting, held, foreign = (stage / name for name in [f"{running.name}00", f"{left.name}00", "view-mine"])
    for folder in [starting, held, foreign, left / "full"]:
        folder.mkdir()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, lock := os.open(held, os.O_RDONLY))
        fcntl.flock(lock, fcntl.LOCK_SH)
        dead.run("context", "list")
        dead.stop()
    assert set(folders(stage)) == {running, starting, held, foreign}


def test_a_lasting_mounts_server_keeps_its_folder_until_the_unmount(slow_node):
    node, stage = slow_node, slow_node.runtime / "stage"
    node.exec("mkdir new; echo a > new/a")
    mounted, [folder] = node.mount(), folders(stage)
    node.kill()
    assert node.exec("cat new/a").stdout == "a\n" and folders(stage) == [folder]
    node.run("unmount", mounted.parent)
    node.stop()
    harness.wait_until(lambda: not folder.exists(), "the folder to go")


@pytest.mark.threads
def test_metrics_give_the_backlog_and_the_receipt_the_wait_for_it(slow_node):
    node, job = slow_node, Job(slow_node)
    job.hold_back()
    job("head -c 100000 /dev/zero > a; head -c 20000 /dev/zero > b")
    held = stage_metrics(node)
    assert [held[f"stage_{name}"] for name in ["backlog_bytes", "backlog_changes", "sent_bytes_total"]] == \
        [120000, 3, 0]
    assert held["stage_bytes"] >= 120000
    job.send("exit")
    node.slow.wait_for("mkdir", "/demo/new/held")
    assert node.show(job.id)["state"] == "working"
    node.slow.heal()
    receipt = job.end()
    assert_sent(receipt)
    assert receipt["send_ms"] > 0 and stage_metrics(node)["stage_sent_bytes_total"] == 120000
    assert_stage_is_empty(node)


class Meter:
    """The memory that the node's only view server counts in. A test can count in its place."""

    NAMES = re.findall(r"^\tMETER_(\w+)", (harness.SOURCE / "fs/view/common/meter.h").read_text(), re.M)[1:]

    def __init__(self, node):
        daemon = node.pid()
        [span] = re.findall(r"^(\S+) .*workfs-meter", harness.proc_read(daemon, "maps").decode(), re.M)
        with open(f"/proc/{daemon}/map_files/{span}", "r+b") as file:
            self.counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
        self.server = node.view_servers()[0]

    def add(self, **counts):
        for name, count in counts.items():
            self.counts[64 + self.NAMES.index(name.upper())] += count

    @contextlib.contextmanager
    def server_stopped(self):
        os.kill(self.server, signal.SIGSTOP)
        try:
            harness.wait_until(lambda: harness.proc_stat(self.server)[0] == b"T")
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.server, signal.SIGCONT)

    def send_for(self, seconds):
        end = time.monotonic() + seconds
        harness.wait_until(lambda: self.add(sent=1) or time.monotonic() > end)


def test_metrics_keep_a_dead_servers_counts_but_not_its_levels(node):
    node.exec("true")
    meter = Meter(node)
    meter.add(stage_bytes=9, backlog_bytes=8, backlog_changes=7, sent_bytes=6, fetched=5, fetched_used=4)
    counts = {"stage_sent_bytes_total": 6, "read_ahead_fetched_total": 5, "read_ahead_used_total": 4}
    levels = {"stage_bytes": 9, "stage_backlog_bytes": 8, "stage_backlog_changes": 7}
    assert stage_metrics(node) == {**counts, **levels}
    meter.add(backlog_bytes=-8)
    assert stage_metrics(node) == {**counts, **levels, "stage_backlog_bytes": 0}
    os.kill(meter.server, signal.SIGKILL)
    harness.wait_until(lambda: stage_metrics(node) == {**counts, **dict.fromkeys(levels, 0)})


def test_a_file_call_waits_while_the_view_sends(node):
    node.configure(lease_timeout_seconds=0.25)
    node.exec("echo a > a")
    meter = Meter(node)
    with meter.server_stopped():
        reader = node.popen("file", "read", "demo", "a")
        meter.send_for(1.2)
    assert reader.communicate(timeout=harness.PATIENCE_SECONDS) == (b"a\n", b"")
    with meter.server_stopped():
        assert "did not answer" in node.run("file", "read", "demo", "a", status=None).stderr


def test_a_stopping_daemon_lets_a_canceled_job_finish_sending(node):
    job = node.start("echo started; exec sleep 100")
    job.stdout.readline()
    meter = Meter(node)
    with meter.server_stopped():
        stopper = node.popen("stop")
        meter.send_for(6.5)  # end-view gives a canceled job 5 s
    assert stopper.wait(harness.PATIENCE_SECONDS) == 0
    assert [(job["state"], job["reason"]) for job in node.jobs()] == [("canceled", "the daemon was stopped")]
