"""Stored runs as tables, without torch."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from deduction_lab.studies.ponens.model.recipe import Run
from deduction_lab.tables import AnyPath


def read_runs(paths: Sequence[AnyPath], labels: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return a row for each provenance file in `paths`: its `labels`, the run, its result and its directory."""
    rows = []
    for path, label in zip(paths, labels, strict=True):
        record = json.loads(Path(path).read_bytes())
        run = Run(**record["run"])
        architecture = run.model_dump(include={"level", "layers", "heads", "seed"})
        training = run.recipe.model_dump(include={"width", "optimiser", "learning_rate"})
        recipe = {"recipe": run.recipe_name, "aids": run.recipe.aids}
        rows.append(
            {**label, **architecture, **recipe, **record["result"], **training, "run": str(Path(path).parent)}
        )
    return pd.DataFrame(rows)


def read_details(paths: Sequence[AnyPath]) -> pd.DataFrame:
    """Concatenate the Parquet files at `paths`, such as curves, with each run's directory in the column `run`."""
    files = dict.fromkeys(map(Path, paths))
    return pd.concat(
        [pd.read_parquet(file).assign(run=str(file.parent)) for file in files], ignore_index=True
    )


def select_representative_runs(runs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return the first solved run of each group `by` these columns, or else its best on validation."""
    priority = runs.validation_accuracy.mask(runs.solved, 1).sort_values(ascending=False, kind="stable")
    return runs.loc[priority.index].drop_duplicates(by).sort_index()
