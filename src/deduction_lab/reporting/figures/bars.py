"""Panels with one labelled row for each item. Labels are on the y axis, so they are legible at any figure width."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from deduction_lab.reporting.figures.layout import ROW_HEIGHT


def get_rows_height(row_count: int, row_height: float = ROW_HEIGHT) -> float:
    """Return the height in inches of a panel of `row_count` rows, each `row_height` inches tall."""
    return max(0.4, row_height * (row_count + 0.4))


def set_row_labels(ax: Axes, labels: Iterable[str], row_indices: Iterable[int] = ()) -> None:
    """Label the y axis of `ax` from the top down, with `labels` at `row_indices` (by default 0, 1, …)."""
    labels = list(labels)
    positions = list(row_indices) or list(range(len(labels)))
    ax.set_yticks(positions, labels)
    ax.set_ylim(max(positions, default=-1) + 0.7, -0.7)
    ax.tick_params(axis="y", length=0)


def draw_interval_bars(ax: Axes, values: pd.DataFrame, colour: Any) -> None:
    """Draw a horizontal bar in `colour` on `ax` for each row of `values`, labelled by its index.

    The three columns of `values` are the estimate and the lower and upper bounds of its interval.
    """
    value, low, high = values.to_numpy(dtype=float).T
    ax.barh(range(len(values)), value, 0.75, color=colour, linewidth=0)
    ax.hlines(range(len(values)), low, high, color="0.15", linewidth=0.7)
    ax.axvline(0, color="black", linewidth=0.6)
    set_row_labels(ax, values.index)
