"""95% confidence intervals for means, proportions and ratios of means. The last axis holds the observations.

Dependent observations, such as one triple of terms in several orders, share a label in `groups`. Without `groups`,
each observation is its own group. A single group has no interval, so its bounds are NaN.

Means and ratios use the percentile bootstrap over groups, expanded as Student's t expands the normal interval.
Proportions use the Clopper–Pearson interval with an effective sample size.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Groups = ArrayLike | None
Floats = NDArray[np.float64]
GroupIndices = NDArray[np.intp]

_TAIL_PROBABILITY = 0.025
_RESAMPLE_COUNT, _RESAMPLE_BLOCK_SIZE = 2000, 100
# n observations all lie on one side of their median with probability 2^(1 − n), which is under 1% from 8 up.
_MIN_VALUES_TO_CLIP = 8
# Under this size, Student's t is too wide to accept even a consistent effect.
_MIN_SIZE_TO_TEST = 4
# Values that differ by less than this fraction of their magnitude are repeats, up to rounding error.
_REPEAT_TOLERANCE = 1e-4


class Interval(NamedTuple):
    value: Floats
    low: Floats
    high: Floats


def _make_undefined_interval(values: Floats) -> Interval:
    return Interval(*np.full((3, *values.shape[:-1]), np.nan))


def _index_groups(groups: Groups, observation_count: int) -> GroupIndices:
    labels = np.arange(observation_count) if groups is None else np.asarray(groups)
    return np.unique(labels, return_inverse=True)[1]


def _compute_effective_group_count(group_indices: GroupIndices) -> float:
    """Kish's effective sample size if the observations of each group were identical."""
    return float(len(group_indices) ** 2 / np.square(np.bincount(group_indices)).sum())


def _count_distinct_values(values: Floats) -> int:
    """Return the largest number of distinct observations in any series of `values`."""
    tolerance = _REPEAT_TOLERANCE * np.abs(values).max(initial=0)
    return 1 + int((np.diff(np.sort(values)) > tolerance).sum(-1).max(initial=0))


def _compute_expansion_factor(group_indices: GroupIndices) -> float:
    """The width of Student's t interval over that of the bootstrap, which is too narrow for few groups."""
    from scipy.special import ndtri, stdtrit  # Slow to import, and not needed to build the job graph.

    count, quantile = group_indices.max() + 1, 1 - _TAIL_PROBABILITY
    if count == 1:
        return np.nan
    return float(np.sqrt(count / (count - 1)) * stdtrit(count - 1, quantile) / ndtri(quantile))


def _resample_means(values: Floats, group_indices: GroupIndices) -> Floats:
    """The resamples depend on `group_indices` alone, so those of two calls are paired."""
    count, rng = group_indices.max() + 1, np.random.default_rng(0)
    probabilities = np.full(count, 1 / count)
    blocks = (
        rng.multinomial(count, probabilities, _RESAMPLE_BLOCK_SIZE)[:, group_indices].T
        for _ in range(_RESAMPLE_COUNT // _RESAMPLE_BLOCK_SIZE)
    )
    return np.concatenate([values @ weights / weights.sum(0) for weights in blocks], axis=-1)


def _compute_percentile_interval(value: Floats, resampled: Floats, group_indices: GroupIndices) -> Interval:
    bounds = np.quantile(resampled, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY], axis=-1)
    return Interval(value, *(value + _compute_expansion_factor(group_indices) * (bounds - value)))


def _detect_discrete_step(values: Floats) -> float:
    """Return k if `values` are 0 or ±k for an integer k, as a 0/1 metric and its differences are; otherwise 0."""
    step = float(np.abs(values).max(initial=0))
    return step if step.is_integer() and np.isin(values, (-step, 0, step)).all() else 0


def _widen_for_discrete_values(interval: Interval, step: float, group_indices: GroupIndices) -> Interval:
    """Apply a continuity correction, and a minimum margin for outcomes that the bootstrap cannot draw.

    An outcome that the sample lacks may be as probable as the upper binomial bound for zero occurrences.
    """
    size = _compute_effective_group_count(group_indices)
    correction, min_margin = step / (2 * size), step * (1 - _TAIL_PROBABILITY ** (1 / size))
    value, low, high = interval
    return Interval(
        value,
        np.minimum(low - correction, value - min_margin),
        np.maximum(high + correction, value + min_margin),
    )


def _compute_proportion_interval(outcomes: Floats, group_indices: GroupIndices) -> Interval:
    """The sample size is the one that explains the variance between groups, between the group and row counts."""
    from scipy.special import betaincinv  # Slow to import, and not needed to build the job graph.

    proportion, row_count = outcomes.mean(-1), len(group_indices)
    if not group_indices.any():
        return Interval(proportion, proportion * np.nan, proportion * np.nan)
    residual_sums = np.zeros((group_indices.max() + 1, *outcomes.shape[:-1]))
    np.add.at(residual_sums, group_indices, np.moveaxis(outcomes - proportion[..., None], -1, 0))
    variance = np.square(_compute_expansion_factor(group_indices) * residual_sums / row_count).sum(0)
    size = proportion * (1 - proportion) / np.maximum(variance, np.finfo(np.float32).tiny)
    size = np.clip(size, _compute_effective_group_count(group_indices), row_count)
    successes, failures = size * proportion, size * (1 - proportion)
    low = np.where(successes > 0, betaincinv(successes, failures + 1, _TAIL_PROBABILITY), 0)
    high = np.where(failures > 0, betaincinv(successes + 1, failures, 1 - _TAIL_PROBABILITY), 1)
    return Interval(proportion, low[()], high[()])


def estimate_mean(values: ArrayLike, groups: Groups = None) -> Interval:
    """Return the mean of `values` over the last axis, with its interval. Boolean `values` give a proportion."""
    is_boolean, values = np.asarray(values).dtype == bool, np.asarray(values, dtype=np.float64)
    group_indices = _index_groups(groups, values.shape[-1])
    if is_boolean:
        return _compute_proportion_interval(values, group_indices)
    interval = _compute_percentile_interval(
        values.mean(-1), _resample_means(values, group_indices), group_indices
    )
    limits: tuple[Floats | float, Floats | float] = -np.inf, np.inf
    if step := _detect_discrete_step(values):
        interval, limits = _widen_for_discrete_values(interval, step, group_indices), (-step, step)
    elif _count_distinct_values(values) >= _MIN_VALUES_TO_CLIP:
        limits = values.min(-1), values.max(-1)
    return Interval(interval.value, np.clip(interval.low, *limits), np.clip(interval.high, *limits))


def estimate_ratio(effects: ArrayLike, gaps: ArrayLike, groups: Groups = None) -> Interval:
    """Return mean(`effects`) / mean(`gaps`), with its interval; NaN if the mean gap is zero.

    With patched − corrupt and clean − corrupt, that is the patching score.
    """
    effects, gaps = np.asarray(effects, dtype=np.float64), np.asarray(gaps, dtype=np.float64)
    if not gaps.mean():
        return _make_undefined_interval(effects)
    group_indices = _index_groups(groups, len(gaps))
    numerators, denominators = _resample_means(effects, group_indices), _resample_means(gaps, group_indices)
    is_defined = denominators != 0  # A resample of a discrete metric can have no gap.
    interval = _compute_percentile_interval(
        effects.mean(-1) / gaps.mean(), numerators[..., is_defined] / denominators[is_defined], group_indices
    )
    if step := _detect_discrete_step(gaps):
        return _widen_for_discrete_values(interval, step / abs(gaps.mean()), group_indices)
    return interval


def make_interval_columns(name: str, values: ArrayLike, groups: Groups = None) -> dict[str, Any]:
    """Return the mean of `values` and its interval as three columns: `name`, `name_low` and `name_high`."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate_mean(values, groups), strict=True))


def _has_certain_sign(values: Floats, groups: Groups) -> bool:
    group_count = int(_index_groups(groups, len(values)).max()) + 1
    if group_count == 1 or max(group_count, _count_distinct_values(values)) < _MIN_SIZE_TO_TEST:
        return bool((values > 0).all() or (values < 0).all())
    _, low, high = estimate_mean(values, groups)
    return bool(low * high > 0)


def differs_from_zero(values: ArrayLike, min_magnitude: float, groups: Groups = None) -> bool:
    """Return whether the mean of `values` is at least `min_magnitude` in size, and its interval excludes zero.

    With one group, or under four distinct observations, all `values` must have the same sign instead.
    """
    values = np.asarray(values, dtype=np.float64)
    return bool(np.isfinite(values).all() and abs(values.mean()) >= min_magnitude) and _has_certain_sign(
        values, groups
    )


def estimate_fraction(
    parts: ArrayLike, whole: ArrayLike, min_magnitude: float, groups: Groups = None
) -> Interval:
    """Return `estimate_ratio(parts, whole)`, or NaN unless `whole` passes `differs_from_zero` with `min_magnitude`."""
    if differs_from_zero(whole, min_magnitude, groups):
        return estimate_ratio(parts, whole, groups)
    return _make_undefined_interval(np.asarray(parts, dtype=np.float64))
