"""history, diff and undo as their users meet them: on the command line, in /v1 and over MCP."""

import errno
import pty
import re
import subprocess

import httpkit
import pytest

import test_mcp
import test_mcp_http
from gitkit import add_base, add_worktree, job
from harness import PATIENCE_SECONDS, wait_until
from restkit import Api
from test_diff import WORKTREE, patch_of, rows, step_of

DEMO = "/v1/contexts/demo"


def text_of(node, name="a"):
    return (node.volume / "demo" / name).read_text()


def test_history_lists_the_steps(node):
    node.run("context", "create", "demo")
    assert (node.run("history", "demo").stdout, node.json("history", "demo")) == ("", [])
    first, second = step_of(node, "echo 1 | tee a b"), step_of(node, "rm a; echo 2 >b # \x1b[2J")
    undo = node.json("undo", "demo")["id"]
    assert [step["id"] for step in node.json("history", "demo")] == [first, second, undo]
    table = [re.split("  +", line) for line in node.run("history", "demo").stdout.splitlines()]
    assert [[row[0], row[2], *row[4:]] for row in table[:3]] == [
        ["STEP", "KIND", "CHANGES", "UNDOABLE", "COMMAND"],
        [first, "job", "2 created", "yes", "echo 1 | tee a b"],
        [second, "job", "1 modified, 1 deleted", f"undone by {undo}", r"rm a; echo 2 >b # \x1b[2J"]]
    assert node.run("history", "demo", "--clear").stdout.startswith("cleared 3 steps, and freed ")
    assert node.json("history", "demo") == [] and text_of(node) == "1\n"


def test_undo_says_what_it_did_and_how_to_take_that_back(node):
    step_of(node, "echo 1 >a")
    step = step_of(node, "echo 2 >a")
    done, files, note, back = node.run("undo", "demo").stdout.splitlines()
    assert files == 'Changed 1 path: "a".'
    assert (done, text_of(node)) == (f"undid step {step}: echo 2 >a", "1\n") and "network" in note
    node.run(*back.partition(": workfs ")[2].split())
    assert text_of(node) == "2\n"


def test_undo_names_the_first_files_of_each_kind(node):
    step_of(node, r"touch $'old\e'")
    step_of(node, "rm old*; touch {1..7}")
    assert node.run("undo", "demo").stdout.splitlines()[1:3] == [
        'Removed 7 paths: "1", "2", "3", "4", "5" and 2 more.', r'Restored 1 path: "old\x1b".']


def test_mcp_says_how_to_get_back_a_file_that_came_from_scratch(node):
    session = test_mcp.Session(node)
    scratch = session.call("write", path="/tmp/a", content="draft")
    moved = session.call("move", path="/tmp/a", to="a")
    assert "can't be undone" in scratch["summary"] and "can't be undone" not in moved["summary"]
    done = session.call("undo")
    assert 'Removed 1 path: "a".' in done["summary"] and f"undo with step={done['step']}" in done["summary"]
    assert 'Restored 1 path: "a".' in session.call("undo", step=done["step"])["summary"]
    assert (text_of(node), session.end()) == ("draft", [])


def test_undo_names_the_conflicts(node):
    first = step_of(node, r"echo 1 | tee a $'b\e'")
    second = step_of(node, "echo 2 >a")
    (node.volume / "demo/b\x1b").write_text("direct\n")
    refused = node.run("undo", "demo", first, status=1)
    assert refused.stdout == "" and "--force" in refused.stderr and refused.stderr.splitlines()[1:] == [
        f"workfs:   a was changed by step {second}", r"workfs:   b\x1b was changed outside workfs"]
    assert node.json("undo", "demo", first, status=1)["history"]["errno"] == errno.EEXIST
    assert node.run("undo", "demo", first, "--since", "--force").stdout.startswith("undid steps ")
    assert not (node.volume / "demo/a").exists()


@pytest.mark.parametrize("command", ["diff", "undo"])
def test_a_step_that_is_not_there_is_not_taken_for_the_last(node, command):
    step_of(node, "echo 1 >a")
    for step in "", "0" * 12, "../x":
        done = node.run(command, "demo", step, status=1)
        assert done.stdout == "" and "step" in done.stderr
    assert "nobody" in node.run(command, "nobody", status=1).stderr
    assert text_of(node) == "1\n" and not (node.volume / "nobody").exists()


def test_exec_tells_only_a_terminal_that_its_job_can_not_be_undone(node):
    node.run("context", "create", "demo", "--quota", "3M")
    assert node.exec("head -c 2M /dev/urandom >a").stderr == ""
    overwrite = "head -c 2M /dev/urandom | dd of=a conv=notrunc status=none"
    assert node.exec(overwrite).stderr == ""
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal:
        with open(theirs, "wb"):
            assert node.popen("exec", "demo", "-c", overwrite, stderr=theirs).wait(PATIENCE_SECONDS) == 0
        assert b"can't be undone: " in terminal.readline()
    assert node.receipt(overwrite)["history"]["undoable"] is False
    listed = node.run("history", "demo")
    assert "  no  " in listed.stdout and "can't be undone: " in listed.stderr


@pytest.mark.parametrize("settings, cause", [({"history": False}, "turned off"), ({"view": "bind"}, "FUSE")])
def test_without_history_the_commands_say_why(node, settings, cause):
    node.configure(**settings)
    add_base(node)
    add_worktree(node)
    job(node, "echo 1 >new")
    for command in "history", "diff", "undo":
        assert cause in node.run(command, "demo", status=1).stderr
    assert node.json("history", "demo", "--clear")["cleared"] == 0
    assert rows(node, *WORKTREE) == {"new": "added"}


def test_the_v1_routes(node):
    api = Api(node)
    viewer, agent = (api.with_token("--role", role, "--context", "demo") for role in ("viewer", "agent"))
    first = step_of(node, r"echo 1 | tee a b c; printf '\351' >$'\351'")
    second = agent.call("PUT", f"{DEMO}/files/a", b"2\n").json["history"]["step"]
    page = viewer.call("GET", f"{DEMO}/history?limit=1").json
    older = viewer.call("GET", f"{DEMO}/history?cursor={page['next_cursor']}").json
    assert [step["id"] for step in older["steps"] + page["steps"]] == [first, second]
    assert older["next_cursor"] is None
    assert viewer.call("GET", f"{DEMO}/diff").json["patch"].endswith("-1\n+2\n")
    whole = viewer.call("GET", f"{DEMO}/diff?step={first}&since").json
    assert bytes.fromhex(whole["patch"]["hex"]) == patch_of(node, "diff", "demo", first, "--since")
    assert whole["files"][-1]["path_bytes"] == {"hex": "e9"}
    some = viewer.call("GET", f"{DEMO}/diff?step={first}&path=a&path=c&max_bytes=250").json
    assert [(row["path"], row.get("left_out")) for row in some["files"]] == [("a", None), ("c", "full")]
    for path, status in (("diff?step=000000000000", 404), ("diff?max_bytes=99999999", 400),
                         ("diff?path=..", 400), ("history?cursor=x", 400)):
        viewer.call("GET", f"{DEMO}/{path}", status=status)
    viewer.call("GET", "/v1/contexts/other/diff", status=403)
    viewer.call("POST", f"{DEMO}/undo", status=403)
    agent.call("DELETE", f"{DEMO}/history", status=403)

    refusal = agent.call("POST", f"{DEMO}/undo", {"step": first}, status=409).json["error"]
    assert (refusal["conflicts"], refusal["conflict_count"]) == ([{"path": "a", "step": second}], 1)
    agent.call("POST", f"{DEMO}/undo", {"step": "0" * 12}, status=404)
    for _ in range(2):
        assert agent.call("POST", f"{DEMO}/undo", Idempotency_Key="k").json["history"]["undid"] == [second]
    agent.call("POST", f"{DEMO}/undo", {"step": second}, status=409)
    assert text_of(node) == "1\n"


def test_an_undo_that_a_rule_or_the_quota_refuses(node):
    api = Api(node)
    step_of(node, "head -c 1M /dev/urandom >a")
    step_of(node, "rm a")
    (node.config / "settings.json").write_text('{"permissions": {"deny": ["file(write:a)"]}}')
    assert api.call("POST", f"{DEMO}/undo", status=403).json["error"]["errno"] == errno.EACCES
    (node.config / "settings.json").unlink()
    node.run("context", "set", "demo", "--quota", "500K")
    error = api.call("POST", f"{DEMO}/undo", status=409).json["error"]
    assert (error["errno"], node.show(error["job"])["state"]) == (errno.EDQUOT, "failed")


def test_the_mcp_tools(node):
    session = test_mcp.Session(node)
    assert "step" not in session.call("bash", command="true")
    first = session.call("bash", command=r"echo 1 >a; seq 20000 >long; printf '\0' >binary")
    assert first["summary"] == f"Exit status 0.\nIts changes are step {first['job']}."
    second = session.call("write", path="a", content="2\n")["step"]
    assert [(step["id"], step["changes"], step["undoable"]) for step in session.call("history")["steps"]] == [
        (first["step"], "3 created", "yes"), (second, "1 modified", "yes")]
    diff = session.call("diff", step=first["step"])
    assert diff["patch"].endswith("+1\n") and diff["truncated"] and "lacks 2" in diff["summary"]
    assert {row["path"]: row["left_out"] for row in diff["files"]} == {"binary": "binary", "long": "full"}
    summary = session.call("diff", step=first["step"], since=True, stat=True, path="lo*")
    assert "patch" not in summary and [row["insertions"] for row in summary["files"]] == [20000]
    refused = session.call("undo", step=first["step"])
    assert (refused["outcome"], refused["conflicts"]) == ("error", [{"path": "a", "step": second}])
    done = session.call("undo")
    assert (done["undid"], text_of(node)) == ([second], "1\n") and "network" in done["summary"]
    assert (session.call("undo", step=done["step"])["outcome"], text_of(node)) == ("ok", "2\n")
    assert {session.call(tool, step="none")["outcome"] for tool in ("undo", "diff")} == {"error"}
    assert session.end() == []


def test_an_undo_that_waits_its_turn_can_be_canceled_over_mcp(node):
    step_of(node, "echo 1 >a")
    session = test_mcp.Session(node)
    client = node.start("touch /tmp/started; cat", "--stdin", stdin=subprocess.PIPE)
    wait_until((node.volume / "demo/.scratch/started").exists)
    session.send(test_mcp.call("undo", "undo"))
    wait_until(lambda: len(node.jobs()) == 3)
    session.send(test_mcp.cancel("undo"))
    assert session.end() == [] and node.jobs()[-1]["state"] == "canceled"
    client.communicate(b"", PATIENCE_SECONDS)
    assert text_of(node) == "1\n"


def test_mcp_pages_its_history_and_a_resent_undo_goes_no_further(node):
    web = httpkit.serve(node)
    session = test_mcp_http.Session(web)
    steps = [session.call(n, "write", path="a", content=str(n))["step"] for n in range(22)]
    page = session.call(30, "history")
    older = session.call(31, "history", cursor=page["next_cursor"])
    assert [step["id"] for step in older["steps"] + page["steps"]] == steps and "next_cursor" not in older
    assert session.call(32, "undo")["undid"] == session.call(32, "undo")["undid"] == steps[-1:]
    assert test_mcp_http.Session(web, "viewer").call(1, "undo")["outcome"] == "denied"
    assert text_of(node) == "20"
