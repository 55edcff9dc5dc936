"""Runs workfs-proxy alone, as the daemon would: see sched/egress/protocol.h."""

import contextlib
import fcntl
import http.client
import json
import os
import signal
import socket
import ssl
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

PATIENCE_SECONDS = 60


class Proxy:
    """Serves on a free port of the loopback."""

    def __init__(self, program, plan, env=None):
        self.control, theirs = socket.socketpair()
        self.connections, their_connections = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = self.listener.getsockname()
        threading.Thread(target=self.pass_connections, daemon=True).start()
        with theirs, their_connections:
            # Out of the way first, since either may be 3 or 4 already.
            high = [fcntl.fcntl(one, fcntl.F_DUPFD_CLOEXEC, 10) for one in [theirs, their_connections]]
            self.pid = os.posix_spawn(program, [program], env or {}, file_actions=[
                (os.POSIX_SPAWN_DUP2, high[0], 3), (os.POSIX_SPAWN_DUP2, high[1], 4)])
            for fd in high:
                os.close(fd)
        self.url, self.status = "http://%s:%d" % self.address, None
        self.control.settimeout(PATIENCE_SECONDS)
        self.frames = self.control.makefile("rb")
        data = json.dumps(plan).encode()
        self.control.sendall(struct.pack("<cI", b"P", len(data)) + data)

    def pass_connections(self):
        with self.listener, self.connections, contextlib.suppress(OSError):
            while True:
                with self.listener.accept()[0] as connection:
                    connection.setblocking(False)
                    socket.send_fds(self.connections, [struct.pack("i254s2x", 0, b"")], [connection.fileno()])

    def frame(self):
        """Waits for the next (type, value). None at the end."""
        if not (header := self.frames.read(5)):
            return None
        kind, size = struct.unpack("<cI", header)
        return kind.decode(), json.loads(self.frames.read(size))

    def event(self):
        kind, value = self.frame()
        assert kind == "E", value
        return value

    def stop(self):
        """Ends the proxy, sets status, and returns the values of the frames that were left."""
        if self.status is not None:
            return []
        try:
            self.control.shutdown(socket.SHUT_WR)
            return [value for _, value in iter(self.frame, None)]
        except OSError:
            os.kill(self.pid, signal.SIGKILL)
            raise
        finally:
            self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            with contextlib.suppress(OSError):
                self.listener.shutdown(socket.SHUT_RD)
            self.frames.close()
            self.control.close()

    def send(self, data):
        """A new connection, on which data was sent."""
        connection = socket.create_connection(self.address, PATIENCE_SECONDS)
        connection.sendall(data)
        return connection

    def connect(self, authority):
        """Returns the socket, and the head of the answer to a CONNECT."""
        connection = self.send(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
        return connection, read_head(connection)

    def client(self, server, ca):
        """An http.client connection that reaches an HTTPS server through a CONNECT."""
        client = http.client.HTTPSConnection(*self.address, timeout=PATIENCE_SECONDS,
                                             context=ssl.create_default_context(cadata=ca))
        client.set_tunnel(server.name, server.port)
        return client


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head.decode()


def read_rest(connection):
    data = b""
    with connection, contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(1 << 20):
            data += piece
    return data


def make_ca():
    """The plan's "ca"."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                        "-nodes", "-subj", "/CN=test proxy", "-keyout", "key", "-out", "certificate",
                        "-addext", "keyUsage=critical,keyCertSign"],
                       cwd=folder, check=True, capture_output=True)
        return {name: Path(folder, name).read_text() for name in ["certificate", "key"]}
