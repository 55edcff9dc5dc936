"""What the benchmarks share: a node on a temporary volume, a generated repository, and timing in turns."""

import contextlib
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

FILES_PER_FOLDER = 20


@dataclass
class Node:
    workfs: str
    folder: Path  # holds the others, and is the benchmark's to use
    volume: Path
    view: Path  # empty, to mount on
    environment: dict[str, str]  # names this node, even after a later one has taken over os.environ

    def run(self, *args: str | Path) -> str:
        return subprocess.check_output([self.workfs, *args], env=self.environment, text=True)


def fail(message: str) -> NoReturn:
    sys.exit(f"{Path(sys.argv[0]).name}: {message}")


def enter_mount_namespace() -> None:
    """Starts the script again in a mount namespace of its own, unless it is there already."""
    if os.geteuid() != 0:
        fail("it mounts in a namespace of its own, so run it as root")
    if not os.environ.get("WORKFS_BENCH_UNSHARED"):
        os.execvpe("unshare", ["unshare", "--mount", sys.executable, *sys.argv],
                   {**os.environ, "WORKFS_BENCH_UNSHARED": "1"})


@contextlib.contextmanager
def temporary_node(volume: Path | None = None) -> Iterator[Node]:
    """Points the environment at that volume or a new one. Afterwards it stops the daemon and cleans up."""
    programs = Path(os.environ.get("WORKFS_PROGRAMS", Path(__file__).resolve().parents[1] / "build/tools"))
    workfs = str(shutil.which(programs.resolve() / "workfs") or fail(f"no workfs in {programs}"))
    with tempfile.TemporaryDirectory(prefix="workfs-bench-", dir="/var/tmp") as folder:
        volume, view, config = volume or Path(folder, "volume"), Path(folder, "view"), Path(folder, "config")
        for path in [volume, view, config]:
            path.mkdir(exist_ok=True)
        os.environ.update(WORKFS_VOLUME=str(volume), WORKFS_CONFIG=str(config),
                          WORKFS_RUNTIME_DIR=f"{folder}/run")
        node = Node(workfs, Path(folder), volume, view, dict(os.environ))
        try:
            yield node
        finally:
            subprocess.run([workfs, "stop"], stdout=subprocess.DEVNULL, env=node.environment)


def bubblewrap_command(node: Node) -> list[str]:
    """`bash -c true` in a job's kinds of namespace, with /usr, /etc and one folder of the disk."""
    bwrap = shutil.which("bwrap") or fail("no bwrap (install the bubblewrap package)")
    command = [bwrap, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-net", "--unshare-uts",
               "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--clearenv",
               "--setenv", "PATH", "/usr/bin:/bin"]
    for link in filter(Path.is_symlink, [Path("/bin"), Path("/sbin"), *Path("/").glob("lib*")]):
        command += ["--symlink", os.readlink(link), str(link)]
    return command + ["--ro-bind", "/usr", "/usr", "--ro-bind", "/etc", "/etc", "--proc", "/proc", "--dev",
                      "/dev", "--bind", str(node.view), "/work", "--chdir", "/work", "bash", "-c", "true"]


def run(*command: object, stdin: bytes = b"") -> str:
    return subprocess.check_output([str(word) for word in command], input=stdin).decode().strip()


def history(files: int, commits: int) -> Iterator[str]:
    """For git fast-import: a commit that adds files of about 4 KB, then others that each rewrite one."""
    dice = random.Random(0)
    words = [dice.randbytes(3).hex() for _ in range(500)]
    for commit in range(commits):
        yield f"commit refs/heads/main\ncommitter a <a@example.org> {1_700_000_000 + commit} +0000\ndata 0\n"
        for number in [commit % files] if commit else range(files):
            text = " ".join(dice.choices(words, k=dice.randrange(100, 1100)))
            folder = number // FILES_PER_FOLDER
            yield f"M 100644 inline d{folder // 16}/d{folder}/f{number}.txt\ndata {len(text)}\n{text}\n"


def add_base(node: Node, name: str, files: int, commits: int) -> None:
    origin = node.folder / name
    run("git", "init", "-q", "--bare", "-b", "main", origin)
    run("git", "-C", origin, "fast-import", "--quiet", stdin="".join(history(files, commits)).encode())
    run(node.workfs, "repo", "add", name, origin)


def time_ms(command: list[str], output: str = os.devnull,
            environment: Mapping[str, str] = os.environ) -> float:
    """Runs a command that must succeed, with its standard output in that file."""
    actions = [(os.POSIX_SPAWN_OPEN, 1, output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(command[0], command, environment, file_actions=actions), 0)
    if status != 0:
        fail(f"{command[0]} exited with {os.waitstatus_to_exitcode(status)}")
    return (time.perf_counter() - start) * 1000


def take_turns(trials: Mapping[str, Callable[[], float]], rounds: int, warm_up: int,
               pause_ms: float) -> dict[str, float]:
    """Each trial returns milliseconds. Prints and returns their medians."""
    times: dict[str, list[float]] = {name: [] for name in trials}
    for turn in range(warm_up + rounds):
        for name in sorted(trials, reverse=turn % 2 == 1):
            time.sleep(pause_ms / 1000)
            times[name].append(trials[name]())
    medians, width = {}, max(map(len, trials))
    for name, all_times in times.items():
        low, medians[name], high = statistics.quantiles(all_times[warm_up:], n=4)
        print(f"{name:<{width}}  median {medians[name]:6.2f} ms  (quartiles {low:.2f} and {high:.2f})")
    return medians
