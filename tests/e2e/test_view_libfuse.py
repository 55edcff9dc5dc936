"""What depends on libfuse's version. WORKFS_TEST_LIBFUSE names the folder of one that is not the system's."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import harness
from test_metrics import WRITES, scrape
from view_server import ViewServer


@pytest.fixture(params=["node", "user_node"])
def view(request):
    """Once from the build tree, and once installed."""
    server = ViewServer(request.getfixturevalue(request.param), "view")
    yield server.start()
    server.close()


def test_the_server_has_loaded_the_library_under_test(view):
    folder = os.environ.get("WORKFS_TEST_LIBFUSE") or \
        subprocess.check_output(["pkg-config", "--variable=libdir", "fuse3"], text=True).strip()
    assert view.sh("echo data > f; cat f") == "data"
    loaded = re.findall(r" (/.*/libfuse3\.so.*)", harness.proc_read(view.process.pid, "maps").decode())
    assert {Path(path).resolve() for path in loaded} == {Path(folder, "libfuse3.so").resolve()}


def test_asking_for_a_birth_time_is_answered(view):
    assert view.sh("echo data > f; stat --cached=never -c '%s %w' f f").splitlines() == ["5 -"] * 2


def test_a_copy_counts_as_a_write(node):
    node.exec("echo data > from")
    before = scrape(node)[WRITES]
    node.exec("""python3 -c 'import os
source, copy = os.open("from", os.O_RDONLY), os.open("to", os.O_WRONLY | os.O_CREAT)
assert [os.copy_file_range(source, copy, 1) for _ in range(5)] == [1] * 5'""")
    assert (node.volume / "demo/to").read_text() == "data\n"
    assert scrape(node)[WRITES] - before >= 5
