"""A job's terminal as a WebSocket under /v1. test_port_routes.py has what all WebSockets share."""

import json

import httpkit
import pytest
import websocket
from harness import wait_until
from restkit import validate
from test_port_routes import BLOCK, close_code, every_way

JOBS = "/v1/contexts/demo/jobs"


def start(node, command, way="plain", tty=True):
    """The port to attach through, and the path of the job."""
    web = httpkit.serve(node, tls=way == "tls")
    job = web.request("POST", JOBS, json={"command": command, "background": True, "tty": tty}).json["id"]
    if way == "other-node":
        other = node.second()
        other.configure(node="second")
        web = httpkit.serve(other)
    return web, f"{JOBS}/{job}"


def read_until(peer, text):
    output = b""
    while text not in output:
        output += peer.recv()
    return output


def tell(peer, **message):
    validate(message, {"$ref": "#/components/schemas/ClientMessage"})
    peer.send(json.dumps(message))


def hear(peer):
    """The output up to the next text message, and that."""
    output = b""
    while isinstance(message := peer.recv(), bytes):
        output += message
    validate(json.loads(message), {"$ref": "#/components/schemas/ServerMessage"})
    return output, json.loads(message)


@every_way
def test_a_terminal_is_typed_at_resized_signaled_left_and_ended(node, way):
    web, job = start(node, "exec bash --norc -i", way)
    peer = web.websocket(f"{job}/terminal", None, subprotocols=["workfs", f"workfs.token.{web.admin}"])
    assert peer.getsubprotocol() == "workfs"
    # In the prompt: before it, readline reads the size and sets it again, which can undo a resize.
    peer.send_binary(b"PS1=up-$((1+1))\n")
    read_until(peer, b"up-2")
    tell(peer, type="resize", rows=33, columns=111)
    peer.send_binary(b"stty size; sh -c 'echo in-$((1+1)); exec sleep 600'\n")
    assert b"33 111" in read_until(peer, b"in-2")
    tell(peer, type="signal", signal="NONE")
    assert hear(peer)[1]["error"]["code"] == "bad_request"
    tell(peer, type="signal", signal="INT")
    peer.send_binary(b"echo got-$? | tee data/last\n")
    peer.close()
    wait_until(lambda: b"got-130" in web.request("GET", "/v1/contexts/demo/files/data/last").body)

    peer = web.websocket(f"{job}/terminal")
    assert b"up-2" in read_until(peer, b"got-130")
    peer.send_binary(b"exit 7\n")
    message = hear(peer)[1]
    assert (message["type"], message["receipt"]["exit_code"], close_code(peer)) == ("exit", 7, 1000)


def test_a_large_paste_arrives_whole_and_its_end_too(node):
    web, job = start(node, "stty raw -echo; echo go; head -c 3000009 >data/pasted; stty sane; echo more; cat")
    peer = web.websocket(f"{job}/terminal")
    read_until(peer, b"go")
    for _ in range(3):
        peer.send_binary(BLOCK)
    read_until(peer, b"more")
    tell(peer, type="end")
    assert hear(peer)[1]["receipt"]["exit_code"] == 0
    assert (node.volume / "demo/data/pasted").read_bytes() == BLOCK * 3


@pytest.mark.parametrize("way", ["plain", "other-node"])
def test_only_an_agent_of_its_context_steers_a_job(node, way):
    web, job = start(node, "exec cat", way)
    for token, status in (None, 401), (web.token("viewer"), 403), (web.token("admin", "other"), 403):
        for route, body in [("input", {"text": "a"}), ("resize", {"rows": 1, "columns": 1}),
                            ("signal", {"signal": "KILL"})]:
            assert web.request("POST", f"{job}/{route}", token=token, json=body).status == status
        with pytest.raises(websocket.WebSocketBadStatusException, match=str(status)):
            web.websocket(f"{job}/terminal", token)
    assert web.request("GET", f"{job}/output", token=web.token("admin", "other")).status == 403


def test_an_ended_job_is_replayed_and_a_wrong_request_is_refused(node):
    web, job = start(node, "printf abc; printf d >&2; exit 3", tty=False)
    web.request("GET", f"{job}?wait")
    for query, expected in ("", b"abcd"), ("?stdout_offset=2&stderr_offset=1", b"c"):
        output, message = hear(web.websocket(f"{job}/terminal{query}"))
        assert (output, message["receipt"]["exit_code"]) == (expected, 3)
    with pytest.raises(websocket.WebSocketBadStatusException, match="404"):
        web.websocket(f"{JOBS}/0123456789ab/terminal")
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        web.websocket(f"{job}/terminal", origin="https://elsewhere.example")
    assert web.request("GET", f"{job}/terminal").status == 426


@pytest.mark.parametrize("way", ["plain", "other-node"])
def test_a_daemon_that_stops_has_last_words(node, way):
    web, job = start(node, "echo up; sleep 600", way)
    peer = web.websocket(f"{job}/terminal")
    read_until(peer, b"up")
    web.process.terminate()
    message = hear(peer)[1]
    if way == "plain":
        assert (message["receipt"]["state"], close_code(peer)) == ("canceled", 1000)
    else:
        assert (message["error"]["code"], close_code(peer)) == ("unavailable", 1001)
    assert web.process.wait() == 0
