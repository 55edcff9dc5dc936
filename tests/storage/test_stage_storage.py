"""Writing behind, as the other client sees it."""

from stagekit import assert_sent

UNPACK = """set -e; tar xf tree.tar; cd tree; git init -q; git add .
    git -c user.name=Agent -c user.email=agent@example.org commit -qm unpacked"""
LOOK = """set -e; cd tree; find . -name .git -prune -o -type f -printf '%p %m %T@\\n' | sort; cat link */[1-4]
    git fsck --no-progress; git --no-optional-locks status --porcelain; git rev-parse HEAD"""


def test_a_tree_arrives_whole_and_comes_back_after_its_removal(running_nodes, context):
    one, other = running_nodes
    one.exec("""set -e; mkdir -p /tmp/tree/{a,b}; for f in {a,b}/{1..4}; do echo $f >/tmp/tree/$f; done
        ln -s a/1 /tmp/tree/link; tar cf tree.tar -C /tmp tree""", context=context)
    assert_sent(one.receipt(UNPACK, context=context))
    # A job would run on the node that has the lease. This reads through the other client's own mount.
    tree = other.volume / context / "tree"
    names = [f"{folder}/{number}" for folder in "ab" for number in range(1, 5)]
    assert [(tree / name).read_text().strip() for name in names] == names
    seen = other.exec(LOOK, context=context).stdout
    assert seen == one.exec(LOOK, context=context).stdout and seen.splitlines()[8:-1] == ["a/1", *names]

    removal = one.receipt("rm -rf tree", context=context)
    assert_sent(removal)
    other.exec("test ! -e tree", context=context)
    other.run("undo", context, removal["id"])
    assert other.exec(LOOK, context=context).stdout == seen
