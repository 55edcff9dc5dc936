"""The command line with a real daemon: arguments, places, streams and what it prints."""

import contextlib
import json
import os
import random
import re
import signal
import stat

import pytest

from harness import PATIENCE_SECONDS, SOURCE, descendants, proc_read, wait_until

DEFAULT_PLACES = {"WORKFS_VOLUME": None, "WORKFS_CONFIG": None}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount, and act as two users")


def test_help_and_the_manual_cover_every_command(node):
    listing = node.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    manual = (SOURCE / "docs/reference/commands.md").read_text()
    names = re.findall(r"^  ([a-z]+(?: [a-z]+)?)", listing, re.M)
    assert {"exec", "job wait", "context recover", "stop"} < set(names)
    for name in names:
        text = node.run(*name.split(), "--help").stdout
        examples = text.split("Examples:\n")[1].splitlines()
        assert examples and all(line.startswith(f"  workfs {name}") for line in examples)
        assert f"`{name}" in manual
        assert all(option in manual for option in re.findall(r"^  (-\S+)", text, re.M))
    assert re.fullmatch(r"workfs \d+\.\d+\.\d+\n", node.run("--version").stdout)
    assert not node.runtime.exists()


@pytest.mark.parametrize("args, status", [
    ([], 2), (["frob"], 2), (["job", "list"], 2), (["exec", "demo"], 125), (["--frob", "exec", "demo"], 125),
    (["job", "wait", "demo"], 125),
])
def test_usage_errors_start_nothing(node, args, status):
    done = node.run(*args, "--json", status=status)
    error = json.loads(done.stdout)["error"]
    assert done.stderr == f"workfs: {error['message']} ({error['remedy']})\n" and error["errno"] == 22
    assert not node.runtime.exists()


def test_status_and_stop_create_nothing(node):
    before = set(node.root.rglob("*"))
    assert "no daemon" in node.run("status", status=1, env=DEFAULT_PLACES).stderr
    assert "no daemon" in node.run("stop", env=DEFAULT_PLACES).stdout
    assert node.json("stop") == {"stopped": False}
    assert set(node.root.rglob("*")) == before


@pytest.mark.parametrize("xdg", [True, False], ids=["xdg", "home"])
def test_default_volume_and_config(node, xdg):
    base, home = node.root / "xdg", node.root / "home"
    env = {**DEFAULT_PLACES, "XDG_DATA_HOME": f"{base}/d" if xdg else "relative",
           "XDG_CONFIG_HOME": f"{base}/c" if xdg else ""}
    node.run("context", "create", "demo", env=env)
    status = node.json("status", env=env)
    node.run("stop", env=env)
    data, config = (base / "d", base / "c") if xdg else (home / ".local/share", home / ".config")
    assert (status["volume"], status["config"]) == (f"{data}/workfs/volume", f"{config}/workfs")
    assert (data / "workfs/volume/demo").is_dir() and not config.exists()
    assert stat.S_IMODE(node.runtime.stat().st_mode) == 0o700


def test_a_volume_has_one_name(node):
    (node.root / "link").symlink_to("volume")
    node.run("--volume", "link/", "context", "create", "demo", env={"WORKFS_VOLUME": "elsewhere"})
    assert node.json("status", "--volume=./volume")["volume"] == str(node.volume)


@pytest.mark.parametrize("option, name, message", [
    ("--config", "missing", "No such file"), ("--config", "file", "Not a directory"),
    ("--volume", "file", "Not a directory"),
])
def test_a_bad_place_is_named(node, option, name, message):
    (node.root / "file").touch()
    error = node.run("context", "list", option, name, status=1).stderr
    assert name in error and message in error and option in error


@needs_root
@pytest.mark.parametrize("uid, setup, parent", [
    (0, "", "/run/workfs"),
    (0, "mount -o remount,ro /run", "/tmp/workfs-0"),
    (1, "install -d -o 1 /run/user/1", "/run/user/1/workfs"),
    (1, "install -d -o 2 /run/user/1", "/tmp/workfs-1"),
])
def test_default_runtime_folder(user_node, uid, setup, parent):
    volume = user_node.site.folder("other")
    user_node.site.user = None
    os.chown(volume, uid, uid)
    script = f"""set -e; mount -t tmpfs -o mode=755 none /run; mount -t tmpfs none /tmp; {setup}
        workfs() {{ setpriv --reuid {uid} --regid {uid} --clear-groups {user_node.program} "$@"; }}
        trap 'workfs stop >&2' EXIT
        XDG_RUNTIME_DIR=/a TMPDIR=/b workfs context list; workfs status --json"""
    client = user_node.spawn(["unshare", "-m", "sh", "-c", script],
                             env={"WORKFS_RUNTIME_DIR": None, "WORKFS_VOLUME": str(volume)})
    out, err = client.communicate(timeout=PATIENCE_SECONDS)
    assert client.returncode == 0, err
    assert re.fullmatch(parent + "/[0-9a-f]{16}", json.loads(out)["runtime"])


@needs_root
def test_root_may_use_but_not_start_the_daemon_of_another_user(user_node):
    as_root = {"user": 0, "group": 0}
    user_node.run("context", "create", "demo")
    assert "demo" in user_node.run("context", "list", **as_root).stdout
    assert "belongs to user 1" in user_node.run("status", status=1, user=2).stderr
    user_node.stop()
    assert "who alone may start" in user_node.run("context", "list", status=1, **as_root).stderr


def test_no_daemon_starts_where_others_can_write(node):
    node.runtime.mkdir()
    node.runtime.chmod(0o777)
    assert "others can write" in node.exec("true", status=125).stderr
    assert not list(node.runtime.iterdir())


def test_a_runtime_path_longer_than_a_socket_address(node):
    node.runtime = node.root / ("r" * 200)
    node.env["WORKFS_RUNTIME_DIR"] = str(node.runtime)
    assert node.exec("echo hi").stdout == "hi\n"


def test_racing_clients_share_one_daemon(node):
    clients = [node.popen("exec", f"c{number}", "--json", "-c", "true") for number in range(12)]
    receipts = [json.loads(client.communicate(timeout=PATIENCE_SECONDS)[0]) for client in clients]
    assert [receipt.get("exit_code") for receipt in receipts] == [0] * 12, receipts
    assert len({receipt["node"] for receipt in receipts}) == 1


def test_serve_is_the_daemon(node):
    server = node.popen("serve")
    assert wait_until(node.pid) == server.pid
    assert re.search(rf"^pid +{server.pid}$", node.run("status").stdout, re.M)
    node.stop()
    assert server.wait(PATIENCE_SECONDS) == 0


def test_bytes_pass_unchanged(node):
    data = random.Random(1).randbytes(3000000)
    done = node.exec("tee /dev/stderr", "--stdin", input=data, text=False)
    assert done.stdout == data and done.stderr == data
    assert node.run("exec", "demo", "--", "printf", "%s|", b"\xff", "", text=False).stdout == b"\xff||"


def test_exit_statuses(node):
    assert node.exec("exit 7", status=7).stderr == ""
    assert node.receipt("exit 7", status=7)["exit_code"] == 7
    assert node.exec("kill -9 $$", status=137).stdout == ""
    late = node.exec("sleep 60", "--timeout=0.05", status=124)
    assert re.fullmatch(r"workfs: job \w+ timed out after 0.05 s\n", late.stderr)
    assert "../x" in node.receipt("true", context="../x", status=125)["error"]["message"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels(node, number):
    client = node.start("echo up; sleep 60", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert client.stdout.readline() == b"up\n"
    client.send_signal(number)
    assert client.wait(PATIENCE_SECONDS) == 130 and b"canceled" in client.stderr.read()
    assert node.jobs()[0]["state"] == "canceled"


def test_a_reader_that_leaves_cancels_quietly(node):
    client = node.start("yes")
    assert client.stdout.readline() == b"y\n"
    client.stdout.close()
    assert client.wait(PATIENCE_SECONDS) == 130 and client.stderr.read() == b""
    assert node.jobs()[0]["state"] == "canceled"


def test_closed_standard_streams(node):
    client = node.start("cat; echo a; echo b >&2; exit 3", "--stdin", preexec_fn=lambda: os.closerange(0, 3))
    assert client.wait(PATIENCE_SECONDS) == 3
    assert [(job["stdout"], job["stderr"]) for job in node.jobs()] == [("a\n", "b\n")]


def test_a_detached_job_is_followed(node):
    job = node.exec("echo a; echo b >&2; exit 3", "--detach").stdout.strip()
    summary = node.run("job", "wait", "demo", job, status=3).stdout
    assert summary == f"job {job} completed with exit status 3\n"
    logs = node.run("job", "logs", "demo", job)
    assert (logs.stdout, logs.stderr) == ("a\n", "b\n")
    assert node.json("job", "logs", "demo", job) == node.show(job)
    assert re.search(r"^exit_code +3$", node.run("job", "show", "demo", job).stdout, re.M)
    assert re.search(rf"^{job}  completed +3 +\S+Z  echo a;", node.run("job", "list", "demo").stdout, re.M)
    job = node.detach("sleep 60")
    assert node.run("job", "cancel", "demo", job).stdout == f"job {job} canceled\n"
    node.run("job", "wait", "demo", job, status=130)


def test_a_replay_says_what_it_lacks(node):
    first, again = (node.exec("head -c 20000000 /dev/zero", "--key", "k", text=False) for _ in range(2))
    assert (len(first.stdout), first.stderr) == (20000000, b"")
    assert f"lacks {20000000 - len(again.stdout)} bytes".encode() in again.stderr


def test_users_text_cannot_drive_the_terminal(node):
    nasty = "\x1b[2J\x9b\u202e"
    job = node.receipt(f": '{nasty}'", "--key", "\u202e")["id"]
    path = node.volume / "demo/.context.json"
    fields = {**json.loads(path.read_text()), "created_at": nasty, nasty: {nasty: [nasty]}}
    path.write_text(json.dumps(fields))
    for args in [("job", "list", "demo"), ("job", "show", "demo", job), ("context", "list"),
                 ("context", "show", "demo"), ("context", "show", nasty), (nasty,)]:
        done = node.run(*args, status=None)
        text = done.stdout + done.stderr
        assert text and not set(text) & set("\x1b\x9b\u202e"), args


def test_context_commands(node):
    assert node.json("context", "list") == []
    assert node.json("context", "create", "demo", "--ttl-days", "3")["ttl_days"] == 3
    assert re.search(r"^ttl_days +9$", node.run("context", "set", "demo", "--ttl-days=9").stdout, re.M)
    assert re.fullmatch(r"CONTEXT .* TTL DAYS  BYTES  QUOTA\ndemo .* 9 +\d+ +10737418240\n",
                        node.run("context", "list").stdout)
    assert node.jobs() == []
    assert "no uncertain job" in node.run("context", "recover", "demo").stdout
    assert node.run("context", "delete", "demo").stdout == "deleted context demo\n"
    assert node.json("context", "show", "demo", status=1)["error"]["errno"] == 2


def test_a_mount_is_named_by_any_path(node):
    folder = node.site.folder("view")
    (node.root / "link").symlink_to("view")
    node.run("context", "create", "demo")
    assert node.run("mount", "demo", "link", "--read-only").stdout == \
        f"context demo is at {folder}/demo, read-only\n"
    assert str(folder) in node.run("status").stdout and node.mounts() == [folder]
    assert node.run("unmount", "./view/").stdout == f"unmounted {folder}\n"
    assert node.mounts() == []


def test_unmount_asks_nothing_of_a_hung_mount(node):
    node.run("context", "create", "demo")
    folder = node.mount().parent
    view, = (pid for pid in descendants(node.pid()) if proc_read(pid, "comm") == b"workfs-view\n")
    os.kill(view, signal.SIGSTOP)
    try:
        client = node.popen("unmount", f"{folder}/")
        wait_until(lambda: not node.mounts(), "the mount to go")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(view, signal.SIGCONT)
    assert client.wait(PATIENCE_SECONDS) == 0
