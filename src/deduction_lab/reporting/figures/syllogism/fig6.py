"""Figure 6: the symbolic circuit on words."""

from deduction_lab.reporting.figures.ablation import (
    INTERVAL_NOTE,
    TEST_HANDLES,
    draw_ablation_steps,
    draw_circuit_comparison,
    format_circuit_name,
    get_comparison_height,
    get_steps_height,
)
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.syllogism.labels import (
    ABLATION_NOTE,
    LOGIT_DIFF_NOTE,
    SET_LABELS,
    format_footer,
)
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 6 from the ablation curves in `tables["main"]`, on both sets of words."""
    table = tables["main"]
    lead_circuit = table["circuit"].iloc[0]
    figure = ResponsiveFigure(PAGE_WIDTH)
    top, bottom = figure.add_subfigure_rows(2)
    step_axes = add_panels(
        top, [get_steps_height(table[table["circuit"] == lead_circuit])] * 4, min_width=1.4
    )
    comparison_axes = add_panels(bottom, [get_comparison_height(table)] * 2, min_width=1.4, share_y=True)
    for index, (condition, rows) in enumerate(table.groupby("condition", sort=False)):
        draw_ablation_steps(step_axes[2 * index : 2 * index + 2], rows[rows["circuit"] == lead_circuit])
        step_axes[2 * index].set_title(
            f"{'ab'[index]}  With {SET_LABELS[str(condition)]}: {format_circuit_name(lead_circuit)}"
        )
        draw_circuit_comparison(comparison_axes[index], rows)
        comparison_axes[index].set_title(f"{'cd'[index]}  Whole circuits, {condition}")
    figure.legend(handles=TEST_HANDLES)
    figure.suptitle("Does the circuit for letters transfer to words?")
    belief_note = "belief-consistent premises are true of the world, and belief-inconsistent ones are not"
    return Drawing(
        figure,
        format_footer(table, "scheme AAA-1", belief_note, LOGIT_DIFF_NOTE, ABLATION_NOTE, INTERVAL_NOTE),
    )
