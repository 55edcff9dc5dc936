"""Storage that lacks features, and that a test can stop or kill."""

import contextlib
import os
import signal

import harness
import isolation


@contextlib.contextmanager
def stacked(node, folder, for_others=False):
    """Mounts an empty bindfs on folder, and gives its process. Like NFS, it has no rename flags."""
    flags = [] if for_others else ["--no-allow-other"]
    process = node.spawn(["bindfs", "-f", *flags, node.site.folder("stacked"), folder])
    harness.wait_until(lambda: process.poll() is not None or os.path.ismount(folder), "bindfs to mount")
    assert process.poll() is None, process.stderr.read()
    try:
        yield process
    finally:
        process.send_signal(signal.SIGCONT)
        node.stop()
        isolation.unmount(folder)
        process.kill()


def waits_for_fuse(pid):
    tasks = os.listdir(f"/proc/{pid}/task")
    return any(b"request_wait" in harness.proc_read(task, "wchan") for task in tasks)
