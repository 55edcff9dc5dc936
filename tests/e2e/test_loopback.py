"""The loopback that a context's jobs share, and the operations on its ports."""

import errno
import json
import os
import shlex
import struct
import subprocess

import jobs
import pytest
import wirekit
from harness import PATIENCE_SECONDS, wait_until
from netkit import allow
from restkit import Api
from test_isolation import MODES, use
from test_network import CURL, SECRET, give_credential, rows

# Echoes each connection, and adds "end" when its input ends. It sets no SO_REUSEADDR.
ECHO = """
import socket, sys, threading
family, address = {address}
server = socket.socket(family)
server.bind(address)
server.listen()
def echo(connection):
    with connection:
        while data := connection.recv(1 << 16):
            connection.sendall(data)
        connection.sendall(b"end")
def serve():
    while True:
        threading.Thread(target=echo, args=[server.accept()[0]], daemon=True).start()
threading.Thread(target=serve, daemon=True).start()
print("started", flush=True)
sys.stdin.read()
"""
CALL = "exec 3<> /dev/tcp/127.0.0.1/{port} && echo hi >&3 && head -n 1 <&3"


def python(script):
    return f"/usr/bin/python3 -c {shlex.quote(script)}"


def serve(node, address="socket.AF_INET, ('', 8000)"):
    client = node.start(python(ECHO.format(address=address)), "--stdin", "--parallel", stdin=subprocess.PIPE,
                        bufsize=0)
    assert client.stdout.readline() == b"started\n", client.stderr.read()
    return client


@pytest.fixture(params=["root", "user", *MODES])
def any_node(request, node):
    if request.param in MODES:
        return use(node, request.param)
    return request.getfixturevalue("user_node") if request.param == "user" else node


def test_only_the_contexts_jobs_reach_its_server(any_node):
    server = serve(any_node, "socket.AF_INET, ('', 80)")
    call = CALL.format(port=80)
    assert any_node.exec(call).stdout == "hi\n"
    assert "refused" in any_node.exec(call, context="other", status=1).stderr
    assert "refused" in any_node.exec(call, "--stateless", status=1).stderr
    assert any_node.json("port", "list", "demo") == [{"port": 80}]
    assert any_node.json("port", "list", "other") == []
    jobs.release(server)


def test_a_spare_is_on_the_same_loopback(node):
    server = serve(node)
    node.exec("true")
    wait_until(lambda: len(jobs.sandboxes(node)) == 2, "a spare")
    spares = {os.readlink(f"/proc/{pid}/ns/pid") for pid in jobs.sandboxes(node)}
    space, answer = node.exec("readlink /proc/self/ns/pid; " + CALL.format(port=8000)).stdout.split()
    assert space in spares and answer == "hi"
    jobs.release(server)


def test_a_port_is_free_once_its_job_has_ended(node):
    script = python("""if 1:
        import socket
        server = socket.socket(); server.bind(("", 8000)); server.listen()
        client = socket.create_connection(("127.0.0.1", 8000))
        server.accept()[0].close(); client.recv(1)""")
    node.exec(script)
    node.exec(script)


def test_abstract_sockets_are_the_contexts(node):
    server = serve(node, "socket.AF_UNIX, chr(0) + 'x'")
    call = python("import socket; socket.socket(socket.AF_UNIX).connect(chr(0) + 'x')")
    node.exec(call)
    assert "refused" in node.exec(call, context="other", status=1).stderr
    jobs.release(server)


@pytest.mark.parametrize("which", ["node", "user_node"])
def test_a_job_has_no_power_over_the_network(request, which):
    done = request.getfixturevalue(which).exec(python("""if 1:
        import errno, fcntl, struct
        from socket import *
        def share(kind, address):
            handle = socket(AF_INET, kind)
            handle.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)
            handle.setsockopt(SOL_SOCKET, SO_REUSEPORT, 1)
            handle.bind(address)
        for attempt in [lambda: fcntl.ioctl(socket(), 0x8914, struct.pack("16sH22x", b"lo", 0)),
                        lambda: socket(AF_PACKET, SOCK_RAW), lambda: socket(AF_INET, SOCK_RAW, IPPROTO_TCP),
                        lambda: open("/proc/sys/net/ipv4/ip_forward", "w"),
                        lambda: share(SOCK_STREAM, ("127.0.0.1", 29128))]:
            try:
                attempt()
            except OSError as error:
                print(errno.errorcode[error.errno])"""))
    assert done.stdout.split() == ["EPERM"] * 3 + ["EACCES", "EADDRINUSE"]


def test_the_namespace_ends_with_the_active_context(node):
    node.configure(context_idle_seconds=0.2)
    space = node.exec("readlink /proc/self/ns/net").stdout.strip()
    listing = ["ls", "-l", f"/proc/{node.pid()}/fd"]
    wait_until(lambda: space not in subprocess.run(listing, capture_output=True, text=True).stdout)


# Whose connection it is


def test_a_parallel_job_gets_neither_the_grant_nor_the_credential_of_another(any_node, net):
    api = net.serve(tls=False)
    give_credential(any_node, api.url, header="X-Key: {secret}", contexts=[])
    fetch = f"{CURL} -o /dev/null -w '%{{http_code}} ' {api.url}"
    without = jobs.hold(any_node, "--parallel", then=f"{fetch}/without")
    any_node.run("grant", "add", "demo", "--credential", "token")
    granted = jobs.hold(any_node, "--parallel", then=f"{fetch}/later")
    assert any_node.exec(f"{fetch}/beside").stdout == "200 "
    assert jobs.release(without) == b"403 " and jobs.release(granted) == b"200 "
    assert [(request.path, request.headers["X-Key"]) for request in api.requests] == \
        [("/beside", SECRET), ("/later", SECRET)]
    once = [("api.test", api.port, 1)]
    assert [(rows(job, "reached"), rows(job, "refused")) for job in any_node.jobs()] == \
        [([], once), (once, []), (once, [])]


def test_a_process_that_is_not_dumpable_is_still_found(user_node, net):
    api = net.serve(tls=False)
    allow(user_node, api.authority)
    other = jobs.hold(user_node, "--parallel")
    script = f"""import ctypes, urllib.request as r; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
print(r.urlopen("{api.url}").status)"""
    assert user_node.exec(python(script)).stdout == "200\n"
    jobs.release(other)


def test_a_connection_that_two_jobs_hold_is_reset(node, net):
    api = net.serve(tls=False)
    allow(node, api.authority)
    holder = node.start(python("""if 1:
        import socket, sys
        server = socket.socket(socket.AF_UNIX); server.bind(chr(0) + "x"); server.listen()
        print("started", flush=True)
        peer = server.accept()[0]; socket.recv_fds(peer, 1, 1); peer.send(b"k"); sys.stdin.read()"""),
                        "--stdin", "--parallel", stdin=subprocess.PIPE, bufsize=0)
    assert holder.stdout.readline() == b"started\n", holder.stderr.read()
    done = node.exec(python(f"""if 1:
        import socket
        peer, shared = socket.socket(socket.AF_UNIX), socket.socket()
        peer.connect(chr(0) + "x"); socket.send_fds(peer, [b"x"], [shared.fileno()]); peer.recv(1)
        shared.connect(("127.0.0.1", 29128))
        shared.send(b"GET {api.url}/ HTTP/1.0\\r\\n\\r\\n"); shared.recv(1)"""), status=1)
    assert "ConnectionResetError" in done.stderr and api.connections == 0
    assert "several jobs had its socket open" in done.stderr
    jobs.release(holder)


# port.connect and port.list


class Stream:
    def __init__(self, node, port):
        node.run("context", "list")
        self.socket = wirekit.Call(node, "port.connect", context="demo", port=port).socket
        self.frames = self.socket.makefile("rb")

    def exchange(self, *pieces):
        """Sends each piece when it is asked for, and then the end. Returns what came back."""
        pieces, kinds, received = [*pieces, b""], b"", b""
        with self.socket, self.frames:
            while True:
                kind, size = struct.unpack("<cI", self.frames.read(5))
                data, kinds = self.frames.read(size), kinds + kind
                if kind == b"W":
                    self.socket.sendall(struct.pack("<cI", b"I", len(pieces[0])) + pieces.pop(0))
                elif kind == b"O":
                    received += data
                elif kind == b"F":
                    raise wirekit.Refused(json.loads(data))
                elif kind == b"R":
                    assert kinds.startswith(b"A")
                    return received


@pytest.mark.parametrize("address", ["socket.AF_INET, ('127.0.0.1', 8000)", "socket.AF_INET6, ('::1', 8000)",
                                     "socket.AF_INET, ('workfs', 8000)"], ids=["IPv4", "IPv6", "host-name"])
def test_a_stream_reaches_a_port_from_any_node(node, other, address):
    server = serve(node, address)
    pieces = [os.urandom(50000) for _ in range(20)]
    for via in [node, other]:
        assert Stream(via, 8000).exchange(*pieces) == b"".join(pieces) + b"end"
        assert via.json("port", "list", "demo") == [{"port": 8000}]
    jobs.release(server)


def test_a_refused_port_says_why(user_node):
    def refusal(port):
        with pytest.raises(wirekit.Refused) as caught:
            Stream(user_node, port).exchange()
        return abs(caught.value.errno), str(caught.value)

    user_node.run("context", "create", "demo")
    code, text = refusal(8000)
    assert code == errno.ECONNREFUSED and "has no job running" in text
    server = serve(user_node)
    assert Stream(user_node, 8000).exchange(b"x") == b"xend"
    for port, expected, words in [(8001, errno.ECONNREFUSED, "nothing listens on port 8001"),
                                  (29128, errno.ECONNREFUSED, "own proxy"), (0, errno.EINVAL, "1 to 65535")]:
        code, text = refusal(port)
        assert code == expected and words in text
    jobs.release(server)


def test_a_server_waits_for_a_caller_that_does_not_read(node):
    server = node.start(python("""if 1:
        import select, socket
        server = socket.create_server(("", 8000)); print("started", flush=True)
        connection, sent = server.accept()[0], 0
        connection.setblocking(False)
        while sent < 1 << 28 and select.select([], [connection], [], 0.3)[1]:
            sent += connection.send(bytes(1 << 16))
        print(sent, flush=True)
        connection.setblocking(True); connection.recv(1)"""), bufsize=0)
    assert server.stdout.readline() == b"started\n", server.stderr.read()
    stream = Stream(node, 8000)
    sent = int(server.stdout.readline())
    assert sent < 1 << 25 and len(stream.exchange()) == sent
    assert server.wait(PATIENCE_SECONDS) == 0


def test_ports_are_listed_over_http_and_as_a_table(node):
    api = Api(node)
    server = serve(node)
    assert api.call("GET", "/v1/contexts/demo/ports").json["ports"] == [{"port": 8000}]
    api.call("GET", "/v1/contexts/missing/ports", status=404)
    assert node.run("port", "list", "demo").stdout.split() == ["PORT", "8000"]
    jobs.release(server)
