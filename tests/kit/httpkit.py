"""Starts a node's daemon with an HTTP port, and makes requests to it."""

import http.client
import json as jsonlib
import os
import re
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import websocket
from harness import PATIENCE_SECONDS, wait_until

ADMIN = object()  # stands for an admin's token, made on first use


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    @property
    def json(self):
        return jsonlib.loads(self.body)

    def __repr__(self):
        return f"<{self.status} {self.body[:2000]}>"


class Web:
    """url, host and port say where it listens. certificate is the file to trust, or None without TLS."""

    def __init__(self, node, process, url, certificate):
        self.node, self.process, self.url, self.certificate = node, process, url, certificate
        self.host, self.port = urlsplit(url).hostname, urlsplit(url).port
        self.tls = certificate and ssl.create_default_context(cafile=certificate)
        self.admin_token = None

    def token(self, role="admin", context=None):
        """Makes a new token."""
        flags = ["--context", context] if context else []
        return self.node.json("token", "create", "--role", role, *flags)["token"]

    @property
    def admin(self):
        self.admin_token = self.admin_token or self.token()
        return self.admin_token

    def socket(self):
        """A connected socket, for requests written by hand."""
        plain = socket.create_connection((self.host, self.port), PATIENCE_SECONDS)
        return self.tls.wrap_socket(plain, server_hostname=self.host) if self.tls else plain

    def connect(self):
        connection = http.client.HTTPConnection(self.host, self.port, blocksize=1 << 18)
        connection.sock = self.socket()
        return connection

    def open(self, method, path, token=ADMIN, json=None, body=None, headers=None, connection=None):
        """http.client's response, unread. Closing it closes the connection, unless one was given.

        token=None sends none. An iterable body is sent in chunks, unless headers give its length.
        """
        token = self.admin if token is ADMIN else token
        sent = {"Authorization": f"Bearer {token}"} if token else {}
        if json is not None:
            body, sent["Content-Type"] = jsonlib.dumps(json).encode(), "application/json"
        used = connection or self.connect()
        try:
            used.request(method, path, body, {**sent, **(headers or {})})
            return used.getresponse()
        finally:
            if not connection and used.sock:
                used.sock.close()  # the response's own file keeps it open

    def websocket(self, path, token=ADMIN, **options):
        """A connection of the websocket-client package. Only a browser should name an origin."""
        token = self.admin if token is ADMIN else token
        return websocket.create_connection(f"ws://{self.host}:{self.port}{path}", socket=self.socket(),
                                           header={"Authorization": f"Bearer {token}"} if token else {},
                                           suppress_origin="origin" not in options, **options)

    def request(self, method, path, **options):
        with self.open(method, path, **options) as response:
            return Reply(response)


def make_certificate(node, name="tls"):
    """The paths of a self-signed certificate for the loopback addresses, and of its key."""
    certificate, key = node.config / f"{name}.crt", node.config / f"{name}.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                    "-nodes", "-days", "2", "-subj", "/CN=localhost", "-keyout", key, "-out", certificate,
                    "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1,IP:::1"],
                   check=True, capture_output=True)
    node.site.own(key)
    return certificate, key


def serve(node, tls=False, listen="127.0.0.1:0", env=None, **http_settings):
    """Replaces the node's daemon with "workfs serve --listen". Settings go into "http" of workfs.json."""
    node.stop()
    if http_settings:
        node.configure(http={**node.settings.get("http", {}), **http_settings})
    certificate, key = make_certificate(node) if tls else (None, None)
    flags = [*(["--listen", listen] if listen else []),
             *(["--tls-cert", certificate, "--tls-key", key] if tls else [])]
    node.runtime.mkdir(mode=0o700, exist_ok=True)
    node.site.own(node.runtime)
    known = len(node.log())
    with open(node.runtime / "daemon.log", "ab") as log:
        node.site.own(log.name)
        process = node.popen("serve", *map(os.fspath, flags), stdout=log, stderr=log, env=env)

    def address():
        assert process.poll() is None, f"workfs serve exited {process.returncode}: {node.log()[known:]}"
        return re.search(r"listens on (https?://\S+)\n", node.log()[known:])

    return Web(node, process, wait_until(address, "the daemon to listen")[1], certificate)
