"""What the manual points to exists: pages, headings and files."""

import re

from manual import PAGES, ROOT, for_each, prose_of, read

PATH = re.compile(r"(?<![\w/.-])(?:\.ci|bench|cmake|packaging|recipes|src|tests|tools)/[\w./-]*\w")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@for_each(PAGES)
def test_links(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{target.name}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) - {target for target, _ in links_of(ROOT / "README.md")} == set()


def test_paths():
    paths = {path for page in PAGES for path in PATH.findall(read(page))}
    assert paths
    assert {path for path in paths if not (ROOT / path).exists()} == set()
