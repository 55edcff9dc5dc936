"""A helper that hangs holds up no question, cancel or stop, and is given up in the end."""

import os
import signal
import socket
import subprocess

import pytest

from gitkit import PRELUDE, git, job
from harness import descendants, is_alive, proc_read, wait_until
from jobs import hold, release, start_sleeper, states

pytestmark = pytest.mark.threads


def helpers(node, name):
    return [pid for pid in descendants(node.pid()) if proc_read(pid, "comm") == name + b"\n"]


def freeze_git(node):
    [server] = helpers(node, b"workfs-git")
    os.kill(server, signal.SIGSTOP)
    return server


def start_commit(node):
    """Returns the client of a job whose publish has begun, the job's id, and its commit."""
    (node.volume / ".workfs/contexts/demo/publish.owed").touch()
    client = node.start(PRELUDE + "save a 1 && git rev-parse HEAD", "--parallel", "--key", "commit")
    commit = client.stdout.readline().decode().strip()
    wait_until(lambda: not (node.volume / ".workfs/contexts/demo/publish.owed").exists(), "the publish")
    return client, next(one["id"] for one in node.jobs() if one["key"] == "commit"), commit


def assert_next_job_publishes(node, base, commit):
    assert git(node, base, "rev-parse", "workfs/demo") != commit
    assert node.receipt("true")["published"][0]["head"] == commit
    assert git(node, base, "rev-parse", "workfs/demo") == commit


def test_questions_other_jobs_and_a_cancel_pass_a_publish_that_hangs(node, base, tree):
    earlier = node.receipt("echo earlier")["id"]
    ending, (sleeper, _) = hold(node, "--parallel"), start_sleeper(node)
    queued = node.detach("true")
    server = freeze_git(node)
    client, stuck, commit = start_commit(node)
    assert node.run("job", "logs", "demo", earlier).stdout == "earlier\n"
    assert node.wait(earlier)["state"] == "completed"
    assert node.run("job", "logs", "demo", stuck).stdout == commit + "\n"
    release(ending)
    for canceled in queued, node.jobs()[2]["id"]:
        assert node.json("job", "cancel", "demo", canceled)["state"] == "canceled"
    assert sleeper.wait() != 0 and node.show(stuck)["state"] == "working"

    receipt = node.json("job", "cancel", "demo", stuck, status=None)
    assert receipt["state"] == "completed" and "workfs-git" in receipt["published"][0]["error"]
    assert client.wait() == 0 and not is_alive(server)
    assert_next_job_publishes(node, base, commit)


def test_a_canceled_job_leaves_its_publish_owed_while_git_is_busy(node, base, tree):
    sleeper, _ = start_sleeper(node, first=PRELUDE + "save a 1 && git rev-parse HEAD >$HOME/commit")
    server = freeze_git(node)
    (node.volume / ".workfs/contexts/demo/publish.owed").touch()
    other = node.detach("true", "--parallel")
    wait_until(lambda: not (node.volume / ".workfs/contexts/demo/publish.owed").exists(), "the publish")
    receipt = node.json("job", "cancel", "demo", node.jobs()[0]["id"])
    assert receipt["state"] == "canceled" and "busy" in receipt["published"][0]["error"]
    os.kill(server, signal.SIGCONT)
    assert sleeper.wait() != 0 and node.wait(other)["state"] == "completed"
    assert job(node, "cat $HOME/commit").strip() == git(node, base, "rev-parse", "workfs/demo")


def test_a_stop_gives_up_every_call(node, base, tree):
    freeze_git(node)
    others = [node.popen("worktree", "list", "demo"), node.popen("worktree", "add", "other", "app")]
    client, stuck, commit = start_commit(node)
    node.run("stop")
    assert client.wait() == 0 and node.show(stuck)["state"] == "completed"
    assert [other.wait() for other in others] == [1, 1]
    assert_next_job_publishes(node, base, commit)


def test_a_stop_ends_an_idle_helper_that_hangs(node, base):
    server = freeze_git(node)
    node.run("stop")
    wait_until(lambda: not is_alive(server), "the helper to be killed")


def test_a_call_that_stands_still_is_ended_and_the_helper_is_kept(node, base):
    node.configure(helper_timeout_seconds=0.3)
    node.run("reload")
    before = helpers(node, b"workfs-git")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"git://127.0.0.1:{silent.getsockname()[1]}/app"
        assert "helper_timeout_seconds" in node.run("repo", "add", "silent", url, status=1).stderr
    assert helpers(node, b"workfs-git") == before


def stalled_export(node):
    """Returns the client of an export that nobody reads, and the pid of workfs-pack."""
    node.exec("head -c 8M /dev/urandom >data/large")
    client = node.popen("context", "export", "demo", "-", stdout=subprocess.PIPE, bufsize=0)
    client.stdout.read(1)
    [pid] = helpers(node, b"workfs-pack")
    return client, pid


def test_jobs_are_listed_during_an_export_and_a_slow_reader_is_no_hang(node):
    node.configure(helper_timeout_seconds=0.3)
    client, _ = stalled_export(node)
    for _ in range(6):
        assert states(node) == ["completed"]
    assert node.json("job", "cancel", "demo", node.jobs()[0]["id"], status=None)["state"] == "completed"
    assert len(client.communicate()[0]) > 8 << 20 and client.returncode == 0


def test_a_packer_that_stands_still_is_ended(node):
    node.configure(helper_timeout_seconds=0.3)
    client, pid = stalled_export(node)
    os.kill(pid, signal.SIGSTOP)
    assert b"workfs-pack made no progress" in client.communicate()[1] and not is_alive(pid)
    node.exec("test -s data/large")
