"""Figures whose panels are rearranged for the width in the settings.

The caller gives each plotting area's height and minimum width in inches. `text_layout.lay_out_figure` then makes
the figure as tall as those areas and their labels need. Font sizes are the same at every width.
"""

from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.gridspec import GridSpec

FIGURE_WIDTH: ContextVar[float | None] = ContextVar("width", default=None)
ROW_HEIGHT = 0.105  # Inches; enough for one line of tick labels.
_MIN_TWO_COLUMN_WIDTH = 5.5

AnyFigure = Figure | SubFigure


class InchGrid(GridSpec):
    """A grid whose height ratios are the requested heights of its plotting areas, in inches."""


class ResponsiveFigure(Figure):
    """An empty figure that is `FIGURE_WIDTH` inches wide, or `default_width` if that is not set."""

    def __init__(self, default_width: float) -> None:
        super().__init__(figsize=(FIGURE_WIDTH.get() or default_width, 4))
        self.subfigure_grid: GridSpec | None = None

    def add_subfigure_rows(self, row_count: int) -> list[SubFigure]:
        """Add and return `row_count` subfigures, from top to bottom. Each can hold its own grid from `add_panels`."""
        self.subfigure_grid = self.add_gridspec(row_count, 1)
        return [self.add_subfigure(self.subfigure_grid[row]) for row in range(row_count)]


def is_narrow(figure: AnyFigure) -> bool:
    """Return whether `figure` is too narrow for two ordinary panels side by side."""
    return bool(figure.bbox.width / figure.dpi < _MIN_TWO_COLUMN_WIDTH)


def add_panels(
    figure: AnyFigure,
    heights: Sequence[float],
    column_count: int = 2,
    min_width: float = _MIN_TWO_COLUMN_WIDTH / 2,
    width_ratios: Sequence[float] | None = None,
    share_y: bool = False,
) -> list[Axes]:
    """Add one axes to `figure` for each of `heights` (inches), row by row, and return them.

    A row has `column_count` axes, or fewer if each would be narrower than `min_width` inches. `width_ratios`
    applies only if it matches the resulting number of columns. With `share_y`, the axes of a row have one y axis.
    """
    column_count = max(1, min(column_count, len(heights), int(figure.bbox.width / figure.dpi / min_width)))
    row_heights = [
        max(heights[start : start + column_count]) for start in range(0, len(heights), column_count)
    ]
    ratios = width_ratios if width_ratios and len(width_ratios) == column_count else None
    grid = InchGrid(len(row_heights), column_count, figure, height_ratios=row_heights, width_ratios=ratios)  # type: ignore[arg-type]
    axes: list[Axes] = []
    for index in range(len(heights)):
        left_neighbour = axes[-1] if share_y and index % column_count else None
        axes.append(figure.add_subplot(grid[index], sharey=left_neighbour))
        if left_neighbour:
            axes[-1].tick_params(labelleft=False)
            axes[-1].yaxis.label.set_visible(False)
    return axes


def add_panel(figure: AnyFigure, height: float) -> Axes:
    """Add and return one axes that spans `figure` and is `height` inches tall."""
    return add_panels(figure, [height])[0]


def get_plot_height(ax: Axes) -> float:
    """Return the height in inches that the plotting area of `ax` will have after layout."""
    subplot_spec = ax.get_subplotspec()
    if subplot_spec and isinstance(grid := subplot_spec.get_gridspec(), InchGrid):
        return float(np.asarray(grid.get_height_ratios())[subplot_spec.rowspan.start])
    return ax.bbox.height / ax.figure.dpi
