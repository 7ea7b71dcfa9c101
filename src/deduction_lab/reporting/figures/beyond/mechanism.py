"""Patching scores by layer and role."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from deduction_lab.reporting.figures.beyond.labels import describe_trained_models, format_model_name
from deduction_lab.reporting.figures.heatmaps import add_colourbar, annotate_cells
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels, is_narrow
from deduction_lab.reporting.figures.ponens.axes import ROLES_NOTE, format_count
from deduction_lab.reporting.figures.theme import DIVERGING, PAGE_WIDTH, Drawing, Tables


def _pivot_scores(cells: pd.DataFrame, each_seed: bool) -> pd.DataFrame:
    """Return scores by layer and position, in one band of rows for each seed if `each_seed`.

    Otherwise there is one band for the mean of the solved seeds, and one for that of the unsolved.
    """
    unsolved_label = cells.solved.map({True: "", False: " UNSOLVED"})
    if each_seed:
        band = "seed " + cells.seed.astype(str) + unsolved_label
    else:
        band = (
            cells.groupby("solved").seed.transform("nunique").map(lambda n: format_count(n, "seed"))
            + unsolved_label
        )
    return (
        cells.assign(band=band)
        .groupby(["band", "layer", "position"], sort=False)
        .score.mean()
        .unstack(sort=False)
    )


def _draw_score_heatmap(ax: Axes, cells: pd.DataFrame, scores: pd.DataFrame) -> AxesImage:
    layer_count, roles = cells.layers.iloc[0], cells.drop_duplicates("position")
    image = ax.imshow(scores, cmap=DIVERGING, vmin=-1, vmax=1, origin="lower", aspect="auto")
    texts = scores.map(lambda score: f"{score:.1f}".replace("0.", ".").replace("1.0", "1"))
    annotate_cells(ax, texts.where(scores.abs() >= 0.15), scores.abs() > 0.6, font_size=5)
    for row in range(layer_count, len(scores), layer_count):
        ax.axhline(row - 0.5, color="black", linewidth=0.5)
    label_bands = len(scores) > layer_count or not cells.solved.all()
    row_labels = [f"{band}:  1" if layer == 1 and label_bands else str(layer) for band, layer in scores.index]
    ax.set_xticks(roles.position, roles.role.mask(roles.changed, "• " + roles.role), rotation=90, size=6)
    ax.set_yticks(range(len(row_labels)), row_labels, size=5.5)
    ax.tick_params(length=0)
    ax.set_ylabel("layer", size=6.5)
    ax.set_title(f"{format_model_name(cells)}: cut {cells.cut.iloc[0]}", size=7)
    return image


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables["main"]`, with a heatmap of patching scores for each model and kind of pair."""
    table, figure = tables["main"], ResponsiveFigure(PAGE_WIDTH)
    each_seed = not is_narrow(figure)
    groups = [
        cells
        for _, model_cells in table.groupby("model", sort=False)
        for _, cells in model_cells.groupby("cut", sort=False)
    ]
    scores = [_pivot_scores(cells, each_seed) for cells in groups]
    axes = add_panels(figure, [0.09 * len(grid) for grid in scores], table.cut.nunique(), share_y=True)
    images = [_draw_score_heatmap(*arguments) for arguments in zip(axes, groups, scores, strict=True)]
    add_colourbar(images[0], axes, "score", ticks=[-1, 0, 1])
    figure.suptitle("Which token carries the answer into each layer?")
    notes = [
        f"{table.pairs.iloc[0]:,} pairs of a True problem and a False counterpart, whose chain is cut",
        "one token's residual stream is patched into the False problem",
        "a score of 1 restores the True problem's output",
        "the table has intervals" if each_seed else "means over seeds; the table has each seed",
        "a dot marks the letters in which a pair differs",
    ]
    return Drawing(figure, " · ".join([describe_trained_models(table), *notes, ROLES_NOTE]))
