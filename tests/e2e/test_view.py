"""A mount beside other writers."""

import fcntl
import os
import subprocess

import pytest

# While the kernel still trusts a name: what the mount does, then another writer, then the mount.
FOLDER = ("mkdir d; echo old >d/f", "mv d kept; mkdir d; echo new >d/f")
REPLACE = "echo new >t; mv t a"
ROTATE = "mv a kept; echo new >a"
TRUNCATE = "perl -e 'truncate q(a), 1 or die $!'"
CASES = {
    "remove in a replaced folder": (*FOLDER, "rm d/f"),
    "rename out of a replaced folder": (*FOLDER, "mv d/f g"),
    "link out of a replaced folder": (*FOLDER, "ln d/f g"),
    "chmod in a replaced folder": (*FOLDER, "chmod 600 d/f"),
    "chmod of a replaced folder": (*FOLDER, "chmod 700 d"),
    "setxattr in a replaced folder": (*FOLDER, "/usr/bin/python3 -Sc 'import os\n"
                                               "os.setxattr(\"d/f\", \"user.a\", b\"1\")'"),
    "append after a link was removed": ("echo old >a; ln a b; rm b", REPLACE, "echo more >>a"),
    "append to a replaced link": ("echo old >a; ln a b", REPLACE, "echo more >>a"),
    "append after using the other link": ("echo old >a; ln a b", REPLACE, "cat b; echo more >>a"),
    "append after reading the rotated file": ("echo old >a", ROTATE, "cat kept; echo more >>a"),
    "truncate a rotated file that is open": ("echo old >a; exec 3<a", ROTATE, TRUNCATE),
    "fchmod of a rotated file": ("echo old >a; exec 3<a", ROTATE,
                                 "/usr/bin/python3 -Sc 'import os; os.fchmod(3, 0o600)'"),
}


def play(inside, outside, before, other, after):
    """What the scripts print, and the tree that they leave."""
    inside.mkdir()
    script = f'{before}; (cd "$0"; {other}); {after}'
    done = subprocess.run(["bash", "-ec", script, outside], cwd=inside, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout, {
        str(path.relative_to(outside)):
            (path.is_file() and path.read_text(), oct(path.stat().st_mode), os.listxattr(path))
        for path in outside.rglob("*")}


@pytest.mark.parametrize("case", CASES)
def test_a_change_reaches_what_the_path_means_now(node, case):
    """The case runs in a plain folder too, which says what is right."""
    node.run("context", "create", "demo")
    plain = node.root / "plain"
    expected = play(plain, plain, *CASES[case])
    assert play(node.mount() / "case", node.volume / "demo/case", *CASES[case]) == expected


@pytest.mark.threads
def test_links_that_come_and_go_leave_a_file_and_its_lock_alone(node):
    node.exec("touch a")
    folder = node.mount()
    with open(folder / "a") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        # The kernel may count an unlink twice beside a lookup, and refuses links until it next asks.
        churn = node.spawn(["perl", "-e", "chdir shift; stat(q(a)) && link(q(a), q(b)) && unlink q(b) or die "
                            "for 1..3000", folder])
        while churn.poll() is None:
            with open(folder / "a") as other, pytest.raises(BlockingIOError):
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert churn.returncode == 0
