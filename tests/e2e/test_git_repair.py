"""A repair changes only what is damaged, keeps the old state, and takes no valid state for damage."""

from pathlib import Path

import pytest

from gitkit import PRELUDE, commit, git, job, private_dir, publish, refs, snapshot, sync

OWN = "refs/workfs/contexts/demo"
NAMES = """own=$(git rev-parse --git-dir); common=${own%/worktrees/*}
object() { local id=$(git rev-parse "$1"); echo "$common/objects/${id::2}/${id:2}"; }
"""
# Much of this is never published.
WORK = """git config my.setting kept; echo true >$common/hooks/pre-push
git switch -qc feature; save f 1; git tag -am one v1; git notes add -m note; git switch -q workfs/demo
git pack-refs --all; save a 1; git branch -f main; echo stashed >a; git stash -q; echo staged >s; git add s
"""
STATE = """git for-each-ref refs/heads refs/tags refs/notes refs/stash; git stash list; git reflog feature
git status -sb; git show :s; git config my.setting; cat $common/hooks/pre-push; git fsck --no-dangling 2>&1
"""


def test_valid_states_are_left_alone(node, base, tree):
    job(node, "save a 1; git branch side; echo stashed >a; git stash -q")
    for script in [
        "git checkout -q --orphan fresh",
        "git branch -qD workfs/demo; git checkout -q --orphan workfs/demo",
        "git branch -qD side; git switch -q --orphan empty; rm $own/index",
        "git -c core.logAllRefUpdates=false checkout -ql --orphan logged",
        "git switch -qf main; git pack-refs --all; find $common/refs -mindepth 1 -type d -empty -delete",
        "git -c core.preferSymlinkRefs=true switch -qc linked; test -L $own/HEAD",
        "save b 1; git -c pack.indexVersion=1 repack -adlq",
        "git branch moved; mv $common/config $common/mine; ln -s mine $common/config",
        "git branch split; git update-index --split-index",
    ]:
        account = publish(node, NAMES + script)
        assert not account["repaired"] and not account.keys() & {"stranded", "error"}, (script, account)
        before = snapshot(private_dir(node) / "worktrees")
        assert not sync(node)["published"]["repaired"], script
        assert snapshot(private_dir(node) / "worktrees") == before, script
    assert job(node, "git stash list | wc -l") == "1"
    assert git(node, base, "log", "-1", "--format=%s", f"{OWN}/heads/linked") == "b 1"
    assert f"{OWN}/heads/side" not in refs(node, base)


def test_the_first_commit_of_an_unborn_branch_is_published(node, base, tree):
    assert publish(node, "git branch -qm old; git checkout -q --orphan workfs/demo")["head"] is None
    assert node.json("worktree", "list", "demo")[0]["commit"] is None
    publish(node, "git commit -qm root")
    assert git(node, base, "log", "--format=%s", "workfs/demo") == "root"


@pytest.mark.parametrize("damage, kept", [
    ("echo junk >$own/HEAD", "worktrees/workfs-demo/HEAD"),
    ("echo junk >$common/refs/heads/workfs/demo", "refs/heads/workfs/demo"),
    ("echo junk >$common/refs/stash", "refs/stash"),
    ("echo junk >>$common/packed-refs", "packed-refs"),
    ("echo junk >$common/shallow", "shallow"),
    ("rm -r $common/refs; echo junk >$common/refs", "refs"),
    ("sed -i /workfs.demo/d $common/packed-refs; rm $common/refs/heads/workfs/demo", None),
])
def test_all_that_is_sound_survives(node, base, tree, damage, kept):
    receipt = node.receipt(f"{PRELUDE}{NAMES}{WORK}({STATE}) >../../data/before; {damage}")
    [account] = receipt["published"]
    if not account["repaired"]:
        account = sync(node)["published"]
    assert account["repaired"] and account["cause"]
    assert job(node, NAMES + STATE) == (node.volume / "demo/data/before").read_text().strip()
    assert {f"{OWN}/heads/feature", f"{OWN}/heads/main", f"{OWN}/tags/v1"} <= set(refs(node, base))
    if kept:
        assert "junk" in Path(account["set_aside"]["path"], kept).read_text()
        assert "junk" in job(node, f"cat {account['set_aside']['in_jobs']}/{kept}")
    assert not sync(node)["published"]["repaired"]


def test_a_corrupt_object_costs_only_the_commits_that_need_it(node, base, tree):
    account = publish(node, f"""{NAMES}{WORK}({STATE}) >../../data/before; git stash -q
        git switch -qc bad; save sound 1; save hurt 2; save later 3; git switch -q -; git stash pop -q --index
        rm -f $(object bad:hurt); echo junk >$(object bad:hurt)""")
    assert "worktree sync" in account["skipped"]["refs/heads/bad"]
    old = job(node, "git rev-parse bad")
    account = sync(node)["published"]
    assert "stranded" not in account and old in account["repairs"]["refs/heads/bad"]
    assert Path(account["set_aside"]["path"], "refs/heads/bad").read_text() == f"{old}\n"
    assert git(node, base, "log", "-1", "--format=%s", f"{OWN}/heads/bad") == "sound 1"
    assert job(node, f"git branch -qD bad; {NAMES}{STATE}") == \
        (node.volume / "demo/data/before").read_text().strip()
    # With the corrupt file out of the way, the same content makes the old commits whole.
    publish(node, f"echo 2 | git hash-object -w --stdin; git branch bad {old}")
    assert refs(node, base)[f"{OWN}/heads/bad"] == old


def test_only_staged_content_that_is_lost_is_unstaged(node, tree):
    job(node, NAMES + "echo 1 >a; echo 2 >b; echo 3 >README; git add .; rm -f $(object :b) $(object :README)")
    assert sync(node)["published"]["repaired"]
    assert job(node, "git status -s; git fsck --no-dangling 2>&1") == "M README\nA  a\n?? b"


def test_the_command_line_and_the_log_say_where(node, tree):
    notices = node.exec(PRELUDE + "echo junk >$(git rev-parse --git-dir)/HEAD").stderr
    [folder] = (private_dir(node) / "wreckage").iterdir()
    assert str(folder) in notices and str(folder) in node.log()
    (private_dir(node) / "config").write_text("[junk")
    printed = node.run("worktree", "sync", "demo", "app").stdout
    assert any(str(other) in printed for other in folder.parent.iterdir() if other != folder)


@pytest.mark.parametrize("limit", ["--quota", "--inodes"])
def test_repairs_cannot_grow_a_context_past_its_quota(node, tree, limit):
    wreck = PRELUDE + "printf x | dd of=../../../.repos/app/.git/worktrees/workfs-demo/HEAD conv=notrunc"
    node.run("context", "set", "demo", limit, "1")
    before = set(snapshot(private_dir(node)))
    assert "over its quota" in node.receipt(wreck)["published"][0]["error"]
    assert "over its quota" in node.run("worktree", "sync", "demo", "app", status=1).stderr
    assert set(snapshot(private_dir(node))) == before
    node.run("context", "set", "demo", limit, "1000000")
    assert node.receipt("true")["published"][0]["repaired"]


def test_the_config_that_jobs_see_is_mended(node, tree):
    job(node, NAMES + "git config my.setting lost; echo '[junk' >>$common/config")
    aside = sync(node)["published"]["set_aside"]["in_jobs"]
    seen = job(node, f"git status -sb; tail -n 1 {aside}/config.old; rm -r {aside}")
    assert seen == "## workfs/demo\n[junk"
    node.run("worktree", "remove", "demo", "app")


def test_a_rebase_under_way_holds_back_a_sync_and_a_removal(node, base, tree):
    job(node, "save a 1; echo only >a\n"
              "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -q -i --autostash HEAD~")
    git(node, base, "update-ref", "refs/heads/workfs/demo", commit(node, base, {"theirs": "1"}))
    assert "under way" in sync(node)["sync"]["kept"]["refs/heads/workfs/demo"]
    assert "under way" in node.run("worktree", "remove", "demo", "app", status=1).stderr
    assert job(node, "git rebase --continue >&2; cat a") == "only"
