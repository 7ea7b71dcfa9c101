"""Figure 4: attention by token role, and how closely each seed follows the mechanism of Section 7."""

from string import ascii_letters

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter

from deduction_lab.reporting.figures.attention import add_attention_colourbar
from deduction_lab.reporting.figures.bars import get_rows_height, set_row_labels
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.ponens.axes import (
    ROLES_NOTE,
    compute_offsets,
    describe_runs,
    format_architecture,
)
from deduction_lab.reporting.figures.theme import BLUE, GREY, PAGE_WIDTH, SEQUENTIAL, Drawing, Tables

_MEASURES = {
    "anchor_attention": (
        "Does layer 1 attend to one rule?",
        "attention from S to one position in the list of rules",
    ),
    "cases_followed": ("Do later layers follow the chain?", "fraction of the paper's steps that they take"),
}
_MAP_ROW_HEIGHT = 0.09  # Inches.


def _draw_attention_grid(ax: Axes, grid: pd.DataFrame) -> AxesImage:
    image = ax.imshow(grid, cmap=SEQUENTIAL, vmin=0, vmax=1, aspect="auto")
    ax.set_xticks(range(grid.shape[1]), grid.columns, rotation=90)
    ax.set_yticks(range(len(grid)), grid.index)
    ax.tick_params(length=0, labelsize=6)
    return image


def _pivot_first_layer(example: pd.DataFrame) -> pd.DataFrame:
    """Return layer 1's attention on one problem, averaged over heads. Each token is labelled by role and letter."""
    text, roles = example.text.iloc[0], example.groupby("key").key_role.first()
    labels = [f"{role} {text[key]}" if key else role for key, role in enumerate(roles)]
    grid = example[example.layer == 1].pivot_table(index="query", columns="key", values="attention")
    return grid.set_axis(labels[: len(grid)]).set_axis(labels, axis=1)


def _pivot_start_token(roles: pd.DataFrame) -> pd.DataFrame:
    """Return the start token's mean attention to each role, by layer and head, on True problems if there are any."""
    cells = roles[(roles["query"] == 0) & (roles.label == roles.label.max())]
    grid = cells.pivot_table(index=["layer", "head"], columns="key", values="attention")
    rows = [f"L{layer} H{head}" for layer, head in grid.index]
    return grid.set_axis(rows).set_axis(cells.groupby("key").key_role.first(), axis=1)


def _draw_seed_measures(ax: Axes, seeds: pd.DataFrame, measure: str) -> None:
    models = seeds.groupby(["layers", "heads"], sort=False)
    for y, (_, runs) in enumerate(models):
        heights = y + compute_offsets(len(runs), 0.6)
        ax.plot(runs[f"untrained_{measure}"], heights, "o", ms=3.5, color=GREY, mfc="none", mew=0.5)
        ax.plot(runs[measure], heights, "o", ms=2.5, color=BLUE, mew=0)
    set_row_labels(ax, [f"{layers} × {heads}" for (layers, heads), _ in models])
    ax.set(xlim=(-0.05, 1.05), xticks=[0, 0.5, 1], ylabel="layers × heads")
    ax.xaxis.set_major_formatter(PercentFormatter(1))


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 4 from `tables`: the `example` and `roles` maps of each model in `anchor`, and all `seeds`."""
    models = tables["anchor"].drop_duplicates(["layers", "heads"])
    maps = []
    for _, model in models.iterrows():
        example, roles = (
            table[(table.layers == model.layers) & (table.heads == model.heads)]
            for table in (tables["example"], tables["roles"])
        )
        name = f"{format_architecture(model)}{'' if model.solved else ' (UNSOLVED)'}"
        maps += [
            (f"{name}: layer 1 on one problem", "attending token", _pivot_first_layer(example)),
            (
                f"{name}: from S, mean of {roles.label.max()} problems",
                "layer and head",
                _pivot_start_token(roles),
            ),
        ]
    figure, panel_letters = ResponsiveFigure(PAGE_WIDTH), iter(ascii_letters)
    top, bottom = figure.add_subfigure_rows(2)
    axes = add_panels(top, [_MAP_ROW_HEIGHT * len(grid) for *_, grid in maps])
    for ax, (title, y_label, grid) in zip(axes, maps, strict=True):
        image = _draw_attention_grid(ax, grid)
        ax.set(title=f"{next(panel_letters)}  {title}", ylabel=y_label)
    axes[-1].set_xlabel("token attended to")
    add_attention_colourbar(image, axes)
    axes = add_panels(bottom, [get_rows_height(len(models), 0.25)] * 2, min_width=1.4, share_y=True)
    for ax, (measure, (title, label)) in zip(axes, _MEASURES.items(), strict=True):
        _draw_seed_measures(ax, tables["seeds"], measure)
        ax.set(title=f"{next(panel_letters)}  {title}", xlabel=label)
    figure.legend(axes[0].lines[1::-1], ["one seed, trained", "before training"])
    figure.suptitle("Where the models attend, and whether they follow the rules as Section 7 describes")
    seed_note = (
        f"maps are of seed {' and '.join(map(str, models.seed.unique()))}; layer 1 is the mean over heads"
    )
    problems_note = f"{models.problems.max():,} test problems"
    return Drawing(figure, f"{describe_runs(tables['seeds'])} · {problems_note} · {seed_note} · {ROLES_NOTE}")
