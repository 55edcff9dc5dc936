"""Creating, adopting and deleting contexts."""

import json
import os
from datetime import datetime

import pytest

from jobs import hold, release

FIELDS = {"context_id", "agent", "namespace", "created_at", "last_accessed_at", "ttl_days",
          "disk_usage_bytes"}


def ids(node):
    return [context["context_id"] for context in node.json("context", "list")]


def test_create_list_show_delete(node):
    assert ids(node) == []
    for name in ["b", "a", "a"]:
        node.run("context", "create", name)
    assert ids(node) == ["a", "b"]
    assert {"scripts", "data", "repos", "output", ".scratch", ".home"} <= set(os.listdir(node.volume / "a"))
    stored = json.loads((node.volume / "a/.context.json").read_text())
    assert stored.keys() >= FIELDS and datetime.fromisoformat(stored["created_at"]).tzinfo
    assert node.json("context", "show", "a").items() >= {**stored, "path": str(node.volume / "a")}.items()
    node.run("context", "delete", "a")
    assert ids(node) == ["b"] and not (node.volume / "a").exists()


@pytest.mark.parametrize("command", [("context", "show"), ("context", "delete"), ("job", "list")])
def test_a_missing_context_is_named_and_not_created(node, command):
    done = node.run(*command, "absent", status=None)
    assert done.returncode != 0 and "absent" in done.stderr
    assert ids(node) == []


def test_ids_are_checked(node):
    for name in ["", ".", "..", ".workfs", "_a", "a/b", "../a", "a b", "é", "a\n", "a" * 129, "a..b", "a.",
                 "a.lock"]:
        assert node.exec("touch ran", context=name, status=125).stderr
        assert node.run("context", "create", name, status=None).returncode != 0
    assert set(os.listdir(node.volume)) <= {".workfs"}
    for name in ["0", "A.b_c-d", "a" * 128]:
        assert node.exec("basename $PWD", context=name).stdout == name + "\n"


@pytest.mark.threads
def test_callers_race_to_start_the_daemon_and_create_the_context(node):
    clients = [node.start(f"echo {number} >> data/log") for number in range(8)]
    assert [(*client.communicate(), client.returncode) for client in clients] == [(b"", b"", 0)] * 8
    assert sorted((node.volume / "demo/data/log").read_text().split()) == list("01234567")
    assert len({(job["node"], job["generation"]) for job in node.jobs()}) == 1


def test_two_nodes_race_to_create_a_context(node):
    clients = [each.popen("--json", "context", "create", "demo") for each in [node, node.second()] * 3]
    assert len({json.loads(client.communicate()[0])["created_at"] for client in clients}) == 1


def test_another_tools_folder_is_adopted_with_its_keys(node):
    folder = node.volume / "demo"
    folder.mkdir()
    (folder / "notes").write_text("mine\n")
    theirs = {"context_id": "demo", "agent": "theirs", "created_at": "2020-02-14T10:00:00+00:00",
              "last_accessed_at": "2020-02-14T10:05:00.123456Z", "extra": {"list": [1, None]}}
    (folder / ".context.json").write_text(json.dumps(theirs))
    with open(folder / ".context.json") as reader:
        assert node.exec("cat notes").stdout == "mine\n"
        node.run("context", "set", "demo", "--ttl-days", "3")
        assert json.load(reader) == theirs, "the file is replaced, not rewritten"
    stored = json.loads((folder / ".context.json").read_text())
    assert stored["last_accessed_at"] > theirs.pop("last_accessed_at")
    assert stored.items() >= {**theirs, "ttl_days": 3}.items()


def test_a_job_can_only_read_the_context_file(node):
    done = node.exec("echo >>.context.json; rm -f .context.json; mv .context.json a; cat .context.json")
    assert json.loads(done.stdout)["context_id"] == "demo" and len(done.stderr.splitlines()) == 3


def test_a_job_that_empties_its_context_does_not_break_the_next(node):
    node.exec("rm -rf * .home .scratch", status=None)
    assert node.exec("touch ~/a /tmp/a && echo works").stdout == "works\n"


def test_delete_refuses_while_a_job_runs_or_a_view_is_mounted(node):
    other = node.second()

    def check_refused():
        for each in [node, other]:
            done = each.run("context", "delete", "demo", status=None)
            assert done.returncode != 0 and "demo" in done.stderr

    client = hold(node, then="echo kept > data/file")
    check_refused()
    release(client)
    folder = node.mount()
    check_refused()
    assert (folder / "data/file").read_text() == "kept\n"
    node.run("unmount", folder.parent)
    node.run("context", "delete", "demo")
    assert ids(node) == []


def test_delete_follows_no_link_and_takes_the_receipts(node):
    outside = node.site.folder("outside")
    (outside / "file").write_text("kept")
    node.exec(f"ln -s {outside} data/link; rmdir output; ln -s {outside} output; mkdir -m 0 locked",
              "--key", "once")
    node.run("context", "delete", "demo")
    assert (outside / "file").read_text() == "kept"
    assert node.exec("ls data", "--key", "once").stdout == ""
    assert len(node.jobs()) == 1


def test_a_context_that_is_a_link_is_not_entered(node):
    outside = node.site.folder("outside")
    (outside / "file").write_text("kept")
    (node.volume / "demo").symlink_to(outside)
    node.exec("rm file", status=125)
    node.run("context", "delete", "demo", status=None)
    assert os.listdir(outside) == ["file"]


def test_a_context_gets_the_default_limits_once_and_set_changes_one_at_a_time(node):
    def limits(description):
        return description["quota_bytes"], description["quota_inodes"]

    node.configure(quota_bytes="3M", quota_inodes=500)
    (node.volume / "adopted").mkdir()
    assert limits(node.json("context", "show", "adopted")) == (None, None)
    node.jobs("adopted")
    node.exec("true", context="adopted")
    assert limits(node.json("context", "show", "adopted")) == (3 << 20, 500)
    assert limits(node.json("context", "create", "demo", "--quota", "1.5MB")) == (1500000, 500)
    assert limits(node.json("context", "set", "demo", "--inodes", "0")) == (1500000, 0)
    assert "a size such as" in node.run("context", "set", "demo", "--quota", "big", status=2).stderr

    node.stop()
    node.configure(quota_bytes=1)
    assert limits(node.json("context", "create", "demo")) == (1500000, 0)


def test_creating_over_another_tools_folder_counts_it(node):
    (node.volume / "demo").mkdir()
    (node.volume / "demo/file").write_bytes(b"x" * 100000)
    assert 100000 <= node.json("context", "create", "demo")["disk_usage_bytes"] < 200000


def test_delete_refuses_a_folder_that_is_no_context(node):
    (node.volume / "theirs").mkdir()
    (node.volume / "theirs/kept").touch()
    node.run("file", "list", "theirs")
    assert "is not a context" in node.run("context", "delete", "theirs", status=1).stderr
    (node.volume / "theirs/.context.json").write_text('{"context_id": "another"}')
    assert "is not a context" in node.run("context", "delete", "theirs", status=1).stderr
    assert (node.volume / "theirs/kept").exists()
