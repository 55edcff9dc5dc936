"""A view that is alone keeps its caches, and one on network storage hides what NFS leaves behind."""

import json
import os

import pytest

import harness
from view_server import CONTEXT_FILE, Refused, ViewServer

BASE = {"path": ".repos/base", "kind": "folder", "source": ".repos/base", "read_only": True}


@pytest.fixture
def launch(node):
    """Gives a view on another view, which counts as network storage. raw is then the local disk's folder."""
    lower = ViewServer(node, "lower").start(for_jobs=False)
    servers = [lower]

    def make(env=None, **fields):
        view = ViewServer(node, f"view{len(servers)}", volume=lower.home, env=env)
        servers.append(view.start(**fields))
        view.lower = lower
        return view

    yield make
    for server in reversed(servers):
        server.close()


def job(view, script, alone=True):
    view.ask("begin", job="job", alone=alone)
    output = view.sh(script)
    view.ask("end", job="job")
    return output


def requests(view, script, alone):
    """How many requests of a job's view the storage answers. Its reads are no measure, as it polls."""
    before = view.lower.proc_number("io", "syscw")
    assert job(view, script, alone) == "200"
    return view.lower.proc_number("io", "syscw") - before


@pytest.mark.parametrize("env", [None, {"WORKFS_VIEW_NO_EXPIRE": "1"}], ids=["expiry", "no-expiry"])
def test_a_warm_job_asks_the_storage_next_to_nothing(launch, env):
    view = launch(env)
    job(view, "for d in $(seq 20); do mkdir -p t/$d; for f in $(seq 10); do echo x >t/$d/$f; done; done")
    look = "for i in $(seq 100); do test -e t/no$i; done; find t -size 9; grep -r x t | wc -l"
    shared = requests(view, look, alone=False)
    requests(view, look, alone=True)
    harness.wait_until(lambda: requests(view, look, alone=True) < 60 < shared / 10, "a cheap job", 5)


def test_the_first_job_that_is_not_alone_sees_everything(launch):
    view = launch()
    job(view, "mkdir d; echo old >d/f; touch d/gone; ln -s f d/link")
    look = "cd d; echo * $(cat f new 2>/dev/null) $(readlink link) $(stat -c %a f)"
    for _ in range(3):
        assert job(view, look) == "f gone link old f 644"
    (view.raw / "d/f").write_text("now\n")
    (view.raw / "d/f").chmod(0o600)
    (view.raw / "d/new").write_text("here")
    for name in "gone", "link":
        (view.raw / "d" / name).unlink()
    (view.raw / "d/link").symlink_to("new")
    assert job(view, look) == "f gone link old f 644"
    assert job(view, look, alone=False) == "f link new now here new 600"


def test_what_others_change_all_the_same_is_fresh(launch):
    view = launch(routes=[CONTEXT_FILE, BASE], sources=[{"name": ".repos", "read_only": True}])
    base = view.volume / BASE["source"]
    (base / "pack").mkdir(parents=True)
    (base / "pack/one").write_text("1")
    look = ("grep -c mark .context.json; ls -d .scratch .home 2>/dev/null; "
            "cd ../.repos/base; ls pack; cat pack/two 2>/dev/null")
    (view.raw / ".context.json").write_text("{}")
    job(view, "rm -rf .scratch .home")
    for _ in range(2):
        assert job(view, look).split() == ["0", "one"]
    (view.raw / "next").write_text(json.dumps({"mark": 1}))
    (view.raw / "next").rename(view.raw / ".context.json")
    for name in ".scratch", ".home":
        (view.raw / name).mkdir()
    (base / "pack/one").unlink()
    (base / "pack/two").write_text("2")
    assert job(view, look).split() == ["1", ".home", ".scratch", "two", "2"]


@pytest.mark.parametrize("change", ["os.unlink('d/f')", "os.rename('g', 'd/f')", "os.rename('d', 'e')",
                                    "os.chmod('d/f', 0)", "os.chmod('d', 0)", "fcntl.flock(f, fcntl.LOCK_EX)",
                                    "os.fsync(f)", "os.lseek(f, 0, os.SEEK_HOLE)",
                                    "os.copy_file_range(f, os.open('g', os.O_WRONLY), 3, 0)"])
def test_a_file_opened_from_the_cache_stays_readable(launch, change):
    view = launch()
    job(view, "mkdir d; printf old >d/f; printf new >g; cat d/f")
    view.ask("begin", job="job", alone=True)
    assert view.python(f"import fcntl; f = os.open('d/f', os.O_RDONLY); {change}\n"
                       "os.posix_fadvise(f, 0, 0, os.POSIX_FADV_DONTNEED)\n"
                       "print(os.pread(f, 9, 0))") == "b'old'"


def test_alone_must_be_a_flag(launch):
    with pytest.raises(Refused, match="alone.* must be true or false"):
        launch().ask("begin", job="job", alone="yes")


def leave(folder):
    """Makes what an NFS client would."""
    folder.mkdir(exist_ok=True)
    (folder / "open").write_text("data")
    return (folder / "open").rename(folder / f".nfs{(folder / 'open').stat().st_ino:016x}0000002a")


def set_aside(view):
    return list(view.volume.glob(".workfs/contexts/demo/removed/*"))


def test_leftovers_neither_show_nor_keep_a_folder(launch):
    view = launch()
    name = leave(view.raw / "a").name
    for folder in "b", "full":
        leave(view.raw / folder)
    output, changes = view.job(f"ls -A a; test -e a/{name} || echo missing; mkdir c; touch c/f full/f; "
                               "rmdir a full; mv -T c b; mv -T b full; ls -A b full")
    assert output.split("\n") == ["missing", "rmdir: failed to remove 'full': Directory not empty",
                                  "mv: cannot move 'b' to 'full': Directory not empty",
                                  "b:", "f", "", "full:", "f"]
    assert changes["deleted"] == ["a"]
    assert [len(os.listdir(folder)) for folder in set_aside(view)] == [1, 1]
    for folder in set_aside(view):
        next(folder.iterdir()).unlink()
    view.job("true")
    assert not set_aside(view)


def test_leftovers_of_a_crash_expire(launch):
    view = launch()
    stays = leave(view.raw / "stays")
    leave(view.raw / "goes")
    view.job("rmdir goes; ls stays")
    assert stays.exists() and set_aside(view)
    launch({"WORKFS_VIEW_LEFTOVER_S": "0"}).job("ls stays")
    assert not os.listdir(stays.parent) and not set_aside(view)


def test_other_names_like_leftovers_are_ordinary(launch):
    view = launch()
    names = [".nfs", ".nfs" + "0" * 24, ".nfsomething"]
    assert view.job(f"mkdir d; cd d; touch {' '.join(names)}; LC_ALL=C ls -A")[0].split() == names
    assert "not empty" in view.job("rmdir d")[0]
    own = "$(printf .nfs%016x00000001 $(stat -c %i f))"
    assert view.job(f"touch f; mv f {own}; ln f {own}")[0].count("not permitted") == 2


def test_a_new_folder_has_every_name_that_the_job_gave_it(launch):
    script = """mkdir d e; echo 1 >d/a; ln d/a d/b; ln -s a d/c; echo 2 >f; mv f e/f; echo 3 >e/g
    cat d/a d/b d/c e/f e/g; rm d/b; touch d/h; test ! -e d/b"""
    assert job(launch(), script, alone=False).split() == ["1", "1", "1", "2", "3"]


@pytest.mark.parametrize("script, expected", [
    pytest.param("test -e d/theirs; cat d/theirs", "theirs", id="second-look"),
    pytest.param("echo d/*; cat d/theirs", "d/ours d/theirs theirs", id="listing"),
    pytest.param("flock d/ours cat d/theirs", "theirs", id="lock"),
    pytest.param("echo ours >>d/theirs; cat d/theirs", "theirs ours", id="append"),
    pytest.param("mkdir d/theirs 2>/dev/null || cat d/theirs", "theirs", id="taken"),
    pytest.param(None, "theirs", id="next-job"),
])
def test_what_others_put_in_a_jobs_new_folder_shows(launch, script, expected):
    view = launch()
    view.ask("begin", job="first")
    view.sh("mkdir d; touch d/ours")
    (view.raw / "d/theirs").write_text("theirs\n")
    output = view.sh(script) if script else job(view, "cat d/theirs", alone=False)
    assert output.split() == expected.split()


def test_a_listing_does_not_examine_again_what_the_job_has_looked_up(launch):
    view = launch()
    job(view, "for d in $(seq 10); do mkdir -p t/$d; touch t/$d/{1..20}; done", alone=False)
    look = "stat -c %s t/{1..10}/{1..20} | wc -l; echo t/*/* >/dev/null"
    # One for each of the 200 files, unless a count of the quota falls in the job.
    harness.wait_until(lambda: requests(view, look, alone=False) < 400, "a job that asks once")
