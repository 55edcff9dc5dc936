"""Listings end, and hold each name once, whatever offsets the volume has and however a program reads them."""

import contextlib
import itertools
import os

import pytest

import harness
import isolation
from view_server import ViewServer

NAMES = sorted(f"file-{number}" for number in range(1500))


def fill(folder, names):
    folder.mkdir()
    for number, name in enumerate(names):
        if number % 50_000 == 0:
            first = folder / name
            first.touch()
        else:
            os.link(first, f"{folder}/{name}")


def listed(entries, most=2 * len(NAMES)):
    return [entry.name for entry in itertools.islice(entries, most)]


@pytest.fixture
def view(node):
    server = ViewServer(node, "view")
    yield server.start()
    server.close()


@pytest.fixture
def wide(node, view):
    """A folder in the view, with NAMES in "many", on storage whose cookies have 64 bits."""
    source, folder = node.site.folder("source"), view.raw / "wide"
    fill(source / "many", NAMES)
    folder.mkdir()
    process = node.spawn([harness.PROGRAMS / "slow-volume", source, folder, "0", "0"],
                         env={"WIDE_COOKIES": "1"})
    assert process.wait() == 0, process.stderr.read()
    yield view.home / "wide"
    isolation.unmount(folder)


def test_a_listing_ends_although_cookies_have_64_bits(wide):
    with os.scandir(wide / "many") as entries:
        assert sorted(listed(entries)) == NAMES


def test_a_listing_goes_on_after_its_last_name_was_removed_and_another_began(wide):
    seen = []
    with os.scandir(wide / "many") as entries:
        while names := listed(entries, 400):
            seen += names
            assert len(seen) <= len(NAMES)
            for name in names[100:]:
                os.unlink(wide / "many" / name)
            with os.scandir(wide / "many") as others:
                assert len(listed(others)) < len(NAMES)
    assert sorted(seen) == NAMES


def test_seekdir_returns_to_any_entry(view, wide):
    assert view.python("""
c = ctypes.CDLL(None)
c.opendir.restype = c.readdir.restype = ctypes.c_void_p
c.telldir.restype = ctypes.c_long
folder = ctypes.c_void_p(c.opendir(b"wide/many"))
def step():
    offset, entry = c.telldir(folder), c.readdir(folder)
    return offset, entry and ctypes.string_at(entry + 19)
steps = [step() for _ in range(1503)]
def again(offset):
    c.seekdir(folder, ctypes.c_long(offset))
    return step()
print(steps[-1][1], all(again(one[0]) == one for one in steps[::-29]))""") == "None True"


def test_more_listings_at_once_than_the_server_keeps(view):
    names = [f"{number:0200}" for number in range(150)]
    folders = [f"folder{number}" for number in range(260)]
    for folder in folders:
        fill(view.raw / folder, names if folder == folders[0] else names[:1])
    with contextlib.ExitStack() as stack:
        listings = [stack.enter_context(os.scandir(view.home / folder)) for folder in folders]
        firsts = [listed(listing, 1) for listing in listings]
        assert sorted(firsts[0] + listed(listings[0])) == names


def test_a_folder_that_is_read_in_parts(view):
    names = [f"{number:0255}" for number in range(56_000)]
    fill(view.raw / "large", names)
    assert sorted(os.listdir(view.home / "large")) == names
