"""A node's volume as a mount of tools/slow-volume.c, whose requests a test can count, fail and hang.

Operations are given as "create mkdir" or "*". They are getattr (a lookup too), readlink, readdir, open, read,
statfs, create, mknod, mkdir, symlink, link, rename, unlink, rmdir, chmod, chown, utimens, truncate, write,
flush (every close) and fsync. Paths start at the volume, as in "/demo/data/a", and in a pattern "*" matches
slashes too. A rename or link matches by either of its paths.

The kernel keeps locks to itself, and caches names, attributes and data for 30 s. So what it has cached causes
no request, and a change made in `disk` may not show until remount(). Like EFS, it has no extended
attributes, rename flags or fallocate. Unlike EFS, fstat of an open file that was unlinked gives ESTALE.
"""

import fnmatch
import os
import subprocess

import harness
import isolation


def attach(node, **options):
    """Mounts a SlowVolume on the node's volume, which must be empty, and returns the node."""
    node.slow = SlowVolume(node, **options)
    return node


class SlowVolume:
    """disk is the folder beneath: what has really arrived. The site heals and unmounts it when it closes."""

    def __init__(self, node, read_us=100, write_us=300):
        self.node, self.delays_us, self.rules = node, (read_us, write_us), []
        self.disk, self.control = node.site.folder("slow-disk"), node.site.folder("slow-control")
        self.mount()
        node.site.slow_volumes.append(self)

    def mount(self):
        env = {**self.node.site.env, "SLOW_CONTROL": str(self.control)}
        del env["E2E_SITE"]  # It must outlive the processes that carry this.
        subprocess.run([harness.PROGRAMS / "slow-volume", self.disk, self.node.volume,
                        *map(str, self.delays_us)], env=env, check=True)

    def unmount(self):
        isolation.unmount(self.node.volume)

    def remount(self, read_us=None, write_us=None):
        """Heals, stops the daemons and mounts again, so that every cache is empty. It can set the delays."""
        self.heal()
        for node in self.node.site.nodes:
            node.stop()
        self.unmount()
        self.delays_us = [old if new is None else new
                          for old, new in zip(self.delays_us, (read_us, write_us))]
        self.mount()

    def put(self, name, text):
        (self.control / "new").write_text(text)
        (self.control / "new").replace(self.control / name)

    def fail(self, operations, pattern, errno):
        """Until heal(), such requests fail and have no effect. Of several rules, the latest decides."""
        self.rules.insert(0, f"{errno} @({'|'.join(operations.split())}) {pattern}\n")
        self.put("rules", "".join(self.rules))

    def hang(self, operations, pattern="*"):
        """Such requests wait until heal(), a later fail() that matches, or their caller is killed."""
        self.fail(operations, pattern, 0)

    def heal(self):
        self.rules = []
        self.put("rules", "")

    def set_free(self, size_bytes):
        """What statfs reports as free. None gives the disk's own figure again. It makes no write fail."""
        self.put("free", "" if size_bytes is None else str(size_bytes))

    def requests(self, operations="*", pattern="*"):
        """(operation, path) for each request in order of arrival, hung and failed ones too.

        A rename or link is (operation, from, to).
        """
        lines = os.fsdecode((self.control / "log").read_bytes()).split("\n")[:-1]
        return [(name, *paths) for name, *paths in (line.split("\t") for line in lines)
                if (operations == "*" or name in operations.split())
                and any(fnmatch.fnmatchcase(path, pattern) for path in paths)]

    def wait_for(self, operations, pattern="*"):
        """Returns such requests, once there is one."""
        return harness.wait_until(lambda: self.requests(operations, pattern), f"{operations} of {pattern}")

    def forget(self):
        """Empties requests()."""
        os.truncate(self.control / "log", 0)
