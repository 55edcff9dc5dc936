"""Fetching ahead on network storage, judged by the requests that reach the volume."""

import json
import os
import subprocess
import time

import pytest

from harness import wait_until
from stagekit import stage_metrics

NAMES = [f"rest{i:02}" for i in range(20)]
FIRST = ["first0", "first1", "first2"]
READ_FIRST = "cat first0 first1 first2 >/dev/null"
SERVE = 'cd data/folder && while read -r line; do eval "$line" 2>&1; echo; echo END; done'


class Shell:
    """A job that stays in data/folder, and runs one line at a time."""

    def __init__(self, node):
        self.client = node.start(SERVE, "--stdin", "--parallel", stdin=subprocess.PIPE)
        self("true")

    def __call__(self, line):
        self.client.stdin.write(line.encode() + b"\n")
        self.client.stdin.flush()
        output = b""
        while (more := self.client.stdout.readline()) != b"END\n":
            assert more, self.client.stderr.read()
            output += more
        return output.decode().strip()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.client.stdin.close()
        assert kind or self.client.wait() == 0


def fill(node, names=FIRST + NAMES, text="old"):
    """Makes data/folder as a direct writer would, and returns it."""
    node.exec("true")
    folder = (node.slow.disk if hasattr(node, "slow") else node.disk) / "demo/data/folder"
    folder.mkdir()
    for name in names:
        (folder / name).write_text(text)
    for path in [folder, *folder.iterdir()]:
        node.site.own(path)
    return folder


def let_settle(folder):
    """The view trusts a file's times only once they are a second old."""
    newest = max(path.stat().st_ctime for path in folder.iterdir())
    wait_until(lambda: time.time() > newest + 1.2, "the files to age")


def asked(node, operations, pattern="*/folder/*"):
    return [path for _, path in node.slow.requests(operations, pattern)]


def fetched(node):
    """Unlike the volume's log, it leaves out the quota's scans."""
    return stage_metrics(node)["read_ahead_fetched_total"]


def fetch_all(shell):
    """Has every name and file of the folder fetched, but gives the kernel none of the first two of NAMES."""
    shell(f"cat {' '.join(FIRST + NAMES[2:])} >/dev/null")


@pytest.mark.threads
def test_a_folder_that_is_being_read_is_fetched_in_parallel(slow_node):
    fill(slow_node)
    slow_node.slow.hang("open", "*/folder/rest*")
    with Shell(slow_node) as shell:
        shell(READ_FIRST)
        wait_until(lambda: len(asked(slow_node, "open", "*/rest*")) >= 8, "opens side by side")
        slow_node.slow.heal()
        assert shell("cat rest*") == "old" * len(NAMES)
    assert sorted(asked(slow_node, "open", "*/rest*")) == [f"/demo/data/folder/{name}" for name in NAMES]


@pytest.mark.threads
@pytest.mark.parametrize("before", ["true", "ls -l data/folder"])
def test_a_tree_that_is_being_walked_is_listed_in_parallel(slow_node, before):
    folder = fill(slow_node, [])
    for name in FIRST + NAMES:
        (folder / name / "inner").mkdir(parents=True)
    slow_node.exec(before)
    slow_node.slow.forget()
    slow_node.slow.hang("readdir", "*/folder/rest*")
    with Shell(slow_node) as shell:
        shell("ls first0 first1")
        wait_until(lambda: len(set(asked(slow_node, "readdir", "*/rest??"))) >= 8, "listings side by side")
        slow_node.slow.heal()
        assert shell("find . -name inner | wc -l") == str(len(FIRST + NAMES))


@pytest.mark.threads
def test_what_the_last_job_used_is_checked_in_parallel_at_the_start(slow_node):
    node, folder = slow_node, fill(slow_node, [])
    for name in NAMES[:8]:
        (folder / name).mkdir()
        (folder / name / "used").write_text("old")
    node.exec("cat data/folder/*/used")
    node.run("file", "list", "demo")
    (folder / "rest00/used").write_text("newer")
    node.slow.forget()
    node.slow.hang("getattr", "*/used")
    client = node.start("read; cat data/folder/*/used", "--stdin", stdin=subprocess.PIPE)
    wait_until(lambda: len(set(asked(node, "getattr", "*/used"))) == 8, "lookups ahead of the job")
    node.slow.heal()
    assert client.communicate(b"\n")[0] == b"newer" + b"old" * 7


@pytest.mark.threads
@pytest.mark.parametrize("use", ["stat --cached=never", "rm"])
def test_names_that_the_kernel_still_has_are_fetched_anew(slow_node, use):
    fill(slow_node)
    with Shell(slow_node) as shell:
        shell("stat first* rest*; ln -s held lock")
        before = fetched(slow_node)
        shell(f"{use} {' '.join(FIRST + NAMES[:5])}")
        wait_until(lambda: fetched(slow_node) - before >= len(NAMES[5:]), "the other names")


@pytest.mark.threads
def test_the_quotas_scan_asks_about_a_folders_names_in_parallel(slow_node):
    slow_node.configure(read_ahead=False)
    fill(slow_node, [f"rest{i}" for i in range(40)])
    slow_node.slow.remount()
    slow_node.slow.hang("getattr", "*/folder/rest*")
    client = slow_node.start("echo a >a; sync a")
    wait_until(lambda: len(set(asked(slow_node, "getattr"))) >= 8, "requests side by side")
    slow_node.slow.heal()
    assert client.wait() == 0
    assert json.loads((slow_node.slow.disk / "demo/.context.json").read_text())["disk_usage_bytes"] == 122


def test_a_job_that_repeats_the_last_has_nothing_else_fetched(slow_node):
    folder = fill(slow_node, [])
    for name in FIRST:
        (folder / name / "inner").mkdir(parents=True)
    slow_node.exec("ls -l data/folder")
    before = fetched(slow_node)
    slow_node.exec("ls -l data/folder")
    # Five names, and the two folders that hold them.
    assert fetched(slow_node) - before <= 7


def test_a_job_that_does_something_else_has_little_of_that_checked(slow_node):
    fill(slow_node, [f"rest{i}" for i in range(400)])
    slow_node.exec("stat data/folder/* >/dev/null")
    before = fetched(slow_node)
    client = slow_node.start("read", "--stdin", stdin=subprocess.PIPE)
    wait_until(lambda: fetched(slow_node) - before >= 32, "the first names")
    client.communicate(b"\n")
    assert fetched(slow_node) - before <= 32 + 408 // 8


def test_a_warm_read_opens_no_file_on_the_volume(slow_node):
    let_settle(fill(slow_node))
    assert slow_node.exec("cat data/folder/*").stdout == "old" * len(FIRST + NAMES)
    slow_node.slow.forget()
    assert slow_node.exec("cat data/folder/*").stdout == "old" * len(FIRST + NAMES)
    assert asked(slow_node, "open read") == []


@pytest.mark.parametrize("sharing", ["shared", "exclusive"])
def test_looking_for_holes_opens_only_a_file_that_may_have_some(slow_node, sharing):
    slow_node.configure(sharing=sharing)
    folder = fill(slow_node, ["dense", "sparse"])
    os.truncate(folder / "sparse", 1 << 16)
    let_settle(folder)
    slow_node.stop()
    slow_node.exec("cat data/folder/* >/dev/null")
    slow_node.slow.forget()
    seek = 'open F, $_; print map({ (sysseek(F, $$_[0], $$_[1]) || $!) . "," } [1, 3], [1, 4], [3, 3]), "\\n"'
    found = slow_node.exec(f"cd data/folder; perl -e 'for (qw(dense sparse)) {{ {seek} }}'").stdout
    assert found.splitlines()[0] == "1,3,No such device or address,"
    assert asked(slow_node, "open") == ["/demo/data/folder/sparse"]


@pytest.mark.threads
def test_three_names_of_a_huge_folder_fetch_few_and_none_after_the_job(slow_node):
    fill(slow_node, FIRST + [f"rest{i}" for i in range(1000)])
    slow_node.slow.forget()
    with Shell(slow_node) as shell:
        shell(READ_FIRST)
        slow_node.slow.wait_for("open", "*/rest*")
        assert len(set(asked(slow_node, "getattr"))) <= 200
    slow_node.exec("true")
    opened = asked(slow_node, "open")
    slow_node.stop()
    assert asked(slow_node, "open") == opened and len(opened) <= 40


def test_open_files_hold_a_bounded_amount_of_fetched_data(slow_node):
    folder = fill(slow_node, [f"rest{i}" for i in range(300)], "")
    for path in folder.iterdir():
        with path.open("r+") as file:
            file.truncate(256 << 10)
    slow_node.exec("for name in data/folder/*; do exec {fd}<$name; done")
    # 32 MiB, and a file for each thread that was fetching when that was reached.
    assert 0 < len(set(asked(slow_node, "read"))) <= 128 + 65


def test_it_can_be_turned_off(slow_node):
    slow_node.configure(read_ahead=False)
    fill(slow_node)
    assert slow_node.exec("cd data/folder; cat first* rest00").stdout == "old" * 4
    assert asked(slow_node, "open") == [f"/demo/data/folder/{name}" for name in FIRST + ["rest00"]]


@pytest.mark.threads
@pytest.mark.parametrize("beside", [False, True], ids=["after-a-job", "beside-a-job"])
def test_a_job_sees_what_a_direct_writer_did_before_it(stacked_node, beside):
    folder = fill(stacked_node)
    let_settle(folder)
    with Shell(stacked_node) as shell:
        fetch_all(shell)
        if not beside:
            shell.client.stdin.close()
            shell.client.wait()
        for name in "rest00", "rest05":
            (folder / name).write_text("new")
        (folder / "rest06").write_text("longer")
        (folder / "rest01").unlink()
        (folder / "rest07").rename(folder / "rest08")
        (folder / "rest99").write_text("made")
        expected = "".join(f"{path.name}:{path.read_text()}\n" for path in sorted(folder.iterdir()))
        assert stacked_node.exec("cd data/folder; grep . *", "--parallel").stdout == expected


def test_a_file_that_lost_a_link_is_fresh_in_the_next_job(stacked_node):
    folder = fill(stacked_node)
    stacked_node.exec("cd data/folder; cat * >/dev/null; ln rest10 link; rm link; cat rest10")
    (folder / "rest10").write_text("new")
    with Shell(stacked_node) as shell:
        shell("ls -l")
        assert shell(f"{READ_FIRST}; cat rest10") == "new"


@pytest.mark.threads
def test_a_lock_drops_what_was_fetched(stacked_node):
    folder = fill(stacked_node)
    with Shell(stacked_node) as shell:
        fetch_all(shell)
        shell("exec 5<rest01")
        for name in "rest00", "rest01", "rest99":
            (folder / name).write_text("newer")
        assert shell("flock -s 5; cat - rest00 rest99 <&5") == "newer" * 3


@pytest.mark.parametrize("lock", ["mkdir lock", "(set -C; : >lock)", "ln -s held lock"])
def test_so_does_a_lock_that_is_a_name(stacked_node, lock):
    folder = fill(stacked_node)
    with Shell(stacked_node) as shell:
        fetch_all(shell)
        (folder / "rest00").write_text("newer")
        assert shell(f"{lock} && cat rest00") == "newer"


@pytest.mark.threads
@pytest.mark.parametrize("change, check, expected", [
    ("echo new >>rest00", "cat rest00; stat -c %s rest00", "oldnew\n7"),
    ("echo new >link", "cat rest00", "new"),
    ("chmod 600 link; rm link", "stat -c '%a %h' rest00", "600 1"),
    ("echo new >made; mv made rest00", "cat rest00", "new"),
    ("mv rest00 moved", "cat moved; test -e rest00 || echo gone", "oldgone"),
    ("printf n 1<>rest01", "cat <&5", "nld"),
    ("rm rest01", "cat <&5", "old"),
    ("/usr/bin/python3 -c 'import mmap, os; mmap.mmap(os.open(\"rest01\", os.O_RDWR), 3)[0] = 110'",
     "cat <&5", "nld"),
], ids=["append", "hard-link", "attributes", "replace", "rename", "open", "unlink", "mapping"])
def test_a_job_sees_what_a_parallel_one_changes(stacked_node, change, check, expected):
    folder = fill(stacked_node)
    (folder / "link").hardlink_to(folder / "rest00")
    with Shell(stacked_node) as reader, Shell(stacked_node) as writer:
        fetch_all(reader)
        reader("exec 5<rest01")
        assert writer(change) == ""
        assert reader(check) == expected


def test_a_listing_has_the_number_of_a_file_that_was_renamed_over_another(stacked_node):
    folder = fill(stacked_node, ["a.new", "b.new"])
    # Only the start of a long listing comes with attributes. The lock drops any earlier listing.
    script = """if True:
        import fcntl, os
        for name in "a", "b":
            with open(name + ".new") as file:
                fcntl.flock(file, fcntl.LOCK_SH)
            os.rename(name + ".new", name + "/target")
            print([entry.inode() - entry.stat().st_ino for entry in list(os.scandir(name))
                   if entry.name == "target"])"""
    for name in "a", "b":
        (folder / name).mkdir()
        for file in ["target", *(f"{i:0200}" for i in range(400))]:
            (folder / name / file).touch()
        stacked_node.site.own(folder / name)
    done = stacked_node.run("exec", "demo", "--cwd", "data/folder", "--", "/usr/bin/python3", "-c", script)
    assert done.stdout == "[0]\n[0]\n"


@pytest.mark.threads
def test_the_reader_of_a_file_that_is_replaced_keeps_the_old_one(stacked_node):
    folder = fill(stacked_node)
    with Shell(stacked_node) as shell:
        fetch_all(shell)
        shell("exec 5<rest00")
        (folder / "made").write_text("newer")
        (folder / "made").rename(folder / "rest00")
        assert stacked_node.exec("cat data/folder/rest00", "--parallel").stdout == "newer"
        assert shell("read -r -u 5 text; echo $text") == "old"


@pytest.mark.threads
def test_a_cached_file_that_stays_open_is_opened_on_the_volume(slow_node):
    """Or its reader, perhaps a running program, would lose it when a direct writer replaced it."""
    let_settle(fill(slow_node, ["file"]))
    slow_node.exec("cat data/folder/file")
    slow_node.slow.forget()
    with Shell(slow_node) as shell:
        shell("exec 5<file")
        wait_until(lambda: asked(slow_node, "open"), "an open on the volume")
        assert shell("cat <&5") == "old"
