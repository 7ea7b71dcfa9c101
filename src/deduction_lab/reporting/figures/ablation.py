"""Panels for the necessity and sufficiency tests of a circuit, from the engine's ablation curves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.bars import get_rows_height, set_row_labels
from deduction_lab.reporting.figures.theme import BLUE, GREY, METRIC_LABELS, ORANGE

_TEST_STYLES = {"necessity": (ORANGE, "o"), "sufficiency": (BLUE, "s")}
_STEP_LABELS = {"necessity": "knocked out in turn", "sufficiency": "restored in turn"}
_CIRCUIT_LABELS = {
    "found": "found here",
    "found_heads": "its heads only",
    "paper": "the paper's",
    "paper_14": "the paper's text",
}
_MAX_HORIZONTAL_STEPS = 16
TEST_HANDLES = [
    Line2D([], [], color=ORANGE, marker="o", ms=3, label="necessity: knocked out of the whole model"),
    Line2D([], [], color=BLUE, marker="s", ms=3, label="sufficiency: restored, with all others ablated"),
    Line2D([], [], color="black", linestyle="--", linewidth=0.9, label="whole model"),
]
RANDOM_CIRCUIT_HANDLE = Line2D(
    [], [], color=GREY, marker="o", ms=3, ls="", fillstyle="none", label="random circuit of that size"
)
INTERVAL_NOTE = "bands and bars are 95% intervals"


def get_metric_column(table: pd.DataFrame) -> str:
    """Return the name of the column of `table` that holds its metric, such as `logit_diff`."""
    return next(name for name in METRIC_LABELS if name in table)


def format_circuit_name(name: str) -> str:
    """Return the phrase for the circuit `name` in a title."""
    return {"found": "the circuit found here", "paper": "the paper's circuit"}.get(name, f"circuit “{name}”")


def _draw_baseline(ax: Axes, table: pd.DataFrame, vertical: bool = False) -> None:
    """Draw the unablated model's metric and its interval. The metric is on the x axis if `vertical`."""
    first_row = table.iloc[0]
    draw_line, draw_band, axis = (
        (ax.axvline, ax.axvspan, ax.xaxis) if vertical else (ax.axhline, ax.axhspan, ax.yaxis)
    )
    draw_line(0, color="0.8", linewidth=0.6, zorder=0)
    draw_line(first_row["baseline"], color="black", linestyle="--", linewidth=0.9)
    draw_band(first_row["baseline_low"], first_row["baseline_high"], color="0.5", alpha=0.13, linewidth=0)
    axis.set_label_text(METRIC_LABELS[get_metric_column(table)])


def _draw_test_curve(ax: Axes, table: pd.DataFrame, test: str, vertical: bool = False) -> pd.DataFrame:
    """Draw the metric at each step of `test`, and return the rows of `table` that were drawn."""
    (colour, marker), metric, curve = (
        _TEST_STYLES[test],
        get_metric_column(table),
        table[table["test"] == test],
    )
    points = (curve[metric], curve["step"]) if vertical else (curve["step"], curve[metric])
    ax.plot(*points, color=colour, marker=marker, markersize=2.5)
    fill_interval = ax.fill_betweenx if vertical else ax.fill_between
    fill_interval(
        curve["step"], curve[f"{metric}_low"], curve[f"{metric}_high"], color=colour, alpha=0.2, lw=0
    )
    return curve


def draw_ablation_curves(ax: Axes, table: pd.DataFrame) -> None:
    """Draw both tests of the one circuit in `table` on `ax`, against the number of heads knocked out or restored."""
    _draw_baseline(ax, table)
    for test in _TEST_STYLES:
        _draw_test_curve(ax, table, test)
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def needs_vertical_layout(table: pd.DataFrame) -> bool:
    """Return whether the circuit in `table` has too many nodes to label along the x axis."""
    return bool(table["step"].max() > _MAX_HORIZONTAL_STEPS)


def get_steps_height(table: pd.DataFrame, default_height: float = 1.1) -> float:
    """Return the height in inches of `draw_ablation_steps` for `table`: `default_height` unless it is vertical."""
    return get_rows_height(table["step"].max() + 1) if needs_vertical_layout(table) else default_height


def draw_ablation_steps(axes: Sequence[Axes], table: pd.DataFrame, vertical: bool = False) -> None:
    """Draw the one circuit in `table` node by node: necessity on the first of `axes`, and sufficiency on the second.

    The tests take the nodes in opposite orders, so each needs its own axes. Steps run down the y axis if `vertical`
    is set or there are many.
    """
    vertical = vertical or needs_vertical_layout(table)
    left, right = axes
    for ax, test in zip(axes, _TEST_STYLES, strict=True):
        _draw_baseline(ax, table, vertical)
        curve = _draw_test_curve(ax, table, test, vertical)
        labels = [
            "\n".join(map(format_node_label, added_nodes.split()))
            for added_nodes in curve["name"].fillna("none")
        ]
        if vertical:
            set_row_labels(ax, labels, curve["step"])
            ax.set_ylabel(_STEP_LABELS[test] + ", from the top")
        else:
            ax.set_xticks(curve["step"], labels, rotation=90)
            ax.set_xlabel(_STEP_LABELS[test] + " →")
    if vertical:
        right.sharex(left)
    else:
        right.sharey(left)
        right.tick_params(labelleft=False)
        right.set_ylabel("")
    left.autoscale(axis="x" if vertical else "y")


def _select_complete_circuits(table: pd.DataFrame) -> pd.DataFrame:
    """Return the last step of each test of each circuit, without the random circuits."""
    return table[(table["step"] == table["size"]) & ~table["circuit"].str.startswith("random")]


def get_comparison_height(table: pd.DataFrame) -> float:
    """Return the height in inches that `draw_circuit_comparison` needs for `table`."""
    return get_rows_height(_select_complete_circuits(table)["circuit"].nunique(), 0.3)


def draw_circuit_comparison(ax: Axes, table: pd.DataFrame) -> None:
    """Draw each circuit of `table` on `ax`, knocked out and alone, above its random control circuits if it has any."""
    _draw_baseline(ax, table, vertical=True)
    complete, metric = _select_complete_circuits(table), get_metric_column(table)
    random_rows = table[table["circuit"].str.startswith("random")]
    sizes = complete.groupby("circuit", sort=False)["size"].first()
    for y, (name, size) in enumerate(sizes.items()):
        controls = random_rows[
            random_rows["control_of"] == name if "control_of" in table else random_rows["size"] == size
        ]
        for offset, (test, (colour, marker)) in zip((-0.3, 0.1), _TEST_STYLES.items(), strict=True):
            last_step = complete[(complete["circuit"] == name) & (complete["test"] == test)].iloc[0]
            ax.hlines(y + offset, last_step[f"{metric}_low"], last_step[f"{metric}_high"], color=colour)
            ax.plot(last_step[metric], y + offset, marker, color=colour, markersize=3.5)
            control_values = controls[controls["test"] == test][metric]
            control_y = y + offset + np.linspace(0.14, 0.24, len(control_values))
            ax.plot(
                control_values, control_y, marker, color=colour, fillstyle="none", markersize=2.5, mew=0.5
            )
    unit = "nodes" if "control_of" in table else "heads"
    set_row_labels(
        ax, [f"{_CIRCUIT_LABELS.get(str(name), name)}\n{size} {unit}" for name, size in sizes.items()]
    )
