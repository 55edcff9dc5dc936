"""Fixtures for the end-to-end tests. WORKFS_PROGRAMS names the built programs' folder (build/tools).

Each fixture gives a harness.Node on an empty volume. Afterwards its daemons are stopped, and the test fails
if a process or a mount is left or a sanitizer has reported anything.
"""

import contextlib
import os
import pwd
import tempfile

import pytest

pytest.register_assert_rewrite("harness")

import gitkit  # noqa: E402
import harness  # noqa: E402
import isolation  # noqa: E402
import netkit  # noqa: E402
import slowkit  # noqa: E402
import view_server  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def private_namespaces():
    assert isolation.is_entered(), "tests/conftest.py has not run: start pytest at the top of the checkout"


@pytest.fixture(scope="session", autouse=True)
def memory_folder(private_namespaces):
    with tempfile.TemporaryDirectory(prefix="workfs-memory-", dir="/var/tmp") as folder:
        isolation.mount("tmpfs", folder, "tmpfs")
        harness.Site.memory = folder
        yield
        isolation.unmount(folder)


def fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI: {report.longrepr}"
        vars(report).pop("wasxfail", None)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_skip_in_ci((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report():
    fail_skip_in_ci((yield).get_result())


@pytest.fixture
def make_node():
    """make_node(parent=, programs=, user=) gives a node on a volume of its own."""
    sites = []

    def make(**options):
        sites.append(harness.Site(**options))
        return harness.Node(sites[-1])

    yield make
    if problems := [problem for site in sites for problem in site.close()]:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.fixture
def node(make_node):
    """Runs as whoever runs the tests, with the default settings, beneath /var/tmp.

    With WORKFS_TEST_VOLUME=slow, it is a slow_node.
    """
    kind = os.environ.get("WORKFS_TEST_VOLUME", "disk")
    assert kind in ("disk", "slow"), f"WORKFS_TEST_VOLUME is {kind}, but must be disk or slow"
    return slowkit.attach(make_node()) if kind == "slow" else make_node()


@pytest.fixture
def slow_node(node):
    """node, on a model of a network volume. node.slow is its slowkit.SlowVolume."""
    return node if hasattr(node, "slow") else slowkit.attach(node)


@pytest.fixture
def stacked_node(make_node):
    """On a mount of another node's context: storage that is not local, and yet lacks nothing that a disk has.

    node.disk is the folder beneath.
    """
    lower = make_node()
    lower.configure(history=False)
    lower.run("context", "create", "lower")
    upper = harness.Node(lower.site, lower.mount(context="lower") / "data", single_node=True)
    upper.disk = lower.volume / "lower/data"
    yield upper
    upper.stop()


@pytest.fixture(params=["io_uring", "epoll"])
def loop_node(request, node):
    """Once on each event loop."""
    node.configure(event_loop=request.param)
    return node


@pytest.fixture(params=["/tmp", "/var/tmp"], ids=["beneath-tmp", "elsewhere"])
def placed_node(request, make_node):
    """Once with the volume beneath /tmp, where jobs have their scratch folder, and once elsewhere."""
    return make_node(parent=request.param)


@pytest.fixture
def other(node):
    """A node named "second" on the same volume. node is then named "first"."""
    node.configure(node="first")
    second = node.second()
    second.configure(node="second")
    return second


@pytest.fixture
def base(node):
    return gitkit.add_base(node)


@pytest.fixture
def tree(node, base):
    return gitkit.add_worktree(node)


@pytest.fixture
def launch(node):
    """Gives view servers, with no daemon, that have not been started."""
    servers = []

    def make(on=node, **options):
        servers.append(view_server.ViewServer(on, f"view{len(servers)}", **options))
        return servers[-1]

    yield make
    for server in reversed(servers):
        server.close()


@pytest.fixture
def view(launch):
    return launch().start()


@pytest.fixture
def net(node):
    """A netkit.Net: names, a CA and servers of the test's own."""
    with contextlib.ExitStack() as stack:
        yield netkit.Net(node.site.folder("net"), stack)


@pytest.fixture(scope="session")
def installed():
    """The bin folder of a copy made by meson install, away from the checkout."""
    with tempfile.TemporaryDirectory(prefix="workfs-install-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        yield harness.install(folder)


@pytest.fixture
def user_node(make_node, installed):
    """Runs the installed copy as an ordinary user. Not as nobody, whose id is also that of the unmapped."""
    return make_node(programs=installed, user=pwd.getpwnam("daemon") if os.geteuid() == 0 else None)
