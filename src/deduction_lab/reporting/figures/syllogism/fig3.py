"""Figure 3: accuracy by model size."""

import numpy as np

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.syllogism.labels import (
    PROMPT_TEMPLATE,
    SET_LABELS,
    format_footer,
    shorten_model_name,
)
from deduction_lab.reporting.figures.theme import COLUMN_WIDTH, PALETTE, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 3 from `tables["main"]`, which has the accuracy of each model on each set of terms."""
    table = tables["main"]
    models = table.drop_duplicates("model")
    figure = ResponsiveFigure(COLUMN_WIDTH + 0.8)
    ax = add_panel(figure, 1.7)
    for index, (name, rows) in enumerate(table.groupby("set", sort=False)):
        x = np.arange(len(rows)) + 0.26 * (index - 1)
        ax.bar(x, 100 * rows["accuracy"], 0.26, color=PALETTE[index], label=SET_LABELS[str(name)])
        ax.vlines(x, 100 * rows["accuracy_low"], 100 * rows["accuracy_high"], color="0.2", linewidth=0.8)
        ax.plot(
            x,
            100 * rows["top1"],
            "D",
            color="white",
            mec="black",
            ms=3,
            mew=0.6,
            clip_on=False,
            label=None if index else "the answer is the likeliest token of all",
        )
    ax.axhline(50, color="0.4", linestyle=":", linewidth=0.8, zorder=0)
    names = [
        f"{shorten_model_name(model)}\n{count / 1e6:,.0f}M"
        for model, count in zip(models["model"], models["parameters"], strict=True)
    ]
    ax.set_xticks(range(len(names)), names)
    ax.set(ylim=(0, 100), ylabel="accuracy (%)", xlabel="model, and its number of weights")
    figure.suptitle("How often each model prefers the right answer to the middle term")
    figure.legend()
    return Drawing(
        figure,
        format_footer(table, f"prompts are “{PROMPT_TEMPLATE}”", "95% intervals", "dotted: chance"),
    )
