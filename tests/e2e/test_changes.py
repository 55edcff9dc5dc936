"""The changes in a receipt, as "Changes" in docs/reference/jobs.md describes them."""

import pytest

# What an earlier job did, what this one does, and its created, modified and deleted paths beneath data/.
CASES = {
    "temporary files and folders": ("", "mkdir -p t/u; echo x >t/u/f; mv t v; rm -r v", "", "", ""),
    "a save through a temporary file": ("echo a >f", "sed -i s/a/b/ f", "", "f", ""),
    "a save with a backup": ("echo a >f", "mv f f~; echo b >f; rm f~", "", "f", ""),
    "there and back": ("touch f", "mv f g; mv g f", "", "", ""),
    "scratch and HOME": ("touch /tmp/old ~/old", "rm /tmp/old ~/old; touch /tmp/a ~/a ../.scratch/b",
                         "", "", ""),
    "out of scratch and into HOME": ("touch old", "touch /tmp/f; mv ../.scratch/f .; mv old ~",
                                     "f", "", "old"),
    "names like scratch and HOME": ("", "touch .scratch .home", ".home .scratch", "", ""),
    "opened for writing, and not written": ("touch f", ": >>f", "", "", ""),
    "a renamed folder": ("mkdir d; touch d/f d/g", "echo x >d/f; mv d e", "e e/f", "", "d"),
    "attributes": ("mkdir d; touch f g", "chmod 700 d f; touch g", "", "f g", ""),
    "a name that is not UTF-8": ("", r"touch $'a\xff'", "a\ufffd", "", ""),
    "a store through a mapping": ("echo a >f", "/usr/bin/python3 -Sc 'import mmap, os\n"
                                  "mmap.mmap(os.open(\"f\", os.O_RDWR), 1)[0] = 0'", "", "f", ""),
}


@pytest.mark.parametrize("case", CASES)
def test_changes(node, case):
    before, script, *expected = CASES[case]
    node.exec(f"set -e; cd data; {before}")
    changes = node.receipt(f"set -e; cd data; {script}")["changes"]
    assert [changes[kind] for kind in ["created", "modified", "deleted"]] == \
        [[f"data/{name}" for name in names.split()] for names in expected]


def test_past_the_cap_there_are_counts_and_the_rarer_kinds(node):
    node.exec("cd data; touch edited gone")
    changes = node.receipt("cd data; seq 1200 | xargs touch; echo x >edited; rm gone")["changes"]
    assert changes["counts"] == {"created": 1200, "modified": 1, "deleted": 1}
    assert (changes["truncated"], changes["exact"], len(changes["created"])) == (True, True, 998)
    assert (changes["modified"], changes["deleted"]) == (["data/edited"], ["data/gone"])


def test_a_path_too_long_to_list_is_counted(node):
    changes = node.receipt(f"for i in $(seq 20); do mkdir {'n' * 255}; cd {'n' * 255}; done")["changes"]
    assert (changes["counts"]["created"], len(changes["created"]), changes["truncated"]) == (20, 16, True)
