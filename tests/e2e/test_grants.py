"""Grants: what a job gets, what is refused, and that revoking ends its holders on any node."""

import base64
import json
import os
import signal
import subprocess
import threading

import pytest

from harness import PATIENCE_SECONDS, is_alive, wait_until
from jobs import hold, release, start_sleeper

SECRET = "s3cret-0f-the-api-7d1e"
KEY = "-----BEGIN EC PRIVATE KEY-----\nnot a real one\n-----END EC PRIVATE KEY-----\n"


def add(node, *flags, context="demo"):
    return node.run("grant", "add", context, *(flags or ["--env", "GRANTED=yes"])).stdout.strip()


def listed(node, *context):
    return [grant["id"] for grant in node.json("grant", "list", *context)]


def held(receipt):
    return [grant["id"] for grant in receipt["grants"] or []]


def table(node):
    return node.volume / ".workfs/contexts/demo/grants.json"


def give_credential(node, endpoint="api.test", **more):
    (node.config / "secret").write_text(SECRET + "\n")
    node.configure(credentials={"api": {"file": str(node.config / "secret"), "endpoints": [endpoint],
                                        "variable": "API_TOKEN", **more}})


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def test_a_job_gets_its_contexts_files_and_variables_and_records_them(node):
    give_credential(node)
    (node.root / "source").write_bytes("\ufefftoken: ${credential:api}\r\nhome: ${HOME}\r\n".encode())
    grant = add(node, "--credential", "api", "--endpoint", "a.test", "--endpoint", "GET b.test/v1",
                "--file", "kubeconfig=source", "--env", "A=1=2", "--env", "B=${credential:api}")
    (node.root / "source").unlink()
    receipt = node.receipt('f=/etc/workfs/granted/kubeconfig; cat $f; echo "$A $B $API_TOKEN"; '
                           '! { echo >>$f || rm -f $f || touch $f.new; }')
    placeholder = "workfs.api.placeholder"
    assert receipt["stdout"] == \
        f"\ufefftoken: {placeholder}\r\nhome: ${{HOME}}\r\n1=2 {placeholder} {placeholder}\n"
    assert receipt["grants"] == node.show(receipt["id"])["grants"] == [
        {"id": grant, "credentials": ["api"], "endpoints": ["a.test", "GET b.test/v1"],
         "files": ["/etc/workfs/granted/kubeconfig"], "env": ["A", "B"]}]
    for flags, context in ([], "stranger"), (["--stateless"], "demo"):
        receipt = node.receipt('echo "$A$API_TOKEN"; test ! -e /etc/workfs/granted', *flags, context=context)
        assert (receipt["stdout"], receipt["grants"]) == ("\n", None)
    assert SECRET not in table(node).read_text()


def test_a_running_job_gains_nothing_and_a_queued_one_reads_its_grants_at_its_turn(node):
    running = hold(node, then='echo "[$GRANTED]"')
    early = add(node, "--env", "EARLY=yes")
    queued = node.detach('echo "[$EARLY$GRANTED]"')
    late = add(node)
    assert node.json("grant", "revoke", "demo", early)["jobs"] == []
    assert release(running) == b"[]\n"
    receipt = node.wait(queued)
    assert (receipt["stdout"], held(receipt)) == ("[yes]\n", [late])


def test_grants_are_listed_and_go_with_their_context(node):
    assert listed(node) == []
    first, second = add(node), add(node, context="next")
    assert (listed(node), listed(node, "next")) == ([first, second], [second])
    assert node.json("grant", "list", "demo")[0]["created_by"]
    assert first in node.run("grant", "list").stdout
    node.run("context", "delete", "demo")
    assert node.receipt("true")["grants"] is None
    assert "has no grant" in node.run("grant", "revoke", "demo", second, status=1).stderr
    assert listed(node) == [second]


def test_a_standing_grant_is_recorded_and_a_credential_that_is_gone_is_named(node):
    give_credential(node, contexts=["demo"])
    assert held(node.receipt('test -n "$API_TOKEN"')) == listed(node, "demo") == ["standing"]
    assert node.receipt('test -z "$API_TOKEN"', context="next")["grants"] is None
    assert "workfs.json" in node.run("grant", "revoke", "demo", "standing", status=1).stderr
    add(node, "--credential", "api")
    node.stop()
    node.configure(credentials={})
    assert node.receipt('test -z "$API_TOKEN"')["grants"][0]["missing_credentials"] == ["api"]


def test_bad_grants_are_refused_with_the_cause_and_nothing_is_stored(node):
    give_credential(node)
    kept = add(node)
    files = [(KEY, "private key"), (f"token: {SECRET}\n", 'secret of credential "api"'),
             *((f"client-key-data: {encoded(' ' * n + KEY)}", "private key") for n in range(3)),
             *((f"_auth={encoded('u' * n + ':' + SECRET)}\n", "secret of credential") for n in range(3)),
             ("${credential:api}", "does not give"), ("${credential:api", "lacks its"),
             ("a\0b", "not UTF-8 text"), ("x" * 65537, "more than 65536")]
    for text, cause in files:
        (node.root / "source").write_text(text)
        assert cause in node.run("grant", "add", "demo", "--file", "a=source", status=1).stderr, text
    (node.root / "source").write_text("fine")
    for flags, status, cause in [
            ([], 1, "needs a credential"), (["--credential", "nope"], 1, 'no credential "nope"'),
            (["--endpoint", "ftp://a.test"], 1, "ftp://a.test"), (["--file", "a=missing"], 1, "No such file"),
            (["--file", "../passwd=source"], 1, "its name"), (["--env", "1A=x"], 1, "its name"),
            (["--env", f"A={SECRET}"], 1, "secret of credential"), (["--env", "GRANTED=no"], 1, kept),
            (["--env", "A"], 2, "NAME=VALUE"), (["--env", "A=1", "--env", "A=2"], 2, "twice"),
            ([f"--env=A{n}=" for n in range(65)], 1, "at most 64"), (["--endpoint=a"] * 257, 2, "256")]:
        error = node.run("grant", "add", "demo", *flags, status=status).stderr
        assert cause in error and SECRET not in error
    assert listed(node) == [kept]


def test_the_grants_of_a_context_have_a_limit_of_size_and_the_largest_work(node):
    (node.root / "source").write_text("x" * 65536)
    add(node, *(f"--file=f{n}=source" for n in range(7)))
    assert "524288 bytes" in node.run("grant", "add", "demo", "--file", "more=source", status=1).stderr
    assert int(node.exec("cat /etc/workfs/granted/* | wc -c").stdout) == 7 * 65536


@pytest.mark.parametrize("text, cause", [
    ("{", "damaged"), ('{"version": 2}', "upgrade workfs"), ('{"version": 1, "grants": [{}]}', "no id")])
def test_a_file_that_cannot_be_read_stops_jobs_and_is_kept(node, text, cause):
    grant = add(node)
    table(node).write_text(text)
    assert cause in node.exec("true", status=125).stderr
    for words in ["add", "demo", "--env", "A=1"], ["list"], ["revoke", "demo", grant]:
        error = node.run("grant", *words, status=1).stderr
        assert cause in error and "grants.json" in error
    assert table(node).read_text() == text


@pytest.mark.threads
def test_two_nodes_adding_at_once_lose_nothing(node, other):
    assert listed(node) == listed(other) == []
    clients = [(node, other)[n % 2].popen("grant", "add", "demo", "--env", f"A{n}=1") for n in range(12)]
    grants = [client.communicate()[0].decode().strip() for client in clients]
    assert sorted(listed(node)) == sorted(listed(other)) == sorted(grants)


@pytest.mark.threads
@pytest.mark.parametrize("is_remote", [False, True])
def test_revoking_returns_when_the_holders_are_gone_and_spares_other_jobs(node, other, is_remote):
    spared = hold(node, "--parallel")
    grant = add(other)
    client, pid = start_sleeper(node, first="trap '' TERM")
    result = (other if is_remote else node).json("grant", "revoke", "demo", grant)
    assert not is_alive(pid)
    receipt = node.jobs()[1]
    assert (receipt["state"], receipt["reason"]) == ("canceled", f"grant {grant} was revoked")
    assert result["jobs"] == [receipt["id"]]
    assert client.wait() == 130
    release(spared)
    assert listed(node) == held(node.receipt("true")) == []


@pytest.mark.threads
def test_no_job_that_is_starting_keeps_a_revoked_grant(node, other):
    node.exec("true")
    for turn in range(6):
        grant = add(other)
        clients = [node.start('[ -z "$GRANTED" ] || sleep 600', "--parallel") for _ in range(4)]
        (node, other)[turn % 2].run("grant", "revoke", "demo", grant)
        assert {job["state"] for job in node.jobs() if grant in held(job)} <= {"canceled"}
        assert {client.wait(PATIENCE_SECONDS) for client in clients} <= {0, 130}


def test_a_silent_holder_is_reported_and_ends_the_job_itself_later(node, other):
    other.configure(lease_timeout_seconds=1)
    grant = add(other)
    client, pid = start_sleeper(node)
    daemon = node.pid()
    os.kill(daemon, signal.SIGSTOP)
    try:
        error = other.run("grant", "revoke", "demo", grant, status=1).stderr
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert "is not confirmed" in error and '"first"' in error
    assert client.wait(PATIENCE_SECONDS) == 130 and not is_alive(pid)
    assert other.json("grant", "list")[0]["revoked_at"]
    assert node.receipt("true")["grants"] is None
    other.run("grant", "revoke", "demo", grant)
    assert listed(other) == []


def test_revoking_after_the_holder_died_settles_its_job(node, other):
    grant = add(other)
    _, pid = start_sleeper(node)
    node.kill()
    other.run("grant", "revoke", "demo", grant)
    assert not is_alive(pid)
    assert [(job["state"], held(job)) for job in other.jobs()] == [("uncertain", [grant])]


@pytest.mark.parametrize("text, reason", [
    (json.dumps({"version": 1, "grants": []}), "was revoked"), ("{", "could not be confirmed")])
def test_a_holder_that_nobody_tells_notices_by_itself(node, text, reason):
    add(node)
    client, _ = start_sleeper(node)
    (node.root / "new").write_text(text)
    (node.root / "new").rename(table(node))
    assert client.wait(PATIENCE_SECONDS) == 130
    assert reason in node.jobs()[0]["reason"]


def test_a_granted_endpoint_opens_for_that_context_until_it_is_revoked(node, net):
    server = net.serve()
    node.configure(network={"ca_file": str(net.ca)})
    script = f"curl -sSf {server.url}/"
    grant = add(node, "--endpoint", server.url)
    assert node.exec(script).stdout == "hello\n"
    assert "403" in node.exec(script, context="stranger", status=None).stderr
    node.run("grant", "revoke", "demo", grant)
    assert "403" in node.exec(script, status=None).stderr
    assert len(server.requests) == 1


def test_revoking_on_another_node_closes_a_connection_that_has_the_credential(node, net):
    closed = threading.Event()

    def stream(request):
        request.begin(200, {"Transfer-Encoding": "chunked"})
        request.wfile.write(b"6\r\nfirst\n\r\n")
        try:
            request.rfile.read(1)
        finally:
            closed.set()

    server = net.serve(stream)
    node.configure(network={"ca_file": str(net.ca)})
    give_credential(node, server.url)
    other = node.second()
    grant = add(other, "--credential", "api")
    client = node.start(f'curl -sSN -H "Authorization: Bearer $API_TOKEN" {server.url}/',
                        stderr=subprocess.STDOUT)
    assert client.stdout.readline() == b"first\n"
    assert server.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert not closed.is_set()
    other.run("grant", "revoke", "demo", grant)
    wait_until(closed.is_set, "the connection to close")
    assert client.wait() == 130


def test_revoking_is_not_confirmed_while_an_uncertain_holder_may_live(node):
    pod = node.spawn(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", node.program, "serve"])
    wait_until(node.pid, "the daemon")
    grant = add(node)
    client = node.start("echo started; exec sleep 600")
    assert client.stdout.readline() == b"started\n"
    unheld = add(node, "--env", "LATER=yes")
    pod.kill()
    assert client.wait() == 125
    error = node.run("grant", "revoke", "demo", grant, status=1).stderr
    assert "is not confirmed" in error and node.jobs()[0]["id"] in error
    node.run("grant", "revoke", "demo", unheld)
    node.run("context", "recover", "demo")
    node.run("grant", "revoke", "demo", grant)
    assert listed(node) == []


def test_each_change_is_audited_without_its_texts(node):
    log = node.root / "audit.log"
    node.configure(audit_log=str(log))
    (node.root / "source").write_text("private text")
    grant = add(node, "--endpoint", "a.test", "--env", "A=private text", "--file", "f=source")
    node.run("grant", "revoke", "demo", grant)
    node.stop()
    events = [event for event in map(json.loads, log.read_text().splitlines()) if event["class_uid"] == 3005]
    assert [event["activity_id"] for event in events] == [1, 2]
    for event in events:
        assert (event["user"]["name"], event["resources"][0]["uid"]) == ("demo", grant)
        assert event["privileges"] == ["endpoint:a.test", "file:/etc/workfs/granted/f", "env:A"]
    assert "private text" not in log.read_text()
