"""Secrets that jobs use and never see, against servers of the test's own."""

import base64
import gzip
import json
import os
import subprocess
import threading
from urllib.parse import quote

import pytest

import netkit
from harness import descendants, proc_read
from jobs import hold, release

SECRET = "tok/4f9a+c2e1=77d0&b3"
PLACEHOLDER = "workfs.api.placeholder"
CURL = "curl -sS"
SEND = CURL + ' -H "Authorization: Bearer $TOKEN"'


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def rotate(folder, text):
    """Updates a volume as Kubernetes does, and returns the secret's path."""
    version = folder / f"..{len(os.listdir(folder))}"
    version.mkdir()
    (version / "token").write_bytes(text.encode())
    (folder / "..new").symlink_to(version.name)
    (folder / "..new").rename(folder / "..data")
    if not (folder / "token").is_symlink():
        (folder / "token").symlink_to("..data/token")
    return folder / "token"


def give(node, net, *endpoints, **keys):
    """Gives the context "demo" the credential "api". A key of None is left out. Returns the file."""
    folder = node.site.folder("shown") / "secret"
    folder.mkdir()
    path = rotate(folder, SECRET + "\n")
    keys = {"file": str(path), "endpoints": endpoints, "variable": "TOKEN", "contexts": ["demo"], **keys}
    node.configure(network={"ca_file": str(net.ca)},
                   credentials={"api": {key: value for key, value in keys.items() if value is not None}})
    return path


def sent(server, header="Authorization"):
    return [request.headers[header] for request in server.requests]


def test_the_placeholder_becomes_the_secret_in_headers_basic_and_query(node, net):
    server = net.serve()
    give(node, net, server.url)
    done = node.exec(f'echo $TOKEN; {SEND} {server.url}; {CURL} -u "me:$TOKEN" {server.url};'
                     f'{CURL} -d "$TOKEN" "{server.url}/$TOKEN?a=%2F+b&key=$TOKEN"')
    assert done.stdout == PLACEHOLDER + "\n" + "hello\n" * 3
    assert sent(server) == [f"Bearer {SECRET}", basic("me", SECRET), None]
    assert server.requests[2].path == f"/{PLACEHOLDER}?a=%2F+b&key={quote(SECRET, safe='')}"
    assert server.requests[2].body == PLACEHOLDER.encode()


@pytest.mark.parametrize("keys, header, value", [
    ({"header": "Authorization: Bearer {secret}"}, "Authorization", f"Bearer {SECRET}"),
    ({"header": "x-api-key: {secret}"}, "x-api-key", SECRET),
    ({"basic_user": "git"}, "Authorization", basic("git", SECRET)),
], ids=["bearer", "key", "basic"])
def test_a_header_replaces_the_callers_own(node, net, keys, header, value):
    server = net.serve()
    give(node, net, server.url, variable=None, **keys)
    node.exec(f"{CURL} -H 'authorization: mine' -H 'X-API-KEY: mine' -H 'Note: {PLACEHOLDER}' {server.url}")
    headers = server.requests[0].headers
    assert headers.get_all(header) == [value]
    assert "mine" not in headers.values() and headers["Note"] == PLACEHOLDER


def test_strict_python_trusts_the_proxy(node, net):
    server = net.serve()
    give(node, net, server.url, basic_user="me")
    script = ("import ssl, urllib.request as r; c = ssl.create_default_context();"
              "c.verify_flags |= ssl.VERIFY_X509_STRICT;"
              f"print(r.urlopen('{server.url}/', context=c).read())")
    assert node.exec(f'python3 -c "{script}"').stdout == "b'hello\\n'\n"
    assert sent(server) == [basic("me", SECRET)]


def test_a_running_job_follows_a_rotation(node, net):
    server = net.serve()
    path = give(node, net, server.url)
    client = node.start(f"{SEND} {server.url}; read -r _; {SEND} {server.url}", "--stdin",
                        stdin=subprocess.PIPE, bufsize=0)
    assert client.stdout.readline() == b"hello\n", client.stderr.read()
    rotate(path.parent, "\ufeffsecond-secret\r\n")
    release(client)
    assert sent(server) == [f"Bearer {SECRET}", "Bearer second-secret"]


def test_a_bad_secret_is_named_and_nothing_is_sent(node, net):
    server = net.serve()
    rotate(give(node, net, server.url).parent, "first-line\nX-Evil: 1\n")
    out = node.exec(f"{SEND} -w '%{{http_code}}' {server.url}").stdout
    assert out.endswith("502") and 'credential "api"' in out and "second line" in out
    assert "first-line" not in out + node.log() and not server.requests


def test_other_endpoints_and_contexts_get_only_the_placeholder(node, net):
    server, other, port = net.serve(), net.serve(name="other.test"), net.serve()
    plain = net.serve(tls=False)
    give(node, net, f"GET {server.url}/v1", f"https://{plain.authority}")
    netkit.allow(node, *(each.authority for each in (server, other, port, plain)))
    node.exec(f"{SEND} {other.url}/v1 {port.url}/v1 {plain.url}/v1 {server.url}/v2;"
              f"{SEND} -X POST {server.url}/v1; {SEND} --path-as-is {server.url}/v1/../v2;"
              f"{SEND} -H 'Host: {other.authority}' {server.url}/v1")
    done = node.exec(f"echo ${{TOKEN-unset}}; TOKEN={PLACEHOLDER}; {SEND} -k {server.url}/v1",
                     context="guest")
    assert done.stdout == "unset\nhello\n"
    for each in (other, port, plain):
        assert sent(each) == [f"Bearer {PLACEHOLDER}"]
    assert len(server.requests) >= 3
    for request in server.requests:
        assert request.headers["Host"] == server.authority
        if (request.method, request.path) != ("GET", "/v1") or request is server.requests[-1]:
            assert request.headers["Authorization"] == f"Bearer {PLACEHOLDER}"


def test_a_redirect_does_not_take_the_secret_along(node, net):
    other = net.serve(name="other.test")
    server = net.serve(lambda request: request.reply("", 302, {"Location": other.url + request.path}))
    give(node, net, server.url, header="X-Key: {secret}")
    netkit.allow(node, other.authority)
    assert node.exec(f'{CURL} -L "{server.url}/?key=$TOKEN"').stdout == "hello\n"
    assert (other.requests[0].path, sent(other, "X-Key")) == (f"/?key={PLACEHOLDER}", [None])


def test_plain_http_works_where_it_is_spelled_out(node, net):
    server = net.serve(tls=False)
    give(node, net, server.url)
    node.exec(f"{SEND} {server.url}")
    assert sent(server) == [f"Bearer {SECRET}"]


def test_an_echo_is_redacted(node, net):
    def echo(request):
        text = f"{request.path} {request.headers['Authorization']} {request.headers['Note']}"
        request.send_response(401, text)
        request.send_header("Echo", text)
        request.send_header("Content-Length", len(text))
        request.end_headers()
        request.wfile.write(text.encode())

    server = net.serve(echo)
    give(node, net, server.url)
    out = node.exec(f'{CURL} -i --compressed -u "me:$TOKEN" -H "Note: $TOKEN" "{server.url}/?$TOKEN"').stdout
    forms = [quote(SECRET, safe=""), basic("me", SECRET)[6:], SECRET]
    assert out.endswith("/?{} Basic {} {}".format(*("*" * len(form) for form in forms)))
    assert f"Echo: /?{PLACEHOLDER} {basic('me', PLACEHOLDER)} {PLACEHOLDER}" in out
    assert not any(form in out for form in forms)
    assert sent(server, "Accept-Encoding") == ["identity"]


def test_a_reply_streams_and_a_split_secret_is_redacted(node, net):
    seen = threading.Event()

    def pieces():
        yield b"data: one\n" + SECRET[:5].encode()
        assert seen.wait(60)
        yield SECRET[5:].encode() + b"\n" + SECRET[:3].encode()

    server = net.serve(lambda request: request.stream(pieces()))
    give(node, net, server.url)
    client = node.start(f"{SEND} -N {server.url}", bufsize=0)
    assert client.stdout.readline() == b"data: one\n"
    seen.set()
    assert release(client).decode() == "*" * len(SECRET) + "\n" + SECRET[:3]


def test_a_compressed_reply_is_refused(node, net):
    server = net.serve(lambda request: request.reply(gzip.compress(SECRET.encode()),
                                                     headers={"Content-Encoding": "gzip"}))
    give(node, net, server.url)
    out = node.exec(f"{SEND} --compressed -w '%{{http_code}}' {server.url}").stdout
    assert out.endswith("502") and "compressed" in out and SECRET not in out


def test_an_unverifiable_server_is_sent_nothing(node, net):
    server = net.serve()
    give(node, net, server.url)
    node.configure(network={})
    out = node.exec(f"{SEND} -k -w '%{{http_code}}' {server.url}").stdout
    assert out.endswith("502") and "certificate" in out
    assert server.connections and not server.requests


@pytest.mark.parametrize("source", ["file", "env"])
def test_no_secret_or_key_is_left_anywhere(node, net, source):
    server = net.serve()
    path = give(node, net, server.url, **({"file": None, "env": "REAL_TOKEN"} if source == "env" else {}))
    if source == "file":
        node.configure(sandbox={"paths": [str(path.parent.parent)]})
        (path.parent.parent / "neighbour").write_text("visible\n")
        assert node.exec(f"cat {path.parent.parent}/neighbour").stdout == "visible\n"
    node.exec("true", env={"REAL_TOKEN": SECRET} if source == "env" else {})
    done = node.receipt(f'{SEND} -v "{server.url}/?key=$TOKEN"; env; cat "$SSL_CERT_FILE" >bundle;'
                        f"cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline {path}; grep -r . {path.parent};"
                        "grep -rh PRIVATE /etc/workfs /tmp /run; true")
    assert sent(server) == [f"Bearer {SECRET}"]
    assert PLACEHOLDER in done["stdout"] and done["network"]["reached"][0]["port"] == server.port

    client = hold(node)
    daemon = node.pid()
    places = {f"{pid}/{name}": proc_read(pid, name) for pid in [daemon, *descendants(daemon)]
              for name in ("environ", "cmdline")}
    release(client)
    node.stop()
    places["receipt"] = json.dumps(done).encode()
    for folder in (node.volume, node.runtime):
        places.update({file: file.read_bytes() for file in folder.rglob("*") if file.is_file()})
    assert b"BEGIN CERTIFICATE" in places[node.volume / "demo/bundle"]
    forms = [SECRET.encode(), quote(SECRET, safe="").encode(), b"PRIVATE KEY"]
    assert [place for place, data in places.items() if any(form in (data or b"") for form in forms)] == []
