"""Every promise holds while jobs write behind. test_stage_faults.py adds a volume that fails."""

import errno
import json
import os
import re
import signal
import subprocess
import time

import pytest

import gitkit
import slowkit
from harness import PATIENCE_SECONDS, read_cases, wait_until
from limitkit import MIB
from stagekit import (Job, assert_sent, assert_stage_is_empty, await_no_backlog, contents, stage_metrics,
                      staged_bytes)
from test_expiry import serve_with_wrong_clock
from test_locks import AGENT, KINDS, PYTHON

AUTHOR = "export GIT_{AUTHOR,COMMITTER}_NAME=Agent GIT_{AUTHOR,COMMITTER}_EMAIL=agent@example.org\n"
STREAM_BYTES = int(os.environ.get("WORKFS_TEST_STREAM_MIB", 32)) * MIB


def test_the_file_and_shell_cases_in_a_new_folder(stacked_node, slow_node):
    """Each case begins by making one. The long ones run at a tenth of their size."""
    for _, *case in [*read_cases("files.cases"), *read_cases("shell.cases")]:
        # The view beneath a stacked_node lets nobody split a git directory but itself.
        node = slow_node if "git init" in case[0] else stacked_node
        node.run_case(*(re.sub(r"\b(300|[35]0)0\b", r"\1", text) for text in case))
    for node in [stacked_node, slow_node]:
        for receipt in node.jobs():
            assert_sent(receipt)
        assert_stage_is_empty(node)


def test_the_git_cases_in_a_new_folder(slow_node):
    slow_node.slow.remount(read_us=0, write_us=0)
    node, job = slow_node, Job(slow_node)
    job(f"""mkdir -p new/{{base/src,data,repos}} && cd new && ({AUTHOR} cd base && echo 1 >README &&
        echo 2 >src/main.c && git init -q -b main && git add . && git commit -qm first &&
        git worktree add -q ../repos/app)""")
    for title, script, expected in read_cases("git.cases"):
        assert job(f"({script})", status=None) == expected.strip(), title
    head = job("git -C repos/app rev-parse HEAD")
    assert_sent(job.end())
    node.stop()
    assert node.exec("cd new/repos/app && git fsck --full --no-dangling --no-progress && git status -s && "
                     "git rev-parse HEAD").stdout.strip() == head


def ask(agent, line):
    print(line, file=agent.stdin, flush=True)
    return agent.stdout.readline().strip()


@pytest.mark.threads
def test_a_lock_excludes_direct_users_and_follows_what_was_written(stacked_node):
    node, pipes = stacked_node, {"stdin": subprocess.PIPE, "text": True}
    node.exec("touch older")
    home = node.disk / "demo"
    job = node.popen("exec", "demo", "--stdin", "--", PYTHON, "-c", AGENT, **pipes)
    rival = node.spawn([PYTHON, "-c", AGENT], cwd=home, **pipes)

    def write(folder):
        line = f"os.mkdir('{folder}') or os.write(d := op('{folder}/data'), b'whole') and close(d)"
        assert ask(job, line) == "ok"
        return home / folder / "data"

    for kind in KINDS:
        for turn, (name, release) in enumerate([(f"{kind}0/lock", f"{kind}(f, UN)"), ("older", "close(f)")]):
            before = write(f"{kind}{turn}")
            assert ask(job, f"{kind}(f := op('{name}'), EX)") == "ok"
            assert before.read_text() == "whole"
            assert ask(rival, f"{kind}(f := op('{name}', O_RDWR), EX)") == "EAGAIN"
            under = write(f"{kind}{turn}-locked")
            assert ask(job, release) == ask(rival, f"{kind}(f, EX, wait=True)") == "ok"
            assert under.read_text() == "whole"
            assert ask(job, f"{kind}(op('{name}'), SH)") == "EAGAIN"
            assert ask(rival, "close(f)") == "ok"
    job.communicate(timeout=PATIENCE_SECONDS)
    assert_sent(node.jobs()[-1])


def test_a_temporary_file_never_travels(slow_node):
    slow, job = slow_node.slow, Job(slow_node)
    job.hold_back()
    job("echo a >tmp1; rm tmp1; mkdir tmp2; echo b >tmp2/f; rm -r tmp2; echo c >tmp3; mv tmp3 kept")
    slow.heal()
    await_no_backlog(slow_node)
    assert slow.requests("*", "/demo/new/*tmp*") == []
    # Now only their short lives keep them here. A busy machine may stretch a few.
    job("perl -e 'for (1..100) { open F, qq(>brief$_) or die; print F 1; close F; unlink qq(brief$_) }'")
    assert_sent(job.end())
    assert len(slow.requests("create", "*/brief*")) < 50
    assert contents(slow.disk / "demo/new") == {"held/kept": "c\n"}


@pytest.mark.threads
def test_others_see_the_files_of_a_running_job(slow_node):
    node, job = slow_node, Job(slow_node, "--parallel")
    job("mkdir -p new/sub; echo closed >new/sub/a; exec 3>new/log; echo one >&3")
    wait_until(lambda: contents(node.slow.disk / "demo/new") == {"sub/a": "closed\n", "log": "one\n"})
    job("echo two >&3; mv new/sub/a new/b")
    wait_until(lambda: contents(node.slow.disk / "demo/new") == {"b": "closed\n", "log": "one\ntwo\n"})
    assert stage_metrics(node)["stage_bytes"] > 0, "they came only when the tree was settled"
    job("echo for the call >new/c")
    assert node.run("file", "read", "demo", "new/c").stdout == "for the call\n"
    job("mkdir next; echo for the job >next/d; echo three >&3")
    assert node.exec("cat next/d new/log", "--parallel").stdout == "for the job\none\ntwo\nthree\n"
    assert_sent(job.end())


def test_fsync_sends_the_file_and_its_folders_and_flushes_it(slow_node):
    slow, job = slow_node.slow, Job(slow_node)
    job("mkdir -p new/a/b; echo whole >new/a/b/f; sync new/a/b/f")
    assert (slow.disk / "demo/new/a/b/f").read_text() == "whole\n"
    assert slow.requests("write fsync", "/demo/new/a/b/f")[-1] == ("fsync", "/demo/new/a/b/f")
    job("echo next >new/a/tmp; mv new/a/tmp new/a/g; sync new/a")
    assert (slow.disk / "demo/new/a/g").read_text() == "next\n"
    job("echo at once | dd of=new/h oflag=sync status=none")
    assert (slow.disk / "demo/new/h").read_text() == "at once\n"
    job("mkdir other; echo a >other/f")
    slow.fail("fsync", "/demo/other/f", errno.EIO)
    assert "Input/output error" in job("sync other/f", status=1)
    assert_sent(job.end())


def test_an_exclusive_creation_in_an_older_folder_is_never_put_off(stacked_node):
    node = stacked_node
    node.exec("mkdir older; touch older/file")
    job, older = Job(node), node.disk / "demo/older"
    job("mkdir new; echo a >new/a")
    for number, command in enumerate(["mkdir {}", "(set -C; : >{})", "ln -s a {}", "ln older/file {}",
                                      "ln new/a {}"]):
        job(command.format(f"older/won{number}"))
        assert os.path.lexists(older / f"won{number}"), command
        job(f"test ! -e older/lost{number}")
        (older / f"lost{number}").write_text("theirs")
        assert "exist" in job(command.format(f"older/lost{number}"), status=1), command
        assert (older / f"lost{number}").read_text() == "theirs"
    assert_sent(job.end())


def test_the_quota_rules_and_modes_refuse_the_call_itself(slow_node):
    node, home = slow_node, slow_node.slow.disk / "demo"
    rules = {"deny": ["file(write:**/*.key)", "file(delete:**/kept)"], "allow": ["shell(*)"]}
    (node.config / "settings.json").write_text(json.dumps({"permissions": rules}))
    node.run("context", "create", "demo", "--quota", str(MIB))
    node.exec("mkdir old; touch old/{1..8} old/kept")
    receipt = node.receipt("""rm old/{1..8} old/kept
        mkdir new; cd new; echo a >kept; echo b >fixed; chmod 444 fixed; mkdir -m 555 shut
        touch a.key; rm kept; mv fixed b.key; echo >>fixed; touch shut/f
        head -c 2M /dev/zero >big; stat -c %s big""")
    assert_sent(receipt)
    assert [line.rpartition(": ")[2] for line in receipt["stderr"].splitlines()] == \
        ["Permission denied"] * 6 + ["Disk quota exceeded"]
    size = int(receipt["stdout"])
    assert 0 < size <= MIB and os.listdir(home / "old") == ["kept"]
    assert contents(home / "new") == {"kept": "a\n", "fixed": "b\n", "big": "\0" * size}


MAKEFILE = """
out/all: $(patsubst src/%,out/parts/%,$(wildcard src/*))
\tcat $^ >$@.tmp && mv $@.tmp $@
out/parts/%: src/%
\tmkdir -p out/parts && cp $< $@
"""
TIMES = "find out -printf '%p %T@\\n' | sort"
# diff-files names each file that is not as the index has it. Those are what "git status" would read.
REPOSITORIES = {
    "made": "mkdir -p made/a/b && cd made && touch {.,a,a/b}/{1..3} && git init -q && git add . && "
            "git commit -qm first",
    "cloned": "git clone -q made cloned",
    "repos/app": "cd repos/app && mkdir -p a/b && touch a/{1..3} a/b/{1..3} && git switch -qc side && "
                 "git add a && git commit -qm a && git switch -q - && git switch -q side",
}


@pytest.mark.parametrize("days", [0, -3, 3])
def test_make_and_git_find_nothing_changed_after_a_restart(slow_node, days):
    node = slow_node
    node.slow.remount(read_us=0, write_us=0)
    gitkit.add_base(node, commits=1)
    gitkit.add_worktree(node)
    if days:
        node.stop()
        serve_with_wrong_clock(node, days)
    node.exec("cat >Makefile; mkdir src; touch src/{1..5}", "--stdin", input=MAKEFILE)
    built = node.receipt(f"make -s && make -q && {TIMES}")
    assert_sent(built)
    assert built["stderr"] == ""
    assert abs((node.slow.disk / "demo/out/all").stat().st_mtime - time.time()) < 3600
    for script in REPOSITORIES.values():
        assert_sent(node.receipt(AUTHOR + script))
    node.slow.remount()
    job = Job(node)
    assert job(f"make -q && {TIMES}") == built["stdout"].strip()
    job("touch src/3; make -q", status=1)
    for folder in REPOSITORIES:
        assert job(f"git -C {folder} diff-files --name-only") == "", folder
    # These would have noticed another inode number. A worktree's git compares only sizes and times.
    for folder, change in zip(REPOSITORIES, ["cp -p a/1 t; mv t a/1"] * 2 + ["touch -d 2001-01-01 a/1"]):
        assert job(f"(cd {folder}; {change}; git diff-files --name-only)") == "a/1"
    job.end()


@pytest.mark.threads
@pytest.mark.parametrize("key, contexts", [("stage_max_bytes", ["one"]),
                                           ("node_stage_max_bytes", ["one", "two"])])
def test_writers_wait_at_a_limit(slow_node, key, contexts):
    node = slow_node
    node.configure(**{key: "2M"})
    jobs = [Job(node, context=context) for context in contexts]
    for job in jobs:
        job.hold_back()
    for job in jobs:
        job.send("for i in {1..24}; do head -c 128K /dev/zero >$i; done; touch ../../ended")
    wait_until(lambda: staged_bytes(node) > 1.5 * MIB, "the stage to fill")
    for _ in range(10):
        assert max(stage_metrics(node)["stage_bytes"], staged_bytes(node)) <= 2 * MIB
    assert list(node.slow.disk.glob("*/ended")) == []
    node.slow.heal()
    for job in jobs:
        assert job.answer() == ""
        assert_sent(job.end())
        assert contents(node.slow.disk / job.context / "new/held") == \
            {str(number): "\0" * (128 << 10) for number in range(1, 25)}
    assert_stage_is_empty(node)


@pytest.mark.timeout(300 + STREAM_BYTES // MIB)
def test_a_file_many_times_the_limit_streams_through(slow_node):
    """WORKFS_TEST_STREAM_MIB sets its size."""
    node, limit, seen = slow_node, min(STREAM_BYTES // 16, 256 * MIB), []
    seconds = PATIENCE_SECONDS + STREAM_BYTES // MIB
    node.configure(stage_max_bytes=limit, max_timeout_seconds=seconds)
    node.run("context", "create", "demo", "--quota", str(2 * STREAM_BYTES))
    client = node.start(f"mkdir new; head -c {STREAM_BYTES} /dev/urandom | tee new/big | cksum",
                        "--timeout", str(seconds))
    wait_until(lambda: seen.append(staged_bytes(node)) or client.poll() is not None, "the job", seconds)
    assert_sent(node.jobs()[-1])
    assert max(seen) <= limit and stage_metrics(node)["stage_sent_bytes_total"] > limit / 2
    with open(node.slow.disk / "demo/new/big") as file:
        assert client.communicate() == (subprocess.check_output("cksum", stdin=file), b"")
    assert_stage_is_empty(node)


@pytest.mark.parametrize("ending", ["timeout", "cancel", "stop"])
def test_a_job_that_is_stopped_still_sends_what_it_closed(slow_node, ending):
    node = slow_node
    node.exec("true")
    client = node.start("mkdir new; for ((i = 0; ; i++)); do echo $i >new/$i; echo $i; sleep 0.01; done",
                        *["--timeout", "2"] * (ending == "timeout"), bufsize=0)
    assert client.stdout.readline() == b"0\n"
    if ending == "cancel":
        client.send_signal(signal.SIGTERM)
    elif ending == "stop":
        node.stop()
    closed = ["0", *client.communicate(timeout=PATIENCE_SECONDS)[0].decode().split()]
    assert contents(node.slow.disk / "demo/new").items() >= {(name, f"{name}\n") for name in closed}
    assert_sent(node.jobs()[-1], "timed_out" if ending == "timeout" else "canceled")


def test_write_behind_can_be_turned_off(slow_node):
    slow_node.configure(write_behind=False)
    slow_node.exec("mkdir old; touch old/{1..9}")
    slow_node.slow.fail("create rename unlink", "/demo/*/9", errno.EIO)
    receipt = slow_node.receipt("mkdir new; touch new/9; rm old/{1..9}", status=1)
    assert (receipt["state"], receipt["send_ms"]) == ("completed", None)
    assert receipt["stderr"].count("Input/output error") == 2


def test_an_ordinary_users_daemon_sends_what_it_may_not_read_or_write(user_node):
    node = slowkit.attach(user_node)
    job = Job(node)
    job.hold_back()
    job("mkdir shut; echo a >shut/fixed; chmod 444 shut/fixed; chmod 555 shut; echo b >secret")
    node.slow.heal()
    job("chmod 0 secret; cd ../..; mkdir -p next/closed; echo c >next/closed/f; chmod 0 next/closed")
    assert_sent(job.end())
    home = node.slow.disk / "demo"
    modes = {"new/held/shut": 0o555, "new/held/shut/fixed": 0o444, "new/held/secret": 0, "next/closed": 0}
    assert {path: (home / path).stat().st_mode & 0o777 for path in modes} == modes
    assert contents(home / "new/held") == {"shut/fixed": "a\n", "secret": "b\n"}
    assert contents(home / "next") == {"closed/f": "c\n"}
    assert_stage_is_empty(node)


def test_with_exclusive_sharing_later_jobs_see_the_volumes_files(slow_node):
    node, look = slow_node, "find new -type f -printf '%p %i %s %T@\\n' | sort; cat new/sub/*"
    node.configure(sharing="exclusive")
    assert_sent(node.receipt("mkdir -p new/sub; for i in {1..9}; do echo $i >new/sub/$i; done; ls -lR new"))
    assert_sent(node.receipt("echo more >>new/sub/1; rm new/sub/{2..8}"))
    assert contents(node.slow.disk / "demo/new") == {"sub/1": "1\nmore\n", "sub/9": "9\n"}
    assert node.exec(look).stdout == gitkit.run(node, node.slow.disk / "demo", "sh", "-c", look) + "\n"
    node.run("undo", "demo")
    assert node.exec("cat new/sub/*").stdout.split() == list("123456789")


@pytest.mark.threads
def test_a_mount_made_while_a_job_writes_behind(stacked_node):
    node, job = stacked_node, Job(stacked_node)
    job("mkdir new; exec 3>new/log; echo one >&3")
    job.send("for ((i = 0; ; i++)); do mkdir new/$i; echo $i >new/$i/f; [ -e enough ] && break; done")
    mounted = node.mount(name="upper")
    assert (mounted / "new/log").read_text() == "one\n"
    (mounted / "enough").touch()
    assert job.answer() == ""
    written = {f"{number}/f": f"{number}\n" for number in range(int(job("echo $i")) + 1)}
    job("echo two >&3; mkdir new/late; echo at once >new/late/f")
    expected = {**written, "log": "one\ntwo\n", "late/f": "at once\n"}
    assert contents(node.disk / "demo/new") == contents(mounted / "new") == expected
    assert_sent(job.end())
