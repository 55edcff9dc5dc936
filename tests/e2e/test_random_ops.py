"""The same random operations on the view and on a plain folder. WORKFS_TEST_SEEDS=N tries more of them."""

import json
import os
import stat
from pathlib import Path

import pytest

import harness
import random_ops

SEEDS = range(int(os.environ.get("WORKFS_TEST_SEEDS", 2)))
PROGRAM = ["/usr/bin/python3", "-Sc", Path(random_ops.__file__).read_text()]
# Never root, whom the kernel would let through every permission check.
UID, GID = os.getuid() or 4321, os.getgid() or 4321
# What a disk may answer to threads that get in each other's way.
RACE_RESULTS = {"ok", "EACCES", "EAGAIN", "EBADF", "EEXIST", "EINVAL", "EISDIR", "ELOOP", "ENODATA", "ENODEV",
                "ENOENT", "ENOTDIR", "ENOTEMPTY", "ENXIO", "EPERM", "EPIPE", "ESPIPE"}


def play(node, folder, *numbers):
    user = {"user": UID, "group": GID, "extra_groups": []} if os.geteuid() == 0 else {}
    process = node.spawn(["env", "-C", folder, *PROGRAM, *map(str, numbers)], **user)
    out, err = process.communicate(timeout=3 * harness.PATIENCE_SECONDS)
    assert (process.returncode, err) == (0, b"")
    return json.loads(out)


def assert_same(got, expected):
    for step, (line, right) in enumerate(zip(got["log"], expected["log"], strict=True)):
        assert line == right, f"step {step}, after {got['log'][max(step - 10, 0):step]}"
    assert got["tree"] == expected["tree"]


@pytest.fixture
def plain(node):
    os.chown(folder := node.site.folder("plain"), UID, GID)
    return folder


@pytest.fixture
def mounted(node):
    node.run("context", "create", "demo")
    return node.mount("--owner", f"{UID}:{GID}") / "data"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mount_behaves_like_a_plain_folder(node, plain, mounted, seed):
    expected = play(node, plain, seed, 5000)
    assert len({name for name, _, result, _ in expected["log"] if result == "ok"}) > 25
    assert_same(play(node, mounted, seed, 5000), expected)
    assert random_ops.tree(node.volume / "demo/data") == expected["tree"]


class Snapshot:
    """Holds each file, so that no new one gets its inode number."""

    def __init__(self, top):
        self.held = {f"data/{path}": os.open(top / path, os.O_PATH | os.O_NOFOLLOW)
                     for path in random_ops.paths(top)}
        self.stat = {path: os.fstat(file) for path, file in self.held.items()}
        self.content = {path: random_ops.content(top.parent / path) for path in self.held}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for file in self.held.values():
            os.close(file)


def assert_changes_agree(changes, before, after, linked):
    """Holds the receipt to what "Changes" in docs/reference/jobs.md promises."""
    kinds = {path: kind for kind in ["created", "modified", "deleted"] for path in changes[kind]}
    assert changes["exact"] and not changes["truncated"]
    linked = {*linked, *(st.st_ino for st in before.stat.values() if st.st_nlink > 1)}

    def was_moved(folder):
        old, new = before.stat.get(folder), after.stat.get(folder)
        return folder in kinds and not (old and new and old.st_ino == new.st_ino)

    for path in {*before.stat, *after.stat, *kinds}:
        old, new, kind = before.stat.get(path), after.stat.get(path), kinds.get(path)
        if any(was_moved(str(folder)) for folder in Path(path).parents):
            assert kind in (None, "deleted") or new, path
        elif not (old and new):
            assert (old or new) and kind == ("created" if new else "deleted"), path
        elif old.st_ino != new.st_ino:
            assert kind == "modified", path
        elif stat.S_ISDIR(old.st_mode):
            assert kind is None, path
        elif before.content[path] != after.content[path] and old.st_ino not in linked:
            assert kind == "modified", path
        elif old.st_ctime_ns == new.st_ctime_ns and before.content[path] == after.content[path]:
            assert kind is None, path
        else:
            assert kind in (None, "modified"), path


@pytest.mark.parametrize("seed", SEEDS)
def test_jobs_behave_like_a_plain_folder_and_list_their_changes(node, plain, seed):
    node.run("context", "create", "demo")
    raw = node.volume / "demo/data"
    for turn, steps in enumerate([600, 60, 150, 300, 60, 1000]):
        numbers = [str(100 * seed + turn), str(steps)]
        with Snapshot(raw) as before:
            receipt = node.json("exec", "demo", "--", "env", "-C", "data", *PROGRAM, *numbers)
            got, expected = json.loads(receipt["stdout"]), play(node, plain, *numbers)
            assert_same(got, expected)
            assert random_ops.tree(raw) == expected["tree"]
            with Snapshot(raw) as after:
                assert_changes_agree(receipt["changes"], before, after, got["linked"])


@pytest.mark.threads
@pytest.mark.parametrize("where", ["mount", "job"])
def test_many_threads(node, plain, request, where):
    numbers = ["1", "400", "12"]
    if where == "mount":
        got = play(node, request.getfixturevalue("mounted"), *numbers)
    else:
        got = json.loads(node.run("exec", "demo", "--", "env", "-C", "data", *PROGRAM, *numbers,
                                  timeout=3 * harness.PATIENCE_SECONDS).stdout)
    assert_same(got, play(node, plain, *numbers))
    assert [line for line in got["shared_log"] if line[2] not in RACE_RESULTS] == []
    assert got["shared_tree"] == random_ops.tree(node.volume / "demo/data/shared")
