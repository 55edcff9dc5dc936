"""What programs expect of a disk, through the daemon and the command line."""

import errno
import itertools
import os
import resource

import pytest

import harness
import isolation
from storage import stacked

PRELUDE = """
import ctypes, errno, mmap, os, socket, stat
libc = ctypes.CDLL(None, use_errno=True)
def why(call, *args):
    try: call(*args); return "ok"
    except OSError as error: return errno.errorcode[error.errno]
def c(name, *args):
    return errno.errorcode[ctypes.get_errno()] if getattr(libc, name)(*args) < 0 else "ok"
def rename(old, new, flags): return c("renameat2", -100, old.encode(), -100, new.encode(), flags)
def fallocate(file, mode, *span): return c("fallocate64", file, mode, *map(ctypes.c_int64, span))
def make(name, data=b""):
    file = os.open(name, os.O_RDWR | os.O_CREAT); os.write(file, data); return file
os.chdir("data")
"""
CASES = {
    "a FIFO carries data between processes": ("""
os.mkfifo("p")
if os.fork() == 0: os.write(os.open("p", os.O_WRONLY), b"x"); os._exit(0)
print(open("p").read())""", "x"),
    "a socket takes connections, also after a rename": ("""
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind("s"); server.listen(); os.rename("s", "t"); client.connect("t"); client.send(b"x")
print(server.accept()[0].recv(1))""", "b'x'"),
    "symbolic links dangle, loop and are long": ("""
os.symlink("none", "a"); os.symlink("b", "b"); os.symlink("x" * 4095, "c")
print(why(os.stat, "a"), why(os.stat, "b"), len(os.readlink("c")), why(make, "a"), os.path.isfile("none"))""",
                                                 "ENOENT ELOOP 4095 ok True"),
    "a replaced file stays readable, and leaves no name": ("""
old = make("f", b"old"); make("t", b"new"); os.rename("t", "f")
print(os.pread(old, 9, 0), os.fstat(old).st_nlink, open(f"/proc/self/fd/{old}").read(), os.listdir())""",
                                                           "b'old' 0 old ['f']"),
    "rename flags": ("""
make("a", b"A"); make("b", b"B")
print(rename("a", "b", 1), rename("a", "c", 2), rename("a", "b", 2), rename("a", "c", 1), rename("b", "d", 4)
      in ("EINVAL", "EPERM"), open("b").read(), open("c").read())""", "EEXIST ENOENT ok ok True A B"),
    "two processes share a mapping, and read and write see it": ("""
file = make("f", b"...."); memory = mmap.mmap(file, 4)
if os.fork() == 0: mmap.mmap(os.open("f", os.O_RDWR), 4)[0:1] = b"a"; os._exit(0)
os.wait(); os.pwrite(file, b"b", 1); memory[2:3] = b"c"
print(memory[:], os.pread(file, 4, 0))""", "b'abc.' b'abc.'"),
    "holes are punched and found": ("""
M = 1 << 20; file = make("f", b"x" * 3 * M)
print(fallocate(file, 3, M, M), os.lseek(file, 0, os.SEEK_HOLE) / M, os.lseek(file, M, os.SEEK_DATA) / M,
      why(os.lseek, file, 3 * M, os.SEEK_DATA), os.pread(file, 2, M - 1), fallocate(file, 1, 0, 3 * M),
      fallocate(file, 1, 0, 4 * M), os.fstat(file).st_size / M)""",
                                    r"ok 1.0 2.0 ENXIO b'x\x00' ok ENOTSUP 3.0"),
    "times keep nanoseconds, before 1970 and after 2038": ("""
make("f")
for time in -999_999_999, 2**32 * 10**9 + 1:
    os.utime("f", ns=(time, time)); print(os.stat("f").st_atime_ns == os.stat("f").st_mtime_ns == time)""",
                                                           "True\nTrue"),
    "extended attributes obey their flags": ("""
make("f"); os.setxattr("f", "user.a", b"long")
print(why(os.setxattr, "f", "user.a", b"", os.XATTR_CREATE), c("getxattr", b"f", b"user.a", bytes(8), 1),
      why(os.setxattr, "f", "user.b", b"", os.XATTR_REPLACE))""", "EEXIST ERANGE ENODATA"),
    "a listing holds each lasting name once while others come and go": ("""
for i in range(600): os.close(make(f"kept{i}")); os.close(make(f"gone{i}"))
seen = []
for i, entry in enumerate(os.scandir()):
    seen.append(entry.name)
    if i < 600: os.rename(f"gone{i}", f"new{i}")
print(sorted(name for name in seen if "kept" in name) == sorted(f"kept{i}" for i in range(600)))""", "True"),
    "O_TMPFILE gives the errno on which tools fall back": ("""
import tempfile
print(why(os.open, ".", os.O_TMPFILE | os.O_RDWR), tempfile.TemporaryFile().write(b"x"))""", "ENOTSUP 1"),
}


def python(node, code):
    return node.run("exec", "demo", "--", "/usr/bin/python3", "-Sc", PRELUDE + code).stdout.strip()


@pytest.mark.parametrize("case", CASES)
def test_posix(node, case):
    code, expected = CASES[case]
    assert python(node, code) == expected


def test_file_cases_with_1024_descriptors(node):
    assert node.spawn(["prlimit", "--nofile=1024:1024", node.program, "exec", "demo", "-c", ":"]).wait() == 0
    assert resource.prlimit(node.pid(), resource.RLIMIT_NOFILE)[1] == 1024
    for _, script, expected in harness.read_cases("files.cases"):
        node.run_case(script, expected)


def test_a_mapping_that_is_never_flushed_is_on_the_volume_when_the_job_ends(node):
    python(node, 'file = make("f", b"old"); memory = mmap.mmap(file, 3); os.close(file); memory[:] = b"new"\n'
                 "os._exit(0)")
    assert (node.volume / "demo/data/f").read_text() == "new"


def test_inode_numbers_outlast_renames_and_servers(node):
    numbers = node.exec("cd data; mkdir d; touch d/f; stat -c %i d d/f").stdout
    node.exec("cd data; mv d/f g; mv d e")
    node.stop()
    assert node.exec("cd data; stat -c %i e g").stdout == numbers
    assert sorted(entry.inode() for entry in os.scandir(node.mount() / "data")) == \
        sorted(map(int, numbers.split()))


def test_no_set_id_bit_or_device_reaches_the_volume(node):
    assert python(node, """
os.open("f", os.O_CREAT, 0o6755); os.mkdir("d", 0o6755); os.mkfifo("p", 0o6755); make("g")
os.chmod("g", 0o6755); os.chmod("d", 0o6755); print(why(os.mknod, "whiteout", stat.S_IFCHR, 0))""") == "EPERM"
    assert {path.name: path.stat().st_mode & 0o7777 for path in (node.volume / "demo/data").iterdir()} == \
        dict.fromkeys("fdpg", 0o755)


def test_fsync_reaches_the_volume(node):
    """Storage that has died is the witness: only a call that gets as far as it can fail."""
    node.run("context", "create", "demo")
    with stacked(node, node.volume / "demo/data") as storage:
        folder = node.mount() / "data"
        files = [os.open(folder / "f", os.O_RDWR | os.O_CREAT), os.open(folder, os.O_RDONLY)]
        try:
            os.write(files[0], b"x")
            os.fsync(files[0])
            storage.kill()
            storage.wait()
            for sync, file in itertools.product([os.fsync, os.fdatasync], files):
                with pytest.raises(OSError) as caught:
                    sync(file)
                assert caught.value.errno == errno.ENOTCONN
        finally:
            for file in files:
                isolation.libc.close(file)


FALLBACKS = """
set -e; cd data; echo text >a; cp -a a b; mv -n a b || :; mv -n b c; install -m 755 c d; fallocate -xl 9000 d
tar --xattrs -cSf /tmp/t.tar c; rm c; tar --xattrs -xf /tmp/t.tar; cat a c; stat -c %s d
"""


def test_a_volume_without_xattrs_fallocate_or_holes(node):
    isolation.mount("ramfs", node.volume, "ramfs")
    try:
        assert python(node, """
file = make("f", b"data"); os.ftruncate(file, 1 << 20)
print(why(os.setxattr, "f", "user.a", b""), why(os.getxattr, "f", "user.a"), os.listxattr("f"),
      fallocate(file, 0, 0, 9), fallocate(file, 3, 0, 9), os.lseek(file, 0, os.SEEK_HOLE) >> 20)""") == \
            "ENOTSUP ENOTSUP [] ENOTSUP ENOTSUP 1"
        node.run_case(FALLBACKS, "text\ntext\n9000")
    finally:
        node.stop()
        isolation.unmount(node.volume)


def test_storage_without_rename_flags_or_copy_file_range(node):
    """Only data/ lacks them, and the rest of the view must keep them."""
    node.run("context", "create", "demo")
    with stacked(node, node.volume / "demo/data"):
        assert python(node, """
a, b, other = make("a", b"A"), make("b", b"B"), make("../other")
print(rename("a", "c", 1), rename("a", "b", 2), why(os.rename, "a", "../a"), why(os.link, "a", "../a"),
      os.copy_file_range(a, b, 1, 0, 1), os.copy_file_range(b, other, 9, 0, 0), os.pread(other, 9, 0),
      rename("../other", "../new", 1)); os.unlink("a"); os.unlink("b")""") == \
            "EINVAL EINVAL EXDEV EXDEV 1 2 b'BA' ok"
        node.run_case(FALLBACKS, "text\ntext\n9000")
