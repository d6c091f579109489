import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def list_anchors(path):
    text = path.read_text()
    headings = re.findall(r"^#+ (.+)$", text, re.MULTILINE)
    slugs = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'<a id="(.+?)"', text))


def test_generated_references_match_the_code():
    for file_name, text in runpy.run_path(str(DOCS / "generate_reference.py"))["render_pages"]().items():
        assert (DOCS / file_name).read_text() == text, "Run docs/generate_reference.py."


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda path: path.name)
def test_relative_links_resolve(page):
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file_name if file_name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target), f"{file_name}#{anchor}"


@pytest.mark.parametrize("example", sorted((DOCS / "examples").glob("*.py")), ids=lambda path: path.name)
def test_manual_shows_each_example_unchanged(example):
    source = example.read_text()
    assert len(source.splitlines()) < 30
    assert source.split('"""', 2)[2].strip() in (DOCS / "extending.md").read_text()
