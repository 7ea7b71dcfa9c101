"""Figure 1: the circuit that the run found, over token positions."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.bars import draw_interval_bars, get_rows_height
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels, is_narrow
from deduction_lab.reporting.figures.syllogism.labels import ROLE_COLOURS, TERMS_NOTE, format_footer
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, Drawing, Tables

_ROLE_DESCRIPTIONS = {
    "induction": "marks the repeated middle term",
    "suppression": "writes against that term at [p]",
    "positive copy": "raises the answer; [p] matters more",
    "positive suppression": "raises the answer; [m] matters more",
    "negative copy": "lowers the answer; [m] matters more",
    "negative suppression": "lowers the answer; [p] matters more",
}
_MIN_ATTENTION = 0.05


def _draw_head_attention(
    ax: Axes, circuit: pd.DataFrame, attention: pd.DataFrame, max_marker_area: float
) -> None:
    """Draw a row for each head of `circuit`: a dot on each token that it attends to, and an arrow at its query."""
    for y, head in enumerate(circuit.to_dict("records")):
        head_attention = attention[(attention["name"] == head["name"]) & (attention["role"] == head["role"])]
        attended = head_attention[
            (head_attention["position"] > 0)
            & (
                (head_attention["attention"] >= _MIN_ATTENTION)
                | (head_attention["position"] == head["source"])
            )
        ]
        colour = ROLE_COLOURS[head["role"]]
        ax.hlines(y, attended["position"].min(), head["position"] + 0.3, color=colour, linewidth=0.7)
        ax.scatter(
            attended["position"],
            [y] * len(attended),
            max_marker_area * attended["attention"],
            color=colour,
            linewidths=0,
        )
        ax.plot(head["position"] + 0.3, y, ">", color=colour, markersize=3.5, mew=0)
    tokens = attention.groupby("position")["token"].first()
    for position in tokens.index[tokens.str.startswith("[")]:
        ax.axvspan(position - 0.45, position + 0.45, color="0.94", zorder=0, linewidth=0)
    ax.set_xticks(tokens.index, tokens)
    ax.set(xlim=(-0.5, len(tokens) - 0.3), ylabel="head (layer.number)")


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 1 from `tables`: the circuit's heads (`main`) and their mean `attention`."""
    circuit = tables["main"].sort_values(["layer", "head"], ascending=False)
    figure = ResponsiveFigure(PAGE_WIDTH)
    row_height = 0.135 if is_narrow(figure) else 0.19
    attention_ax, effects_ax = add_panels(
        figure,
        [get_rows_height(len(circuit), row_height)] * 2,
        min_width=1.4,
        width_ratios=(3.6, 1),
        share_y=True,
    )
    _draw_head_attention(attention_ax, circuit, tables["attention"], (72 * row_height) ** 2)
    attention_ax.set_title("a  Where each head reads (dots) and writes (arrow)")
    # An induction head is measured by noising, where a helpful head has a negative effect.
    sign = circuit["role"].eq("induction").map({True: -1, False: 1})
    effects = (
        circuit[["effect", "effect_low", "effect_high"]]
        .mul(sign, axis=0)
        .set_axis(circuit["name"].map(format_node_label))
    )
    draw_interval_bars(effects_ax, effects, circuit["role"].map(ROLE_COLOURS))
    effects_ax.set(title="b  Its effect", xlabel="logit difference")
    found_roles = [role for role in _ROLE_DESCRIPTIONS if role in set(circuit["role"])]
    figure.legend(
        handles=[
            Patch(color=ROLE_COLOURS[role], label=f"{role}: {_ROLE_DESCRIPTIONS[role]}")
            for role in found_roles
        ]
    )
    figure.suptitle("The circuit found: the heads with which the model completes the syllogism")
    notes = [
        TERMS_NOTE,
        f"a dot's area is the mean attention; weights under {_MIN_ATTENTION:.0%} and the first token are left out",
        "whether [p] or [m] (both middle terms) matters more is found by patching, not from attention",
        "the effect, with its 95% interval, is measured by path patching for induction heads, by head patching for the "
        "suppression head, and by value patching for the rest",
    ]
    return Drawing(figure, format_footer(circuit, *notes))
