"""WORKFS_TEST_LIBGIT2 names the folder of a libgit2 that is not the system's."""

import os
import re
import subprocess
from pathlib import Path

from harness import descendants, proc_read


def test_the_helper_has_loaded_the_library_under_test(node, base):
    folder = os.environ.get("WORKFS_TEST_LIBGIT2") or \
        subprocess.check_output(["pkg-config", "--variable=libdir", "libgit2"], text=True).strip()
    maps = b"".join(proc_read(pid, "maps") for pid in descendants(node.pid()))
    loaded = re.findall(r" (/.*/libgit2\.so.*)", maps.decode())
    assert {Path(path).resolve() for path in loaded} == {Path(folder, "libgit2.so").resolve()}
