"""The isolation modes, under each runtime. Where gVisor differs, docs/reference/sandbox.md says why."""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from containerkit import refusing
from gitkit import add_base, add_worktree, git
from harness import descendants, is_alive, proc_read, read_cases, wait_until
from jobs import hold, release
from limitkit import forker
from netkit import allow
from terminalkit import Terminal
from test_doctor import doctor
from test_git import check_cases_in_jobs
from test_masks import deny, make, startable

MODES = {"crun": "container", "runc": "container", "runsc": "gvisor"}


def path_of(runtime):
    return shutil.which(runtime, path="/usr/sbin:/usr/bin") or pytest.skip(f"tools/test installs {runtime}")


def use(node, runtime):
    if runtime == "runsc" and not os.access("/sys/fs/cgroup/memory/tasks", os.W_OK):
        pytest.skip("needs root and cgroup v1")
    node.configure(isolation=MODES[runtime], oci_runtime=path_of(runtime))
    return node


@pytest.fixture(params=MODES)
def runtime(request):
    return request.param


@pytest.fixture
def boxed(node, runtime):
    return use(node, runtime)


def sandbox_processes(node):
    """Those of its one running job, the runtime's included."""
    living = filter(is_alive, descendants(node.pid()))
    keeper, = [pid for pid in living if proc_read(pid, "comm") == b"workfs-oci\n"]
    return [keeper, *descendants(keeper)]


def start(node, *flags):
    client = node.start("setsid sleep 600 & echo started; wait", *flags)
    assert client.stdout.readline() == b"started\n", client.stderr.read()
    return client, sandbox_processes(node)


def test_the_default_mode_is_named_in_the_receipt(node):
    assert node.receipt("true")["isolation"] == "namespaces"


@pytest.mark.parametrize("runtime", [None, *MODES])
def test_the_timeout_holds_while_the_daemon_is_frozen(node, runtime):
    if runtime:
        use(node, runtime)
    node.configure(straggler_grace_seconds=0.1)
    client = node.start("trap '' TERM; echo started; sleep 600", "--timeout", "1.5")
    assert client.stdout.readline() == b"started\n", client.stderr.read()
    daemon = node.pid()
    name = b"workfs-oci\n" if runtime else b"workfs-init\n"
    first, = [pid for pid in descendants(daemon) if proc_read(pid, "comm") == name]
    os.kill(daemon, signal.SIGSTOP)
    try:
        wait_until(lambda: not is_alive(first), "the job to end")
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert client.wait() == 124
    receipt, = node.jobs()
    assert (receipt["state"], receipt["reason"]) == ("timed_out", "timed out after 1.5 s")


@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_without_cgroups_the_memory_limit_covers_a_whole_container(boxed):
    boxed.configure(limits={"means": "rlimit", "memory_bytes": "32M"})
    receipt = boxed.receipt("head -c 64M /dev/zero > /dev/shm/fill; sleep 600", "--timeout", "20", status=137)
    assert receipt["limits"]["ended_by"] == "memory"


def test_shell_cases(make_node, runtime):
    node = use(make_node(parent="/tmp"), runtime)
    node.configure(straggler_grace_seconds=3 if runtime == "runsc" else 1)
    for _, script, expected in read_cases("shell.cases"):
        node.run_case(script, expected)
    assert node.root.name not in os.listdir(node.volume / "demo/.scratch")


@pytest.mark.timeout(300)
def test_git_cases(boxed):
    add_base(boxed)
    check_cases_in_jobs(boxed)


def test_the_job_is_confined_and_has_the_usual_receipt(boxed, runtime):
    boxed.exec("echo secret >note", context="other")
    receipt = boxed.receipt(f"""
        id -un; hostname; ls -A {boxed.volume}; grep -cE '^Cap(Inh|Prm|Eff|Bnd):.0{{16}}$' /proc/self/status
        for folder in / /usr /etc .. . ~ /tmp /dev/shm; do touch $folder/f && echo yes || echo no; done
        ls /proc/self/fd; ls /.bundle {boxed.runtime}; echo forged >/proc/1/fd/3 || echo closed
        head -c 0 /proc/1/mem || echo closed; unshare -U true || echo closed
        perl -e 'require "syscall.ph"; print "closed\\n" if syscall(&SYS_ptrace, 16, 1, 0, 0) < 0'
        grep -c '^none / 9p' /proc/mounts; kill 1; exit 7""", status=7)
    assert receipt["stdout"].split() == ["workfs", "workfs", "demo", "4", *["no"] * 4, *["yes"] * 4, *"0123",
                                         *["closed"] * 4, str(int(runtime == "runsc"))]
    assert (receipt["state"], receipt["changes"]["created"]) == ("completed", ["f"])
    assert boxed.show(receipt["id"])["isolation"] == receipt["isolation"] == MODES[runtime]
    assert receipt["layers"] == ["namespaces", *["landlock"] * (runtime != "runsc"), "seccomp"]


def test_environment_and_input_are_as_in_the_default_mode(node, runtime):
    script = "env -u LD_PRELOAD | sort; umask; ulimit -n; cat; ls /etc; stat -c '%U %a' . /tmp"
    request = ["exec", "demo", "--stdin", "-c", script]
    expected = node.run(*request, input="in\n").stdout
    node.stop()
    assert use(node, runtime).run(*request, input="in\n").stdout == expected


def test_a_job_is_fresh_and_what_it_wrote_is_on_the_volume(boxed):
    boxed.run("context", "create", "demo", "--quota", "4M")
    data = boxed.volume / "demo/data"
    (data / "a").write_text("one\n")
    client = hold(boxed, then="cat data/a; exec 3>data/open; echo kept >&3; sleep 600 &")
    (data / "a").write_text("two\n")
    assert release(client) == b"two\n" and (data / "open").read_text() == "kept\n"
    done = boxed.exec("""python3 -c 'import mmap, os
mmap.mmap(os.open("data/a", os.O_RDWR), 0)[:3] = b"map"; os._exit(0)'; head -c 8M /dev/zero >big""", status=1)
    assert "quota exceeded" in done.stderr and (data / "a").read_text() == "map\n"


def test_timeout_cancel_and_stragglers_leave_no_process(boxed):
    receipt = boxed.receipt("sleep 600 & setsid sleep 600 &")
    assert (receipt["state"], receipt["stragglers"]) == ("completed", 2)
    assert boxed.receipt("trap '' TERM; sleep 600", "--timeout", "0.2", status=124)["state"] == "timed_out"
    client, processes = start(boxed)
    for pid in processes:
        for line in proc_read(pid, "status").splitlines():
            assert not line.startswith((b"Uid:", b"Gid:")) or b"0" not in line.split()
    job = boxed.jobs()[-1]["id"]
    boxed.run("job", "cancel", "demo", job)
    assert boxed.wait(job)["state"] == "canceled" and not any(map(is_alive, processes))
    assert client.wait() == 130


def test_a_killed_daemon_leaves_no_process_and_no_state(boxed):
    client, processes = start(boxed)
    assert os.listdir(f"/proc/{processes[0]}/root/.bundle/state")
    boxed.kill()
    wait_until(lambda: not any(map(is_alive, processes)), "the job and its runtime to die")
    assert client.wait() == 125
    assert boxed.exec("echo on").stdout == "on\n"
    assert [job["state"] for job in boxed.jobs()] == ["uncertain", "completed"]
    assert not list(boxed.runtime.rglob("config.json"))


def test_limits_hold(boxed, runtime):
    if not os.access("/sys/fs/cgroup/memory/tasks", os.W_OK):
        pytest.skip("needs root and cgroup v1")
    # Apart, since gVisor counts the wait for a busy machine's CPU as CPU time.
    boxed.configure(limits={"cpu_seconds": 1, "cpus": 1})
    assert boxed.receipt("while :; do :; done", status=152)["limits"]["ended_by"] == "cpu_seconds"
    boxed.stop()
    boxed.configure(limits={"memory_bytes": "128M", "processes": 10})
    assert boxed.receipt("trap '' TERM; " + forker("exit"), status=None)["stdout"] == "9\n"
    receipt = boxed.receipt("exec perl -e '$held[$_] = q(x) x (4 << 20) for 1..64; print 1'", status=None)
    assert (receipt["state"], receipt["stdout"]) == ("completed", "") and receipt["exit_code"] in (137, 143)
    reason, _, caveat = receipt["reason"].partition(", which killed gVisor")
    assert reason == "ended by its memory limit of 128 MiB"
    assert not caveat or (runtime, receipt["exit_code"], receipt["user_cpu_ms"]) == ("runsc", 137, None)


def test_the_proxy_is_the_only_way_out(boxed, net):
    api = net.serve()
    boxed.configure(network={"ca_file": str(net.ca)})
    allow(boxed, api.authority)
    with socket.create_server(("127.0.0.1", 0)) as server:
        receipt = boxed.receipt(f"curl -sS {api.url}; curl -sf http://other.test/; "
                                f": </dev/tcp/localhost/{server.getsockname()[1]}", status=1)
    assert receipt["stdout"] == "hello\n" and "Connection refused" in receipt["stderr"]
    assert [row["host"] for row in receipt["network"]["refused"]] == ["other.test"]


def test_masks_and_granted_files(boxed):
    gone = make(boxed.site.folder("tools"), "bin/get", "keys/a", "z.pem")
    kept = make(boxed.root / "tools", "bin/getter")
    boxed.configure(sandbox={"paths": [str(boxed.root)], "bin": [str(boxed.root / "tools/bin")]})
    (boxed.root / "source").write_text("granted\n")
    boxed.exec("echo secret >note", context="other")
    boxed.run("grant", "add", "demo", "--file", "note=source")
    done = boxed.exec(f"cat /etc/workfs/granted/note; find {boxed.runtime} {boxed.config} -mindepth 1")
    assert (done.stdout, done.stderr) == ("granted\n", "")
    deny(boxed, "shell(get:*)", "shell(tac:*)", "shell(crun:*)", "shell(runc:*)", "shell(runsc:*)",
         f"file(read:{gone[1]})", f"file(read:{boxed.root}/tools/*.pem)")
    assert startable(boxed, *gone, "tac", *kept) == kept


def test_locks_sockets_and_fifos_reach_the_view_except_under_gvisor(boxed, runtime):
    boxed.exec("touch lock")
    with open(boxed.volume / "demo/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = boxed.exec("""flock -n lock echo free; flock own flock -n own echo twice
            mkfifo fifo && { echo piped >fifo & cat fifo; }
            python3 -c 'import socket as s; a, b = s.socket(s.AF_UNIX), s.socket(s.AF_UNIX)
a.bind("sock"); a.listen(); b.connect("sock"); print("connected")'""")
    is_private = runtime == "runsc"
    assert (done.stdout.split(), done.stderr) == ([*["free"] * is_private, "piped", "connected"], "")
    assert [(boxed.volume / "demo" / name).exists() for name in ["fifo", "sock"]] == [not is_private] * 2


def test_only_under_gvisor_can_a_job_kill_process_1(boxed, runtime):
    receipt = boxed.receipt("kill -9 1; sleep 0.1" + "; sleep 600" * (runtime == "runsc"), status=None)
    assert receipt["state"] == ("uncertain" if runtime == "runsc" else "completed")


def test_a_script_too_long_for_an_argument_runs(boxed):
    start = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    call = {"name": "bash", "arguments": {"command": f"# {'x' * 900_000}\necho $((6 * 7))x"}}
    client = boxed.popen("mcp", "demo", stdin=subprocess.PIPE)
    for number, (method, params) in enumerate([("initialize", start), ("tools/call", call)]):
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        client.stdin.write(json.dumps(request).encode() + b"\n")
        client.stdin.flush()
        reply = client.stdout.readline()
    client.communicate()
    assert b"42x" in reply


def test_the_view_without_fuse_works_too(boxed):
    boxed.configure(view="bind")
    add_base(boxed)
    add_worktree(boxed)
    done = boxed.exec("ls -A ..; : >>.context.json || echo no;"
                      "cd repos/app; git commit -q --allow-empty -m bound")
    assert done.stdout.split() == [".repos", "demo", "no"]
    assert git(boxed, boxed.volume / ".repos/app", "log", "-1", "--format=%s", "workfs/demo") == "bound"


@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_an_ordinary_user_runs_containers(user_node, runtime):
    assert use(user_node, runtime).exec("id -un; echo 1 >f").stdout == "workfs\n"


def refusal(node, **options):
    """Why no job runs. Doctor must say the same."""
    receipt = node.receipt("touch ran", status=125, **options)
    assert receipt["state"] == "failed" and not (node.volume / "demo/ran").exists()
    row = doctor(node, **options)["sandbox"]
    assert row["result"] == "failed" and row["remedy"] in receipt["reason"]
    return receipt["reason"]


@pytest.mark.parametrize("mode, runtime", [("container", "crun"), ("gvisor", "runsc")])
def test_doctor_rehearses_the_mode_with_its_usual_runtime(node, mode, runtime):
    use(node, runtime).configure(oci_runtime=None)
    row = doctor(node)["sandbox"]
    assert row["result"] == "passed" and mode in row["detail"] and runtime in row["detail"]


@pytest.mark.parametrize("script, cause", [
    (None, "No such file"), ("echo out of luck >&2; exit 1", "out of luck"), ("exit 0", "gave no reason")])
def test_a_runtime_that_is_missing_or_fails_runs_nothing(node, script, cause):
    path = Path(node.site.folder("bin"), "runtime")
    if script:
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
    node.configure(isolation="container", oci_runtime=str(path))
    reason = refusal(node)
    assert cause in reason and str(path) in reason and "oci_runtime" in reason


def test_hidden_folders_are_hidden_from_the_runtime_too(node):
    path = Path(node.site.folder("bin"), "runtime")
    path.write_text(f"#!/bin/sh\necho sees $(ls {path.parent}) $(ls -A {node.config}) only\nexit 1\n")
    path.chmod(0o755)
    node.configure(isolation="container", oci_runtime=str(path), sandbox={"paths": [str(node.root)]})
    assert "sees runtime only" in node.receipt("true", status=125)["reason"]


def test_gvisor_refuses_rlimits(node):
    node.configure(isolation="gvisor", limits={"means": "rlimit"})
    assert "needs cgroups" in refusal(node)


def test_gvisor_refuses_a_layer_that_it_lacks(node):
    use(node, "runsc").configure(sandbox={"require": ["landlock"]})
    assert "landlock" in refusal(node)


def test_a_profile_without_pivot_root_is_named(node):
    assert "pivot_root is refused" in refusal(use(node, "crun"), preexec_fn=refusing("pivot_root"))


def test_a_shell_has_a_terminal(boxed, runtime):
    with Terminal(boxed, "shell", "demo", rows=31) as terminal:
        terminal.expect(r"demo:demo\$ ")
        terminal.ask("stty size\r", "31 80")
        if runtime != "runsc":
            terminal.ask("sh -c 'echo $((6 * 7)); exec sleep 600'\r", "42")
            terminal.ask("\x03", r"demo:demo\$ ")
        terminal.type("exit 7\r")
        assert terminal.status() == 7
