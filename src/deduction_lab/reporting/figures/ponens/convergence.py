"""Figures 7 to 11: an example of one convergence pattern."""

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.ponens.axes import (
    add_curve_legend,
    describe_runs,
    draw_learning_curves,
    format_architecture,
)
from deduction_lab.reporting.figures.theme import COLUMN_WIDTH, RED, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables`: the classified runs (`main`), and the `curve` of the chosen example."""
    runs, curve = tables["main"], tables["curve"]
    example, pattern = runs[runs.shown].iloc[0], curve.wanted.iloc[0]
    match_count = int(runs.fits.sum())
    figure = ResponsiveFigure(COLUMN_WIDTH)
    ax = add_panel(figure, 1.8)
    draw_learning_curves(ax, curve)
    add_curve_legend(figure)
    figure.suptitle(f"{pattern.capitalize()}: {match_count} of {len(runs)} runs fit this pattern")
    description = f"{format_architecture(example)}, seed {example.seed}, "
    description += f"{example.train_problems:,} training problems"
    description += "" if example.aids == "none" else f", with {example.aids}"
    if match_count:
        ax.set_title(description, fontsize=7)
    else:
        ax.set_title(f"No run fits “{pattern}”. A close one: {description}", fontsize=7, color=RED)
    lag_note = "training accuracy is the mean since the last evaluation, so it lags behind a sudden rise"
    return Drawing(figure, f"{describe_runs(runs)} · {lag_note} · rule: {curve.rule.iloc[0]}")
