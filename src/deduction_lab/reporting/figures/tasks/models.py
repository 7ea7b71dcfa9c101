"""One task on several models, side by side."""

from pathlib import PurePosixPath

from deduction_lab.reporting.figures.ablation import INTERVAL_NOTE
from deduction_lab.reporting.figures.bars import set_row_labels
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.theme import (
    BLUE,
    GREY,
    METRIC_LABELS,
    ORANGE,
    PAGE_WIDTH,
    Drawing,
    Tables,
)


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables["models"]`: each model's metric, and the faithfulness of its circuit."""
    table = tables["models"]
    metric, row_indices = table["metric"][0], table.index.to_numpy()
    figure = ResponsiveFigure(PAGE_WIDTH)
    behaviour_ax, faithfulness_ax = add_panels(figure, [0.1 + 0.42 * len(table)] * 2, share_y=True)
    for column, colour, label in ((metric, BLUE, "clean"), (f"corrupt_{metric}", ORANGE, "corrupt")):
        behaviour_ax.hlines(row_indices, table[f"{column}_low"], table[f"{column}_high"], color=colour)
        behaviour_ax.plot(table[column], row_indices, "o", color=colour, label=f"{label} prompts")
    faithfulness_ax.hlines(row_indices, table["faithfulness_low"], table["faithfulness_high"], color="black")
    faithfulness_ax.plot(table["faithfulness"], row_indices, "s", color="black", label="circuit found")
    faithfulness_ax.plot(
        table["best_random"],
        row_indices,
        "s",
        color=GREY,
        fillstyle="none",
        mew=0.7,
        label="best random circuit",
    )
    faithfulness_ax.axvline(1, color="0.8", linewidth=0.6, zorder=0)
    labels = [
        "/\n".join(part[-26:] for part in PurePosixPath(row["model"]).parts[-2:])
        + f"\n{row['heads']} heads, {row['mlps']} MLPs"
        + ("" if row["able"] else "; at chance")
        for row in table.to_dict("records")
    ]
    for ax in (behaviour_ax, faithfulness_ax):
        set_row_labels(ax, labels)
    behaviour_ax.set(title="a  The task", xlabel=METRIC_LABELS[metric])
    faithfulness_ax.set(title="b  Each model's circuit", xlabel="faithfulness on held-out prompts")
    figure.legend()
    figure.suptitle("One task on several models")
    prompt_counts = ", ".join(
        f"{row['prompts']} ({row['left_out']} left out)" for row in table.to_dict("records")
    )
    return Drawing(figure, f"prompts: {prompt_counts} · {INTERVAL_NOTE}")
