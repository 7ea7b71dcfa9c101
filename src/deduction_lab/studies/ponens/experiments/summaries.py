"""Summary tables of training runs (Figures 2 and 3, Sections 5.1 and 5.2)."""

import numpy as np
import pandas as pd

from deduction_lab.studies.ponens.experiments.findings import (
    Estimate,
    contrast_extreme_groups,
    estimate_contrast,
    estimate_mean,
    tabulate_findings,
)
from deduction_lab.tables import Tables

_PAPER_SPLIT_SIZES = {"train": 588_000, "familiar": None, "validation": 17_000, "test": 17_000}
_MAX_CURVE_POINTS = 400


def aggregate_seeds(
    runs: pd.DataFrame, by: list[str], *columns: str, solved_only: bool = False
) -> pd.DataFrame:
    """Group `runs` by the columns `by`. Return each group's number of solved runs, and the means of `columns`.

    Means leave out unsolved runs if `solved_only`. Their intervals are Student's t, clipped to the possible values,
    since a bootstrap over a few seeds is too narrow.
    """
    rows = []
    for key, group in runs.groupby(by, sort=False):
        row: dict[str, object] = dict(zip(by, key, strict=True))
        row |= {"runs": len(group), "solved": group.solved.sum(), "share_solved": group.solved.mean()}
        for column in columns:
            values = group[column][group.solved] if solved_only else group[column]
            estimate = estimate_mean(values)
            low, high = np.clip(
                [estimate.low, estimate.high], 0, 1 if column.endswith("accuracy") else np.inf
            )
            row |= {column: estimate.value, f"{column}_low": low, f"{column}_high": high}
        rows.append(row)
    return pd.DataFrame(rows)


def downsample_curves(curves: pd.DataFrame, runs: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Return the `curves` of `runs` with at most 400 points each, with their architecture, seed and `columns`."""
    by_run = curves.groupby("run")["step"]
    stride = -(-by_run.transform("size") // _MAX_CURVE_POINTS)
    kept = curves[by_run.cumcount(ascending=False) % stride == 0]
    return runs[[*columns, "layers", "heads", "seed", "run"]].merge(kept, on="run")


def summarise_one_layer(runs: pd.DataFrame) -> Tables:
    """Return Figure 2's tables: `runs` (`main`), their `summary` by head count, and `findings`."""
    gain = contrast_extreme_groups(runs.best_validation_accuracy, runs.heads)
    findings = tabulate_findings({"accuracy, most heads minus fewest": gain}, runs)
    return {
        "main": runs,
        "summary": aggregate_seeds(runs, ["heads"], "best_validation_accuracy"),
        "findings": findings.assign(best_accuracy=runs.best_validation_accuracy.max()),
    }


def _estimate_speed_findings(runs: pd.DataFrame) -> dict[str, Estimate]:
    """Compare the examples that `runs` needed. An unsolved run counts with all its examples; log2 limits outliers."""
    log2_examples = runs.examples.transform("log2")
    shallow = runs.layers <= 4
    within_depth = (log2_examples - log2_examples.groupby(runs.layers).transform("mean"))[shallow]
    two, five, six = (runs.examples[runs.layers == layers] for layers in (2, 5, 6))
    return {
        "doublings of examples, most layers minus fewest": contrast_extreme_groups(
            log2_examples, runs.layers
        ),
        "doublings of examples up to four layers, most heads minus fewest": contrast_extreme_groups(
            within_depth, runs.heads[shallow]
        ),
        # (two - five) / 3 - (five - six)
        "examples saved by a layer up to the fifth, minus by the sixth": estimate_contrast(
            (1 / 3, two), (-4 / 3, five), (1, six)
        ),
    }


def summarise_grid(runs: pd.DataFrame) -> Tables:
    """Return Figure 3's tables: `runs` (`main`), the `summary` of the solved ones by architecture, and `findings`."""
    summary = aggregate_seeds(runs, ["layers", "heads"], "epochs", "examples", solved_only=True)
    return {
        "main": runs,
        "summary": summary,
        "findings": tabulate_findings(_estimate_speed_findings(runs), runs),
    }


def summarise_unseen_letter(runs: pd.DataFrame) -> Tables:
    """Return Section 5.1's tables: `runs` (`main`), and the `sizes` of the splits beside the paper's.

    Problems of the `familiar` split lack the letter; validation and test problems contain it.
    """
    sizes = [(split, runs[f"{split}_problems"].iloc[0], paper) for split, paper in _PAPER_SPLIT_SIZES.items()]
    return {"main": runs, "sizes": pd.DataFrame(sizes, columns=["split", "problems", "paper"])}


def summarise_model(runs: pd.DataFrame, curves: pd.DataFrame) -> Tables:
    """Return the one run in `runs` (`main`), and its downsampled `curve` from `curves`."""
    return {"main": runs, "curve": downsample_curves(curves, runs)}


def summarise_level3(runs: pd.DataFrame, curves: pd.DataFrame) -> Tables:
    """Return Section 5.2's tables: `runs` (`main`), and their downsampled `curves`."""
    return {"main": runs, "curves": downsample_curves(curves, runs, "arm", "optimiser", "learning_rate")}
