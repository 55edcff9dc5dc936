"""Jobs, file tools and mounts of one context, on both clients at once."""

import contextlib
import os
import sqlite3
import subprocess

import pytest

from clients import AS_JOBS
from harness import wait_until
from jobs import hold, release

WATCHER = """/usr/bin/python3 -ISuc '
import ctypes, os
libc = ctypes.CDLL(None)
fd = libc.inotify_init()
libc.inotify_add_watch(fd, b"data", 0x88)  # IN_CLOSE_WRITE | IN_MOVED_TO
print(open("data/w").read())
for _ in range(2):
    print(os.read(fd, 4096)[16:].split(bytes(1))[0].decode(), open("data/w").read())'"""

# An empty line closes the database, and any other adds a row.
INSERTER = """/usr/bin/python3 -ISuc '
import sys, _sqlite3 as sqlite3
db = None
for line in sys.stdin:
    try:
        db = db or sqlite3.connect("data/db", timeout=0, isolation_level=None)
        if line.strip():
            db.execute("insert into t values (1)")
            print(db.execute("select count(*) from t").fetchone()[0])
        else:
            db = db.close()
            print("closed")
    except sqlite3.Error as error:
        print(error)'"""
LOCKED = "database is locked"


def test_a_running_job_hears_of_an_edit_from_either_node(running_nodes, context):
    a, b = running_nodes
    b.run("file", "write", context, "data/w", input="old")
    job = a.start(WATCHER, context=context, bufsize=0)
    assert job.stdout.readline() == b"old\n"
    for node, old, new in [(a, "old", "one"), (b, "one", "two")]:
        node.run("file", "edit", context, "data/w", "--old", old, "--new", new)
        assert job.stdout.readline().decode() == f"w {new}\n"
    release(job)


@pytest.mark.parametrize("way", ["mount", "direct"])
def test_two_clients_take_turns_at_a_database_in_wal_mode(running_nodes, context, mount, storage, way):
    def tell_job(line):
        job.stdin.write(line)
        return job.stdout.readline().decode().strip()

    def connect():
        return contextlib.closing(sqlite3.connect(home / "data/db", timeout=0, isolation_level=None))

    def insert(db):
        try:
            db.execute("insert into t values (1)")
            return str(db.execute("select count(*) from t").fetchone()[0])
        except sqlite3.OperationalError as error:
            return str(error)

    def once_free(attempt):
        """ceph-fuse doesn't refresh a file's pages at a lock, so its direct users must."""
        if (storage, way) == ("cephfs", "direct"):
            with open(home / "data/db") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return wait_until(lambda: attempt().replace(LOCKED, ""), "the lock to be free")

    a, b = running_nodes
    home = mount(b) if way == "mount" else b.volume / context
    with connect() as db:
        db.executescript("pragma journal_mode = wal; create table t (a)")
    job = a.start(INSERTER, "--stdin", context=context, stdin=subprocess.PIPE, bufsize=0)
    for rows in 0, 4:
        with connect() as db:
            assert once_free(lambda: tell_job(b"row\n")) == str(rows + 1)
            assert (insert(db), tell_job(b"row\n"), tell_job(b"\n")) == (LOCKED, str(rows + 2), "closed")
            assert once_free(lambda: insert(db)) == str(rows + 3)
            assert (tell_job(b"row\n"), insert(db)) == (LOCKED, str(rows + 4))
    release(job)
    with connect() as db:
        assert once_free(lambda: insert(db)) == "9"
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]


def test_a_job_beside_a_shared_mount_sees_the_other_clients_changes(running_nodes, context, mount):
    a, b = running_nodes
    home, there = mount(a, *AS_JOBS) / "data", b.volume / context / "data"
    look = "cd data; stat -c %s grown; cat same grown gone new 2>/dev/null; echo *"
    for name in "same", "grown", "gone":
        (home / name).write_text("old\n")
    beside = hold(a, "--parallel", then="stat -c %d .", context=context)
    assert a.exec(look, context=context).stdout == "4\nold\nold\nold\ngone grown same\n"
    assert (home / "same").read_text() == "old\n" and not (home / "new").exists()
    for name, text in [("same", "NEW\n"), ("grown", "longer\n"), ("new", "made\n")]:
        (there / name).write_text(text)
    (there / "gone").unlink()
    assert a.exec(look, context=context).stdout == "7\nNEW\nlonger\nmade\ngrown new same\n"
    assert int(release(beside)) == home.stat().st_dev, "the mount has a connection of its own"


def test_a_change_gives_way_to_a_job_that_has_started_on_the_other_node(running_nodes, context):
    a, b = running_nodes
    etag = b.json("file", "write", context, "log", input="old\n")["etag"]
    writer = b.popen("file", "write", context, "log", "--if-match", etag, stdin=subprocess.PIPE)
    wait_until(lambda: list((b.volume / context / ".scratch").glob(".workfs-write-*")), "the write to begin")
    job = a.start("exec 3>>log; echo open; read -r _; echo late >&3", "--stdin", context=context,
                  stdin=subprocess.PIPE, bufsize=0)
    assert job.stdout.readline() == b"open\n"
    assert b'a job has started on node "a"' in writer.communicate(b"new\n")[1]
    release(job)
    assert b.run("file", "read", context, "log").stdout == "old\nlate\n"


def test_an_edit_loses_nothing_that_a_mounts_user_on_the_other_client_writes(running_nodes, context, mount):
    a, b = running_nodes
    edit = ("file", "edit", context, "data/log", "--old", "old", "--new", "new")
    path = mount(b) / "data/log"
    with open(path, "xb", buffering=0) as log:
        log.write(b"old\n")
        assert "has it open for writing" in a.run(*edit, status=1).stderr
    a.run(*edit)
    with open(path, "ab") as log:
        log.write(b"more\n")
    assert a.run("file", "read", context, "data/log").stdout == "new\nmore\n"
