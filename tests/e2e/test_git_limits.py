"""Remotes that are limited to fetching or to some refs: real git in jobs, against git http-backend."""

import gzip
import hashlib
import subprocess
import zlib

import pytest
from forgekit import give_forge_credential, lfs_path, serve_forge
from netkit import allow, declare
from test_git import newest_git  # noqa: F401

PRELUDE = """set -e; export GIT_{AUTHOR,COMMITTER}_NAME=Agent GIT_{AUTHOR,COMMITTER}_EMAIL=agent@example.org
save() { echo "$1" >>"$1"; git add "$1"; git commit -qm "$1 $(seq 200)"; }
passes() { git push -q origin "$@"; }
refused() { why=$1; shift; if git push origin "$@" 2>/tmp/said; then exit 9; fi
    grep -q "$why" /tmp/said || { cat /tmp/said >&2; exit 8; }; }
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
"""


class Forge:
    """Has team/app.git, whose main has two commits."""

    def __init__(self, node, net, hash="sha1"):
        self.node, self.net, self.server = node, net, serve_forge(node, net)
        self.url = f"{self.server.url}/team/app.git"
        self.shell(f"""git init -q -b main --object-format={hash} seed; cd seed; save one; save two
            git clone -q --bare . ../team/app.git; cd ../team/app.git
            git config receive.advertisePushOptions true; git config receive.certNonceSeed seed""")

    def shell(self, script):
        return subprocess.check_output(["bash", "-c", PRELUDE + script], cwd=self.server.root,
                                       env=self.node.site.env)

    def git(self, command):
        return self.shell(f"git -C team/app.git {command}").decode().strip()

    def give_credential(self, endpoint, **more):
        give_forge_credential(self.node, self.net, self.server, endpoints=[endpoint], **more)

    def job(self, script):
        receipt = self.node.receipt(f"{PRELUDE}url={self.url}\n{script}", status=None)
        assert receipt["exit_code"] == 0, receipt["stderr"]
        return receipt

    def count(self, name):
        return sum(request.path.endswith("/" + name) for request in self.server.requests)


@pytest.fixture
def forge(node, net):
    return Forge(node, net)


def reasons(receipt):
    return {row["rule"]: row["reason"] for row in receipt["network"]["refused"]}


@pytest.mark.parametrize("version, hash", [("debian", "sha1"), ("newest", "sha256")])
def test_fast_forwards_pass_and_nothing_else(node, net, request, version, hash):
    if version == "newest":
        folder = request.getfixturevalue("newest_git")
        node.configure(sandbox={"paths": [str(folder)], "bin": [str(folder / "bin")]})
    forge = Forge(node, net, hash)
    limit = f"push:agent/*,refs/tags/v* {forge.url}"
    forge.give_credential(forge.url)
    node.run("grant", "add", "demo", "--credential", "forge", "--endpoint", limit)
    main = forge.git("rev-parse main")
    forge.job(r"""git clone -q $url app; cd app; git checkout -qb agent/a HEAD~; passes HEAD
        for name in a b c d; do save $name; done; passes HEAD -o some=option
        git merge -q --no-edit origin/main; passes --atomic HEAD HEAD:agent/b
        head -c 1500000 /dev/urandom >big; save big; passes HEAD
        printf '#!/bin/sh\ncat >/dev/null; printf "\\n[GNUPG:] SIG_CREATED \\n" >&2\n' >../gpg
        echo 'printf -- "-----%s PGP SIGNATURE-----\n" BEGIN END' >>../gpg; chmod +x ../gpg
        git config gpg.program "$PWD/../gpg"; save signed; passes --signed HEAD
        git tag -am one v1; passes v1
        git clone -q --depth 1 -b agent/a $url ../shallow; cd ../shallow; save e; passes HEAD""")
    receipt = forge.job(r"""cd app; git pull -q origin agent/a
        save f; git push -q origin HEAD:agent/b; passes HEAD
        save g; git push -q origin HEAD:agent/b; save h; passes HEAD
        refused '! .remote rejected. HEAD -> main (workfs: only agent/\*,refs/tags/v\* may be' HEAD:main
        refused 'agent/new (workfs: not sent' HEAD:agent/new HEAD:main
        refused 'no deletion' :agent/b
        git tag -f v1 >/dev/null; refused 'no tag move' -f v1
        refused 'not a fast-forward' -f HEAD~:agent/a
        git commit -q --amend -m other; refused 'not a fast-forward' -f HEAD
        refused 'not a fast-forward' -f --signed HEAD
        git rev-parse origin/agent/a""")
    assert forge.git("rev-parse main agent/a") == f"{main}\n{receipt['stdout'].strip()}"
    assert forge.git("branch --format='%(refname:short)'").split() == ["agent/a", "agent/b", "main"]
    assert reasons(receipt) == {
        f"grant: {limit}": "push to refs/heads/main: only agent/*,refs/tags/v* may be pushed to this remote",
        "forced push": "push to refs/heads/agent/b: a limited remote allows no deletion"}


def test_a_push_larger_than_what_is_held_streams(node, forge):
    forge.give_credential(f"push:agent/a {forge.url}", contexts=["*"])
    forge.job("""git clone -q -c pack.compression=0 $url app; cd app; passes HEAD:agent/a
        head -c 33M /dev/zero >big; save big; passes HEAD:agent/a""")
    assert len(forge.server.requests[-1].body) > 32 << 20
    assert forge.git("cat-file -s agent/a:big") == str((33 << 20) + 4)


def test_a_credential_keeps_its_own_limit(node, forge):
    forge.give_credential(f"push:agent/* {forge.url}", contexts=["*"])
    allow(node, forge.server.authority, git={"allowed_remotes": [f"push:* {forge.url}"]})
    receipt = forge.job("git clone -q $url app; cd app; save a; refused rejected HEAD; passes HEAD:agent/a")
    assert list(reasons(receipt)) == ["credentials.forge.endpoints"]


def test_lfs_follows_and_fetch_only_overrides_a_credential(node, forge):
    forge.give_credential(f"{forge.server.url}/team", contexts=["*"])
    declare(node, git={"allowed_remotes": [f"push:main {forge.server.url}/team/*"]})
    forge.job("""git lfs install --skip-repo; git clone -q $url app; cd app; git lfs install --local
        git lfs track '*.bin'; git add .gitattributes; save a.bin; git push -q""")
    assert lfs_path(forge.server.root / "team/app.git", "a.bin\n").exists()
    assert forge.count("locks/verify") == 1
    declare(node, git={"allowed_remotes": [f"fetch {forge.server.url}/team/*"]})
    receipt = forge.job("""git clone -q $url again; cd again; cat a.bin; save b.bin
        refused 'remote: workfs: this remote is limited to fetching' HEAD
        git config lfs.locksverify false; ! git lfs push origin main >&2""")
    assert receipt["stdout"] == "a.bin\n" and forge.count("batch") == 2
    assert list(reasons(receipt)) == [f"git.allowed_remotes: fetch {forge.server.url}/team/*"]


def thin_pack(base_id, base, text):
    """One commit, as a delta against another that the pack lacks."""
    def number(value):
        return bytes([0x80 | value & 127, value >> 7])

    delta = number(len(base)) + number(len(text)) + b"".join(bytes([1, byte]) for byte in text)
    pack = (b"PACK\0\0\0\2\0\0\0\1" + bytes([0xf0 | len(delta) & 15, len(delta) >> 4])
            + bytes.fromhex(base_id) + zlib.compress(delta))
    return pack + hashlib.sha1(pack).digest()


def test_requests_that_git_would_not_send(node, forge):
    forge.give_credential(forge.server.url, contexts=["*"])
    declare(node, git={"allowed_remotes": [f"push:main {forge.url}"]})
    first, old = forge.git("rev-parse main~ main").split()
    new = forge.shell("cd seed; save three; git rev-parse HEAD").decode().strip()
    pack = forge.shell("cd seed; printf 'HEAD\\n^HEAD~\\n' | git pack-objects -q --revs --stdout")
    base, text = (forge.shell(f"git -C seed cat-file commit {name}") for name in (first, new))
    node.run("context", "create", "demo")

    def post(target, rest=pack, before=b"", encode=bytes, flags=""):
        line = f"{old} {target} refs/heads/main\0report-status".encode()
        (node.volume / "demo/body").write_bytes(encode(before + b"%04x%s0000" % (len(line) + 4, line) + rest))
        return forge.job(f"curl -sS --data-binary @body {flags} $url/git-receive-pack "
                         "-H 'Content-Type: application/x-git-receive-pack-request'")["stdout"]

    zipped = "-H 'Content-Encoding: gzip' -H 'Transfer-Encoding: chunked'"
    assert "not a fast-forward" in post(first, encode=gzip.compress, flags=zipped)
    assert "not a fast-forward" in post(new, before=b"0034shallow " + new.encode())
    assert "--no-thin" in post(new, thin_pack(first, base, text))
    assert "damaged" in post(new, encode=lambda body: gzip.compress(b"0000") + body, flags=zipped)
    assert "cut off" in post(new, encode=lambda body: gzip.compress(body)[:-9], flags=zipped)
    assert "no content coding" in post(new, flags="-H 'Content-Encoding: br'")
    assert "malformed" in post(new, before=b"0000")
    assert "only git's own" in post(new, flags="-X GET -H 'X-HTTP-Method-Override: POST'")
    assert forge.count("git-receive-pack") == 0
    assert "ok refs/heads/main" in post(new, encode=gzip.compress, flags=zipped)
    assert forge.git("rev-parse main") == new
