"""workfs builds itself in a job."""

import json
import shutil
import subprocess

import pytest

from harness import SOURCE


@pytest.mark.timeout(900)
def test_this_project_clones_builds_installs_and_runs_in_a_job(node):
    node.configure(max_timeout_seconds=850, default_timeout_seconds=850)
    node.run("context", "create", "demo")
    shutil.copytree(SOURCE, node.volume / "demo/data/origin",
                    ignore=lambda folder, names: [name for name in names if name == "__pycache__" or (
                        folder == str(SOURCE) and name.startswith((".", "build")))])
    done = node.exec("""set -e
        git -C data/origin init -q
        git -C data/origin add -A
        git -C data/origin -c user.name=test -c user.email=test@example.org commit -qm 'Add the sources'
        git clone -q data/origin repos/workfs
        prefix=$PWD/output
        cd repos/workfs
        CC=gcc meson setup build --prefix "$prefix" -Dbuildtype=plain -Dtests=disabled
        meson install -C build
        "$prefix/bin/workfs" --version""", timeout=870)
    assert done.stdout.endswith(node.run("--version").stdout)
    node.stop()
    built = node.spawn([node.volume / "demo/output/bin/workfs", "exec", "other", "--json", "-c", "echo 42"],
                       stderr=subprocess.STDOUT)
    assert json.loads(built.communicate()[0])["stdout"] == "42\n"
