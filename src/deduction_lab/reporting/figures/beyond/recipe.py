"""Ablations of the `scaled` recipe: training time without each of its components."""

from deduction_lab.reporting.figures.bars import get_rows_height, set_row_labels
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels
from deduction_lab.reporting.figures.ponens.axes import (
    SOLVED_HANDLES,
    configure_examples_axis,
    describe_runs,
    draw_example_counts,
    format_architecture,
)
from deduction_lab.reporting.figures.theme import BLUE, GREY, PAGE_WIDTH, Drawing, Tables

_MODEL_KEYS = ["level", "layers", "heads", "epochs_allowed"]


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of the runs in `tables["main"]`, with a panel for each model and a row for each component."""
    runs = tables["main"]
    components = list(runs.without.unique())
    models = runs.groupby(_MODEL_KEYS, sort=False)
    figure = ResponsiveFigure(PAGE_WIDTH * min(1, 0.35 + 0.3 * models.ngroups))
    axes = add_panels(
        figure,
        [get_rows_height(len(components), 0.19)] * models.ngroups,
        column_count=3,
        min_width=2.2,
        share_y=True,
    )
    for ax, (_, group) in zip(axes, models, strict=True):
        for component, seeds in group.groupby("without"):
            draw_example_counts(ax, components.index(component), seeds, BLUE)
        full_recipe_examples = group[group.without == components[0]].examples.mean()
        line = ax.axvline(
            full_recipe_examples, color=GREY, linestyle=":", linewidth=0.8, label="mean of the whole recipe"
        )
        set_row_labels(ax, [component.replace("_", " ") for component in components])
        configure_examples_axis(ax, runs)
        first_run = group.iloc[0]
        ax.set(title=f"Level {first_run.level}, {format_architecture(first_run)}", ylabel="removed")
    figure.legend(handles=[*SOLVED_HANDLES, line])
    figure.suptitle("How much longer training takes without each part of the recipe")
    return Drawing(figure, f"{describe_runs(runs)} · the paper's fastest run took 27 million examples")
