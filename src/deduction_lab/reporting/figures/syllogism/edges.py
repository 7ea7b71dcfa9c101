"""The edge circuit that explains the gap between valid and broken syllogisms, and its transfer to other prompts."""

from matplotlib.patches import Patch

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.edge_graph import (
    MAX_DRAWN_EDGES,
    describe_instability,
    draw_edge_graph,
    draw_faithfulness_curve,
    get_graph_height,
)
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel, add_panels
from deduction_lab.reporting.figures.syllogism.labels import SET_LABELS, format_footer, shorten_model_name
from deduction_lab.reporting.figures.syllogism.point_estimates import (
    BROKEN_PROMPT_NOTE,
    TRIPLE_INTERVAL_NOTE,
    configure_fraction_axis,
    draw_point_estimates,
    label_estimate_rows,
)
from deduction_lab.reporting.figures.theme import (
    BLUE,
    GREY,
    PAGE_WIDTH,
    PALETTE,
    RED,
    Drawing,
    Tables,
    draw_message,
)

_PAPER_HEAD_COLOUR = "#ffe066"
_VARIANT_LABELS = {
    "found": "this circuit",
    "most helpful first": "ranked by signed effect",
    "without later MLPs": "without MLPs but the first",
    "only heads of paper": "only the paper's 11 heads",
    "without heads of paper": "without those 11",
    "only heads of paper_14": "only the paper's 14 heads",
    "without heads of paper_14": "without those 14",
}


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables`: the circuits (`main`), `edges`, `nodes`, `curve` and `transfer`.

    If the model does not support edges, the figure gives the reason.
    """
    circuits, edges, nodes, transfer = (tables[name] for name in ("main", "edges", "nodes", "transfer"))
    summary = circuits.iloc[0]
    if "refusal" in summary:
        return draw_message(
            f"No circuit of edges: {summary['refusal']}", shorten_model_name(summary["model"])
        )
    figure = ResponsiveFigure(PAGE_WIDTH)
    top, middle, bottom = figure.add_subfigure_rows(3)
    graph_ax, paper_heads = (
        add_panel(top, get_graph_height(edges[edges["in_circuit"]])),
        set(nodes["node"][nodes["in_paper"]].map(format_node_label)),
    )
    draw_edge_graph(graph_ax, edges[edges["in_circuit"]])
    for text in graph_ax.texts:
        if text.get_text() in paper_heads and (box := text.get_bbox_patch()):
            box.set_facecolor(_PAPER_HEAD_COLOUR)
    graph_ax.set_title(f"a  The circuit's {min(MAX_DRAWN_EDGES, summary['kept'])} strongest edges")

    is_random = circuits["circuit"].str.startswith("random")
    curve_ax, variants_ax = add_panels(middle, [1.4, 1.4])
    for colour, (order, curve) in zip(PALETTE, tables["curve"].groupby("order", sort=False), strict=False):
        draw_faithfulness_curve(curve_ax, curve, colour, str(order))
    curve_ax.plot(
        summary["kept"], summary["faithfulness"], "*", color=RED, markersize=8, label="this circuit"
    )
    random_circuits = circuits[is_random]
    style = {"color": GREY, "ms": 4, "mew": 0.6, "mfc": "none", "label": "random edges among its nodes"}
    curve_ax.plot(random_circuits["kept"].clip(lower=1), random_circuits["faithfulness"], "o", **style)  # type: ignore[arg-type]
    curve_ax.set_title("b  By the number of edges")
    draw_point_estimates(variants_ax, circuits[~is_random], "faithfulness", BLUE)
    label_estimate_rows(variants_ax, circuits["circuit"][~is_random].replace(_VARIANT_LABELS))
    configure_fraction_axis(variants_ax, "faithfulness")
    variants_ax.set_title("c  Variants of it")

    gap_ax, transfer_ax = add_panels(bottom, [0.115 * len(transfer)] * 2, share_y=True)
    names = [
        SET_LABELS.get(name, name) + " (invalid)" * (kind == "invalid form")
        for kind, name in zip(transfer["kind"], transfer["condition"], strict=True)
    ]
    draw_point_estimates(gap_ax, transfer, "gap", BLUE)
    draw_point_estimates(transfer_ax, transfer.where(transfer["gap_low"] > 0), "faithfulness", BLUE)
    for ax in (gap_ax, transfer_ax):
        label_estimate_rows(ax, names)
        for row in transfer.index[transfer["kind"] != transfer["kind"].shift()][1:]:
            ax.axhline(row - 0.5, color="0.85", linewidth=0.6)
    gap_ax.set(title="d  The model's gap on other prompts", xlabel="intact minus broken logit difference")
    configure_fraction_axis(transfer_ax, "faithfulness (where the gap is clearly positive)")
    transfer_ax.set_title("e  This circuit on them")

    paper_handles = [Patch(color=_PAPER_HEAD_COLOUR, label="a head that the paper names")] * bool(paper_heads)
    figure.legend(handles=[*paper_handles, *curve_ax.get_legend_handles_labels()[0]])
    figure.suptitle(
        f"{summary['kept']:,} of {summary['all_edges']:,} edges restore {summary['faithfulness']:.0%} "
        f"[{summary['low']:.0%}, {summary['high']:.0%}] of the gap between valid and broken syllogisms"
        f"{describe_instability(summary)}"
    )
    notes = [
        f"chosen on {summary['chosen_on']} other prompts, ranked “{summary['ranking']}”",
        "faithfulness is the fraction of the gap that the edges restore",
        "9.6 is head 6 of layer 9, and m9 that layer's MLP",
    ]
    return Drawing(figure, format_footer(circuits, *notes, BROKEN_PROMPT_NOTE, TRIPLE_INTERVAL_NOTE))
