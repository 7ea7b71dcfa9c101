"""Figure 8: mover heads in the quadrants of Appendix G."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.bars import draw_interval_bars, get_rows_height
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.syllogism.labels import (
    ROLE_COLOURS,
    SET_LABELS,
    TERMS_NOTE,
    format_footer,
)
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, Drawing, Tables

_LABEL_SIZE = 0.13, 0.055  # A head's label, as fractions of the panel's width and height.


def _label_isolated_points(ax: Axes, movers: pd.DataFrame) -> None:
    """Label each of `movers`, strongest first, on a side where the label covers no other mover or label."""
    points = ax.transLimits.transform(movers[["x", "effect"]].to_numpy()) / _LABEL_SIZE
    label_centres: list[np.ndarray] = []
    for index, head in enumerate(movers.to_dict("records")):
        others = np.delete(points, index, 0)
        if (np.abs(others - points[index]) < (0.2, 0.5)).all(1).any():
            continue  # In a cluster, a label would be ambiguous.
        for side in (1, -1) if head["x"] > 0 else (-1, 1):
            centre = points[index] + (0.6 * side, 0)
            covers_point = (np.abs(others - centre) < (0.6, 0.7)).all(1).any()
            if not covers_point and all(np.abs(centre - other).max() > 1 for other in label_centres):
                label_centres.append(centre)
                text_style: dict[str, Any] = {
                    "ha": "left" if side > 0 else "right",
                    "va": "center",
                    "size": 6,
                }
                point = head["x"], head["effect"]
                ax.annotate(
                    format_node_label(head["name"]),
                    point,
                    (3 * side, 0),
                    textcoords="offset points",
                    **text_style,
                )
                break


def _draw_quadrants(ax: Axes, heads: pd.DataFrame, movers: pd.DataFrame) -> None:
    non_movers = heads[~heads["mover"]]
    for exact, rows in non_movers.groupby("exact"):
        ax.plot(
            rows["x"], rows["effect"], "o", color="0.7", ms=2, mew=0.4, fillstyle="full" if exact else "none"
        )
    ax.scatter(
        movers["x"], movers["effect"], 11, [ROLE_COLOURS[role] for role in movers["quadrant"]], lw=0, zorder=3
    )
    threshold = heads["limit"].iloc[0]
    ax.axhspan(-threshold, threshold, color="0.94", zorder=0, linewidth=0)
    ax.axhline(0, color="0.6", linewidth=0.5)
    ax.axvline(0, color="0.6", linewidth=0.5)
    x_limit, y_limit = 1.45 * heads["x"].abs().max() or 1, 1.12 * heads["effect"].abs().max() or 1
    ax.set(xlim=(-x_limit, x_limit), ylim=(-y_limit, y_limit), ylabel="effect on logit difference")
    ax.set_xlabel("← [m1] and [m2] matter more | [p] matters more →", fontsize=6.5)
    _label_isolated_points(ax, movers)


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 8 from `tables["main"]`, which has every head's value-patching effect on two sets of terms."""
    # In logits, not scores: with every term replaced, clean − corrupt can be near zero or negative.
    table, gap = tables["main"], tables["main"]["gap"].abs()
    table = table.assign(x=table["ppd"] * gap, limit=table["threshold"] * gap)
    figure = ResponsiveFigure(PAGE_WIDTH)
    top, bottom = figure.add_subfigure_rows(2)
    quadrant_axes = add_panels(top, [1.9] * 2)
    bar_axes = add_panels(
        bottom, [get_rows_height(table.groupby("set")["mover"].sum().max())] * 2, min_width=1.4
    )
    for index, (name, heads) in enumerate(table.groupby("set", sort=False)):
        movers = heads[heads["mover"]].sort_values("effect", key=abs, ascending=False)
        _draw_quadrants(quadrant_axes[index], heads, movers)
        quadrant_axes[index].set_title(f"{'ab'[index]}  Every head, on {SET_LABELS[str(name)]}")
        movers = movers.sort_values("effect", ascending=False)
        effects = movers[["effect", "effect_low", "effect_high"]].set_axis(
            movers["name"].map(format_node_label)
        )
        draw_interval_bars(bar_axes[index], effects, [ROLE_COLOURS[role] for role in movers["quadrant"]])
        bar_axes[index].set(
            title=f"{'cd'[index]}  The movers of {'ab'[index]}", xlabel="effect on logit difference"
        )
    found_quadrants = set(table["quadrant"][table["mover"]])
    handles = [
        Patch(color=colour, label=role) for role, colour in ROLE_COLOURS.items() if role in found_quadrants
    ]
    figure.legend(handles=[*handles, Patch(color="0.8", label="not a mover")])
    figure.suptitle("Mover heads, which carry a term to the last token")
    notes = [
        TERMS_NOTE,
        "a head's values are patched from the clean run into one with all terms replaced",
        "x axis: |effect at [p]| − |effect at [m1] + effect at [m2]|, the paper's PPD, in logits",
        "movers lie outside the grey band, mean + 2 SD of all heads",
        "if screened, grey points are estimates in x, and hollow ones in y too",
        "lines are 95% intervals",
    ]
    return Drawing(figure, format_footer(table, *notes))
