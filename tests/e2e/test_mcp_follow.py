"""MCP's background jobs and terminals, and the tool follow."""

import random
import re

import httpkit
import npm_clients
import pytest
from harness import descendants, proc_read
from test_mcp import Session, call, cancel, set_rules


@pytest.fixture
def session(node):
    session = Session(node)
    yield session
    session.end()


def test_a_background_job_is_followed_to_its_end(session):
    started = session.call("bash", command="echo one; read -r x; echo $x >&2; cat; exit 3", background=True)
    assert (started["outcome"], started["state"], "stdout" in started) == ("ok", "working", False)
    job = started["job"]
    first = session.call("follow", job=job, until_text="one")
    assert (first["stdout"], first["found"]) == ("one\n", True)
    assert session.call("follow", job=job, until_text="one", wait_seconds=0.1)["found"] is False
    second = session.call("follow", job=job, input="two\n", until_text="two")
    assert (second["stdout"], second["stderr"]) == ("", "two\n")
    last = session.call("follow", job=job, input="three", end_input=True, wait_seconds=60)
    assert (last["outcome"], last["exit_code"], last["stdout"], last["stderr"]) == \
        ("nonzero_exit", 3, "three", "")
    assert "is not running" in session.call("follow", job=job, input="x")["summary"]


def test_a_long_wait_shows_progress_and_loses_no_output_when_it_is_canceled(session):
    job = session.call("bash", command="echo one; cat", background=True)["job"]
    waiting = call("long", "follow", job=job, until_text="never", wait_seconds=300)
    waiting["params"]["_meta"] = {"progressToken": "p"}
    session.send(waiting)
    assert session.receive()["params"]["progressToken"] == "p"
    session.send(cancel("long"))
    assert session.call("follow", job=job, until_text="one", wait_seconds=5)["stdout"] == "one\n"


def test_a_character_is_never_divided(session):
    job = session.call("bash", command=r"printf 'a\342\202'; read x; printf '\254'", background=True)["job"]
    assert session.call("follow", job=job, until_text="a")["stdout"] == "a"
    assert session.call("follow", job=job, input="\n", wait_seconds=60)["stdout"] == "€"


def test_a_short_job_gives_its_result_in_any_mode(session):
    session.call("write", path="sub/f", content="")
    for mode in "background", "tty":
        done = session.call("bash", command="ls; exit 2", cwd="sub", **{mode: True})
        if done["state"] != "completed":
            done = session.call("follow", job=done["job"], wait_seconds=60)
        assert (done["outcome"], done["stdout"]) == ("nonzero_exit", "f\n")
    assert "background=true" in session.call("bash", command="sleep 600 &")["summary"]


def test_a_repl(session):
    started = session.call("bash", command="python3 -q", tty=True)
    job = started["job"]
    assert started["stdout"] == ">>> "
    assert session.call("follow", job=job, input="6 * 7\n", until_text="42\n>>> ")["stdout"] == \
        "6 * 7\n42\n>>> "
    session.call("follow", job=job, input="print(7 * 7); all(1 for _ in iter(int, 1))\n", until_text="49")
    assert session.call("follow", job=job, input="\x03", until_text="KeyboardInterrupt\n>>> ")["found"]
    slow = "__import__('time').sleep(0.2); print('done')\n"
    assert "\ndone" in session.call("follow", job=job, input=slow, until_text="done")["stdout"]
    canceled = session.call("follow", job=job, cancel=True)
    assert (canceled["outcome"], canceled["state"]) == ("ok", "canceled")


def test_a_terminals_text_is_the_same_among_any_escape_sequences(session):
    dice = random.Random(1)
    words = ["é", "word ", "\t", "[0m", "x\n", "\n"]
    sequences = ["\x1b[1;31m", "\x1b[?2004h", "\x1b]0;title\x07", "\x1b]8;;link\x1b\\", "\x1b(B", "\x1b=",
                 "\x07", "\x01"]
    parts = [dice.choice(dice.choice([words, sequences])) for _ in range(1500)]
    session.call("write", path="f", content="".join(parts) + "\n1%\r2%\r\n")
    done = session.call("bash", command="cat f", tty=True)
    assert done["stdout"] == "".join(part for part in parts if part in words) + "\n2%\n"


@pytest.mark.parametrize("background", [False, True])
def test_what_a_result_left_out_is_fetched(session, background):
    done = session.call("bash", command="seq 30000 >&2", background=background)
    if done["state"] != "completed":
        done = session.call("follow", job=done["job"], wait_seconds=60)
    expected = "".join(f"{number}\n" for number in range(1, 30001))
    offset = int(re.search(rf"follow with job={done['job']} and stderr_offset=(\d+)", done["summary"])[1])
    text, omitted = done["stderr"][:offset], done["stderr_omitted_bytes"]
    assert done["stderr"].endswith("]\n" + expected[offset + omitted:])
    while (page := session.call("follow", job=done["job"], stderr_offset=offset))["stderr"]:
        text, offset = text + page["stderr"], page["stderr_offset"]
    assert text == expected


def test_output_that_is_no_longer_kept_is_named(node):
    node.configure(output_limit_bytes=100)
    job, session = node.receipt("seq 1000")["id"], Session(node)
    assert session.call("follow", job=job,
                        stdout_offset=60)["stdout"].startswith("[... 3783 bytes are no longer kept")
    assert "\n[... 3793 bytes left out ...]\n" in session.call("follow", job=job)["stdout"]
    session.end()


def test_the_result_of_a_command_that_was_approved_later(node, session):
    set_rules(node)
    job = session.call("bash", command="seq 2")["job"]
    assert session.call("follow", job=job, wait_seconds=0)["outcome"] == "pending_approval"
    session.send(call(1, "follow", job=job, wait_seconds=60))
    node.run("job", "approve", "demo", job)
    done = session.result()
    assert (done["outcome"], done["stdout"]) == ("ok", "1\n2\n")


def test_a_background_job_is_approved_by_elicitation(node):
    session = Session(set_rules(node), elicitation={})
    session.send(call(1, "bash", command="tail -f /dev/null", background=True))
    session.send({"jsonrpc": "2.0", "id": session.receive()["id"],
                  "result": {"action": "accept", "content": {"approve": True}}})
    assert session.result()["state"] in ("submitted", "working")
    session.end()
    assert node.jobs()[0]["state"] in ("submitted", "working")


@pytest.mark.parametrize("arguments, message", [
    ({"job": "missing"}, "has no job"), ({"wait_seconds": 301}, "from 0 to 300"),
    ({"until_port": 70000}, "65535"),
    ({"stdout_offset": 0, "cancel": True}, "only reads"), ({"stdout_offset": 9}, "only 0 bytes"),
    ({"input": "x", "cancel": True}, "not both"), ({"until_text": "x" * 1001}, "1000 bytes")])
def test_bad_arguments(node, session, arguments, message):
    result = session.call("follow", **{"job": node.receipt("true")["id"], **arguments})
    assert result["outcome"] == "error" and message in result["summary"]


def test_vite_and_postgresql_behind_a_balancer(node):
    packages = npm_clients.installed()
    node.configure(sandbox={"paths": [str(packages), "/usr/local"]})
    webs = [httpkit.serve(each) for each in (node, node.second())]
    npm_clients.run(node, "dev-servers.mjs", webs[0].token("agent", "demo"), packages,
                    *(web.url for web in webs))
    assert [job["state"] for job in node.jobs() if job["background"]] == ["canceled"] * 2
    assert not [pid for web in webs for pid in descendants(web.process.pid)
                if re.search(rb"postgres|vite|esbuild", proc_read(pid, "cmdline"))]
