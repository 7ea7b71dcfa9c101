"""A letter never trained on, with and without resampled letters."""

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.ponens.axes import describe_runs, draw_unseen_letter_accuracies
from deduction_lab.reporting.figures.theme import COLUMN_WIDTH, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of the runs in `tables["main"]`: each seed's test accuracy, grouped by training aids."""
    runs = tables["main"]
    figure = ResponsiveFigure(COLUMN_WIDTH)
    groups = {}
    for aids, accuracies in runs.groupby("aids", sort=False).test_accuracy:
        name = "no aids" if aids == "none" else str(aids).replace(" + ", " +\n")
        groups[
            f"{name}\n{(accuracies > 0.99).sum()} of {len(accuracies)} above 99%\nlowest {accuracies.min():.2%}"
        ] = accuracies
    draw_unseen_letter_accuracies(add_panel(figure, 1.7), groups)
    figure.legend()
    figure.suptitle(f"Test problems that contain “{runs.letter.iloc[0]}”, a letter never trained on")
    resampling_note = (
        "resampled letters get new embeddings at each step, so none is more familiar than another"
    )
    return Drawing(
        figure, f"{describe_runs(runs)} · {runs.tested_problems.iloc[0]:,} test problems · {resampling_note}"
    )
