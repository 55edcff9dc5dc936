"""workfs reload and SIGHUP."""

import contextlib
import json
import os
import signal
import ssl
import threading

import httpkit
import pytest
from harness import PATIENCE_SECONDS, wait_until
from jobs import hold, release, sandboxes, states

pytestmark = pytest.mark.threads


def test_new_settings_apply_and_nothing_ends(node):
    web = httpkit.serve(node)
    running = hold(node, then="echo $MOOD")
    node.exec("true", context="idle")
    wait_until(lambda: len(sandboxes(node)) == 2, "a spare")
    with contextlib.closing(web.connect()) as connection, open(node.mount() / "data/open", "w") as mounted:
        assert web.request("GET", "/healthz", connection=connection).status == 200
        node.configure(sandbox={"env": {"MOOD": "new"}}, ttl_days=3, http={"origins": ["https://a.example"]})
        assert node.json("reload") == {"reloaded": True, "needs_restart": [],
                                       "changed": ["sandbox.env", "ttl_days", "http.origins"]}
        origin = {"Origin": "https://a.example"}
        assert web.request("GET", "/v1/contexts", headers=origin, connection=connection).status == 200
        mounted.write("still here")
    assert release(running) == b"\n"
    assert node.exec("echo $MOOD", context="idle").stdout == "new\n"
    assert node.exec("cat data/open").stdout == "still here"
    node.run("context", "create", "later")
    assert json.loads((node.volume / "later/.context.json").read_text())["ttl_days"] == 3
    assert node.json("reload")["changed"] == [] and node.pid() == web.process.pid


def test_keys_that_need_a_restart_are_named_each_time_and_keep_their_values(node):
    node.configure(node="old")
    httpkit.serve(node)
    certificate, key = httpkit.make_certificate(node)
    node.configure(node="new", sharing="shared", view="bind", max_timeout_seconds=1,
                   http={"tls_cert": str(certificate), "tls_key": str(key)})
    assert "needs a restart: view\nneeds a restart: node\n" in node.run("reload").stdout
    assert node.json("reload")["needs_restart"] == ["view", "node", "http.tls_cert", "http.tls_key"]
    receipt = node.receipt("true")
    assert (receipt["node"], receipt["view"], receipt["timeout_seconds"]) == ("old", "fuse", 1)


@pytest.mark.parametrize("bad, cause", [
    ({"max_running_jobs": 0}, 'line 1: "max_running_jobs" must be'),
    ({"network": {"ca_file": "/missing.pem"}}, "/missing.pem"),
    ({"http": {"tls_cert": "/missing.crt", "tls_key": "/missing.key"}}, "/missing.crt"),
], ids=["file", "ca", "tls"])
def test_a_mistake_changes_nothing(node, bad, cause):
    web = httpkit.serve(node)
    node.configure(sandbox={"env": {"MOOD": "new"}}, **bad)
    assert cause in node.run("reload", status=1).stderr
    web.process.send_signal(signal.SIGHUP)
    wait_until(lambda: node.log().count("nothing was reloaded") == 2, "the error in the log")
    assert node.exec("echo $MOOD").stdout == "\n"


@pytest.mark.parametrize("nohup", [signal.SIG_DFL, signal.SIG_IGN], ids=["plain", "nohup"])
def test_a_hangup_reloads_and_waiting_jobs_get_the_new_slots(node, nohup):
    node.configure(max_running_jobs=1)
    node.popen("serve", preexec_fn=lambda: signal.signal(signal.SIGHUP, nohup))
    pid = wait_until(node.pid, "the daemon")
    running = hold(node)
    queued = node.detach("true", context="other")
    assert states(node, "other") == ["submitted"]
    node.configure(max_running_jobs=2)
    os.kill(pid, signal.SIGHUP)
    assert node.wait(queued, "other")["state"] == "completed"
    release(running)


def test_a_shorter_idle_time_applies_and_no_daemon_is_started(node):
    node.run("context", "list")
    node.configure(daemon_idle_seconds=0.05)
    node.run("reload")
    wait_until(lambda: not (node.runtime / "socket").exists(), "the daemon to leave")
    assert node.json("reload")["reloaded"] is False


def test_only_an_admin_of_the_whole_node_may_reload(node):
    web = httpkit.serve(node)
    for token, status in [(web.token("agent"), 403), (web.token(context="demo"), 403), (web.admin, 200)]:
        assert web.request("POST", "/v1/reload", token=token).status == status


def test_a_renewed_certificate_serves_new_connections_and_other_nodes(node):
    other, third = node.second(), node.second()
    web = httpkit.serve(node, tls=True)
    running = hold(node)
    with contextlib.closing(web.connect()) as connection:
        httpkit.make_certificate(node)
        node.run("reload")
        with pytest.raises(ssl.SSLCertVerificationError):
            web.socket()
        assert web.request("GET", "/healthz", connection=connection).status == 200
    web.tls = ssl.create_default_context(cafile=web.certificate)
    assert web.request("GET", "/healthz").status == 200
    assert states(other) == states(third) == ["working"] and "through the volume" not in third.log()
    release(running)


def test_credentials_and_cas_are_taken_up(node, net):
    server = net.serve()
    (secret := node.site.folder("secrets") / "token").write_text("from-a-file")
    use = {"endpoints": [server.url], "contexts": ["*"]}
    old = {"old": {"env": "OLD", "header": "X-Old: {secret}", **use}}
    node.configure(credentials=old)
    node.run("context", "list", env={"OLD": "from-the-start", "LATE": "too-late"})
    running = hold(node, context="early", then="test -s $SSL_CERT_FILE")
    assert node.exec(f"curl -fsS {server.url}", status=None).stdout == ""
    node.configure(network={"ca_file": str(net.ca)}, credentials={
        **old, "new": {"file": str(secret), "header": "X-New: {secret}", **use},
        "late": {"env": "LATE", "variable": "LATE", "endpoints": ["example.org"]}})
    assert node.json("reload")["needs_restart"] == ["credentials.late.env"]
    assert net.ca.read_text() in node.exec(f"curl -fsS {server.url}; cat $SSL_CERT_FILE").stdout
    headers = server.requests[-1].headers
    assert (headers["X-Old"], headers["X-New"]) == ("from-the-start", "from-a-file")
    release(running)

    node.configure(credentials={})
    assert node.json("reload")["changed"] == ["credentials.old", "credentials.new", "credentials.late"]
    assert node.exec(f"curl -fsS {server.url}", status=None).stdout == ""


# For each line of its input, a request on the connection that it has, and on a new one if that was cut.
CALLER = """python3 -uc '
import http.client, sys
link = http.client.HTTPSConnection("127.0.0.1", 29128)
link.set_tunnel(sys.argv[1])
for _ in sys.stdin:
    for how in "kept", "new":
        try:
            if how == "new" or not link.sock:
                link.close()
                how = "new"
            link.request("GET", "/")
            link.getresponse().read()
            break
        except OSError as error:
            how = "refused" if "403" in str(error) else repr(error)
    print(how)' """


def call(job):
    job.stdin.write(b"\n")
    return job.stdout.readline().decode().strip()


def start_caller(node, server, context="demo"):
    job = hold(node, context=context, then=CALLER + server.url.removeprefix("https://"))
    job.stdin.write(b"\n")
    return job


def test_a_running_job_follows_its_credential(node, net):
    server, secrets = net.serve(), node.site.folder("secrets")
    for name in "first", "second":
        (secrets / name).write_text(name)

    def reload(**changes):
        use = {"file": str(secrets / "first"), "header": "X-Key: {secret}", "endpoints": [server.url]}
        key = {"key": {**use, "contexts": ["demo", "idle"], **changes}} if changes else {}
        node.configure(network={"ca_file": str(net.ca)}, credentials={
            **key, "other": {**use, "contexts": ["other"]}})
        node.run("reload")

    reload(file=str(secrets / "first"))
    node.run("grant", "add", "granted", "--credential", "key")
    jobs = [start_caller(node, server, name) for name in ("demo", "idle", "other", "granted")]
    job, idle, other, granted = jobs
    assert [call(job), call(other), call(granted), call(job)] == ["new", "new", "new", "kept"]
    reload(file=str(secrets / "second"))
    assert call(job) == "new" and server.requests[-1].headers["X-Key"] == "second"
    reload(endpoints=["https://elsewhere.example"])
    assert call(job) == "refused"
    reload(contexts=["late"])
    assert [call(job), call(idle), call(granted)] == ["refused", "refused", "new"]
    reload()
    count = len(server.requests)
    assert call(granted) == "refused" and len(server.requests) == count
    assert call(other) == "kept"
    for each in jobs:
        release(each)
    [receipt] = node.jobs()
    assert receipt["network"]["error"] is None and receipt["network"]["reached"][0]["count"] == 3


def test_the_receipt_blames_the_reload_for_what_it_cut_and_withdrew(node, net):
    ended = threading.Event()

    def pieces():
        yield b"first\n"
        ended.wait(PATIENCE_SECONDS)

    server = net.serve(lambda request: request.stream(pieces()))
    (secret := node.site.folder("secrets") / "token").write_text("s3cr3t")
    node.configure(network={"ca_file": str(net.ca)}, credentials={"key": {
        "file": str(secret), "header": "X-Key: {secret}", "endpoints": [server.url], "contexts": ["*"]}})
    job = node.start(f"curl -sN {server.url}; curl -s {server.url}", bufsize=0)
    assert job.stdout.readline() == b"first\n"
    node.configure(credentials={})
    node.run("reload")
    job.communicate(timeout=PATIENCE_SECONDS)
    ended.set()
    [receipt] = node.jobs()
    [cut], [refused] = receipt["network"]["reached"], receipt["network"]["refused"]
    assert cut["reason"].startswith("a reload changed")
    assert refused["reason"].startswith(f'credential "key" for {server.authority} was withdrawn')


def test_a_running_job_loses_the_open_network_but_does_not_gain_it(node):
    # The resolver answers by the rules alone, so nothing leaves the job's loopback.
    lookups = "while read -r _; do getent ahostsv4 a.example >/dev/null; echo $?; done"
    jobs = []
    for is_open in False, True:
        node.configure(network={"allow_public": is_open})
        node.run("reload")
        jobs.append(hold(node, "--parallel", then=lookups))
        jobs[-1].stdin.write(b"\n")
    assert [call(job) for job in jobs] == ["2", "0"]
    node.configure(network={"allow_public": False})
    node.run("reload")
    assert [call(job) for job in jobs] == ["2", "2"]
    for job in jobs:
        release(job)


def test_a_job_that_is_starting_gets_no_new_path_without_its_secret_hidden(node):
    (secret := node.site.folder("secrets") / "token").write_text("the-secret")
    node.configure(max_spare_sandboxes=0)
    node.exec("true")
    [server] = node.view_servers()
    os.kill(server, signal.SIGSTOP)
    starting = node.detach(f"cat {secret}; echo ran")
    wait_until(lambda: node.json("status")["running_jobs"] == 1, "its turn")
    node.configure(sandbox={"paths": [str(secret.parent.parent)]}, credentials={
        "new": {"file": str(secret), "header": "X-New: {secret}", "endpoints": ["example.org"]}})
    node.run("reload")
    os.kill(server, signal.SIGCONT)
    node.wait(starting)
    assert node.run("job", "logs", "demo", starting).stdout == "ran\n"
    assert node.exec(f"cat {secret}; test -d {secret.parent.parent}").stdout == ""
