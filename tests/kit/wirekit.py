"""Calls an operation on a node's socket, for those that no command gives as they are."""

import functools
import json
import socket
import struct

from harness import PATIENCE_SECONDS


class Refused(Exception):
    def __init__(self, fault):
        super().__init__(fault["message"])
        self.errno = fault["errno"]


@functools.cache
def version(node):
    return node.json("--version")["version"]


class Call:
    """Sent at once, to a daemon that runs. After result(), stdout and stderr hold its output."""

    def __init__(self, node, op, **params):
        self.stdout = self.stderr = b""
        data = json.dumps({"version": version(node), "volume": str(node.volume), "config": str(node.config),
                           "op": op, "params": params}).encode()
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(node.runtime / "socket"))
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.sendall(struct.pack("<cI", b"Q", len(data)) + data)

    def result(self):
        with self.socket, self.socket.makefile("rb") as frames:
            while True:
                kind, size = struct.unpack("<cI", frames.read(5))
                data = frames.read(size)
                if kind == b"O":
                    self.stdout += data
                elif kind == b"E":
                    self.stderr += data
                elif kind == b"F":
                    raise Refused(json.loads(data))
                elif kind == b"R":
                    return json.loads(data)


def call(node, op, **params):
    return Call(node, op, **params).result()
