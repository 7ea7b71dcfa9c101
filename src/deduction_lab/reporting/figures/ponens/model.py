"""The learning curve of one encoder, and those of the shipped paper-size runs."""

import pandas as pd
from matplotlib.axes import Axes

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel, add_panels
from deduction_lab.reporting.figures.ponens.axes import (
    add_curve_legend,
    configure_count_axis,
    describe_runs,
    draw_learning_curves,
    format_architecture,
)
from deduction_lab.reporting.figures.ponens.shipped_runs import SHIPPED_LABEL, describe_shipped_runs
from deduction_lab.reporting.figures.theme import COLUMN_WIDTH, PAGE_WIDTH, Drawing, Tables
from deduction_lab.reporting.shipped import read_shipped_tables


def _draw_curves_by_examples(ax: Axes, curves: pd.DataFrame) -> None:
    draw_learning_curves(ax, curves, x_column="examples")
    configure_count_axis(ax.xaxis)


def _format_shipped_title(seeds: pd.DataFrame) -> str:
    first_run, unfinished_count = seeds.iloc[0], (~seeds.finished).sum()
    lines = [f"{format_architecture(first_run)}, {first_run.recipe}"]
    lines += ["one letter held out"] * first_run.dataset.endswith("_unseen")
    counts = [f"{seeds.solved.sum()} of {seeds.finished.sum()} solved"] * bool(seeds.finished.any())
    counts += [f"{unfinished_count} unfinished"] * bool(unfinished_count)
    return "\n".join([*lines, ", ".join(counts)])


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables`, one run (`main`) and its `curve`, above the curves of any shipped runs."""
    run, shipped = tables["main"].iloc[0], read_shipped_tables("ponens_model")
    notes = [describe_runs(tables["main"]), f"stored in {run['run']}"]
    figure = ResponsiveFigure(PAGE_WIDTH if shipped else COLUMN_WIDTH)
    top, *bottom = figure.add_subfigure_rows(2) if shipped else [figure]
    _draw_curves_by_examples(add_panel(top, 1.8), tables["curve"])
    for subfigure in bottom:
        groups, curves = shipped["main"].groupby(["layers", "heads", "recipe", "dataset"]), shipped["curve"]
        axes = add_panels(subfigure, [1.2] * groups.ngroups, column_count=4, min_width=1.5, share_y=True)
        for ax, (_, seeds) in zip(axes, groups, strict=True):
            _draw_curves_by_examples(ax, curves[curves["run"].isin(seeds["run"])])
            ax.set_title(_format_shipped_title(seeds), fontsize=6.5)
        subfigure.suptitle(f"Paper-size models at level 2: {SHIPPED_LABEL}", size=8)
        notes += describe_shipped_runs(shipped["main"])
    add_curve_legend(figure)
    figure.suptitle(
        f"Level {run.level}, {format_architecture(run)}, seed {run.seed}: {run.test_accuracy:.1%} on test"
    )
    return Drawing(figure, " · ".join(notes))
