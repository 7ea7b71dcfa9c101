"""Accuracy, the suppression head and the controls, model by model."""

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.syllogism.labels import format_footer, shorten_model_name
from deduction_lab.reporting.figures.syllogism.point_estimates import (
    BROKEN_PROMPT_NOTE,
    TRIPLE_INTERVAL_NOTE,
    configure_fraction_axis,
    draw_point_estimates,
    label_estimate_rows,
)
from deduction_lab.reporting.figures.theme import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PAGE_WIDTH,
    PURPLE,
    RED,
    Drawing,
    Tables,
)

_MIN_P_VALUE = 1e-4


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables["main"]`, which has one row for each model."""
    table = tables["main"]
    figure = ResponsiveFigure(PAGE_WIDTH)
    axes = accuracy_ax, gap_ax, p_value_ax, fractions_ax = add_panels(
        figure, [0.24 * len(table) + 0.1] * 4, share_y=True
    )
    draw_point_estimates(accuracy_ax, table, "accuracy", BLUE)
    configure_fraction_axis(accuracy_ax, "accuracy on letters")
    accuracy_ax.axvline(0.5, color=GREY, linestyle=":", linewidth=0.8)
    accuracy_ax.set_title("a  Does it complete the syllogism?")
    draw_point_estimates(gap_ax, table, "gap", BLUE, "the whole model", -0.17)
    draw_point_estimates(
        gap_ax, table, "alone_gap", ORANGE, "its circuit alone, other heads at their means", 0.17
    )
    gap_ax.set(title="b  Does it notice a broken one?", xlabel="valid minus broken logit difference")

    p_values = table["null_p"].clip(lower=_MIN_P_VALUE)
    p_value_ax.plot(p_values, range(len(table)), "o", color=RED, markersize=3)
    for row, (name, p_value) in enumerate(zip(table["name"], p_values, strict=True)):
        p_value_ax.annotate(
            format_node_label(name),
            (p_value, row),
            (-4, 0),
            textcoords="offset points",
            ha="right",
            va="center",
            size=6,
        )
    p_value_ax.axvline(0.05, color="black", linestyle="--", linewidth=0.7)
    p_value_ax.set(title="c  Its best suppression head", xlabel="p-value against shuffled OV circuits")
    p_value_ax.set(xscale="log", xlim=(p_values.min() / 5, 1.1))
    p_value_ax.xaxis.set_major_formatter("{x:g}")

    draw_point_estimates(fractions_ax, table, "restored", GREEN, "restored by the circuit alone", -0.25)
    draw_point_estimates(fractions_ax, table, "removed", PURPLE, "lost without the circuit", 0)
    draw_point_estimates(
        fractions_ax, table, "suppression_removed", RED, "lost without its suppression part", 0.25
    )
    configure_fraction_axis(fractions_ax, "fraction of the gap (none if it could be zero)")
    fractions_ax.set_title("d  Its circuit, from the broken prompt")
    for ax in axes:
        label_estimate_rows(ax, table["model"].map(shorten_model_name))
    figure.legend()
    figure.suptitle("Is the mechanism found in other models?")
    notes = ["each model has its own circuit, evaluated on held-out triples", "dashed in c: p = 0.05"]
    return Drawing(figure, format_footer(table, *notes, BROKEN_PROMPT_NOTE, TRIPLE_INTERVAL_NOTE))
