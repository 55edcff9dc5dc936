"""The client against a scripted daemon, for the moments that a real one can't be made to repeat."""

import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import subprocess

import pytest

from harness import PATIENCE_SECONDS, wait_until

JOB = "0123456789ab"
DONE = {"id": JOB, "state": "completed", "exit_code": 0}
CANCELED = {"id": JOB, "state": "canceled", "reason": "asked to"}


class Peer:
    """The daemon's end of a connection."""

    def __init__(self, connection):
        self.connection = connection
        connection.settimeout(PATIENCE_SECONDS)

    def read(self, size):
        data = b""
        while len(data) < size:
            more = self.connection.recv(size - len(data))
            assert more, "the client hung up"
            data += more
        return data

    def receive(self):
        kind, size = struct.unpack("<cI", self.read(5))
        return kind.decode(), self.read(size)

    def params(self):
        kind, data = self.receive()
        assert kind == "Q"
        return json.loads(data)["params"]

    def send(self, kind, data=b""):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.connection.sendall(struct.pack("<cI", kind.encode(), len(data)) + data)


@pytest.fixture
def listener(node):
    node.runtime.mkdir(0o700)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(node.runtime / "socket"))
        server.listen()
        server.settimeout(PATIENCE_SECONDS)
        yield server
    (node.runtime / "socket").unlink()


@contextlib.contextmanager
def accept(listener):
    with listener.accept()[0] as connection:
        yield Peer(connection)


def finish(client):
    out, err = client.communicate(timeout=PATIENCE_SECONDS)
    return client.returncode, (out or b"").decode(), (err or b"").decode()


@pytest.mark.parametrize("accepted", [True, False])
def test_a_lost_connection_is_uncertain_and_nothing_is_sent_again(node, listener, accepted):
    client = node.start("true")
    with accept(listener) as peer:
        peer.params()
        if accepted:
            peer.send("A", JOB.encode())
    status, _, err = finish(client)
    assert status == 125 and "uncertain" in err
    assert (f"workfs job show demo {JOB}" if accepted else "workfs job list demo") in err
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.parametrize("words", [1, 10], ids=["small", "more-than-the-socket-holds"])
@pytest.mark.parametrize("retry", [True, False], ids=["told-to-retry", "never-read"])
def test_a_request_that_no_daemon_took_is_sent_again(node, listener, words, retry):
    argv = ["x" * 100000] * words
    client = node.popen("exec", "demo", "--", *argv)
    with accept(listener) as peer:
        peer.connection.recv(1, socket.MSG_PEEK)
        if retry:
            peer.send("T")
    with accept(listener) as peer:
        assert peer.params()["argv"] == argv
        peer.send("R", DONE)
    assert finish(client) == (0, "", "")


@pytest.mark.parametrize("kind, data", [("?", b""), ("R", b"{"), ("T", b"")])
def test_nonsense_after_acceptance_is_uncertain(node, listener, kind, data):
    client = node.start("true", "--json")
    with accept(listener) as peer:
        peer.params()
        peer.send("A", JOB.encode())
        peer.send(kind, data)
        status, out, _ = finish(client)
    assert status == 125 and "uncertain" in json.loads(out)["error"]["message"]


@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT], ids=["stdout", "both"])
def test_a_signal_cancels_while_output_is_stalled(node, listener, stderr):
    client = node.start("yes", stderr=stderr)
    with accept(listener) as peer:
        peer.params()
        peer.send("O", b"y" * 1000000)
        client.stdout.peek(1)
        client.send_signal(signal.SIGTERM)
        assert peer.receive() == ("C", b"")
        peer.send("R", CANCELED)
        assert client.wait(PATIENCE_SECONDS) == 130


def test_a_second_signal_leaves_at_once(node, listener):
    client = node.start("true")
    with accept(listener) as peer:
        peer.params()
        client.send_signal(signal.SIGINT)
        assert peer.receive() == ("C", b"")
        assert client.poll() is None
        client.send_signal(signal.SIGINT)
        assert client.wait(PATIENCE_SECONDS) == 130


def test_a_hangup_under_nohup_does_not_cancel(node, listener):
    client = node.spawn(["nohup", node.program, "exec", "demo", "--stdin", "-c", "cat"])
    with accept(listener) as peer:
        peer.params()
        client.send_signal(signal.SIGHUP)
        peer.send("W")
        assert peer.receive() == ("I", b"")
        peer.send("R", DONE)
    assert finish(client) == (0, "", "")


def test_input_is_read_only_on_credit(node, listener):
    (node.root / "input").write_bytes(bytes(200000))
    with open(node.root / "input", "rb") as file:
        client = node.start("head -c 1", "--stdin", stdin=file)
        with accept(listener) as peer:
            peer.params()
            peer.send("W")
            assert peer.receive() == ("I", bytes(65536))
            peer.send("R", DONE)
        assert finish(client)[0] == 0
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) == 65536


def test_unreadable_input_cancels_rather_than_ends(node, listener):
    folder = os.open(node.root, os.O_RDONLY)
    client = node.start("cat", "--stdin", stdin=folder)
    os.close(folder)
    with accept(listener) as peer:
        peer.params()
        peer.send("W")
        assert peer.receive() == ("C", b"")
        peer.send("R", CANCELED)
    status, _, err = finish(client)
    assert status == 125 and "read standard input: Is a directory" in err


def test_output_that_could_not_be_written_is_no_success(node, listener):
    with open("/dev/full", "wb") as full:
        client = node.start("echo", stdout=full)
    with accept(listener) as peer:
        peer.params()
        peer.send("O", b"\n")
        assert peer.receive() == ("C", b"")
        peer.send("R", DONE)
    status, _, err = finish(client)
    assert status == 125 and "No space left on device" in err


def test_a_list_follows_its_pages(node, listener):
    client = node.popen("job", "list", "demo", "--json")
    for cursor, jobs, following in [(None, [1, 2], 7), (7, [], 9), (9, [3], None)]:
        with accept(listener) as peer:
            assert peer.params().get("cursor") == cursor
            peer.send("R", {"jobs": [{"id": job} for job in jobs], "next": following})
    assert json.loads(finish(client)[1]) == [{"id": 1}, {"id": 2}, {"id": 3}]


def test_stop_waits_for_the_connection_to_close(node, listener):
    client = node.popen("stop")
    with accept(listener) as peer:
        peer.params()
        peer.send("R", {"stopped": True})
        with pytest.raises(subprocess.TimeoutExpired):
            client.wait(0.1)
    assert finish(client) == (0, "stopped the daemon\n", "")


def test_a_socket_of_another_user_is_refused(node, listener):
    if os.geteuid() != 0:
        pytest.skip("only root can listen as another user")
    os.seteuid(1)
    try:
        listener.listen()
    finally:
        os.seteuid(0)
    assert "user 1 listens" in node.exec("true", status=125).stderr
    with accept(listener) as peer:
        assert peer.connection.recv(1) == b""


def lone_client(node, daemon=None):
    """A copy of workfs, beside a workfsd with the given text."""
    folder = node.site.folder("bin")
    if daemon:
        (folder / "workfsd").write_text(daemon)
        (folder / "workfsd").chmod(0o755)
    return shutil.copy(node.program, folder)


@pytest.mark.parametrize("daemon, message", [
    (None, "find the program workfsd"),
    ("not a program", "Exec format error"),
    ("#!/bin/sh\nexit 1\n", "ended without saying why"),
    ("#!/bin/sh\nprintf 'F\\022\\0\\0\\0{\"message\":\"oops\"}' >&3\n", "start the daemon: oops"),
], ids=["missing", "damaged", "silent", "fault"])
def test_a_daemon_that_does_not_start_is_reported(node, daemon, message):
    status, _, err = finish(node.spawn([lone_client(node, daemon), "context", "list"]))
    assert status == 1 and message in err


def test_a_daemon_inherits_nothing_of_the_client(node):
    def spoil():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    program = lone_client(node, """#!/usr/bin/python3
import json, os, signal, sys
links = {fd: os.readlink(f"/proc/self/fd/{fd}") for fd in range(99) if os.path.exists(f"/proc/self/fd/{fd}")}
print(json.dumps([links, os.getcwd(), os.getsid(0) == os.getpid(), signal.getsignal(signal.SIGTERM),
                  list(signal.pthread_sigmask(signal.SIG_BLOCK, []))]), file=sys.stderr)
""")
    with open(os.devnull) as extra:
        finish(node.spawn([program, "context", "list"], pass_fds=[extra.fileno()], preexec_fn=spoil))
    links, *rest = json.loads(wait_until(node.log))
    assert links.pop("3").startswith("pipe:")
    assert links == {"0": "/dev/null", "1": "/dev/null", "2": str(node.runtime / "daemon.log")}
    assert rest == ["/", True, signal.SIG_DFL, []]
