"""Two nodes, each on its own client of the storage."""

import os

import clients
from harness import PATIENCE_SECONDS, is_alive
from jobs import hold, release, start_sleeper
from packkit import age, gc

COUNT = 'n=$(cat n 2>/dev/null || echo 0); echo $((n + 1)) | tee n'
MIB = 1 << 20


def test_jobs_in_turn_see_each_others_files_and_share_history_and_keys(running_nodes, context):
    a, b = running_nodes
    receipts = [(a, b)[i % 2].receipt(COUNT, "--key", str(i), context=context) for i in range(4)]
    assert [(job["stdout"], job["node"]) for job in receipts] == \
        [(f"{i + 1}\n", "ab"[i % 2]) for i in range(4)]
    assert [job["generation"] for job in receipts] == sorted({job["generation"] for job in receipts})
    assert a.receipt(COUNT, "--key", "3", context=context)["id"] == receipts[3]["id"]
    assert a.jobs(context) == b.jobs(context) == receipts


def test_list_wait_and_cancel_reach_the_node_that_runs_the_job(running_nodes, context):
    a, b = running_nodes
    client, sleeper = start_sleeper(a, context=context)
    [job] = b.jobs(context)
    assert (job["state"], job["node"]) == ("working", "a")
    queued = b.detach("echo queued", context=context)
    waiter = b.popen("job", "wait", context, job["id"])
    assert b.json("job", "cancel", context, job["id"])["state"] == "canceled"
    assert not is_alive(sleeper) and (waiter.wait(), client.wait()) == (130, 130)
    assert b.wait(queued, context)["stdout"] == "queued\n"


def test_a_job_and_file_calls_go_to_the_node_that_has_a_live_job(running_nodes, context):
    a, b = running_nodes
    running, data, before = hold(a, context=context), os.urandom(300000), set(b.view_servers())
    b.run("file", "write", context, "f", input=data, text=False)
    assert set(b.view_servers()) <= before
    done = b.exec("cat f -", "--parallel", "--stdin", input=b"!", text=False, context=context)
    assert done.stdout == data + b"!"
    release(running)
    assert [job["node"] for job in b.jobs(context)] == ["a", "a"]


def test_100_increments_under_flock_from_two_clients_give_100(running_nodes, context, mount):
    a, b = running_nodes
    script = """echo ready; read -r _
        for i in {1..50}; do { flock 9; read -r n <n; echo $((n + 1)) 1<>n; } 9<n || exit; done"""
    folder = mount(b)
    (folder / "n").write_text("0\n")
    counters = [a.start(script, "--stdin", context=context, stdin=-1, bufsize=0),
                b.spawn(["bash", "-c", script], cwd=folder, stdin=-1, bufsize=0)]
    assert [counter.stdout.readline() for counter in counters] == [b"ready\n"] * 2
    for counter in counters:
        counter.stdin.write(b"\n")
    assert [counter.communicate(timeout=PATIENCE_SECONDS) for counter in counters] == [(b"", b"")] * 2
    assert a.exec("cat n", context=context).stdout == (folder / "n").read_text() == "100\n"


def test_two_nodes_that_write_at_once_stay_within_one_quota(running_nodes, context, mount):
    a, b = running_nodes
    a.run("context", "set", context, "--quota", "4M")
    folders = [mount(a), mount(b)]
    writers = [node.spawn(["dd", "if=/dev/zero", f"of={folder}/data/{name}", "bs=64K", "count=64"])
               for node, folder, name in zip(running_nodes, folders, "ab")]
    errors = [writer.communicate(timeout=PATIENCE_SECONDS)[1] for writer in writers]
    assert b"Disk quota exceeded" in b"".join(errors)
    sizes = [(folder / "data" / name).stat().st_size for folder, name in zip(folders, "ab")]
    assert 3.5 * MIB <= sum(sizes) <= 4 * MIB
    assert "Disk quota exceeded" in b.exec("head -c 1M /dev/zero >data/c", context=context, status=1).stderr
    a.exec("rm data/*", context=context)
    b.exec("head -c 3M /dev/zero >data/c", context=context)


def test_delete_is_refused_while_the_other_node_has_the_context_mounted(running_nodes, context, mount):
    a, b = running_nodes
    folder = mount(b)
    (folder / "kept").write_text("kept")
    assert "in use" in a.run("context", "delete", context, status=1).stderr
    assert (folder / "kept").read_text() == "kept"
    b.run("unmount", folder.parent)
    a.run("context", "delete", context)
    assert "does not exist" in b.run("context", "show", context, status=1).stderr


def test_a_context_that_both_nodes_have_used_is_deleted_whole_and_starts_anew(running_nodes, context):
    a, b = running_nodes
    for node, deleter in [(a, a), (a, b)]:
        assert node.exec(COUNT, "--key", "k", context=context).stdout == "1\n"
        assert len(b.jobs(context)) == 1
        deleter.run("context", "delete", context)
        assert context not in os.listdir(deleter.volume)
        assert os.listdir(deleter.volume / ".workfs/trash") == []
    assert b.exec(COUNT, "--key", "k", context=context).stdout == "1\n"


def test_exclusive_sharing_drops_a_nodes_caches_after_the_other_has_had_the_context():
    look = "cat same gone new sub/new 2>/dev/null; echo sub/*"
    with clients.two_nodes(sharing="exclusive") as (a, b):
        a.exec("echo old >same; touch -d @1000 same; echo gone >gone; mkdir sub")
        for _ in range(2):
            assert a.exec(look).stdout == "old\ngone\nsub/*\n"
        b.exec("echo NEW 1<>same; touch -d @1000 same; rm gone; echo 1 >new; echo 2 >sub/new")
        assert a.exec(look).stdout == "NEW\n1\n2\nsub/new\n"


def test_one_node_packs_and_the_other_unpacks_and_exports(running_nodes, context):
    a, b = running_nodes
    first = a.receipt("cd data; echo work >a; ln a b; truncate -s 3M holes; mkdir -m 500 shut",
                      "--key", "k", context=context)
    show = "cat data/b; stat -c '%n %h %a %y' data/*"
    before = b.exec(show, context=context).stdout
    age(a, context)
    assert gc(a)[context] == "expired"
    assert b.json("context", "show", context)["packed"]
    assert b.exec(show, context=context).stdout == before
    archive = a.run("context", "export", context, "-", text=False).stdout
    b.run("context", "import", "copy", "-", input=archive)
    assert a.exec(show, context="copy").stdout == before
    assert a.jobs("copy")[0]["id"] == first["id"]


def test_both_nodes_fork_one_template_at_once(running_nodes, context):
    a, b = running_nodes
    # The two nodes have the volume at different paths.
    a.exec(f"cd data; echo work >a; ln a b; ln -s ../../{context}/data/a link; truncate -s 3M holes",
           context=context)
    clients = [node.popen("context", "fork", context, f"{context}-{name}")
               for node, name in [(a, "a"), (b, "b")]]
    for client in clients:
        assert client.wait() == 0, client.stderr.read()
    for node, name in [(b, "a"), (a, "b")]:
        assert node.exec(f"echo {name} >>data/link; cat data/b; stat -c %s data/holes",
                         context=f"{context}-{name}").stdout == f"work\n{name}\n{3 << 20}\n"
    assert b.exec("cat data/a", context=context).stdout == "work\n"


def test_a_job_sees_free_space(running_nodes, context):
    assert int(running_nodes[0].exec("stat -f -c %a .", context=context).stdout) > 0
