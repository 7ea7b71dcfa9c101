"""Figure 5: letters by position."""

import seaborn as sns
from matplotlib.ticker import PercentFormatter

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.theme import DIVERGING, PAGE_WIDTH, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 5 from `tables["main"]`, which has each letter's frequency at each position."""
    table = tables["main"]
    frequencies = table.pivot(index="position", columns="letter", values="share")
    uniform, problem_count = 1 / frequencies.shape[1], table.problems.iloc[0]
    standard_error = (uniform * (1 - uniform) / problem_count) ** 0.5
    colour_range = max(10 * standard_error, (table.share - uniform).abs().max())
    figure = ResponsiveFigure(PAGE_WIDTH * 0.8)
    ax = add_panel(figure, 1.8)
    colourbar_options = {"label": "fraction of problems", "format": PercentFormatter(1, decimals=2)}
    sns.heatmap(
        frequencies,
        cmap=DIVERGING,
        vmin=uniform - colour_range,
        vmax=uniform + colour_range,
        cbar_kws=colourbar_options,
        xticklabels=True,
        yticklabels=True,
        ax=ax,
    )
    ax.tick_params(rotation=0, length=0)
    ax.set_ylabel(f"position (1: initial fact, {len(frequencies)}: final fact)")
    figure.suptitle(
        f"Each letter's frequency at each position: from {table.share.min():.2%} to {table.share.max():.2%}"
    )
    return Drawing(
        figure,
        f"{problem_count:,} training problems · white: the uniform {uniform:.2%}, "
        f"with a standard error of {standard_error:.2%}",
    )
