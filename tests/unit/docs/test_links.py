"""Every relative link in the manual names a file that exists, and a heading of that file."""

import re
from collections import Counter

import pytest

from deduction_lab.locations import ROOT

PAGES = [
    *ROOT.glob("*.md"),
    ROOT / "config/README.md",
    ROOT / "results/README.md",
    *ROOT.glob("docs/**/*.md"),
]


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def list_anchors(page):
    """As GitHub derives them from headings. A repeated one gets a numeric suffix."""
    headings = re.findall(r"^#+ +(.*?) *$", read_prose(page), re.MULTILINE)
    counts = Counter(
        re.sub(r"\]\(.*?\)|[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings
    )
    return {f"{anchor}-{index}" if index else anchor for anchor in counts for index in range(counts[anchor])}


def find_broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:|mailto:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_name_existing_files_and_headings(page):
    assert find_broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `quick` preset, in 3 steps\n```bash\n# comment\n```\n")
    valid = ["other.md", "other.md#the-quick-preset-in-3-steps", "#own", "#own-1"]
    broken = ["absent.md", "other.md#own", "other.md#comment", "#own-2"]
    (page := tmp_path / "page.md").write_text(
        "# Own\n## Own\n" + " ".join(f"[x]({link})" for link in valid + broken)
    )
    assert find_broken_links(page) == broken
