"""Background jobs: their place among the others, their limits, their input and their output."""

import contextlib
import os
import sqlite3
import subprocess

import pytest

import httpkit
from harness import PATIENCE_SECONDS, descendants, proc_read, wait_until
from jobs import hold, release
from packkit import age


def background(node, script, *flags, context="demo"):
    return node.exec(script, "--background", *flags, context=context).stdout.strip()


def await_output(node, job, text):
    wait_until(lambda: text in node.run("job", "logs", "demo", job).stdout, text)


def test_it_takes_no_slot_and_no_turn(node):
    node.configure(max_running_jobs=1, max_timeout_seconds=20)
    first = background(node, "echo up; read -r x; echo $x >f")
    ordinary = hold(node)
    second = background(node, "echo up; sleep 600")
    await_output(node, second, "up")
    release(ordinary)
    assert [node.json("status")[key] for key in ("running_jobs", "background_jobs")] == [0, 2]
    node.run("job", "input", "demo", first, input="typed\n")
    receipt = node.wait(first)
    assert (receipt["background"], receipt["timeout_seconds"], receipt["history"]["undoable"]) == \
        (True, 8 * 3600, True)
    assert (node.volume / "demo/f").read_text() == "typed\n"
    node.run("undo", "demo", first)
    assert not (node.volume / "demo/f").exists()


def test_its_time_limit_is_its_own(node):
    node.configure(max_background_seconds=0.3)
    assert node.wait(background(node, "sleep 600"))["state"] == "timed_out"
    assert "max_background_seconds" in node.exec("true", "--background", "--timeout", "1", status=125).stderr
    assert "in the background" in node.exec("true", "--timeout", "301", status=125).stderr


def test_a_context_and_a_node_have_caps(node):
    node.configure(max_background_jobs_per_context=2, max_background_jobs=3)
    jobs = [background(node, "cat", "--key", key) for key in "ab"]
    assert "its limit of 2 background" in node.exec("cat", "--background", status=125).stderr
    assert background(node, "cat", "--key", "a") == jobs[0]
    background(node, "cat", context="other")
    assert "its limit of 3 background" in node.exec("cat", "--background", context="other", status=125).stderr
    node.run("job", "cancel", "demo", jobs[0])
    background(node, "cat")
    assert len(node.jobs()) == 3


def test_an_approved_one_stays_in_the_background_and_under_the_cap(node):
    node.configure(max_background_jobs_per_context=1)
    (node.config / "settings.json").write_text('{"permissions": {}}')
    one, two = (node.receipt("cat", "--background", status=126)["id"] for _ in range(2))
    node.run("job", "approve", "demo", one)
    assert "limit of 1" in node.run("job", "approve", "demo", two, status=1).stderr
    node.exec("true")
    node.run("job", "input", "demo", one, "--end", input="late")
    assert node.wait(one)["stdout"] == "late"
    node.run("job", "approve", "demo", two)


def test_a_cancel_gives_a_server_time_and_leaves_no_process(node):
    job = background(node, "trap 'sleep 0.6; echo saved >f; exit' TERM; setsid sleep 600 & echo up; wait")
    await_output(node, job, "up")
    assert node.json("job", "cancel", "demo", job)["state"] == "canceled"
    assert (node.volume / "demo/f").read_text() == "saved\n"
    assert not [pid for pid in descendants(node.pid()) if proc_read(pid, "comm") == b"sleep\n"]


def test_a_killed_straggler_gets_a_hint(node):
    assert "(workfs exec --background)" in node.exec("sleep 600 &").stderr
    assert "stay in the foreground" in node.wait(background(node, "sleep 600 &"))["hint"]
    assert node.receipt("true")["hint"] is None


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_any_bytes_go_in_as_fast_as_the_job_takes_them(node, is_elsewhere):
    job, data = background(node, "cat >f"), os.urandom(3 << 20)
    sender = node.second() if is_elsewhere else node
    sender.run("job", "input", "demo", job, input=data)
    assert sender.json("job", "input", "demo", job, "--end", input="end") == {"job": job}
    assert node.wait(job)["exit_code"] == 0
    assert (node.volume / "demo/f").read_bytes() == data + b"end"
    assert "is not running" in sender.run("job", "input", "demo", job, input="x", status=1).stderr


def test_input_that_nobody_takes_is_an_error(node):
    closed = background(node, "exec <&-; echo up; sleep 600")
    await_output(node, closed, "up")
    assert "has ended" in node.run("job", "input", "demo", closed, input="x", status=1).stderr
    assert "takes no input" in \
        node.run("job", "input", "demo", node.detach("sleep 600"), input="x", status=1).stderr
    assert "has no job" in node.run("job", "input", "demo", "nothing", input="x", status=1).stderr


def test_attaching_without_a_terminal(node):
    job = background(node, "echo old; read -r x; echo $x >&2; exit 4")
    await_output(node, job, "old")
    done = node.run("job", "attach", "demo", job, input="new\n", status=4)
    assert (done.stdout, done.stderr) == ("old\n", "new\n")
    assert node.run("job", "attach", "demo", job, status=4).stdout == "old\n"


def test_output_is_read_by_offset_and_stays_bounded(node):
    node.configure(output_limit_bytes=1000)
    job = background(node, "echo 0123456789; echo abcdef >&2; read -r _; seq 1000000; echo end; cat")
    await_output(node, job, "789")
    done = node.run("job", "logs", "demo", job, "--offset", "7", "--stderr-offset", "4")
    assert (done.stdout, done.stderr) == ("789\n", "ef\n")
    node.run("job", "input", "demo", job, input="\n")
    await_output(node, job, "end")
    receipt = node.show(job)
    assert len(receipt["stdout"]) == 1000
    assert node.run("job", "logs", "demo", job, "--offset", str(receipt["stdout_bytes"] - 4)).stdout == \
        "end\n"


def test_reading_by_offset_ends_though_the_job_never_pauses(node):
    job = background(node, "yes")
    await_output(node, job, "y")
    reader = node.popen("job", "logs", "demo", job, "--offset", "0", stderr=subprocess.DEVNULL)
    for _ in range(2000):
        if not reader.stdout.read(1 << 16):
            break
    assert reader.wait(PATIENCE_SECONDS) == 0


def test_http_never_divides_a_character(node):
    web = httpkit.serve(node)
    job = background(node, r"printf 'a\342\202'; read -r x; printf '\254'; cat")

    def read(offset, seconds):
        answer = web.request("GET", f"/v1/contexts/demo/jobs/{job}/output?stdout_offset={offset}"
                             f"&timeout_seconds={seconds}").json
        return answer["stdout"], answer["stdout_offset"]

    wait_until(lambda: read(0, 20) == ("a", 1))
    assert read(1, 0) == ("", 1)
    node.run("job", "input", "demo", job, input="\n")
    assert read(1, 20) == ("€", 4)


@pytest.mark.parametrize("command", ["input", "attach"])
def test_a_stop_waits_for_no_idle_client(node, command):
    job = background(node, "read -r x; head -c 2000000 /dev/zero; echo end; sleep 600")
    client = node.popen("job", command, "demo", job, stdin=subprocess.PIPE, bufsize=0)
    client.stdin.write(b"\n")
    await_output(node, job, "end")
    node.run("stop")
    assert node.show(job)["reason"] == "the daemon was stopped"


def test_an_idle_daemon_stays_for_it(node):
    node.configure(daemon_idle_seconds=0.05, context_idle_seconds=0.05)
    job = background(node, "sleep 0.5; touch f")
    wait_until((node.volume / "demo/f").exists)
    assert node.wait(job)["state"] == "completed"


def test_other_steps_are_undone_beside_it(node):
    job = background(node, "echo server >f; echo up; read -r x; echo server >>g; echo again; cat")
    await_output(node, job, "up")
    shared = node.receipt("echo job >g")["id"]
    node.exec("echo job >f")
    node.run("undo", "demo")
    assert (node.volume / "demo/f").read_text() == "server\n"
    node.run("job", "input", "demo", job, input="\n")
    await_output(node, job, "again")
    assert f"changed by step {job}" in node.run("undo", "demo", shared, status=1).stderr
    assert "still running" in node.run("undo", "demo", job, status=1).stderr


def start_appender(node, name):
    """Returns its job, and a function that has it append a line through the descriptor that it keeps."""
    def say(line):
        node.run("job", "input", "demo", job, input=f"{line}\n")
        await_output(node, job, f"wrote {line}")

    job = background(node, f"exec 3>>{name}; echo open; while read -r x; do echo $x >&3; echo wrote $x; done")
    await_output(node, job, "open")
    return job, say


@pytest.mark.parametrize("script", ["rm -r d", "sed -i s/1/x/ d/log"])
@pytest.mark.parametrize("writer", ["goes on", "has ended"])
def test_a_removed_file_comes_back_with_what_was_written_to_it_since(node, script, writer):
    node.exec("mkdir d")
    job, say = start_appender(node, "d/log")
    say(1)
    step = node.receipt(script)["id"]
    say(2)
    if writer == "has ended":
        say(3)
        node.run("job", "cancel", "demo", job)
    assert f"What step {job}" in node.json("undo", "demo", step)["history"]["note"]
    if writer == "goes on":
        say(3)
    assert node.exec("cat d/log").stdout == (node.volume / "demo/d/log").read_text() == "1\n2\n3\n"


@pytest.mark.parametrize("first, script", [("", "echo old >log"), ("touch log", "echo old >>log"),
                                           ("touch a", "echo old >>a; mv a log")])
def test_an_undo_leaves_a_file_that_is_open_for_writing(node, first, script):
    node.exec(first or "true")
    node.exec(script)
    job, say = start_appender(node, "log")
    assert "log is open for writing" in node.run("undo", "demo", status=1).stderr
    say("new")
    assert (node.volume / "demo/log").read_text() == "old\nnew\n"


def test_a_file_that_was_changed_and_removed_is_not_cut_back_under_its_writer(node):
    job, say = start_appender(node, "log")
    step = node.receipt("echo other >>log; rm log")["id"]
    say(1)
    assert f"step {job} is still running" in node.run("undo", "demo", step, status=1).stderr


def saved_pieces(node):
    """From a copy, since the daemon has the database locked."""
    folder = node.site.folder("copy")
    subprocess.run(f"rm -f {folder}/*; cp {node.volume}/.workfs/contexts/demo/receipts.db* {folder}",
                   shell=True)
    with contextlib.closing(sqlite3.connect(folder / "receipts.db")) as database:
        with contextlib.suppress(sqlite3.DatabaseError):
            return b"".join(data for data, in
                            database.execute("SELECT data FROM pieces ORDER BY stream, start"))
    return b""


def test_output_survives_a_crash(node):
    node.configure(output_limit_bytes=1000)
    job = background(node,
                     "echo first; echo error >&2; for i in 1 2; do seq 9999; echo end$i; read -r _; done")
    wait_until(lambda: b"end1" in saved_pieces(node))
    node.run("job", "input", "demo", job, input="\n")
    wait_until(lambda: b"end2" in saved_pieces(node))
    assert len(saved_pieces(node)) == 1006
    before = node.show(job)
    node.kill()
    after = node.second().show(job)
    assert after["state"] == "uncertain"
    for key in "stdout", "stderr", "stdout_bytes", "stdout_gap":
        assert after[key] == before[key]
    assert saved_pieces(node) == b""


def test_output_that_an_older_version_left_behind_goes(node):
    node.exec("true")
    node.run("stop")
    path = node.volume / ".workfs/contexts/demo/receipts.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("CREATE TABLE pieces (job, stream, start, data);"
                               "INSERT INTO pieces VALUES ('settled', 0, 0, x'61')")
    assert saved_pieces(node) == b"a"
    node.wait(background(node, "true"))
    assert saved_pieces(node) == b""


def test_its_node_stays_the_home(node, tmp_path):
    node.configure(context_idle_seconds=0.1)
    job, other = background(node, "cat"), node.second()
    subprocess.run("git init -q; git -c user.name=a -c user.email=a@a.example commit -q --allow-empty -m a",
                   shell=True, cwd=tmp_path, check=True)
    other.run("repo", "add", "api", tmp_path)
    other.run("worktree", "add", "demo", "api")
    assert f"in use by job {job}" in other.run("context", "recover", "demo", status=1).stderr
    assert f"in use by job {job}" in other.run("context", "delete", "demo", status=1).stderr
    assert other.receipt("test -e repos/api/.git")["node"] == node.show(job)["node"]
    assert node.show(job)["state"] == "working"


def test_it_keeps_its_context_from_expiring(node):
    job, metadata = background(node, "echo up; cat"), node.volume / "demo/.context.json"
    await_output(node, job, "up")
    age(node, days=1000)
    node.second().run("gc", status=None)
    node.run("gc", status=None)
    assert metadata.exists() and node.show(job)["state"] == "working"


def test_a_folder_and_variables(node):
    node.exec("mkdir \"it's\"")
    flags = "--cwd", "it's", "--env", "A=$x 'y'"
    expected = f"{node.volume}/demo/it's\n$x 'y'\n"
    assert node.exec('pwd; echo "$A"', *flags).stdout == expected
    assert node.run("exec", "demo", *flags, "--", "printenv", "PWD", "A").stdout == expected
    assert "missing" in node.exec("touch ran", "--cwd", "missing", status=1).stderr
    assert not (node.volume / "demo/ran").exists()
    (node.config / "settings.json").write_text(
        '{"permissions": {"allow": ["shell(ls:*)"], "deny": ["shell(rm:*)"]}}')
    node.run("exec", "demo", *flags, "--", "ls")
    assert node.json("exec", "demo", *flags, "--", "rm", "x", status=126)["state"] == "rejected"
    assert node.json("exec", "demo", "--env", "PATH=.", "--", "ls", status=126)["state"] == "input_required"


@pytest.mark.parametrize("flags, message", [
    (["--background", "--stateless"], "--stateless excludes"),
    (["--tty", "--stateless"], "--stateless excludes"),
    (["--background", "--stdin"], "workfs job input"), (["--env", "1=x"], "starts with no digit"),
    (["--key", "k", "--background"], "another choice of background")])
def test_refusals(node, flags, message):
    node.exec("true", "--key", "k")
    done = node.exec("true", *flags, status=None)
    assert done.returncode in (2, 125) and message in done.stderr
