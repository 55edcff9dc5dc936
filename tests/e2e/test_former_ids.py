"""Absolute paths that were stored before a fork or an import."""

import json
import os

import pytest

from gitkit import add_base, add_worktree, job
from packkit import pack
from test_bind_view import deprive
from test_export import export
from test_fork import fork
from test_isolation import MODES, use

# What pip leaves of an editable install with a script, written by hand since pip would need a registry.
VENV = r"""set -e; python3 -m venv --without-pip .venv; mkdir src; echo 'NAME = "first"' >src/tool.py
echo "$PWD/src" >$(echo .venv/lib/*/site-packages)/tool.pth; ln -s "$PWD/data/a" link; echo source >data/a
printf '#!%s\nimport os, sys, tool\nprint(tool.NAME, os.path.realpath(sys.prefix))\n' \
    "$PWD/.venv/bin/python" >.venv/bin/tool; chmod +x .venv/bin/tool
"""
USE = """set -e; echo "NAME = '$WORKFS_CONTEXT'" >src/tool.py; echo $WORKFS_CONTEXT >link
. .venv/bin/activate; tool; cat data/a"""


def check_paths(node, context):
    assert node.exec(USE, context=context).stdout == f"{context} {node.volume}/{context}/.venv\n{context}\n"
    node.run("file", "write", context, "link", input="by a tool")
    assert node.run("file", "read", context, f"{node.volume}/demo/data/a").stdout == "by a tool"
    assert (node.volume / context / "data/a").read_text() == "by a tool"
    assert (node.volume / "demo/data/a").read_text() == "source\n"


def deny(node, *rules):
    (node.config / "settings.json").write_text(json.dumps({"permissions": {"allow": ["shell(*)"],
                                                                           "deny": rules}}))


@pytest.mark.parametrize("mode", ["fuse", "bind", *MODES])
def test_a_venv_works_in_a_fork(placed_node, mode):
    node = placed_node
    if mode == "bind":
        deprive(node, view="bind")
    elif mode in MODES:
        use(node, mode)
    node.exec(VENV)
    fork(node)
    check_paths(node, "copy")
    assert node.exec("rm ../demo || ln -sfn x ../demo || readlink ../demo", context="copy").stdout == "copy\n"
    assert "leads out" in node.run("file", "read", "demo", f"{node.volume}/copy/data/a", status=1).stderr


def test_pip_of_a_real_venv_acts_on_the_fork_only(node):
    node.exec("python3 -m venv .venv")
    fork(node)
    node.exec(".venv/bin/pip uninstall -qy setuptools", context="copy")
    assert [path.parts[-6] for path in node.volume.glob("*/.venv/lib/*/*/setuptools")] == ["demo"]


def test_they_survive_forks_worktrees_packing_and_import(node):
    add_base(node)
    node.exec(VENV)
    fork(node)
    add_worktree(node, "copy")
    fork(node, "second", source="copy")
    pack(node, "second")
    node.run("context", "import", "third", "-", input=export(node, "second"))
    for context in "second", "third":
        check_paths(node, context)
    assert job(node, "git -C ../../../copy/repos/app branch --show-current", context="third") == \
        "workfs/third"
    assert "former" not in (node.volume / ".workfs/contexts/third/worktrees.json").read_text()

    mounted = node.mount(context="third").parent
    assert {path.name: os.readlink(path) for path in mounted.iterdir() if path.is_symlink()} == \
        {"demo": "third", "copy": "third", "second": "third"}
    assert (mounted / "demo/data/a").read_text() == "by a tool"
    # A former id may become its own again.
    node.run("context", "delete", "demo")
    fork(node, "demo", source="third")
    assert node.exec("cat link; readlink ../third").stdout == "by a tooldemo\n"


def test_file_rules_hold_by_either_path(node):
    node.exec("cd data; echo x | tee relative absolute kept free")
    old = f"{node.volume}/demo/data"
    deny(node, "file(*:data/relative)", f"file(read:{old}/absolute)", f"file(write:{old}/free)",
         f"file(write:{node.volume}/${{CONTEXT_ID}}/data/kept)")
    fork(node)
    for folder in old, f"{node.volume}/copy/data":
        for name in "relative", "absolute":
            assert "by the rule" in node.run("file", "read", "copy", f"{folder}/{name}", status=1).stderr
            assert "denied" in node.run("exec", "copy", "--", "cat", f"{folder}/{name}", status=1).stderr
        assert "denied" in node.run("exec", "copy", "--", "touch", f"{folder}/kept", status=1).stderr
        node.run("exec", "copy", "--", "touch", f"{folder}/free")
    with pytest.raises(PermissionError):
        (node.mount("--read-only", context="copy").parent / "demo/data/absolute").read_text()


def test_removing_a_worktree_takes_no_file_from_under_an_inherited_rule(node):
    add_base(node)
    add_worktree(node)
    job(node, "save .gitignore secret; echo x >secret")
    fork(node)
    deny(node, f"file(read:{node.volume}/demo/repos/app/secret)")
    node.stop()
    node.run("worktree", "remove", "copy", "app", status=None)
    assert list((node.volume / "copy").rglob("secret")) == [node.volume / "copy/repos/app/secret"]


def test_a_diff_obeys_an_inherited_rule(node):
    add_base(node)
    add_worktree(node)
    job(node, "echo hidden >secret; echo shown >free")
    fork(node)
    deny(node, f"file(read:{node.volume}/demo/repos/app/secret)")
    node.stop()
    patch = node.run("diff", "copy", "--worktree", "app").stdout
    assert "+shown" in patch and "+hidden" not in patch


def test_the_list_is_bounded_and_checked(node):
    node.exec("true")
    path = node.volume / ".workfs/contexts/demo/former-ids.json"
    path.write_text(json.dumps({"format": 1, "ids": [f"old{number}" for number in range(32)]}))
    [warning] = fork(node)["warnings"]
    links = node.exec("ls ..", context="copy").stdout.split()
    assert '"old16"' in warning and len(links) == 33 and {"old0", "old31", "demo"} < set(links)
    for text in "{", '{"format": 2, "ids": []}', '{"format": 1, "ids": [".repos"]}':
        path.write_text(text)
        node.stop()
        for command in ["context", "fork", "demo", "bad"], ["exec", "demo", "-c", "true"]:
            assert "is damaged, or is from a newer" in node.run(*command, status=None).stderr
        assert not (node.volume / "bad").exists()
