"""Lay out a finished figure at a fixed width: wrap or rotate its text, and increase its height to hold it."""

import textwrap
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from deduction_lab.reporting.figures.layout import AnyFigure, InchGrid, ResponsiveFigure, get_plot_height

MIN_FONT_SIZE = 5  # Points; the minimum that journals allow.
_MARGIN = 0.05  # Inches.
_INITIAL_LABEL_HEIGHT = 1.3  # Inches reserved for the labels of a row of panels until they are measured.


def _wrap_text(text: Text, max_pixels: float) -> bool:
    """Insert line breaks until `text` is at most `max_pixels` long. Return whether it changed."""
    original = text.get_text()
    lines, dimension = original.split("\n"), int(text.get_rotation() == 90)
    line_length = max(map(len, lines))
    while line_length > 6 and (length := text.get_window_extent().size[dimension]) > max_pixels:
        line_length = max(6, min(line_length - 1, int(line_length * max_pixels / length * 1.05)))
        text.set_text("\n".join(textwrap.fill(line, line_length) for line in lines))
    return text.get_text() != original


def _find_title_artists(ax: Axes) -> list[Text]:
    title = ax.get_title("left")
    return [
        text for text in ax.get_children() if title and isinstance(text, Text) and text.get_text() == title
    ]


def _find_suptitle_artists(figure: AnyFigure) -> list[Text]:
    return [text for text in figure.texts if text.get_text() == figure.get_suptitle()]


def _separate_tick_labels(ax: Axes) -> bool:
    """Resolve overlaps between the x tick labels of `ax`, and return whether there were any.

    Category labels are rotated and shrunk. A numeric axis loses every second tick.
    """
    low, high = sorted(ax.get_xlim())
    labels = [
        text for text in ax.get_xticklabels() if text.get_text() and low <= text.get_position()[0] <= high
    ]
    boxes = sorted((text.get_window_extent() for text in labels), key=lambda box: box.x0)
    if not any(right.x0 - left.x1 < 0.015 * ax.figure.dpi for left, right in pairwise(boxes)):
        return False
    positions = [text.get_position()[0] for text in labels]
    if not isinstance(ax.xaxis.get_major_locator(), FixedLocator):
        ax.xaxis.set_major_locator(FixedLocator(positions[::2]))
        return True
    tick_spacing = np.diff(
        np.sort(ax.get_xaxis_transform().transform([(x, 0) for x in positions])[:, 0])
    ).min()
    font_size = np.clip(
        0.9 * tick_spacing * 72 / ax.figure.dpi, MIN_FONT_SIZE, float(labels[0].get_fontsize())
    )
    should_rotate = max(len(text.get_text()) for text in labels) > 1
    ax.tick_params(axis="x", labelsize=font_size, labelrotation=90 * should_rotate)
    return True


def _fit_axes_labels(ax: Axes, figure: Figure) -> bool:
    """Wrap the title and x label of `ax` and separate its tick labels. Return whether any of them changed.

    A title may extend to the next title in its row, and an x label halfway to the next panel.
    """
    box, margin = ax.bbox, _MARGIN * figure.dpi
    other_axes = [other for other in figure.axes if other is not ax and other.get_subplotspec()]
    same_row = [other for other in other_axes if other.bbox.y0 < box.y1 and box.y0 < other.bbox.y1]
    to_the_right = [other for other in same_row if other.bbox.x0 > box.x0]
    title_limit = min([figure.bbox.x1, *(other.bbox.x0 for other in to_the_right if other.get_title("left"))])
    gaps = [
        max(other.bbox.x0 - box.x1, box.x0 - other.bbox.x1) / 2 for other in same_row if other.get_xlabel()
    ]
    label_overhang = min([box.x0, figure.bbox.x1 - box.x1, *gaps])
    wrapped = [_wrap_text(title, title_limit - box.x0 - margin) for title in _find_title_artists(ax)]
    return any(
        [
            *wrapped,
            _wrap_text(ax.xaxis.label, box.width + 2 * label_overhang - margin),
            _separate_tick_labels(ax),
        ]
    )


def _rebuild_legend(legend: Legend, figure: Figure) -> Legend:
    """Replace `legend` by one with the fewest rows that fit; matplotlib cannot change an existing legend's columns."""
    handles = [handle or Line2D([], [], visible=False) for handle in legend.legend_handles]
    labels = [text.get_text() for text in legend.get_texts()]
    title, max_width = legend.get_title().get_text(), figure.bbox.width - 2 * _MARGIN * figure.dpi
    for columns in sorted({-(-len(labels) // rows) for rows in range(1, len(labels) + 1)}, reverse=True):
        legend.remove()
        legend = figure.legend(
            handles, labels, title=title, ncols=columns, loc="lower center", borderaxespad=0
        )
        if legend.get_window_extent().width <= max_width:
            return legend
    for text in legend.get_texts():
        _wrap_text(text, max_width - 0.4 * figure.dpi)
    return legend


def _find_inch_grid_axes(figure: AnyFigure) -> list[Axes]:
    """Return the axes that lie directly in an `InchGrid` of `figure`."""
    return [ax for ax in figure.axes if ax.figure is figure and isinstance(ax.get_gridspec(), InchGrid)]


def _get_row_heights(figure: AnyFigure) -> np.ndarray:
    grid = _find_inch_grid_axes(figure)[0].get_gridspec()
    return np.asarray(grid.get_height_ratios() if grid else [])


def _compute_required_height(figure: AnyFigure, current_height: float) -> float:
    """Return the height in inches at which the plotting areas of `figure` get their requested heights."""
    first_ax = _find_inch_grid_axes(figure)[0]
    return float(
        current_height
        + _get_row_heights(figure).sum() * (1 - first_ax.bbox.height / figure.dpi / get_plot_height(first_ax))
    )


def lay_out_figure(figure: Figure, show_title: bool = True, footer: str = "") -> None:
    """Lay out `figure` at its current width, with its title on top if `show_title`, and its legends and `footer` below.

    A figure built with `layout.add_panels` gets the height that its panels request. In any other, the axes keep the
    figure's current height.
    """
    dpi, margin = figure.dpi, _MARGIN * figure.dpi
    subfigures: list[AnyFigure] = [*figure.subfigs] or [figure]
    has_inch_grids = isinstance(figure, ResponsiveFigure) and all(
        _find_inch_grid_axes(subfigure) for subfigure in subfigures
    )
    suptitles = _find_suptitle_artists(figure)
    if not show_title:
        for text in suptitles:
            text.set_text("")
        suptitles = []
    footers = [figure.text(0, 0, footer, fontsize=6, color="0.35", va="bottom")] if footer else []
    for text in [
        *suptitles,
        *footers,
        *(text for subfigure in figure.subfigs for text in _find_suptitle_artists(subfigure)),
    ]:
        _wrap_text(text, figure.bbox.width - 3 * margin)
    for ax in figure.axes:
        _wrap_text(ax.yaxis.label, (get_plot_height(ax) + 0.35) * dpi)
    legends = [_rebuild_legend(legend, figure) for legend in list(figure.legends)]
    title_height = sum(text.get_window_extent().height / dpi + 2 * _MARGIN for text in suptitles)
    bottom_offsets = np.cumsum(
        [0, *(item.get_window_extent().height / dpi + _MARGIN for item in [*footers, *legends])]
    )

    def apply_layout(heights: list[float]) -> None:
        total_height = title_height + sum(heights) + bottom_offsets[-1]
        figure.set_figheight(total_height)
        if isinstance(figure, ResponsiveFigure) and figure.subfigure_grid:
            figure.subfigure_grid.set_height_ratios(heights)
        left, bottoms = _MARGIN / figure.get_figwidth(), (bottom_offsets + _MARGIN) / total_height
        for text in suptitles:
            figure.suptitle(text.get_text(), x=left, y=1 - _MARGIN / total_height, ha="left")
        for text in footers:
            text.set_position((left, bottoms[0]))
        for legend, bottom in zip(legends, bottoms[len(footers) :], strict=False):
            legend.set_bbox_to_anchor((0.5, bottom))
        area = (0, bottom_offsets[-1] / total_height, 1, sum(heights) / total_height)
        engine = ConstrainedLayoutEngine(h_pad=_MARGIN, w_pad=_MARGIN, hspace=0, wspace=0, rect=area)
        figure.set_layout_engine(engine)
        engine.execute(figure)

    heights = (
        [(_get_row_heights(subfigure) + _INITIAL_LABEL_HEIGHT).sum() for subfigure in subfigures]
        if has_inch_grids
        else [figure.get_figheight()]
    )
    apply_layout(heights)
    if any([_fit_axes_labels(ax, figure) for ax in figure.axes]):  # noqa: C419 (must not short-circuit)
        apply_layout(heights)
    if has_inch_grids:
        apply_layout(
            [
                _compute_required_height(subfigure, height)
                for subfigure, height in zip(subfigures, heights, strict=True)
            ]
        )
