"""A daemon dies in a PID namespace of its own, and the tests play its kubelet. The Role is the chart's."""

import contextlib
import socket

import pytest

from harness import wait_until

LONG_AGO = "2000-01-01T00:00:00Z"
LOST = {"terminated": {"reason": "ContainerStatusUnknown", "exitCode": 137,
                       "message": "The container could not be located when the pod was terminated"}}
# Nothing but a caller then asks the API.
NO_SWEEP = dict.fromkeys(["WORKFS_POD_NAMESPACE", "WORKFS_POD_NAME", "WORKFS_POD_UID",
                          "WORKFS_CONTAINER_NAME"])


def terminated(message, run):
    """Every run spans the job, as it can seem to when the node's clock was set back."""
    return {"terminated": {"reason": "OOMKilled", "exitCode": 137, "containerID": f"containerd://{run}",
                           "startedAt": LONG_AGO, "finishedAt": "2100-01-01T00:00:00Z", "message": message}}


@pytest.fixture(scope="module")
def release(cluster):
    """The namespace of an installed chart."""
    namespace = cluster.namespace()
    cluster.install(namespace)
    path, token = f"/api/v1/namespaces/{namespace}/pods/none", cluster.token(namespace)
    wait_until(lambda: cluster.request("GET", path, token=token)[0] == 404, "the Role to take effect")
    return namespace


class Pod:
    """A pod in the API, and a node that believes that it runs there."""

    def __init__(self, cluster, namespace, node, is_sidecar=False):
        self.cluster, self.node, self.pods = cluster, node, f"/api/v1/namespaces/{namespace}/pods"
        self.spec = {"containers": [{"name": "agent", "image": "agent"}], "initContainers": []}
        self.spec["initContainers" if is_sidecar else "containers"].append(
            {"name": "workfs", "image": "workfs", **({"restartPolicy": "Always"} if is_sidecar else {})})
        self.statuses = "initContainerStatuses" if is_sidecar else "containerStatuses"
        made = self.create(generateName="workfs-")
        self.name, self.uid = made["name"], made["uid"]
        self.running = {"running": {"startedAt": LONG_AGO}}
        self.termination_log = node.site.folder(self.name) / "termination-log"
        self.termination_log.touch()
        node.env.update(cluster.pod_env, WORKFS_POD_NAMESPACE=namespace, WORKFS_POD_NAME=self.name,
                        WORKFS_POD_UID=self.uid, WORKFS_CONTAINER_NAME="workfs",
                        WORKFS_TERMINATION_LOG=str(self.termination_log))

    def create(self, **metadata):
        return self.cluster.api("POST", self.pods, {"metadata": metadata, "spec": self.spec})["metadata"]

    def delete(self):
        self.cluster.api("DELETE", f"{self.pods}/{self.name}?gracePeriodSeconds=0")

    def report(self, state, last=None, container="workfs", **status):
        entry = {"name": container, "image": container, "imageID": "", "ready": False, "restartCount": 0,
                 "state": state, "lastState": last or {}}
        self.cluster.api("PATCH", f"{self.pods}/{self.name}/status",
                         {"status": {self.statuses: [entry], **status}})

    def is_on_roster(self):
        with contextlib.suppress(FileNotFoundError):
            return any(self.uid in path.read_text() for path in self.node.volume.glob(".workfs/roster/*"))

    def crash(self):
        """Kills its daemon in the middle of a job. Returns the state that the runtime would report."""
        node = self.node
        container = node.spawn(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child",
                                node.program, "serve"])
        wait_until(node.pid, "the daemon")
        self.report(self.running)
        wait_until(self.is_on_roster, "the daemon to join the roster")
        client = node.start("echo started; exec sleep 600", "--key", "k")
        assert client.stdout.readline() == b"started\n"
        container.kill()
        assert client.wait() == 125
        return self.end("ours")

    def end(self, run):
        """The next run gets an empty termination log."""
        state = terminated(self.termination_log.read_text(), run)
        self.termination_log.write_text("")
        return state


@pytest.fixture
def survivor(cluster, release, node):
    account = cluster.service_account_dir(node.site.folder("account"), release)
    node.configure(kubernetes={"service_account_dir": str(account), "check_interval_seconds": 0.05})
    Pod(cluster, release, node)
    return node


@pytest.fixture
def pod(cluster, release, survivor):
    return Pod(cluster, release, survivor.second())


def refusal(node):
    text = node.exec("touch ran", status=125).stderr
    assert "reserved" in text and "workfs context recover demo" in text
    assert not (node.volume / "demo/ran").exists()
    return text


def assert_freed(node, pod):
    assert node.exec("echo free").stdout == "free\n"
    job = node.receipt("echo started; exec sleep 600", "--key", "k", status=125)
    assert (job["state"], job["exit_code"]) == ("uncertain", None)
    assert job["recovery"]["by"] == node.json("status")["node"]
    for fact in ["Kubernetes API", pod.name, pod.uid, "containerd://ours", "OOMKilled, exit code 137"]:
        assert fact in job["recovery"]["known"]


def test_only_the_end_of_the_jobs_own_run_frees_its_context(survivor, pod):
    pod.node.exec("true", context="other")
    wait_until(pod.is_on_roster, "the daemon to join the roster")
    pod.node.stop()
    wait_until(lambda: not pod.is_on_roster(), "the daemon to leave the roster")
    earlier = pod.end("earlier")
    assert "workfs daemon" in earlier["terminated"]["message"]
    end = pod.crash()
    for state, last, more, doubt in [
        (pod.running, None, {}, "not shown as terminated"),
        (pod.running, earlier, {}, "no end shown that names the job's daemon"),
        (earlier, None, {}, "no end shown that names the job's daemon"),
        (pod.end("later"), None, {}, "no end shown that names the job's daemon"),
        (end, None, {"container": "agent"}, "not shown as terminated"),
        (LOST, None, {}, "lost sight of"),
        ({"waiting": {"reason": "ContainerCreating"}}, LOST, {}, "lost sight of"),
        (pod.running, None, {"phase": "Failed", "reason": "NodeLost"}, "not shown as terminated"),
    ]:
        pod.report(state, last, **more)
        assert doubt in refusal(survivor)
    pod.report(end)
    assert_freed(survivor, pod)


@pytest.mark.parametrize("is_sidecar", [False, True])
def test_a_restarted_container_frees_its_predecessors_context(cluster, release, survivor, is_sidecar):
    pod = Pod(cluster, release, survivor.second(), is_sidecar)
    end = pod.crash()
    assert "not shown as terminated" in refusal(pod.node)
    pod.report(pod.running, end)
    assert_freed(pod.node, pod)


def test_a_missing_pod_is_no_proof_and_neither_is_its_namesake(survivor, pod):
    end = pod.crash()
    pod.delete()
    assert "no longer exists" in refusal(survivor)
    wait_until(lambda: "no longer exists" in survivor.log(), "the sweep")
    pod.create(name=pod.name)
    pod.report(end)
    assert "another pod has its name" in refusal(survivor)
    [freed] = survivor.json("context", "recover", "demo")["recovered"]
    assert "uid" in freed["recovery"]["by"] and pod.name in freed["recovery"]["known"]


def test_the_proof_is_fetched_unasked_and_outlasts_the_pod_and_the_node_that_saw_it(survivor, pod):
    survivor.exec("true", context="other")
    pod.report(pod.crash())
    wait_until(lambda: "its container has terminated" in survivor.log(), "the sweep")
    pod.delete()
    survivor.stop()
    wait_until(lambda: not list(survivor.volume.glob(".workfs/roster/*")), "the roster to empty")
    assert_freed(survivor.second(), pod)


def test_files_that_are_not_understood_are_no_proof_and_are_left_alone(survivor, pod):
    end = pod.crash()
    [entry] = (survivor.volume / ".workfs/roster").iterdir()
    unknown, torn, kept = entry.with_name("unknown"), entry.with_name("torn"), entry.parents[1] / "ended"
    unknown.write_text('{"version": 2}')
    kept.mkdir(exist_ok=True)
    for text in ["", "{", "[]", '{"version": 2}', '{"containerID": "containerd://ours", "message": 1}']:
        (kept / entry.name).write_text(text)
        assert "not shown as terminated" in refusal(survivor)
    # So that a whole sweep has passed.
    for _ in range(3):
        torn.write_text("{")
        wait_until(lambda: not torn.exists(), "the sweep")
    assert unknown.exists()
    pod.report(end)
    assert_freed(survivor, pod)


def test_a_caller_asks_the_api_when_no_sweep_has(survivor, pod):
    survivor.env.update(NO_SWEEP)
    pod.report(pod.crash())
    assert [job["recovery"] for job in survivor.jobs()] == [None]
    assert_freed(survivor, pod)


def test_recover_false_leaves_it_to_a_person(survivor, pod):
    survivor.configure(kubernetes={**survivor.settings["kubernetes"], "recover": False})
    pod.report(pod.crash())
    assert pod.name not in refusal(survivor)


def test_an_api_that_refuses_or_is_away_changes_nothing(cluster, release, survivor, pod):
    pod.report(pod.crash())
    token = survivor.root / "account/token"
    token.write_text(cluster.token(release, "default"))
    assert 'cannot get resource "pods"' in refusal(survivor)
    wait_until(lambda: "forbidden" in str(survivor.json("status")["kubernetes"]["recover_error"]),
               "the sweep")
    assert survivor.log().count("forbidden") == 1
    survivor.stop()

    token.write_text(cluster.token(release))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        survivor.env["KUBERNETES_SERVICE_PORT"] = str(closed.getsockname()[1])
        assert pod.name in refusal(survivor)
        assert survivor.exec("echo ran", context="other").stdout == "ran\n"
        assert [job["recovery"] for job in survivor.jobs()] == [None]
        survivor.stop()
    survivor.env.update(cluster.pod_env)
    assert_freed(survivor, pod)


def test_a_pod_that_names_itself_in_part_is_told_so(survivor):
    survivor.env["WORKFS_POD_UID"] = None
    assert survivor.exec("echo ran").stdout == "ran\n"
    assert "WORKFS_POD_UID is missing" in survivor.log()


def test_a_termination_log_that_is_elsewhere_is_reported(survivor, pod):
    pod.termination_log.unlink()
    assert pod.node.exec("echo ran").stdout == "ran\n"
    wait_until(lambda: "terminationMessagePath" in pod.node.log(), "the sweep")
    assert "will free no context" in pod.node.json("status")["kubernetes"]["recover_error"]
    assert not pod.is_on_roster() and not pod.termination_log.exists()
