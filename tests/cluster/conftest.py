"""Fixtures for the tests against a real Kubernetes API server, which tools/test --cluster runs."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from e2e.conftest import (make_node, net, node, private_namespaces,  # noqa: E402, F401
                          pytest_make_collect_report, pytest_runtest_makereport)

pytest.register_assert_rewrite("kubekit")

import kubekit  # noqa: E402


@pytest.fixture(scope="session")
def cluster():
    """A kubekit.Cluster. It is shared, so each test works in a namespace of its own."""
    with kubekit.running_cluster() as running:
        yield running


@pytest.fixture
def namespace(cluster):
    return cluster.namespace()
