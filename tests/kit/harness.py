"""Drives the real programs. conftest.py hands out Node objects as fixtures."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import isolation

SOURCE = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("WORKFS_PROGRAMS", SOURCE / "build/tools")).resolve()
PATIENCE_SECONDS = int(os.environ.get("WORKFS_TEST_PATIENCE", 30))
SANITIZER_REPORT = re.compile(rb"(ERROR|WARNING|SUMMARY): \w+Sanitizer|:\d+:\d+: runtime error: ")


def wait_until(condition, what="the condition", seconds=PATIENCE_SECONDS):
    """Returns condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.005)
    return value


def mounts_beneath(folder):
    """(path, type) for each mount at or beneath folder."""
    found = []
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, path, kind, *_ = line.split(b" ")
        path = Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path)))
        if path.is_relative_to(folder):
            found.append((path, kind.decode()))
    return found


def proc_read(pid, name):
    """A file of /proc/PID, or nothing if the process is gone or not ours to read."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def proc_stat(pid):
    """The fields of /proc/PID/stat from the state on."""
    return proc_read(pid, "stat").rpartition(b")")[2].split()


def is_alive(pid):
    """A zombie counts only while some of its threads are still ending."""
    fields = proc_stat(pid)
    return bool(fields) and (fields[0] not in b"ZX" or int(fields[17]) > 1)


def all_pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def descendants(*pids):
    parents = {pid: int(fields[1]) for pid in all_pids() if (fields := proc_stat(pid))}
    found, level = [], set(pids)
    while level := {pid for pid, parent in parents.items() if parent in level}:
        found += level
    return found


def read_cases(name):
    """(title, script, expected output) for each case of tests/cases/NAME.

    A case is a line "== title", a script, a line "--", and the output. What comes before the first case runs
    at the start of each.
    """
    prelude, *cases = re.split(r"^== ", (SOURCE / "tests/cases" / name).read_text("utf-8"), flags=re.M)
    assert cases, f"{name} has no case"
    for case in cases:
        title, body = case.split("\n", 1)
        script, expected = re.split(r"^--\n", body, maxsplit=1, flags=re.M)
        yield title, prelude + script, expected


class Site:
    """One test's temporary folder, with every node and process that the test starts."""

    # A tmpfs, or None. On a disk, writing and removing each daemon's copy of /etc takes a fifth of the time.
    memory = None

    def __init__(self, parent="/var/tmp", programs=PROGRAMS, user=None):
        self.root = Path(tempfile.mkdtemp(prefix="workfs-", dir=parent)).resolve()
        self.root.chmod(0o755)
        self.programs, self.user = programs, user
        self.nodes, self.clients, self.watched = [], [], {}
        self.slow_volumes, self.copies = [], []
        self.own(self.root)
        self.reports = self.folder("reports")
        self.reports.chmod(0o1777)
        self.env = {"PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "LANG": "C.UTF-8",
                    "HOME": str(self.folder("home")), "E2E_SITE": str(self.root)}
        for name in ["ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"]:
            self.env[name] = f"{os.environ.get(name, '')}:log_exe_name=1:log_path={self.reports}/report"

    def own(self, path):
        if self.user:
            os.chown(path, self.user.pw_uid, self.user.pw_gid)

    def folder(self, name):
        (self.root / name).mkdir(exist_ok=True)
        self.own(self.root / name)
        return self.root / name

    def watch(self):
        """Notes the processes that carry this site's variable, and all beneath them. Returns the living."""
        mark = f"E2E_SITE={self.root}\0".encode()
        marked = [pid for pid in all_pids() if mark in proc_read(pid, "environ")]
        for pid in {*marked, *descendants(*marked)} - self.watched.keys():
            with contextlib.suppress(ProcessLookupError):
                self.watched[pid] = os.pidfd_open(pid)
        for pid, handle in list(self.watched.items()):
            poller = select.poll()
            poller.register(handle, select.POLLIN)
            if poller.poll(0):
                os.close(self.watched.pop(pid))
        return list(self.watched)

    def end_processes(self):
        try:
            wait_until(lambda: not self.watch(), seconds=PATIENCE_SECONDS / 3)
        except AssertionError:
            pass
        problems = [f"process {pid} is left: {proc_read(pid, 'cmdline')}" for pid in self.watched]
        for handle in self.watched.values():
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            os.close(handle)
        return problems

    def end_clients(self):
        for client in self.clients:
            # "workfs stop" returns before the daemon has exited, and so before a sanitizer seeks leaks.
            if "serve" in client.args:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    client.wait(PATIENCE_SECONDS / 3)
            client.kill()
            client.wait(PATIENCE_SECONDS)
            for pipe in filter(None, [client.stdin, client.stdout, client.stderr]):
                with contextlib.suppress(BrokenPipeError):
                    pipe.close()

    def close(self):
        """Stops and removes everything. Returns what was wrong."""
        problems = []
        self.watch()
        for volume in self.slow_volumes:
            volume.heal()
        for node in self.nodes:
            try:
                node.stop()
            except (AssertionError, subprocess.TimeoutExpired) as error:
                problems.append(f"workfs stop: {error}")
        self.end_clients()
        problems += self.end_processes()
        for volume in self.slow_volumes:
            volume.unmount()
        for path, kind in reversed(mounts_beneath(self.root)):
            problems.append(f"a {kind} mount is left at {path}")
            isolation.unmount(path)
        problems += [f"{path.name}:\n{path.read_text(errors='replace')}" for path in self.reports.iterdir()]
        for node in self.nodes:
            if log := node.log():
                print(f"{node.runtime}/daemon.log:\n{log[-8000:]}")
            if SANITIZER_REPORT.search(log.encode()):
                problems.append(log)
        if os.geteuid() != 0:
            subprocess.run(["chmod", "-R", "u+rwX", self.root])
        subprocess.run(["rm", "-rf", "--one-file-system", self.root, *self.copies], check=True)
        return problems


class Node:
    """A runtime folder, and so at most one daemon, which the first command starts.

    root is a temporary folder for the test's own use too; volume, config and runtime lie beneath it.
    """

    def __init__(self, site, volume=None, **settings):
        self.site, self.root = site, site.root
        self.volume = volume or site.folder("volume")
        self.config = site.folder(f"config{len(site.nodes)}")
        self.runtime = site.root / f"run{len(site.nodes)}"
        self.program = site.programs / "workfs"
        self.env = {**site.env, "WORKFS_VOLUME": str(self.volume), "WORKFS_CONFIG": str(self.config),
                    "WORKFS_RUNTIME_DIR": str(self.runtime)}
        if site.memory:
            site.copies.append(tempfile.mkdtemp(dir=site.memory))
            site.own(site.copies[-1])
            self.env["WORKFS_SYSTEM_COPY_DIR"] = site.copies[-1]
        self.settings = {}
        site.nodes.append(self)
        if settings:
            self.configure(**settings)

    def configure(self, **settings):
        """Adds keys to workfs.json. A daemon reads it when it starts."""
        self.settings.update(settings)
        (self.config / "workfs.json").write_text(json.dumps(self.settings))

    def second(self):
        """Another node on the same volume, with a copy of the settings."""
        return Node(self.site, self.volume, **self.settings)

    def spawn(self, argv, env=None, **options):
        """Starts any program as the node's user, with its environment and env. Pipes carry bytes."""
        if user := self.site.user:
            options = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], **options}
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE,
                   "cwd": self.root, **options}
        env = {name: value for name, value in {**self.env, **(env or {})}.items() if value is not None}
        self.site.clients.append(subprocess.Popen(argv, env=env, **options))
        return self.site.clients[-1]

    def popen(self, *args, **options):
        """Starts workfs without waiting for it."""
        return self.spawn([self.program, *args], **options)

    def run(self, *args, status=0, input=None, text=True, timeout=PATIENCE_SECONDS, **options):
        """Runs workfs, and checks its exit status unless status is None. text=False gives bytes."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        client = self.popen(*args, **options)
        out, err = client.communicate(input.encode() if isinstance(input, str) else input, timeout)
        assert not SANITIZER_REPORT.search(err or b""), err.decode(errors="replace")
        assert status in (None, client.returncode), \
            f"workfs {args} exited {client.returncode}, not {status}: {(out or b'')[-2000:]} {err}"
        if text:
            out, err = (data and data.decode(errors="replace") or "" for data in (out, err))
        return subprocess.CompletedProcess(client.args, client.returncode, out, err)

    def json(self, *args, **options):
        """What workfs --json ARGS prints."""
        return json.loads(self.run("--json", *args, text=False, **options).stdout.decode())

    def exec(self, script, *flags, context="demo", **options):
        return self.run("exec", context, *flags, "-c", script, **options)

    def receipt(self, script, *flags, context="demo", **options):
        """Runs a job with --json."""
        return self.json("exec", context, *flags, "-c", script, **options)

    def start(self, script, *flags, context="demo", **options):
        """Starts a job's client without waiting for it."""
        return self.popen("exec", context, *flags, "-c", script, **options)

    def detach(self, script, *flags, context="demo"):
        """Submits a job, and returns its id."""
        return self.receipt(script, "--detach", *flags, context=context)["id"]

    def jobs(self, context="demo"):
        return self.json("job", "list", context)

    def show(self, job, context="demo"):
        return self.json("job", "show", context, job)

    def wait(self, job, context="demo"):
        """The job's final receipt, however it ended."""
        return self.json("job", "wait", context, job, status=None)

    def run_case(self, script, expected, context="demo"):
        done = self.exec(script, context=context, status=None)
        stderr = re.sub(r"workfs: processes that outlived .*\n", "", done.stderr) if " & " in script else \
            done.stderr
        assert (done.stdout.strip(), stderr) == (expected.strip(), "")

    def mount(self, *flags, context="demo", name="mount"):
        """Mounts an existing context at root/NAME, and returns the context's folder there."""
        self.run("mount", context, self.site.folder(name), *flags)
        return self.root / name / context

    def mounts(self):
        """The paths of the views mounted beneath root, by any node."""
        return [path for path, kind in mounts_beneath(self.root) if kind == "fuse.workfs"]

    def view_servers(self):
        """The running daemon's. Those of jobs and file tools have no mount that mounts() could see."""
        return [pid for pid in descendants(self.pid()) if proc_read(pid, "comm") == b"workfs-view\n"]

    def pid(self):
        """The daemon's, or None if none runs."""
        done = self.run("--json", "status", status=None)
        return json.loads(done.stdout or "{}").get("pid")

    def kill(self, pid=None):
        """kill -9 of the daemon. Returns once it is gone; its children may not be yet."""
        pid = pid or self.pid()
        assert pid in self.site.watch(), f"{pid} is no process of this test"
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_alive(pid), "the daemon to die")

    def stop(self):
        if self.runtime.is_dir():
            self.run("stop")

    def log(self):
        path = self.runtime / "daemon.log"
        return path.read_text(errors="replace") if path.is_file() else ""


def install(folder):
    """Installs the build's programs beneath folder, and returns the folder that holds workfs."""
    subprocess.run([shutil.which("meson"), "install", "-C", PROGRAMS.parent, "--no-rebuild", "--quiet",
                    "--tags", "runtime", "--destdir", folder], check=True, umask=0o022)
    return next(path for path in Path(folder).rglob("workfs") if path.is_file()).parent
