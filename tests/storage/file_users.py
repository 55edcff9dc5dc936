"""The callers of test_faults.py that use file tools and mounts, and the verdict on what they saw."""

import collections
import contextlib
import dataclasses
import itertools
import os
import subprocess
import threading

from harness import PATIENCE_SECONDS

LOG = "log"  # Edits add words after its first, and jobs append lines.
SLOTS = 2


@dataclasses.dataclass
class Slot:
    """A file that one caller at a time overwrites. A write that failed may still arrive, at any time."""
    context: str
    path: str
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    value: str = ""
    unknown: set = dataclasses.field(default_factory=set)


class FileUsers:
    """mounts gives the flags of each context that is to be mounted, on both pods."""

    def __init__(self, trial, contexts, mounts):
        self.trial, self.mounts = trial, mounts
        self.slots = [Slot(context, f"slot{i}") for context in contexts for i in range(SLOTS)]
        self.numbers = itertools.count()
        self.edits = {context: [] for context in contexts}
        self.done, self.wrong, self.mount_errors = [], [], []

    def begin(self):
        for context in self.edits:
            assert self.trial.ask(self.trial.pods[0], "file", "write", context, LOG, input=b"edits:\n")
        for pod in self.trial.pods:
            self.mount_all(pod)

    def folder(self, pod, context):
        return pod.node.root / f"{pod.node.settings['node']}-{context}"

    def mount_all(self, pod):
        """The disk beneath has the context's folder too, so a write that fell through would succeed."""
        for context, flags in self.mounts.items():
            folder = self.folder(pod, context)
            (folder / context).mkdir(parents=True, exist_ok=True)
            self.trial.insist(lambda: self.trial.ask(pod, "mount", context, folder, *flags), "a mount")
            pod.mounted.add(folder)

    def start_in_mount(self, pod, context, script, **options):
        """None if the pod is new, and has not mounted it yet."""
        folder = self.folder(pod, context)
        with pod.lock:
            if folder in pod.mounted:
                return pod.spawn(["bash", "-ec", f"cd {folder / context}; {script}"], **options)

    def in_mount(self, pod, context, script):
        """The script's output, or None after an error."""
        if shell := self.start_in_mount(pod, context, script):
            out, err = shell.communicate(timeout=3 * PATIENCE_SECONDS)
            if shell.returncode == 0:
                return out.decode()
            self.mount_errors.append(err.decode().strip().rpartition(": ")[2] or "its user was killed")
            self.trial.errors.append(f"on a mount: {self.mount_errors[-1]}")

    def await_mounts(self):
        for pod, context in itertools.product(self.trial.pods, self.mounts):
            self.trial.insist(lambda: self.in_mount(pod, context, f": <{LOG}"), "a mount to work again")

    @contextlib.contextmanager
    def undisturbed(self, pod):
        """No use of a mount fails during the body, and a file that is open across it stays usable."""
        self.await_mounts()
        errors, name = len(self.mount_errors), f"open{next(self.numbers)}"
        script = f"{{ echo before >&3; echo; read -r _ || :; echo after >&3; }} 3>{name}; cat {name}"
        shells = [self.start_in_mount(pod, context, script, stdin=subprocess.PIPE, bufsize=0)
                  for context in self.mounts]
        for shell in shells:
            assert shell.stdout.readline(), shell.stderr.read()
        yield
        for shell in shells:
            assert shell.communicate(timeout=PATIENCE_SECONDS) == (b"before\nafter\n", b"")
        assert self.mount_errors[errors:] == []

    def choose(self, dice, context):
        return dice.choice(self.trial.pods), context in self.mounts and dice.random() < 0.5

    def read(self, dice, context, path):
        def attempt():
            pod, by_mount = self.choose(dice, context)
            way = f"{'the mount' if by_mount else 'a file call'} on {pod.node.settings['node']}"
            if by_mount:
                text = self.in_mount(pod, context, f"exec cat {path}")
            else:
                text = (self.trial.ask(pod, "file", "read", context, path) or {}).get("content")
            return None if text is None else (text, way)

        return self.trial.insist(attempt, f"reading {context}/{path}")

    def overwrite(self, dice, slot):
        """All values have one size, so that only a real check of the cache tells them apart."""
        def attempt():
            (pod, by_mount), value = self.choose(dice, slot.context), f"{next(self.numbers):06}"
            if by_mount:
                answer = self.in_mount(pod, slot.context, f"echo -n {value} >{slot.path}")
            else:
                answer = self.trial.ask(pod, "file", "write", slot.context, slot.path, input=value.encode())
            if answer is None:
                return slot.unknown.add(value)
            self.done.append("writes on mounts" if by_mount else "writes")
            return value

        with slot.lock:
            slot.value = self.trial.insist(attempt, f"writing {slot}")
            self.check_slot(slot, *self.read(dice, slot.context, slot.path))

    def edit(self, dice, context):
        def attempt():
            word = f"e{next(self.numbers)}"
            return self.trial.ask(dice.choice(self.trial.pods), "file", "edit", context, LOG,
                                  "--old", "edits:", "--new", f"edits: {word}") and word

        self.edits[context].append(self.trial.insist(attempt, f"editing {context}/{LOG}"))
        self.done.append("edits")
        expected = self.acknowledged(context, list(self.trial.seen))
        self.check_log(context, expected, *self.read(dice, context, LOG))

    def call(self, dice):
        """One change, and then a look at it, each on either node."""
        slot = dice.choice(self.slots)
        if dice.random() < 0.4:
            self.edit(dice, slot.context)
        else:
            self.overwrite(dice, slot)

    # The verdict

    def acknowledged(self, context, receipts):
        return {*self.edits[context], *(receipt["key"] for receipt in receipts
                                        if (receipt["context"], receipt["state"]) == (context, "completed"))}

    def check_slot(self, slot, text, way):
        if text != slot.value and text not in slot.unknown:
            self.wrong.append(f"{way} gave {text!r} for {slot}")

    def check_log(self, context, expected, text, way):
        counts = collections.Counter(text.split())
        if lost := expected - counts.keys():
            self.wrong.append(f"{way} lacks {sorted(lost)} in {context}/{LOG}")
        if repeated := [word for word, count in counts.items() if count > 1]:
            self.wrong.append(f"{way} repeats {repeated} in {context}/{LOG}")

    def check(self, histories):
        """Once the nodes have stopped. Listing a folder makes an NFS client look its names up again."""
        volume = self.trial.pods[0].node.volume
        for context, history in histories.items():
            os.listdir(volume / context)
            self.check_log(context, self.acknowledged(context, history), (volume / context / LOG).read_text(),
                           "the volume")
        for slot in self.slots:
            if slot.value:
                self.check_slot(slot, (volume / slot.context / slot.path).read_text(), "the volume")
        for pod, context in itertools.product(self.trial.pods, self.mounts):
            if names := os.listdir(self.folder(pod, context) / context):
                self.wrong.append(f"{names} fell through the mount of {context}")
        assert not self.wrong, "\n".join(self.wrong)
