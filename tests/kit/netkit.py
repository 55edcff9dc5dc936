"""A small internet on the loopback of the test run's own network namespace.

conftest.py hands it out as the fixture "net". From its first use on, NAMES resolve and nothing asks DNS.
"""

import fcntl
import http.server
import json
import os
import re
import socket
import ssl
import struct
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import isolation

SIOCSIFADDR, SIOCSIFNETMASK = 0x8916, 0x891C
PUBLIC = "11.22.33.44"  # public by its class, and given to this namespace's loopback
LOCAL_NAMES = ["api.test", "other.test", "index.test", "registry.test", "git.test", "upstream.test",
               "blocked.test", "a.wild.test", "ftp.test"]
NAMES = {**dict.fromkeys(LOCAL_NAMES, "127.0.0.1"), "public.test": PUBLIC, "www.public.test": PUBLIC}


def make_certificates(folder):
    """Returns the files of a new CA, and of a certificate and key for all of NAMES."""
    def make(name, *options):
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                        "-nodes", "-days", "2", "-subj", f"/CN=test {name}", "-keyout", f"{name}.key",
                        "-out", f"{name}.pem", *options], cwd=folder, check=True, capture_output=True)
        return folder / f"{name}.pem"

    names = ",".join(["IP:127.0.0.1", *(f"DNS:{name}" for name in NAMES)])
    ca = make("ca", "-addext", "keyUsage=critical,keyCertSign")
    return ca, make("server", "-CA", ca, "-CAkey", "ca.key", "-addext", f"subjectAltName={names}",
                    "-addext", "basicConstraints=CA:FALSE"), folder / "server.key"


def cover(path, folder, text):
    source = folder / os.path.basename(path)
    source.write_text(text)
    source.chmod(0o644)
    isolation.mount(source, path, flags=isolation.MS_BIND)


def provide_names(folder):
    """Once for each worker. It all goes when its namespaces do."""
    assert isolation.is_entered()
    lines = "".join(f"{address} {name}\n" for name, address in NAMES.items())
    if lines in (hosts := Path("/etc/hosts").read_text()):
        return
    with socket.socket() as handle:
        for request, value in [(SIOCSIFADDR, PUBLIC), (SIOCSIFNETMASK, "255.255.255.255")]:
            fcntl.ioctl(handle, request,
                        struct.pack("16sH2x4s16x", b"lo:net", socket.AF_INET, socket.inet_aton(value)))
    cover("/etc/nsswitch.conf", folder,
          "hosts: files\n" + re.sub(r"(?m)^hosts:.*", "", Path("/etc/nsswitch.conf").read_text()))
    cover("/etc/hosts", folder, lines + hosts)


class Handler(http.server.BaseHTTPRequestHandler):
    """What a server's function is given. Besides the usual, it has body, and route: the path alone."""

    protocol_version = "HTTP/1.1"

    def setup(self):
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def answer(self):
        self.body, self.route = self.read_body(), urlsplit(self.path).path
        self.server.requests.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=self.body))
        self.server.function(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = answer

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body=b"", status=200, headers=None):
        """body is bytes, text, or a value to send as JSON."""
        if not isinstance(body, (bytes, str)):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **(headers or {})}
        body = body.encode() if isinstance(body, str) else body
        self.begin(status, {**(headers or {}), "Content-Length": len(body)})
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, pieces, headers=None):
        """Sends each piece of bytes as a chunk, as soon as the iterable gives it."""
        self.begin(200, {**(headers or {}), "Transfer-Encoding": "chunked"})
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Has name, port, authority (NAME:PORT) and url. It keeps its requests, and counts its connections."""

    request_queue_size = 128

    def __init__(self, function, name, tls, port):
        super().__init__((NAMES[name], port), Handler)
        self.function, self.tls, self.requests, self.connections = function, tls, [], 0
        self.name, self.port = name, self.server_address[1]
        self.authority = f"{name}:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.authority}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True


class Net:
    """ca is the file of the CA that signed the servers' certificate."""

    def __init__(self, folder, stack):
        self.stack = stack
        self.ca, certificate, key = make_certificates(folder)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        provide_names(folder)

    def serve(self, function=lambda request: request.reply("hello\n"), name="api.test", tls=True, port=0):
        """Starts a server, which calls function with a Handler for each request. Port 0 is a free one."""
        server = Server(function, name, self.tls if tls else None, port)
        self.stack.callback(server.server_close)
        self.stack.callback(server.shutdown)
        return server


def declare(node, **sections):
    """Writes sources.json."""
    (node.config / "sources.json").write_text(json.dumps(sections))


def allow(node, *domains, blocked=(), **sections):
    """Writes a sources.json that allows these domains."""
    declare(node, web_access={"enabled": True, "allowed_domains": domains, "blocked_domains": blocked},
            **sections)
