"""Coverage of the 95% intervals by seeded simulation, against known means and scipy's intervals."""

import numpy as np
import pytest
from scipy import stats

from deduction_lab.intervals import differs_from_zero, estimate_fraction, estimate_mean, estimate_ratio

pytestmark = pytest.mark.filterwarnings("error")
TRIALS = 2000
# Four standard errors of a simulated coverage.
TOLERANCE = 0.02
# Each has mean zero.
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "gamma": lambda rng, shape: (rng.gamma(4, size=shape) - 4) / 2,
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
}


def compute_coverage(interval, true_value):
    return np.mean((interval.low <= true_value) & (true_value <= interval.high))


def draw_grouped(distribution, group_count, group_size):
    """Return values with equal variance between and within groups, and their labels."""
    rng, draw = np.random.default_rng(0), DISTRIBUTIONS[distribution]
    groups = np.repeat(np.arange(group_count), group_size)
    values = draw(rng, (TRIALS, group_count))[:, groups] + draw(rng, (TRIALS, len(groups)))
    return values, groups if group_size > 1 else None


@pytest.mark.parametrize("group_size", [1, 6])
@pytest.mark.parametrize("group_count", [4, 5, 8, 15])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_mean_coverage_is_nominal_or_that_of_students_t(distribution, group_count, group_size):
    values, groups = draw_grouped(distribution, group_count, group_size)
    group_means = values.reshape(TRIALS, group_count, group_size).mean(-1)
    t_coverage = np.mean(stats.ttest_1samp(group_means, 0, axis=-1).pvalue > 0.05)
    expected = 0.95 if distribution == "normal" else t_coverage
    assert compute_coverage(estimate_mean(values, groups), 0) == pytest.approx(expected, abs=TOLERANCE)


def test_ignoring_groups_loses_coverage():
    values, _ = draw_grouped("normal", 15, 6)
    assert compute_coverage(estimate_mean(values), 0) < 0.75


@pytest.mark.parametrize("group_size", [1, 6])
@pytest.mark.parametrize("group_count", [4, 8, 24])
@pytest.mark.parametrize("probability", [0.05, 0.5, 0.8])
@pytest.mark.parametrize("dtype", [bool, float])
def test_binary_coverage(dtype, probability, group_count, group_size):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(group_count), group_size)
    rates = rng.beta(2 * probability, 2 * (1 - probability), (TRIALS, group_count))
    outcomes = (rng.random((TRIALS, len(groups))) < rates[:, groups]).astype(dtype)
    assert compute_coverage(estimate_mean(outcomes, groups), probability) >= 0.95 - TOLERANCE


@pytest.mark.parametrize(("successes", "count"), [(4, 4), (0, 4), (7, 8), (30, 96)])
@pytest.mark.parametrize("repeats", [1, 12])
def test_a_proportion_has_the_exact_binomial_interval(successes, count, repeats):
    groups = np.tile(np.arange(count), repeats)
    _, low, high = estimate_mean(groups < successes, groups)
    assert (low, high) == pytest.approx(stats.binomtest(successes, count).proportion_ci())


@pytest.mark.parametrize("group_size", [1, 6])
@pytest.mark.parametrize("group_count", [4, 8, 15])
@pytest.mark.parametrize(("distribution", "minimum"), [("normal", 0.95), ("gamma", 0.93)])
def test_ratio_coverage(distribution, minimum, group_count, group_size):
    """Student's t covers the mean of four gamma values 93% of the time."""
    noise, groups = draw_grouped(distribution, group_count, group_size)
    gaps = np.random.default_rng(1).gamma(16, 1 / 4, (20, noise.shape[1]))
    coverages = [
        compute_coverage(estimate_ratio(0.3 * trial_gaps + trial_noise, trial_gaps, groups), 0.3)
        for trial_gaps, trial_noise in zip(gaps, np.split(noise, len(gaps)), strict=True)
    ]
    assert np.mean(coverages) >= minimum - TOLERANCE


@pytest.mark.parametrize("count", [4, 8, 24])
@pytest.mark.parametrize("score", [0.1, 0.5, 0.9])
def test_ratio_coverage_of_a_binary_metric(count, score):
    rng, coverages = np.random.default_rng(0), []
    for gaps in rng.random((20, count)) < 0.75:
        if gaps.any():
            interval = estimate_ratio(gaps * (rng.random((50, count)) < score), gaps)
            assert np.isfinite(interval).all()
            coverages.append(compute_coverage(interval, score))
    assert np.mean(coverages) >= 0.95 - TOLERANCE


def test_large_samples_match_the_normal_approximation():
    values = np.random.default_rng(0).normal(3, 2, 400)
    mean, low, high = estimate_mean(values)
    assert [mean - low, high - mean] == pytest.approx([1.96 * values.std() / 20] * 2, rel=0.1)
    assert list(estimate_ratio(0.3 * values, values)) == pytest.approx([0.3] * 3)  # Resampled in pairs.


def test_undefined_intervals_are_nan():
    assert np.isnan([estimate_mean([1.5])[1:], estimate_mean([True])[1:], estimate_ratio([1], [2])[1:]]).all()
    assert np.isnan(estimate_ratio([1, 2], [1.5, -1.5])).all()
    assert np.isnan(estimate_fraction([[1, 2, 3, 4]], [2.5, -2, 1, -1], 0.01)).all()


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([2.5], True),
        ([0.005], False),
        ([2.5, 4.5], True),
        ([1.5, -1.46], False),
        ([1.5, -1.2, 0.8, -1.02], False),
        ([0.1, 0.2, 0.1, 5.5], False),
        ([-4.8, -4.6, -2.1, -3.2], True),
        ([1, 1, 1, 1], True),
        ([1, 0, 0, 0, 0, 0, 0, 0], False),
        ([2.5, 2.4, np.inf, 2.6], False),
    ],
)
def test_a_gap_is_tested_at_every_size(gaps, expected):
    assert differs_from_zero(gaps, 0.01) == expected
