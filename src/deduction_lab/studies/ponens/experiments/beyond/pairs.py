"""Pairs of the paper's problems that differ in a few letters and have opposite labels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from deduction_lab.studies.ponens.problems.chains import (
    assign_letters,
    make_paper_cuts,
    sample_rule_permutation,
)
from deduction_lab.studies.ponens.problems.roles import assign_roles
from deduction_lab.studies.ponens.problems.tokens import Tokens, decode_problems

CUTS = ("far from the facts", "at the facts")


class ProblemPairs(NamedTuple):
    """True problems and their False counterparts.

    `roles` are those of the True problems, `changed` are the roles whose letters differ, and `positions` has each
    role's position in each problem.
    """

    true: Tokens
    false: Tokens
    roles: list[str]
    changed: list[str]
    positions: Int[np.ndarray, "problem role"]


def _get_letter_edits(level: int, cut: str) -> dict[str, str]:
    """Return each role whose letter changes under `cut`, mapped to the role whose letter it takes.

    One rule must move to the middle chain from the forward chain, and one from the backward chain, or the False
    problem would not be cut as in the paper. That takes at least two letters.
    """
    middle_start, middle_end = "N1(a)", f"N{level}(c)"
    if cut == "far from the facts":
        return {f"F{level}(a)": middle_end, f"B{level}(c)": middle_start}
    return {"F0": "F1(c)", "F1(c)": middle_start, "B1(a)": middle_end, "B0": "B1(a)"}


def sample_minimal_pairs(level: int, pair_count: int, cut: str, rng: np.random.Generator) -> ProblemPairs:
    """Return `pair_count` pairs of `level` that differ by `cut`.

    `rng` samples the letters, and each pair's order of rules.
    """
    true = assign_letters(make_paper_cuts(level, np.ones(pair_count, bool)), rng)
    role_names = assign_roles(decode_problems(true[:1])[0]) or []
    false, edits = true.copy(), _get_letter_edits(level, cut)
    for role, source in edits.items():
        false[:, role_names.index(role)] = true[:, role_names.index(source)]
    permutation = sample_rule_permutation(level, pair_count, rng)
    true, false = (np.take_along_axis(tokens, permutation, axis=1) for tokens in (true, false))
    return ProblemPairs(true, false, role_names, list(edits), permutation.argsort(axis=1))
