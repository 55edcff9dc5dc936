"""The last release doesn't split git directories. Repositories work on both versions, and lose nothing."""

from gitkit import PRELUDE, git

MAKE = "git init -q repos/app; " + PRELUDE + """git remote add origin https://example.org/a
git config alias.hello '!echo hello'; printf '#!/bin/sh\\necho hook\\n' >.git/hooks/pre-commit
chmod +x .git/hooks/pre-commit; save a 1"""
USE = PRELUDE + "git hello; save a $RANDOM$RANDOM 2>&1; git remote"


def test_a_repository_that_the_release_made(node, old):
    old.exec(MAKE)
    old.stop()
    node.exec("git -C repos/app config added.key value")
    assert node.exec(USE).stdout == "hello\nhook\norigin\n"
    node.stop()
    assert old.exec(USE).stdout == "hello\nhook\norigin\n"
    assert git(node, node.volume / "demo/repos/app", "hello") == "hello"


def test_the_release_works_in_a_split_repository(node, old):
    node.exec(MAKE)
    node.stop()
    assert old.exec(PRELUDE + "save a 2; git config its.key value; git remote").stdout == "origin\n"
    old.stop()
    assert node.exec(USE + "; git config added.key value").stdout == "hello\nhook\norigin\n"
    folder = node.volume / "demo/repos/app"
    assert git(node, folder, "config", "its.key") == "value"
    assert git(node, folder, "rev-list", "--count", "HEAD") == "3"
