"""Results on words, counterbalanced so that the model's prior for individual words cancels."""

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.syllogism.labels import LOGIT_DIFF_NOTE, SET_LABELS, format_footer
from deduction_lab.reporting.figures.syllogism.point_estimates import (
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
    Drawing,
    Tables,
)

_ORDER_STYLES = {
    "as written": (GREY, "as written"),
    "exchanged": (PURPLE, "middle term and predicate exchanged"),
    "counterbalanced": (GREEN, "both together"),
}


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables`: accuracy by word order (`main`), and the ablation tests of the `circuits`."""
    orders, circuits = tables["main"], tables["circuits"]
    lead_circuit = circuits[circuits["circuit"] == circuits["circuit"].iloc[0]]
    figure = ResponsiveFigure(PAGE_WIDTH)
    axes = accuracy_ax, circuit_ax = add_panels(figure, [1.1, 1.1], share_y=True)
    for index, (order, (colour, label)) in enumerate(_ORDER_STYLES.items()):
        draw_point_estimates(
            accuracy_ax, orders[orders["order"] == order], "accuracy", colour, label, 0.22 * (index - 1)
        )
    accuracy_ax.axvline(0.5, color=GREY, linestyle=":", linewidth=0.8)
    configure_fraction_axis(accuracy_ax, "accuracy")
    accuracy_ax.set_title("a  The model")
    knocked_out, alone = (lead_circuit[lead_circuit["test"] == test] for test in ("necessity", "sufficiency"))
    draw_point_estimates(circuit_ax, knocked_out, "baseline", (0, 0, 0), "whole model", -0.22)
    draw_point_estimates(circuit_ax, knocked_out, "logit_diff", ORANGE, "circuit knocked out")
    draw_point_estimates(circuit_ax, alone, "logit_diff", BLUE, "circuit alone", 0.22)
    circuit_ax.set(
        title=f"b  Circuit “{lead_circuit['circuit'].iloc[0]}”, on both together", xlabel="logit difference"
    )
    for ax in axes:
        label_estimate_rows(
            ax, [SET_LABELS[name].removeprefix("belief-") for name in knocked_out["condition"]]
        )
    figure.legend()
    figure.suptitle("Words, with each one the right answer as often as the wrong one")
    return Drawing(figure, format_footer(orders, "mean ablation", LOGIT_DIFF_NOTE, TRIPLE_INTERVAL_NOTE))
