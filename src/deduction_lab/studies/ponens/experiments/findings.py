"""Estimates of the paper's findings, with 95% intervals in which a run is one observation."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats


class Estimate(NamedTuple):
    """A value, its interval and its number of runs. Fields that too few runs cannot determine are NaN."""

    value: float
    low: float
    high: float
    runs: int


def estimate_contrast(*terms: tuple[float, pd.Series]) -> Estimate:
    """Return the weighted sum of means of `terms`, each a weight and an independent group, with Welch's t interval."""
    groups = pd.DataFrame(
        [(weight * group.mean(), weight**2 * group.var(), len(group)) for weight, group in terms],
        columns=["term", "variance", "runs"],
        dtype=float,
    )
    squared_errors = groups.variance / groups.runs
    value, variance = groups.term.sum(skipna=False), squared_errors.sum(skipna=False)
    degrees_of_freedom = variance**2 / (squared_errors**2 / (groups.runs - 1)).sum() if variance > 0 else 1
    margin = stats.t.ppf(0.975, degrees_of_freedom) * variance**0.5
    return Estimate(value, value - margin, value + margin, int(groups.runs.sum()))


def estimate_mean(values: pd.Series) -> Estimate:
    """Return the mean of `values`, one for each run, with its t interval."""
    return estimate_contrast((1, values))


def estimate_proportion(outcomes: pd.Series) -> Estimate:
    """Return the fraction of `outcomes`, one for each run, that are true, with Wilson's interval."""
    if outcomes.empty:
        return Estimate(np.nan, np.nan, np.nan, 0)
    low, high = stats.binomtest(int(outcomes.sum()), len(outcomes)).proportion_ci(method="wilson")
    return Estimate(outcomes.mean(), low, high, len(outcomes))


def estimate_maximum(values: pd.Series) -> Estimate:
    """Return the largest of `values`, for a claim that some model has a property. It has no interval."""
    return Estimate(values.max(), np.nan, np.nan, len(values))


def contrast_extreme_groups(values: pd.Series, counts: pd.Series) -> Estimate:
    """Return the mean of `values` at the largest of `counts` (layers or heads) minus that at the smallest.

    It is NaN if all `counts` are equal.
    """
    has_most = (counts == counts.max()) & (counts.nunique() > 1)
    return estimate_contrast((1, values[has_most]), (-1, values[counts == counts.min()]))


def describe_training(runs: pd.DataFrame) -> dict[str, str]:
    """Return the `recipe` and `aids` of `runs`, from which the scorecard derives a verdict's basis."""
    return {column: "; ".join(runs[column].unique()) for column in ("recipe", "aids")}


def tabulate_findings(estimates: Mapping[str, Estimate], runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each of `estimates`, with the recipe and aids of the `runs` that they come from."""
    rows = [{"finding": finding, **estimate._asdict()} for finding, estimate in estimates.items()]
    return pd.DataFrame(rows).assign(**describe_training(runs))
