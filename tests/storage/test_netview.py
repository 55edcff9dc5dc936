"""The view on one client of real network storage, beside a direct writer on the other."""

import contextlib
import errno
import fcntl
import os
import shutil
from pathlib import Path

import pytest

import clients
import harness
from pods import link_down
from view_server import CONTEXT_FILE, ViewServer

BASE = {"path": "base", "kind": "folder", "source": "repos/deep/base", "read_only": True}
SOURCES = [{"name": "repos", "read_only": True}]


@contextlib.contextmanager
def serving(nodes, **fields):
    """A view on the first client. there is the context's folder on the second. The test is its only job."""
    view = ViewServer(nodes[0], "view")
    view.there = nodes[1].volume / "demo"
    try:
        yield view.start(**fields)
    finally:
        view.close()


@pytest.fixture
def view(nodes):
    with serving(nodes, routes=[CONTEXT_FILE, BASE], sources=SOURCES) as server:
        server.ask("begin", job="job")
        yield server


def next_job(view, alone=False):
    changes = view.ask("end", job="job")["changes"]
    view.ask("begin", job="job", alone=alone)
    return changes


def set_aside(view):
    return list(view.volume.glob(".workfs/contexts/demo/removed/*"))


def remove_open_files(view):
    home = view.home
    for folder in "a", "b", "c":
        (home / folder).mkdir()
    for name in "a/f", "b/f", "c/f", "new":
        (home / name).write_text(name)
    os.link(home / "a/f", home / "link")
    with open(home / "a/f") as one, open(home / "a/f"), open(home / "b/f") as two:
        (home / "a/f").unlink()
        assert (home / "link").stat().st_nlink == 1
        (home / "link").unlink()
        (home / "new").rename(home / "b/f")
        assert (os.listdir(home / "a"), os.listdir(home / "b")) == ([], ["f"])
        (home / "b/f").unlink()
        (home / "a").chmod(0o555)
        (home / "a").rmdir()
        (home / "c").rename(home / "b")
        assert [(file.read(), os.fstat(file.fileno()).st_nlink) for file in (one, two)] == \
            [("a/f", 0), ("b/f", 0)]
    assert next_job(view)["created"] == ["b", "b/f"]
    assert (os.listdir(view.there), os.listdir(view.there / "b")) == (["b"], ["f"])
    harness.wait_until(lambda: next_job(view) and not set_aside(view), "the sweep")


def test_open_files_can_be_removed_with_their_folders(view):
    remove_open_files(view)


@pytest.mark.only("nfs")
@pytest.mark.parametrize("client", ["raw", "there"])
def test_anothers_leftover_neither_shows_nor_keeps_a_folder(view, client):
    folder = getattr(view, client) / "d"
    folder.mkdir()
    (folder / "f").write_text("data")
    with open(folder / "f") as file:
        (folder / "f").unlink()
        [name] = os.listdir(folder)
        next_job(view)
        assert not os.listdir(view.home / "d") and not (view.home / "d" / name).exists()
        (view.home / "d").rmdir()
        assert file.read() == "data"
    harness.wait_until(lambda: next_job(view) and not set_aside(view), "the sweep")


@pytest.mark.only("nfs")
def test_closed_files_leave_nothing(view):
    (view.home / "d").mkdir()
    for _ in range(10):
        (view.home / "d/f").write_text("data")
        assert (view.home / "d/f").read_text() == "data"
        (view.home / "d/f").unlink()
        assert not os.listdir(view.there / "d")


@pytest.mark.only("nfs")
def test_a_removed_file_counts_until_it_is_closed(nodes):
    nodes[0].run("context", "create", "demo", "--quota", "100K")
    with serving(nodes) as view:
        view.ask("begin", job="job")
        (view.home / "d").mkdir()
        (view.home / "d/f").write_bytes(bytes(60_000))
        with open(view.home / "d/f"):
            shutil.rmtree(view.home / "d")
            next_job(view)
            with pytest.raises(OSError, match="quota"):
                (view.home / "g").write_bytes(bytes(60_000))
        harness.wait_until(lambda: next_job(view) and not set_aside(view), "the sweep")
        (view.home / "g").write_bytes(bytes(60_000))


@pytest.mark.parametrize("for_jobs", [True, False], ids=["jobs", "mount"])
def test_a_direct_writers_changes_show(nodes, for_jobs):
    def read(name):
        with contextlib.suppress(FileNotFoundError):
            return (view.home / name).read_text()

    with serving(nodes, for_jobs=for_jobs, routes=[BASE], sources=SOURCES) as view:
        there, base = view.there, view.there.parent / BASE["source"]
        (there / "d").mkdir()
        base.parent.mkdir(parents=True)
        if for_jobs:
            view.ask("begin", job="job")
        assert (read("d/f"), read("../base/f")) == (None, None)
        steps = [lambda: base.mkdir(),
                 lambda: None,
                 lambda: [(folder / "f").unlink() for folder in (there / "d", base)],
                 lambda: [(folder.rename(f"{folder}.old"), folder.mkdir()) for folder in (there / "d", base)],
                 lambda: [(shutil.rmtree(folder), folder.mkdir()) for folder in (there / "d", base)]]
        for number, step in enumerate(steps):
            step()
            for folder in there / "d", base:
                (folder / "f").write_text(str(number))
                os.utime(folder / "f", (1, 1))
            if for_jobs:
                next_job(view)
            assert (read("d/f"), read("../base/f")) == (str(number), str(number))
            assert os.listdir(view.home / "d") == ["f"]


def test_a_view_polls_for_the_quotas_lock(view):
    """A kill during the storage's own wait can leave that lock taken, and so hang every node's writers."""
    def is_pausing():
        return any(b"nanosleep" in harness.proc_read(task, "wchan")
                   for task in os.listdir(f"/proc/{view.process.pid}/task"))

    (view.home / "first").touch()
    next_job(view)
    with open(view.there.parent / ".workfs/contexts/demo/usage", "r+") as usage:
        fcntl.lockf(usage, fcntl.LOCK_EX, 1)
        writer = view.spawn(["touch", "second"])
        harness.wait_until(is_pausing, "the view to pause between tries")
        assert writer.poll() is None
    assert writer.wait(harness.PATIENCE_SECONDS) == 0


@pytest.mark.only("nfs")
def test_a_mount_can_be_written_after_its_client_was_cut_off_and_lost_its_locks(nodes):
    def has_expired():
        with contextlib.suppress(BlockingIOError):
            return fcntl.lockf(usage, fcntl.LOCK_EX | fcntl.LOCK_NB) is None

    with serving(nodes, for_jobs=False) as view:
        (view.home / "before").write_text("before")
        with link_down(nodes[0]), open(nodes[1].volume / ".workfs/contexts/demo/usage", "r+") as usage:
            harness.wait_until(has_expired, "the server to free the view's locks")
        (view.home / "after").write_bytes(bytes(8 << 20))
        assert (view.there / "after").stat().st_size == 8 << 20


def test_what_is_replaced_during_a_job_is_found_by_its_path(view):
    (view.home / "d").mkdir()
    for use in Path.read_text, Path.touch, Path.unlink, lambda file: file.with_name("g").mkdir():
        (view.home / "d/f").write_text("old")
        shutil.rmtree(view.there / "d")
        (view.there / "d").mkdir()
        (view.there / "d/f").write_text("new")
        assert use(view.home / "d/f") in (None, "new")
        next_job(view)
    assert sorted(os.listdir(view.there / "d")) == ["f", "g"]


def test_a_reused_inode_number_is_another_file(view):
    (view.home / "f").write_text("old")
    next_job(view)
    (view.home / "f").stat()
    (view.there / "f").unlink()
    (view.there / "g").write_text("keep")
    assert "g" in os.listdir(view.home) and (view.home / "g").stat().st_size == 4
    (view.home / "f").write_text("new")
    # The other client takes f for missing until it lists the folder.
    assert sorted(os.listdir(view.there)) == ["f", "g"]
    assert [(view.there / name).read_text() for name in "fg"] == ["new", "keep"]


def lock_read_only(view):
    (view.home / "lock").touch(0o444)
    with open(view.home / "lock") as file, open(view.there / "lock") as other:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_UN)
        fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
    assert (view.there / "lock").stat().st_mode & 0o777 == 0o444


def test_an_exclusive_flock_on_a_read_only_descriptor_excludes(view):
    lock_read_only(view)


def test_appends_follow_those_of_the_other_client(view):
    with open(view.home / "log", "ab", buffering=0) as file:
        for _ in range(3):
            file.write(b"a")
            os.fsync(file.fileno())
            with open(view.there / "log", "ab") as other:
                other.write(b"b")
    assert (view.there / "log").read_text() == "ababab"


def test_what_the_storage_lacks_fails_as_tools_expect(view, storage):
    rename, xattr, punch, listed = view.python("""
libc = ctypes.CDLL(None, use_errno=True)
def call(function, *args): return errno.errorcode[ctypes.get_errno()] if function(*args) else "ok"
fd = os.open("f", os.O_RDWR | os.O_CREAT); os.posix_fallocate(fd, 0, 9000)
assert os.stat("f").st_size == 9000
print(call(libc.renameat2, -100, b"f", -100, b"g", 1), why(os.setxattr, "f", "user.a", b"1"),
      call(libc.fallocate, fd, 3, ctypes.c_long(0), ctypes.c_long(9)), len(os.listxattr("f")))""").split()
    lacking = errno.errorcode[errno.EOPNOTSUPP]
    assert (rename, xattr, punch, listed) == \
        (("EINVAL", lacking, lacking, "0") if storage == "nfs" else ("EINVAL", "ok", "ok", "1"))
    assert view.sh("cp -a f g && mv -n g h && cmp f h && echo same") == "same"


@pytest.mark.only("nfs")
def test_a_root_squashed_export_works():
    with clients.two_nodes(squashed=True) as nodes, serving(nodes) as view:
        view.ask("begin", job="job")
        remove_open_files(view)
        lock_read_only(view)
        assert view.sh("umask 777; echo a >f; chown $(id -u):$(id -g) f; touch -d @5 f; chmod 400 f; cat f; "
                       "mkdir d; rmdir d; stat -c %Y f") == "a\n5"
        assert (view.there / "f").stat().st_uid not in (0, view.uid)


def calls(view, kind=""):
    """How many requests, of all kinds or one, the view's NFS client has sent."""
    mount = Path("/proc/self/mountstats").read_text().split(f" on {view.volume.parent} ")[1]
    lines = mount.split("\ndevice ")[0].split("per-op statistics")[1].strip().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.strip().startswith(kind))


@pytest.mark.only("nfs")
def test_making_a_file_asks_only_about_its_folder(view):
    next_job(view, alone=True)
    view.sh("touch first")
    before = calls(view, "GETATTR"), calls(view, "LOOKUP:")
    view.sh("mkdir t; for f in $(seq 60); do echo x >t/$f; done")
    # One for each file. The rest are the quota's, whose number grows with the time taken.
    assert calls(view, "GETATTR") - before[0] < 60 * 3
    assert calls(view, "LOOKUP:") - before[1] < 30
    assert len(os.listdir(view.there / "t")) == 60


@pytest.mark.only("nfs")
def test_a_warm_job_that_is_alone_asks_next_to_nothing(view):
    def cost(alone):
        next_job(view, alone)
        before = calls(view)
        assert view.sh("test -e t/none || grep -r x t | wc -l") == "60"
        return calls(view) - before

    view.sh("for d in $(seq 6); do mkdir -p t/$d; for f in $(seq 10); do echo x >t/$d/$f; done; done")
    assert cost(alone=False) > 120
    harness.wait_until(lambda: cost(alone=True) < 10, "a cheap job", 20)


def test_exclusive_caches_are_dropped_after_another_node_has_had_the_context():
    look = "cat d/f d/new 2>/dev/null; ls d"
    with clients.two_nodes(sharing="exclusive") as (a, b):
        a.exec(f"mkdir d; echo old >d/f; touch d/gone; {look}")
        assert a.exec(look).stdout.split() == ["old", "f", "gone"]
        b.exec("touch -r d/f t; echo now >d/f; touch -r t d/f; echo here >d/new; rm d/gone")
        assert a.exec(look).stdout.split() == ["now", "here", "f", "new"]
