"""workfs gc and the daemon's timer: what is packed, what stays, and how long receipts are kept."""

import fcntl
import json
import os
import signal
import time
from datetime import datetime

import pytest

from gitkit import PRELUDE, add_base, add_worktree, git, job
from harness import PROGRAMS, is_alive, wait_until
from jobs import hold, release, start_sleeper
from packkit import age, archive_of, gc, pack


def snapshot(node):
    return {path: path.stat().st_mtime_ns for path in node.volume.rglob("*")}


def serve_with_wrong_clock(node, days, **env):
    node.popen("serve", env={"LD_PRELOAD": str(PROGRAMS.parent / "tests/wrong-clock.so"),
                             "WRONG_CLOCK_DAYS": str(days), **env,
                             "ASAN_OPTIONS": node.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"})
    wait_until(node.pid, "the daemon")


def test_only_expired_contexts_are_packed_and_the_rest_is_untouched(node):
    age(node, "old")
    age(node, "half", days=0.6, zone=12, ttl_days=0.5)
    age(node, "young", days=0.4, zone=-12, ttl_days=0.5)
    age(node, "forever", ttl_days=0)
    age(node, "vague", last_accessed_at="02/03/2020")
    age(node, "copy", context_id="old")
    (node.volume / "plain").mkdir()
    (node.volume / "link").symlink_to("young")
    node.run("context", "list")
    wait_until((node.volume / ".workfs/clock.json").exists, "the clock's record")
    before = snapshot(node)
    kept = {"young": "recent", "forever": "never_expires", "vague": "unreadable", "copy": "not_a_context",
            "plain": "not_a_context", "link": "not_a_context"}

    assert gc(node, "--dry-run") == {**kept, "old": "expired", "half": "expired"}
    assert "would pack old: unused for 8.00 days, with a TTL of 7\n" in node.run("gc", "--dry-run").stdout
    assert snapshot(node) == before
    assert node.run("gc").stdout.endswith("2 packed, 0 removed, 6 kept\n")
    (node.volume / ".workfs/trash/left@1").mkdir()
    assert gc(node) == {**kept, "old": "packed", "half": "packed"}
    assert all(before[path] == when for path, when in snapshot(node).items() if ".workfs" not in str(path))
    assert not [*node.volume.glob(".workfs/trash/*")]


def test_a_folder_that_was_there_expires_only_with_a_ttl_of_its_own(node):
    node.configure(ttl_days=9)
    node.run("context", "create", "made")
    for name in "adopted", "given":
        (node.volume / name).mkdir()
        node.exec("ls", context=name)
    node.run("context", "set", "given", "--ttl-days", "3")
    for name in "made", "adopted", "given":
        age(node, name, days=10)
    age(node, "null", ttl_days=None)
    assert gc(node) == {"made": "expired", "given": "expired", "adopted": "never_expires",
                        "null": "never_expires"}


def test_only_purge_days_deletes(node):
    for name in "ancient", "lately", "wanted":
        node.exec("touch data/work", context=name)
    pack(node, "ancient", "lately", "wanted")
    for name in "ancient", "wanted":
        os.utime(archive_of(node, name), (0, 0))
    (node.volume / "wanted").mkdir()
    assert set(gc(node).values()) == {"packed"}

    node.stop()
    node.configure(purge_days=30)
    assert gc(node, "--dry-run") == gc(node) == {"ancient": "purged", "lately": "packed", "wanted": "packed"}
    assert not (node.volume / ".workfs/contexts/ancient").exists()
    for name in "lately", "wanted":
        node.exec("test -e data/work", context=name)


@pytest.mark.parametrize("days", [40, -40])
def test_ages_follow_the_volumes_clock(node, days):
    first = node.receipt("echo ran >>data/runs", "--key", "k")
    age(node, "old")
    node.stop()
    serve_with_wrong_clock(node, days)
    assert gc(node) == {"demo": "recent", "old": "expired"}
    for _ in range(3):
        later = node.receipt("true", context="demo")
    assert abs(datetime.fromisoformat(later["submitted_at"]).timestamp() - time.time()) < 3600
    assert node.receipt("echo ran >>data/runs", "--key", "k")["id"] == first["id"]
    assert (node.volume / "demo/data/runs").read_text() == "ran\n"
    node.run("file", "write", "demo", "data/note", input="text")
    assert abs((node.volume / "demo/data/note").stat().st_mtime - time.time()) < 3600


@pytest.mark.parametrize("days", [40, -40])
def test_a_wrong_clock_that_dates_the_files_too_loses_nothing(node, days):
    def work():
        node.exec("touch data/work", context="packed")
        age(node, "packed", days=60)
        assert gc(node)["packed"] == "expired"
        os.utime(archive_of(node, "packed"), (time.time() + min(days, 0) * 86400,) * 2)
        first = node.receipt("echo ran >>data/runs", "--key", "k")
        node.stop()
        return first

    node.configure(purge_days=30)
    if days < 0:
        serve_with_wrong_clock(node, days, WRONG_FILE_TIMES="1")
    first = work()
    if days > 0:
        serve_with_wrong_clock(node, days, WRONG_FILE_TIMES="1")
    assert gc(node) == {"demo": "recent", "packed": "packed"}
    assert "the clock has leapt" in node.run("gc", "--dry-run").stdout
    for _ in range(3):
        node.exec("true")
    assert node.receipt("echo ran >>data/runs", "--key", "k")["id"] == first["id"]
    node.exec("test -e data/work", context="packed")


def test_a_daemon_serves_while_the_clocks_record_stalls(node):
    node.exec("true")
    node.stop()
    # Whoever opens a file that has a lease waits for its holder.
    previous = signal.signal(signal.SIGIO, signal.SIG_IGN)
    try:
        with open(node.volume / ".workfs/clock.lock") as stalled:
            fcntl.fcntl(stalled, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            assert node.exec("echo ran").stdout == "ran\n"
            wait_until(lambda: fcntl.fcntl(stalled, fcntl.F_GETLEASE) == fcntl.F_UNLCK, "the daemon's open")
    finally:
        signal.signal(signal.SIGIO, previous)


@pytest.mark.parametrize("remote", [False, True], ids=["here", "elsewhere"])
def test_a_context_in_use_stays_and_an_idle_one_is_packed(node, remote):
    collector = node.second() if remote else node
    client = hold(node, "--key", "k")
    age(node)
    assert gc(collector, "--dry-run") == gc(collector) == {"demo": "in_use"}
    release(client)

    node.mount("--read-only")
    age(node)
    assert gc(collector, "--dry-run") == gc(collector) == {"demo": "in_use"}
    node.run("unmount", node.root / "mount")
    assert gc(collector) == {"demo": "recent"}

    first = node.receipt("echo $RANDOM", "--key", "again")
    age(node)
    assert gc(collector, "--dry-run") == gc(collector) == {"demo": "expired"}
    assert node.receipt("echo $RANDOM", "--key", "again")["id"] == first["id"]


def test_settings_and_a_lasting_mount_are_a_use_and_looking_is_not(node):
    for command, why in [("create", "recent"), ("set", "recent"), ("show", "expired")]:
        age(node)
        node.run("context", command, "demo", *["--inodes", "99"] * (command == "set"))
        assert gc(node, "--dry-run") == {"demo": why}
    age(node, ttl_days=0.001)
    node.mount()
    age(node, ttl_days=0.001)
    wait_until(lambda: gc(node, "--dry-run") == {"demo": "recent"}, "the mount to record its use")


def test_a_reserved_context_stays_until_it_is_recovered(node):
    other = node.second()
    other.spawn(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", other.program, "serve"])
    wait_until(other.pid, "the second daemon")
    start_sleeper(node)
    node.kill()
    age(node)
    assert gc(other, "--dry-run") == gc(other) == {"demo": "reserved"}
    other.run("context", "recover", "demo")
    assert gc(other) == {"demo": "recent"}


def test_damaged_receipts_keep_their_context_and_fail_the_command(node):
    node.exec("true")
    node.stop()
    (node.volume / ".workfs/contexts/demo/receipts.db").write_text("damaged")
    age(node)
    age(node, "next")
    assert gc(node, status=1) == {"demo": "failed", "next": "expired"}


def test_a_context_with_a_mount_inside_stays_and_fails_the_command(node):
    age(node)
    (node.volume / "demo/mounted").mkdir()
    (node.site.folder("outside") / "kept").touch()
    script = 'mount --bind outside volume/demo/mounted; "$0" gc --json; echo $? >&2; "$0" stop >&2'
    out, err = node.spawn(["unshare", "--mount", "bash", "-c", script, node.program]).communicate()
    report = json.loads(out)
    assert b"\n1\n" in err and "is a mount point" in report["errors"][0]
    assert not report["packed"] and (node.volume / "demo/mounted").is_dir()
    assert (node.root / "outside/kept").exists()


def test_commits_are_published_or_the_context_stays(node):
    base = add_base(node)
    add_worktree(node)
    git(node, base, "update-ref", "refs/workfs/contexts/demo/heads/feat", "HEAD")
    job(node, "save a 1")
    head = git(node, base, "rev-parse", "workfs/demo")
    node.exec(PRELUDE + "git switch -qc feat/x && save a 2")
    age(node)
    assert gc(node) == gc(node, "--dry-run") == {"demo": "unpublished"}
    git(node, base, "update-ref", "-d", "refs/workfs/contexts/demo/heads/feat")
    assert gc(node) == {"demo": "expired"}
    assert git(node, base, "rev-parse", "workfs/demo") == head
    assert git(node, base, "rev-parse", "refs/workfs/contexts/demo/heads/feat/x^") == head


@pytest.mark.parametrize("locked", [False, True], ids=["in-turn", "past-a-stuck-lock"])
def test_nodes_collect_at_once_while_jobs_race_them(node, locked):
    node.configure(lease_timeout_seconds=1 if locked else 30)
    nodes = [node, node.second(), node.second()]
    for each in nodes:
        each.run("context", "list")
    names = [f"c{i:02}" for i in range(12)]
    for name in names:
        age(node, name)
        (node.volume / name / "old").touch()
    with open(node.volume / ".workfs/gc.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if locked else fcntl.LOCK_UN)
        collectors = [each.popen("gc", "--json") for each in nodes]
        users = {name: node.start("ls old; touch new", context=name) for name in names[::3]}
        reports = [json.loads(client.communicate()[0]) for client in collectors]
    packed = [entry["context_id"] for report in reports for entry in report["packed"]]
    assert [report["errors"] for report in reports] == [[]] * 3
    assert len(packed) == len(set(packed))
    for name, client in users.items():
        out, err = client.communicate()
        assert (client.returncode, out) == (0, b"old\n"), err
        assert (node.volume / name / "new").exists()
    gc(node)
    assert not any((node.volume / name).exists() for name in names if name not in users)


def test_the_timer_collects_and_lets_an_idle_daemon_go(node):
    node.configure(gc_interval_seconds=0.02, daemon_idle_seconds=0.6)
    node.run("context", "list")
    daemon = node.pid()
    for name in "first", "second":
        age(node, name)
        wait_until(lambda: not (node.volume / name).exists(), "the timer")
    wait_until(lambda: not is_alive(daemon), "the daemon to leave")


@pytest.mark.parametrize("interval", [0, 3600])
def test_a_short_lived_daemon_collects_unless_told_never_to(node, interval):
    node.configure(gc_interval_seconds=interval, daemon_idle_seconds=0.6)
    age(node)
    node.run("context", "list")
    wait_until(lambda: not node.site.watch(), "the daemon to leave")
    assert (node.volume / "demo").exists() == (interval == 0)


def test_stop_ends_a_run_that_waits_for_a_frozen_node(node):
    other = node.second()
    other.configure(lease_timeout_seconds=3600)
    node.exec("true")
    age(node)
    daemon = node.pid()
    os.kill(daemon, signal.SIGSTOP)
    try:
        client = other.popen("gc")
        wait_until(lambda: list(node.volume.glob(".workfs/mail/*")), "the request for the lease")
        other.stop()
        assert b"kept demo" in client.communicate()[0]
    finally:
        os.kill(daemon, signal.SIGCONT)


def test_the_end_of_a_job_and_worktree_commands_are_a_use(node):
    client = hold(node)
    age(node)
    release(client)
    assert gc(node) == {"demo": "recent"}
    add_base(node)
    add_worktree(node)
    name = next((node.volume / "demo/repos").iterdir()).name
    for command in ["sync", "demo", name], ["list", "demo"], ["remove", "demo", name]:
        age(node)
        node.run("worktree", *command)
        assert gc(node) == {"demo": "recent"}


def test_old_output_and_then_old_receipts_go(node):
    node.configure(receipt_max_count=2, receipt_max_output_bytes=2500)
    first, *_ = [node.receipt("printf %1000s", "--key", key) for key in "abcd"]
    wait_until(lambda: [job["truncated"] for job in node.jobs()] == [True, True, False, False], "pruning")
    again = node.receipt("printf %1000s", "--key", "a")
    assert (again["id"], again["stdout"], again["stdout_gap"]) == \
        (first["id"], "", {"offset": 0, "bytes": 1000})
    assert "lacks 1000 bytes" in node.run("job", "logs", "demo", first["id"]).stderr

    node.stop()
    node.configure(receipt_min_seconds=1)
    wait_until(lambda: node.exec("true") and not any(job["key"] for job in node.jobs()), "the keys to go")
    assert node.receipt("true", "--key", "a")["id"] != first["id"]


def test_delete_guards_unpublished_commits_without_receipts(node):
    base = add_base(node)
    add_worktree(node)
    git(node, base, "update-ref", "refs/workfs/contexts/demo/heads/feat", "HEAD")
    node.exec(PRELUDE + "git switch -qc feat/x && save a 2")
    node.stop()
    (node.volume / ".workfs/contexts/demo/receipts.db").write_text("damaged")
    assert "can't be published" in node.run("context", "delete", "demo", status=1).stderr
    git(node, base, "update-ref", "-d", "refs/workfs/contexts/demo/heads/feat")
    node.run("context", "delete", "demo")
    assert git(node, base, "show", "refs/workfs/contexts/demo/heads/feat/x:a") == "2"
