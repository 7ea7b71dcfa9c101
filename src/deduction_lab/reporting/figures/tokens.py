"""Heatmaps over a prompt's tokens, whose labels are legible at any prompt length.

A short prompt runs along the x axis. A long one runs down the y axis, with a row for each token. In a very long
one, the tokens with the largest values keep their rows, and each span between them is collapsed into one row.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.image import AxesImage

from deduction_lab.reporting.figures.layout import ROW_HEIGHT

_MAX_HORIZONTAL_TOKENS, _MAX_ROWS, _MAX_LABEL_LENGTH = 26, 80, 15


class TokenHeatmap(NamedTuple):
    """A drawn heatmap.

    `other_axis` is the axis without tokens. `rearrange` maps any grid of the input's shape to the drawn cells.
    """

    image: AxesImage
    other_axis: Axis
    rearrange: Callable[[pd.DataFrame], pd.DataFrame]


def has_named_positions(table: pd.DataFrame) -> bool:
    """Return whether the positions of `table` are named words. Only those have labels of the form `after …`."""
    return bool(table["token"].str.match(r"after \S").any())


def is_long_prompt(table: pd.DataFrame) -> bool:
    """Return whether `table` has too many positions to label along the x axis."""
    return table["position"].nunique() > _MAX_HORIZONTAL_TOKENS


def get_heatmap_height(table: pd.DataFrame, default_height: float) -> float:
    """Return the height in inches that a heatmap of `table` needs: `default_height` unless its prompt is long."""
    return (
        ROW_HEIGHT * min(table["position"].nunique(), _MAX_ROWS) if is_long_prompt(table) else default_height
    )


def _assign_rows(grid: pd.DataFrame) -> np.ndarray:
    """Return the heatmap row of each column of `grid`.

    The last column, and as many of those with the largest values as fit in `_MAX_ROWS`, get a row of their own.
    """
    magnitude = grid.abs().max().fillna(0).to_numpy(copy=True)
    magnitude[-1] = np.inf
    rank = np.argsort(np.argsort(-magnitude, kind="stable"))
    candidate_masks = (rank < count for count in range(len(rank), 0, -1))
    assignments = (
        np.cumsum(np.r_[False, has_own_row[1:] | has_own_row[:-1]]) for has_own_row in candidate_masks
    )
    return next(rows for rows in assignments if rows[-1] < _MAX_ROWS)


def _truncate_label(token: str) -> str:
    return token if len(token) <= _MAX_LABEL_LENGTH else token[: _MAX_LABEL_LENGTH - 1] + "…"


def draw_token_heatmap(
    ax: Axes, grid: pd.DataFrame, table: pd.DataFrame, origin: Any, **imshow_options: Any
) -> TokenHeatmap:
    """Draw `grid`, whose columns are the token positions of `table`, on `ax`, and return the heatmap.

    `origin` and `imshow_options` go to `imshow`. A collapsed span shows its value of the largest magnitude.
    """
    tokens = table.groupby("position")["token"].first().reindex(grid.columns).fillna("").map(_truncate_label)
    if not is_long_prompt(table):
        image = ax.imshow(grid, origin=origin, aspect="auto", **imshow_options)
        ax.set_xticks(range(len(tokens)), tokens)
        return TokenHeatmap(image, ax.yaxis, lambda values: values)

    rows, magnitudes = _assign_rows(grid), grid.abs().fillna(0).to_numpy()
    spans = [np.flatnonzero(rows == row) for row in range(rows[-1] + 1)]
    largest = np.stack([span[magnitudes[:, span].argmax(1)] for span in spans], 1)

    def rearrange(values: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(np.take_along_axis(values.to_numpy(), largest, 1).T)

    labels = [
        f"{tokens.iloc[span[0]]}  {positions[0]}"
        if len(span) == 1
        else f"({len(span)} tokens)  {positions[0]}–{positions[-1]}"
        for span in spans
        for positions in [grid.columns[span]]
    ]
    image = ax.imshow(rearrange(grid), origin="upper", aspect="auto", **imshow_options)
    ax.set_yticks(range(len(labels)), labels, fontsize=6)
    ax.set_ylabel("token and position" + "; a span shows its largest value" * (len(labels) < len(tokens)))
    return TokenHeatmap(image, ax.xaxis, rearrange)
