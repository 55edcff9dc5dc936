"""workfs doctor on real clients."""

import json

import pytest

import harness

# Linux drops local_lock from an NFS 4 mount, so this serves NFS 3, in namespaces of its own.
ON_LOCAL_LOCKS = """
modprobe nfsv3
ip link set lo up
mount -t nfsd nfsd /proc/fs/nfsd
mount -t tmpfs tmpfs /var/lib/nfs
touch /var/lib/nfs/etab
mkdir -p export/sub third bound
rpcbind
exportfs -i -o rw,fsid=1,no_root_squash,no_subtree_check "127.0.0.1:$PWD/export"
rpc.mountd --no-udp
rpc.nfsd --no-nfs-version 4 --no-udp 2
trap 'umount bound third; rpc.nfsd 0' EXIT
mount -i -t nfs -o vers=3,tcp,addr=127.0.0.1,mountproto=tcp,local_lock=all "127.0.0.1:$PWD/export" third
mount --bind third/sub bound
export WORKFS_VOLUME=$PWD/bound
"$0" doctor --json --deadline 120 > refused.json || true
"$0" context list 2> refusal || true
ls -A bound > left
echo '{"single_node": true}' > "$WORKFS_CONFIG/workfs.json"
"$0" doctor --json --deadline 120 > allowed.json || true
"$0" context list
"$0" stop
"""


def test_two_clients_pass(nodes, storage):
    a, b = nodes
    report = a.json("doctor", "--second-mount", b.volume, "--deadline", "120", status=None)
    # No daemon runs yet, and the test cluster of CephFS reports no size.
    optional = {"landlock", "cgroups", "io_uring", "daemon", *(["room"] if storage == "cephfs" else [])}
    required = [row for row in report["checks"] if row["check"] not in optional]
    assert [row for row in required if row["result"] != "passed"] == []
    assert report["ready"] and list(a.volume.iterdir()) == []


@pytest.mark.only("nfs")
def test_local_locks_are_caught_and_refused(nodes):
    node = nodes[0]
    script = node.spawn(["unshare", "--net", "--pid", "--kill-child", "--mount-proc", "bash", "-ec",
                         ON_LOCAL_LOCKS, node.program])
    errors = script.communicate(timeout=harness.PATIENCE_SECONDS)[1]
    assert script.returncode == 0, errors
    refused, allowed = (json.loads((node.root / name).read_text())
                        for name in ["refused.json", "allowed.json"])
    failed, = [row for row in refused["checks"] if row["result"] == "failed"]
    assert (failed["check"], refused["ready"], allowed["ready"]) == ("mount_options", False, True)
    for said in [failed["detail"] + failed["remedy"], (node.root / "refusal").read_text()]:
        assert "option local_lock=all" in said and "single_node" in said
    assert (node.root / "left").read_text() == ""
