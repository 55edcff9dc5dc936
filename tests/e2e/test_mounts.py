"""workfs mount and unmount."""

import errno
import os

import pytest

from harness import wait_until


@pytest.mark.threads
def test_a_mount_and_jobs_share_one_context(placed_node):
    node = placed_node
    node.run("context", "create", "other")
    node.exec("echo job > data/file")
    folder = node.mount(name="a mount")
    assert os.listdir(folder.parent) == ["demo"]
    assert (folder / "data/file").read_text() == "job\n"
    (folder / "data/file").write_text("mount\n")
    assert node.exec("cat data/file; echo again > data/file").stdout == "mount\n"
    wait_until(lambda: (folder / "data/file").read_text() == "again\n", "the mount to show the job's change")
    node.run("unmount", folder.parent)
    assert folder.parent not in node.mounts() and os.listdir(folder.parent) == []


def test_read_only(node):
    node.exec("echo kept > data/file")
    folder = node.mount("--read-only")
    with pytest.raises(OSError) as caught:
        (folder / "data/file").write_text("lost")
    assert caught.value.errno == errno.EROFS and (folder / "data/file").read_text() == "kept\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="an ordinary user's namespace maps no other id")
def test_files_show_as_the_owners(node):
    node.exec("touch data/file")
    shown = (node.mount("--owner", "1234:5678") / "data/file").stat()
    assert (shown.st_uid, shown.st_gid) == (1234, 5678)
    assert (node.volume / "demo/data/file").stat().st_uid == os.geteuid()


def test_unmount_refuses_while_a_file_is_open(node):
    node.run("context", "create", "demo")
    folder = node.mount()
    with open(folder / "data/file", "w") as file:
        assert node.run("unmount", folder.parent, status=None).returncode != 0
        file.write("kept")
    wait_until(lambda: node.run("unmount", folder.parent, status=None).returncode == 0, "the unmount")
    assert (node.volume / "demo/data/file").read_text() == "kept"


def test_bad_places_are_named(node):
    node.run("context", "create", "demo")
    (node.root / "file").touch()
    for command in [("mount", "demo", node.root / "file"), ("unmount", node.site.folder("plain"))]:
        done = node.run(*command, status=None)
        assert done.returncode != 0 and str(command[-1]) in done.stderr
    assert node.mounts() == []


def test_stop_returns_with_every_mount_gone(node):
    node.exec("true")
    with open(node.mount() / ".context.json"):
        node.stop()
        assert node.mounts() == [] and not (node.runtime / "socket").exists()


def test_a_mount_keeps_an_idle_daemon(node):
    node.configure(daemon_idle_seconds=0.2, context_idle_seconds=0.1)
    node.run("context", "create", "demo")
    folder = node.mount()
    node.exec("sleep 0.1", context="other")
    node.spawn(["sleep", "0.8"]).wait()
    assert (folder / ".context.json").is_file()
