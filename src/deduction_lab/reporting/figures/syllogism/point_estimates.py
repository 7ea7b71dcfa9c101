"""Point estimates with intervals, one for each row of a table."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from deduction_lab.reporting.figures import bars

TRIPLE_INTERVAL_NOTE = "bars are 95% intervals over triples of terms"
BROKEN_PROMPT_NOTE = "a broken prompt has a new term in place of the second middle term"


def draw_point_estimates(
    ax: Axes, table: pd.DataFrame, column: str, colour: tuple[float, ...], label: str = "", offset: float = 0
) -> None:
    """Draw `column` of each row of `table` on `ax` in `colour`, moved down by `offset` rows, with a legend `label`.

    The interval is from `<column>_low` to `<column>_high`, or from `low` to `high` if those are absent.
    """
    y, prefix = np.arange(len(table)) + offset, f"{column}_" * (f"{column}_low" in table)
    ax.hlines(y, table[f"{prefix}low"], table[f"{prefix}high"], color=colour, linewidth=0.9)
    ax.plot(table[column], y, "o", color=colour, markersize=3, label=label or None)


def label_estimate_rows(ax: Axes, labels: Iterable[str]) -> None:
    """Label the rows of `ax` with `labels`, and draw a vertical line at zero."""
    bars.set_row_labels(ax, labels)
    ax.axvline(0, color="0.75", linewidth=0.6, zorder=0)


def configure_fraction_axis(ax: Axes, label: str) -> None:
    """Make the x axis of `ax` a percentage titled `label`, with a dashed line at 100%."""
    ax.axvline(1, color="black", linestyle="--", linewidth=0.7, zorder=0)
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.set_xlabel(label)
