"""A project with LFS, nested submodules and husky, from a private host through a job's work and back."""

import os

import pytest

import forgekit
import gitkit
from test_git import newest_git  # noqa: F401

SHOW = "cat " + " ".join(forgekit.PROJECT_FILES)
FILES = "".join(forgekit.PROJECT_FILES.values())


def work(node, script, context="demo"):
    """Returns the receipt of a job that went well, and in which git had nothing to warn of."""
    receipt = node.receipt(f"set -e; cd repos/app; {script}", context=context, status=None)
    assert (receipt["exit_code"], receipt["stderr"]) == (0, ""), receipt["stdout"]
    assert not any(set(account) & {"error", "skipped"} for account in receipt["published"]), receipt
    return receipt


@pytest.mark.parametrize("version", ["debian", "newest"])
def test_from_the_host_through_commit_fork_undo_and_push(node, net, request, version):
    if version == "newest":
        folder = request.getfixturevalue("newest_git")
        node.configure(sandbox={"paths": [str(folder)], "bin": [str(folder / "bin")]})
        node.env["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
    forge = forgekit.serve_forge(node, net)
    forgekit.make_project(node, forge)
    forgekit.give_forge_credential(node, net, forge)
    node.run("repo", "add", "app", f"{forge.url}/team/app.git")
    base, asked = node.volume / ".repos/app", len(forge.requests)

    node.run("context", "create", "demo", "--author", "Ada <ada@example.org>")
    node.run("worktree", "add", "demo", "app", "--branch", "agent/tune")
    assert work(node, f"{SHOW}; git status -s")["stdout"] == FILES
    assert node.json("worktree", "list", "demo")[0]["dirty"]["count"] == 0
    assert node.json("diff", "demo", "--worktree", "app")["files"] == []

    work(node, "echo more >>vendor/lib/deep/deep.c")
    assert node.json("worktree", "list", "demo")[0]["dirty"]["files"] == [
        {"path": "repos/app/vendor/lib", "status": "modified"}]
    node.run("undo", "demo")

    work(node, """git config core.hooksPath .husky
        (cd vendor/lib; git switch -qc agent/tune; echo table2 >table.bin; git commit -qam table)
        echo weights2 >assets/model.bin; git commit -qam tune; test -e hook-ran""")
    tip = gitkit.git(node, base, "rev-parse", "refs/workfs/contexts/demo/heads/agent/tune")
    assert forgekit.lfs_path(base / ".git", "weights2\n").read_text() == "weights2\n"
    tuned = FILES.replace("weights", "weights2").replace("table", "table2")

    node.run("context", "fork", "demo", "fork")
    work(node, "echo worse >assets/model.bin; git commit -qam worse; rm -r vendor/lib/deep", "fork")
    node.run("undo", "fork")
    assert work(node, f"{SHOW}; git status -s -uno; git rev-parse @", "fork")["stdout"] == f"{tuned}{tip}\n"
    assert len(forge.requests) == asked

    node.run("grant", "add", "fork", "--credential", "forge", "--endpoint",
             f"push:agent/* {forge.url}/team/*")
    work(node, "git -C vendor/lib push -q origin HEAD 2>&1; git push -q origin HEAD 2>&1", "fork")
    app, lib = (forge.root / "team" / f"{name}.git" for name in ("app", "lib"))
    assert gitkit.git(node, app, "log", "-1", "--format=%H %an", "agent/tune") == f"{tip} Ada"
    assert gitkit.git(node, app, "rev-parse", "agent/tune:vendor/lib") == \
        gitkit.git(node, lib, "rev-parse", "agent/tune")
    assert forgekit.lfs_path(app, "weights2\n").exists() and forgekit.lfs_path(lib, "table2\n").exists()

    gitkit.fsck(node, base)
    tree = node.volume / "demo/repos/app"
    (tree / "hook-ran").unlink()
    gitkit.git(node, tree, "commit", "-q", "--allow-empty", "-m", "trusted")
    assert not (tree / "hook-ran").exists()
