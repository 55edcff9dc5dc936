"""Folders nested far past PATH_MAX."""

import os
import shlex
import subprocess

import pytest


def python(code):
    return "python3 -c " + shlex.quote("import errno, os, shutil\n" + code)


def nest(folder, depth):
    """Makes folder/d/d/... as far as it is missing, and returns a descriptor of the last."""
    fd = os.open(folder, os.O_PATH)
    for _ in range(depth):
        if not os.access("d", os.F_OK, dir_fd=fd):
            os.mkdir("d", dir_fd=fd)
        parent, fd = fd, os.open("d", os.O_PATH, dir_fd=fd)
        os.close(parent)
    return fd


@pytest.fixture
def data(node):
    node.run("context", "create", "demo")
    yield node.volume / "demo/data"
    node.stop()
    subprocess.run(["rm", "-rf", node.volume / "demo/data"], check=True)


def test_no_folder_is_made_or_moved_past_the_limit(node, data):
    os.close(nest(data, 9998))
    assert node.exec(python("""
top = os.open("data", os.O_PATH)
os.chdir("data"); os.mkdir("other")
for _ in range(9998): os.chdir("d")
os.mkdir("last"); os.chdir("last"); os.mknod("file")
for call in lambda: os.mkdir("past"), lambda: os.rename("other", "past", src_dir_fd=top):
    try: call()
    except OSError as error: print(errno.errorcode[error.errno])
""")).stdout == "ENAMETOOLONG\n" * 2


@pytest.mark.parametrize("watches", [None, "0"], ids=["watched", "unwatched"])
def test_a_mount_checks_a_deep_path_in_linear_work(node, data, watches):
    depth = 2000
    os.close(nest(data, depth))
    node.env.update({"WORKFS_VIEW_WATCHES": watches} if watches else {})
    fd = nest(node.mount() / "data", depth)
    server, = node.view_servers()
    trace = node.root / "trace"
    tracer = node.spawn(["strace", "-f", "-e", "trace=openat2", "-o", trace, "-p", str(server)])
    assert b"attached" in tracer.stderr.readline()
    try:
        for name in "abc":
            os.mkdir(name, dir_fd=fd)
    finally:
        tracer.terminate()
        tracer.wait()
        os.close(fd)
    # Each mkdir is a lookup and a creation, and either may check the whole path.
    assert 0 < trace.read_text().count("openat2(") < 3 * 2 * depth + 100


@pytest.mark.parametrize("direct", [False, True], ids=["nested", "right-beneath"])
def test_getcwd_works_past_path_max_beneath_tmp_and_clearing_tmp_spares_the_context(make_node, direct):
    node = make_node(parent="/tmp")
    if direct:
        node.volume = node.root.with_name(node.root.name + "-volume")
        node.volume.mkdir()
        node.env["WORKFS_VOLUME"] = str(node.volume)
    name = "n" * 200
    try:
        done = node.exec("echo kept >data/kept; touch /tmp/old; " + python(f"""
top = os.getcwd()
for _ in range(25): os.mkdir("{name}"); os.chdir("{name}")
os.system("find " + top + " /tmp " + top + "/.. >/dev/null")
for _ in range(2): print(os.getcwd() == top + "/{name}" * 25, os.listdir("/tmp"), flush=True)
os.system("/bin/pwd -P | wc -l; ls -A /tmp; rm -rf " + top + "/{name} /tmp 2>/dev/null; ls -A /tmp")
""") + "; cat data/kept")
        assert done.stdout == "True ['old']\n" * 2 + "1\nold\nkept\n", done.stderr
    finally:
        node.stop()
        if direct:
            subprocess.run(["rm", "-rf", "--one-file-system", node.volume], check=True)
