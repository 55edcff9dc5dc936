"""OpenSandbox's routes, driven by its own SDK (tests/clients/opensandbox.mjs) and by hand."""

import json
from urllib.parse import quote, urlencode

import httpkit
import npm_clients
import pytest
from harness import wait_until

EXECD = "/v1/sandboxes/demo/proxy/44772"


def drive(node, scenario, *webs, token=None, argument=""):
    domains = ",".join(f"127.0.0.1:{web.port}" for web in webs)
    token = token or webs[0].token(role="agent")
    return npm_clients.run(node, "opensandbox.mjs", scenario, domains, token, argument)


@pytest.fixture(params=["one-node", "two-nodes-in-turn"])
def webs(request, node):
    nodes = [node] if request.param == "one-node" else [node, node.second()]
    return [httpkit.serve(each) for each in nodes]


@pytest.fixture
def web(node):
    web = httpkit.serve(node)
    assert web.request("POST", "/v1/sandboxes", json={"metadata": {"context_id": "demo"}}).status == 202
    return web


@pytest.mark.parametrize("scenario", ["commands", "background", "sessions", "endpoints", "files"])
def test_the_sdk_works(node, webs, scenario):
    drive(node, scenario, *webs)


def test_a_kill_cancels_the_jobs_and_keeps_the_workspace(node, webs):
    drive(node, "lifecycle", *webs)
    assert [job["state"] for job in node.jobs()] == ["completed", "canceled", "canceled", "completed"]
    assert (node.volume / "demo/note").read_text() == "kept\n"


def test_output_past_what_a_receipt_keeps_arrives_whole(node, web):
    drive(node, "output", web)
    assert node.jobs()[0]["truncated"]


def test_what_is_not_supported_is_refused_and_makes_nothing(node, web):
    drive(node, "unsupported", web)
    assert [context["context_id"] for context in node.json("context", "list")] == ["demo"]
    assert not (node.volume / "demo/f").exists()


def test_the_policy_judges_the_command_and_not_the_text_of_its_variables(node):
    rules = {"allow": ["shell(ls:*)"], "deny": ["shell(curl:*)"]}
    (node.config / "settings.json").write_text(json.dumps({"permissions": rules}))
    job = drive(node, "policy", httpkit.serve(node))
    node.run("job", "approve", "demo", job)
    assert node.wait(job)["exit_code"] == 0
    assert (node.volume / "demo/data/approved").exists()


def test_the_policy_reads_requirements_in_the_working_directory(node):
    sources = {"package_managers": {"pip": {"blocked_packages": ["blocked"]}}}
    (node.config / "sources.json").write_text(json.dumps(sources))
    drive(node, "requirements", httpkit.serve(node))


def test_tokens_keep_their_role_and_context(node, web):
    node.exec("echo hello > note")
    drive(node, "bound", web, token=web.token(role="agent", context="mine"))
    drive(node, "viewer", web, token=web.token(role="viewer"))


@pytest.mark.parametrize("name, state", [("API_KEY", "completed"), ("BASH_ENV", "input_required")])
def test_a_viewer_never_sees_the_value_of_a_variable(node, web, name, state):
    (node.config / "settings.json").write_text(json.dumps({"permissions": {"allow": ["shell(echo:*)"]}}))
    sandbox = {"metadata": {"context_id": "demo"}, "env": {name: "s3cret'; } || exit; \\ s3cret"}}
    assert web.request("POST", "/v1/sandboxes", json=sandbox).status == 202
    (node.volume / "demo/a=b'c").mkdir()
    command = {"command": "echo x=1", "cwd": "a=b'c", "envs": {"OTHER": "s3cret=é"}}
    assert web.request("POST", EXECD + "/command", json=command).status == 200
    [receipt] = node.jobs()
    assert receipt["state"] == state
    job = f"/v1/contexts/demo/jobs/{receipt['id']}"
    assert b"s3cret" in web.request("GET", job, token=web.token(role="agent")).body
    viewer = web.token(role="viewer")
    assert web.request("GET", job, token=viewer).json["command"] == \
        f"{{ cd './a=b'\\''c' && export {name}='***' && export OTHER='***'; }} || exit; echo x=1"
    paths = [job, "/v1/contexts/demo/jobs", f"{EXECD}/command/status/{receipt['id']}", "/v1/sandboxes/demo",
             "/v1/sandboxes", *([job + "/events"] if state == "completed" else [])]
    for path in paths:
        reply = web.request("GET", path, token=viewer)
        assert reply.status == 200 and b"s3cret" not in reply.body, path


def test_a_job_whose_node_died_is_uncertain(node, web):
    other = node.second()
    job = other.detach("touch up; sleep 100")
    wait_until((node.volume / "demo/up").exists)
    other.kill()
    assert node.wait(job)["state"] == "uncertain"
    status = drive(node, "status", web, argument=job)
    assert (status["running"], status["exitCode"]) == (False, None)
    assert status["error"].startswith("OutcomeUncertain: ")


def test_the_endpoint_follows_a_proxy_and_carries_the_token(web):
    token = web.token(role="viewer")
    headers = {"X-Forwarded-Host": "front.example:8443, inner", "X-Forwarded-Prefix": "/workfs/"}
    reply = web.request("GET", "/v1/sandboxes/demo/endpoints/44772", token=token, headers=headers)
    assert reply.json == {"endpoint": "front.example:8443/workfs" + EXECD,
                          "headers": {"OPEN-SANDBOX-API-KEY": token}}


def part(name, data):
    return f'--cut\r\nContent-Disposition: form-data; name="{name}"; filename="f"\r\n\r\n{data}\r\n'


def pair(path, data):
    return part("metadata", json.dumps({"path": path})) + part("file", data)


def upload(web, body, kind="multipart/form-data; boundary=cut"):
    return web.request("POST", EXECD + "/files/upload", body=body.encode(), headers={"Content-Type": kind})


def test_one_form_may_hold_several_files(node, web):
    files = {"a": "first", "b": "", "c": "x\r\n--cu" * 50000, "d": ""}
    assert upload(web, "".join(pair(*item) for item in files.items()) + "--cut--\r\n").status == 200
    assert {name: (node.volume / "demo" / name).read_bytes().decode() for name in files} == files


def test_a_bad_form_changes_nothing(node, web):
    (node.volume / "demo/a").write_text("old")
    for status, body in [
        (400, pair("a", "x" * 200000)),
        (400, part("file", "x") + "--cut--\r\n"),
        (400, part("metadata", "{") + part("file", "x") + "--cut--\r\n"),
        (400, part("metadata", '{"path": "a"}') + "--cut--\r\n"),
        (400, pair("a", "x") + part("file", "y") + "--cut--\r\n"),
        (400, ""),
        (413, pair("a" * 20000, "x") + "--cut--\r\n"),
    ]:
        assert upload(web, body).status == status, body[:200]
    assert upload(web, "a=b", "application/x-www-form-urlencoded").status == 400
    assert node.exec("cat a").stdout == "old"


def test_a_bad_body_is_refused_with_its_cause(web):
    for path, body, cause in [
        ("/v1/sandboxes", [], "object"),
        ("/v1/sandboxes", {"env": {"A": 1}}, '"A"'),
        ("/v1/sandboxes", {"metadata": {"context_id": 1}}, "context_id"),
        (EXECD + "/command", {}, "command"),
        (EXECD + "/command", {"command": "true", "cwd": 1}, "cwd"),
        (EXECD + "/command", {"command": "true", "timeout": "1"}, "timeout"),
        (EXECD + "/files/mv", [{"src": "a"}], "dest"),
        (EXECD + "/files/replace", {"a": {"old": "", "new": "x"}}, "old"),
        (EXECD + "/directories", {"a": {"mode": -1}}, "mode"),
    ]:
        reply = web.request("POST", path, json=body)
        assert (reply.status, reply.json["code"]) == (400, "INVALID_REQUEST")
        assert cause in reply.json["message"]


def test_events_hold_no_character_at_which_python_ends_a_line(web):
    """The Python SDK cuts the stream as str.splitlines does, and drops the pieces that are not JSON."""
    text = "a\u2028b\u2029c\x85d\x0b\x0c\x1c\U0001f600"
    body = web.request("POST", EXECD + "/command", json={"command": f"echo '{text}'"}).body
    events = [json.loads(line) for line in body.decode().splitlines() if line]
    assert [event["text"] for event in events if event["type"] == "stdout"] == [text]


def test_one_call_may_name_many_paths(node, web):
    drive(node, "many", web)
    reply = web.request("GET", EXECD + "/files/info?" + "path=a&" * 1025)
    assert reply.status == 400 and b"1024 parameters" in reply.body


def test_a_metadata_filter_may_be_percent_encoded_or_plain(web):
    metadata = {"context_id": "odd", "a/b c": "x&y=é", "sum": "1+1 is 100%", "plus": "a+b"}
    assert web.request("POST", "/v1/sandboxes", json={"metadata": metadata}).status == 202
    twice = urlencode({quote(key, safe=""): quote(value, safe="") for key, value in metadata.items()})
    for text, ids in [(twice, ["odd"]), (twice + "&sum=2", []), ("sum", []),
                      (urlencode(metadata), ["odd"]), (urlencode(metadata, quote_via=quote), ["odd"]),
                      ("sum=1+1 is 100%", ["odd"]), ("plus=a+b", ["odd"]),
                      ("plus=a%20b", []), ("plus=a%2Bb&sum=2", []), ("plus=%", [])]:
        reply = web.request("GET", "/v1/sandboxes?" + urlencode({"metadata": text}))
        assert [item["id"] for item in reply.json["items"]] == ids, text


def test_deleting_files_leaves_an_empty_folder(node, web):
    node.exec("mkdir empty; ln -s empty link")
    for path in ["empty", "empty/"]:
        assert web.request("DELETE", f"{EXECD}/files?path={path}").status == 409
    assert web.request("DELETE", EXECD + "/files?path=link").status == 200
    assert node.exec("ls -d [el]*").stdout == "empty\n"


def new_session(web, **body):
    return web.request("POST", EXECD + "/session", json=body).json["session_id"]


def run_in(web, session, command):
    """The job's id, its lines, and the name of its error or None."""
    reply = web.request("POST", f"{EXECD}/session/{session}/run", json={"command": command})
    assert reply.status == 200, reply
    events = [json.loads(line) for line in reply.body.splitlines() if line]
    lines = [event["text"] for event in events if event["type"] == "stdout"]
    return events[0]["text"], lines, events[-1].get("error", {}).get("ename")


def test_a_session_outlives_its_daemon(node, web):
    session = new_session(web)
    run_in(web, session, "cd data; export A=kept")
    node.kill()
    assert run_in(httpkit.serve(node), session, "echo $A ${PWD##*/}")[1] == ["kept data"]


def test_the_policy_judges_a_run_with_what_it_inherits(node, web):
    rules = {"allow": ["shell(ls:*)", "shell(pip:*)"],
             "deny": ["shell(curl:*)", "shell(trap:*)", "shell(eval:*)", "shell(printf:*)"]}
    (node.config / "settings.json").write_text(json.dumps({"permissions": rules}))
    pip = {"blocked_packages": ["blocked"], "registries": [{"url": "https://pypi.example/simple/"}]}
    (node.config / "sources.json").write_text(json.dumps({"package_managers": {"pip": pip}}))
    (node.volume / "demo/data/wanted.txt").write_text("blocked\n")
    session = new_session(web)
    for command, error in [("cd data; export A='$(curl x)'", None), ("ls", None), ("curl x", "CommandDenied"),
                           ("pip install -r wanted.txt", "CommandDenied"),
                           ("echo $((A))", "ApprovalRequired"),
                           ("export PIP_INDEX_URL=https://other.example/", None),
                           ("pip install fine", "CommandDenied")]:
        assert run_in(web, session, command)[2] == error, command
    job, _, error = run_in(web, session, "touch made; export B=approved")
    assert error == "ApprovalRequired"
    node.run("job", "approve", "demo", job)
    assert node.wait(job)["session"] == session
    assert run_in(web, session, "ls made; echo $B")[1] == ["made", "approved"]


@pytest.mark.parametrize("command", [
    "export A='a[$(mkdir made)]'; unset _workfs_had; _workfs_had=(1)",
    "export A='a[$(mkdir made)]'; f() { local _workfs_had=1; exit; }; f",
    "export A='a[$(mkdir made)]'; set -T; trap '[[ $_workfs_name == A ]] && unset _workfs_had; :' DEBUG",
    "builtin() { _workfs_names=('a[$(mkdir made)]'); }"])
def test_what_records_a_session_runs_nothing_past_the_policy(node, web, command):
    rules = {"allow": ["shell(ls:*)"]}
    (node.config / "settings.json").write_text(json.dumps({"permissions": rules}))
    error = run_in(web, new_session(web), command)[2]
    assert ((node.volume / "demo/made").exists(), error) == (False, "ApprovalRequired")


def test_a_job_cannot_hold_up_the_daemon_with_the_file_of_a_session(node, web):
    session = new_session(web)
    node.exec(f"(seq -f a%.0f 200000; yes '{{' | head -1000000) >>/tmp/.workfs-sessions/{session}")
    reply = web.request("POST", f"{EXECD}/session/{session}/run", json={"command": "true"})
    assert reply.status == 413 and "lines" in reply.json["message"]


def test_a_session_keeps_no_variable_of_the_sandbox_or_of_a_grant(node, web):
    sandbox = {"metadata": {"context_id": "demo"}, "env": {"KEY": "s3cret"}}
    assert web.request("POST", "/v1/sandboxes", json=sandbox).status == 202
    grant = node.json("grant", "add", "demo", "--env=GRANTED=s3cret")["id"]
    session = new_session(web)
    assert run_in(web, session, "echo $KEY $GRANTED; mkdir d; cd d; rmdir ../d")[1] == ["s3cret s3cret"]
    assert run_in(web, session, "true")[2] == "CommandExecError"
    assert "s3cret" not in node.exec(f"cat /tmp/.workfs-sessions/{session}").stdout
    node.run("grant", "revoke", "demo", grant)
    assert run_in(web, session, "echo $KEY ${GRANTED-none}")[1] == ["s3cret none"]


def test_the_file_of_a_session_stays_small(node, web):
    session = new_session(web)
    log = node.volume / "demo/.scratch/.workfs-sessions" / session
    for turn in range(8):
        assert run_in(web, session, f"echo ${{#A}}; export A=$(printf %0{40001 + turn}d 0)")[1] == \
            [str(turn and 40000 + turn)]
    assert log.stat().st_size < 150000
    node.exec(f"truncate -s 5M /tmp/.workfs-sessions/{session}")
    assert web.request("POST", f"{EXECD}/session/{session}/run", json={"command": "true"}).status == 413
    assert web.request("DELETE", f"{EXECD}/session/{session}").status == 200


@pytest.mark.parametrize("command", ["echo (", "echo )\necho", "echo !(a)"])
def test_a_syntax_error_does_not_quote_the_variables(node, web, command):
    web.request("POST", EXECD + "/command", json={"command": command, "envs": {"KEY": "s3cret"}})
    [receipt] = node.jobs()
    assert "syntax error" in receipt["stderr"] and "s3cret" not in receipt["stderr"]
    (node.config / "settings.json").write_text(json.dumps({"permissions": {"allow": ["shell(echo:*)"]}}))
    web.request("POST", EXECD + "/command", json={"command": command, "envs": {"KEY": "s3cret"}})
    reply = web.request("GET", "/v1/contexts/demo/jobs", token=web.token(role="viewer"))
    assert b"input_required" in reply.body and b"s3cret" not in reply.body
