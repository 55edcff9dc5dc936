"""The setting "view": "bind", on nodes that have neither /dev/fuse nor CAP_SYS_ADMIN."""

import functools
import json
import os
import pwd
import stat
import subprocess

import pytest

import gitkit
import isolation
import storage
from containerkit import DOCKER_CAPABILITIES, bounded, contained, refusing
from gitkit import add_base, add_worktree, git, job
from harness import is_alive, read_cases, wait_until
from jobs import hold, release, start_sleeper, states
from test_doctor import doctor, having
from test_isolation import MODES, use

WAIVED = ["quota", "changes", "file_rules", "nested_git", "set_id_bits", "context_file", "mount"]
SETTING = '"view": "bind"'
JOB_UID = 65533

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only a root daemon gives files to another user")


def remove_fuse():
    """Moves to a mount namespace whose /dev has only what a container's has."""
    isolation.call("unshare", isolation.CLONE_NEWNS)
    names = ["null", "zero", "full", "random", "urandom", "tty"]
    devices = {name: os.open(f"/dev/{name}", os.O_PATH) for name in names}
    isolation.mount("tmpfs", "/dev", "tmpfs")
    for name, handle in devices.items():
        os.mknod(f"/dev/{name}")
        isolation.mount(f"/proc/self/fd/{handle}", f"/dev/{name}", flags=isolation.MS_BIND)
        os.close(handle)


def deprive(node, *steps, **settings):
    """Everything that the node starts from now on lacks /dev/fuse, and under root CAP_SYS_ADMIN."""
    limits = [bounded(DOCKER_CAPABILITIES)] if os.geteuid() == 0 else []
    node.spawn = functools.partial(node.spawn, **contained(node, remove_fuse, *steps, *limits))
    node.configure(**settings)
    return node


@pytest.fixture
def bound(node):
    return deprive(node, view="bind")


@pytest.fixture(params=["root", "user-beneath-tmp"])
def each(request, make_node):
    if request.param == "root":
        return request.getfixturevalue("bound")
    user = pwd.getpwnam("daemon") if os.geteuid() == 0 else None
    node = make_node(parent="/tmp", programs=request.getfixturevalue("installed"), user=user)
    return deprive(node, view="bind")


def refusal(node, *args):
    done = node.run(*args, status=None)
    assert done.returncode != 0, args
    return done.stderr


def successes(node, attempts):
    """Those of the commands that a job gets to succeed."""
    script = "".join(f"({attempt}) 2>/dev/null && echo {number}\n" for number, attempt in enumerate(attempts))
    return [attempts[int(line)] for line in node.exec(script + "true").stdout.split()]


def check_confinement(node):
    base, volume = add_base(node), node.volume
    link = add_worktree(node) / ".git"
    node.exec("echo secret > data/secret", context="other")
    before, text = gitkit.fingerprint(node, base), link.read_text()
    borrowed = f"{volume}/.repos/.borrowed/app/objects"
    assert successes(node, [
        f"ls {borrowed}/pack >/dev/null", "cat ../other/data/secret", "ls ../.workfs",
        "cat ../.repos/app/README",
        "touch ../new", "touch ../.repos/new", f"touch {borrowed}/new", f"chmod 777 {borrowed}",
        f"ln $(find {borrowed} -type f | head -1) data/stolen", "echo >> .context.json", "rm .context.json",
        "chmod 666 .context.json", "echo >> repos/app/.git", "rm repos/app/.git", "mv repos/app repos/moved",
        "mv repos moved", "echo >> ../.repos/app/.git/objects/info/alternates", "umount repos/app/.git",
        "mv ../.repos/app/.git/objects ../.repos/app/.git/moved",
    ]) == [f"ls {borrowed}/pack >/dev/null"]
    assert link.read_text() == text
    gitkit.assert_kept(before, gitkit.fingerprint(node, base))


def test_it_is_never_chosen_silently(node):
    deprive(node)
    message = node.exec("true", status=125).stderr
    assert "/dev/fuse: No such file" in message and SETTING in message
    assert SETTING in doctor(node)["fuse"]["remedy"]


def test_shell_cases_scratch_and_receipt(each):
    for _, script, expected in read_cases("shell.cases"):
        each.run_case(script, expected)
    each.exec("find /tmp -mindepth 1 -maxdepth 1 -not -name 'workfs-*' -exec rm -rf {} +")
    receipt = each.receipt("pwd -P; ls -A ..; stat -c %u .; echo kept > /tmp/note; echo 42 > output/answer")
    folder = each.volume / "demo"
    assert (receipt["stdout"], receipt["state"]) == (f"{folder}\ndemo\n1000\n", "completed")
    assert (receipt["view"], receipt["waived"], receipt["changes"]) == ("bind", WAIVED, None)
    assert os.listdir(folder / ".scratch") == ["note"]
    assert (folder / "output/answer").stat().st_uid != 0
    assert each.run("exec", "--stateless", "-c", "echo hi > /tmp/x; cat /tmp/x").stdout == "hi\n"
    each.stop()
    assert (os.listdir(each.runtime / "jobs"), each.show(receipt["id"])) == ([], receipt)


def test_git_cases(each):
    base = add_base(each)
    add_worktree(each)
    before = gitkit.fingerprint(each, base)
    for title, script, expected in read_cases("git.cases"):
        done = each.exec(script, status=None)
        assert (done.stdout.strip(), done.stderr) == (expected.strip(), ""), title
    assert git(each, base, "rev-parse", "workfs/demo") == job(each, "git rev-parse HEAD")
    gitkit.assert_kept(before, gitkit.fingerprint(each, base))
    gitkit.fsck(each, base)


def test_a_job_is_confined(each):
    check_confinement(each)


@pytest.mark.parametrize("runtime", MODES)
def test_every_isolation_mode_keeps_the_mounts(make_node, runtime):
    node = use(deprive(make_node(parent="/tmp"), view="bind"), runtime)
    check_confinement(node)
    receipt = node.receipt(f"{gitkit.PRELUDE} save a 1 && git status -s && echo x > /tmp/x")
    assert (receipt["isolation"], receipt["view"], receipt["stderr"]) == (MODES[runtime], "bind", "")
    assert git(node, node.volume / ".repos/app", "show", "workfs/demo:a") == "1"


def test_links_and_locked_folders_that_a_job_left_lead_nowhere(each):
    add_base(each)
    add_worktree(each)
    other = each.volume / "other"
    each.exec("echo secret > data/secret", context="other")
    before = gitkit.snapshot(other), (other / "data").stat()
    job(each, f"""save a 1; rm -rf ../../../.repos/app/.git 2>/dev/null; cd ../..
        ln -s {other}/data data/link; chmod 000 repos/app repos
        mv .scratch old && ln -s {other} .scratch; :""")
    assert successes(each, ["cat /tmp/data/secret", "cat data/link/secret", "rm repos/app/.git"]) == []
    each.run("worktree", "sync", "demo", "app")
    assert job(each, "git log -1 --format=%s; git status -s; cat a") == "version 2\n?? a\n1"
    info = gitkit.private_dir(each) / "objects/info"
    info.rename(info.with_name("gone"))
    info.symlink_to(other / "data")
    assert successes(each, ["cat ../.repos/app/.git/objects/info/secret"]) == []
    assert (gitkit.snapshot(other), (other / "data").stat().st_ctime_ns) == (before[0], before[1].st_ctime_ns)


def test_a_folder_that_a_file_tool_moves_leads_past_no_mount(bound):
    add_base(bound)
    link = add_worktree(bound) / ".git"
    text = link.read_text()
    bound.exec("mkdir data/one repos/two")
    client = bound.start("""exec 5<data/one 6<repos/two; echo held; read -r
        for fd in 5 6; do ls /proc/self/fd/$fd/../README; echo changed >/proc/self/fd/$fd/../.git; done; :""",
                         "--stdin", stdin=subprocess.PIPE)
    assert client.stdout.readline() == b"held\n"
    bound.run("file", "move", "demo", "data/one", "repos/app/one")
    bound.run("file", "move", "demo", "repos/two", "repos/app/two")
    output, errors = client.communicate(b"\n")
    assert (link.read_text(), output.count(b"README"), errors.count(b"Read-only")) == (text, 2, 2)


def test_a_volume_moves_between_bind_and_fuse(node):
    fuse, base = node.second(), add_base(node)
    add_worktree(node)
    node.stop()
    deprive(node, view="bind")
    for number, turn in enumerate([node, fuse, node, fuse]):
        job(turn, f"for f in turn* README; do test ! -e $f || echo more >> $f || exit; done; git add -u; "
                  f"save turn{number} x; git fsck --no-dangling; git status -s")
        assert git(fuse, base, "log", "-1", "--format=%s", "workfs/demo") == f"turn{number} x"
        turn.stop()
    assert [(each["view"], each["waived"], each["stdout"], each["stderr"]) for each in fuse.jobs()] == \
        [("bind", WAIVED, "", ""), ("fuse", [], "", "")] * 2


def test_worktrees_come_and_go_between_jobs(bound):
    add_base(bound)
    client = hold(bound)
    assert "in use by job" in refusal(bound, "worktree", "add", "demo", "app")
    release(client)
    add_worktree(bound)
    job(bound, "save a 1")
    bound.run("worktree", "remove", "demo", "app")
    assert bound.exec("ls -A .. repos").stdout.split() == ["..:", "demo", "repos:"]
    bound.run("context", "delete", "demo")


def test_jobs_run_at_most_once_and_die_with_the_daemon(bound):
    for _ in range(2):
        bound.exec("echo ran >> data/log", "--key", "once")
    bound.exec("sleep 600", "--timeout", "0.05", status=124)
    _, sleeper = start_sleeper(bound)
    bound.kill()
    wait_until(lambda: not is_alive(sleeper), "the job to die")
    assert bound.exec("cat data/log").stdout == "ran\n"
    assert states(bound) == ["completed", "timed_out", "uncertain", "completed"]


def test_network_storage_gives_up_more(bound):
    with storage.stacked(bound.second(), bound.volume, for_others=os.geteuid() == 0):
        receipt = bound.receipt("echo x > data/x")
        bound.stop()
    assert (receipt["exit_code"], receipt["waived"]) == (0, [*WAIVED, "freshness", "locks"])


def test_file_tools(each):
    add_base(each)
    add_worktree(each)
    each.run("file", "write", "demo", "/tmp/a/note", "--parents", "--mode", "6755", input="one\n")
    assert stat.S_IMODE((each.volume / "demo/.scratch/a/note").stat().st_mode) == 0o755
    each.exec(f"echo two >> /tmp/a/note && touch /tmp/a/new && ln -s {each.volume}/.workfs data/out && "
              "ln -s ../repos/app/.git data/git")
    each.run("file", "edit", "demo", "/tmp/a/note", "--old", "one", "--new", "1")
    each.run("file", "move", "demo", "/tmp/a", "repos/app/a")
    assert each.run("file", "read", "demo", "repos/app/a/note").stdout == "1\ntwo\n"
    for verb, *paths in [["write", ".context.json"], ["write", "data/git"], ["delete", "repos/app/.git"],
                         ["delete", "repos", "--recursive"], ["move", "repos/app", "data/app"],
                         ["move", "repos/app/README", ".context.json", "--overwrite"]]:
        assert "workfs keeps that path" in refusal(each, "file", verb, "demo", *paths)
    for path in ["data/out/contexts", "..", "../.workfs"]:
        assert "leads out of context" in refusal(each, "file", "list", "demo", path)
    assert "use a job" in refusal(each, "file", "read", "demo", "../.repos/app/.git/config")
    assert job(each, "git status -s") == "?? a/"


@pytest.mark.parametrize("name, policy", [
    ("settings.json", {"permissions": {"deny": ["file(read:**/.env)"]}}),
    ("settings.json", {"permissions": {"deny": ["file(delete:${WORKSPACE}/output)"]}}),
    ("settings.json", {"permissions": {"deny": ["file(write:VOLUME/other/data)"]}}),
    ("settings.json", {"permissions": {"deny": ["file(write:/tmp/x)"]}}),
    ("sources.json", {"git": {"enabled": True, "max_clone_size_mb": 5}}),
    ("sources.json", {"package_managers": {"pip": {"max_install_size_mb": 5}}}),
])
def test_a_policy_that_needs_fuse_is_refused(bound, name, policy):
    def expect(message):
        assert f'{name}", line 4' in message and f"{SETTING} can't enforce" in message

    bound.run("context", "create", "demo")
    (bound.config / name).write_text(json.dumps(policy, indent=1).replace("VOLUME", str(bound.volume)))
    expect(refusal(bound, "policy", "check", "true"))
    bound.stop()
    expect(bound.exec("true", status=125).stderr)
    expect(doctor(bound)["policy"]["detail"])


def test_a_refused_edit_leaves_the_last_good_policy_and_is_reported(bound):
    def deny(*rules):
        policy = {"permissions": {"allow": ["shell(*)"], "deny": rules}}
        (bound.config / "settings.json").write_text(json.dumps(policy))

    deny("shell(tac:*)")
    bound.exec("tac", status=126)
    deny("file(read:**/.env)")
    bound.exec("tac", status=126)
    assert f"{SETTING} can't enforce" in bound.json("status")["policy_error"]
    assert doctor(bound)["policy"]["result"] == "failed"
    deny()
    assert bound.json("status")["policy_error"] is None


def test_a_policy_for_what_lies_outside_holds(bound):
    rules = {"allow": ["shell(*)"], "deny": ["file(read:/usr/bin/id)", "file(write:/etc/**)"]}
    (bound.config / "settings.json").write_text(json.dumps({"permissions": rules}))
    assert bound.exec("name=id; head -c1 /usr/bin/$name", status=1).stderr.endswith("Permission denied\n")


def test_a_chosen_quota_and_a_mount_are_refused(node):
    fuse = node.second()
    fuse.run("context", "create", "demo", "--quota", "5M")
    deprive(node, view="bind", quota_inodes=10)
    assert f"line 1: {SETTING} can't enforce a quota" in node.exec("true", status=125).stderr
    node.configure(quota_inodes=0)
    assert "--quota 0" in node.exec("true", status=125).stderr
    assert "can't enforce a quota" in refusal(node, "context", "set", "demo", "--inodes", "99")
    assert "needs FUSE" in refusal(node, "mount", "demo", node.site.folder("mount"))
    node.run("context", "set", "demo", "--quota", "0")
    node.exec("true")


def test_doctor_names_what_is_given_up(each):
    rows = doctor(each)
    assert (having(rows, "failed"), having(rows, "warning")) == ([], ["fuse"])
    assert all(name in rows["fuse"]["detail"] for name in [*WAIVED, "freshness", "locks"])
    assert rows["sandbox"]["result"] == rows["owner"]["result"] == "passed"


@needs_root
def test_root_gives_away_only_the_context(bound):
    bound.exec("true")
    data, outside = bound.volume / "demo/data", bound.site.folder("outside")
    (data / "private").mkdir(0o700)
    (data / "private/file").write_text("one\n")
    (data / "link").symlink_to(outside)
    assert bound.exec("echo two >> data/private/file; cat data/private/file").stdout == "one\ntwo\n"
    assert [path.stat().st_uid for path in [data / "private/file", outside, bound.volume]] == [JOB_UID, 0, 0]


@needs_root
def test_root_keeps_a_file_that_has_a_name_outside(bound):
    base = add_base(bound)
    bound.run("context", "create", "demo")
    data = bound.volume / "demo/data"
    git(bound, data, "clone", "-q", str(base), "clone")
    objects = (base / ".git/objects").rglob("*")
    linked = [path for path in objects if path.is_file() and path.stat().st_nlink > 1]
    (data / "one").write_text("1\n")
    os.link(data / "one", data / "clone/two")
    assert successes(bound, ["echo 2 >> data/one", "chmod -R u+w data/clone/.git/objects"]) == \
        ["echo 2 >> data/one"]
    assert {path.stat().st_uid for path in linked} == {0}


@needs_root
def test_owners_that_jobs_cannot_have_are_refused(make_node):
    node = deprive(make_node(), refusing("fchownat"), view="bind")
    assert "run the daemon as an ordinary user" in node.exec("true", status=125).stderr
    assert "allows chown" in doctor(node)["owner"]["remedy"]
    node.stop()
    os.chown(node.volume / ".workfs", 4242, 4242)
    assert "run the daemon as user 4242" in node.exec("true", status=125).stderr
    assert node.volume.joinpath("demo").stat().st_uid == 0


@needs_root
def test_a_base_that_jobs_cannot_read_is_refused(bound):
    base = add_base(bound)
    add_worktree(bound)
    (base / ".git/objects").chmod(0o700)
    assert "chmod -R o+rX" in refusal(bound, "worktree", "add", "other", "app")
    assert "chmod -R o+rX" in bound.exec("true", status=125).stderr


def test_an_edit_does_not_reach_a_file_that_is_linked_in_from_elsewhere(node):
    node.configure(view="bind")
    outside = node.root / "outside"
    outside.write_text("old")
    node.run("context", "create", "demo")
    os.link(outside, node.volume / "demo/theirs")
    assert node.exec("echo old >ours; ln ours other; echo new >theirs", status=1)
    node.run("file", "edit", "demo", "ours", "--old", "old", "--new", "new")
    refusal = node.run("file", "edit", "demo", "theirs", "--old", "old", "--new", "new", status=1)
    assert "has other hard links and another owner" in refusal.stderr
    assert (outside.read_text(), node.exec("cat other").stdout) == ("old", "new\n")
