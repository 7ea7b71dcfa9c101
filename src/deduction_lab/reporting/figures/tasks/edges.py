"""A task's circuit of edges, its faithfulness curves, and its strongest edges patched exactly."""

import pandas as pd

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.ablation import INTERVAL_NOTE
from deduction_lab.reporting.figures.bars import get_rows_height
from deduction_lab.reporting.figures.edge_graph import (
    MAX_DRAWN_EDGES,
    describe_instability,
    draw_edge_graph,
    draw_faithfulness_curve,
    get_graph_height,
)
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel, add_panels
from deduction_lab.reporting.figures.tasks.footer import explain_mixer_names, format_footer
from deduction_lab.reporting.figures.theme import (
    BLUE,
    GREY,
    METRIC_LABELS,
    ORANGE,
    PAGE_WIDTH,
    RED,
    Drawing,
    Tables,
    draw_message,
)


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of a task's `tables`: `edge_circuit`, `edges`, `edge_curve`, `accuracy` and its notes.

    If the model does not support edges, the figure gives the reason.
    """
    summary, random_circuits, edges = (
        tables["edge_circuit"].iloc[0],
        tables["edge_circuit"][1:],
        tables["edges"],
    )
    if "refusal" in summary:
        return draw_message(f"No circuit of edges: {summary['refusal']}", summary["model"])
    figure, exact = ResponsiveFigure(PAGE_WIDTH), edges.dropna(subset="exact_effect")[::-1]
    top, bottom = figure.add_subfigure_rows(2)
    circuit = edges[edges["in_circuit"]]
    graph_ax = add_panel(top, get_graph_height(circuit))
    draw_edge_graph(graph_ax, circuit)
    graph_ax.set_title(f"a  The circuit's {min(MAX_DRAWN_EDGES, summary['kept'])} strongest edges")

    curve_ax, exact_ax = add_panels(bottom, [1.3, get_rows_height(len(exact), 0.095)])
    ax, curves = curve_ax, dict(list(tables["edge_curve"].groupby("order")))
    ranking_label = "by learned rank" if summary["method"] == "learned" else "by size of effect"
    draw_faithfulness_curve(ax, curves["size"], BLUE, f"{ranking_label}; CMD {summary['cmd']:.2f}")
    draw_faithfulness_curve(ax, curves["sign"], ORANGE, f"most helpful first; CPR {summary['cpr']:.2f}")
    ax.plot(summary["kept"], summary["faithfulness"], "*", color=RED, markersize=8, label="this circuit")
    label = "random edges among its nodes"
    ax.plot(
        random_circuits["kept"].clip(lower=1),
        random_circuits["faithfulness"],
        "o",
        color=GREY,
        mfc="none",
        ms=4,
        mew=0.6,
        label=label,
    )
    ax.set_title(f"b  On {summary['prompts']} other prompts")

    ax = exact_ax
    names = exact["sender"].map(format_node_label) + " → " + exact["receiver"].map(format_node_label)
    ax.plot(
        exact["effect"], names, "D", color=GREY, fillstyle="none", ms=3, mew=0.6, label="estimated effect"
    )
    ax.hlines(names, exact["exact_low"], exact["exact_high"], color="black", linewidth=0.8)
    ax.plot(exact["exact_effect"], names, ".", color="black", label="effect when patched alone")
    ax.axvline(0, color="0.7", linewidth=0.6, zorder=0)
    ax.tick_params(axis="y", labelsize=6)
    ax.set(title="c  Estimated and exact effects", xlabel=f"effect on {METRIC_LABELS[summary['metric']]}")
    figure.legend(handles=[*curve_ax.get_legend_handles_labels()[0], *ax.get_legend_handles_labels()[0]])
    ability_warning = "" if tables["accuracy"]["able"][0] else "The model cannot be shown to do this task.\n"
    faithfulness = f"{summary['faithfulness']:.0%} [{summary['low']:.0%}, {summary['high']:.0%}]"
    figure.suptitle(
        f"{ability_warning}{summary['kept']:,} of {len(edges):,} edges, chosen by “{summary['method']}” "
        f"on {summary['chosen_on']} prompts, restore {faithfulness} of the clean − corrupt gap on others"
        f"{describe_instability(summary)}"
    )
    notes = [
        f"KL divergence from the model {summary['kl']:.2f}",
        "faithfulness is the fraction of the gap that the edges restore; CMD is the area between its curve and 1, "
        "and CPR the area under it",
        "9.6 is head 6 of layer 9, m9 that layer's MLP, and <q>, <k> and <v> a head's inputs",
        *explain_mixer_names(pd.concat([circuit["sender"], exact["sender"]]).unique()),
    ]
    return Drawing(figure, format_footer(summary, tables, *notes, INTERVAL_NOTE))
