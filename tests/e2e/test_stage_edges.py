"""Writing behind where it meets open files, other jobs, direct writers, git directories and crashes."""

import errno
import json
import os
import subprocess

import pytest

import slowkit
from harness import PATIENCE_SECONDS, wait_until
from stagekit import Job, assert_sent
from undokit import assert_same, paused, picture, undo

# Keeps a file open in three ways while an extended attribute or a lock makes the view settle its tree.
HOLDER = """
import fcntl, mmap, os
os.makedirs("data/new/sub")
fd = os.open("data/new/sub/file", os.O_RDWR | os.O_CREAT, 0o444)
os.write(fd, b"." * 8192)
reader, mapped, number = open("data/new/sub/file", "rb", 0), mmap.mmap(fd, 8192), os.fstat(fd).st_ino
with open("data/new/gone", "w") as file:
    file.write("gone")
gone = open("data/new/gone")
os.unlink("data/new/gone")
mapped[:1] = b"a"
with open("data/new/lock", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
mapped[4096:4097] = b"b"
os.write(fd, b"c")
mapped.flush()
os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
print(reader.read().replace(b".", b"").decode(), gone.read(), os.stat("data/new/sub/file").st_ino == number)
"""


def resume(client, status=0):
    out, err = client.communicate(b"\n", PATIENCE_SECONDS)
    assert client.returncode == status, err
    return out.decode()


def usage(node):
    return json.loads((node.disk / "demo/.context.json").read_text())["disk_usage_bytes"]


def arrived(path, text):
    wait_until(lambda: path.exists() and path.read_text() == text, f"{path} to arrive")


@pytest.mark.threads
def test_open_and_mapped_files_outlast_the_settling(stacked_node):
    done = stacked_node.run("exec", "demo", "--", "/usr/bin/python3", "-Sc", HOLDER)
    assert done.stdout == "abc gone True\n"
    assert (stacked_node.disk / "demo/data/new/sub/file").read_bytes().replace(b".", b"") == b"abc"


@pytest.mark.threads
def test_a_parallel_job_reads_and_changes_a_staged_tree(stacked_node):
    node = stacked_node
    other = paused(node, "true", "cd data/new && cat sub/a && echo other >>sub/a && mv sub moved")
    maker = paused(node, "mkdir -p data/new/sub && exec 3>>data/new/sub/a && echo maker >&3",
                   "echo again >&3")
    assert resume(other) == "maker\n"
    resume(maker)
    assert (node.disk / "demo/data/new/moved/a").read_text() == "maker\nother\nagain\n"


def test_the_next_job_sees_what_a_direct_writer_did_in_a_staged_tree(stacked_node):
    node, raw = stacked_node, stacked_node.disk / "demo/data/new/sub"
    job = paused(node, "mkdir -p data/new/sub && cd data/new/sub && echo job | tee changed removed >replaced "
                       "&& ! test -e added && cat * >/dev/null", "true")
    for name in "changed", "removed", "replaced":
        arrived(raw / name, "job\n")
    (raw / "changed").write_text("one\n")
    (raw / "removed").unlink()
    (raw / "draft").write_text("two\n")
    (raw / "draft").replace(raw / "replaced")
    (raw / "added").write_text("three\n")
    resume(job)
    assert node.exec("cd data/new/sub && grep . *").stdout == "added:three\nchanged:one\nreplaced:two\n"


@pytest.mark.parametrize("script", [
    "mkdir -p hooks && echo job >hooks/pre-commit",
    "echo job >config.worktree",
    "echo job >draft && sync draft && mv draft config.worktree",
    "echo job >../draft && sync ../draft && ln ../draft config.worktree",
])
def test_a_job_puts_nothing_that_git_runs_into_a_direct_writers_repository(slow_node, script):
    node, git_dir = slow_node, slow_node.slow.disk / "demo/data/new/.git"
    job = paused(node, "mkdir data/new", f"mkdir -p data/new/.git && cd data/new/.git && {script}")
    subprocess.run(["git", "init", "-q", node.volume / "demo/data/new"], check=True)
    _, err = job.communicate(b"\n", PATIENCE_SECONDS)
    if not node.jobs()[0]["unsent"]:
        assert job.returncode == 0, err
        assert node.exec("cat data/new/.git/config.worktree").stdout == "job\n"
    assert not (git_dir / "hooks/pre-commit").exists() and not (git_dir / "config.worktree").exists()


def test_a_staged_folder_that_becomes_a_git_directory_is_split(slow_node):
    slow_node.exec("mkdir -p data/new/hooks && cd data/new && echo job >hooks/pre-commit && sync hooks/* && "
                   "echo '[core] fsmonitor = job' >config && mkdir refs objects && grep job config hooks/*")
    raw = slow_node.slow.disk / "demo/data/new"
    assert not (raw / "hooks/pre-commit").exists() and "job" not in (raw / "config").read_text()


def test_a_folder_is_closed_only_after_what_it_holds_has_arrived(slow_node):
    """A server that squashes root would refuse that afterwards."""
    slow_node.exec("mkdir -p data/new/shut/sub && touch data/new/shut/sub/a && chmod 0 data/new/shut")
    requests = slow_node.slow.requests("create mkdir utimens chmod", "/demo/data/new/shut*")
    assert requests[-1] == ("chmod", "/demo/data/new/shut")


def test_an_ordinary_users_daemon_sends_what_it_may_not_change(user_node):
    node = slowkit.attach(user_node)
    receipt = node.receipt("mkdir -p data/new/a/b && cd data/new && exec 3>a/b/file && chmod 444 a/b/file && "
                           "echo one >&3 && sync a/b/file && echo two >&3 && chmod 555 a/b a . && "
                           "mkdir ../more && cd ../more && echo three >blind && chmod 200 blind")
    assert (receipt["state"], receipt["exit_code"]) == ("completed", 0) and receipt["send_ms"] is not None
    raw = node.slow.disk / "demo/data"
    assert (raw / "new/a/b/file").read_text() == "one\ntwo\n"
    assert [os.stat(raw / path).st_mode & 0o777 for path in ("new", "new/a/b", "new/a/b/file", "more/blind")
            ] == [0o555, 0o555, 0o444, 0o200]
    assert not list(node.root.glob("*/**/stage/*/*"))


@pytest.mark.parametrize("operation", ["link", "unlink", "rmdir"])
def test_undo_after_a_crash_in_a_run_of_removals(slow_node, operation):
    node, raw = slow_node, slow_node.slow.disk / "demo/data"
    node.exec("mkdir -p data/old/{a,b,c}; for f in data/old/{a,b,c}/{1..9}; do echo $f >$f; done")
    before = picture(raw)
    node.slow.hang(operation, "/demo/data/old/[bc]*")
    client = node.start("rm data/old/a/*; rm -r data/old")
    node.slow.wait_for(operation, "/demo/data/old/[bc]*")
    for pid in node.view_servers():
        os.kill(pid, 9)
    node.slow.heal()
    client.communicate(timeout=PATIENCE_SECONDS)
    node.slow.remount()
    undo(node)
    assert_same(picture(raw), before)


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_stale_handle_fails_a_removal_unless_the_name_is_gone(slow_node, is_gone):
    node = slow_node
    node.configure(history=False)
    node.exec("mkdir data/old; touch data/old/{1..6}")
    node.slow.hang("unlink", "/demo/data/old/6")
    job = node.detach("rm data/old/{1..6}")
    node.slow.wait_for("unlink", "/demo/data/old/6")
    if is_gone:
        (node.slow.disk / "demo/data/old/6").unlink()
    node.slow.fail("unlink", "/demo/data/old/6", errno.ESTALE)
    assert node.wait(job)["state"] == ("completed" if is_gone else "uncertain")


def test_the_usage_is_exact_after_staged_changes_and_removals(stacked_node):
    node = stacked_node
    node.exec("true")
    empty = usage(node)
    node.exec("mkdir data/old; for f in data/old/{1..20}; do echo $f >$f; done")
    node.exec("mkdir -p data/new/sub && cd data/new && seq 5000 | tee a b c >sub/d && ln a e && "
              "sync b c && mv b c && truncate -s 100 a && rm sub/d && exec 3>>open && "
              "seq 100 >&3 && rm -r ../old && flock a true && seq 100 >&3")
    files = {os.stat(path).st_ino: os.stat(path).st_size for path in (node.disk / "demo/data").rglob("*")
             if path.is_file()}
    assert usage(node) - empty == sum(files.values())
    node.exec("rm -r data/new")
    assert usage(node) == empty


@pytest.mark.parametrize("name, script, expected", [
    ("old", "sed -i s/1/one/ old", "one\ndirect\n"), ("old", "echo 2 >>old", "1\ndirect\n2\n"),
    ("lock", "flock lock true", "direct\n")])
def test_after_a_pause_a_job_sees_a_direct_writers_change(stacked_node, name, script, expected):
    job = Job(stacked_node)
    job("mkdir data/new && cd data/new && echo 1 >old && sync old")
    with open(path := stacked_node.disk / "demo/data/new" / name, "a") as file:
        file.write("direct\n")
    job(f"sleep 0.5; {script}")
    assert_sent(job.end())
    assert path.read_text() == expected


def test_settling_changes_nothing_that_tar_looks_at(slow_node):
    look = "find new -exec stat --cached=never -c '%n %i %z %y' {} + | sort"
    job = Job(slow_node)
    job("cd data && mkdir -p new/sub && echo 1 | tee new/{a,b,sub/c}")
    job("mv new/b new/moved && ln -s a new/link")
    assert job(look) == job(f"flock new/a true; {look}")
    before = job("stat --cached=never -c %z new/a")
    assert job("chmod 600 new/a; stat --cached=never -c %z new/a") != before
    job("git init -q r && cp -a r copy && tar cf copy.tar copy")
    job("git clone -q r clone && tar cf clone.tar clone")
    assert_sent(job.end())
