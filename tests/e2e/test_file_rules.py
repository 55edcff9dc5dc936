"""File rules and a job's cap, on the view server alone and through the daemon."""

import json
import mmap
import os
import subprocess

import pytest

from harness import wait_until
from view_server import Refused, ViewServer

KIB = 1024


def deny(**patterns):
    return [{"access": access, "pattern": pattern, "rule": f"file({access}:{pattern})"}
            for access, several in patterns.items() for pattern in several.split()]


RULES = deny(read="**/.env demo/a/secret", write="demo/a/locked/** **/*.lock", delete="demo/a/kept/**")
FILES = [".env", "free", "sub/.env", "sub/x.lock", "a/secret/f", "a/locked/f", "a/kept/f", "a/free"]
PRELUDE = """
libc = ctypes.CDLL(None, use_errno=True)
def exchange(one, other):
    if libc.renameat2(-100, one.encode(), -100, other.encode(), 2): raise OSError(ctypes.get_errno(), "")
def read(path): return open(path).read()
def write(path): open(path, "w").close()
def by_proc(fd): return f"/proc/self/fd/{fd}"
"""


@pytest.fixture
def launch(node):
    servers = []

    def make(on=node, over=None, **fields):
        view = ViewServer(on, f"view{len(servers)}", volume=over and over.home)
        servers.append(view)
        for path in [view.raw / name for name in FILES]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("#!/bin/sh\n")
            path.chmod(0o755)
        for path in [] if over else view.raw.rglob("*"):
            on.site.own(path)
        return view.start(**fields)

    yield make
    for server in reversed(servers):
        server.close()


@pytest.fixture(params=["jobs", "mount", "network", "user"])
def view(request, launch):
    if request.param == "user":
        return launch(on=request.getfixturevalue("user_node"), rules=RULES)
    lower = launch(for_jobs=False) if request.param == "network" else None
    return launch(over=lower, rules=RULES, for_jobs=request.param != "mount")


def check(view, table):
    """Each line is an outcome and a statement, run in order."""
    rows = [line.strip().split(None, 1) for line in table.strip().splitlines()]
    codes = [row[1] for row in rows]
    seen = view.python(PRELUDE + f"for code in {codes}: print(why(exec, code, globals()), code)")
    assert seen.splitlines() == [" ".join(row) for row in rows]


def test_reading(view):
    check(view, """
        EACCES read(".env")
        EACCES read("sub/.env")
        EACCES open(".env", "r+")
        EACCES os.execv(".env", ["x"])
        EACCES os.listxattr(".env")
        EACCES os.getxattr(".env", "user.x")
        EACCES os.listdir("a/secret")
        EACCES read("a/secret/f")
        ok os.stat(".env"), os.listdir("sub"), read("free"), read("a/locked/f")
        ok os.mkdir("later"), write("later/.env"), os.mkdir("new")
        EACCES read("later/.env")
        EACCES open("new/.env", "w+")
        EACCES os.symlink(".env", "soft"), read("soft")
        EACCES os.link(".env", "hard")
        EACCES os.link("free", "new/.env")
        EACCES os.link("free", "twin"), os.rename("twin", "new/.env")
        EACCES os.symlink("../free", "new/.env")
        EACCES os.rename(".env", "plain")
        EACCES exchange("a/free", ".env")
        EACCES os.rename("a/secret/f", "out")
        EACCES os.rename("a/secret", "a/open")
        ok os.rename("later/.env", "new/.env"), os.rename("sub", "new/moved")
        EACCES read("new/moved/.env")
        EACCES fd = os.open(".env", os.O_PATH); os.unlink(".env"); read(by_proc(fd))
        EACCES fd = os.open("new/.env", os.O_WRONLY); os.rename("a/free", "new/.env"); read(by_proc(fd))
        ok fd = os.open("temporary", os.O_RDWR | os.O_CREAT); os.unlink("temporary"); read(by_proc(fd))
    """)


def test_writing_and_deleting(view):
    check(view, """
        EACCES write("a/locked/f")
        EACCES write("a/locked/new")
        EACCES write("new.lock")
        EACCES open("a/locked/f", "r+")
        EACCES os.open("a/locked/f", os.O_RDONLY | os.O_TRUNC)
        EACCES os.truncate("a/locked/f", 0)
        EACCES os.chmod("a/locked/f", 0o600)
        EACCES os.utime("a/locked/f")
        EACCES os.setxattr("a/locked/f", "user.x", b"1")
        EACCES os.mkdir("a/locked/d")
        EACCES os.mkfifo("a/locked/p")
        EACCES os.unlink("a/locked/f")
        EACCES os.link("a/locked/f", "hard")
        EACCES os.link("free", "a/locked/hard")
        EACCES os.symlink("a/locked/f", "soft"), write("soft")
        EACCES os.rename("free", "a/locked/f")
        EACCES os.rename("free", "a/locked/new")
        EACCES os.rename("a/locked/f", "out")
        EACCES exchange("free", "a/locked/f")
        EACCES os.unlink("a/kept/f")
        EACCES os.rename("a/kept/f", "a/kept/g")
        EACCES os.rename("free", "a/kept/f")
        EACCES exchange("free", "a/kept/f")
        ok write("a/kept/f"), os.mkdir("a/kept/d"), os.rename("free", "a/kept/new"), os.unlink("a/free")
        EACCES os.rmdir("a/kept/d")
        EACCES os.rename("a", "b")
        EACCES exchange("sub", "a")
        ok os.rename("sub", "a/sub")
    """)
    assert os.listdir(view.raw / "a/locked") == ["f"]
    assert (view.raw / "a/locked/f").read_text() == "#!/bin/sh\n"


def test_a_folder_moves_unless_something_in_it_would_cross_a_rule(launch):
    check(launch(rules=deny(write="demo/x/y/locked", read="demo/keys/**/*.pem")), """
        ok os.makedirs("one/y/locked"), os.makedirs("two/y/other")
        ok os.mkdir("three"), os.symlink(".", "three/y")
        EACCES os.rename("one", "x")
        EACCES os.rename("three", "x")
        EACCES os.symlink("one", "x")
        EACCES os.symlink("one", "soft"), os.rename("soft", "x")
        ok os.rename("two", "x"), os.rename("x", "two")
        ok write("two/y/k.pem"), os.rename("two", "keys"), os.rename("keys/y", "keys/z")
        EACCES read("keys/z/k.pem")
        EACCES os.rename("keys/z", "z")
        ok os.rename("keys/z/other", "other")
        EXDEV os.makedirs("keys/" + "d/" * 70), os.rename("keys/d", "d")
    """)


def test_links_that_were_there_before(launch):
    view = launch(rules=RULES)
    os.link(view.raw / ".env", view.raw / "alias")
    os.link(view.raw / "a/locked/f", view.raw / "other")
    os.link(view.raw / "a/kept/f", view.raw / "harmless")
    os.symlink("../free", view.raw / "a/.env")
    check(view, """
        EACCES read("alias")
        EACCES write("other")
        EACCES os.chmod("other", 0o600)
        EACCES os.stat(".env"), read("alias")
        ok read("other"), read("harmless"), write("harmless")
        EACCES read("a/.env")
        ok os.unlink("other")
    """)
    (view.raw / ".env").unlink()
    wait_until(lambda: view.sh("cat alias") == "#!/bin/sh", "the other name to be free")


@pytest.mark.threads
@pytest.mark.parametrize("for_jobs", [True, False])
def test_new_rules_hold_for_what_is_open_and_cached(launch, for_jobs):
    view = launch(for_jobs=for_jobs)
    with open(view.home / ".env", "rb", 0) as secret, open(view.home / "a/locked/f", "r+b", 0) as locked, \
            open(view.home / "free", "wb", 0) as free, mmap.mmap(locked.fileno(), 0) as mapping:
        assert secret.read() and os.listdir(view.home / "a/secret")
        mapping[:2] = b"ok"
        view.ask("rules", rules=RULES)
        for attempt in (lambda: os.pread(secret.fileno(), 1, 0), lambda: os.listdir(view.home / "a/secret"),
                        lambda: os.copy_file_range(secret.fileno(), free.fileno(), 1, 0),
                        lambda: os.copy_file_range(locked.fileno(), locked.fileno(), 1, 0, 5),
                        lambda: locked.write(b"x"), lambda: locked.truncate(0),
                        lambda: os.posix_fallocate(locked.fileno(), 0, 100),
                        lambda: (mapping.write(b"no"), mapping.flush())):
            with pytest.raises(PermissionError):
                attempt()
        with pytest.raises(Refused, match="file rule 1"):
            view.ask("rules", rules=[{"access": "run"}])
        check(view, 'EACCES read(".env")')
        assert (view.raw / "a/locked/f").read_text() == "ok/bin/sh\n"
        view.ask("rules", rules=[])
        assert os.pread(secret.fileno(), 2, 0) == b"#!"


def test_the_cap_counts_net_growth(launch):
    view = launch()
    view.ask("begin", job=1, max_added_bytes=100 * KIB)
    check(view, """
        ok write("big"), os.truncate("big", 90 * 1024), os.unlink("big")
        ok fd = os.open("big", os.O_RDWR | os.O_CREAT); os.write(fd, bytes(100 * 1024))
        EDQUOT os.write(fd, b"1")
        EDQUOT os.truncate("free", 11)
        EDQUOT os.posix_fallocate(fd, 0, 1 << 20)
        EDQUOT os.copy_file_range(fd, fd, 10, 0, 100 * 1024)
        ok os.pwrite(fd, b"in place", 0), os.ftruncate(fd, 1000), os.truncate("free", 34)
    """)
    reply = view.ask("end", job=1)
    assert (reply["cap_refused"], reply["added_bytes"]) == (True, 1024)
    assert view.job("head -c 1M /dev/zero >big")[0] == ""
    with pytest.raises(Refused, match="max_added_bytes"):
        view.ask("begin", job=2, max_added_bytes=-1)


def set_denials(node, *rules):
    (node.config / "new").write_text(json.dumps({"permissions": {"allow": ["shell(cat:*)"], "deny": rules}}))
    (node.config / "new").rename(node.config / "settings.json")


def test_an_edit_reaches_the_next_job_and_mounts(node):
    node.exec("echo secret > data/.env")
    folder = node.mount()

    def is_readable():
        try:
            return (folder / "data/.env").read_text() == "secret\n"
        except PermissionError:
            return False

    assert is_readable() and node.exec("cat data/.env").stdout == "secret\n"
    set_denials(node, "file(read:**/.env)", "file(write:${WORKSPACE}/output/**)")
    refused = node.exec("cat data/.env; echo > output/f; echo fine > /tmp/f; cat /tmp/f")
    assert (refused.stdout, refused.stderr.count("Permission denied")) == ("fine\n", 2)
    with pytest.raises(PermissionError):
        (node.mount(name="second") / "data/.env").read_text()
    wait_until(lambda: not is_readable(), "the mount to deny it")
    set_denials(node)
    assert node.exec("cat data/.env").stdout == "secret\n"
    wait_until(is_readable, "the mount to allow it")


def test_a_jobs_own_ripgrep_gets_past_a_denied_folder(node):
    node.run("context", "create", "demo")
    for name in ["open", "closed"]:
        (node.volume / "demo/data" / name).mkdir()
        (node.volume / "demo/data" / name / "f").write_text("needle")
    (node.config / "settings.json").write_text(json.dumps(
        {"permissions": {"allow": ["shell(*)"], "deny": ["file(read:closed)"]}}))
    done = node.exec("cd data; rg -l needle . 2> >(head -5 >&2)", status=2)
    assert done.stdout == "./open/f\n" and done.stderr.count("Permission denied") == 1


def test_a_folder_does_not_open_under_a_rule_that_is_newer_than_the_view(node):
    older = node.start("cd data; mkdir open closed; echo needle | tee {open,closed}/f >/dev/null; ls; "
                       "while read; do ls closed; done", "--stdin", stdin=subprocess.PIPE, bufsize=0)
    assert older.stdout.readline() + older.stdout.readline() == b"closed\nopen\n"
    (node.config / "settings.json").write_text(json.dumps(
        {"permissions": {"allow": ["shell(*)"], "deny": ["file(read:closed)"]}}))
    for name in "ab":
        done = node.exec(f"cd data; chmod u+w closed; mkdir -p {name}/new; mv {name}/new {name}/closed; "
                         f"! true <closed && ! true <{name}/closed && rg -l needle . 2>/dev/null",
                         "--parallel", status=2)
        assert done.stdout == "./open/f\n"
        older.stdin.write(b"\n")
        assert older.stdout.readline() == b"f\n"
    assert node.json("file", "stat", "demo", "data/closed")["mode"] == 0o755
    older.communicate()
