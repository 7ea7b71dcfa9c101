"""Accuracy on problems whose forward and backward chains differ in length."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from deduction_lab.reporting.figures.beyond.labels import describe_trained_models, format_model_name
from deduction_lab.reporting.figures.heatmaps import add_colourbar, annotate_cells
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.ponens.axes import format_count
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, Drawing, Tables


def _draw_accuracy_heatmap(ax: Axes, cells: pd.DataFrame) -> AxesImage:
    """Draw the mean over seeds. The title gives their range, since seeds that follow opposite chains average out."""
    grid = cells.pivot_table(index="forward", columns="backward", values="accuracy") * 100
    image = ax.imshow(grid, cmap="RdBu", vmin=0, vmax=100, origin="lower", aspect="auto")
    annotate_cells(ax, grid.map("{:.0f}".format, na_action="ignore"), (grid - 50).abs() > 30, font_size=5)
    for steps in cells[cells.in_distribution].forward.unique():
        ax.add_patch(Rectangle((steps - 0.5, steps - 0.5), 1, 1, fill=False, edgecolor="gold", linewidth=1))
    by_seed = cells[cells.ends_disagree].groupby("seed").accuracy.mean()
    accuracy_range = " to ".join(dict.fromkeys(f"{score:.0%}" for score in (by_seed.min(), by_seed.max())))
    seeds = format_count(len(by_seed), "seed" if cells.solved.all() else "UNSOLVED seed")
    ax.set_title(f"{format_model_name(cells)}\n{seeds}\nends disagree: {accuracy_range}", size=6.5)
    ax.set(xticks=grid.columns, yticks=grid.index, xlabel="backward steps", ylabel="forward steps")
    ax.tick_params(length=0)
    return image


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables["main"]`, with a heatmap of accuracy by the two chain lengths for each model."""
    table, figure = tables["main"], ResponsiveFigure(PAGE_WIDTH)
    models = [cells for _, cells in table.groupby(["model", "solved"], sort=False)]
    axes = add_panels(
        figure, [max(1.15, 0.12 * cells.forward.nunique()) for cells in models], column_count=4, min_width=1.6
    )
    images = [_draw_accuracy_heatmap(ax, cells) for ax, cells in zip(axes, models, strict=True)]
    add_colourbar(images[0], axes, "accuracy (%), mean over seeds")
    figure.suptitle(
        "Accuracy when the chain is cut anywhere: a model that steps forward scores 100% throughout"
    )
    notes = (
        "forward steps can be taken from the initial fact, and decide the right answer; backward steps lead back "
        "from the final fact · boxed: the paper's problems, in which both ends give the same answer · "
        "ends disagree: each seed's accuracy where the backward steps would give the other answer"
    )
    return Drawing(
        figure, f"{describe_trained_models(table)} · {table.problems.iloc[0]:,} problems a cell · {notes}"
    )
