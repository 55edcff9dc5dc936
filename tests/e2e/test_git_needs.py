"""What a published commit needs besides its own objects: LFS objects, and the commits of submodules."""

import hashlib
import shutil

import pytest

from gitkit import fsck, git, job, private_dir, publish, refs, sync

LFS = "git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null; git add .gitattributes\n"
LIBRARY = """export GIT_ALLOW_PROTOCOL=file; data=$(realpath ../../data)
library() { git init -q -b main $data/$1; (cd $data/$1; save $1 1; save $1 2); }
"""
ADD = LIBRARY + "library lib; git submodule -q add $data/lib vendor/lib\n"
BUMP = "\n(cd vendor/lib; save own 1); git add -A 2>/dev/null; git commit -qm bump"


def lfs_path(git_dir, text):
    name = hashlib.sha256(f"{text}\n".encode()).hexdigest()
    return git_dir / "lfs/objects" / name[:2] / name[2:4] / name


def store(base):
    return base / ".git/workfs-modules/demo.git"


def history(node, base, path="vendor/lib"):
    """The subjects of the commits that the store has for a submodule of the published branch."""
    fsck(node, store(base))
    commit = git(node, base, "rev-parse", f"workfs/demo:{path}")
    return git(node, store(base), "log", "--format=%s", f"commit-{commit}").splitlines()


def test_lfs_objects_outlive_the_context(node, base, tree):
    publish(node, LFS + "save a.bin first; save a.bin second; echo staged >b.bin; git add b.bin")
    node.run("context", "delete", "demo")
    for revision, text in ("workfs/demo", "second"), ("workfs/demo~", "first"):
        pointer = git(node, base, "show", f"{revision}:a.bin") + "\n"
        assert git(node, base, "lfs", "smudge", input=pointer.encode()) == text
    assert not lfs_path(base / ".git", "staged").exists()
    git(node, base, "update-ref", "refs/remotes/origin/pushed", "workfs/demo")
    assert "LFS objects" in node.run("repo", "remove", "app", status=1).stderr


@pytest.mark.parametrize("content", ["right", "too long"])
def test_a_corrupt_lfs_object_holds_back_only_its_ref(node, base, tree, content):
    path = lfs_path(node.volume / ".repos/app/.git", "model")
    account = publish(node, f"{LFS}git commit -qm lfs; git switch -qc big; save a.bin model; "
                            f"rm -f {path}; echo {content} >{path}")
    assert "is corrupt" in account["skipped"]["refs/heads/big"] and account["stranded"]
    assert list(account["refs"]) == ["refs/heads/workfs/demo"] and not path.exists()
    assert not sync(node)["published"]["repaired"]
    assert "stranded" not in publish(node, f"mv {path} ../../data; git add --renormalize a.bin")
    assert path.read_text() == "model\n"


def test_what_the_context_never_had_is_not_missed(node, base, tree):
    account = publish(node, f"""echo x | git lfs pointer --file=/dev/stdin >a.bin 2>/dev/null; git add a.bin
        git update-index --add --cacheinfo 160000,{'1' * 40},lib; git commit -qm borrowed""")
    assert account["refs"] and "skipped" not in account
    assert not (base / ".git/lfs").exists() and not store(base).exists()


def test_submodules_outlive_the_context_without_their_config(node, base, tree):
    config = (base / ".git/config").read_text()
    publish(node, ADD + f"""library inner; cd vendor/lib; git submodule -q add $data/inner inner
        (cd inner; {LFS} save deep.bin deep); git add inner; git config core.fsmonitor chosen-by-job; cd ../..
        {BUMP}""")
    node.run("context", "delete", "demo")
    assert history(node, base) == ["own 1", "lib 2", "lib 1"]
    assert lfs_path(store(base), "deep").read_text() == "deep\n"
    assert "chosen" not in (store(base) / "config").read_text() and not (store(base) / "hooks").exists()
    assert (base / ".git/config").read_text() == config

    clone = node.site.root / "clone"
    git(node, base, "clone", "-qb", "workfs/demo", base, clone)
    git(node, clone, "-c", "protocol.file.allow=always", "-c", f"submodule.vendor/lib.url={store(base)}",
        "-c", f"submodule.inner.url={store(base)}", "submodule", "update", "--init", "--recursive")
    assert (clone / "vendor/lib/own").exists() and (clone / "vendor/lib/inner/deep.bin").exists()
    git(node, base, "update-ref", "refs/remotes/origin/pushed", "workfs/demo")
    assert "commits of submodules" in node.run("repo", "remove", "app", status=1).stderr


@pytest.mark.parametrize("script, subjects", [
    (LIBRARY + "library lib; git clone -q $data/lib vendor/lib", ["own 1", "lib 2", "lib 1"]),
    ("mkdir vendor; git init -q --separate-git-dir ../../data/elsewhere vendor/lib", ["own 1"]),
    (LIBRARY + "library lib; git submodule -q add --depth=1 file://$data/lib vendor/lib", ["own 1", "lib 2"]),
    (ADD + "git -C vendor/lib remote set-url origin git@example.org:lib.git", ["own 1", "lib 2"]),
], ids=["embedded", "separate", "shallow", "on-another-host"])
def test_kinds_of_submodule(node, base, tree, script, subjects):
    assert "skipped" not in publish(node, script + BUMP)
    assert history(node, base) == subjects
    publish(node, "(cd vendor/lib; seq 150 | split -l1; git add .; git commit -qm many)\n"
                  "git commit -qam again")
    assert history(node, base) == ["many", *subjects]


def test_a_refused_object_in_a_submodule_holds_back_only_its_ref(node, base, tree):
    account = publish(node, "save a 1; git switch -qc side\n" + ADD + r"""cd vendor/lib
        tree=$(printf '100644 blob %s\t.git' $(git rev-parse :lib) | git mktree)
        git update-ref HEAD $(git commit-tree -m bad $tree); cd ../..; git commit -qam bump""")
    assert "is refused" in account["skipped"]["refs/heads/side"] and account["stranded"]
    assert list(account["refs"]) == ["refs/heads/workfs/demo"] and refs(node, store(base)) == {}
    node.run("context", "delete", "demo", status=1)


def test_a_repair_spares_the_repositories_of_submodules(node, tree):
    assert publish(node, f"{ADD}{BUMP}; echo junk >$(git rev-parse --git-dir)/HEAD")["repaired"]
    assert job(node, "git -C vendor/lib log -1 --format=%s; git status -s") == "own 1"


def test_needs_catch_up_with_what_was_published_without_them(node, base, tree):
    publish(node, f"{LFS}save a.bin model\n{ADD}{BUMP}")
    shutil.rmtree(base / ".git/lfs")
    shutil.rmtree(store(base).parent)
    record = private_dir(node).parent.parent / "worktrees/app/exchanged"
    lines = record.read_text().splitlines(True)
    record.write_text("".join(line for line in lines if "\tneeds\t" not in line))
    node.run("context", "delete", "demo")
    assert lfs_path(base / ".git", "model").exists() and history(node, base)[0] == "own 1"
