"""Appendix E: the matching-aggregation network."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from deduction_lab.reporting.figures.bars import get_rows_height, set_row_labels
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.ponens.axes import configure_count_axis
from deduction_lab.reporting.figures.theme import BLUE, GREY, PAGE_WIDTH, Drawing, Tables


def _draw_count_bars(ax: Axes, counts: pd.Series, colour: Any) -> None:
    bars = ax.barh(range(len(counts)), counts, 0.65, color=colour)
    ax.bar_label(bars, [f"{count:,.0f}" for count in counts], padding=3, size=6.5)
    set_row_labels(ax, counts.index)


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables`: the network's size and accuracy (`main`), and the brute-force `counts`."""
    network, counts = tables["main"].iloc[0], tables["counts"].set_index("quantity")["count"]
    chains = counts.drop("heads").rename(lambda name: name.replace(" chains, ", ",\n").replace("-", " "))
    figure = ResponsiveFigure(PAGE_WIDTH)
    heads_ax, chains_ax = add_panels(figure, [get_rows_height(2, 0.3), get_rows_height(len(chains), 0.3)])
    heads = pd.Series({"built here": network.heads, "the paper's\nbrute force": counts["heads"]})
    _draw_count_bars(heads_ax, heads, [BLUE, GREY])
    heads_ax.set(
        title="a  Heads that match letters or rules", xlabel="attention heads", xlim=(0, heads.max() * 1.2)
    )
    chains_ax.set_xscale("log")
    _draw_count_bars(chains_ax, chains, GREY)
    chains_ax.set(
        title="b  Chains that brute force must recognise",
        xlabel="chains (logarithmic scale)",
        xlim=(1, chains.max() * 3000),
    )
    configure_count_axis(chains_ax.xaxis)
    chains_ax.xaxis.set_major_locator(LogLocator(1000))
    figure.suptitle(
        f"One layer of {network.heads:.0f} heads and {network.feedforward_units:,.0f} feed-forward units, "
        f"with constructed weights, scores {network.test_accuracy:.2%} at level 2"
    )
    return Drawing(figure, f"no training · {network.problems:,.0f} test problems")
