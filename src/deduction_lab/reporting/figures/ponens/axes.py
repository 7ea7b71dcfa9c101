"""Footers, axes and curves that several modus-ponens figures use."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from deduction_lab.reporting.figures.theme import BLUE, GREY, ORANGE, RED

CURVE_COLOURS = {"train_accuracy": ORANGE, "validation_accuracy": BLUE}
ROLES_NOTE = (
    "S: the start token, from which the answer is read; F0 and B0: the initial and the final fact; F1, F2, …: rules "
    "that follow on from F0; B1, B2, …: rules that lead back from B0; N: other rules; (a): a rule's antecedent; "
    "(c): its consequent"
)
_PAPER_BEST_UNSEEN_ACCURACY = 0.93
_RECIPE_NOTES = {
    "scaled": " (small models, initialised to attend to matching letters)",
    "fast": " (small models, not the paper's training)",
}


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, such as `1 run` or `2,000 runs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_runs(runs: pd.DataFrame, include_aids: bool = True) -> str:
    """Return footer text with the recipes of `runs`, their training aids if `include_aids`, and their number."""
    recipes = " and ".join(f"{name} recipe{_RECIPE_NOTES.get(name, '')}" for name in runs.recipe.unique())
    aids_text = f" · training aids: {'; '.join(runs.aids.unique())}" * include_aids
    run_count = (
        runs["run"].nunique()
        if "run" in runs
        else len(runs.drop_duplicates(["layers", "heads", "aids", "seed"]))
    )
    return f"{recipes}{aids_text} · {format_count(run_count, 'run')}"


def format_architecture(run: pd.Series) -> str:
    """Return the depth and head count of `run`, such as `3 layers × 1 head`."""
    return f"{format_count(run.layers, 'layer')} × {format_count(run.heads, 'head')}"


def format_interval_note(summary: pd.DataFrame) -> str:
    """Return footer text that says what the error bars of `summary` mean, or why there are none."""
    return "bars: 95% interval over seeds" if summary.runs.max() > 1 else "one seed each, so no intervals"


def configure_accuracy_axis(ax: Axes, label: str, lower_limit: float = 0.44) -> None:
    """Make the y axis of `ax` a percentage from `lower_limit`, titled `label`, with lines at chance and 99%."""
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set(ylabel=label, ylim=(lower_limit, 1.02))
    for accuracy in (0.5, 0.99):
        ax.axhline(accuracy, color=GREY, linewidth=0.6, linestyle=":", zorder=0)


def configure_count_axis(axis: Axis) -> None:
    """Give `axis` tick labels such as 50k and 1M."""
    if axis.get_scale() == "log":
        axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_formatter(NullFormatter())


def draw_learning_curves(ax: Axes, curves: pd.DataFrame, x_column: str = "epochs") -> None:
    """Draw the training and validation accuracy of each run in `curves` on `ax`, against `x_column`."""
    has_several_runs = curves["run"].nunique() > 1
    for _, curve in curves.groupby("run"):
        for column, colour in CURVE_COLOURS.items():
            ax.plot(
                curve[x_column],
                curve[column],
                color=colour,
                linewidth=1,
                alpha=0.6 if has_several_runs else 1,
            )
    configure_accuracy_axis(ax, "accuracy")
    ax.set(xlabel=x_column, xlim=(0, None))


def add_curve_legend(figure: Figure) -> None:
    """Add the legend of `draw_learning_curves` to `figure`."""
    lines = [Line2D([], [], color=colour) for colour in CURVE_COLOURS.values()]
    lines.append(Line2D([], [], color=GREY, linewidth=0.6, linestyle=":"))
    figure.legend(lines, ["training", "validation", "chance, and 99%"])


def compute_offsets(marker_count: int, total_width: float = 0.45) -> np.ndarray:
    """Return `marker_count` evenly spaced offsets within `total_width`, centred on zero, to separate markers."""
    return (np.arange(marker_count) - (marker_count - 1) / 2) * total_width / max(marker_count, 1)


def draw_unseen_letter_accuracies(ax: Axes, groups: Mapping[str, pd.Series]) -> None:
    """Draw each seed's accuracy in each of `groups` on `ax`, with lines at 99% and at the paper's best result."""
    for x, accuracies in enumerate(groups.values()):
        positions, label = x + compute_offsets(len(accuracies)), None if x else "one seed, trained here"
        ax.scatter(positions, accuracies, s=14, color=BLUE, zorder=3, clip_on=False, label=label)
    ax.axhline(0.99, color=GREY, linestyle=":", linewidth=0.8, label="solved: 99%")
    label = f"the paper's best: {_PAPER_BEST_UNSEEN_ACCURACY:.0%}"
    ax.axhline(_PAPER_BEST_UNSEEN_ACCURACY, color=RED, linestyle="--", linewidth=0.8, label=label)
    ax.set_xticks(range(len(groups)), list(groups))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    lowest = min(0.91, *(accuracies.min() for accuracies in groups.values()))
    ax.set(ylabel="accuracy", xlim=(-0.5, len(groups) - 0.5), ylim=(lowest - 0.01, 1.002))


SOLVED_HANDLES = [
    Line2D([], [], color=GREY, marker="o", markersize=3, linestyle="", label="a seed passed 99%"),
    Line2D(
        [],
        [],
        color=GREY,
        marker="x",
        markersize=3.5,
        mew=0.9,
        linestyle="",
        label="a seed was stopped unsolved",
    ),
]


def draw_example_counts(ax: Axes, row_index: int, seeds: pd.DataFrame, colour: Sequence[float]) -> None:
    """Mark the training examples of each of `seeds` at `row_index` of `ax` in `colour`, as `SOLVED_HANDLES` shows."""
    y, solved = row_index + compute_offsets(len(seeds)), seeds.solved.to_numpy()
    ax.plot(seeds.examples[solved], y[solved], "o", color=colour, markersize=3, mew=0)
    ax.plot(seeds.examples[~solved], y[~solved], "x", color=colour, markersize=3.5, mew=0.9)


def configure_examples_axis(ax: Axes, runs: pd.DataFrame) -> None:
    """Make the x axis of `ax` a logarithmic count of training examples that covers all `runs`."""
    limits = runs.examples.min() / 1.8, runs.examples.max() * 1.8
    ax.set(xlabel="training examples", xscale="log", xlim=limits)
    configure_count_axis(ax.xaxis)
    ax.grid(axis="y", color="0.92")


def compute_error_bars(table: pd.DataFrame, column: str) -> list[pd.Series]:
    """Return matplotlib's `yerr` for `column` of `table` from its `_low` and `_high` columns; zero if null."""
    distances = table[column] - table[f"{column}_low"], table[f"{column}_high"] - table[column]
    return [distance.fillna(0).clip(lower=0) for distance in distances]
