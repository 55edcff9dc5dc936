"""Drives workfs-view through its control socket, as the daemon does."""

import json
import os
import socket
import struct
import subprocess

import harness
import isolation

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
        self.descriptors, their_descriptors = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.settimeout(harness.PATIENCE_SECONDS)
        self.which = {}
        with theirs, their_descriptors:
            script = 'exec "$0" 3<&0 6<&1 </dev/null >&2'
            self.process = node.spawn([*wrapper, "/bin/sh", "-c", script, program],
                                      stdin=theirs, stdout=their_descriptors, stderr=None, env=env, **options)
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
        which = self.which if op in ("routes", "rules") else {}
        return self.send(json.dumps({"op": op, **which, **fields}).encode())

    def connect(self, folder, read_only=False):
        """Mounts a connection there, and sends it ahead of the next request."""
        ours, theirs = socket.socketpair()
        options = "nosuid,nodev,noatime,default_permissions,subtype=workfs,fsname=test" + \
            (",ro" if read_only else "") + ("" if self.node.site.user or os.geteuid() else ",allow_other")
        with ours, theirs:
            mounter = self.node.spawn(["fusermount3", "-o", options, "--", folder], stdin=theirs,
                                      env={"_FUSE_COMMFD": "0"})
            assert mounter.wait(harness.PATIENCE_SECONDS) == 0, mounter.communicate()
            devices = socket.recv_fds(ours, 1, 1)[1]
        socket.send_fds(self.descriptors, [struct.pack("i", 0)], devices)
        os.close(devices[0])

    def start(self, for_jobs=True, **fields):
        """Starts the server, and its view: the jobs', or a mount's own."""
        fields = {"volume": str(self.volume), "context": "demo", "uid": self.uid, "gid": self.gid,
                  "polling": True, "routes": [CONTEXT_FILE], **fields}
        self.ask("start", **fields)
        self.connect(self.mount, fields.get("read_only") is True)
        self.which = {} if for_jobs else {"mount": 1}
        self.ask("open" if for_jobs else "mount", descriptors=1, **self.which, **fields)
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
        """A script's outputs and its changes. On a mount's own connection it is no job, and has none."""
        if self.which:
            return self.sh(script), None
        self.ask("begin", job="job")
        return self.sh(script), self.ask("end", job="job")["changes"]

    def proc_number(self, file, key):
        lines = harness.proc_read(self.process.pid, file).decode().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key + ":"))

    def is_mounted(self):
        return bool(harness.mounts_beneath(self.mount))

    def close(self):
        self.socket.close()
        self.descriptors.close()
        status = self.process.wait(harness.PATIENCE_SECONDS)
        if self.is_mounted():
            isolation.unmount(self.mount)
        return status
