"""What workfs says, and refuses, when it can't know how a job ended or can't store it."""

import json
import os
import shutil
import signal
import subprocess

import pytest

import isolation
from harness import descendants, proc_read, wait_until
from jobs import hold, release


def start_sleeper(node):
    client = node.start("echo started; exec sleep 600", "--key", "k")
    assert client.stdout.readline() == b"started\n"
    return client


def test_without_proof_a_context_stays_reserved_until_someone_decides(node):
    pod = node.spawn(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", node.program, "serve"])
    wait_until(node.pid, "the daemon")
    client = start_sleeper(node)
    pod.kill()
    assert client.wait() == 125

    refusal = node.exec("touch ran", status=125).stderr
    assert "reserved" in refusal and "workfs context recover demo" in refusal
    assert "reserved" in node.run("context", "delete", "demo", status=1).stderr
    [job] = node.jobs()
    assert (job["state"], job["recovery"], job["exit_code"]) == ("uncertain", None, None)
    assert not (node.volume / "demo/ran").exists()
    assert (node.mount("--read-only") / "output").is_dir()

    [freed] = node.json("context", "recover", "demo")["recovered"]
    assert freed["id"] == job["id"] and f"uid {os.geteuid()}" in freed["recovery"]["by"]
    assert "namespace" in freed["recovery"]["known"]
    assert node.exec("echo free").stdout == "free\n"
    assert node.receipt("echo started; exec sleep 600", "--key", "k", status=125)["state"] == "uncertain"
    assert node.json("context", "recover", "demo")["recovered"] == []


def test_process_1_killed_from_outside_leaves_no_result_but_frees_the_context(loop_node):
    client = start_sleeper(loop_node)
    [init] = [pid for pid in descendants(loop_node.pid()) if b"workfs-init" in proc_read(pid, "cmdline")]
    os.kill(init, signal.SIGKILL)
    assert client.wait() == 125
    [job] = loop_node.jobs()
    assert (job["state"], job["exit_code"], job["stdout"]) == ("uncertain", None, "started\n")
    assert loop_node.exec("echo next").stdout == "next\n"


def lose_reserve(node):
    """As if it were used up. No daemon can make a folder in the place of this file."""
    (node.volume / ".workfs").mkdir()
    (node.volume / ".workfs/reserve").touch()


def test_a_full_volume_gives_no_false_receipt_and_loses_none(node):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", node.volume], check=True)
    try:
        lose_reserve(node)
        done = node.run("exec", "demo", "--json", "-c", "cat /dev/zero >big; echo full", status=None)
        assert done.returncode == 125 and "could not be stored" in json.loads(done.stdout)["error"]["message"]
        assert "could not be stored" in node.run("job", "wait", "demo", node.jobs()[0]["id"],
                                                 status=125).stderr
        node.exec("touch ran", status=125)

        (node.volume / "demo/big").unlink()
        [job] = node.jobs()
        assert (job["state"], job["stdout"]) == ("completed", "full\n")
        assert "No space left" in job["stderr"]
        assert node.exec("ls ran", status=2).stdout == ""
    finally:
        node.stop()
        isolation.unmount(node.volume)


def test_a_context_removed_behind_the_daemons_back_starts_afresh(node):
    node.exec("touch old")
    shutil.rmtree(node.volume / "demo")
    node.exec("test ! -e old && touch new")
    assert (node.volume / "demo/new").exists()


@pytest.mark.parametrize("replaced", [False, True])
def test_no_job_starts_in_a_folder_that_was_moved_while_another_ran(node, replaced):
    first = hold(node)
    queued = node.detach("touch queued")
    (node.volume / "demo").rename(node.volume / "archive")
    if replaced:
        (node.volume / "demo").mkdir()
    assert "moved" in node.exec("touch late", "--parallel", "--key", "k", status=125).stderr
    release(first)
    wait_until(lambda: node.json("status")["running_jobs"] == 0, "the queue to empty")
    node.exec("touch fresh")
    assert node.show(queued)["state"] == "failed" and "moved" in node.show(queued)["reason"]

    node.exec("touch late", "--key", "k")
    assert {"fresh", "late"} <= set(os.listdir(node.volume / "demo"))
    assert not {"queued", "fresh", "late"} & set(os.listdir(node.volume / "archive"))


@pytest.fixture
def small_node(node):
    """On a volume of 2 MiB without a reserve, and letting go of a context as soon as it is idle."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", node.volume], check=True)
    node.configure(context_idle_seconds=0)
    lose_reserve(node)
    yield node
    node.stop()
    isolation.unmount(node.volume)


def test_an_unstored_receipt_outlasts_idleness_and_is_stored_unasked(small_node):
    node = small_node
    assert "could not be stored" in node.exec("cat /dev/zero >big; echo full", status=125).stderr
    wait_until(lambda: not node.view_servers(), "the view to stop")
    assert [job["state"] for job in node.jobs()] == ["working"]

    (node.volume / "demo/big").unlink()
    wait_until(lambda: node.json("status")["active_contexts"] == 0, "the context to be let go")
    node.kill()
    assert [(job["state"], job["stdout"]) for job in node.jobs()] == [("completed", "full\n")]


@pytest.mark.parametrize("restart", [False, True])
def test_deleting_a_context_frees_a_full_volume(small_node, restart):
    small_node.exec("cat /dev/zero >big", status=125)
    if restart:
        small_node.stop()
    small_node.run("context", "delete", "demo")
    assert small_node.exec("ls big", status=2).stdout == ""


def test_parallel_jobs_all_start_on_a_view_that_is_just_mounted(node):
    """Each job's start invalidates the view's root, while the others may be reading its mode."""
    node.configure(context_idle_seconds=0)
    for _ in range(25):
        for client in [node.start("true", "--parallel") for _ in range(8)]:
            assert (client.communicate()[1], client.returncode) == (b"", 0)
