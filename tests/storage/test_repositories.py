"""One base, used from both clients."""

import os

import pytest

import clients
import gitkit
from gitkit import add_base, add_worktree, git, job


def test_worktrees_are_added_and_published_from_two_nodes(running_nodes):
    a, b = running_nodes
    base = add_base(a, "lib")
    add_worktree(a, "left", "lib")
    add_worktree(b, "right", "lib")
    script = gitkit.PRELUDE.replace("repos/app", "repos/lib") + "save f TEXT && git rev-parse HEAD"
    for turn in [(a, "left"), (b, "right")], [(b, "left"), (a, "right")]:
        jobs = [node.start(script.replace("TEXT", f"{name}-{node.settings['node']}"), context=name)
                for node, name in turn]
        for client, (node, name) in zip(jobs, turn):
            head, errors = client.communicate()
            assert (client.returncode, errors) == (0, b"")
            assert (node.volume / ".repos/lib/.git/refs/heads/workfs" / name).read_bytes() == head
    b.run("worktree", "sync", "left", "lib")
    assert b.exec("git -C repos/lib show workfs/right:f", context="left").stdout == "right-a\n"
    a.run("worktree", "remove", "right", "lib")
    b.run("context", "delete", "left")
    gitkit.fsck(a, base)
    b.run("repo", "remove", "lib", "--force")


@pytest.mark.only("nfs")
def test_a_root_squashed_export():
    with clients.two_nodes(squashed=True) as (a, b):
        with pytest.raises(PermissionError):
            os.chown(a.volume, 0, 0)
        base = add_base(a)
        add_worktree(b)
        script = 'echo 1 >x; chown "$(id -u):$(id -g)" x && chmod 600 x && cp -a x y && test -O y && rm x y'
        head = job(a, f"{script} && save f 1 && git status -s && git rev-parse HEAD")
        assert (base / ".git/refs/heads/workfs/demo").read_text().strip() == head
        assert (a.volume / "demo/repos/app/f").stat().st_uid != 0
        assert job(b, "git rev-parse HEAD; mkdir -p d/e; chmod 0 d/e d") == head
        assert (a.mount() / "repos/app/f").read_text() == "1\n"
        a.run("unmount", a.root / "mount")
        a.run("context", "delete", "demo")


def test_refs_and_objects_that_one_client_found_missing_are_seen_once_the_other_has_made_them(running_nodes):
    def start_of(context, *flags):
        add_worktree(a, context, "tool", *flags)
        return (a.volume / ".repos/tool/.git/refs/heads/workfs" / context).read_text().strip()

    a, b = running_nodes
    base, origin = add_base(b, "tool"), b.root / "tool-origin"
    git(b, base, "branch", "team/old")
    git(b, base, "pack-refs", "--all")
    packed, unfetched = git(b, base, "rev-parse", "HEAD"), gitkit.commit(b, origin, {"new": "new\n"})
    assert start_of("first") == packed
    for revision in "team/new", unfetched:
        a.run("context", "create", "second")
        assert revision in a.run("worktree", "add", "second", "tool", "--from", revision, status=1).stderr
    git(b, base, "pull", "-q", "--ff-only")
    git(b, base, "branch", "team/new")
    assert start_of("second") == start_of("third", "--from", "team/new") == unfetched


def test_a_running_job_finds_the_objects_that_gc_on_the_other_client_has_moved(running_nodes, context):
    a, b = running_nodes
    base = add_base(b, "moved")
    add_worktree(a, context, "moved")
    texts = gitkit.read_across(a, lambda turn: gitkit.repack(b, base, turn), context, "moved")
    assert texts == ["version 2"] * 3
