"""The graph of a circuit's edges, and its faithfulness curve."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from deduction_lab.patching.nodes import Mlp, format_node_label, parse_node
from deduction_lab.reporting.figures.theme import BLUE, GREEN, GREY, ORANGE, PURPLE

MAX_DRAWN_EDGES = 60
_INPUT_STYLES = {
    "q>": (BLUE, "query"),
    "k>": (GREEN, "key"),
    "v>": (PURPLE, "value"),
    "": (ORANGE, "any other node"),
}


def describe_instability(summary: pd.Series) -> str:
    """Return a line for a figure's title if larger circuits than that of `summary` were not faithful, or else ""."""
    if summary.get("stable", True):
        return ""
    return f"\nNot faithful: a larger circuit of this ranking is off by over {summary['tolerance']:.0%}"


def _select_strongest_edges(edges: pd.DataFrame) -> pd.DataFrame:
    return edges.loc[edges["effect"].abs().nlargest(MAX_DRAWN_EDGES).index]


def _compute_node_positions(edges: pd.DataFrame) -> pd.DataFrame:
    """Return each node's `y`, its layer, and an `x` from the barycentre heuristic, which reduces crossings."""
    names = pd.Index(pd.unique(pd.concat([edges["sender"], edges["node"]])))
    nodes = {name: parse_node(name) for name in names if name not in ("input", "logits")}
    heights = {name: node.layer + 0.5 * isinstance(node, Mlp) for name, node in nodes.items()}
    heights |= {"input": -0.7, "logits": int(max(heights.values(), default=0)) + 1.3}
    positions = pd.DataFrame({"y": names.map(heights), "x": np.arange(len(names))}, index=names)
    links = pd.concat([edges, edges.rename(columns={"sender": "node", "node": "sender"})], ignore_index=True)
    for _ in range(8):
        neighbour_mean_x = links["sender"].map(positions["x"]).groupby(links["node"]).mean().reindex(names)
        by_layer = neighbour_mean_x.groupby(positions["y"])
        relative_x = (by_layer.rank(method="first") - 0.5) / by_layer.transform("size")
        # Offset each layer slightly, so that edges between layers of one node do not overlap.
        positions["x"] = (
            0.08 + 0.84 * relative_x + 0.07 * np.sin(2.4 * positions["y"]) / by_layer.transform("size") * 3
        )
    return positions


def get_graph_height(edges: pd.DataFrame) -> float:
    """Return the height in inches at which `draw_edge_graph` of `edges` keeps each layer's heads clear of its MLP."""
    layers = [parse_node(name).layer for name in _select_strongest_edges(edges)["sender"] if name != "input"]
    return max(3.8, 0.29 * (max(layers, default=0) + 3))


def draw_edge_graph(ax: Axes, edges: pd.DataFrame) -> None:
    """Draw the `MAX_DRAWN_EDGES` strongest of `edges` on `ax`, with the input at the bottom and the logits on top."""
    strongest = _select_strongest_edges(edges)
    receiver_parts = strongest["receiver"].str.partition("<")
    strongest = strongest.assign(node=receiver_parts[0], input=receiver_parts[2])
    positions, max_effect = _compute_node_positions(strongest), strongest["effect"].abs().max() or 1
    for edge in strongest[::-1].to_dict("records"):
        start, end = (tuple(positions.loc[edge[name], ["x", "y"]]) for name in ("sender", "node"))
        curvature = 0.04 + 0.04 * list(_INPUT_STYLES).index(edge["input"])
        line_style = {
            "arrowstyle": "-",
            "color": _INPUT_STYLES[edge["input"]][0],
            "linewidth": 0.3 + 3.2 * (abs(edge["effect"]) / max_effect) ** 0.7,
            "linestyle": "-" if edge["effect"] > 0 else (0, (2, 1)),
            "connectionstyle": f"arc3,rad={curvature if start[0] > 0.5 else -curvature}",
            "alpha": 0.8,
        }
        ax.annotate("", end, start, arrowprops=line_style)
    for name, (y, x) in positions.iterrows():
        box_style = {
            "boxstyle": "round,pad=0.25",
            "facecolor": "white" if str(name)[0] == "a" else "0.88",
            "edgecolor": "0.3",
        }
        ax.text(
            x,
            y,
            format_node_label(str(name)),
            ha="center",
            va="center",
            fontsize=6.5,
            bbox=box_style | {"linewidth": 0.6},
            zorder=5,
        )
    ax.set(xlim=(-0.03, 1.03), ylim=(-1.1, positions["y"].max() + 0.4), xticks=[], ylabel="layer")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick < positions["y"].max() - 1])
    ax.spines["bottom"].set_visible(False)
    handles = [
        Line2D([], [], color=colour, label=f"into {label}") for colour, label in _INPUT_STYLES.values()
    ]
    handles.append(Line2D([], [], color=GREY, linestyle=(0, (2, 1)), label="negative effect"))
    ax.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=3,
        fontsize=6.5,
        title="width: effect",
    )


def draw_faithfulness_curve(
    ax: Axes, curve: pd.DataFrame, colour: tuple[float, ...] = BLUE, label: str = ""
) -> None:
    """Draw the faithfulness in `curve` against its pruned edge count, on `ax` in `colour` with a legend `label`."""
    edge_counts = curve["kept"].clip(lower=1)
    ax.plot(edge_counts, curve["faithfulness"], "o-", color=colour, markersize=2.5, label=label)
    ax.fill_between(edge_counts, curve["low"], curve["high"], color=colour, alpha=0.2, linewidth=0)
    ax.axhline(1, color="black", linestyle="--", linewidth=0.7)
    ax.set(xscale="log", xlabel="edges, after pruning", ylabel="faithfulness")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("")
