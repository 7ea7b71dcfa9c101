"""Figures 4 and 9: the circuit analysis on one set of terms."""

from deduction_lab.reporting.figures.attention import (
    add_attention_colourbar,
    draw_attention_heatmap,
    get_attention_height,
)
from deduction_lab.reporting.figures.heatmaps import draw_empty_placeholder
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels, is_narrow
from deduction_lab.reporting.figures.syllogism.labels import PROMPT_TEMPLATE, SET_LABELS, format_footer
from deduction_lab.reporting.figures.syllogism.sweep_heatmaps import SWEEP_NOTES, draw_sweep_heatmaps
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, Drawing, Tables
from deduction_lab.reporting.figures.tokens import is_long_prompt

_ROLES_BY_PANEL = {
    "e  Suppression head: attention from [p]": ["suppression"],
    "f  Negative copy heads: from the last token": ["negative copy"],
    "g  Positive copy heads: from the last token": ["positive copy"],
    "h  Suppressing movers: from the last token": ["positive suppression", "negative suppression"],
}


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 4 or 9 from `tables`: the heatmaps of `draw_sweep_heatmaps`, and each role's mean `attention`."""
    figure, attention = ResponsiveFigure(PAGE_WIDTH), tables["attention"]
    top, bottom = figure.add_subfigure_rows(2)
    draw_sweep_heatmaps(top, tables)
    groups = [attention[attention["role"].isin(roles)] for roles in _ROLES_BY_PANEL.values()]
    axes = add_panels(bottom, [get_attention_height(heads, min_rows=1) for heads in groups], column_count=1)
    nonempty_axes = []
    for ax, title, heads in zip(axes, _ROLES_BY_PANEL, groups, strict=True):
        ax.set_title(title)
        if heads.empty:
            draw_empty_placeholder(ax, "no head is of this kind")
        else:
            image = draw_attention_heatmap(ax, heads)
            nonempty_axes.append(ax)
    for ax in nonempty_axes[:-1]:
        ax.tick_params(labelbottom=is_long_prompt(attention) or not is_narrow(figure))
    add_attention_colourbar(image, axes)
    figure.suptitle(f"Where the model completes “{PROMPT_TEMPLATE}”, on {SET_LABELS[attention['set'][0]]}")
    attention_note = "e–h: mean attention in percent, written from 5%" + "; ± gives its 95% interval" * (
        not is_narrow(figure)
    )
    return Drawing(figure, format_footer(tables["main"], *SWEEP_NOTES, attention_note))
