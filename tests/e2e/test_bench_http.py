"""Small runs of tools/bench-http. They check replies and memory, never speed."""

import json
import sys

from harness import PATIENCE_SECONDS, SOURCE


def bench(node, *args):
    env = {"WORKFS_PROGRAMS": str(node.site.programs), "PYTHONDONTWRITEBYTECODE": "1",
           "ASAN_OPTIONS": node.env["ASAN_OPTIONS"] + ":quarantine_size_mb=0"}
    child = node.spawn([sys.executable, SOURCE / "tools/bench-http", "--only", *args], env=env)
    out, err = child.communicate(timeout=3 * PATIENCE_SECONDS)
    assert child.returncode == 0, err.decode()
    return json.loads(out)


def test_clients_on_two_nodes_meet_no_error(node):
    figures = bench(node, "load", "--clients", "12", "--contexts", "3", "--seconds", "3")
    assert figures["errors"] == 0 and figures["rounds"] >= 12
    for memory in figures["memory_mib_by_sixths"]:
        assert memory[-1] - memory[2] < 32


def test_a_large_file_passes_through_in_little_memory(node):
    figures = bench(node, "transfer", "--mib", "128")
    assert figures["errors"] == 0 and figures["added_peak_memory_mib"] < 32


def test_many_contexts_are_listed_once_each(node):
    figures = bench(node, "listing", "--listed", "1001")
    assert (figures["errors"], figures["contexts"]) == (0, 1001)
