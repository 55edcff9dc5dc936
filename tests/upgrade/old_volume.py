"""Has the last release fill a volume with one of everything that it stores, and checks that all is there."""

import json

import httpkit
from gitkit import PRELUDE, add_base, add_worktree, fsck, git, job, refs
from harness import is_alive, wait_until
from jobs import start_sleeper
from test_approvals import set_rules

COUNTED = "echo ran >> data/runs; echo $RANDOM; echo warning >&2; exit 3"
WITH_INPUT = "tee -a data/input"
ASKS = "$(echo tee) data/approved <<< yes"
SECRET = "a-secret-of-the-api"
CONTEXTS = ["demo", "stuck", "own", "limited"]

WORKTREE = """save published 1 && git branch side && git tag v1
echo stashed > README && git stash -q && echo stashed again > README && git stash -q
git checkout -q --detach && save detached 1 && git checkout -q -
echo staged > staged && git add staged && echo unstaged >> staged && echo untracked > untracked
"""
WORKTREE_STATE = """git status --porcelain --branch; git diff --cached; git diff; git stash list -p
git log --format='%H %s' --branches --tags; git reflog --format='%H %gs'; git fsck --no-dangling 2>&1
"""
OWN_PRELUDE = PRELUDE.replace("repos/app", "data/mine")
OWN_REPOSITORY = f"""git init -q -b main data/mine; {OWN_PRELUDE} git config alias.st status; save first 1
git remote add origin https://git.example.com/mine.git; echo stashed > first; git stash -q
echo staged > staged; git add staged; git clone -q . ../../repos/copy
"""
OWN_STATE = f"{OWN_PRELUDE} {WORKTREE_STATE} git st -s; git remote -v; git -C ../../repos/copy log --oneline"
FILES = """cd data; echo text > plain; ln plain hard; ln -s plain soft; mkdir empty; echo > $'odd\\n\\xff'
truncate -s 8M sparse; echo '#!/bin/sh' > tool; chmod 750 tool; touch -d '2020-02-02 02:02:02.5' plain
python3 -c 'import os; os.setxattr("plain", "user.note", b"kept")'; echo home > ~/.note; echo tmp > /tmp/note
"""
FILES_STATE = """cd data; stat -c '%N %a %h %s %y' plain hard soft tool sparse odd*; stat -c '%n %F' empty
du -k sparse; cat plain ~/.note /tmp/note; python3 -c 'import os; print(os.getxattr("hard", "user.note"))'
"""


def assert_kept(before, after):
    """JSON may gain keys, but each that it had keeps its value."""
    if isinstance(before, dict):
        assert before.keys() <= after.keys()
        for key in before:
            assert_kept(before[key], after[key])
    elif isinstance(before, list):
        assert len(before) == len(after), (before, after)
        for pair in zip(before, after):
            assert_kept(*pair)
    else:
        assert before == after


def lines(path):
    return path.read_text().splitlines()


class OldVolume:
    """Fills the volume through old, whose daemon has ended when this returns.

    A job that awaits approval keeps its context from being packed.
    """

    def __init__(self, old, with_pending=True):
        self.volume = old.volume
        (old.config / "secret").write_text(SECRET)
        old.configure(credentials={"api": {"file": str(old.config / "secret"), "endpoints": ["api.test"],
                                           "variable": "API_TOKEN"}})
        self.fill_git(old)
        self.fill_access(old)
        self.fill_contexts(old)
        self.states = self.read_states(old)
        self.pending = with_pending and self.leave_pending(old)
        self.fill_jobs(old)

    def fill_git(self, old):
        self.base = add_base(old)
        add_worktree(old)
        job(old, WORKTREE)
        old.exec("set -e; " + OWN_REPOSITORY, context="own")
        # A commit stays unpublished if the daemon dies before its job ends.
        add_worktree(old, "stuck")
        first = f"{PRELUDE} echo ran >> ../../data/runs; save unpublished 1"
        client, sleeper = start_sleeper(old, "--key", "cut", first=first, context="stuck")
        self.cut_command = client.args[-1]
        old.kill()
        wait_until(lambda: not is_alive(sleeper), "the job to die with the daemon")
        assert git(old, self.base, "log", "-1", "--format=%s", "workfs/stuck") == "version 2"

    def fill_access(self, old):
        self.agent = old.json("token", "create", "--context", "demo", "--name", "Zoë")["token"]
        self.revoked = old.json("token", "create", "--role", "admin", "--expires", "never")["token"]
        old.run("token", "revoke", self.revoked)
        (old.root / "client.conf").write_text("token: ${credential:api}\n")
        old.run("grant", "add", "demo", "--credential", "api", "--endpoint", "GET b.test/v1",
                "--file", "client=client.conf", "--env", "GRANTED=yes")
        self.tokens, self.grants = old.json("token", "list"), old.json("grant", "list", "demo")

    def fill_contexts(self, old):
        old.run("context", "create", "limited", "--quota", "1M", "--inodes", "100", "--ttl-days", "3")
        old.exec("head -c 600K /dev/zero > data/first", context="limited")
        self.limited = old.json("context", "show", "limited")
        old.exec("set -e; " + FILES)
        (self.volume / "adopted/src").mkdir(parents=True)
        (self.volume / "adopted/src/main.c").write_text("mine\n")
        old.exec("ls", context="adopted")
        path = self.volume / "demo/.context.json"
        path.write_text(json.dumps({**json.loads(path.read_text()), "another_tool": {"keeps": "this"}}))

    @staticmethod
    def leave_pending(old):
        set_rules(old, allow=["shell(*)"], deny=["shell(curl:*)"])
        pending = old.receipt(ASKS, "--key", "asks", status=126)
        assert pending["state"] == "input_required"
        (old.config / "settings.json").unlink()
        return pending

    def fill_jobs(self, old):
        self.counted = old.exec(COUNTED, "--key", "counted", status=3)
        old.exec(WITH_INPUT, "--key", "input", "--stdin", input="one\n")
        self.receipts = old.jobs()
        old.stop()

    @staticmethod
    def read_states(node):
        granted = 'echo "$GRANTED $API_TOKEN"; cat /etc/workfs/granted/client'
        done = [node.exec(script, context=context) for script, context in [
            (PRELUDE + WORKTREE_STATE, "demo"), (OWN_STATE, "own"), (FILES_STATE, "demo"), (granted, "demo")]]
        assert [each.stderr for each in done] == [""] * len(done)
        assert "stash@{1}" in done[0].stdout and "AM staged" in done[0].stdout
        assert "stash@{0}" in done[1].stdout
        return [each.stdout for each in done]

    def check(self, node):
        """Everything is as the release left it, and can be used."""
        assert_kept(self.receipts, node.jobs()[:len(self.receipts)])
        assert self.read_states(node) == self.states
        self.check_jobs(node)
        self.check_git(node)
        self.check_contexts(node)
        self.check_access(node)

    def check_jobs(self, node):
        again = node.exec(COUNTED, "--key", "counted", status=3)
        assert (again.stdout, again.stderr) == (self.counted.stdout, "warning\n")
        assert node.exec(WITH_INPUT, "--key", "input", "--stdin", input="one\n").stdout == "one\n"
        cut = node.receipt(self.cut_command, "--key", "cut", context="stuck", status=125)
        assert (cut["state"], cut["replayed"]) == ("uncertain", True)
        assert lines(self.volume / "demo/data/runs") == lines(self.volume / "stuck/data/runs") == ["ran"]
        assert lines(self.volume / "demo/data/input") == ["one"]
        if self.pending:
            assert node.receipt(ASKS, "--key", "asks", status=126)["id"] == self.pending["id"]
            assert node.run("job", "approve", "demo", self.pending["id"], "--attach").stdout == "yes\n"

    def check_git(self, node):
        assert job(node, "git log -1 --format=%s", context="stuck") == "unpublished 1"
        node.run("worktree", "sync", "stuck", "app")
        assert git(node, self.base, "log", "-1", "--format=%s", "workfs/stuck") == "unpublished 1"
        commit = job(node, "git commit -qm staged && git rev-parse HEAD")
        assert refs(node, self.base)["refs/heads/workfs/demo"] == commit
        fsck(node, self.base)
        assert job(node, "git stash pop -q && cat README") == "stashed again"
        node.exec(OWN_PRELUDE + "save second 2 && git stash pop -q", context="own")
        assert git(node, self.volume / "own/data/mine", "log", "--format=%s") == "second 2\nfirst 1"

    def check_contexts(self, node):
        over = node.exec("head -c 600K /dev/zero > data/second", context="limited", status=1)
        assert "quota exceeded" in over.stderr
        shown = node.json("context", "show", "limited")
        for key in "quota_bytes", "quota_inodes", "ttl_days", "created_at":
            assert shown[key] == self.limited[key]
        assert node.exec("cat src/main.c", context="adopted").stdout == "mine\n"
        assert node.json("context", "show", "demo")["another_tool"] == {"keeps": "this"}
        assert (self.volume / "demo/data/hard").samefile(self.volume / "demo/data/plain")

    def check_access(self, node):
        assert_kept(self.tokens, node.json("token", "list"))
        assert_kept(self.grants, node.json("grant", "list", "demo"))
        web = httpkit.serve(node)
        statuses = [web.request("GET", f"/v1/contexts/{context}/jobs", token=token).status
                    for token, context in [(self.agent, "demo"), (self.agent, "own"), (self.revoked, "demo")]]
        assert statuses == [200, 403, 401]
