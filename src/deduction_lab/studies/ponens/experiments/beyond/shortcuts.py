"""Accuracy on problems whose forward and backward chains differ in length, which never occurs in the paper's data."""

from itertools import product

import numpy as np
import pandas as pd

from deduction_lab.studies.ponens.model.encoder import Encoder
from deduction_lab.studies.ponens.model.evaluation import compute_logits
from deduction_lab.studies.ponens.problems.chains import make_cuts, sample_problems
from deduction_lab.studies.ponens.problems.solver import solve_batch

_SEED = 0


def measure_accuracy_by_chain_lengths(model: Encoder, problem_count: int) -> pd.DataFrame:
    """Return the accuracy of `model` on `problem_count` problems for each forward and backward chain length."""
    level, rng, rows = model.level, np.random.default_rng(_SEED), []
    for forward, backward in product(range(level + 2), repeat=2):
        if forward + backward >= 3 * level:
            continue
        cuts = make_cuts(level, np.full(problem_count, forward), np.full(problem_count, backward))
        tokens = sample_problems(cuts, rng)
        predictions, labels = compute_logits(model, tokens) > 0, solve_batch(tokens)
        rows.append(
            {
                "forward": forward,
                "backward": backward,
                "label": labels.all(),
                "in_distribution": forward == backward and forward in (level - 1, level),
                "ends_disagree": (forward >= level) != (backward >= level),
                "says_true": predictions.mean(),
                "accuracy": np.mean(predictions == labels),
                "problems": problem_count,
            }
        )
    return pd.DataFrame(rows)
