"""Formats numbers, lists and node names for the sentences of a page."""

from collections.abc import Sequence

import pandas as pd

from deduction_lab.patching.nodes import format_node_label


def format_count(count: float, noun: str) -> str:
    """Return `count` followed by `noun`, which is plural unless `count` is 1."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def join_with_and(parts: Sequence[str]) -> str:
    """Return `parts` as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def format_range(values: pd.Series) -> str:
    """Return "minimum to maximum" of the integers `values`, or one number if they are all equal."""
    return " to ".join(f"{bound:,.0f}" for bound in dict.fromkeys([values.min(), values.max()]))


def format_score(score: float) -> str:
    """Return `score` with two decimals and a typographic minus sign."""
    return f"{score:z.2f}".replace("-", "−")


def format_percent(fraction: float) -> str:
    """Return `fraction` as a whole percentage with a typographic minus sign."""
    return f"{fraction:z,.0%}".replace("-", "−")


def format_percent_interval(fraction: float, low: float, high: float) -> str:
    """Return `fraction` as a percentage, with its 95% interval unless that is missing or has zero width."""
    if not low < high:
        return format_percent(fraction)
    return f"{format_percent(fraction)} (95% interval {format_percent(low)} to {format_percent(high)})"


def get_node_kind(name: str) -> str:
    """Return "head" for `a9.h6`, "MLP" for `m9`, and "token mixer" for `a9`, a layer without attention."""
    return "MLP" if name.startswith("m") else "head" if ".h" in name else "token mixer"


def format_node(name: str) -> str:
    """Return a node's table name as words: "head 9.6", "MLP 9" or "token mixer 9"."""
    kind = get_node_kind(name)
    return f"{kind} {format_node_label(name) if kind == 'head' else name[1:]}"


def format_node_counts(names: pd.Series) -> str:
    """Return how many nodes of each kind `names` has, as in "3 heads and 1 MLP"."""
    counts = names.map(get_node_kind).value_counts().reindex(["head", "token mixer", "MLP"]).dropna()
    return join_with_and([format_count(count, str(kind)) for kind, count in counts.items()])
