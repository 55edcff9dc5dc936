"""Sandboxes built ahead: when a job gets one, and each way in which one is discarded instead."""

import json
import os
import shutil
import subprocess

import pytest

import isolation
from harness import descendants, is_alive, proc_read, wait_until
from jobs import sandboxes


@pytest.fixture(autouse=True)
def lasting_spares(request):
    """No spare ends of old age, however slow the machine is."""
    for name in {"node", "placed_node", "user_node"}.intersection(request.fixturenames):
        request.getfixturevalue(name).configure(spare_sandbox_seconds=3600, context_idle_seconds=3600)


def await_spare(node, context="demo"):
    """Runs a job, and returns process 1 of the spare that follows it."""
    node.exec("true", context=context)
    mark = f" /{context}/.scratch /tmp ".encode()
    return wait_until(lambda: next((pid for pid in sandboxes(node) if mark in proc_read(pid, "mountinfo")),
                                   None), "a spare")


def run_after(node, spare, change, script="true"):
    """Returns whether the next job got the spare, and what it printed."""
    # Held open, the namespace keeps its number from any other.
    with open(f"/proc/{spare}/ns/pid") as held:
        change()
        namespace, _, rest = node.exec(f"readlink /proc/self/ns/pid; {script}").stdout.partition("\n")
        used = namespace == f"pid:[{os.fstat(held.fileno()).st_ino}]"
    wait_until(lambda: not proc_read(spare, "stat"), "the spare to be reaped")
    return used, rest


def deny(node, *rules):
    allow = [f"shell({name}:*)" for name in ["true", "readlink", "cat", "echo", "test"]]
    (node.config / "settings.json").write_text(json.dumps({"permissions": {"allow": allow, "deny": rules}}))


def put(path, text="new"):
    """Replaces a file as a package manager would."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("draft").write_text(text)
    path.with_name("draft").chmod(0o755)
    path.with_name("draft").rename(path)


@pytest.fixture
def tools(node):
    node.configure(sandbox={"paths": [str(node.site.folder("tools"))]})
    put(node.root / "tools/lib/deep/old", "old")
    put(node.root / "tools/bin/other", "old")
    return node.root / "tools"


def test_a_job_gets_the_spare_and_sees_what_changed_since_it_was_built(placed_node):
    node, home = placed_node, placed_node.volume / "demo"
    deny(node, "shell(curl:*)", "file(read:/etc/shadow:*)", "file(read:**/.env)")

    def change():
        shutil.rmtree(home / ".home")
        put(home / ".home/h", "home ")
        put(home / ".scratch/s", "scratch ")
        put(home / ".venv/bin/python")

    script = 'cat ~/h /tmp/s; type -P python'
    assert run_after(node, await_spare(node), change, script) == \
        (True, f"home scratch {home}/.venv/bin/python\n")
    assert node.jobs()[-1]["layers"] == node.jobs()[0]["layers"]


def mounts_of(pid):
    return sorted(line.split()[4:6] for line in proc_read(pid, "mountinfo").splitlines())


def root_of(pid):
    return os.stat(f"/proc/{pid}/root").st_dev


def test_the_next_is_built_from_the_same_tree_while_a_job_runs(placed_node):
    node = placed_node
    deny(node, "shell(tac:*)")
    first = await_spare(node)
    root = root_of(first)
    job = node.json("exec", "demo", "--background", "-c", "echo left >/dev/shm/f; cat")
    [second] = wait_until(lambda: set(sandboxes(node)) - {first}, "the next spare")
    wait_until(lambda: os.path.exists(f"/proc/{first}/root/dev/shm/f"), "the job to write")
    assert root_of(second) == root
    for kind in ["mnt", "pid", "user", "ipc", "uts"]:
        assert os.readlink(f"/proc/{first}/ns/{kind}") != os.readlink(f"/proc/{second}/ns/{kind}")
    # Its own process 1 and mounts, and nothing of the host's or of the other job's.
    assert mounts_of(second) == mounts_of(first)
    script = "test -e /dev/shm/f || test -r /usr/bin/tac || test -w /etc/hosts || echo /proc/[0-9]*"
    used, printed = run_after(node, second, lambda: None, script)
    assert (used, printed) == (True, "/proc/1 /proc/3\n")
    node.run("job", "cancel", "demo", job["id"])


def test_a_change_of_the_host_discards_a_tree_that_earlier_jobs_confirmed(node, tools):
    deny(node, "shell(get:*)")
    root = root_of(await_spare(node))
    assert root_of(await_spare(node)) == root
    script = f"test -r {tools}/bin/get || echo masked"
    assert run_after(node, await_spare(node), lambda: put(tools / "bin/get"), script) == (False, "masked\n")
    await_spare(node)
    assert run_after(node, await_spare(node), lambda: None, script) == (True, "masked\n")


def test_a_tree_is_given_up_in_time_even_while_jobs_keep_coming(node):
    node.configure(spare_sandbox_seconds=0.5)

    def made():
        return node.exec("stat -c %z /etc/passwd").stdout

    kept = wait_until(lambda: (time := made()) == made() and time, "two jobs with one tree")
    wait_until(lambda: (time := made()) == made() and time != kept, "another tree")


def test_an_ordinary_user_gets_spares_too(user_node):
    await_spare(user_node)
    assert run_after(user_node, await_spare(user_node), lambda: None) == (True, "")


@pytest.mark.parametrize("env", [{}, {"WORKFS_VIEW_NO_EXPIRE": "1"}], ids=["expiry", "no-expiry"])
def test_replaced_folders_of_the_context_discard_it(placed_node, env):
    node, home = placed_node, placed_node.volume / "demo"
    node.env.update(env)
    for remove in [lambda: shutil.rmtree(home / ".scratch"), lambda: (home / ".scratch").rename(home / "old"),
                   lambda: home.rename(node.volume / "archive")]:
        def change():
            remove()
            put(home / ".scratch/s")

        assert run_after(node, await_spare(node), change, "cat /tmp/s; rm /tmp/s; touch /tmp/t")[1] == "new"
        assert os.listdir(home / ".scratch") == ["t"]


@pytest.mark.parametrize("rule, name", [
    ("shell(get:*)", "bin/get"),
    ("shell(get:*)", "lib/bin/get"),
    ("shell(other:*)", "bin/other"),
    ("file(read:TOOLS/lib/deep/old)", "lib/deep/old"),
    ("file(read:TOOLS/lib/keys/**)", "lib/keys/a"),
    ("file(read:TOOLS/lib/deep/*.pem)", "lib/deep/a.pem"),
    ("file(read:**/.env)", "lib/deep/.env"),
])
def test_a_denied_file_that_appears_or_is_replaced_is_masked(node, tools, rule, name):
    deny(node, rule.replace("TOOLS", str(tools)))
    script = f"test -r {tools / name} || echo masked"
    assert run_after(node, await_spare(node), lambda: put(tools / name), script) == (False, "masked\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, whose jobs run as another user")
def test_a_denied_file_that_comes_within_reach_is_masked(node, tools):
    deny(node, f"file(read:{tools}/lib/deep/old)")
    (tools / "lib").chmod(0o700)
    script = f"test -r {tools}/lib/deep/old || echo masked"
    assert run_after(node, await_spare(node), lambda: (tools / "lib").chmod(0o755), script)[1] == "masked\n"


def test_a_secret_that_is_replaced_stays_hidden(node, tools):
    secret = tools / "lib/deep/old"
    node.configure(credentials={"api": {"file": str(secret), "endpoints": ["api.test"]}})
    assert run_after(node, await_spare(node), lambda: put(secret), f"cat {secret} || true") == (False, "")


def test_a_shown_file_that_is_replaced_is_seen_anew(node):
    put(shown := node.root / "shown/file", "old")
    node.configure(sandbox={"paths": [str(shown)]})
    assert run_after(node, await_spare(node), lambda: put(shown), f"cat {shown}") == (False, "new")


def test_a_new_mount_beneath_a_shown_path_is_seen(node, tools):
    def change():
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", tools / "lib/deep"], check=True)
        put(tools / "lib/deep/old")

    spare = await_spare(node)
    try:
        assert run_after(node, spare, change, f"cat {tools}/lib/deep/old") == (False, "new")
    finally:
        isolation.unmount(tools / "lib/deep")


def test_a_new_policy_or_grant_discards_it(node):
    deny(node)
    script = "test -r /usr/bin/tac || echo masked"
    assert run_after(node, await_spare(node), lambda: deny(node, "shell(tac:*)"),
                     script) == (False, "masked\n")
    assert run_after(node, await_spare(node), lambda: node.run("grant", "add", "demo", "--env", "A=yes"),
                     "echo $A") == (False, "yes\n")
    [grant] = node.json("grant", "list", "demo")
    assert run_after(node, await_spare(node), lambda: None, "echo $A") == (True, "yes\n")
    assert run_after(node, await_spare(node), lambda: node.run("grant", "revoke", "demo", grant["id"]),
                     "echo $A") == (False, "\n")


def test_a_new_worktree_discards_it(node):
    source = node.site.folder("source")
    for words in ["init -q", "-c user.name=test -c user.email=test@example.org commit -qm one --allow-empty"]:
        subprocess.run(["git", "-C", source, *words.split()], check=True, env=node.env)
    node.run("repo", "add", "api", source)
    assert run_after(node, await_spare(node), lambda: node.run("worktree", "add", "demo", "api"),
                     "git -C repos/api log --format=%s") == (False, "one\n")


def test_a_spare_or_a_view_that_dies_costs_no_job(loop_node):
    node = loop_node
    spare = await_spare(node)
    assert run_after(node, spare, lambda: node.kill(spare), "echo ran") == (False, "ran\n")
    spare = await_spare(node)
    [waiting] = wait_until(lambda: descendants(spare), "the job's first process")
    assert run_after(node, spare, lambda: node.kill(waiting), "echo ran") == (True, "ran\n")
    spare = await_spare(node)
    [view] = [pid for pid in node.site.watch() if proc_read(pid, "comm") == b"workfs-view\n"]
    assert run_after(node, spare, lambda: node.kill(view), "echo ran") == (False, "ran\n")


def test_a_spare_that_cannot_be_built_costs_no_job(node):
    node.exec("rmdir .scratch || mv .scratch old")
    assert node.exec("touch /tmp/t; ls .scratch").stdout == "t\n"


@pytest.mark.parametrize("ending", ["delete", "handover", "stop", "kill"])
def test_it_goes_with_its_seat(node, ending):
    spare = await_spare(node)
    {"delete": lambda: node.run("context", "delete", "demo"), "handover": lambda: node.second().exec("true"),
     "stop": node.stop, "kill": node.kill}[ending]()
    wait_until(lambda: not is_alive(spare), "the spare to end")
    assert node.exec("echo ran").stdout == "ran\n"


def test_a_context_that_comes_back_takes_the_oldest_ones_place(node):
    node.configure(max_spare_sandboxes=1)
    first = await_spare(node)
    node.exec("true", context="other")
    assert sandboxes(node) == [first]
    second = await_spare(node, "other")
    wait_until(lambda: sandboxes(node) == [second], "the older spare to end")


def test_it_ends_when_no_job_comes(node):
    node.configure(spare_sandbox_seconds=0.5)
    wait_until(lambda: node.exec("true") and wait_for_any(node), "a spare")
    wait_until(lambda: not sandboxes(node), "the spare to end")
    assert node.json("status")["active_contexts"] == 1


def wait_for_any(node):
    """On a busy machine a short life can pass unseen."""
    try:
        return wait_until(lambda: sandboxes(node), seconds=1)
    except AssertionError:
        return None
