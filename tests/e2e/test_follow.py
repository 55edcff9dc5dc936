"""Following a job, finding it, and paging: on the holder's node, and from another by both ways."""

import hashlib
import hmac
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import httpkit
from gitkit import add_base
from harness import wait_until
from wirekit import Call, Refused, call

GATE = "until [ -e go ]; do sleep 0.02; done"


def start_pair(node, way):
    """The second node. The first holds the lease of "demo"."""
    other = node.second()
    for one in (node, other):
        allow = [f"shell({name}:*)" for name in ["echo", "seq", "sleep", "["]]
        (one.config / "settings.json").write_text(json.dumps({"permissions": {"allow": allow}}))
        if way in ("network", "tls"):
            httpkit.serve(one, tls=way == "tls", env={"all_proxy": "http://127.0.0.1:1"})
        else:
            one.run("context", "list")
    node.exec("echo")
    return other


def used_the_volume(node):
    return "through the volume" in node.log()


@pytest.fixture(params=["holder", "volume", "network"])
def asker(request, node):
    other = start_pair(node, request.param)
    yield node if request.param == "holder" else other
    assert not used_the_volume(other)


def holder(node):
    return json.loads((node.volume / ".workfs/contexts/demo/holder.json").read_text())


def open_gate(node):
    (node.volume / "demo/go").touch()


def read(node, job, **params):
    return Call(node, "job.read", context="demo", job=job, **params)


def drain(node, job, offset=0):
    """(offset, bytes) for each piece of standard output, and the last answer."""
    pieces, answer = [], {"stdout_offset": offset, "stderr_offset": 0}
    while "receipt" not in answer:
        offset = answer["stdout_offset"]
        reading = read(node, job, stdout_offset=offset, stderr_offset=answer["stderr_offset"])
        answer = reading.result()
        assert answer["stdout_offset"] == offset + answer["stdout_skipped"] + len(reading.stdout)
        pieces.append((offset + answer["stdout_skipped"], reading.stdout))
    return [piece for piece in pieces if piece[1]], answer


def numbers(count):
    return "".join(f"{n}\n" for n in range(1, count + 1)).encode()


def test_a_follower_gets_everything_past_the_stored_limit(node, asker):
    job = node.detach(f"echo ready >&2; {GATE}; seq 900000")
    follower = asker.popen("job", "logs", "demo", job, "--follow", bufsize=0)
    assert follower.stderr.readline() == b"ready\n"
    open_gate(node)
    out, err = follower.communicate()
    assert (out == numbers(900000), err, follower.returncode) == (True, b"", 0)
    assert node.show(job)["truncated"]


def test_a_late_reader_is_told_what_is_gone(node):
    node.configure(output_limit_bytes=1000)
    job, whole = node.receipt("seq 10000")["id"], numbers(10000)
    pieces, answer = drain(node, job)
    assert pieces == [(0, whole[:500]), (len(whole) - 500, whole[-500:])]
    assert answer["receipt"]["exit_code"] == 0
    assert drain(node, job, len(whole) - 7)[0] == [(len(whole) - 7, whole[-7:])]
    assert f"{len(whole) - 1000} bytes of standard output after its first 500" in \
        node.run("job", "logs", "demo", job, "--follow").stderr
    with pytest.raises(Refused, match=f"has written only {len(whole)} bytes"):
        read(node, job, stdout_offset=len(whole) + 1).result()
    with pytest.raises(Refused, match="has no job"):
        read(node, "0" * 12).result()


def test_a_reader_that_stops_does_not_stop_the_job_and_resumes_exactly(node):
    job, whole = node.detach(f"echo 1; {GATE}; seq 2 1500000"), numbers(1500000)
    wait_until(lambda: read(node, job).result()["stdout_offset"] == 2)
    open_gate(node)
    assert node.wait(job)["state"] == "completed"
    pieces, answer = drain(node, job, 2)
    assert all(data == whole[offset:offset + len(data)] for offset, data in pieces)
    assert sum(len(data) for _, data in pieces) < len(whole) / 2 and answer["stdout_offset"] == len(whole)


def next_state(node, job, state):
    while (answer := read(node, job, state=state).result())["state"] == state:
        pass
    return answer["state"]


def test_a_reader_sees_each_state(node, asker):
    node.detach(GATE)
    job = node.receipt("true | cat; sleep 600", "--key", "k", status=126)["id"]
    assert call(asker, "job.find", context="demo", key="k")["id"] == job
    with pytest.raises(Refused, match='no job with key "other"'):
        call(asker, "job.find", context="demo", key="other")
    state = next_state(asker, job, "")
    assert state == read(asker, job, timeout_seconds=0.01).result()["state"] == "input_required"
    with ThreadPoolExecutor() as pool:
        for step, expected in [(lambda: asker.run("job", "approve", "demo", job), "submitted"),
                               (lambda: open_gate(node), "working"),
                               (lambda: asker.run("job", "cancel", "demo", job, status=None), "canceled")]:
            change = pool.submit(next_state, asker, job, state)
            step()
            assert (state := change.result()) == expected


def test_waiting_clients_cost_no_threads_and_end_with_a_rejection_or_a_stop(node, asker):
    jobs = [node.receipt("true | cat", status=126)["id"] for _ in range(2)]
    waits = []
    for _ in range(40):
        waits.append(Call(asker, "job.wait", context="demo", job=jobs[0]))
        call(asker, "job.show", context="demo", job=jobs[0])
    assert len(os.listdir(f"/proc/{asker.pid()}/task")) < 35
    node.run("job", "reject", "demo", jobs[0])
    assert {wait.result()["state"] for wait in waits} == {"rejected"}
    waits = [Call(asker, op, context="demo", job=jobs[1]) for op in ("job.wait", "job.read")]
    call(asker, "job.show", context="demo", job=jobs[1])
    asker.stop()
    with pytest.raises(Refused, match="stopped"):
        waits[0].result()
    waits[1].socket.close()


def pages(node, op, key, **params):
    found, cursor = [], None
    while True:
        page = call(node, op, cursor=cursor, **params)
        found.append(page[key])
        if (cursor := page["next"]) is None:
            return found


def test_jobs_are_paged_in_both_orders(node, asker):
    for _ in range(3):
        node.exec("echo")
    ids = [job["id"] for job in node.jobs()]
    for newest_first, order in [(False, ids), (True, ids[::-1])]:
        found = pages(asker, "job.list", "jobs", context="demo", limit=2, newest_first=newest_first)
        assert [[job["id"] for job in page] for page in found] == [order[:2], order[2:]]
    for bad in [{"limit": 0}, {"limit": 1001}, {"cursor": "x"}, {"cursor": -1}]:
        with pytest.raises(Refused, match=next(iter(bad))):
            call(asker, "job.list", context="demo", **bad)


def test_contexts_are_paged(node):
    ids = sorted(f"c{n}" for n in range(2100))
    for name in ids:
        (node.volume / name).mkdir()
    assert [context["context_id"] for context in node.json("context", "list")] == ids
    found = pages(node, "context.list", "contexts", limit=300)
    assert [[context["context_id"] for context in page] for page in found] == \
        [ids[n:n + 300] for n in range(0, 2100, 300)]
    with pytest.raises(Refused, match="cursor"):
        call(node, "context.list", cursor="../x")


@pytest.mark.threads
@pytest.mark.parametrize("way", ["volume", "network", "tls"])
def test_clients_behind_a_balancer_meet_no_error_and_the_lease_stays(node, way):
    nodes = [node, start_pair(node, way)]
    before = holder(node)
    if way != "volume":
        (node.volume / ".workfs/mail").rmdir()

    def client(n):
        def ask(turn, op, **params):
            return call(nodes[(n + turn) % 2], op, context="demo", **params)

        job = ask(0, "job.run", script=f"echo {n}" + " | cat" * (n % 3 == 0), detach=True, key=str(n))["id"]
        if n % 3 == 0:
            ask(1, "job.approve", job=job, detach=True)
        assert ask(0, "job.show", job=job)["id"] == ask(1, "job.find", key=str(n))["id"] == job
        assert drain(nodes[n % 2], job)[0] == [(0, f"{n}\n".encode())]
        assert ask(1, "job.wait", job=job)["state"] == ask(0, "job.cancel", job=job)["state"] == "completed"
        assert job in [receipt["id"] for receipt in ask(1, "job.list")["jobs"]]

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(client, range(24)))
    assert holder(node) == before
    add_base(node, "api")
    for turn, args in enumerate([("worktree", "add", "demo", "api"), ("worktree", "sync", "demo", "api"),
                                 ("worktree", "list", "demo"), ("worktree", "remove", "demo", "api"),
                                 ("context", "recover", "demo"), ("context", "delete", "demo")]):
        nodes[(turn + 1) % 2].run(*args)
    assert (node.volume / ".workfs/mail").exists() == (way == "volume")


class Impostor(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen = (self.headers, self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Workfs-Seal", "0" * 64)
        self.end_headers()
        self.wfile.write(b"R\x02\0\0\0{}")


def test_an_unsealed_answer_is_ignored_and_a_request_works_once_and_only_on_its_node(node):
    other = node.second()
    with HTTPServer(("127.0.0.1", 0), Impostor) as impostor:
        node.configure(advertise_address=f"localhost:{impostor.server_port}")
        web, other_web = httpkit.serve(node), httpkit.serve(other)
        receipt = node.receipt("echo")
        threading.Thread(target=impostor.handle_request, daemon=True).start()
        assert other.show(receipt["id"]) == receipt
    assert "not made with this volume's key" in other.log()
    headers, body = impostor.seen
    key = (node.volume / ".workfs/nodes.key")
    assert key.stat().st_mode & 0o777 == 0o600 and key.read_text() not in f"{headers}{body}"
    sealed = {name: value for name, value in headers.items() if name.startswith("Workfs-")}

    def send(to=web, data=body, **changes):
        return to.request("POST", "/node/forward", token=None, body=data, headers={**sealed, **changes})

    assert [send(other_web).status, send(data=body + b" ").status, send(**{"Workfs-Serial": "2"}).status,
            web.request("POST", "/node/forward", body=body).status] == [403] * 4
    reply = send()
    message = f"answer\0{sealed['Workfs-Seal']}\0".encode() + hashlib.sha256(reply.body).digest()
    assert reply.headers["Workfs-Seal"] == hmac.new(key.read_bytes(), message, "sha256").hexdigest()
    assert send().status == 403


def test_a_closed_port_or_another_certificate_falls_back_to_the_volume(node):
    other, third = node.second(), node.second()
    stranger = httpkit.serve(third, tls=True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for port, cause in [(closed.getsockname()[1], "connect"), (stranger.port, "public key")]:
            other.stop()
            httpkit.serve(node, tls=True, env={"WORKFS_ADVERTISE_ADDRESS": f"127.0.0.1:{port}"})
            receipt = node.receipt("echo")
            assert other.show(receipt["id"]) == receipt
            assert used_the_volume(other) and cause in other.log()


def test_a_frozen_holder_is_named_and_a_dead_one_replaced(node):
    other = node.second()
    other.configure(lease_timeout_seconds=1)
    pid = httpkit.serve(node).process.pid
    job = node.detach("echo; sleep 600")
    wait_until(lambda: other.show(job)["stdout"])
    os.kill(pid, signal.SIGSTOP)
    assert "does not answer" in other.run("job", "show", "demo", job, status=1).stderr
    waiting = Call(other, "job.wait", context="demo", job=job)
    node.kill(pid)
    assert waiting.result()["state"] == "uncertain"


@pytest.mark.parametrize("given, url", [("10.1.2.3", "10.1.2.3:PORT"), ("fd00::7", "[fd00::7]:PORT"),
                                        ("[fd00::7]:81", "[fd00::7]:81"), ("", "127.0.0.1:PORT")])
def test_the_lease_records_the_address(node, given, url):
    web = httpkit.serve(node, env={"WORKFS_ADVERTISE_ADDRESS": given})
    node.exec("echo")
    assert holder(node)["address"] == "http://" + url.replace("PORT", str(web.port))


@pytest.mark.parametrize("given",
                         ["http://a", "a:0", "a:65536", "a b", "[a]", "[::1", "a@b", ":80", "a" * 300])
def test_a_bad_address_is_refused(node, given):
    done = node.run("serve", "--listen", "127.0.0.1:0", env={"WORKFS_ADVERTISE_ADDRESS": given}, status=1)
    assert "WORKFS_ADVERTISE_ADDRESS must be HOST or HOST:PORT" in done.stderr
