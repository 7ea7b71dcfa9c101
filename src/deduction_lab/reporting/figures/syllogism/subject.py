"""Subject corruption. The subject does not affect the answer, so replacing it should change nothing."""

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.syllogism.labels import LOGIT_DIFF_NOTE, SET_LABELS, format_footer
from deduction_lab.reporting.figures.theme import BLUE, COLUMN_WIDTH, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables["main"]`, which has the drop in logit difference for each set of terms."""
    table = tables["main"]
    figure = ResponsiveFigure(COLUMN_WIDTH + 1.2)
    ax = add_panel(figure, 1.1)
    labels = [
        f"{SET_LABELS[name].removeprefix('belief-')}\nfrom {logit_diff:+.2f}"
        for name, logit_diff in zip(table["set"], table["logit_diff"], strict=True)
    ]
    sd_range = table["drop"] - table["drop_sd"], table["drop"] + table["drop_sd"]
    ax.hlines(labels, *sd_range, color=BLUE, alpha=0.25, linewidth=7, label="± 1 SD over prompts")
    ax.hlines(labels, table["drop_low"], table["drop_high"], color=BLUE, label="95% interval of the mean")
    ax.plot(table["drop"], labels, "o", color=BLUE)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.set(xlabel="drop in logit difference", ylim=(len(labels) - 0.5, -0.5))
    figure.suptitle("Replacing the subject of the syllogism, which logic says should not matter")
    figure.legend()
    return Drawing(figure, format_footer(table, "scheme AAA-1", LOGIT_DIFF_NOTE))
