"""Heatmaps and bar charts of patching scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from deduction_lab.patching.nodes import MIXER, Head, format_node_label
from deduction_lab.reporting.figures.layout import get_plot_height
from deduction_lab.reporting.figures.theme import BLUE, DIVERGING, RED
from deduction_lab.reporting.figures.tokens import draw_token_heatmap


def add_colourbar(image: AxesImage, axes: Sequence[Axes], label: str, **options: Any) -> None:
    """Add a colour bar for `image`, titled `label` and at most two inches long. `options` go to `Figure.colorbar`.

    It lies beside a single one of `axes`, or below several, where it cannot overlap their titles.
    """
    figure, is_vertical = axes[0].figure, len(axes) == 1
    available_length = get_plot_height(axes[0]) if is_vertical else figure.bbox.width / figure.dpi - 0.8
    length = min(available_length, 2)
    options |= {
        "shrink": length / available_length,
        "aspect": length / 0.08,
        "pad": 0.02 if is_vertical else 0.012,
    }
    bar = figure.colorbar(image, ax=list(axes), location="right" if is_vertical else "bottom", **options)
    bar.set_label(label, fontsize=6.5)
    bar.outline.set_linewidth(0.4)


def annotate_cells(ax: Axes, texts: pd.DataFrame, is_dark: pd.DataFrame, font_size: float = 5.5) -> None:
    """Write each non-null entry of `texts` in its heatmap cell on `ax` at `font_size`, in white where `is_dark`."""
    for (row, column), text in np.ndenumerate(texts.to_numpy(dtype=object)):
        if pd.notna(text):
            colour = "white" if is_dark.iat[row, column] else "black"
            ax.text(
                column, row, text, ha="center", va="center", size=font_size, color=colour, in_layout=False
            )


def make_diverging_scale(values: pd.DataFrame | pd.Series) -> dict[str, Any]:
    """Return the `imshow` keywords of a colour scale that is centred on zero and covers `values`."""
    limit = float(np.nanmax(np.abs(values.to_numpy(dtype=float)), initial=0)) or 1.0
    return {"cmap": DIVERGING, "vmin": -limit, "vmax": limit}


def draw_diverging_heatmap(ax: Axes, grid: pd.DataFrame, label: str) -> None:
    """Draw `grid` on `ax`, first row at the bottom, with a colour bar that is centred on zero and titled `label`."""
    add_colourbar(ax.imshow(grid, origin="lower", aspect="auto", **make_diverging_scale(grid)), [ax], label)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def format_gap_warning(scores: pd.DataFrame) -> str:
    """Return an extra label line if the denominator of `scores`, clean − corrupt, may be zero or negative; else ""."""
    if "gap_low" not in scores or scores["gap_low"].iloc[0] > 0:
        return ""
    if scores["gap_high"].iloc[0] >= 0:
        return "\nuncertain scale and sign: clean − corrupt could be zero"
    return "\nclean − corrupt is negative: a positive score lowers the answer"


def _pivot_by_layer(scores: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return `scores` by layer and `column`. Layers that a user filtered out stay as empty rows."""
    grid = scores.pivot_table(index="layer", columns=column, values="score", dropna=False)
    return grid.reindex(range(scores["layer"].max() + 1))


def _is_screened(scores: pd.DataFrame) -> bool:
    return "exact" in scores and not scores["exact"].all()


def _mark_exact_cells(ax: Axes, x: Any, y: Any) -> None:
    ax.scatter(x, y, s=2.5, color="0.2", edgecolors="white", linewidths=0.2)


def _format_score_notes(scores: pd.DataFrame) -> str:
    return "\ndots: patched exactly; the rest are estimates" * _is_screened(scores) + format_gap_warning(
        scores
    )


def draw_empty_placeholder(ax: Axes, text: str = "nothing to patch") -> None:
    """Write `text` in the middle of `ax`, which has no data, and remove its ticks."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color="0.35")
    ax.set(xticks=[], yticks=[])


def draw_head_heatmap(ax: Axes, scores: pd.DataFrame, listed_count: int = 4) -> None:
    """Draw `scores` by layer and head on `ax`, and list the `listed_count` largest with their intervals below it.

    The token mixer of a layer without attention is one outlined cell that spans its row.
    """
    if scores.empty:
        return draw_empty_placeholder(ax)
    is_mixer, head_count = scores["head"] == MIXER, max(scores["head"].max() + 1, 1)
    grid = _pivot_by_layer(scores, "head").reindex(columns=range(head_count))
    for layer, score in zip(scores["layer"][is_mixer], scores["score"][is_mixer], strict=True):
        grid.loc[layer] = score
        ax.add_patch(
            Rectangle((-0.5, layer - 0.5), head_count, 1, fill=False, edgecolor="0.3", linewidth=0.4)
        )
    draw_diverging_heatmap(ax, grid, "score")
    if is_mixer.all():
        ax.set_xticks([])
    if _is_screened(scores):
        x = scores["head"].astype(float).mask(is_mixer, (head_count - 1) / 2)
        _mark_exact_cells(ax, x[scores["exact"]], scores["layer"][scores["exact"]])
    mixer_note = "\nfull-width cell: the token mixer of a layer without attention" * bool(is_mixer.any())
    ax.set(xlabel="head" + mixer_note + _format_score_notes(scores), ylabel="layer")
    largest = scores.loc[scores["score"].abs().nlargest(listed_count).index]
    digits = 2 + (scores["score"].abs().max() < 0.05)
    lines = [
        f"{format_node_label(str(Head(row['layer'], row['head'])))}: {row['score']:+.{digits}f} "
        f"[{row['low']:.{digits}f}, {row['high']:.{digits}f}]"
        for row in largest.to_dict("records")
        if row["score"]
    ]
    listing = "\n".join("   ".join(lines[start : start + 2]) for start in range(0, len(lines), 2))
    ax.annotate(listing, (0.5, 0), (0, -2), ax.xaxis.label, "offset points", ha="center", va="top", size=5.5)


def draw_mlp_bars(ax: Axes, scores: pd.DataFrame) -> None:
    """Draw a bar with its interval on `ax` for each layer's MLP in `scores`."""
    if scores.empty:
        return draw_empty_placeholder(ax)
    ax.barh(scores["layer"], scores["score"], color=[RED if score > 0 else BLUE for score in scores["score"]])
    ax.hlines(scores["layer"], scores["low"], scores["high"], color="0.2", linewidth=0.7)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set(
        xlabel="score" + format_gap_warning(scores), ylabel="layer", ylim=(-0.5, scores["layer"].max() + 0.5)
    )


def draw_position_heatmap(ax: Axes, scores: pd.DataFrame, label: str = "score") -> None:
    """Draw `scores` by layer and token position on `ax`, with a colour bar titled `label`.

    Positions are labelled from the `token` column. `tokens.get_heatmap_height` gives the height that `ax` needs.
    """
    if scores.empty:
        return draw_empty_placeholder(ax)
    grid = _pivot_by_layer(scores, "position")
    heatmap = draw_token_heatmap(ax, grid, scores, origin="lower", **make_diverging_scale(grid))
    add_colourbar(heatmap.image, [ax], label)
    heatmap.other_axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    heatmap.other_axis.set_label_text("layer")
    if _is_screened(scores):
        exact = scores.pivot_table(index="layer", columns="position", values="exact").reindex_like(grid)
        _mark_exact_cells(ax, *np.nonzero(heatmap.rearrange(exact).to_numpy() == 1)[::-1])
    ax.set_xlabel((ax.get_xlabel() + _format_score_notes(scores)).strip())
