"""Runs the Node.js scripts of tests/clients against the packages that tools/setup.sh installed."""

import functools
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE_SECONDS, SOURCE


@functools.cache
def installed():
    script = 'source tools/setup.sh && printf %s "$NPM_CLIENTS"'
    return Path(subprocess.check_output(["bash", "-c", script], cwd=SOURCE, text=True))


def start(node, script, *args, **options):
    """Starts tests/clients/SCRIPT as Node.spawn would."""
    if not (installed() / "node_modules").is_dir():
        pytest.skip(f"{installed()} is missing: tools/test installs it with npm")
    # An ES module finds packages only above its own folder.
    folder = node.root / "clients"
    if not folder.exists():
        shutil.copytree(SOURCE / "tests/clients", folder, ignore=shutil.ignore_patterns("node_modules"))
        (folder / "node_modules").symlink_to(installed() / "node_modules")
    return node.spawn([shutil.which("node"), folder / script, *map(str, args)], **options)


def run(node, script, *args, timeout=4 * PATIENCE_SECONDS, **options):
    """Runs it to its end, which must be a success. Returns the JSON that it printed, if any."""
    client = start(node, script, *args, **options)
    out, err = (data.decode(errors="replace") for data in client.communicate(timeout=timeout))
    assert client.returncode == 0, f"{script} exited {client.returncode}:\n{out[-2000:]}\n{err[-4000:]}"
    return json.loads(out) if out.strip() else None
