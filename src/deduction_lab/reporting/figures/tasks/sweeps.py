"""A task's sweeps, paths and attention."""

import pandas as pd
from matplotlib.axes import Axes

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.attention import draw_attention_panel, get_attention_height
from deduction_lab.reporting.figures.bars import draw_interval_bars, get_rows_height
from deduction_lab.reporting.figures.heatmaps import draw_head_heatmap, draw_mlp_bars, draw_position_heatmap
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel, add_panels, is_narrow
from deduction_lab.reporting.figures.tasks.footer import format_footer
from deduction_lab.reporting.figures.theme import BLUE, PAGE_WIDTH, RED, Drawing, Tables
from deduction_lab.reporting.figures.tokens import get_heatmap_height, has_named_positions

_MAX_RECEIVERS, _MAX_SENDERS = 4, 6


def _draw_strongest_senders(ax: Axes, paths: pd.DataFrame) -> None:
    """Draw the largest scores of `paths` as bars, for a figure that is too narrow for a heatmap."""
    senders = paths.loc[paths["score"].abs().nlargest(_MAX_SENDERS).index]
    scores = senders[["score", "low", "high"]].set_axis(senders["name"].map(format_node_label))
    draw_interval_bars(ax, scores, [RED if score > 0 else BLUE for score in senders["score"]])
    ax.set_xlabel("score")


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of a task's `tables`: `heads`, `whole_mlp`, `mlp`, `residual`, `paths` and `attention`."""
    figure = ResponsiveFigure(PAGE_WIDTH)
    narrow, panel_letters = is_narrow(figure), iter("abcdefghi")
    receivers = list(tables["paths"].groupby("receiver", sort=False))[:_MAX_RECEIVERS]
    top, by_token, *middle, bottom = figure.add_subfigure_rows(3 + bool(receivers))
    height = 1.1 if narrow else 1.6
    axes = add_panels(top, [height] * 2)
    axes += add_panels(by_token, [get_heatmap_height(tables[name], height) for name in ("mlp", "residual")])
    draw_head_heatmap(axes[0], tables["heads"], listed_count=6)
    draw_mlp_bars(axes[1], tables["whole_mlp"])
    draw_position_heatmap(axes[2], tables["mlp"])
    draw_position_heatmap(axes[3], tables["residual"])
    for ax, title in zip(axes, ["Heads", "MLPs", "MLPs by token", "Residual stream by token"], strict=True):
        ax.set_title(f"{next(panel_letters)}  {title}")
    top.suptitle(
        "One activation is patched from the clean run into the corrupt: red restores the answer", size=8
    )

    for subfigure in middle:
        axes = add_panels(
            subfigure, [get_rows_height(_MAX_SENDERS) if narrow else 1.1] * len(receivers), min_width=1.4
        )
        for ax, (receiver, paths) in zip(axes, receivers, strict=True):
            (_draw_strongest_senders if narrow else draw_head_heatmap)(ax, paths)
            ax.set_title(f"{next(panel_letters)}  Paths into {format_node_label(str(receiver))}")
        subfigure.suptitle("One head's path to a receiver is corrupted: blue heads help the answer", size=8)

    ax = add_panel(bottom, get_attention_height(tables["attention"]))
    draw_attention_panel(ax, tables["attention"])
    ax.set_title(f"{next(panel_letters)}  The strongest heads' attention from the last token (%)")
    figure.suptitle("Which parts of the model change its answer when they are patched")
    first_row = tables["heads"].iloc[0]
    method = "exact" if tables["heads"]["exact"].all() else "screened"
    alignment_note = (
        "prompts are aligned by their named words"
        if has_named_positions(tables["residual"])
        else "prompts are aligned at their last token; [brackets] mark a token that most but not all have"
    )
    return Drawing(
        figure,
        format_footer(
            first_row,
            tables,
            f"{method} sweeps",
            "a score of 1 is the whole clean − corrupt gap",
            "95% intervals",
            alignment_note,
        ),
    )
