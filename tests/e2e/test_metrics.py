"""workfs metrics and /metrics."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from harness import SOURCE, descendants, is_alive, proc_read, wait_until

WRITES = 'workfs_view_operations_total{operation="write"}'


def parse(text):
    return {name: float(value) for name, value in re.findall(r"^([^#\n][^\n]*) (\S+)$", text, re.MULTILINE)}


def scrape(node):
    return parse(node.run("metrics").stdout)


def check_with_promtool(text):
    script = 'source tools/setup.sh && printf %s "$PROMTOOL"'
    unpacked = subprocess.check_output(["bash", "-c", script], cwd=SOURCE, text=True)
    promtool = shutil.which(unpacked) or shutil.which("promtool")
    if not promtool:
        pytest.skip(f"{unpacked} is missing: tools/test takes it from Debian's package")
    done = subprocess.run([promtool, "check", "metrics"], input=text.encode(), capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


def adopt(node, name, text):
    (node.volume / name).mkdir()
    (node.volume / name / ".context.json").write_text(text)


def test_the_rossoctl_series_take_no_lease_and_escape_their_labels(node):
    node.configure(agent="coder", namespace="team1")
    node.exec("head -c 8192 /dev/zero > data/file")
    node.stop()
    adopt(node, "odd", json.dumps({"agent": 'a"b\\c\nd', "namespace": "x" + "é" * 200, "disk_usage_bytes": 7,
                                   "last_accessed_at": "2026-02-14T10:00:00Z"}))
    adopt(node, "vague", '{"agent": 1, "disk_usage_bytes": "many", "last_accessed_at": "soon"}')
    adopt(node, "broken", "{")
    text = node.run("metrics").stdout
    series = parse(text)
    ours = 'agent="coder",namespace="team1"'
    odd = 'context_id="odd",agent="a\\"b\\\\c\\nd",namespace="x' + "é" * 127 + '"'
    usage = node.json("context", "show", "demo")["disk_usage_bytes"]
    assert series[f'rossoctl_context_workspace_bytes{{context_id="demo",{ours}}}'] == usage >= 8192
    assert series[f"rossoctl_context_workspace_bytes{{{odd}}}"] == 7
    assert series[f"rossoctl_context_last_accessed_timestamp{{{odd}}}"] == 1771063200
    capacity = series[f"rossoctl_workspace_pvc_capacity_bytes{{{ours}}}"]
    assert 0 < series[f"rossoctl_workspace_pvc_usage_bytes{{{ours}}}"] <= capacity
    assert capacity == shutil.disk_usage(node.volume).total
    assert "vague" not in text and "broken" not in text
    assert scrape(node)["workfs_leases_taken_total"] == 0
    assert os.listdir(node.volume / ".workfs/contexts") == ["demo"]
    check_with_promtool(text)


@pytest.mark.threads
def test_jobs_are_counted_once_in_each_state(node):
    (node.config / "settings.json").write_text(json.dumps(
        {"permissions": {"allow": ["shell(sleep:*)"], "deny": ["shell(curl:*)"]}}))
    for _ in range(2):
        node.exec("sleep 0.1", "--key", "once")
    node.exec("sleep 600", "--timeout", "0.1", status=124)
    node.exec("curl", status=126)
    node.run("job", "reject", "demo", node.receipt("seq 1", status=126)["id"])
    running, queued = node.detach("sleep 600"), node.detach("sleep 600")
    wait_until(lambda: node.show(running)["state"] == "working", "the job to start")
    series = scrape(node)
    assert [series[f'workfs_jobs{{state="{state}"}}'] for state in ("submitted", "working")] == [1, 1]
    assert series["workfs_leases"] == 1
    for job in (queued, running):
        node.run("job", "cancel", "demo", job)
        node.wait(job)
    series = scrape(node)
    expected = dict(submitted=4, input_required=1, working=3, completed=1, timed_out=1, canceled=2,
                    rejected=2, failed=0)
    assert {state: series[f'workfs_jobs_total{{state="{state}"}}'] for state in expected} == expected
    assert series["workfs_job_queue_seconds_count"] == series['workfs_job_run_seconds_bucket{le="+Inf"}'] == 3
    assert series['workfs_job_run_seconds_bucket{le="0.05"}'] <= 1
    assert series["workfs_job_run_seconds_sum"] >= 0.15
    node.run("context", "delete", "demo")
    assert scrape(node)["workfs_leases"] == 0


def test_a_view_s_counts_outlast_it(node):
    node.run("context", "create", "demo", "--quota", "1M")
    folder = node.mount()
    for i in range(5):
        (folder / f"file{i}").write_text("x")
    assert scrape(node)[WRITES] == 5
    (folder / "last").write_text("x")
    (view,) = (pid for pid in descendants(node.pid()) if proc_read(pid, "comm") == b"workfs-view\n")
    os.kill(view, signal.SIGKILL)
    wait_until(lambda: not is_alive(view), "the view to die")
    series = scrape(node)
    assert (series[WRITES], series['workfs_quota_refusals_total{limit="quota"}']) == (6, 0)
    node.exec("head -c 2M /dev/zero > big", status=1)
    series = scrape(node)
    assert series[WRITES] > 6 and series['workfs_quota_refusals_total{limit="quota"}'] >= 1
