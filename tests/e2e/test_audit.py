"""The audit log: what it says, and what it does when its sink fails."""

import contextlib
import json
import os
import pwd
import select
import time

import isolation
import ocsf
import pytest
from harness import PATIENCE_SECONDS, wait_until
from jobs import start_sleeper
from netkit import allow
from wirekit import call

RAN = ["job.decision", "job.start", "job.end"]
USER = pwd.getpwuid(os.geteuid()).pw_name
BULKY = "curl # " + "\x01" * 16000  # denied, and about 96 KB in each of its two lines


def parse(data):
    assert data.isascii() and data[-1:] in (b"", b"\n")
    lines = [ocsf.check(json.loads(line)) for line in data.splitlines()]
    assert len({line["metadata"]["uid"] for line in lines}) == len(lines)
    return lines


def audited(node, /, **settings):
    node.audit = node.site.folder(f"{node.config.name}-logs") / "audit.jsonl"
    node.configure(audit_log=str(node.audit), **settings)
    return node


def read(node):
    """Stops the daemon, which writes all that it holds."""
    node.stop()
    return parse(node.audit.read_bytes())


def codes(lines):
    return [line["metadata"]["event_code"] for line in lines]


def of_job(lines, job):
    return [line for line in lines if line["metadata"].get("correlation_uid") == job]


def set_rules(node):
    rules = {"allow": ["shell(echo:*)"], "deny": ["shell(curl:*)"]}
    (node.config / "settings.json").write_text(json.dumps({"permissions": rules}))


def test_a_job_is_reported_once(node):
    audited(node, node="pod-a")
    script = "echo OUTPUT # ?token=SECRET\nexit 3"
    receipt = node.receipt(script, "--key", "k", status=3)
    node.exec(script, "--key", "k", status=3)
    node.exec("true", "--stateless")
    late = node.receipt("sleep 600", "--timeout", "0.1", status=None)["id"]
    lines = read(node)
    assert codes(lines) == RAN * 3
    decision, start, end = of_job(lines, receipt["id"])
    assert (decision["action"], start["type_uid"], end["type_uid"]) == ("Allowed", 100701, 100702)
    assert (end["exit_code"], end["status_id"], end["unmapped"]["state"]) == (3, 2, "completed")
    assert (end["device"]["name"], end["metadata"]["tenant_uid"]) == ("pod-a", "demo")
    assert end["process"]["created_time"] <= end["process"]["terminated_time"] <= end["time"]
    assert abs(end["time"] / 1000 - time.time()) < 3600
    assert lines[5]["status_id"] == 1
    assert "timed out" in of_job(lines, late)[-1]["status_detail"]
    assert "SECRET" not in str(lines) and "OUTPUT" not in str(lines)
    assert node.audit.stat().st_mode & 0o777 == 0o600


def test_decisions_and_approvals(node):
    set_rules(audited(node))
    denied, approved, rejected, canceled = (node.receipt(f"{command} https://h/?key=SECRET", status=126)["id"]
                                            for command in ["curl", "basename", "dirname", "stat"])
    node.run("job", "approve", "demo", approved, "--attach")
    for _ in range(2):
        node.run("job", "reject", "demo", rejected, status=None)
    node.run("job", "cancel", "demo", canceled, status=None)
    node.stop()
    node.configure(approval_timeout_seconds=0.001)
    expired = node.receipt("date", status=126)["id"]
    node.wait(expired)
    lines = read(node)

    def story(job):
        return [line.get("disposition", line["activity_name"]) for line in of_job(lines, job)]

    assert story(denied) == ["Blocked", "End Unstarted"]
    assert story(approved) == ["Delayed", "Approved", "Launch", "Terminate"]
    assert story(rejected) == story(expired) == ["Delayed", "Rejected", "End Unstarted"]
    assert story(canceled) == ["Delayed", "End Unstarted"]
    assert of_job(lines, denied)[0]["policy"] == {"name": "shell(curl:*)"}
    assert [of_job(lines, job)[1]["actor"] for job in (approved, rejected)] == [{"user": {"name": USER}}] * 2
    assert "expired" in of_job(lines, expired)[1]["status_detail"]
    assert "SECRET" not in str(lines)


def test_a_queued_job_that_is_denied_by_its_turn(node):
    client, _ = start_sleeper(audited(node))
    job = node.detach("curl")
    set_rules(node)
    node.run("job", "cancel", "demo", node.jobs()[0]["id"], status=None)
    client.wait(PATIENCE_SECONDS)
    assert node.wait(job)["state"] == "rejected"
    assert [line.get("action") for line in of_job(read(node), job)] == ["Allowed", "Denied", None]


def test_the_node_that_acts_reports(node):
    other = audited(node.second(), node="b")
    audited(node, node="a").exec("true")
    job = other.detach("true")
    ran_on = other.wait(job)["node"]
    lines = of_job(read(node) + read(other), job)
    assert codes(lines) == RAN and {line["device"]["name"] for line in lines} == {ran_on}


def test_a_crash_and_its_recovery(node):
    other = audited(node.second(), node="b")
    other.spawn(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", other.program, "serve"])
    wait_until(other.pid, "the second daemon")
    start_sleeper(audited(node, node="a"))
    wait_until(lambda: b"job.start" in node.audit.read_bytes())
    node.kill()
    for _ in range(2):
        other.run("context", "recover", "demo")
    assert codes(read(node)) == RAN[:2]
    end, recovery = read(other)
    assert codes([end, recovery]) == ["job.end", "job.recovery"]
    assert (end["status_id"], end["unmapped"]) == (0, {"state": "uncertain", "job_node": "a"})
    assert recovery["actor"]["user"]["name"].startswith(USER) and recovery["process"] == end["process"]


def test_connections(node, net):
    tunnel, api, gone = net.serve(name="other.test"), net.serve(), net.serve(name="git.test", tls=False)
    gone.shutdown()
    gone.server_close()
    allow(node, tunnel.authority, api.authority, gone.authority)
    (node.config / "secret").write_text("SECRET-of-the-api")
    audited(node, network={"ca_file": str(net.ca)}, credentials={"api": {
        "file": str(node.config / "secret"), "endpoints": [api.authority], "variable": "T",
        "contexts": ["*"]}})
    job = node.receipt(f"""curl {tunnel.url}; curl -H "Authorization: $T" "{api.url}/v1/a?key=$T&SECRET"
                           curl -X PROPFIND http://blocked.test/b?SECRET; curl https://blocked.test
                           curl --noproxy '' -px $http_proxy http://127.0.0.1:{gone.port}
                           curl {gone.url}; true""")["id"]
    lines = read(node)
    assert lines == of_job(lines, job) and codes(lines[:2] + lines[-1:]) == RAN
    seen = {(line["dst_endpoint"].get("hostname"), line["type_uid"]): line for line in lines[2:-1]}
    assert len(seen) == len(lines) - 3
    assert {key: (*codes([line]), line["action"]) for key, line in seen.items()} == {
        ("other.test", 400106): ("network.reached", "Allowed"),
        ("api.test", 400203): ("network.reached", "Allowed"),
        ("blocked.test", 400299): ("network.refused", "Denied"),
        ("blocked.test", 400105): ("network.refused", "Denied"),
        (None, 400105): ("network.refused", "Denied"),
        ("git.test", 400203): ("network.failed", "Allowed")}
    request = seen["api.test", 400203]
    assert request["dst_endpoint"] == {"hostname": "api.test", "ip": "127.0.0.1", "port": api.port}
    assert request["http_request"] == {"http_method": "GET", "url": {"path": "/v1/a"}}
    assert (request["http_response"]["code"], request["traffic"]["bytes_in"]) == (200, len("hello\n"))
    assert request["unmapped"]["credentials"] == ["api"]
    assert api.requests[0].headers["Authorization"] == "SECRET-of-the-api" and "SECRET" not in str(lines)


def test_changes_of_grant(node):
    other = audited(node.second())
    (node.root / "source").write_text("SECRET")
    grant = audited(node).run("grant", "add", "demo", "--endpoint", "api.test", "--env", "A=SECRET",
                              "--file", "kubeconfig=source").stdout.strip()
    for _ in range(2):
        other.run("grant", "revoke", "demo", grant, status=None)
    (added,), (revoked,) = read(node), read(other)
    assert (added["type_uid"], revoked["type_uid"]) == (300501, 300502)
    for line in added, revoked:
        assert line["privileges"] == ["endpoint:api.test", "file:/etc/workfs/granted/kubeconfig", "env:A"]
        assert (line["user"]["name"], line["resources"][0]["uid"]) == ("demo", grant)
        assert line["actor"]["user"]["name"].startswith(USER) and "SECRET" not in str(line)


def test_changes_of_standing_approval(node):
    (node.config / "settings.json").write_text("{}")
    job = audited(node).receipt("seq 12345", status=126)["id"]
    node.run("job", "approve", "demo", job, "--always", "--attach")
    [approval] = node.json("approval", "list", "demo")
    node.run("approval", "revoke", "demo", approval["id"])
    lines = [line for line in read(node) if "privileges" in line]
    assert [line["type_uid"] for line in lines] == [300501, 300502]
    for line in lines:
        assert (line["privileges"], line["resources"][0]["uid"]) == ([f"job:{job}"], approval["id"])
        assert line["actor"]["user"]["name"].startswith(USER) and "seq 12345" not in str(line)


def test_commands_are_shown_if_asked_for_and_stay_text(node):
    script = ': \'"}\n{"forged": 1}\r\x1b[2J\x9b\u2028\''
    audited(node, audit_commands=True).exec(script)
    node.run("exec", "demo", "--", "true", "it's", "", "a/b", b"\xff")
    node.exec("#" * 20000)
    lines = read(node)[::3]
    assert [line["process"]["cmd_line"] for line in lines] == \
        [script, "true 'it'\\''s' '' a/b '\ufffd'", "#" * 16384]
    assert ["command_truncated" in line["unmapped"] for line in lines] == [False, False, True]


@pytest.mark.parametrize("value, cause", [
    *((value, 'line 1: "audit_log" must be an absolute path or "stdout"')
      for value in ["audit.jsonl", "~/audit", "", True]),
    ("/dev/null/audit", "Not a directory")])
def test_a_log_that_cannot_be_kept_keeps_the_daemon_from_starting(node, value, cause):
    node.configure(audit_log=value)
    message = node.exec("true", status=125).stderr
    assert "audit_log" in message and cause in message


def serve(node):
    daemon = node.popen("serve")
    wait_until(node.pid, "the daemon")
    return daemon


def test_standard_output(node):
    for setting, expected in [(None, []), ("stdout", RAN)]:
        node.configure(audit_log=setting)
        daemon = serve(node)
        node.exec("true")
        node.stop()
        assert codes(parse(daemon.communicate(timeout=PATIENCE_SECONDS)[0])) == expected
    node.exec("true")
    node.audit = node.runtime / "audit.jsonl"
    assert codes(read(node)) == RAN and str(node.audit) in node.log()


@pytest.mark.threads
def test_rotation(node):
    def run():
        node.exec("true")
        wait_until(lambda: node.audit.exists() and b"job.end" in node.audit.read_bytes())

    audited(node)
    run()
    old = node.audit.rename(node.audit.with_suffix(".1"))
    run()
    assert codes(parse(old.read_bytes())) == codes(parse(node.audit.read_bytes())) == RAN
    os.truncate(node.audit, 0)
    run()
    assert codes(read(node)) == RAN


def flood(node, jobs):
    for _ in range(jobs):
        assert call(node, "job.run", context="demo", script=BULKY, detach=True)["state"] == "rejected"


@pytest.mark.threads
def test_a_stalled_reader_holds_up_no_job_and_learns_what_it_missed(node):
    set_rules(audited(node, audit_commands=True))
    os.mkfifo(node.audit)
    node.run("context", "create", "demo")
    with open(os.open(node.audit, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        flood(node, 30)
        wait_until(lambda: "is not being read" in node.log())
        data = bytearray()
        while not (b"audit.dropped" in data[-2000:] and data.endswith(b"\n")):
            assert select.select([pipe], [], [], PATIENCE_SECONDS)[0]
            data += pipe.read(1 << 20)
    *kept, notice = parse(data)
    assert len(data) < 4.1 * 2**20 and len(kept) + notice["unmapped"]["dropped"] == 60
    assert f"dropped {60 - len(kept)} audit lines" in node.log()


@pytest.mark.threads
def test_a_stop_does_not_wait_for_a_stalled_reader_forever(node):
    set_rules(node)
    node.configure(audit_log="stdout", audit_commands=True)
    daemon = serve(node)
    flood(node, 2)
    node.stop()
    assert daemon.wait(PATIENCE_SECONDS) == 0
    whole = daemon.stdout.read().count(b"\n")
    assert f"dropped {4 - whole} audit lines at the stop".encode() in daemon.stderr.read()


@pytest.mark.threads
def test_a_full_disk_loses_and_tears_no_line(node):
    folder = audited(node, audit_commands=True).audit.parent
    isolation.call("mount", b"none", bytes(folder), b"tmpfs", 0, b"size=128k")
    try:
        node.audit.write_bytes(b"")
        node.exec("true")
        wait_until(lambda: b"job.end" in node.audit.read_bytes())
        with contextlib.suppress(OSError), open(folder / "filler", "wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        node.exec("#" * 5000)
        wait_until(lambda: "No space left" in node.log())
        assert codes(read(node)) == RAN and "dropped 3 audit lines at the stop" in node.log()
        node.exec("#" * 5000)
        (folder / "filler").unlink()
        assert codes(read(node)) == RAN * 2
    finally:
        node.stop()
        isolation.unmount(folder)
