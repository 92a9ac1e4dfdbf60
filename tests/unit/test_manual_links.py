"""The manual holds together: its links lead somewhere, and its index has every page."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INDEX = ROOT / "docs/README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("packaging/*/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in relative_links(page) if not resolves(link, page)] == []


def test_the_index_lists_each_page_once():
    listed = [link for link in relative_links(INDEX) if not link.startswith("../")]
    assert sorted(listed) == sorted(page.name for page in INDEX.parent.glob("*.md") if page != INDEX)


def test_every_page_that_the_code_names_exists():
    sources = [source for folder in ("fcaudit", "benchmarks", "tests") for source in (ROOT / folder).rglob("*.py")]
    named = {name for source in sources for name in re.findall(r"docs/[\w-]+\.md", source.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
