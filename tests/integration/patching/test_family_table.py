"""Generates the table of families in docs/models.md. With UPDATE_DOCS=1 it rewrites each row instead of checking it."""

import os
import re

import pytest
from family_reference import compare_family
from tiny_families import FAMILIES

import deduction_lab as dl
from deduction_lab.locations import ROOT

PAGE = ROOT / "docs/models.md"


def supports_edges(model, prompts):
    try:
        return len(dl.edges(model, prompts, "gradient")) > 0
    except dl.InputError as error:
        assert "has no graph of edges" in str(error)
        return False


def format_row(name):
    model, prompts, support = compare_family(name)
    cells = {site: "yes" if is_supported else "no" for site, is_supported in support.items()}
    if any(structure.has_mixer_node for structure in model.layer_structures):
        cells["head"] = "yes, and mixers" if model.heads else "mixers only"
    edges = "yes" if supports_edges(model, prompts) else "no"
    return f"| {' | '.join([name, model.engine, *cells.values(), edges])} |"


@pytest.mark.parametrize("name", FAMILIES)
def test_a_familys_row_is_what_the_comparison_with_hooks_finds(name):
    row, page = format_row(name), PAGE.read_text()
    if os.getenv("UPDATE_DOCS"):
        page = re.sub(rf"^\| {re.escape(name)} \|.*$", row, page, flags=re.MULTILINE)
        PAGE.write_text(page)
    assert row in page.splitlines()
