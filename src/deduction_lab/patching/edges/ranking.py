"""The order in which edges enter a circuit. It is MIB's order for the scores in `edges.json`. No torch."""

from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from deduction_lab.errors import InputError
from deduction_lab.patching.choices import check_choice
from deduction_lab.patching.edges.graph import Graph, Indices

Order = Literal["size", "sign"]
# The fractions of all edges at which MIB measures faithfulness.
MIB_FRACTIONS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)


def get_ranking_scores(table: pd.DataFrame) -> Float[np.ndarray, " edge"]:
    """Return the one score per edge that both orders sort by: `effect`, or ±1 / `rank` with the effect's sign.

    MIB reads one score per edge, and sorts by its absolute value for CMD and by its signed value for CPR.
    """
    effects = table["effect"].to_numpy()
    return np.where(effects < 0, -1, 1) / table["rank"].to_numpy() if "rank" in table else effects


def rank_edges(graph: Graph, table: pd.DataFrame, order: Order) -> tuple[Indices, Indices]:
    """Return the sender and receiver indices in `graph` of the rows of `table`, best first under `order`.

    Raises:
        InputError: if `order` is unknown, or `table` lacks a column or names an edge that `graph` lacks.
    """
    check_choice("order", order, Order)
    if not {"sender", "receiver", "effect"} <= set(getattr(table, "columns", ())):
        raise InputError(
            "the edges must be a table with `sender`, `receiver` and `effect`, such as `edges` gives"
        )
    scores = get_ranking_scores(table)
    return graph.get_edge_indices(
        table.iloc[np.argsort(-(scores if order == "sign" else abs(scores)), kind="stable")]
    )
