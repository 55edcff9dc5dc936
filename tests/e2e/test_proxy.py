"""workfs-proxy alone, with a plan and no daemon."""

import base64
import contextlib
import http.client
import random
import socket
import ssl
import threading

import pytest

import harness
import proxykit
from proxykit import read_head, read_rest

SECRET = "s3cr3t-0123456789"
PLACEHOLDER = "workfs.token.placeholder"
BIG = random.Random(0).randbytes(3 << 20)


@pytest.fixture(scope="module")
def ca():
    return proxykit.make_ca()


@pytest.fixture
def start(node, net, ca):
    """start(RULES, **PLAN). Afterwards each proxy must end well."""
    proxies = []

    def start_proxy(rules, **plan):
        plan = {"rules": rules, "ca": ca, "trusted": net.ca.read_text(), **plan}
        proxies.append(proxykit.Proxy(str(harness.PROGRAMS / "workfs-proxy"), plan, node.site.env))
        return proxies[-1]

    yield start_proxy
    running = [proxy for proxy in proxies if proxy.status is None]
    for proxy in running:
        proxy.stop()
    assert all(proxy.status == 0 for proxy in running)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(proxykit.PATIENCE_SECONDS)
        yield server


@pytest.fixture
def reading(start, net, ca):
    """reading(FUNCTION) gives a server, a proxy that reads the requests to it, and a client."""
    def make(function, **plan):
        server = net.serve(function)
        proxy = start({"endpoints": [f"{server.url}/v1"]}, **plan)
        return server, proxy, proxy.client(server, ca["certificate"])

    return make


def authority_of(listener):
    return f"api.test:{listener.getsockname()[1]}"


def open_tunnel(start, listener, **plan):
    proxy = start({"domains": [authority_of(listener)]}, **plan)
    job, head = proxy.connect(authority_of(listener).upper())
    assert head.startswith("HTTP/1.1 200 ")
    return proxy, job, listener.accept()[0]


def ask(client, method, target, body=None, headers=None):
    client.request(method, target, body, headers or {})
    reply = client.getresponse()
    return reply.status, reply.read()


def plain(proxy, url, headers="", method="GET"):
    host = url.split("/")[2]
    text = f"{method} {url} HTTP/1.1\r\nHost: {host}\r\n{headers}Connection: close\r\n\r\n"
    return read_rest(proxy.send(text.encode())).decode()


def client_hello(name):
    out = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), out, False, name).do_handshake()
    return out.read()


@pytest.mark.threads
def test_a_tunnel_carries_both_ways_across_a_half_close(start, listener):
    proxy, job, server = open_tunnel(start, listener)
    server.sendall(b"first")
    assert job.recv(5) == b"first"

    def reverse():
        with server:
            server.sendall(read_rest(server.dup())[::-1])

    threading.Thread(target=reverse).start()
    job.sendall(BIG)
    job.shutdown(socket.SHUT_WR)
    assert read_rest(job) == BIG[::-1]
    event = proxy.event()
    assert (event["verdict"], event["host"], event["address"]) == ("reached", "api.test", "127.0.0.1")
    assert (event["sent"], event["received"]) == (len(BIG), len(BIG) + 5)


def test_an_allowed_host_shows_its_own_certificate(start, net):
    server = net.serve()
    client = start({"domains": [server.authority]}).client(server, net.ca.read_text())
    assert ask(client, "GET", "/") == (200, b"hello\n")


def test_a_refusal_names_the_rule_in_every_place(start, net):
    server = net.serve(tls=False)
    proxy = start({})
    connection, head = proxy.connect(server.authority)
    assert head.startswith("HTTP/1.1 403 workfs: ") and "allowed_domains" in head.splitlines()[0]
    assert b"allowed_domains" in read_rest(connection)
    head, body = plain(proxy, f"{server.url}/a?key=private").split("\r\n\r\n")
    assert head.startswith("HTTP/1.1 403 ") and "Workfs-Reason: " in head and "allowed_" in body
    events = proxy.stop()
    assert [event["verdict"] for event in events] == ["refused"] * 2
    assert "private" not in str(events) and server.connections == 0


def test_a_name_is_resolved_only_once_it_is_allowed(start):
    proxy = start({"domains": ["allowed.invalid"]})
    assert " 403 " in proxy.connect("other.invalid:443")[1]
    assert " 502 workfs: can't resolve allowed.invalid" in proxy.connect("allowed.invalid:443")[1]


@pytest.mark.parametrize("host", ["api.test", "127.0.0.1", "0x7f.1", "[::ffff:127.0.0.1]"])
def test_allowing_all_that_is_public_leaves_out_the_loopback(start, net, host):
    server, public = net.serve(), net.serve(name="public.test")
    proxy = start({"allow_public": True})
    assert " 403 " in proxy.connect(f"{host}:{server.port}")[1]
    assert (proxy.event()["address"], server.connections) == ("127.0.0.1", 0)
    assert ask(proxy.client(public, net.ca.read_text()), "GET", "/")[0] == 200


def test_our_own_listener_is_refused_though_declared(start, net):
    server = net.serve()
    proxy = start({"domains": [server.authority]}, listeners=[{"address": "0.0.0.0", "port": server.port}])
    assert " 403 " in proxy.connect(server.authority)[1] and server.connections == 0


@pytest.mark.parametrize("name, passes", [("API.test", True), ("other.test", False)])
@pytest.mark.parametrize("is_split", [False, True])
def test_a_client_hello_may_name_only_an_allowed_host(start, listener, name, passes, is_split):
    proxy, job, server = open_tunnel(start, listener)
    hello = client_hello(name)
    if is_split:
        parts = [hello[5:50], hello[50:]]
        hello = b"".join(hello[:3] + len(part).to_bytes(2, "big") + part for part in parts)
    job.sendall(hello)
    job.shutdown(socket.SHUT_WR)
    assert read_rest(server) == (hello if passes else b"")
    assert proxy.event()["verdict"] == ("reached" if passes else "refused")


def test_a_closed_port_is_a_502(start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = start({"domains": [authority_of(closed)]})
        assert " 502 workfs: api.test port" in proxy.connect(authority_of(closed))[1]
    assert proxy.event()["verdict"] == "failed"


def test_a_plain_request_loses_only_its_hop_headers(start, net):
    server = net.serve(lambda request: request.reply("moved", 302, {
        "Location": "/b", "Connection": "X-Near", "X-Near": "1", "X-Empty": ""}), tls=False)
    proxy = start({"domains": [server.authority]})
    reply = plain(proxy, f"{server.url}/a%20b?c=%2F",
                  "Connection: X-Hop\r\nX-Hop: 1\r\nProxy-Authorization: a\r\nX-Kept: 2\r\nX-Empty:\r\n")
    assert reply.startswith("HTTP/1.1 302 ") and "Location: /b\r\n" in reply and reply.endswith("moved")
    assert "X-Near" not in reply and "X-Empty:" in reply
    [request] = server.requests
    assert request.path == "/a%20b?c=%2F"
    assert dict(request.headers) == {"Host": server.authority, "X-Kept": "2", "X-Empty": ""}
    event = proxy.event()
    assert (event["method"], event["path"], event["status"], event["received"]) == ("GET", "/a%20b", 302, 5)


@pytest.mark.parametrize("text, status", [
    ("GET / HTTP/1.1\r\nHost: {host}", 400),
    ("GET ftp://{host}/ HTTP/1.1\r\nHost: {host}", 400),
    ("GET http://api.test:99999/ HTTP/1.1\r\nHost: {host}", 400),
    ("CONNECT api.test HTTP/1.1\r\nHost: {host}", 400),
    ("GET http://{host}/a#b HTTP/1.1\r\nHost: {host}", 400),
    ("GET http://{host}/ HTTP/1.1\r\nHost: other.test", 403),
    ("GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\nHost: other.test", 403),
    ("TRACE http://{host}/ HTTP/1.1\r\nHost: {host}", 405),
    ("GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket", 501),
    ("GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\nX: {long}", 431),
])
def test_a_bad_request_goes_no_further(start, net, text, status):
    server = net.serve(tls=False)
    data = text.format(host=server.authority, long="x" * 140_000) + "\r\n\r\n"
    with start({"domains": [server.authority]}).send(data.encode()) as connection:
        assert read_head(connection).startswith(f"HTTP/1.1 {status} ")
    assert server.connections == 0


@pytest.mark.threads
def test_each_request_on_a_kept_connection_is_judged(reading):
    server, proxy, client = reading(lambda request: request.reply("hello"))
    assert ask(client, "GET", "/v1/a") == (200, b"hello")
    kept = client.sock
    assert ask(client, "POST", "/v2", BIG)[0] == 403
    assert ask(client, "GET", "/v1/../v2")[0] == 403
    assert ask(client, "GET", "/v1/a", headers={"Host": "other.test"})[0] == 403
    assert ask(client, "GET", "/v1/b") == (200, b"hello")
    assert client.sock is kept and server.connections == 1
    assert [request.path for request in server.requests] == ["/v1/a", "/v1/b"]
    events = proxy.stop()
    assert [event["verdict"] for event in events] == ["reached", *["refused"] * 3, "reached"]
    assert events[0]["address"] == events[-1]["address"] == "127.0.0.1"


def test_plain_requests_inside_a_connect_are_judged_too(start, net):
    server = net.serve(tls=False)
    proxy = start({"endpoints": [f"{server.url}/v1"]})
    for path, status in [("/v1", 200), ("/v2", 403)]:
        job, _ = proxy.connect(server.authority)
        job.sendall(f"GET {path} HTTP/1.0\r\nHost: {server.authority}\r\n\r\n".encode())
        assert read_rest(job).split()[1] == b"%d" % status


def test_bodies_pass_whole_however_they_are_framed(reading):
    server, _, client = reading(lambda request: request.stream([request.body[:9], request.body[9:]]))
    assert ask(client, "PUT", "/v1", BIG) == (200, BIG)
    assert ask(client, "POST", "/v1", iter([BIG[:70_000], BIG[70_000:]])) == (200, BIG)
    assert ask(client, "POST", "/v1", BIG, {"Expect": "100-continue"}) == (200, BIG)
    assert [request.headers["Transfer-Encoding"] for request in server.requests] == [None, "chunked", None]


def test_replies_without_a_body_keep_the_connection_in_step(reading):
    def answer(request):
        if request.route == "/v1/sized":
            request.reply("hello")
        else:
            request.begin(int(request.route[4:]), {})

    _, _, client = reading(answer)
    client.request("HEAD", "/v1/sized")
    reply = client.getresponse()
    assert (reply.headers["Content-Length"], reply.read()) == ("5", b"")
    for method, status in [("HEAD", 200), ("POST", 204), ("GET", 304)]:
        assert ask(client, method, f"/v1/{status}") == (status, b"")
    assert ask(client, "GET", "/v1/sized") == (200, b"hello")


@pytest.mark.parametrize("method, status", [("HEAD", 200), ("HEAD", 404), ("GET", 204), ("GET", 304)])
def test_no_byte_follows_a_reply_that_has_no_body_and_no_length(start, net, method, status):
    server = net.serve(lambda request: request.begin(status, {}), tls=False)
    request = f"{method} {server.url}/ HTTP/1.1\r\nHost: {server.authority}\r\n"
    proxy = start({"domains": [server.authority]})
    job = proxy.send(f"{request}\r\n{request}Connection: close\r\n\r\n".encode())
    *heads, rest = read_rest(job).split(b"\r\n\r\n")
    assert {head[:12] for head in heads} == {b"HTTP/1.1 %d" % status} and rest == b""


@pytest.mark.parametrize("method, status, length", [
    ("GET", 304, "1234"), ("GET", 304, "0"), ("GET", 304, None), ("HEAD", 304, "1234"), ("HEAD", 304, None),
    ("HEAD", 200, "1234"), ("HEAD", 200, None), ("GET", 204, None), ("HEAD", 204, None)])
def test_a_reply_without_a_body_keeps_its_length(reading, method, status, length):
    headers = {"Content-Length": length} if length else {}
    _, _, client = reading(lambda request: request.begin(status, headers))
    for _ in range(2):
        client.request(method, "/v1")
        reply = client.getresponse()
        assert (reply.status, reply.headers["Content-Length"], reply.read()) == (status, length, b"")
        assert reply.headers["Transfer-Encoding"] is None


def test_a_refusal_comes_before_an_expected_body(start, net):
    server = net.serve(tls=False)
    assert " 403 " in plain(start({}), server.url, "Expect: 100-continue\r\nContent-Length: 9\r\n", "PUT")


def test_a_server_may_reject_an_upload_early(start, listener):
    def reject():
        with listener.accept()[0] as server:
            read_head(server)
            server.sendall(b"HTTP/1.1 401 No\r\nContent-Length: 2\r\n\r\nno")
            read_rest(server)

    threading.Thread(target=reject).start()
    head = f"PUT http://{authority_of(listener)}/ HTTP/1.0\r\nContent-Length: {len(BIG) * 4}\r\n\r\n"
    reply = read_rest(start({"domains": [authority_of(listener)]}).send(head.encode() + BIG * 4))
    assert reply.split()[1] == b"401" and reply.endswith(b"no")


def test_events_are_passed_on_as_they_come(reading):
    turn = threading.Semaphore(0)

    def pieces():
        for number in range(3):
            turn.acquire(timeout=2 * proxykit.PATIENCE_SECONDS)
            yield b"data: %d\n" % number

    _, _, client = reading(lambda request: request.stream(pieces()))
    client.request("GET", "/v1")
    reply = client.getresponse()
    for number in range(3):
        turn.release()
        assert reply.readline() == b"data: %d\n" % number
    assert reply.read() == b""


def test_a_job_that_does_not_read_holds_the_server_back(start, listener):
    proxy = start({"domains": [authority_of(listener)]})
    with proxy.send(f"GET http://{authority_of(listener)}/ HTTP/1.0\r\n\r\n".encode()):
        with listener.accept()[0] as server, pytest.raises(TimeoutError):
            server.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            server.settimeout(0.5)
            for _ in range(40):
                server.sendall(BIG)


def test_a_cut_upload_does_not_look_whole(start, listener):
    proxy = start({"domains": [authority_of(listener)]})
    head = f"PUT http://{authority_of(listener)}/ HTTP/1.1\r\nHost: {authority_of(listener)}\r\n"
    with proxy.send(f"{head}Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n".encode()):
        server = listener.accept()[0]
        read_head(server)
        assert server.recv(6, socket.MSG_WAITALL) == b"1\r\na\r\n"
    assert read_rest(server) == b"" and proxy.event()["verdict"] == "failed"


def test_a_job_that_does_not_trust_the_proxy_is_told_in_the_event(start, net):
    server = net.serve()
    proxy = start({"endpoints": [f"{server.url}/v1"]})
    with pytest.raises(ssl.SSLCertVerificationError):
        proxy.client(server, net.ca.read_text()).connect()
    assert "handshake" in proxy.event()["reason"] and server.connections == 0


def test_a_cut_reply_does_not_look_whole(reading):
    def cut(request):
        request.begin(200, {"Transfer-Encoding": "chunked", "Connection": "close"})
        request.wfile.write(b"1\r\na\r\n")

    _, proxy, client = reading(cut)
    try:
        assert ask(client, "GET", "/v1")[0] == 502
    except http.client.IncompleteRead as error:
        assert error.partial == b"a"
    assert proxy.event()["verdict"] == "failed"


def test_a_credential_goes_in_and_never_comes_back(start, net, ca, tmp_path):
    server = net.serve(lambda request: request.reply(
        f"{request.headers['Authorization']} {request.path}", headers={"X-Seen": request.path}))
    (tmp_path / "token").write_text(SECRET)
    proxy = start({"domains": [server.authority]}, credentials={
        "token": {"file": str(tmp_path / "token"), "endpoints": [server.url], "variable": "TOKEN"}})
    client = proxy.client(server, ca["certificate"])
    client.request("GET", f"/a?key={PLACEHOLDER}", headers={"Authorization": f"Bearer {PLACEHOLDER}"})
    reply = client.getresponse()
    assert reply.status == 200 and SECRET not in f"{reply.headers} {reply.read()}"
    [request] = server.requests
    assert (request.path, request.headers["Authorization"]) == (f"/a?key={SECRET}", f"Bearer {SECRET}")
    [event] = proxy.stop()
    assert event["credentials"] == ["token"] and SECRET not in str(event)


def test_a_server_that_is_not_trusted_gets_no_request(reading):
    server, proxy, client = reading(lambda request: request.reply(), trusted=None)
    status, body = ask(client, "GET", "/v1")
    assert status == 502 and b"certificate" in body and not server.requests
    assert proxy.event()["verdict"] == "failed"


def test_a_server_with_another_name_gets_no_request(start, net):
    server = net.serve()
    url = f"https://localhost:{server.port}"
    reply = plain(start({"endpoints": [f"{url}/v1"]}), f"{url}/v1")
    assert " 502 " in reply and "subject name" in reply and not server.requests


def relay(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def upstream_proxy(request):
    if request.command != "CONNECT":
        return request.reply("from upstream", headers={"Proxy-Authenticate": "Basic"})
    with socket.create_connection(("127.0.0.1", int(request.path.split(":")[1]))) as server:
        request.begin(200, {})
        threading.Thread(target=relay, args=[server, request.connection], daemon=True).start()
        relay(request.connection, server)
    request.close_connection = True


def test_an_upstream_proxy_carries_what_the_rules_allow(start, net, ca):
    upstream = net.serve(upstream_proxy, name="upstream.test", tls=False)
    tunnelled, read, near = net.serve(), net.serve(name="git.test"), net.serve(name="a.wild.test", tls=False)
    url = f"http://user:p%40ss@{upstream.authority}"
    proxy = start({"domains": [tunnelled.authority, near.authority, "far.invalid"],
                   "endpoints": [f"{read.url}/v1"]},
                  upstream={"http": url, "https": url, "no_proxy": "10.0.0.0/8, .wild.test"})
    assert ask(proxy.client(tunnelled, net.ca.read_text()), "GET", "/")[0] == 200
    assert ask(proxy.client(read, ca["certificate"]), "GET", "/v1")[0] == 200
    reply = plain(proxy, "http://far.invalid/a?b")
    assert reply.endswith("from upstream") and "Proxy-" not in reply
    assert plain(proxy, near.url).endswith("hello\n")
    assert " 403 " in plain(proxy, "http://other.invalid/")
    assert [request.path for request in upstream.requests] == [
        tunnelled.authority, read.authority, "http://far.invalid:80/a?b"]
    assert {request.headers["Proxy-Authorization"] for request in upstream.requests} == {
        "Basic " + base64.b64encode(b"user:p@ss").decode()}
    assert "Proxy-Authorization" not in read.requests[0].headers
    assert sum(event.get("upstream", False) for event in proxy.stop()) == 3


def test_an_upstream_proxy_that_refuses_is_named_without_its_password(start, net):
    upstream = net.serve(lambda request: request.reply(status=407), name="upstream.test", tls=False)
    proxy = start({"domains": ["far.invalid"]}, upstream={"https": f"http://a:{SECRET}@{upstream.authority}"})
    head = proxy.connect("far.invalid:443")[1]
    assert " 502 " in head and "upstream proxy" in head and "407" in head and SECRET not in head


def test_idle_connections_are_cut(start, listener):
    proxy, job, _server = open_tunnel(start, listener, limits={"idle_seconds": 1})
    assert " 504 " in plain(proxy, f"http://{authority_of(listener)}/")
    assert read_rest(job) == b"" and "idle seconds" in str(proxy.stop())


def test_connections_past_the_limit_are_closed(start, listener):
    proxy, job, server = open_tunnel(start, listener, limits={"connections": 1})
    assert read_rest(proxy.send(b"")) == b""
    job.sendall(b"still")
    assert server.recv(5) == b"still"


@pytest.mark.threads
def test_ending_cuts_what_is_open_and_reports_it(start, listener):
    proxy, job, _server = open_tunnel(start, listener)
    with proxy.send(f"GET http://{authority_of(listener)}/ HTTP/1.0\r\n\r\n".encode()), proxy.send(b"GET"):
        with listener.accept()[0] as silent:
            read_head(silent)
            assert len(proxy.stop()) == 2 and proxy.status == 0
    assert read_rest(job) == b""


def test_a_job_that_hangs_up_frees_the_server(start, listener):
    proxy = start({"domains": [authority_of(listener)]})
    with proxy.send(f"GET http://{authority_of(listener)}/ HTTP/1.0\r\n\r\n".encode()):
        server = listener.accept()[0]
        read_head(server)
    server.settimeout(proxykit.PATIENCE_SECONDS)
    assert read_rest(server) == b"" and "hung up" in proxy.event()["reason"]


def test_the_proxy_is_confined(start):
    proxy = start({})
    assert " 403 " in proxy.connect("api.test:443")[1]
    with open(f"/proc/{proxy.pid}/status") as lines:
        status = dict(line.split(":", 1) for line in lines)
    assert [int(status[key], 16) for key in ["CapEff", "CapPrm", "NoNewPrivs", "Seccomp"]] == [0, 0, 1, 2]


@pytest.mark.parametrize("plan, cause", [
    ({"limits": {"connections": 0}}, "limits.connections"),
    ({"listeners": [{"address": "nowhere", "port": 1}]}, "listeners[0]"),
    ({"upstream": {"https": f"socks5://a:{SECRET}@upstream.test:1"}}, "upstream proxy for https"),
])
def test_a_bad_plan_is_explained(start, plan, cause):
    proxy = start({}, **plan)
    [fault] = proxy.stop()
    assert cause in fault["message"] and SECRET not in str(fault) and proxy.status == 1
