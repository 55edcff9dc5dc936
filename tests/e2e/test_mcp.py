"""workfs mcp: with the official SDK, and message by message."""

import base64
import contextlib
import fcntl
import glob
import json
import os
import random
import select
import signal
import subprocess
from struct import pack

import gitkit
import npm_clients
import pytest
from harness import PATIENCE_SECONDS, wait_until

RULES = {"allow": [f"shell({name}:*)" for name in ("echo", "cat", "touch", "sleep")],
         "deny": ["shell(curl:*)"]}


def set_rules(node, rules=RULES):
    (node.config / "new").write_text(json.dumps({"permissions": rules}))
    (node.config / "new").replace(node.config / "settings.json")
    return node


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def initialize(version="2025-11-25", **capabilities):
    return request(0, "initialize", protocolVersion=version, capabilities=capabilities)


def call(id, tool, **arguments):
    return request(id, "tools/call", name=tool, arguments=arguments)


def cancel(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def line(message):
    return (message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n"


def converse(node, *messages, version="2025-11-25"):
    """Sends them all, ends the input, and returns what came back after the answer to initialize."""
    done = node.run("mcp", "demo", input=b"".join(map(line, [initialize(version), *messages])), text=False)
    assert done.stderr == b""
    return [json.loads(text) for text in done.stdout.splitlines()][1:]


def states(node):
    return [job["state"] for job in node.jobs()]


def check_sdk_run(node, jobs):
    approvals = {name: node.show(job)["approval"] for name, job in jobs.items()}
    assert {name: each and (each["decision"], each["via"]) for name, each in approvals.items()} == {
        "approved": ("approved", "elicitation"), "unticked": ("rejected", "elicitation"),
        "declined": ("rejected", "elicitation"), "dismissed": None}
    assert [job["state"] for job in node.jobs() if "sleep 601" in job["command"]] == ["canceled"]


class Session:
    def __init__(self, node, **capabilities):
        self.process = node.popen("mcp", "demo", stdin=subprocess.PIPE, bufsize=0)
        self.out = open(self.process.stdout.fileno(), "rb", closefd=False)
        self.send(initialize(**capabilities))
        self.receive()

    def send(self, message):
        self.process.stdin.write(line(message))

    def receive(self):
        assert select.select([self.out], [], [], PATIENCE_SECONDS)[0], "no message came"
        return json.loads(self.out.readline())

    def result(self):
        return self.receive()["result"]["structuredContent"]

    def call(self, tool, **arguments):
        self.send(call(1, tool, **arguments))
        return self.result()

    def text(self, tool, **arguments):
        self.send(call(1, tool, **arguments))
        return self.receive()["result"]["content"][0]["text"]

    def end(self):
        """The messages that were still to come."""
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_SECONDS) == 0
        return [json.loads(text) for text in self.out]


def start_long_job(node, session):
    session.send(call("long", "bash", command="echo ran >>output/runs; sleep 600"))
    runs = node.volume / "demo/output/runs"
    wait_until(lambda: runs.exists() and runs.read_text(), "the job to start")


def test_the_sdk(node):
    check_sdk_run(node, npm_clients.run(set_rules(node), "mcp.mjs", "stdio", node.program))


@pytest.mark.parametrize("wanted, given",
                         [("2024-11-05",) * 2, ("2025-06-18",) * 2, ("2031-01-01", "2025-11-25")])
def test_versions(node, wanted, given):
    done = node.run("mcp", "demo", input=b"\xef\xbb\xbf" + json.dumps(initialize(wanted)).encode())
    assert json.loads(done.stdout)["result"]["protocolVersion"] == given


def test_a_bad_id_is_reported_at_the_start(node):
    done = node.run("--json", "mcp", "../up", status=1)
    assert done.stdout == "" and "../up" in done.stderr


def test_bad_messages_get_their_errors_and_the_session_goes_on(node):
    cases = [
        (b"{", None, -32700), (b'"\xff"', None, -32700), (b"[" * 100000, None, -32700), (b"7", None, -32600),
        ({"id": 1, "method": "ping"}, 1, -32600), ({"jsonrpc": "2.0", "id": 2}, 2, -32600),
        (request(None, "ping"), None, -32600), (request("x" * 200, "ping"), "x" * 200, -32600),
        (request(1.5, "ping"), 1.5, -32600), (initialize(), 0, -32600), (request(4, "ping\0"), 4, -32601),
        (request(5, "resources/list"), 5, -32601), (call(6, "python"), 6, -32602),
        (request(7, "tools/call", name="bash", arguments=[]), 7, -32602),
        (call(8, "write", path="output/big", content="x" * (5 << 20)), 8, -32600),
        ({"jsonrpc": "2.0", "method": "ping", "params": {"a": "x" * (5 << 20)}, "id": "z"}, "z", -32600),
        (call(10, "write", path="output/half", content="\ud83d"), 10, -32700),
        (b'{"id": 11, "method": "\xff"}', 11, -32700),
        (b'{"id": 12, "method": ' + b"[" * 100000, 12, -32700),
    ]
    silent = [b"", b" \r", cancel(99), {"jsonrpc": "2.0", "method": "new"},
              {"jsonrpc": "2.0", "id": 1, "result": {}}]
    ping = line(request(9, "ping"))[:-1] + b"\r"
    *errors, [batched], last = converse(node, *(case[0] for case in cases), *silent, [request(3, "ping")],
                                        ping)
    assert (batched["id"], batched["error"]["code"]) == (3, -32600)
    assert [(error["id"], error["error"]["code"]) for error in errors] == [case[1:] for case in cases]
    assert last == {"jsonrpc": "2.0", "id": 9, "result": {}}


def test_bad_arguments_run_nothing(node):
    session = Session(node)
    for tool, arguments, words in [
        ("bash", {}, "command is missing"), ("bash", {"command": "a\0b"}, "without a NUL"),
        ("bash", {"command": "true", "context": "other"}, 'no argument "context"'),
        ("bash", {"command": "true", "timeout_seconds": "5 s"}, "must be a number"),
        ("bash", {"command": "true", "tty": "1"}, "must be true or false"),
        ("bash", {"command": "true", "timeout_seconds": 1e8}, "maximum"),
        ("edit", {"path": "a", "old_string": "b"}, 'no argument "old_string"; it takes path, old, new, all'),
        ("read", {"path": "a", "start_line": 0}, "from 1"),
        ("read", {"path": "a", "start_line": 1, "offset": 1}, "not both"),
    ]:
        result = session.call(tool, **arguments)
        assert result["outcome"] == "error" and words in result["summary"]
    assert session.end() == [] and node.jobs() == []


def test_the_end_of_input_waits_for_every_answer(node):
    calls = [call(i, "bash", command=f"echo {i} >>output/order; echo {i}") for i in range(1, 9)]
    replies = converse(node, calls[0], [*calls[1:], cancel(99)], version="2025-03-26")
    results = [each for reply in replies for each in (reply if isinstance(reply, list) else [reply])]
    assert len(replies) == 2
    outputs = {each["id"]: each["result"]["structuredContent"]["stdout"] for each in results}
    assert outputs == {i: f"{i}\n" for i in range(1, 9)}


def test_a_cancellation_right_behind_its_request(node):
    assert converse(node, call(1, "bash", command="sleep 600"), cancel(1)) == []
    assert states(node) == ["canceled"]


@pytest.mark.parametrize("limit", [1 << 20, 1000])
def test_long_output_keeps_its_ends_in_whole_characters(node, limit):
    node.configure(output_limit_bytes=limit)
    session = Session(node)
    result = session.call("bash", command="printf a; printf '€%.0s' {1..30000}; printf z; printf 'a\\0b' >&2")
    head, note, tail = result["stdout"].split("\n")
    assert head[:2] == "a€" and tail[-2:] == "€z" and len(result["stdout"].encode()) < 17000
    assert note == f"[... {result['stdout_omitted_bytes']} of 90002 bytes left out ...]"
    if limit > 90002:
        assert set(head[1:] + tail[:-1]) == {"€"}
        assert len((head + tail).encode()) + result["stdout_omitted_bytes"] == 90002
    assert result["stderr"] == "a␀b"
    assert f"call follow with job={result['job']} and stdout_offset=" in result["summary"]
    assert session.end() == []


def test_reading_in_pieces_gives_the_whole_file(node):
    session, rng = Session(node), random.Random(7)
    lines = ["".join(rng.choices("a é€😀\r", k=rng.choice([0, 5, 80, 900]))) + "\n" for _ in range(300)]
    lines.append("end")
    (node.volume / "demo/output/f").write_bytes("".join(lines).encode())
    for argument, key, at in [("start_line", "next_line", 1), ("offset", "next_offset", 0)]:
        pieces = []
        while at is not None:
            result = session.call("read", path="output/f", line_numbers=False, **{argument: at})
            pieces.append(result["content"])
            at = result.get(key)
        assert "".join(pieces) == "".join(lines) and 3 < len(pieces) < 10
    for first, count in [(rng.randint(1, 305), rng.randint(1, 9)) for _ in range(20)] + [(301, 1), (302, 1)]:
        result = session.call("read", path="output/f", start_line=first, line_count=count)
        assert result["lines"] == "".join(f"{number}\t" + text.replace("\r\n", "\n") for number, text in
                                          enumerate(lines[first - 1:first - 1 + count], first))
    assert session.call("read", path="output/f", offset=-3)["content"] == "end"
    assert session.end() == []


def test_files_that_are_not_plain_text(node):
    session = Session(node)
    for data, words, content in [
        (b"\x7fELF\0\0", "binary file of 6 bytes", None), (b"caf\xe9\n", "U+FFFD", "1\tcaf\ufffd\n"),
        (b"", "empty", ""), (b"x" * 40000, "offset=32768", "1\t" + "x" * 32768),
        (b'a = "\0"\r\nb', "CRLF", '1\ta = "␀"\n2\tb'), (b"\xff\0" + b"x" * 99, "binary", None),
        (b"\xff\xd8\xff" + bytes(4 << 20), "smaller copy", None),
    ]:
        (node.volume / "demo/output/f").write_bytes(data)
        result = session.call("read", path="output/f")
        assert words in result["summary"] and result.get("lines") == content
    assert session.end() == []


def images(width, height):
    """The headers and ends of each format, around noise."""
    noise = random.Random(1).randbytes(300000).replace(b"\xff", b"a")
    thumbnail = b"\xff\xe1\0\x0d\xff\xc0\0\x11\x08\0\1\0\1\xff\xd9"
    yield "png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + pack(">II", width, height) + noise + b"IEND\xaeB`\x82"
    yield "jpeg", b"\xff\xd8" + thumbnail + pack(">HHBHH", 0xffc2, 17, 8, height, width) + noise + b"\xff\xd9"
    yield "gif", b"GIF89a" + pack("<HH", width, height) + noise + b"\0;"
    for chunk in [b"VP8 " + pack("<10xHH", width, height), b"VP8X" + pack("<8xHxHx", width - 1, height - 1),
                  b"VP8L" + pack("<5xI", width - 1 | height - 1 << 14)]:
        yield "webp", b"RIFF" + pack("<I", 4 + len(chunk + noise)) + b"WEBP" + chunk + noise


def test_an_image_comes_without_structured_content(node):
    session = Session(node)
    for kind, data in images(8000, 8000):
        (node.volume / "demo/output/f").write_bytes(data)
        session.send(call(1, "read", path="output/f"))
        result = session.receive()["result"]
        assert "structuredContent" not in result and result["content"][1] == {
            "type": "image", "mimeType": f"image/{kind}", "data": base64.b64encode(data).decode()}
    assert session.end() == []


def test_an_image_that_a_model_would_reject_is_refused(node):
    session, rng = Session(node), random.Random(2)
    cases = [(data, f"{w} x {h} pixels") for w, h in [(1280, 8001), (16000, 3)] for _, data in images(w, h)]
    cases += [(data[:size], "cut short") for _, data in images(9, 9)
              for size in (20, rng.randrange(30, len(data)), -1)]
    for data, words in cases:
        (node.volume / "demo/output/f").write_bytes(data)
        assert words in session.call("read", path="output/f")["summary"]
    assert session.end() == []


def test_a_write_does_not_store_what_read_could_not_show(node):
    session, file = Session(node), node.volume / "demo/output/f"
    for data in [b"caf\xe9", b"a\n" * 200000 + b"caf\xe9\n"]:
        file.write_bytes(data)
        content = session.call("read", path="output/f", offset=-4)["content"]
        result = session.call("write", path="output/f", content=content)
        assert result["outcome"] == "error" and "not UTF-8" in result["summary"]
        assert "iconv" in result["summary"] and file.read_bytes() == data
    for content in ["café", "\ufffd", "\ufffd again"]:
        assert session.call("write", path="output/f", content=content)["outcome"] == "ok"
        assert file.read_bytes() == content.encode()
    assert session.end() == []


def test_a_write_tells_of_line_ends_and_hard_links(node):
    session = Session(node)
    session.call("bash", command=r"printf 'a\r\n' >f; ln f g")
    for content, note in [("b\r\n", " Its other hard links keep the old content."),
                          ("cc\n", " Its line ends were CRLF, and are now LF."), ("dd\n", "")]:
        summary = session.call("write", path="f", content=content)["summary"]
        assert summary.splitlines()[0] == "Replaced f, with 3 bytes." + note
    assert session.end() == []


def test_overwritten_output_is_mentioned(node):
    session = Session(node)
    first = session.call("bash", command=r"printf 'id,name\r1,a\r2,b\r'")
    for result in (first, session.call("follow", job=first["job"], stdout_offset=0)):
        assert result["stdout"] == "2,b" and "cat -v" in result["summary"]
    assert "cat -v" not in session.call("bash", command=r"printf '\033[1ma\r\nb\r'")["summary"]
    assert session.end() == []


def link_of(path):
    with contextlib.suppress(OSError):
        return os.readlink(path)


def test_what_a_killed_daemon_lost_is_named(node):
    session = Session(node)
    session.call("write", path="f", content="a")
    [lock], pid = node.volume.rglob("files.lock"), node.pid()
    start_long_job(node, session)

    def openings():
        return {os.path.basename(fd) for fd in glob.glob(f"/proc/{pid}/task/*/fd/*")
                if link_of(fd) == str(lock)}

    with open(lock, "r+") as held:
        fcntl.lockf(held, fcntl.LOCK_EX, 1)
        before = openings()
        session.send(call("edit", "edit", path="f", old="a", new="b"))
        wait_until(lambda: openings() - before, "the edit to wait for the lock")
        node.kill(pid)
    replies = [session.receive(), session.receive()]
    results = {each["id"]: each["result"]["structuredContent"] for each in replies}
    assert "Look whether the change was made" in results["edit"]["summary"]
    assert "stdout was lost" in session.call("follow", job=results["long"]["job"], stdout_offset=0)["summary"]
    assert session.end() == []


def test_numbers_and_flags_may_be_strings(node):
    session = Session(node)
    session.call("write", path="f", content="1\n2\n2\n")
    assert session.call("read", path="f", start_line="2", line_count=" 1", offset="")["lines"] == "2\t2\n"
    assert session.call("edit", path="f", old="2", new="true", all="True")["replacements"] == 2
    assert session.call("bash", command="cat f", timeout_seconds="60.5", tty="false")["stdout"] == \
        "1\ntrue\ntrue\n"
    assert session.end() == []


@pytest.mark.parametrize("limit", [1 << 20, 40000])
def test_output_is_plain_text_and_the_receipt_exact(node, limit):
    node.configure(output_limit_bytes=limit)
    session = Session(node)
    result = session.call("bash", command=r"""echo start; printf '\r\033[32mstep %d\033[0m' {1..3000}
        printf '\n3 failed\0\0\n'""")
    first, *cut, last, failed = result["stdout"].splitlines()
    assert (first, last, failed) == ("start", "step 3000", "3 failed␀")
    assert len(cut) == (0 if limit > 40000 else 2)
    assert node.show(result["job"])["stdout"].endswith("\r\033[32mstep 3000\033[0m\n3 failed\0\0\n")
    job = session.call("bash", command=r"printf 'a\r\033[1mis\033[m up\n'; cat", background=True)["job"]
    result = session.call("follow", job=job, until_text="is up")
    assert (result["found"], result["stdout"]) == (True, "is up\n")
    assert session.end() == []


def test_the_instructions_describe_the_workspace(node):
    def instructions():
        return json.loads(node.run("mcp", "demo", input=line(initialize())).stdout)["result"]["instructions"]

    node.configure(default_timeout_seconds=70, max_timeout_seconds=90)
    text = instructions()
    assert f"root is {node.volume}/demo." in text and "after 70 s. timeout_seconds can be up to 90," in text
    assert "no other host" in text and "repositories" not in text
    (node.config / "sources.json").write_text(json.dumps({"web_access": {
        "allowed_domains": ["*.a.example"], "blocked_domains": ["x.a.example"]}}))
    node.run("grant", "add", "demo", "--endpoint", "https://b.example/v1")
    gitkit.add_base(node)
    gitkit.add_worktree(node)
    node.exec("git -C repos/app switch -qc fix")
    text = instructions()
    assert "Git repositories: repos/app on branch fix." in text
    assert "can reach only: *.a.example, https://b.example/v1. Blocked: x.a.example." in text


def test_long_listings_and_searches_say_how_to_go_on(node):
    session = Session(node)
    for i in range(150):
        (node.volume / f"demo/output/{i}").write_text("needle " + "x" * 1000 + "\n")
    first = session.call("list", path="output")
    rest = session.call("list", path="output", cursor=first["next_cursor"])
    assert sorted(int(entry["name"]) for entry in first["entries"] + rest["entries"]) == list(range(150))
    found = session.call("search", pattern="needle")
    assert found["truncated"] and 10 < len(found["matches"]) and len(json.dumps(found)) < 45000
    assert session.end() == []


def test_limits_and_denials_are_told_from_errors(node):
    node.run("context", "create", "demo", "--quota", "1M")
    set_rules(node, {"allow": ["shell(*)"], "deny": ["file(write:**/*.pem)"]})
    session = Session(node)
    assert session.call("write", path="output/big", content="x" * (2 << 20))["outcome"] == "limit"
    assert session.call("write", path="output/a.pem", content="x")["outcome"] == "denied"
    assert session.end() == []


def test_a_job_that_a_limit_ends(node):
    node.configure(limits={"cpu_seconds": 1})
    session = Session(node)
    assert session.call("bash", command="while true; do :; done")["outcome"] == "limit"
    assert session.end() == []


@pytest.mark.parametrize("how, outcome", [("stop", "canceled"), ("kill", "uncertain")])
def test_the_session_outlasts_its_daemon_and_runs_nothing_twice(node, how, outcome):
    session = Session(node)
    start_long_job(node, session)
    getattr(node, how)()
    assert session.result()["outcome"] == outcome
    assert session.call("read", path="output/runs")["lines"] == "1\tran\n"
    assert states(node) == [outcome] and session.end() == []


def test_a_signal_cancels_the_jobs(node):
    session = Session(node)
    start_long_job(node, session)
    session.process.terminate()
    assert session.process.wait(PATIENCE_SECONDS) == 128 + signal.SIGTERM
    assert states(node) == ["canceled"]


def test_a_question_that_can_no_longer_be_answered_leaves_the_job_pending(node):
    session = Session(set_rules(node), elicitation={})
    session.send(call(1, "bash", command="seq 1"))
    question = session.receive()
    withdrawal, response = session.end()
    assert withdrawal == cancel(question["id"])
    assert response["result"]["structuredContent"]["outcome"] == "pending_approval"
    assert states(node) == ["input_required"]


def test_someone_else_decides_first(node):
    session = Session(set_rules(node), elicitation={"form": {}})
    session.send(call(1, "bash", command="seq 1"))
    question = session.receive()
    node.run("job", "approve", "demo", node.jobs()[0]["id"])
    withdrawal, response = session.end()
    assert withdrawal == cancel(question["id"]) and response["result"]["structuredContent"]["stdout"] == "1\n"


def test_a_queued_job_that_comes_to_ask_is_reported(node):
    blocker = node.start("echo ready; cat", "--stdin", stdin=subprocess.PIPE)
    assert blocker.stdout.readline() == b"ready\n"
    session = Session(node, elicitation={"url": {}})
    session.send(call(1, "bash", command="seq 1"))
    wait_until(lambda: states(node) == ["working", "submitted"], "the job to be queued")
    set_rules(node)
    wait_until(lambda: node.run("policy", "check", "seq 1", status=None).stdout.startswith("ask"))
    blocker.communicate(b"")
    assert session.result()["outcome"] == "pending_approval" and session.end() == []
