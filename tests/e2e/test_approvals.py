"""Jobs that the policy denies or asks about."""

import fcntl
import json
import os
import pwd
import select
import signal
import subprocess
import termios
import time
from datetime import datetime

import pytest
from harness import PATIENCE_SECONDS, wait_until

ALLOW = ["shell(echo:*)", "shell(cat:*)", "shell(touch:*)", "shell(sleep:*)"]
ASKS = "seq 3 | tee -a output/runs"
QUESTION = b"[y/N] "


def write_config(node, name, value):
    (node.config / "new").write_text(json.dumps(value))
    (node.config / "new").replace(node.config / name)


def set_rules(node, allow=ALLOW, deny=("shell(curl:*)",)):
    write_config(node, "settings.json", {"permissions": {"allow": list(allow), "deny": list(deny)}})
    return node


@pytest.fixture
def node(node):
    return set_rules(node)


def pending(node, script=ASKS, *flags):
    receipt = node.receipt(script, *flags, status=126)
    assert receipt["state"] == "input_required"
    return receipt["id"]


def runs(node):
    path = node.volume / "demo/output/runs"
    return path.read_text().count("1\n") if path.exists() else 0


def block(node):
    """Holds up the context's queue until the function that it returns is called."""
    client = node.start("echo ready; cat", "--stdin", stdin=subprocess.PIPE)
    assert client.stdout.readline() == b"ready\n"
    return lambda: client.communicate(b"", PATIENCE_SECONDS)


class Terminal:
    """workfs, in the foreground of a pseudo-terminal. It has asked its question."""

    def __init__(self, node, *args, **streams):
        self.fd, side = os.openpty()
        self.seen = b""
        self.client = node.popen(*args, **{"stdin": side, "stdout": side, "stderr": side, **streams},
                                 start_new_session=True,
                                 preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0))
        os.close(side)
        while QUESTION not in self.seen:
            assert self.read(), self.seen

    def read(self):
        assert select.select([self.fd], [], [], PATIENCE_SECONDS)[0], self.seen
        try:
            data = os.read(self.fd, 65536)
        except OSError:
            return False
        self.seen += data
        return bool(data)

    def answer(self, keys):
        """Returns the exit status, and what followed the question."""
        os.write(self.fd, keys)
        while self.read():
            pass
        status = self.client.wait(PATIENCE_SECONDS)
        os.close(self.fd)
        return status, self.seen.partition(QUESTION)[2].decode().replace("\r\n", "\n")


@pytest.mark.parametrize("flags", [[], ["--detach"], ["--stateless"]])
def test_a_denied_job_is_rejected_whole(node, flags):
    receipt = node.receipt("touch output/ran; curl example.test", *flags, status=126)
    assert (receipt["state"], receipt["started_at"]) == ("rejected", None)
    assert receipt["policy"]["decision"] == "deny"
    assert "shell(curl:*)" in receipt["reason"] and "curl example.test" in receipt["reason"]
    assert not (node.volume / "demo/output/ran").exists()
    if "--stateless" not in flags:
        assert "does not await approval" in node.run("job", "approve", "demo", receipt["id"], status=1).stderr
        assert node.jobs() == [receipt]


def test_an_approval_covers_one_run(node):
    done = node.exec(ASKS, status=126)
    job = node.jobs()[0]["id"]
    assert done.stdout == "" and f"workfs job approve demo {job}\n" in done.stderr
    assert node.exec("echo next").stdout == "next\n"
    assert runs(node) == 0
    assert node.run("job", "approve", "demo", job).stdout == f"job {job} approved\n"
    receipt = node.wait(job)
    assert (receipt["state"], receipt["stdout"], receipt["reason"]) == ("completed", "1\n2\n3\n", None)
    assert receipt["submitted_at"] < receipt["approval"].pop("at") < receipt["started_at"]
    assert receipt["approval"] == {"decision": "approved", "by": pwd.getpwuid(os.geteuid()).pw_name,
                                   "uid": os.geteuid(), "node": receipt["node"], "via": "command"}
    for verb in ["approve", "reject"]:
        assert "already approved" in node.run("job", verb, "demo", job, status=1).stderr
    assert pending(node) != job
    assert runs(node) == 1


def test_approving_what_does_not_exist_makes_nothing(node):
    job = pending(node)
    for verb in ["approve", "reject"]:
        for wrong in [job + "0", job[:-1], ""]:
            assert "has no job" in node.run("job", verb, "demo", wrong, status=1).stderr
        node.run("job", verb, "other", job, status=1)
    assert not (node.volume / "other").exists()
    assert node.show(job)["state"] == "input_required"


def test_a_key_gives_the_same_job(node):
    job = pending(node, ASKS, "--key", "k")
    assert pending(node, ASKS, "--key", "k") == pending(node, ASKS, "--key", "k", "--detach") == job
    node.run("job", "approve", "demo", job)
    assert node.exec(ASKS, "--key", "k").stdout == "1\n2\n3\n"
    assert runs(node) == 1


def test_input_must_come_with_the_approval(node):
    job = pending(node, "tee output/copy; exit 3", "--stdin")
    assert "--stdin < FILE" in node.run("job", "approve", "demo", job, status=1).stderr
    assert node.run("job", "approve", "demo", job, "--stdin", input="text", status=3).stdout == "text"


def test_an_approved_job_keeps_its_options(node):
    job = pending(node, "seq 1; sleep 600", "--parallel", "--timeout", "0.2")
    release = block(node)
    node.run("job", "approve", "demo", job, "--attach", status=124)
    release()


@pytest.mark.parametrize("verb, state, status", [("approve", "completed", 0), ("reject", "rejected", 126),
                                                 ("cancel", "canceled", 130)])
def test_any_node_decides_and_waits(node, verb, state, status):
    other = set_rules(node.second())
    job, release = pending(node), block(node)
    waiters = [each.popen("job", "wait", "demo", job) for each in (node, other)]
    assert other.show(job)["state"] == "input_required"
    assert [waiter.poll() for waiter in waiters] == [None, None]
    other.run("job", verb, "demo", job)
    release()
    assert [waiter.wait(PATIENCE_SECONDS) for waiter in waiters] == [status, status]
    receipt = other.show(job)
    assert (receipt["state"], runs(node)) == (state, verb == "approve")
    assert receipt["node"] == node.json("status")["node"]
    if verb != "cancel":
        assert receipt["approval"]["node"] == other.json("status")["node"]
    node.run("job", "approve", "demo", job, status=1)


def test_racing_approvals_run_it_once(node):
    other = set_rules(node.second())
    for count in [1, 2]:
        job = pending(node)
        clients = [each.popen("job", "approve", "demo", job, *flags)
                   for each in (other, node) for flags in ([], ["--attach"], [])]
        assert [client.wait(PATIENCE_SECONDS) for client in clients].count(0) == 1
        assert (node.wait(job)["state"], runs(node)) == ("completed", count)


@pytest.mark.parametrize("end", ["stop", "kill", "idle", "nothing"])
def test_it_outlives_its_node(node, end):
    other = set_rules(node.second())
    if end == "idle":
        node.configure(daemon_idle_seconds=0.5, context_idle_seconds=0)
    before = node.receipt(ASKS, status=126)
    if end == "idle":
        wait_until(lambda: not node.site.watch(), "the daemon to exit")
    elif end != "nothing":
        getattr(node, end)()
    other.exec("echo")
    assert other.show(before["id"]) == before
    receipt = other.json("job", "approve", "demo", before["id"], "--attach")
    assert receipt["generation"] > before["generation"] and receipt["node"] == other.json("status")["node"]
    assert runs(node) == 1


def test_a_crash_spends_the_approval_of_a_queued_job(node):
    job = pending(node)
    block(node)
    node.run("job", "approve", "demo", job)
    node.kill()
    receipt = node.wait(job)
    assert (receipt["state"], receipt["approval"]["decision"]) == ("failed", "approved")
    node.run("job", "approve", "demo", job, status=1)
    assert runs(node) == 0


def test_it_expires_unwatched(node):
    node.configure(approval_timeout_seconds=0.3)
    late, _, _ = pending(node), pending(node, ASKS, "--key", "k"), pending(node)
    last = node.receipt(ASKS, status=126)
    node.stop()
    wait_until(lambda: time.time() > datetime.fromisoformat(last["expires_at"]).timestamp())
    assert "expired" in node.run("job", "approve", "demo", late, status=1).stderr
    assert node.receipt(ASKS, "--key", "k", status=126)["state"] == "rejected"
    assert [(job["state"], job["ended_at"]) for job in node.jobs()] == \
        [("rejected", job["expires_at"]) for job in node.jobs()]
    assert "expired" in node.run("job", "wait", "demo", pending(node), status=126).stderr
    assert runs(node) == 0


def test_pending_jobs_have_a_limit_apart_from_the_queue(node):
    node.configure(max_pending_approvals=2, max_queued_jobs=1)
    release = block(node)
    first = pending(node)
    node.detach("echo")
    pending(node)
    assert "max_pending_approvals" in node.exec(ASKS, status=125).stderr
    assert "queue is full" in node.run("job", "approve", "demo", first, status=1).stderr
    assert node.show(first)["state"] == "input_required"
    node.run("job", "reject", "demo", first)
    pending(node)
    release()


def test_a_new_denial_beats_an_approval(node):
    early, late = pending(node), pending(node)
    release = block(node)
    node.run("job", "approve", "demo", early)
    set_rules(node, deny=["shell(tee:*)"])
    assert "shell(tee:*)" in node.run("job", "approve", "demo", late, status=126).stderr
    release()
    for job in [early, late]:
        receipt = node.wait(job)
        assert (receipt["state"], receipt["policy"]["rule"]) == ("rejected", "shell(tee:*)")
    assert runs(node) == 0


def test_a_queued_job_that_now_asks_becomes_pending(node):
    set_rules(node, allow=[*ALLOW, "shell(seq:*)", "shell(tee:*)"])
    release = block(node)
    client = node.start(ASKS)
    job = wait_until(lambda: node.jobs()[1:])[0]["id"]
    waiter = node.popen("job", "wait", "demo", job)
    set_rules(node)
    assert node.show(job)["state"] == "submitted"
    release()
    assert client.wait(PATIENCE_SECONDS) == 126
    assert (node.show(job)["state"], runs(node)) == ("input_required", 0)
    node.run("job", "approve", "demo", job)
    assert (waiter.wait(PATIENCE_SECONDS), runs(node)) == (0, 1)


def test_requirement_files_are_read_again_after_a_wait(node):
    set_rules(node, allow=[*ALLOW, "shell(pip install:*)"])
    write_config(node, "sources.json", {"package_managers": {"pip": {"enabled": True,
                                                                     "blocked_packages": ["banned"]}}})
    node.exec("touch wanted.txt")
    release = block(node)
    node.detach("echo banned > wanted.txt")
    job = node.detach("pip install --no-index -r wanted.txt")
    release()
    receipt = node.wait(job)
    assert receipt["state"] == "rejected" and "banned" in receipt["reason"]


@pytest.mark.parametrize("settings, default, most", [
    ({}, 600, 600), ({"max_timeout_seconds": 60}, 60, 60), ({"max_timeout_seconds": 900}, 600, 600),
    ({"default_timeout_seconds": 30}, 30, 600)])
def test_time_limits_of_both_files(node, settings, default, most):
    node.configure(**settings)
    write_config(node, "sources.json", {"runtime": {"max_execution_time_seconds": 600}})
    assert node.receipt("echo")["timeout_seconds"] == default
    job = pending(node, ASKS, "--timeout", str(most))
    refusal = node.exec("echo", "--timeout", str(most + 1), status=125).stderr
    assert ("sources.json" if most == 600 else "workfs.json") in refusal
    write_config(node, "sources.json", {"runtime": {"max_execution_time_seconds": 50}})
    assert node.json("job", "approve", "demo", job, "--attach")["timeout_seconds"] == 50


def test_gc_keeps_it_and_delete_does_not(node):
    job = pending(node)
    node.stop()
    path = node.volume / "demo/.context.json"
    old = "2001-01-01T00:00:00Z"
    path.write_text(json.dumps({**json.loads(path.read_text()), "created_at": old, "last_accessed_at": old}))
    assert "awaits approval" in node.run("gc").stdout
    node.run("context", "delete", "demo")
    node.run("job", "approve", "demo", job, status=1)
    assert not (node.volume / "demo").exists()


def test_retention_spares_it(node):
    node.configure(receipt_max_count=1, receipt_min_seconds=1)
    job = pending(node)
    denied = node.receipt("curl", status=126)["id"]
    wait_until(lambda: node.exec("sleep 0.3") and denied not in [each["id"] for each in node.jobs()])
    assert node.show(job)["state"] == "input_required"


@pytest.mark.parametrize("keys, status, state", [
    (b"y\n", 0, "completed"), (b" Yes \n", 0, "completed"), (b"\n", 126, "rejected"),
    (b"yes but no\n", 126, "rejected"), (b"\x03", 130, "canceled"), (b"\x04", 126, "input_required")])
def test_a_terminal_is_asked(node, keys, status, state):
    exited, shown = Terminal(node, "exec", "demo", "-c", ASKS).answer(keys)
    [receipt] = node.jobs()
    assert (exited, receipt["state"], runs(node)) == (status, state, status == 0)
    assert ("1\n2\n3\n" in shown) == (status == 0)
    if state in ("completed", "rejected"):
        assert receipt["approval"]["via"] == "terminal"


def test_the_question_shows_every_byte_safely(node):
    terminal = Terminal(node, "exec", "demo", "-c", "seq '\x1b[2K\r\u202e'\n" + "x" * 5000)
    assert b"  | seq '\\x1b[2K\\x0d\\xe2\\x80\\xae'\r\n  | " + b"x" * 5000 + b"\r\n" in terminal.seen
    terminal.answer(b"n\n")
    assert b"\x1b" not in terminal.seen


@pytest.mark.parametrize("place", ["demo", "--stateless"])
def test_input_follows_the_answer(node, place):
    args = ["exec", place, "--stdin", "-c", "tr a-z A-Z; exit 4"]
    status, shown = Terminal(node, *args).answer(b"y\ntyped\n\x04")
    assert status == 4 and "TYPED\n" in shown
    (node.root / "input").write_text("y\nfiled\n")
    with open(node.root / "input") as file:
        assert Terminal(node, *args, stdin=file).answer(b"y\n") == (4, "y\nY\nFILED\n")


def test_a_signal_cancels_a_job_approved_at_a_terminal(node):
    terminal = Terminal(node, "exec", "demo", "-c", "seq 1; sleep 600")
    os.write(terminal.fd, b"y\n")
    wait_until(lambda: node.jobs()[0]["state"] == "working")
    terminal.client.send_signal(signal.SIGINT)
    assert (terminal.answer(b"")[0], node.jobs()[0]["state"]) == (130, "canceled")


def test_someone_else_answers_first(node):
    terminal = Terminal(node, "exec", "demo", "-c", ASKS)
    node.run("job", "approve", "demo", node.jobs()[0]["id"])
    status, shown = terminal.answer(b"y\n")
    assert (status, runs(node)) == (0, 1) and "already approved" in shown and "1\n2\n3\n" in shown


def test_a_stateless_job_needs_a_terminal(node):
    assert "run it at a terminal" in node.exec("seq 3", "--stateless", status=126).stderr
    for keys, status in [(b"n\n", 126), (b"\x03", 130)]:
        exited, shown = Terminal(node, "exec", "--stateless", "-c", "seq 3").answer(keys)
        assert exited == status and "1\n2\n3\n" not in shown
    assert not (node.volume / "demo").exists()
