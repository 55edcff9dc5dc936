"""What the view server has given up once it is mounted."""

import os
import signal

import pytest

import harness
from containerkit import refusing
from test_layers import needs_landlock
from view_server import Refused, ViewServer

CHOWN, DAC_OVERRIDE, FOWNER, FSETID = 1 << 0, 1 << 1, 1 << 3, 1 << 4


@pytest.fixture(params=["node", "user_node"])
def view(request):
    server = ViewServer(request.getfixturevalue(request.param), "view")
    yield server
    server.close()


def status_of(pid):
    return dict(line.split(":\t", 1) for line in harness.proc_read(pid, "status").decode().splitlines())


def test_every_thread_is_confined(view):
    assert view.start().job("echo data > f; cat f")[0] == "data"
    threads = [status_of(task) for task in os.listdir(f"/proc/{view.process.pid}/task")]
    assert len(threads) >= 5
    assert {(status["NoNewPrivs"], status["Seccomp"]) for status in threads} == {("1", "2")}
    kept = CHOWN | DAC_OVERRIDE | FOWNER | FSETID
    extra = [status for status in threads if int(status["CapPrm"], 16) & ~kept]
    # ThreadSanitizer has a thread of its own.
    assert len(extra) <= (b"libtsan" in harness.proc_read(view.process.pid, "maps"))


@needs_landlock
def test_a_route_reaches_only_what_was_named_at_the_start(view):
    view.start(sources=[{"name": ".repos", "read_only": True}])
    sources = {"other": "other", "state": ".workfs/contexts/other", "base": ".repos/later",
               "own": ".workfs/contexts/demo/git"}
    for source in sources.values():
        (view.volume / source).mkdir(parents=True)
        (view.volume / source / "f").write_text("data")
        view.node.site.own(view.volume / source)
    view.ask("routes", routes=[{"path": path, "kind": "folder", "source": source}
                               for path, source in sources.items()])
    assert view.python(f"""for name in {list(sources)}:
    os.chdir("../" + name)
    print(why(open, "f"), why(os.listdir), why(open, "new", "w"), why(os.unlink, "f"))""").splitlines() == \
        ["EACCES EACCES EACCES EACCES"] * 2 + ["ok ok EACCES EACCES", "ok ok ok ok"]


def test_a_kernel_without_landlock_leaves_the_other_layers(node):
    view = ViewServer(node, "view", preexec_fn=refusing("landlock_create_ruleset"))
    try:
        assert view.start().job("mkdir d; echo data > f; mv f d; cat d/f")[0] == "data"
        assert view.proc_number("status", "Seccomp_filters") >= 2
    finally:
        assert view.close() == 0 and not view.is_mounted()


def test_a_source_must_be_in_the_volume(view):
    with pytest.raises(Refused, match="source 1"):
        view.start(sources=[{"name": ".."}])
    assert view.close() == 1 and not view.is_mounted()


def test_the_keeper_ends_with_a_server_that_is_killed(node):
    node.exec("true")
    pids = {harness.proc_read(pid, "comm"): pid for pid in harness.descendants(node.pid())}
    os.kill(pids[b"workfs-view\n"], signal.SIGKILL)
    harness.wait_until(lambda: not harness.is_alive(pids[b"workfs-keeper\n"]), "the keeper to end")
