"""Ways to keep a job running until the test lets it go."""

import subprocess

from harness import descendants, proc_read, proc_stat, wait_until


def hold(node, *flags, then=":", context="demo"):
    """Returns the client of a job that has started, and that goes on when release ends its input."""
    client = node.start(f"echo started; read -r _; {then}", "--stdin", *flags, context=context,
                        stdin=subprocess.PIPE, bufsize=0)
    assert client.stdout.readline() == b"started\n", client.stderr.read()
    return client


def release(client):
    out, err = client.communicate()
    assert client.returncode == 0, err
    return out


def ask_for_lease(other):
    """Returns a client that waits for the lease, once the holder has heard of that."""
    client = other.popen("context", "recover", "demo")
    wait_until((other.volume / ".workfs/mail").exists, "the request for the lease")
    for _ in range(2):
        other.jobs()
    return client


def start_sleeper(node, *flags, first=":", context="demo", **options):
    """Returns the client of a job that never ends by itself, and the host's pid of its sleep."""
    known = set(descendants(node.pid()))
    client = node.start(f"{first}; sleep 600 & echo started; wait", *flags, context=context, **options)
    assert client.stdout.readline() == b"started\n", client.stderr.read()
    daemon = node.pid()
    return client, wait_until(lambda: next(
        (pid for pid in set(descendants(daemon)) - known if proc_read(pid, "comm") == b"sleep\n"), None))


def sandboxes(node):
    """The host's pid of each process 1 that has built its sandbox, whether a job's or a spare."""
    daemon = node.pid()
    return [pid for pid in descendants(daemon)
            if proc_stat(pid)[1:2] == [b"%d" % daemon] and b"workfs-init" in proc_read(pid, "cmdline")
            and b"CapPrm:\t0000000000000000" in proc_read(pid, "status")]


def states(node, context="demo"):
    return [job["state"] for job in node.jobs(context)]
