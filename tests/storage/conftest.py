"""Fixtures for the tests on real network storage, which tools/test --storage runs once on each kind."""

import re
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from e2e.conftest import pytest_make_collect_report, pytest_runtest_makereport  # noqa: E402, F401

import clients  # noqa: E402


def pytest_collection_modifyitems(config, items):
    kind = clients.kind()
    others = [item for item in items if any(mark.args != (kind,) for mark in item.iter_markers("only"))]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]
    # Starting a second NFS server spoils Linux 6.1's count of session memory. A client that is cut off after
    # that gets a session of one slot, and can deadlock while it recovers its open files.
    items.sort(key=lambda item: item.name == "test_local_locks_are_caught_and_refused")


@pytest.fixture(scope="session")
def storage():
    """Either "nfs" or "cephfs"."""
    return clients.kind()


@pytest.fixture
def nodes():
    """Two harness.Node, one on each client, on an empty volume. No daemon runs yet."""
    with clients.two_nodes() as pair:
        yield pair


@pytest.fixture(scope="session")
def running_nodes():
    """Like nodes, but shared, since a start is slow in the NFS guest. Don't configure, stop or kill them."""
    # Emulated, starting a program can take the whole of the default grace.
    settings = {"straggler_grace_seconds": 5} if clients.kind() == "nfs" else {}
    with clients.two_nodes(**settings) as pair:
        yield pair


@pytest.fixture
def context(running_nodes, request):
    """The id of a context for this test alone, made by the first of running_nodes."""
    name = re.sub(r"\W+", "-", request.node.name).strip("-")[:100]
    running_nodes[0].run("context", "create", name)
    return name


@pytest.fixture
def mount(context):
    """mount(node, FLAG...) mounts that context until the test ends, and gives its folder."""
    mounted = []

    def make(node, *flags):
        folder = node.mount(*flags, context=context, name=f"{context}-{len(mounted)}")
        mounted.append((node, folder.parent))
        return folder

    yield make
    for node, folder in mounted:
        if folder in node.mounts():
            node.run("unmount", folder)
