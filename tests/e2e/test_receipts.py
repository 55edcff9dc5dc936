"""Keys, crashes and leases: a job runs at most once, and what a caller was told stays true."""

import json
import os
import random
import shutil
import signal
import time
from collections import Counter

import pytest

from harness import descendants, is_alive, proc_read, wait_until
from jobs import hold, release, start_sleeper, states

KILLS = int(os.environ.get("WORKFS_TEST_KILLS", 200 if os.environ.get("CI") == "true" else 20))
KILLS_PER_SEED = 10
FINAL = {"completed", "timed_out", "canceled", "rejected", "failed", "uncertain"}


def runs(node, context="demo"):
    """The words that jobs appended to data/runs."""
    path = node.volume / context / "data/runs"
    return path.read_text().split() if path.exists() else []


def view_server(node):
    [pid] = [pid for pid in descendants(node.pid()) if b"view" in proc_read(pid, "comm")]
    return pid


def test_a_repeated_key_gives_the_first_result_even_from_a_new_daemon(loop_node):
    node, script = loop_node, "echo ran >> data/runs; echo $RANDOM; echo err >&2; exit 3"
    first = node.exec(script, "--key", "it's \"; --", status=3)
    for _ in range(2):
        again = node.exec(script, "--key", "it's \"; --", status=3)
        assert (again.stdout, again.stderr) == (first.stdout, "err\n")
        node.stop()
    assert runs(node) == ["ran"] and [job["key"] for job in node.jobs()] == ["it's \"; --"]


@pytest.mark.threads
def test_callers_with_one_key_wait_for_one_job(loop_node):
    node = loop_node
    first = hold(node)
    clients = [node.start("echo ran | tee -a data/runs", "--key", "k", "--json") for _ in range(5)]
    wait_until(lambda: len(node.jobs()) > 1, "the job to be queued")
    release(first)
    receipts = [json.loads(release(client)) for client in clients]
    assert len({(receipt["id"], receipt["nonce"], receipt["stdout"]) for receipt in receipts}) == 1
    assert runs(node) == ["ran"] and states(node) == ["completed"] * 2


def test_a_key_belongs_to_one_command_in_one_context(node):
    node.exec("true", "--key", "step")
    assert "step" in node.exec("echo ran >> data/runs", "--key", "step", status=125).stderr
    node.run("exec", "demo", "--key", "step", "--", "true", status=125)
    node.exec("echo ran >> data/runs", "--key", "step", context="other")
    assert (runs(node), runs(node, "other")) == ([], ["ran"])


def test_after_kill_9_a_started_job_is_uncertain_and_a_queued_one_failed(loop_node):
    node = loop_node
    finished = node.receipt("echo finished")
    client, sleeper = start_sleeper(node, "--key", "k", first="echo started >> data/runs")
    node.detach("echo queued >> data/runs")
    node.kill()
    assert client.wait() == 125 and b"uncertain" in client.stderr.read()
    wait_until(lambda: not is_alive(sleeper), "the job to die with the daemon")
    assert states(node) == ["completed", "uncertain", "failed"]
    before, uncertain, _ = node.jobs()
    assert before == finished and uncertain["exit_code"] is None and uncertain["nonce"]
    assert node.receipt(uncertain["command"], "--key", "k", status=125)["id"] == uncertain["id"]
    node.run("job", "wait", "demo", uncertain["id"], status=125)
    assert node.receipt("echo next >> data/runs")["generation"] > uncertain["generation"]
    assert runs(node) == ["started", "next"]


def test_the_next_daemon_removes_stale_mounts_of_which_it_has_no_record(node):
    node.run("context", "create", "demo")
    folder = node.mount()
    daemon, server = node.pid(), view_server(node)
    os.kill(daemon, signal.SIGSTOP)
    node.kill(server)
    node.kill(daemon)
    assert node.mounts() == [folder.parent]
    shutil.rmtree(node.runtime / "mounts")
    node.run("context", "list")
    assert node.mounts() == []
    assert (node.mount() / ".context.json").is_file()


def test_a_crashed_view_server_is_replaced(node):
    node.exec("echo kept > data/file")
    node.kill(view_server(node))
    wait_until(lambda: node.exec("cat data/file", status=None).stdout == "kept\n", "a new view")


def test_timeout_holds_when_the_view_server_hangs(node):
    node.configure(straggler_grace_seconds=0.1)
    client = hold(node, "--timeout", "2", then="echo text > data/file")
    os.kill(view_server(node), signal.SIGSTOP)
    client.stdin.close()
    assert node.exec("echo served", context="other").stdout == "served\n"
    assert client.wait(60) in (124, 125)
    assert states(node) in (["timed_out"], ["uncertain"])
    assert node.exec("echo next").stdout == "next\n"


def test_a_second_node_takes_over_from_a_killed_one(node):
    other = node.second()
    _, sleeper = start_sleeper(node)
    node.kill()
    other.exec("true")
    assert not is_alive(sleeper) and states(other) == ["uncertain", "completed"]


def test_a_daemon_serves_one_volume(node):
    node.exec("true")
    elsewhere = node.site.folder("elsewhere")
    assert str(node.volume) in node.exec("true", "--volume", elsewhere, status=125).stderr
    assert not (elsewhere / "demo").exists()


class Ledger:
    """Submits jobs that each write down their key, and remembers every receipt that a caller was given."""

    def __init__(self, node):
        self.node, self.seen = node, []

    def submit(self, context, key, *flags):
        return self.node.start(f"echo {key} >> data/runs", "--json", "--key", key, *flags, context=context)

    def collect(self, clients):
        for client in clients:
            out, err = client.communicate()
            assert client.returncode in (0, 125), err
            assert out or client.returncode == 125
            self.seen += [json.loads(out)] if out else []

    def check(self, context):
        jobs = self.node.jobs(context)
        stored, ran = {job["key"]: job for job in jobs}, Counter(runs(self.node, context))
        assert len(stored) == len(jobs) and ran.keys() <= stored.keys()
        for key, job in stored.items():
            assert ran[key] in {"completed": [1], "failed": [0], "uncertain": [0, 1]}[job["state"]], job
        for receipt in filter(lambda receipt: receipt.get("context") == context, self.seen):
            assert stored[receipt["key"]]["id"] == receipt["id"]
            if receipt["state"] in FINAL:
                for field in ["state", "exit_code", "nonce", "ended_at", "stdout", "changes"]:
                    assert stored[receipt["key"]][field] == receipt[field]


@pytest.mark.parametrize("seed", range(-(-KILLS // KILLS_PER_SEED)))
def test_kills_at_random_points_run_no_job_twice_and_lose_no_receipt(node, seed):
    node.configure(event_loop=["io_uring", "epoll"][seed % 2])
    dice, ledger = random.Random(seed), Ledger(node)

    def batch(number):
        return [(context, f"{number}-{index}", *dice.choice([(), (), ("--detach",), ("--parallel",)]))
                for index, context in enumerate("aabb")]

    # Kills are spread over the time that a batch takes on this machine, under its present load.
    start = time.monotonic()
    ledger.collect([ledger.submit(*job[:2]) for job in batch("first")])
    span = time.monotonic() - start
    for number in range(KILLS_PER_SEED):
        node.run("context", "list")
        daemon, jobs = node.pid(), batch(number)
        handle = os.pidfd_open(daemon)
        node.site.watch()
        clients = [ledger.submit(*job) for job in jobs]
        time.sleep(span * dice.random() ** 2)
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)
        ledger.collect(clients)
        # Retry as a caller would: at once, or for half of the kills later, so that some hit a recovery.
        if number % 2:
            ledger.collect([ledger.submit(*job[:2]) for job in jobs + batch(number - 1)])
    for context in "ab":
        ledger.collect([ledger.submit(context, "last")])
        assert ledger.seen[-1]["state"] == "completed"
        ledger.check(context)
