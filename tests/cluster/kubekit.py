"""A real etcd and kube-apiserver, with RBAC and the default admission plugins, on the tests' own loopback.

No controller, scheduler or kubelet runs, so a test writes an object's status itself.
WORKFS_TEST_KUBERNETES names the folder of the programs, which tools/test --cluster installs.
"""

import contextlib
import http.client
import json
import os
import secrets
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

from harness import PATIENCE_SECONDS, SOURCE, wait_until

PROGRAMS = Path(os.environ.get("WORKFS_TEST_KUBERNETES", "/var/cache/workfs-tests/kubernetes/bin"))
CHART = SOURCE / "packaging/helm/workfs"
# The values that have no default.
REQUIRED = {"image": {"repository": "example.test/workfs"}, "storage": {"rwxStorageClass": "rwx"}}
START_SECONDS = 100


def run(argv, input=None, status=0, **options):
    """Checks the exit status, unless status is None."""
    done = subprocess.run(argv, input=input or "", capture_output=True, text=True,
                          timeout=2 * PATIENCE_SECONDS, **options)
    assert status in (None, done.returncode), f"{argv} exited {done.returncode}: {done.stdout}{done.stderr}"
    return done


def merge(base, more):
    """As Helm merges values: objects key by key."""
    both = {**base, **more}
    return {key: merge(base[key], value)
            if isinstance(value, dict) and isinstance(base.get(key), dict) else value
            for key, value in both.items()}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for _ in range(count)]


class Cluster:
    """Acts as the cluster's administrator, unless a method is given a token."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.servers = folder, stack, {}
        self.host, self.ca, self.admin_token = "127.0.0.1", folder / "ca.crt", secrets.token_hex()
        self.port, client_port, peer_port = free_ports(3)
        self.url = f"https://{self.host}:{self.port}"
        # What a pod is given to find the API with.
        self.pod_env = {"KUBERNETES_SERVICE_HOST": self.host, "KUBERNETES_SERVICE_PORT": str(self.port)}
        self.env = {"PATH": f"{PROGRAMS}:/usr/bin:/bin", "HOME": str(folder),
                    "KUBECONFIG": str(folder / "config")}
        self.write_credentials()
        self.start_servers(f"http://{self.host}:{client_port}", f"http://{self.host}:{peer_port}")
        self.tls = ssl.create_default_context(cafile=self.ca)
        wait_until(self.is_ready, "kube-apiserver", START_SECONDS)

    def write_credentials(self):
        run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
             "-subj", "/CN=kubernetes", "-addext", f"subjectAltName=IP:{self.host}",
             "-keyout", self.folder / "key.pem", "-out", self.ca])
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,1,system:masters\n")
        (self.folder / "config").touch(0o600)
        (self.folder / "config").write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test",
                          "cluster": {"server": self.url, "certificate-authority": str(self.ca)}}],
            "users": [{"name": "admin", "user": {"token": self.admin_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}]}))

    def start_servers(self, etcd, peer):
        key = self.folder / "key.pem"
        self.start("etcd", f"--data-dir={self.folder}/etcd", f"--listen-client-urls={etcd}",
                   f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}",
                   f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}")
        self.start("kube-apiserver", f"--etcd-servers={etcd}", f"--bind-address={self.host}",
                   f"--secure-port={self.port}", f"--advertise-address={self.host}",
                   "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
                   f"--tls-cert-file={self.ca}", f"--tls-private-key-file={key}",
                   f"--token-auth-file={self.folder}/tokens.csv", "--authorization-mode=RBAC",
                   "--service-account-issuer=https://kubernetes.default.svc",
                   f"--service-account-key-file={self.ca}",
                   f"--service-account-signing-key-file={key}", "--allow-privileged=true")

    def start(self, name, *flags):
        with open(self.folder / f"{name}.log", "wb") as log:
            server = subprocess.Popen(["setpriv", "--pdeathsig=KILL", PROGRAMS / name, *flags], env=self.env,
                                      stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.stack.callback(server.wait)
        self.stack.callback(server.kill)
        self.servers[name] = server

    def is_ready(self):
        for name, server in self.servers.items():
            assert server.poll() is None, (self.folder / f"{name}.log").read_text(errors="replace")[-4000:]
        with contextlib.suppress(OSError, http.client.HTTPException):
            if self.request("GET", "/readyz")[0] == 200:
                return True
        # Each try is a TLS handshake, which takes processor time from the start.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.servers["kube-apiserver"].wait(0.2)
        return False

    def request(self, method, path, body=None, token=None):
        """(status, the reply's bytes). A PATCH is a JSON merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        link = http.client.HTTPSConnection(self.host, self.port, context=self.tls, timeout=PATIENCE_SECONDS)
        with contextlib.closing(link):
            link.request(method, path, None if body is None else json.dumps(body),
                         {"Authorization": f"Bearer {token or self.admin_token}", "Content-Type": kind})
            reply = link.getresponse()
            return reply.status, reply.read()

    def api(self, method, path, body=None, token=None):
        """The JSON of a request that must succeed. Far quicker than kubectl."""
        status, reply = self.request(method, path, body, token)
        assert status < 300, f"{method} {path}: {status} {reply}"
        return json.loads(reply)

    def kubectl(self, *args, **options):
        return run([PROGRAMS / "kubectl", *args], env=self.env, **options)

    def helm(self, *args, **options):
        return run([PROGRAMS / "helm", *args], env=self.env, **options)

    def chart(self, verb, namespace, values=None, *flags, release="workfs", **options):
        """helm install, upgrade or template of our chart, with REQUIRED and then values."""
        return self.helm(verb, release, CHART, "--namespace", namespace, *flags, "--values", "-",
                         input=json.dumps(merge(REQUIRED, values or {})), **options)

    def install(self, namespace, values=None, *flags, **options):
        """The claim, the service account and the rest are all named "workfs"."""
        return self.chart("install", namespace, values, *flags, **options)

    def namespace(self, **labels):
        """Makes a new one, with the default service account that a controller would add. Returns its name."""
        made = self.api("POST", "/api/v1/namespaces",
                        {"metadata": {"generateName": "test-", "labels": labels}})
        name = made["metadata"]["name"]
        self.api("POST", f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
        return name

    def token(self, namespace, account="workfs"):
        return self.api("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token",
                        {"spec": {}})["status"]["token"]

    def service_account_dir(self, folder, namespace, account="workfs"):
        """Fills folder as the kubelet fills /var/run/secrets/kubernetes.io/serviceaccount, and returns it."""
        (folder / "token").write_text(self.token(namespace, account))
        (folder / "ca.crt").write_text(self.ca.read_text())
        (folder / "namespace").write_text(namespace)
        return folder


@contextlib.contextmanager
def running_cluster():
    assert (PROGRAMS / "kube-apiserver").exists(), f"{PROGRAMS} lacks it: run tools/test --cluster"
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="workfs-cluster-", dir="/var/tmp"))
        yield Cluster(Path(folder), stack)
