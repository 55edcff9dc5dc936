"""The HTTP server itself: addresses, TLS, tokens, browsers and limits. test_http_streams.py has transfers."""

import contextlib
import http.client
import resource
import select
import socket
import ssl

import httpkit
import pytest
from harness import wait_until

both_schemes = pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])


def read_reply(sock):
    response = http.client.HTTPResponse(sock)
    response.begin()
    return httpkit.Reply(response)


def raw(web, text):
    with web.socket() as sock:
        sock.sendall(text.encode("latin-1"))
        return read_reply(sock)


def assert_error(reply, status, code, words=""):
    assert (reply.status, reply.json["error"]["code"]) == (status, code), reply
    assert words in reply.json["error"]["message"]
    assert reply.json["error"].get("remedy") != ""
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert reply.headers["Cache-Control"] == "no-store"
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]


@both_schemes
@pytest.mark.parametrize("loop", ["auto", "epoll"])
def test_health_needs_no_token_and_a_connection_serves_many_requests(node, tls, loop):
    node.configure(event_loop=loop)
    web = httpkit.serve(node, tls=tls)
    assert node.json("status")["url"] == web.url == f"http{'s' * tls}://127.0.0.1:{web.port}"
    with contextlib.closing(web.connect()) as connection:
        sock = connection.sock
        for method, path, status in [("GET", "/healthz", 200), ("HEAD", "/healthz", 200), ("GET", "/x", 401),
                                     ("HEAD", "/x", 401), ("GET", "/readyz?a=b", 200)] * 3:
            reply = web.request(method, path, token=None, connection=connection)
            assert (reply.status, bool(reply.body)) == (status, method == "GET")
            assert int(reply.headers["Content-Length"]) > 0
        assert connection.sock is sock
        node.stop()
    assert web.process.wait() == 0


def test_ipv6_and_the_address_in_workfs_json(node):
    node.configure(http={"listen": "[::1]:0"})
    node.exec("true")
    assert node.json("status")["url"] is None, "a daemon that started by itself opens no port"
    web = httpkit.serve(node, listen=None)
    assert web.url.startswith("http://[::1]:")
    assert web.request("GET", "/healthz").json == {"status": "ok"}


def test_a_start_that_can_not_work_says_why(node):
    certificate, key = map(str, httpkit.make_certificate(node))
    other_key = str(httpkit.make_certificate(node, "other")[1])
    local = ["--listen", "127.0.0.1:0"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, words in [
            (["--listen", "8080"], "not an IP address and a port"),
            (["--listen", "127.0.0.1:65536"], "not an IP address and a port"),
            (["--listen", f"127.0.0.1:{taken.getsockname()[1]}"], "Address already in use"),
            (["--tls-cert", certificate, "--tls-key", key], "need --listen"),
            ([*local, "--tls-cert", certificate], "both a certificate and a key"),
            ([*local, "--tls-cert", "absent", "--tls-key", key], '"absent": No such file'),
            ([*local, "--tls-cert", certificate, "--tls-key", other_key], "do not match"),
            ([*local, "--tls-cert", key, "--tls-key", key], "must be PEM"),
        ]:
            assert words in node.run("serve", *flags, status=1).stderr
    for origin in ["*", "https://a.test/", "a.test"]:
        node.configure(http={"origins": [origin]})
        assert "an origin is written" in node.run("serve", *local, status=1).stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tls_refuses_old_versions_and_plain_text(node):
    web = httpkit.serve(node, tls=True)
    with (socket.create_connection((web.host, web.port)) as sock,
          pytest.raises((OSError, http.client.HTTPException))):
        sock.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
        read_reply(sock)
    web.tls.maximum_version = ssl.TLSVersion.TLSv1_2
    assert web.request("GET", "/healthz").status == 200
    web.tls.set_ciphers("ALL:@SECLEVEL=0")
    web.tls.minimum_version = web.tls.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises(OSError):
        web.socket()


def test_without_a_token_nothing_is_told_about_routes(node):
    web = httpkit.serve(node)
    wrong = web.admin[:-1] + ("0" if web.admin[-1] != "0" else "1")
    for method, path, status, code in [
        ("GET", "/nothing", 404, "not_found"), ("GET", "/healthz/", 404, "not_found"),
        ("POST", "/healthz", 405, "method_not_allowed"), ("GET", "/a%00", 400, "bad_request"),
        ("GET", "/a%2", 400, "bad_request"), ("GET", "/healthz?a=%zz", 400, "bad_request"),
    ]:
        assert_error(web.request(method, path), status, code)
        for token in [None, "junk", wrong]:
            reply = web.request(method, path, token=token)
            assert_error(reply, 401, "unauthorized")
            assert reply.headers["WWW-Authenticate"].startswith("Bearer") and "Allow" not in reply.headers
    assert web.request("PUT", "/readyz").headers["Allow"] == "GET, HEAD"
    loosely = {"authorization": f"bearer  {web.admin} "}
    assert web.request("GET", "/x", token=None, headers=loosely).status == 404


def test_only_listed_origins_are_served(node):
    web = httpkit.serve(node, origins=["https://app.test"])
    asks = {"Access-Control-Request-Method": "PUT",
            "Access-Control-Request-Headers": "authorization, x\x01\xe9"}
    for origin in ["https://app.test.other.test", "http://app.test", "null", web.url, ""]:
        for method in ["GET", "OPTIONS"]:
            reply = web.request(method, "/healthz", headers={"Origin": origin, **asks})
            assert_error(reply, 403, "forbidden", "http.origins")
            assert "Access-Control-Allow-Origin" not in reply.headers
    listed = {"Origin": "https://app.test"}
    reply = web.request("OPTIONS", "/any", token=None, headers={**listed, **asks})
    assert (reply.status, reply.headers["Access-Control-Allow-Headers"]) == (204, "authorization, x%01%E9")
    reply = web.request("GET", "/any", token=None, headers=listed)
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (401, "https://app.test")
    assert reply.headers["Vary"] == "Origin"


@both_schemes
def test_what_is_too_large_is_refused_with_its_limit(node, tls):
    web = httpkit.serve(node, tls=tls, max_body_bytes="4K")
    assert web.request("GET", "/healthz?" + "a" * 16000, headers={"X": "b" * 32000},
                       body=b"c" * 4096).status == 200
    assert_error(web.request("GET", "/healthz?" + "a" * 16384), 414, "url_too_long", "16384")
    reply = web.request("GET", "/healthz", headers={"X": "b" * 32768})
    assert_error(reply, 431, "headers_too_large", "32768")
    assert web.request("GET", "/healthz?" + "a" * 1000000).status == 414
    assert web.request("GET", "/healthz", headers={"X": "b" * 1000000}).status == 431
    for body in [b"c" * 4097, b"c" * (20 << 20), iter([b"c" * 4097]), iter([b"c" * 65536] * 300)]:
        assert_error(web.request("GET", "/healthz", body=body), 413, "too_large", "4096")


def test_a_body_is_invited_only_if_it_is_wanted(node):
    web = httpkit.serve(node)
    head = "GET {} HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n"
    for path, length, status in [("/x", 5, b"401"), ("/healthz", 1 << 40, b"413"), ("/healthz", 5, b"100")]:
        with web.socket() as sock:
            sock.sendall(head.format(path, length).encode())
            assert sock.recv(4096).split()[1] == status
            if status == b"100":
                sock.sendall(b"hello")
                assert read_reply(sock).status == 200


def test_a_body_of_unclear_length_is_refused(node):
    web = httpkit.serve(node)
    for headers, status in [("Content-Length: 0\r\nContent-Length: 5", 400), ("Content-Length: -1", 400),
                            ("Content-Length: 5\r\nTransfer-Encoding: chunked", 400),
                            ("Transfer-Encoding: gzip", 501)]:
        with web.socket() as sock:
            sock.sendall(f"GET /healthz HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n".encode())
            assert read_reply(sock).status == status, headers
            assert sock.recv(1) == b"", headers


@both_schemes
def test_slow_clients_are_dropped(node, tls):
    web = httpkit.serve(node, tls=tls, client_timeout_seconds=1, idle_seconds=0.5)
    start = "GET /healthz HTTP/1.1\r\nHost: x\r\n"
    with contextlib.ExitStack() as stack:
        socks = []
        for text in ["", start, start + "Content-Length: 9999\r\n\r\nsome", start + "\r\n"]:
            socks.append(stack.enter_context(web.socket()))
            socks[-1].sendall(text.encode())
        assert_error(read_reply(socks[1]), 408, "request_timeout", "headers")
        assert_error(read_reply(socks[2]), 408, "request_timeout", "1024 bytes a second")
        assert read_reply(socks[3]).status == 200
        assert [sock.recv(1) for sock in socks] == [b""] * 4


def begin_body(web, token, length=2):
    """A request whose body the daemon has asked for, and not got."""
    sock = web.socket()
    sock.sendall(f"POST /v1/contexts HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n"
                 f"Expect: 100-continue\r\nContent-Length: {length}\r\n\r\n".encode())
    assert sock.recv(4096).startswith(b"HTTP/1.1 100 ")
    return sock


@pytest.mark.parametrize("bound", [None, "demo"], ids=["one-token", "one-context"])
def test_a_client_that_has_filled_the_limit_is_told_so_and_others_are_served(node, bound):
    web = httpkit.serve(node, max_connections=2)
    tokens = [web.token(context=bound) for _ in range(3)] if bound else [web.token()] * 3
    with begin_body(web, tokens[0]), begin_body(web, tokens[1]):
        reply = web.request("GET", "/x", token=tokens[2])
        assert_error(reply, 503, "unavailable", "2 connections")
        assert reply.headers["Retry-After"]
        assert web.request("GET", "/healthz").status == 200
        assert web.request("GET", "/v1/contexts").status == 200
    wait_until(lambda: web.request("GET", "/x", token=tokens[2]).status == 404, "room for a connection")


@pytest.mark.parametrize("text", [
    "", "GET /hea", "GET /healthz HTTP/1.1\r\nHost: a\r\n",
    "GET /v1/contexts HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n",
    "POST /node/forward HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
    "POST /v1/contexts HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
    "POST /v1/contexts HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: 9\r\n\r\n",
], ids=["silent", "line", "headers", "kept-alive", "open-body", "refused-body", "known-body"])
def test_idle_and_slow_connections_lock_nobody_out(node, text):
    web = httpkit.serve(node, max_connections=4, client_timeout_seconds=600, idle_seconds=600)
    token = web.token()
    with contextlib.ExitStack() as stack:
        upload = stack.enter_context(begin_body(web, web.admin, 19))
        for _ in range(200):
            stack.enter_context(web.socket()).sendall(text.format(token=token).encode())
        assert web.request("GET", "/healthz", token=None).status == 200
        assert web.request("GET", "/v1/contexts").status == 200
        upload.sendall(b'{"context_id": "a"}')
        assert read_reply(upload).status == 200


def test_idle_connections_leave_descriptors_for_jobs(node):
    web = httpkit.serve(node, client_timeout_seconds=600)
    resource.prlimit(node.pid(), resource.RLIMIT_NOFILE, (1024, 1024))
    ours = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (ours[1], ours[1]))
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, ours)
        for _ in range(1100):
            stack.enter_context(web.socket())
        assert web.request("GET", "/healthz", token=None).status == 200
        node.exec("true")


def test_idle_connections_to_the_socket_lock_nobody_out(node):
    node.run("context", "list", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (120, 120)))
    with contextlib.ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(node.runtime / "socket"))
        node.run("status", timeout=10)


def test_pipelined_requests_are_answered(node):
    web = httpkit.serve(node)
    with web.socket() as sock:
        sock.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n" * 3 + b"GET /healthz HTTP/1.0\r\n\r\n")
        assert b"".join(iter(lambda: sock.recv(4096), b"")).count(b" 200 OK\r\n") == 4
    assert raw(web, "GET http://x/healthz HTTP/1.1\r\nHost: x\r\n\r\n").status == 200


def test_readiness_follows_the_volume(node):
    web = httpkit.serve(node)
    assert web.request("GET", "/readyz", token=None).status == 200
    node.spawn(["rm", "-r", node.volume / ".workfs"]).wait()
    wait_until(lambda: web.request("GET", "/readyz", token=None).status == 503, "readiness to end")
    assert web.request("GET", "/healthz", token=None).status == 200


def test_unfinished_bodies_have_a_sum_that_strangers_can_not_use_up(node):
    size = 300_000
    web = httpkit.serve(node, max_body_bytes=size)

    def begin(stack, path, length, headers=""):
        sock = stack.enter_context(web.socket())
        sock.sendall(f"POST {path} HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: {length}\r\n\r\n".encode())
        sock.sendall(b" " * (length - 1))
        return sock

    with contextlib.ExitStack() as stack:
        assert_error(read_reply(begin(stack, "/node/forward", size)), 413, "too_large", "262144")
        strangers = [begin(stack, "/node/forward", 256 << 10) for _ in range(24)]
        assert web.request("POST", "/v1/contexts", body=b'{"context_id": "a"}'.ljust(size)).status == 200
        for sock in strangers:
            sock.sendall(b" ")
            assert read_reply(sock).status == 403
        known = [begin(stack, "/v1/contexts", size, f"Authorization: Bearer {web.admin}\r\n")
                 for _ in range(17)]
        refused = wait_until(lambda: select.select(known, [], [], 0)[0], "a body to be refused")
        assert read_reply(refused[0]).status == 503
        assert web.request("POST", "/v1/contexts", json={"context_id": "b"}).status == 200


def test_a_header_that_would_go_unheeded_changes_no_file(node):
    web, files = httpkit.serve(node), "/v1/contexts/demo/files/"
    for name, body, coding, status in [("a", "a", "identity", 201), ("b", "b", "", 201),
                                       ("a", "x", "gzip", 415)]:
        reply = web.request("PUT", files + name, body=body, headers={"Content-Encoding": coding})
        assert reply.status == status
    moved = web.request("POST", "/v1/contexts/demo/move/a", json={"to": "b", "overwrite": True},
                        headers={"If-Match": '"stale"'})
    assert moved.status == 400 and "If-Match" in moved.json["error"]["message"]
    assert node.exec("cat a b").stdout == "ab"
