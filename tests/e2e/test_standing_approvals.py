"""An approver's "always, in this context"."""

import json
import subprocess

import pytest
from packkit import pack
from restkit import Api
from test_approvals import Terminal, block, write_config
from test_mcp import call, initialize, line


def set_rules(node, **lists):
    write_config(node, "settings.json", {"permissions": {"allow": ["Bash"], "ask": ["Bash(seq:*)"], **lists}})
    return node


@pytest.fixture
def node(node):
    return set_rules(node)


def approve_always(node, *command):
    job = json.loads(node.run("exec", "demo", "--json", *command, status=126).stdout)["id"]
    return node.json("job", "approve", "demo", job, "--always", "--attach")


def decide(node, script, context="demo"):
    return node.json("policy", "check", "--context", context, script)["decision"]


def approvals(node, context="demo"):
    return node.json("approval", "list", context)


def texts(node, context="demo"):
    return [(each["scope"], each["text"]) for each in approvals(node, context)]


def test_it_holds_for_that_command_in_that_context_until_it_is_revoked(node):
    receipt = approve_always(node, "-c", "echo a && seq 2")
    assert (receipt["stdout"], receipt["approval"]["always"]) == ("a\n1\n2\n", True)
    [approval] = approvals(node)
    assert approval == {"id": approval["id"], "scope": "command", "text": "seq 2", "rules": ["Bash(seq:*)"],
                        "job": receipt["id"], "created_at": receipt["approval"]["at"], "created_by": "root"}
    assert "seq 2" in node.run("approval", "list", "demo").stdout
    node.stop()
    later = node.receipt("cd data; seq 2")
    assert (later["approval"], later["policy"]["rule"]) == (None, f"approval {approval['id']}")
    for script in "seq 3", "seq 2; seq 3", "A=1 seq 2", "seq 2 <<<x", "echo | seq 2":
        assert decide(node, script) == "ask", script
    for script in "{ seq 2; } <<<x", "exec <f; seq 2", "bash -c 'seq 2' <f", "f() { seq 2; }; echo | f":
        assert decide(node, script) == "ask", script
    assert node.json("policy", "check", "--context", "demo", "seq 2; seq 3")["part"] == "seq 3"
    node.run("exec", "other", "-c", "seq 2", status=126)
    node.run("context", "fork", "demo", "copy")
    assert (decide(node, "seq 2", "copy"), approvals(node, "copy")) == ("ask", [])

    assert node.json("approval", "revoke", "demo", approval["id"]) == approval
    assert "has no approval" in node.run("approval", "revoke", "demo", approval["id"], status=1).stderr
    node.exec("seq 2", status=126)


@pytest.mark.parametrize("approved", ["seq 2", "seq 2 2>&1 | cat"])
def test_joined_or_piped_output_does_not_count(node, approved):
    approve_always(node, "-c", approved)
    assert texts(node) == [("command", "seq 2")]
    for script in "seq 2", "cd data && seq 2 2>&1 | tail -3", "seq 2 >&2", "seq 2 |& cat":
        assert decide(node, script) == "allow", script
    for script in ("seq 2>&1", "seq 2 3 2>&1", "seq 2 >f 2>&1", "seq 2 0>&2", "seq 2 ' 2>&1'",
                   "seq 2 | seq 3 2>&1"):
        assert decide(node, script) == "ask", script


def test_a_plain_approval_keeps_nothing(node):
    node.run("job", "approve", "demo", node.receipt("seq 2", status=126)["id"], "--attach")
    assert (approvals(node), decide(node, "seq 2")) == ([], "ask")


def test_each_command_that_no_rule_allows_is_kept(node):
    set_rules(node, allow=[], ask=[])
    approve_always(node, "-c", "seq 1 && echo a && uname")
    assert texts(node) == [("command", "seq 1"), ("command", "uname")]
    assert [decide(node, script) for script in ("uname; seq 1", "uname; id")] == ["allow", "ask"]


def test_what_depends_on_its_script_is_kept_only_with_it(node):
    for template in ('n=%s; seq "$n"', "n=%s; A=$n seq 1", "echo %s | xargs seq", "echo %s | seq 1",
                     "seq 1 <<E\n%s\nE", "x='echo %s'; eval \"$x\"", "(seq 1) <<<%s", "seq 1 3<<E\n%s\nE",
                     ": %s; seq -s *x 1", "HOME=%s; seq -s ~ 1"):
        approve_always(node, "-c", template % 1)
        assert texts(node)[-1] == ("script", template % 1)
        assert [decide(node, template % n) for n in (1, 2)] == ["allow", "ask"], template


def test_what_a_denial_may_match_is_kept_only_with_its_script(node):
    set_rules(node, deny=["Bash(ls data)"])
    approve_always(node, "-c", "mkdir -p a/b a/data; cd a/b && ls ../data")
    assert decide(node, "cd a && ls ../data") == "ask"


@pytest.mark.parametrize("ask, scope", [("Bash(seq:*)", "script"), ("Bash(export:*)", "command")])
def test_a_viewer_sees_no_variables_value(node, ask, scope):
    set_rules(node, ask=[ask])
    approve_always(node, "--env", "TOKEN=s3cret", "-c", "echo | seq 2")
    assert "s3cret" in approvals(node)[0]["text"]
    viewer = Api(node).with_token("--role", "viewer")
    [shown] = viewer.call("GET", "/v1/contexts/demo/approvals").json["approvals"]
    assert shown["scope"] == scope and "TOKEN='***'" in shown["text"] and "s3cret" not in shown["text"]
    receipt = viewer.call("GET", f"/v1/contexts/demo/jobs/{shown['job']}").json
    assert receipt["policy"]["always"][0]["scope"] == scope and "s3cret" not in json.dumps(receipt)


def test_it_is_given_and_revoked_on_any_node(node, other):
    set_rules(other)
    other.run("job", "approve", "demo", node.receipt("seq 2", status=126)["id"], "--always", "--attach")
    assert [each.exec("seq 2").stdout for each in (node, other)] == ["1\n2\n"] * 2
    release = block(node)
    job = other.receipt("seq 3", status=126)["id"]
    other.run("job", "approve", "demo", job, "--always")
    assert other.exec("seq 3", "--parallel").stdout == "1\n2\n3\n"
    other.run("approval", "revoke", "demo", approvals(other)[0]["id"])
    node.exec("seq 2", "--parallel", status=126)
    release()
    assert (node.wait(job)["state"], texts(node)) == ("completed", [("command", "seq 3")])


def test_it_outlasts_a_pack_but_not_its_context(node):
    approve_always(node, "-c", "seq 2")
    pack(node, "demo")
    node.exec("seq 2")
    node.run("context", "delete", "demo")
    node.exec("seq 2", status=126)
    assert approvals(node) == []


def test_arguments_are_kept_as_they_would_be_quoted(node):
    approve_always(node, "--", "seq", "-s", "1 2", "3")
    assert texts(node) == [("script", "seq -s '1 2' 3")]
    node.run("exec", "demo", "--", "seq", "-s", "1 2", "3")
    node.run("exec", "demo", "--", "seq", "-s", "1", "2", "3", status=126)


@pytest.mark.parametrize("script", ["seq 2", "echo | seq 2"])
def test_a_later_rule_still_asks_or_denies(node, script):
    approve_always(node, "-c", script)
    set_rules(node, ask=["Bash(seq:*)", "Bash(seq 2)"])
    assert decide(node, script) == "ask"
    set_rules(node, ask=[], deny=["Bash(seq:*)"])
    assert node.receipt(script, status=126)["state"] == "rejected"


def test_a_queued_job_asks_once_it_is_revoked(node):
    approve_always(node, "-c", "seq 2")
    release = block(node)
    job = node.exec("seq 2", "--detach").stdout.strip()
    node.run("approval", "revoke", "demo", approvals(node)[0]["id"])
    release()
    node.exec("true")
    assert node.show(job)["state"] == "input_required"


def test_neither_a_job_nor_an_agent_can_add_or_revoke_one(node):
    approve_always(node, "-c", "seq 2")
    path = node.volume / ".workfs/contexts/demo/approvals.json"
    before = path.read_text()
    assert "No such file" in node.exec(f"echo >{path}", status=1).stderr
    agent = Api(node).with_token("--role", "agent", "--context", "demo")
    demo = "/v1/contexts/demo"
    job = agent.call("POST", f"{demo}/jobs", {"command": "seq 3"}).json["id"]
    agent.call("POST", f"{demo}/jobs", {"command": "seq 3", "always": True}, status=400)
    agent.call("POST", f"{demo}/jobs/{job}/approve", {"always": True}, status=403)
    [approval] = agent.call("GET", f"{demo}/approvals").json["approvals"]
    agent.call("DELETE", f"{demo}/approvals/{approval['id']}", status=403)
    assert path.read_text() == before


def test_at_a_terminal(node):
    terminal = Terminal(node, "exec", "demo", "-c", "echo | seq 2")
    assert b"only this very script" in terminal.seen and terminal.answer(b"n\n")[0] == 126
    terminal = Terminal(node, "exec", "demo", "-c", "cd data; seq 2")
    assert terminal.seen.partition(b"EVERY folder")[2].splitlines()[1] == b"    seq 2"
    assert terminal.answer(b"a\n")[0] == 0
    assert texts(node) == [("command", "seq 2")]
    terminal = Terminal(node, "exec", "--stateless", "-c", "seq 2")
    assert b"always" not in terminal.seen and terminal.answer(b"a\n")[0] == 126


@pytest.mark.parametrize("approve, always", [(True, True), (True, False), (False, True)])
def test_by_elicitation(node, approve, always):
    server = node.popen("mcp", "demo", stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def exchange(message, is_wanted):
        server.stdin.write(line(message))
        server.stdin.flush()
        return next(filter(is_wanted, map(json.loads, server.stdout)))

    exchange(initialize(elicitation={}), lambda reply: reply.get("id") == 0)
    question = exchange(call(1, "bash", command="cd data; seq 2"),
                        lambda sent: "method" in sent and "id" in sent)
    assert question["params"]["message"].partition("EVERY folder")[2].splitlines()[1:] == ["    seq 2"]
    assert question["params"]["requestedSchema"]["properties"]["always"]["default"] is False
    result = {"action": "accept", "content": {"approve": approve, "always": always}}
    exchange({"jsonrpc": "2.0", "id": question["id"], "result": result}, lambda reply: reply.get("id") == 1)
    server.communicate()
    assert texts(node) == [("command", "seq 2")] * (approve and always)


@pytest.mark.parametrize("text, remedy", [
    ("", "remove it"), ('{"version": 1, "approvals": [{}]}', "remove it"), ('{"version": 2}', "upgrade")])
def test_a_file_that_cannot_be_read_stops_only_what_asks(node, text, remedy):
    node.exec("true")
    (node.volume / ".workfs/contexts/demo/approvals.json").write_text(text)
    node.exec("true")
    error = node.exec("seq 2", status=125).stderr
    assert "approvals.json" in error and remedy in error


def test_past_a_limit_the_job_stays_pending(node):
    approve_always(node, "-c", "seq 2")
    long = node.receipt("echo | seq 3 #" + "x" * 65536, status=126)["id"]
    assert "at most 65536 bytes" in node.run("job", "approve", "demo", long, "--always", status=1).stderr
    full = {"version": 1, "approvals": approvals(node) * 256}
    (node.volume / ".workfs/contexts/demo/approvals.json").write_text(json.dumps(full))
    job = node.receipt("seq 3", status=126)["id"]
    assert "at most 256" in node.run("job", "approve", "demo", job, "--always", status=1).stderr
    for each in long, job:
        node.run("job", "approve", "demo", each, "--attach")


def test_an_archive_brings_them_along(node):
    approve_always(node, "-c", "seq 2")
    node.run("context", "export", "demo", node.root / "demo.tar.zst")
    node.run("context", "import", "moved", node.root / "demo.tar.zst")
    assert approvals(node, "moved") == approvals(node)
