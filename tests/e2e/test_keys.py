"""A repeated key replays the same request, and never drops a part of another in silence."""

import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from harness import PATIENCE_SECONDS, proc_read, wait_until
from jobs import hold, release, states
from test_approvals import pending, set_rules

SAVE = "cat >> data/in; echo saved"
KEYED = ("--key", "k", "--stdin")
LARGE = bytes(range(256)) * 4096


def assert_refused(done, difference="had other standard input"):
    assert (done.returncode, done.stdout) == (125, "") and difference in done.stderr


def start_retry(node, script):
    """A retry that has read a first part of its input, and waits for the rest."""
    client = node.start(script, *KEYED, stdin=subprocess.PIPE)
    client.stdin.write(LARGE[:-1])
    client.stdin.flush()
    return client


@pytest.mark.parametrize("first, others", [
    (b"one\n", [b"two\n", b"one", b"one\n\n", b""]),
    (b"", [b"\n"]),
    (LARGE, [LARGE[:-1] + b"x", LARGE + b"x", LARGE[:65536]]),
], ids=["short", "empty", "large"])
def test_only_the_same_input_is_replayed(node, first, others):
    node.exec(SAVE, *KEYED, input=first)
    node.stop()
    for other in others:
        assert_refused(node.exec(SAVE, *KEYED, input=other, status=None))
    again = node.exec(SAVE, *KEYED, input=first)
    assert (again.stdout, again.stderr) == ("saved\n", "")
    receipt = node.receipt(SAVE, *KEYED, input=first)
    assert (receipt["stdout"], receipt["replayed"]) == ("saved\n", True)
    assert not {"ignored", "input"} & receipt.keys()
    assert (node.volume / "demo/data/in").read_bytes() == first and states(node) == ["completed"]


def test_input_on_one_side_only_is_refused(node):
    node.exec(SAVE, *KEYED, input="one")
    node.exec(SAVE, "--key", "none")
    for flags in [], ["--detach"]:
        assert_refused(node.exec(SAVE, "--key", "k", *flags, status=None), "with standard input")
    assert_refused(node.exec(SAVE, "--key", "none", "--stdin", input="two", status=None), "without standard")


def test_input_that_the_job_never_took_is_not_waited_for(node):
    def endless(word):
        source = node.spawn(["yes", word])
        done = node.exec("head -n 1", *KEYED, stdin=source.stdout, status=None)
        source.kill()
        return done

    assert endless("one").stdout == endless("one").stdout == "one\n"
    assert_refused(endless("two"))


@pytest.mark.parametrize("remote", [False, True], ids=["here", "elsewhere"])
def test_retries_that_wait_for_the_job_are_each_compared(node, remote):
    script, asker = "echo started; read -r _; cat", node.second() if remote else node
    first = hold(node, "--key", "k", then="cat")
    retries = []
    for text in "\none", "\ntwo":
        (node.root / "input").unlink(missing_ok=True)
        (node.root / "input").write_text(text)
        with open(node.root / "input") as file:
            retries.append(asker.start(script, *KEYED, stdin=file))
    asker.jobs()
    first.stdin.write(b"\none")
    assert release(first) == b"one" and release(retries[0]) == b"started\none"
    out, err = retries[1].communicate(timeout=PATIENCE_SECONDS)
    assert (retries[1].returncode, out) == (125, b"") and b"other standard input" in err


def test_a_retry_whose_input_stalls_holds_nothing_up(node):
    node.exec(SAVE, *KEYED, input=LARGE)
    canceled, killed, stopped = (start_retry(node, SAVE) for _ in range(3))
    canceled.send_signal(signal.SIGINT)
    assert canceled.wait(PATIENCE_SECONDS) == 125 and b"compare standard input" in canceled.stderr.read()
    killed.kill()
    node.second().exec("true")
    node.stop()
    assert stopped.wait(PATIENCE_SECONDS) == 125 and stopped.stdout.read() == b""


def test_ctrl_c_in_a_waiting_retry_cancels_the_job(node):
    first = hold(node, "--key", "k")
    first.stdin.write(b"part")
    retry = node.start("echo started; read -r _; :", *KEYED, stdin=subprocess.PIPE)
    wait_until(lambda: b"unix_stream" in proc_read(retry.pid, "wchan"), "the retry to wait for its answer")
    node.jobs()
    retry.send_signal(signal.SIGINT)
    assert (retry.wait(PATIENCE_SECONDS), first.wait(PATIENCE_SECONDS)) == (130, 130)


def test_an_approved_job_is_compared_by_the_input_that_it_was_given(node):
    script = "tee data/in"
    job = pending(set_rules(node), script, *KEYED)
    node.run("job", "approve", "demo", job, "--stdin", input="one")
    assert node.exec(script, *KEYED, input="one").stdout == "one"
    assert_refused(node.exec(script, *KEYED, input="two", status=None))


def test_a_job_with_no_record_of_its_input_is_replayed_with_a_note(node):
    node.exec(SAVE, *KEYED, input="one")
    node.stop()
    with closing(sqlite3.connect(node.volume / ".workfs/contexts/demo/receipts.db")) as database:
        database.execute("ALTER TABLE receipts DROP COLUMN input")
    again = node.exec(SAVE, *KEYED, input="one")
    assert again.stdout == "saved\n" and "neither used nor compared" in again.stderr
    assert node.receipt(SAVE, *KEYED, input="one")["ignored"] == ["stdin"]


@pytest.mark.parametrize("remote", [False, True], ids=["here", "forwarded"])
def test_options_that_had_no_effect_are_named(node, remote):
    asker = node.second() if remote else node
    node.exec("echo ran", "--key", "k", "--timeout", "20")
    holder = hold(node)
    for flags, ignored in [([], None), (["--timeout", "20"], None), (["--timeout", "9"], ["timeout_seconds"]),
                           (["--timeout", "21", "--parallel"], ["timeout_seconds", "parallel"])]:
        assert asker.receipt("echo ran", "--key", "k", "--detach", *flags).get("ignored") == ignored
    release(holder)
    again = asker.exec("echo ran", "--key", "k", "--timeout", "9", "--parallel")
    assert again.stdout == "ran\n" and "its own timeout of 20 s" in again.stderr
    assert "--parallel" in again.stderr
