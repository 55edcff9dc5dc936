"""The volume fails or hangs, the lease is lost, or the view server dies, while a job writes behind."""

import errno
import os
import random

import pytest

from harness import PATIENCE_SECONDS, is_alive, wait_until
from limitkit import MIB
from stagekit import Job, assert_sent, assert_stage_is_empty, await_no_backlog, contents, fail_instead
from test_leases import take_lease_away
from undokit import assert_same, picture, steps, undo

ERRORS = pytest.mark.parametrize("error", [errno.ENOSPC, errno.EIO, errno.ESTALE], ids=errno.errorcode.get)
SEEDS = range(int(os.environ.get("WORKFS_TEST_SEEDS", 1)))
MAKE_OLD = "mkdir old; for i in {1..9}; do echo $i >old/$i; done"
OLD = {str(number): f"{number}\n" for number in range(1, 10)}


def assert_unsent(receipt, error, *paths):
    assert receipt["state"] == "uncertain", receipt
    unsent = {**receipt["unsent"], "paths": sorted(receipt["unsent"]["paths"])}
    assert unsent == {"count": len(paths), "paths": sorted(paths), "error": os.strerror(error)}
    assert os.strerror(error) in receipt["reason"] and any(path in receipt["reason"] for path in paths)


# The request that fails, the script, and what is then unsent.
REFUSALS = [("create", "echo data >bad", ["bad"]),
            ("write", "echo data >bad", ["bad"]),
            ("flush", "echo data >bad", ["bad"]),
            ("utimens", "echo data >bad", ["bad"]),
            ("truncate", "truncate -s 1M bad", ["bad"]),
            ("rename", "echo data >tmp; mv tmp bad", ["bad"]),
            ("symlink", "ln -s good bad", ["bad"]),
            ("mkdir", "mkdir -p bad/sub; echo data >bad/sub/f", ["bad", "bad/sub", "bad/sub/f"])]


@pytest.mark.threads
@ERRORS
def test_what_the_volume_refuses_is_named_and_leaves_no_part(slow_node, error):
    node = slow_node
    for operation, script, paths in REFUSALS:
        job = Job(node)
        job.hold_back(operation)
        job(f"echo whole >good; {script}")
        fail_instead(node.slow, operation, "*/held/bad", error)
        receipt = job.end()
        assert_unsent(receipt, error, *(f"{operation}/held/{path}" for path in paths))
        assert receipt["exit_code"] == 0 and job.client.returncode == 125
        assert os.listdir(node.slow.disk / f"demo/{operation}/held") == ["good"], operation
    node.slow.heal()
    assert node.exec("cat */held/*").stdout == "whole\n" * len(REFUSALS)
    assert_stage_is_empty(node)


@ERRORS
def test_a_refused_change_to_a_file_that_was_sent(slow_node, error):
    job = Job(slow_node)
    job("mkdir new; echo one >new/f; sync new/f")
    slow_node.slow.fail("write", "/demo/new/f", error)
    job("echo two >>new/f")
    job("sync new/f", status=1)
    assert_unsent(job.end(), error, "new/f")
    assert slow_node.exec("cat new/f").stdout == "one\n"


def test_a_receipt_lists_100_paths_and_counts_all(slow_node):
    job = Job(slow_node)
    job.hold_back()
    job("touch {1..150}")
    fail_instead(slow_node.slow, "create", "/demo/new/*", errno.EDQUOT)
    unsent = job.end()["unsent"]
    assert (unsent["count"], len(set(unsent["paths"]))) == (150, 100)


@pytest.mark.threads
@ERRORS
def test_a_refused_removal_is_named(slow_node, error):
    node = slow_node
    node.exec(MAKE_OLD + "; mkdir old/sub")
    node.slow.fail("unlink rmdir", "/demo/old/@(8|sub)", error)
    assert_unsent(node.receipt("rm -r old/{1..8}", status=125), error, "old/8")
    assert_unsent(node.receipt("touch {1..5}; rm {1..5}; rmdir old/sub", status=125), error, "old/sub")
    node.slow.heal()
    assert node.exec("ls old").stdout.split() == ["8", "9", "sub"]
    undo(node, steps(node)[1]["id"], "--since")
    assert contents(node.slow.disk / "demo/old") == OLD


@ERRORS
def test_the_original_stays_if_its_copy_is_refused(slow_node, error):
    node = slow_node
    node.exec(MAKE_OLD)
    for turn, loss in enumerate(["rm -r old", ": >old/5", "mv {}/5 old/5", "mv {}/4 old/5",
                                 "echo other >tmp && mv tmp old/5"]):
        node.slow.fail("write", f"/demo/new{turn}/5", error)
        receipt = node.receipt(f"cp -r old new{turn} && " + loss.format(f"new{turn}"), status=125)
        assert_unsent(receipt, error, f"new{turn}/5")
        assert receipt["exit_code"] == 1 and contents(node.slow.disk / "demo/old") == OLD, loss


def test_after_a_failure_a_job_puts_nothing_off(slow_node):
    node, job = slow_node, Job(slow_node)
    node.slow.fail("create", "/demo/*/bad*", errno.ENOSPC)
    job("mkdir new other; : >new/bad")
    await_no_backlog(node)
    for folder in ["new", "other", "later"]:
        assert "No space left" in job(f"mkdir -p {folder}; touch {folder}/bad2", status=1)
        job(f"echo at once >{folder}/good")
        assert contents(node.slow.disk / "demo" / folder) == {"good": "at once\n"}
    assert_unsent(job.end(), errno.ENOSPC, "new/bad")
    assert_sent(node.receipt("mkdir next; touch next/f"))


def test_a_nearly_full_volume_has_nothing_put_off(slow_node):
    node = slow_node
    node.slow.set_free(400 * MIB)
    node.exec(MAKE_OLD)
    node.slow.fail("write unlink", "/demo/*/9", errno.ENOSPC)
    receipt = node.receipt("cp -r old new; rm old/{1..9}", status=1)
    assert (receipt["state"], receipt["send_ms"]) == ("completed", None)
    assert receipt["stderr"].count("No space left") == 2


def test_a_volume_that_hangs_leaves_canceled_jobs_uncertain(slow_node):
    """They run side by side, since each is given up only after seconds."""
    node, jobs = slow_node, []
    hangs = {"sends": ("write", "/sends/new/5", "cp -r old new"),
             "removes": ("unlink", "/removes/old/9", "rm old/{1..9}"),
             "moves": ("write", "/moves/new/5", "cp -r old new && rm -r old")}
    for context, (operation, path, script) in hangs.items():
        node.exec(MAKE_OLD, context=context)
        node.slow.hang(operation, path)
        jobs.append(Job(node, context=context))
        jobs[-1].send(script)
        node.slow.wait_for(operation, path)
    for job in jobs:
        job.client.terminate()
    assert [job.end()["state"] for job in jobs] == ["uncertain"] * 3
    node.slow.heal()
    assert node.exec("cat old/*", context="moves").stdout == "".join(OLD.values())


@pytest.mark.parametrize("script, operation, path", [("cp -r old new/held && rm -r old", "mkdir", "new/held"),
                                                     ("rm old/{1..9}", "unlink", "old/9")],
                         ids=["sending", "removing"])
def test_nothing_more_is_sent_once_the_lease_is_lost(slow_node, script, operation, path):
    node, home = slow_node, slow_node.slow.disk / "demo"
    node.configure(lease_timeout_seconds=2)
    node.exec(MAKE_OLD)
    job, servers = Job(node), node.view_servers()
    node.slow.hang(operation, f"/demo/{path}")
    job.send(f"mkdir new; {script}")
    node.slow.wait_for(operation, f"/demo/{path}")
    take_lease_away(node)
    assert job.end()["state"] == "uncertain" and "lost the lease" in job.complaint
    wait_until(lambda: not any(map(is_alive, servers)), "the view server to end")
    node.slow.heal()
    node.exec("true")
    assert os.listdir(home / "new") == [] and (home / "old/9").exists()
    assert operation == "unlink" or contents(home / "old") == OLD
    undo(node, job.id)
    assert contents(home / "old") == OLD and not (home / "new").exists()


CHANGES = "create mkdir symlink link rename unlink rmdir write utimens"
TREE = """cd data; mkdir -p old/{a,b/c}; for f in old/{.,a,b,b/c}/{1..6}; do yes $f | head -c 9000 >$f; done
    ln -s a/1 old/link; tar cf old.tar -C old ."""
WORK = {"unpack": "mkdir new; tar xf old.tar -C new",
        "replace": "mkdir new; for f in old/{a,b}/[1-4]; do tr a-z A-Z <$f >new/tmp; mv new/tmp $f; "
                   "mkdir -p new/$f; done; mkdir swap; cp old/[1-6] swap; "
                   "sed -i s/old/new/ old/[1-3]; rm -r old/b/c; mv swap old/b/d",
        "remove": "rm -r old"}


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_server_is_killed_at_random_points(slow_node, seed, work):
    """A point is a number of changes that have reached the volume."""
    node, slow, dice = slow_node, slow_node.slow, random.Random(f"{seed} {work}")
    data, script = slow.disk / "demo/data", f"set -e; cd data; {WORK[work]}"

    def changes():
        return len(slow.requests(CHANGES, "/demo/data/*"))

    slow.remount(write_us=2000)
    node.exec(TREE)
    before, old = picture(data), contents(data)
    slow.forget()
    assert_sent(node.receipt(script))
    total, new = changes(), contents(data)
    undo(node)
    for point in dice.sample(range(1, total), 3):
        [server] = node.view_servers()
        node.site.watch()
        slow.forget()
        client = node.start(script)
        wait_until(lambda: changes() >= point or client.poll() is not None, f"change {point}")
        node.kill(server)
        client.communicate(timeout=PATIENCE_SECONDS)
        receipt, found = node.jobs()[-1], contents(data)
        assert receipt["state"] == "uncertain" or (receipt["state"], found) == ("completed", new), point
        assert [path for path in old if found.get(path) not in (old[path], new.get(path))] == [], point
        undo(node, receipt["id"])
        assert_same(picture(data), before, [f"killed at change {point} of {total}"])


@pytest.mark.parametrize("script, operation, path", [
    ("echo new >tmp; mv tmp old/1", "rename", "tmp"),
    ("echo new >tmp; mv tmp old/1", "link", "old/1"),
    ("echo new >tmp; mv tmp old/fresh", "rename", "tmp"),
    ("mkdir new; echo new >new/tmp; mv new/tmp old/1", "rename", "new/tmp"),
    ("echo new >tmp; rm tmp", "unlink", "tmp"),
    ("mkdir tmp; rmdir tmp", "rmdir", "tmp"),
    ("mv old/2 a; mv a b", "rename", "b"),
    ("mv old/2 old/1", "rename", "old/2"),
    ("mkdir new; echo a >new/a; mv new old/new", "rename", "new")])
def test_the_server_is_killed_between_a_record_and_its_change(slow_node, script, operation, path):
    node, data = slow_node, slow_node.slow.disk / "demo/data"
    node.exec(f"cd data; {MAKE_OLD}")
    before, [server] = picture(data), node.view_servers()
    node.slow.hang(operation, f"/demo/data/{path}")
    node.slow.forget()
    client = node.start(f"cd data; {script}")
    node.slow.wait_for(operation, f"/demo/data/{path}")
    node.kill(server)
    client.communicate(timeout=PATIENCE_SECONDS)
    node.slow.heal()
    undo(node, node.jobs()[-1]["id"])
    assert_same(picture(data), before)
