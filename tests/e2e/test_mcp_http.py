"""MCP over Streamable HTTP."""

import json

import httpkit
import npm_clients
import pytest
from harness import wait_until
from test_mcp import call, cancel, check_sdk_run, initialize, request, set_rules, states


class Session:
    def __init__(self, web, role="agent", **capabilities):
        self.web, self.token, self.headers = web, web.token(role, "demo"), {}
        self.headers["Mcp-Session-Id"] = self.post(initialize(**capabilities)).headers["Mcp-Session-Id"]

    def post(self, message, web=None, **headers):
        return (web or self.web).request("POST", "/mcp", token=self.token, json=message,
                                         headers={**self.headers, **headers})

    def stream(self, message):
        return self.web.open("POST", "/mcp", token=self.token, json=message,
                             headers={**self.headers, "Accept": "application/json, text/event-stream"})

    def call(self, id, tool, web=None, **arguments):
        return self.post(call(id, tool, **arguments), web).json["result"]["structuredContent"]


def messages(stream):
    return (json.loads(text[5:]) for text in stream if text.startswith(b"data:") and text[5:].strip())


@pytest.fixture
def web(node):
    return httpkit.serve(set_rules(node))


@pytest.mark.parametrize("count", [1, 2], ids=["one-node", "two-nodes-in-turn"])
def test_the_sdk(node, web, count):
    webs = [web, *(httpkit.serve(set_rules(node.second())) for _ in range(count - 1))]
    urls = [each.url + "/mcp" for each in webs]
    check_sdk_run(node, npm_clients.run(node, "mcp.mjs", "http", web.token("admin", "demo"), *urls))


def test_refusals(web):
    session, ping = Session(web), request(1, "ping")
    unbound = web.request("POST", "/mcp", json=initialize())
    assert unbound.status == 403 and "token create --context" in unbound.json["error"]["message"]
    assert web.request("POST", "/mcp", token=None, json=initialize()).status == 401
    assert web.request("POST", "/mcp", token=session.token, json=ping).status == 400
    assert Session(web).post(ping, **session.headers).status == 404
    assert session.post(ping, **{"Mcp-Session-Id": "x"}).status == 404
    assert session.post(ping, **{"MCP-Protocol-Version": "1999-01-01"}).status == 400
    assert session.post(7).status == 400
    broken = web.request("POST", "/mcp", token=session.token, body=b"{", headers=session.headers)
    assert (broken.status, broken.json["error"]["code"]) == (400, -32700)
    assert session.post(call(5, "write", path="f", content="\ud83d")).json["id"] == 5
    large = session.post(call(6, "write", path="f", content="x" * (4 << 20)))
    assert (large.status, large.json["id"]) == (413, 6)
    for method in ("GET", "DELETE"):
        assert web.request(method, "/mcp", token=session.token).status == 405
    assert session.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status == 202
    assert session.post(ping).json == {"jsonrpc": "2.0", "id": 1, "result": {}}


def test_the_file_tools_work_before_any_job_has_run(web):
    session = Session(web)
    assert session.call(1, "list")["outcome"] == "ok"
    assert session.call(2, "write", path="output/big", content="x" * (3 << 20))["size"] == 3 << 20


def test_a_viewer_follows_on_a_stream_and_can_neither_type_nor_cancel(node, web):
    job, session = node.exec("echo up; sleep 600", "--background").stdout.strip(), Session(web, "viewer")
    for arguments in {"input": "x"}, {"end_input": True}, {"cancel": True}:
        assert session.call(1, "follow", job=job, **arguments)["outcome"] == "denied"
    with session.stream(call(2, "follow", job=job, wait_seconds=300)) as stream:
        assert stream.readline() == b": accepted\n"
        node.run("job", "cancel", "demo", job)
        result = next(messages(stream))["result"]["structuredContent"]
    assert (result["outcome"], result["stdout"]) == ("canceled", "up\n")


def test_follow_has_what_a_running_job_wrote_before_the_call(node, web):
    job, session = node.detach("echo up; sleep 600"), Session(web)
    wait_until(lambda: node.show(job)["stdout"])
    assert session.call(1, "follow", job=job, wait_seconds=0)["stdout"] == "up\n"
    assert session.call(2, "follow", job=job, wait_seconds=0)["stdout"] == ""
    assert session.call(3, "follow", job=job, stdout_offset=1)["stdout"] == "p\n"


def test_follow_shows_a_viewer_no_variables_value(node, web):
    (node.config / "settings.json").write_text('{"permissions": {"deny": ["shell(export:*)"]}}')
    job = node.receipt("echo", "--env", "A=s3cret", status=126)["id"]
    assert "s3cret" in Session(web).call(1, "follow", job=job)["summary"]
    assert "s3cret" not in Session(web, "viewer").call(1, "follow", job=job)["summary"]


def test_a_viewer_only_reads(node, web):
    node.exec("echo text >output/f")
    session = Session(web, "viewer")
    tools = session.post(request(1, "tools/list")).json["result"]["tools"]
    assert [tool["name"] for tool in tools] == ["follow", "read", "list", "stat", "search", "history", "diff"]
    assert session.call(2, "delete", path="output/f")["outcome"] == "denied"
    assert session.call(3, "bash", command="echo")["outcome"] == "denied"
    assert session.call(4, "read", path="output/f")["lines"] == "1\ttext\n"
    told = [web.request("POST", "/mcp", token=token, json=initialize()).json["result"]["instructions"]
            for token in (session.token, Session(web).token)]
    assert f"{node.volume}/demo" in told[0] and ["can reach" in text for text in told] == [False, True]


def test_an_agent_is_not_asked_and_its_answer_approves_nothing(node, web):
    session = Session(web, elicitation={})
    with session.stream(call(1, "bash", command="seq 1")) as reply:
        result = json.load(reply)["result"]["structuredContent"]
    assert result["outcome"] == "pending_approval"
    answer = {"action": "accept", "content": {"approve": True}}
    reply = session.post({"jsonrpc": "2.0", "id": f"approve-{result['job']}-1", "result": answer})
    assert reply.status == 202
    assert states(node) == ["input_required"]


def test_a_resent_request_runs_once_on_any_node(node, web):
    session, other = Session(web), httpkit.serve(set_rules(node.second()))
    command = "echo ran >>output/runs; cat output/runs"
    first, again = (session.call(1, "bash", each, command=command) for each in (web, other))
    assert (again["job"], again["stdout"]) == (first["job"], "ran\n") and "came before" in again["summary"]
    assert "another command" in session.call(1, "bash", command="echo")["summary"]
    assert session.call("1", "bash", command=command)["stdout"] == "ran\n" * 2
    assert Session(web).call(1, "bash", command=command)["stdout"] == "ran\n" * 3


def test_a_lost_connection_cancels_nothing_and_any_node_takes_the_cancellation(node, web):
    session, other = Session(web), httpkit.serve(set_rules(node.second()))
    session.stream(call(1, "bash", command="sleep 600")).close()
    wait_until(lambda: states(node) == ["working"], "the job to start")
    assert Session(web).post(cancel(1)).status == 202 and states(node) == ["working"]
    assert session.post(cancel(1), other).status == 202 and states(node) == ["canceled"]


def test_the_daemon_stops_with_calls_under_way(node, web):
    session = Session(web, "admin", elicitation={})
    runs = session.stream(call(1, "bash", command="sleep 600"))
    with runs, session.stream(call(2, "bash", command="seq 1")) as asks:
        assert next(messages(asks))["method"] == "elicitation/create"
        node.stop()
        assert web.process.wait() == 0
    assert states(node) == ["canceled", "input_required"]
