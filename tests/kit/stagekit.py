"""A job that a test gives one command after another, and ways to look at what it writes behind."""

import contextlib
import os
import re
import subprocess

from harness import PATIENCE_SECONDS, wait_until

SHELL = r"""while IFS= read -r -d '' line; do eval "$line" 2>&1 </dev/null; printf '\0%s\n' $?; done"""


class Job:
    """job(script) runs a script in the job's one shell, and returns its output and errors, stripped."""

    def __init__(self, node, *flags, context="demo"):
        self.node, self.context = node, context
        self.client = node.start(SHELL, "--stdin", *flags, context=context, stdin=subprocess.PIPE)
        self(":")
        self.id = node.jobs(context)[-1]["id"]

    def __call__(self, script, status=0):
        self.send(script)
        return self.answer(status)

    def send(self, script):
        self.client.stdin.write(script.encode() + b"\0")
        self.client.stdin.flush()

    def answer(self, status=0):
        text = b""
        while b"\0" not in text:
            text += (line := self.client.stdout.readline())
            assert line, (text, self.client.stderr.read())
        output, code = text.decode().split("\0")
        assert status in (None, int(code)), output
        return output.strip()

    def hold_back(self, folder="new"):
        """Makes FOLDER/held and enters it. On a slow_node, nothing in it can be sent until heal()."""
        self.node.slow.hang("mkdir", f"/{self.context}/{folder}/held")
        self(f"mkdir -p {folder}/held && cd {folder}/held")

    def end(self):
        """Lets the job end, and returns its receipt. complaint is then what its client said."""
        self.complaint = self.client.communicate(timeout=PATIENCE_SECONDS)[1].decode()
        return self.node.wait(self.id, self.context)


def fail_instead(slow, operations, pattern, errno):
    """Replaces all rules with this one, in one step."""
    slow.rules.clear()
    slow.fail(operations, pattern, errno)


def assert_sent(receipt, state="completed"):
    """The job wrote behind, and all of that has arrived."""
    assert (receipt["state"], receipt["unsent"]) == (state, None), receipt
    assert receipt["send_ms"] is not None, receipt


def contents(folder):
    """{relative path: text} for the files beneath folder."""
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def stage_metrics(node):
    series = re.findall(r"^workfs_((?:stage|read_ahead)\w+) (\d+)$", node.run("metrics").stdout, re.M)
    return {name: int(value) for name, value in series}


def await_no_backlog(node):
    wait_until(lambda: stage_metrics(node)["stage_backlog_changes"] == 0, "the backlog to go")


def staged_bytes(node):
    """What the files in the node's stage really hold."""
    total = 0
    for folder, _, names in os.walk(node.runtime / "stage"):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(f"{folder}/{name}").st_size
    return total


def assert_stage_is_empty(node):
    assert list(node.runtime.glob("stage/view-*/*")) == []
    levels = stage_metrics(node)
    assert [levels[f"stage_{name}"] for name in ["bytes", "backlog_bytes", "backlog_changes"]] == [0, 0, 0]
