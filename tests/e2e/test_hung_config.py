"""A config folder that hangs holds up only what must read it."""

import contextlib
import json
import signal

import httpkit
import isolation
from harness import wait_until
from jobs import hold, release


@contextlib.contextmanager
def stoppable_config(node):
    """Gives the process that serves the config folder. The kernel caches nothing of it."""
    process = node.spawn(["bindfs", "-f", "-o", "attr_timeout=0,entry_timeout=0", node.site.folder("stacked"),
                          node.config])
    wait_until(node.config.is_mount, "bindfs to mount")
    try:
        yield process
    finally:
        process.send_signal(signal.SIGCONT)
        node.stop()
        isolation.unmount(node.config)
        process.kill()


def test_cancel_health_and_stop_answer(node):
    # The search for leaks at the daemon's exit would wait for the thread that hangs.
    node.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    with stoppable_config(node) as folder:
        (node.config / "secret").write_text("s3cret")
        node.configure(credentials={"key": {"file": str(node.config / "secret"), "variable": "KEY",
                                            "endpoints": ["example.org"]}})
        web = httpkit.serve(node)
        running, ending = hold(node), hold(node, context="other")
        queued = node.detach("true")
        submit = f"POST /v1/contexts/demo/jobs HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {web.admin}\r\n"
        folder.send_signal(signal.SIGSTOP)
        with web.socket() as waiting:
            waiting.sendall(f'{submit}Content-Length: 19\r\n\r\n{{"command": "true"}}'.encode())
            release(ending)
            assert "the config folder does not answer" in node.json("status")["policy_error"]
            assert web.request("GET", "/healthz", token=None).status == 200
            for job in node.jobs()[0]["id"], queued:
                assert node.json("job", "cancel", "demo", job, timeout=5)["state"] == "canceled"
            assert running.wait() != 0 and len(node.jobs()) == 2
            node.run("stop", timeout=8)
            assert b"the daemon was stopped" in waiting.recv(4096)
        assert web.process.wait(5) == 0


def test_a_job_waits_for_the_folder_and_is_judged_by_the_edit(node):
    with stoppable_config(node) as folder:
        web = httpkit.serve(node)
        connection, token = web.connect(), web.admin
        folder.send_signal(signal.SIGSTOP)
        (node.root / "stacked/settings.json").write_text('{"permissions": {"deny": ["shell(true)"]}}')
        connection.request("POST", "/v1/contexts/demo/jobs", '{"command": "true"}',
                           {"Authorization": f"Bearer {token}"})
        assert node.json("status")["policy_error"]
        folder.send_signal(signal.SIGCONT)
        with contextlib.closing(connection):
            assert json.load(connection.getresponse())["state"] == "rejected"
