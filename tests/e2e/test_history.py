"""What the history costs, and the room that it lives in."""

import os
import subprocess

import pytest

import isolation
from undokit import assert_same, paused, picture, step_of, steps, undo

MIB = 1 << 20


def folder(node, context="demo"):
    return node.volume / ".workfs/contexts" / context / "history"


def kept_bytes(node, context="demo"):
    return sum(path.lstat().st_blocks * 512 for path in folder(node, context).rglob("*"))


def fill(name, mebibytes):
    return f"head -c {mebibytes}M /dev/urandom >{name}"


def test_a_step_says_who_did_what(node):
    node.exec("mkdir d; touch d/f a b c")
    step = step_of(node, script := "mv d e; rm a; echo x >b; sed -i s/x/y/ c; touch new")
    listed = steps(node)[-1]
    assert listed.pop("started_at") <= listed.pop("ended_at") and listed.pop("kept_bytes") < 4096
    assert listed == {
        "id": step, "kind": "job", "who": "root", "node": node.json("status")["node"], "command": script,
        "state": "finished", "changes": {"created": 1, "modified": 2, "deleted": 1, "renamed": 1, "git": 0},
        "undoable": True, "reason": None, "undone_by": None, "undoes": None}


def test_what_changes_nothing_leaves_nothing(node):
    assert node.receipt("ls; echo x >/tmp/f; mkdir ~/d; echo y >~/d/f; rm -r ~/d")["history"] is None
    assert not folder(node).exists()
    assert node.receipt("mkdir d; echo x >d/f; mv d/f g; ln g h; rm -r d g h")["history"] is None
    assert [*folder(node).glob("*/*")] == []


def test_deleting_copies_no_data(node):
    node.exec(f"mkdir d; {fill('d/f', 2)}; {fill('d/g', 2)}; ln d/g ~/g")
    numbers = {(node.volume / "demo/d" / name).stat().st_ino for name in "fg"}
    step_of(node, "rm -rf d")
    assert {path.stat().st_ino for path in folder(node).glob("files/*/*")} == numbers
    assert sum(path.stat().st_size for path in folder(node).glob("steps/*")) < 8192
    assert node.exec("stat -c %h ~/g").stdout == "1\n"
    assert node.json("context", "show", "demo")["disk_usage_bytes"] == 2 * MIB
    undo(node)
    assert {(node.volume / "demo/d" / name).stat().st_ino for name in "fg"} == numbers
    assert node.exec("stat -c %h ~/g d/f").stdout == "2\n1\n"


@pytest.mark.parametrize("script, most", [
    ("for i in {1..99}; do echo line >>f; done", 0),
    ("for i in {1..9}; do echo page | dd of=f bs=4096 seek=1000 conv=notrunc status=none; done", 4096)])
def test_a_large_file_costs_only_what_changed(node, script, most):
    node.exec(f"{fill('f', 8)}; truncate -s 500M f")
    step_of(node, script)
    assert most < steps(node)[-1]["kept_bytes"] < most + 12000


def test_old_bytes_are_reflinked_where_the_volume_can(make_node, tmp_path):
    node = make_node()
    subprocess.run(f"truncate -s 400M image; mkfs.xfs -q image; mount -o loop image {node.volume}",
                   shell=True,
                   cwd=tmp_path, check=True)
    try:
        node.exec(f"{fill('data/f', 30)}; echo tail >>data/f; sync data/f")
        before, free = picture(node.volume / "demo/data"), os.statvfs(node.volume).f_bfree
        step_of(node, ": >data/f")
        [*_, journal] = sorted(folder(node).glob("steps/*"))
        assert journal.stat().st_size > 30 * MIB
        undone = subprocess.run(["grep", "write_bytes", f"/proc/{node.view_servers()[0]}/io"], text=True,
                                capture_output=True).stdout
        assert int(undone.split()[1]) < 45 * MIB, (undone, free)
        undo(node)
        assert_same(picture(node.volume / "demo/data"), before)
    finally:
        node.stop()
        isolation.unmount(node.volume)


def test_the_oldest_steps_make_way_for_the_context(node):
    node.run("context", "create", "demo", "--quota", "10M")
    node.exec(f"{fill('a', 3)}; {fill('b', 3)}; {fill('c', 3)}")
    removals = [step_of(node, f"rm {name}") for name in "abc"]
    growth = step_of(node, fill("d", 5))
    assert [step["id"] for step in steps(node)] == [removals[2], growth]
    assert kept_bytes(node) < 4 * MIB
    assert "left the history" in node.run("undo", "demo", removals[0], status=1).stderr
    undo(node, removals[2])
    assert (node.volume / "demo/c").stat().st_size == 3 * MIB


def test_a_file_that_a_later_step_needs_outlives_the_step_that_kept_it(node):
    node.run("context", "create", "demo", "--quota", "10M")
    node.exec(f"{fill('big', 6)}; echo text >a; ln a b; echo other >c")
    step_of(node, "rm big a c")
    node.exec("true")
    step_of(node, "rm b")
    last = step_of(node, fill("new", 6))
    assert len(steps(node)) == 2
    undo(node, last)
    undo(node)
    assert node.exec("cat b").stdout == "text\n"


@pytest.mark.parametrize("script",
                         [fill("f", 7), "dd if=/dev/zero of=f bs=1M count=7 conv=notrunc status=none"])
def test_a_step_that_is_too_large_runs_and_says_so(node, script):
    node.run("context", "create", "demo", "--quota", "10M")
    node.exec(fill("f", 7))
    receipt = node.receipt(script)
    assert not receipt["history"]["undoable"] and "room" in receipt["history"]["reason"]
    [step] = steps(node)
    assert (step["id"], step["undoable"], step["reason"]) == \
        (receipt["id"], False, receipt["history"]["reason"])
    assert kept_bytes(node) < MIB
    assert "not kept whole" in node.run("undo", "demo", status=1).stderr
    step_of(node, "rm f")
    undo(node)


def test_a_path_that_is_too_long_says_so(node):
    receipt = node.receipt("for i in {1..20}; do mkdir $(printf %0250d 0); cd 0*; done")
    assert (receipt["exit_code"], receipt["history"]["reason"]) == \
        (0, "it changed a path of more than 4095 bytes")


@pytest.fixture
def small(node):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", node.volume], check=True)
    yield node
    node.stop()
    isolation.unmount(node.volume)


@pytest.mark.parametrize("writer", ["demo", "other"])
def test_history_never_makes_a_write_fail(small, writer):
    small.exec(fill("f", 20))
    step_of(small, "rm f")
    assert kept_bytes(small) >= 20 * MIB
    small.exec("fallocate -l 33M f", context=writer)
    assert kept_bytes(small) < MIB


def test_a_volume_over_70_percent_keeps_only_a_little(small):
    small.exec(f"{fill('a', 5)}; echo text >b")
    step_of(small, "rm a")
    (small.volume / "filler").write_bytes(bytes(28 * MIB))
    small.run("gc")
    assert steps(small) == []
    step_of(small, "rm b")
    undo(small)
    assert small.exec("cat b").stdout == "text\n"


def test_steps_go_after_seven_days(node):
    node.exec("echo 1 >f")
    node.exec("rm f")
    last = step_of(node, "touch g")
    node.stop()
    for path in sorted(folder(node).glob("steps/*"))[:2]:
        version, begin, end, rest = path.name.split("-", 3)
        week_us = 7 * 24 * 3600 * 10**6
        path.rename(
            path.with_name(f"{version}-{int(begin, 16) - week_us:x}-{int(end, 16) - week_us:x}-{rest}"))
    node.run("gc")
    assert [step["id"] for step in steps(node)] == [last]
    assert [*folder(node).glob("files/*")] == []


def test_clearing_removes_all_that_was_kept(node):
    node.exec("echo secret >a; ln a b; echo secret >c")
    node.exec("rm a; echo x >c")
    assert node.json("history", "demo", "--clear")["cleared"] == 2
    assert steps(node) == [] == [*folder(node).glob("*/*")]
    assert (node.volume / "demo/b").stat().st_nlink == 1
    step_of(node, "rm b")
    undo(node)


def test_a_setting_turns_it_off(node):
    node.configure(history=False)
    assert node.receipt("touch f")["history"] is None
    node.run("file", "delete", "demo", "f")
    assert not folder(node).exists()
    assert '"history"' in node.run("undo", "demo", status=1).stderr


def test_an_archive_has_no_history(node):
    node.exec("echo secret >f")
    node.exec("rm f")
    node.run("context", "export", "demo", node.root / "demo.tar.zst")
    node.run("context", "import", "copy", node.root / "demo.tar.zst")
    assert not folder(node, "copy").exists()


@pytest.mark.parametrize("command", [["export", "demo", "out"], ["fork", "demo", "copy"]])
def test_an_undo_that_is_half_done_is_not_copied(node, command):
    node.exec("true")
    os.symlink("0" * 12, folder(node).with_name("undoing"))
    assert "has not finished" in node.run("context", *command, status=1).stderr
    node.exec("true")
    node.run("context", *command)


def test_a_damaged_or_newer_journal_is_refused(node):
    first = step_of(node, "touch a")
    second = step_of(node, "touch b")
    node.stop()
    journal = sorted(folder(node).glob("steps/*"))[-1]
    os.truncate(journal, journal.stat().st_size - 100)
    assert f"journal of step {second} is damaged" in node.run("undo", "demo", status=1).stderr
    assert [step["undoable"] for step in steps(node)] == [True, False]
    undo(node, first)
    journal.rename(journal.with_name("2" + journal.name[1:]))
    assert "newer version" in node.run("history", "demo", status=1).stderr
    assert "newer version" in node.receipt("touch c")["history"]["reason"]


def test_a_step_never_has_the_values_of_a_commands_variables(node):
    step_of(node, "{ export KEY='%s'; } || exit; touch f" % ("secret" * 300))
    assert steps(node)[0]["command"] == "touch f"


LOSE_THE_STEP = "for i in {1..20}; do mkdir $(printf %0250d 0); cd 0*; done"


@pytest.mark.parametrize("first, then", [
    ("mv f? ~/", "for f in ~/f?; do head -c 8M /dev/urandom >>$f; rm $f; done"),
    ("true", f"exec 3>>f1 4>>f2 5>>f3; rm f?; ({LOSE_THE_STEP}); for n in 3 4 5; do "
             "head -c 8M /dev/urandom >&$n; exec {n}>&-; done")])
def test_a_kept_file_cannot_grow_past_the_quota(node, first, then):
    node.run("context", "create", "demo", "--quota", "10M")
    for script in ["touch f{1..3}", first, then]:
        node.exec(script)
    assert kept_bytes(node) < 11 * MIB


def test_undoing_and_redoing_stays_within_the_quota(node):
    node.run("context", "create", "demo", "--quota", "10M")
    node.exec(fill("f", 3))
    step = step_of(node, fill("f", 3))
    for _ in range(5):
        step = undo(node, step)["step"]
    assert kept_bytes(node) < 8 * MIB


def test_what_an_undo_has_brought_back_takes_no_room_in_the_history(node):
    node.run("context", "create", "demo", "--quota", "10M")
    first = step_of(node, fill("f", 7))
    step_of(node, "rm f")
    undo(node)
    step_of(node, "touch g")
    assert steps(node)[0]["id"] == first


def test_a_step_behind_which_others_were_cleared_cannot_be_undone(node):
    node.exec("echo original >f")
    job = paused(node, "echo L1 >>f", "echo L2 >>f")
    node.exec("echo XXXXXXXXXXXXXXXX >f", "--parallel")
    node.run("history", "demo", "--clear")
    assert "left the history while it ran" in steps(node)[0]["reason"]
    job.communicate(b"\n")
    assert "left the history while it ran" in node.json("job", "list", "demo")[1]["history"]["reason"]
    assert "not kept whole" in node.run("undo", "demo", status=1).stderr
    step_of(node, "rm f")
    undo(node)


def test_an_undo_is_rolled_back_also_over_the_quota(node):
    node.run("context", "create", "demo", "--quota", "4M")
    node.exec(fill("data/y", 1))
    step_of(node, f"{fill('data/x', 1)}; rm data/y")
    (node.volume / "demo/direct").write_bytes(bytes(5 * MIB))
    before = picture(node.volume / "demo/data")
    assert node.json("undo", "demo", status=1)["state"] == "failed"
    assert_same(picture(node.volume / "demo/data"), before)


def test_an_undo_that_the_volume_has_no_room_for_does_not_begin(small):
    small.exec(fill("f", 1))
    step_of(small, fill("f", 1))
    (small.volume / "filler").write_bytes(bytes(os.statvfs(small.volume).f_bavail * 4096 - MIB))
    assert "make room there first" in small.run("undo", "demo", status=1).stderr


def test_a_write_that_could_never_fit_takes_nobodys_history(small):
    small.exec("echo precious >f")
    step_of(small, "rm f")
    (small.volume / "filler").write_bytes(bytes(15 * MIB))
    small.exec("fallocate -l 35M f", context="other", status=1)
    assert len(steps(small)) == 2
