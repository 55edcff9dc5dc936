"""Work survives packing, a moved folder, and a trusted user who works in the same worktree as jobs."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitkit import commit, git, job, make_repository, publish, refs, run, sync
from packkit import pack

REMOVE = ("worktree", "remove", "demo", "app")
STASH = "echo stashed >README; git stash -q"
STAGE = "echo staged >README; git add README; git show HEAD:README >README"


def refusal(node, *command):
    return node.run(*command, status=1).stderr


def test_a_packed_context_still_has_its_worktree(node, base, tree):
    job(node, STASH)
    pack(node)
    assert node.json("repo", "list")[0]["worktrees"] == ["demo"]
    assert "workfs worktree remove demo app" in refusal(node, "repo", "remove", "app", "--force")
    assert job(node, "git show stash:README; git stash drop -q") == "stashed"
    node.run(*REMOVE)
    assert not [name for name in refs(node, base) if name.startswith("refs/workfs/")]
    node.run("repo", "remove", "app")


@pytest.mark.parametrize("script", ["", "save a 1; "], ids=["as given", "with a commit"])
def test_sync_does_not_blame_the_worktree_for_what_its_base_has_lost(node, base, tree, script):
    job(node, script + STASH)
    old = base.rename(node.root / "old")
    other = make_repository(node, "other", commits=1)
    git(node, other, "commit", "-q", "--amend", "-m", "unrelated")
    git(node, other, "clone", "-q", f"file://{other}", base)
    assert "no longer has commit" in refusal(node, "worktree", "sync", "demo", "app")
    shutil.rmtree(base)
    old.rename(base)
    assert not sync(node)["published"]["repaired"]
    assert job(node, "git show stash:README") == "stashed"


@pytest.mark.parametrize("script, cause", [
    ("echo 1 >README; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi --autostash HEAD",
     "under way outside jobs"),
    (STAGE, '"README" has a change that was staged outside jobs'),
    (f"{STAGE}; git update-index --split-index", "may have staged changes"),
    ("git update-ref refs/worktree/a $(git commit-tree -m a @^{tree})", "refs/worktree/a"),
], ids=["autostash", "staged", "split index", "own ref"])
def test_a_trusted_users_work_holds_back_a_removal(node, tree, script, cause):
    run(node, tree, "sh", "-ec", script)
    assert cause in refusal(node, *REMOVE)
    node.run(*REMOVE, "--force")


def test_a_jobs_commit_keeps_what_a_trusted_user_staged(node, base, tree):
    git(node, tree, "switch", "-qc", "mine")
    mine = commit(node, tree, {"mine": "1\n"})
    run(node, tree, "sh", "-ec", STAGE)
    said = node.exec("git -C repos/app -c user.name=a -c user.email=a@b commit -q --allow-empty -m a").stderr
    [kept] = [name for name in refs(node, base) if "/kept/" in name]
    assert f"{kept} has what was staged" in said and "refs/heads/mine was checked out" in said
    node.run("context", "delete", "demo")
    git(node, base, "gc", "-q", "--prune=now")
    assert git(node, base, "show", f"{kept}:README") == "staged"
    assert git(node, base, "rev-parse", f"{kept}~", "mine").split() == [mine, mine]


@pytest.mark.parametrize("then", ["true", "git gc -q"])
def test_a_job_finds_what_a_trusted_user_committed_in_the_worktree_as_committed(node, base, tree, then):
    job(node, "echo mine >staged; git add staged")
    for turn in "12":
        git(node, tree, "rm", "-qr", "--ignore-unmatch", "src")
        theirs = commit(node, tree, {f"new/{turn}": "1\n", "README": f"{turn}\n"})
        run(node, tree, "sh", "-ec", f"echo more >>README; {then}")
        found = job(node, "git clean -fdq; git rev-parse @; git status -s")
        assert found == f"{theirs}\n M README\nA  staged"
    account = publish(node, "git commit -qam mine")
    assert not account["diverged"] and "displaced" not in account
    assert git(node, base, "rev-parse", "workfs/demo~") == theirs
    assert git(node, tree, "status", "-s") == "" and git(node, tree, "ls-files", "new") == "new/1\nnew/2"


@pytest.mark.parametrize("way", ["fork", "export"])
def test_a_copy_has_what_a_trusted_user_has_just_committed(node, base, tree, way):
    theirs = commit(node, tree, {"new": "1\n"})
    if way == "fork":
        node.run("context", "fork", "demo", "copy")
    else:
        node.run("context", "export", "demo", node.root / "archive")
        node.run("context", "import", "copy", node.root / "archive")
    assert job(node, "git rev-parse @; git status -s", context="copy") == theirs


def test_a_fork_does_not_ask_git_to_take_in_nothing(node, base, tree):
    job(node, "save mine 1")
    trace = node.root / "trace"
    tracer = node.spawn(["strace", "-f", "-s", "300", "-e", "trace=%network,write", "-o", trace,
                         "-p", str(node.pid())])
    assert b"attached" in tracer.stderr.readline()
    node.run("context", "fork", "demo", "copy")
    tracer.terminate()
    tracer.wait()
    assert "worktree.fork" in trace.read_text() and "worktree.take_in" not in trace.read_text()


@pytest.mark.parametrize("way", ["worktree", "sync", "merge", "fast-forward"])
def test_a_job_that_drops_someone_elses_commit_leaves_it_a_ref(node, base, tree, way):
    start = job(node, "git rev-parse @")
    theirs = commit(node, tree if way == "worktree" else base, {"new": "1\n"})
    git(node, base, "update-ref", "refs/heads/workfs/demo", theirs)
    git(node, base, "reset", "-q", "--hard", start)
    if way == "merge":
        job(node, "save early 1")
    if way in ("sync", "merge"):
        sync(node)
    job(node, f"git merge -q --no-edit {theirs}")
    assert "displaced" not in publish(node, "save mine 1")
    kept = f"refs/workfs/contexts/demo/kept/{theirs}"
    assert kept in publish(node, f"git reset -q --hard {start}")["displaced"]
    assert git(node, base, "rev-parse", "workfs/demo", kept).split() == [start, theirs]


def test_a_trusted_commit_is_taken_in_once_its_author_is_back_on_the_branch(node, base, tree):
    theirs = commit(node, tree, {"new": "1\n"})
    git(node, tree, "switch", "-q", "--detach")
    assert job(node, "git rev-parse @") != theirs
    git(node, tree, "switch", "-q", "workfs/demo")
    assert job(node, "git rev-parse @") == theirs


def test_a_branch_that_was_moved_from_elsewhere_waits_for_a_sync(node, base, tree):
    before = job(node, "git rev-parse @")
    git(node, base, "update-ref", "refs/heads/workfs/demo", commit(node, base, {"new": "1\n"}))
    assert job(node, "git rev-parse @; git status -s") == before


def test_a_trusted_commit_waits_while_a_job_has_staged_another_version(node, base, tree):
    before = job(node, f"{STAGE}; git rev-parse @")
    theirs = commit(node, tree, {"README": "theirs\n", "new": "1\n"})
    assert job(node, "git rev-parse @; git show :README; git reset -q") == f"{before}\nstaged"
    assert job(node, "git clean -fdq; git rev-parse @; cat new") == f"{theirs}\n1"


def held(node, base, value):
    return git(node, base, "for-each-ref", "--contains", value, "--format=%(refname)",
               "refs/workfs/*/*/kept/*")


@pytest.mark.parametrize("end", [("context", "delete", "demo"), (*REMOVE, "--force")], ids=["delete", "rm"])
@pytest.mark.parametrize("script, ref", [("", "refs/heads/workfs/demo"),
                                         ("git switch -qc b;", "refs/workfs/contexts/demo/heads/b")])
def test_a_commit_that_someone_took_off_its_branch_is_kept(node, base, tree, script, ref, end):
    head = publish(node, script + "save a 1; git switch -q --detach @~")["refs"][ref]
    git(node, base, "update-ref", ref, f"{head}~")
    assert node.json("worktree", "list", "demo")[0]["unpublished"]["refs"]
    node.run(*end)
    assert held(node, base, head)


def test_so_is_one_that_was_taken_off_while_the_context_was_packed(node, base, tree):
    head = publish(node, "save a 1")["head"]
    pack(node)
    git(node, base, "update-ref", "refs/heads/workfs/demo", f"{head}~")
    node.run("context", "delete", "demo")
    assert held(node, base, head)


@pytest.mark.parametrize("travels", [False, True], ids=["delete", "export"])
def test_trusted_work_outlives_the_context(node, base, tree, travels):
    job(node, "git switch -qc b; save a 1")
    mine = commit(node, tree, {"mine": "1\n"})
    run(node, tree, "sh", "-ec", STAGE)
    if travels:
        assert "has what was staged" in node.run("context", "export", "demo", node.root / "a.zst").stderr
    node.run("context", "delete", "demo")
    if travels:
        node.run("repo", "remove", "app", "--force")
        node.run("context", "import", "copy", node.root / "a.zst")
    assert git(node, base, "show", f"{held(node, base, mine)}:README") == "staged"


def test_the_trusted_head_never_moves_without_its_index(node, tree):
    lock = tree / git(node, tree, "rev-parse", "--git-path", "index.lock")
    lock.touch()
    assert "HEAD" in publish(node, "save a 1")["skipped"]
    lock.unlink()
    assert not git(node, tree, "diff", "--cached", "--name-only")
    sync(node)
    assert git(node, tree, "symbolic-ref", "HEAD") == "refs/heads/workfs/demo"


def test_a_trusted_commit_during_a_publish_undoes_nothing(node, base, tree):
    add = "echo 1 >o$1 && git add o$1 && git commit -qm o || true"
    with ThreadPoolExecutor() as pool:
        jobs = pool.submit(lambda: [job(node, f"save j{number} 1") for number in range(20)])
        number = 0
        while not jobs.done():
            run(node, tree, "sh", "-c", add, "sh", str(number := number + 1))
        jobs.result()
    assert git(node, base, "log", "--all", "--grep=^o$", "--format=%h")
    assert not git(node, base, "log", "--all", "--grep=^o$", "--diff-filter=D", "--format=%h")


def test_an_import_rejects_what_awaited_approval(node):
    (node.config / "settings.json").write_text('{"permissions": {"allow": ["shell(ls:*)"]}}')
    node.run("exec", "demo", "--detach", "-c", "uname", status=None)
    node.run("context", "export", "demo", node.root / "a.zst")
    [warning] = node.json("context", "import", "copy", node.root / "a.zst")["warnings"]
    [receipt] = node.json("job", "list", "copy")
    assert receipt["state"] == "rejected" and receipt["id"] in warning and receipt["reason"] in warning


def test_an_index_that_cannot_be_read_is_set_aside(node, tree):
    run(node, tree, "sh", "-ec", f"{STAGE}; git update-index --split-index")
    [path] = publish(node, "save a 1")["displaced"]
    run(node, tree, "sh", "-ec", "git update-index --split-index")
    [later] = publish(node, "save b 1")["displaced"]
    assert git(node, tree, "show", ":README", env={"GIT_INDEX_FILE": str(node.volume / path)}) == "staged"
    assert git(node, tree, "show", ":a", env={"GIT_INDEX_FILE": str(node.volume / later)}) == "1"


def test_nothing_is_set_aside_that_a_commit_has(node, tree):
    run(node, tree, "sh", "-ec", "echo 1 >a; git add a")
    assert "displaced" not in publish(node, "save a 1")
    commit(node, tree, {"b": "1\n"})
    assert "displaced" not in publish(node, "save c 1")


@pytest.mark.parametrize("script", ["git update-index --split-index",
                                    "git sparse-checkout set --sparse-index other"], ids=["split", "sparse"])
def test_an_index_that_cannot_be_read_holds_back_a_deletion(node, tree, script):
    job(node, "mkdir d; save d/a 1")
    run(node, tree, "sh", "-ec", f"{STAGE}; {script}")
    assert "may have staged changes" in refusal(node, "context", "delete", "demo")
    [path] = publish(node, "save b 1")["displaced"]
    assert path in refusal(node, "context", "delete", "demo") and path in refusal(node, *REMOVE)
    (node.volume / path).unlink()
    node.run("context", "delete", "demo")


def test_a_full_disk_is_not_taken_for_a_damaged_index(node, base, tree):
    run(node, tree, "sh", "-ec", f"{STAGE}; seq -f %0200g 1000 | xargs touch; git add 0*")
    records = node.volume / ".workfs/contexts/demo/worktrees/app"
    saved = shutil.copytree(records, node.root / "saved")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128k", "small", records], check=True)
    try:
        shutil.copytree(saved, records, dirs_exist_ok=True)
        account = publish(node, "save a 1")
    finally:
        subprocess.run(["umount", "-l", records], check=True)
    assert "displaced" not in account and "No space" in account["skipped"]["HEAD"]
    assert git(node, tree, "show", ":README") == "staged"


def test_delete_names_the_refs_that_keep_work(node, base, tree):
    run(node, tree, "sh", "-ec", STAGE)
    said = node.run("context", "delete", "demo").stderr
    [kept] = [name for name in refs(node, base) if "/kept/" in name]
    assert f"{kept} has what was staged" in said


@pytest.mark.parametrize("is_deleted", [False, True], ids=["left", "deleted"])
def test_a_tag_that_was_deleted_while_the_context_was_packed(node, base, tree, is_deleted):
    tagged = job(node, "git tag -am note v1 $(git commit-tree -m a @^{tree}); git rev-parse v1^{}")
    pack(node)
    if is_deleted:
        git(node, base, "update-ref", "-d", "refs/workfs/contexts/demo/tags/v1")
    node.run("context", "delete", "demo")
    assert bool(held(node, base, tagged)) == is_deleted


@pytest.mark.parametrize("script", [
    "git init -q inner", "git worktree add -q inner", "git init -q o; mkdir inner; mv o/.git inner"])
def test_trusted_git_clean_spares_a_nested_repository(node, tree, script):
    job(node, f"{script}; touch junk; cd inner; save a 1; echo 2 >a")
    git(node, tree, "add", "-n", "-A", "--", ":!inner")
    for folder in [tree, tree / "inner"]:
        git(node, folder, "clean", "-fdxq")
    assert job(node, "git -C inner show HEAD:a; cat inner/a") == "1\n2"
    assert not (tree / "junk").exists() and not (tree / "o").exists()
    job(node, "rm -rf inner/.git")
    assert not (tree / "inner/.git").exists()


def test_so_it_does_one_that_an_older_version_stored(node, tree):
    shutil.copytree(make_repository(node, "old"), tree / "old")
    (tree / "old/.git").rename(tree / "old/.git-workfs")
    job(node, "git status")
    git(node, tree, "clean", "-fdxq")
    assert job(node, "git -C old status -s; git -C old cat-file -t @; rm -rf old") == "commit"
    assert not (tree / "old").exists()


def test_a_placeholder_that_a_crash_left_does_not_keep_its_folder(node, tree):
    job(node, "git init -q inner")
    shutil.rmtree(tree / "inner/.git-workfs")
    job(node, "rmdir inner")


def test_trusted_git_reads_nothing_of_a_committed_nested_repository(node, tree):
    job(node, f"""git init -q inner; (cd inner; save a 1); git add inner 2>/dev/null; git commit -qm inner
        git -C inner config core.fsmonitor 'touch {node.root}/mark'; echo junk >inner/.git/index""")
    git(node, tree, "add", "-A")
    assert git(node, tree, "status", "-s") == "" and not (node.root / "mark").exists()


def test_a_repository_that_a_trusted_user_nested_outlives_the_jobs(node, tree):
    job(node, "git init -q inner")
    shutil.rmtree(tree / "inner/.git")
    git(node, tree, "init", "-q", "inner")
    job(node, "rm -rf inner/.git")
    assert (tree / "inner/.git/HEAD").exists()


def test_trusted_git_leaves_the_jobs_side_of_a_fixture_alone(node, tree):
    job(node, "mkdir -p f/objects f/refs; save f/config one; echo two >f/config")
    git(node, tree, "clean", "-fdq")
    assert job(node, "cat f/config") == "two"


def test_remove_knows_whether_an_lfs_file_has_changed(node, tree):
    job(node, "git lfs install --local; git lfs track '*.bin'; git add .; seq 2000 >b.bin; git add b.bin;"
              "save a.bin one; echo two >a.bin")
    assert '"a.bin" is modified' in refusal(node, *REMOVE)
    job(node, "echo one >a.bin")
    node.run(*REMOVE)


def test_a_moved_folder_keeps_its_git_state(node, tree):
    job(node, STASH)
    moved = (node.volume / "demo").rename(node.volume / "moved")
    assert "move it back" in refusal(node, "context", "delete", "demo")
    assert 'context "demo" has a worktree' in refusal(node, "repo", "remove", "app")
    moved.rename(node.volume / "demo")
    assert job(node, "git show stash:README") == "stashed"

    shutil.rmtree(node.volume / "demo")
    assert "workfs context create demo" in refusal(node, "context", "delete", "demo")
    node.run("context", "create", "demo")
    node.run("context", "delete", "demo")
    node.run("repo", "remove", "app")


def test_delete_says_why_a_ref_is_not_published(node, tree):
    account = publish(node, """git symbolic-ref refs/heads/alias refs/heads/main
        git init -q /tmp/o; (cd /tmp/o; save a 1; save a 2)
        git fetch -q --depth 1 file:///tmp/o HEAD; git branch cut FETCH_HEAD""")
    reason = account["skipped"]["refs/heads/cut"]
    assert "shallow" in reason and f"refs/heads/cut: {reason}" in refusal(node, "context", "delete", "demo")


def test_remove_says_where_ignored_files_went(node, tree):
    job(node, "save .gitignore .env; echo KEY=1 >.env")
    said = node.run(*REMOVE).stdout
    [folder] = node.volume.glob("demo/ignored-*")
    assert f"ignored files are now in {folder}" in said
