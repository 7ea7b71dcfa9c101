"""Figure 1: a base chain, and its True and False problems."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.theme import BLUE, COLUMN_WIDTH, GREY, ORANGE, Drawing, Tables


def _draw_chain(ax: Axes, y: float, rules: pd.DataFrame, font_size: float) -> None:
    """Draw the initial fact, `rules` and the final fact at height `y`, coloured by the chain that each belongs to."""
    kept = rules.kept.to_numpy()
    forward, backward = kept.cumprod(), kept[::-1].cumprod()[::-1]
    cells = [(rules.rule.iloc[0][0], BLUE)]
    for rule, is_kept, in_forward_chain, in_backward_chain in zip(
        rules.rule, kept, forward, backward, strict=True
    ):
        colour = GREY if in_forward_chain == in_backward_chain else BLUE if in_forward_chain else ORANGE
        cells.append((f"{rule[0]}→{rule[1]}" if is_kept else "cut", colour))
    cells.append((rules.rule.iloc[-1][1], ORANGE))
    for x, (text, colour) in enumerate(cells):
        box = {"boxstyle": "round,pad=0.25", "facecolor": (*colour, 0.15), "edgecolor": colour, "lw": 0.7}
        style: dict[str, Any] = {"color": GREY} if text == "cut" else {"bbox": box}
        ax.text(x, y, text, ha="center", va="center", size=font_size, in_layout=False, **style)


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 1 from `tables["main"]`, which has a row for each label and each rule of the base chain."""
    table = tables["main"]
    figure = ResponsiveFigure(COLUMN_WIDTH * 1.4)
    ax = add_panel(figure, 1.45)
    rules = table[table.label]
    level, font_size = (len(rules) - 2) // 3, min(8, 1.9 * figure.get_figwidth())
    rows = {"Base chain: initial fact, rules, final fact": rules.assign(kept=True)}
    for label in (True, False):
        problem = table[table.label == label]
        rows[f"{label} problem, shuffled into “{problem.text.iloc[0]}”"] = problem
    for y, (name, chain) in enumerate(rows.items()):
        ax.text(-0.25, y - 0.42, name, va="center", size=7)
        _draw_chain(ax, y, chain, font_size)
    ax.set(xlim=(-0.3, len(rules) + 1.3), ylim=(2.3, -0.65))
    ax.set_axis_off()
    legend_colours = {
        "follows from the initial fact": BLUE,
        "leads to the final fact": ORANGE,
        "neither": GREY,
    }
    figure.legend(
        [Patch(fc=(*colour, 0.15), ec=colour) for colour in legend_colours.values()], list(legend_colours)
    )
    figure.suptitle(f"A level-{level} problem is True if {level} steps can be taken from the initial fact")
    return Drawing(figure, "one generated chain · x→y is the rule “if x, then y” · S is the start token")
