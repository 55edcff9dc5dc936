"""Two nodes, each on its own client of the storage."""

COUNT = 'n=$(cat n 2>/dev/null || echo 0); echo $((n + 1)) | tee n'


def test_jobs_in_turn_see_each_others_files_and_share_history_and_keys(running_nodes):
    a, b = running_nodes
    receipts = [(a, b)[i % 2].receipt(COUNT, "--key", str(i), context="turns") for i in range(4)]
    assert [(job["stdout"], job["node"]) for job in receipts] == \
        [(f"{i + 1}\n", "ab"[i % 2]) for i in range(4)]
    assert [job["generation"] for job in receipts] == sorted({job["generation"] for job in receipts})
    assert a.receipt(COUNT, "--key", "3", context="turns")["id"] == receipts[3]["id"]
    assert a.jobs("turns") == b.jobs("turns") == receipts
