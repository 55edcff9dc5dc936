"""Private mount and network namespaces for a test run, so that no mount or port of it outlives it."""

import ctypes
import fcntl
import os
import socket
import stat
import struct
import tempfile
import threading

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
MNT_FORCE, MNT_DETACH = 1, 2
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE = 47, 2
CAP_NET_ADMIN, CAP_SYS_ADMIN, CAPABILITY_VERSION_3 = 12, 21, 0x20080522

libc = ctypes.CDLL(None, use_errno=True)


def call(name, *args):
    """Calls a function of the C library, and raises OSError if it fails."""
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    if getattr(libc, name)(*words) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def mount(source, target, kind="", flags=0):
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, None)


def unmount(target, flags=MNT_DETACH):
    call("umount2", os.fsencode(target), flags)


def enter_user_namespace():
    """Keeps the caller's ids. A set-uid fusermount3 has no power here, so programs inherit CAP_SYS_ADMIN."""
    uid, gid = os.geteuid(), os.getegid()
    call("unshare", CLONE_NEWUSER)
    for name, text in [("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")]:
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    call("capget", header, sets)
    sets[2] = 1 << CAP_SYS_ADMIN | 1 << CAP_NET_ADMIN
    call("capset", header, sets)
    for capability in [CAP_SYS_ADMIN, CAP_NET_ADMIN]:
        call("prctl", PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0)


def provide_fuse_device():
    """Covers /dev/fuse, in this namespace alone, with a node that ordinary users can open."""
    with tempfile.TemporaryDirectory() as folder:
        mount("tmpfs", folder, "tmpfs")
        try:
            os.mknod(f"{folder}/fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
            os.chmod(f"{folder}/fuse", 0o666)
            mount(f"{folder}/fuse", "/dev/fuse", flags=MS_BIND)
        finally:
            unmount(folder)


def separate():
    """Moves the main thread, and all that it starts later, to mount and network namespaces of its own."""
    assert threading.current_thread() is threading.main_thread(), "/proc/self would show other mounts"
    call("unshare", CLONE_NEWNS | CLONE_NEWNET)
    mount("none", "/", flags=MS_REC | MS_PRIVATE)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.environ["E2E_SEPARATED"] = str(os.getpid())


def enter():
    """Call it while the process has one thread."""
    if os.geteuid() != 0:
        enter_user_namespace()
    separate()
    if os.geteuid() == 0:
        provide_fuse_device()


def is_entered():
    """By this very process, so that no test that runs at the same time shares its mounts or ports."""
    return os.environ.get("E2E_SEPARATED") == str(os.getpid())
