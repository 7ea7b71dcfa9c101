"""The smallest working networks, and Equation 5's regression (Appendix D)."""

import numpy as np
import pandas as pd
from scipy import stats

from deduction_lab.studies.ponens.experiments.findings import describe_training
from deduction_lab.studies.ponens.experiments.summaries import downsample_curves
from deduction_lab.studies.ponens.model.recipe import SOLVED_THRESHOLD
from deduction_lab.tables import Tables

_EQUATION_5 = {"intercept": 9.5e5, "layers": 7.2e4, "heads": -1.7e5, "layers x heads": 3.8e4}


def fit_equation_5(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the least-squares fit of the `active_weights` of `runs`, with 95% t intervals, beside the paper's.

    Values that too few runs cannot determine are NaN.
    """
    solved = runs.dropna(subset="active_weights")
    design = np.column_stack(
        [np.ones(len(solved)), solved.layers, solved.heads, solved.layers * solved.heads]
    )
    weights, degrees_of_freedom = solved.active_weights.to_numpy(float), len(solved) - len(_EQUATION_5)
    estimate = margin = np.full(len(_EQUATION_5), np.nan)
    if degrees_of_freedom >= 0 and np.linalg.matrix_rank(design) == len(_EQUATION_5):
        estimate, residual_squares = np.linalg.lstsq(design, weights)[:2]
        if degrees_of_freedom:
            variances = residual_squares / degrees_of_freedom * np.diag(np.linalg.inv(design.T @ design))
            margin = stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variances)
    interval = {"estimate": estimate, "low": estimate - margin, "high": estimate + margin}
    paper = list(_EQUATION_5.values())
    return pd.DataFrame({"term": list(_EQUATION_5), **interval, "paper": paper, "runs": len(solved)})


def summarise_pruning(runs: pd.DataFrame, curves: pd.DataFrame) -> Tables:
    """Find the fewest active weights at which each of `runs` had a validation accuracy above 99% in `curves`.

    Returns them (`main`), the `smallest` of each architecture, the downsampled `curves` and Equation 5's
    `regression`.
    """
    total = curves.groupby("run").active_weights.max()
    fewest = curves[curves.validation_accuracy > SOLVED_THRESHOLD].groupby("run").active_weights.min()
    main = runs[["layers", "heads", "seed", "recipe", "aids", "solved", "parameters", "run"]].assign(
        total_weights=runs["run"].map(total), active_weights=runs["run"].map(fewest)
    )
    main["active_share"] = main.active_weights / main.total_weights
    return {
        "main": main,
        "smallest": main.sort_values(["layers", "heads", "active_weights"]).drop_duplicates(
            ["layers", "heads"]
        ),
        "curves": downsample_curves(curves, main, "total_weights"),
        "regression": fit_equation_5(main).assign(**describe_training(main)),
    }
