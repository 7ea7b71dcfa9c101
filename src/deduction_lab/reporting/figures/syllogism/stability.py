"""How often each head is chosen, over draws of letters and over thresholds."""

import numpy as np

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.syllogism.labels import format_footer
from deduction_lab.reporting.figures.syllogism.point_estimates import (
    configure_fraction_axis,
    label_estimate_rows,
)
from deduction_lab.reporting.figures.theme import BLUE, GREY, ORANGE, PAGE_WIDTH, Drawing, Tables

_MAX_HEADS = 36


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables`: each head's selection frequency (`main`), and the sizes of the `circuits`."""
    all_heads, circuits = tables["main"], tables["circuits"]
    priority = all_heads[["share_of_all", "share_dropped", "in_paper"]].astype(float).max(axis="columns")
    heads = all_heads.loc[sorted(priority.nlargest(_MAX_HEADS).index)]
    figure = ResponsiveFigure(PAGE_WIDTH)
    heads_ax, sizes_ax = add_panels(figure, [0.115 * len(heads), 0.14 * heads["thresholds"].iloc[0] + 0.3])
    y = np.arange(len(heads))
    heads_ax.barh(
        y, heads["share_of_draws"], 0.7, color=BLUE, alpha=0.55, label="chosen, at the default thresholds"
    )
    heads_ax.barh(
        y,
        heads["share_dropped"],
        0.7,
        left=heads["share_of_draws"],
        color=ORANGE,
        alpha=0.7,
        label="a strong sender, dropped: not an induction head",
    )
    heads_ax.plot(
        heads["share_of_all"],
        y,
        "o",
        color="black",
        ms=2.5,
        clip_on=False,
        label="chosen, over all thresholds",
    )
    label_estimate_rows(
        heads_ax, heads["name"].map(format_node_label) + np.where(heads["in_paper"], " ★", "")
    )
    configure_fraction_axis(heads_ax, "fraction of draws")
    heads_ax.set(title="a  Each head", xlim=(0, 1.03))

    labels = []
    for row, ((deviations, sender_fraction), draws) in enumerate(
        circuits.groupby(["mover_deviations", "sender_share"])
    ):
        jitter = np.linspace(-0.25, 0.25, len(draws))
        sizes_ax.plot(draws["heads"], row + jitter, "o", color=BLUE if draws["usual"].all() else GREY, ms=2.5)
        labels.append(f"{deviations:g} SD, {sender_fraction:.0%}" + " (default)" * bool(draws["usual"].all()))
    label_estimate_rows(sizes_ax, labels)
    sizes_ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    sizes_ax.set(
        title="b  Each draw's circuit", xlabel="heads", ylabel="threshold for movers, and for senders"
    )
    figure.legend()
    figure.suptitle(
        f"How far the circuit depends on the letters drawn ({heads['draws'].iloc[0]} draws) and on thresholds"
    )
    notes = ["★: named by the paper"] * bool(heads["in_paper"].any())
    notes += [f"{len(all_heads) - len(heads)} rarer heads are not shown"] * (len(all_heads) > len(heads))
    return Drawing(figure, format_footer(heads, *notes, "9.6 is head 6 of layer 9"))
