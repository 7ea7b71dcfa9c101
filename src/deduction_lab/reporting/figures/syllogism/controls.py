"""The paper's tests of a circuit, beside tests that ask whether it tells valid from broken syllogisms."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.syllogism.labels import LOGIT_DIFF_NOTE, format_footer
from deduction_lab.reporting.figures.syllogism.point_estimates import (
    BROKEN_PROMPT_NOTE,
    TRIPLE_INTERVAL_NOTE,
    configure_fraction_axis,
    draw_point_estimates,
    label_estimate_rows,
)
from deduction_lab.reporting.figures.theme import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PAGE_WIDTH,
    PURPLE,
    Drawing,
    Tables,
)

_CIRCUIT_LABELS = {
    "paper": "the paper's, as ablated",
    "paper_14": "the paper's, as described",
    "paper_movers": "its movers",
    "paper_suppression": "its suppression part",
    "two_copy_heads": "two of its copy heads",
    "found": "found here",
    "found_suppression": "our suppression part",
    "found_two_copy": "our best copy heads",
}


def _draw_both_ablations(
    axes: Sequence[Axes], table: pd.DataFrame, names: Sequence[str], panel_letters: str
) -> None:
    """Draw mean ablation on the first of `axes`, and ablation from the broken prompt on the second."""
    mean_ax, corrupt_ax = axes
    draw_point_estimates(mean_ax, table, "alone_valid", BLUE, "valid prompts", -0.17)
    draw_point_estimates(mean_ax, table, "alone_broken", ORANGE, "broken prompts", 0.17)
    for column, colour in (("valid", BLUE), ("broken", ORANGE)):
        mean_ax.axvline(table[column].iloc[0], color=colour, linestyle="--", linewidth=0.8, zorder=0)
    mean_ax.set(title=f"{panel_letters[0]}  Alone, other heads at their means", xlabel="logit difference")
    draw_point_estimates(corrupt_ax, table, "restored", GREEN, "restored by these heads alone", -0.17)
    draw_point_estimates(corrupt_ax, table, "removed", PURPLE, "lost without them", 0.17)
    corrupt_ax.set_title(f"{panel_letters[1]}  Ablated from the broken prompt")
    configure_fraction_axis(corrupt_ax, "fraction of the gap between valid and broken")
    for ax in axes:
        label_estimate_rows(ax, names)


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables["main"]`: named circuits, random ones, and the lead circuit minus each head."""
    table = tables["main"]
    complete, leave_one_out, random_circuits = (
        table[table["kind"] == kind] for kind in ("circuit", "less one head", "random")
    )
    figure = ResponsiveFigure(PAGE_WIDTH)
    heights = [0.22 * (len(complete) + 1)] * 2 + [0.17 * len(leave_one_out)] * 2
    axes = add_panels(figure, heights, share_y=True)
    names = [
        f"{_CIRCUIT_LABELS.get(name, name)} ({size})"
        for name, size in zip(complete["circuit"], complete["size"], strict=True)
    ]
    _draw_both_ablations(axes[:2], complete, [*names, f"random ({random_circuits['size'].iloc[0]})"], "ab")
    for column, colour, offset in (("restored", GREEN, -0.17), ("removed", PURPLE, 0.17)):
        y = np.full(len(random_circuits), len(complete) + offset)
        axes[1].plot(random_circuits[column], y, "o", color=colour, markersize=3, mfc="none", mew=0.5)
    _draw_both_ablations(
        axes[2:],
        leave_one_out,
        [f"without {format_node_label(name.split()[1])}" for name in leave_one_out["circuit"]],
        "cd",
    )
    axes[2].set_ylabel(f"{names[0]},\nminus one head", color=GREY)
    figure.legend(handles=[line for ax in axes[:2] for line in ax.get_legend_handles_labels()[0]])
    figure.suptitle("Does a set of heads tell a valid syllogism from a broken one?")
    notes = [
        "held-out triples",
        "in brackets, the number of heads",
        "dashed: the whole model",
        BROKEN_PROMPT_NOTE,
        LOGIT_DIFF_NOTE,
    ]
    return Drawing(figure, format_footer(table, *notes, TRIPLE_INTERVAL_NOTE))
