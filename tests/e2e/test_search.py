"""file search, which runs ripgrep."""

import subprocess

import harness
import pytest
from containerkit import ENOSYS, contained, refusing
from test_doctor import doctor
from test_files import deny, found, put, refusal, tool
from test_mcp import Session


def paths(node, *args):
    return [match[0] for match in found(node, *args)]


def passed_over(node, *args):
    return {why: [entry["path"].removeprefix(f"{node.volume}/demo/") for entry in group["first"]]
            for why, group in tool(node, "search", *args)["passed_over"].items()}


def lay_out(node, files):
    node.run("context", "create", "demo")
    for name, data in files.items():
        path = node.volume / "demo" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)


def test_patterns(node):
    node.exec(r"""mkdir -p data/.git data/sub; cd data; printf '\xef\xbb\xbfKey one\r\nno\nkey.two' >a.py
        echo key >.git/x; printf 'a\0\nkey' >bin; echo 'Ärger key' >sub/B.TXT; ln -s a.py link; mkfifo pipe
        { head -c 262140 /dev/zero | tr '\0' y; echo needle needle; echo needle; } >../output/long
        echo -dash >$'odd\n:1:name'; printf 'caf\xe9 latin\n' >l1""")
    assert found(node, "key") == [("data/a.py", 3, "key.two"), ("data/sub/B.TXT", 1, "Ärger key")]
    assert found(node, "^key o.e$", "--regex", "--ignore-case") == [("data/a.py", 1, "Key one")]
    assert found(node, "ärger", "--ignore-case", "--in", "data/sub/B.TXT") == found(node, "Ärger") != []
    assert paths(node, r"^\w{5} key", "--regex") == paths(node, r"(?<=\w )key", "--regex") == \
        ["data/sub/B.TXT"]
    assert found(node, "k.y") == []
    assert found(node, "--", "-dash") == [("data/odd\n:1:name", 1, "-dash")]
    assert found(node, "latin") == found(node, r"caf(?-u:\xE9)", "--regex") == \
        [("data/l1", 1, "caf\ufffd latin")]
    assert [(line, len(text)) for _, line, text in found(node, "needle")] == [(1, 113), (2, 6)]
    assert paths(node, "^y+needle needle$", "--regex") == ["output/long"]
    assert passed_over(node, "key", "--in", "data") == {"binary": ["data/bin"],
                                                        "special": ["data/link", "data/pipe"]}
    assert passed_over(node, "--glob", "link", "--in", "data") == {"special": ["data/link"]}
    for pattern in r"\r$", r"e\x0D", "e\r":
        assert paths(node, pattern, "--regex") == ["data/a.py"]
    assert paths(node, r"a\x00", "--regex") == ["data/bin"]
    assert paths(node, r"\\r|one$", "--regex") == ["data/a.py"]
    assert found(node, "key", "--in", "data/bin") == [("data/bin", 2, "key")]
    assert [tool(node, "search", "key", "--limit", n)["truncated"] for n in "12"] == [True, False]
    assert "the pattern is wrong: missing closing parenthesis" in refusal(node, "search", "(", "--regex")
    put(node, "slow", "a" * 60 + "!a")
    assert tool(node, "search", "^(?=a)(a|aa)+$", "--regex", "--in", "slow")["truncated_by"] == "pattern"


def test_links_to_folders_are_named(node):
    node.exec("""mkdir -p data/deep/skipped data/.git real; echo key >real/a.py; cd data
        printf 'skipped\\nhidden\\n' >.gitignore; ln -s ../real near; ln -s $PWD/../real deep/far
        ln -s /usr out; ln -s ../real/a.py file; ln -s nowhere dangling
        for at in hidden deep/skipped/l .git/l; do ln -s $PWD/../real $at; done""")
    folders, ignored = ["data/deep/far", "data/near", "data/out"], ["data/deep/skipped", "data/hidden"]
    assert passed_over(node, "key", "--in", "data") == {
        "special": sorted([*folders, "data/dangling", "data/file"]), "ignored": ignored}
    for pattern in ["key"], []:
        assert passed_over(node, *pattern, "--glob", "*.py", "--in", "data") == {
            "special": folders, "ignored": ignored}
    assert passed_over(node, "key", "--glob", "near/*.py", "--in", "data") == {"special": ["data/near"]}
    assert paths(node, "key", "--in", "data/near") == ["real/a.py"]


def test_globs(node):
    lay_out(node, dict.fromkeys(["data/a.ts", "data/b.tsx", "data/sub/C.TXT", "data/sub/d.ts"], "hit"))
    for glob, expected in [
        ("*.{ts,tsx}", "a.ts b.tsx sub/d.ts"), ("{a.*,sub/{C,x}*}", "a.ts sub/C.TXT"), ("./*.ts", "a.ts"),
        ("!*.ts*", "sub/C.TXT"), ("!sub", "a.ts b.tsx"), ("*/[A-C].???", "sub/C.TXT"),
        (f"{node.volume}/demo/data/*.ts", "a.ts"),
    ]:
        for pattern in ["hit"], []:
            assert paths(node, *pattern, "--glob", glob, "--in", "data") == \
                [f"data/{name}" for name in expected.split()], glob
    assert paths(node, "HIT", "--glob", "*.txt", "--ignore-case") == ["data/sub/C.TXT"]
    assert paths(node, "--glob", "su?") == ["data/sub"]
    assert "without its }" in refusal(node, "search", "--glob", "*.{ts")


def test_what_is_ignored_is_named_and_can_be_searched(node):
    ignored = [".home/x", "repos/a/dist/x", "repos/a/src/gen/x", "repos/a/src/node_modules/x",
               "repos/a/src/x.log"]
    lay_out(node, {**dict.fromkeys([*ignored, "repos/a/.ci/x", "repos/a/src/x", "repos/a/.git/x"], "hit"),
                   "repos/a/.gitignore": "/dist\n/src/gen\n*.log\n!kept\n", "repos/a/kept": "hit"})
    with open(node.volume / "demo/data/huge", "wb") as huge:
        huge.truncate(101 << 20)
    kept = ["repos/a/.ci/x", "repos/a/kept", "repos/a/src/x"]
    assert paths(node, "hit") == paths(node, "hit", "--glob", "repos/**") == kept
    assert passed_over(node, "hit") == {"large": ["data/huge"], "ignored": [
        ".home", *(path.removesuffix("/x") for path in ignored[1:])]}
    assert paths(node, "hit", "--in", "repos/a/src") == ["repos/a/src/x"]
    assert passed_over(node, "--glob", "*.c", "--in", "repos/a/src") == {
        "ignored": ["repos/a/src/gen", "repos/a/src/node_modules"]}
    assert paths(node, "hit", "--in", "repos/a/dist") == ["repos/a/dist/x"]
    lay_out(node, {"repos/a/ä [1]/.gitignore": "/s/y", **{f"repos/a/ä [1]/{name}": "hit" for name in (
        "s/x", "s/y", "s/z.log", "s2/x")}})
    assert paths(node, "hit", "--in", "repos/a/ä [1]/s") == ["repos/a/ä [1]/s/x"]
    tool(node, "delete", "repos/a/ä [1]", "--recursive")
    tool(node, "delete", "data/huge")
    assert paths(node, "hit", "--no-ignore") == sorted(ignored + kept)


def test_what_a_model_is_told(node):
    lay_out(node, {"data/f": "1\n2\nhit\n4\n5\nhit\n", "data/.gitignore": "*.log", "data/a.log": "a|b",
                   "data/nul": "hit\0", ".scratch/t": "hit"})
    session = Session(node)
    assert session.text("search", pattern="hit", context_lines=1) == (
        "2 matches.\nIgnored, so not searched (no_ignore=true includes them): data/a.log\n"
        "Files with NUL bytes that match too (give one as path to see its lines): data/nul\n"
        "data/f-2-2\ndata/f:3:hit\ndata/f-4-4\ndata/f-5-5\ndata/f:6:hit\n")
    assert session.text("search", pattern="hit", path="data/nul") == "1 match.\ndata/nul:1:hit␀\n"
    assert session.text("search", pattern="hit", path="/tmp") == "1 match.\n/tmp/t:1:hit\n"
    nothing = session.text("search", pattern="a|b")
    assert "regex=true" in nothing and ": .scratch, data/a.log" in nothing
    assert "write \\b" in session.text("search", pattern=r"\<none\>", regex=True)
    assert "give it as path" in session.text("search", pattern="hit", glob="data")
    assert [line for _, line, _ in found(node, "hit", "--context-lines", "1", "--limit", "1")] == [2, 3, 4]
    assert session.end() == []


def test_the_lines_around_matches_have_a_limit(node):
    lay_out(node, {"f": ("\n" * 40 + "hit\n") * 500})
    result = tool(node, "search", "hit", "--context-lines", "20", "--limit", "10000")
    assert result["truncated_by"] == "size" and 20000 <= len(result["matches"]) <= 20041


def test_a_new_rule_holds_beside_a_job_that_started_without_it(node):
    lay_out(node, {"data/open": "marker", "data/.env": "marker", "data/keys/a": "marker",
                   "data/{x}[/a": "marker"})
    client = node.start("echo up; read", "--stdin", stdin=subprocess.PIPE)
    assert client.stdout.readline() == b"up\n"
    deny(node, "file(read:**/.env)", "file(read:keys/)", "file(read:./data/{x}[/**)")
    assert paths(node, "marker") == ["data/open"]
    assert passed_over(node, "marker", "--in", "data") == {
        "unreadable": ["data/.env", "data/keys", "data/{x}["]}
    assert paths(node, "--glob", "a") == []
    assert "file(read:keys/)" in refusal(node, "search", "marker", "--in", "data/keys")
    client.communicate(b"\n")


@pytest.mark.parametrize("whose", ["node", "user_node"])
@pytest.mark.parametrize("view", ["fuse", "bind"])
@pytest.mark.parametrize("has_landlock", [True, False], ids=["landlock", "no-landlock"])
def test_ripgrep_reads_nothing_outside(request, whose, view, has_landlock):
    """It follows a link that is called .gitignore, so what that names would hide the match."""
    node = request.getfixturevalue(whose)
    outside = node.root / "outside"
    outside.write_text("*\n")
    outside.chmod(0o644)
    node.configure(view=view)
    start = {} if has_landlock else contained(node, refusing("landlock_create_ruleset", action=ENOSYS))
    node.exec(f"""mkdir a b c; echo hit | tee a/f b/f >c/f; echo '*' >rules; ln -s ../rules c/.gitignore
        ln -s {outside} a/.gitignore; ln -s ../../../outside b/.gitignore""", **start)
    assert paths(node, "hit") == ["a/f", "b/f"]


def test_a_mode_holds_as_for_a_job(node):
    node.exec("mkdir shut; echo hit | tee shut/f >f; chmod 0 shut f")
    assert passed_over(node, "hit") == {"unreadable": ["f", "shut"]}
    for path in "f", "shut":
        assert f'{path}": it is not readable' in refusal(node, "search", "hit", "--in", path)


def test_without_ripgrep(node):
    node.run("context", "create", "demo", env={"PATH": str(node.root)})
    assert "ripgrep (rg) is not in the daemon's PATH" in refusal(node, "search", "x")
    row = doctor(node, env={"PATH": str(node.root)})["ripgrep"]
    assert row["result"] == "warning" and "install the package ripgrep" in row["remedy"]


def test_a_search_that_is_stopped_leaves_no_process(node):
    """ripgrep waits for ever for a FIFO that is called .gitignore."""
    node.exec("mkfifo data/.gitignore")
    client = node.popen("file", "search", "demo", "x")
    [pid] = harness.wait_until(lambda: [pid for pid in harness.descendants(node.pid())
                                        if harness.proc_read(pid, "cmdline").startswith(b"rg\0")])
    client.kill()
    harness.wait_until(lambda: not harness.is_alive(pid), "ripgrep to end")
