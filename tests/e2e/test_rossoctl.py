"""The route of Rossoctl's file browser."""

from datetime import datetime
from urllib.parse import quote

import httpkit


def browse(web, path=None, context="demo", **options):
    query = "" if path is None else f"?path={quote(path)}"
    return web.request("GET", f"/api/v1/sandbox/team1/files/agent/{context}{query}", **options)


def test_a_browser_walks_from_the_root_to_a_file(node):
    web = httpkit.serve(node)
    node.exec("cd output; echo héllo > 'a b.txt'; chmod 640 a*; mkdir -m 750 sub;"
              "ln -s 'a b.txt' link; echo t >/tmp/t")
    root = browse(web).json
    assert root == browse(web, "/").json and root["path"] == str(node.volume / "demo")
    folder = browse(web, next(entry["path"] for entry in root["entries"] if entry["name"] == "output")).json
    assert folder == browse(web, "/output").json == browse(web, "output").json
    assert [(entry["name"], entry["type"], entry["permissions"]) for entry in folder["entries"]] == [
        ("a b.txt", "file", "-rw-r-----"), ("link", "file", "lrwxrwxrwx"), ("sub", "directory", "drwxr-x---")]
    entry = folder["entries"][0]
    assert datetime.fromisoformat(entry["modified"]).tzinfo
    assert browse(web, entry["path"], token=web.token(role="viewer")).json == {
        "path": str(node.volume / "demo/output/a b.txt"), "content": "héllo\n", "size": 7,
        "modified": entry["modified"], "type": "file", "encoding": "utf-8"}
    assert browse(web, "/tmp/t").json["content"] == "t\n"


def test_a_long_folder_is_listed_whole(node):
    web = httpkit.serve(node)
    node.run("context", "create", "demo")
    for number in range(2100):
        (node.volume / f"demo/data/{number}").touch()
    assert len({entry["name"] for entry in browse(web, "data").json["entries"]}) == 2100


def test_errors_have_a_detail(node):
    web = httpkit.serve(node)
    node.exec("echo secret > note", context="other")
    node.exec("truncate -s 1048576 fits; truncate -s 1048577 big")
    assert len(browse(web, "fits").json["content"]) == 1 << 20
    for status, reply in [
        (413, browse(web, "big")),
        (404, browse(web, "none")),
        (404, browse(web, "big/none")),
        (404, browse(web, "/", context="never")),
        (400, browse(web, "../other/note")),
        (400, browse(web, str(node.volume / "other/note"))),
        (401, browse(web, "fits", token="wrong")),
        (403, browse(web, "fits", token=web.token(context="other"))),
    ]:
        assert (reply.status, list(reply.json)) == (status, ["detail"]), reply.json
