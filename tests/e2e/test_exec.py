"""The main job, from the command to the receipt."""

import os
import re
from datetime import datetime

import pytest

from harness import is_alive, read_cases
from jobs import start_sleeper

HEADLINE = 'git init -q repos/x && python3 -c "print(6*7)" | tee output/answer'
CASES = {title: case for title, *case in read_cases("shell.cases")}


def check_headline(node):
    done = node.exec(HEADLINE)
    assert (done.stdout, done.stderr) == ("42\n", "")
    assert (node.volume / "demo/output/answer").read_text() == "42\n"
    node.stop()
    [receipt] = node.jobs()
    expected = {"context": "demo", "key": None, "command": HEADLINE, "state": "completed", "exit_code": 0,
                "signal": None, "stdout": "42\n", "stderr": "", "stdout_bytes": 3, "stderr_bytes": 0,
                "truncated": False, "stragglers": 0}
    assert {name: receipt[name] for name in expected} == expected
    assert {"output/answer", "repos/x/.git/HEAD"} <= set(receipt["changes"]["created"])
    return receipt


def test_first_command_starts_everything_and_leaves_a_receipt(placed_node):
    assert placed_node.pid() is None
    receipt = check_headline(placed_node)
    assert re.fullmatch("[0-9a-f]{32}", receipt["nonce"]) and receipt["generation"] >= 1 and receipt["node"]
    times = [datetime.fromisoformat(receipt[f"{name}_at"]) for name in ["submitted", "started", "ended"]]
    assert times == sorted(times) and receipt["max_rss_bytes"] > 1 << 20


@pytest.mark.parametrize("title", CASES)
def test_shell_case(placed_node, title):
    placed_node.run_case(*CASES[title])


def test_job_has_the_volume_at_its_own_path_over_fuse(placed_node):
    folder = placed_node.volume / "demo"
    assert placed_node.exec("pwd -P; stat -f -c %t .; ls -A ..").stdout == f"{folder}\n65735546\ndemo\n"
    placed_node.exec("echo kept > /tmp/note")
    assert os.listdir(folder / ".scratch") == ["note"]


def test_job_sees_what_was_changed_on_the_volume_before_it(node):
    look = "cat data/a data/b 2>/dev/null; ls data"
    assert node.exec(look).stdout == ""
    data = node.volume / "demo/data"
    for text in ["one\n", "two\n"]:
        (data / "a").write_text(text)
        assert node.exec(look).stdout == text + "a\n"
    (data / "a").rename(data / "b")
    assert node.exec(look).stdout == "two\nb\n"


def test_receipt_lists_net_changes(node):
    node.exec("cd data; mkdir folder; touch edited saved gone folder/file")
    changes = node.receipt("cd data; echo 1 >>edited; echo 2 >t; mv t saved; rm gone; mv folder moved;"
                           "touch new undone /tmp/a ~/a; rm undone")["changes"]
    assert [changes[kind] for kind in ["created", "modified", "deleted"]] == [
        ["data/moved", "data/new"], ["data/edited", "data/saved"], ["data/folder", "data/gone"]]
    assert node.receipt("cat data/edited")["changes"]["counts"] == {"created": 0, "modified": 0, "deleted": 0}


@pytest.mark.parametrize("script, status, signal", [
    ("exit 7", 7, None), ("exit 124", 124, None), ("no-such-program", 127, None), ("kill -9 $$", 137, 9)])
def test_a_command_that_ends_badly_is_completed(node, script, status, signal):
    receipt = node.receipt(script, status=status)
    assert (receipt["state"], receipt["exit_code"], receipt["signal"]) == ("completed", status, signal)


def test_arguments_reach_a_program_unchanged(node):
    done = node.run("exec", "demo", "--", "printf", "[%s]", "$HOME", "", b"a b\n\xff", "--json", text=False)
    assert done.stdout == b"[$HOME][][a b\n\xff][--json]"


def test_stragglers_are_killed_and_counted(node):
    node.configure(straggler_grace_seconds=0.1)
    receipt = node.receipt("sleep 600 & setsid sleep 600 &")
    assert (receipt["state"], receipt["stragglers"]) == ("completed", 2)


def test_installed_copy_works_for_root_or_whoever_runs_the_tests(make_node, installed):
    check_headline(make_node(programs=installed))


def test_installed_copy_works_for_an_ordinary_user(user_node):
    check_headline(user_node)
    for script, expected in CASES.values():
        user_node.run_case(script, expected)
    assert (user_node.volume / "demo/output/answer").stat().st_uid == user_node.root.stat().st_uid != 0
    user_node.exec("mkdir -p data/a/b; chmod 0 data/a/b data/a")
    user_node.run("context", "delete", "demo")
    assert not (user_node.volume / "demo").exists()


def test_ordinary_user_mounts_and_recovers_from_a_crash(user_node):
    user_node.exec("echo 42 > data/answer")
    folder = user_node.mount()
    assert user_node.spawn(["cat", folder / "data/answer"]).communicate() == (b"42\n", b"")
    client, sleeper = start_sleeper(user_node)
    user_node.kill()
    assert client.wait() == 125
    assert user_node.exec("cat data/answer").stdout == "42\n"
    assert not is_alive(sleeper)
    assert user_node.spawn(["cat", folder / "data/answer"]).communicate() == (b"42\n", b"")
