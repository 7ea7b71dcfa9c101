"""Section 5.2: level 3."""

import pandas as pd

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.ponens.axes import (
    add_curve_legend,
    describe_runs,
    draw_learning_curves,
    format_architecture,
)
from deduction_lab.reporting.figures.theme import COLUMN_WIDTH, PAGE_WIDTH, Drawing, Tables

_PANEL_KEYS = ["arm", "layers", "heads", "optimiser", "learning_rate"]


def _format_optimiser(run: pd.Series) -> str:
    return f"{run.optimiser.capitalize()} at {run.learning_rate:g}"


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables` (`main`, `curves`), with a panel for each arm, architecture and optimiser."""
    runs, curves = tables["main"], tables["curves"]
    groups = runs.groupby(_PANEL_KEYS, sort=False)
    figure = ResponsiveFigure(PAGE_WIDTH if groups.ngroups > 1 else COLUMN_WIDTH)
    axes = add_panels(figure, [1.3] * groups.ngroups, column_count=4, min_width=1.5, share_y=True)
    descriptions = {
        describe: runs.apply(describe, axis=1).unique()
        for describe in (format_architecture, _format_optimiser)
    }
    common = [values for values in descriptions.values() if len(values) == 1]
    for ax, (_, group) in zip(axes, groups, strict=True):
        first_run = group.iloc[0]
        draw_learning_curves(ax, curves[curves["run"].isin(group["run"])])
        lines = [f"Level {first_run.level}, {first_run.train_problems:,} problems"]
        lines += [f"with {first_run.aids}"] * (first_run.aids != "none")
        lines += [describe(first_run) for describe, values in descriptions.items() if len(values) > 1]
        lines += [f"arm “{first_run.arm}”", f"{group.solved.sum()} of {len(group)} solved"]
        ax.set_title("\n".join(lines), fontsize=6.5)
        ax.set_xlabel(f"epochs\n({group.examples_trained.max():,} examples)", fontsize=6.5)
    add_curve_legend(figure)
    figure.suptitle("Learning level 3" + ", beside level 2 as a control" * (runs.level.nunique() > 1))
    notes = [describe_runs(runs), *(values[0] for values in common), "a line is a seed"]
    return Drawing(figure, " · ".join([*notes, "the paper allowed 9 billion examples"]))
