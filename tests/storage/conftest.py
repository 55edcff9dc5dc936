"""Fixtures for the tests on real network storage, which tools/test --storage runs once on each kind."""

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
    with clients.two_nodes() as pair:
        yield pair
