"""Tables that describe the problems themselves (Figures 1, 5 and 6)."""

import math

import numpy as np
import pandas as pd

from deduction_lab.studies.ponens.problems.chains import (
    Cuts,
    assign_letters,
    make_paper_cuts,
    sample_rule_permutation,
)
from deduction_lab.studies.ponens.problems.generation import count_possible_problems
from deduction_lab.studies.ponens.problems.solver import solve_batch
from deduction_lab.studies.ponens.problems.tokens import (
    ALPHABET,
    ANTECEDENTS,
    CONSEQUENTS,
    LETTER_COUNT,
    Tokens,
    decode_problems,
)


def make_example_chain(level: int, seed: int) -> pd.DataFrame:
    """Return a base chain of `level` from `seed`: for each label and rule, whether it is kept, and the problem."""

    def make_chain(cuts: Cuts) -> Tokens:
        # All three chains take 3 × level + 3 letters, so one seed gives them the same letters.
        return assign_letters(cuts, np.random.default_rng(seed))

    base = decode_problems(make_chain(np.zeros((1, 3 * level + 3), bool)))[0]
    permutation = sample_rule_permutation(level, 1, np.random.default_rng(seed + 1))[0]
    rows = []
    for label in (True, False):
        ordered = make_chain(make_paper_cuts(level, np.array([label])))
        kept, text = decode_problems(ordered)[0], decode_problems(ordered[:, permutation])[0]
        rows += [
            {"label": label, "number": number, "rule": rule, "kept": rule in _split_rules(kept), "text": text}
            for number, rule in enumerate(_split_rules(base), 1)
        ]
    return pd.DataFrame(rows)


def _split_rules(problem: str) -> list[str]:
    return [problem[start : start + 2] for start in range(2, len(problem) - 1, 2)]


def recompute_paper_values(level: int) -> pd.DataFrame:
    """Return the values that the paper derives from its own definitions at `level`, computed again."""
    problem = assign_letters(make_paper_cuts(level, np.array([True])), np.random.default_rng(0))[0]
    rows = {
        "problems": count_possible_problems(level),
        "letters both antecedent and consequent": len(
            np.intersect1d(problem[ANTECEDENTS], problem[CONSEQUENTS])
        ),
        "steps an epoch": math.ceil(900_000 / 2048),
        "share of weights in the smallest network": 607_342 / 14_813_199,
    }
    return pd.DataFrame(rows.items(), columns=["quantity", "value"])


def count_letters_by_position(tokens: Tokens) -> pd.DataFrame:
    """Return how often each letter is at each position of `tokens`. The start token, at position 0, is left out."""
    counts = [np.bincount(column, minlength=LETTER_COUNT) for column in tokens.T[1:]]
    cells = pd.MultiIndex.from_product(
        [range(1, tokens.shape[1]), list(ALPHABET)], names=["position", "letter"]
    )
    table = pd.DataFrame({"count": np.concatenate(counts)}, index=cells).reset_index()
    return table.assign(share=table["count"] / len(tokens), problems=len(tokens))


def compute_letter_correlations(tokens: Tokens) -> pd.DataFrame:
    """Return the Pearson correlations among each letter's presence in a problem of `tokens`, and the label."""
    present = np.zeros((len(tokens), LETTER_COUNT + 1), np.float32)
    np.put_along_axis(present, tokens[:, 1:], 1, axis=1)
    present[:, LETTER_COUNT] = solve_batch(tokens)
    present -= present.mean(0, dtype=np.float64).astype(np.float32)
    covariance = present.T @ present
    deviation = np.sqrt(np.diag(covariance))
    with np.errstate(invalid="ignore"):  # A letter that a user's problems never contain has no correlation.
        correlation = covariance / np.outer(deviation, deviation)
    cells = pd.MultiIndex.from_product([[*ALPHABET, "label"]] * 2, names=["first", "second"])
    return pd.DataFrame({"correlation": correlation.ravel(), "problems": len(tokens)}, cells).reset_index()
