"""Fixtures for the tests of installed software, which tools/test --software runs."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from e2e.conftest import (installed, make_node, net, node, private_namespaces,  # noqa: E402, F401
                          pytest_make_collect_report, pytest_runtest_makereport, user_node)
