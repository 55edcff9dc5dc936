"""Undoing steps, and a seeded game of random jobs and undos whose every state is checked against a copy."""

import os
import random
import signal
import subprocess
from pathlib import Path

import random_ops
from harness import PATIENCE_SECONDS, wait_until

# It says when it is half way, and goes on for as long as it is to be killed.
PLAYER = Path(random_ops.__file__).read_text().replace('if __name__ == "__main__":', "if False:") + """
os.umask(0o022)
seed, steps, top, ending = sys.argv[1:]
os.makedirs(top, exist_ok=True)
player = Player(seed, top)
for _ in range(int(steps)):
    player.step()
print("half way", flush=True)
for _ in range(5000 * (ending == "killed")):
    player.step()
if ending == "killed":
    import time
    time.sleep(600)
"""


def picture(top):
    """Each path's type, mode, links, content, extended attributes and modification time."""
    times = {path: os.lstat(f"{top}/{path}").st_mtime_ns for path in [".", *random_ops.paths(top)]}
    found = random_ops.tree(top)
    # The history may have a link of its own to a file that has lost one of several names.
    kept = Path(top).parent.with_name(".workfs") / "contexts" / Path(top).parent.name / "history/files"
    for path, ([_, links, _], *_) in found.items():
        number = os.lstat(f"{top}/{path}").st_ino
        found[path][0][1] -= links > 1 and os.path.lexists(kept / f"{number % 16:x}/{number}")
    return {path: [found.get(path), time] for path, time in times.items()}


def assert_same(got, expected, story=()):
    differences = {path: (got.get(path), expected.get(path)) for path in {*got, *expected}
                   if got.get(path) != expected.get(path)}
    assert not differences, "\n".join([*map(str, story), *map(str, sorted(differences.items()))])


def undo(node, *args, status=0, context="demo"):
    """The receipt's "history"."""
    receipt = node.json("undo", context, *args, status=status)
    assert (receipt["state"] == "completed") == (status == 0), receipt
    return receipt["history"]


def step_of(node, script, *flags, **options):
    receipt = node.receipt(script, *flags, **options)
    assert receipt["history"] == {"step": receipt["id"], "undoable": True}, receipt
    return receipt["id"]


def paused(node, first, then):
    """A parallel job that has done the first, and waits for a line before it does the rest."""
    client = node.start(f"{first}; echo ready; read -r _; {then}", "--parallel", "--stdin",
                        stdin=subprocess.PIPE)
    assert client.stdout.readline() == b"ready\n"
    return client


def steps(node, context="demo"):
    return node.json("history", context)


class Game:
    """Each move is made on any of the nodes. look() gives the picture of the context's "data"."""

    def __init__(self, nodes, seed, look, operations=120):
        self.nodes, self.dice, self.look, self.operations = nodes, random.Random(seed), look, operations
        self.before, self.story, self.now = {}, [], look()
        self.done = set()

    def node(self):
        return self.dice.choice(self.nodes)

    def start(self, node, top, *flags, ending="whole"):
        arguments = [str(self.dice.random()), str(self.dice.randrange(1, self.operations)), top, ending]
        self.story.append(["job", *arguments, *flags])
        return node.popen("exec", "demo", *flags, "--", "env", "-C", "data", "/usr/bin/python3", "-Sc",
                          PLAYER,
                          *arguments)

    def note(self, node):
        """Of steps that ran side by side, only the first has a known state before it."""
        def has_ended():
            found[:] = steps(node)
            return all(step["state"] != "running" for step in found)

        found = []
        wait_until(has_ended, "the steps to end")
        new = [step for step in found if step["id"] not in self.before]
        for step in new:
            assert step["undoable"], step
            self.before[step["id"]] = self.now if step is new[0] else None
        self.story.append([step["id"] for step in new])
        self.now = self.look()
        return new

    def finish(self, node, *clients):
        for client in clients:
            out, err = client.communicate(timeout=PATIENCE_SECONDS)
            assert client.returncode == 0, err
        self.note(node)

    def job(self):
        node = self.node()
        self.finish(node, self.start(node, "."))

    def parallel_jobs(self):
        node = self.node()
        self.finish(node, *[self.start(node, "shared", "--parallel") for _ in range(3)])

    def killed_job(self):
        node = self.node()
        client = self.start(node, ".", ending="killed")
        assert client.stdout.readline()
        victim = self.dice.choice(["job", "view server", "daemon"])
        self.story.append(victim)
        if victim == "job":
            client.send_signal(signal.SIGTERM)
        for pid in node.view_servers() if victim == "view server" else [None] * (victim == "daemon"):
            node.kill(pid)
        client.communicate(timeout=PATIENCE_SECONDS)
        node.exec("true")
        self.note(node)

    def undo(self, *args, expected=None):
        """Returns the undo's own step, if it made one."""
        node, was = self.node(), self.now
        self.story.append(["undo", *args])
        receipt = node.json("undo", "demo", *args, status=None)
        self.story.append([receipt["reason"], receipt["history"].get("conflicts")])
        new = self.note(node)
        if receipt["state"] != "completed":
            assert not expected and "--force" not in args and receipt["history"].get("conflicts"), \
                "\n".join(map(str, self.story))
            assert not new
            expected = was
        if expected:
            assert_same(self.now, expected, self.story)
        return receipt["history"]["step"]

    def known_steps(self):
        return [step for step, state in self.before.items() if state]

    def return_to_earlier(self):
        step = self.dice.choice(self.known_steps())
        self.undo(step, "--since", expected=self.before[step])

    def undo_last(self):
        step = [*self.before][-1]
        if self.before[step]:
            self.undo(step, expected=self.before[step])

    def undo_any_and_redo(self):
        was, flags = self.now, self.dice.choice([[], ["--force"]])
        in_effect = [step["id"] for step in steps(self.node()) if not step["undone_by"]]
        if own := self.undo(self.dice.choice(in_effect), *flags):
            self.undo(own, expected=was)

    def play(self, turns):
        moves = {self.job: 4, self.parallel_jobs: 1.5, self.killed_job: 1.5, self.return_to_earlier: 2,
                 self.undo_last: 2, self.undo_any_and_redo: 3}
        while not self.before:
            self.job()
        for move in self.dice.sample([*moves], len(moves)) + self.dice.choices([*moves], [*moves.values()],
                                                                               k=max(turns - len(moves), 0)):
            move()
        first = self.known_steps()[0]
        self.undo(first, "--since", expected=self.before[first])
