"""Markers and footer text for the shipped paper-size runs, which figures draw beside the current run's."""

from typing import Any

import pandas as pd

from deduction_lab.reporting.figures.ponens.axes import format_count
from deduction_lab.reporting.shipped import read_shipped_tables

SHIPPED_LABEL = "shipped, as published"
_RECIPE_MARKERS = {"bert": "D", "paper": "s"}


def read_shipped_runs() -> pd.DataFrame:
    """Return a row for each shipped run that was trained on all letters, finished or not. It may have no rows."""
    runs = read_shipped_tables("ponens_model").get("main")
    if runs is None:
        return pd.DataFrame(columns=["recipe", "layers", "heads", "solved", "finished"])
    return runs[~runs.dataset.str.endswith("_unseen")]


def make_shipped_style(recipe: str, is_finished: bool = True) -> dict[str, Any]:
    """Return the `plot` keywords for shipped runs of `recipe`. The marker is hollow unless `is_finished`."""
    return {
        "linestyle": "",
        "marker": _RECIPE_MARKERS.get(recipe, "^"),
        "markersize": 4,
        "markeredgewidth": 0.8,
        "color": "black",
        "fillstyle": "full" if is_finished else "none",
        "zorder": 4,
        "label": f"{SHIPPED_LABEL} ({recipe})" + ("" if is_finished else ", unfinished"),
    }


def describe_shipped_runs(runs: pd.DataFrame) -> list[str]:
    """Return footer notes on the shipped `runs`: their number, their recipes and any that are unfinished."""
    if runs.empty:
        return []
    sources = {"bert": "bert follows the authors' code", "paper": "paper follows the paper's text"}
    notes = [
        f"shipped: {format_count(runs['run'].nunique(), 'paper-size run')} stored with the project, not trained here",
        *(f"recipe {sources[recipe]}" for recipe in runs.recipe.unique() if recipe in sources),
    ]
    if "finished" in runs and not runs.finished.all():
        notes.append("an unfinished run was stopped by a time limit, so it gives only a lower bound")
    return notes
