"""Freshness: node a has everything cached, and a program on the other client changes the volume directly."""

import os
import subprocess

import pytest

from harness import wait_until

# Each name is tried before any listing, because a listing alone would refresh an NFS client.
LOOK = """cd data
for f in {created,deleted,moved,arrived,overwritten,replaced,grown,folder/file,renamed/file,new/file}/f; do
    if read -r text 2>/dev/null <$f; then echo "$f: $text"; fi
done
echo */*"""
BEFORE = {"deleted/f": "1", "moved/f": "2", "overwritten/f": "old", "replaced/f": "old", "grown/f": "3",
          "folder/file/f": "4"}
AFTER = {"created/f": "5", "arrived/f": "2", "overwritten/f": "new", "replaced/f": "new", "grown/f": "3 more",
         "renamed/file/f": "4", "new/file/f": "6"}


def fill(data):
    """Each change has a folder of its own, so that none is noticed thanks to another."""
    for name in [*BEFORE, "created/f", "arrived/f", "renamed/f", "new/f"]:
        (data / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in BEFORE.items():
        (data / name).write_text(text + "\n")


def write_keeping_times(path, text, like):
    status = like.stat()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
        file.write(text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def change(data):
    (data / "created/f").write_text("5\n")
    (data / "deleted/f").unlink()
    (data / "moved/f").rename(data / "arrived/f")
    write_keeping_times(data / "overwritten/f", "new\n", like=data / "overwritten/f")
    write_keeping_times(data / "replaced/draft", "new\n", like=data / "replaced/f")
    (data / "replaced/draft").rename(data / "replaced/f")
    (data / "grown/f").write_text("3 more\n")
    (data / "folder/file").rename(data / "renamed/file")
    (data / "new/file").mkdir()
    (data / "new/file/f").write_text("6\n")


def expect(output, files):
    *lines, listing = output.splitlines()
    assert dict(line.split(": ") for line in lines) == files
    assert listing.split() == sorted("/".join(name.split("/")[:2]) for name in files)


@pytest.fixture
def data(running_nodes, context):
    """The context's data folder on the other client, old enough that a view keeps what it reads there."""
    folder = running_nodes[1].volume / context / "data"
    fill(folder)
    filled, clock = max((folder / name).stat().st_ctime for name in BEFORE), folder.parent / "clock"
    wait_until(lambda: clock.touch() or clock.stat().st_ctime > filled + 1.1, "the files to age")
    return folder


def test_the_next_job_sees_every_change(running_nodes, context, data):
    a = running_nodes[0]
    for _ in range(2):
        expect(a.exec(LOOK, context=context).stdout, BEFORE)
    change(data)
    expect(a.exec(LOOK, context=context).stdout, AFTER)


def test_the_next_jobs_stat_sees_every_change(running_nodes, context, data):
    def sizes():
        names = " ".join(sorted({*BEFORE, *AFTER}))
        output = running_nodes[0].exec(f"cd data; stat -c '%n %s' {names} || :", context=context).stdout
        return {name: int(size) for name, size in map(str.split, output.splitlines())}

    assert sizes() == {name: len(text) + 1 for name, text in BEFORE.items()}
    change(data)
    assert sizes() == {name: len(text) + 1 for name, text in AFTER.items()}


def test_a_mount_sees_every_change_at_the_next_open(running_nodes, mount, data):
    def look():
        return subprocess.check_output(["bash", "-c", LOOK], cwd=folder, text=True)

    folder = mount(running_nodes[0])
    for _ in range(2):
        expect(look(), BEFORE)
    change(data)
    expect(look(), AFTER)
