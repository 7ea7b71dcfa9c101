"""A task's circuit, and its evaluation on held-out prompts."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.ablation import (
    INTERVAL_NOTE,
    RANDOM_CIRCUIT_HANDLE,
    TEST_HANDLES,
    draw_ablation_steps,
    draw_circuit_comparison,
    get_comparison_height,
)
from deduction_lab.reporting.figures.bars import draw_interval_bars, get_rows_height
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel, add_panels, is_narrow
from deduction_lab.reporting.figures.tasks.footer import explain_mixer_names, format_footer
from deduction_lab.reporting.figures.theme import GREEN, GREY, PAGE_WIDTH, PURPLE, Drawing, Tables

_ABLATION_LABELS = {
    "corrupt": "taken from the corrupt run",
    "mean": "replaced by its mean",
    "zero": "set to zero",
}
_SWEEP_COLOURS = {"head patch": GREEN, "path patch": PURPLE, "MLP patch": GREY}


def _format_title(behaviour: pd.Series, circuit: pd.Series) -> str:
    accuracy_text = ""
    if "accuracy" in behaviour:
        accuracy_text = (
            f" The model prefers the right answer in {behaviour['accuracy']:.0%} of prompts "
            f"[{behaviour['accuracy_low']:.0%}, {behaviour['accuracy_high']:.0%}]."
        )
    if not behaviour["able"]:
        return f"No circuit for this task: the model cannot be shown to do it.\n{accuracy_text.strip()}"
    if pd.isna(circuit["faithfulness"]):
        return f"No verdict on this circuit: ablating everything changes next to nothing.\n{accuracy_text.strip()}"
    return (
        f"The circuit for this task.{accuracy_text}\nAlone, it restores {circuit['faithfulness']:.0%} "
        f"[{circuit['low']:.0%}, {circuit['high']:.0%}] of what ablating everything takes away."
    )


def _draw_node_scores(ax: Axes, circuit: pd.DataFrame, order: pd.Series) -> list[Patch]:
    """Draw each node's score in `order`, in which the nodes are knocked out, and return the legend handles."""
    rows = circuit.set_index("name").reindex(order)
    scores = rows[["score", "low", "high"]].set_axis(order.fillna("none").map(format_node_label))
    draw_interval_bars(ax, scores, [_SWEEP_COLOURS.get(found_by, GREY) for found_by in rows["found_by"]])
    ax.set(xlabel="score (positive helps)", ylabel="head (layer.number) or MLP (m)")
    used_sweeps = set(circuit["found_by"])
    return [
        Patch(color=colour, label=f"found by {name}ing")
        for name, colour in _SWEEP_COLOURS.items()
        if name in used_sweeps
    ]


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of a task's `tables`: `circuit`, `evaluation`, `faithfulness`, `accuracy` and its notes."""
    circuit, evaluation = tables["circuit"], tables["evaluation"]
    found_curves = evaluation[evaluation["circuit"] == "found"]
    figure = ResponsiveFigure(PAGE_WIDTH)
    top, bottom = figure.add_subfigure_rows(2)
    nodes_ax, necessity_ax, sufficiency_ax = add_panels(
        top, [get_rows_height(len(circuit) + 1)] * 3, column_count=3, min_width=0.9
    )
    sweep_handles = _draw_node_scores(
        nodes_ax, circuit, found_curves[found_curves["test"] == "necessity"]["name"]
    )
    draw_ablation_steps([necessity_ax, sufficiency_ax], found_curves, vertical=True)
    nodes_ax.set_title("a  Nodes")
    necessity_ax.set_title("b  Knocked out in turn")
    sufficiency_ax.set_title("c  Restored in turn")
    necessity_ax.tick_params(labelleft=not is_narrow(figure))
    for ax in (necessity_ax, sufficiency_ax):
        ax.set_ylabel("")
    controls_ax = add_panel(bottom, get_comparison_height(evaluation))
    draw_circuit_comparison(controls_ax, evaluation)
    controls_ax.set_title("d  Whole circuits, beside random ones")
    figure.legend(handles=[*sweep_handles, *TEST_HANDLES, RANDOM_CIRCUIT_HANDLE])
    behaviour = tables["accuracy"].iloc[0]
    figure.suptitle(_format_title(behaviour, tables["faithfulness"].iloc[0]))
    notes = [
        f"the nodes were chosen on {circuit['prompts'][0]} prompts",
        f"b to d are on {evaluation['prompts'][0]} other prompts, and b and c add up from the top",
        f"an ablated node's output is {_ABLATION_LABELS[evaluation['ablation'][0]]}",
        "random circuits keep the same MLPs",
        *explain_mixer_names(circuit["name"]),
    ]
    return Drawing(figure, format_footer(behaviour, tables, *notes, INTERVAL_NOTE))
