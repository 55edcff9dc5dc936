"""The ways to a job's server from outside: /v1's routes for HTTP and for streams, and workfs forward."""

import concurrent.futures
import contextlib
import http.client
import http.server
import json
import os
import random
import shutil
import socket
import ssl
import struct
import subprocess
import threading
from urllib.parse import quote

import httpkit
import port_server
import pytest
import websocket
from harness import PATIENCE_SECONDS, descendants, is_alive, wait_until
from port_server import ECHO, FLOOD, HTTP, SINK, WEBSOCKET
from test_http import assert_error, both_schemes, read_reply
from test_http_streams import begin, socket_count

PORTS = "/v1/contexts/demo/ports"
SITE = f"{PORTS}/{HTTP}/http"
ENDPOINTS = "/v1/sandboxes/demo/proxy"
BLOCK = random.Random(1).randbytes(1000003)
OK = "HTTP/1.1 200 OK\r\n"
every_way = pytest.mark.parametrize("way", ["plain", "tls", "other-node"])


def start_server(node):
    node.run("context", "create", "demo")
    shutil.copy(port_server.__file__, node.volume / "demo/server.py")
    job = node.detach("exec /usr/bin/python3 server.py")
    wait_until(lambda: "ready" in node.show(job)["stdout"], "the server to listen")
    return job


def serve(node, way="plain", **settings):
    """The port of the context's home, or of another node."""
    web = httpkit.serve(node, tls=way == "tls", **settings)
    start_server(node)
    if way != "other-node":
        return web
    other = node.second()
    other.configure(node="second")
    return httpkit.serve(other)


def raw(reply):
    return f"{SITE}/raw?reply={quote(reply, safe='')}"


def seen(web):
    return web.request("GET", f"{SITE}/seen").json


def open_stream(web, port):
    sock = begin(web, "GET", f"{PORTS}/{port}/stream", "Connection: Upgrade\r\nUpgrade: tcp\r\n")
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += sock.recv(1) or pytest.fail(f"the reply ends after {head}")
    assert head.split()[1] == b"101", head
    return sock


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 20), b""))


def end_sending(sock):
    if not isinstance(sock, ssl.SSLSocket):
        return sock.shutdown(socket.SHUT_WR)
    # unwrap sends close_notify, and would then read what comes back. The cork delays that.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    sock.setblocking(False)
    with pytest.raises(ssl.SSLWantReadError):
        sock.unwrap()
    sock.settimeout(PATIENCE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)


def close_code(peer):
    opcode, data = peer.recv_data()
    assert opcode == websocket.ABNF.OPCODE_CLOSE, data[:200]
    return struct.unpack("!H", data[:2])[0]


@contextlib.contextmanager
def forward(node, port, *flags):
    with node.popen("forward", "demo", str(port), *flags, stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def connect(address):
    return socket.create_connection(address.strip().rsplit(":", 1), PATIENCE_SECONDS)


@every_way
def test_a_request_arrives_as_it_was_sent_but_for_credentials(node, way):
    web = serve(node, way)
    token = web.token("agent", "demo")
    headers = {"Cookie": "a=b", "OPEN-SANDBOX-API-KEY": token, "X-Other": f"is {web.admin}", "X-Kept": "yes",
               "Proxy-Authorization": "Basic eDp5", "Referer": "http://x/", "X-Forwarded-Access-Token": "t",
               "Connection": "X-Hop", "X-Hop": "1", "Content-Encoding": "mine", "If-Match": '"1"'}
    for method in "POST", "PROPFIND":
        got = web.request(method, f"{SITE}/a%2Fb//c?x=%20+&x", token=token, body=b"hi", headers=headers).json
        assert (got["line"], got["body"]) == (f"{method} /a%2Fb//c?x=%20+&x HTTP/1.1", "hi")
        assert dict(got["headers"]) == {
            "Host": f"localhost:{HTTP}", "Connection": "close", "Content-Length": "2", "X-Kept": "yes",
            "Accept-Encoding": "identity", "Content-Encoding": "mine", "If-Match": '"1"'}
    assert web.request("GET", SITE).json["line"] == "GET / HTTP/1.1"
    assert web.request("PUT", SITE, body=iter([b"a", b"bc"])).json["body"] == "abc"
    assert {"port": HTTP} in web.request("GET", PORTS).json["ports"]

    events = web.open("GET", f"{SITE}/events")
    assert events.readline() == b"data: one\n"
    web.request("GET", f"{SITE}/go")
    assert events.read() == b"\ndata: two\n\n"


@pytest.mark.parametrize("way", ["plain", "other-node"])
def test_a_request_that_must_not_arrive_is_refused(node, way):
    web = serve(node, way)
    refused = (None, 401), (web.token("viewer"), 403), (web.token("admin", "other"), 403)
    assert [web.request("GET", PORTS, token=token).status for token, _ in refused] == [401, 200, 403]
    for path in SITE, f"{PORTS}/{ECHO}/stream", f"{ENDPOINTS}/{HTTP}/":
        headers = {"Connection": "Upgrade", "Upgrade": "tcp"}
        for token, status in refused:
            assert web.request("GET", path, token=token, headers=headers).status == status
        reply = web.request("GET", path, headers={**headers, "Origin": "null"})
        assert reply.status == 403 and b"http.origins" in reply.body
    for rest in f"?key={web.admin}", "/" + web.admin.replace("w", "%77"):
        assert_error(web.request("GET", SITE + rest), 400, "bad_request", "holds a token")
    assert_error(web.request("CONNECT", SITE), 501, "not_implemented")
    for port in "0", "65536", "http", "-1", "9" * 30:
        assert_error(web.request("GET", f"{PORTS}/{port}/http/"), 400, "bad_request", "65535")
    assert_error(web.request("POST", f"{PORTS}/9/http/", body=BLOCK), 502, "bad_gateway", "nothing listens")
    assert_error(web.request("GET", f"{PORTS}/{ECHO}/stream"), 426, "upgrade_required")
    with pytest.raises(websocket.WebSocketBadStatusException, match="502"):
        web.websocket(f"{PORTS}/9/stream")
    assert list(seen(web)["paths"]) == ["/seen"]


def test_every_framing_of_a_reply_passes_and_a_broken_one_shows(node):
    web = serve(node)
    for method, sent, status, length, body in [
        ("GET", "HTTP/1.0 404 No\r\n\r\nto the end", 404, None, b"to the end"),
        ("GET", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\n\r\n", 200, "2", b"ok"),
        ("GET", OK + "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nT: 1\r\n\r\n", 200, None, b"a"),
        ("GET", "HTTP/1.1 103 A\r\nLink: </a>\r\n\r\nHTTP/1.1 204 B\r\nX-Empty:\r\n\r\n", 204, None, b""),
        ("GET", "HTTP/1.1 304 Same\r\nContent-Length: 7\r\n\r\n", 304, "7", b""),
        ("GET", "HTTP/1.1 304 Same\r\n\r\n", 304, None, b""),
        ("HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n", 200, "7", b""),
    ]:
        reply = web.request(method, raw(sent))
        assert (reply.status, reply.headers["Content-Length"], reply.body) == (status, length, body), sent
    for path, words in [(raw(""), "without an answer"), (raw("SSH-2.0\r\n"), "not answer in HTTP"),
                        (raw(OK + "X: 1"), "without an answer"), (f"{SITE}/huge", "more headers"),
                        (raw("HTTP/1.1 101 A\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n"), "not asked")]:
        assert_error(web.request("GET", path), 502, "bad_gateway", words)
    for framing in "Content-Length: 9\r\n\r\nshort", "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n":
        with pytest.raises(http.client.IncompleteRead):
            web.request("GET", raw(f"HTTP/1.1 200 OK\r\n{framing}"))


def test_a_reply_cannot_speak_for_the_api(node):
    web = serve(node)
    orders = ["Set-Cookie: a=b", "Clear-Site-Data: *", "Strict-Transport-Security: max-age=9", "Alt-Svc: h2",
              "Service-Worker-Allowed: /", "Access-Control-Allow-Origin: *", "WWW-Authenticate: Basic",
              "Refresh: 0; url=/v1", "Link: </v1>; rel=preload", "NEL: {}", "X-Accel-Redirect: /x",
              "Cache-Control: public", "Content-Security-Policy: sandbox allow-same-origin",
              "X-Content-Type-Options: no", "Content-Type: multipart/x-mixed-replace; boundary=a",
              "X-A: 1", "X-A: 2", "Content-Length: 0"]
    reply = web.request("GET", raw("HTTP/1.1 401 Who\r\n" + "\r\n".join(orders) + "\r\n\r\n"))
    assert sorted(pair for pair in reply.headers.items() if pair[0] != "Date") == [
        ("Cache-Control", "no-store"), ("Content-Length", "0"),
        ("Content-Security-Policy", "sandbox allow-scripts"),
        ("Content-Type", "application/octet-stream"), ("Referrer-Policy", "no-referrer"),
        ("Via", "1.1 workfs"), ("X-A", "1"), ("X-A", "2"), ("X-Accel-Buffering", "no"),
        ("X-Content-Type-Options", "nosniff")]
    for location, passed in [("/v1/contexts", f"{SITE}/v1/contexts"), ("next?a", f"{SITE}/next?a"),
                             (f"http://localhost:{HTTP}/in", f"{SITE}/in"), (f"{web.url}/v1/contexts", None),
                             ("../../../files/x", None)]:
        headers = web.request("GET", raw(f"HTTP/1.1 307 Go\r\nLocation: {location}\r\n\r\n")).headers
        assert (headers["Location"], headers["X-Workfs-Location"]) == (passed, None if passed else location)


def test_a_browser_gives_a_jobs_page_no_origin_and_no_way_into_the_api(node):
    """The token is added on the way, as by a proxy that logs people in. Without one no page loads at all."""
    web = serve(node)

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            reply = web.request("GET", self.path, headers=dict(self.headers))
            self.send_response(reply.status)
            for name, value in reply.headers.items():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body)

    page = """<script>
      const tried = async (act) => { try { await act(); return "worked" } catch { return "failed" } };
      Promise.all([() => 1, () => localStorage.length, () => document.cookie, () => fetch("/v1/contexts"),
                   () => navigator.serviceWorker.register(location.href)].map(tried))
        .then((all) => { document.documentElement.textContent = `[${origin} ${all.join(" ")}]` });
    </script>"""
    path = raw(f"{OK}Content-Type: text/html\r\n\r\n{page}")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        node.configure(http={"origins": [f"http://127.0.0.1:{proxy.server_port}"]})
        node.run("reload")
        home = node.site.folder("browser")
        try:
            shown = subprocess.run(
                ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking",
                 "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                 f"--user-data-dir={home}", "--virtual-time-budget=5000", "--dump-dom",
                 f"http://127.0.0.1:{proxy.server_port}" + path],
                env={"PATH": os.environ["PATH"], "HOME": home}, capture_output=True, text=True,
                timeout=PATIENCE_SECONDS)
        finally:
            proxy.shutdown()
    assert "[null worked failed failed failed failed]" in shown.stdout, shown.stderr


@every_way
def test_a_reply_streams_while_its_request_does(node, way):
    web = serve(node, way)
    with begin(web, "POST", f"{SITE}/echo", "Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n") as sock:
        assert sock.recv(4096).split()[1] == b"100"
        sock.sendall(b"3\r\none\r\n")
        response = http.client.HTTPResponse(sock)
        response.begin()
        assert response.read(3) == b"one"
        for _ in range(200):
            sock.sendall(b"%x\r\n%s\r\n" % (30000, BLOCK[:30000]))
            assert response.read(30000) == BLOCK[:30000]
        sock.sendall(b"0\r\n\r\n")
        assert response.read() == b""
    path = raw("HTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno")
    with begin(web, "POST", path, "Content-Length: 9999\r\n") as sock:
        reply = read_reply(sock)
        assert (reply.status, reply.body) == (413, b"no")


@every_way
def test_a_websocket_reaches_the_jobs_server_without_the_token(node, way):
    web = serve(node, way)
    peer = web.websocket(f"{PORTS}/{WEBSOCKET}/http/hot?x=1", token=None,
                         subprotocols=[f"workfs.token.{web.admin}", "vite-hmr"])
    assert peer.getsubprotocol() == "vite-hmr"
    greeting = peer.recv()
    assert json.loads(greeting)["path"] == "/hot?x=1" and "wfs_" not in greeting
    peer.send_binary(BLOCK * 3)
    assert peer.recv() == BLOCK * 3
    peer.send_close(4000)
    assert close_code(peer) == 4000
    assert peer.sock.recv(1) == b""
    with pytest.raises(websocket.WebSocketBadStatusException, match="200"):
        web.websocket(SITE)


@pytest.mark.parametrize("way", ["plain", "other-node"])
def test_a_websocket_passes_an_endpoint_of_opensandbox(node, way):
    web = serve(node, way)
    token = web.token("agent", "demo")
    found = web.request("GET", f"/v1/sandboxes/demo/endpoints/{WEBSOCKET}", token=token).json
    assert list(found["headers"].values()) == [token]
    peer = websocket.create_connection(f"ws://{found['endpoint']}/hot?x=1", socket=web.socket(),
                                       header={**found["headers"], "X-EXECD-ACCESS-TOKEN": token},
                                       suppress_origin=True, subprotocols=["vite-hmr"])
    greeting = peer.recv()
    assert json.loads(greeting)["path"] == "/hot?x=1" and "wfs_" not in greeting
    peer.send_binary(BLOCK)
    assert (peer.getsubprotocol(), peer.recv()) == ("vite-hmr", BLOCK)
    peer.send_close(4000)
    assert close_code(peer) == 4000
    page = web.request("GET", f"{ENDPOINTS}/{HTTP}/", token=None, headers=found["headers"])
    assert page.headers["Content-Security-Policy"] == "sandbox allow-scripts" and b"wfs_" not in page.body


@every_way
def test_a_stream_carries_bytes_and_half_a_close(node, way):
    web = serve(node, way)
    with open_stream(web, ECHO) as sock:
        for _ in range(20):
            sock.sendall(BLOCK[:99999])
            assert sock.makefile("rb").read(99999) == BLOCK[:99999]
        end_sending(sock)
        assert sock.recv(9) == b"bye"
        with contextlib.suppress(ssl.SSLZeroReturnError):
            assert sock.recv(9) == b""

    peer = web.websocket(f"{PORTS}/{ECHO}/stream", subprotocols=["workfs"])
    peer.send_binary(b"hello")
    assert peer.recv() == b"hello"
    peer.send('{"type": "end"}')
    assert (peer.recv(), close_code(peer)) == (b"bye", 1000)

    peer = web.websocket(f"{PORTS}/{SINK}/stream")
    for _ in range(5):
        peer.send_binary(BLOCK)
    peer.close()
    assert wait_until(lambda: seen(web)["sunk"]) == [5 * len(BLOCK)]


def test_a_websocket_keeps_to_the_protocol_and_its_limits(loop_node):
    web = serve(loop_node)
    frame, path = websocket.ABNF.create_frame, f"{PORTS}/{ECHO}/stream"
    peer = web.websocket(path)
    for sent in frame(b"a", 2, fin=0), frame(b"ping", 9), frame(b"", 0, fin=0), frame(b"b", 0):
        peer.send_frame(sent)
    assert [peer.recv_data(control_frame=True) for _ in range(2)] == [(10, b"ping"), (2, b"ab")]
    for text, words in ("ls", "JSON"), ('{"type": "resize"}', "no message"), (" " * 1025, "1024 bytes"):
        peer.send(text)
        assert words in json.loads(peer.recv())["error"]["message"]
    peer.send_binary(b"reset")
    assert (json.loads(peer.recv())["type"], close_code(peer)) == ("error", 1011)
    for sent, code in [(frame(BLOCK, 2, fin=0).format() + frame(BLOCK, 0).format(), 1009),
                       (b"\x82\xff\x7f" + b"\xff" * 12, 1009), (b"\x82\x01x", 1002),
                       (frame(b"\xff", 1).format(), 1007)]:
        peer = web.websocket(path)
        peer.sock.sendall(sent)
        assert close_code(peer) == code
    with open_stream(web, ECHO) as sock, pytest.raises(ConnectionResetError):
        sock.sendall(b"reset")
        sock.recv(1)


@both_schemes
def test_a_side_that_stalls_holds_up_the_other(node, tls):
    web = serve(node, "tls" if tls else "plain", client_timeout_seconds=0.5, idle_seconds=0.5)
    quiet, peer = open_stream(web, ECHO), web.websocket(f"{PORTS}/{FLOOD}/stream")
    with pytest.raises(OSError):
        for _ in range(64):
            peer.send_binary(BLOCK)
    wait_until(lambda: seen(web)["floods"] == 1, "the reader to be dropped")
    assert seen(web)["flooded"] < 64 << 20
    quiet.sendall(b"still")
    assert quiet.recv(9) == b"still"
    quiet.close()
    wait_until(lambda: socket_count(web) == 0, "the connections to be closed")


def test_upgraded_connections_count_and_end_with_their_token_and_the_daemon(node):
    web = serve(node, max_connections=4)
    token = web.token("agent")
    peers = [web.websocket(f"{PORTS}/{ECHO}/stream", token) for _ in range(4)]
    with pytest.raises(websocket.WebSocketBadStatusException, match="503"):
        web.websocket(f"{PORTS}/{ECHO}/stream", token)
    kept = open_stream(web, ECHO)
    node.run("token", "revoke", token)
    for peer in peers:
        with pytest.raises(ConnectionResetError):
            peer.recv()
    kept.sendall(b"still")
    assert kept.recv(9) == b"still"
    web.process.terminate()
    assert (kept.recv(9), web.process.wait()) == (b"", 0)


@pytest.mark.parametrize("way", ["plain", "other-node"])
def test_forward_carries_many_connections_at_once(node, way):
    with forward(serve(node, way).node, ECHO) as process:
        address = os.fsdecode(process.stdout.readline())
        assert address.startswith("127.0.0.1:")
        socks = [connect(address) for _ in range(20)]
        for number, sock in reversed(list(enumerate(socks))):
            sock.sendall(b"%d" % number)
            assert sock.recv(9) == b"%d" % number
        with concurrent.futures.ThreadPoolExecutor() as pool:
            echoed = pool.submit(read_all, socks[0])
            socks[0].sendall(BLOCK * 8)
            socks[0].shutdown(socket.SHUT_WR)
            assert echoed.result() == BLOCK * 8 + b"bye"
        children = descendants(process.pid)
    with pytest.raises(ConnectionResetError):
        socks[1].recv(1)
    wait_until(lambda: not any(map(is_alive, children)), "its processes to end")


def test_forward_outlasts_a_server_that_is_not_there_yet(node):
    assert "demo" in node.run("forward", "demo", "80", status=1).stderr
    node.run("context", "create", "demo")
    assert "65535" in node.run("forward", "demo", "web", status=2).stderr
    assert "127.0.0.1:8080" in node.run("forward", "demo", "80", "--listen", "80", status=1).stderr
    with forward(node, ECHO, "--json", "--listen", "127.0.0.2:0") as process:
        text = ""
        while not text.endswith("}\n"):
            text += os.fsdecode(process.stdout.readline()) or pytest.fail(text)
        printed = json.loads(text)
        assert printed == {"context": "demo", "port": ECHO, "address": printed["address"]}
        assert printed["address"].startswith("127.0.0.2:")
        with pytest.raises(ConnectionResetError):
            connect(printed["address"]).recv(1)
        assert f"nothing listens on port {ECHO}" in os.fsdecode(process.stderr.readline())
        start_server(node)
        with connect(printed["address"]) as sock:
            sock.shutdown(socket.SHUT_WR)
            assert read_all(sock) == b"bye"


@pytest.mark.parametrize("way", ["plain", "other-node"])
def test_a_stop_waits_for_no_forwarded_connection(node, way):
    entry = serve(node, way).node
    with forward(entry, ECHO) as process:
        address = os.fsdecode(process.stdout.readline())
        with connect(address) as idle, connect(address) as stalled:
            idle.sendall(b"a")
            assert idle.recv(1) == b"a"
            stalled.settimeout(0.5)
            with pytest.raises(TimeoutError):
                while True:
                    stalled.sendall(BLOCK)
            for each in node, entry:
                each.run("stop")
            assert [job["state"] for job in node.jobs()][-1] == "canceled"
