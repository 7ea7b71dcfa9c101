"""Figure 2: one-layer models."""

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.ponens.axes import (
    compute_error_bars,
    configure_accuracy_axis,
    describe_runs,
    format_interval_note,
)
from deduction_lab.reporting.figures.ponens.shipped_runs import (
    describe_shipped_runs,
    make_shipped_style,
    read_shipped_runs,
)
from deduction_lab.reporting.figures.theme import BLUE, COLUMN_WIDTH, RED, Drawing, Tables

_ACCURACY_COLUMN = "best_validation_accuracy"


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 2 from `tables`, the runs (`main`) and their `summary`, with any shipped one-layer runs."""
    runs, summary = tables["main"], tables["summary"].sort_values("heads")
    shipped = read_shipped_runs().query("layers == 1")
    figure = ResponsiveFigure(COLUMN_WIDTH)
    ax = add_panel(figure, 1.8)
    ax.scatter(runs.heads, runs[_ACCURACY_COLUMN], s=6, color=BLUE, alpha=0.35, linewidths=0)
    errors = compute_error_bars(summary, _ACCURACY_COLUMN)
    ax.errorbar(summary.heads, summary[_ACCURACY_COLUMN], errors, fmt="none", color=BLUE)
    ax.plot(summary.heads, summary[_ACCURACY_COLUMN], "o-", markersize=3, color=BLUE, label="trained here")
    for _, group in shipped.groupby(["recipe", "finished"]):
        style = make_shipped_style(group.recipe.iloc[0], group.finished.iloc[0])
        ax.plot(group.heads, group[_ACCURACY_COLUMN], **style)
    if len(shipped):
        figure.legend()
    configure_accuracy_axis(ax, "best validation accuracy")
    ax.set(xlabel="attention heads (logarithmic scale)", xscale="log")
    head_counts = sorted({*summary.heads, *shipped.heads})
    ax.set_xticks(head_counts, map(str, head_counts))
    ax.minorticks_off()
    figure.suptitle(f"One layer at level 2: {runs.solved.sum()} of {len(runs)} runs trained here pass 99%")
    if runs.aids.str.contains("hints").any():
        ax.set_title("Trained with hints, so no evidence about the paper", color=RED, fontsize=8)
    notes = [
        f"{describe_runs(runs)}, at most {runs.examples_trained.max():,} examples each",
        "faint dots: seeds",
        format_interval_note(summary),
        "dotted: chance and 99%",
        *describe_shipped_runs(shipped),
    ]
    if len(shipped):
        notes.append(f"shipped runs saw at most {shipped.examples_trained.max():,} examples")
    return Drawing(figure, " · ".join(notes))
