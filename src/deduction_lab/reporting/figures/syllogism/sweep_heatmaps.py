"""Panels a to d of Figures 4, 9 and 11."""

import pandas as pd

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.heatmaps import (
    draw_diverging_heatmap,
    draw_head_heatmap,
    draw_position_heatmap,
)
from deduction_lab.reporting.figures.layout import AnyFigure, add_panels, is_narrow
from deduction_lab.reporting.figures.syllogism.labels import LOGIT_DIFF_NOTE, TERMS_NOTE
from deduction_lab.reporting.figures.theme import Tables
from deduction_lab.reporting.figures.tokens import get_heatmap_height

SWEEP_NOTES = [
    TERMS_NOTE,
    LOGIT_DIFF_NOTE,
    "a, b, d: one clean activation is patched into a run with other terms; red raises the logit difference",
    "score = (patched − corrupt) / (clean − corrupt), with 95% intervals in brackets",
    "c: what the head adds to each letter's logit when it attends to a letter",
]


def _rescale_effects(scores: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return `scores` with each score replaced by its effect over the largest effect, and the colour bar's label.

    The usual denominator, clean − corrupt, can be near zero or negative when every term is replaced.
    """
    largest = scores["effect"].abs().max() or 1
    table = scores.assign(score=scores["effect"] / largest).drop(columns="gap_low", errors="ignore")
    return table, f"effect\n(1 = {largest:.1f} logits)"


def draw_sweep_heatmaps(figure: AnyFigure, tables: Tables) -> None:
    """Add a heatmap to `figure` for four of `tables`: heads (`main`), `residual_middle`, `lens`, `residual_all`."""
    height = 1.15 if is_narrow(figure) else 1.7
    residual_height = get_heatmap_height(tables["residual_middle"], height)
    heads_ax, middle_ax, lens_ax, all_terms_ax = add_panels(
        figure, [height, residual_height, 1.9, residual_height]
    )
    draw_head_heatmap(heads_ax, tables["main"])
    heads_ax.set_title("a  Heads, with [m2] replaced")
    draw_position_heatmap(middle_ax, tables["residual_middle"])
    middle_ax.set_title("b  Residual stream, with [m2] replaced")
    grid = tables["lens"].pivot_table(index="attended", columns="output", values="logit")
    draw_diverging_heatmap(lens_ax, grid, "logit")
    lens_ax.set_xticks(range(len(grid)), list(grid.columns))
    lens_ax.set_yticks(range(len(grid)), list(grid.index))
    lens_ax.tick_params(length=0, labelsize=5)
    first_row = tables["lens"].iloc[0]
    head_kind = "suppression head" if first_row["fits"] else "head (it fails the suppression rule)"
    lens_ax.set(
        xlabel="output letter",
        ylabel="attended letter",
        title=f"c  OV lens of {head_kind} {format_node_label(first_row['name'])}",
    )
    draw_position_heatmap(all_terms_ax, *_rescale_effects(tables["residual_all"]))
    all_terms_ax.set_title("d  Residual stream, with all terms replaced")
