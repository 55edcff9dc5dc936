"""Jobs, file tools and mounts of one context share one view server, and each job answers for itself."""

import fcntl
import json
import os
import re
import select
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import gitkit
from harness import PATIENCE_SECONDS, is_alive, proc_read, wait_until
from jobs import hold, release
from storage import stacked, waits_for_fuse
from view_server import Refused

pytestmark = pytest.mark.threads
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can copy a mount into the host's tree")

WATCHER = """/usr/bin/python3 -c '
import ctypes, os
libc = ctypes.CDLL(None)
fd = libc.inotify_init()
libc.inotify_add_watch(fd, b"data", 0x88)  # IN_CLOSE_WRITE | IN_MOVED_TO
print("watching", flush=True)
print(os.read(fd, 4096)[16:].split(bytes(1))[0].decode(), open("data/w").read())'"""

INSERT = """import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
for line in sys.stdin:
    try:
        db.execute("insert into t values (1)")
        print(db.execute("select count(*) from t").fetchone()[0], flush=True)
    except sqlite3.Error as error:
        print(error, flush=True)
"""


@pytest.fixture(params=["local", "network"])
def any_node(request, node):
    """Once on a local disk, and once on a FUSE mount, which counts as network storage."""
    if request.param == "local":
        yield node
        return
    node.configure(single_node=True)
    with stacked(node, node.volume):
        yield node


def write(node, path, text):
    node.run("file", "write", "demo", path, input=text)


def edit(node, path, old, new, **options):
    return node.run("file", "edit", "demo", path, "--old", old, "--new", new, **options)


def start_watcher(node):
    write(node, "data/w", "old")
    client = node.start("cat data/w >/dev/null; " + WATCHER, bufsize=0)
    assert client.stdout.readline() == b"watching\n"
    return client


def test_jobs_file_tools_and_mounts_have_one_server(node):
    client = hold(node)
    write(node, "data/f", "text")
    homes = [node.mount(), node.mount("--read-only", name="other")]
    assert [(home / "data/f").read_text() for home in homes] == ["text", "text"]
    assert len(node.view_servers()) == 1
    release(client)


def test_a_running_job_hears_of_an_edit(any_node):
    client = start_watcher(any_node)
    edit(any_node, "data/w", "old", "new")
    assert release(client) == b"w new\n"


@as_root
@pytest.mark.parametrize("owner", [(), ("--owner", "1234:5678")], ids=["callers", "another"])
def test_a_running_job_hears_of_a_write_through_a_mount(any_node, owner):
    client = start_watcher(any_node)
    path = any_node.mount(*owner) / "data/w"
    path.write_text("new")
    assert release(client) == b"w new\n"
    assert (path.stat().st_uid, path.stat().st_gid) == ((1234, 5678) if owner else (0, 0))


def test_a_mount_with_a_connection_of_its_own_and_jobs_see_each_others_changes(node):
    node.env["WORKFS_VIEW_NO_IDMAP"] = "1"
    node.exec("echo one >data/f")
    home = node.mount("--owner", f"{os.getuid() or 1234}:{os.getgid()}")
    for turn in range(3):
        assert (home / "data/f").read_text() == "one\n" and not (home / f"data/{turn}").exists()
        (home / "data/f").write_text("two\n")
        assert node.exec(f"cat data/f; echo one >data/f; touch data/{turn}").stdout == "two\n"
        assert str(turn) in os.listdir(home / "data")


def test_a_shared_mount_sees_direct_changes_at_once_and_so_does_the_next_job(any_node):
    any_node.exec("echo 0 >data/f; ls data; cat data/f; ! test -e data/0")
    home, raw = any_node.mount() / "data", any_node.volume / "demo/data"
    for turn in range(3):
        assert sorted(os.listdir(home)) == sorted(os.listdir(raw)) and not (home / str(turn)).exists()
        (raw / str(turn)).touch()
        (raw / "f").write_text(f"{turn}\n")
        assert (home / "f").read_text() == f"{turn}\n" and (home / str(turn)).exists()
        (raw / "f").write_text("longer\n")
        assert any_node.exec("stat -c %s data/f; cat data/f").stdout == "7\nlonger\n"


def test_git_names_the_worktree_as_each_user_sees_it(node, tree):
    home = node.mount()
    assert str(home / "repos/app") in gitkit.git(node, home / "repos/app", "worktree", "list")
    assert str(tree) in node.exec("git -C repos/app worktree list").stdout


def test_git_does_not_name_a_mount_that_has_gone(node, tree):
    home, second = node.mount(), node.mount(name="second")
    node.run("unmount", second.parent)
    wait_until(lambda: str(home / "repos/app") in gitkit.git(node, home / "repos/app", "worktree", "list"),
               "git to name the mount that is left")


@pytest.mark.parametrize("has_link", [False, True], ids=["replaced", "in-place"])
def test_edits_lose_no_line_that_a_job_appends(any_node, has_link):
    write(any_node, "data/log", "v=0;\n")
    if has_link:
        any_node.exec("ln data/log data/link")
    script = "n=0; until [ -e data/stop ]; do echo line >>data/log; n=$((n + 1)); done; echo $n"
    client = any_node.start(script)
    wait_until(lambda: "line" in (any_node.volume / "demo/data/log").read_text(), "the job to start")
    for version in range(10):
        edit(any_node, "data/log", f"v={version};", f"v={version + 1};")
    write(any_node, "data/stop", "")
    count = int(release(client))
    # bindfs caches a size for each name of a file, and the view may have written by the other.
    home = any_node.volume / "demo/data"
    assert max(path.read_text() for path in home.glob("l*")) == "v=10;\n" + "line\n" * count


@pytest.mark.parametrize("writer, has_link", [("job", False), ("mount", False), ("direct", False),
                                              ("direct", True)])
def test_a_file_is_not_replaced_while_a_program_keeps_it_open_for_writing(node, writer, has_link):
    write(node, "data/log", "old\n")
    if has_link:
        node.exec("ln data/log data/link")
    if writer == "job":
        client = node.start("exec 3>>data/log; echo open; read -r _; echo late >&3", "--stdin",
                            stdin=subprocess.PIPE, bufsize=0)
    else:
        home = node.mount() if writer == "mount" else node.volume / "demo"
        client = node.spawn(["bash", "-c", "exec 3>>data/log; echo open; read -r _; echo late >&3"], cwd=home,
                            stdin=subprocess.PIPE, bufsize=0)
    assert client.stdout.readline() == b"open\n"
    write(node, "data/other", "")
    refusals = [edit(node, "data/log", "old", "new", status=1),
                node.run("file", "write", "demo", "data/log", input="", status=1),
                node.run("file", "move", "demo", "data/other", "data/log", "--overwrite", status=1)]
    assert all("has it open for writing" in refusal.stderr for refusal in refusals)
    release(client)
    edit(node, "data/log", "old", "new")
    assert (node.volume / "demo/data/log").read_text() == "new\nlate\n"


def test_an_edit_loses_nothing_that_a_mounts_user_on_another_node_writes(node):
    node.configure(single_node=True)
    with stacked(node, node.volume):
        write(node, "data/log", "v=0;\n")
        other = node.second()
        home = other.mount()
        with open(home / "data/log", "a"):
            assert "has it open for writing" in edit(node, "data/log", "v=0", "v=1", status=1).stderr
        script = "n=0; while read -t .01; (($? > 128)); do echo $n >>data/log && ((++n)); done; echo $n"
        client = other.spawn(["bash", "-c", script], cwd=home, stdin=subprocess.PIPE)
        for turn in range(10):
            edit(node, "data/log", f"v={turn};", f"v={turn + 1};")
        count = int(release(client))
        text = node.run("file", "read", "demo", "data/log").stdout
        assert text.split() == ["v=10;", *map(str, range(count))]
        other.stop()


REPLACER = """import os, pathlib, select
print(flush=True)
while not select.select([0], [], [], 0)[0]:
    pathlib.Path("new").write_text("text")
    os.rename("new", "log")"""


def test_a_file_that_is_replaced_again_and_again_can_be_read(node):
    write(node, "data/log", "text")
    client = node.spawn(["/usr/bin/python3", "-c", REPLACER], cwd=node.volume / "demo/data",
                        stdin=subprocess.PIPE)
    client.stdout.readline()
    for _ in range(20):
        assert node.run("file", "read", "demo", "data/log").stdout == "text"
    release(client)


def test_a_mounts_user_cannot_write_to_a_file_that_another_node_has_replaced(node, other):
    write(node, "data/log", "old\n")
    path = other.mount() / "data/log"
    with open(path) as reader, open(os.open(path.with_name("lock"), os.O_RDONLY | os.O_CREAT)):
        edit(node, "data/log", "old", "new")
        write(node, "data/lock", "")
        assert path.read_text() == "new\n"
        with pytest.raises(OSError, match="Stale"):
            open(f"/proc/self/fd/{reader.fileno()}", "a")


def test_an_undo_spares_a_file_that_a_mounts_user_on_another_node_has_open(node, other):
    write(node, "data/log", "old\n")
    edit(node, "data/log", "old", "new")
    with open(other.mount() / "data/log", "a"):
        assert "log is open for writing" in node.run("undo", "demo", status=1).stderr
    wait_until(lambda: node.run("undo", "demo", status=None).returncode == 0, "the file to be released")
    assert (node.volume / "demo/data/log").read_text() == "old\n"


def test_a_job_does_not_start_while_another_node_renames_an_edit(node):
    node.configure(lease_timeout_seconds=1)
    write(node, "data/log", "old\n")
    with open(node.volume / ".workfs/contexts/demo/files.lock") as file:
        fcntl.lockf(file, fcntl.LOCK_SH, 1, 1 << 60)
        assert "an edit of a file" in node.exec("echo early >>data/log", status=125).stderr
        assert node.jobs() == []
        client = node.start("cat data/log")
    assert release(client) == b"old\n"


def insert(process):
    process.stdin.write(b"\n")
    assert select.select([process.stdout], [], [], PATIENCE_SECONDS)[0]
    return process.stdout.readline().decode().strip()


def start_database(node):
    write(node, "scripts/insert.py", INSERT)
    db = sqlite3.connect(node.volume / "demo/data/db")
    db.executescript("pragma journal_mode = wal; create table t (a)")
    db.close()


def job_inserter(node):
    return node.start("/usr/bin/python3 scripts/insert.py data/db", "--stdin", "--parallel",
                      stdin=subprocess.PIPE, bufsize=0)


def host_inserter(node, home):
    return node.spawn(["/usr/bin/python3", "-c", INSERT, home / "data/db"], stdin=subprocess.PIPE, bufsize=0)


@as_root
def test_a_database_in_wal_mode_is_shared_by_jobs_and_a_mount(any_node):
    start_database(any_node)
    users = [job_inserter(any_node), job_inserter(any_node), host_inserter(any_node, any_node.mount())]
    assert [insert(user) for user in users * 3] == [str(count) for count in range(1, 10)]
    for user in users:
        release(user)


@pytest.mark.parametrize("way", ["direct", "second-connection", "another-node"])
def test_a_database_in_wal_mode_is_locked_against_another_cache(node, other, way):
    node.env["WORKFS_VIEW_NO_IDMAP"] = "1"
    start_database(node)
    owner = f"{os.getuid() or 1234}:{os.getgid()}"
    home = node.volume / "demo" if way == "direct" else \
        (node if way == "second-connection" else other).mount("--owner", owner)
    job, outsider = job_inserter(node), host_inserter(node, home)
    assert (insert(job), insert(outsider), insert(job)) == ("1", "database is locked", "2")
    release(job)
    job = job_inserter(node)
    assert (insert(outsider), insert(job), insert(outsider)) == ("3", "database is locked", "4")
    outsider.kill()
    assert wait_until(lambda: insert(job).replace("database is locked", ""), "the lock to be free") == "5"
    release(job)


def test_the_index_of_an_encrypted_database_is_held_against_another_cache(node):
    lock = "import fcntl, sys; file = open('data/db-shm', 'a+'); " \
        "fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 128)"
    client = node.start(f'/usr/bin/python3 -uc "{lock}; print(); sys.stdin.read()"', "--stdin",
                        stdin=subprocess.PIPE)
    assert client.stdout.readline() == b"\n"
    node.exec(f'/usr/bin/python3 -c "{lock}"', "--parallel")
    direct = node.spawn(["/usr/bin/python3", "-c", lock], cwd=node.volume / "demo")
    assert b"BlockingIOError" in direct.communicate()[1]
    release(client)


def changed(node, client):
    release(client)
    [receipt] = [node.show(job["id"]) for job in node.jobs() if job["command"] == client.args[-1]]
    return receipt["changes"]["created"], receipt["changes"]["overlapped"]


def test_each_parallel_job_lists_only_its_own_changes(node):
    first = hold(node, "--parallel", then="(setsid sh -c 'touch data/first; echo' &) | cat")
    second = hold(node, "--parallel", then="touch data/second")
    write(node, "data/by-tool", "")
    (node.mount() / "data/by-mount").touch()
    assert changed(node, first) == (["data/first"], True)
    assert changed(node, second) == (["data/second"], True)


def test_reading_beside_a_job_is_no_overlap(node):
    write(node, "data/f", "")
    client = hold(node, then="touch data/own")
    node.run("file", "read", "demo", "data/f")
    assert changed(node, client) == (["data/own"], False)


def set_denials(node, *rules):
    settings = {"permissions": {"allow": ["shell(*:*)"], "deny": rules}}
    (node.config / "settings.json").write_text(json.dumps(settings))


def test_each_parallel_job_keeps_the_rules_that_it_began_with(node):
    node.exec("mkdir data/d; echo text >data/d/f; ln -s target data/d/link")
    look = "cat data/d/f || echo no; ls data/d || echo no; readlink data/d/link || echo no"
    set_denials(node, "file(read:data/d/**)", "file(read:data/d)")
    strict = hold(node, "--parallel", then=look)
    set_denials(node)
    lax = hold(node, "--parallel", then=look)
    assert node.exec(look, "--parallel").stdout.split() == ["text", "f", "link", "target"]
    assert release(strict).split() == [b"no"] * 3
    set_denials(node, "file(read:data/d/**)", "file(read:data/d)")
    assert node.exec(look, "--parallel").stdout.split() == ["no"] * 3
    assert release(lax).split() == [b"text", b"f", b"link", b"target"]


def test_each_job_has_its_own_cap(view):
    shells = {name: view.spawn(["bash"], stdin=subprocess.PIPE, bufsize=1) for name in ("capped", "free")}
    for name, shell in shells.items():
        view.ask("begin", job=name, max_added_bytes=1000 if name == "capped" else 10 ** 9)
        view.ask("attach", job=name, pid=shell.pid)
    script = "for n in 1 2; do head -c 800 /dev/zero >{}$n; echo $?; done"
    outputs = [shells[name].communicate(script.format(name))[0].split() for name in ("free", "capped")]
    ends = [view.ask("end", job=name) for name in ("free", "capped")]
    assert outputs == [["0", "0"], ["0", "1"]]
    assert [(end["added_bytes"], "cap_refused" in end) for end in ends] == [(1600, False), (800, True)]


def test_a_write_error_is_that_of_the_job_that_wrote(launch):
    storage = launch(volume=launch().start(for_jobs=False).home).start(for_jobs=False)
    view = launch(volume=storage.home).start()
    view.ask("begin", job="writer", pid=os.getpid())
    view.ask("begin", job="idle")
    file = os.open(view.home / "f", os.O_WRONLY | os.O_CREAT)
    os.write(file, b"x")
    storage.close()
    assert view.ask("end", job="idle")["changes"]["created"] == []
    with pytest.raises(Refused, match="close the files that the job wrote"):
        view.ask("end", job="writer")
    with pytest.raises(OSError):
        os.close(file)


def count_lock_waits(pid):
    return sum(b"futex" in proc_read(task, "wchan") for task in os.listdir(f"/proc/{pid}/task"))


def test_a_write_that_was_failed_to_end_its_job_is_not_made_later(node, launch):
    view = launch(env={"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"})
    (view.raw / "slow").mkdir()
    with stacked(node, view.raw / "slow") as storage:
        server = view.start().process.pid
        script = "read -r _; exec 3>f; echo open; read -r _; while printf x >&3; do :; done"
        writer = view.spawn(["bash", "-c", script], stdin=subprocess.PIPE)
        view.ask("begin", job="others", pid=os.getpid())
        thread = view.ask("begin", job="writer", pid=writer.pid)["thread"]
        print(file=writer.stdin, flush=True)  # only now, so that the file is the job's
        assert writer.stdout.readline() == "open\n"
        view.sh("mkdir d; touch d/a; ls slow")
        waits = min(count_lock_waits(server) for _ in range(20))
        # A write waits for a rename, which waits for a request that hangs.
        mover = view.spawn(["bash", "-c", "cd d; echo; while mv a b && mv b a; do :; done"])
        mover.stdout.readline()
        storage.send_signal(signal.SIGSTOP)
        view.spawn(["cat", "slow/f"])
        wait_until(lambda: waits_for_fuse(server) and count_lock_waits(server) > waits, "a rename to wait")
        writer.stdin.close()
        wait_until(lambda: waits_for_fuse(writer.pid), "the write to wait")
        view.ask("abort", job="writer")
        writer.wait(PATIENCE_SECONDS)
        written = (view.raw / "f").read_text()
        mover.kill()
        storage.send_signal(signal.SIGCONT)
        wait_until(lambda: not os.path.exists(f"/proc/{server}/task/{thread}"), "the job to be over")
        assert view.sh("cat f") == written and view.close() == 0


def test_canceling_a_job_that_hangs_leaves_the_view_to_the_others(node):
    node.configure(straggler_grace_seconds=0)
    node.run("context", "create", "demo")
    with stacked(node, node.volume / "demo/data") as storage, ThreadPoolExecutor() as pool:
        stuck = hold(node, "--parallel", then="cat data/f")
        neighbour = hold(node, "--parallel", then="echo whole >output/f")
        [server] = node.view_servers()
        job = next(job["id"] for job in node.jobs() if "cat data" in job["command"])
        storage.send_signal(signal.SIGSTOP)
        stuck.stdin.write(b"\n")
        wait_until(lambda: waits_for_fuse(server), "the server to block")
        pool.submit(node.run, "job", "cancel", "demo", job, status=None)
        assert node.wait(job)["state"] in ("canceled", "uncertain") and is_alive(server)
        storage.send_signal(signal.SIGCONT)
        release(neighbour)
        assert node.exec("cat output/f").stdout == "whole\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a /proc that hides processes")
@pytest.mark.parametrize("env", [{}, {"WORKFS_VIEW_NO_PIDFD_INFO": "1"}], ids=["kernel", "old-kernel"])
def test_where_proc_hides_jobs_they_are_told_apart_or_their_changes_are_not_exact(launch, env):
    hide = 'mount -t proc -o hidepid=invisible,gid=4242 proc /proc && exec "$@"'
    view = launch(wrapper=["unshare", "--mount", "sh", "-c", hide, "sh"], env=env).start()
    shell = view.spawn(["bash"], stdin=subprocess.PIPE)
    view.ask("begin", job="idle")
    view.ask("begin", job="writer", pid=shell.pid)
    shell.communicate("(touch f; true); true")
    idle, writer = (view.ask("end", job=job) for job in ("idle", "writer"))
    if env or tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2]) < (6, 13):
        assert not writer["changes"]["exact"] and "touched" not in writer
    else:
        assert (idle["changes"]["created"], writer["changes"]["created"]) == ([], ["f"])
        assert writer["changes"]["exact"]


def test_an_edit_notices_a_direct_write_on_network_storage(slow_node):
    write(slow_node, "data/log", "old\n")
    slow_node.slow.hang("write", "*/.workfs-write-*")
    slow_node.slow.forget()
    client = slow_node.spawn([slow_node.program, *"file edit demo data/log --old old --new new".split()])
    slow_node.slow.wait_for("write", "*/.workfs-write-*")
    with open(slow_node.slow.disk / "demo/data/log", "a") as log:
        log.write("direct\n")
    slow_node.slow.heal()
    assert b"changed" in client.communicate()[1] and client.returncode == 1
    assert (slow_node.slow.disk / "demo/data/log").read_text() == "old\ndirect\n"
