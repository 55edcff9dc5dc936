"""What worktree list says of files and branches, and whose a context's commits are."""

import json

import pytest

import gitkit

SPACE = "refs/workfs/contexts/demo/heads"


@pytest.fixture
def base(node):
    base = gitkit.add_base(node)
    gitkit.add_worktree(node)
    return base


def listed(node):
    return node.json("worktree", "list", "demo")[0]


def test_dirty_files_are_those_that_differ_from_head(node, base):
    assert listed(node)["dirty"] == {"count": 0, "files": []}
    gitkit.job(node, "save .gitignore build; save kept 1; echo 2 >README; rm src/main.c; echo n >new; "
                     "echo s >staged; git add staged; mkdir build; touch build/x kept")
    assert {each["path"].removeprefix("repos/app/"): each["status"] for each in listed(node)["dirty"]["files"]
            } == {"README": "modified", "src/main.c": "deleted", "new": "added", "staged": "added"}
    text = node.run("worktree", "list", "demo").stdout
    assert "4 files" in text and "  deleted repos/app/src/main.c\n" in text


def test_a_file_in_another_encoding_is_dirty_only_once_it_is_changed(node, base):
    gitkit.job(node, r"""save .gitattributes '*.ps1 text working-tree-encoding=UTF-16LE-BOM eol=crlf'
                         printf '\xff\xfea\0\r\0\n\0' >s.ps1; git add s.ps1; git commit -qm s""")
    assert listed(node)["dirty"]["count"] == 0
    gitkit.job(node, r"cp s.ps1 /tmp; printf 'b\0\r\0\n\0' >>s.ps1")
    assert listed(node)["dirty"]["files"] == [{"path": "repos/app/s.ps1", "status": "modified"}]
    assert "s.ps1" in node.run("worktree", "remove", "demo", "app", status=1).stderr
    gitkit.job(node, "cp /tmp/s.ps1 .")
    node.run("worktree", "remove", "demo", "app")


def test_names_in_a_folder_that_may_not_be_read_are_not_listed(node, base):
    gitkit.job(node, "mkdir vault; echo 1 >vault/merger-with-acme")
    (node.config / "settings.json").write_text(
        json.dumps({"permissions": {"allow": ["shell(*)"], "deny": ["file(read:**/vault)"]}}))
    assert [each["path"] for each in listed(node)["dirty"]["files"]] == ["repos/app/vault"]


def test_a_head_without_a_commit_leaves_the_rest_of_the_list(node, base):
    gitkit.job(node, "git switch -q --orphan fresh")
    assert "no commit" in listed(node)["dirty"]["error"] and listed(node)["head"] == "fresh"


def test_each_branch_is_found_in_the_base(node, base):
    gitkit.job(node, "save a 1; git switch -qc topic; save b 1; git switch -q main")
    branches = listed(node)["branches"]
    assert {each["name"]: each["ref"] for each in branches} == {
        "workfs/demo": "refs/heads/workfs/demo", "topic": f"{SPACE}/topic", "main": "refs/heads/main"}
    for each in branches:
        assert each["commit"] == each["ref_commit"] == gitkit.git(node, base, "rev-parse", each["ref"])
    gitkit.git(node, base, "update-ref", "-d", f"{SPACE}/topic")
    gitkit.git(node, base, "update-ref", "refs/heads/workfs/demo", "main")
    text = node.run("worktree", "list", "demo").stdout
    assert "branch topic is not in the repo" in text
    assert "workfs/demo differs from refs/heads/workfs/demo" in text


def test_commits_have_the_contexts_author(node, base):
    def commit(context="demo"):
        return node.exec("cd repos/app; git config user.name Base; git commit -q --allow-empty -m x; "
                         "git log -1 --format='%an|%ae|%cn'", context=context).stdout.strip()

    assert commit() == "Base|demo@workfs.invalid|Base"
    assert node.json("context", "set", "demo", "--author", " Zoë $(O'Neil)  <z@example.org> ")["git_author"]
    assert commit() == "Zoë $(O'Neil)|z@example.org|Base"
    node.run("context", "fork", "demo", "fork")
    node.run("context", "export", "demo", node.site.folder("out") / "demo.tar.zst")
    node.run("context", "import", "copy", node.site.root / "out/demo.tar.zst")
    assert commit("fork") == "Base|fork@workfs.invalid|Base"
    node.run("context", "set", "demo", "--author", "")
    assert commit() == "Base|demo@workfs.invalid|Base" and commit("copy").startswith("Zoë")


@pytest.mark.parametrize("author", ["Zoe", "<z@example.org>", "Z <>", "Z <a b>", "Z\n<z@x>", "Z <z@x> more",
                                    "Z <z@x", "... <z@x>", "Z" * 250 + " <z@x.org>"])
def test_an_author_that_git_would_not_record_is_refused(node, author):
    assert "an author" in node.run("context", "create", "demo", "--author", author, status=1).stderr
    assert not (node.volume / "demo").exists()
