"""An NFS client renames a deleted file that is still open to .nfs*. A view hides that."""

import os


def leftovers(folder):
    return [name for _, _, names in os.walk(folder) for name in names if name.startswith(".nfs")]


def test_files_that_were_only_read_leave_nothing_when_deleted(running_nodes, context):
    a = running_nodes[0]
    a.exec("mkdir -p d/e; echo 1 >d/e/f; echo 2 >d/g; cat d/e/f d/g", context=context)
    assert a.exec("cat d/e/f; mv d/g d/e/f; ls -A d/e; rm -r d", context=context).stdout == "1\nf\n"
    assert leftovers(a.volume / context) == []


def test_an_open_file_that_is_deleted_or_replaced_shows_nowhere(running_nodes, context, mount):
    a, b = running_nodes
    folder, other = mount(a), mount(b)
    (folder / "d").mkdir()
    for name in "deleted", "replaced", "new":
        (folder / "d" / name).write_text(name)
    with open(folder / "d/deleted") as deleted, open(folder / "d/replaced") as replaced:
        (folder / "d/deleted").unlink()
        (folder / "d/new").rename(folder / "d/replaced")
        assert leftovers(folder) == leftovers(other) == []
        assert a.exec("ls -A d; rm -r d", context=context).stdout == "replaced\n"
        assert (deleted.read(), replaced.read()) == ("deleted", "replaced")
    for node, each in [(a, folder), (b, other)]:
        node.run("unmount", each.parent)
    a.run("context", "delete", context)
    assert os.listdir(a.volume / ".workfs/trash") == []
