"""Taking steps back: what comes back, what stands in the way, and what an undo that fails leaves."""

import json
import os
import signal
import sqlite3
import subprocess

import pytest

import gitkit
from harness import is_alive, wait_until
from jobs import hold, release
from undokit import assert_same, paused, picture, step_of, steps, undo

TREE = """mkdir -p d/e empty; echo one >d/e/f; echo two >g; ln g h; ln -s g s; mkfifo p; seq 30000 >big
chmod 750 d; chmod 444 d/e/f; truncate -s 9M sparse; echo end >>sparse
python3 -c 'import os; os.setxattr("d", "user.a", b"1"); os.setxattr("g", "user.b", b"2")'
"""

CHANGES = [
    "rm -rf ./*",
    "sed -i s/one/ONE/ d/e/f g",
    "echo more >>g; echo new >h",
    "echo X | dd of=big bs=1 seek=70000 conv=notrunc status=none; truncate -s 5000 big; seq 9 >>big",
    ": >sparse",
    "fallocate -p -o 4096 -l 100000 big",
    "mv d x; mkdir d; mv x/e d/; rm d/e/f; mv x d/e/x",
    "mv g t; mv big g; mv t big; rm h",
    "ln big l; echo more >>l; rm l",
    "chmod 000 d/e d; touch -h -d 2001-01-01 s g",
    "python3 -c 'import os; os.removexattr(\"d\", \"user.a\"); os.setxattr(\"g\", \"user.c\", b\"3\")'",
    "mv d big ~/; echo changed >>~/big; rm -rf ~/d",
    "mkdir -p ~/n/m; echo hi >~/n/m/o; mv ~/n .; echo over >~/g; mv ~/g g",
    "rm -r d; echo file >d; rm big; mkdir big; rm s; ln -s elsewhere s",
    "exec 3>>big; rm big; echo after >&3",
]


@pytest.fixture
def data(node):
    node.exec(f"cd data; {TREE}")
    return node.volume / "demo/data"


def check_both_ways(node, data, script):
    before = picture(data)
    step = step_of(node, f"cd data; {script}")
    after = picture(data)
    first = undo(node)
    assert first["undid"] == [step] and "network" in first["note"]
    assert_same(picture(data), before, [script])
    second = undo(node, first["step"])
    assert_same(picture(data), after, [script])
    undo(node, second["step"])
    assert_same(picture(data), before, [script])


def test_each_kind_of_change_is_undone_and_redone(node, data):
    for script in CHANGES:
        check_both_ways(node, data, script)
    assert node.exec("cd data; stat -c %h g h big").stdout.split() == ["2", "2", "1"]


def test_undoing_a_link_leaves_none_in_the_history(node, data):
    step_of(node, "cd data; ln big l")
    node.stop()
    undo(node)
    assert (data / "big").stat().st_nlink == 1


def test_the_same_under_an_ordinary_users_daemon(user_node):
    user_node.exec(f"cd data; {TREE}")
    for script in [*CHANGES[:3], "touch d/e/n; chmod 000 d/e d", "chmod 555 d/e d; chmod 0 big"]:
        check_both_ways(user_node, user_node.volume / "demo/data", script)


def test_a_folder_on_another_filesystem_is_kept_by_copies(node):
    node.run("context", "create", "demo")
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", node.volume / "demo/data"], check=True)
    try:
        node.exec("cd data; mkdir d; seq 30000 >d/big; echo two >g; ln -s g s; mkfifo p")
        for script in ["rm -rf ./*", "sed -i s/two/2/ g", "mv g d/big"]:
            check_both_ways(node, node.volume / "demo/data", script)
    finally:
        node.stop()
        subprocess.run(["umount", "-l", node.volume / "demo/data"], check=True)


def test_undo_goes_one_further_back_each_time(node):
    for text in "abc":
        node.exec(f"echo {text} >>f")
    for left in ["a\nb\n", "a\n"]:
        undo(node)
        assert node.exec("cat f").stdout == left
    undo(node)
    assert not (node.volume / "demo/f").exists()
    assert "no step left" in node.run("undo", "demo", status=1).stderr


def test_an_earlier_step_is_undone_beside_later_ones(node, data):
    step = step_of(node, "cd data; rm -r d; echo x >>big")
    step_of(node, "cd data; echo later >new; echo more >>g")
    undo(node, step)
    assert node.exec("cd data; cat d/e/f new g; tail -1 big").stdout == "one\nlater\ntwo\nmore\n30000\n"
    assert "already been undone" in node.run("undo", "demo", step, status=1).stderr


@pytest.mark.parametrize("later, path", [
    ("echo later >>f", "f"), ("rm f", "f"), ("mv f elsewhere", "f"), ("chmod +x f", "f"),
    ("echo later >gone", "gone"), ("touch made/extra", "made/extra"), ("echo x >t; mv t f", "f")])
@pytest.mark.parametrize("is_direct", [False, True])
def test_a_later_change_is_named_and_nothing_happens(node, later, path, is_direct):
    node.exec("cd data; echo first >f; echo old >gone; echo old >other")
    data, before = node.volume / "demo/data", picture(node.volume / "demo/data")
    step = step_of(node, "cd data; echo second >f; rm gone other; mkdir made")
    if is_direct:
        subprocess.run(later, shell=True, cwd=data, check=True)
    culprit = None if is_direct else step_of(node, f"cd data; {later}")
    now, count = picture(data), len(steps(node))
    assert undo(node, step, status=1)["conflicts"] == [{"path": f"data/{path}", "step": culprit}]
    assert_same(picture(data), now)
    assert len(steps(node)) == count

    forced = undo(node, step, "--force")
    assert {name: state[0] for name, state in picture(data).items() if name != "elsewhere"} == \
        {name: state[0] for name, state in before.items()}
    undo(node, forced["step"])
    assert_same(picture(data), now)


def test_since_sees_a_direct_writer_between_two_steps(node):
    node.exec("echo 0 >f")
    step = step_of(node, "echo 1 >>f")
    with open(node.volume / "demo/f", "a") as file:
        file.write("by hand\n")
    step_of(node, "echo 2 >>f")
    assert undo(node, step, "--since", status=1)["conflicts"] == [{"path": "f", "step": None}]


def test_force_says_what_it_could_not_bring_back(node):
    node.exec("echo 0 >log; echo 0 >other")
    step = step_of(node, "echo 1 >>log; rm other")
    (node.volume / "demo/log").unlink()
    assert undo(node, step, "--force")["skipped"] == ["log"]
    assert node.exec("cat other").stdout == "0\n"


def test_file_calls_and_bursts_on_a_mount_are_steps(node):
    node.exec("echo old >f")
    written = node.json("file", "write", "demo", "f", input="new\n")["history"]
    mount = node.mount()
    subprocess.run(["sh", "-c", "echo more >>f; mkdir d; echo x >d/g"], cwd=mount, check=True)
    wait_until(lambda: steps(node)[-1]["state"] == "finished", "the burst to end")
    assert [(step["kind"], step["who"], step["command"]) for step in steps(node)] == [
        ("job", "root", "echo old >f"), ("file", "root", "file write f"), ("mount", "uid 0 on a mount", "sh")]
    assert steps(node)[1]["id"] == written["step"]
    undo(node)
    assert (mount / "f").read_text() == "new\n" and not (mount / "d").exists()
    undo(node)
    assert (mount / "f").read_text() == "old\n"


def test_a_running_job_sees_an_undo_and_is_told_of_it(node):
    node.exec("echo old >f")
    step = step_of(node, "rm f")
    watcher = node.start("""python3 -c '
import ctypes, os
libc = ctypes.CDLL(None)
events = libc.inotify_init()
libc.inotify_add_watch(events, b".", 0x100)
print("watching", flush=True)
os.read(events, 4096)'; cat f""", "--parallel")
    assert watcher.stdout.readline() == b"watching\n"
    undo(node, step)
    assert watcher.communicate()[0] == b"old\n"


def test_an_undo_takes_its_turn_and_has_a_receipt(node):
    step = step_of(node, "touch f")
    holder = hold(node, then="cat f && echo still there")
    waiting = node.popen("--json", "undo", "demo", step)
    wait_until(lambda: len(node.jobs()) == 3, "the undo to be queued")
    assert node.jobs()[-1]["state"] == "submitted"
    release(holder)
    assert waiting.wait() == 0
    receipt = node.jobs()[-1]
    assert (receipt["command"], receipt["changes"]["deleted"]) == (f"workfs undo demo {step}", ["f"])
    assert steps(node)[-1]["undoes"] == {"step": step, "since": False}
    assert steps(node)[0]["undone_by"] == receipt["id"]


def test_a_step_that_runs_is_not_undone(node):
    client = paused(node, "touch f", "true")
    [step] = steps(node)
    assert (step["state"], step["undoable"]) == ("running", False)
    assert "still running" in node.run("undo", "demo", step["id"], status=1).stderr
    client.communicate(b"\n")


@pytest.mark.parametrize("ending", ["timed_out", "canceled", "uncertain"])
def test_a_job_that_did_not_finish_is_undone_from_another_node(node, data, ending):
    before, other = picture(data), node.second()
    client = node.start("cd data; rm -r d; echo x >>big; mkdir n; touch n/{1..9}; exec 3>g; echo y >&3; "
                        "echo done; sleep 60", *["--timeout", "1"] * (ending == "timed_out"))
    assert client.stdout.readline()
    if ending == "canceled":
        client.send_signal(signal.SIGINT)
    for pid in [*node.view_servers(), node.pid()] if ending == "uncertain" else []:
        node.kill(pid)
    client.wait()
    other.exec("true")
    receipt = other.jobs()[1]
    assert receipt["state"] == ending
    undo(other, receipt["id"])
    assert_same(picture(data), before)


# An undo that stops half way

@pytest.fixture
def large_step(node):
    node.exec("cd data; mkdir -p old/{1..30}; for d in old/*; do seq 9 >$d/log; touch $d/{1..60}; done")
    step_of(node,
            "cd data; for d in old/*; do echo x >>$d/log; rm $d/[0-9]*; done; mv old new; touch n{1..200}")
    return picture(node.volume / "demo/data")


@pytest.mark.parametrize("victim, next_use", [("client", "job"), ("view", "job"), ("daemon", "job"),
                                              ("both", "file"), ("both", "gc")])
def test_an_undo_is_all_or_nothing(node, large_step, victim, next_use):
    data, pids = node.volume / "demo/data", [*node.view_servers(), node.pid()]
    client = node.popen("undo", "demo")
    wait_until(lambda: (data / "old/2/1").exists() or client.poll() is not None, "the undo to be under way")
    os.kill(pids[0], signal.SIGSTOP)
    has_finished = not os.path.lexists(marker := node.volume / ".workfs/contexts/demo/undoing")
    if victim == "client":
        client.send_signal(signal.SIGINT)
    # A daemon cannot die while the stopped view holds one of its requests, so all signals go first.
    for pid in (killed := {"view": pids[:1], "daemon": pids[1:], "both": pids[::-1]}.get(victim, [])):
        os.kill(pid, signal.SIGKILL)
    if victim in ("client", "daemon"):
        os.kill(pids[0], signal.SIGCONT)
    wait_until(lambda: not any(map(is_alive, killed)), "the victims to die")
    client.wait()
    if next_use == "gc":
        node.run("gc")
        wait_until(lambda: not os.path.lexists(marker), "gc to roll it back")
    listed = node.exec("ls data").stdout if next_use == \
        "job" else node.run("file", "list", "demo", "data").stdout
    if has_finished or client.returncode == 0:
        assert listed.split()[-1].rstrip("/").endswith("old") and len(picture(data)) == 1862
        return
    assert "old" not in listed
    assert_same(picture(data), large_step)
    assert steps(node)[-1]["command"].startswith("roll back")
    undo(node)
    assert len(picture(data)) == 1862


def test_an_undo_obeys_the_quota(node):
    node.run("context", "create", "demo", "--quota", "4M")
    node.exec("cd data; echo small >a; head -c 2M /dev/zero >b; touch c")
    step = step_of(node, "cd data; rm a b c")
    (node.volume / "demo/data/direct").write_bytes(bytes(3 << 20))
    before = picture(node.volume / "demo/data")
    assert "quota" in node.run("undo", "demo", step, status=1).stderr
    assert_same(picture(node.volume / "demo/data"), before)


def test_an_undo_obeys_file_rules(node):
    node.exec("echo 1 >a; echo 1 >locked; echo secret >open")
    step = step_of(node, "rm a; echo 2 >locked")
    hidden = step_of(node, "mv open secret; rm secret")
    (node.config / "settings.json").write_text(
        '{"permissions": {"deny": ["file(write:**/locked)", "file(read:**/secret)"]}}')
    assert 'forbids restoring "locked"' in node.run("undo", "demo", step, status=1).stderr
    assert 'forbids restoring "open"' in node.run("undo", "demo", hidden, status=1).stderr
    assert not {"a", "open"} & {*os.listdir(node.volume / "demo")}


def test_a_job_cannot_ask_for_a_kept_file(node):
    number = node.exec("echo secret >f; stat -c %i f").stdout.strip()
    node.exec("rm f")
    assert "Inappropriate ioctl" in node.exec(f"""python3 -c '
import fcntl, os, struct
fcntl.ioctl(os.open(".", os.O_RDONLY), 0x40087701, struct.pack("Q", {number}))'""", status=1).stderr


def test_a_database_comes_back(node):
    run = 'python3 -c "import sqlite3, sys; sqlite3.connect(\'db\').executescript(sys.argv[1])" '
    node.exec(run + "'pragma journal_mode=wal; create table t (a); insert into t values (1), (2)'")
    step_of(node, run + "'delete from t; vacuum'")
    undo(node)
    assert sqlite3.connect(node.volume / "demo/db").execute("select * from t").fetchall() == [(1,), (2,)]


# Git

def test_undoing_a_commit_moves_the_branch_back_in_the_base_too(node, base, tree):
    def tip():
        return gitkit.git(node, base, "rev-parse", "workfs/demo")

    old = tip()
    gitkit.job(node, "echo new >new; git add new")
    gitkit.job(node, "git commit -qm new")
    committed, count = tip(), len(steps(node))
    # Each rewrites the index, and none is a step.
    gitkit.job(node, "touch -d 2001-01-01 .git 2>/dev/null; git status -s; git diff")
    assert len(steps(node)) == count
    taken_back = undo(node)
    assert tip() == old != committed
    assert node.exec("cd repos/app; git status -s; git fsck --no-dangling").stdout == "A  new\n"
    undo(node, taken_back["step"])
    assert tip() == committed


def test_a_refreshed_index_is_no_step_and_no_conflict(node, tree):
    step = step_of(node, "cd repos/app; echo new >new; git add new")
    index = gitkit.private_dir(node) / "worktrees/workfs-demo/index"
    number = index.stat().st_ino
    os.chmod(tree / "new", 0o644)
    os.utime(tree / "new", ns=(0, mtime := (tree / "new").stat().st_mtime_ns - 10**10))
    assert node.receipt("cd repos/app; git status -s")["history"] is None
    assert index.stat().st_ino != number
    os.utime(tree / "new", ns=(0, mtime + 10**10))
    assert undo(node)["undid"] == [step]
    assert node.exec("cd repos/app; git status -s").stdout == ""


def refresh_index(node, day):
    node.exec(f"touch -d 2001-01-{day} repos/app/README")
    assert node.receipt("cd repos/app; git status -s")["history"] is None


def test_a_conflict_names_who_changed_the_index_and_not_who_refreshed_it(node, tree):
    def culprits():
        receipt = json.loads(node.run("undo", "demo", first, "--json", status=1).stdout)
        return [each["step"] for each in receipt["history"]["conflicts"] if each["path"].endswith("/index")]

    first, second = (step_of(node, f"cd repos/app; echo {name} >{name}; git add {name}") for name in "ab")
    refresh_index(node, 10)
    assert culprits() == [second]
    undo(node, second)
    refresh_index(node, 11)
    undo(node, first)
    first = step_of(node, "cd repos/app; echo c >c; git add c")
    gitkit.commit(node, tree, {"theirs": "1\n"})
    refresh_index(node, 12)
    assert culprits() == [None]


def test_an_undo_straight_after_your_commit_finds_it_in_the_way(node, tree):
    step_of(node, "cd repos/app; echo a >a; git add a; git commit -qm a")
    theirs = gitkit.commit(node, tree, {"theirs": "1\n"})
    assert "refs/heads/workfs/demo" in node.run("undo", "demo", status=1).stderr
    assert gitkit.job(node, "git rev-parse @") == theirs and (tree / "a").exists()


@pytest.mark.parametrize("later", ["git commit -qm later; git pack-refs --all",
                                   "git checkout -q --detach; git commit -qm later",
                                   "git reset -q; git switch -q other"],
                         ids=["packed", "detached", "switched"])
def test_a_forced_undo_stages_nothing_under_a_head_that_has_moved(node, tree, later):
    gitkit.job(node, "git switch -qc other; echo o >o; git add o; git commit -qm o; git switch -q -")
    step = step_of(node, "cd repos/app; echo a >a; git add a")
    gitkit.job(node, later)
    assert "index stays" in undo(node, step, "--force")["note"]
    assert gitkit.job(node, "git diff --cached --name-only") == ""


@pytest.mark.parametrize("script, later, status", [
    ("git add a", ":", "AD a\n"),
    ("git add a", "git commit -qm later", "AD a\n"),
    ("git add a; git commit -qm a", ":", "?? theirs\n"),
], ids=["staged", "since", "committed"])
def test_a_forced_undo_past_your_commit_leaves_an_index_that_fits_head(node, tree, script, later, status):
    start = gitkit.job(node, "git rev-parse @")
    step = step_of(node, f"cd repos/app; echo a >a; {script}")
    theirs = gitkit.commit(node, tree, {"theirs": "1\n"})
    gitkit.job(node, later)
    note = undo(node, step, "--force", "--since")["note"]
    assert ("index stays" in note) == ("commit" not in script)
    found = node.exec("cd repos/app; git fsck --no-dangling --cache && git rev-parse @ && git status -s")
    assert found.stdout == f"{start if 'commit' in script else theirs}\n{status}"


def test_objects_that_a_later_step_relies_on_stay(node, tree):
    step = step_of(node, "cd repos/app; echo one >one; git hash-object -w one")
    node.exec("cd repos/app; git tag blob $(git hash-object one)")
    undo(node, step)
    assert node.exec("cd repos/app; git cat-file -p blob; test ! -e one").stdout == "one\n"


def test_ignored_files_and_nested_repositories_come_back(node, tree):
    listing = ("cd repos/app; git status -s --ignored; cat .env; git -C lib log --format=%s; "
               "git -C lib config a.b")
    node.exec("""cd repos/app; echo .env >.gitignore; echo key >.env; git init -q lib; cd lib
                 git config a.b c; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m nested""")
    before = node.exec(listing).stdout
    step_of(node, "cd repos/app; rm -rf ./* .env .gitignore")
    undo(node)
    assert node.exec(listing).stdout == before
    assert (tree / "lib/.git-workfs").is_dir()
