"""What the daemon and the command line add to the git helper's work: retries, refusals, notices, progress."""

import os
import pty
import random
import shutil
import socket

from gitkit import PRELUDE, add_base, add_worktree, commit, git, job, make_repository


def test_a_failed_publish_is_retried_by_later_jobs_and_blocks_deletion(node):
    base = add_base(node)
    add_worktree(node)
    lock = base / ".git/refs/heads/workfs/demo.lock"
    lock.touch()
    done = node.exec(PRELUDE + "save a 1 && git rev-parse HEAD")
    assert "was not published" in done.stderr
    assert "worktree remove demo app --force" in node.run("context", "delete", "demo", status=1).stderr

    lock.unlink()
    node.stop()
    assert node.receipt("true")["published"][0]["head"] == done.stdout.strip()
    assert git(node, base, "rev-parse", "workfs/demo") == done.stdout.strip()
    assert node.receipt("true")["published"] == []


def test_a_context_whose_base_is_gone_can_be_deleted(node):
    base = add_base(node)
    add_worktree(node)
    job(node, "save a 1")
    shutil.rmtree(base)
    node.run("context", "delete", "demo")
    assert not (node.volume / "demo").exists()


def test_a_ref_that_the_base_has_no_room_for_is_named(node):
    base = add_base(node)
    add_worktree(node)
    git(node, base, "update-ref", "refs/workfs/contexts/demo/heads/feat", "HEAD")
    assert "feat/x" in node.exec(PRELUDE + "git switch -qc feat/x && save a 1").stderr
    assert "can't be published" in node.run("context", "delete", "demo", status=1).stderr


def test_progress_shows_on_a_terminal_and_nowhere_else(node):
    origin = make_repository(node)
    commit(node, origin, {"large": random.Random(1).randbytes(1 << 20).hex()})
    assert node.run("repo", "add", "quiet", origin).stderr == ""

    near, far = pty.openpty()
    with socket.create_server(("127.0.0.1", 0)) as server, open(near, "rb", buffering=0) as terminal:
        client = node.popen("repo", "add", "app", f"git://127.0.0.1:{server.getsockname()[1]}{origin}",
                            stderr=far)
        os.close(far)
        with server.accept()[0] as peer:
            source = node.spawn(["git", "daemon", "--inetd", "--export-all"], stdin=peer)
            # The second half of the pack is held back, so the clone can't end before it has been drawn.
            sent = 0
            while sent < 1 << 19:
                peer.sendall(chunk := source.stdout.read1())
                sent += len(chunk)
            assert b"\r\x1b[KReceiving objects" in terminal.read(4096)
            while chunk := source.stdout.read1():
                peer.sendall(chunk)
        assert client.wait() == 0
