"""The view server alone, on real mounts."""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import threading

import pytest

import harness
import isolation
from view_server import CONTEXT_FILE, Refused, ViewServer

FEW_DESCRIPTORS = ["prlimit", "--nofile=1024:1024"]
NO_EXPIRE = {"WORKFS_VIEW_NO_EXPIRE": "1"}


@pytest.fixture(params=["root", "user"])
def any_view(request, launch):
    """Once served by whoever runs the tests, and once by an ordinary user."""
    if request.param == "root":
        return launch(wrapper=FEW_DESCRIPTORS).start()
    return launch(on=request.getfixturevalue("user_node"), wrapper=FEW_DESCRIPTORS).start()


def over(launch, lower, **fields):
    """A view whose volume is another view, and so counts as network storage."""
    return launch(volume=lower.home).start(**fields)


def run_file_cases(view):
    for title, script, expected in harness.read_cases("files.cases"):
        assert view.job(script)[0] == expected.strip(), title


def test_file_cases(any_view):
    run_file_cases(any_view)


def test_file_cases_on_a_mount_of_network_storage(launch):
    run_file_cases(over(launch, launch().start(for_jobs=False), for_jobs=False))


OPERATIONS = """
def show(*values): print(*values, end=";")
d = os.open("f", os.O_RDWR | os.O_CREAT, 0o6777); os.write(d, b"abc"); os.fchmod(d, 0o6751)
show(oct(os.stat("f").st_mode), os.stat("f").st_uid == os.getuid())
show(why(os.chown, "f", os.getuid(), os.getgid()), why(os.chown, "f", 7, -1))
os.symlink("f", "l"); os.utime("l", ns=(1, 2_000_000_003), follow_symlinks=False)
os.link("l", "l2", follow_symlinks=False)
show(os.readlink("l2"), os.lstat("l").st_mtime_ns, os.stat("f").st_mtime > 3)
os.mkfifo("p"); os.chmod("p", 0o600); socket.socket(socket.AF_UNIX).bind("s")
show(stat.S_ISFIFO(os.stat("p").st_mode), stat.S_ISSOCK(os.stat("s").st_mode))
os.setxattr("f", "user.a", b"1"); os.setxattr("f", "user.b", b""); os.removexattr("f", "user.b")
show(os.getxattr("f", "user.a"), os.listxattr("f"), why(os.getxattr, "f", "user.b"))
a = os.open("f", os.O_RDWR | os.O_APPEND)
with mmap.mmap(a, 3) as m: m[0:1] = b"X"
os.write(a, b"d"); c = os.open("c", os.O_RDWR | os.O_CREAT)
show(os.copy_file_range(d, c, 99, 0, 0), os.pread(c, 9, 0))
os.posix_fallocate(c, 0, 9000); os.ftruncate(d, 1 << 24)
show(os.fstat(c).st_size, os.lseek(d, 0, os.SEEK_HOLE) < 1 << 24); os.ftruncate(d, 4)
libc = ctypes.CDLL(None); before = os.stat("c").st_ino; os.mkdir("d")
show(libc.renameat2(-100, b"c", -100, b"f", 1), libc.renameat2(-100, b"c", -100, b"d", 2))
show(os.stat("d").st_ino == before, os.listdir("c"), why(os.fsync, os.open("c", 0)), why(os.fsync, d))
show(os.statvfs(".").f_blocks > 0, why(os.mkdir, "n" * 256), why(os.mkdir, b"\\xff" * 255))
os.chdir("c"); os.rmdir("../c"); show(os.stat(".").st_nlink)
"""


def test_ordinary_operations(any_view):
    assert any_view.python(OPERATIONS).split(";") == [
        "0o100751 True", "ok EPERM", "f 2000000003 True", "True True", "b'1' ['user.a'] ENODATA", "4 b'Xbcd'",
        "9000 True", "-1 0", "True [] ok ok", "True ENAMETOOLONG ok", "0", ""]
    assert (any_view.raw / "f").read_text() == "Xbcd"
    assert (any_view.raw / "f").stat().st_mode == 0o100751


def error_of(call, *args):
    with pytest.raises(OSError) as caught:
        call(*args)
    return errno.errorcode[caught.value.errno]


def test_no_privilege_reaches_the_volume(view):
    assert error_of(os.mknod, view.home / "null", 0o20666, os.makedev(1, 3)) == "EPERM"
    assert error_of(os.chown, view.home, 7, 7) == "EPERM"
    assert error_of(os.setxattr, view.home, "trusted.a", b"1") in ("ENOTSUP", "EPERM")
    (view.raw / "tool").write_text("")
    (view.raw / "tool").chmod(0o4755)
    assert view.sh("echo x >>tool") == ""
    assert (view.raw / "tool").stat().st_mode == 0o100755
    assert os.statvfs(view.home).f_flag & (os.ST_NOSUID | os.ST_NODEV) == os.ST_NOSUID | os.ST_NODEV


def test_the_root_and_the_context_stay(any_view):
    (any_view.volume / "other").mkdir()
    assert any_view.python("""print(os.listdir(".."), why(os.stat, "../other"), why(os.stat, "../.workfs"),
why(os.mkdir, "../x"), why(os.rename, "../demo", "../x"), why(os.rmdir, "../demo"), why(os.chmod, ".", 0),
why(os.chmod, "..", 0), why(os.chmod, ".", 0o750))""") == \
        "['demo'] ENOENT ENOENT EROFS EROFS EROFS EPERM EROFS ok"


def test_a_read_only_view(launch):
    view = launch().start(read_only=True, for_jobs=False)
    (view.raw / "f").write_text("kept")
    assert view.python("print(open('f').read(), why(open, 'f', 'w'), why(os.mkdir, 'd'))") == \
        "kept EROFS EROFS"


@pytest.mark.parametrize("swapped", ["d", "d/f"])
def test_a_name_swapped_for_a_link_leads_nowhere(view, swapped):
    """The kernel still believes in the old file, and sends requests for it."""
    outside = view.volume / "other"
    for top in view.raw, outside:
        (top / "d").mkdir(parents=True)
        (top / "d/f").write_text("kept")
    before = (outside / "d/f").stat()
    held = os.open(view.home / "d/f", os.O_PATH)
    (view.raw / swapped).rename(view.raw / "aside")
    (view.raw / swapped).symlink_to(outside / swapped)
    view.ask("routes", routes=[])  # Empties the descriptor cache.
    path = f"/proc/self/fd/{held}"
    errors = {error_of(*call) for call in [(os.chmod, path, 0), (os.truncate, path, 0), (os.utime, path),
                                           (os.setxattr, path, "user.a", b""), (open, path)]}
    os.close(held)
    assert errors == {"ESTALE"}
    assert (outside / "d/f").stat() == before


def test_a_file_swapped_for_a_fifo_blocks_nobody(view):
    assert view.sh("echo x >f; cat f") == "x"
    (view.raw / "f").unlink()
    os.mkfifo(view.raw / "f")
    assert view.python("print(stat.S_ISFIFO(os.fstat(os.open('f', os.O_NONBLOCK)).st_mode))") == "True"


def test_renames_disturb_nobody(view):
    (view.home / "a/in").mkdir(parents=True)
    (view.home / "a/in/f").write_text("x")
    inside, done = os.open(view.home / "a/in", os.O_RDONLY), threading.Event()

    def churn():
        try:
            for _ in range(500):
                (view.home / "a").rename(view.home / "b")
                (view.home / "b/in/t").write_text("x")
                (view.home / "b/in/t").rename(view.home / "b/in/f")
                (view.home / "b").rename(view.home / "a")
        finally:
            done.set()

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        while not done.is_set():
            os.chmod("f", 0o644, dir_fd=inside)
            with open(os.open("f", os.O_RDONLY, dir_fd=inside)) as file:
                assert file.read() == "x"
    finally:
        thread.join()
        os.close(inside)


def test_any_depth_and_too_many_open_files(launch):
    view = launch(wrapper=FEW_DESCRIPTORS).start()
    assert view.python("""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
for _ in range(1500): os.mkdir("deep"); os.chdir("deep")
print({why(os.open, str(i), os.O_CREAT) for i in range(1000)} == {"ok", "EMFILE"}, why(os.mkdir, "d"))
""") == "True ok"
    assert view.job("find deep -name d | wc -l; rm -r deep; ls")[0] == "1"


def test_a_folder_that_changes_while_it_is_read(view):
    names = {f"{i:0{i % 200}}" for i in range(3000)}
    for name in names:
        (view.raw / name).touch()
    seen = []
    for entry in os.scandir(view.home):
        seen.append(entry.name)
        os.unlink(entry.path)
    assert sorted(seen) == sorted(names)


def test_an_abandoned_listing_hides_nothing_from_the_next(view):
    for i in range(600):
        (view.raw / f"old{i}").touch()
    for round in range(20):
        with os.scandir(view.home) as entries:
            next(entries)
        (view.raw / f"new{round}").touch()
        view.ask("begin", job=round)
        assert sorted(os.listdir(view.home)) == sorted(os.listdir(view.raw))
        view.ask("end", job=round)
        view.ask("routes", routes=[])


def test_a_write_is_one_request(view):
    with open(view.home / "f", "wb", buffering=0) as file:
        before = view.proc_number("io", "syscw")
        for _ in range(200):
            file.write(b"x")
        # One call for the data and one for the answer. Reads are no measure: a woken thread may find nothing.
        assert 400 <= view.proc_number("io", "syscw") - before < 420


LOOK = "cat same grown swapped d/f missing gone link 2>/dev/null; stat -c %s%a grown; ls . empty"


def change_outside(raw):
    times = (raw / "same").stat()
    (raw / "same").write_text("SAME ")
    os.utime(raw / "same", ns=(times.st_atime_ns, times.st_mtime_ns))
    (raw / "grown").write_text("much longer ")
    (raw / "grown").chmod(0o600)
    (raw / "new").write_text("other ")
    (raw / "new").rename(raw / "swapped")
    (raw / "d").rename(raw / "old")
    (raw / "d").mkdir()
    (raw / "d/f").write_text("remade ")
    (raw / "missing").write_text("found ")
    (raw / "gone").unlink()
    (raw / "link").unlink()
    (raw / "link").symlink_to("grown")
    (raw / "empty/entry").touch()


@pytest.mark.parametrize("kind", ["jobs", "jobs-without-expiry", "jobs-on-network", "mount"])
def test_outside_changes_show(launch, kind):
    if kind == "jobs-on-network":
        lower = launch().start(for_jobs=False)
        view, raw = over(launch, lower), lower.raw / "demo"
    else:
        view = launch(env=NO_EXPIRE if "expiry" in kind else None).start(for_jobs=kind != "mount")
        raw = view.raw
    view.sh("mkdir d empty; ln -s same link;"
            "for f in same grown swapped d/f gone; do printf '%s ' $f >$f; done")
    for _ in range(2):
        assert view.job(LOOK)[0].startswith("same grown swapped d/f gone same 6644")
    change_outside(raw)
    expected = subprocess.run(["bash", "-c", LOOK], cwd=raw, capture_output=True, text=True).stdout.strip()
    if kind == "jobs-on-network":
        # Unlike NFS, this storage can't be made to look at a name again before its time.
        harness.wait_until(lambda: lower.sh("cd demo; " + LOOK) == expected, "the storage to catch up")
    if kind == "mount":
        assert view.sh("cat same grown swapped d/f missing") == "SAME much longer other remade found"
        harness.wait_until(lambda: view.sh(LOOK) == expected, "the attributes to time out")
    else:
        assert view.job(LOOK)[0] == expected


def test_a_tree_turned_upside_down_outside(view):
    view.job("mkdir -p a/b; ls a/b")
    (view.raw / "a/b").rename(view.raw / "b")
    (view.raw / "a").rename(view.raw / "b/a")
    output, changes = view.job("touch b/a/f; find . -type f")
    assert (output, changes["created"]) == ("./b/a/f", ["b/a/f"])


def lists(changes):
    return changes["created"], changes["modified"], changes["deleted"]


def test_changes_are_logged(view):
    view.job("mkdir .scratch; touch written emptied chmodded deleted moved replaced read")
    _, changes = view.job("echo x >>written; : >emptied; chmod 600 chmodded; rm deleted; cat read; mkdir d;"
                          "mv moved d/; echo x >t; mv t replaced; touch temp .scratch/x; rm temp; rmdir d")
    assert lists(changes) == (["d", "d/moved"], ["chmodded", "emptied", "replaced", "written"],
                              ["deleted", "moved"])
    assert not changes["overlapped"]
    assert lists(view.job("echo x >>written")[1]) == ([], ["written"], [])


def test_a_file_is_its_openers_whoever_writes_to_it(view):
    view.ask("begin", job="one", pid=os.getpid())
    with open(view.home / "early", "wb", buffering=0) as file:
        shell = view.spawn(["bash"], stdin=subprocess.PIPE, pass_fds=[file.fileno()])
        view.ask("begin", job="two", pid=shell.pid)
        shell.communicate(f"echo x >&{file.fileno()}; touch late")
    one, two = (view.ask("end", job=job)["changes"] for job in ("one", "two"))
    assert (lists(one), lists(two)) == ((["early"], [], []), (["late"], [], []))
    assert one["overlapped"] and two["overlapped"]


def test_end_waits_until_files_are_closed(view):
    view.job("for i in $(seq 200); do exec {fd}>$i; echo x >&$fd; done")
    folder = f"/proc/{view.process.pid}/fd"
    assert not [fd for fd in os.listdir(folder) if os.readlink(f"{folder}/{fd}").startswith(f"{view.raw}/")]


def test_an_error_at_close_reaches_the_writer(launch):
    storage = over(launch, launch().start(for_jobs=False), for_jobs=False)
    file = os.open(over(launch, storage).home / "f", os.O_WRONLY | os.O_CREAT)
    os.write(file, b"x")
    storage.close()
    assert error_of(os.close, file) == "ENOTCONN"


def test_the_context_file_is_read_only(view):
    tries = """name = ".context.json"; open("x", "w")
print(why(open, name, "w"), why(os.rename, "x", name), why(os.unlink, name), why(os.chmod, name, 0),
      why(os.rename, name, "y"), why(os.link, name, "y"))"""
    assert view.python(tries) == "EROFS EROFS ENOENT ENOENT ENOENT ENOENT"
    for text in "one", "two":
        (view.raw / "new").write_text(text)
        (view.raw / "new").rename(view.raw / ".context.json")
        assert view.job("cat .context.json; ls -A | grep -c json")[0] == text + "1"
    assert view.python(tries) == "EROFS EROFS EROFS EROFS EROFS EXDEV"


ROUTES = [
    {"path": ".repos/api", "kind": "folder", "source": "private/git"},
    {"path": ".repos/api/base", "kind": "folder", "source": "base", "read_only": True},
    {"path": "demo/repos/api/.git", "kind": "content", "content": "gitdir: there"},
    {"path": "demo/repos/api", "kind": "map_name", "name": ".git", "stored": ".git-kept"},
    {"path": "demo/secret", "kind": "hidden"},
]


@pytest.fixture
def routed(launch):
    view = launch().start(sources=[{"name": "private"}, {"name": "base"}])
    for folder in "private/git", "base", "demo/repos/api/sub", "demo/secret":
        (view.volume / folder).mkdir(parents=True, exist_ok=True)
    (view.volume / "base/object").write_text("borrowed")
    (view.raw / "repos/api/.git").write_text("trusted")
    assert view.sh("cat repos/api/.git; ls -A .. secret ../.repos 2>/dev/null").split() == \
        ["trusted..:", "demo", "secret:"]
    view.ask("routes", routes=ROUTES)
    return view


def test_routes_serve(routed):
    output, changes = routed.job("cat repos/api/.git ../.repos/api/base/object; echo x >../.repos/api/HEAD;"
                                 "mkdir repos/api/sub/.git; echo; find .. -mindepth 1 | LC_ALL=C sort")
    assert output.splitlines() == [
        "gitdir: thereborrowed", "../.repos", "../.repos/api", "../.repos/api/HEAD", "../.repos/api/base",
        "../.repos/api/base/object", "../demo", "../demo/repos", "../demo/repos/api",
        "../demo/repos/api/.git", "../demo/repos/api/sub", "../demo/repos/api/sub/.git"]
    assert lists(changes) == (["repos/api/sub/.git"], [], [])
    assert sorted(os.listdir(routed.raw / "repos/api/sub")) == [".git", ".git-kept"]
    assert (routed.volume / "private/git/HEAD").read_text() == "x\n"
    routed.ask("routes", routes=[])
    assert routed.sh("cat repos/api/.git; ls -A .. repos/api/sub secret").split() == \
        ["trusted..:", "demo", "repos/api/sub:", ".git", ".git-kept", "secret:"]


def test_routes_hold(routed):
    calls = {
        "open, 'repos/api/.git', 'w'": "EACCES",
        "os.chmod, 'repos/api/.git', 0o644": "EROFS",
        "os.unlink, 'repos/api/.git'": "EROFS",
        "os.rename, 'f', 'repos/api/.git'": "EROFS",
        "os.rename, 'repos', 'x'": "EBUSY",
        "os.rename, 'd', 'repos/api'": "EBUSY",
        "os.chmod, 'repos', 0": "EPERM",
        "os.stat, 'secret'": "ENOENT",
        "os.mkdir, 'secret'": "EROFS",
        "os.mkdir, 'repos/api/sub/.git-kept'": "EPERM",
        "os.rename, 'd', 'repos/api/d'": "EXDEV",
        "os.rename, 'repos/api/sub', 'sub'": "EXDEV",
        "os.rename, 'f', '../.repos/api/f'": "EXDEV",
        "os.link, '../.repos/api/base/object', '../.repos/api/o'": "EXDEV",
        "open, '../.repos/api/base/object', 'a'": "EROFS",
        "os.mkdir, '../.repos/x'": "EROFS",
        "os.rename, 'f', 'repos/api/f'": "ok",
    }
    routed.sh("mkdir d; touch f")
    results = routed.python("\n".join(f"print(why({call}))" for call in calls)).split()
    assert dict(zip(calls, results)) == calls


@pytest.mark.parametrize("env", [None, NO_EXPIRE], ids=["expiry", "no-expiry"])
def test_mount_points_and_working_folders_outlive_other_jobs(launch, env):
    routes = [CONTEXT_FILE, {"path": "demo/.scratch/a/b", "kind": "mount_point", "from": "demo/.scratch"}]
    view = launch(env=env).start(routes=routes)
    view.sh("mkdir .scratch here")
    point = view.home / ".scratch/a/b"
    isolation.mount("tmpfs", point, "tmpfs")
    (point / "kept").touch()
    waiting = view.spawn(["bash", "-c", "cd here; echo; read -r; /bin/pwd"], stdin=subprocess.PIPE)
    waiting.stdout.readline()
    for _ in range(2):
        view.ask("routes", routes=routes)
        assert view.job("touch .scratch/x; rm -rf .scratch/*; ls -A .scratch; ls .scratch/a/b")[0] == "kept"
    assert waiting.communicate("\n")[0] == f"{view.home}/here\n"
    assert os.listdir(view.raw / ".scratch") == []
    isolation.unmount(point)


@pytest.mark.parametrize("payload, cause", [
    (b"not json", "JSON object"),
    (b'{"op": "dance"}', "unknown op"),
    (b'{"op": "start"}', "only once"),
    (b'{"op": "begin"}', '"job"'),
    (b'{"op": "end", "job": "never"}', "has not begun"),
    (b'{"op": "routes"}', "must be an array"),
    (b'{"op": "routes", "routes": [{"path": "../x", "kind": "hidden"}]}', "route 1"),
])
def test_a_bad_request_changes_nothing(view, payload, cause):
    with pytest.raises(Refused, match=cause):
        view.send(payload)
    assert "Read-only" in view.job("touch .context.json")[0]


def assert_start_fails(server, cause, **fields):
    with pytest.raises(Refused, match=cause):
        server.start(**fields)
    assert server.process.wait(harness.PATIENCE_SECONDS) == 1
    assert not server.is_mounted()


def test_a_failed_start_names_the_cause(launch, node):
    assert_start_fails(launch(), "absent", context="absent")
    with pytest.raises(Refused, match='"uid"'):
        launch().start(uid=-1)
    assert_start_fails(launch(wrapper=["prlimit", "--nofile=64:64"]), "ulimit")
    no_device = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /dev && touch /dev/null && exec "$@"', "-"]
    mounter = node.spawn([*no_device, node.program, "mount", "demo", node.site.folder("mount")], text=True)
    assert re.search("/dev/fuse.*modprobe", mounter.communicate()[1])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a server that needs fusermount3")
def test_a_missing_fusermount_is_named(user_node):
    program = shutil.which("fusermount3")
    isolation.mount("/dev/null", program, flags=isolation.MS_BIND)
    try:
        failed = user_node.run("mount", "demo", user_node.site.folder("mount"), status=1)
        assert "install fusermount3" in failed.stderr
    finally:
        isolation.unmount(program)


@pytest.mark.parametrize("reason", ["socket", "signal", "unmount", "abort"])
def test_the_server_exits_and_ends_the_connection(any_view, reason):
    with contextlib.ExitStack() as stack:
        if reason != "unmount":
            stack.callback(os.close, os.open(any_view.mount, os.O_PATH))
        if reason == "socket":
            any_view.socket.close()
        elif reason == "signal":
            any_view.process.terminate()
        elif reason == "unmount":
            isolation.unmount(any_view.mount, 0)
        else:
            assert error_of(isolation.unmount, any_view.mount, isolation.MNT_FORCE) in ("EBUSY", "EPERM")
            if os.geteuid() != 0:
                any_view.process.terminate()
        assert any_view.process.wait(harness.PATIENCE_SECONDS) == 0
    assert reason == "unmount" or "not connected" in any_view.sh("true")


def test_a_hung_volume_does_not_keep_the_server(launch):
    storage = launch().start(for_jobs=False)
    view = over(launch, storage)
    storage.process.send_signal(signal.SIGSTOP)
    try:
        reader = view.spawn(["ls"])
        tasks = f"/proc/{view.process.pid}/task"
        harness.wait_until(lambda: any(b"request_wait" in harness.proc_read(task, "wchan")
                                       for task in os.listdir(tasks)), "a thread to hang")
        assert view.close() == 0
        assert reader.wait(harness.PATIENCE_SECONDS) != 0 and not view.is_mounted()
    finally:
        storage.process.send_signal(signal.SIGCONT)


def test_the_first_use_of_a_view_survives_an_invalidation(node):
    """The kernel starts the root with mode 0, and ignores attributes that an invalidation has overtaken."""
    for number in range(10):
        with contextlib.closing(ViewServer(node, f"view{number}").start()) as view:
            process = view.spawn(["true"], stderr=subprocess.PIPE)
            while process.poll() is None:
                view.ask("routes", routes=[])
            assert process.stderr.read() == ""


def test_a_listing_of_the_root_follows_the_routes(node):
    with contextlib.closing(ViewServer(node, "view").start()) as view:
        assert os.listdir(view.mount) == ["demo"]
        view.ask("routes", routes=[{"path": "note", "kind": "content", "content": "hello"}])
        assert sorted(os.listdir(view.mount)) == ["demo", "note"]
