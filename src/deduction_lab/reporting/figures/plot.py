"""`dl.plot`, which draws any table that the Python interface returns."""

import io
from collections.abc import Callable

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deduction_lab.errors import InputError
from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.ablation import get_metric_column
from deduction_lab.reporting.figures.attention import draw_attention_panel, get_attention_height
from deduction_lab.reporting.figures.edge_graph import (
    draw_edge_graph,
    draw_faithfulness_curve,
    get_graph_height,
)
from deduction_lab.reporting.figures.heatmaps import draw_head_heatmap, draw_mlp_bars, draw_position_heatmap
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.text_layout import lay_out_figure
from deduction_lab.reporting.figures.theme import BLUE, GREY, METRIC_LABELS, ORANGE, STYLE
from deduction_lab.reporting.figures.tokens import get_heatmap_height


class _NotebookFigure(ResponsiveFigure):
    """A figure that notebooks display without pyplot. A plain `Figure` needs pyplot to have chosen a backend."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


def _draw_behaviour(ax: Axes, table: pd.DataFrame) -> None:
    metric = get_metric_column(table)
    labels = [
        f"{row['run']} prompts" + (f"\naccuracy {row['accuracy']:.0%}" if "accuracy" in row else "")
        for row in table.to_dict("records")
    ]
    ax.bar(labels, table[metric], 0.6, color=[BLUE, ORANGE])
    ax.vlines(labels, table[f"{metric}_low"], table[f"{metric}_high"], color="0.2")
    ax.axhline(0, color="black", linewidth=0.6)
    ax.set_ylabel(METRIC_LABELS[metric])


def _draw_evaluation(ax: Axes, table: pd.DataFrame) -> None:
    row = table.iloc[0]
    bars = {"whole": "whole model", "empty": "all ablated", "alone": "circuit alone", "without": "without it"}
    ax.bar(list(bars.values()), [row[name] for name in bars], 0.6, color=["black", GREY, BLUE, ORANGE])
    ax.axhline(0, color="black", linewidth=0.6)
    title = f"Faithfulness {row['faithfulness']:.2f} [{row['low']:.2f}, {row['high']:.2f}]"
    ax.set_title(
        "No verdict: ablating everything changes too little" if pd.isna(row["faithfulness"]) else title
    )
    ax.set_ylabel(METRIC_LABELS[table.attrs.get("metric", "custom")])


def _draw_head_scores(ax: Axes, table: pd.DataFrame) -> None:
    draw_head_heatmap(ax, table)
    if "receiver" in table:
        ax.set_title(f"Paths into {format_node_label(table['receiver'].iloc[0])}: blue senders help")


# A table is drawn by the first entry whose columns it has.
_DRAWERS_BY_COLUMNS: list[tuple[set[str], Callable[[Axes, pd.DataFrame], None]]] = [
    ({"attention", "name", "position"}, draw_attention_panel),
    ({"score", "layer", "position", "token"}, draw_position_heatmap),
    ({"score", "layer", "head"}, _draw_head_scores),
    ({"score", "layer"}, draw_mlp_bars),
    ({"sender", "receiver", "effect"}, draw_edge_graph),
    ({"kept", "faithfulness"}, draw_faithfulness_curve),
    ({"whole", "empty", "alone", "without"}, _draw_evaluation),
    ({"run", "prompts"}, _draw_behaviour),
]


def _get_panel_height(draw: Callable[[Axes, pd.DataFrame], None], table: pd.DataFrame) -> float:
    if draw is draw_attention_panel:
        return get_attention_height(table)
    if draw is draw_edge_graph:
        return get_graph_height(table)
    return get_heatmap_height(table, 2.6) if draw is draw_position_heatmap else 2.6


def plot(table: pd.DataFrame) -> Figure:
    """Return a matplotlib figure of `table`.

    `table` is a result of `behaviour`, `patch`, `attention`, `evaluate`, `edges` or `faithfulness`. Raises
    `InputError` if it is any other table, is empty, or has several scores for one head.
    """
    draw = next(
        (draw for columns, draw in _DRAWERS_BY_COLUMNS if columns <= set(getattr(table, "columns", ()))), None
    )
    if draw is None:
        raise InputError(
            "plot takes a table from behaviour, patch, attention, evaluate, edges or faithfulness"
        )
    if table.empty:
        raise InputError("this table has no rows to plot")
    if draw is _draw_head_scores and table.duplicated(["layer", "head"]).any():
        raise InputError(
            "this table has several scores for one head; plot one receiver, or one sweep, at a time"
        )
    with mpl.rc_context(STYLE):
        figure = _NotebookFigure(5)
        draw(add_panel(figure, _get_panel_height(draw, table)), table)
        notes = []
        if "prompts" in table.attrs:
            notes = [f"{table.attrs['prompts']} prompts; 95% intervals.", *table.attrs["notes"]]
        lay_out_figure(figure, footer=" ".join(notes))  # Creates the ticks, so it must run under STYLE.
    return figure
