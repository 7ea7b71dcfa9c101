"""Figure 5: necessity, sufficiency and robustness on symbols."""

from deduction_lab.reporting.figures.ablation import (
    INTERVAL_NOTE,
    RANDOM_CIRCUIT_HANDLE,
    TEST_HANDLES,
    draw_ablation_steps,
    draw_circuit_comparison,
    format_circuit_name,
    get_comparison_height,
    get_steps_height,
)
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel, add_panels
from deduction_lab.reporting.figures.syllogism.labels import (
    ABLATION_NOTE,
    LOGIT_DIFF_NOTE,
    SET_LABELS,
    format_footer,
)
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 5 from the ablation curves in `tables["main"]`, on letters, digits and other quantifiers."""
    table = tables["main"]
    lead_circuit = table["circuit"].iloc[0]
    # As in the paper, a is on letters and b holds both perturbations.
    rows = [
        ("a", lead_circuit, "symbolic"),
        ("b", lead_circuit, "digits"),
        ("b", lead_circuit, "quantifiers"),
    ]
    rows += [("c", "found", "symbolic")] * (lead_circuit != "found")
    curves = [
        table[(table["circuit"] == name) & (table["condition"] == condition)] for _, name, condition in rows
    ]
    figure = ResponsiveFigure(PAGE_WIDTH)
    top, bottom = figure.add_subfigure_rows(2)
    axes = add_panels(
        top, [get_steps_height(curve, 0.9) for curve in curves for _ in range(2)], min_width=1.4
    )
    for left, right, (letter, name, condition), curve in zip(
        axes[::2], axes[1::2], rows, curves, strict=True
    ):
        draw_ablation_steps([left, right], curve)
        left.set_title(f"{letter}  With {SET_LABELS[condition]}: {format_circuit_name(name)}")
    on_letters = table[table["condition"] == "symbolic"]
    ax = add_panel(bottom, get_comparison_height(on_letters))
    draw_circuit_comparison(ax, on_letters)
    ax.set_title(f"{'c' if lead_circuit == 'found' else 'd'}  Whole circuits, with letters")
    figure.legend(handles=[*TEST_HANDLES, RANDOM_CIRCUIT_HANDLE])
    figure.suptitle("Does the model need the circuit, and is the circuit enough?")
    return Drawing(
        figure, format_footer(table, "scheme AAA-1", LOGIT_DIFF_NOTE, ABLATION_NOTE, INTERVAL_NOTE)
    )
