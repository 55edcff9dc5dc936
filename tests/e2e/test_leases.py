"""Two nodes on one context: whose turn it is, what each can ask of the other, and what a lost lease does."""

import fcntl
import json
import os
import signal
import subprocess
import threading

import pytest

from gitkit import add_base, add_worktree
from harness import PATIENCE_SECONDS, descendants, is_alive, wait_until
from jobs import ask_for_lease, hold, release, start_sleeper, states

COUNT = 'n=$(cat n 2>/dev/null || echo 0); mkdir busy && rmdir busy && echo $((n + 1)) | tee n'


def state_folder(node):
    return node.volume / ".workfs/contexts/demo"


def await_waiting(node, count=1):
    wait_until(lambda: json.loads(node.run("--json", "status", status=None).stdout or "{}")
               .get("queued_jobs") == count, "a job to wait")


def test_jobs_in_turn_see_each_others_files_and_share_history_and_keys(node, other):
    receipts = [(node, other)[i % 2].receipt(COUNT, "--key", str(i)) for i in range(6)]
    assert [(job["stdout"], job["node"]) for job in receipts] == \
        [(f"{i + 1}\n", ("first", "second")[i % 2]) for i in range(6)]
    assert [job["generation"] for job in receipts] == sorted({job["generation"] for job in receipts})
    assert other.receipt(COUNT, "--key", "0")["id"] == receipts[0]["id"]
    assert node.jobs() == other.jobs() == receipts


@pytest.mark.threads
def test_jobs_at_once_run_one_at_a_time_and_a_busy_node_does_not_starve_the_other(node, other):
    done, counts = threading.Event(), []

    def keep_busy():
        while not done.is_set():
            counts.append(int(node.exec(COUNT).stdout))

    threads = [threading.Thread(target=keep_busy) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(4):
            seen = len(counts)
            wait_until(lambda: len(counts) > seen, "the first node's turn")
            counts.append(int(other.exec(COUNT).stdout))
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert sorted(counts) == list(range(1, len(node.jobs()) + 1))


@pytest.mark.threads
def test_list_show_logs_wait_and_cancel_reach_the_node_that_runs_the_job(node, other):
    client, sleeper = start_sleeper(node, first=r"printf '\377\0' >&2")
    [job] = other.jobs()
    assert (job["state"], job["node"]) == ("working", "first")
    assert other.show(job["id"])["stdout"] == "started\n"
    logs = other.run("job", "logs", "demo", job["id"], text=False)
    assert (logs.stdout, logs.stderr) == (b"started\n", b"\xff\0")
    assert "no job" in other.run("job", "show", "demo", "000000000000", status=1).stderr
    waiter = other.popen("job", "wait", "demo", job["id"])
    assert other.json("job", "cancel", "demo", job["id"])["state"] == "canceled"
    assert not is_alive(sleeper) and (waiter.wait(), client.wait()) == (130, 130)


@pytest.mark.parametrize("word", ["a b", "long" * 500], ids=["in-a-link", "in-a-file"])
def test_a_detached_job_joins_the_holders_queue(node, other, word):
    client = hold(node)
    words = ["printf", "%s|", "", word]
    job = other.json("exec", "demo", "--detach", "--key", "k", "--", *words)
    assert job["state"] == "submitted"
    assert other.json("exec", "demo", "--detach", "--key", "k", "--", *words)["id"] == job["id"]
    release(client)
    final = other.wait(job["id"])
    assert (final["stdout"], final["node"]) == (f"|{word}|", "first")


def test_a_job_that_waits_for_the_lease_can_be_interrupted_and_leaves_no_receipt(node, other):
    client, asker = hold(node), ask_for_lease(other)
    for end, status in [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]:
        waiting = other.start("touch ran")
        await_waiting(other)
        waiting.send_signal(end)
        assert waiting.wait() == status
        await_waiting(other, 0)
    waiting = other.start("touch ran")
    await_waiting(other)
    other.stop()
    assert (waiting.wait(), asker.wait()) == (125, 1)
    release(client)
    node.exec("test ! -e ran")
    assert states(node) == ["completed"] * 2


def test_a_node_that_has_yielded_leaves_the_lease_to_a_slow_successor(node, other):
    client = hold(node)
    second = ask_for_lease(other)
    pid = other.pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        release(client)
        wait_until(lambda: not node.view_servers(), "the first node to let go")
        first = node.start("true")
        await_waiting(node)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert (first.wait(), second.wait()) == (0, 0)
    assert [job["generation"] for job in node.jobs()] == [1, 3]


def test_a_node_that_has_yielded_to_nobody_takes_the_lease_back(node, other):
    node.configure(lease_timeout_seconds=1)
    client = hold(node)
    waiting = ask_for_lease(other)
    other.kill()
    waiting.wait()
    release(client)
    lister = node.popen("job", "list", "demo")
    node.exec("true")
    assert lister.wait() == 0


def test_a_node_that_is_refused_the_lease_needs_no_other_lock(node, other):
    """If it did, it could freeze while it has that lock, and stop the holder."""
    client = hold(node)
    with open(state_folder(node) / "edit.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert states(other) == ["working"]
    release(client)


def test_a_key_waits_for_the_job_on_the_other_node(node, other):
    script = "echo ran | tee -a runs; until [ -e go ]; do sleep 0.01; done"
    first = node.start(script, "--key", "k")
    assert first.stdout.readline() == b"ran\n"
    retry = other.start(script, "--key", "k")
    wait_until((node.volume / ".workfs/mail").exists, "the request")
    for _ in range(2):
        other.jobs()
    node.exec("touch go", "--parallel")
    assert (first.wait(), retry.communicate()[0]) == (0, b"ran\n")
    assert (node.volume / "demo/runs").read_text() == "ran\n"


def test_a_frozen_holder_is_named_and_nothing_runs(node, other):
    other.configure(lease_timeout_seconds=0.5)
    node.exec("true")
    pid = node.pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        assert '"first", which does not answer' in other.exec("touch ran", status=125).stderr
        assert '"first", which does not answer' in other.run("job", "list", "demo", status=1).stderr
    finally:
        os.kill(pid, signal.SIGCONT)
    other.exec("test ! -e ran")


def test_delete_takes_an_idle_context_but_not_one_in_use_on_the_other_node(node, other):
    client = hold(node)
    assert 'on node "first"' in other.run("context", "delete", "demo", status=1).stderr
    release(client)
    node.mount()
    assert "in use" in other.run("context", "delete", "demo", status=1).stderr
    node.run("unmount", node.root / "mount")
    node.exec("true")
    other.run("context", "delete", "demo")
    assert not (node.volume / "demo").exists()


def take_lease_away(node):
    """As when storage lets a lock expire: the holder hears nothing, and the lock is free for the next."""
    (state_folder(node) / "lease.lock").unlink()


def test_a_node_that_has_lost_its_lock_kills_its_job(node):
    node.configure(lease_timeout_seconds=0.6)
    client, sleeper = start_sleeper(node)
    take_lease_away(node)
    assert client.wait() == 125 and b"lost the lease" in client.stderr.read()
    assert not is_alive(sleeper)
    assert node.exec("echo again").stdout == "again\n"
    assert states(node) == ["uncertain", "completed"]


def test_a_result_under_an_old_generation_is_not_accepted(node):
    client = hold(node)
    (state_folder(node) / "holder.json").write_text('{"generation": 7, "node": "usurper"}')
    assert b'"usurper" has taken it' in client.communicate()[1] and client.returncode == 125
    [job] = node.jobs()
    assert (job["state"], job["exit_code"]) == ("uncertain", None)
    assert node.receipt("true")["generation"] > 7


def serve_apart(node):
    """In a PID namespace of its own, where it can prove nothing about others' jobs. Returns its pid here."""
    keeper = node.spawn(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", node.program, "serve"])
    wait_until(node.pid, "the daemon")
    return descendants(keeper.pid)[0]


def test_the_old_node_comes_back_with_proof_and_frees_the_context(node, other):
    serve_apart(other)
    start_sleeper(node)
    node.kill()
    assert "reserved" in other.exec("true", status=125).stderr
    assert states(other) == ["uncertain"]

    node.run("context", "list")
    wait_until(lambda: other.jobs()[0]["recovery"], "the first node's proof")
    assert other.jobs()[0]["recovery"]["by"] == "first"
    other.exec("true")


def test_the_old_node_keeps_its_proof_for_a_holder_that_is_frozen_and_then_busy_refusing_jobs(node, other):
    node.configure(lease_timeout_seconds=0.3)
    pid = serve_apart(other)
    start_sleeper(node)
    node.kill()
    assert "reserved" in other.exec("true", status=125).stderr
    callers = [other.spawn(["bash", "-c", 'until "$0" exec demo -c true; do :; done', other.program],
                           stderr=subprocess.DEVNULL) for _ in range(4)]
    os.kill(pid, signal.SIGSTOP)
    try:
        for _ in range(2):
            assert "does not answer" in node.run("job", "list", "demo", status=1).stderr
    finally:
        os.kill(pid, signal.SIGCONT)
    assert [caller.wait(PATIENCE_SECONDS) for caller in callers] == [0] * 4


def test_sigterm_leaves_nothing_reserved_even_for_a_node_without_proof(node, other):
    serve_apart(other)
    client, _ = start_sleeper(node)
    node.detach("true")
    os.kill(node.pid(), signal.SIGTERM)
    assert client.wait() == 130
    other.exec("true")
    assert states(other) == ["canceled", "canceled", "completed"]


def test_in_exclusive_sharing_a_writable_mount_keeps_the_lease(node, other):
    for each in node, other:
        each.configure(sharing="exclusive")
    other.exec("echo 1 >f")
    (node.mount() / "f").write_text("2\n")
    assert '"first", which has it mounted' in other.exec("true", status=125).stderr
    assert '"first"' in other.run("mount", "demo", node.site.folder("second"), status=1).stderr
    assert (other.mount("--read-only", name="second") / "f").read_text() == "2\n"
    assert other.wait(other.detach("cat f"))["stdout"] == "2\n"
    node.run("unmount", node.root / "mount")
    assert other.exec("cat f").stdout == "2\n"


def test_a_worktree_is_added_and_removed_from_either_node_but_not_under_a_job(node, other):
    add_base(node)
    node.exec("true")
    tree = add_worktree(other)
    client = hold(node)
    assert 'on node "first"' in other.run("worktree", "remove", "demo", "app", status=1).stderr
    release(client)
    other.run("worktree", "remove", "demo", "app")
    assert not tree.exists()
    node.exec("test ! -e repos/app")
