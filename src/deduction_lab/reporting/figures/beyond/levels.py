"""Higher levels: which models solve them, with hints and without."""

import pandas as pd
from matplotlib.axes import Axes

from deduction_lab.reporting.figures.bars import get_rows_height, set_row_labels
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels, is_narrow
from deduction_lab.reporting.figures.ponens.axes import (
    SOLVED_HANDLES,
    configure_accuracy_axis,
    configure_count_axis,
    configure_examples_axis,
    describe_runs,
    draw_example_counts,
)
from deduction_lab.reporting.figures.theme import BLUE, PAGE_WIDTH, PALETTE, Drawing, Tables

_TRIAL_KEYS = ["level", "recipe", "aids", "layers", "heads", "arm"]


def _group_by_trial(runs: pd.DataFrame) -> list[pd.DataFrame]:
    return [seeds for _, seeds in runs.groupby(_TRIAL_KEYS)]


def _format_trial_label(run: pd.Series) -> str:
    aids = "no aids" if run.aids == "none" else run.aids
    return f"level {run.level}, {run.layers} × {run.heads}, {run.recipe}\n{aids.replace(' problems', '')}"


def _draw_trial_rows(
    ax: Axes, trials: list[pd.DataFrame], colours: list[tuple[float, float, float]], runs: pd.DataFrame
) -> None:
    """Draw a row for each of `trials`, with its number of solved seeds and its best test accuracy on the right."""
    for row, (seeds, colour) in enumerate(zip(trials, colours, strict=True)):
        draw_example_counts(ax, row, seeds, colour)
        result = f"{seeds.solved.sum()}/{len(seeds)} solved\nbest {seeds.test_accuracy.max():.1%}"
        ax.text(1.02, row, result, transform=ax.get_yaxis_transform(), va="center", size=6)
    set_row_labels(ax, [_format_trial_label(seeds.iloc[0]) for seeds in trials])
    ax.tick_params(axis="y", labelsize=6)
    configure_examples_axis(ax, runs)


def _draw_validation_curves(
    ax: Axes, trials: list[pd.DataFrame], colours: list[tuple[float, float, float]], curves: pd.DataFrame
) -> None:
    for seeds, colour in zip(trials, colours, strict=True):
        for _, curve in curves[curves["run"].isin(seeds["run"])].groupby("run"):
            ax.plot(curve.examples, curve.validation_accuracy, color=colour, linewidth=0.8, alpha=0.8)
    configure_accuracy_axis(ax, "validation accuracy")
    configure_count_axis(ax.xaxis)
    ax.set_xlabel("training examples")


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables`: every run (`main`), and the learning `curves` of those without hints."""
    runs = tables["main"]
    with_hints = runs.aids.str.contains("hints")
    unhinted, hinted = _group_by_trial(runs[~with_hints]), _group_by_trial(runs[with_hints])
    figure = ResponsiveFigure(PAGE_WIDTH)
    subfigures, panel_letters = iter(figure.add_subfigure_rows(bool(unhinted) + bool(hinted))), iter("abc")
    if unhinted:
        colours = [PALETTE[index % len(PALETTE)] for index in range(len(unhinted))]
        rows_ax, curves_ax = add_panels(next(subfigures), [get_rows_height(len(unhinted), 0.24), 1.3])
        _draw_trial_rows(rows_ax, unhinted, colours, runs)
        _draw_validation_curves(curves_ax, unhinted, colours, tables["curves"])
        rows_ax.set_title(f"{next(panel_letters)}  Without hints")
        curves_ax.set_title(f"{next(panel_letters)}  The same runs as they learn")
    if hinted:
        half = len(hinted) if is_narrow(figure) or len(hinted) < 6 else -(-len(hinted) // 2)
        halves = [trials for trials in (hinted[:half], hinted[half:]) if trials]
        axes = add_panels(next(subfigures), [get_rows_height(half, 0.24)] * len(halves))
        for ax, trials in zip(axes, halves, strict=True):
            _draw_trial_rows(ax, trials, [BLUE] * len(trials), runs)
        axes[0].set_title(f"{next(panel_letters)}  With hints")
    figure.legend(handles=SOLVED_HANDLES)
    figure.suptitle("Problems that need three steps or more: which models solve them, and how soon")
    notes = (
        "rows give the level, layers × heads, recipe and aids · best: the highest test accuracy · "
        "hints: each letter's distance from the initial fact is taught too · loose: some training chains are cut "
        "at random · rising level: training starts at level 1"
    )
    return Drawing(figure, f"{describe_runs(runs, include_aids=False)} · {notes}")
