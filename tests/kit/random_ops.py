"""Seeded random file operations in the working folder. It stands alone, so that a job can run it.

random_ops.py SEED STEPS            one thread
random_ops.py SEED STEPS THREADS    each thread in a folder of its own, and by turns in one that all share

Prints JSON. The same arguments give the same "log" and "tree" on any filesystem that behaves like a disk.
"""

import ctypes
import errno
import fcntl
import json
import mmap
import os
import random
import stat
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

libc = ctypes.CDLL(None, use_errno=True)
SLOTS = 6
SIZES = [0, 1, 100, 4095, 4096, 4097, 20_000, 150_000]
WEIGHTS = {"open": 8, "close": 1, "write": 5, "pwrite": 3, "read": 3, "pread": 3, "ftruncate": 2, "fstat": 3,
           "fchmod": 1, "fallocate": 1, "copy": 2, "map": 3, "mkdir": 6, "rmdir": 2, "unlink": 3, "rename": 6,
           "link": 2, "symlink": 1, "mkfifo": 0.3, "readlink": 1, "stat": 3, "list": 2, "truncate": 1,
           "chmod": 1, "utime": 1, "setxattr": 2, "removexattr": 1, "getxattr": 2, "fsetxattr": 1,
           "list_open": 1, "create_at": 2}
# For a job in a folder that it has made: without what makes the view send all of that and stop staging it.
STAGED = os.environ.get("RANDOM_OPS") == "staged"
if "RANDOM_OPS" in os.environ:
    WEIGHTS.update(mkfifo=0)  # On network storage, one that is removed can't be reached.
if STAGED:
    WEIGHTS.update(fallocate=0, setxattr=0, fsetxattr=0, removexattr=0, fsync=2, flush=1)


def call(name, *args):
    if getattr(libc, name)(*args) < 0:
        raise OSError(ctypes.get_errno(), name)


def describe(st):
    return [oct(st.st_mode), st.st_nlink, 0 if stat.S_ISDIR(st.st_mode) else st.st_size]


def content(path):
    """All that a change to this one file can alter, but for its times and its count of links."""
    mode = os.lstat(path).st_mode
    data = os.readlink(path) if stat.S_ISLNK(mode) else None
    if stat.S_ISREG(mode):
        with open(path, "rb") as file:
            data = zlib.crc32(file.read())
    try:
        names = sorted(os.listxattr(path, follow_symlinks=False))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        names = []
    return [oct(mode), data, [[name, os.getxattr(path, name).hex()] for name in names if name[:5] == "user."]]


def paths(top):
    return sorted(os.path.relpath(f"{folder}/{name}", top)
                  for folder, folders, files in os.walk(top) for name in folders + files)


def tree(top):
    """Each path's attributes and content, and the first path of the same inode."""
    first, found = {}, {}
    for path in paths(top):
        st = os.lstat(f"{top}/{path}")
        found[path] = [describe(st), content(f"{top}/{path}"), first.setdefault(st.st_ino, path)]
    return found


class Player:
    """Each method that WEIGHTS names is an operation, and returns what it saw. No path leads out of top."""

    def __init__(self, seed, top):
        self.random, self.top, self.is_shared = random.Random(seed), top, top == "shared"
        self.pick = self.random.choice
        self.files, self.log, self.linked, self.chosen = [-1] * SLOTS, [], [], []

    def path(self):
        self.chosen.append("/".join(self.random.choices("abcd", k=self.pick([1, 1, 2, 2, 2, 3]))))
        return f"{self.top}/{self.chosen[-1]}"

    def file(self):
        self.chosen.append(self.random.randrange(SLOTS))
        if self.files[self.chosen[-1]] < 0:
            raise OSError(errno.EBADF, "an empty slot")
        return self.files[self.chosen[-1]]

    def size(self):
        self.chosen.append(self.pick(SIZES))
        return self.chosen[-1]

    def data(self):
        return self.random.randbytes(self.size())

    def keep(self, file):
        slot = self.random.randrange(SLOTS)
        if self.files[slot] >= 0:
            os.close(self.files[slot])
        self.files[slot] = file
        return slot

    def open(self):
        flags = self.pick([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR, os.O_RDWR])
        for flag, chance in [(os.O_CREAT, .6), (os.O_EXCL, .1), (os.O_TRUNC, .2), (os.O_APPEND, .2),
                             (os.O_NOFOLLOW, .1)]:
            flags |= flag if self.random.random() < chance else 0
        self.chosen.append(oct(flags))
        return self.keep(os.open(self.path(), flags | os.O_NONBLOCK, self.pick([0o644, 0o666, 0o700, 0o444])))

    def create_at(self):
        flags = os.O_RDWR | os.O_CREAT | os.O_NONBLOCK
        return self.keep(os.open(self.pick("abcd"), flags, 0o644, dir_fd=self.file()))

    def close(self):
        return self.keep(-1)

    def write(self):
        return os.write(self.file(), self.data())

    def pwrite(self):
        return os.pwrite(self.file(), self.data(), self.size())

    def read(self):
        return zlib.crc32(os.read(self.file(), self.size()))

    def pread(self):
        return zlib.crc32(os.pread(self.file(), self.size(), self.size()))

    def ftruncate(self):
        os.ftruncate(self.file(), self.size())

    def fstat(self):
        return describe(os.fstat(self.file()))

    def fchmod(self):
        os.fchmod(self.file(), self.pick([0o700, 0o755]))

    def fallocate(self):
        keep_size, punch_hole = 1, 2
        file, offset, length = self.file(), self.size(), self.size()
        modes = [0, keep_size | punch_hole]
        # The view sets no space aside past the end of a file, and another thread could move that end.
        if not self.is_shared and offset + length <= os.fstat(file).st_size:
            modes.append(keep_size)
        call("fallocate64", file, self.pick(modes), ctypes.c_int64(offset), ctypes.c_int64(length))

    def copy(self):
        return os.copy_file_range(self.file(), self.file(), self.size(), self.size(), self.size())

    def map(self):
        """Stores through a shared mapping, and leaves it to the kernel when to write back."""
        file = self.file()
        st = os.fstat(file)
        # If another thread truncated the file, the store would raise SIGBUS.
        if self.is_shared or not stat.S_ISREG(st.st_mode) or not st.st_size:
            return None
        with mmap.mmap(file, st.st_size) as memory:
            start = self.random.randrange(st.st_size)
            data = self.data()[:st.st_size - start]
            memory[start:start + len(data)] = data
            return zlib.crc32(memory)

    def mkdir(self):
        os.mkdir(self.path(), self.pick([0o777, 0o700, 0o1777]))

    def rmdir(self):
        os.rmdir(self.path())

    def fsync(self):
        os.fsync(self.file())

    def flush(self):
        """A lock waits for all that was written before it."""
        with open("/tmp/random-ops.lock" if os.environ.get("WORKFS_CONTEXT") else os.devnull, "w") as file:
            fcntl.flock(file, fcntl.LOCK_SH)

    def let_go(self):
        """Nothing that is staged can lose its name while it is open."""
        if STAGED:
            self.finish()
            self.files = [-1] * SLOTS

    def unlink(self):
        self.let_go()
        os.unlink(self.path())

    def rename(self):
        self.let_go()
        at_cwd, no_replace, exchange = -100, 1, 2
        self.chosen.append(flags := self.pick([0, 0, 0, no_replace, 0 if STAGED else exchange]))
        call("renameat2", at_cwd, self.path().encode(), at_cwd, self.path().encode(), flags)

    def link(self):
        os.link(self.path(), new := self.path(), follow_symlinks=False)
        self.linked.append(os.lstat(new).st_ino)

    def symlink(self):
        os.symlink(self.pick(["a", "b", "c/d"]), self.path())

    def mkfifo(self):
        os.mkfifo(self.path())

    def readlink(self):
        return os.readlink(self.path())

    def stat(self):
        return describe(os.stat(self.path(), follow_symlinks=self.pick([True, False])))

    def list(self):
        return sorted([entry.name, entry.is_dir(follow_symlinks=False)] for entry in os.scandir(self.path()))

    def list_open(self):
        return sorted(os.listdir(self.file()))

    def truncate(self):
        os.truncate(self.path(), self.size())

    def chmod(self):
        os.chmod(self.path(), self.pick([0o700, 0o751, 0o1777]))

    def utime(self):
        os.utime(path := self.path(), ns=(1, self.random.randrange(10**18)), follow_symlinks=False)
        return os.lstat(path).st_mtime_ns

    def setxattr(self, target=None):
        os.setxattr(self.path() if target is None else target, self.pick(["user.a", "user.b"]),
                    self.data()[:200], self.pick([0, 0, os.XATTR_CREATE, os.XATTR_REPLACE]))

    def fsetxattr(self):
        self.setxattr(self.file())

    def removexattr(self):
        os.removexattr(self.path(), self.pick(["user.a", "user.b"]))

    def getxattr(self):
        return zlib.crc32(os.getxattr(self.path(), self.pick(["user.a", "user.b"])))

    def step(self):
        name, self.chosen = self.random.choices([*WEIGHTS], [*WEIGHTS.values()])[0], []
        try:
            result = ["ok", getattr(self, name)()]
        except OSError as error:
            result = [errno.errorcode[error.errno], None]
        self.log.append([name, self.chosen, *result])

    def finish(self):
        for file in self.files:
            if file >= 0:
                os.close(file)


def play_alone(seed, steps):
    player = Player(seed, ".")
    for _ in range(steps):
        player.step()
    player.finish()
    return {"log": player.log, "tree": tree("."), "linked": player.linked}


def play_together(seed, steps, threads):
    def play(number):
        own, shared = Player(f"{seed} {number}", f"own/{number}"), Player(f"{number} {seed}", "shared")
        os.makedirs(own.top)
        for _ in range(steps):
            own.step()
            shared.step()
        own.finish()
        shared.finish()
        return own.log, shared.log

    os.mkdir("shared")
    with ThreadPoolExecutor(threads) as pool:
        logs = [*pool.map(play, range(threads))]
    return {"log": [line for own, _ in logs for line in own], "tree": tree("own"),
            "shared_log": [line for _, shared in logs for line in shared], "shared_tree": tree("shared")}


if __name__ == "__main__":
    os.umask(0o022)
    numbers = [int(word) for word in sys.argv[1:]]
    print(json.dumps(play_alone(*numbers) if len(numbers) == 2 else play_together(*numbers)))
