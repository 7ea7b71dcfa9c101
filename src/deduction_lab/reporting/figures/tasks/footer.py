"""The footer of a task's figures."""

from collections.abc import Iterable

import pandas as pd

from deduction_lab.patching.nodes import MIXER, Head, parse_node
from deduction_lab.reporting.figures.theme import METRIC_LABELS, Tables


def format_footer(first_row: pd.Series, tables: Tables, *extra_notes: str) -> str:
    """Return the model, metric and prompt count of `first_row`, then `extra_notes`, then the notes among `tables`."""
    run_notes = [note for name, table in tables.items() if name.endswith("notes") for note in table["note"]]
    items = [
        first_row["model"],
        METRIC_LABELS[first_row["metric"]],
        f"{first_row['prompts']} prompts",
        *extra_notes,
    ]
    return " ".join([" · ".join(items) + ".", *run_notes])


def explain_mixer_names(node_names: Iterable[str]) -> list[str]:
    """Return a footer note on the first token mixer among `node_names`, or no note if there is none."""
    for name in node_names:
        node = None if name == "input" else parse_node(name)
        if isinstance(node, Head) and node.head == MIXER:
            return [f"{node} is the token mixer of layer {node.layer}, which has no attention heads"]
    return []
