"""The whole product with what containers are given. Each setting either works or fails with the remedy."""

import os

import pytest

import gitkit
import isolation
import netkit
from containerkit import (DOCKER_CAPABILITIES, ENOSYS, EPERM, IO_URING, contained, docker, mask_proc,
                          refusing)
from harness import PATIENCE_SECONDS
from test_doctor import doctor, having

LEAST = ["SYS_ADMIN", "SETUID", "SETGID", "CHOWN", "DAC_OVERRIDE", "FOWNER"]
COVERED = "pivot_root is refused"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root has capabilities to take away")


@pytest.fixture(params=["node", "user_node"], ids=["root", "user"])
def node_of_each(request):
    return request.getfixturevalue(request.param)


def expect_everything_to_work(node, net, *steps):
    """Returns doctor's rows."""
    inside = contained(node, *steps)
    server = net.serve(tls=False)
    netkit.allow(node, server.authority)
    rows = doctor(node, **inside)
    assert having(rows, "failed") == [], rows
    assert rows["capabilities"]["result"] == "passed"
    node.run("context", "create", "demo", **inside)  # starts the daemon, which starts all else
    base = gitkit.add_base(node)
    gitkit.add_worktree(node)
    node.run("file", "write", "demo", "data/in", input="written\n")
    receipt = node.receipt(f"{gitkit.PRELUDE} save new $(curl -fsS {server.url}) && cp ../../data/in /tmp")
    assert receipt["stderr"] == "" and "seccomp" in receipt["layers"]
    assert gitkit.git(node, base, "show", "workfs/demo:new") == "hello"
    assert node.run("file", "read", "demo", ".scratch/in").stdout == "written\n"
    (node.volume / "demo/data/in").write_text("outside\n")
    assert node.exec("cat data/in; echo /proc/[0-9]*").stdout == "outside\n/proc/1 /proc/3\n"
    node.exec("sleep 600", "--timeout", "0.05", status=124)
    node.run("context", "delete", "demo")
    return rows


def expect_refusal(node, check, remedy, *steps):
    inside = contained(node, *steps)
    rows = doctor(node, **inside)
    assert check in having(rows, "failed") and remedy in rows[check]["remedy"], rows
    assert remedy in node.exec("touch ran", status=125, **inside).stderr
    assert not (node.volume / "demo/ran").exists()


@pytest.mark.parametrize("by_eperm, by_enosys", [
    (IO_URING, []), ([], IO_URING), (["pivot_root"], []), ([], ["pivot_root"]), ([], ["clone3"]),
    ([*IO_URING, "pivot_root"], ["clone3"]), ([], [*IO_URING, "pivot_root", "clone3"]),
], ids=["io_uring-EPERM", "io_uring-ENOSYS", "pivot_root-EPERM", "pivot_root-ENOSYS", "clone3-ENOSYS",
        "all-EPERM", "all-ENOSYS"])
def test_blocked_calls_are_done_without(node_of_each, net, by_eperm, by_enosys):
    rows = expect_everything_to_work(node_of_each, net, refusing(*by_eperm, action=EPERM),
                                     refusing(*by_enosys, action=ENOSYS))
    blocked = by_eperm + by_enosys
    assert (COVERED in rows["sandbox"]["detail"]) == ("pivot_root" in blocked)
    assert having(rows, "warning") == ["io_uring"] * ("io_uring_setup" in blocked)


@pytest.mark.parametrize("others", [[], [*IO_URING, "pivot_root"]], ids=["alone", "all"])
def test_clone3_with_eperm_leaves_no_threads(node_of_each, net, others):
    """The C library falls back on ENOSYS alone. Where it has no use for clone3, nothing is lost."""
    step = refusing("clone3", *others)
    python = node_of_each.spawn(["python3", "-c", "import threading; threading.Thread().start()"],
                                **contained(node_of_each, step))
    if python.wait(PATIENCE_SECONDS) == 0:
        expect_everything_to_work(node_of_each, net, step)
    else:
        expect_refusal(node_of_each, "threads", "clone3 with ENOSYS", step)


@needs_root
def test_dockers_defaults_with_sys_admin_work(node_of_each, net):
    expect_everything_to_work(node_of_each, net, *docker([*DOCKER_CAPABILITIES, "SYS_ADMIN"]))


@needs_root
def test_dockers_defaults_are_refused(node_of_each):
    expect_refusal(node_of_each, "fuse", "SYS_ADMIN", *docker(DOCKER_CAPABILITIES))
    rows = doctor(node_of_each, **contained(node_of_each, *docker(DOCKER_CAPABILITIES)))
    assert "SYS_ADMIN" in rows["user_namespaces"]["remedy"]


@needs_root
def test_dockers_capabilities_are_refused_without_a_filter_too(node):
    expect_refusal(node, "fuse", "SYS_ADMIN", docker(DOCKER_CAPABILITIES)[-1])


@needs_root
def test_without_a_filter_an_ordinary_user_needs_no_sys_admin(user_node, net):
    expect_everything_to_work(user_node, net, docker(DOCKER_CAPABILITIES)[-1])


@needs_root
def test_the_least_capabilities_work(node, net):
    expect_everything_to_work(node, net, *docker(LEAST))


@needs_root
@pytest.mark.parametrize("missing", ["SETUID", "SETGID", "CHOWN"])
def test_a_missing_capability_is_named(node, missing):
    expect_refusal(node, "sandbox", missing, *docker([name for name in LEAST if name != missing]))


@needs_root
@pytest.mark.parametrize("missing", ["DAC_OVERRIDE", "FOWNER"])
def test_a_capability_that_only_file_tools_need_is_a_warning(node, missing):
    inside = contained(node, *docker([name for name in LEAST if name != missing]))
    rows = doctor(node, **inside)
    assert having(rows, "failed") == [] and missing in rows["capabilities"]["remedy"]
    node.exec("touch ran", **inside)
    node.run("file", "write", "demo", "data/in", input="", status=1)


@pytest.mark.parametrize("others", [[], ["pivot_root"]], ids=["alone", "without-pivot_root"])
def test_a_masked_proc_is_refused(node_of_each, others):
    expect_refusal(node_of_each, "proc", "procMount: Unmasked", mask_proc, refusing(*others))


@needs_root
def test_a_second_proc_makes_up_for_a_masked_one(node, net):
    second = node.site.folder("proc")
    expect_everything_to_work(node, net, mask_proc, lambda: isolation.mount("proc", second, "proc"),
                              *docker(LEAST))


LOOK_FOR_THE_OLD_ROOT = """
    for path in / /.. /../../.. /usr/../.. /tmp/../.. /proc/self/root/.. /proc/self/cwd/../../../../../../..
        do stat -c %d:%i $path/; done | uniq | wc -l
    ls -A / /dev; cut -d' ' -f5 /proc/self/mountinfo; ls /proc/self/fd
    for command in 'ls /proc/1/root/' 'unshare -U true' 'chroot / true' 'nsenter -m/proc/self/ns/mnt true'
        do $command &>/dev/null && echo "allowed: $command"; done; grep ^Cap /proc/self/status"""


@pytest.mark.parametrize("others", [[], ["landlock_create_ruleset"]], ids=["landlock", "no-landlock"])
def test_a_job_over_the_old_root_has_the_same_tree_and_no_other(node_of_each, others):
    node = node_of_each
    expected = node.exec(LOOK_FOR_THE_OLD_ROOT).stdout
    assert expected.startswith("1\n") and "allowed" not in expected
    node.stop()
    inside = contained(node, refusing("pivot_root", *others, action=ENOSYS))
    assert node.exec(LOOK_FOR_THE_OLD_ROOT, **inside).stdout == expected


@pytest.mark.parametrize("call, remedy", [("seccomp", "pivot_root"), ("setns", "setns")])
def test_no_job_runs_over_the_old_root_without(node, call, remedy):
    expect_refusal(node, "sandbox", remedy, refusing("pivot_root", call))


def test_views_that_are_covered_in_a_running_job_can_go(node):
    node.exec("true", context="other", **contained(node, refusing("pivot_root")))
    mounted = node.mount(context="other")
    client = node.start("echo started; read", "--stdin", stdin=-1)
    assert client.stdout.readline() == b"started\n"
    node.run("unmount", mounted.parent)
    node.run("context", "delete", "other")
    assert client.communicate(b"\n", PATIENCE_SECONDS) == (b"", b"") and client.returncode == 0
