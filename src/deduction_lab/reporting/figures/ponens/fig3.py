"""Figure 3: time to convergence over the grid."""

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from deduction_lab.reporting.figures.bars import get_rows_height, set_row_labels
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel, add_panels
from deduction_lab.reporting.figures.ponens.axes import (
    compute_error_bars,
    compute_offsets,
    configure_count_axis,
    configure_examples_axis,
    describe_runs,
    draw_example_counts,
    format_interval_note,
)
from deduction_lab.reporting.figures.ponens.shipped_runs import (
    SHIPPED_LABEL,
    describe_shipped_runs,
    read_shipped_runs,
)
from deduction_lab.reporting.figures.theme import GREY, PAGE_WIDTH, PALETTE, SEQUENTIAL, Drawing, Tables

_SHIPPED_ROW_KEYS = ["layers", "heads", "recipe"]


def _draw_example_means(ax: Axes, runs: pd.DataFrame, summary: pd.DataFrame) -> None:
    for index, (layers, means) in enumerate(summary.groupby("layers")):
        colour, offset = PALETTE[index % len(PALETTE)], 0.05 * (index - (summary.layers.nunique() - 1) / 2)
        errors = compute_error_bars(means, "examples")
        ax.errorbar(means.heads + offset, means.examples, errors, fmt="none", color=colour, elinewidth=0.8)
        ax.plot(means.heads + offset, means.examples, "o-", ms=3.5, color=colour, label=f"{layers} layers")
        unsolved = runs[(runs.layers == layers) & ~runs.solved]
        ax.scatter(unsolved.heads + offset, unsolved.examples, marker="x", s=14, color=colour)
    ax.set(xlabel="attention heads", ylabel="training examples", yscale="log", xticks=summary.heads.unique())
    configure_count_axis(ax.yaxis)
    epoch_size = (runs.examples / runs.epochs).median()
    conversions = lambda examples: examples / epoch_size, lambda epochs: epochs * epoch_size
    epochs_axis = ax.secondary_yaxis("right", conversions, ylabel="epochs")
    epochs_axis.yaxis.set_major_formatter("{x:g}")
    epochs_axis.yaxis.set_minor_formatter("")


def _draw_solved_counts(ax: Axes, summary: pd.DataFrame) -> None:
    cells = summary.assign(text=summary.solved.astype(str) + "/" + summary.runs.astype(str))
    fractions, text = (
        cells.pivot(index="layers", columns="heads", values=column) for column in ("share_solved", "text")
    )
    sns.heatmap(
        fractions,
        annot=text,
        fmt="",
        vmin=0,
        vmax=1.3,
        cmap=SEQUENTIAL,
        cbar=False,
        linewidths=1,
        xticklabels=True,
        yticklabels=True,
        ax=ax,
    )
    ax.set_xlabel("attention heads")
    ax.tick_params(axis="y", rotation=0)


def _draw_shipped_rows(ax: Axes, shipped: pd.DataFrame, runs: pd.DataFrame) -> None:
    """Draw a row for each shipped architecture and recipe, with the same architecture's `runs` in grey."""
    labels = []
    for row_index, ((layers, heads, recipe), seeds) in enumerate(shipped.groupby(_SHIPPED_ROW_KEYS)):
        finished, unfinished = seeds[seeds.finished], seeds[~seeds.finished]
        draw_example_counts(ax, row_index, runs[(runs.layers == layers) & (runs.heads == heads)], GREY)
        draw_example_counts(ax, row_index, finished, (0, 0, 0))
        y = row_index + compute_offsets(len(unfinished))
        ax.plot(unfinished.examples, y, ">", color="black", fillstyle="none", markersize=4, mew=0.8)
        counts = [f"{finished.solved.sum()}/{len(finished)} solved"] * bool(len(finished))
        counts += [f"{len(unfinished)} unfinished"] * bool(len(unfinished))
        ax.text(1.02, row_index, "\n".join(counts), transform=ax.get_yaxis_transform(), va="center", size=6)
        labels.append(f"{layers} × {heads}, {recipe}")
    set_row_labels(ax, labels)
    configure_examples_axis(ax, pd.concat([shipped, runs]))
    ax.plot([], [], "o", color="black", markersize=3, label="c: shipped run")
    ax.plot([], [], "o", color=GREY, markersize=3, label="c: trained here")
    if not shipped.finished.all():
        ax.plot([], [], ">", color="black", fillstyle="none", markersize=4, mew=0.8, label="c: unfinished")


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 3 from `tables`, the runs (`main`) and their `summary`, above any shipped runs."""
    runs, summary = tables["main"], tables["summary"].sort_values(["layers", "heads"])
    shipped = read_shipped_runs().query("layers > 1")
    figure = ResponsiveFigure(PAGE_WIDTH)
    top, *bottom = figure.add_subfigure_rows(2) if len(shipped) else [figure]
    examples_ax, solved_ax = add_panels(top, [1.9, 0.22 * summary.layers.nunique()], width_ratios=(3, 2))
    _draw_example_means(examples_ax, runs, summary)
    examples_ax.set_title("a  Training needed to pass 99%")
    if not runs.solved.all() or (shipped.finished & ~shipped.solved).any():
        examples_ax.scatter([], [], marker="x", s=14, color="0.3", label="unsolved after all its epochs")
    _draw_solved_counts(solved_ax, summary)
    solved_ax.set_title(f"b  Runs that passed it: {runs.solved.mean():.0%}")
    for subfigure in bottom:
        shipped_ax = add_panel(subfigure, get_rows_height(shipped.groupby(_SHIPPED_ROW_KEYS).ngroups, 0.22))
        _draw_shipped_rows(shipped_ax, shipped, runs)
        shipped_ax.set_title(f"c  Paper-size models (layers × heads): {SHIPPED_LABEL}")
    figure.legend()
    figure.suptitle("How depth and heads change the time to learn level 2")
    notes = [describe_runs(runs), "points in a: mean of solved runs", format_interval_note(summary)]
    notes += ["the recipe is adjusted for one head and for two layers"] * (runs.recipe.iloc[0] == "fast")
    return Drawing(figure, " · ".join([*notes, *describe_shipped_runs(shipped)]))
