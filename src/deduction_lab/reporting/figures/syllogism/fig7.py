"""Figure 7: path patching into the suppression head."""

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.heatmaps import draw_head_heatmap
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.syllogism.labels import SET_LABELS, format_footer
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, Drawing, Tables, draw_message


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 7 from the path-patching scores in `tables["main"]`, or a message if there are none."""
    table = tables["main"]
    if table.empty:
        return draw_message(
            "The suppression head is in the first layer, so no head can send to it", "no paths"
        )
    figure = ResponsiveFigure(PAGE_WIDTH)
    for ax, letter, (name, rows) in zip(
        add_panels(figure, [1.6] * 2), "ab", table.groupby("set", sort=False), strict=True
    ):
        draw_head_heatmap(ax, rows, listed_count=6)
        ax.set_title(f"{letter}  On {SET_LABELS[str(name)]}")
    figure.suptitle(
        f"Which heads feed the suppression head {format_node_label(table['receiver'][0])}? Blue senders are needed"
    )
    note = (
        "one head's path to the suppression head is taken from a run with another middle term; "
        "score = (patched − clean) / (clean − corrupt), with 95% intervals in brackets"
    )
    return Drawing(figure, format_footer(table, note))
