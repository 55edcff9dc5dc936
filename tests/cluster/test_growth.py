"""Real daemons grow the chart's claim with the chart's own Role. The tests play the resizer."""

import contextlib
import http.server
import json
import re
import socket
import ssl
import subprocess
import threading

import pytest

import isolation
import kubekit
from harness import wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def release(cluster):
    """The namespace of an installed chart."""
    for name, expands in [("growing", True), ("fixed", False)]:
        cluster.api("POST", "/apis/storage.k8s.io/v1/storageclasses",
                    {"metadata": {"name": name}, "provisioner": "example.test/none",
                     "allowVolumeExpansion": expands})
    namespace = cluster.namespace()
    cluster.install(namespace, {"storage": {"maxSize": "1Ti"}})
    path, token = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/workfs", cluster.token(namespace)
    wait_until(lambda: cluster.request("GET", path, token=token)[0] == 200, "the Role to take effect")
    return namespace


class Volume:
    """A tmpfs of 8 MiB, its claim, and a node that would grow it to 24 MiB."""

    def __init__(self, cluster, namespace, node):
        self.cluster, self.node = cluster, node
        self.claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
        self.path = f"{self.claims}/workfs"
        self.account = cluster.service_account_dir(node.site.folder("account"), namespace)
        node.site.env.update(cluster.pod_env)
        node.env.update(cluster.pod_env)
        self.configure()

    def configure(self, **settings):
        self.node.configure(kubernetes={"claim": "workfs", "max_size": "24Mi", "check_interval_seconds": 0.05,
                                        "service_account_dir": str(self.account), **settings})

    def bind(self, size="8Mi", capacity=None, storage_class="growing"):
        """Makes the chart's claim afresh, since one can't shrink."""
        self.cluster.api("DELETE", self.path)
        spec = self.cluster.api("PATCH", self.path, {"metadata": {"finalizers": None}})["spec"]
        spec.update(storageClassName=storage_class, resources={"requests": {"storage": size}})
        self.cluster.api("POST", self.claims, {"metadata": {"name": "workfs"}, "spec": spec})
        self.report(phase="Bound", capacity={"storage": capacity or size})

    def report(self, **status):
        self.cluster.api("PATCH", f"{self.path}/status", {"status": status})

    def request(self):
        return self.cluster.api("GET", self.path)["spec"]["resources"]["requests"]["storage"]

    def resize(self, size):
        subprocess.run(["mount", "-o", f"remount,size={size}", self.node.volume], check=True)

    def fill(self, mebibytes):
        with open(self.node.volume / "filler", "ab") as file:
            file.write(bytes(int(mebibytes * MIB) - file.tell()))


@pytest.fixture
def volume(cluster, release, node):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", node.volume], check=True)
    yield Volume(cluster, release, node)
    for each in node.site.nodes:
        each.stop()
    wait_until(lambda: not node.site.watch(), "the daemons to exit")
    isolation.unmount(node.volume)


def metric(node, series):
    """Starts the daemon if need be."""
    return int(re.search(rf"^{re.escape(series)} (\d+)$", node.run("metrics").stdout, re.M)[1])


def settled(node):
    """(state, detail) from a check that began after this call did."""
    checks = metric(node, "workfs_claim_checks_total")
    wait_until(lambda: metric(node, "workfs_claim_checks_total") >= checks + 2, "two checks")
    status = node.json("status")["kubernetes"]
    return status["growth"], status["growth_detail"]


def test_three_nodes_double_the_claim_once_for_each_filling_up_to_the_cap(volume, node):
    volume.bind()
    nodes = [node, node.second(), node.second()]

    def expect(state, request, growths):
        assert [settled(each)[0] for each in nodes] == [state] * 3
        assert volume.request() == request
        assert sum(metric(each, "workfs_claim_growths_total") for each in nodes) == growths

    # The volume's reserve takes another sixteenth.
    volume.fill(5.75)
    expect("ok", "8Mi", 0)
    volume.fill(6)
    expect("resizing", "16Mi", 1)
    volume.report(capacity={"storage": "16Mi"})
    expect("resizing", "16Mi", 1)
    volume.resize("16m")
    expect("ok", "16Mi", 1)

    volume.fill(13)
    expect("resizing", "24Mi", 2)
    volume.resize("24m")
    volume.report(capacity={"storage": "24Mi"})
    volume.fill(20)
    expect("capped", "24Mi", 2)
    assert "".join(each.log() for each in nodes).count('grow claim "workfs" from 8Mi to 16Mi') == 1
    assert node.log().count("reached the cap of 24Mi") == 1
    assert metric(node, 'workfs_claim_state{state="capped"}') == 1
    assert metric(node, 'workfs_claim_state{state="ok"}') == 0


@contextlib.contextmanager
def front(volume, answer):
    """Points the node at a server of the test's own. answer(method, path, body) gives (status, bytes)."""
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, body = answer(self.command, self.path, sent)
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        do_PATCH = do_GET

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(volume.cluster.ca, volume.cluster.folder / "key.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        volume.node.env["KUBERNETES_SERVICE_PORT"] = str(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            volume.node.stop()
            server.shutdown()


def test_a_node_that_loses_the_race_changes_nothing(volume, node, cluster):
    volume.bind()
    volume.fill(7)
    token, patches = (volume.account / "token").read_text(), []

    def let_a_rival_go_first(method, path, body):
        if method == "PATCH":
            cluster.api("PATCH", path, {"spec": {"resources": {"requests": {"storage": "12Mi"}}}})
        status, reply = cluster.request(method, path, json.loads(body) if body else None, token)
        patches.extend([status] * (method == "PATCH"))
        return status, reply

    with front(volume, let_a_rival_go_first):
        assert settled(node) == ("resizing", "the resize to 12Mi is pending")
        assert (patches, volume.request(), metric(node, "workfs_claim_growths_total")) == ([409], "12Mi", 0)


def test_a_small_growth_that_the_filesystem_has_not_shown_is_not_repeated(volume, node):
    volume.bind()
    volume.fill(7)
    volume.configure(max_size="9Mi")
    assert settled(node)[0] == "resizing"
    node.stop()
    volume.report(capacity={"storage": "9Mi"})
    volume.configure()
    assert settled(node) == ("resizing", "the filesystem does not yet show its 9Mi")
    assert volume.request() == "9Mi"


@pytest.mark.parametrize("size, capacity, grown", [
    ("8M", None, "16M"), ("8e6", None, "16M"), ("8.1Mi", None, "16986932"), ("1Mi", "8192Ki", "16Mi")])
def test_any_spelling_of_what_was_provisioned_is_doubled(volume, node, size, capacity, grown):
    volume.bind(size, capacity)
    volume.fill(7)
    assert (settled(node)[0], volume.request()) == ("resizing", grown)


def condition(kind, **more):
    return {"conditions": [{"type": kind, "status": "True", **more}]}


def test_a_full_claim_is_left_alone_while_growing_it_would_not_help(volume, node):
    volume.fill(7)
    volume.configure(max_size="1Gi")
    for size, status, state, detail in [
        ("1Mi", {}, "elastic", "do not limit the filesystem"),
        ("16Mi", {}, "resizing", "does not yet show its 16Mi"),
        ("8Mi", {"phase": "Pending"}, "unknown", "not bound"),
        ("8Mi", condition("FileSystemResizePending"), "resizing", "pending"),
        ("8Mi", condition("ControllerResizeError", message="pool\nis full"), "failed", "pool\nis full"),
    ]:
        volume.bind(size)
        volume.report(**status)
        found = settled(node)
        assert found[0] == state and detail in found[1] and volume.request() == size
        node.stop()
    assert "pool\\x0ais full" in node.log()


@pytest.mark.parametrize("size", ["8191p", "0"])
def test_a_filesystem_without_a_fixed_size_is_elastic(volume, node, size):
    isolation.unmount(node.volume)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", node.volume], check=True)
    assert settled(node) == ("elastic", "the filesystem has no fixed size")


def test_a_class_that_cannot_expand_is_reported_once_and_tried_again(volume, node, cluster):
    volume.bind(storage_class="fixed")
    volume.fill(7)
    state, detail = settled(node)
    assert state == "not_expandable" and '"fixed"' in detail and "allowVolumeExpansion" in detail
    assert volume.request() == "8Mi" and node.log().count("not_expandable") == 1
    assert re.search(r"growth +not_expandable", node.run("status").stdout)

    cluster.api("PATCH", "/apis/storage.k8s.io/v1/storageclasses/fixed", {"allowVolumeExpansion": True})
    wait_until(lambda: volume.request() == "16Mi", "the growth")


def test_the_role_reaches_no_other_claim(volume, node):
    volume.configure(claim="other")
    state, detail = settled(node)
    assert state == "refused" and 'cannot get resource "persistentvolumeclaims"' in detail


def test_the_token_and_the_ca_are_read_for_each_request_and_shown_to_nobody(volume, node):
    volume.bind()
    node.configure(sandbox={"paths": [str(node.site.folder("shown"))]})
    volume.account = volume.account.rename(node.root / "shown/account")
    (node.root / "shown/other").write_text("visible")
    token, ca = volume.account / "token", volume.account / "ca.crt"
    good_token, good_ca = token.read_text(), ca.read_text()
    volume.configure()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        node.env["https_proxy"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert settled(node)[0] == "ok"

    token.write_text("expired\n")
    assert settled(node) == ("refused", "Unauthorized")
    token.write_text(f"{good_token}\r\nX-Other: 1")
    assert "does not hold a token" in settled(node)[1]
    token.write_text(good_token)
    kubekit.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=other",
                 "-keyout", node.root / "other.key", "-out", ca])
    state, detail = settled(node)
    assert state == "unknown" and "certificate" in detail
    ca.write_text(good_ca)
    assert settled(node)[0] == "ok"

    seen = node.exec(f"cat {node.root}/shown/other {token}; env", status=None).stdout
    assert seen.startswith("visible") and good_token not in seen + node.log() + node.run("status").stdout


@pytest.mark.parametrize("status, body, detail", [
    (200, b" " * (5 * MIB), "more than 4194304 bytes"), (200, b"[]", "no usable answer"),
    (404, b"<html>", "no usable answer")], ids=["huge", "no-object", "not-the-api"])
def test_an_answer_that_makes_no_sense_changes_nothing(volume, node, status, body, detail):
    with front(volume, lambda *request: (status, body)):
        found = settled(node)
    assert found[0] == "unknown" and detail in found[1]


def test_a_silent_api_holds_up_neither_jobs_nor_the_stop(volume, node):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        node.env["KUBERNETES_SERVICE_PORT"] = str(silent.getsockname()[1])
        assert node.exec("echo ran").stdout == "ran\n"
        with silent.accept()[0]:
            assert node.json("status")["kubernetes"]["growth"] in ("unchecked", "unknown")
            node.stop()
