"""Titles and footers of the figures that compare trained models with Appendix E's construction."""

import pandas as pd

from deduction_lab.reporting.figures.ponens.axes import describe_runs


def format_model_name(cells: pd.DataFrame) -> str:
    """Return the panel title of the one model in `cells`."""
    first_row = cells.iloc[0]
    if first_row.model == "construction":
        return "constructed (Appendix E)"
    return f"{first_row.model.replace('_', ' ')}, {first_row.layers} × {first_row.heads}, level {first_row.level}"


def describe_trained_models(table: pd.DataFrame) -> str:
    """Return footer text about the runs in `table`, leaving out the construction."""
    return f"{describe_runs(table[table.model != 'construction'])} · models are layers × heads"
