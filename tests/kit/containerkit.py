"""What a container runtime does to a process: seccomp filters, capability sets and a masked /proc."""

import ctypes
import errno
import os
import platform
import socket
import struct

import isolation

KILL = 0x80000000
EPERM, ENOSYS = 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS
ALLOW = 0x7fff0000
NAMESPACE_FLAGS = 0x7e020000
PR_SET_SECCOMP, PR_CAPBSET_DROP = 22, 24
MS_RDONLY, MS_REMOUNT = 1, 32
MS_INERT = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount in a user namespace must keep

IO_URING = ["io_uring_setup", "io_uring_enter", "io_uring_register"]
# Of the calls that workfs makes: those that Docker's profile never allows, and those that it allows only with
# CAP_SYS_ADMIN.
NEVER = [*IO_URING, "pivot_root", "keyctl"]
ADMIN = ["fanotify_init", "fsconfig", "fsmount", "fsopen", "mount", "mount_setattr", "move_mount",
         "open_tree", "sethostname", "setns", "umount2", "unshare"]

CAPABILITIES = {"CHOWN": 0, "DAC_OVERRIDE": 1, "FOWNER": 3, "FSETID": 4, "KILL": 5, "SETGID": 6, "SETUID": 7,
                "SETPCAP": 8, "NET_BIND_SERVICE": 10, "NET_RAW": 13, "SYS_CHROOT": 18, "SYS_ADMIN": 21,
                "MKNOD": 27, "AUDIT_WRITE": 29, "SETFCAP": 31}
DOCKER_CAPABILITIES = [name for name in CAPABILITIES if name != "SYS_ADMIN"]

libseccomp = ctypes.CDLL("libseccomp.so.2")


def call_number(name):
    number = libseccomp.seccomp_syscall_resolve_name(name.encode())
    assert number >= 0, f"{platform.machine()} has no call {name}"
    return number


def refusing(*calls, action=EPERM, new_namespaces=True):
    """A preexec_fn that installs a seccomp filter."""
    load, jump_if_equal, jump_if_set, give = 0x20, 0x15, 0x45, 0x06
    steps = [(load, 0, 0, 0)]
    for name in calls:
        steps += [(jump_if_equal, 0, 1, call_number(name)), (give, 0, 0, action)]
    if not new_namespaces:
        steps += [(jump_if_equal, 0, 3, call_number("clone")), (load, 0, 0, 16),
                  (jump_if_set, 0, 1, NAMESPACE_FLAGS), (give, 0, 0, action)]
    return filtering([*steps, (give, 0, 0, ALLOW)])


def lacking(part):
    """The same, for a kernel without one kind of socket, which is named as workfs doctor's check is."""
    load, jump_if_equal, bit_and, give = 0x20, 0x15, 0x54, 0x06
    domain, offset, value = {"nftables": (socket.AF_NETLINK, 32, 12), "sock_diag": (socket.AF_NETLINK, 32, 4),
                             "raw_sockets": (socket.AF_INET, 24, socket.SOCK_RAW)}[part]
    return filtering([(load, 0, 0, 0), (jump_if_equal, 0, 6, call_number("socket")),
                      (load, 0, 0, 16), (jump_if_equal, 0, 4, domain),
                      (load, 0, 0, offset), (bit_and, 0, 0, 0xff), (jump_if_equal, 0, 1, value),
                      (give, 0, 0, 0x50000 | errno.EPROTONOSUPPORT), (give, 0, 0, ALLOW)])


def filtering(steps):
    def install():
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        isolation.call("prctl", PR_SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(code)))
    return install


def bounded(capabilities):
    """Root's next program has only these."""
    def drop():
        with open("/proc/sys/kernel/cap_last_cap") as file:
            for number in {*range(int(file.read()) + 1)} - {CAPABILITIES[name] for name in capabilities}:
                isolation.call("prctl", PR_CAPBSET_DROP, number, 0, 0, 0)
    return drop


def docker(capabilities):
    """The steps that give Docker's default profile, which depends on the capabilities, and then those."""
    steps = [refusing(*NEVER, *([] if "SYS_CHROOT" in capabilities else ["chroot"]))]
    if "SYS_ADMIN" not in capabilities:
        steps += [refusing(*ADMIN, new_namespaces=False), refusing("clone3", action=ENOSYS)]
    return [*steps, bounded(capabilities)]


def mask_proc():
    """Moves to a mount namespace whose /proc has the OCI runtimes' usual masked and read-only paths."""
    isolation.call("unshare", isolation.CLONE_NEWNS)
    for name in ["bus", "fs", "irq", "sys", "sysrq-trigger"]:
        if os.path.exists(path := f"/proc/{name}"):
            isolation.mount(path, path, flags=isolation.MS_BIND | isolation.MS_REC)
            isolation.mount(path, path, flags=isolation.MS_BIND | MS_REMOUNT | MS_RDONLY | MS_INERT)
    for name in ["acpi", "asound", "kcore", "keys", "latency_stats", "timer_list", "sched_debug", "scsi"]:
        if os.path.isdir(path := f"/proc/{name}"):
            isolation.mount("tmpfs", path, "tmpfs", MS_RDONLY)
        elif os.path.exists(path):
            isolation.mount("/dev/null", path, flags=isolation.MS_BIND)


def contained(node, *steps):
    """Options for starting a program as the node's user, after steps that are taken with root's rights."""
    def enter():
        for step in steps:
            step()
        if user := node.site.user:
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)
    return {"preexec_fn": enter, "user": None, "group": None}
