"""The file tools, through workfs file."""

import fcntl
import hashlib
import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gitkit
import harness
import httpkit
import jobs
import storage
from harness import wait_until
from packkit import age
from test_mcp_http import Session

MIB = 1 << 20


def tool(node, verb, *args, context="demo", **options):
    return node.json("file", verb, context, *args, **options)


def put(node, path, data, *flags, **options):
    data = data.encode() if isinstance(data, str) else data
    return tool(node, "write", path, *flags, input=data, **options)


def get(node, path, *flags):
    return node.run("file", "read", "demo", path, *flags, text=False).stdout


def refusal(node, verb, *args, data="x"):
    return node.run("file", verb, "demo", *args, input=data, status=1).stderr


def names(node, path=""):
    return [entry["name"] for entry in tool(node, "list", path)["entries"]]


def found(node, *args):
    home = f"{node.volume}/demo/"
    return [(match["path"].removeprefix(home), *[match[key] for key in ("line", "text") if key in match])
            for match in tool(node, "search", *args)["matches"]]


def stages(node):
    return list((node.volume / "demo").rglob(".workfs-write-*"))


def deny(node, *rules):
    (node.config / "new").write_text(json.dumps({"permissions": {"allow": ["shell(cat:*)"], "deny": rules}}))
    (node.config / "new").rename(node.config / "settings.json")


def start_upload(node, path, *flags, first=b"x" * MIB):
    """Returns a client whose temporary file exists, and whose input is still open."""
    before = len(stages(node))
    client = node.popen("file", "write", "demo", path, *flags, stdin=subprocess.PIPE)
    client.stdin.write(first)
    client.stdin.flush()
    wait_until(lambda: len(stages(node)) > before, "the temporary file")
    return client


def views(node):
    return [pid for pid in harness.descendants(node.pid())
            if harness.proc_read(pid, "comm") == b"workfs-view\n"]


def test_tools_and_jobs_name_the_same_files(placed_node):
    node, home = placed_node, placed_node.volume / "demo"
    made = put(node, "data/a", "one")
    assert (made["path"], made["created"], made["size"], made["mode"]) == (f"{home}/data/a", True, 3, 0o644)
    assert put(node, "/tmp/deep/b", "two", "--parents")["path"] == "/tmp/deep/b"
    put(node, f"{home}/.home/c", "three")
    done = node.exec("cat data/a /tmp/deep/b ~/c; echo four >/tmp/d; ls -A /tmp")
    assert done.stdout == "onetwothreed\ndeep\n"
    for path in ["/tmp/d", ".scratch/d", "../demo/data/..//.scratch/./d"]:
        assert get(node, path) == b"four\n"
    assert names(node, "/tmp/") == ["d", "deep"]
    assert "No such file" in refusal(node, "write", "missing/a")


def test_an_ordinary_user_can_use_them(user_node):
    put(user_node, "data/a", "one", "--mode", "600")
    tool(user_node, "mkdir", "x/y", "--mode", "700")
    tool(user_node, "move", "data/a", "x/y/a")
    assert user_node.exec("stat -c %a x/y x/y/a; cat x/y/a").stdout == "700\n600\none"


def test_ranges(node):
    put(node, "f", "0123456789")
    for flags, expected in [("--offset 2 --length 3", b"234"), ("--offset -3", b"789"), ("--offset 99", b""),
                            ("--offset -99 --length 1", b"0"), ("--length 0", b""),
                            ("--length 1K", b"0123456789")]:
        assert get(node, "f", *flags.split()) == expected, flags
    part = tool(node, "read", "f", "--offset", "-2")
    assert (part["content"], part["offset"], part["length"], part["size"]) == ("89", 8, 2, 10)
    assert put(node, "f", "")["size"] == 0
    assert "Is a directory" in refusal(node, "read", "data")


def test_links_resolve_as_in_a_job_but_never_lead_out(placed_node):
    node = placed_node
    put(node, "secret", "theirs", context="other")
    node.exec(f"""echo in >/tmp/t; chmod 751 /tmp/t; ln -s /tmp/t abs; ln -s ../abs data/rel
        ln -s $PWD/data folder; ln -s loop loop; ln -s data/new dangling
        ln -s {node.config} config; ln -s ../other/secret next; ln -s / top
        ln -s .. /tmp/up; mkfifo pipe""")
    assert get(node, "folder/rel") == get(node, "top/tmp/t") == b"in\n"
    assert (tool(node, "stat", "abs")["type"], tool(node, "stat", "abs")["target"]) == ("symlink", "/tmp/t")
    put(node, "data/rel", "through")
    put(node, "dangling", "made")
    done = node.exec("test -L data/rel && stat -c %a /tmp/t && cat /tmp/t data/new")
    assert done.stdout == "751\nthroughmade"
    for path in ["next", "../other/secret", "/tmp/up/data", "..", "/", "../.workfs/format",
                 "/tmp/../data/new"]:
        assert "leads out of" in refusal(node, "read", path), path
        assert "leads out of" in refusal(node, "write", path, "--parents"), path
    refusal(node, "read", "config/workfs.json")
    assert "Too many levels" in refusal(node, "read", "loop")
    assert "not a regular file" in refusal(node, "read", "pipe")
    assert "not a regular file" in refusal(node, "write", "pipe")
    assert "Not a directory" in refusal(node, "delete", "folder/", "--recursive")
    assert "too long" in refusal(node, "read", "a/" * 3000)
    tool(node, "delete", "folder", "--recursive")
    assert get(node, "data/new") == b"made"


def test_listings_are_sorted_and_paged(node):
    node.exec(r"cd data; touch $(seq 25) $'\xff'")
    seen, flags = [], []
    while flags is not None:
        page = tool(node, "list", "data", "--limit", "4", *flags)
        seen += page["entries"]
        flags = ["--cursor", page["next_cursor"]] if "next_cursor" in page else None
    assert [entry["name"] for entry in seen] == sorted(map(str, range(1, 26))) + ["\ufffd"]
    assert seen[-1]["path_bytes"]["hex"].endswith("2fff")
    assert "cursor" in refusal(node, "list", "data", "--cursor", "zz")


def test_edit_keeps_every_other_byte(node):
    put(node, "f", b"\xef\xbb\xbfa = 1\r\nb = 1\r\n\xff\0aaa", "--mode", "755")
    assert "found 2 matches" in refusal(node, "edit", "f", "--old", "= 1", "--new", "")
    assert "found 2 matches" in refusal(node, "edit", "f", "--old", "aa", "--new", "")
    assert "found 0 matches" in refusal(node, "edit", "f", "--old", "c", "--new", "")
    assert "not, as line 3 shows" in refusal(node, "edit", "f", "--old", "a = 1", "--new", "ä")
    tool(node, "edit", "f", "--old", "1\nb", "--new", "1\n\nb")
    assert "empty" in refusal(node, "edit", "f", "--old", "", "--new", "x")
    assert tool(node, "edit", "f", "--old", "a = 1", "--new", "a = 11")["mode"] == 0o755
    assert tool(node, "edit", "f", "--old", " = ", "--new", "", "--all")["replacements"] == 2
    assert get(node, "f") == b"\xef\xbb\xbfa11\r\n\r\nb1\r\n\xff\0aaa"


def test_a_change_keeps_extended_attributes_and_an_edit_other_names(node):
    node.run("context", "create", "demo", "--quota", "1M")
    node.exec("""echo old | tee edited written >linked; ln linked data/other; python3 -c "if 1:
        import os
        for name in 'edited', 'written', 'linked': os.setxattr(name, 'user.k', b'v')" """)
    put(node, "written", "new")
    tool(node, "edit", "edited", "--old", "old", "--new", "new")
    for old, new in ("old", "longer"), ("longer", "l" * 99):
        tool(node, "edit", "linked", "--old", old, "--new", new)
    assert "quota" in refusal(node, "edit", "linked", "--old", "l", "--new", "x" * 20000, "--all")
    tool(node, "edit", "linked", "--old", "l" * 99, "--new", "n")
    assert node.exec("cat data/other; stat -c %h linked").stdout == "n\n2\n"
    for name in "edited", "written", "linked":
        assert os.getxattr(node.volume / "demo" / name, "user.k") == b"v"
    node.run("undo", "demo")
    assert get(node, "data/other") == get(node, "linked") == b"l" * 99 + b"\n"


@pytest.mark.parametrize("view, victim, next_use", [("fuse", "view", None), ("fuse", "daemon", "file"),
                                                    ("bind", "daemon", "job")])
def test_an_edit_in_place_that_is_cut_short_is_taken_back(node, view, victim, next_use):
    """The writer is stopped at the file's first flush, when that has the new end after the old start."""
    node.configure(view=view)
    node.exec("echo old >f; ln f data/other")
    holder = node.start("echo up; read", "--stdin", stdin=subprocess.PIPE)
    assert holder.stdout.readline() == b"up\n"
    path = node.volume / "demo/f"
    [writer] = node.view_servers() if view == "fuse" else [node.pid()]
    killed = writer if victim == "view" else node.pid()
    tracer = node.spawn(["strace", "-f", "-P", path, "-P", path.parent / "data/other", "--trace=fsync",
                         "--inject=fsync:signal=STOP", "-p", str(writer)])
    assert b"attached" in tracer.stderr.readline()
    client = node.popen("file", "edit", "demo", "f", "--old", "old", "--new", "longer")
    assert any(b"stopped by SIGSTOP" in line for line in tracer.stderr)
    assert path.read_bytes() == b"old\ner\n"
    os.kill(killed, signal.SIGKILL)
    tracer.kill()
    tracer.wait()
    if killed != writer:
        os.kill(writer, signal.SIGCONT)
    assert client.wait() != 0
    wait_until(lambda: not harness.is_alive(killed), "the victim to die")
    if next_use:
        assert (get(node, "f") if next_use == "file" else node.exec("cat f").stdout.encode()) == b"old\n"
    wait_until(lambda: not (node.volume / ".workfs/contexts/demo/editing").exists(), "the file to be mended")
    assert path.read_bytes() == get(node, "data/other") == b"old\n" and path.stat().st_nlink == 2
    if view == "fuse":
        node.run("undo", "demo")
        assert not path.exists()


def leave_unfinished(node, old, new):
    head = {"format": 1, "path": "demo/f", "step": "0" * 16, "sizes": [len(old), len(new)],
            "modified": [1, 0]}
    (node.volume / ".workfs/contexts/demo/editing").write_text(json.dumps(head) + "\0" + old + new)


def test_taking_an_edit_back_spares_what_was_written_since(node):
    node.exec("printf 'a=1 b=2' >f; ln f other")
    leave_unfinished(node, "a=1 b=1", "a=2 b=2")
    assert get(node, "f") == b"a=1 b=2"
    put(node, "f", "older")
    leave_unfinished(node, "old", "newer")
    assert get(node, "f") == b"older"
    node.exec("rm f; mkfifo f")
    leave_unfinished(node, "old", "newer")
    assert tool(node, "stat", "f")["type"] == "other"


@pytest.mark.parametrize("old, new, torn", [("old", "newer", "older"), ("older", "new", "newer")])
def test_a_torn_file_is_made_whole_in_front_of_what_was_appended(node, old, new, torn):
    node.exec(f"printf {torn}+log >f; ln f other")
    leave_unfinished(node, old, new)
    assert get(node, "f").decode() == max(old, new, key=len) + "+log"


def test_no_rule_keeps_an_edit_from_being_taken_back(node):
    node.exec("printf older >f; ln f other")
    deny(node, "file(write:f)")
    leave_unfinished(node, "old", "newer")
    assert get(node, "f") == b"old"


@pytest.mark.parametrize("view", ["fuse", "bind"])
def test_a_reader_that_finds_an_unfinished_edit_stays_a_reader(node, view):
    node.configure(view=view)
    node.exec("truncate -s 16M big")
    leave_unfinished(node, "old", "newer")
    assert get(node, ".context.json").startswith(b"{")
    leave_unfinished(node, "old", "newer")
    reader = node.popen("file", "read", "demo", "big")
    assert reader.stdout.read(1) == b"\0"
    put(node, "f", "x")
    assert len(reader.stdout.read()) == 16 * MIB - 1 and reader.wait() == 0


@pytest.mark.parametrize("daemon", ["node", "user_node"])
def test_an_unreadable_mode_holds(request, daemon):
    node = request.getfixturevalue(daemon)
    node.exec("mkdir -p shut/in blind; echo old | tee f shut/in/f blind/f; "
              "chmod u-r f blind; chmod u-x shut")
    for call in (["read", "f"], ["edit", "f", "--old", "old", "--new", "new"],
                 ["search", "old", "--in", "f"]):
        assert '/f": it is not readable, with mode 244' in refusal(node, *call)
    assert '/blind": it is not readable, with mode 355' in refusal(node, "list", "blind")
    for call in (["list", "shut"], ["read", "shut/in/f"], ["write", "shut/in/f"],
                 ["search", "old", "--in", "shut/in"], ["delete", "shut", "--recursive"]):
        assert """/shut": it can't be entered, with mode 655""" in refusal(node, *call)
    assert found(node, "old") == [] and get(node, "blind/f") == b"old\n"
    assert put(node, "f", "new")["mode"] == 0o244


def test_a_read_only_mode_holds(node):
    node.exec("mkdir -p shut top/shut; echo old >f; touch top/shut/kept; chmod a-w f shut top/shut")
    for call in (["delete", "top/shut/kept"], ["move", "top/shut/kept", "g"], ["move", "f", "shut/f"],
                 ["mkdir", "shut/a"], ["mkdir", "shut/a/b"], ["write", "shut/a/b", "--parents"]):
        assert "its folder is read-only, with mode 555" in refusal(node, *call)
    assert "it is read-only" in refusal(node, "move", "shut", "top/moved")
    tool(node, "move", "top/shut", "top/renamed")
    assert names(node, "top/renamed") == ["kept"]
    assert "it is read-only, with mode 444" in refusal(node, "edit", "f", "--old", "old", "--new", "new")
    assert "it is read-only" in refusal(node, "write", "f")
    assert "its folder is read-only" in refusal(node, "write", "shut/new")
    assert get(node, "f") == b"old\n" and names(node, "shut") == []


@pytest.mark.parametrize("daemon", ["node", "user_node"])
def test_a_refusal_names_the_read_only_subfolder(request, daemon):
    node = request.getfixturevalue(daemon)
    node.exec("mkdir -p top/a/shut; echo old >top/a/shut/kept; chmod a-w top/a/shut")
    assert '/top/a/shut": it is read-only, with mode 555' in refusal(node, "delete", "top", "--recursive")
    assert get(node, "top/a/shut/kept") == b"old\n"


def test_an_ordinary_users_daemon_says_why_it_cannot_replace_a_file(user_node):
    user_node.exec("mkdir shut blind; echo old | tee shut/f blind/f; chmod a-w shut; chmod u-r blind")
    for call in (["write", "shut/f"], ["edit", "shut/f", "--old", "old", "--new", "new"]):
        assert "its folder is read-only, with mode 555" in refusal(user_node, *call)
    assert "it is not readable, with mode 355" in refusal(user_node, "delete", "blind", "--recursive")


def test_a_tilde_is_home(node):
    put(node, "~/.config/a", "home", "--parents")
    put(node, "./~", "plain")
    put(node, "~b", "plain")
    assert node.exec("cat ~/.config/a ./~ ./~b").stdout == "homeplainplain"
    assert node.exec("cat a", "--cwd", "~/.config").stdout == "home"
    assert tool(node, "stat", "~")["path"] == f"{node.volume}/demo/.home"


def test_a_missing_name_suggests_one_that_looks_the_same(node):
    for stored, typed in [("README.md", "readme.md"), ("cafe\u0301", "caf\xe9"), ("1\u202fPM", "1 PM"),
                          ("it\u2019s \u2013", "it's -"), ("end ", "end")]:
        put(node, f"data/{stored}", "")
        assert f"(did you mean {json.dumps(stored)}?)" in refusal(node, "read", f"data/{typed}").replace(
            "202F", "202f")
    assert 'did you mean "data"' in refusal(node, "read", "Data/README.md")
    assert "did you mean" not in refusal(node, "read", "data/other")
    deny(node, "file(read:./data)")
    assert "README" not in refusal(node, "read", "data/readme.md")


def test_move_delete_and_mkdir(node):
    assert [tool(node, "mkdir", "a/b")["created"] for _ in range(2)] == [True, False]
    put(node, "a/b/f", "1")
    put(node, "g", "2")
    assert "File exists" in refusal(node, "move", "g", "a/b/f")
    assert "File exists" in refusal(node, "mkdir", "g")
    assert "into itself" in refusal(node, "move", "a", "a/b/c")
    tool(node, "move", "g", "a/b/f", "--overwrite")
    tool(node, "move", "a", "/tmp/x/a", "--parents")
    assert get(node, "/tmp/x/a/b/f") == b"2"
    assert "not empty" in refusal(node, "delete", "/tmp/x")
    for path in ["", ".", "/tmp", ".scratch", "data/..", "/tmp/x/.", ".context.json"]:
        refusal(node, "delete", path, "--recursive")
    assert "keeps that path" in refusal(node, "write", ".context.json")
    assert tool(node, "delete", "/tmp/x", "--recursive")["deleted"] == 4
    assert not stages(node)


def test_rules_hold_and_are_named(node):
    for path in ["data/raw/f", "output/f", ".env", "data/hidden"]:
        put(node, path, "marker", "--parents")
    deny(node, "file(read:**/.env)", "file(write:${WORKSPACE}/data/raw/**)",
         "file(delete:${WORKSPACE}/output/**)", "file(read:${WORKSPACE}/data/hidden)")
    assert "file(read:**/.env)" in refusal(node, "read", ".env")
    assert "file(read:**/.env)" in refusal(node, "edit", ".env", "--old", "t", "--new", "")
    assert "file(read:**/.env)" in refusal(node, "move", ".env", "open")
    assert "file(write:" in refusal(node, "write", "data/raw/new")
    assert "file(write:" in refusal(node, "mkdir", "data/raw/new")
    assert "file(delete:" in refusal(node, "write", "output/f")
    assert "file(delete:" in refusal(node, "delete", "output", "--recursive")
    assert "temporary copy" in refusal(node, "write", "data/hidden")
    assert put(node, "output/new", "x")["created"]
    assert [match[0] for match in found(node, "marker")] == ["data/raw/f", "output/f"]
    client = start_upload(node, ".env")
    inside = wait_until(lambda: list(stages(node)[0].iterdir()))[0].relative_to(node.volume / "demo")
    assert "Permission denied" in node.exec(f"cat {inside}", status=1).stderr
    jobs.release(client)
    assert (node.volume / "demo/.env").stat().st_size == MIB and not stages(node)


def test_the_quota_holds_and_the_old_content_stays(node):
    node.run("context", "create", "demo", "--quota", "1M")
    put(node, "f", "old")
    assert "quota" in refusal(node, "write", "f", data="x" * 3 * MIB)
    assert get(node, "f") == b"old" and not stages(node)


@pytest.mark.parametrize("how", ["caller", "stop", "view", "daemon"])
def test_a_write_that_is_cut_off_changes_nothing(node, how):
    put(node, "f", "old")
    client = start_upload(node, "f")
    if how == "caller":
        client.kill()
    elif how == "stop":
        node.stop()
    else:
        node.kill(views(node)[-1] if how == "view" else None)
    assert client.wait() != 0
    if how in ("view", "daemon"):
        put(node, "other", "sweeps")
    wait_until(lambda: not stages(node), "the temporary file to go")
    assert get(node, "f") == b"old"


@pytest.mark.parametrize("sharing", ["shared", "exclusive"])
def test_two_nodes_and_their_jobs_see_each_others_changes(node, sharing):
    node.configure(sharing=sharing)
    other = node.second()
    for turn, (one, two) in enumerate([(node, node), (node, other), (other, node), (node, node)]):
        put(one, "data/f", f"tool{turn}")
        assert get(two, "data/f") == f"tool{turn}".encode()
        done = two.exec(f"cat data/f; printf 'job {turn}' >data/f; cat data/f")
        assert done.stdout == f"tool{turn}job {turn}"
        assert get(one, "data/f") == f"job {turn}".encode()


@pytest.mark.parametrize("is_network", [False, True], ids=["local", "network"])
def test_of_racing_writers_with_one_etag_one_wins(node, is_network):
    def race():
        pair = [node, node.second()]
        etag = put(node, "f", "old")["etag"]
        assert tool(pair[1], "stat", "f")["etag"] == etag
        clients = [start_upload(pair[i % 2], "f", "--if-match", etag, first=b"%d" % i) for i in range(4)]
        for client in clients:
            client.stdin.close()
        statuses = [client.wait() for client in clients]
        assert sorted(statuses) == [0, 1, 1, 1]
        assert get(node, "f") == get(pair[1], "f") == b"%d" % statuses.index(0)
        assert "has changed" in refusal(node, "read", "f", "--if-match", etag)
        assert "has changed" in refusal(node, "delete", "f", "--if-match", etag)
        assert "already exists" in refusal(node, "write", "f", "--create")
        assert put(node, "g", "new", "--create")["created"]
        assert "File exists" in refusal(node, "move", "f", "g")
        pair[1].stop()

    if not is_network:
        return race()
    with storage.stacked(node, node.volume):
        race()


def test_the_etag_shows_an_overwrite_that_keeps_size_and_time(node):
    put(node, "f", "one")
    etag = tool(node, "stat", "f")["etag"]
    node.exec("touch -r f t; printf two >f; touch -r t f")
    assert tool(node, "stat", "f")["etag"] != etag


@pytest.mark.threads
def test_they_wait_for_no_job(node):
    other = node.second()
    client = jobs.hold(node, then="cat a b")
    put(node, "a", "1")
    put(other, "b", "2")
    assert {"a", "b"} <= set(names(other)) and client.poll() is None
    jobs.release(client)


def test_an_exclusive_write_keeps_the_lease_until_it_ends(node):
    node.configure(sharing="exclusive")
    other = node.second()
    client = start_upload(node, "f")
    assert "being written" in node.run("context", "delete", "demo", status=1).stderr
    assert "f" not in names(node)
    waiting = other.start("wc -c <f")
    assert "f" not in names(other)
    jobs.release(client)
    assert jobs.release(waiting) == b"%d\n" % MIB


@pytest.mark.threads
@pytest.mark.parametrize("sharing", ["shared", "exclusive"])
def test_clients_that_poll_do_not_hold_off_a_delete(node, sharing):
    node.configure(sharing=sharing)
    put(node, "f", "x")
    put(node, "f", "y", context="other")
    rounds, stop = [], threading.Event()

    def poll(verb):
        while not stop.is_set():
            client = node.popen("file", verb, "demo", "f")
            client.communicate()
            rounds.append(verb)

    with ThreadPoolExecutor() as pool:
        polls = [pool.submit(poll, verb) for verb in ("read", "stat")]
        try:
            wait_until(lambda: len(set(rounds)) == 2, "both clients to poll")
            node.run("context", "delete", "demo")
        finally:
            stop.set()
    assert [each.result() for each in polls] == [None, None]
    assert not (node.volume / "demo").exists() and tool(node, "stat", "f", context="other")["size"] == 1
    assert put(node, "f", "z")["created"]


def test_a_view_that_waits_for_the_next_call_gives_way_to_a_delete_on_another_node(node, other):
    """It would otherwise stay for longer than a delete waits."""
    other.run("context", "list")
    put(node, "f", "x")
    assert views(node)
    other.run("context", "delete", "demo")
    assert not (node.volume / "demo").exists()
    wait_until(lambda: not views(node), "the view to end")


def test_a_read_makes_no_context_and_does_not_block_deletion(node):
    other = node.second()
    assert "demo" in refusal(node, "list")
    assert not (node.volume / "demo").exists()
    for deleter in [node, other]:
        put(node, "f", "x")
        names(node)
        deleter.run("context", "delete", "demo")
    (node.volume / "plain").mkdir()
    tool(node, "list", context="plain")
    assert os.listdir(node.volume / "plain") == []


def test_every_way_of_reading_is_a_use(node):
    put(node, "f", "x")
    web = httpkit.serve(node)
    session, record, old = Session(web), node.volume / "demo/.context.json", "2001-01-01T00:00:00Z"
    rest, execd = "/v1/contexts/demo", "/v1/sandboxes/demo/proxy/44772"
    browser = "/api/v1/sandbox/a/files/b/demo"

    def fetch(path):
        assert web.request("GET", path).status == 200

    ways = [(node.run, "file", verb, "demo", path)
            for verb, path in [("read", "f"), ("stat", "f"), ("list", "."), ("search", "x")]]
    ways += [(fetch, path) for path in [
        f"{rest}/files/f", f"{rest}/files/data", f"{rest}/stat/f", f"{rest}/search/data?pattern=x",
        f"{execd}/files/download?path=f", f"{execd}/files/info?path=f", f"{execd}/files/search?path=data",
        f"{execd}/directories/list?path=data", browser, f"{browser}?path=f"]]
    ways += [(lambda name, arguments: session.call(1, name, **arguments), *way) for way in [
        ("read", {"path": "f"}), ("stat", {"path": "f"}), ("list", {}), ("search", {"pattern": "x"})]]
    for read, *how in ways:
        age(node, last_accessed_at=old)
        read(*how)
        assert json.loads(record.read_text())["last_accessed_at"] > old, how


def test_a_context_may_take_longer_to_open_than_a_view_to_answer(node):
    node.configure(lease_timeout_seconds=1)
    put(node, "f", "x", context="slow")
    node.stop()
    with open(node.volume / ".workfs/contexts/slow/use.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        reader = node.popen("file", "read", "slow", "f")
        mounter = node.popen("mount", "slow", node.site.folder("mount"))
        wait_until(lambda: Path("/proc/locks").read_text().count(f":{os.fstat(lock.fileno()).st_ino} ") >= 3,
                   "both to wait for the context")
        # A later call that runs into its deadline shows that theirs would have passed.
        uploader = start_upload(node, "f")
        [view] = views(node)
        os.kill(view, signal.SIGSTOP)
        assert "did not answer" in refusal(node, "list") and uploader.wait() == 1
    assert reader.communicate() == (b"x", b"") and mounter.wait() == 0


def test_a_hung_view_gives_an_error_and_holds_up_no_other_context(node):
    node.configure(lease_timeout_seconds=2)
    client = start_upload(node, "f")
    [view] = views(node)
    os.kill(view, signal.SIGSTOP)
    assert node.exec("echo ran", context="other").stdout == "ran\n"
    assert "did not answer" in refusal(node, "list")
    assert client.wait() == 1
    assert "f" not in names(node)


def test_a_folder_that_moves_piece_by_piece_keeps_its_times_and_xattrs(node, tree):
    node.exec("""mkdir -p data/top/inner; echo text > data/top/inner/file; chmod 750 data/top/inner
        python3 -c 'import os; os.setxattr("data/top/inner", "user.note", b"kept")'
        touch -d @1000000000.5 data/top data/top/inner""")
    tool(node, "move", "data/top", "repos/app/top")
    assert [(tree / name).stat().st_mtime for name in ("top", "top/inner")] == [1000000000.5] * 2
    assert os.getxattr(tree / "top/inner", "user.note") == b"kept"
    assert (tree / "top/inner").stat().st_mode & 0o777 == 0o750 and names(node, "data") == []


@pytest.mark.parametrize("daemon", ["node", "user_node"])
def test_a_move_into_a_worktree_names_the_read_only_subfolder(request, daemon):
    node = request.getfixturevalue(daemon)
    gitkit.add_base(node)
    gitkit.add_worktree(node)
    node.exec("mkdir -p top/shut; echo old >top/shut/kept; chmod a-w top/shut")
    assert '/top/shut": it is read-only, with mode 555' in refusal(node, "move", "top", "repos/app/top")
    assert get(node, "top/shut/kept") == b"old\n"


def test_a_move_onto_a_hard_link_of_the_same_file_is_not_called_done(node):
    node.exec("echo text > data/one; ln data/one data/two")
    assert "is the same file" in refusal(node, "move", "data/one", "data/two", "--overwrite")
    assert names(node, "data") == ["one", "two"]


def test_git_is_routed_as_for_a_job_and_a_moved_ref_is_published(node):
    base = gitkit.add_base(node)
    put(node, "data/tree/sub/f", "x", "--parents")
    client = start_upload(node, "slow")
    gitkit.add_worktree(node)
    jobs.release(client)
    assert "keeps that path" in refusal(node, "write", "repos/app/.git")
    tool(node, "move", "data/tree", "repos/app/tree")
    assert gitkit.job(node, "git -C $PWD status --short -uall").endswith("?? tree/sub/f")
    older = gitkit.git(node, base, "rev-parse", "HEAD~").strip()
    put(node, "../.repos/app/.git/refs/heads/workfs/demo", older + "\n")
    assert gitkit.refs(node, base)["refs/heads/workfs/demo"] == older


@pytest.mark.threads
def test_a_large_file_streams_whole(loop_node):
    data = os.urandom(MIB + 1) * 24
    assert put(loop_node, "big", data)["size"] == len(data)
    assert hashlib.sha256(get(loop_node, "big")).digest() == hashlib.sha256(data).digest()
    stalled = loop_node.popen("file", "read", "demo", "big")
    assert stalled.stdout.read(1) == data[:1]
    loop_node.stop()
    stalled.kill()


@pytest.mark.parametrize("sharing", ["shared", "exclusive"])
def test_a_reserved_context_can_be_read(node, sharing):
    node.configure(sharing=sharing)
    pod = node.spawn(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", node.program, "serve"])
    wait_until(node.pid, "the daemon")
    client = node.start("echo left >f; echo started; sleep 600")
    assert client.stdout.readline() == b"started\n"
    pod.kill()
    assert client.wait() == 125
    assert "reserved" in node.exec("true", status=125).stderr
    assert get(node, "f") == b"left\n"
    if sharing == "exclusive":
        assert "reserved" in refusal(node, "write", "g")
