"""What a context publishes counts toward its quota, and the git helper has limits that follow the job's."""

import json

import pytest

from gitkit import PRELUDE, fsck, git, job, private_dir, publish, refs, sync
from packkit import pack

BRANCH = "refs/heads/workfs/demo"
MIB = 1 << 20
ADD = "head -c 1M /dev/urandom >blob; git add blob; git commit -qm blob\n"
RESET = "git reset -q --hard main\n"
COLLECT = "git reflog expire --expire=now --all; git gc -q --prune=now\n"
LFS = "git lfs install --local >/dev/null; git lfs track blob >/dev/null; git add .gitattributes\n"
SUBMODULE = f"git init -q lib; (cd lib; {ADD}); git add lib 2>/dev/null; git commit -qm lib\n"
PACKED_REFS = "$(git rev-parse --git-common-dir)/packed-refs"
UNTAG = f"sed -i /tags.z/d {PACKED_REFS}"


def bomb(levels, leaf="100644 blob $(git rev-parse HEAD:README)"):
    """Commits a few trees that name ten to the power of levels entries."""
    return f"""entry="{leaf}"; for i in $(seq {levels}); do
        entry="040000 tree $(for j in $(seq 10); do printf '%s\\tn%s\\n' "$entry" $j; done | git mktree)"
        done
        git update-ref HEAD $(git commit-tree -m bomb ${{entry##* }})"""


def tags(count):
    return f"""seq -f "$(git rev-parse HEAD) refs/tags/z%06.0f" {count} >>{PACKED_REFS}"""


def used(node, context="demo"):
    """In MiB, to the nearest."""
    return round(node.json("context", "show", context)["disk_usage_bytes"] / MIB)


def records(node):
    return private_dir(node).parent.parent / "worktrees/app"


def limit(node, *flags):
    node.run("context", "set", "demo", *flags)


def collect(node, base):
    git(node, base, "gc", "-q", "--prune=now")


def has(node, base, commit):
    return git(node, base, "cat-file", "-t", commit, status=None) == "commit"


@pytest.mark.parametrize("add, drop", [
    (ADD, COLLECT),
    ("for i in $(seq 110); do echo $i >f$i; done; git add .; " + ADD, COLLECT),
    (LFS + ADD, "rm -r $(git rev-parse --git-common-dir)/lfs/objects; git branch other"),
    (SUBMODULE, "rm -rf lib\n" + COLLECT),
], ids=["loose", "pack", "lfs", "submodule"])
def test_an_object_counts_once_until_a_branch_of_the_base_has_it(node, base, tree, add, drop):
    head = publish(node, add)["head"]
    assert used(node) == 2
    sync(node)
    assert used(node) == 2
    publish(node, RESET + "git branch -qrD base/workfs/demo\n" + drop)
    shown = node.json("context", "show", "demo")["disk_usage_bytes"]
    assert round(shown / MIB) == 1
    assert json.loads((node.volume / "demo/.context.json").read_text())["disk_usage_bytes"] == shown
    git(node, base, "branch", "workfs/other", head)
    sync(node)
    assert used(node) == 1
    squashed = git(node, base, "commit-tree", "-p", "main", "-m", "squashed", head + "^{tree}")
    git(node, base, "branch", "release", squashed)
    publish(node, "save a 1")
    assert used(node) == 0


def test_the_charge_holds_on_another_node_and_goes_where_the_context_goes(node, base, tree):
    limit(node, "--quota", "3M")
    publish(node, ADD)
    publish(node, RESET + COLLECT)
    node.stop()
    (private_dir(node).parent.parent / "usage").unlink()
    other = node.second()
    assert "quota exceeded" in other.exec("head -c 2500K /dev/zero >big; rm big").stderr
    other.stop()
    node.run("context", "fork", "demo", "fork")
    node.run("context", "export", "demo", node.root / "demo.tar.zst")
    node.run("context", "import", "copy", node.root / "demo.tar.zst")
    pack(node)
    node.exec("true")
    assert [used(node, context) for context in ("demo", "fork", "copy")] == [1, 1, 1]
    node.run("worktree", "remove", "demo", "app")
    assert used(node) == 0


@pytest.mark.parametrize("state", ["crashed", "damaged", "earlier version"])
def test_the_sums_are_rebuilt_from_the_list(node, base, tree, state):
    publish(node, ADD)
    sums, entries = records(node) / "charge.json", records(node) / "charged"
    if state == "crashed":
        entries.write_bytes(entries.read_bytes() * 2 + b"half")
    elif state == "damaged":
        sums.write_text("{")
    else:
        sums.unlink()
        entries.unlink()
    assert "stranded" not in publish(node, RESET + COLLECT)
    assert used(node) == (state != "earlier version")


def test_room_comes_back_once_nothing_can_lead_to_a_dropped_commit(node, base, tree):
    dropped = publish(node, ADD)["head"]
    publish(node, RESET + COLLECT)

    def reclaim():
        sync(node)
        collect(node, base)
        sync(node)
        return has(node, base, dropped), used(node)

    assert reclaim() == (True, 1)
    node.run("undo", "demo")
    assert job(node, "git fsck --no-dangling && git rev-parse HEAD") == dropped
    publish(node, RESET + "git gc -q --prune=now")
    node.run("history", "demo", "--clear")
    assert reclaim()[0]
    job(node, f"git fsck --no-dangling && git reflog --format=%H | grep -q {dropped}")

    node.run("context", "fork", "demo", "fork")
    publish(node, COLLECT)
    node.run("history", "demo", "--clear")
    assert reclaim() == (True, 1)
    job(node, f"git fsck --no-dangling && git cat-file -e {dropped}:blob", context="fork")
    node.run("context", "delete", "fork")
    assert reclaim() == (False, 0)
    job(node, "git fsck --no-dangling")
    fsck(node, base)


@pytest.mark.parametrize("prepare", ["", LFS], ids=["object", "lfs"])
def test_a_publish_that_does_not_fit_loses_nothing_and_is_not_repeated(node, base, tree, prepare):
    first = publish(node, "save a 1")["head"]
    script = prepare + ADD + "git rev-parse HEAD; read -r"
    client = node.start(PRELUDE + script, "--stdin", stdin=-1)
    head = client.stdout.readline().decode().strip()
    limit(node, "--quota", "1M")
    client.communicate(b"\n")
    [account] = node.show(node.jobs()[-1]["id"])["published"]
    assert account["stranded"] and account["over_limit"] and "quota of 1048576" in account["skipped"][BRANCH]
    assert refs(node, base)[BRANCH] == first and not has(node, base, head)
    assert not list(base.glob(".git/lfs/objects/*/*/*"))

    noted = (records(node) / "refusal.json").stat()
    assert node.receipt("true")["published"] == [account]
    assert (records(node) / "refusal.json").stat().st_ctime_ns == noted.st_ctime_ns
    assert "quota" in node.run("context", "delete", "demo", status=1).stderr
    node.run("worktree", "remove", "demo", "app", status=1)
    limit(node, "--quota", "3M")
    assert node.receipt("true")["published"][0]["refs"] == {BRANCH: head}
    assert node.receipt("true")["published"] == []


def test_deleting_the_private_copies_unseen_gains_nothing(node, base, tree):
    limit(node, "--quota", "3500K")
    remove = "find $(git rev-parse --git-common-dir)/objects -size +500k -delete; rm -f blob\n"
    for _ in range(5):
        job(node, ADD, status=None)
        job(node, remove)
    assert sum(path.stat().st_size for path in base.glob(".git/objects/**/*") if path.is_file()) < 3500 << 10


def test_refs_count(node, base, tree):
    limit(node, "--quota", "200K")
    account = publish(node, tags(1200))
    assert 0 < len(account["refs"]) < 64 and len(account["skipped"]) == 1000
    assert all("another ref" in reason for reason in account["skipped"].values())
    assert "stranded" not in publish(node, UNTAG)
    assert node.json("context", "show", "demo")["disk_usage_bytes"] < 50 << 10


@pytest.mark.parametrize("script, cause", [
    (bomb(4), "quota"), (bomb(12), "memory limit"),
    (bomb(12, "040000 tree $(git mktree </dev/null)"), "memory limit")], ids=["quota", "memory", "folders"])
def test_trees_that_expand_get_no_trusted_index(node, base, tree, script, cause):
    limit(node, "--quota", "400K")
    index = base / ".git/worktrees/workfs-demo/index"
    before = index.read_bytes(), git(node, tree, "rev-parse", "HEAD")
    account = publish(node, script)
    assert cause in account["skipped"]["HEAD"] and account["refs"] == {BRANCH: account["head"]}
    assert (index.read_bytes(), git(node, tree, "rev-parse", "HEAD")) == before
    assert node.receipt("true")["published"] == []
    for command in "worktree list demo", "diff demo --worktree app --stat", "worktree sync demo app":
        assert "git used more" not in node.run(*command.split(), status=None).stderr
    node.run("context", "export", "demo", node.root / "demo.tar.zst")
    node.run("worktree", "remove", "demo", "app", status=1)
    assert index.read_bytes() == before[0]
    assert "skipped" not in publish(node, "git update-ref HEAD main; save a 1")
    assert git(node, tree, "status", "-sb") == "## workfs/demo"


def test_an_object_larger_than_the_memory_limit_is_not_unpacked(node, base, tree):
    (node.config / "sources.json").write_text('{"runtime": {"max_memory_mb": 64}}')
    account = publish(node, """blob=$(printf %040d 1); folder=$(git rev-parse --git-common-dir)/objects/00
        mkdir -p $folder; printf 'x\\1\\1\\17\\0\\360\\377blob 300000000\\0' >$folder/${blob#00}
        tree=$(printf '100644 blob %s\\tbig\\n' $blob | git mktree --missing)
        git update-ref HEAD $(git commit-tree -m big $tree)""")
    assert "192 MiB that the memory limit allows" in account["skipped"][BRANCH] and account["over_limit"]


def test_a_helper_that_passes_the_memory_limit_is_ended_once(node, base, tree):
    (node.config / "sources.json").write_text('{"runtime": {"max_memory_mb": 256}}')
    account = publish(node, tags(990000))
    assert "limit of 256 MiB of memory" in account["error"] and account["over_limit"]
    assert node.receipt("true")["published"] == [account]
    assert node.log().count("MiB of memory") == 1
    assert "error" not in publish(node, f"truncate -s 0 {PACKED_REFS}")
