"""Summary tables of the training runs that go beyond the papers."""

import pandas as pd

from deduction_lab.studies.ponens.experiments.summaries import aggregate_seeds, downsample_curves
from deduction_lab.tables import Tables


def summarise_levels(runs: pd.DataFrame, all_curves: pd.DataFrame) -> Tables:
    """Return `runs` (`main`), their `summary` by depth, the least `depth` that solved each level, and `curves`.

    `all_curves` has every evaluation of every run.
    """
    summary = aggregate_seeds(runs, ["arm", "recipe", "level", "aids", "layers"], "test_accuracy", "examples")
    by_level = summary.assign(solving=summary.layers.where(summary.solved > 0)).groupby(
        ["recipe", "level", "aids"]
    )
    depth_ranges = by_level.agg(
        least_layers=("solving", "min"), shallowest_tried=("layers", "min"), deepest_tried=("layers", "max")
    )
    curves = downsample_curves(all_curves, runs, "arm", "level", "aids")
    return {"main": runs, "summary": summary, "depth": depth_ranges.reset_index(), "curves": curves}


def summarise_unseen_letter(runs: pd.DataFrame) -> Tables:
    """Return `runs`, with and without resampled letters, as `main`."""
    return {"main": runs}


def summarise_recipe_ablations(runs: pd.DataFrame) -> Tables:
    """Return `runs` (`main`), and their `summary` for each model and removed component.

    An unsolved run counts with all the examples that it was allowed, which is a lower bound.
    """
    keys = ["level", "layers", "heads", "epochs_allowed", "without"]
    return {"main": runs, "summary": aggregate_seeds(runs, keys, "examples", "best_validation_accuracy")}
