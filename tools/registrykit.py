"""A package registry on loopback, with a real set of packages for npm and another for pip.

The first use fetches them with this machine's own npm and apt-get, as those are configured, and keeps them.
The wheels are made from Debian's packages, so that no Python index is needed.
"""

import contextlib
import email
import functools
import hashlib
import http.server
import json
import os
import re
import subprocess
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path

NPM_PROJECT = json.dumps({"name": "app", "dependencies": {"eslint": "9.17.0", "express": "4.21.2",
                                                          "typescript": "5.7.2"}})
# Flask, pytest, Requests and Rich, with what they need. Debian calls each python3-NAME.
DEBIAN_NAMES = ("flask werkzeug jinja2 markupsafe click itsdangerous pytest pluggy iniconfig packaging attr "
                "requests urllib3 six idna certifi charset-normalizer rich pygments markdown-it mdurl")
# In a job, 127.0.0.1 is the job itself. Any other address goes to the proxy.
ADDRESS = "127.0.0.2"
STORE = Path("/var/cache/workfs-tests", "registry-" + hashlib.sha256(
    f"{NPM_PROJECT}{DEBIAN_NAMES}".encode()).hexdigest()[:12])


def fetch_npm(folder: Path) -> None:
    """Leaves the tarballs, and a lock file in which @REGISTRY@ stands for the registry's URL."""
    folder.mkdir()
    (folder / "package.json").write_text(NPM_PROJECT)
    subprocess.run(["npm", "install", "--package-lock-only", "--ignore-scripts", "--no-audit", "--no-fund",
                    "--loglevel", "error"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    lock = json.loads((folder / "package-lock.json").read_text())
    wanted = [(f"{path.rpartition('node_modules/')[2]}@{package['version']}", package)
              for path, package in lock["packages"].items() if path]
    packed = subprocess.check_output(["npm", "pack", "--json", "--ignore-scripts", *dict(wanted)], cwd=folder)
    files = {each["id"]: each["filename"] for each in json.loads(packed)}
    for name, package in wanted:
        package["resolved"] = f"@REGISTRY@/npm/{files[name]}"
    (folder / "package-lock.json").write_text(json.dumps(lock))


def make_wheel(site: Path, index: Path) -> None:
    """site holds one installed project. A folder of wheels for each project, when listed, is an index."""
    info = next(site.glob("*-info"))
    metadata = next(filter(Path.is_file, [info / "METADATA", info / "PKG-INFO", info])).read_text()
    fields = email.message_from_string(metadata)
    project = re.sub(r"[-_.]+", "-", fields["Name"]).lower()
    stem = f"{project.replace('-', '_')}-{fields['Version']}"
    (index / project).mkdir(parents=True)
    with zipfile.ZipFile(index / project / f"{stem}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for path in sorted(site.rglob("*")):
            if path.is_file() and not path.is_relative_to(info):
                wheel.writestr(str(path.relative_to(site)), path.read_bytes())
        for name, text in {"METADATA": metadata, "RECORD": "",
                           "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"}.items():
            wheel.writestr(f"{stem}.dist-info/{name}", text)


def fetch_pip(index: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download",
                        *(f"python3-{name}" for name in DEBIAN_NAMES.split())], cwd=folder, check=True)
        for package in list(Path(folder).iterdir()):
            subprocess.run(["dpkg", "-x", package, package.with_suffix("")], check=True)
            make_wheel(package.with_suffix("") / "usr/lib/python3/dist-packages", index)


def fill() -> None:
    """The folder appears whole or not at all."""
    STORE.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=STORE.parent) as staging:
        Path(staging, "new").mkdir()
        fetch_npm(Path(staging, "new/npm"))
        fetch_pip(Path(staging, "new/pip"))
        Path(staging, "new").rename(STORE)


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def end_headers(self) -> None:
        """Without this, pip would keep nothing in its cache."""
        self.send_header("Cache-Control", "max-age=600")
        super().end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def serving() -> Iterator[str]:
    """Gives the URL. npm's tarballs are beneath /npm, and pip's index is /pip/."""
    if not STORE.is_dir():
        fill()
    with Server((ADDRESS, 0), functools.partial(Handler, directory=str(STORE))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{ADDRESS}:{server.server_port}"
        finally:
            server.shutdown()


def project_files(url: str) -> dict[str, str]:
    """The names and texts of the files that `npm ci` and `pip install --no-deps -r` need."""
    files = {name: (STORE / "npm" / name).read_text().replace("@REGISTRY@", url)
             for name in ["package.json", "package-lock.json"]}
    return files | {"requirements.txt": "\n".join(sorted(os.listdir(STORE / "pip")))}
