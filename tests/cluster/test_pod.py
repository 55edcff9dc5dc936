"""The real programs, in the containers that the chart and its examples describe."""

import base64
import contextlib
import http.client
import json
import signal
import ssl

import pytest

from harness import mounts_beneath, wait_until
from podkit import WAYS, Pod, example, pod_template

CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID", "SYS_ADMIN"]
COMMIT = "-c user.name=a -c user.email=a@example.test commit -q --allow-empty -m"
WORKTREE = f"""
git init -q -b main /tmp/base
git -C /tmp/base {COMMIT} first
workfs repo add base /tmp/base >/dev/null
workfs worktree add demo base >/dev/null
"""
# Jobs, file tools, limits, git and deletion, on files of any mode.
WORK = f"""
workfs exec demo -c 'echo 42 >/dev/stdout; mkdir -p data/shut; echo x >data/shut/x; chmod 1000 data/shut'
echo text | workfs file write demo output/note --mode 600 >/dev/null
workfs file edit demo output/note --old text --new edited >/dev/null
workfs exec demo -c 'cat output/note
  test ! -e /workspace/.workfs -a ! -e /run/secrets -a ! -e /run/workfs'
workfs exec demo --timeout 0.05 -c 'sleep 100' 2>/dev/null || echo $?
{WORKTREE}
workfs exec demo -c 'git -C repos/base commit -q --allow-empty -m second'
git -C /workspace/.repos/base log -1 --format=%s workfs/demo
workfs context delete demo >/dev/null
ls /workspace
"""
WORK_OUTPUT = "42\nedited\n124\nsecond\n"


@pytest.fixture(scope="module")
def release(cluster):
    """release(WAY) gives the namespace of one that tests share."""
    namespaces = {}

    def find(way="device-plugin"):
        if way not in namespaces:
            namespaces[way] = cluster.namespace()
            cluster.install(namespaces[way], WAYS[way])
        return namespaces[way]

    return find


@pytest.fixture
def make_pod(node, cluster):
    with contextlib.ExitStack() as stack:
        yield lambda namespace, template=None: Pod(node, cluster, namespace,
                                                   template or pod_template(cluster, namespace), stack)


def request(container, probe, method="GET", path=None, body=None, token=None):
    """Asks the port of that probe, as the kubelet would: it verifies no certificate."""
    target = container.spec[probe]["httpGet"]
    [port] = [port["containerPort"] for port in container.spec["ports"] if port["name"] == target["port"]]
    link = (http.client.HTTPSConnection("127.0.0.1", port, context=ssl._create_unverified_context())
            if target["scheme"] == "HTTPS" else http.client.HTTPConnection("127.0.0.1", port))
    with contextlib.closing(link), contextlib.suppress(ConnectionError):
        link.request(method, path or target["path"], body and json.dumps(body),
                     {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
                     if token else {})
        reply = link.getresponse()
        return reply.status, reply.read()
    return None, b""


def serve(pod):
    """Returns the container once its startup probe passes, or it has exited."""
    container = pod.start()
    wait_until(lambda: not container.is_running() or request(container, "startupProbe")[0] == 200,
               "the daemon")
    return container


def run_over_http(container, token, command):
    status, reply = request(container, "readinessProbe", "POST", "/v1/contexts/demo/jobs?wait=true",
                            {"command": command}, token)
    assert status == 200, reply
    return json.loads(reply)


def first_token(container):
    return container.exec("workfs", "token", "create", "--context", "demo").strip()


@pytest.mark.parametrize("way", WAYS)
def test_each_way_serves(make_pod, release, way):
    container = serve(make_pod(release(way)))
    assert [request(container, probe)[0] for probe in ["livenessProbe", "readinessProbe"]] == [200, 200]
    container.exec("workfs", "doctor")
    assert container.exec("bash", "-ec", WORK) == WORK_OUTPUT
    receipt = run_over_http(container, first_token(container), "echo 42")
    assert receipt["stdout"] == "42\n"
    assert receipt["view"] == ("bind" if way in ["none", "user-namespace"] else "fuse")
    assert "seccomp" in receipt["layers"]
    assert container.stop() == 0


@pytest.mark.parametrize("way", ["device-plugin", "none"])
@pytest.mark.parametrize("capability", CAPABILITIES)
def test_each_capability_is_needed(make_pod, cluster, release, capability, way):
    template = pod_template(cluster, release(way))
    added = template["spec"]["containers"][0]["securityContext"]["capabilities"]["add"]
    assert added == CAPABILITIES
    added.remove(capability)
    container = serve(make_pod(release(way), template))
    outcome = container.exec("bash", "-c", 'bash -ec "$0" 2>&1; true', WORK) if container.is_running() \
        else container.log()
    assert "not permitted" in outcome or "permission denied" in outcome.lower()


def test_the_second_proc_is_needed(make_pod, cluster, release):
    template = pod_template(cluster, release())
    del template["spec"]["containers"][0]["command"]
    assert "masked" in serve(make_pod(release(), template)).exec("workfs", "exec", "demo", "-c", "true",
                                                                 status=125)


def test_a_stop_leaves_nothing_reserved(make_pod, node, release):
    first = serve(make_pod(release()))
    job = first.exec("workfs", "exec", "demo", "--detach", "-c", "touch started; sleep 100").strip()
    wait_until((node.volume / "demo/started").exists)
    assert first.stop() == 0
    second = serve(make_pod(release()))
    assert json.loads(second.exec("workfs", "--json", "job", "show", "demo", job))["state"] == "canceled"
    assert second.exec("workfs", "exec", "demo", "-c", "ls started") == "started\n"


def test_a_killed_pods_context_is_freed_on_the_kubelets_word(make_pod, node, cluster, release):
    pod = make_pod(release())
    first = serve(pod)
    first.exec("workfs", "exec", "demo", "--detach", "-c", "touch started; sleep 100")
    wait_until(lambda: (node.volume / "demo/started").exists() and first.termination_log.read_text())
    # If the second pod got this namespace's number, that would be proof too.
    with open(f"/proc/{first.pid}/ns/pid"):
        first.stop(signal.SIGKILL)
        second = serve(make_pod(release()))
    assert "not shown as terminated" in second.exec("workfs", "exec", "demo", "-c", "true", status=125)
    end = {"exitCode": 137, "containerID": "containerd://1", "message": first.termination_log.read_text()}
    cluster.api("PATCH", f"{pod.api}/pods/{pod.metadata['name']}/status", {"status": {"containerStatuses": [
        {"name": "workfs", "image": "workfs", "imageID": "", "ready": False, "restartCount": 0,
         "state": {"terminated": end}}]}})
    assert second.exec("workfs", "exec", "demo", "-c", "ls started") == "started\n"


def test_a_policy_edit_reaches_a_running_pod(make_pod, node, cluster, namespace):
    cluster.install(namespace, {"policy": {"sources": {"git": {"enabled": False}}}})
    pod, before = make_pod(namespace), pod_template(cluster, namespace)
    container = serve(pod)
    container.exec("workfs", "exec", "demo", "-c", "date")
    container.exec("workfs", "exec", "demo", "-c", "git clone https://git.example.test/a", status=126)
    settings = node.root / "settings.json"
    settings.write_text('\ufeff{"permissions":\r\n\t{"deny": ["shell(date:*)"]}}', "utf-8")
    cluster.chart("upgrade", namespace, {}, "--reuse-values", f"--set-file=policy.settings={settings}")
    assert pod_template(cluster, namespace) == before
    pod.refresh("config")
    assert "shell(date:*)" in container.exec("workfs", "exec", "demo", "-c", "date", status=126)


def add_secret(cluster, namespace, name, files):
    data = {key: base64.b64encode(content).decode() for key, content in files.items()}
    cluster.api("POST", f"/api/v1/namespaces/{namespace}/secrets", {"metadata": {"name": name}, "data": data})


def test_tls_and_a_credential_come_from_secrets(make_pod, cluster, namespace, net):
    server = net.serve()
    add_secret(cluster, namespace, "tls", {"tls.crt": net.ca.with_name("server.pem").read_bytes(),
                                           "tls.key": net.ca.with_name("server.key").read_bytes(),
                                           "ca.crt": net.ca.read_bytes()})
    add_secret(cluster, namespace, "api", {"token": b"first-secret"})
    cluster.install(namespace, {
        "tls": {"secretName": "tls"}, "config": {"network": {"ca_file": "/run/secrets/workfs/tls/ca.crt"}},
        "credentials": {"My_api": {"secret": {"name": "api", "key": "token"}, "endpoints": [server.url],
                                   "header": "X-Key: {secret}", "contexts": ["*"]}}})
    pod = make_pod(namespace)
    container = serve(pod)
    assert container.spec["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"
    token = first_token(container)
    assert run_over_http(container, token, f"curl -sS {server.url}")["stdout"] == "hello\n"
    cluster.api("PATCH", f"/api/v1/namespaces/{namespace}/secrets/api",
                {"stringData": {"token": "second-secret"}})
    pod.refresh("credential-0")
    run_over_http(container, token, f"curl -sS {server.url}")
    assert [seen.headers["X-Key"] for seen in server.requests] == ["first-secret", "second-secret"]

    # The examples' pods share workfs.json, and have none of its secrets.
    start_sidecar(make_pod(namespace, example("sidecar.yaml"))).stop()


def test_a_sidecar_gives_an_agent_one_context(make_pod, node, release):
    node.exec("echo hello >data/in; chmod 600 data/in")
    node.exec("true", context="other")
    node.stop()
    pod = make_pod(release(), example("sidecar.yaml"))
    sidecar = start_sidecar(pod)
    agent = pod.start("agent")
    assert agent.exec("bash", "-ec",
                      "grep CapBnd /proc/self/status; ls -A /mnt/workspace; cat data/in; echo hi >out; "
                      "test ! -e /workspace -a ! -e /run/workfs -a ! -w /mnt") == \
        "CapBnd:\t0000000000000000\ndemo\nhello\n"
    assert (node.volume / "demo/out").read_text() == "hi\n"

    # The probe must notice a mount whose server is dead.
    sidecar.stop(signal.SIGKILL)
    probe = sidecar.spec["readinessProbe"]["exec"]["command"]
    assert "not connected" in agent.exec("env", "CONTEXT=demo", *probe, status=1, cwd="/")
    sidecar = start_sidecar(pod)
    assert agent.exec("cat", "out") == "hi\n"

    assert sidecar.stop() == 0
    assert [kind for _, kind in mounts_beneath(pod.folder) if kind.startswith("fuse")] == []


def test_a_sidecar_applies_file_rules_and_publishes_commits(make_pod, cluster, namespace):
    cluster.install(namespace, {"policy": {"settings": {"permissions": {"deny": ["file(write:**/.env)"]}}}})
    server = serve(make_pod(namespace))
    server.exec("bash", "-ec", WORKTREE)
    pod = make_pod(namespace, example("sidecar.yaml"))
    sidecar = start_sidecar(pod)
    agent = pod.start("agent")
    assert "Permission denied" in agent.exec("touch", ".env", status=1)
    agent.exec("bash", "-c", f"git -C repos/base {COMMIT} agents")
    agent.stop()
    assert sidecar.stop() == 0
    assert server.exec("git", "-C", "/workspace/.repos/base", "log", "-1", "--format=%s",
                       "workfs/demo") == "agents\n"


def start_sidecar(pod):
    sidecar = pod.start()
    wait_until(lambda: "context demo is at" in sidecar.log() or not sidecar.is_running(), "the mount")
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"]:
        sidecar.exec(*sidecar.spec[probe]["exec"]["command"])
    assert sidecar.is_running()
    return sidecar


def job_template(task, uid="one"):
    """With the label that the API server gives a Job's pods."""
    template = example("job.yaml")["spec"]["template"]
    template["metadata"] = {"labels": {"batch.kubernetes.io/controller-uid": uid}}
    next(item for item in template["spec"]["containers"][0]["env"] if item["name"] == "TASK")["value"] = task
    return template


def test_a_job_runs_its_task_once(make_pod, node, release):
    task = "echo ran | tee -a runs; exit 3"
    for uid, runs in [("one", 1), ("one", 1), ("two", 2)]:
        container = make_pod(release(), job_template(task, uid)).start()
        assert (container.wait(), container.log()) == (3, "ran\n")
        assert (node.volume / "demo/runs").read_text() == "ran\n" * runs


@pytest.mark.parametrize("number, status", [(signal.SIGTERM, 130), (signal.SIGKILL, 125)],
                         ids=["evicted", "killed"])
def test_a_job_that_was_cut_short_is_not_run_again(make_pod, node, release, number, status):
    template, runs = job_template("echo ran >>runs; sleep 100"), node.volume / "demo/runs"
    first = make_pod(release(), template).start()
    wait_until(lambda: runs.exists() and runs.read_text())
    assert first.stop(number) != 0
    assert make_pod(release(), template).start().wait() == status
    assert runs.read_text() == "ran\n"
