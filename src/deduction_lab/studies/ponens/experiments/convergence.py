"""Appendix C's five convergence patterns, classified by explicit rules."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from deduction_lab.studies.ponens.experiments.findings import estimate_proportion, tabulate_findings
from deduction_lab.studies.ponens.experiments.summaries import downsample_curves
from deduction_lab.tables import Tables

# Validation accuracy is "rising" from when it leaves chance until it is nearly perfect.
RISE_FROM, RISE_TO = 0.6, 0.95
GRADUAL_FRACTION = 0.5
ALIGNED_GAP = 0.03
SURGE_GAIN, PAUSE_GAIN, PAUSE_FRACTION = 0.08, 0.02, 0.1

_RISE = f"validation's rise from {RISE_FROM:.0%} to {RISE_TO:.0%}"
RULES = {
    "grokking": f"a sudden late rise: {_RISE} takes at most {GRADUAL_FRACTION:.0%} of the run",
    "aligned": f"grokking, with training never more than {ALIGNED_GAP * 100:.0f} points ahead",
    "single bump": "grokking, in one surge",
    "multiple bumps": (
        f"two or more surges of {SURGE_GAIN * 100:.0f} points in validation, "
        f"apart by a pause of {PAUSE_FRACTION:.0%} of the run"
    ),
    "gradual": f"no second surge, and {_RISE} takes more than {GRADUAL_FRACTION:.0%} of the run",
}


def measure_curve(curve: pd.DataFrame) -> dict[str, float]:
    """Return the measures of one run's `curve`, up to its convergence.

    They are whether it `converged`, its `best` validation accuracy, the largest `gap` by which training accuracy
    exceeds validation, the fraction of the run that the `rise` takes, and its number of `surges`.
    """
    best = curve.validation_accuracy.cummax().to_numpy()
    converged = best[-1] >= RISE_TO
    end = int(np.argmax(best >= RISE_TO)) + 1 if converged else len(best)
    best = best[:end]
    train_gap = (curve.train_accuracy - curve.validation_accuracy)[:end]
    return {
        "converged": converged,
        "best": best[-1],
        # The median of three evaluations keeps one noisy value from counting as a gap.
        "gap": train_gap.rolling(3, center=True, min_periods=1).median().max(),
        "rise": np.mean((best >= RISE_FROM) & (best < RISE_TO)),
        "surges": _count_surges(best),
    }


def _count_surges(best: Float[np.ndarray, " evaluation"]) -> int:
    """Count the gains of at least `SURGE_GAIN` in the running maximum `best`, between pauses in which it is flat."""
    window = max(2, round(PAUSE_FRACTION * len(best)))
    pauses = best[:-window][best[window:] - best[:-window] < PAUSE_GAIN]
    plateaus = np.concatenate([[0.5], pauses[pauses >= RISE_FROM], best[-1:]])
    return int((np.diff(plateaus) >= SURGE_GAIN).sum())


def compute_margins(measures: pd.DataFrame) -> pd.DataFrame:
    """Return the margin by which each row of `measures` meets each pattern's rule; negative if it does not.

    As in Appendix C, a curve may fit several patterns.
    """
    sudden = 1 - measures.rise / GRADUAL_FRACTION
    single = (1.5 - measures.surges.clip(lower=1)) * 2
    conditions = {
        "grokking": [sudden],
        "aligned": [sudden, 1 - measures.gap / ALIGNED_GAP],
        "single bump": [sudden, single],
        "multiple bumps": [measures.surges - 1.5 + measures.rise / 4],
        "gradual": [single, -sudden - 1e-9],
    }
    return pd.DataFrame({name: pd.concat(terms, axis=1).min(axis=1) for name, terms in conditions.items()})


def _choose_examples(measures: pd.DataFrame, margin: pd.DataFrame, fits: pd.DataFrame) -> dict[str, int]:
    """Return the row that illustrates each pattern: if possible, the clearest that fits and illustrates no other.

    Patterns are assigned in increasing order of their number of fitting curves, and those with none come last.
    """
    chosen: dict[str, int] = {}
    for pattern in sorted(RULES, key=lambda name: fits[name].sum() or np.inf):
        # Figure 7 is the case in which training and validation lie furthest apart.
        clearest = (
            measures.gap.where(fits[pattern], margin[pattern]) if pattern == "grokking" else margin[pattern]
        )
        priorities = measures.assign(
            fits=fits[pattern], new=~measures.index.isin(chosen.values()), clearest=clearest
        )
        chosen[pattern] = priorities.sort_values(
            ["converged", "fits", "new", "clearest"], kind="stable"
        ).index[-1]
    return chosen


def summarise_convergence(runs: pd.DataFrame, curves: pd.DataFrame, pattern: str) -> Tables:
    """Classify `runs` by their `curves`.

    Returns each run's patterns (`main`), the `curve` that illustrates `pattern`, and the fraction of the grid's
    converged runs that fit it (`findings`).
    """
    runs = runs.drop_duplicates("run").reset_index(drop=True)
    by_run = {name: measure_curve(curves) for name, curves in curves.groupby("run")}
    measures = pd.DataFrame([by_run[name] for name in runs["run"]])
    margin = compute_margins(measures)
    fits = (margin >= 0).mul(measures.converged, axis=0)
    table = runs[["arm", "layers", "heads", "seed", "recipe", "aids", "train_problems", "run"]].join(measures)
    table["pattern"] = [", ".join(fits.columns[row]) or "not converged" for row in fits.to_numpy()]
    table["fits"], table["margin"] = fits[pattern], margin[pattern]
    table["shown"] = table.index == _choose_examples(measures, margin, fits)[pattern]
    example_curve = downsample_curves(curves, table[table.shown]).assign(wanted=pattern, rule=RULES[pattern])
    fitting_fraction = estimate_proportion(table.fits[table.converged & (table.arm == "grid")])
    findings = tabulate_findings(
        {"share of the grid's converged runs that fit": fitting_fraction}, table[table.arm == "grid"]
    )
    return {"main": table, "curve": example_curve, "findings": findings}
