"""A node in PID and mount namespaces of its own, which can prove nothing about another's processes."""

import contextlib
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import isolation
from harness import all_pids, descendants, is_alive, proc_read, wait_until

CLONE_FS, CLONE_NEWPID = 0x200, 0x20000000
INIT = "echo; while :; do sleep 3600 & wait; done"


def pid_namespace(pid):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/pid")


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@contextlib.contextmanager
def link_down(node):
    """Cuts the node's NFS client off. Its network namespace has the node's name."""
    command = ["ip", "-n", node.settings["node"], "link", "set", "eth0"]
    subprocess.run([*command, "down"], check=True)
    try:
        yield
    finally:
        subprocess.run([*command, "up"], check=True)


@contextlib.contextmanager
def client_frozen(node):
    """Stops the ceph-fuse that serves the node's volume."""
    ending = os.fsencode(f"\0{node.volume.parent}\0-f\0")
    [pid] = [pid for pid in all_pids()
             if proc_read(pid, "comm") == b"ceph-fuse\n" and proc_read(pid, "cmdline").endswith(ending)]
    send([pid], signal.SIGSTOP)
    try:
        yield
    finally:
        send([pid], signal.SIGCONT)


class Pod:
    """Its clients run inside too, so the daemon that one of them starts does. Thread-safe."""

    def __init__(self, node):
        self.node = node
        self.lock = threading.RLock()  # No process starts while it is held.
        self.begin()

    def begin(self):
        self.mounted = set()  # Its users note their mounts here, which end with it.
        self.keeper = self.node.spawn(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child",
                                       "bash", "-c", INIT])
        assert self.keeper.stdout.readline(), self.keeper.stderr.read()
        self.init = descendants(self.keeper.pid)[0]
        self.handle = os.pidfd_open(self.init)
        self.namespace = pid_namespace(self.init)

    def end(self):
        """The kernel ends process 1 last, so on return every process is known to be gone."""
        signal.pidfd_send_signal(self.handle, signal.SIGKILL)
        self.keeper.wait(120)
        os.close(self.handle)

    def replace(self):
        with self.lock:
            self.end()
            self.begin()

    def popen(self, *args, **options):
        return self.spawn([self.node.program, *args], **options)

    def spawn(self, argv, **options):
        """Namespaces belong to a thread, so a short-lived one enters them."""
        def enter_and_start():
            isolation.call("unshare", CLONE_FS)
            isolation.call("setns", self.handle, CLONE_NEWPID | isolation.CLONE_NEWNS)
            return self.node.spawn(argv, **options)

        with self.lock, ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_start).result()

    def pids(self, program=None):
        """Of its processes, those of jobs included, or of those that run the program."""
        own = [pid for pid in all_pids() if pid_namespace(pid) == self.namespace]
        if program:
            return [pid for pid in own if proc_read(pid, "comm") == f"{program}\n".encode()]
        return list({*own, *descendants(*own)})

    def kill(self, program, number=signal.SIGKILL):
        pids = self.pids(program)
        assert pids, f"no {program} runs"
        send(pids, number)
        wait_until(lambda: not any(map(is_alive, pids)), f"{program} to end", 120)

    @contextlib.contextmanager
    def frozen(self):
        stopped = set()
        with self.lock:
            try:
                while running := set(self.pids()) - stopped:
                    stopped |= running
                    send(running, signal.SIGSTOP)
                yield
            finally:
                send(stopped, signal.SIGCONT)
