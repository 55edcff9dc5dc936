"""context export and import."""

import io
import json
import os
import signal
import subprocess
import tarfile

import pytest

import httpkit
import isolation
from gitkit import add_base, add_worktree, fsck, git, job
from harness import PROGRAMS, Node, wait_until
from jobs import hold, release
from packkit import ODD_FILES, WORK, WORK_STATE, age, gc, inventory, pack
from test_git_needs import ADD, BUMP, LFS, lfs_path


def export(node, context="demo"):
    return node.run("context", "export", context, "-", text=False).stdout


def refused(node, archive, *flags):
    """The error of an import that must fail, and leave nothing."""
    error = node.run("context", "import", "copy", "-", *flags, input=archive, status=1).stderr
    assert not (node.volume / "copy").exists() and not (node.volume / ".workfs/contexts/copy").exists()
    assert not list(node.volume.glob(".workfs/trash/*"))
    return error


def tar_of(*members):
    """(name, bytes) for each file."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["node", "user_node"])
def test_a_copy_has_the_files_and_the_keys(request, kind):
    node = request.getfixturevalue(kind)
    first = node.receipt(ODD_FILES, "--key", "k")
    assert node.json("context", "export", "demo", "backup")["bytes"] == (node.root / "backup").stat().st_size
    made = node.json("context", "import", "copy", "backup")
    assert (made["context_id"], made["warnings"]) == ("copy", [])
    assert inventory(node.volume / "copy") == inventory(node.volume / "demo")
    # An ordinary user can't count the one file in a folder of mode 000.
    assert made["disk_usage_inodes"] + (kind == "user_node") == \
        node.json("context", "show", "demo")["disk_usage_inodes"]
    again = node.receipt(ODD_FILES, "--key", "k", context="copy")
    assert again["id"] == first["id"]
    assert "exists already" in node.run("context", "import", "copy", "backup", status=1).stderr


@pytest.mark.parametrize("elsewhere", [False, True], ids=["renamed", "moved"])
def test_worktrees_travel(node, elsewhere):
    add_base(node)
    add_worktree(node)
    job(node, WORK)
    state = job(node, WORK_STATE)
    target = Node(node.site, node.site.folder("another")) if elsewhere else node
    target.run("context", "import", "copy", "-", input=export(node))
    node.run("context", "delete", "demo")

    assert job(target, WORK_STATE, context="copy") == state
    head = job(target, "save c 3; git fsck --no-dangling; git rev-parse HEAD", context="copy")
    assert git(target, target.volume / ".repos/app", "rev-parse", "workfs/copy") == head
    fsck(target, target.volume / ".repos/app")


def test_a_backup_is_no_use_and_a_packed_context_has_one_too(node):
    node.exec("echo work >data/a")
    age(node)
    export(node)
    assert gc(node) == {"demo": "expired"}
    node.run("context", "import", "copy", "-", input=export(node))
    assert gc(node) == {"demo": "expired", "copy": "recent"}
    assert node.exec("cat data/a", context="copy").stdout == "work\n"


def test_a_failed_export_leaves_the_last_backup(node):
    client = hold(node)
    (node.root / "backup").write_text("last")
    assert "in use" in node.run("context", "export", "demo", "backup", status=1).stderr
    release(client)
    assert "does not exist" in node.run("context", "export", "none", "backup", status=1).stderr
    assert [path.read_text() for path in node.root.glob("backup*")] == ["last"]
    assert "No space left" in node.run("context", "export", "demo", "/dev/full", status=1).stderr


@pytest.mark.parametrize("nohup", [False, True])
def test_a_hangup_ends_an_export_but_not_under_nohup(node, nohup):
    node.exec("echo work >data/a")
    daemon = node.pid()
    os.kill(daemon, signal.SIGSTOP)
    try:
        client = node.spawn(["nohup"] * nohup + [node.program, "context", "export", "demo", "backup"])
        wait_until(lambda: list(node.root.glob("backup.partial-*")), "the draft")
        client.send_signal(signal.SIGHUP)
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert client.wait() == (0 if nohup else -signal.SIGHUP)
    assert [path.name for path in node.root.glob("backup*")] == ["backup"] * nohup


def test_bad_archives_leave_nothing(node):
    node.exec("head -c 2M /dev/urandom >data/a; touch data/{1..30}")
    good = export(node)
    plain = subprocess.check_output(["zstd", "-d"], input=good)
    middle = len(plain) // 2
    manifest = b'{"format": %d, "context_id": "demo", "bytes": 0}'
    for archive, words in [
        (b"", "archive"), (b"hello", "not the archive of a context"),
        (tar_of(("a", b"")), "not the archive of a context"),
        (good[:len(good) // 2], "cut short"), (good[:-8], "cut short"),
        (plain[:plain.index(b"checksum\0")], "cut short"),
        (plain[:middle] + bytes([plain[middle] ^ 1]) + plain[middle + 1:], "checksum"),
        (tar_of(("workfs.json", manifest % 2)), "upgrade workfs"),
        (tar_of(("workfs.json", manifest % 1), ("files/../../../../escaped", b"x")), "no context can have"),
    ]:
        assert words in refused(node, archive)
    assert "--quota" in refused(node, good, "--quota", "1M")
    assert "--inodes" in refused(node, good, "--inodes", "20")
    node.run("context", "import", "copy", "-", input=plain)


def test_an_import_whose_client_or_daemon_dies_leaves_nothing(node):
    node.exec("head -c 4M /dev/urandom >data/a")
    good = export(node)
    draft = node.volume / ".workfs/contexts/copy/pack.tmp/tree/files/data/a"
    for kill in [lambda client: client.kill(), lambda client: node.kill()]:
        client = node.popen("context", "import", "copy", "-", stdin=-1)
        client.stdin.write(good[:3 << 20])
        client.stdin.flush()
        wait_until(draft.exists, "the import to begin")
        kill(client)
        wait_until(lambda: gc(node) == {"demo": "recent"} and not draft.exists(), "its remains to go")
        assert [each["context_id"] for each in node.json("context", "list")] == ["demo"]
    node.run("context", "import", "copy", "-", input=good)


def test_over_http_only_the_whole_nodes_admin_may(node):
    web = httpkit.serve(node)
    node.exec("head -c 3M /dev/urandom >data/a")
    pack(node)
    reply = web.request("GET", "/v1/contexts/demo/archive")
    assert reply.headers["Content-Type"] == "application/zstd"
    assert web.request("PUT", "/v1/contexts/copy/archive?quota_bytes=9000000", body=reply.body) \
        .json["quota_bytes"] == 9000000
    assert (node.volume / "copy/data/a").read_bytes() == (node.volume / "demo/data/a").read_bytes()
    assert web.request("PUT", "/v1/contexts/cut/archive", body=reply.body[:-99]).status == 400
    assert web.request("GET", "/v1/contexts/cut/archive").status == 404
    for token in web.token("agent"), web.token("admin", "demo"):
        assert web.request("GET", "/v1/contexts/demo/archive", token=token).status == 403
        assert web.request("PUT", "/v1/contexts/demo/archive", token=token, body=b"x").status == 403


@pytest.mark.parametrize("is_packed", [False, True], ids=["live", "packed"])
def test_lfs_objects_submodules_and_what_a_repair_set_aside_travel(node, is_packed):
    add_base(node)
    add_worktree(node)
    job(node, f"set -e; {LFS} save a.bin model; {ADD}{BUMP}")
    node.run("worktree", "remove", "demo", "app", "--force")
    add_worktree(node)
    job(node, "echo junk >$(git rev-parse --git-dir)/HEAD")
    if is_packed:
        pack(node)
    target = Node(node.site, node.site.folder("another"))
    target.run("context", "import", "copy", "-", input=export(node))

    base = target.volume / ".repos/app"
    assert lfs_path(base / ".git", "model").read_text() == "model\n"
    link = git(target, base, "rev-parse", "workfs/copy:vendor/lib")
    assert git(target, base / ".git/workfs-modules/copy.git", "log", "-1", "--format=%s", link) == "own 1"
    assert job(target, "cat $(git rev-parse --git-common-dir)/wreckage/*/*/*/HEAD", context="copy") == "junk"


def test_a_folder_that_appears_during_an_import_is_left_alone(node):
    node.exec("head -c 4M /dev/urandom >data/a")
    good = export(node)
    client = node.popen("context", "import", "copy", "-", stdin=-1)
    client.stdin.write(good[:3 << 20])
    wait_until((node.volume / ".workfs/contexts/copy/pack.tmp/tree/files").exists, "the import to begin")
    (node.volume / "copy").mkdir()
    assert b"exists already" in client.communicate(good[3 << 20:])[1]
    assert not list((node.volume / "copy").iterdir())


def test_a_pending_job_is_rejected_before_the_copy_can_be_seen(node):
    (node.config / "settings.json").write_text(json.dumps({"permissions": {"allow": []}}))
    pending = node.receipt("touch data/ran", status=126)["id"]
    archive = export(node)
    assert pending in node.run("context", "import", "whole", "-", input=archive).stderr
    node.stop()
    # The daemon dies when it first opens the receipts at their final place.
    node.spawn(["strace", "-f", "-o", os.devnull, "-P", node.volume / ".workfs/contexts/copy/receipts.db",
                "-e", "inject=openat:signal=KILL", node.program, "serve"])
    wait_until(node.pid, "the daemon")
    assert node.run("context", "import", "copy", "-", input=archive, status=None).returncode != 0
    assert [job["state"] for job in node.json("job", "list", "copy")] == ["rejected"]
    assert [job["state"] for job in node.jobs()] == ["input_required"]


def test_a_backup_that_does_not_read_back_replaces_nothing(node):
    node.exec("echo work >data/a")
    (node.root / "backup").write_text("last")
    daemon = node.pid()
    os.kill(daemon, signal.SIGSTOP)
    try:
        client = node.popen("context", "export", "demo", "backup")
        wait_until(lambda: list(node.root.glob("backup.partial-*")), "the draft")
        os.truncate(next(node.root.glob("backup.partial-*")), 1 << 20)
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert b"read back" in client.communicate()[1] and client.returncode == 1
    assert [path.read_text() for path in node.root.glob("backup*")] == ["last"]


def test_an_export_to_redirected_output_fails_if_that_cannot_be_flushed(node):
    node.exec("true")
    with open(node.root / "backup", "wb") as file:
        client = node.spawn(["strace", "-o", os.devnull, "-e", "inject=fsync:error=EIO", node.program,
                             "context", "export", "demo", "-"], stdout=file,
                            env={"ASAN_OPTIONS": node.env["ASAN_OPTIONS"] + ":detect_leaks=0"})
    assert b"Input/output error" in client.communicate()[1] and client.returncode == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_an_interrupted_export_closes_what_it_had_to_open(user_node, how):
    node = user_node
    node.exec("mkdir data/shut; head -c 8M /dev/urandom >data/shut/file; chmod 0 data/shut/file data/shut")
    paths = [node.volume / "demo/data/shut", node.volume / "demo/data/shut/file"]
    daemon = node.pid()
    client = node.popen("context", "export", "demo", "-")
    wait_until(lambda: all(path.stat().st_mode & 0o777 for path in paths), "the export to reach the file")
    os.kill(daemon, how)
    wait_until(lambda: not any(path.stat().st_mode & 0o777 for path in paths), "the modes to come back")
    client.kill()


def test_a_volume_that_ignores_letter_case_can_only_be_left(node):
    node.configure(single_node=True)
    node.exec("echo work >data/a")
    node.stop()
    source = node.volume.rename(node.root / "source")
    node.volume.mkdir()
    process = node.spawn([PROGRAMS / "slow-volume", source, node.volume, "0", "0"],
                         env={"IGNORE_CASE": "1"})
    assert process.wait() == 0, process.stderr.read()
    try:
        for command in ["exec demo -c true", "file read demo data/a", "context create new",
                        f"mount demo {node.site.folder('mount')}"]:
            done = node.run(*command.split(), status=None)
            assert done.returncode != 0 and "ignores letter case" in done.stderr, command
        assert [each["context_id"] for each in node.json("context", "list")] == ["demo"]
        archive = export(node)
    finally:
        node.stop()
        isolation.unmount(node.volume)
    node.run("context", "import", "demo", "-", input=archive)
    assert node.exec("cat data/a").stdout == "work\n"
