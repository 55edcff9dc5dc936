"""Quotas, on real mounts of several view servers."""

import contextlib
import errno
import json
import mmap
import os
import random
import signal
import stat
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from view_server import CONTEXT_FILE, ViewServer

MIB = 1 << 20


@pytest.fixture
def launch(node):
    servers = []

    def make(volume=None, on=node, **fields):
        servers.append(ViewServer(on, f"view{len(servers)}", volume=volume))
        return servers[-1].start(**{"for_jobs": False, **fields})

    yield make
    for server in reversed(servers):
        server.close()


@pytest.fixture(params=["local", "network"])
def volume(request, launch):
    """A view of a view counts as network storage."""
    return launch().home if request.param == "network" else None


def state(view):
    return view.volume / ".workfs/contexts/demo"


def limit(view, size=0, inodes=0):
    (state(view) / "new").write_text(json.dumps({"version": 1, "bytes": size, "inodes": inodes}))
    (state(view) / "new").rename(state(view) / "limits.json")
    return view


def ledger(view):
    return struct.unpack_from("qq", (state(view) / "usage").read_bytes(), 32)


def count(folder):
    found, names = {}, 0
    for parent, folders, files in os.walk(folder):
        for name in {*folders, *files} - {".context.json"}:
            st = os.lstat(os.path.join(parent, name))
            found[st.st_ino] = 0 if stat.S_ISDIR(st.st_mode) else st.st_size
            names += 1
    return sum(found.values()), names


def why(call, *args):
    try:
        call(*args)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def fill(path, chunk=30011):
    """Appends until not one more byte fits."""
    with open(path, "ab", buffering=0) as file:
        while chunk:
            if (result := why(file.write, bytes(chunk))) != "ok":
                assert result == "EDQUOT"
                chunk = chunk // 16 or int(chunk > 1)


def test_a_lone_writer_fills_the_quota_to_the_byte(launch, volume):
    view = limit(launch(volume), MIB)
    (view.home / "kept").write_text("whole")
    fill(view.home / "big")
    assert count(view.raw) == (MIB, 2) and (view.raw / "kept").read_text() == "whole"
    wait_until(lambda: ledger(view) == (MIB, 2))
    shown = os.statvfs(view.home)
    assert (shown.f_blocks * shown.f_frsize, shown.f_bavail) == (MIB, 0)


def test_every_way_to_grow_is_charged(launch):
    view = limit(launch(), MIB)
    (view.home / "source").write_bytes(bytes(MIB - 10))
    with open(view.home / "f", "w+b", buffering=0) as file, open(view.home / "source") as source:
        fd = file.fileno()
        assert why(os.ftruncate, fd, 11) == why(os.pwrite, fd, b"x", 10) == "EDQUOT"
        assert why(os.posix_fallocate, fd, 0, 11) == why(os.symlink, "x" * 11, view.home / "s") == "EDQUOT"
        assert why(os.copy_file_range, source.fileno(), fd, 11) == "EDQUOT"
        assert why(os.ftruncate, fd, 2**63 - 1) == "EDQUOT"
        assert os.copy_file_range(source.fileno(), fd, MIB, MIB - 20) == 10
        with mmap.mmap(fd, 10) as memory:
            memory[:] = b"0123456789"
            memory.flush()
        assert why(os.setxattr, fd, "user.big", bytes(5000)) == "ENOSPC"
    assert subprocess.run(["fallocate", "-n", "-l", "9M", view.home / "f"], capture_output=True).returncode
    assert (view.raw / "f").read_bytes() == b"0123456789" and (view.raw / "f").stat().st_blocks < 100


def test_inodes_and_hard_links(launch):
    view = limit(launch(), MIB, 4)
    (view.home / "a").write_bytes(bytes(MIB))
    (view.home / "d").mkdir()
    os.mkfifo(view.home / "p")
    os.link(view.home / "a", view.home / "d/b")
    assert why((view.home / "x").touch) == why((view.home / "x").mkdir) == "EDQUOT"
    assert why(os.link, view.home / "a", view.home / "x") == "EDQUOT" and os.statvfs(view.home).f_files == 4
    (view.home / "a").unlink()
    os.link(view.home / "d/b", view.home / "c")
    assert why((view.home / "x").touch) == "EDQUOT"
    (view.home / "c").unlink()
    (view.home / "p").rename(view.home / "d/b")
    assert why((view.home / "x").write_bytes, bytes(MIB)) == "ok"


def test_links_that_an_older_version_did_not_count_are_found(launch):
    first = limit(launch(for_jobs=True), MIB, 3)
    first.job("touch a")
    for name in "bc":
        os.link(first.raw / "a", first.raw / name)
    assert ledger(first) == (0, 1)
    view = launch(for_jobs=True)
    assert view.job("ln a d 2>&1 | grep -c quota")[0].strip() == "1" and ledger(view) == (0, 3)


def test_over_the_limit_a_job_can_still_tidy_up(launch):
    view = launch(for_jobs=True)
    view.job("head -c 9000 /dev/zero | tee a b > c")
    limit(view, 10, 1)
    output = view.job("echo x 1<> a; mv a z; truncate -s 4 b; rm c; echo >> b")[0]
    assert output.count("\n") == 0 and "quota exceeded" in output
    assert ledger(view) == count(view.raw) == (9004, 2)
    limit(view, MIB)
    assert view.job("echo >> b")[0] == ""


@pytest.mark.parametrize("deleter", ["same view", "other view", "direct"])
def test_a_deleted_file_counts_until_it_is_closed(launch, deleter):
    holder, other = limit(launch(), MIB), launch()
    with open(holder.home / "f", "wb", buffering=0) as file:
        file.write(bytes(MIB // 2))
        ({"same view": holder.home, "other view": other.home, "direct": holder.raw}[deleter] / "f").unlink()
        file.write(bytes(MIB // 4))
        assert why((other.home / "g").write_bytes, bytes(MIB)) == "EDQUOT"
        fill(other.home / "g")
        assert count(holder.raw)[0] == MIB // 4
    wait_until(lambda: ledger(holder) == (MIB // 4, 1))


@pytest.mark.threads
def test_writers_on_several_mounts_share_the_limit(launch, volume):
    views = [limit(launch(volume), 8 * MIB) for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(fill, [view.home / name for i, view in enumerate(views) for name in ("all", str(i))]))
    assert count(views[0].raw)[0] <= 8 * MIB
    fill(views[0].home / "0")
    assert count(views[0].raw)[0] == 8 * MIB


def test_a_killed_views_slice_is_reclaimed(launch):
    dead, view = limit(launch(), MIB), launch()
    (dead.home / "f").write_bytes(bytes(1000))
    dead.process.kill()
    dead.process.wait()
    subprocess.run(["umount", "-l", dead.mount], check=True)
    fill(view.home / "g")
    assert count(view.raw) == (MIB, 2)


def test_jobs_notice_direct_writers(launch):
    view = limit(launch(for_jobs=True), MIB)
    view.job("ls; touch first")
    (view.raw / "direct").write_bytes(bytes(MIB))
    assert view.job("df -B1 --output=size,avail . | tail -1")[0].split() == [str(MIB), "0"]
    assert "quota exceeded" in view.job("echo > f")[0]
    (view.raw / "direct").unlink()
    assert view.job("echo > f")[0] == "" and ledger(view) == (1, 2)


def test_growth_that_no_watch_reports_is_found_by_a_later_job(launch, node):
    view = limit(launch(for_jobs=True), MIB)
    outside = node.volume / "outside"
    outside.touch()
    os.link(outside, view.raw / "linked")
    view.job("touch first")
    view.job("touch second")
    outside.write_bytes(bytes(MIB))
    wait_until(lambda: "quota exceeded" in view.job("echo > f")[0], "the growth to be counted")


def test_git_state_and_writable_routes_count_once(launch, node):
    for name, size in ((".workfs/contexts/demo/git/r", 1), ("extra", 10), ("fixed", 100)):
        (node.volume / name).mkdir(parents=True)
        (node.volume / name / "f").write_bytes(bytes(size))
    folders = {"g": ".workfs/contexts/demo/git/r", "x": "extra", "again": "extra", "ro": "fixed"}
    view = launch(for_jobs=True, routes=[CONTEXT_FILE] + [
        {"path": path, "kind": "folder", "source": source, "read_only": path == "ro"}
        for path, source in folders.items()])
    assert view.job("echo >> ../x/f; echo >> ../g/f")[0] == "" and ledger(view) == (13, 3)


def test_a_full_volume(launch, node):
    folder = node.site.folder("small")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=True)
    try:
        view = limit(launch(folder, for_jobs=True), 100 * MIB)
        assert "No space left" in view.job("head -c 2M /dev/zero > big")[0]
        assert ledger(view) == count(view.raw) and os.statvfs(view.home).f_bavail == 0
        assert view.job("rm big")[0] == "" and ledger(view) == (0, 0)
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


def random_change(rng, home):
    one, other = (home / rng.choice(["", "d", "e", "d/e"]) / rng.choice("abcde") for _ in range(2))

    def write(flags):
        fd = os.open(one, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | flags, 0o644)
        with contextlib.closing(open(fd, "wb", buffering=0)):
            if rng.random() < 0.1:
                one.unlink()
            os.pwrite(fd, bytes(rng.randrange(40000)), rng.randrange(40000))

    with contextlib.suppress(OSError):
        rng.choice([
            lambda: write(0), lambda: write(os.O_APPEND), lambda: write(os.O_TRUNC), one.unlink, one.rmdir,
            lambda: os.truncate(one, rng.randrange(80000)), lambda: one.rename(other), one.parent.mkdir,
            lambda: os.link(one, other, follow_symlinks=False), lambda: one.symlink_to("no/where"),
        ])()


def test_the_ledger_follows_random_changes_exactly(launch):
    view, rng = limit(launch(for_jobs=True), 300000, 12), random.Random(1)
    for _ in range(30):
        view.ask("begin", job=1)
        for _ in range(40):
            random_change(rng, view.home)
        view.ask("end", job=1)
        size, inodes = count(view.raw)
        assert ledger(view) == (size, inodes) and size <= 300000 and inodes <= 12


@pytest.mark.threads
def test_random_changes_through_several_views_never_pass_the_limit(launch):
    views = [limit(launch(), 400000) for _ in range(2)]

    def churn(seed):
        rng = random.Random(seed)
        for _ in range(60):
            random_change(rng, views[seed % 2].home)

    for start in range(0, 16, 4):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(churn, range(start, start + 4)))
        assert count(views[0].raw)[0] <= 400000
    wait_until(lambda: ledger(views[0]) == count(views[0].raw))


def test_two_nodes_share_a_limit_that_changes_while_mounted(node):
    node.run("context", "create", "demo", "--quota", str(8 * MIB))
    homes = [node.mount(), node.second().mount(name="second")]
    (homes[0] / "a").write_bytes(b"x")
    node.run("context", "set", "demo", "--quota", str(MIB))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, [homes[0] / "a", homes[1] / "b"]))
    fill(homes[0] / "a")
    assert count(node.volume / "demo")[0] == MIB
    metadata = node.volume / "demo/.context.json"
    wait_until(lambda: json.loads(metadata.read_text())["disk_usage_bytes"] == MIB)


def test_a_job_reads_the_usage_that_the_last_one_left(node):
    for size in (1000, 70, 0):
        node.exec(f"cat .context.json; head -c {size} /dev/zero > /tmp/f")
        assert json.loads(node.exec("cat .context.json").stdout)["disk_usage_bytes"] == size


def test_an_idle_view_does_not_wake(launch):
    view = limit(launch(), MIB)
    (view.home / "f").write_text("x")

    def switches():
        tasks = os.listdir(f"/proc/{view.process.pid}/task")
        return [view.proc_number(f"task/{task}/status", "voluntary_ctxt_switches") for task in tasks]

    def sleeps():
        before = switches()
        time.sleep(0.8)  # longer than the longest interval between reports
        return switches() == before

    wait_until(sleeps)


def test_a_large_tree_is_counted_in_the_background_and_before_a_refusal(launch, node):
    folder, files = node.site.folder("large"), 51000
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
    try:
        (folder / "demo").mkdir()
        for name in range(files):
            os.mknod(f"{folder}/demo/{name}")
        first = limit(launch(folder, for_jobs=True), MIB)
        # A count that reached this folder would wait there.
        hung = launch()
        (first.raw / "far/hung").mkdir(parents=True)
        subprocess.run(["mount", "--bind", hung.home, first.raw / "far/hung"], check=True)
        hung.process.send_signal(signal.SIGSTOP)
        try:
            assert first.job("true")[0] == ""
        finally:
            hung.process.send_signal(signal.SIGCONT)
        files += count(first.raw / "far")[1] + 1
        wait_until(lambda: ledger(first) == (0, files))
        os.truncate(first.raw / "0", MIB)
        view = launch(folder, for_jobs=True)
        view.job("true")
        wait_until(lambda: ledger(view) == (MIB, files))
        (view.raw / "0").unlink()
        assert view.job("echo > f")[0] == "" and ledger(view) == (1, files)
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


def test_df_credits_a_deletion_while_another_view_has_a_file_open(launch):
    holder, view = limit(launch(), MIB), launch(for_jobs=True)
    (holder.raw / "kept").touch()
    with open(holder.home / "kept"):
        assert view.job("head -c 512K /dev/zero >f; rm f; stat -f -c %a .")[0].strip() == str(MIB // 4096)
