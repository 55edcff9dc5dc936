"""The /v1 routes. restkit checks every reply here against the OpenAPI document."""

import json
import random

import gitkit
import jsonschema
import pytest
from harness import wait_until
from restkit import DOCUMENT, Api, operations, output_of

DEMO = "/v1/contexts/demo"
DIGITS = f"{DEMO}/files/data/digits"
GATE = "until [ -e data/go ]; do sleep 0.02; done"


@pytest.fixture
def api(node):
    api = Api(node)
    api.call("POST", "/v1/contexts", {"context_id": "demo"})
    return api


@pytest.fixture
def etag(api):
    return api.call("PUT", DIGITS, b"0123456789", status=201).headers["ETag"]


def submit(api, command, status=202, query="", **headers):
    return api.call("POST", f"{DEMO}/jobs{query}", {"command": command}, status=status, **headers).json


def run(api, command):
    return submit(api, command, 200, "?wait=true")


def open_gate(node):
    (node.volume / "demo/data/go").touch()


def ask_about_seq(node):
    rules = {"allow": ["shell(echo:*)"], "deny": ["shell(curl:*)"]}
    (node.config / "settings.json").write_text(json.dumps({"permissions": rules}))


def walk(api, path, name, limit):
    items, cursor = [], ""
    while cursor is not None:
        page = api.call("GET", f"{path}?limit={limit}" + (cursor and f"&cursor={cursor}")).json
        assert len(page[name]) <= limit
        items, cursor = items + page[name], page["next_cursor"]
    return items


def test_every_described_operation_answers_as_described(node):
    ask_about_seq(node)
    gitkit.add_base(node)
    api = Api(node)
    assert api.call("GET", "/openapi.json").json == DOCUMENT
    for schema in DOCUMENT["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    assert api.call("POST", "/v1/reload").json["reloaded"]
    made = api.call("POST", "/v1/contexts", {"context_id": "demo", "quota_bytes": 10**7})
    assert (made.headers["Location"], made.json["quota_bytes"]) == (DEMO, 10**7)
    assert api.call("PATCH", DEMO, {"ttl_days": 3}).json["ttl_days"] == 3
    assert api.call("GET", "/v1/contexts").json["contexts"] == [api.call("GET", DEMO).json]
    assert api.call("POST", f"{DEMO}/recover").json["recovered"] == []

    jobs = [submit(api, "seq 2", 200, "?wait=true") for _ in range(3)]
    assert {job["state"] for job in jobs} == {"input_required"}
    approved, rejected, canceled = (f"{DEMO}/jobs/{job['id']}" for job in jobs)
    assert api.call("POST", f"{approved}/approve?wait").json["stdout"] == "1\n2\n"
    assert api.call("POST", f"{rejected}/reject").json["approval"]["decision"] == "rejected"
    assert api.call("POST", f"{canceled}/cancel").json["state"] == "canceled"
    api.call("POST", f"{rejected}/approve", status=409)
    assert [api.call("GET", job).json["approval"]["via"] for job in (approved, rejected)] == ["http", "http"]
    assert submit(api, "curl x", 200)["state"] == "rejected"
    assert api.call("GET", approved).json == api.call("GET", f"{DEMO}/jobs?output=true").json["jobs"][0]
    assert output_of(api.events(approved)) == b"1\n2\n"
    api.call("POST", f"{DEMO}/jobs/{submit(api, 'seq 1', 200)['id']}/approve?wait", {"always": True})
    assert run(api, "seq 1")["stdout"] == "1\n"
    [standing] = api.call("GET", f"{DEMO}/approvals").json["approvals"]
    assert api.call("DELETE", f"{DEMO}/approvals/{standing['id']}").json == standing
    api.call("DELETE", f"{DEMO}/approvals/{standing['id']}", status=404)

    body = {"command": "trap 'echo $A; exit' INT; read -r x; echo $x; while :; do :; done", "tty": True,
            "background": True, "cwd": "data", "env": {"A": "bye"}}
    shell = api.call("POST", f"{DEMO}/jobs", body, status=202).headers["Location"]
    assert api.call("POST", f"{shell}/resize", {"rows": 9, "columns": 9}).json["job"] in shell
    api.call("POST", f"{shell}/input", {"text": "é\n"})
    wait_until(lambda: api.call("GET", f"{shell}/output?timeout_seconds=9").json["stdout"] == "é\r\n" * 2)
    api.call("POST", f"{shell}/signal", {"signal": "nothing"}, status=400)
    api.call("POST", f"{shell}/signal", {"signal": "int"})
    assert api.call("GET",
                    f"{shell}/output?stdout_offset=8&timeout_seconds=9").json["stdout"].startswith("bye")
    assert api.call("GET", f"{shell}?wait").json["tty"]
    api.call("POST", f"{shell}/input", {"end": True}, status=409)

    api.call("PUT", f"{DEMO}/files/new/a?mode=600", b"one two\n", status=201)
    assert api.call("PATCH", f"{DEMO}/files/new/a", {"old": "two", "new": "2"}).json["replacements"] == 1
    assert api.call("POST", f"{DEMO}/mkdir/new/b/c").json["type"] == "directory"
    assert api.call("POST", f"{DEMO}/move/new/a", {"to": "new/b/d"}).json["mode"] == 0o600
    api.call("POST", f"{DEMO}/chmod/new/b/d?mode=755")
    assert api.call("GET", f"{DEMO}/stat/new/b/d").json["mode"] == 0o755
    assert api.call("GET", f"{DEMO}/files/new/b/d").body == b"one 2\n"
    [match] = api.call("GET", f"{DEMO}/search/new?pattern=ONE&ignore_case=true").json["matches"]
    assert (match["line"], match["text"]) == (1, "one 2")
    api.call("DELETE", f"{DEMO}/files/new", status=409)
    api.call("DELETE", f"{DEMO}/files/new?recursive=true", status=204)
    assert not (node.volume / "demo/new").exists()
    deletion = api.call("GET", f"{DEMO}/history").json["steps"][-1]["id"]
    assert api.call("GET", f"{DEMO}/diff").json["patch"].endswith("-one 2\n")
    assert api.call("POST", f"{DEMO}/undo").json["history"]["undid"] == [deletion]
    assert api.call("DELETE", f"{DEMO}/history").json["cleared"] > 1

    tree = api.call("POST", f"{DEMO}/worktrees", {"name": "app", "from": "main~1"}).json
    assert api.call("GET", f"{DEMO}/files/repos/app/README").body == b"version 1\n"
    assert api.call("POST", f"{DEMO}/worktrees/app/sync").json["commit"] == tree["commit"]
    assert [tree["name"] for tree in api.call("GET", f"{DEMO}/worktrees").json["worktrees"]] == ["app"]
    assert api.call("GET", f"{DEMO}/ports").json["ports"] == []
    assert api.call("DELETE", f"{DEMO}/worktrees/app").json["removed"]
    archive = api.call("GET", f"{DEMO}/archive").body
    assert api.call("PUT", "/v1/contexts/copy/archive", archive).json["context_id"] == "copy"
    assert api.call("POST", f"{DEMO}/fork", {"to": "fork"}).json["forked_from"] == "demo"
    assert api.call("DELETE", DEMO).json["deleted"]
    api.call("GET", DEMO, status=404)
    streams = {"openTerminal", "openStream", "passRequest"}  # they have test files of their own
    assert api.succeeded == {operation["operationId"] for _, _, operation in operations()} - streams


def test_lists_are_paged(node, api):
    for name in "cab":
        api.call("POST", "/v1/contexts", {"context_id": name})
        api.call("PUT", f"{DEMO}/files/data/{name}", b"", status=201)
        gitkit.add_base(node, name, commits=1)
        api.call("POST", f"{DEMO}/worktrees", {"name": name})
        run(api, f": {name}")
    assert [item["context_id"] for item in walk(api, "/v1/contexts", "contexts", 2)] == [*"abc", "demo"]
    assert [item["name"] for item in walk(api, f"{DEMO}/files/data", "entries", 2)] == [*"abc"]
    assert api.call("GET", f"{DEMO}/search/data?glob=*&limit=2").json["truncated"]
    assert [item["name"] for item in walk(api, f"{DEMO}/worktrees", "worktrees", 2)] == [*"abc"]
    assert [item["command"][-1] for item in walk(api, f"{DEMO}/jobs", "jobs", 2)] == [*"cab"]


def test_bad_requests_name_their_cause_and_change_nothing(node, api):
    for method, path, body, status, cause in [
        ("POST", f"{DEMO}/jobs", None, 400, '"command" or "argv"'),
        ("POST", f"{DEMO}/jobs", {"command": "true", "argv": ["true"]}, 400, '"command" or "argv"'),
        ("POST", f"{DEMO}/jobs", {"command": ["true"]}, 400, "must be text"),
        ("POST", f"{DEMO}/jobs", {"command": "true", "context": "other"}, 400, 'no member "context"'),
        ("POST", f"{DEMO}/jobs", {"command": "true", "timeout_seconds": 10**6}, 400, "maximum"),
        ("POST", f"{DEMO}/jobs", ["true"], 400, "JSON object"),
        ("POST", f"{DEMO}/jobs?wait=maybe", {"command": "true"}, 400, "true or false"),
        ("POST", "/v1/contexts", {}, 400, "context_id"),
        ("POST", "/v1/contexts", {"context_id": "../x"}, 400, "id"),
        ("GET", "/v1/contexts?limit=0", None, 400, "from 1 to 1000"),
        ("GET", "/v1/contexts?limit=1&limit=2", None, 400, "twice"),
        ("GET", "/v1/contexts?page=2", None, 400, 'no query parameter "page"'),
        ("GET", f"{DEMO}/jobs?cursor=x", None, 400, "cursor"),
        ("GET", f"{DEMO}/jobs/000000000000/events", None, 404, "no job"),
        ("GET", f"{DEMO}/jobs/%ff/events", None, 404, "no job"),
        ("GET", f"{DEMO}/jobs/000000000000/events?last_event_id=7", None, 400, "Last-Event-ID"),
        ("GET", f"{DEMO}/files/missing", None, 404, "missing"),
        ("PUT", f"{DEMO}/files/data/x?mode=9", b"x", 400, "octal"),
        ("PUT", f"{DEMO}/files/data/x/y?parents=false", b"x", 404, "data/x"),
    ]:
        assert cause in api.call(method, path, body, status=status).json["error"]["message"]
    assert node.jobs() == [] and not any((node.volume / "demo/data").iterdir())


def test_roles_and_bound_contexts_hold(node, api, etag):
    viewer, agent = api.with_token("--role", "viewer"), api.with_token("--context", "demo")
    job = f"{DEMO}/jobs/{run(agent, 'echo hi')['id']}"
    assert viewer.call("GET", DIGITS).body == b"0123456789" and output_of(viewer.events(job)) == b"hi\n"
    submit(viewer, "true", 403)
    viewer.call("PUT", DIGITS, b"x", status=403, If_Match=etag)
    agent.call("POST", f"{job}/approve", status=403)
    agent.call("GET", "/v1/contexts/other/files/data", status=403)


def test_a_key_runs_a_command_once_on_either_node(node, api):
    other, command = Api(node.second()), f"echo ran >>data/runs; {GATE}; cat data/runs"
    first = api.call("POST", f"{DEMO}/jobs", {"command": command}, status=202, Idempotency_Key="k")
    assert first.headers["Location"] == f"{DEMO}/jobs/{first.json['id']}" and "replayed" not in first.json
    assert submit(other, command, Idempotency_Key="k")["id"] == first.json["id"]
    submit(other, "true", 409, Idempotency_Key="k")
    open_gate(node)
    again = submit(other, command, 200, "?wait=true", Idempotency_Key="k")
    assert (again["stdout"], again["replayed"], len(node.jobs())) == ("ran\n", True, 1)


def test_argv_timeout_and_parallel_reach_the_job(api):
    held = submit(api, GATE)
    body = {"argv": ["sleep", "600"], "timeout_seconds": 0.1, "parallel": True}
    receipt = api.call("POST", f"{DEMO}/jobs?wait=true", body).json
    assert (receipt["state"], receipt["argv"]) == ("timed_out", ["sleep", "600"])
    assert api.call("POST", f"{DEMO}/jobs/{held['id']}/cancel").json["state"] == "canceled"


def test_a_stream_resumes_on_another_node_and_splits_no_character(node, api):
    job = f"{DEMO}/jobs/" + submit(api, rf"printf 'a\xe2\x82'; {GATE}; printf '\xac\n'; echo oh >&2")["id"]
    first = next(event for event in api.events(job) if event.name == "stdout")
    assert (first.id, first.data) == ("1-0", {"offset": 0, "text": "a"})
    other = Api(node.second())
    stream = other.events(job, Last_Event_ID=first.id)
    assert next(stream).data == {"state": "working"}
    open_gate(node)
    events = list(stream)
    assert [event.data for event in events if event.name == "stdout"] == [{"offset": 1, "text": "€\n"}]
    assert output_of(events, "stderr") == b"oh\n"
    assert (events[-1].name, events[-1].id, events[-1].data["exit_code"]) == ("end", "5-3-end", 0)
    other.call("GET", f"{job}/events", status=204, Last_Event_ID=events[-1].id)
    other.call("GET", f"{job}/events", status=400, Last_Event_ID="6-0")


def test_events_carry_any_bytes_from_any_id(node, api):
    chance = random.Random(1)
    text = "".join(chance.choices("a\0\r\né€😀", k=60000)).encode()
    content = text + chance.randbytes(40000) + b"\xf0\x9f"
    (node.volume / "demo/data/in").write_bytes(content)
    job = f"{DEMO}/jobs/" + run(api, "cat data/in")["id"]
    events = list(api.events(job))
    assert output_of(events) == content
    assert not any("hex" in event.data for event in events[:len(text) // 16384])
    for index, event in enumerate(events[:-1]):
        assert output_of([*events[:index + 1], *api.events(job, Last_Event_ID=event.id)]) == content


def test_events_say_where_output_was_not_kept(node):
    node.configure(output_limit_bytes=100)
    receipt = node.receipt("seq 1000")
    whole = "".join(f"{number}\n" for number in range(1, 1001))
    head, gap, tail, _ = (event.data for event in Api(node).events(f"{DEMO}/jobs/{receipt['id']}"))
    assert gap == {"stream": "stdout", **receipt["stdout_gap"]}
    assert head["text"] == whole[:gap["offset"]]
    assert tail["text"] == whole[gap["offset"] + gap["bytes"]:] == whole[tail["offset"]:]


def test_a_quiet_stream_is_kept_alive_and_sees_the_approval(node):
    ask_about_seq(node)
    api = Api(node)
    job = f"{DEMO}/jobs/" + submit(api, "seq 1", 200)["id"]
    stream = api.events(job)
    assert next(stream).data == {"state": "input_required"}
    assert next(stream).name == "comment"
    api.call("POST", f"{job}/approve", status=202)
    assert output_of(stream) == b"1\n"


def test_a_stream_ends_with_an_error_if_its_job_is_deleted(node):
    ask_about_seq(node)
    api = Api(node)
    stream = api.events(f"{DEMO}/jobs/" + submit(api, "seq 1", 200)["id"])
    next(stream)
    api.call("DELETE", DEMO)
    assert list(stream)[-1].data["error"]["code"] == "not_found"


def test_a_job_outlives_a_reader_that_leaves(node, api):
    job = f"{DEMO}/jobs/" + submit(api, f"{GATE}; head -c 30000000 /dev/zero | tr '\\0' x")["id"]
    stream = api.events(job)
    next(stream)
    open_gate(node)
    wait_until(lambda: next(stream).name == "stdout")
    stream.close()
    receipt = api.call("GET", f"{job}?wait=true").json
    assert (receipt["exit_code"], receipt["stdout_bytes"]) == (0, 30000000)


def test_ranges(api, etag):
    for headers, status, body, extent in [
        ({"Range": "bytes=2-4"}, 206, b"234", "2-4"),
        ({"Range": "bytes=7-"}, 206, b"789", "7-9"),
        ({"Range": "bytes=8-99999999999999999999"}, 206, b"89", "8-9"),
        ({"Range": "bytes=-2"}, 206, b"89", "8-9"),
        ({"Range": "bytes=-20"}, 206, b"0123456789", "0-9"),
        ({"Range": "bytes=0-0", "If_Range": etag}, 206, b"0", "0-0"),
        ({"Range": "bytes=10-"}, 416, None, "*"),
        ({"Range": "bytes=99-100"}, 416, None, "*"),
        ({"Range": "bytes=-0"}, 416, None, "*"),
        ({"Range": "bytes=0-0,2-2"}, 200, b"0123456789", None),
        ({"Range": "bytes=0-0", "If_Range": '"old"'}, 200, b"0123456789", None),
        ({"Range": "bytes=0-0", "If_Range": f"W/{etag}"}, 200, b"0123456789", None),
        ({"Range": "bytes=0-0", "If_Range": "Thu, 01 Jan 2026 00:00:00 GMT"}, 200, b"0123456789", None),
    ]:
        reply = api.call("GET", DIGITS, status=status, **headers)
        assert body in (None, reply.body)
        assert reply.headers["Content-Range"] == (extent and f"bytes {extent}/10")
    head = api.call("HEAD", DIGITS)
    assert (head.headers["Content-Length"], head.headers["ETag"]) == ("10", etag)
    api.call("PUT", DIGITS, b"")
    assert api.call("GET", DIGITS, Range="bytes=-1").body == b""


def test_conditions(api, etag):
    api.call("GET", DIGITS, status=304, If_None_Match=f'"x", W/{etag}')
    api.call("GET", DIGITS, If_None_Match='"x"', If_Match=etag)
    api.call("GET", DIGITS, status=412, If_Match='"x"')
    api.call("PUT", DIGITS, b"lost", status=400, If_Match=etag.strip('"'))
    api.call("PUT", DIGITS, b"lost", status=400, Content_Range="bytes 0-3/10")
    for headers in [{"If_Match": '"x"'}, {"If_Match": f"W/{etag}"}, {"If_None_Match": "*"}]:
        api.call("PUT", DIGITS, b"lost", status=412, **headers)
        api.call("PATCH", DIGITS, {"old": "0", "new": "lost"}, status=412, **headers)
        api.call("DELETE", DIGITS, status=412, **headers)
    assert api.call("GET", DIGITS).body == b"0123456789"
    second = api.call("PUT", DIGITS, b"9876543210", If_Match=f'"x", {etag}').headers["ETag"]
    api.call("PUT", DIGITS, b"lost", status=412, If_Match=etag)
    third = api.call("PATCH", DIGITS, {"old": "9", "new": ""}, If_Match=second).headers["ETag"]
    api.call("DELETE", DIGITS, status=204, If_Match=third)
    api.call("PUT", DIGITS, b"lost", status=412, If_Match="*")
    api.call("PUT", DIGITS, b"new", status=201, If_None_Match="*")


def test_a_file_is_never_active_content(api):
    for name in ["page.html", "image.svg"]:
        api.call("PUT", f"{DEMO}/files/{name}", b"<script>1</script>", status=201, Content_Type="text/html")
        for status, asked in [(200, {"Accept": "text/html"}), (206, {"Range": "bytes=0-"})]:
            headers = api.call("GET", f"{DEMO}/files/{name}", status=status, **asked).headers
            assert headers["Content-Type"] == "application/octet-stream"
            assert headers["Content-Disposition"] == "attachment"
            assert headers["X-Content-Type-Options"] == "nosniff"


def test_paths_are_those_of_a_job(node, api):
    api.call("PUT", f"{DEMO}/files/%2Ftmp/a%20b%3F%E2%82%AC", iter([b"chun", b"ked"]), status=201)
    assert run(api, r"cat '/tmp/a b?€'; echo odd >data/$'\xff'; ln -s /etc/passwd out")["stdout"] == "chunked"
    [entry] = api.call("GET", f"{DEMO}/files/data").json["entries"]
    [match] = api.call("GET", f"{DEMO}/search/data?pattern=odd").json["matches"]
    assert entry["path_bytes"] == match["path_bytes"] and entry["path_bytes"]["hex"].endswith("2fff")
    assert api.call("GET", f"{DEMO}/stat/out").json["target"] == "/etc/passwd"
    assert api.call("GET", f"{DEMO}/files/data/%FF").body == b"odd\n"
    assert api.call("GET", f"{DEMO}/files/").json["path"] == str(node.volume / "demo")
    assert api.call("GET", f"{DEMO}/files").json["path"] == str(node.volume / "demo")
    for path in ["out", "%2Fetc/passwd", "..%2F.workfs/format"]:
        api.call("GET", f"{DEMO}/files/{path}", status=403)
