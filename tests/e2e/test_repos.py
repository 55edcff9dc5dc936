"""workfs repo, and the git helper that does its work. Every server here is the test's own, on loopback."""

import base64
import http.server
import os
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import urllib.parse

import pytest

from gitkit import add_base, add_worktree, commit, fsck, git, make_repository, refs, run, snapshot
from harness import PATIENCE_SECONDS, descendants, is_alive, proc_read, wait_until

SECRET = "s3cr3t"


def refusal(node, *args):
    result = node.run("repo", *args, status=None)
    assert result.returncode != 0 and SECRET not in result.stdout + result.stderr
    return result.stderr


def leftovers(node):
    return sorted(path.name for path in node.volume.glob(".workfs/repos/*") if path.suffix != ".use")


def assert_at(node, base, head):
    assert git(node, base, "rev-parse", "HEAD") == head
    assert git(node, base, "status", "--porcelain") == ""
    fsck(node, base)


def clone(node, source, name, *flags):
    git(node, node.root, "clone", "-q", *flags, source, node.volume / ".repos" / name)
    return node.volume / ".repos" / name


class Backend(http.server.BaseHTTPRequestHandler):
    """git http-backend behind basic authentication. It also answers as a proxy for itself."""

    protocol_version = "HTTP/1.1"

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.paths.append(self.path)
        accepted = [b"Basic " + base64.b64encode(pair.encode()) for pair in (f"me:{SECRET}", f"{SECRET}:")]
        if self.headers.get("Authorization", "").encode() not in accepted:
            return self.answer(401, [("WWW-Authenticate", 'Basic realm="git"')])
        url = urllib.parse.urlsplit(self.path)
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": self.server.root, "GIT_HTTP_EXPORT_ALL": "1",
               "PATH_INFO": url.path, "QUERY_STRING": url.query, "REQUEST_METHOD": self.command,
               "CONTENT_TYPE": self.headers.get("Content-Type", "")}
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200")[:3]), headers.items(), body)

    do_POST = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def web(node):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Backend)
    server.root, server.paths, server.host = str(node.root), [], f"127.0.0.1:{server.server_port}"
    server.start = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start
    yield server
    threading.Thread(target=server.shutdown, daemon=True).start()


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_SECONDS)
        yield server


def test_add_copies_a_repository(user_node):
    node = user_node
    origin = make_repository(node, "a:b %41 c")
    git(node, origin, "tag", "-a", "-m", "one", "v1", "HEAD~")
    git(node, origin, "gc", "-q")
    git(node, origin, "branch", "side")
    # More files than are flushed one by one.
    run(node, origin, "sh", "-c", "touch $(seq 300) && git add .")
    head = commit(node, origin, {"loose": "1\n"})
    base = node.volume / ".repos/app"
    added = node.json("repo", "add", "app", origin)
    assert added == {"name": "app", "path": str(base), "source": str(origin), "head": "main", "commit": head,
                     "bare": False, "shallow": False, "worktrees": []}
    assert node.json("repo", "list") == [added]
    assert set(refs(node, base)) == {"refs/heads/main", "refs/tags/v1", "refs/remotes/origin/HEAD",
                                     "refs/remotes/origin/main", "refs/remotes/origin/side"}
    assert all(path.stat().st_nlink == 1 for path in base.rglob("*") if path.is_file())
    assert git(node, base, "rev-parse", "@{upstream}") == head
    shutil.rmtree(origin)
    assert_at(node, base, head)
    node.run("repo", "remove", "app")
    assert node.json("repo", "list") == [] and not list(node.volume.glob(".workfs/repos/*"))


@pytest.mark.parametrize("script, branch", [
    ("git clone -q --bare origin source", "main"),
    ("git clone -q --bare origin source && git -C source symbolic-ref HEAD refs/heads/gone", "main"),
    ("git clone -q --shared origin source", "main"),
    ("git -C origin worktree add -q -b linked ../source", "linked"),
    ("git clone -q origin source && cd source && git switch -qd && git commit -q --allow-empty -m x", None),
    ("git clone -q origin source && git -C source branch -m workfs/demo", None),
], ids=["bare", "unborn", "borrowing", "linked", "detached", "context-branch"])
def test_add_takes_each_kind_of_source(node, script, branch):
    origin = make_repository(node, commits=1)
    run(node, node.root, "sh", "-c", script)
    added = node.json("repo", "add", "app", node.root / "source")
    assert added["head"] == branch
    shutil.rmtree(origin)
    assert_at(node, node.volume / ".repos/app", added["commit"])
    node.run("repo", "remove", "app")


def test_add_refuses_clearly_and_leaves_nothing(node):
    base = add_base(node)
    before = snapshot(base)
    run(node, node.root, "sh", "-c", """git init -q empty && git init -q --object-format=sha256 sha
        git -C app-origin config uploadpack.allowFilter true
        git clone -q --filter=blob:none file://$PWD/app-origin partial
        git clone -q app-origin broken && printf %040d 1 >broken/.git/refs/heads/lost""")
    for name, source, words in [
        ("app", "app-origin", "already exists"), ("a..b", "app-origin", "invalid repository name"),
        ("new", "empty", "is empty"), ("new", "missing", "No such file"), ("new", "sha", "SHA-1"),
        ("new", "app-origin/src", "not a git repository"), ("new", "partial", "without --filter"),
        ("new", "broken", "heads/lost"), ("new", f"nope://me:{SECRET}@127.0.0.1/a", "adopted"),
        ("new", f"http://me:{SECRET} x@127.0.0.1/a", "white space"), ("new", f"ext::{SECRET}", "helper"),
    ]:
        assert words in refusal(node, "add", name, source)
    assert os.listdir(base.parent) == ["app"] and snapshot(base) == before and leftovers(node) == []


def test_two_nodes_add_one_name(node):
    origin = make_repository(node)
    clients = [each.popen("repo", "add", "app", origin) for each in (node, node.second()) for _ in range(3)]
    errors = [client.communicate(timeout=PATIENCE_SECONDS)[1] for client in clients]
    assert [client.returncode for client in clients].count(0) == 1
    assert sum(b"already exists" in error for error in errors) == 5
    assert_at(node, node.volume / ".repos/app", git(node, origin, "rev-parse", "HEAD"))
    assert leftovers(node) == []


def test_clones_are_adopted_and_links_are_not(node):
    origin = make_repository(node)
    clone(node, origin, "bare", "--bare")
    git(node, clone(node, origin, "hooked"), "config", "core.hooksPath", node.volume / "demo")
    before = snapshot(clone(node, origin, "plain"))
    (node.volume / ".repos/link").symlink_to(origin)
    bare, hooked, link, plain = node.json("repo", "list")
    assert (bare["bare"], plain["bare"], bare["head"], plain["source"]) == (True, False, "main", str(origin))
    assert "core.hookspath" in hooked["error"] and "a link" in link["error"]
    assert snapshot(node.volume / ".repos/plain") == before
    assert "a link" in refusal(node, "remove", "link", "--force")
    assert (origin / "README").exists()


def test_the_users_git_config_is_ignored(node):
    node.env["HOME"] = str(node.site.folder("home"))
    origin = make_repository(node)
    (node.root / "home/.gitconfig").write_text("[core]\nautocrlf = true\n[filter \"lfs\"]\nclean = x\n")
    node.run("repo", "add", "app", origin)
    assert (node.volume / ".repos/app/README").read_bytes() == b"version 2\n"


@pytest.mark.parametrize("flags", [(), ("--bare",), ("--mirror",)], ids=["plain", "bare", "mirror"])
def test_fetch_moves_only_what_is_the_remotes(node, flags):
    origin = make_repository(node)
    base = clone(node, origin, "app", *flags)
    kept = ["refs/heads/workfs/demo", "refs/workfs/contexts/demo/heads/x", "refs/tags/mine"]
    old, new = git(node, base, "rev-parse", "HEAD"), commit(node, origin, {"README": "3\n", "new": "1\n"})
    for name in kept:
        git(node, base, "update-ref", name, old)
        git(node, origin, "update-ref", name, new)
    git(node, origin, "tag", "v3")
    git(node, origin, "tag", "aside", git(node, origin, "commit-tree", "-m", "on no branch", "HEAD^{tree}"))
    fetched = node.json("repo", "fetch", "app")
    assert fetched["commit"] == new and "warning" not in fetched
    found = refs(node, base)
    assert [found[name] for name in kept] == [old] * 3 and "refs/tags/aside" in found
    assert found["refs/tags/v3"] == found["refs/remotes/origin/main"] == new
    if not flags:
        assert_at(node, base, new)


@pytest.mark.parametrize("script, warning", [
    ("echo mine >README", "README"),
    ("echo mine >README && git add README && echo 3 >README", "staged"),
    ("echo mine >new", "new"),
    ("echo mine >new && echo new >.git/info/exclude", "new"),
    ("git commit -q --allow-empty -m mine", "commits"),
    ("git switch -qd", "follows no branch"),
    ("touch .git/index.lock", "under way"),
], ids=["edited", "staged", "untracked", "ignored", "diverged", "detached", "locked"])
def test_fetch_keeps_work_in_the_checkout(node, script, warning):
    def state():
        files = {name: value for name, value in snapshot(base).items() if not name.startswith(".git/")}
        return files, git(node, base, "ls-files", "-s"), git(node, base, "rev-parse", "HEAD")

    base = add_base(node, commits=1)
    new = commit(node, node.root / "app-origin", {"A": "1\n", "README": "3\n", "new": "1\n"})
    run(node, base, "sh", "-c", script)
    before = state()
    assert warning in node.json("repo", "fetch", "app")["warning"]
    assert state() == before and refs(node, base)["refs/remotes/origin/main"] == new


@pytest.mark.parametrize("script", [
    "echo 1 >A && echo 3 >README",
    "git pull -q && git reset -q --soft HEAD~",
], ids=["some-files", "all-but-the-branch"])
def test_fetch_finishes_an_interrupted_checkout(node, script):
    base = add_base(node)
    new = commit(node, node.root / "app-origin", {"A": "1\n", "README": "3\n", "z": "1\n"})
    run(node, base, "sh", "-c", script)
    assert "warning" not in node.json("repo", "fetch", "app")
    assert_at(node, base, new)


def test_fetch_follows_deletions_and_changes_of_kind(node):
    base, origin = add_base(node, commits=1), node.root / "app-origin"
    git(node, origin, "rm", "-qr", "README", "src")
    new = commit(node, origin, {"README/now a folder": "1\n", "src": "now a file\n"})
    assert "warning" not in node.json("repo", "fetch", "app")
    assert_at(node, base, new)


def test_shallow_sources_and_bases(node):
    origin, source = make_repository(node, commits=3), node.root / "source"
    git(node, node.root, "clone", "-q", "--depth=1", f"file://{origin}", source)
    assert node.json("repo", "add", "app", source)["shallow"]
    full = clone(node, origin, "full")
    git(node, full, "remote", "set-url", "origin", source)
    adopted = clone(node, f"file://{origin}", "adopted", "--depth=1")
    new = commit(node, origin, {"README": "4\n"})
    git(node, source, "pull", "-q")
    for base, length in ((node.volume / ".repos/app", "2"), (adopted, "2"), (full, "4")):
        assert node.json("repo", "fetch", base.name)["shallow"] == (base != full)
        assert_at(node, base, new)
        assert git(node, base, "rev-list", "--count", "HEAD") == length
    git(node, adopted, "remote", "set-url", "origin", "http://127.0.0.1:1/a")
    assert "repo set adopted" in refusal(node, "fetch", "adopted")
    node.run("repo", "remove", "app")


@pytest.mark.parametrize("user", [f"me:{SECRET}", SECRET], ids=["password", "token"])
def test_http_with_credentials_that_are_never_shown(node, web, user):
    origin, base = make_repository(node), node.volume / ".repos/app"
    web.start()
    assert "credentials" in refusal(node, "add", "app", f"http://{web.host}/origin")
    assert "credentials" in refusal(node, "add", "app", f"http://you:{SECRET}@{web.host}/origin")
    assert "not found" in refusal(node, "add", "app", f"http://{user}@{web.host}/missing")
    added = node.json("repo", "add", "app", f"http://{user}@{web.host}/origin")
    assert added["source"] == f"http://{web.host}/origin"
    new = commit(node, origin, {"README": "3\n"})
    shown = node.run("repo", "fetch", "app").stdout + node.run("repo", "list").stdout + node.log()
    assert SECRET not in shown
    assert_at(node, base, new)
    holders = [path for path in base.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert holders == [base / ".git/config"] and holders[0].stat().st_mode & 0o77 == 0


def test_https_trusts_the_configured_authority(node, web):
    home = node.env["HOME"] = str(node.site.folder("home"))
    origin = make_repository(node)
    run(node, home, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost",
        "-keyout", "key", "-out", "cert")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{home}/cert", f"{home}/key")
    web.socket = context.wrap_socket(web.socket, server_side=True)
    web.start()
    url = f"https://me:{SECRET}@localhost:{web.server_port}/origin"
    assert "certificate" in refusal(node, "add", "app", url)
    git(node, home, "config", "--global", "http.sslCAInfo", f"{home}/cert")
    assert node.json("repo", "add", "app", url)["commit"] == git(node, origin, "rev-parse", "HEAD")


def test_the_configured_proxy_is_used(node, web):
    home = node.env["HOME"] = str(node.site.folder("home"))
    make_repository(node)
    web.start()
    git(node, home, "config", "--global", "http.proxy", web.host)
    node.run("repo", "add", "app", f"http://me:{SECRET}@{web.host}/origin")
    assert web.paths and all(path.startswith("http://") for path in web.paths)


def start_add(node, listener):
    """Returns the client, and its connection, on which it now waits."""
    client = node.popen("repo", "add", "app", f"git://127.0.0.1:{listener.getsockname()[1]}/origin")
    return client, listener.accept()[0]


@pytest.mark.parametrize("is_shallow", [False, True], ids=["full", "shallow"])
def test_git_protocol(node, listener, is_shallow):
    origin = make_repository(node)
    if is_shallow:
        (origin / ".git/shallow").write_text(git(node, origin, "rev-parse", "HEAD") + "\n")
    client, connection = start_add(node, listener)
    with connection:
        node.spawn(["git", "daemon", "--inetd", "--export-all", f"--base-path={node.root}"],
                   stdin=connection, stdout=connection)
    assert client.communicate(timeout=PATIENCE_SECONDS)[1] == b""
    assert node.json("repo", "list")[0]["shallow"] == is_shallow
    assert_at(node, node.volume / ".repos/app", git(node, origin, "rev-parse", "HEAD"))


@pytest.mark.parametrize("victim", ["client", "call", "server", "daemon"])
def test_an_add_that_is_cut_short_leaves_nothing(node, listener, victim):
    client, connection = start_add(node, listener)
    with connection:
        helpers = [pid for pid in descendants(node.pid()) if proc_read(pid, "comm") == b"workfs-git\n"]
        server, call, _guard = sorted(helpers, key=lambda pid: -len(descendants(pid)))
        started = descendants(call)
        assert node.json("repo", "list") == [] and leftovers(node) == ["app.draft", "app.edit"]
        pids = {"client": client.pid, "call": call, "server": server, "daemon": node.pid()}
        os.kill(pids[victim], signal.SIGKILL)
        error = client.communicate(timeout=PATIENCE_SECONDS)[1].decode()
        wait_until(lambda: not any(map(is_alive, [call, pids[victim], *started])), "the call's end")
    assert {"call": "killed by signal 9", "server": "ended before it answered"}.get(victim, "") in error
    if victim == "daemon":
        wait_until(lambda: not is_alive(server), "the helper's end")
    assert node.json("repo", "list") == [] and leftovers(node) == []
    add_base(node, commits=1)


@pytest.mark.parametrize("script, words", [
    ("echo mine >README", "README"),
    ("echo mine >untracked", "untracked"),
    ("echo mine >README && git stash -q", "refs/stash"),
    ("git switch -qd && git commit -q --allow-empty -m mine", "HEAD"),
    ("git branch workfs/gone $(git commit-tree -m mine HEAD^{tree})", "refs/heads/workfs/gone"),
    ("git update-ref refs/workfs/contexts/gone/tags/a $(git commit-tree -m mine HEAD^{tree})", "tags/a"),
    ("git config extensions.objectFormat sha256", "SHA-1"),
], ids=["edited", "untracked", "stash", "detached", "published", "tag", "unreadable"])
def test_remove_drops_work_only_by_force(node, script, words):
    base = add_base(node, commits=1)
    run(node, base, "sh", "-c", script)
    before = snapshot(base)
    error = refusal(node, "remove", "app")
    assert words in error and "--force" in error and snapshot(base) == before
    node.run("repo", "remove", "app", "--force")
    assert not base.exists() and leftovers(node) == []
    assert "no repository" in refusal(node, "remove", "app")


def test_remove_waits_for_the_last_worktree(node):
    add_base(node)
    add_worktree(node, "one")
    add_worktree(node, "two")
    assert node.json("repo", "list")[0]["worktrees"] == ["one", "two"]
    assert "workfs worktree remove one app" in refusal(node, "remove", "app", "--force")
    node.run("context", "delete", "one")
    assert '"two"' in refusal(node, "remove", "app", "--force")
    shutil.rmtree(node.volume / "two")
    node.run("repo", "remove", "app")


def test_a_volume_without_bases_needs_no_git_helper(node):
    node.exec("true")
    node.run("context", "delete", "demo")
    assert not [pid for pid in descendants(node.pid()) if proc_read(pid, "comm") == b"workfs-git\n"]
