"""Repositories for tests, and git as a trusted user runs it: on the volume itself, outside any view."""

import hashlib
import os
from pathlib import Path

from harness import PATIENCE_SECONDS

TRUSTED = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_AUTHOR_NAME": "Trusted", "GIT_COMMITTER_NAME": "Trusted",
           "GIT_AUTHOR_EMAIL": "trusted@example.org", "GIT_COMMITTER_EMAIL": "trusted@example.org"}

# Starts a job's script in the worktree. "save FILE TEXT" writes the file and commits it.
PRELUDE = """cd repos/app || exit
export GIT_{AUTHOR,COMMITTER}_NAME=Agent GIT_{AUTHOR,COMMITTER}_EMAIL=agent@example.org
save() { echo "$2" >"$1" && git add "$1" && git commit -qm "$1 $2"; }
"""


def run(node, folder, *argv, status=0, input=b"", env=None):
    """Runs a program as the node's user, and returns its output, stripped. status=None takes any."""
    child = node.spawn([*map(str, argv)], env={**TRUSTED, **(env or {})}, cwd=folder, stdin=-1)
    out, err = child.communicate(input, PATIENCE_SECONDS)
    assert status in (None, child.returncode), f"{argv} in {folder} exited {child.returncode}: {out} {err}"
    return out.decode(errors="replace").strip()


def git(node, folder, *args, **options):
    return run(node, folder, "git", *args, **options)


def commit(node, folder, files, message="change"):
    """Writes {path: text} and commits it. Returns the commit."""
    for name, text in files.items():
        run(node, folder, "sh", "-c", 'mkdir -p "$(dirname "$1")" && cat >"$1"', "sh", name,
            input=text.encode())
    git(node, folder, "add", "--", *files)
    git(node, folder, "commit", "-qm", message)
    return git(node, folder, "rev-parse", "HEAD")


def make_repository(node, name="origin", commits=2):
    """root/NAME, on the branch main, holding README and src/main.c."""
    folder = node.site.folder(name)
    git(node, folder, "init", "-q", "-b", "main")
    commit(node, folder, {"README": "version 1\n", "src/main.c": "int main;\n"}, "version 1")
    for number in range(2, commits + 1):
        commit(node, folder, {"README": f"version {number}\n"}, f"version {number}")
    return folder


def add_base(node, name="app", commits=2):
    """A base cloned from root/NAME-origin. Returns its folder."""
    node.run("repo", "add", name, make_repository(node, f"{name}-origin", commits))
    return node.volume / ".repos" / name


def add_worktree(node, context="demo", name="app", *flags):
    """Creates the context if need be. Returns the worktree's folder on the volume."""
    if not (node.volume / context).exists():
        node.run("context", "create", context)
    node.run("worktree", "add", context, name, *flags)
    return node.volume / context / "repos" / name


def private_dir(node, context="demo", name="app"):
    """Where the context's private copy of the common directory is stored."""
    return node.volume / ".workfs/contexts" / context / "git" / name


def job(node, script, *flags, context="demo", **options):
    """Runs script after PRELUDE, and returns its output, stripped."""
    return node.exec(PRELUDE + script, *flags, context=context, **options).stdout.strip()


def publish(node, script, context="demo"):
    """Runs script after PRELUDE, and returns the account of the publish that follows."""
    receipt = node.receipt(PRELUDE + "set -e\n" + script, context=context)
    assert receipt["exit_code"] == 0, receipt
    [account] = receipt["published"]
    return account


def sync(node):
    return node.json("worktree", "sync", "demo", "app")


def read_across(node, change, context="demo", name="app"):
    """One job prints the committed README before and after each of two changes. Returns the three texts."""
    # After a first listing the kernel asks for the folder's times once more, which would show the change.
    script = (f"cd repos/{name}; show() {{ git show HEAD:README 2>&1; }}; "
              "while read -r; do { show; show; show; } | tail -n 1; done")
    client, texts = node.start(script, "--stdin", context=context, stdin=-1, bufsize=0), []
    for turn in range(3):
        if turn:
            change(turn)
        client.stdin.write(b"\n")
        texts.append(client.stdout.readline().decode().strip())
    assert client.communicate(timeout=PATIENCE_SECONDS) == (b"", b"")
    return texts


def repack(node, base, turn):
    """Moves every object of a base to a pack with a new name."""
    commit(node, base, {"added": str(turn)})
    git(node, base, "gc", "-q")


def refs(node, folder):
    """{name: object} for every ref."""
    lines = git(node, folder, "for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    return dict(line.split() for line in lines)


def fsck(node, folder):
    assert run(node, folder, "sh", "-c", "git fsck --full --strict --no-dangling --no-progress 2>&1") == ""


def snapshot(folder):
    """{relative path: (mode, digest or link target)} for everything beneath folder."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            content = (os.readlink(path) if path.is_symlink()
                       else hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None)
            found[str(path.relative_to(folder))] = (path.lstat().st_mode, content)
    return found


def fingerprint(node, base, but="demo"):
    """What no job of the context `but` may change in a base: refs that aren't its own, and the base's files.

    Publishing adds objects and moves that context's refs, so compare two of these with assert_kept.
    """
    own = (f"refs/heads/workfs/{but}/", f"refs/workfs/contexts/{but}/")
    found = {name: value for name, value in refs(node, base).items() if not f"{name}/".startswith(own)}
    admins = [path.parent for path in base.glob(".git/worktrees/*/gitdir")
              if f"/{but}/repos/" in path.read_text()]
    skipped = (".git/refs/", ".git/packed-refs/", ".git/logs/refs/workfs/", f".git/logs/{own[0]}",
               f".git/workfs-modules/{but}.git/",
               *(f"{admin.relative_to(base)}/" for admin in admins))
    for name, value in snapshot(base).items():
        if not f"{name}/".startswith(skipped):
            found[name] = value
    return found


def assert_kept(before, after):
    """Two fingerprints are alike, but for new objects, and folders for logs and submodules."""
    grown = (".git/objects/", ".git/logs/", ".git/lfs", ".git/workfs-modules", ".git/workfs-pool")
    assert {name: value for name, value in after.items()
            if name in before or not name.startswith(grown)} == before
