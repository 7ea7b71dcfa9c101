"""Table 1 beside the paper's, and Appendix F's findings over all solved models."""

import pandas as pd

from deduction_lab.studies.ponens.experiments.findings import (
    Estimate,
    contrast_extreme_groups,
    estimate_maximum,
    estimate_mean,
    tabulate_findings,
)
from deduction_lab.studies.ponens.experiments.records import select_representative_runs
from deduction_lab.tables import Tables

NEAR_CHANCE_ACCURACY, WORKING_ACCURACY = 0.6, 0.9
_PAPER_ARCHITECTURE = (3, 4)
# Component and head, in the paper's order: percentages for the whole model, or for each layer.
_TABLE_1 = {
    ("baseline", None): [98.90],
    ("attention", None): [97.40, 50.00, 52.16],
    ("head", 1): [98.39, 98.89, 98.55],
    ("head", 2): [98.44, 50.00, 88.17],
    ("head", 3): [98.90, 98.88, 91.53],
    ("head", 4): [98.42, 98.91, 82.10],
    ("first_residual", None): [51.93, 53.22, 92.40],
    ("second_residual", None): [49.53, 48.98, 98.23],
    ("feedforward", None): [89.74, 91.55, 51.25],
    ("all_blocks", None): [50.00],
    ("block", None): [72.05, 50.18, 48.39],
    ("positions", None): [49.54],
}


def make_paper_table() -> pd.DataFrame:
    """Return the paper's Table 1, with one row for each ablation."""
    rows = [
        (*_PAPER_ARCHITECTURE, component, layer if len(values) > 1 else None, head, value / 100)
        for (component, head), values in _TABLE_1.items()
        for layer, value in enumerate(values, 1)
    ]
    table = pd.DataFrame(rows, columns=["layers", "heads", "component", "layer", "head", "paper"])
    return table.astype({"layer": "Int64", "head": "Int64"})


def _aggregate_by_run(
    rows: pd.DataFrame, expression: str = "accuracy", aggregation: str = "mean"
) -> pd.Series:
    return pd.Series(rows.eval(expression), dtype=float).groupby(rows["run"]).agg(aggregation)


def _estimate_general_findings(grid: pd.DataFrame) -> dict[str, Estimate]:
    """Return the findings that the paper lists under Table 1, over all the models in `grid`."""
    layers, heads = (_aggregate_by_run(grid, column) for column in ("layers", "heads"))
    # Removing a layer's only head removes all of its attention, which is another finding.
    one_head = grid.query("component == 'head' and heads > 1")
    without_head = _aggregate_by_run(one_head)
    without_feedforward = _aggregate_by_run(grid.query("component == 'feedforward'"))
    residuals = grid[grid.component.isin(["first_residual", "second_residual"])]
    return {
        "share of attention layers whose removal leaves chance": estimate_mean(
            _aggregate_by_run(grid.query("component == 'attention'"), f"accuracy < {NEAR_CHANCE_ACCURACY}")
        ),
        "share of heads, among several, whose removal leaves it working": estimate_mean(
            _aggregate_by_run(one_head, f"accuracy > {WORKING_ACCURACY}")
        ),
        "accuracy without one of several heads, most heads minus fewest": contrast_extreme_groups(
            without_head, heads[heads > 1]
        ),
        "accuracy without a feed-forward network, shallowest": estimate_mean(
            without_feedforward[layers == layers.min()]
        ),
        "accuracy without a feed-forward network, deepest minus shallowest": contrast_extreme_groups(
            without_feedforward, layers
        ),
        "accuracy without positions": estimate_mean(
            _aggregate_by_run(grid.query("component == 'positions'"))
        ),
        "accuracy without the least needed block, best of the deepest models": estimate_maximum(
            _aggregate_by_run(
                grid[(grid.component == "block") & (grid.layers == layers.max())], aggregation="max"
            )
        ),
        "accuracy without a residual connection, last layer minus first": estimate_mean(
            _aggregate_by_run(residuals.query("layer == layers"))
            - _aggregate_by_run(residuals.query("layer == 1"))
        ),
    }


def _estimate_table1_findings(grid: pd.DataFrame) -> dict[str, Estimate]:
    """Return Table 1's findings for the best seed of its architecture, since the paper's table is of one model."""
    table = grid.merge(make_paper_table())
    feedforward = table.query("component == 'feedforward'")
    # The order of heads is arbitrary, so their cells cannot be compared.
    distance = _aggregate_by_run(table.query("component != 'head'"), "abs(accuracy - paper)")
    return {
        "mean distance from Table 1, nearest seed": estimate_maximum(-distance)._replace(
            value=distance.min()
        ),
        "accuracy without the attention of layer 1, best seed": estimate_maximum(
            _aggregate_by_run(table.query("component == 'attention' and layer == 1"))
        ),
        "accuracy without the first block, best seed": estimate_maximum(
            _aggregate_by_run(table.query("component == 'block' and layer == 1"))
        ),
        "accuracy without an earlier feed-forward network minus without the last, best seed": estimate_maximum(
            _aggregate_by_run(feedforward.query("layer < 3"), aggregation="min")
            - _aggregate_by_run(feedforward.query("layer == 3"))
        ),
    }


def summarise_ablations(runs: pd.DataFrame, ablations: pd.DataFrame) -> Tables:
    """Join `runs` with their `ablations`.

    Returns `main` (the featured architecture's first solved run, beside the paper's values), `grid` (every solved
    run) and `findings`.
    """
    table = runs[["layers", "heads", "seed", "recipe", "aids", "solved", "run"]].merge(ablations, on="run")
    featured = table[
        table["run"] == select_representative_runs(runs[runs.featured], ["featured"])["run"].item()
    ]
    grid = table[table.solved]
    findings = tabulate_findings(_estimate_general_findings(grid) | _estimate_table1_findings(grid), runs)
    return {"main": featured.merge(make_paper_table(), how="left"), "grid": grid, "findings": findings}
