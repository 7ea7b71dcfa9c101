"""Figure 11: the four maps on other model sizes."""

from deduction_lab.reporting.figures.layout import ResponsiveFigure
from deduction_lab.reporting.figures.syllogism.labels import (
    PROMPT_TEMPLATE,
    format_footer,
    shorten_model_name,
)
from deduction_lab.reporting.figures.syllogism.sweep_heatmaps import SWEEP_NOTES, draw_sweep_heatmaps
from deduction_lab.reporting.figures.theme import PAGE_WIDTH, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 11, with the four heatmaps of `draw_sweep_heatmaps` for each model in `tables`."""
    models = tables["main"]["model"].unique()
    figure = ResponsiveFigure(PAGE_WIDTH)
    for subfigure, model in zip(figure.add_subfigure_rows(len(models)), models, strict=True):
        model_tables = {name: table[table["model"] == model] for name, table in tables.items()}
        draw_sweep_heatmaps(subfigure, model_tables)
        subfigure.suptitle(shorten_model_name(model), weight="bold")
    figure.suptitle(f"Where other model sizes complete “{PROMPT_TEMPLATE}”, on letters")
    return Drawing(figure, format_footer(tables["main"], *SWEEP_NOTES))
