"""The last release knows nothing of packs. It must neither lose one, nor run a key that is inside."""

import pytest

from gitkit import add_base, add_worktree, job
from old_volume import CONTEXTS, OldVolume, lines
from packkit import age, archive_of, pack

COUNTED = "echo ran | tee -a data/runs"


def test_a_volume_of_the_release_is_packed_and_comes_back_whole(node, old):
    volume = OldVolume(old, with_pending=False)
    pack(node, *CONTEXTS)
    node.stop()
    volume.check(node)


def test_a_folder_that_the_release_adopted_is_at_worst_packed(node, old):
    (node.volume / "app").mkdir()
    (node.volume / "app/file").write_text("mine\n")
    old.exec("ls", context="app")
    old.stop()
    age(node, "app")
    node.run("gc")
    assert node.exec("cat file", context="app").stdout == "mine\n"


def test_the_release_can_use_a_context_that_was_unpacked(node, old):
    volume = OldVolume(old, with_pending=False)
    pack(node, *CONTEXTS)
    for context in CONTEXTS:
        node.exec("true", context=context)
    node.stop()
    volume.check(old)


@pytest.mark.parametrize("command", [
    "exec demo --key k -c COUNTED", "exec demo --key k --detach -c COUNTED", "exec demo -c true",
    "context create demo", "context set demo --ttl-days 1", "context recover demo", "context list",
    "job list demo", "file write demo note", "file mkdir demo folder", "grant add demo --env A=1",
    "worktree add demo app", "worktree sync demo app", "worktree remove demo app", "repo remove app",
    "mount demo mount", "gc",
])
def test_whatever_the_release_is_asked_the_pack_stays(node, old, command):
    add_base(old)
    add_worktree(old)
    first = old.receipt(COUNTED, "--key", "k")
    job(old, "echo staged > staged; git add staged")
    pack(node, "demo")
    archive = archive_of(node).read_bytes()

    node.site.folder("mount")
    old.run(*(COUNTED if word == "COUNTED" else word for word in command.split()), status=None)
    retry = old.exec(COUNTED, "--key", "k", status=None)
    assert (retry.returncode, retry.stdout) == (125, "") and retry.stderr
    old.stop()
    # If it has made the folder anew, that expires in its turn.
    if (node.volume / "demo/.context.json").exists():
        age(old)
    old.run("gc", status=None)
    old.stop()

    assert archive_of(node).read_bytes() == archive
    assert node.receipt(COUNTED, "--key", "k")["id"] == first["id"]
    assert job(node, "git status --porcelain") == "A  staged"
    assert [lines(path) for path in node.volume.rglob("runs")] == [["ran"]]
