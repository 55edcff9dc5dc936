"""View servers that die or hang beneath a running job."""

import os
import signal

import pytest

from harness import descendants, is_alive, proc_read, wait_until
from jobs import ask_for_lease, hold, release
from storage import stacked


def servers(node):
    return [pid for pid in descendants(node.pid()) if proc_read(pid, "comm") == b"workfs-view\n"]


@pytest.mark.parametrize("then", ["echo lost >data/late", ":"], ids=["writes", "does-not-notice"])
def test_a_job_whose_server_is_killed_claims_nothing(node, then):
    node.exec("echo kept >data/early")
    [server] = servers(node)
    client, neighbour = hold(node, then=then), hold(node, then="echo x >data/f", context="other")
    queued = node.detach("cat data/early; ls data")
    node.kill(server)
    client.communicate()
    receipt = node.show(node.jobs()[1]["id"])
    assert (client.returncode, receipt["state"], receipt["changes"]) == (125, "uncertain", None)
    assert "view" in receipt["reason"]
    release(neighbour)
    assert node.wait(queued)["stdout"] == "kept\nearly\n"


def test_a_server_that_was_started_for_a_job_which_never_runs_is_ended(node):
    node.exec("echo once", "--key", "k")
    node.stop()
    node.configure(context_idle_seconds=3600)
    assert node.exec("echo once", "--key", "k").stdout == "once\n"
    wait_until(lambda: not servers(node), "the unused server to end")
    assert node.exec("echo next").stdout == "next\n"
    assert len(servers(node)) == 1


def test_a_server_that_dies_while_its_job_waits_for_the_lease_is_replaced(node):
    holder = hold(node.second())
    ask_for_lease(node)
    client = node.start("echo ran")
    # Its unmounter has the same name for a moment, and comes later in the list.
    node.kill(wait_until(lambda: servers(node), "the server to load")[0])
    release(holder)
    assert (client.communicate()[0], client.returncode) == (b"ran\n", 0)


def test_a_job_that_waits_for_a_slot_has_no_server_yet(node):
    node.configure(max_running_jobs=1)
    holder = hold(node)
    client = node.start("true", context="other")
    wait_until(lambda: node.run("job", "list", "other", status=None).stdout.count("submitted"), "its receipt")
    assert len(servers(node)) == 1
    release(holder)
    assert client.wait() == 0


def waits_for_fuse(pid):
    return any(b"request_wait" in proc_read(task, "wchan") for task in os.listdir(f"/proc/{pid}/task"))


@pytest.mark.parametrize("ending", ["storage-returns", "cancel"])
def test_a_server_blocked_on_storage_holds_up_no_other_context(node, ending):
    node.run("context", "create", "demo")
    with stacked(node, node.volume / "demo/data") as storage:
        client = hold(node, then="echo text >data/f")
        [server] = servers(node)
        storage.send_signal(signal.SIGSTOP)
        client.stdin.write(b"\n")
        wait_until(lambda: waits_for_fuse(server), "the server to block")
        node.exec("echo served >data/f", context="other")
        assert (node.mount(context="other") / "data/f").read_text() == "served\n"
        [job] = node.jobs()
        assert job["state"] == "working"
        if ending == "cancel":
            node.run("job", "cancel", "demo", job["id"], status=None)
            assert node.wait(job["id"])["state"] in ("canceled", "uncertain")
            node.exec("true", context="other")
        storage.send_signal(signal.SIGCONT)
        if ending == "storage-returns":
            release(client)
            assert node.exec("cat data/f").stdout == "text\n"
        else:
            # A server can't die while storage holds its request, and until then the context is reserved.
            wait_until(lambda: not is_alive(server), "the server to die")
            assert node.exec("echo next").stdout == "next\n"
