"""Appendix D: pruning."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from deduction_lab.reporting.figures.bars import draw_interval_bars, get_rows_height
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.ponens.axes import (
    configure_accuracy_axis,
    configure_count_axis,
    describe_runs,
)
from deduction_lab.reporting.figures.theme import GREY, PAGE_WIDTH, PALETTE, Drawing, Tables

_TERM_LABELS = {"layers": "per layer", "heads": "per head", "layers x heads": "per layer × head"}


def _draw_regression(axes: list[Axes], regression: pd.DataFrame) -> None:
    """Draw Equation 5's coefficients. The paper's models are far larger, so each of `axes` has its own scale."""
    terms = regression.set_index("term").rename(_TERM_LABELS)
    draw_interval_bars(axes[0], terms[["estimate", "low", "high"]], "0.7")
    draw_interval_bars(axes[1], terms[["paper"] * 3], "0.7")
    is_fitted = terms.estimate.notna().any()
    axes[0].set_title("c  Fitted here" if is_fitted else "c  Too few runs to fit")
    axes[1].set_title("d  In the paper")
    for ax in axes:
        configure_count_axis(ax.xaxis)
        ax.set_xlabel("active weights (Equation 5)")


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables`: the runs (`main`), their `curves`, the `smallest` and the `regression`."""
    runs, curves = tables["main"], tables["curves"]
    figure = ResponsiveFigure(PAGE_WIDTH)
    top, bottom = figure.add_subfigure_rows(2)
    accuracy_ax, smallest_ax = add_panels(top, [1.5, 1.3])
    for index, (layers, best) in enumerate(tables["smallest"].groupby("layers")):
        colour, same_depth = PALETTE[index % len(PALETTE)], runs[runs.layers == layers]
        for _, curve in curves[curves.layers == layers].groupby("run"):
            accuracy_ax.plot(
                curve.active_weights / curve.total_weights,
                curve.validation_accuracy,
                color=colour,
                linewidth=0.8,
                alpha=0.8,
            )
        smallest_ax.scatter(same_depth.heads, same_depth.active_weights, s=6, color=colour, alpha=0.4)
        smallest_ax.plot(
            best.heads,
            best.active_weights,
            marker="o",
            markersize=3.5,
            color=colour,
            label=f"{layers} layers",
        )
    configure_accuracy_axis(accuracy_ax, "validation accuracy")
    accuracy_ax.xaxis.set_major_formatter(PercentFormatter(1))
    accuracy_ax.set(xlabel="weights still active", xlim=(1, 0), title="a  Random pruning while training")
    configure_count_axis(smallest_ax.yaxis)
    smallest_ax.set(
        xlabel="attention heads",
        ylabel="fewest active weights",
        ylim=(0, None),
        xticks=runs.heads.unique(),
        title="b  Smallest network above 99%",
    )
    if not runs.solved.any():
        smallest_ax.text(
            0.5, 0.5, "no run passed 99%", ha="center", color=GREY, transform=smallest_ax.transAxes
        )
    figure.legend()
    _draw_regression(
        add_panels(bottom, [get_rows_height(4, 0.17)] * 2, min_width=1.4, share_y=True), tables["regression"]
    )
    if runs.solved.any():
        figure.suptitle(
            f"Working networks keep {runs.active_share.mean():.1%} of their weights on average (paper: 4.4%)"
        )
    unsolved_note = f"{(~runs.solved).sum()} never above 99%"
    fitted_runs = tables["regression"].runs.iloc[0]
    regression_note = f"Equation 5 is a linear fit of the fewest active weights, here on {fitted_runs} runs"
    notes = (
        "dotted: chance and 99% · lines on bars: 95% intervals · weights are those of the blocks' matrices"
    )
    return Drawing(figure, f"{describe_runs(runs)}, {unsolved_note} · {regression_note} · {notes}")
