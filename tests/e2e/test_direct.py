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
from containerkit import contained, lacking
from harness import PATIENCE_SECONDS
from netkit import PUBLIC, allow, cover, declare
from test_loopback import any_node, python, serve  # noqa: F401
from test_network import CURL, SECRET, give_credential, proxies, relay, rows, succeed, trust

DIRECT = f"{CURL} --noproxy '*'"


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


def test_beside_another_job_it_arrives_too_and_is_in_its_own_receipt(any_node, listen):  # noqa: F811
    received = queue.Queue()
    port = listen(lambda peer: received.put(peer.makefile("rb").read()))
    allow(any_node, f"api.test:{port}")
    other = jobs.hold(any_node, "--parallel")
    receipt = succeed(any_node, f"for i in {{1..20}}; do echo metric > /dev/tcp/api.test/{port}; done")
    assert rows(receipt, "reached") == [("api.test", port, 20)] and not receipt["network"].get("error")
    assert [received.get(timeout=PATIENCE_SECONDS) for _ in range(20)] == [b"metric\n"] * 20
    jobs.release(other)
    assert any_node.jobs()[0]["network"] is None


def test_beside_another_job_a_burst_and_every_kind_of_client_get_through(node, listen):
    port = listen(lambda peer: peer.sendall(b"hello"))
    allow(node, f"api.test:{port}")
    other = jobs.hold(node, "--parallel")
    receipt = succeed(node, python(f"""if 1:
        from socket import *
        address = gethostbyname("api.test")
        clients = [socket() for _ in range(100)]
        for client in clients:
            client.setblocking(False); client.connect_ex((address, {port})); client.setblocking(True)
        clients += [create_connection(("::ffff:" + address, {port})),
                    create_connection((address, {port}), source_address=("198.18.9.9", 0))]
        print({{client.recv(5) for client in clients}})"""))
    assert receipt["stdout"] == "{b'hello'}\n" and rows(receipt, "reached") == [("api.test", port, 102)]
    jobs.release(other)


# Refusals


def test_the_addresses_that_connections_are_redirected_to_are_not_for_jobs(node):
    allow(node, "api.test")
    receipt = node.receipt(python("""if 1:
        from socket import *
        gethostbyname("api.test")
        socket(type=SOCK_DGRAM).sendto(b"x", ("127.253.0.80", 29128)); print("sent")
        socket(type=SOCK_DGRAM).sendto(b"x", ("127.254.0.80", 29128))"""), status=1)
    assert receipt["stdout"] == "sent\n" and "PermissionError" in receipt["stderr"]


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


@pytest.mark.parametrize("parts", [["nftables"], ["nftables", "sock_diag", "raw_sockets"]], ids="+".join)
def test_without_nftables_the_proxys_variables_still_work(node, net, parts):
    api = net.serve(tls=False)
    allow(node, api.authority, PUBLIC)
    script = f"{CURL} {api.url}; {DIRECT} {api.url}"
    alone = node.receipt(script, status=6, **contained(node, *map(lacking, parts)))
    other = jobs.hold(node, "--parallel")
    for receipt in [alone, node.receipt(script, status=6)]:
        assert receipt["stdout"] == "hello\n" and "nf_tables" in receipt["network"]["failed"][0]["reason"]
    jobs.release(other)


@pytest.mark.parametrize("part", ["sock_diag", "raw_sockets"])
def test_without_a_part_of_the_search_each_job_still_has_its_own_connections(node, net, part):
    api = net.serve(tls=False)
    give_credential(node, api.url, header="X-Key: {secret}", contexts=[])
    node.exec("true", **contained(node, lacking(part)))
    without = jobs.hold(node, "--parallel", then=f"{CURL} -o /dev/null -w '%{{http_code}}' {api.url}")
    node.run("grant", "add", "demo", "--credential", "token")
    server = serve(node, "socket.AF_INET6, ('::1', 8000)")
    receipt = succeed(node, f"{CURL} {api.url}; {DIRECT} {api.url}; " + python(f"""if 1:
        import dns.resolver, socket
        client = socket.create_connection((f"::ffff:{{dns.resolver.resolve('api.test')[0]}}", {api.port}))
        client.send(b"GET / HTTP/1.0\\r\\nHost: {api.authority}\\r\\n\\r\\n")
        print(client.makefile().read().split()[-1])"""))
    assert receipt["stdout"] == "hello\n" * 3 and jobs.release(without) == b"403"
    assert [request.headers["X-Key"] for request in api.requests] == [SECRET] * 3
    assert node.json("port", "list", "demo") == [{"port": 8000}]
    jobs.release(server)
