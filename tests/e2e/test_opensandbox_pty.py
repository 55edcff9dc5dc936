"""OpenSandbox's terminal routes, for which its SDKs have no calls."""

import json

import httpkit
import pytest
import websocket
from harness import wait_until

PTY = "/v1/sandboxes/demo/proxy/44772/pty"


class Client:
    def __init__(self, web, session, query=""):
        self.socket = web.websocket(f"{PTY}/{session}/ws{query}")
        self.channels = {1: b"", 2: b"", 3: b""}
        self.connected = self.frame()
        assert self.connected["type"] == "connected"

    def take(self):
        """The next message if it is not output: a JSON frame, or the closing code and reason."""
        kind, data = self.socket.recv_data()
        if kind == websocket.ABNF.OPCODE_BINARY:
            self.channels[data[0]] += data[1:]
            return None
        return json.loads(data) if kind == websocket.ABNF.OPCODE_TEXT else \
            (int.from_bytes(data[:2], "big"), data[2:])

    def frame(self):
        while (frame := self.take()) is None:
            pass
        return frame

    def expect(self, text, channel=1):
        while text not in self.channels[channel]:
            assert self.take() is None, self.channels

    def type(self, text):
        self.socket.send_binary(b"\0" + text)

    def send(self, **frame):
        self.socket.send(json.dumps(frame))


@pytest.fixture
def web(node):
    web = httpkit.serve(node)
    sandbox = {"metadata": {"context_id": "demo"}, "env": {"A": "given"}}
    assert web.request("POST", "/v1/sandboxes", json=sandbox).status == 202
    return web


def create(web, **body):
    reply = web.request("POST", PTY, json=body)
    assert reply.status == 201, reply
    return reply.json["session_id"]


def test_a_terminal_takes_input_sizes_and_signals(node, web):
    session = create(web, cwd="made")
    assert web.request("GET", f"{PTY}/{session}").json == \
        {"session_id": session, "running": False, "output_offset": 0}
    assert web.request("GET", f"{PTY}/{session}/ws").status == 426 and not node.jobs()
    client = Client(web, session)
    assert client.connected["mode"] == "pty"
    client.type(b"PS1=up-$((1+1))\n")  # Until its prompt, readline can undo a resize.
    client.expect(b"up-2")
    client.send(type="resize", cols=120, rows=40)
    client.type(b"echo $A ${PWD##*/} $(stty size)\n")
    client.expect(b"given made 40 120\r\n")
    client.send(type="stdin", data="sh -c 'echo $((6 * 7))up; exec sleep 100'\n")
    client.expect(b"42up")
    client.send(type="signal", signal="SIGINT")
    client.type(b"echo status $?\n")
    client.expect(b"status 130")
    for bad in ['{"type": "other"}', "[", '{"type": "signal", "signal": "X"}', '{"type": "resize"}']:
        client.socket.send(bad)
        assert client.frame()["code"] == "INVALID_FRAME"
    client.send(type="ping")
    assert client.frame() == {"type": "pong"}
    client.type(b"exit 3\n")
    assert client.frame() == {"type": "exit", "exit_code": 3}
    assert client.frame()[0] == 1000
    again = Client(web, session)
    assert again.channels[3] == bytes(8) + client.channels[1] and again.frame()["exit_code"] == 3
    assert len(node.jobs()) == 1


def test_another_node_takes_a_terminal_over_and_replays_it(node, web):
    other = httpkit.serve(node.second())
    session = create(other, command="stty -echo; echo first; exec cat")
    first = Client(web, session)
    first.expect(b"first\r\n")
    first.type(b"second\n")
    first.expect(b"second\r\n")
    assert other.request("GET", f"{PTY}/{session}").json == \
        {"session_id": session, "running": True, "output_offset": 15}
    with pytest.raises(websocket.WebSocketBadStatusException, match="409"):
        Client(other, session)
    second = Client(other, session, "?takeover=1&since=7")
    assert second.channels[3] == (7).to_bytes(8, "big") + b"second\r\n"
    assert first.frame() == (4001, b"TAKEN_OVER")
    second.type(b"third\n")
    second.expect(b"third\r\n")
    third = Client(web, session, "?takeover=1&since=999")
    assert second.frame() == (4001, b"TAKEN_OVER") and not third.channels[3]
    third.socket.close()

    def connect():
        try:
            return Client(other, session)
        except websocket.WebSocketBadStatusException:
            return None

    last = wait_until(connect)
    assert other.request("DELETE", f"{PTY}/{session}").status == 200
    assert "canceled" in last.frame()["error"] and last.frame() == {"type": "exit", "exit_code": -1}
    assert web.request("GET", f"{PTY}/{session}").status == 404


def test_pipes_keep_the_two_streams_apart(web):
    client = Client(web, create(web), "?pty=0")
    client.type(b"[ -t 0 ] || echo out; echo err >&2; exit\n")
    assert client.frame() == {"type": "exit", "exit_code": 0}
    assert (client.connected["mode"], client.channels) == ("pipe", {1: b"out\n", 2: b"err\n", 3: b""})


@pytest.mark.parametrize("query", ["", "?pty=0"])
def test_under_shell_rules_a_shell_waits_for_approval(node, web, query):
    rules = {"allow": ["shell(bash:*)"], "deny": ["shell(curl:*)"]}
    (node.config / "settings.json").write_text(json.dumps({"permissions": rules}))
    assert Client(web, create(web, command="curl x"), query).frame()["code"] == "START_FAILED"
    client = Client(web, create(web), query)
    assert client.connected["state"] == "input_required"
    client.type(b"exit 5\n")
    node.run("job", "approve", "demo", client.connected["job"])
    assert client.frame() == {"type": "exit", "exit_code": 5}


def test_a_command_that_only_looks_like_a_prelude_runs_as_it_was_judged(node):
    web = httpkit.serve(node)
    assert web.request("POST", "/v1/sandboxes", json={"metadata": {"context_id": "demo"}}).status == 202
    rules = {"allow": ["shell(ls:*)"]}
    (node.config / "settings.json").write_text(json.dumps({"permissions": rules}))
    command = "{ cd '.' # ; } || exit;\n\n}\necho $'\\'; mkdir made; '\n#"
    client = Client(web, create(web, command=command))
    assert client.frame()["type"] == "exit" and not (node.volume / "demo/made").exists()
    assert client.channels[1] == b"'; mkdir made; \r\n"


def test_a_viewer_reaches_no_terminal(web):
    session, viewer = create(web), web.token(role="viewer")
    assert web.request("POST", PTY, token=viewer).status == 403
    for _ in range(2):
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            web.websocket(f"{PTY}/{session}/ws", token=viewer)
        Client(web, session, "?takeover=1")
    assert web.request("DELETE", f"{PTY}/{session}", token=viewer).status == 403
    assert web.request("DELETE", f"{PTY}/{session}").status == 200
