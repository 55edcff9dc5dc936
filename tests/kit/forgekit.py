"""A private git host on loopback, with LFS, and a repository like those that teams have."""

import base64
import hashlib
import json
import re
import subprocess

from gitkit import commit, git, run

USER, PASSWORD = "bot", "f0rge-p4ssw0rd"
LFS_ROUTE = re.compile(r"/(.+\.git)/info/lfs/(.+)")
LFS_TYPE = {"Content-Type": "application/vnd.git-lfs+json"}
FILE_PROTOCOL = ("-c", "protocol.file.allow=always")

# What make_project's main branch holds, once LFS files and submodules are checked out.
PROJECT_FILES = {"README": "app\n", "src/main.c": "int main;\n", "assets/model.bin": "weights\n",
                 "vendor/lib/lib.c": "lib\n", "vendor/lib/table.bin": "table\n",
                 "vendor/lib/deep/deep.c": "deep\n"}


def lfs_path(git_dir, content=None, oid=None):
    """Where a git folder keeps the LFS object with that text, or that hash."""
    oid = oid or hashlib.sha256(content.encode()).hexdigest()
    return git_dir / "lfs/objects" / oid[:2] / oid[2:4] / oid


def answer_lfs(request, repository, rest):
    def describe(item, operation):
        is_here = lfs_path(repository, oid=item["oid"]).exists()
        if operation == "download" and not is_here:
            return {**item, "error": {"code": 404, "message": "Object does not exist"}}
        if operation == "upload" and is_here:
            return item
        href = request.server.url + request.route.removesuffix("batch") + item["oid"]
        return {**item, "actions": {operation: {"href": href}}}

    if rest == "objects/batch":
        batch = json.loads(request.body)
        return request.reply({"objects": [describe(item, batch["operation"]) for item in batch["objects"]]},
                             headers=LFS_TYPE)
    if not re.fullmatch("objects/[0-9a-f]{64}", rest):
        return request.reply({"message": "Not found"}, 404, LFS_TYPE)
    path = lfs_path(repository, oid=rest[-64:])
    if request.command == "GET":
        return request.reply(path.read_bytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(request.body)
    request.reply()


def serve_forge(node, net, name="git.test", tls=True):
    """Serves the repositories beneath server.root, by git http-backend and LFS's batch API.

    A request needs an Authorization header that is in server.accepted: at first, USER's and PASSWORD's.
    """
    def answer(request):
        if request.headers["Authorization"] not in server.accepted:
            return request.reply(status=401, headers={"WWW-Authenticate": 'Basic realm="forge"'})
        if lfs := LFS_ROUTE.fullmatch(request.route):
            return answer_lfs(request, server.root / lfs[1], lfs[2])
        cgi = {"GIT_PROJECT_ROOT": str(server.root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": USER,
               "REQUEST_METHOD": request.command, "PATH_INFO": request.route,
               "QUERY_STRING": request.path.partition("?")[2],
               "CONTENT_TYPE": request.headers.get("Content-Type", ""),
               "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
               "GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}
        backend = node.spawn(["git", "http-backend"], env=cgi, stdin=subprocess.PIPE)
        head, _, body = backend.communicate(request.body)[0].partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        request.reply(body, int(headers.pop("Status", "200")[:3]), headers)

    server = net.serve(answer, name, tls)
    server.root = node.site.folder(f"forge-{server.port}")
    server.accepted = ["Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()]
    return server


def give_forge_credential(node, net, forge, **keys):
    """Names the password in workfs.json as the credential "forge", for team/, and trusts the forge's CA."""
    secret, ca = node.site.folder("forge-secret") / "password", node.config / "forge-ca.pem"
    secret.write_text(PASSWORD + "\n")
    ca.write_bytes(net.ca.read_bytes())
    credential = {"file": str(secret), "endpoints": [f"{forge.url}/team"],
                  **({} if "header" in keys else {"basic_user": USER}), **keys}
    node.configure(credentials={"forge": credential},
                   network={**node.settings.get("network", {}), "ca_file": str(ca)})


def upload(node, forge, folder):
    """Makes team/NAME.git on the forge match the branches, tags and LFS objects of the folder NAME."""
    run(node, folder, "sh", "-ec", """[ -d "$1" ] || git init -q --bare -b main --template= "$1"
        git -C "$1" config uploadpack.allowFilter true
        git -C "$1" fetch -q "$PWD" '+refs/heads/*:refs/heads/*' '+refs/tags/*:refs/tags/*'
        [ ! -d .git/lfs/objects ] || { mkdir -p "$1/lfs" && cp -rn .git/lfs/objects "$1/lfs"; }""",
        "sh", forge.root / "team" / f"{folder.name}.git")


def make_project(node, forge=None):
    """Returns root/project/app, which has PROJECT_FILES: *.bin in LFS, and submodules with relative URLs.

    It uses husky, as after npm install: .husky/pre-commit makes the ignored file hook-ran. The submodules'
    own repositories are beside it. With a forge, all three are there too, as team/{app,lib,deep}.git.
    """
    top = node.site.folder("project")
    lfs = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}
    husky = {".husky/pre-commit": "#!/bin/sh\ntouch hook-ran\n", ".gitignore": "hook-ran\n",
             "package.json": '{"scripts": {"prepare": "git config core.hooksPath .husky"}}\n'}
    own = {name: text for name, text in PROJECT_FILES.items() if not name.startswith("vendor/")}
    for name, files, inner, path in [
        ("deep", {"deep.c": "deep\n"}, None, None),
        ("lib", {**lfs, "lib.c": "lib\n", "table.bin": "table\n"}, "deep", "deep"),
        ("app", {**lfs, **husky, **own}, "lib", "vendor/lib"),
    ]:
        folder = top / name
        git(node, top, "init", "-q", "-b", "main", name)
        (top / f"{name}.git").symlink_to(name)
        if inner:
            git(node, folder, "lfs", "install", "--local")
            git(node, folder, *FILE_PROTOCOL, "submodule", "-q", "add", f"../{inner}.git", path)
        commit(node, folder, files, name)
    run(node, folder, "sh", "-ec", """chmod +x .husky/pre-commit && git commit -qa --amend --no-edit
        git -c protocol.file.allow=always submodule -q update --init --recursive
        git config core.hooksPath .husky
        cd vendor/lib && git lfs install --local && git lfs pull""")
    for name in ("deep", "lib", "app") if forge else ():
        upload(node, forge, top / name)
    return folder
