"""The chart and its examples, as a real API server takes them."""

import json
import re
from pathlib import Path

import pytest
import yaml

from harness import SOURCE
from kubekit import CHART
from podkit import WAYS, example, pod_template

VALUES_FILES = sorted(CHART.glob("values-*.yaml"))
CREDENTIAL = {"secret": {"name": "git", "key": "token"}, "endpoints": ["https://git.example.test"],
              "basic_user": "x"}
EVERYTHING = {
    "image": {"repository": "example.test:5000/team/workfs", "digest": "sha256:" + "0" * 64,
              "pullSecrets": ["pull"]},
    "replicas": 1, "storage": {"existingClaim": "mine", "maxSize": "1.5Ti"}, "listenAddress": "[::]",
    "config": {"single_node": True, "output_limit_bytes": 67108864, "kubernetes": {"grow_at_percent": 70}},
    "policy": {"existingConfigMap": "policy"}, "credentials": {"git": CREDENTIAL, "B_2": CREDENTIAL},
    "tls": {"secretName": "tls"}, "service": {"port": 443, "annotations": {"a": "b"}},
    "networkPolicy": {"from": [{"namespaceSelector": {}}], "egress": []},
    "serviceMonitor": {"enabled": True, "secret": {"name": "viewer"}, "labels": {"release": "prometheus"},
                       "tlsConfig": {"serverName": "workfs"}},
    "runtimeClass": {"name": "kata", "handler": "kata-qemu"}, "openshift": {"scc": True},
    "securityContext": {"seccompProfile": {"type": "Localhost", "localhostProfile": "workfs.json"}},
    "drainSeconds": 0, "podLabels": {"a": "1"}, "podAnnotations": {"a": "b: c"},
    "nodeSelector": {"pool": "agents"},
    "tolerations": [{"operator": "Exists"}], "affinity": {"podAffinity": {}},
    "extraEnv": [{"name": "https_proxy", "value": "http://proxy.example.test:3128"}],
    "extraVolumes": [{"name": "go", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "go", "mountPath": "/opt/go"}]}


@pytest.fixture(scope="module")
def crds(cluster):
    path = Path(__file__).with_name("crds.yaml")
    cluster.kubectl("create", "-f", path)
    cluster.kubectl("wait", "--for=condition=Established", "-f", path)


def validate(cluster, namespace, manifests):
    done = cluster.kubectl("apply", "-n", namespace, "--dry-run=server", "--validate=strict", "-f", "-",
                           input=manifests)
    assert done.stderr == ""


def render(cluster, namespace, values):
    """The objects by kind, which the API server has accepted."""
    text = cluster.chart("template", namespace, values).stdout
    validate(cluster, namespace, text)
    return {item["kind"]: item for item in yaml.safe_load_all(text) if item}


def pod_spec(cluster, values):
    text = cluster.chart("template", "a", values, "--show-only=templates/deployment.yaml").stdout
    return yaml.safe_load(text)["spec"]["template"]["spec"]


def test_the_versions_are_the_products():
    version = re.search(r"\bversion\s*:\s*'(.*?)'", (SOURCE / "meson.build").read_text())[1]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (version, version)
    for path in (CHART / "examples").iterdir():
        assert set(re.findall(r"image: (.*)", path.read_text())) == {f"workfs:{version}"}


@pytest.mark.parametrize("path", [CHART / "values.yaml", *VALUES_FILES], ids=lambda path: path.name)
def test_each_values_file(cluster, crds, namespace, path):
    cluster.helm("lint", "--strict", CHART, "-f", path)
    validate(cluster, namespace, cluster.helm("template", "team", CHART, "-n", namespace, "-f", path).stdout)
    notes = cluster.helm("install", "team", CHART, "-n", namespace, "-f", path).stdout
    assert f"kubectl -n {namespace} exec deploy/team-workfs -- workfs token create" in notes
    claim = cluster.api("GET", f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/team-workfs")["spec"]
    assert claim["accessModes"] == ["ReadWriteMany"]
    assert claim.get("storageClassName", "") == yaml.safe_load(path.read_text())["storage"]["rwxStorageClass"]


def test_every_option_at_once(cluster, crds, namespace):
    objects = render(cluster, namespace, EVERYTHING)
    assert set(objects) == {"ConfigMap", "Deployment", "NetworkPolicy", "Role", "RoleBinding", "RuntimeClass",
                            "SecurityContextConstraints", "Service", "ServiceAccount", "ServiceMonitor"}
    config = json.loads(objects["ConfigMap"]["data"]["workfs.json"], parse_float=str)
    assert config["kubernetes"] == {"claim": "mine", "max_size": 3 << 39, "grow_at_percent": 70,
                                    "recover": True}
    assert config["output_limit_bytes"] == 67108864
    assert objects["Role"]["rules"][0]["resourceNames"] == ["mine"]
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    assert pod["runtimeClassName"] == "kata"
    assert pod["containers"][0]["image"] == "example.test:5000/team/workfs@sha256:" + "0" * 64
    [port] = objects["Service"]["spec"]["ports"]
    assert objects["ServiceMonitor"]["spec"]["endpoints"][0]["port"] == port["name"]
    assert objects["SecurityContextConstraints"]["seccompProfiles"] == ["localhost/workfs.json"]


def test_a_daemon_that_needs_no_api_gets_none(cluster, namespace):
    objects = render(cluster, namespace, {"recovery": False})
    assert "Role" not in objects
    assert "kubernetes" not in json.loads(objects["ConfigMap"]["data"]["workfs.json"])
    assert objects["Deployment"]["spec"]["template"]["spec"]["automountServiceAccountToken"] is False
    assert "6443" not in json.dumps(objects["NetworkPolicy"])


def test_the_life_of_a_release(cluster, namespace):
    claims, size = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims", {"maxSize": "1Ti"}
    cluster.api("POST", "/apis/storage.k8s.io/v1/storageclasses",
                {"metadata": {"name": namespace}, "provisioner": "example.test/none",
                 "allowVolumeExpansion": True})

    def helm(verb, *flags, config=None, **storage):
        cluster.chart(verb, namespace, {"storage": {"rwxStorageClass": namespace, **size, **storage},
                                        "config": config or {}}, *flags)
        return cluster.api("GET", f"{claims}/workfs")["spec"]["resources"]["requests"]["storage"]

    assert helm("install") == "5Gi"
    cluster.api("PATCH", f"{claims}/workfs/status",
                {"status": {"phase": "Bound", "capacity": {"storage": "5Gi"}}})
    token, before = cluster.token(namespace), pod_template(cluster, namespace)
    cluster.api("PATCH", f"{claims}/workfs",
                {"spec": {"resources": {"requests": {"storage": str(10 << 30)}}}}, token)
    for method, path in [("GET", f"{claims}/other"), ("GET", claims), ("DELETE", f"{claims}/workfs"),
                         ("GET", f"/api/v1/namespaces/{namespace}/secrets/a"),
                         ("DELETE", f"/api/v1/namespaces/{namespace}/pods/a"),
                         ("GET", "/api/v1/namespaces/default/pods/a")]:
        assert cluster.request(method, path, token=token)[0] == 403

    assert helm("upgrade", config={"ttl_days": 1}) in ["10Gi", str(10 << 30)]
    assert pod_template(cluster, namespace) != before
    assert "PersistentVolumeClaim" in cluster.helm("rollback", "workfs", "1", "-n", namespace,
                                                   status=1).stderr
    assert helm("upgrade", "--force-conflicts", size="40Gi") == "40Gi"
    cluster.helm("uninstall", "workfs", "-n", namespace)
    assert cluster.api("GET", f"/apis/apps/v1/namespaces/{namespace}/deployments")["items"] == []
    assert "deletionTimestamp" not in cluster.api("GET", f"{claims}/workfs")["metadata"]
    assert helm("install") == "40Gi"


def test_two_tenants_share_nothing(cluster, namespace):
    def objects(release):
        text = cluster.chart("template", namespace, {"openshift": {"scc": True}}, release=release).stdout
        return [item for item in yaml.safe_load_all(text) if item]

    ours, theirs = objects("a"), objects("b")
    assert not {item["metadata"]["name"] for item in ours} & {item["metadata"]["name"] for item in theirs}
    [selector] = [item["spec"]["selector"] for item in ours if item["kind"] == "Service"]
    assert [selector.items() <= item["spec"]["template"]["metadata"]["labels"].items()
            for item in ours + theirs if item["kind"] == "Deployment"] == [True, False]


def admit(cluster, level, spec):
    """Pod Security's refusal, or None."""
    namespace = cluster.namespace(**{"pod-security.kubernetes.io/enforce": level})
    status, reply = cluster.request("POST",
                                    f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict",
                                    {"metadata": {"name": "a"},
                                     "spec": {**spec, "serviceAccountName": "default"}})
    assert status in [201, 403], reply
    return json.loads(reply)["message"] if status == 403 else None


@pytest.mark.parametrize("way", WAYS)
def test_pod_security_must_be_privileged(cluster, way):
    spec = pod_spec(cluster, WAYS[way])
    assert admit(cluster, "privileged", spec) is None
    reason = {"privileged": "privileged", "user-namespace": "seccompProfile"}.get(way, "SYS_ADMIN")
    assert reason in admit(cluster, "baseline", spec)


def test_the_examples(cluster, namespace):
    validate(cluster, namespace, "---\n".join(path.read_text() for path in (CHART / "examples").iterdir()))
    agent = example("sidecar.yaml")["spec"]
    del agent["initContainers"]
    assert admit(cluster, "restricted", agent) is None

    job = cluster.api("POST", f"/apis/batch/v1/namespaces/{namespace}/jobs", example("job.yaml"))
    template = job["spec"]["template"]
    assert template["metadata"]["labels"]["batch.kubernetes.io/controller-uid"] == job["metadata"]["uid"]
    served = pod_spec(cluster, {})["containers"][0]
    assert template["spec"]["containers"][0]["securityContext"] == served["securityContext"]


@pytest.mark.parametrize("values, words", [
    ({"storage": {"rwxStorageclass": "nfs"}}, "'rwxStorageclass' not allowed"),
    ({"storage": {"size": "5GB"}}, "/storage/size"),
    ({"storage": {"size": "1Ti", "maxSize": "900Gi"}}, "less than storage.size"),
    ({"image": {"repository": "workfs:1"}}, "/image/repository"),
    ({"fuse": {"access": "hostPath"}}, "'device-plugin', 'cri-o', 'privileged', 'none'"),
    ({"userNamespace": True}, "set fuse.access to none"),
    ({"config": {"view": "bind"}}, "set fuse.access"),
    ({"config": {"http": {"listen": "0.0.0.0:80"}}}, "set listenAddress"),
    ({"config": {"single_node": True}}, "set replicas to 1"),
    ({"config": {"quota_bytes": "1G"}, "fuse": {"access": "none"}}, "config.quota_bytes needs FUSE"),
    ({"credentials": {"git": {"endpoints": ["a"]}}}, "missing property 'secret'"),
    ({"policy": {"settings": "settings.json"}}, "--set-file"),
    ({"policy": {"sources": {}, "existingConfigMap": "a"}}, "keep one"),
    ({"serviceMonitor": {"enabled": True}}, "viewer's token"),
    ({"runtimeClass": {"handler": "kata"}}, "runtimeClass.name"),
    ({"drainSeconds": 60}, "raise terminationGracePeriodSeconds"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_bad_value_is_explained(cluster, values, words):
    assert words in cluster.chart("template", "a", values, status=1).stderr
