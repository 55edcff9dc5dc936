"""The manual: its links, its table of pages and its JSON."""

import json
import re

from guidekit import BLOCK
from harness import SOURCE

README = SOURCE / "README.md"
DOCS = sorted((SOURCE / "docs").rglob("*.md"))
PAGES = [README, SOURCE / "CONTRIBUTING.md", *DOCS]


def prose(page):
    return BLOCK.sub("", page.read_text())


def blocks(page, language):
    return [text for kind, text in BLOCK.findall(page.read_text()) if kind == language]


def anchors(page):
    """As GitHub makes them from headings."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


def links(page):
    """The file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\(([^):]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    assert [f"{page.name}: {file.name}#{anchor}" for page in PAGES for file, anchor in links(page)
            if not file.exists() or anchor and anchor not in anchors(file)] == []


def test_no_page_links_out_of_the_folder_that_is_installed():
    assert [f"{page.name}: {file.name}" for page in DOCS for file, _ in links(page)
            if not file.is_relative_to(SOURCE / "docs")] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", README.read_text(), re.M)
    assert sorted(SOURCE / path for path in listed) == DOCS


def test_every_json_example_is_an_object_or_an_array():
    examples = [json.loads(text) for page in PAGES for text in blocks(page, "json")]
    assert examples and all(isinstance(example, (dict, list)) for example in examples)
