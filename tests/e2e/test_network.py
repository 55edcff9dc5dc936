"""Real clients in real jobs, against servers in the test run's own network namespace."""

import base64
import hashlib
import io
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import tarfile
import threading
import zipfile
from pathlib import Path

import httpkit
import jobs
import pytest
from harness import PATIENCE_SECONDS, descendants, is_alive, proc_read, wait_until
from netkit import PUBLIC, allow, declare

SECRET = "s3cr3t-7f1d0c92aa"
CURL = "curl -sS --max-time 60"
THROUGH = f"{CURL} --noproxy '' -x $http_proxy"  # even to a loopback address


def trust(node, net, **network):
    node.configure(network={"ca_file": str(net.ca), **network})


def give_credential(node, *endpoints, **how):
    path = node.site.folder("secrets") / "token"
    path.write_text(SECRET + "\n")
    node.configure(credentials={"token": {"file": str(path), "endpoints": endpoints, "variable": "TOKEN",
                                          "contexts": ["*"], **how}})
    return path


def rows(receipt, verdict):
    return [(row["host"], row["port"], row["count"]) for row in receipt["network"][verdict]]


def succeed(node, script, **options):
    receipt = node.receipt(script, status=None, timeout=4 * PATIENCE_SECONDS, **options)
    assert receipt["exit_code"] == 0, json.dumps(receipt, indent=1)
    return receipt


def refusal(node, url, curl=CURL):
    """The one row of a job whose request must get a 403."""
    receipt = node.receipt(f"{curl} -f {url}", status=None)
    assert receipt["exit_code"] != 0 and "403" in receipt["stderr"], receipt
    row, = receipt["network"]["refused"]
    return row


def proxies(node):
    return [pid for pid in descendants(node.pid()) if proc_read(pid, "comm") == b"workfs-proxy\n"]


def assert_secret_is_nowhere(node):
    node.stop()
    found = subprocess.run(["grep", "-rlE", f"{SECRET}|PRIVATE KEY", node.volume, node.runtime, "-D", "skip"],
                           capture_output=True)
    assert (found.returncode, found.stdout) == (1, b"")


def test_webfetch_rules_open_and_refuse_hosts(node, net):
    def set_rules(**lists):
        opened = ["WebFetch(domain:public.test)", "WebFetch(domain:api.test)"]
        permissions = {"allow": ["Bash", *opened], **lists}
        (node.config / "settings.json").write_text(json.dumps({"permissions": permissions}))

    site = net.serve(name="public.test", tls=False, port=80)
    elsewhere = net.serve(name="public.test", tls=False)
    set_rules()
    receipt = succeed(node, f"{CURL} http://public.test")
    assert receipt["stdout"] == "hello\n"
    assert receipt["network"]["reached"][0]["rule"] == "WebFetch(domain:public.test)"
    for url in elsewhere.url, "http://www.public.test":
        assert refusal(node, url)["rule"] == "undeclared"
    assert refusal(node, "http://api.test")["rule"] == "loopback address"
    for lists in {"deny": ["WebFetch"]}, {"ask": ["WebFetch(*)"]}, {"deny": ["Web*"]}:
        set_rules(**lists)
        assert refusal(node, site.url)["rule"] == "undeclared", lists
    allow(node, "public.test")
    set_rules(deny=["WebFetch(domain:PUBLIC.test)"])
    assert refusal(node, site.url)["rule"] == "WebFetch(domain:public.test)"
    assert (len(site.requests), elsewhere.connections) == (1, 0)


# Clients


def make_wheel():
    data = io.BytesIO()
    info = "tiny-1.0.dist-info"
    with zipfile.ZipFile(data, "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny works')\n")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return data.getvalue()


def serve_index(net):
    """A Python package index that has "tiny"."""
    def answer(request):
        if request.route == "/simple/tiny/":
            name = "tiny-1.0-py3-none-any.whl"
            request.reply(f'<a href="/files/{name}">{name}</a>', headers={"Content-Type": "text/html"})
        else:
            request.reply(make_wheel(), 200 if request.route.startswith("/files/") else 404)

    return net.serve(answer, "index.test")


def test_pip_installs_from_a_declared_index(node, net):
    index = serve_index(net)
    trust(node, net)
    declare(node, package_managers={"pip": {"registries": [{"url": f"{index.url}/simple/"}]}})
    receipt = succeed(node, "pip install -q --disable-pip-version-check tiny && python -m tiny")
    assert receipt["stdout"] == "tiny works\n"
    row, = receipt["network"]["reached"]
    assert row["host"] == "index.test" and "registries" in row["rule"]


def serve_registry(net):
    """An npm registry that has "tiny"."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in [("package.json", b'{"name": "tiny", "version": "1.0.0"}'),
                           ("index.js", b"console.log('tiny works')")]:
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))

    def answer(request):
        if request.command == "POST":  # asks for advisories
            return request.reply({})
        dist = {"tarball": f"{registry.url}/tiny.tgz", "shasum": hashlib.sha1(data.getvalue()).hexdigest()}
        request.reply(data.getvalue() if request.route == "/tiny.tgz" else {
            "name": "tiny", "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": dist}}})

    registry = net.serve(answer, "registry.test")
    return registry


def test_npm_installs_from_a_declared_registry(node, net):
    registry = serve_registry(net)
    trust(node, net)
    declare(node, package_managers={"npm": {"registries": [{"url": registry.url}]}})
    receipt = succeed(node, "echo {} > package.json; npm install --no-audit --no-update-notifier tiny >&2 && "
                            "node -e 'require(`tiny`)'")
    assert receipt["stdout"] == "tiny works\n"
    assert {host for host, _, _ in rows(receipt, "reached")} == {"registry.test"}


def serve_git(node, net, user="bot"):
    """git http-backend, with team/app.git and other/app.git. It wants the secret as a password."""
    root = node.site.folder("forge")
    env = {**node.site.env, "GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "bot"}
    subprocess.run("""git init -q -b main seed && echo first > seed/file && git -C seed add file &&
        git -C seed -c user.name=t -c user.email=t@test.invalid commit -qm first &&
        git clone -q --bare seed team/app.git && git clone -q --bare seed other/app.git""",
                   shell=True, cwd=root, env=env, check=True)
    authorization = "Basic " + base64.b64encode(f"{user}:{SECRET}".encode()).decode()

    def answer(request):
        if request.headers["Authorization"] != authorization:
            return request.reply(status=401, headers={"WWW-Authenticate": 'Basic realm="forge"'})
        cgi = {"REQUEST_METHOD": request.command, "PATH_INFO": request.route,
               "QUERY_STRING": request.path.partition("?")[2],
               "CONTENT_TYPE": request.headers.get("Content-Type", ""),
               "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
               "GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}
        head, _, body = subprocess.check_output(["git", "http-backend"], input=request.body,
                                                env={**env, **cgi}).partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        request.reply(body, int(headers.pop("Status", "200")[:3]), headers)

    server = net.serve(answer, "git.test")
    server.root = root
    return server


@pytest.fixture
def forge(node, net):
    server = serve_git(node, net)
    trust(node, net)
    give_credential(node, server.url, basic_user="bot")
    declare(node, git={"allowed_remotes": [f"{server.url}/team/*"]})
    return server


def test_git_clones_and_pushes_with_a_token_that_the_job_never_sees(node, forge):
    # Past 1 MiB, git sends its pack in chunks.
    receipt = succeed(node, f"""set -e; export GIT_TRACE_CURL=/tmp/trace GIT_TRACE_REDACT=0
        git clone -q {forge.url}/team/app.git; cd app; cat file
        head -c 1500000 /dev/urandom > big; git add big; git commit -qm second; git push -q origin main
        env > /tmp/env; git rev-parse HEAD""")
    pushed = subprocess.check_output(["git", "rev-parse", "main"], cwd=forge.root / "team/app.git", text=True)
    assert receipt["stdout"] == "first\n" + pushed
    assert "git.allowed_remotes" in receipt["network"]["reached"][0]["rule"]
    trace = (node.volume / "demo/.scratch/trace").read_bytes()
    assert b"git-receive-pack" in trace and base64.b64encode(f"bot:{SECRET}".encode()) not in trace
    assert_secret_is_nowhere(node)


def test_a_remote_outside_its_path_is_refused_even_where_the_command_hides_it(node, forge):
    script = f"echo 'git clone -q {forge.url}/other/app.git' > clone.sh; chmod +x clone.sh; ./clone.sh"
    done = node.exec(script, status=128)
    assert f'add "{forge.url}/other/app" to git.allowed_remotes' in done.stderr
    assert "allowed_endpoints" in refusal(node, f"{forge.url}/team/app.git/config")["rule"]
    assert forge.requests == []


@pytest.mark.parametrize("with_credential", [False, True], ids=["tunnelled", "terminated"])
def test_a_streamed_reply_arrives_piece_by_piece(node, net, with_credential):
    seen = threading.Semaphore(0)

    def pieces():
        for number in range(3):
            yield b"data: %d\n" % number
            assert seen.acquire(timeout=PATIENCE_SECONDS)

    api = net.serve(lambda request: request.stream(pieces(), {"Content-Type": "text/event-stream"}))
    trust(node, net)
    allow(node, api.authority)
    if with_credential:
        give_credential(node, api.url, header="Authorization: Bearer {secret}")
    client = node.start(f"{CURL} -N -d '{{}}' -H 'Authorization: Bearer mine' {api.url}/v1/chat", bufsize=0)
    for number in range(3):
        assert client.stdout.readline() == b"data: %d\n" % number, client.stderr.read()
        seen.release()
    assert client.wait(PATIENCE_SECONDS) == 0
    assert api.requests[0].headers["Authorization"] == f"Bearer {SECRET if with_credential else 'mine'}"


@pytest.mark.parametrize("tls", [True, False], ids=["https", "http"])
def test_curl_and_python_find_the_proxy(loop_node, net, tls):
    api = net.serve(tls=tls)
    trust(loop_node, net)
    allow(loop_node, api.authority)
    receipt = succeed(loop_node, f"""{CURL} {api.url}; {CURL} {api.url.replace('api.test', 'API.Test.')}
        python3 -c 'import urllib.request as r; print(r.urlopen("{api.url}").read().decode(), end="")'""")
    assert receipt["stdout"] == "hello\n" * 3
    assert rows(receipt, "reached") == [("api.test", api.port, 3)]
    assert receipt["network"]["reached"][0]["received_bytes"] >= 18 and receipt["network"]["error"] is None


@pytest.mark.parametrize("how", ["http", "tunnelled", "terminated"])
def test_node_finds_the_proxy_and_its_own_server(node, net, how):
    api, other = net.serve(tls=how != "http"), net.serve(name="other.test", tls=how != "http")
    trust(node, net)
    allow(node, api.authority)
    if how == "terminated":
        give_credential(node, api.url, header="X-Key: {secret}")
    receipt = succeed(node, f"""node - {api.url} {other.url} <<'END'
        const get = url => new Promise((done, fail) => require(url.split(':')[0])
            .get(url, reply => reply.on('data', done)).on('error', fail));
        const own = require('http').createServer((_, reply) => reply.end('own'));
        own.listen(8000, '127.0.0.1', async () => {{
            for (const url of [...process.argv.slice(2), 'http://127.0.0.1:8000'])
                for (const read of [get, url => fetch(url).then(reply => reply.text())])
                    console.log(await read(url).then(text => `${{text}}`.trim(), () => 'refused'));
            process.exit();
        }});\nEND""")
    assert receipt["stdout"].split() == ["hello", "hello", "refused", "refused", "own", "own"]
    assert rows(receipt, "refused") == [("other.test", None, 2)] and other.connections == 0
    assert {request.headers["X-Key"] for request in api.requests} == {SECRET if how == "terminated" else None}


def test_an_ordinary_user_needs_no_privilege(user_node, net):
    api = net.serve()
    trust(user_node, net)
    allow(user_node, api.authority)
    give_credential(user_node, api.url)
    assert succeed(user_node, f'{CURL} -H "X-Key: $TOKEN" {api.url}')["stdout"] == "hello\n"
    assert api.requests[0].headers["X-Key"] == SECRET


def test_a_jobs_own_server_needs_no_proxy(node):
    receipt = succeed(node, """python3 -c 'if 1:
        import http.server as h, os, threading
        server = h.HTTPServer(("", 8000), h.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.system("echo own > page; for host in localhost 127.0.0.1 0.0.0.0 workfs; do "
                  "curl -sS $host:8000/page; done")'""")
    assert (receipt["stdout"], receipt["network"]) == ("own\n" * 4, None)


def relay(request):
    """An upstream proxy, for this test's servers alone."""
    host, port = request.path.split(":")
    assert host in ("api.test", "127.0.0.1")
    with socket.create_connection(("127.0.0.1", int(port))) as far:
        request.begin(200, {})
        request.close_connection = True
        peers = {far: request.connection, request.connection: far}
        while data := (end := select.select(list(peers), [], [])[0][0]).recv(65536):
            peers[end].sendall(data)


@pytest.mark.parametrize("source", ["workfs.json", "environment"])
def test_an_upstream_proxy_is_honoured(node, net, source):
    api, direct = net.serve(), net.serve(name="other.test")
    upstream = net.serve(relay, "upstream.test", tls=False)
    url = f"http://me:{SECRET}@{upstream.authority}"
    if source == "environment":
        node.env.update(HTTPS_PROXY=url, NO_PROXY="other.test")
        trust(node, net)
    else:
        trust(node, net, upstream_proxy=url, no_proxy=["other.test"])
    allow(node, api.authority, direct.authority)
    assert succeed(node, f"{CURL} {api.url} {direct.url}; env > env")["stdout"] == "hello\n" * 2
    assert refusal(node, f"https://blocked.test:{api.port}")["rule"] == "undeclared"
    asked, = upstream.requests
    assert asked.path.endswith(f":{api.port}")
    assert base64.b64decode(asked.headers["Proxy-Authorization"].split()[1]) == f"me:{SECRET}".encode()
    assert_secret_is_nowhere(node)


def test_an_upstream_proxy_without_a_scheme_is_http_whatever_its_name(node, net):
    api, upstream = net.serve(), net.serve(relay, "ftp.test", tls=False)
    node.env.update(https_proxy=f"me:{SECRET}@{upstream.authority}")
    trust(node, net)
    allow(node, api.authority)
    assert succeed(node, f"{CURL} {api.url}")["stdout"] == "hello\n" and len(upstream.requests) == 1
    assert_secret_is_nowhere(node)


def test_the_receipt_names_every_credential_that_was_used(node, net):
    api = net.serve()
    trust(node, net)
    node.env["KEY"] = SECRET
    node.configure(credentials={
        name: {"env": "KEY", "endpoints": [api.url], "variable": name, "contexts": ["*"]} for name in "ABCD"})
    script = f'{CURL} {api.url}; {CURL} -H "X: $A" -H "Y: $B" {api.url}; {CURL} "{api.url}/?$A&$C"'
    row, = succeed(node, script)["network"]["reached"]
    assert (row["count"], row["credentials"]) == (3, ["A", "B", "C"])
    assert succeed(node, f"{CURL} {api.url}")["network"]["reached"][0]["credentials"] == []


# Refusals


def test_nothing_gets_out_without_sources(node, net):
    site = net.serve(name="public.test", tls=False)
    assert f'add "{site.authority}" to web_access.allowed_domains' in node.exec(f"{CURL} {site.url}").stdout
    assert node.exec(f"{CURL} --noproxy '*' http://{PUBLIC}:{site.port}", status=7).stdout == ""
    assert site.connections == 0


def test_exec_names_the_rule_to_add_only_if_the_job_failed(node, net):
    site = net.serve(name="public.test")
    assert node.exec(f"curl -s {site.url}; true").stderr == ""
    note, = node.exec(f"curl -s {site.url} {site.url}", status=56).stderr.splitlines()
    assert note.startswith(f"workfs: connection to {site.authority} refused: ")
    assert f'add "{site.authority}" to web_access.allowed_domains' in note


def test_blocked_domains_come_first_in_any_spelling(node, net):
    site = net.serve(name="blocked.test")
    allow(node, site.authority, blocked=["Blocked.test"])
    for name in ["blocked.test", "BLOCKED.TEST."]:
        row = refusal(node, f"https://{name}:{site.port}")
        assert row["host"] == "blocked.test" and "blocked_domains" in row["rule"]
    assert site.connections == 0


def test_a_blanket_deny_leaves_what_is_declared_and_a_named_one_does_not(node, net):
    api, other, site = (net.serve(name=name) for name in ["api.test", "other.test", "public.test"])
    trust(node, net, allow_public=True)
    allow(node, api.authority, other.authority)
    (node.config / "settings.json").write_text(json.dumps({"permissions": {
        "allow": ["shell(curl:*)"], "deny": ["network(outbound:*)", "network(outbound:other.test)"]}}))
    assert succeed(node, f"{CURL} {api.url}")["stdout"] == "hello\n"
    assert refusal(node, other.url)["rule"] == "network(outbound:other.test)"
    assert refusal(node, site.url)["rule"] == "network(outbound:*)"
    assert other.connections == site.connections == 0


def test_everything_public_leaves_out_loopback_in_any_spelling(node, net):
    site, local = net.serve(name="public.test"), net.serve(tls=False)
    trust(node, net, allow_public=True)
    assert succeed(node, f"{CURL} {site.url}")["network"]["reached"][0]["rule"] == "network.allow_public"
    hosts = ["api.test", "localhost", "127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"]
    # curl would respell some of them.
    receipt = succeed(node, f"""for host in '{"' '".join(hosts)}'; do
        exec 3<> /dev/tcp/127.0.0.1/${{http_proxy##*:}}
        printf 'CONNECT %s HTTP/1.1\\r\\nHost: %s\\r\\n\\r\\n' "$host:{local.port}"{{,}} >&3
        read -r _ status _ <&3; echo $status; done""")
    assert receipt["stdout"] == "403\n" * len(hosts)
    assert {row["rule"] for row in receipt["network"]["refused"]} == {"loopback address"}
    assert local.connections == 0


def test_a_wildcard_reaches_loopback_only_with_a_range(node, net):
    site = net.serve(name="a.wild.test", tls=False)
    allow(node, f"*.wild.test:{site.port}")
    assert refusal(node, site.url)["rule"] == "loopback address"
    allow(node, f"*.wild.test:{site.port}", "127.0.0.0/24")
    assert succeed(node, f"{CURL} {site.url}")["stdout"] == "hello\n"


def test_our_own_listener_is_refused_even_if_declared(node, net):
    port = httpkit.serve(node).port
    allow(node, f"api.test:{port}", f"127.0.0.1:{port}")
    for host in ["api.test", "127.0.0.1"]:
        assert refusal(node, f"http://{host}:{port}/healthz", THROUGH)["rule"] == "own listener"


def test_an_endpoint_is_limited_by_method_and_path(node, net):
    api = net.serve()
    trust(node, net)
    declare(node, web_access={"enabled": True, "allowed_endpoints": [f"GET {api.url}/v1/*"]})
    assert succeed(node, f"{CURL} {api.url}/v1/models")["stdout"] == "hello\n"
    for request in [f"-X DELETE {api.url}/v1/models", f"{api.url}/admin",
                    f"--path-as-is {api.url}/v1/../admin"]:
        refusal(node, request)
    assert [request.path for request in api.requests] == ["/v1/models"]


@pytest.mark.parametrize("limit", ["rule", "credential"])
def test_a_header_that_overrides_the_method_is_held_to_the_same_limit(node, net, limit):
    api = net.serve()
    trust(node, net)
    if limit == "rule":
        declare(node, web_access={"allowed_endpoints": [f"GET,POST {api.url}/v1"]})
    else:
        allow(node, api.authority)
        give_credential(node, f"GET,POST {api.url}/v1", header="X-Key: {secret}")
    for header in ["X-HTTP-Method-Override: DELETE", "x-http-method: delete", "X_Method_Override: PUT"]:
        row = refusal(node, f"-d x -H 'X-HTTP-Method-Override: GET' -H '{header}' {api.url}/v1?a")
        assert "endpoints" in row["rule"] and header.split()[1] in row["reason"]
    assert api.requests == []
    succeed(node, f"{CURL} -f -d x -H 'X-HTTP-Method-Override: GET' {api.url}/v1?a")


@pytest.mark.parametrize("declared", [[], ["GET {url}/public"]], ids=["no-rule", "other-path"])
def test_under_the_example_settings_a_refusal_names_the_granted_endpoint_to_declare(node, net, declared):
    api = net.serve()
    trust(node, net)
    give_credential(node, f"GET {api.url}/v1", header="X-Key: {secret}")
    shutil.copy(Path(__file__).parents[1] / "examples/settings.json", node.config)
    declared = [text.format(url=api.url) for text in declared]
    declare(node, web_access={"allowed_endpoints": declared})
    script = f"""python3 -c 'import urllib.request as r; r.urlopen("{api.url}/v1/a")'"""
    advice = f'add "GET {api.url}/v1" to web_access.allowed_endpoints in sources.json, or remove that deny'
    assert advice in node.exec(script, status=1).stderr and api.requests == []
    declare(node, web_access={"allowed_endpoints": [*declared, f"GET {api.url}/v1"]})
    succeed(node, script)
    assert api.requests[0].headers["X-Key"] == SECRET


def test_the_receipts_lists_are_bounded(node, net):
    api = net.serve(tls=False)
    allow(node, api.authority)
    network = succeed(node, f"{CURL} -o /dev/null 'http://host[1-70].test/'; {CURL} {api.url}")["network"]
    assert (len(network["refused"]), network["omitted"], len(network["reached"])) == (64, 6, 1)


# What a job sees


def test_a_job_that_meets_no_other_ca_keeps_the_systems(node):
    lines = node.exec("env; ls /etc").stdout.splitlines()
    env = dict(line.split("=", 1) for line in lines if "=" in line)
    assert {env[name] for name in ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"]} == \
        {"http://127.0.0.1:29128"}
    assert env["no_proxy"] == env["NO_PROXY"] and env["NODE_USE_ENV_PROXY"] == "1"
    assert "SSL_CERT_FILE" not in env and "workfs-ca.crt" not in lines


def test_the_bundle_adds_to_the_systems_and_holds_no_key(node, net):
    both = node.root / "both.pem"
    torn = b"-----BEGIN CERTIFICATE-----\nMIIB\n"
    both.write_bytes((torn + net.ca.with_suffix(".key").read_bytes() + net.ca.read_bytes())
                     .replace(b"\n", b" \r\n"))
    node.configure(network={"ca_file": str(both)})
    bundle = node.exec("""cmp $SSL_CERT_FILE /etc/ssl/certs/ca-certificates.crt && ! test -w $SSL_CERT_FILE &&
        openssl crl2pkcs7 -nocrl -certfile $SSL_CERT_FILE > /dev/null && cat $SSL_CERT_FILE""").stdout
    with open("/etc/ssl/certs/ca-certificates.crt") as file:
        system = file.read()
    assert bundle.startswith(system) and "PRIVATE" not in bundle
    assert bundle.count("BEGIN CERTIFICATE") == system.count("BEGIN CERTIFICATE") + 2


def test_a_bad_ca_file_is_named(node):
    (node.root / "ca.pem").write_text("nothing")
    node.configure(network={"ca_file": str(node.root / "ca.pem")})
    assert "ca.pem\" holds no certificate" in node.exec("true", status=125).stderr


def test_a_secret_is_hidden_beneath_a_shown_path(node):
    path = give_credential(node, "https://api.test")
    node.configure(sandbox={"paths": [str(node.root)]})
    done = node.exec(f"ls {node.root}; cat {path}; echo $TOKEN")
    assert "secrets" in done.stdout and "placeholder" in done.stdout and SECRET not in done.stdout


# The proxy's life


def test_no_proxy_starts_before_a_connection(node):
    client = jobs.hold(node)
    assert proxies(node) == []
    jobs.release(client)


@pytest.fixture
def download(node, net):
    """Starts a job in the middle of an endless reply. Gives its client and its proxy's pid."""
    def answer(request):
        request.begin(200, {})
        request.wfile.write(b"begun\n")
        request.close_connection = True
        request.rfile.read()

    api = net.serve(answer)
    trust(node, net)
    allow(node, api.authority)

    def start(*flags, then=":"):
        client = node.start(f"{CURL} -N {api.url}; {then.format(url=api.url)}", *flags, bufsize=0)
        assert client.stdout.readline() == b"begun\n", client.stderr.read()
        pid, = proxies(node)
        return client, pid

    return start


@pytest.mark.parametrize("ending", ["cancel", "stop"])
def test_the_proxy_ends_before_the_receipt_is_final(node, download, ending):
    client, pid = download()
    job = node.jobs()[0]["id"]
    node.run("job", "cancel", "demo", job) if ending == "cancel" else node.stop()
    receipt = node.wait(job)
    assert not os.path.exists(f"/proc/{pid}")
    assert receipt["state"] == "canceled" and receipt["network"]["error"] is None
    assert receipt["network"]["reached"][0]["received_bytes"] > 0


def test_the_proxy_ends_with_a_timeout(node, download):
    client, pid = download("--timeout", "4")
    assert client.wait(PATIENCE_SECONDS) == 124 and not is_alive(pid)


def test_the_proxy_ends_with_a_killed_daemon(node, download):
    _, pid = download()
    node.kill()
    wait_until(lambda: not is_alive(pid), "the proxy to end")
    assert node.jobs()[0]["state"] == "uncertain"


def test_killing_an_ordinary_users_daemon_cuts_a_request_that_has_a_secret(user_node, net):
    cut = threading.Event()

    def answer(request):
        request.begin(200, {})
        request.wfile.write(b"begun\n")
        request.close_connection = True
        request.rfile.read()
        cut.set()

    api = net.serve(answer)
    trust(user_node, net)
    give_credential(user_node, api.url, header="X-Key: {secret}")
    client = user_node.start(f"{CURL} -N {api.url}", bufsize=0)
    assert client.stdout.readline() == b"begun\n", client.stderr.read()
    pid, = proxies(user_node)
    status = proc_read(pid, "status")
    assert b"\nUid:\t0\t" not in status and b"CapPrm:\t0000000000000000" in status
    user_node.kill()
    assert cut.wait(PATIENCE_SECONDS)
    wait_until(lambda: not is_alive(pid), "the proxy to end")
    assert user_node.jobs()[0]["state"] == "uncertain"
    assert_secret_is_nowhere(user_node)


def test_a_dead_proxy_leaves_refused_connections_and_a_note(node, download):
    client, pid = download(then="curl -s {url} || curl -s {url} || exit 7")
    os.kill(pid, signal.SIGKILL)
    out, err = client.communicate(timeout=PATIENCE_SECONDS)
    assert (client.returncode, out) == (7, b"") and b"the proxy died of signal 9" in err
    assert node.jobs()[0]["network"]["error"] == "the proxy died of signal 9"


def test_a_stuck_proxy_does_not_hold_up_the_receipt(node, download):
    _, pid = download()
    os.kill(pid, signal.SIGSTOP)
    job = node.jobs()[0]["id"]
    node.run("job", "cancel", "demo", job)
    assert "was killed" in node.wait(job)["network"]["error"] and not is_alive(pid)


def test_a_missing_proxy_leaves_refused_connections_and_a_note(node, installed, net):
    copy = shutil.copytree(installed.parent, node.root / "copy", copy_function=os.link, symlinks=True,
                           ignore=shutil.ignore_patterns("workfs-proxy"))
    node.program, api = copy / installed.name / "workfs", net.serve()
    allow(node, api.authority)
    receipt = node.receipt(f"curl -s {api.url} || curl -s {api.url} || exit 7", status=7)
    assert "workfs-proxy" in receipt["network"]["error"] and api.connections == 0
