"""The manual points only at things that exist."""

import re

import pytest

from tests import options_page
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_cited_tests_and_source_files_exist():
    text = "".join(map(prose, PAGES))
    tests = set(re.findall(r"def (test_\w+)", "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))))
    assert set(re.findall(r"`(test_\w+)`", text)) - tests == set()
    files = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    assert [name for name in files if not ((ROOT / name).exists() or (ROOT / "skmeans_node" / name).exists())] == []


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    listed = set(re.findall(r"\]\(([^)#]+)", (docs / "README.md").read_text()))
    assert {str(page.relative_to(docs)) for page in docs.glob("*/**/*.md")} - listed == set()


def test_the_reference_of_options_is_what_their_declarations_give():
    assert options_page.PAGE.read_text() == options_page.page(), "run python -m tests.options_page"
