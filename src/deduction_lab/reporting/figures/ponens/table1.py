"""Table 1: ablations of one model, beside the paper's and the grid's."""

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels, is_narrow
from deduction_lab.reporting.figures.ponens.axes import describe_runs, format_architecture, format_count
from deduction_lab.reporting.figures.ponens.shipped_runs import SHIPPED_LABEL, describe_shipped_runs
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, SEQUENTIAL, Drawing, Tables
from deduction_lab.reporting.shipped import read_shipped_tables

_COMPONENT_LABELS = {
    "baseline": "nothing",
    "attention": "all attention",
    "head": "one head",
    "first_residual": "first residual",
    "second_residual": "second residual",
    "feedforward": "feed-forward",
    "block": "one block",
    "all_blocks": "all blocks",
    "positions": "positions",
}
_TABLE_ROW_HEIGHT = 0.16  # Inches.


def _draw_accuracy_table(ax: Axes, cells: pd.DataFrame, column: str, value: str, title: str) -> None:
    order = cells.sort_values(
        "component", key=lambda components: components.map(list(_COMPONENT_LABELS).index), kind="stable"
    ).removed.unique()
    grid = cells.pivot_table(index="removed", columns=column, values=value).reindex(order) * 100
    sns.heatmap(
        grid,
        annot=True,
        fmt=".1f",
        annot_kws={"size": 5.5 if is_narrow(ax.figure) else 6.5},
        vmin=50,
        vmax=115,
        cmap=SEQUENTIAL,
        cbar=False,
        linewidths=0.5,
        yticklabels=True,
        ax=ax,
    )
    ax.tick_params(rotation=0, length=0)
    ax.set(title=title, ylabel="")


def _label_ablations(cells: pd.DataFrame) -> pd.DataFrame:
    """Return one model's `cells` with text for the table's rows (`removed`) and columns (`layer`)."""
    head_labels = "head " + cells["head"].astype("Int64").astype(str)
    return cells.assign(
        removed=head_labels.where(cells["head"].notna(), cells.component.map(_COMPONENT_LABELS)),
        layer=cells.layer.astype("Int64").astype(str).where(cells.layer.notna(), "all"),
    )


def _draw_featured_model(ax: Axes, cells: pd.DataFrame, title: str) -> None:
    first_row = cells.iloc[0]
    title += f": {format_architecture(first_row)}" + ("" if first_row.solved else " (UNSOLVED)")
    _draw_accuracy_table(ax, cells, "layer", "accuracy", title)
    ax.set(xlabel="from layer", ylabel="removed")


def _draw_grid_means(ax: Axes, grid: pd.DataFrame, panel_letter: str) -> None:
    if grid.empty:
        ax.set_axis_off()
        ax.set_title("No model was solved")
        return
    title = f"{panel_letter}  Mean of {format_count(grid['run'].nunique(), 'solved model')}"
    cells = grid.assign(removed=grid.component.map(_COMPONENT_LABELS))
    _draw_accuracy_table(ax, cells, "layers", "accuracy", title)
    ax.set_xlabel("layers in the model")


def _get_panel_heights(featured: pd.DataFrame, grid: pd.DataFrame) -> list[float]:
    return [
        _TABLE_ROW_HEIGHT * count for count in (featured.removed.nunique(), max(grid.component.nunique(), 1))
    ]


def draw_figure(tables: Tables) -> Drawing:
    """Return Table 1 from `tables`, the featured model (`main`) and all solved ones (`grid`), above any shipped."""
    featured, grid = _label_ablations(tables["main"]), tables["grid"]
    shipped = read_shipped_tables("ponens_table1")
    figure = ResponsiveFigure(PAGE_WIDTH)
    subfigures = iter(figure.add_subfigure_rows(1 + is_narrow(figure) + bool(shipped)))
    featured_height, grid_height = _get_panel_heights(featured, grid)
    if is_narrow(figure):
        axes = add_panels(next(subfigures), [featured_height] * 2, min_width=1.4)
        axes += add_panels(next(subfigures), [grid_height])
    else:
        heights = [featured_height, featured_height, grid_height]
        axes = add_panels(next(subfigures), heights, column_count=3, min_width=1.5)
    featured_ax, paper_ax, grid_ax = axes
    _draw_featured_model(featured_ax, featured, "a  Here")
    if featured.paper.notna().any():
        _draw_accuracy_table(paper_ax, featured, "layer", "paper", "b  The paper's Table 1")
        paper_ax.set(xlabel="from layer", yticks=[])
    else:
        paper_ax.set_axis_off()
    _draw_grid_means(grid_ax, grid, "c")
    problems_note = f"{featured.problems.iloc[0]:,} test problems" + (
        f", and at least {grid.problems.min():,} for each other model" if len(grid) else ""
    )
    notes = [describe_runs(pd.concat([featured, grid])), problems_note]
    if shipped:
        subfigure, featured, grid = next(subfigures), _label_ablations(shipped["main"]), shipped["grid"]
        featured_ax, grid_ax = add_panels(subfigure, _get_panel_heights(featured, grid), width_ratios=(3, 2))
        _draw_featured_model(featured_ax, featured, f"d  Recipe {featured.recipe.iloc[0]}")
        _draw_grid_means(grid_ax, grid, "e")
        subfigure.suptitle(f"Paper-size models: {SHIPPED_LABEL}", size=8)
        notes += describe_shipped_runs(grid)
    figure.suptitle("Test accuracy (%) with one component removed; chance is 50")
    return Drawing(figure, " · ".join(notes))
