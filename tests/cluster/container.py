"""container.py PLAN PROGRAM ARG...: does a container runtime's part for podkit.py, in new namespaces.

With a "root" in the plan it first builds the file tree. Then it takes on the plan's identity, and executes.
"""

import ctypes
import errno
import json
import os
import stat
import sys
from pathlib import Path

from isolation import MS_BIND, MS_PRIVATE, MS_REC, call, mount, unmount

MS_RDONLY, MS_INERT, MS_REMOUNT, MS_SLAVE = 1, 2 | 4 | 8, 0x20, 0x80000
PROPAGATION = {"None": MS_PRIVATE, "HostToContainer": MS_SLAVE}
SCMP_ACT_ALLOW, SCMP_ACT_ERRNO, SCMP_FLTATR_CTL_NNP = 0x7FFF0000, 0x50000, 3
# Calls that workfs might make, and that containerd's default profile refuses even with CAP_SYS_ADMIN.
REFUSED = ["io_uring_setup", "pivot_root", "keyctl", "add_key", "chroot", "kcmp", "open_by_handle_at",
           "pidfd_getfd"]
IMAGE = ["usr", "bin", "sbin", "lib", "lib64", "etc/alternatives", "etc/ssl", "etc/ld.so.cache", "etc/passwd",
         "etc/group", "etc/hosts"]


def bind(source, target, read_only):
    target.mkdir(parents=True, exist_ok=True)
    mount(source, target, flags=MS_BIND | MS_REC)
    if read_only:
        mount("none", target, flags=MS_BIND | MS_REMOUNT | MS_RDONLY)


def add_image(root, programs):
    for name in IMAGE:
        if os.path.islink(f"/{name}") and "/" not in name:
            (root / name).symlink_to(os.readlink(f"/{name}"))
        elif os.path.isdir(f"/{name}"):
            bind(f"/{name}", root / name, True)
        elif os.path.exists(f"/{name}"):
            (root / name).write_bytes(Path(f"/{name}").read_bytes())
    bind(programs, root / "opt/workfs", True)
    for name in ["run", "var", "tmp", "sys", "old"]:
        (root / name).mkdir()
    (root / "var/run").symlink_to("../run")


def add_devices(dev, has_fuse):
    dev.mkdir()
    mount("tmpfs", dev, "tmpfs")
    for name in ["null", "zero", "full", "random", "urandom", "tty"] + ["fuse"] * has_fuse:
        os.mknod(dev / name, stat.S_IFCHR, os.stat(f"/dev/{name}").st_rdev)
        (dev / name).chmod(0o666)
    (dev / "fd").symlink_to("/proc/self/fd")


def add_proc(proc, is_masked):
    proc.mkdir()
    mount("proc", proc, "proc", MS_INERT)
    if is_masked:
        bind(proc / "sys", proc / "sys", True)
        for path in filter(Path.exists, [proc / "kcore", proc / "keys", proc / "timer_list"]):
            mount("/dev/null", path, flags=MS_BIND)


def enter_root(plan):
    root = Path(plan["root"])
    mount("tmpfs", root, "tmpfs")
    root.chmod(0o755)
    add_image(root, plan["programs"])
    add_devices(root / "dev", plan["has_fuse"])
    source, target = plan["termination_log"]
    (root / target[1:]).touch()
    mount(source, root / target[1:], flags=MS_BIND)
    add_proc(root / "proc", plan["masks_proc"])
    for source, target, read_only, propagation in plan["mounts"]:
        bind(source, root / target[1:], read_only)
        if propagation != "Bidirectional":
            mount("none", root / target[1:], flags=MS_REC | PROPAGATION[propagation])
    call("pivot_root", os.fsencode(root), os.fsencode(root / "old"))
    mount("none", "/old", flags=MS_REC | MS_PRIVATE)
    unmount("/old")
    if plan["is_read_only"]:
        mount("none", "/", flags=MS_BIND | MS_REMOUNT | MS_RDONLY)


def refuse_calls(seccomp):
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(SCMP_ACT_ALLOW))
    assert seccomp.seccomp_attr_set(rules, SCMP_FLTATR_CTL_NNP, 0) == 0
    for name in REFUSED:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        assert seccomp.seccomp_rule_add(rules, SCMP_ACT_ERRNO | errno.EPERM, number, 0) == 0
    assert seccomp.seccomp_load(rules) == 0


def main():
    plan, seccomp = json.loads(sys.argv[1]), ctypes.CDLL("libseccomp.so.2")
    if "root" in plan:
        enter_root(plan)
    else:
        call("setns", os.open(f"/proc/{plan['join']}/ns/mnt", os.O_RDONLY), 0)
    os.chdir(plan["cwd"])
    if plan["has_filter"]:
        refuse_calls(seccomp)
    os.execve("/usr/bin/setpriv", ["setpriv", *plan["setpriv"], "--", *sys.argv[2:]], plan["env"])


if __name__ == "__main__":
    main()
