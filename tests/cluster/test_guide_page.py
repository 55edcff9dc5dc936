"""The commands of docs/guide/cluster.md. A container of podkit stands in for "deploy/workfs"."""

import json
import shlex

from guidekit import GUIDE, read_steps, run_steps
from harness import SOURCE
from test_pod import make_pod, serve  # noqa: F401

EXEC = "kubectl -n team1 exec deploy/workfs --"


def entry(container):
    """The words that run a program in the container."""
    client = container.spawn(["nsenter", "--pid", f"--target={container.pid}"], {"join": container.pid},
                             ["true"])
    client.communicate()
    return shlex.join(["env", f"PYTHONPATH={SOURCE / 'tests/kit'}", *map(str, client.args[:-1])])


def test_the_page(node, cluster, make_pod):  # noqa: F811
    env = {"PATH": cluster.env["PATH"], "KUBECONFIG": cluster.env["KUBECONFIG"], "GIT_TOKEN": "secret"}
    # The page builds on the starter configuration's files.
    starter = [step for step in read_steps(GUIDE / "policy.md") if "cat > ~/.config" in step[0]]
    run_steps(node, starter, {**env, "PATH": f"{node.site.programs}:{env['PATH']}"})

    install, *_ = read_steps(GUIDE / "cluster.md")
    run_steps(node, [install], env, cwd=SOURCE)
    container = serve(make_pod("team1"))
    _, *steps, uninstall = read_steps(GUIDE / "cluster.md", {EXEC: entry(container)})
    run_steps(node, steps, env, cwd=SOURCE)
    assert container.stop() == 0

    # The upgrade's pod has the starter policy and the credential.
    container = serve(make_pod("team1"))
    assert container.exec("workfs", "policy", "check", "git push").startswith("ask\n")
    [grant] = json.loads(container.exec("workfs", "exec", "demo", "--json", "-c", "ls"))["grants"]
    assert grant["credentials"] == ["git"]

    run_steps(node, [uninstall], env)
    cluster.api("GET", "/api/v1/namespaces/team1/persistentvolumeclaims/workfs")
