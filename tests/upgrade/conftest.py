"""Fixtures for the tests against the last release, which tools/test --upgrade builds and runs.

node runs this build. old runs the programs in WORKFS_RELEASE_PROGRAMS, on the same volume and config folder.
"""

import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from e2e.conftest import (make_node, node, private_namespaces,  # noqa: E402, F401
                          pytest_make_collect_report, pytest_runtest_makereport)

pytest.register_assert_rewrite("old_volume")


@pytest.fixture
def old(node):  # noqa: F811
    release = node.second()
    release.program = Path(os.environ["WORKFS_RELEASE_PROGRAMS"], "workfs")
    release.config, release.settings = node.config, node.settings
    release.env["WORKFS_CONFIG"] = str(node.config)
    return release
