"""workfs doctor, with each failure forced, and the daemon's refusal of locks that stay local."""

import json
import os
import signal

import pytest

import harness
import storage
from containerkit import KILL, contained, docker, lacking, refusing

OPTIONAL = {"landlock", "cgroups", "nftables", "sock_diag", "raw_sockets"}
SECOND = ["second_mount", "second_mount_options", "second_flock", "second_record_locks",
          "second_exclusive_create", "second_visibility"]


def rows_of(output, status):
    """The rows by name. Holds every report to the rules that all must keep."""
    report = json.loads(output)
    rows = {row["check"]: row for row in report["checks"]}
    assert report["ready"] == (status == 0) == all(row["result"] != "failed" for row in rows.values())
    assert all(row["detail"] and bool(row["remedy"]) == (row["result"] in ("failed", "warning"))
               for row in rows.values()), rows
    return rows


def having(rows, result):
    return [name for name, row in rows.items() if row["result"] == result and name not in OPTIONAL]


def doctor(node, *flags, **options):
    done = node.run("doctor", "--json", *flags, status=None, **options)
    return rows_of(done.stdout, done.returncode)


def unshared(node, script, *namespaces):
    """Starts a script, with workfs as $0, in a mount namespace of its own."""
    return node.spawn(["unshare", "--mount", *namespaces, "bash", "-ec", script, node.program])


def doctor_after(node, script, *namespaces):
    process = unshared(node, f'{script}; exec "$0" doctor --json', *namespaces)
    out, err = process.communicate(timeout=harness.PATIENCE_SECONDS)
    assert out, err
    return rows_of(out, process.returncode)


def files(node):
    return sorted(node.root.rglob("*"))


@pytest.mark.parametrize("fixture", ["node", "user_node"])
def test_a_good_host_is_ready_and_nothing_is_left(request, fixture):
    node = request.getfixturevalue(fixture)
    before = files(node)
    rows = doctor(node)
    assert (having(rows, "failed"), having(rows, "warning"), having(rows, "not tried")) == \
        ([], [], [*SECOND, "daemon"])
    assert (files(node), node.mounts(), node.site.watch()) == (before, [], [])


@pytest.mark.parametrize("part", ["nftables", "sock_diag", "raw_sockets"])
def test_a_missing_part_of_the_network_is_a_warning(node, part):
    rows = doctor(node, preexec_fn=lacking(part))
    assert having(rows, "failed") == []
    for name in ["nftables", "sock_diag", "raw_sockets"]:
        assert rows[name]["result"] == ("warning" if name == part else "passed")


def test_the_network_needs_no_more_than_the_chart_grants(node):
    granted = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID", "SYS_ADMIN"]
    rows = doctor(node, **contained(node, *docker(granted)))
    assert [rows[name]["result"] for name in ["nftables", "sock_diag", "raw_sockets"]] == ["passed"] * 3


def test_doctors_run_beside_each_other_and_a_daemon(placed_node):
    node = placed_node
    node.exec("true")
    doctors = [node.popen("doctor") for _ in range(4)]
    node.exec("true")
    for each in doctors:
        assert each.communicate(timeout=harness.PATIENCE_SECONDS)[0].endswith(b"\nready: jobs can run\n")
    assert [path for path in files(node) if "doctor." in path.name] == []


def test_a_running_daemon_must_be_one_that_takes_our_jobs(node):
    node.exec("true")
    assert doctor(node)["daemon"]["result"] == "passed"
    for place in "volume", "config":
        rows = doctor(node, f"--{place}", node.site.folder(f"other-{place}"))
        assert having(rows, "failed") == ["daemon"] and f"has the {place}" in rows["daemon"]["detail"]


@pytest.mark.parametrize("name", ["workfsd", "workfs-git"])
@pytest.mark.parametrize("mode, detail", [(644, "find the program"), (755, "does not start")])
def test_a_program_that_is_missing_or_broken(node, name, mode, detail):
    rows = doctor_after(node, f': > empty; chmod {mode} empty; mount --bind empty "${{0%/*}}/{name}"')
    assert having(rows, "failed") == ["programs"]
    assert name in rows["programs"]["detail"] and detail in rows["programs"]["detail"]


def test_a_missing_volume_is_not_made(node):
    assert having(doctor(node, "--volume", node.root / "new/volume"), "warning") == ["volume"]
    assert not (node.root / "new").exists()


@pytest.mark.parametrize("script, failed, remedy, untried", [
    ("mount -t tmpfs none /dev; : > /dev/null", "fuse", "--device /dev/fuse", "sandbox"),
    ("mount --bind config0 /proc/sys", "proc", "Unmasked", "sandbox"),
    ("mount -t tmpfs -o ro none volume", "write", "read-write", "flock"),
    ("mount -t tmpfs -o size=512k none volume", "room", "enlarge", "second_mount"),
    ("mount -t tmpfs -o nr_inodes=30 none volume", "room", "enlarge", "second_mount"),
    ("mkdir volume/.workfs; echo 99 > volume/.workfs/format", "format", "upgrade", "write"),
    ("touch volume/.workfs", "format", "repair", "write"),
    ("touch file; export WORKFS_VOLUME=file", "volume", "--volume", "format"),
    ("export WORKFS_CONFIG=missing", "places", "--config", "volume"),
    ("mkdir -m 777 open; export WORKFS_RUNTIME_DIR=open", "runtime", "WORKFS_RUNTIME_DIR", "fuse"),
    ("""echo '{"single_node": 1}' > config0/workfs.json""", "config", "workfs.json", "fuse"),
    ("""echo '{"permissions": {"deny": ["x"]}}' > config0/settings.json""", "policy", "file", "daemon"),
    ("""echo '{"git": 1}' > config0/sources.json""", "policy", "file", "daemon"),
    ("""echo '{"sandbox": {"paths": ["/missing"]}}' > config0/workfs.json""", "sandbox", "", "second_mount"),
])
def test_a_failure_is_named_with_its_remedy(node, script, failed, remedy, untried):
    rows = doctor_after(node, script)
    assert having(rows, "failed") == [failed]
    assert remedy in rows[failed]["remedy"] and rows[untried]["result"] == "not tried"


def test_namespaces_that_are_used_up(node):
    rows = doctor_after(node, "echo 0 > /proc/sys/user/max_user_namespaces", "--map-root-user")
    assert rows["user_namespaces"]["result"] == "failed"
    assert "max_user_namespaces" in rows["user_namespaces"]["remedy"]
    assert {"proc", "sandbox"} <= set(having(rows, "not tried"))


def test_a_full_volume(node):
    rows = doctor_after(node, "mount -t tmpfs -o size=2m none volume; fallocate -l 2m volume/fill")
    assert having(rows, "failed") == ["room", "write"] and "No space left" in rows["write"]["detail"]


def test_what_is_optional_gives_a_warning(node):
    assert doctor(node, preexec_fn=refusing("landlock_create_ruleset"))["landlock"]["result"] == "warning"
    assert doctor_after(node, "mount -t tmpfs none /sys/fs/cgroup")["cgroups"]["result"] == "warning"
    rows = doctor(node, preexec_fn=refusing("io_uring_setup"))
    assert (having(rows, "failed"), having(rows, "warning")) == ([], ["io_uring"])
    node.configure(event_loop="io_uring")
    assert having(doctor(node, preexec_fn=refusing("io_uring_setup")), "failed") == ["io_uring"]


def test_seccomp(node):
    rows = doctor(node, preexec_fn=refusing("move_mount"))
    assert having(rows, "failed") == ["sandbox"] and "seccomp" in rows["sandbox"]["remedy"]
    assert "flock" in having(doctor(node, preexec_fn=refusing("flock")), "failed")


def test_checks_that_are_killed_fail_and_are_tidied_up(node):
    before = files(node)
    rows = doctor(node, preexec_fn=refusing("flock", action=KILL))
    assert having(rows, "failed") == ["fuse"] and rows["write"]["result"] == "not tried"
    assert files(node) == before


def test_an_optional_check_that_is_killed_is_a_warning_and_the_rest_go_on(node):
    rows = doctor(node, preexec_fn=refusing("landlock_create_ruleset", action=KILL))
    assert rows["landlock"]["result"] == "warning" and "died" in rows["landlock"]["detail"]
    assert having(rows, "failed") in (["fuse"], ["sandbox"]) and rows["rename"]["result"] == "passed"


def test_the_table_has_the_remedy(node):
    (node.volume / ".workfs").mkdir()
    (node.volume / ".workfs/format").write_text("99\n")
    lines = node.run("doctor", status=1).stdout.splitlines()
    assert ["format", "failed"] in [line.split()[:2] for line in lines]
    assert lines[-2:] == ["format: upgrade workfs", "not ready"]


@pytest.mark.parametrize("seconds", ["0", "601", "soon", "1e1"])
def test_a_bad_deadline_is_wrong_usage(node, seconds):
    assert "from 0.1 to 600" in node.run("doctor", "--deadline", seconds, status=2).stderr


def test_two_mounts_whose_locks_do_not_exclude(node):
    second = node.site.folder("second")
    with storage.stacked(node, node.volume), storage.stacked(node, second):
        alone, both = doctor(node), doctor(node, "--second-mount", second)
        assert (having(alone, "failed"), having(alone, "warning")) == ([], ["mount_options"])
        assert {"second_flock", "second_record_locks"} <= set(having(both, "failed"))
        assert [both[name]["result"] for name in ["second_mount", "cleanup"]] == ["passed"] * 2
        node.configure(single_node=True)
        assert having(doctor(node), "warning") == []


def test_a_second_mount_that_is_the_first_or_another_volume(node):
    node.run("context", "create", "demo")
    rows = doctor(node, "--second-mount", node.volume)
    assert (having(rows, "failed"), having(rows, "warning")) == ([], ["second_mount"])
    rows = doctor(node, "--second-mount", node.site.folder("other"))
    assert (having(rows, "failed"), having(rows, "not tried")) == (["second_mount"], SECOND[1:])


def test_a_view_as_the_volume(node):
    node.run("context", "create", "demo")
    rows = doctor(node, "--volume", node.mount() / "data", env={"WORKFS_RUNTIME_DIR": str(node.root / "own")})
    assert (having(rows, "failed"), having(rows, "warning")) == ([], [])


@pytest.mark.parametrize("beneath", ["", "sub"])
def test_a_hung_volume_fails_in_time(node, beneath):
    with storage.stacked(node, node.volume) as server:
        server.send_signal(signal.SIGSTOP)
        harness.wait_until(lambda: harness.proc_stat(server.pid)[0] == b"T", "bindfs to stop")
        rows = doctor(node, "--volume", node.volume / beneath, "--deadline", "1")
    failed, = having(rows, "failed")
    assert "no answer within 1 s" in rows[failed]["detail"] and rows["write"]["result"] == "not tried"
    assert list(node.root.glob(".workfs-doctor.*")) == []


def test_only_old_leftovers_are_swept(node):
    old, new, other = (node.volume / f".workfs-doctor.{end}" for end in ["0" * 16, "1" * 16, "notes"])
    for folder in [old, new, other]:
        (folder / "inside").mkdir(parents=True)
    for folder in [old, other]:
        os.utime(folder, (0, 0))
    doctor(node)
    assert sorted(node.volume.iterdir()) == [new, other]


def test_the_daemon_refuses_local_locks_unless_it_is_the_only_node(node):
    """The daemon is shown a mount table in which everything is NFS. tests/storage has a real one."""
    script = ('sed "s/ - .*/ - nfs host:\\/ rw,local_lock=flock/" /proc/self/mountinfo > table;'
              'mount --bind table /proc/$$/mountinfo; exec "$0" serve')
    refused = unshared(node, script)
    said = refused.communicate(timeout=harness.PATIENCE_SECONDS)[1].decode()
    assert refused.returncode == 1 and "local_lock=flock" in said and '"single_node": true' in said
    assert list(node.volume.iterdir()) == []
    node.configure(single_node=True)
    daemon = unshared(node, script)
    assert harness.wait_until(node.pid, "the daemon") == daemon.pid
