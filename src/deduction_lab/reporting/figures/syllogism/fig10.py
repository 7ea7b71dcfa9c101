"""Figure 10: necessity and sufficiency on every scheme."""

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.ablation import (
    INTERVAL_NOTE,
    TEST_HANDLES,
    draw_ablation_curves,
    format_circuit_name,
)
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.syllogism.labels import ABLATION_NOTE, LOGIT_DIFF_NOTE, format_footer
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, Drawing, Tables
from deduction_lab.studies.syllogism.schemes import SCHEMES


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 10 from the ablation curves in `tables["main"]`: the lead circuit, with a panel for each scheme."""
    table = tables["main"][tables["main"]["circuit"] == tables["main"]["circuit"][0]]
    schemes = list(table.groupby("scheme", sort=False))
    figure = ResponsiveFigure(PAGE_WIDTH)
    axes = add_panels(figure, [0.9] * len(schemes), column_count=5, min_width=1, share_y=True)
    low, high = table["logit_diff_low"].min(), table["logit_diff_high"].max()
    for ax, (scheme, steps) in zip(axes, schemes, strict=True):
        draw_ablation_curves(ax, steps)
        ax.set(xlabel="heads", ylim=(low - 0.05 * (high - low), high + 0.05 * (high - low)))
        ax.set_title(f"{scheme} {SCHEMES[str(scheme)]}", size=7)
        ax.label_outer()
    figure.legend(handles=TEST_HANDLES)
    figure.suptitle(f"Every valid form of syllogism, on letters: {format_circuit_name(table['circuit'][0])}")
    knocked_out = schemes[0][1].query("test == 'necessity'")["name"].dropna()
    order = ", ".join(map(format_node_label, " ".join(knocked_out).split()))
    axis_note = (
        f"the x axis counts the heads knocked out, in the order {order}, or restored, in the reverse order"
    )
    return Drawing(figure, format_footer(table, LOGIT_DIFF_NOTE, ABLATION_NOTE, INTERVAL_NOTE, axis_note))
