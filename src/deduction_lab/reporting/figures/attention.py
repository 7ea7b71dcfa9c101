"""Attention heatmaps by head and token, from the tables of `dl.attention`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.heatmaps import add_colourbar, annotate_cells, draw_empty_placeholder
from deduction_lab.reporting.figures.theme import SEQUENTIAL
from deduction_lab.reporting.figures.tokens import draw_token_heatmap, get_heatmap_height, is_long_prompt

_MAX_HEADS, _MIN_ANNOTATED_ATTENTION = 24, 0.05
_VALUE_WIDTH, _VALUE_AND_INTERVAL_WIDTH = 0.12, 0.3  # Minimum cell widths, in inches.


def get_attention_height(table: pd.DataFrame, min_rows: int = 4) -> float:
    """Return the height in inches of the attention heatmap of `table`, with space for at least `min_rows` heads."""
    return get_heatmap_height(table, 0.14 * max(min_rows, min(table["name"].nunique(), _MAX_HEADS)))


def draw_attention_heatmap(ax: Axes, table: pd.DataFrame) -> AxesImage:
    """Draw the mean attention in `table` by head and token on `ax`, and return the image.

    Cells that are wide enough show the attention in percent, and wider ones add ± the longer side of its interval.
    """
    head_names = table["name"].unique()
    margin = np.maximum(table["high"] - table["attention"], table["attention"] - table["low"])
    weights, margins = (
        table.assign(margin=margin)
        .pivot_table(index="name", columns="position", values=column, dropna=False)
        .reindex(head_names[:_MAX_HEADS])
        for column in ("attention", "margin")
    )
    heatmap = draw_token_heatmap(ax, weights, table, origin="upper", cmap=SEQUENTIAL, vmin=0, vmax=1)
    heatmap.other_axis.set_ticks(range(len(weights)), weights.index.map(format_node_label))
    omitted_note = (
        f"s; {len(head_names) - len(weights)} more not shown" if len(head_names) > len(weights) else ""
    )
    heatmap.other_axis.set_label_text("head" + omitted_note)
    ax.tick_params(length=0)
    weights, margins = heatmap.rearrange(weights), heatmap.rearrange(margins)
    cell_width = (ax.figure.bbox.width / ax.figure.dpi - 1.1 - 0.8 * is_long_prompt(table)) / weights.shape[1]
    texts = (100 * weights).map("{:.0f}".format)
    if cell_width > _VALUE_AND_INTERVAL_WIDTH:
        texts += (100 * margins).map(lambda size: "" if pd.isna(size) else f" ±{size:.0f}")
    if cell_width > _VALUE_WIDTH:
        annotate_cells(ax, texts.where(weights >= _MIN_ANNOTATED_ATTENTION), weights > 0.55)
    return heatmap.image


def add_attention_colourbar(image: AxesImage, axes: list[Axes]) -> None:
    """Add a colour bar in percent for `image`, beside or below `axes`."""
    add_colourbar(image, axes, "attention", format=PercentFormatter(1), ticks=[0, 0.5, 1])


def draw_attention_panel(ax: Axes, table: pd.DataFrame) -> None:
    """Draw the attention heatmap of `table` and its colour bar on `ax`, which needs `get_attention_height` inches."""
    if table.empty:
        return draw_empty_placeholder(ax, "no such head")
    add_attention_colourbar(draw_attention_heatmap(ax, table), [ax])
