"""The package, in a minimal root. The script "run" has put both in WORKFS_PACKAGES, with what they need."""

import configparser
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

WORK = Path(os.environ["WORKFS_PACKAGES"])
CONTAINERFILE = (WORK / "clone/packaging/Containerfile").read_text()
MAIN_JOB = """workfs exec demo -c 'git init -q repos/x && python3 -c "print(6*7)" | tee output/answer'"""
PROFILE = "etc/apparmor.d/workfs"

# A process under chroot can't make a user namespace, hence pivot_root. With no /sys in there, nothing can
# load an AppArmor profile or make a cgroup.
ENTER = """
mount --bind "$0" "$0"; cd "$0"
mount -t proc proc proc
mount -t tmpfs -o mode=755 dev dev
for name in null zero full random urandom tty fuse; do : >dev/$name; mount --bind /dev/$name dev/$name; done
ln -s /proc/self/fd dev/fd
mount --bind -o ro "$WORKFS_PACKAGES" mnt
eval "$1"
pivot_root . .; umount -l .; cd /
shift; exec env -i PATH=/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive "$@"
"""

# Waits for the daemon, and for a job that then goes on running.
START_JOB = """
until workfs status >/dev/null 2>&1; do sleep 0.05; done
job=$(workfs exec demo --detach -c 'touch started; sleep 200')
until [ -e "$WORKFS_VOLUME/demo/started" ]; do sleep 0.05; done
"""


def run(*argv):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def inside(root, script, env=(), mounts=""):
    """Runs script as process 1 of new namespaces, which end with it. Returns all that it printed."""
    return run("unshare", "--mount", "--pid", "--net", "--ipc", "--uts", "--fork", "--kill-child",
               "bash", "-ec", ENTER, root, mounts, *env, "bash", "-ec", f"exec 2>&1; {script}")


def install(root, *folders):
    debs = " ".join(f"/mnt/{folder}/*.deb" for folder in folders)
    inside(root, f"apt-get -y --no-install-recommends -o Dir::Etc::sourcelist=/dev/null install {debs}")


@pytest.fixture(scope="module")
def deb():
    (path,) = (WORK / "deb").iterdir()
    return path


@pytest.fixture(scope="module")
def installed():
    install(WORK / "root", "depends", "deb")
    return WORK / "root"


@pytest.fixture
def root(installed):
    """A copy of the minimal root, with the package and no more than it depends on."""
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        run("cp", "-a", installed, folder)
        yield Path(folder, "root")


def test_the_build_leaves_one_package_and_a_clean_checkout(deb):
    assert re.fullmatch(r"workfs_[\d.]+_\w+\.deb", deb.name)
    assert run("git", "-C", WORK / "clone", "status", "--porcelain", "--ignored") == ""


def test_lintian_finds_nothing(deb):
    assert run("lintian", "--allow-root", "--fail-on", "error,warning", deb) == ""


def test_it_holds_man_pages_and_completions_where_debian_looks(deb):
    names = {line.split()[5] for line in run("dpkg-deb", "--contents", deb).splitlines()}
    assert names >= {f"./usr/share/{name}" for name in [
        "man/man1/workfs.1.gz", "man/man5/workfs.json.5.gz", "man/man5/workfs-settings.json.5.gz",
        "man/man5/workfs-sources.json.5.gz", "bash-completion/completions/workfs",
        "doc/workfs/reference/deployment.md", "doc/workfs/internals/architecture.md",
        "zsh/vendor-completions/_workfs", "fish/vendor_completions.d/workfs.fish"]}


@pytest.mark.parametrize("user", ["root", "someone"])
def test_the_main_job_runs(root, user):
    (root / "job").write_text(f"set -e; {MAIN_JOB}; workfs job list demo --json; workfs stop >/dev/null")
    answer, jobs = inside(root, f"useradd -m someone; runuser -l {user} -c 'bash /job'").split("\n", 1)
    assert answer == "42"
    assert [(job["state"], job["exit_code"], job["stdout"]) for job in json.loads(jobs)] == \
        [("completed", 0, "42\n")]


def test_every_library_is_there_even_those_loaded_on_demand(root):
    assert "not found" not in inside(root, "ldd /usr/libexec/workfs/*")
    names = {name.decode() for program in (root / "usr/libexec/workfs").iterdir()
             for name in re.findall(rb"(?<=\0)(?!libgcc_s|libidn2)lib[\w-]+\.so\.[\d.]+(?=\0)",
                                    program.read_bytes())}
    assert "libcurl.so.4" in names
    inside(root, f"python3 -c 'import ctypes, sys; [*map(ctypes.CDLL, sys.argv[1:])]' {' '.join(names)}")


def test_systemd_accepts_the_unit_and_leaves_it_off(root):
    install(root, "systemd")
    inside(root, "dpkg --purge workfs; dpkg --install /mnt/deb/*.deb")
    assert inside(root, "systemd-analyze verify --man=no workfs.service") == ""
    assert inside(root, "systemctl is-enabled workfs || true") == "disabled\n"
    inside(root, "systemctl enable workfs; dpkg --install /mnt/deb/*.deb; systemctl is-enabled workfs")


def test_an_upgrade_restarts_the_service_only_if_it_runs_and_removal_stops_it(root):
    (root / "run/systemd/system").mkdir(parents=True)
    (root / "usr/bin/systemctl").write_text("#!/bin/sh\n")
    (root / "usr/bin/deb-systemd-invoke").write_text('#!/bin/sh\necho "$*" >>/asked\n')
    asked = inside(root, """chmod +x /usr/bin/systemctl /usr/bin/deb-systemd-invoke
        (dpkg --install /mnt/deb/*.deb; dpkg --purge workfs; dpkg --install /mnt/deb/*.deb) >/dev/null
        cat /asked""")
    assert asked == "try-restart workfs.service\nstop workfs.service\n"


def test_the_units_command_stops_gracefully_and_a_purge_keeps_the_work(root):
    unit = configparser.ConfigParser()
    unit.read(root / "lib/systemd/system/workfs.service")
    service = unit["Service"]
    assert (service["Delegate"], service["KillMode"]) == ("yes", "mixed")
    (root / "etc/workfs/workfs.json").write_text('{"node": "packaged"}')
    job = json.loads(inside(root, f"""{service["ExecStart"]} 2>/log & daemon=$!
        {START_JOB}
        kill $daemon; wait $daemon
        if grep fuse.workfs /proc/mounts; then exit 1; fi
        workfs job show demo $job --json; workfs stop >/dev/null""", service["Environment"].split()))
    assert (job["state"], job["node"]) == ("canceled", "packaged")
    kept = sorted((root / "var/lib/workfs").rglob("*"))
    for action in ["--remove", "--purge"]:
        inside(root, f"dpkg {action} workfs")
        assert sorted((root / "var/lib/workfs").rglob("*")) == kept != []
        assert (root / "etc/workfs/workfs.json").exists()
    assert [*root.glob("usr/**/*workfs*")] == []


def test_the_profile_is_put_in_place_only_for_apparmor_4(root):
    assert not (root / PROFILE).exists()
    install(root, "apparmor")
    if (root / "etc/apparmor.d/abi/4.0").exists():
        inside(root, f"apparmor_parser --skip-kernel-load --skip-cache /{PROFILE}")
    else:
        assert not (root / PROFILE).exists()
        # All that AppArmor 3 can check is the rest of it.
        inside(root, """sed 's/abi.4.0/abi\\/3.0/; /^ *userns,/d' /usr/share/workfs/apparmor/workfs >/rest
            apparmor_parser --skip-kernel-load --skip-cache /rest""")
        (root / "newer/etc/apparmor.d/abi").mkdir(parents=True)
        (root / "newer/etc/apparmor.d/abi/4.0").touch()
        (root / "newer/DEBIAN").mkdir()
        (root / "newer/DEBIAN/control").write_text(
            "Package: newer\nVersion: 4\nArchitecture: all\nMaintainer: none\nDescription: a stand-in\n")
        inside(root, "dpkg-deb --build /newer; dpkg --install /newer.deb")
    assert (root / PROFILE).read_text() == (WORK / "clone/packaging/apparmor/workfs").read_text()
    inside(root, "dpkg --remove workfs")
    assert not (root / PROFILE).exists()


def test_a_profile_that_someone_else_wrote_is_left_alone(root):
    (root / PROFILE).parent.mkdir(exist_ok=True)
    (root / PROFILE).write_text("# mine\n")
    inside(root, "dpkg --install /mnt/deb/*.deb; dpkg --purge workfs")
    assert (root / PROFILE).read_text() == "# mine\n"


def test_the_images_packages_can_be_installed_together():
    planned = set(re.findall(r"^Inst (\S+)", (WORK / "image-plan").read_text(), flags=re.M))
    assert planned >= {"workfs", "git", "python3-venv", "python3-pip", "nodejs", "curl", "jq", "ripgrep"}


def test_the_images_command_serves_as_process_1_on_a_read_only_root(root):
    def instruction(name):
        return re.findall(rf"^{name} (.*)", CONTAINERFILE, flags=re.M)[-1]

    command = " ".join(json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD")))
    inside(root, instruction("RUN"))
    volume = tempfile.mkdtemp(prefix="workfs-", dir="/var/tmp")
    try:
        inside(root, f"""if touch /tmp/file; then exit 1; fi
            (trap 'kill 1' EXIT; {START_JOB}
                workfs job cancel demo $job; workfs doctor; {MAIN_JOB}) &
            exec {command}""", instruction("ENV").split(),
               f"mount --bind {volume} workspace; mount -t tmpfs -o mode=700 run run/workfs; "
               'mount -o remount,bind,ro "$0"')
        assert Path(volume, "demo/output/answer").read_text() == "42\n"
    finally:
        shutil.rmtree(volume)
