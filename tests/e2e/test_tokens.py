"""workfs token, and who may use the socket."""

import hashlib
import json
import os
import pwd
import re
import sys
from datetime import datetime

import pytest
from harness import wait_until


def stored(node):
    return {path: path.read_text() for path in (node.volume / ".workfs/tokens").glob("*.json")}


def life_seconds(token):
    created, expires = (datetime.fromisoformat(token[key]) for key in ("created_at", "expires_at"))
    return (expires - created).total_seconds()


def test_a_token_is_printed_alone_and_stored_hashed(node):
    token = node.run("token", "create").stdout
    assert re.fullmatch(r"wfs_[0-9a-f]{16}_[0-9a-f]{64}\n", token)
    token = token.strip()
    (text,) = stored(node).values()
    assert json.loads(text)["tokens"][token[4:20]]["hash"] == hashlib.sha256(token.encode()).hexdigest()
    assert token[21:] not in text + node.log()
    (listed,) = node.second().json("token", "list")
    assert set(listed) == {"id", "name", "role", "context", "created_at", "created_by", "expires_at"}
    assert (listed["id"], listed["role"], listed["context"]) == (token[4:20], "agent", None)
    assert life_seconds(listed) == 90 * 86400


def test_options_listing_and_revoking(node):
    first = node.json("token", "create", "--role", "viewer", "--context", "a", "--name", "Zoë",
                      "--expires", "12H")
    second = node.json("token", "create", "--expires", "never")
    assert (first["role"], first["context"], first["name"]) == ("viewer", "a", "Zoë")
    assert life_seconds(first) == 12 * 3600
    assert second["expires_at"] is None
    assert [token["id"] for token in node.json("token", "list", "--context", "a")] == [first["id"]]
    assert "Zoë" in node.run("token", "list").stdout
    assert node.run("token", "revoke", first["id"]).stdout == f"revoked token {first['id']}\n"
    assert "no live token" in node.run("token", "revoke", first["id"], status=1).stderr
    node.run("token", "revoke", second["token"])
    assert node.json("token", "list") == []


def test_bad_input_is_named_and_stores_nothing(node):
    for option, value, status, cause in [
        *(("--expires", value, 2, "--expires needs")
          for value in ("0d", "5", "d", "", "1.5h", "2dd", "-1d", "36501d")),
        ("--role", "socket", 1, "role must be"),
        ("--context", "../a", 1, "context"),
        ("--context", "", 1, "context"),
        *(("--name", value, 1, "name is 1 to 64 bytes") for value in ("", "a\nb", "x" * 65, b"\xff")),
    ]:
        assert cause in node.run("token", "create", option, value, status=status).stderr
    assert "16 hex digits" in node.run("token", "revoke", "../format", status=1).stderr
    assert stored(node) == {}


def test_an_expired_token_is_not_listed(node):
    node.run("token", "create", "--expires", "1s")
    wait_until(lambda: node.json("token", "list") == [], "the token to expire")


@pytest.mark.threads
def test_nodes_that_create_at_once_lose_nothing(node):
    nodes = [node, node.second()]
    clients = [nodes[i % 2].popen("token", "create") for i in range(40)]
    ids = {client.communicate()[0][4:20].decode() for client in clients}
    assert len(ids) == 40 and {token["id"] for token in node.json("token", "list")} == ids


@pytest.mark.parametrize("text, cause", [("{", "is damaged"), ('{"version": 2}', "upgrade workfs")])
def test_a_file_that_is_not_understood_is_kept(node, text, cause):
    node.run("token", "create")
    for digit in "0123456789abcdef":
        (node.volume / f".workfs/tokens/{digit}.json").write_text(text)
    assert cause in node.run("token", "create", status=1).stderr
    assert cause in node.run("token", "list", status=1).stderr
    assert set(stored(node).values()) == {text}


def test_the_socket_hangs_up_on_another_user_even_if_its_folder_is_open(node):
    if os.geteuid() != 0:
        pytest.skip("it takes root to be a second user")
    node.run("token", "list")
    (path,) = (path for path in node.runtime.iterdir() if path.is_socket())
    for opened in (node.root, node.runtime, path):
        opened.chmod(0o777)
    script = """if True:
        import socket, sys
        peer = socket.socket(socket.AF_UNIX)
        peer.connect(sys.argv[1])
        try:
            peer.sendall(b"\\xff" * 16)
            print("answered" if peer.recv(1) else "hung up")
        except ConnectionError:
            print("hung up")
    """
    said = [node.spawn([sys.executable, "-c", script, path], user=uid).communicate()[0]
            for uid in (0, pwd.getpwnam("nobody").pw_uid)]
    assert said == [b"answered\n", b"hung up\n"]
