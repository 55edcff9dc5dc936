"""The sandbox over a real view. tests/unit/test-sandbox.c has the details, over a plain folder."""

import os
import shutil
import socket
from pathlib import Path

import pytest

from harness import descendants, is_alive, wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root has files that its jobs must not read")


@pytest.fixture(params=["node", "user_node"])
def any_node(request):
    """Once as whoever runs the tests, and once as an ordinary user."""
    return request.getfixturevalue(request.param)


def test_job_is_unprivileged_and_writes_only_its_context(any_node):
    done = any_node.exec("""
        id -un; grep -cE '^(Cap...:.0{16}|NoNewPrivs:.1)$' /proc/self/status
        for folder in / /usr /etc /dev .. . ~ /tmp /dev/shm; do touch $folder/f && echo yes || echo no; done
        echo "[$SECRET]" >/dev/stdout""", env={"SECRET": "x"})
    assert done.stdout.split() == ["workfs", "6", *["no"] * 5, *["yes"] * 4, "[]"]
    assert (any_node.volume / "demo/.scratch/f").exists()


def test_a_shown_path_reveals_no_other_context_and_not_the_daemon(any_node):
    node = any_node
    tool = node.site.folder("tools") / "greet"
    tool.write_text("#!/bin/sh\necho $GREETING\n")
    tool.chmod(0o755)
    node.configure(sandbox={"paths": [str(node.root)], "bin": [str(tool.parent)], "env": {"GREETING": "hi"}})
    node.exec("echo secret >note", context="other")
    done = node.exec(f"greet; ls -A {node.volume}; find {node.runtime} {node.config} -mindepth 1")
    assert (done.stdout, done.stderr) == ("hi\ndemo\n", "")


@needs_root
def test_files_of_root_stay_closed(node):
    secret = node.site.folder("tools") / "key"
    secret.write_text("secret")
    secret.chmod(0o640)
    node.configure(sandbox={"paths": [str(secret), "/etc/shadow"]})
    done = node.exec(f"cat {secret} /etc/shadow", status=1)
    assert (done.stdout, done.stderr.count("Permission denied")) == ("", 2)


def test_a_server_on_the_host_is_out_of_reach(node):
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = node.exec(f": </dev/tcp/localhost/{server.getsockname()[1]}", status=1)
    assert "Connection refused" in done.stderr


def test_a_sandbox_that_cannot_be_built_runs_nothing(node):
    node.configure(sandbox={"paths": [str(node.root / "missing")]})
    assert str(node.root / "missing") in node.exec("touch ran", status=125).stderr
    assert [job["state"] for job in node.jobs()] == ["failed"]
    assert not (node.volume / "demo/ran").exists()


def test_a_link_in_place_of_scratch_is_not_followed(node):
    node.exec("true")
    scratch = node.volume / "demo/.scratch"
    scratch.rmdir()
    scratch.symlink_to(node.site.folder("outside"))
    (node.root / "outside").chmod(0o777)
    (node.root / "outside/marker").touch()
    assert "marker" not in node.exec("ls /tmp; touch /tmp/f", status=None).stdout
    assert os.listdir(node.root / "outside") == ["marker"]


def test_the_volume_leaves_no_mount_point_in_scratch(placed_node):
    assert placed_node.exec("touch /tmp/f; ls -A /tmp").stdout == "f\n"
    assert os.listdir(placed_node.volume / "demo/.scratch") == ["f"]


@pytest.mark.parametrize("script", [
    "kill -STOP 1; kill -9 1 -1; kill -CHLD 1",
    "prlimit --pid 1 --nofile=0:0; (true &); sleep 600 &",
    "exec python3 -c 'import ctypes, os; ctypes.CDLL(None).ptrace(0, 0, 0, 0); "
    "os.execlp(\"sh\", \"sh\", \"-c\", \"exit 7\")'",
], ids=["signals", "limits", "traced"])
def test_process_1_reports_the_true_status(node, script):
    receipt = node.receipt(f"{script}\nexit 7", status=7)
    assert (receipt["state"], receipt["exit_code"]) == ("completed", 7)


def test_jobs_die_with_the_daemon(any_node):
    client = any_node.start("setsid sleep 600 & echo started; wait")
    assert client.stdout.readline() == b"started\n"
    daemon = any_node.pid()
    processes = descendants(daemon)
    assert len(processes) >= 3
    any_node.kill(daemon)
    wait_until(lambda: not any(map(is_alive, processes)), "the job to die")


TOOLS = {
    "cc": "echo 'int main(void) { return 0; }' | cc -xc - && ./a.out && echo ok",
    "git": "git init -q r && cd r && git status --short && echo ok",
    "perl": "perl -e 'print \"ok\\n\" if getpwuid($<) && getprotobyname(\"tcp\")'",
    "python3": "python3 -c 'import pty, socket, ssl; pty.openpty(); ssl.create_default_context(); "
               "socket.gethostbyname(socket.gethostname()); print(\"ok\")'",
    "node": "node -e 'os.userInfo(); dns.lookup(\"localhost\", error => console.log(error || \"ok\"))'",
    "javac": "echo 'class A { public static void main(String[] a) throws Exception { "
             "java.net.InetAddress.getLocalHost(); javax.net.ssl.SSLContext.getDefault(); "
             "System.out.println(\"ok\"); } }' >A.java && java A.java",
}


def is_system_program(name):
    path = shutil.which(name, path="/usr/local/bin:/usr/bin")
    return path and Path(path).resolve().is_relative_to("/usr")


# The project's set-up installs neither node nor Java, so they are tried where the machine has them.
@pytest.mark.parametrize("tool", [name for name in TOOLS if name not in ("node", "javac")
                                  or is_system_program(name)])
def test_everyday_tools_run_without_a_warning(node, tool):
    done = node.exec(TOOLS[tool])
    assert (done.stdout, done.stderr) == ("ok\n", "")


def test_git_commits_as_the_context_until_an_identity_is_configured(node):
    done = node.exec("git init -q; c() { git commit -q --allow-empty -m m; git log -1 --format='%an %ae'; }"
                     "; c; git config --global user.name A; git config --global user.email a@example.org; c")
    assert (done.stdout, done.stderr) == ("demo demo@workfs.invalid\nA a@example.org\n", "")
