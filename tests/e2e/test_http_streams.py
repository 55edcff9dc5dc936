"""Transfers and long calls over HTTP: back-pressure, clients that leave or stall, and stopping."""

import hashlib
import http.client
import os
import random

import httpkit
import pytest
from harness import proc_read, wait_until
from test_http import assert_error, both_schemes, read_reply

FILE = "/v1/contexts/demo/files/blob"
BLOCK = random.Random(1).randbytes(1000003)


def serve(node, **settings):
    web = httpkit.serve(node, **settings)
    node.exec("truncate -s 200M sparse")
    return web


def begin(web, method, path, headers=""):
    sock = web.socket()
    headers += f"Host: x\r\nAuthorization: Bearer {web.admin}\r\n"
    sock.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n".encode())
    return sock


def begin_upload(web):
    sock = begin(web, "PUT", FILE, "Content-Length: 9000000\r\nExpect: 100-continue\r\n")
    assert sock.recv(4096).split()[1] == b"100"
    sock.sendall(BLOCK)
    return sock


def socket_count(web):
    """Of TCP connections to its port that the daemon has yet to close."""
    rows = [line.split() for line in proc_read(web.process.pid, "net/tcp").decode().splitlines()[1:]]
    return sum(row[1].endswith(f":{web.port:04X}") and row[3] != "0A" and row[9] != "0" for row in rows)


@both_schemes
@pytest.mark.parametrize("chunked", [False, True], ids=["sized", "chunked"])
def test_a_large_body_goes_both_ways_intact(node, tls, chunked):
    web = serve(node, tls=tls)
    headers = {} if chunked else {"Content-Length": 40 * len(BLOCK)}
    assert web.request("PUT", FILE, body=iter([BLOCK] * 40), headers=headers).status in (200, 201)
    with web.open("GET", FILE) as response:
        assert hashlib.file_digest(response, "md5").digest() == hashlib.md5(BLOCK * 40).digest()


def test_a_reader_that_stalls_holds_up_the_file_and_is_dropped(node):
    web = serve(node, client_timeout_seconds=1)

    def bytes_read():
        return int(proc_read(web.process.pid, "io").split()[1])

    before = bytes_read()
    with web.open("GET", "/v1/contexts/demo/files/sparse") as response:
        assert response.status == 200
        wait_until(lambda: socket_count(web) == 0, "the reader to be dropped")
        assert bytes_read() - before < 32 << 20
        with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
            response.read()


@both_schemes
def test_an_upload_that_is_cut_short_changes_nothing(node, tls):
    web = serve(node, tls=tls, client_timeout_seconds=1, max_upload_bytes=9000000)
    assert web.request("PUT", FILE, body=b"old").status in (200, 201)
    names = sorted(os.listdir(node.volume / "demo"))
    begin_upload(web).close()
    with begin_upload(web) as sock:
        assert_error(read_reply(sock), 408, "request_timeout")
    assert_error(web.request("PUT", FILE, body=iter([BLOCK] * 20)), 413, "too_large", "9000000")
    wait_until(lambda: socket_count(web) == 0 and sorted(os.listdir(node.volume / "demo")) == names)
    assert web.request("GET", FILE).body == b"old"


def test_a_refusal_in_the_middle_of_an_upload_reaches_the_client(node):
    web = httpkit.serve(node)
    node.run("context", "create", "demo", "--quota", "3M")
    assert_error(web.request("PUT", FILE, body=iter([BLOCK] * 40)), 507, "insufficient_storage")


def test_a_silent_stream_outlasts_the_timeouts_and_its_reader_is_missed_at_once(node):
    web = serve(node, client_timeout_seconds=0.5, idle_seconds=0.5)
    job = node.detach("sleep 1.5; echo late-$((1+1)); sleep 600")
    with web.open("GET", f"/v1/contexts/demo/jobs/{job}/events") as response:
        assert any(b"late-2" in line for line in response)
    wait_until(lambda: socket_count(web) == 0, "the connection to be closed", seconds=10)


def test_a_stop_answers_or_ends_every_request(node):
    web = serve(node)
    job = node.detach("echo began-$((1+1)); sleep 600", context="other")
    with (web.open("GET", f"/v1/contexts/other/jobs/{job}/events") as events, begin_upload(web) as upload,
          web.open("GET", "/v1/contexts/demo/files/sparse"), web.socket()):
        assert any(b"began-2" in line for line in events)
        web.process.terminate()
        assert_error(read_reply(upload), 503, "unavailable", "stopping")
        assert_error(web.request("GET", "/readyz", token=None), 503, "unavailable", "stopping")
        assert b"canceled" in events.read()
        assert web.process.wait() == 0
    assert not (node.volume / "demo/blob").exists()
