"""The two clients of the storage that with-nfs or with-cephfs has mounted."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

import harness

KINDS = {"nfs4": "nfs", "fuse.ceph-fuse": "cephfs", "ceph": "cephfs"}
# With the jobs' user as its owner, a mount shares their connection on any kernel.
AS_JOBS = ["--owner", "65533:65533"]


def kind():
    """Either "nfs" or "cephfs", from what is really mounted."""
    if "VOLUME_A" not in os.environ:
        raise pytest.UsageError("these tests need network storage: run tools/test --storage")
    return KINDS[dict(harness.mounts_beneath(os.environ["VOLUME_A"]))[Path(os.environ["VOLUME_A"])]]


@contextlib.contextmanager
def two_nodes(squashed=False, **settings):
    """Gives the nodes "a" and "b", one on each client, on a new folder. Each has its own path to it."""
    prefix = "VOLUME_SQUASHED_" if squashed else "VOLUME_"
    name = Path(tempfile.mkdtemp(prefix="volume-", dir=os.environ[prefix + "A"])).name
    folder = Path(os.environ[prefix + "A"], name)
    folder.chmod(0o755)
    site = harness.Site(parent=tempfile.gettempdir())
    try:
        yield tuple(harness.Node(site, Path(os.environ[prefix + each], name), node=each.lower(), **settings)
                    for each in "AB")
    finally:
        problems = site.close()
        removal = subprocess.run(["rm", "-rf", "--one-file-system", folder], capture_output=True, text=True)
        if problems := problems + removal.stderr.splitlines():
            pytest.fail("\n".join(problems), pytrace=False)
