"""Tokens as HTTP clients meet them."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import httpkit
import pytest
from harness import wait_until
from test_metrics import check_with_promtool, parse


def create(node, *flags):
    return node.run("token", "create", *flags).stdout.strip()


def status(web, token):
    return web.request("GET", "/metrics", token=token).status


def test_metrics_need_a_token_and_a_bound_one_sees_only_its_context(node):
    web = httpkit.serve(node)
    for context in ("mine", "theirs"):
        node.exec("echo > file", context=context)
    assert status(web, "nonsense") == 401
    reply = web.request("GET", "/metrics", token=create(node, "--role", "viewer"))
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert parse(reply.body.decode())['workfs_http_requests_total{code="401"}'] == 1
    assert b'"theirs"' in reply.body
    check_with_promtool(reply.body.decode())
    for context, count in ("mine", 2), ("absent", 0):
        text = web.request("GET", "/metrics", token=create(node, "--context", context)).body.decode()
        assert [f'context_id="{context}"' in name for name in parse(text)] == [True] * count
        check_with_promtool(text)


@pytest.mark.threads
def test_a_token_works_at_once_on_another_node_until_it_is_revoked(node):
    web, other = httpkit.serve(node), httpkit.serve(node.second())
    tokens = []
    for _ in range(17):  # so that one at least joins a file that the other node has read
        tokens.append(create(node))
        assert status(other, tokens[-1]) == 200
    token = tokens.pop()
    assert status(web, token) == 200
    assert status(web, token[:21] + tokens[0][21:]) == 401
    node.run("token", "revoke", token)
    assert status(web, token) == 401
    time.sleep(1)  # the promised bound
    assert status(other, token) == 401
    assert {status(other, kept) for kept in tokens} == {200}


def test_a_token_expires(node):
    web = httpkit.serve(node)
    token = create(node, "--expires", "1s")
    time.sleep(1)
    assert status(web, token) == 401


def test_damage_admits_nobody_and_mending_needs_no_restart(node):
    web = httpkit.serve(node)
    token = create(node, "--context", "demo")
    path = node.volume / f".workfs/tokens/{token[4]}.json"
    good = path.read_text()

    def store(text, expected):
        path.with_name("new").write_text(text)
        path.with_name("new").replace(path)
        wait_until(lambda: status(web, token) == expected, f"status {expected}")

    for key, value in ("context", 1), ("context", ""), ("role", "socket"), ("expires_us", None), ("hash", ""):
        table = json.loads(good)
        table["tokens"][token[4:20]][key] = value
        store(json.dumps(table), 401)
        store(good, 200)
    store(good[:-1], 503)
    store(good, 200)


@pytest.mark.threads
def test_unknown_tokens_wait_for_a_shared_read_and_keep_nobody_out(node):
    web = httpkit.serve(node)
    token = create(node)
    strangers = [f"wfs_{token[4]}{secrets.token_hex(8)[1:]}_{secrets.token_hex(32)}" for _ in range(100)]
    began = time.monotonic()
    assert {status(web, stranger) for stranger in strangers[:6]} == {401}
    assert time.monotonic() - began >= 0.5
    with ThreadPoolExecutor(20) as pool:
        statuses = list(pool.map(lambda text: status(web, text), [*strangers[:50], token, *strangers[50:]]))
    assert statuses == [401] * 50 + [200] + [401] * 50


def test_revocation_ends_a_stream_but_not_its_job(node):
    web = httpkit.serve(node)
    node.run("context", "create", "theirs")
    token, job = create(node, "--context", "demo"), node.detach("sleep 600")
    listing = web.request("GET", "/v1/contexts", token=token).body
    assert b'"demo"' in listing and b"theirs" not in listing
    with web.open("GET", f"/v1/contexts/demo/jobs/{job}/events", token=token) as stream:
        assert stream.status == 200
        node.second().run("token", "revoke", token)
        with pytest.raises((IncompleteRead, ConnectionError)):
            stream.read()
    assert node.show(job)["state"] == "working"


def test_every_file_route_obeys_the_role_and_the_binding(node):
    web = httpkit.serve(node)
    node.exec("printf one > f")
    reads = [("GET", path, None) for path in ("files/f", "files/", "stat/f", "search/?pattern=o")]
    changes = [("PUT", "files/g", "x"), ("PATCH", "files/f", {"old": "one", "new": "two"}),
               ("POST", "mkdir/d", None), ("POST", "chmod/f?mode=600", None), ("POST", "move/f", {"to": "h"}),
               ("DELETE", "files/h", None)]

    def statuses(token, calls):
        return {web.request(method, f"/v1/contexts/demo/{path}", token=token, json=body).status
                for method, path, body in calls}

    viewer, before = web.token("viewer"), node.json("file", "stat", "demo", "f")
    assert statuses(None, reads + changes) == {401}
    assert statuses(web.token("admin", "other"), reads + changes) == {403}
    assert (statuses(viewer, reads), statuses(viewer, changes)) == ({200}, {403})
    assert node.json("file", "stat", "demo", "f") == before
    assert statuses(web.token("agent", "demo"), reads + changes) == {200, 201, 204}
