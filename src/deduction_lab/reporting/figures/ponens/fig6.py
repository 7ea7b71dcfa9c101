"""Figure 6: correlations of letters and label."""

import seaborn as sns

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.theme import COLUMN_WIDTH, DIVERGING, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 6 from `tables["main"]`, which has a correlation for each pair of letters or letter and label."""
    table = tables["main"]
    order = table["first"].unique()
    pairs = table[table["first"] != table["second"]]
    grid = pairs.pivot(index="first", columns="second", values="correlation").loc[order, order]
    between_letters, with_label = grid.iloc[:-1, :-1].stack(), grid["label"]
    colour_range = max(0.2, pairs.correlation.abs().max())
    figure = ResponsiveFigure(COLUMN_WIDTH * 1.35)
    ax = add_panel(figure, 0.1 * len(grid))
    sns.heatmap(
        grid,
        cmap=DIVERGING,
        vmin=-colour_range,
        vmax=colour_range,
        cbar_kws={"label": "correlation"},
        xticklabels=True,
        yticklabels=True,
        ax=ax,
    )
    ax.tick_params(rotation=0, length=0, labelsize=6)
    ax.set_xticklabels([*order[:-1], "L"])
    ax.set_yticklabels([*order[:-1], "L"])
    ax.set(xlabel="a letter is in the problem; L: the label is True", ylabel="")
    figure.suptitle(
        f"Letters correlate with each other by {between_letters.mean():+.3f} on average, "
        f"and with the label by at most {with_label.abs().max():.4f}"
    )
    note = "letters are drawn without replacement, so each makes the others a little less likely"
    return Drawing(figure, f"{table.problems.iloc[0]:,} training problems · {note}")
