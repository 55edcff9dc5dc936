"""workfs diff. git apply is the judge of each patch."""

import json
import os
import pty
import random
import shutil
import stat
import subprocess
import tty

import pytest

from gitkit import add_base, add_worktree, commit, git, job, run
from harness import PATIENCE_SECONDS, SOURCE, wait_until

WORKTREE = ("diff", "demo", "--worktree", "app")

# Files of every kind, and then a change of every kind.
BEFORE = r"""
mkdir -p dir/deep to-file; seq 20 >text; seq 30 >moved; seq 40 >moved-edited; seq 50 >copied; seq 3 >gone
seq 4 >mode; seq 5 >mode-edited; seq 6 >to-link; seq 7 >to-dir; seq 8 >to-file/x; seq 9 >dir/deep/x
seq 11 >left; seq 12 >right; seq 13 >log; seq 14 >log.1; seq 15 >emptied; : >empty-gone; : >filled
printf 'a\0b%s' {1..300} >binary; printf '\0gone' >binary-gone; printf '\0x' >binary-to-link
printf 'no end' >unended; printf 'a\r\nb\r\n' >crlf; printf 'caf\351\n' >latin; seq 17 >untouched
ln -s text link; ln -s text link-gone; ln -s dir link-to-file; ln -s away link-to-dir; ln -s x link-moved
seq 21 >'a b'; seq 22 >$'tab\there'; seq 23 >$'\xff\xfe'; seq 24 >'quote"back\slash'; seq 25 >'end '
seq 16 >to-binary
"""
CHANGE = r"""
sed -i s/^1$/one/ text; mv moved dir/; mv moved-edited edited; echo more >>edited; cp copied copy
rm copied gone; chmod +x mode mode-edited; echo x >>mode-edited; rm to-link to-dir; ln -s text to-link
mkdir to-dir; echo y >to-dir/y; rm -r to-file; echo z >to-file; mv dir/deep dir/shallow
mv left swap; mv right left; mv swap right; { seq 3000; printf '\0'; } >to-binary
mv log log.1; echo new >log; : >emptied; rm empty-gone binary-gone; echo full >filled; : >empty-new
printf '\0c' >>binary; printf '\0new' >binary-new; ln -sf text binary-to-link
printf ' yet' >>unended; printf 'c\r\n' >>crlf; printf 'th\351\n' >>latin; touch untouched
ln -sfn dir link; rm link-gone link-to-file; echo w >link-to-file; mv link-moved link-here
mv link-to-dir link-away; mkdir link-to-dir; echo v >link-to-dir/v
mv 'a b' $'new\nline'; echo t >>$'tab\there'; mv $'\xff\xfe' é; rm 'quote"back\slash'; mv 'end ' ' b c '
printf -- '-- a/x\n++ b/x\n' >'x y'
"""


def files(top):
    """All that a patch can tell of a tree."""
    found = {}
    for parent, folders, names in os.walk(os.fsencode(top)):
        folders[:] = [name for name in folders if name not in (b".git", b".home", b".scratch")]
        for path in (os.path.join(parent, name) for name in folders + names):
            mode, name = os.lstat(path).st_mode, os.path.relpath(path, os.fsencode(top))
            if stat.S_ISLNK(mode):
                found[name] = ("link", os.readlink(path))
            elif stat.S_ISREG(mode) and os.path.basename(path) not in (b".git", b".context.json"):
                with open(path, "rb") as file:
                    found[name] = (bool(mode & stat.S_IXUSR), file.read())
    return found


def assert_turns(node, patch, before, after):
    """git apply turns the first of two results of files() into the second, and with -R back."""
    top = node.root / "applied"
    shutil.rmtree(top, ignore_errors=True)
    top.mkdir()
    for name, (kind, data) in before.items():
        path = top / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "link":
            path.symlink_to(os.fsdecode(data))
        else:
            path.write_bytes(data)
            path.chmod(0o755 if kind else 0o644)
    for flags, wanted in ([], after), (["-R"], before):
        git(node, top, "apply", "--allow-empty", "--whitespace=nowarn", *flags, input=patch)
        assert files(top) == wanted


def patch_of(node, *args):
    done = node.run(*args, text=False)
    assert done.stderr == b""
    return done.stdout


def step_of(node, script, **options):
    receipt = node.receipt(script, **options)
    assert receipt["exit_code"] == 0, receipt
    return receipt["history"] and receipt["history"]["step"]


def rows(node, *args):
    """{path: its status, or why it is left out}"""
    return {row["path"].removeprefix("repos/app/"): row.get("left_out", row["status"])
            for row in node.json(*args)["files"]}


def deny_reading(node, *patterns):
    rules = {"allow": ["shell(*)"], "deny": [f"file(read:{pattern})" for pattern in patterns]}
    (node.config / "settings.json").write_text(json.dumps({"permissions": rules}))


def worktree_with(node, script):
    """A worktree whose branch begins with what the script makes."""
    base = add_base(node)
    run(node, base, "bash", "-ec", f"{script}\ngit add -Af; git commit -qm start")
    return add_worktree(node)


def on_terminal(node, *args, **env):
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        client = node.popen(*args, stdout=theirs, env={"TERM": "xterm", "NO_COLOR": "", **env})
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):
            while True:
                shown += terminal.read(4096)
    assert client.wait(PATIENCE_SECONDS) == 0
    return shown


def test_every_kind_of_change_in_a_step(node):
    first = step_of(node, "set -e" + BEFORE)
    before = files(node.volume / "demo")
    step = step_of(node, "set -e" + CHANGE + "git init -q nested; echo x | tee /tmp/x ~/x")
    after = files(node.volume / "demo")
    assert_turns(node, patch_of(node, "diff", "demo"), before, after)
    assert rows(node, "diff", "demo").items() >= {
        "dir/moved": "renamed", "edited": "renamed", "copy": "renamed", "dir/shallow/x": "renamed",
        "log.1": "modified", "to-link": "type_changed"}.items()
    last = step_of(node, "rm -r text dir; echo later >>log")
    assert_turns(node, patch_of(node, "diff", "demo", step), before, after)
    assert_turns(node, patch_of(node, "diff", "demo", step, "--since"), before, files(node.volume / "demo"))
    assert node.json("diff", "demo", first, "--since")["steps"] == [first, step, last]


def random_script(rng):
    """Few names and few contents, so that files, links and folders take each other's places."""
    def path():
        return "/".join(rng.choices(["a", "b", "'c d'", r"$'\xe9\n'"], k=rng.choice([1, 1, 2, 3])))

    commands = ["seq {n} >{p}", "seq {n} >{p}", "echo {n} >>{p}", r"printf '\0{n}' >>{p}", "mkdir -p {p}",
                "mkdir -p {p}", "mv -T {p} {q}", "mv -T {p} {q}", "cp -aT {p} {q}", "rm -r {p}",
                "ln -P {p} {q}", "ln -sfT nowhere{n} {p}", "test -f {p} && chmod a+x {p}", "sed -i 1d {p}",
                "truncate -s {n} {p}", "mv -T {p} t && mkdir {p} && mv t {p}/a"]
    return "\n".join(rng.choice(commands).format(p=path(), q=path(), n=rng.choice([0, 2, 9]))
                     for _ in range(rng.randint(3, 25))) + "\ntrue"


@pytest.mark.parametrize("seed", range(int(os.environ.get("WORKFS_TEST_SEEDS", 2))))
def test_each_patch_of_random_steps_turns_the_tree_before_into_the_tree_after(node, seed):
    def whole_patch(*args):
        done = node.run("diff", "demo", *args, text=False)
        assert [line for line in done.stderr.splitlines() if b"only permissions" not in line] == []
        return done.stdout

    rng, top = random.Random(seed), node.volume / "demo"
    node.run("file", "write", "demo", "play.py", input=(SOURCE / "tests/kit/random_ops.py").read_text())
    steps = []
    for turn in range(10):
        before = files(top)
        # git apply can't look past a link that loops, in a patch of git's own either.
        play = (f"mkdir -p r; cd r; python3 ../play.py {seed}{turn} 150 >/dev/null;"
                r"find . -type l ! -exec test -e {} \; -delete")
        if step := step_of(node, play if turn % 4 == 1 else random_script(rng)):
            steps.append((step, before, files(top)))
    assert len(steps) > 5
    for step, before, after in steps:
        assert_turns(node, whole_patch(step), before, after)
    for step, before, _ in rng.sample(steps, 3):
        assert_turns(node, whole_patch(step, "--since"), before, files(top))


def test_a_step_s_denied_files_are_withheld(node):
    first = step_of(node, "mkdir keys; echo SECRET | tee .env gone.pem keys/hidden-name was-open")
    step_of(node, "echo SECRET >>.env; rm gone.pem; rm -r keys; mv was-open now.pem; echo 1 >open")
    deny_reading(node, ".env", "*.pem", "keys/")
    for args in [], [first], [first, "--since"]:
        done = node.run("diff", "demo", *args)
        assert "SECRET" not in done.stdout and "hidden-name" not in done.stdout + done.stderr
    assert rows(node, "diff", "demo") == {
        "open": "added", **dict.fromkeys([".env", "gone.pem", "keys", "now.pem", "was-open"], "withheld")}


def test_a_step_s_file_is_withheld_for_another_of_its_names(node):
    step_of(node, "echo SECRET >.env; ln .env alias")
    step = step_of(node, "echo MORE >>alias")
    deny_reading(node, ".env")
    assert rows(node, "diff", "demo", step)["alias"] == "withheld"


def test_what_a_step_s_patch_can_not_have_is_named(node):
    step_of(node, "echo 1 | tee private changed; truncate -s 1G database")
    step_of(node, "chmod 600 private; echo 2 >changed; echo x | dd of=database conv=notrunc; echo 3 >kept")
    (node.volume / "demo/changed").write_text("by a direct writer\n")
    assert rows(node, "diff", "demo") == {
        "private": "permissions", "changed": "gone", "database": "too_large", "kept": "added"}
    assert rows(node, "diff", "demo", "--path", "k*") == {"kept": "added"}


def test_every_kind_of_change_in_a_worktree(node):
    worktree_with(node, BEFORE)
    assert patch_of(node, *WORKTREE) == b""
    before = files(node.volume / "demo")
    job(node, "set -e" + CHANGE + "git add text mode dir; git commit -qm some; git add binary")
    assert_turns(node, patch_of(node, *WORKTREE), before, files(node.volume / "demo"))
    assert rows(node, *WORKTREE).items() >= {
        "dir/moved": "renamed", "copy": "renamed", "é": "renamed", "link-here": "renamed", "left": "modified",
        "to-link": "type_changed", "mode": "modified", "empty-new": "added", "gone": "deleted"}.items()


def test_the_patch_is_what_git_writes(node, tree):
    job(node, "save README 3; mv src/main.c 'src/a b.c'; printf x >é; chmod +x README; ln -s README link")
    wanted = job(node, "git add -A; git diff --cached --full-index main "
                       "--src-prefix=a/repos/app/ --dst-prefix=b/repos/app/")
    assert node.run(*WORKTREE).stdout == wanted.replace(" src/", " repos/app/src/") + "\n"


def test_a_worktree_is_compared_with_where_its_branch_began(node, base):
    git(node, base, "switch", "-qc", "topic")
    start = commit(node, base, {"topic": "1\n"})
    git(node, base, "switch", "-q", "main")
    add_worktree(node, "demo", "app", "--from", "topic")
    job(node, "save mine 1; git reflog expire --expire=now --all")
    commit(node, base, {"theirs": "1\n"})
    node.run("worktree", "sync", "demo", "app")
    assert (node.json(*WORKTREE)["base"], rows(node, *WORKTREE)) == (start, {"mine": "added"})
    node.run("context", "export", "demo", node.root / "archive")
    node.run("context", "import", "copy", node.root / "archive")
    node.run("context", "fork", "demo", "fork")
    for context in "copy", "fork":
        assert rows(node, "diff", context, "--worktree", "app") == {"mine": "added"}


def test_a_branch_with_no_record_began_where_it_parts_from_the_base(node, base, tree):
    job(node, "save mine 1")
    node.run("worktree", "remove", "demo", "app")
    commit(node, base, {"theirs": "1\n"})
    add_worktree(node)
    assert rows(node, *WORKTREE) == {"mine": "added"}
    git(node, base, "switch", "-q", "--orphan", "unrelated")
    job(node, "save later 1")
    assert rows(node, *WORKTREE) == {"later": "added"}
    job(node, "git reflog expire --expire=now --all")
    assert "not known where" in node.run(*WORKTREE, status=1).stderr


def test_it_takes_the_files_that_git_add_would(node):
    worktree_with(node, r"printf '*.o\nbuild/\n' >.gitignore; mkdir build; touch build/kept dropped.o sparse")
    job(node, r"""echo 2 | tee build/kept build/new a.o forced.o src/b.o src/c.tmp excluded new README
                  git add -f forced.o; git rm -q --cached dropped.o; printf '!b.o\n*.tmp\n' >src/.gitignore
                  echo excluded >>"$(git rev-parse --git-path info/exclude)"; mkfifo pipe
                  git init -q nested; touch nested/x .GIT; git update-index --assume-unchanged README
                  git update-index --skip-worktree sparse; rm sparse""")
    assert rows(node, *WORKTREE) == {
        "README": "modified", "build/kept": "modified", "dropped.o": "deleted", "forced.o": "added",
        "new": "added", "nested": "repository", "src/.gitignore": "added", "src/b.o": "added", ".GIT": "name"}


def test_only_the_attributes_of_the_start_count(node):
    tree = worktree_with(node, "echo '*.bat text eol=crlf' >.gitattributes; seq 3 | tee same.bat >edited.bat")
    job(node, """touch same.bat; printf '4\\r\\n' >>edited.bat; echo 3 >README
                 echo '* -diff filter=x' >.gitattributes; git config filter.x.clean 'touch /tmp/ran'""")
    patch = patch_of(node, *WORKTREE)
    assert b" 3\r\n+4\r\n" in patch and b"-version 2\n+3\n" in patch and b"same.bat" not in patch
    assert not (tree.parents[1] / ".scratch/ran").exists()


def test_a_change_that_keeps_the_size_and_the_time_is_seen(node, tree):
    job(node, "cp -p README /tmp/was; echo 'version 3' >README; touch -r /tmp/was README")
    assert rows(node, *WORKTREE) == {"README": "modified"}


def test_a_worktree_s_denied_files_are_withheld(node):
    tree = worktree_with(node, "mkdir keys; echo OLDSECRET | tee .env keys/a gone.pem same.pem")
    for name in ".env", "keys/hidden-name", "../../data/.env":
        (tree / name).write_text("NEWSECRET\n")
    (tree / "gone.pem").rename(tree / "gone.pem.pem")
    os.link(tree / "../../data/.env", tree / "alias")
    (tree / "link").symlink_to(".env")
    deny_reading(node, ".env", "*.pem", "keys/")
    withheld = dict.fromkeys([".env", "alias", "gone.pem", "gone.pem.pem", "keys"], "withheld")
    assert rows(node, *WORKTREE) == {**withheld, "link": "added"}
    done = node.run(*WORKTREE)
    assert "SECRET" not in done.stdout and 'left out "repos/app/.env": it is withheld' in done.stderr
    for guess in "h*", "x*":
        assert rows(node, *WORKTREE, "--path", f"repos/app/keys/{guess}") == {"keys": "withheld"}


def test_paths_choose_files(node, tree):
    job(node, "mkdir -p src/deep srcs; touch src/deep/a.py src/b.py srcs/c '[x]'; mv README src/README")

    def chosen(*paths):
        return rows(node, *WORKTREE, *(f"--path={path}" for path in paths))

    assert chosen("./repos//app/src/deep/", tree / "srcs") == {"src/deep/a.py": "added", "srcs/c": "added"}
    assert set(chosen("**/*.py", "repos/app/[x]")) == {"src/deep/a.py", "src/b.py", "[x]"}
    assert chosen("repos/app/README") == {"README": "deleted"}
    assert chosen("repos/app/sr") == {} and chosen(".") == rows(node, *WORKTREE)
    for path, cause in ("../x", '".."'), ("/etc", "is not in context"), ("", "from 1 to"):
        assert cause in node.run(*WORKTREE, "--path", path, status=1).stderr


def test_the_summary(node, tree):
    job(node, r"seq 60 >README; mv src/main.c src/m.c; printf '\0' >$'\e[2J'; truncate -s 9M large")
    assert node.run(*WORKTREE, "--stat").stdout.splitlines() == [
        r" repos/app/\x1b[2J                         | added        binary",
        " repos/app/README                          | modified     61 " + "+" * 30 + "-",
        " repos/app/large                           | added        too_large",
        " repos/app/src/main.c => repos/app/src/m.c | renamed       0",
        " 4 files changed, 60 insertions(+), 1 deletion(-)"]
    result = node.json(*WORKTREE, "--stat")
    assert "patch" not in result and result["files"][1] == {
        "path": "repos/app/README", "status": "modified", "old_mode": "100644", "new_mode": "100644",
        "binary": False, "insertions": 60, "deletions": 1}


def test_a_patch_is_cut_between_files(node, tree):
    before = files(node.volume / "demo")
    for name in "abc":
        (tree / name).write_bytes((name.encode() * 1023 + b"\n") * 6144)
    (tree / "d").write_bytes(bytes(8 << 20) + b"x")
    (tree / "e").write_text("small\n")
    done = node.run(*WORKTREE, text=False)
    assert done.stderr.decode().splitlines() == [
        'workfs: left out "repos/app/c": the diff has no room for it',
        'workfs: left out "repos/app/d": it is larger than 8 MiB']
    (tree / "c").unlink()
    (tree / "d").unlink()
    assert_turns(node, done.stdout, before, files(node.volume / "demo"))


def test_a_terminal_gets_colour_and_no_control_character(node, tree):
    job(node, r"printf '\e]0;title\a\tx\xc2\x9b\r\n' >README")
    plain = on_terminal(node, *WORKTREE, NO_COLOR="1")
    assert plain.endswith(b"-version 2\n+\\x1b]0;title\\x07\tx\\xc2\\x9b\\x0d\n") and b"\x1b" not in plain
    assert b"\x1b[1m--- a/repos/app/README\x1b[m\n" in (shown := on_terminal(node, *WORKTREE))
    assert b"\x1b[31m-version 2\x1b[m\n\x1b[32m+\\x1b]0;" in shown
    assert b"+\x1b]0;title\a" in patch_of(node, *WORKTREE)


def test_a_worktree_is_compared_beside_a_job_and_from_another_node(node, other, tree):
    client = node.start("echo new >repos/app/file; cat", "--stdin", stdin=subprocess.PIPE)
    wait_until((tree / "file").exists)
    assert rows(node, *WORKTREE) == rows(other, *WORKTREE) == {"file": "added"}
    assert client.communicate(b"", PATIENCE_SECONDS) == (b"", b"")


def test_what_an_ordinary_user_can_not_read_is_named(user_node):
    add_base(user_node)
    add_worktree(user_node)
    job(user_node, "echo 3 >README; chmod 0 README src")
    assert rows(user_node, *WORKTREE) == {"README": "unreadable", "src": "unreadable"}


def test_bad_requests_for_a_worktree(node, tree):
    for args, cause in ((["--worktree", "other"], 'no worktree "other"'), (["--worktree", "../x"], "../x"),
                        (["--worktree", "app", "--since"], "either steps or a worktree")):
        assert cause in node.run("diff", "demo", *args, status=1).stderr
    job(node, 'echo junk >"$(git rev-parse --git-path index)"')
    assert "worktree sync demo app" in node.run(*WORKTREE, status=1).stderr


def test_a_change_through_one_name_shows_under_all_of_them(node):
    node.exec("mkdir d; echo 1 >a; ln a d/b; ln a c; ln a gone; rm gone")
    node.stop()
    step = node.receipt("echo 2 >>a")["id"]
    node.exec("mv c moved")
    patch = node.run("diff", "demo", step).stdout
    assert [line for line in patch.splitlines() if line.startswith("+")] == [
        "+++ b/a", "+2", "+++ b/c", "+2", "+++ b/d/b", "+2"]
