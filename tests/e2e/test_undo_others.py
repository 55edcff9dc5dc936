"""Undo and diff where others have been at work too: direct writers, other nodes, other names, git itself."""

import os
import subprocess
import time

import pytest

import gitkit
from harness import wait_until
from undokit import paused, step_of, steps, undo


def append(node, name, text="by hand\n"):
    with open(node.volume / "demo" / name, "a") as file:
        file.write(text)


def conflicts(node, *args):
    return {each["path"]: each["step"] for each in undo(node, *args, status=1)["conflicts"]}


@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize("script", ["rm a", "sed -i s/old/x/ a"])
def test_later_work_under_another_name_stays(node, is_direct, script):
    node.exec("echo old >a; ln a b")
    step = step_of(node, script)
    later = append(node, "b") if is_direct else step_of(node, "echo by hand >>b")
    assert conflicts(node, step) == {"a": later}
    undo(node, step, "--force")
    assert node.exec("cat a b").stdout == "old\nold\nby hand\n"


@pytest.mark.parametrize("first, last", [("echo 1 >>f", "sed -i s/0/x/ f"), ("sed -i s/0/x/ f", "rm f")])
def test_since_sees_a_direct_edit_of_a_file_that_is_gone(node, first, last):
    node.exec("echo 0 >f")
    step = step_of(node, first)
    append(node, "f")
    step_of(node, last)
    assert conflicts(node, step, "--since") == {"f": None}


def test_a_direct_write_between_two_of_a_job_is_a_conflict(node):
    node.exec("echo 0 >f")
    job = paused(node, "echo 1 >>f", "echo 2 >>f")
    append(node, "f")
    job.communicate(b"\n")
    assert conflicts(node) == {"f": None}


@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize("first, path, then",
                         [("mkdir -p d/e", "d/e/f", "rm -r d"), ("echo draft >f", "f", "rm f"),
                          ("mkdir d", "d/f", "rm d/f")])
def test_what_a_job_takes_from_others_while_it_runs_comes_back(node, is_direct, first, path, then):
    job = paused(node, first, then)
    [step] = [each["id"] for each in steps(node)]
    if is_direct:
        (node.volume / "demo" / path).write_text("an hour of work\n")
    else:
        node.run("file", "write", "demo", path, input="an hour of work\n")
    job.communicate(b"\n")
    assert "-an hour of work" in node.run("diff", "demo", step).stdout
    undo(node, step)
    assert (node.volume / "demo" / path).read_text() == "an hour of work\n"


def test_steps_that_ran_side_by_side_name_each_other(node):
    node.exec("touch f")
    job = paused(node, "echo A1 >>f", "echo A2 >>f")
    first = steps(node)[-1]["id"]
    second = step_of(node, "echo B >>f", "--parallel")
    job.communicate(b"\n")
    assert conflicts(node, first) == {"f": second}
    assert f"step {first} ran beside it" in node.run("undo", "demo", second, status=1).stderr
    undo(node, first, "--since")
    assert node.exec("cat f").stdout == ""


def test_a_write_on_another_node_has_its_own_diff(node, other):
    node.exec("true")
    mount = other.mount()
    job = paused(node, "echo job1 >f", "echo job2 >f")
    (mount / "f").write_text("mine\n")
    wait_until(lambda: steps(node)[-1]["state"] == "finished", "the burst to end")
    job.communicate(b"\n")
    assert node.run("diff", "demo", steps(node)[-1]["id"]).stdout.endswith("-job1\n+mine\n")


@pytest.mark.parametrize("script, direct", [("rm d/f", "mv d e"), ("mv d e", "mv e mine; mkdir e")])
def test_a_folder_that_was_moved_directly_is_a_conflict(node, script, direct):
    node.exec("mkdir d; echo 1 >d/f")
    step_of(node, script)
    subprocess.run(direct, shell=True, cwd=node.volume / "demo", check=True)
    assert [*conflicts(node).values()] == [None]


def test_an_undo_that_finds_nothing_to_do_still_counts(node):
    node.exec("echo 1 >f; chmod +x f")
    assert node.receipt("chmod +x f")["history"] is None
    step_of(node, "echo 2 >>f")
    (node.volume / "demo/f").unlink()
    assert 'could not bring back "f"' in node.run("undo", "demo", "--force").stderr
    assert steps(node)[1]["undone_by"]


def test_an_undo_past_later_steps_warns_of_old_times(node):
    step = step_of(node, "echo source >in")
    step_of(node, "cp in out")
    printed = node.run("undo", "demo", step).stdout
    assert "echo source >in" in printed and "touch them" in printed
    assert "touch them" not in node.run("undo", "demo").stdout


def test_a_file_that_was_moved_home_has_no_history_there(node):
    node.exec("echo 1 >f")
    step_of(node, "mv f ~/f")
    assert node.receipt("echo 2 >>~/f")["history"] is None
    undo(node)
    assert node.exec("cat f ~/f").stdout == "1\n1\n2\n"


def test_a_diff_shows_no_version_that_a_lost_step_has_overwritten(node):
    node.exec("echo one >f")
    step = step_of(node, "echo two >>f")
    node.exec(
        "echo three >>f; (for i in {1..20}; do mkdir $(printf %0250d 0); cd 0*; done); echo WRONG..... >f")
    assert [each["left_out"] for each in node.json("diff", "demo", step)["files"]] == ["gone"]


def test_a_rule_follows_a_file_whose_folder_was_renamed(node):
    node.exec("mkdir new")
    step = step_of(node, "echo hunter2 >new/key")
    node.exec("mv new secrets")
    (node.config / "settings.json").write_text('{"permissions": {"deny": ["file(read:**/secrets/**)"]}}')
    assert [each["left_out"] for each in node.json("diff", "demo", step)["files"]] == ["withheld"]


def test_a_pattern_without_a_slash_matches_at_any_depth(node):
    node.exec("touch data/a.py data/b.c")
    assert [each["path"] for each in node.json("diff", "demo", "--path", "*.py")["files"]] == ["data/a.py"]


def test_a_repair_does_not_stand_in_the_way(node, tree):
    gitkit.job(node, "echo new >new; git add new; git commit -qm new; echo unsaved >>new")
    show = "cd repos/app; git status -s; git log --format=%s; git fsck --no-dangling"
    before = node.exec(show).stdout
    assert node.receipt("rm -rf repos/app/* ../.repos/app/.git/*", status=None)["published"][0]["repaired"]
    undo(node)
    assert node.exec(show).stdout == before


def test_after_a_worktree_is_removed_only_its_files_are_in_question(node, tree):
    name = min(set(os.listdir(tree)) - {".git"})
    gitkit.job(node, f"git rm -q {name}; git commit -qm gone")
    node.run("worktree", "remove", "demo", "app")
    assert conflicts(node) == {f"repos/app/{name}": None}
    undo(node, "--force")
    assert os.listdir(tree) == [name]


def test_a_ref_comes_back_with_objects_that_were_pruned(node, tree):
    gitkit.job(node, "echo new >new; git stash -qu")
    step = step_of(node, "cd repos/app; git stash drop")
    step_of(node, "cd repos/app; git prune")
    undo(node, step)
    assert node.exec("cd repos/app; git fsck --no-dangling; git stash pop >/dev/null; cat new").stdout == \
        "new\n"


def test_a_bare_repository_keeps_the_objects_of_later_refs(node, tree):
    node.exec("git init -q --bare data/bare")
    step = step_of(node, "git -C repos/app push -q $PWD/data/bare HEAD:refs/heads/a")
    step_of(node, "git -C repos/app push -q $PWD/data/bare HEAD:refs/heads/b")
    undo(node, step)
    assert node.exec("cd data/bare; git fsck 2>/dev/null && git branch").stdout == "  b\n"


def test_a_hook_that_only_its_owner_had_is_set_aside(node):
    node.exec("true")
    repository = node.volume / "demo/data/own"
    subprocess.run(["git", "init", "-q", repository], check=True)
    node.exec("git -C data/own config a.b c; git init -q data/jobs; git -C data/jobs config a.b c")
    (hook := repository / ".git/hooks/pre-commit").write_text("my only copy")
    os.utime(hook, (time.time() + 1,) * 2)
    step_of(node, "rm -rf data/*")
    [aside] = (node.volume / ".workfs/contexts/demo/.set-aside").iterdir()
    assert (aside / "pre-commit").read_text() == "my only copy" and str(aside) in node.log()
