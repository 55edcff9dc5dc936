"""Enters the private namespaces. Given no path, xdist's controller reads no conftest.py below this one."""

import os

import pytest

import isolation


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        # Tests cover system files and choose free ports, which the other workers must not notice.
        isolation.separate()
        return
    os.umask(0o022)
    try:
        isolation.enter()
    except OSError as error:
        raise pytest.UsageError(f"make private namespaces: {error} (run the tests as root)")
