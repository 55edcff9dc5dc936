"""File locks, between real processes on views and on the volume itself."""

import os
import signal
import subprocess

import pytest

import harness
import isolation
import jobs
from view_server import ViewServer

PYTHON = "/usr/bin/python3"
KINDS = ["flock", "posix", "ofd"]
# Evaluates each line of its input, and prints the value or the errno.
AGENT = """
import errno, fcntl, os, signal, struct, sys, threading
from os import O_RDONLY, O_WRONLY, O_RDWR, close, dup
SH, EX, UN = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK
def op(name="f", flags=O_RDWR | os.O_CREAT, mode=0o666): return os.open(name, flags, mode)
def pack(how, start, size): return struct.pack("hhqqi4x", how, 0, start, size, 0)
def flock(fd, how, wait=False):
    how = {SH: fcntl.LOCK_SH, EX: fcntl.LOCK_EX, UN: fcntl.LOCK_UN}[how]
    fcntl.flock(fd, how if wait else how | fcntl.LOCK_NB)
def posix(fd, how, start=0, size=0, wait=False):
    fcntl.fcntl(fd, fcntl.F_SETLKW if wait else fcntl.F_SETLK, pack(how, start, size))
def ofd(fd, how, start=0, size=0, wait=False):
    fcntl.fcntl(fd, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, pack(how, start, size))
def test(fd, how, start=0, size=0):
    found = struct.unpack("hhqqi4x", fcntl.fcntl(fd, fcntl.F_GETLK, pack(how, start, size)))
    return "free" if found[0] == UN else ("EX" if found[0] == EX else "SH", *found[2:])
def in_child(call):
    if not (pid := os.fork()): call(); os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
def interrupt(*_): raise OSError(errno.EINTR, "")
signal.signal(signal.SIGUSR1, interrupt)
os.umask(0)
for line in sys.stdin:
    try: value = eval(line)
    except OSError as error: value = errno.errorcode[error.errno].replace("EDEADLOCK", "EDEADLK")
    print("ok" if value is None else value, flush=True)
"""
COUNT = "for i in $(seq 50); do flock n bash -c 'read -r n <n; echo $((n + 1)) 1<>n'; done"


class Agent:
    """A process that locks as it is told. f is its descriptor for the file "f"."""

    def __init__(self, view, folder=None, flags="O_RDWR | os.O_CREAT"):
        argv = ["env", "-C", folder or view.home, PYTHON, "-c", AGENT]
        self.process = view.node.spawn(argv, stdin=subprocess.PIPE, stderr=None, text=True,
                                       **identity(view, folder))
        assert self(f"(f := op('f', {flags}))").isdigit()

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def answer(self):
        signal.alarm(harness.PATIENCE_SECONDS)
        line = self.process.stdout.readline().strip()
        signal.alarm(0)
        return line

    def __call__(self, line):
        self.send(line)
        return self.answer()

    def block(self, line):
        """Returns once the call waits for the server."""
        self.send(f"print('calling', flush=True) or {line}")
        assert self.answer() == "calling"
        harness.wait_until(lambda: is_waiting(self.process.pid), "the call to wait")


def identity(view, folder):
    return {"user": view.uid, "group": view.gid} if os.geteuid() == 0 and not folder else {}


def is_waiting(task):
    return harness.proc_read(task, "wchan").startswith((b"request_wait_answer", b"fuse_", b"__fuse_"))


@pytest.fixture
def launch(node):
    servers = []

    def make(on=node, env=None, **fields):
        servers.append(ViewServer(on, f"view{len(servers)}", env=env, wrapper=["prlimit", "--nofile=1024"]))
        return servers[-1].start(**{"for_jobs": False, **fields})

    def give_up(*_):
        raise TimeoutError("a process did not answer")

    previous = signal.signal(signal.SIGALRM, give_up)
    yield make
    signal.signal(signal.SIGALRM, previous)
    for server in reversed(servers):
        server.close()


@pytest.fixture
def view(launch):
    return launch()


@pytest.fixture(params=["same-view", "other-view", "direct"])
def pair(request, launch, view):
    """A user of a view, and a rival."""
    first = Agent(view)
    if request.param == "direct":
        return first, Agent(view, view.raw)
    return first, Agent(view if request.param == "same-view" else launch())


def test_each_kind_excludes_converts_and_waits(pair):
    for kind in KINDS:
        for one, other in [pair, reversed(pair)]:
            assert one(f"{kind}(f, SH)") == other(f"{kind}(f, SH)") == "ok"
            assert other(f"{kind}(f, EX)") == "EAGAIN"
            assert other(f"{kind}(f, UN)") == one(f"{kind}(f, EX)") == "ok"
            assert other(f"{kind}(f, SH)") == "EAGAIN"
            assert one(f"{kind}(f, SH)") == other(f"{kind}(f, SH)") == other(f"{kind}(f, UN)") == "ok"
        one, other = pair
        assert other(f"{kind}(f, EX)") == "ok"
        one.block(f"{kind}(f, EX, wait=True)")
        assert other(f"{kind}(f, UN)") == one.answer() == one(f"{kind}(f, UN)") == "ok"


def test_ranges(pair):
    one, other = pair
    assert one("posix(f, EX, 10, 30) or posix(f, UN, 20, 5) or posix(f, SH, 30, 0)") == "ok"
    assert other("[test(f, EX, at, 1)[:3] for at in (10, 25, 99)]") == \
        "[('EX', 10, 10), ('EX', 25, 5), ('SH', 30, 0)]"
    assert other("test(f, EX, 20, 5)") == other("test(f, SH, 30)") == one("test(f, EX)") == "free"
    assert other("posix(f, EX, 19, 2)") == "EAGAIN"
    assert other("posix(f, EX, 20, 5)") == "ok"
    assert one("test(f, SH)[:3]") == "('EX', 20, 5)"


def test_posix_locks_belong_to_the_process(view):
    one, other = Agent(view, flags="O_RDONLY | os.O_CREAT"), Agent(view, view.raw)
    assert one("posix(f, SH, 0, 1) or posix(g := op(), EX, 1, 1) or posix(op(), EX, 1, 2)") == "ok"
    assert other("posix(f, EX, 0, 1)") == other("posix(f, SH, 2, 1)") == "EAGAIN"
    assert Agent(view)("test(f, SH)") == f"('EX', 1, 2, {one.process.pid})"
    assert one("in_child(lambda: close(g))") == "ok"
    assert other("posix(f, EX)") == "EAGAIN"
    assert one("close(op('f', O_RDONLY))") == other("posix(f, EX) or posix(f, UN)") == "ok"
    assert one("posix(g, EX) or close(dup(g))") == other("posix(f, EX) or posix(f, UN)") == "ok"
    assert one("in_child(lambda: posix(g, EX))") == other("posix(f, EX)") == "ok"


@pytest.mark.parametrize("kind", ["flock", "ofd"])
def test_other_locks_belong_to_the_open_file(view, kind):
    one, other = Agent(view), Agent(view)
    assert one(f"in_child(lambda: {kind}(f, EX)) or close(dup(f)) or close(op())") == "ok"
    assert one(f"{kind}(op(), SH)") == other(f"{kind}(f, SH)") == "EAGAIN"
    assert one("close(f)") == other(f"{kind}(f, EX)") == "ok"


@pytest.mark.parametrize("kind", KINDS)
def test_a_lock_is_free_when_close_returns(view, kind):
    one = Agent(view)
    assert one(f"any({kind}(g := op(), EX) or close(g) or {kind}(f, EX) or {kind}(f, UN)"
               " for _ in range(500))") == "False"
    assert one(f"in_child(lambda: [[op() for _ in range(300)], {kind}(op(), EX), [op() for _ in range(300)]])"
               f" or {kind}(f, EX)") == "ok"


def test_a_shared_posix_lock_ends_with_its_read_only_file(view):
    one, other = Agent(view, flags="O_RDONLY | os.O_CREAT"), Agent(view)
    assert one("posix(f, SH) or close(f)") == other("posix(f, EX)") == "ok"


@pytest.mark.parametrize("kind", KINDS)
def test_signals_and_deaths(view, kind):
    holder, interrupted, killed, patient = (Agent(view) for _ in range(4))
    assert holder(f"{kind}(f, EX)") == "ok"
    for waiter in interrupted, killed, patient:
        waiter.block(f"{kind}(f, EX, wait=True)")
    interrupted.process.send_signal(signal.SIGUSR1)
    assert interrupted.answer() == "EINTR"
    for victim in killed, holder:
        victim.process.kill()
        victim.process.wait(harness.PATIENCE_SECONDS)
    assert patient.answer() == "ok"
    direct = Agent(view, view.raw)
    assert direct(f"{kind}(f, EX)") == "EAGAIN"
    view.process.kill()
    assert direct(f"{kind}(f, EX, wait=True)") == "ok"
    isolation.unmount(view.mount)


def test_waiters_take_no_threads_and_are_served_in_order(view):
    holder, crowd, *queue = (Agent(view) for _ in range(5))
    assert holder("flock(f, EX)") == "ok"
    for waiter in queue:
        waiter.block("flock(f, EX, wait=True)")
    crowd("(threads := [threading.Thread(target=lambda fd: flock(fd, EX, True) or close(fd), args=[op()])"
          " for _ in range(300)]) and any(thread.start() for thread in threads)")
    harness.wait_until(lambda: sum(map(is_waiting, os.listdir(f"/proc/{crowd.process.pid}/task"))) == 300)
    harness.wait_until(lambda: view.proc_number("status", "Threads") < 12)
    assert view.sh("echo served >g; cat g") == "served"
    for previous, waiter in zip([holder, *queue], queue):
        assert previous("flock(f, UN)") == waiter.answer() == "ok"
    assert queue[-1]("close(f)") == "ok"
    assert crowd("any(thread.join() for thread in threads)") == "False"


def test_a_busy_view_lets_another_have_a_turn(launch, view):
    busy, other = [Agent(view), Agent(view)], Agent(launch())
    for agent in busy:
        agent.send("any(flock(f, EX, True) or print('held', flush=True) or threading.Event().wait(0.05) or"
                   " os.path.exists('done') or flock(f, UN) for _ in iter(int, 1)) and close(f)")
        assert agent.answer() == "held"
    assert other("flock(f, EX, wait=True) or close(op('done')) or close(f)") == "ok"


def test_deadlock(view):
    agents = [Agent(view) for _ in range(3)]
    for at, agent in enumerate(agents):
        assert agent(f"posix(f, EX, {at}, 1)") == "ok"
    for at in 0, 1:
        agents[at].block(f"posix(f, EX, {at + 1}, 1, wait=True)")
    assert agents[2]("posix(f, EX, 0, 1, wait=True)") == "EDEADLK"
    assert agents[2]("close(f)") == agents[1].answer() == agents[1]("close(f)") == agents[0].answer() == "ok"


def test_two_who_convert_a_flock_do_not_wait_for_each_other(view):
    one, other = Agent(view), Agent(view)
    assert one("flock(f, SH)") == other("flock(f, SH)") == "ok"
    one.block("flock(f, EX, wait=True)")
    assert other("flock(f, EX)") in ("ok", "EAGAIN")
    assert other("close(f)") == one.answer() == "ok"


def test_the_budget_of_descriptors(view):
    one = Agent(view)
    assert one("len(files := [op() for _ in range(500)])") == "500"
    assert one("any(ofd(fd, SH) for fd in files)") == "ENOLCK"
    assert one("ofd(files[0], UN) or ofd(files[-1], SH)") == "ok"
    assert one("any(map(close, files)) or ofd(f, EX)") == "ok"


@pytest.mark.parametrize("env", [None, {"WORKFS_VIEW_STRICT_FLOCK": "1"}], ids=["local", "like-nfs"])
@pytest.mark.parametrize("read_only", [False, True], ids=["writable", "read-only"])
def test_a_file_that_may_not_be_written(launch, user_node, env, read_only):
    maker = Agent(launch(on=user_node), flags="O_RDWR | os.O_CREAT, 0o444")
    view = launch(on=user_node, env=env, read_only=read_only)
    one = Agent(view, flags="O_RDONLY")
    assert one("flock(f, SH) or flock(f, EX) or posix(f, SH)") == "ok"
    assert maker("flock(f, SH)") == maker("posix(f, EX)") == "EAGAIN"
    assert one("flock(f, UN) or posix(f, UN)") == maker("flock(f, EX) or posix(f, EX)") == "ok"
    assert one("flock(f, EX)") == one("posix(f, SH)") == "EAGAIN"
    assert (view.raw / "f").stat().st_mode & 0o7777 == 0o444


def test_a_shared_flock_on_a_write_only_file_like_nfs(launch):
    view = launch(env={"WORKFS_VIEW_STRICT_FLOCK": "1"})
    one, direct = Agent(view, flags="O_WRONLY | os.O_CREAT"), Agent(view, view.raw)
    assert one("flock(f, EX) or flock(f, SH)") == direct("flock(f, SH)") == "ok"
    assert direct("flock(f, EX)") == "EAGAIN"
    assert one("close(f)") == direct("flock(f, EX, wait=True)") == "ok"


def test_a_folder_is_locked_only_within_its_mount(launch, view):
    one, neighbour, stranger = Agent(view), Agent(view), Agent(launch())
    line = "flock(op('.', O_RDONLY), EX)"
    assert [one(line), neighbour(line), stranger(line)] == ["ok", "EAGAIN", "ok"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_lock_refreshes_cached_data(launch, kind):
    view = launch(for_jobs=True)
    one = Agent(view)
    assert one("os.write(f, b'old') and os.pread(f, 9, 0)") == "b'old'"
    (view.raw / "f").write_text("newer")
    assert one(f"{kind}(f, SH) or os.pread(f, 9, 0)") == "b'newer'"


def test_a_counter_on_two_mounts(launch):
    views = [launch(), launch(for_jobs=True)]
    (views[0].raw / "n").write_text("0\n")
    for process in [view.spawn(["bash", "-c", COUNT]) for view in views]:
        assert process.communicate(timeout=harness.PATIENCE_SECONDS) == ("", "")
    assert (views[0].raw / "n").read_text() == "100\n"


def test_a_job_against_a_mount_and_a_direct_user(node):
    node.exec("touch f")
    places = [node.mount() / "f", node.volume / "demo/f"]
    bystander = jobs.hold(node, "--parallel")
    holder = jobs.hold(node, "--parallel", then="exec 9<f; flock 9; echo held; read -r _; :")
    holder.stdin.write(b"\n")
    assert holder.stdout.readline() == b"held\n"
    assert [node.spawn(["flock", "-n", place, "true"]).wait() for place in places] == [1, 1]
    assert node.receipt("flock f true", "--parallel", "--timeout", "0.3", status=None)["state"] == "timed_out"
    jobs.release(holder)
    assert [node.spawn(["flock", "-n", place, "true"]).wait() for place in reversed(places)] == [0, 0]
    jobs.release(bystander)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_from_parallel_jobs(node, journal):
    def script(code):
        return (f"{PYTHON} - <<'END'\nimport sqlite3\n"
                f"run = sqlite3.connect('db', timeout=25, isolation_level=None).execute\n{code}\nEND")

    node.exec(script(f"run('pragma journal_mode={journal}'); run('create table t as select 0 as n')"))
    add = script("run('pragma synchronous=off')\nfor _ in range(50): run('update t set n = n + 1')")
    for client in [node.start(add, "--parallel") for _ in range(3)]:
        assert client.communicate(timeout=harness.PATIENCE_SECONDS) == (b"", b"")
    check = script("print(*run('select n from t').fetchone(), *run('pragma integrity_check').fetchone())")
    assert node.exec(check).stdout == "150 ok\n"
