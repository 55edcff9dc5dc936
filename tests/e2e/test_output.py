"""A job's input and output, on both event loops."""

import random
import re
import subprocess

import pytest

from harness import proc_read, wait_until
from jobs import hold, release

pytestmark = pytest.mark.usefixtures("loop_node")

MIB = 1 << 20


def peak_memory(pid):
    return int(re.search(rb"VmHWM:\s*(\d+) kB", proc_read(pid, "status"))[1]) * 1024


def disk_use(node):
    return sum(path.stat().st_size for path in [*node.volume.rglob("*"), node.runtime / "daemon.log"])


@pytest.fixture
def frugal_node(node):
    """Its daemon runs, and reuses freed memory at once even under AddressSanitizer."""
    node.configure(output_limit_bytes=4096)
    node.env["ASAN_OPTIONS"] += ":quarantine_size_mb=0"
    node.exec("true")
    return node


def test_input_and_both_outputs_pass_byte_for_byte(node):
    data = random.Random(1).randbytes(3 * MIB)
    done = node.exec("tee /dev/stderr", "--stdin", input=data, text=False)
    assert done.stdout == data and done.stderr == data


def test_output_streams_before_a_line_or_the_job_ends(node):
    client = node.start("printf a; printf b >&2; cat", "--stdin", stdin=subprocess.PIPE, bufsize=0)
    assert (client.stdout.read(1), client.stderr.read(1)) == (b"a", b"b")
    client.stdin.write(b"c")
    assert client.stdout.read(1) == b"c"
    assert release(client) == b""


def test_input_is_passed_on_only_when_asked(node):
    assert node.exec("cat", input="unread").stdout == ""


def test_a_job_need_not_read_all_its_input(node):
    with open("/dev/zero", "rb") as endless:
        assert node.exec("head -c 3", "--stdin", stdin=endless).stdout == "\0\0\0"


def test_logs_of_a_running_job(node):
    client = hold(node)
    assert node.run("job", "logs", "demo", node.jobs()[0]["id"]).stdout == "started\n"
    release(client)


def test_json_is_valid_for_any_bytes_and_logs_are_exact(node):
    receipt = node.receipt(b"printf 'a\\0\\377\"\\n'; touch data/\xfe")
    assert (receipt["stdout"], receipt["stdout_bytes"]) == ('a\0\ufffd"\n', 5)
    assert receipt["changes"]["created"] == ["data/\ufffd"]
    node.stop()
    assert node.run("job", "logs", "demo", receipt["id"], text=False).stdout == b'a\0\xff"\n'


def test_the_stream_is_whole_and_the_receipt_keeps_head_and_tail(node):
    node.configure(output_limit_bytes=1000)
    whole = "".join(f"{number}\n" for number in range(1, 100001))
    assert node.exec("seq 100000; echo short >&2").stdout == whole
    [receipt] = node.jobs()
    assert (receipt["truncated"], receipt["stdout_bytes"], receipt["stderr"]) == (True, len(whole), "short\n")
    gap = receipt["stdout_gap"]
    assert gap["bytes"] == len(whole) - 1000 and 0 < gap["offset"] < 1000
    kept = whole[:gap["offset"]] + whole[gap["offset"] + gap["bytes"]:]
    assert node.run("job", "logs", "demo", receipt["id"]).stdout == kept
    assert [node.receipt(f"yes | head -c {size}")["truncated"] for size in [1000, 1001]] == [False, True]


def test_yes_grows_neither_memory_nor_disk_and_holds_nobody_up(frugal_node):
    node = frugal_node
    daemon = node.pid()
    memory, disk = peak_memory(daemon), disk_use(node)
    job = node.detach("yes")
    assert node.exec("echo served", context="other").stdout == "served\n"
    wait_until(lambda: (node.show(job)["stdout_bytes"] or 0) > 128 * MIB, "128 MiB of output")
    assert node.json("job", "cancel", "demo", job)["truncated"]
    assert peak_memory(daemon) - memory < 32 * MIB and disk_use(node) - disk < 4 * MIB


def test_a_stalled_client_holds_up_only_its_own_job_and_loses_nothing(frugal_node):
    node = frugal_node
    daemon = node.pid()
    memory = peak_memory(daemon)
    client = node.start(f"head -c {64 * MIB} /dev/zero", bufsize=0)
    assert client.stdout.read(1) == b"\0"
    node.exec("sleep 0.5", context="other")
    assert node.jobs()[-1]["state"] == "working"
    assert peak_memory(daemon) - memory < 32 * MIB and peak_memory(client.pid) < 32 * MIB
    assert len(release(client)) == 64 * MIB - 1


def test_a_stalled_client_does_not_stop_the_timeout_or_the_next_job(node):
    client = node.start("yes", "--timeout", "1", bufsize=0)
    assert client.stdout.read(1) == b"y"
    assert node.exec("echo next").stdout == "next\n"
    assert node.jobs()[0]["state"] == "timed_out"
    client.communicate()
    assert client.returncode == 124


def test_a_reader_that_leaves_ends_the_job(node):
    client = node.start("yes")
    assert client.stdout.readline() == b"y\n"
    client.stdout.close()
    client.wait()
    assert node.wait(node.jobs()[0]["id"])["state"] == "canceled"
