"""The last release and this build share a volume. Neither runs a job twice, or damages the other's state."""

import json
import sqlite3
from contextlib import closing

import pytest

import httpkit
from gitkit import add_base, add_worktree, fsck, git, job
from harness import PATIENCE_SECONDS, is_alive, wait_until
from jobs import hold, release, start_sleeper
from old_volume import assert_kept, lines
from packkit import age
from test_approvals import ASKS, pending, runs, set_rules

OTHER_VERSION = "runs another version of workfs"


@pytest.fixture(params=["release-first", "release-second"])
def pair(request, node, old):
    return (old, node) if request.param == "release-first" else (node, old)


def test_keys_that_race_on_both_run_once(node, old):
    node.exec("true")
    clients = [(key, each.start(f"echo {key} | tee -a data/runs", "--key", key, "--json", *flags))
               for key in map(str, range(12)) for each in (old, node) for flags in ([], ["--detach"])]
    found = set()
    for key, client in clients:
        out, err = client.communicate()
        if client.returncode == 0:
            found.add((key, json.loads(out)["id"]))
        else:
            assert "--detach" in client.args and OTHER_VERSION in err.decode()
    assert len(found) == 12 and sorted(lines(node.volume / "demo/data/runs")) == sorted(dict(found))
    assert_kept(old.jobs(), node.jobs())
    node.stop()
    old.stop()
    with closing(sqlite3.connect(node.volume / ".workfs/contexts/demo/receipts.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("listens", [False, True], ids=["by-mail", "by-http"])
def test_a_busy_holder_refuses_the_other_versions_requests_and_an_idle_one_hands_over(pair, listens):
    holder, asker = pair
    if listens:
        httpkit.serve(holder)
    running = hold(holder)
    script = "echo ran | tee -a data/runs"
    assert OTHER_VERSION in asker.exec(script, "--detach", "--key", "k", status=125).stderr
    assert OTHER_VERSION in asker.run("job", "list", "demo", status=1).stderr
    asker.run("file", "write", "demo", "data/file", input="written")
    attached = asker.start("cat data/file")
    release(running)
    assert release(attached) == b"written"
    queued = holder.detach(script, "--key", "k")
    assert holder.wait(queued)["stdout"] == "ran\n"
    assert asker.detach(script, "--key", "k") == queued and len(asker.jobs()) == 3
    assert lines(asker.volume / "demo/data/runs") == ["ran"]


def test_a_job_that_died_with_one_is_uncertain_on_the_other(pair):
    dying, heir = pair
    client, sleeper = start_sleeper(dying, "--key", "k", first="echo ran >> data/runs")
    children = set(dying.site.watch()) - {client.pid}
    dying.kill()
    wait_until(lambda: not any(map(is_alive, {sleeper, *children})), "the job and its view to die")
    assert heir.receipt(client.args[-1], "--key", "k", status=125)["state"] == "uncertain"
    assert heir.exec("cat data/runs").stdout == "ran\n"


def test_a_job_that_one_holds_for_approval_runs_once(pair):
    first, second = pair
    waiting = pending(set_rules(first), ASKS, "--key", "k")
    approvals = [each.popen("job", "approve", "demo", waiting) for each in (second, first)]
    assert sorted(client.wait(PATIENCE_SECONDS) for client in approvals) == [0, 1]
    assert [each.exec(ASKS, "--key", "k").stdout for each in pair] == ["1\n2\n3\n"] * 2 and runs(first) == 1


def test_the_record_of_an_input_outlasts_the_releases_turn(node, old):
    node.exec("cat", "--key", "k", "--stdin", input="one")
    assert old.exec("cat", "--key", "k", "--stdin", input="one").stdout == "one"
    old.exec("true")
    assert "other standard input" in node.exec("cat", "--key", "k", "--stdin", input="two", status=125).stderr


def test_both_commit_in_one_worktree_and_in_one_repository_of_a_job(pair):
    first, second = pair
    base = add_base(first)
    add_worktree(first)
    job(first, "echo stashed > README; git stash -q; git init -q ../../data/mine")
    for turn in range(4):
        save = f"save file {turn}"
        job(pair[turn % 2], f"set -e; {save}; git branch b{turn}; cd ../../data/mine; {save}")
        pair[turn // 2].run("worktree", "sync", "demo", "app")
    subjects = [f"file {turn}" for turn in (3, 2, 1, 0)]
    assert git(first, base, "log", "-4", "--format=%s", "workfs/demo").splitlines() == subjects
    for each in pair:
        assert job(each, "git -C ../../data/mine log --format=%s").splitlines() == subjects
        assert job(each, "git show stash:README; git branch --list 'b?' | wc -l").split() == ["stashed", "4"]
    fsck(second, base)


def test_quotas_grants_and_tokens_hold_on_both(pair):
    first, second = pair
    first.run("context", "create", "demo", "--quota", "1M")
    first.exec("head -c 600K /dev/zero > data/first")
    assert "quota exceeded" in second.exec("head -c 600K /dev/zero > data/second", status=1).stderr
    second.exec("rm data/first data/second")
    grant = first.run("grant", "add", "demo", "--env", "GRANTED=yes").stdout.strip()
    assert second.exec("echo $GRANTED").stdout == "yes\n"
    client, _ = start_sleeper(second)
    refusal = first.run("grant", "revoke", "demo", grant, status=1).stderr
    assert "revoked for new jobs" in refusal and OTHER_VERSION in refusal
    second.run("grant", "revoke", "demo", grant)
    assert client.wait(PATIENCE_SECONDS) == 130
    tokens = [each.json("token", "create")["id"] for each in pair]
    second.run("token", "revoke", tokens[0])
    assert [token["id"] for token in first.json("token", "list")] == tokens[1:]


def test_neither_takes_away_a_context_that_the_other_uses(pair):
    user, cleaner = pair
    running = hold(user, then="echo kept > data/file")
    age(user)
    cleaner.run("gc")
    cleaner.run("context", "delete", "demo", status=1)
    release(running)
    assert cleaner.exec("cat data/file").stdout == "kept\n"
