"""Landlock and the seccomp filter, in jobs and in the git helper."""

import ctypes
import os
import platform
import socket
import subprocess

import pytest

from containerkit import ENOSYS, refusing
from harness import PATIENCE_SECONDS, descendants, proc_read

ALL = ["namespaces", "landlock", "seccomp"]
IS_X86 = platform.machine() == "x86_64"
LANDLOCK_CREATE_RULESET = 444

needs_landlock = pytest.mark.skipif(ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, 1) < 2,
                                    reason="the kernel has no Landlock of ABI 2 or later")

# Without the filter, each of these succeeds or fails with another error.
CALLS = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#define TRY(call, ...) printf("%s %s\n", #call, syscall(SYS_##call, __VA_ARGS__, 0L, 0L, 0L, 0L) < 0 \
                              ? strerrorname_np(errno) : "allowed")
int main(void)
{
    const long high = 1L << 32;
    TRY(mount, 0L); TRY(umount2, 0L); TRY(open_tree, -1L, 0L); TRY(mount_setattr, -1L, 0L);
    TRY(fsconfig, -1L); TRY(chroot, 0L); TRY(setns, -1L);
    TRY(unshare, CLONE_NEWUSER | 1L); TRY(clone, CLONE_NEWUSER | CLONE_FS | 0L);
    TRY(bpf, -1L, 0L); TRY(keyctl, -1L); TRY(add_key, 0L); TRY(request_key, 0L); TRY(perf_event_open, 0L);
    TRY(ioctl, -1L, TIOCSTI | 0L); TRY(ioctl, -1L, TIOCSTI | high); TRY(ioctl, -1L, TIOCLINUX | high);
    TRY(prlimit64, 1L, 0L); TRY(prlimit64, 1L | high, 0L);
    TRY(sched_setaffinity, 1L, 0L); TRY(sched_setscheduler, 1L, 0L); TRY(sched_setattr, 1L, 0L);
    TRY(setpriority, (long)PRIO_PROCESS, 1L, 19L); TRY(setpriority, (long)PRIO_PGRP, 1L, 19L);
    TRY(setpriority, (long)PRIO_USER, 0L, 19L); TRY(ioprio_set, 1L, 1L); TRY(ioprio_set, 3L, 0L);
    TRY(clone3, 0L); TRY(io_uring_setup, 0L);
}
"""


def without(call):
    """A preexec_fn, as on a kernel that lacks the call."""
    return refusing(call, action=ENOSYS)


def make_source(node):
    source = node.site.folder("source")
    subprocess.run("git init -q && echo a >a && git add a && git -c user.name=A -c user.email=a@example.org "
                   "commit -qm a", shell=True, cwd=source, env=node.env, check=True)
    return source


@needs_landlock
@pytest.mark.parametrize("fixture", ["node", "user_node"])
def test_the_receipt_lists_the_layers(request, fixture):
    node = request.getfixturevalue(fixture)
    node.configure(sandbox={"require": ALL})
    receipt = node.receipt("true")
    assert receipt["layers"] == node.show(receipt["id"])["layers"] == ALL


@needs_landlock
@pytest.mark.parametrize("layer, call", [("landlock", "landlock_create_ruleset"), ("seccomp", "seccomp")])
def test_a_missing_layer_is_left_out_unless_it_is_required(node, layer, call):
    assert node.receipt("true", preexec_fn=without(call))["layers"] == [name for name in ALL if name != layer]
    node.run("repo", "add", "api", make_source(node))
    node.stop()
    node.configure(sandbox={"require": [layer]})
    error = node.exec("touch ran", status=125, preexec_fn=without(call)).stderr
    assert f'"{layer}" is required' in error and "sandbox.require" in error
    assert not (node.volume / "demo/ran").exists()
    assert f'\\"{layer}\\" is required' in node.run("doctor", "--json", status=None,
                                                    preexec_fn=without(call)).stdout


@pytest.mark.parametrize("value", ["seccomp", ["selinux"], [1]])
def test_an_unknown_layer_is_refused(node, value):
    node.configure(sandbox={"require": value})
    error = node.exec("true", status=125).stderr
    assert "workfs.json" in error and '"require"' in error


def test_the_filter_refuses(node):
    lines = node.exec("cc -xc - -o /tmp/calls && /tmp/calls", "--stdin", input=CALLS).stdout.splitlines()
    assert [line for line in lines if not line.endswith(" EPERM")] == \
        ["clone3 ENOSYS", "io_uring_setup ENOSYS"]
    assert len(lines) == CALLS.count("TRY(") - 1


if IS_X86:
    def test_a_call_of_another_architecture_kills(node):
        """Both are getpid, of i386 and of x32. A kernel without the former sends SIGSEGV."""
        done = node.exec(r"""for code in '"int $0x80" : : "a"(20)' '"syscall" : : "a"(0x40000027)'; do
            echo "int main(void) { __asm__ volatile($code); }" | cc -xc - && ./a.out; echo $?; done""")
        assert done.stdout.split() in (["159", "159"], ["139", "159"])


def test_process_1_is_closed(node):
    done = node.exec("""for command in 'cat /proc/1/environ' 'cat /proc/1/mem' 'ls /proc/1/fd' 'strace -p 1' \
            'echo 1000 >/proc/1/oom_score_adj' 'prlimit --pid 1 --cpu=0' 'renice -n 5 -p 1' 'taskset -p 1 1'
        do eval "$command" &>/dev/null && echo "$command"; done; true""")
    assert done.stdout == ""


@needs_landlock
def test_landlock_refuses_what_a_read_only_mount_allows(node):
    pipe = node.site.folder("tools") / "pipe"
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    node.configure(sandbox={"paths": [str(pipe.parent)]})
    assert "Permission denied" in node.exec(f": <>{pipe}", status=1).stderr


def test_everyday_work_goes_on(placed_node):
    done = placed_node.exec("""set -e
        for top in . /tmp /dev/shm; do
            mkdir -p $top/a/d $top/b; echo x >$top/a/f; ln $top/a/f $top/b/g; mkfifo $top/a/p
            perl -e 'rename $ARGV[0], $ARGV[1] or die $!' $top/a/d $top/b/d; truncate -s0 $top/b/g
        done
        perl -e 'rename "a/f", ".scratch/f" or die $!'
        sleep 600 & renice -n 5 -p $! >/dev/null; prlimit --pid $! --nofile=9; kill $!
        echo 1000 >/proc/self/oom_score_adj
        strace -f -o /tmp/trace sh -c 'ls >/dev/null'; grep -q execve /tmp/trace
        script -qec 'stty size' /dev/null >/dev/null
        python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1, -2]))' >/dev/stdout""")
    assert (done.stdout, done.stderr) == ("[1, 2]\n", "")


def test_gdb_debugs_a_child(node):
    done = node.exec("""echo 'int n = 42; int main(void) { return 0; }' >a.c && cc -g a.c &&
        gdb -q -batch -ex 'break main' -ex run -ex 'print n' -ex continue ./a.out""")
    assert "$1 = 42" in done.stdout and "exited normally" in done.stdout


def test_a_job_keeps_its_rights_when_its_folders_are_looked_up_afresh(node):
    client = node.start("echo started; read; cd $PWD && mkdir data/new /tmp/new", "--stdin", "--parallel",
                        stdin=subprocess.PIPE)
    assert client.stdout.readline() == b"started\n"
    (node.volume / "demo/data").rename(node.volume / "demo/old")
    (node.volume / "demo/data").mkdir()
    node.exec("true", "--parallel")
    assert client.communicate(b"\n") == (b"", b"") and client.returncode == 0
    assert (node.volume / "demo/data/new").is_dir()


@needs_landlock
def test_the_git_helper_cannot_write_outside_the_base(node):
    node.run("repo", "add", "api", make_source(node))
    node.exec("true", context="other")
    heads = node.volume / ".repos/api/.git/refs/remotes/origin"
    heads.rename(node.volume / "other/origin")
    heads.symlink_to(node.volume / "other/origin")
    subprocess.run(["git", "branch", "new"], cwd=node.root / "source", env=node.env, check=True)
    assert "Permission denied" in node.run("repo", "fetch", "api", status=1).stderr
    assert not (heads / "new").exists()


def test_a_call_of_the_git_helper_is_filtered(node):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_SECONDS)
        node.popen("repo", "add", "api", f"git://127.0.0.1:{server.getsockname()[1]}/api")
        with server.accept()[0]:
            helper, *others = [dict(line.split(b":", 1) for line in proc_read(pid, "status").splitlines())
                               for pid in descendants(node.pid()) if b"git" in proc_read(pid, "comm")]
    assert b"\tgit" in [status[b"Name"] for status in others]
    for status in others:
        assert int(status[b"Seccomp_filters"]) == int(helper[b"Seccomp_filters"]) + 1
        assert int(status[b"CapPrm"], 16) & ~0x1f == 0
