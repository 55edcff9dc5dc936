"""Attached jobs and file calls go to the node where their context has a live job, with their streams."""

import contextlib
import fcntl
import hashlib
import json
import os
import random
import signal
import struct
import subprocess

import pytest

import httpkit
from harness import is_alive, wait_until
from jobs import hold, release, start_sleeper, states
from wirekit import call

DATA = random.Random(15).randbytes(1500000)


@pytest.fixture(params=["volume", "network"])
def pair(request, node, other):
    """A function that starts both nodes with some settings."""
    def start(**settings):
        for each in node, other:
            each.configure(**settings)
            if request.param == "network":
                httpkit.serve(each)
    return start


@contextlib.contextmanager
def frozen(node):
    pid = node.pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def is_marked_live(node):
    with open(node.volume / ".workfs/contexts/demo/holder.json") as holder:
        lock = fcntl.fcntl(holder, fcntl.F_OFD_GETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
    return struct.unpack_from("h", lock)[0] != fcntl.F_UNLCK


@pytest.mark.threads
def test_an_attached_job_runs_beside_the_holders_with_its_streams_and_status(node, other, pair):
    pair()
    running = hold(node)
    done = other.exec(r"cat; printf '\377\0' >&2; exit 7", "--parallel", "--stdin",
                      input=DATA, text=False, status=7)
    assert (done.stdout == DATA, done.stderr) == (True, b"\xff\0")
    talk = other.start("while read -r line; do echo got $line; done", "--parallel", "--stdin",
                       stdin=subprocess.PIPE, bufsize=0)
    for line in b"one\n", b"two\n":
        talk.stdin.write(line)
        assert talk.stdout.readline() == b"got " + line
    release(talk)
    queued = other.start("echo last")
    wait_until(lambda: states(node)[3:] == ["submitted"], "the job's receipt")
    release(running)
    assert release(queued) == b"last\n"
    assert {(job["node"], job["generation"]) for job in node.jobs()} == {("first", 1)}
    assert other.receipt("true")["node"] == "second" and "through the volume" not in other.log()


def test_a_reader_that_stalls_holds_the_job_back_and_loses_nothing(node, other, pair):
    pair()
    running = hold(node)
    client = other.start("head -c 12M /dev/zero; touch done", "--parallel")
    assert client.stdout.read(1) == b"\0"
    for _ in range(10):
        other.jobs()
    assert not (node.volume / "demo/done").exists()
    assert len(client.stdout.read()) == (12 << 20) - 1 and client.wait() == 0
    release(running)


def test_ctrl_c_cancels_the_job_and_a_killed_client_only_one_that_awaits_input(node, other, pair):
    pair()
    running = hold(node)
    client = hold(other, "--parallel")
    client.send_signal(signal.SIGINT)
    assert client.wait() == 130 and states(node) == ["working", "canceled"]
    lasting = other.start("echo started; until [ -e go ]; do sleep 0.01; done; head -c 2M /dev/zero",
                          "--parallel")
    assert lasting.stdout.readline() == b"started\n"
    lasting.kill()
    hold(other, "--parallel").kill()
    wait_until(lambda: states(node)[2:] == ["working", "canceled"], "the cancel")
    (node.volume / "demo/go").touch()
    assert other.wait(node.jobs()[2]["id"])["state"] == "completed"
    release(running)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_node_that_goes_has_left_its_jobs(node, other, end):
    node.configure(lease_timeout_seconds=0.5)
    running = hold(node)
    client = hold(other, "--parallel")
    getattr(other, end)()
    assert client.wait() == 125
    assert "its caller left" in node.wait(node.jobs()[1]["id"])["reason"]
    release(running)


def test_a_holder_that_stops_gives_the_canceled_receipt(node, other, pair):
    pair()
    hold(node)
    client = hold(other, "--parallel")
    node.stop()
    assert client.wait() == 130


def test_a_job_whose_holder_dies_is_uncertain_and_does_not_run_again(node, other, pair):
    pair(lease_timeout_seconds=2)
    _, sleeper = start_sleeper(node)
    script = "echo ran >>runs; echo started; sleep 600"
    client = other.start(script, "--parallel", "--key", "k")
    assert client.stdout.readline() == b"started\n"
    node.kill()
    assert client.wait() == 125 and b'is uncertain: node "first" has gone' in client.stderr.read()
    wait_until(lambda: not is_alive(sleeper), "the jobs to die")
    assert other.receipt(script, "--parallel", "--key", "k", status=125)["state"] == "uncertain"
    other.run("file", "write", "demo", "f", input="served here")
    assert (node.volume / "demo/runs").read_text() == "ran\n"


@pytest.mark.threads
def test_file_calls_go_to_a_live_job_and_stay_here_otherwise(node, other, pair):
    pair()
    running = hold(node, then="sha256sum <f")
    other.run("file", "write", "demo", "f", input=DATA, text=False)
    assert other.run("file", "read", "demo", "f", text=False).stdout == DATA
    call(other, "file.write", context="demo", path="g", content="a\0b")
    call(other, "file.edit", context="demo", path="g", old="\0", new="\0\0")
    assert (node.volume / "demo/g").read_bytes() == b"a\0\0b"
    assert "No such file" in other.run("file", "read", "demo", "missing", status=1).stderr
    assert not other.view_servers()
    assert release(running).split()[0].decode() == hashlib.sha256(DATA).hexdigest()
    wait_until(lambda: not is_marked_live(node), "the mark to go")
    with frozen(node):
        other.run("file", "write", "demo", "f", input="here")
    assert (node.volume / "demo/f").read_text() == "here"


def test_a_forwarded_call_keeps_its_token_and_its_node(node, other):
    allow = ["shell(echo:*)", "shell(read:*)", "shell(::*)"]
    (node.config / "settings.json").write_text(json.dumps({"permissions": {"allow": allow}}))
    web, running = httpkit.serve(other), hold(node)
    agent, path = web.token("agent", "demo"), "/v1/contexts/demo"
    assert web.request("PUT", f"{path}/files/f", token=web.token("viewer"), body=b"x").status == 403
    assert web.request("PUT", f"{path}/files/f", token=agent, body=DATA).status == 201
    assert web.request("GET", f"{path}/files/f", token=agent, headers={"Range": "bytes=5-"}).body == DATA[5:]
    job = web.request("POST", f"{path}/jobs", token=agent, json={"command": "true | cat"}).json["id"]
    admin = other.json("token", "create", "--role", "admin", "--name", "carol")["token"]
    approval = web.request("POST", f"{path}/jobs/{job}/reject", token=admin, json={}).json["approval"]
    assert "carol" in approval["by"] and (approval["node"], approval["via"]) == ("second", "http")
    assert not other.view_servers()
    release(running)


def test_under_a_silent_holders_job_files_are_read_here_and_changes_fail(node, other, pair):
    pair()
    other.stop()
    other.configure(lease_timeout_seconds=0.5)
    running = hold(node)
    (node.volume / "demo/f").write_text("old")
    with frozen(node):
        clients = [other.popen("file", "read", "demo", "f"), other.popen("file", "mkdir", "demo", "d")]
        (content, _), (_, refusal) = [client.communicate() for client in clients]
    assert content == b"old" and b'"first", which does not answer' in refusal
    release(running)
    assert b"not known whether" in refusal or not (node.volume / "demo/d").exists()
