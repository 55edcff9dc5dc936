"""Drives workfs-view through its control socket, as the daemon does."""

import json
import os
import socket
import struct
import subprocess

import harness

CONTEXT_FILE = {"path": "demo/.context.json", "kind": "read_only"}


class Refused(Exception):
    """A fault from the server: {"errno", "message", "remedy"}."""


class ViewServer:
    """One server for the context "demo". home is that folder in the view, and raw the same on the volume."""

    def __init__(self, node, name, volume=None, env=None, wrapper=(), **options):
        self.node, self.volume, self.mount = node, volume or node.volume, node.site.folder(name)
        self.home, self.raw = self.mount / "demo", self.volume / "demo"
        self.raw.mkdir(exist_ok=True)
        node.site.own(self.raw)
        program = node.site.programs / "workfs-view"
        if not program.exists():
            program = next(node.site.programs.parent.rglob("workfs-view"))
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(harness.PATIENCE_SECONDS)
        with theirs:
            self.process = node.spawn([*wrapper, "/bin/sh", "-c", 'exec "$0" 3<&0 </dev/null', program],
                                      stdin=theirs, stdout=None, stderr=None, env=env, **options)
        # Never root, whom the kernel would let through every permission check.
        user = node.site.user
        self.uid = user.pw_uid if user else os.getuid() or 4321
        self.gid = user.pw_gid if user else os.getgid() or 4321

    def receive(self, size):
        data = b""
        while len(data) < size:
            part = self.socket.recv(size - len(data))
            assert part, "the server closed its socket"
            data += part
        return data

    def send(self, payload):
        self.socket.sendall(struct.pack("<cI", b"Q", len(payload)) + payload)
        kind, size = struct.unpack("<cI", self.receive(5))
        answer = json.loads(self.receive(size))
        if kind == b"F":
            raise Refused(answer)
        return answer

    def ask(self, op, **fields):
        return self.send(json.dumps({"op": op, **fields}).encode())

    def start(self, **fields):
        self.ask("start", **{"volume": str(self.volume), "context": "demo", "mount": str(self.mount),
                             "source": "test, view", "uid": self.uid, "gid": self.gid, "for_jobs": True,
                             "polling": True, "routes": [CONTEXT_FILE], **fields})
        return self

    def spawn(self, argv, **options):
        """Starts a program in home, as the files' owner."""
        if os.geteuid() == 0:
            options = {"user": self.uid, "group": self.gid, "extra_groups": [], **options}
        return self.node.spawn(["env", "-C", self.home, *argv], text=True, **options)

    def run(self, *argv):
        process = self.spawn(argv, stderr=subprocess.STDOUT)
        return process.communicate(timeout=harness.PATIENCE_SECONDS)[0].strip()

    def sh(self, script):
        """Both outputs of a script."""
        return self.run("bash", "-c", script)

    def python(self, code):
        """The same for Python, where why(function, args...) names the errno of a call."""
        return self.run("/usr/bin/python3", "-c", "import ctypes, errno, mmap, os, socket, stat\n"
                        "def why(call, *args):\n"
                        "    try: call(*args); return 'ok'\n"
                        "    except OSError as error: return errno.errorcode[error.errno]\n" + code)

    def job(self, script):
        """A script's outputs and its changes."""
        self.ask("begin", job="job")
        return self.sh(script), self.ask("end", job="job")["changes"]

    def proc_number(self, file, key):
        lines = harness.proc_read(self.process.pid, file).decode().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key + ":"))

    def is_mounted(self):
        return bool(harness.mounts_beneath(self.mount))

    def close(self):
        self.socket.close()
        return self.process.wait(harness.PATIENCE_SECONDS)
