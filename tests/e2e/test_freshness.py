"""What the kernel keeps between jobs, and that it never hides another writer's change."""

import json
import mmap
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import harness
import isolation
from view_server import CONTEXT_FILE

MIB = 1 << 20
ENVIRONMENTS = {
    "watched": None,
    "few-watches": {"WORKFS_VIEW_WATCHES": "4"},
    "no-watches": {"WORKFS_VIEW_WATCHES": "0"},
    "no-expiry": {"WORKFS_VIEW_NO_EXPIRE": "1"},
}


def overwrite(path, data):
    """Keeps the size and the modification time."""
    before = path.stat()
    with open(path, "r+b") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def cost(view, key, script):
    """A job's output, and the server's answers (syscw: one a request) or the bytes that it read (rchar)."""
    before = view.proc_number("io", key)
    return view.job(script)[0], view.proc_number("io", key) - before


@pytest.mark.parametrize("who", ["root", "user"])
def test_names_and_attributes_outlive_jobs(launch, request, who):
    view = launch(**({"on": request.getfixturevalue("user_node")} if who == "user" else {})).start()
    view.job("for d in a b c; do mkdir $d; (cd $d; touch $(seq 100); ln -s 1 link); done")
    look = "find . -printf '%s%l' | wc -c; for i in $(seq 100); do test -e a/no$i; done; cat b/7"
    view.job(look)
    assert cost(view, "syscw", look)[1] < 40
    (view.raw / "b/7").write_text("new")
    output, requests = cost(view, "syscw", look)
    assert output.endswith("new") and requests < 40


@pytest.mark.parametrize("for_jobs", [True, False], ids=["jobs", "mount"])
@pytest.mark.parametrize("storage", ["local", "network"])
def test_data_stays_until_it_changes(launch, storage, for_jobs):
    lower = launch().start(for_jobs=False) if storage == "network" else None
    view = launch(volume=lower and lower.home).start(for_jobs=for_jobs)
    file = view.raw / "f"
    file.write_bytes(b"a" * MIB)
    if lower:
        harness.wait_until(lambda: time.time() > file.stat().st_ctime + 1.05, "the change time to settle")
    read = "tr -s ab <f"
    harness.wait_until(lambda: cost(view, "rchar", read)[1] < MIB / 8, "the data to be kept")
    for data, expected in (b"b", "ba"), (b"ab", "aba"):
        overwrite(file, data)
        assert view.job(read)[0] == expected


def test_a_write_through_a_link_made_later_shows(view):
    view.job("printf old >f; cat f")
    os.link(view.raw / "f", view.volume / "elsewhere")
    assert view.job("stat -c %h f; cat f")[0] == "2\nold"
    overwrite(view.volume / "elsewhere", b"new")
    assert view.job("cat f")[0] == "new"


@pytest.mark.parametrize("kind", ["watched", "no-watches"])
def test_a_write_through_a_mapping_shows(launch, kind):
    view = launch(env=ENVIRONMENTS[kind]).start()
    view.job("printf old >f")
    with open(view.raw / "f", "r+b") as file, mmap.mmap(file.fileno(), 3) as mapping:
        mapping[:] = b"one"
        view.job("cat f")
        mapping[:] = b"two"
    assert view.job("cat f")[0] == "two"


def test_changes_lost_from_the_queue_show(view):
    limit = int(Path("/proc/sys/fs/fanotify/max_queued_events").read_text())
    if limit > 100_000:
        pytest.skip("fs.fanotify.max_queued_events is too large to fill")
    view.job("mkdir flood; printf old >f; cat f missing; ls")
    (view.raw / "flood/0").touch()
    view.process.send_signal(signal.SIGSTOP)
    try:
        for i in range(limit):
            os.rename(f"{view.raw}/flood/{i}", f"{view.raw}/flood/{i + 1}")
        overwrite(view.raw / "f", b"new")
        (view.raw / "missing").write_text("found")
    finally:
        view.process.send_signal(signal.SIGCONT)
    assert view.job("cat f missing; ls")[0].split() == ["newfoundf", "flood", "missing"]


def test_more_missing_names_than_are_remembered(view):
    stem = "n" * 200
    view.job(f"for i in $(seq 1500); do test -e {stem}$i; done")
    for i in 1, 1500:
        (view.raw / f"{stem}{i}").write_text("x")
    assert view.job(f"cat {stem}1 {stem}1500")[0] == "xx"


def test_a_filesystem_mounted_in_the_context_shows(view):
    view.job("mkdir m; printf under >m/f; cat m/f")
    isolation.mount("tmpfs", view.raw / "m", "tmpfs")
    try:
        for text in "over", "OVER":
            (view.raw / "m/f").write_text(text)
            assert view.job("cat m/f")[0] == text
    finally:
        isolation.unmount(view.raw / "m")
    assert view.job("cat m/f")[0] == "under"


@pytest.mark.parametrize("kind", ["ramfs", "tmpfs"])
def test_filesystems_with_and_without_file_handles(launch, node, kind):
    volume = node.site.folder("memory")
    isolation.mount(kind, volume, kind)
    try:
        view = launch(volume=volume).start()
        view.job("printf old >f; cat f")
        overwrite(view.raw / "f", b"new")
        assert view.job("cat f")[0] == "new"
    finally:
        isolation.unmount(volume)


def test_the_source_of_a_route_comes_and_goes(launch):
    view = launch().start(routes=[{"path": "demo/r", "kind": "folder", "source": "top/far/away"}],
                          sources=[{"name": "top"}])
    look = "ls; cat r/f 2>/dev/null"
    for text in "one", "two":
        assert view.job(look)[0] == ""
        (view.volume / "top/far/away").mkdir(parents=True)
        (view.volume / "top/far/away/f").write_text(text)
        assert view.job(look)[0] == f"r\n{text}"
        (view.volume / "top/far").rename(view.volume / text)


def test_a_folder_that_two_routes_reach(launch):
    view = launch().start(routes=[{"path": "demo/alias", "kind": "folder", "source": "demo/d"}])
    view.job("mkdir d; printf old >d/f; cat d/f d/g; ls d")
    view.job("printf new >alias/f; printf made >alias/g")
    assert view.job("cat d/f d/g; ls d")[0].split() == ["newmadef", "g"]


def test_a_mapped_name_made_outside_shows(launch):
    view = launch().start(routes=[{"path": "demo/w", "kind": "map_name", "name": "a", "stored": "b"}])
    (view.raw / "w/sub").mkdir(parents=True)
    view.job("cat w/sub/a")
    (view.raw / "w/sub/b").write_text("found")
    assert view.job("cat w/sub/a")[0] == "found"


def test_a_running_job_and_a_mount_see_each_other(launch):
    view, mount = launch().start(), launch().start(for_jobs=False)
    view.job("printf old >f")
    view.ask("begin", job=1)
    assert view.sh("cat f") == mount.sh("cat f") == "old"
    view.sh("printf longer >f")
    assert mount.sh("cat f") == "longer"
    view.sh("chmod 600 f")
    harness.wait_until(lambda: mount.sh("stat -c %a f") == "600", "the mount to see the job's change")
    mount.sh("printf LONGER >f")
    harness.wait_until(lambda: view.sh("cat f") == "LONGER", "the job to see the mount's change")
    assert view.ask("end", job=1)["changes"]["overlapped"]


def test_what_counts_as_overlap(launch):
    view = launch()
    for folder in view.raw / "unused/deep", view.volume / "base":
        folder.mkdir(parents=True)
    view.start(routes=[CONTEXT_FILE, {"path": "base", "kind": "folder", "source": "base", "read_only": True}])

    def overlaps(action):
        view.ask("begin", job=1)
        view.sh("cat .context.json; ls ../base; mkdir d; echo x >d/f; mv d/f g; rm -r d")
        action()
        return view.ask("end", job=1)["changes"]["overlapped"]

    def rewrite_context_file():
        (view.volume / "temp").write_text("{}")
        (view.volume / "temp").rename(view.raw / ".context.json")

    (view.raw / "before").touch()
    assert not overlaps((view.raw / "g").read_text)
    assert not overlaps(rewrite_context_file) and not overlaps(rewrite_context_file)
    assert not overlaps((view.volume / "base/object").touch)
    assert overlaps((view.raw / "unused/deep/f").touch)
    assert overlaps((view.raw / "before").unlink)


def test_a_receipt_tells_of_a_direct_writer(node):
    def overlapped(script, action=lambda: None):
        job = node.spawn([node.site.programs / "workfs", "exec", "demo", "--json", "-c", script], text=True)
        action()
        return json.loads(job.communicate(timeout=harness.PATIENCE_SECONDS)[0])["changes"]["overlapped"]

    def write_beside():
        harness.wait_until((node.volume / "demo/started").exists, "the job to start")
        (node.volume / "demo/go").touch()

    assert not overlapped("echo x >f; echo x >/tmp/t; echo x >~/h")
    assert overlapped("touch started; until test -e go; do sleep 0.02; done", write_beside)
    assert not overlapped("rm go")


def test_a_lock_keeps_data_that_nobody_changed(view):
    (view.raw / "f").write_bytes(b"a" * MIB)
    view.job("cat f >/dev/null")
    assert cost(view, "rchar", "flock f cat f | wc -c")[1] < MIB / 8


def test_a_new_file_with_the_old_number_is_watched(view):
    """ext4 gives a number out again at once, and within one tick also the creation time."""
    for _ in range(100):
        for text in "old", "new":
            (view.raw / "f").unlink(missing_ok=True)
            (view.raw / "f").write_text(text)
            view.ask("begin", job=1)
            assert (view.home / "f").read_text() == text
            view.ask("end", job=1)
        os.link(view.raw / "f", view.volume / "link")
        overwrite(view.volume / "link", b"NEW")
        view.ask("begin", job=1)
        assert (view.home / "f").read_text() == "NEW"
        view.ask("end", job=1)
        (view.volume / "link").unlink()


def test_an_idle_server_does_not_wake(view):
    def switches():
        return [line for task in sorted(Path(f"/proc/{view.process.pid}/task").iterdir())
                for line in harness.proc_read(task.name, "status").splitlines() if b"ctxt_switches" in line]

    def is_still():
        before = switches()
        time.sleep(0.3)
        return switches() == before

    view.job("echo x >f")
    (view.raw / "f").write_text("y")
    harness.wait_until(is_still, "the server to fall asleep")


NAMES = [folder + name for folder in ("", "a/", "b/", "a/b/") for name in "abc"]
SURVEY = f"""find . -mindepth 1 ! -name .context.json -printf '%p %y %m %n %s %T@ %l\\n' | sort
stat -c '%n %i' {' '.join(NAMES)} 2>/dev/null; cat {' '.join(NAMES)} 2>/dev/null"""


def change_at_random(rng, top):
    one, other = (top / rng.choice(NAMES) for _ in range(2))
    text = str(rng.randrange(10 ** rng.randrange(1, 6)))
    try:
        rng.choice([
            one.mkdir, one.mkdir, one.unlink, lambda: shutil.rmtree(one), lambda: one.write_text(text),
            lambda: one.write_text(text), lambda: overwrite(one, text[0].encode()), lambda: one.rename(other),
            lambda: one.rename(other), lambda: os.link(one, other, follow_symlinks=False),
            lambda: one.symlink_to("c"), lambda: one.chmod(rng.choice([0o755, 0o775])),
        ])()
    except OSError:
        pass


@pytest.mark.parametrize("kind", ENVIRONMENTS)
def test_random_changes_between_jobs(launch, kind):
    view, rng = launch(env=ENVIRONMENTS[kind]).start(), random.Random(kind)
    for step in range(40):
        for _ in range(rng.randrange(12)):
            change_at_random(rng, view.raw)
        view.ask("begin", job=step)
        for _ in range(rng.randrange(4)):
            change_at_random(rng, view.home)
        seen, true = (subprocess.run(["bash", "-c", SURVEY], cwd=top, capture_output=True, text=True).stdout
                      for top in (view.home, view.raw))
        assert seen == true, f"step {step}"
        view.ask("end", job=step)


@pytest.mark.parametrize("environment", ["watched", "no-watches"])
def test_a_mount_opens_a_known_file_that_was_renamed_over_another(launch, environment):
    view = launch(env=ENVIRONMENTS[environment]).start(for_jobs=False)
    (view.home / "old").write_text("old")
    (view.home / "new").write_text("new")
    (view.raw / "new").rename(view.raw / "old")
    assert (view.home / "old").read_text() == "new"
    assert os.listdir(view.home).count("new") == 0


@pytest.mark.parametrize("kind", ENVIRONMENTS)
def test_a_mount_lists_a_change_at_the_next_open(launch, kind):
    view = launch(env=ENVIRONMENTS[kind]).start(for_jobs=False)
    (view.home / "a/b/c").mkdir(parents=True)
    for count in range(20):
        for _ in range(2):
            assert len(os.listdir(view.home / "a/b/c")) == count
        ((view.raw if count % 3 else view.home) / "a/b/c" / str(count)).touch()


def test_a_mount_keeps_a_listing_that_nobody_changed(launch):
    view = launch().start(for_jobs=False)
    view.sh("mkdir d; cd d; touch $(seq 500)")

    def bytes_sent():
        before = view.proc_number("io", "wchar")
        assert len(os.listdir(view.home / "d")) == 500
        return view.proc_number("io", "wchar") - before

    assert bytes_sent() > 50_000
    harness.wait_until(lambda: bytes_sent() < 5000, "the listing to be kept")


@pytest.mark.parametrize("kind", ENVIRONMENTS)
def test_a_mount_opens_through_a_folder_that_was_replaced(launch, kind):
    view = launch(env=ENVIRONMENTS[kind]).start(for_jobs=False)
    for step, name in enumerate(["a", "a/b", "a/b/c", "a/b/c/d"] * 3):
        if step:
            (view.raw / name).rename(view.raw / f"old{step}")
        (view.raw / "a/b/c/d").mkdir(parents=True)
        (view.raw / "a/b/c/d/f").write_text(str(step))
        for _ in range(2):
            assert (view.home / "a/b/c/d/f").read_text() == str(step)


@pytest.mark.parametrize("for_jobs", [True, False], ids=["jobs", "mount"])
def test_a_reader_sees_what_a_write_only_descriptor_wrote(launch, for_jobs):
    file = launch().start(for_jobs=for_jobs).home / "f"
    with open(file, "wb", buffering=0) as writer, open(file, "rb", buffering=0) as reader:
        writer.write(b"old")
        with mmap.mmap(reader.fileno(), 3, prot=mmap.PROT_READ) as mapped:
            assert (os.pread(reader.fileno(), 9, 0), mapped[:]) == (b"old", b"old")
            os.pwrite(writer.fileno(), b"newer", 0)
            assert (mapped[:], os.pread(reader.fileno(), 9, 0)) == (b"new", b"newer")


@pytest.mark.parametrize("for_jobs", [True, False], ids=["jobs", "mount"])
def test_following_a_growing_file_gives_only_what_was_written(launch, for_jobs):
    view = launch().start(for_jobs=for_jobs)
    (view.home / "log").touch()
    with open(view.home / "log", "rb", buffering=0) as log:
        writer = view.spawn(["bash", "-c", "for i in {1..5000}; do echo line; done >log"])
        seen = b""
        while writer.poll() is None:
            seen += log.read(4096)
        assert (writer.returncode, (seen + log.read()).replace(b"line\n", b"-")) == (0, b"-" * 5000)


def test_a_mapping_undoes_no_write_to_the_rest_of_its_page(launch):
    view = launch().start()
    file = view.home / "f"
    file.write_bytes(bytes(4096))
    script = """import mmap, os
page = mmap.mmap(os.open("f", os.O_RDWR), 4096)
while not page[200]:
    page[100] = 1"""
    with open(os.open(file, os.O_WRONLY), "wb") as writer, open(file, "rb") as reader:
        mapper = view.spawn(["python3", "-c", script])
        harness.wait_until(lambda: os.pread(reader.fileno(), 1, 100) == b"\1", "the mapping")
        try:
            for count in range(2000):
                os.pwrite(writer.fileno(), b"%8d" % count, 0)
                assert os.pread(reader.fileno(), 8, 0) == b"%8d" % count
        finally:
            os.pwrite(writer.fileno(), b"\1", 200)
    assert mapper.wait(harness.PATIENCE_SECONDS) == 0
