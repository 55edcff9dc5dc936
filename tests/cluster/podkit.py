"""Runs a manifest's containers as a kubelet would, since none can run here.

A container gets its spec's command, variables, volumes, user and capabilities, in PID and mount namespaces of
its own. Unless it is privileged, /proc is masked and a seccomp filter refuses what the runtimes' profiles do.
The image is the host's /usr with the build, and the network is the tests' loopback. There is no cgroup,
AppArmor, SELinux or user namespace.
"""

import base64
import contextlib
import json
import os
import re
import signal
import sys
import tempfile
import uuid
from pathlib import Path

import yaml

import isolation
from harness import PATIENCE_SECONDS, SOURCE, descendants, proc_read, wait_until
from kubekit import CHART

MS_SHARED = 0x100000
# The values for each set of privileges.
WAYS = {"device-plugin": {}, "cri-o": {"fuse": {"access": "cri-o"}},
        "privileged": {"fuse": {"access": "privileged"}}, "none": {"fuse": {"access": "none"}},
        "user-namespace": {"fuse": {"access": "none"}, "userNamespace": True}}


def pod_template(cluster, namespace):
    return cluster.api("GET", f"/apis/apps/v1/namespaces/{namespace}/deployments/workfs")["spec"]["template"]


def example(name):
    return yaml.safe_load((CHART / "examples" / name).read_text())


def project(folder, files, mode=0o644):
    """Writes or updates a ConfigMap's or a Secret's volume as the kubelet does, by replacing one link."""
    data = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    data.chmod(0o755)
    for name, content in files.items():
        (data / name).write_bytes(content)
        (data / name).chmod(mode)
    (folder / "..new").symlink_to(data.name)
    (folder / "..new").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def identity(security):
    """setpriv's options."""
    options = [f"--reuid={security['runAsUser']}", f"--regid={security.get('runAsGroup', 0)}",
               "--clear-groups"]
    if not security.get("privileged"):
        assert security["capabilities"]["drop"] == ["ALL"]
        added = "".join(f",+{name.lower()}" for name in security["capabilities"].get("add", []))
        options += [f"--bounding-set=-all{added}", "--inh-caps=-all"]
    return options + ["--no-new-privs"] * (security.get("allowPrivilegeEscalation") is False)


class Pod:
    """Its claim is node's volume. The API server admits it, and has its ConfigMaps and Secrets."""

    def __init__(self, node, cluster, namespace, template, stack):
        self.node, self.cluster, self.stack = node, cluster, stack
        self.api = f"/api/v1/namespaces/{namespace}"
        metadata = {**template.get("metadata", {}), "name": f"pod-{uuid.uuid4().hex[:8]}"}
        made = cluster.api("POST", f"{self.api}/pods", {"metadata": metadata, "spec": template["spec"]})
        self.metadata, self.spec = made["metadata"], made["spec"]
        self.folder = node.site.folder(metadata["name"])
        self.volumes = {volume["name"]: self.make_volume(volume) for volume in self.spec["volumes"]}
        if group := self.spec["securityContext"].get("fsGroup"):
            for path in [path for folder in self.volumes.values() for path in [folder, *folder.rglob("*")]]:
                os.chown(path, -1, group)
                path.chmod(path.stat().st_mode | (0o2070 if path.is_dir() else 0o040))

    def make_volume(self, volume):
        if "persistentVolumeClaim" in volume:
            claim = volume["persistentVolumeClaim"]["claimName"]
            self.cluster.api("GET", f"{self.api}/persistentvolumeclaims/{claim}")
            return self.node.volume
        folder = self.folder / volume["name"]
        folder.mkdir()
        if "emptyDir" in volume:
            folder.chmod(0o777)
            isolation.mount(folder, folder, flags=isolation.MS_BIND)
            self.stack.callback(isolation.unmount, folder)
            isolation.mount("none", folder, flags=MS_SHARED)
        elif volume["name"].startswith("kube-api-access"):
            self.cluster.service_account_dir(folder, self.metadata["namespace"],
                                             self.spec["serviceAccountName"])
        else:
            self.fill(volume)
        return folder

    def fill(self, volume):
        if secret := volume.get("secret"):
            data = self.cluster.api("GET", f"{self.api}/secrets/{secret['secretName']}")["data"]
            items = secret.get("items") or [{"key": key, "path": key} for key in data]
            files = {item["path"]: base64.b64decode(data[item["key"]]) for item in items}
            return project(self.folder / volume["name"], files, secret["defaultMode"])
        maps = [self.cluster.api("GET", f"{self.api}/configmaps/{source['configMap']['name']}")["data"]
                for source in volume["projected"]["sources"]]
        project(self.folder / volume["name"],
                {name: text.encode() for data in maps for name, text in data.items()})

    def refresh(self, name):
        """The kubelet's periodic update of a volume."""
        self.fill(next(volume for volume in self.spec["volumes"] if volume["name"] == name))

    def value(self, variable):
        if "value" in variable:
            return variable["value"]
        path = variable["valueFrom"]["fieldRef"]["fieldPath"]
        if label := re.fullmatch(r"metadata\.labels\['(.*)'\]", path):
            return self.metadata["labels"][label[1]]
        return "127.0.0.1" if path == "status.podIP" else self.metadata[path.removeprefix("metadata.")]

    def has_fuse(self, spec):
        return (spec["securityContext"].get("privileged", False)
                or any(name.endswith("/fuse") for name in spec["resources"].get("limits", {}))
                or self.metadata.get("annotations", {}).get("io.kubernetes.cri-o.Devices") == "/dev/fuse")

    def start(self, name="workfs"):
        specs = self.spec.get("initContainers", []) + self.spec["containers"]
        return Container(self, next(spec for spec in specs if spec["name"] == name))


class Container:
    def __init__(self, pod, spec):
        self.node, self.spec = pod.node, spec
        security = spec["securityContext"]
        is_confined = not security.get("privileged")
        env = {"PATH": "/opt/workfs:/usr/sbin:/usr/bin", "HOME": "/root",
               "E2E_SITE": self.node.env["E2E_SITE"],
               **pod.cluster.pod_env, **{variable["name"]: pod.value(variable) for variable in spec["env"]}}
        self.plan = {"env": env, "cwd": spec.get("workingDir", "/"), "setpriv": identity(security),
                     "has_filter": is_confined and security["seccompProfile"]["type"] == "RuntimeDefault"}
        mounts = [(str(pod.volumes[mount["name"]]), mount["mountPath"], mount.get("readOnly", False),
                   mount.get("mountPropagation", "None")) for mount in spec["volumeMounts"]]
        self.termination_log = pod.folder / uuid.uuid4().hex
        self.termination_log.touch()
        self.termination_log.chmod(0o666)
        tree = {"root": str(self.node.site.folder("root")), "programs": str(self.node.site.programs),
                "mounts": mounts, "has_fuse": pod.has_fuse(spec),
                "termination_log": [str(self.termination_log), spec["terminationMessagePath"]],
                "masks_proc": is_confined and security.get("procMount") != "Unmasked",
                "is_read_only": security["readOnlyRootFilesystem"]}
        self.log_path = pod.folder / f"{spec['name']}.log"
        with open(self.log_path, "wb") as log:
            self.keeper = self.spawn(["unshare", "--mount", "--pid", "--kill-child",
                                      "--propagation=unchanged"],
                                     tree, spec.get("command", ["workfs"]) + spec.get("args", []),
                                     stdout=log, stderr=log)
        pod.stack.callback(self.close)
        wait_until(self.has_started, "the container to start")

    def has_started(self):
        self.pid = next(iter(descendants(self.keeper.pid)), None)
        command = proc_read(self.pid, "cmdline")
        return not self.is_running() or command and b"container.py" not in command

    def spawn(self, entry, plan, argv, **options):
        runtime = [sys.executable, "-BS", Path(__file__).with_name("container.py"),
                   json.dumps({**self.plan, **plan})]
        return self.node.spawn([*entry, *runtime, *argv], env={"PYTHONPATH": str(SOURCE / "tests/kit")},
                               **options)

    def exec(self, *argv, status=0, **plan):
        """As kubectl exec. Checks the exit status, and gives both outputs."""
        client = self.spawn(["nsenter", "--pid", f"--target={self.pid}"], {"join": self.pid, **plan}, argv)
        out, err = client.communicate(timeout=PATIENCE_SECONDS)
        assert client.returncode == status, f"{argv} exited {client.returncode}: {out} {err}"
        return (out + err).decode()

    def log(self):
        return self.log_path.read_text(errors="replace")

    def is_running(self):
        return self.keeper.poll() is None

    def wait(self):
        return self.keeper.wait(PATIENCE_SECONDS)

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        if self.is_running():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
        return self.wait()

    def close(self):
        self.stop(signal.SIGKILL)
        print(f"{self.log_path.name}:\n{self.log()[-4000:]}")
