"""Keyed jobs, file calls and mounts' users on two nodes at once, while the nodes and their storage fail.

WORKFS_TEST_JOBS is the number of jobs, and WORKFS_TEST_SEED chooses them and the faults. The work goes in
rounds of one fault each, and with WORKFS_TEST_SECONDS none begins after that time. The verdict comes from the
files that the callers themselves leave.
"""

import collections
import contextlib
import dataclasses
import itertools
import json
import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients import AS_JOBS
from file_users import LOG, FileUsers
from harness import SANITIZER_REPORT, wait_until
from pods import Pod, client_frozen, link_down

JOBS = int(os.environ.get("WORKFS_TEST_JOBS", 48))
SEED = int(os.environ.get("WORKFS_TEST_SEED", 1))
SECONDS = float(os.environ.get("WORKFS_TEST_SECONDS", "inf"))
CONTEXTS = ["red", "green", "blue"]
# Red's mounts share the jobs' connection, green's have their own, and blue has none.
MOUNTS = {"red": AS_JOBS, "green": []}
JOBS_PER_FILE_CHANGE = 3
CALLERS = 6
ROUND_JOBS = 40
LEASE_TIMEOUT_SECONDS = 7  # under three quarters of the NFS server's lease time
PATIENCE_SECONDS = 180
FINAL = {"completed", "failed", "uncertain", "canceled", "timed_out"}
OUTCOME = ["state", "exit_code", "stdout", "nonce", "started_at", "ended_at"]

# Each mark is a new name, so nothing that one client writes can hide what another wrote. Both nodes share a
# clock. A job prints the key of its predecessor in the queue, and with ticks lives on, leaving marks, for a
# fault to hit it or for other jobs to run beside it.
SCRIPT = """mark() {{ : >{key}_$run"_$1_${{EPOCHREALTIME/./}}"; }}; run=$SRANDOM; mark start
{queued} && {{ read -r last 2>/dev/null <last; echo {key} 1<>last; }}; echo "$run $last"; echo {key} >>{log}
for ((i = 0; i < {ticks}; i++)); do sleep 0.1; mark tick; done
mark end; exit {status}"""
UNTIL_KILLED = 900  # ends within the patience, so that a second run is reported and is no mere hang


@dataclasses.dataclass
class Job:
    key: str
    context: str
    dice: random.Random
    ticks: int = 0
    is_parallel: bool = False

    @property
    def status(self):
        return int(self.key) % 3

    def arguments(self, *flags):
        return ["exec", self.context, "--key", self.key, *flags, *["--parallel"] * self.is_parallel, "-c",
                SCRIPT.format(key=self.key, ticks=self.ticks, status=self.status, log=LOG,
                              queued="false" if self.is_parallel else "true")]


class Trial:
    """The callers, and all that they saw."""

    def __init__(self, pods):
        self.pods, self.dice = pods, random.Random(SEED)
        self.jobs, self.seen, self.errors = [], [], []
        self.is_over = False
        self.files = FileUsers(self, CONTEXTS, MOUNTS)

    def new_job(self, ticks=0, is_parallel=False):
        self.jobs.append(Job(f"{len(self.jobs):06}", self.dice.choice(CONTEXTS),
                             random.Random(self.dice.random()), ticks, is_parallel))
        return self.jobs[-1]

    def new_calls(self, count):
        """For that many jobs, and the changes of files among them."""
        for _ in range(count):
            job = self.new_job(2, True) if self.dice.random() < 0.2 else self.new_job()
            yield self.call, job
            if len(self.jobs) % JOBS_PER_FILE_CHANGE == 0:
                yield self.files.call, random.Random(self.dice.random())

    def answer(self, client, input=None):
        """What a --json client printed, or None after an error."""
        out, err = client.communicate(input, PATIENCE_SECONDS)
        assert not SANITIZER_REPORT.search(err), err
        assert client.returncode >= 0 or client.returncode == -signal.SIGKILL, f"a client crashed: {err}"
        with contextlib.suppress(ValueError):
            value = json.loads(out)
            if "error" not in value:
                return value
        self.errors.append((err or out).decode(errors="replace").strip() or "the client was killed")

    def ask(self, pod, *args, input=None):
        stdin = subprocess.PIPE if input else subprocess.DEVNULL
        return self.answer(pod.popen("--json", *args, stdin=stdin), input)

    def insist(self, attempt, what):
        """The first value of attempt that is not None."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (value := attempt()) is None:
            assert not self.is_over, "the test has ended"
            assert time.monotonic() < deadline, f"gave up on {what}: {self.errors[-5:]}"
            time.sleep(0.3)
        return value

    def note(self, receipt):
        if receipt:
            self.seen.append(receipt)
        return receipt if receipt and receipt["state"] in FINAL else None

    def listing(self, pod, context):
        receipts = self.ask(pod, "job", "list", context)
        self.seen += receipts or []
        return receipts

    def attempt(self, job):
        """Attached, detached and waited for on either node, or sent to both nodes at once."""
        one, other = job.dice.sample(self.pods, 2)
        way = job.dice.random()
        if way < 0.75:
            return self.note(self.ask(one, *job.arguments()))
        if way < 0.9:
            receipt = self.ask(one, *job.arguments("--detach"))
            return self.note(receipt) or receipt and self.note(
                self.ask(job.dice.choice(self.pods), "job", "wait", job.context, receipt["id"]))
        with ThreadPoolExecutor(1) as twin:
            second = twin.submit(self.ask, other, *job.arguments())
            receipts = [self.note(self.ask(one, *job.arguments())), self.note(second.result())]
        return receipts[0] or receipts[1]

    def call(self, job):
        """Retries the key until it has a final receipt, and sometimes once more."""
        for _ in range(2 if job.dice.random() < 0.05 else 1):
            receipt = self.insist(lambda: self.attempt(job), f"job {job.key}")
        return receipt

    @contextlib.contextmanager
    def victim(self, pod, ticks, *states):
        """A job that runs on the pod when the body begins, and must end in one of the states.

        One that was forwarded to the other pod is canceled, and another is tried.
        """
        def start():
            job = self.new_job(ticks)
            client = pod.popen(*job.arguments())
            if client.stdout.readline():
                [receipt] = [each for each in self.history(pod, job.context) if each["key"] == job.key]
                if receipt["node"] == pod.node.settings["node"]:
                    return job, client
                self.insist(lambda: self.ask(pod, "job", "cancel", job.context, receipt["id"]), "a cancel")
                client.communicate(timeout=PATIENCE_SECONDS)
            else:
                self.answer(client)
            if job.key not in [receipt["key"] for receipt in self.history(pod, job.context)]:
                job.ticks = 0
            self.call(job)

        job, client = self.insist(start, "a job for the fault to hit")
        with ThreadPoolExecutor(1) as reaper:
            ended = reaper.submit(client.communicate, timeout=PATIENCE_SECONDS)
            yield job
            ended.result()
        receipt = self.call(job)
        assert receipt["state"] in states, (receipt, [seen for seen in self.seen if seen["key"] == job.key])

    def history(self, pod, context):
        return self.insist(lambda: self.listing(pod, context), "a listing")


# The faults. Each is given the pod to hit, and the other one.

def kill_daemon(trial, pod, other):
    with trial.files.undisturbed(pod), trial.victim(pod, UNTIL_KILLED, "uncertain"):
        pod.kill("workfsd")


def kill_view_servers(trial, pod, other):
    with trial.victim(pod, UNTIL_KILLED, "uncertain"):
        pod.kill("workfs-view")


def stop_daemon(trial, pod, other):
    with trial.files.undisturbed(pod), trial.victim(pod, UNTIL_KILLED, "canceled", "uncertain"):
        pod.kill("workfsd", signal.SIGTERM)


def replace_pod(trial, pod, other):
    """The new pod has no proof. The test has, since it saw the old one end."""
    with trial.victim(pod, UNTIL_KILLED, "uncertain"):
        pod.replace()
        for context in CONTEXTS:
            trial.insist(lambda: trial.ask(other, "context", "recover", context), "a recovery")
        trial.files.mount_all(pod)


def freeze_node(trial, pod, other):
    """For a moment, or for longer than its own and the other node's patience. It keeps its locks."""
    with trial.victim(pod, 10, "completed", "uncertain"), pod.frozen():
        time.sleep(trial.dice.choice([1, LEASE_TIMEOUT_SECONDS + 1]))


def cut_off_client(trial, pod, other):
    """Until the server has given its lock to the other node."""
    with trial.victim(pod, UNTIL_KILLED, "uncertain") as job, link_down(pod.node):
        def is_orphaned():
            receipts = trial.listing(other, job.context) or []
            return any((each["key"], each["state"]) == (job.key, "uncertain") for each in receipts) or None

        trial.insist(is_orphaned, "the lease to expire")


def freeze_client(trial, pod, other):
    """Until the node has given up its jobs. CephFS would take minutes to give its locks away."""
    with trial.victim(pod, UNTIL_KILLED, "uncertain") as job:
        line = f'end the jobs of context "{job.context}"'
        before = pod.node.log().count(line)
        with client_frozen(pod.node):
            wait_until(lambda: pod.node.log().count(line) > before, "the node to end its jobs")


def run_rounds(trial, kinds):
    """Returns the faults that it made."""
    rounds = max(len(kinds), JOBS // ROUND_JOBS)
    faults = [kinds[i % len(kinds)] for i in range(rounds)]
    trial.dice.shuffle(faults)
    callers, deadline = ThreadPoolExecutor(CALLERS), time.monotonic() + SECONDS
    try:
        for done, fault in enumerate(faults):
            if time.monotonic() > deadline:
                return faults[:done]
            began, count = time.monotonic(), (JOBS - len(trial.jobs)) // (rounds - done) - 1
            calls = [callers.submit(*call) for call in trial.new_calls(count)]
            for call in calls[:trial.dice.randrange(max(1, len(calls) - 2 * CALLERS))]:
                call.result()
            fault(trial, *trial.dice.sample(trial.pods, 2))
            for call in calls:
                call.result()
            trial.files.await_mounts()
            print(f"{len(trial.jobs)} jobs, {fault.__name__}, {time.monotonic() - began:.1f} s", flush=True)
    finally:
        trial.is_over = True
        callers.shutdown(wait=False, cancel_futures=True)
    return faults


# The verdict

Run = collections.namedtuple("Run", "first_us last_us key id has_ended marks")


def read_runs(folder):
    """In order of their start. A mark counts until it reached the volume, however late that was."""
    marks = collections.defaultdict(list)
    for entry in os.scandir(folder):
        if match := re.fullmatch(r"(\d+)_(\d+)_(\w+)_(\d+)", entry.name):
            key, run, kind, made_us = match.groups()
            marks[key, run].append((kind, int(made_us), entry.stat().st_mtime_ns // 1000, entry.name))
    return sorted(Run(min(made_us for _, made_us, *_ in own), max(max(times) for _, *times, _ in own),
                      key, run, any(kind == "end" for kind, *_ in own), {name for *_, name in own})
                  for (key, run), own in marks.items())


def check_history(history, jobs, seen):
    assert sorted(receipt["key"] for receipt in history) == [job.key for job in jobs]
    assert {receipt["state"] for receipt in history} <= FINAL
    generations = [receipt["generation"] for receipt in history]
    assert generations == sorted(generations), "a generation went back"
    holders = {(receipt["generation"], receipt["node"]) for receipt in history}
    assert len(holders) == len(set(generations)), "two nodes had one generation"
    by_key = {receipt["key"]: receipt for receipt in history}
    for receipt in seen:
        fields = ["id", "generation", "node", *(OUTCOME if receipt["state"] in FINAL else [])]
        assert [receipt[name] for name in fields] == [by_key[receipt["key"]][name] for name in fields]


def check_runs(runs, history, jobs):
    by_key, jobs = {run.key: run for run in runs}, {job.key: job for job in jobs}
    assert len(by_key) == len(runs), f"a job ran twice: {[run for run in runs if by_key[run.key] != run]}"
    generations = {receipt["key"]: receipt["generation"] for receipt in history}
    for run, other in itertools.permutations(runs, 2):
        assert generations[run.key] >= generations[other.key] or run.last_us < other.first_us, \
            "jobs of two leases overlapped"
    for receipt in history:
        job, run = jobs[receipt["key"]], by_key.get(receipt["key"])
        assert not run or receipt["state"] != "failed", f"a failed job ran: {receipt}"
        if receipt["state"] == "completed":
            assert run and run.has_ended and receipt["stdout"].split()[0] == run.id, receipt
            assert (receipt["exit_code"], receipt["stderr"]) == (job.status, ""), receipt
            changes = receipt["changes"]
            assert {*changes["created"], *changes["modified"], *changes["deleted"]} == \
                {*run.marks, LOG, *["last"] * (not job.is_parallel)}, f"not its own changes: {receipt}"
    check_queue([run for run in runs if not jobs[run.key].is_parallel],
                [receipt for receipt in history if not jobs[receipt["key"]].is_parallel])


def check_queue(runs, history):
    by_key = {run.key: run for run in runs}
    for run, following in zip(runs, runs[1:]):
        assert run.last_us < following.first_us, "two jobs overlapped"
    assert [run.key for run in runs] == [receipt["key"] for receipt in history if receipt["key"] in by_key]
    possible_last = {""}
    for receipt in history:
        key, run = receipt["key"], by_key.get(receipt["key"])
        if receipt["state"] == "completed":
            last = receipt["stdout"].rstrip("\n").partition(" ")[2]
            assert last in possible_last, f"a job saw stale files: {receipt}"
            possible_last = {key}
        elif run:
            possible_last.add(key)


def check_database(folder, scratch, history):
    """On a copy, since Python's SQLite would share the log's index through the volume."""
    for path in folder.glob("receipts.db*"):
        shutil.copy(path, scratch)
    with contextlib.closing(sqlite3.connect(scratch / "receipts.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT id FROM receipts ORDER BY seq").fetchall() == \
            [(receipt["id"],) for receipt in history]


def report(trial, faults, histories):
    def counts(names):
        return ", ".join(f"{count} {name}" for name, count in collections.Counter(names).most_common())

    receipts = [receipt for history in histories.values() for receipt in history]
    print(f"seed {SEED}: {len(receipts)} jobs: {counts(receipt['state'] for receipt in receipts)}")
    print(f"by node: {counts(receipt['node'] for receipt in receipts)}")
    print(f"{sum(job.is_parallel for job in trial.jobs)} parallel jobs, {counts(trial.files.done)}")
    print(f"{len(faults)} faults: {counts(fault.__name__ for fault in faults)}")
    print(f"{sum(history[-1]['generation'] for history in histories.values())} lease generations, "
          f"{len(trial.seen)} receipts seen, {len(trial.errors)} errors retried:")
    vague = re.compile(rf'\b[0-9a-f]{{12}}\b|\b\d+\b|"[^"]*"|{"|".join(CONTEXTS)}\b')
    for text, count in collections.Counter(vague.sub("_", error) for error in trial.errors).most_common():
        print(f"{count:6} {' '.join(text.split())[:200]}")


@pytest.fixture
def pods(nodes):
    for node in nodes:
        node.configure(lease_timeout_seconds=LEASE_TIMEOUT_SECONDS)
        node.env["WORKFS_VIEW_NO_IDMAP"] = "1"
    pods = [Pod(node) for node in nodes]
    yield pods
    for pod in pods:
        pod.end()


@pytest.mark.timeout(900 + 4 * JOBS)
def test_faults_never_run_a_job_twice_or_lose_a_receipt(pods, storage, capsys):
    trial, node = Trial(pods), pods[0].node
    for context in CONTEXTS:
        assert trial.ask(pods[0], "context", "create", context), trial.errors
    trial.files.begin()
    kinds = [kill_daemon, kill_view_servers, stop_daemon, replace_pod, freeze_node,
             cut_off_client if storage == "nfs" else freeze_client]
    with capsys.disabled():
        print()
        faults = run_rounds(trial, kinds)
        histories = {context: trial.history(pods[0], context) for context in CONTEXTS}
        report(trial, faults, histories)

    for context, history in histories.items():
        assert trial.history(pods[1], context) == history
    for pod in pods:
        client = pod.popen("stop")
        assert client.wait(PATIENCE_SECONDS) == 0, client.stderr.read()
    for context, history in histories.items():
        jobs = [job for job in trial.jobs if job.context == context]
        check_history(history, jobs, [receipt for receipt in trial.seen if receipt["context"] == context])
        check_runs(read_runs(node.volume / context), history, jobs)
        check_database(node.volume / ".workfs/contexts" / context, node.site.folder(context), history)
    trial.files.check(histories)
    completed = sum(receipt["state"] == "completed" for history in histories.values() for receipt in history)
    assert completed >= len(trial.jobs) / 2, "too few jobs ran for the test to prove much"
