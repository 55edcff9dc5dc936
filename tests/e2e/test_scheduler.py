"""Order, limits, timeouts and cancelling, on both event loops."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from containerkit import IO_URING, refusing
from harness import descendants, is_alive, proc_read, wait_until
from jobs import hold, release, sandboxes, start_sleeper, states

pytestmark = pytest.mark.usefixtures("loop_node")


def test_a_context_runs_its_jobs_one_at_a_time_in_order(node):
    first = hold(node, then="echo first >> data/log")
    queued = [node.detach(f"echo {number} >> data/log") for number in range(5)]
    assert states(node) == ["working"] + ["submitted"] * 5
    release(first)
    node.wait(queued[-1])
    assert (node.volume / "demo/data/log").read_text().split() == ["first", *"01234"]
    jobs = node.jobs()
    assert [job["id"] for job in jobs[1:]] == queued
    assert all(earlier["ended_at"] <= later["started_at"] for earlier, later in zip(jobs, jobs[1:]))
    assert len({job["nonce"] for job in jobs}) == 6


@pytest.mark.threads
def test_parallel_jobs_overlap_and_say_so(node):
    clients = [hold(node, "--parallel", then=f"touch data/{number}") for number in range(3)]
    assert states(node) == ["working"] * 3
    for client in clients:
        release(client)
    assert [job["changes"]["overlapped"] for job in node.jobs()] == [True] * 3
    assert node.receipt("touch data/alone")["changes"]["overlapped"] is False


@pytest.mark.threads
def test_contexts_run_side_by_side_up_to_the_cap(node):
    node.configure(max_running_jobs=2)
    clients = [hold(node, context=name) for name in "ab"]
    job = node.detach("true", context="c")
    assert states(node, "c") == ["submitted"]
    release(clients[0])
    assert node.wait(job, "c")["started_at"] >= node.jobs("a")[0]["ended_at"]
    release(clients[1])


def test_a_long_queue_does_not_starve_another_context(node):
    node.configure(max_running_jobs=1)
    first = hold(node, context="busy")
    queued = [node.detach("true", "--parallel", context="busy") for _ in range(6)]
    late = node.detach("true", context="quiet")
    release(first)
    assert node.wait(late, "quiet")["started_at"] < node.wait(queued[1], "busy")["started_at"]


@pytest.mark.parametrize("limit", ["max_queued_jobs", "max_queued_jobs_per_context"])
def test_a_full_queue_refuses_and_names_its_limit(node, limit):
    node.configure(**{limit: 2})
    first = hold(node)
    queued = [node.detach("true") for _ in range(2)]
    assert limit in node.exec("touch data/ran", "--key", "retry", status=125).stderr
    if limit == "max_queued_jobs_per_context":
        node.exec("true", context="other")
    release(first)
    node.wait(queued[-1])
    assert not (node.volume / "demo/data/ran").exists()
    node.exec("touch data/ran", "--key", "retry")


def test_timeout_ends_even_a_job_that_ignores_signals(node):
    node.configure(straggler_grace_seconds=0.1)
    client, sleeper = start_sleeper(node, "--timeout", "2", first="trap '' TERM HUP INT")
    assert client.wait() == 124 and not is_alive(sleeper)
    [receipt] = node.jobs()
    assert (receipt["state"], receipt["stdout"]) == ("timed_out", "started\n")
    assert receipt["duration_ms"] >= 1990


def test_default_and_maximum_timeouts(node):
    assert node.receipt("true")["timeout_seconds"] == 300
    assert "300" in node.exec("touch data/ran", "--timeout", "301", status=125).stderr
    node.stop()
    node.configure(default_timeout_seconds=0.2, max_timeout_seconds=400)
    assert node.receipt("sleep 600", status=124)["state"] == "timed_out"
    node.exec("sleep 0.3; test ! -e data/ran", "--timeout", "400")


def test_time_in_the_queue_does_not_count(node):
    node.detach("sleep 1.5")
    assert node.exec("echo ran", "--timeout", "1").stdout == "ran\n"


def test_cancel_ends_a_running_job_and_a_queued_one_never_starts(node):
    client, sleeper = start_sleeper(node)
    queued = node.detach("touch data/ran")
    assert node.json("job", "cancel", "demo", queued)["started_at"] is None
    node.run("job", "cancel", "demo", node.jobs()[0]["id"])
    assert not is_alive(sleeper) and client.wait() == 130
    node.exec("test ! -e data/ran")
    assert states(node) == ["canceled", "canceled", "completed"]
    node.run("job", "wait", "demo", queued, status=130)


def test_cancel_leaves_a_finished_job_as_it_was(node):
    receipt = node.receipt("echo done")
    node.run("job", "cancel", "demo", receipt["id"], status=None)
    assert node.show(receipt["id"]) == receipt


def test_ctrl_c_cancels(node):
    client, sleeper = start_sleeper(node, start_new_session=True)
    daemon = node.pid()
    os.killpg(client.pid, signal.SIGINT)
    assert client.wait() == 130 and not is_alive(sleeper)
    assert states(node) == ["canceled"] and node.pid() == daemon


def test_a_killed_client_leaves_its_job_running(node):
    client = node.start("echo started; sleep 0.3; seq 100000; echo ended > data/file")
    assert client.stdout.readline() == b"started\n"
    client.kill()
    assert node.wait(node.jobs()[0]["id"])["state"] == "completed"
    assert (node.volume / "demo/data/file").read_text() == "ended\n"


def test_a_client_killed_while_feeding_does_not_pass_for_the_end_of_input(node):
    hold(node, then="touch data/ran").kill()
    assert node.wait(node.jobs()[0]["id"])["state"] == "canceled"
    assert not (node.volume / "demo/data/ran").exists()


def test_detach_then_list_show_logs_and_wait(node):
    first = hold(node)
    job = node.exec("echo out; echo err >&2; exit 3", "--detach").stdout.strip()
    assert node.show(job)["state"] == "submitted"
    waiter = node.popen("job", "wait", "demo", job, "--json")
    release(first)
    receipt = json.loads(waiter.communicate()[0])
    assert waiter.returncode == receipt["exit_code"] == 3
    assert node.show(job) == node.jobs()[1] == receipt
    logs = node.run("job", "logs", "demo", job)
    assert (logs.stdout, logs.stderr) == ("out\n", "err\n")
    assert job in node.run("job", "list", "demo").stdout
    assert "completed" in node.run("job", "show", "demo", job).stdout


def test_a_job_is_unknown_to_other_contexts(node):
    job = node.detach("sleep 600", context="other")
    node.run("context", "create", "demo")
    for verb in ["show", "logs", "wait", "cancel"]:
        done = node.run("job", verb, "demo", job, status=None)
        assert done.returncode != 0 and job in done.stderr
    assert states(node, "other") in (["submitted"], ["working"])


def test_stateless_leaves_nothing(node):
    node.run("context", "list")
    node.stop()
    before = sorted(node.volume.rglob("*"))
    for _ in range(2):
        receipt = node.json("exec", "--stateless", "-c", "test ! -e file && echo 42 | tee file /tmp/a ~/a")
        assert (receipt["state"], receipt["stdout"]) == ("completed", "42\n")
    assert "key" in node.run("exec", "--stateless", "--key", "k", "-c", "true", status=125).stderr
    node.stop()
    assert sorted(node.volume.rglob("*")) == before
    assert list(node.root.rglob("file")) == []


def test_a_stateless_job_ends_with_its_client(node):
    client, sleeper = start_sleeper(node, context="--stateless")
    client.kill()
    wait_until(lambda: not is_alive(sleeper), "the job to end")


def test_stop_cancels_what_runs_and_what_waits(node):
    client, sleeper = start_sleeper(node)
    node.detach("touch data/ran")
    node.stop()
    assert not is_alive(sleeper) and client.wait() == 130
    assert states(node) in (["canceled", "canceled"], ["canceled", "failed"])
    assert not (node.volume / "demo/data/ran").exists()


def test_idle_view_and_daemon_leave_but_not_during_a_job(node):
    node.configure(context_idle_seconds=0.1, daemon_idle_seconds=0.3)
    job = node.detach("sleep 1")
    daemon = node.pid()
    wait_until(lambda: not is_alive(daemon), "the daemon to exit")
    assert node.mounts() == [] and not (node.runtime / "socket").exists()
    assert node.show(job)["state"] == "completed"


@pytest.mark.threads
def test_no_call_is_lost_to_a_daemon_that_is_leaving(node):
    node.configure(context_idle_seconds=0, daemon_idle_seconds=0.002)
    for _ in range(15):
        node.exec("echo >> data/log")
    assert (node.volume / "demo/data/log").read_text() == "\n" * 15


@pytest.mark.threads
@pytest.mark.parametrize("spares", [0, 1])
def test_jobs_leave_no_descriptor_or_process_in_the_daemon(node, spares):
    node.configure(max_spare_sandboxes=spares)
    node.exec("true")
    wait_until(lambda: len(sandboxes(node)) == spares, "the spare")
    daemon = node.pid()

    def held():
        return len(os.listdir(f"/proc/{daemon}/fd")) + len(descendants(daemon))

    before = held()
    for client in [node.start("echo a; cat", "--parallel", "--stdin") for _ in range(30)]:
        assert release(client) == b"a\n"
    wait_until(lambda: held() < before + 15, "the daemon to let go")


def uses_io_uring(pid):
    return any(b"SqMask" in proc_read(pid, f"fdinfo/{fd.name}") for fd in Path(f"/proc/{pid}/fd").iterdir())


def test_the_configured_loop_is_the_one_in_use(node):
    node.exec("true")
    assert uses_io_uring(node.pid()) == (node.settings["event_loop"] == "io_uring")


def test_blocked_io_uring_falls_back_unless_it_was_demanded(node):
    if node.settings["event_loop"] == "io_uring":
        assert "io_uring" in node.exec("echo ran", preexec_fn=refusing(*IO_URING), status=125).stderr
        node.configure(event_loop="auto")
    assert node.exec("echo ran", preexec_fn=refusing(*IO_URING)).stdout == "ran\n"
    assert not uses_io_uring(node.pid())


def test_serve_stays_in_the_foreground_until_it_is_signaled(node):
    daemon = node.popen("serve", stderr=subprocess.STDOUT)
    assert wait_until(node.pid, "the daemon to listen") == daemon.pid
    node.exec("true")
    daemon.terminate()
    assert daemon.wait() == 0 and node.mounts() == []


@pytest.mark.parametrize("flag", ["--parallel", "--stateless"])
def test_one_context_leaves_slots_to_the_others(node, flag):
    node.configure(max_running_jobs=4)
    node.run("context", "create", "quiet")
    for _ in range(4):
        node.start("sleep 300", flag, context="busy")

    def counts():
        status = node.json("status")
        return status["running_jobs"], status["queued_jobs"]

    wait_until(lambda: sum(counts()) == 4, "the jobs to arrive")
    node.exec("true", context="quiet")
    wait_until(lambda: counts() == (3, 1), "one job to be left waiting")


def test_no_slot_need_be_reserved(node):
    node.configure(max_running_jobs=2, reserved_job_slots=0)
    for client in [hold(node, "--parallel") for _ in range(2)]:
        release(client)


def test_stateless_jobs_count_in_their_context_s_queue(node):
    node.configure(max_running_jobs=1, max_queued_jobs_per_context=1)
    first = hold(node, context="other")
    waiting = node.start("true", "--stateless")
    wait_until(lambda: node.json("status")["queued_jobs"] == 1, "the job to wait")
    assert "the queue is full" in node.exec("true", "--stateless", status=125).stderr
    release(first)
    assert waiting.wait() == 0
