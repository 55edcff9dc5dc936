"""Programs that know nothing of the proxy: the resolver, and connections to the addresses that it gives."""

import contextlib
import glob
import os
import pwd
import queue
import shutil
import socket
import subprocess
import threading

import isolation
import jobs
import pytest
from containerkit import contained, refusing_netlink
from harness import PATIENCE_SECONDS
from netkit import PUBLIC, allow, cover, declare
from test_loopback import any_node, python  # noqa: F401
from test_network import CURL, SECRET, give_credential, proxies, relay, rows, succeed, trust

DIRECT = f"{CURL} --noproxy '*'"
NETLINK_SOCK_DIAG, NETLINK_NETFILTER = 4, 12


@pytest.fixture
def listen(net):
    """listen(function, port) calls function with each connection, and returns the port."""
    def start(function, port=0):
        server = net.stack.enter_context(socket.create_server(("127.0.0.1", port)))
        net.stack.callback(server.shutdown, socket.SHUT_RD)

        def serve():
            with contextlib.suppress(OSError):
                while True:
                    with server.accept()[0] as connection:
                        function(connection)

        threading.Thread(target=serve, daemon=True).start()
        return server.getsockname()[1]

    return start


# Clients


def test_a_direct_connection_is_its_own_jobs(any_node, net):  # noqa: F811
    api = net.serve()
    trust(any_node, net)
    give_credential(any_node, api.url, header="X-Key: {secret}", contexts=[])
    without = jobs.hold(any_node, "--parallel",
                        then=f"{DIRECT} {api.url}; echo $?; "
                             f"{DIRECT} --resolve {api.authority}:$(cat address) {api.url} || echo reset")
    any_node.run("grant", "add", "demo", "--credential", "token")
    granted = jobs.hold(any_node, "--parallel")
    receipt = succeed(any_node,
                      f"{DIRECT} {api.url}; getent ahostsv4 api.test | head -n 1 | cut -d' ' -f1 > address")
    assert receipt["stdout"] == "hello\n" and receipt["network"]["reached"][0]["credentials"] == ["token"]
    assert jobs.release(without) == b"6\nreset\n" and jobs.release(granted) == b""
    assert [request.headers["X-Key"] for request in api.requests] == [SECRET]
    first, second, _ = any_node.jobs()
    assert rows(first, "refused") == [("api.test", None, 1), ("api.test", api.port, 1)]
    assert second["network"] is None


def test_java_reaches_a_host_and_trusts_an_installation_in_a_shown_path(node, net):
    plain, inspected = net.serve(name="other.test", tls=False), net.serve()
    store = node.site.folder("jdks") / "21/lib/security/cacerts"
    store.parent.mkdir(parents=True)
    store.write_text("its own")
    shutil.copytree(node.root / "jdks/21", node.root / "jdks/private").chmod(0o700)
    node.configure(sandbox={"paths": [str(node.root / "jdks")]})
    trust(node, net)
    allow(node, plain.authority)
    give_credential(node, inspected.url, header="X-Key: {secret}")
    node.run("file", "write", "demo", "Get.java", input="""class Get {
        public static void main(String[] urls) throws Exception {
            for (String url : urls) java.net.URI.create(url).toURL().openStream().transferTo(System.out);
        }}""")
    receipt = succeed(node, f"java Get.java {plain.url} {inspected.url} && cmp {store} /etc/workfs-ca.jks")
    assert (receipt["stdout"], receipt["stderr"]) == ("hello\n" * 2, "")
    assert inspected.requests[0].headers["X-Key"] == SECRET and store.read_text() == "its own"


def test_maven_fetches_from_a_declared_repository(node, net):
    name = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>"
    project = "<project><modelVersion>4.0.0</modelVersion><packaging>pom</packaging>{}</project>"
    repository = net.serve(lambda request: request.reply(project.format(name), 200 if request.route.endswith(
        ".pom") else 404), "registry.test")
    trust(node, net)
    declare(node, web_access={"allowed_endpoints": [f"GET {repository.url}/maven"]})
    node.run("file", "write", "demo", "pom.xml", input=project.format(
        f"<parent>{name}</parent><artifactId>child</artifactId><repositories><repository><id>central</id>"
        f"<url>{repository.url}/maven</url></repository></repositories>"))
    receipt = succeed(node,
                      "MAVEN_OPTS=-XX:TieredStopAtLevel=1 mvn -B -q validate && ls ~/.m2/repository/test")
    assert "parent" in receipt["stdout"] and "allowed_endpoints" in receipt["network"]["reached"][0]["rule"]


def test_node_needs_no_script_of_ours(node, net):
    api = net.serve()
    trust(node, net)
    allow(node, api.authority)
    script = f"""const https = require("https");
        https.get("{api.url}", {{agent: new https.Agent()}}, reply => reply.pipe(process.stdout))"""
    receipt = succeed(node, f"""echo "[$NODE_OPTIONS]"
        NODE_OPTIONS='--max-old-space-size=512 --require /etc/workfs-node.cjs' node -e '{script}'""")
    assert receipt["stdout"] == "[]\nhello\n"


def test_psql_queries_a_declared_database(node, net):
    programs, folder = max(glob.glob("/usr/lib/postgresql/*/bin")), node.site.folder("database")
    user = pwd.getpwnam("daemon") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    os.chown(folder, user.pw_uid, -1)
    assert node.spawn([f"{programs}/initdb", "-N", "-U", "me", "-A", "trust", folder],
                      user=user.pw_uid).wait(PATIENCE_SECONDS) == 0
    server = node.spawn([f"{programs}/postgres", "-D", folder, "-F", "-h", "127.0.0.1", "-k", ""],
                        user=user.pw_uid)
    try:
        assert any(b"ready to accept" in line for line in server.stderr)
        allow(node, "api.test:5432")
        receipt = succeed(node, f"{programs}/psql -h api.test -U me -At -c 'select 6 * 7' postgres")
    finally:
        server.terminate()
        server.wait(PATIENCE_SECONDS)
    assert receipt["stdout"] == "42\n" and rows(receipt, "reached") == [("api.test", 5432, 1)]


def test_ssh_verifies_a_declared_servers_key(node, listen):
    """The server knows no key of the job's, so it gets as far as being turned down."""
    key = node.root / "host-key"
    made = subprocess.check_output(["dropbearkey", "-t", "ed25519", "-f", key], text=True,
                                   stderr=subprocess.PIPE)
    public, = [line for line in made.splitlines() if line.startswith("ssh-ed25519 ")]
    listen(lambda peer: subprocess.run([shutil.which("dropbear", path="/usr/sbin"), "-i", "-s", "-r", key],
                                       stdin=peer, stdout=peer, stderr=subprocess.DEVNULL), 22)
    allow(node, "git.test:22")
    receipt = node.receipt(f"""mkdir ~/.ssh; echo 'git.test {public}' > ~/.ssh/known_hosts
        ssh -o BatchMode=yes -o KexAlgorithms=curve25519-sha256 unknown@git.test""", status=255)
    assert "Permission denied (publickey)" in receipt["stderr"]
    assert rows(receipt, "reached") == [("git.test", 22, 1)]


@pytest.mark.parametrize("port", [80, 443, 5432, 29128])
def test_a_server_may_speak_first_and_share_its_port_with_the_jobs_own(node, listen, port):
    listen(lambda peer: (peer.sendall(b"outside "), peer.sendall(peer.makefile("rb").read())), port)
    allow(node, "api.test:*")
    receipt = succeed(node, python(f"""if 1:
        import socket
        far = socket.create_connection(("api.test", {port}))
        print(far.recv(8).decode(), end="")
        if {port} != 29128:
            own = socket.socket(); own.bind(("", {port})); own.listen()
            near = socket.create_connection(("localhost", {port})); own.accept()[0].send(b"own")
            assert near.recv(3) == b"own"
            again = socket.create_connection(("api.test", {port}))
        far.send(b"echoed"); far.shutdown(socket.SHUT_WR)
        print(far.makefile().read())
        assert {port} == 29128 or again.recv(8) == b"outside " """))
    assert receipt["stdout"] == "outside echoed\n"


def test_one_source_port_may_serve_two_connections_beside_another_job(node, listen):
    ports = [listen(lambda peer: peer.sendall(b"%d" % peer.getsockname()[1]) or peer.recv(1)) for _ in "ab"]
    allow(node, "api.test:*")
    other = jobs.hold(node, "--parallel")
    succeed(node, python(f"""if 1:
        import socket
        clients = {{port: socket.socket() for port in {ports}}}
        for port, client in clients.items():
            client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            client.bind(("", 7000)); client.connect(("api.test", port))
            assert int(client.recv(9)) == port"""))
    jobs.release(other)


@pytest.mark.parametrize("tls", [True, False], ids=["https", "http"])
def test_endpoints_and_credentials_hold_for_a_direct_connection(node, net, tls):
    api = net.serve(tls=tls)
    trust(node, net)
    give_credential(node, f"GET {api.url}/v1", header="X-Key: {secret}")
    receipt = succeed(node,
                      f"{DIRECT} {api.url}/v1/a {api.url}/admin; {DIRECT} -H 'Host: other.test' {api.url}/v1")
    first, second, third = receipt["stdout"].splitlines()
    assert first == "hello" and "is not declared" in second and "names another server" in third
    assert [(request.path, request.headers["X-Key"]) for request in api.requests] == [("/v1/a", SECRET)]


def test_direct_connections_go_through_the_upstream_proxy(node, net):
    api = net.serve()
    upstream = net.serve(lambda request: relay(request) if request.command == "CONNECT" else request.reply(
        request.path), "upstream.test", tls=False)
    trust(node, net, upstream_proxy=upstream.url)
    allow(node, api.authority, "only-upstream.test")
    assert succeed(node, f"{DIRECT} {api.url} http://only-upstream.test/a")["stdout"] == \
        "hello\nhttp://only-upstream.test:80/a"


@pytest.mark.parametrize("rule", [PUBLIC + ":*", "11.22.0.0/16:*", "11.22.*:*", None])
def test_a_declared_address_needs_no_name(node, net, rule):
    site = net.serve(name="public.test", tls=False)
    allow(node, rule) if rule else node.configure(network={"allow_public": True})
    receipt = succeed(node, f"{DIRECT} http://{PUBLIC}:{site.port}")
    assert receipt["stdout"] == "hello\n" and rows(receipt, "reached") == [(PUBLIC, site.port, 1)]


def test_what_a_job_has_sent_arrives_although_it_ends_at_once(node, listen):
    """The server keeps each connection open, which must not hold the job up."""
    received, kept = queue.Queue(), []
    port = listen(lambda peer: (kept.append(peer.dup()), received.put(peer.makefile("rb").read())))
    allow(node, f"api.test:{port}")
    for _ in range(3):
        receipt = succeed(node, f"echo metric > /dev/tcp/api.test/{port}")
        assert [row["sent_bytes"] for row in receipt["network"]["reached"]] == [7]
        assert received.get(timeout=PATIENCE_SECONDS) == b"metric\n"
        kept.pop().close()


# Refusals


def test_no_lookup_leaves_the_sandbox(node, net):
    """The host's resolver is one of the test's own, which sees only the name that a connection needs."""
    server = net.stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    server.bind(("127.0.0.77", 53))
    asked = []

    def answer():
        while (query := server.recvfrom(512))[0] != b"end":
            asked.append(query[0][12:-4])
            server.sendto(query[0][:2] + b"\x81\x83" + query[0][4:], query[1])

    thread = threading.Thread(target=answer, daemon=True)
    thread.start()

    def use_it():
        isolation.call("unshare", isolation.CLONE_NEWNS)
        isolation.unmount("/etc/nsswitch.conf")
        cover("/etc/nsswitch.conf", node.root, "hosts: dns\n")
        cover("/etc/resolv.conf", node.root, "nameserver 127.0.0.77\nsearch .\n")

    allow(node, "*.far.test", blocked=["blocked.far.test"])
    receipt = succeed(node, python("""if 1:
        import dns.resolver
        for name, kind in [("a.far.test", "A"), ("a.far.test", "TXT"), ("a.far.test", "AAAA"),
                           ("localhost", "A"), ("secret.test", "A"), ("secret.test", "TXT"),
                           ("blocked.far.test", "A")]:
            try:
                print(dns.resolver.resolve(name, kind)[0])
            except dns.exception.DNSException as error:
                print(type(error).__name__)""") + f"; ! {DIRECT} http://b.far.test",
                      **contained(node, use_it))
    server.sendto(b"end", server.getsockname())
    thread.join(PATIENCE_SECONDS)
    assert receipt["stdout"].split() == ["198.18.0.1", "NoAnswer", "NoAnswer", "127.0.0.1", *["NXDOMAIN"] * 3]
    assert set(asked) == {b"\1b\3far\4test\0"} and rows(receipt, "failed") == [("b.far.test", 80, 1)]
    assert [(row["host"], row["rule"]) for row in receipt["network"]["refused"]] == \
        [("secret.test", "undeclared"), ("blocked.far.test", "web_access.blocked_domains: blocked.far.test")]


def test_a_refused_lookup_or_port_says_what_to_declare(node, net):
    api = net.serve(tls=False)
    note = node.exec(f"{DIRECT} {api.url}", status=6).stderr.splitlines()[-1]
    assert note.startswith('workfs: lookup of api.test refused: api.test is not declared: add "api.test" to')
    assert '"api.test:PORT"' in note and proxies(node) == []
    allow(node, "api.test")
    assert f'add "{api.authority}" to' in node.exec(f"{DIRECT} {api.url} || exit 1", status=1).stderr
    assert api.connections == 0


def test_a_cancel_cuts_a_direct_connection(node, listen):
    is_cut = threading.Event()
    port = listen(lambda peer: (peer.sendall(b"begun\n"), peer.recv(1), is_cut.set()))
    allow(node, f"api.test:{port}")
    client = node.start(f"trap '' TERM; cat < /dev/tcp/api.test/{port}", bufsize=0)
    assert client.stdout.readline() == b"begun\n", client.stderr.read()
    job = node.jobs()[0]["id"]
    node.run("job", "cancel", "demo", job)
    assert is_cut.wait(PATIENCE_SECONDS) and node.wait(job)["network"]["reached"][0]["received_bytes"] == 6


# Kernels that lack a part


def test_without_nftables_the_proxys_variables_still_work(node, net):
    api = net.serve(tls=False)
    allow(node, api.authority, PUBLIC)
    receipt = node.receipt(f"{CURL} {api.url}; {DIRECT} {api.url}", status=6,
                           **contained(node, refusing_netlink(NETLINK_NETFILTER)))
    assert receipt["stdout"] == "hello\n" and "nf_tables" in receipt["network"]["failed"][0]["reason"]


def test_without_sock_diag_only_a_job_that_runs_alone_gets_out(node, net):
    api = net.serve(tls=False)
    allow(node, api.authority)
    script = f"{CURL} {api.url} && {DIRECT} {api.url}"
    assert node.exec(script, **contained(node, refusing_netlink(NETLINK_SOCK_DIAG))).stdout == "hello\n" * 2
    other = jobs.hold(node, "--parallel")
    assert "inet_diag" in node.exec(f"{script} || exit 1", status=1).stderr and api.connections == 2
    assert "inet_diag" in node.run("port", "list", "demo", status=1).stderr
    jobs.release(other)
    assert node.exec(script).stdout == "hello\n" * 2
