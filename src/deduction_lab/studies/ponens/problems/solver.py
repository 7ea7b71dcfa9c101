"""Algorithm 1, for one problem and for arrays of them (Appendix B)."""

import re
import reprlib

import numpy as np
from jaxtyping import Bool, Int8

from deduction_lab.errors import InputError
from deduction_lab.studies.ponens.problems.tokens import (
    ANTECEDENTS,
    CONSEQUENTS,
    INITIAL_FACT,
    LEVELS,
    Tokens,
    get_problem_length,
    get_problem_level,
)

UNREACHABLE = -1
_VALID_LENGTHS = [get_problem_length(level) for level in LEVELS]


def solve(problem: str) -> bool:
    """Return whether as many steps as the level of `problem` can be taken from its initial fact.

    Raises `InputError` if `problem` is malformed.
    """
    if error := _find_format_error(problem):
        raise InputError(f"Malformed problem {reprlib.repr(problem)}: {error}.")
    rules = dict(zip(problem[ANTECEDENTS], problem[CONSEQUENTS], strict=True))
    fact = problem[INITIAL_FACT]
    for _ in range(get_problem_level(len(problem))):
        if fact not in rules:
            return False
        fact = rules[fact]
    return True


def _find_format_error(problem: object) -> str | None:
    if not isinstance(problem, str):
        return "it is not a string"
    if not problem.startswith("S"):
        return "it does not start with S"
    if invalid := re.search("[^a-z]", problem[1:]):
        return f"character {invalid.start() + 2}, {invalid.group()!r}, is not a letter from a to z"
    if len(problem) not in _VALID_LENGTHS:
        return f"it has {len(problem)} characters, and levels 1 to 7 have {_VALID_LENGTHS}"
    for description, letters in (
        ("is the antecedent of two rules", problem[ANTECEDENTS]),
        ("is given or concluded twice", problem[INITIAL_FACT] + problem[CONSEQUENTS]),
    ):
        if len(set(letters)) < len(letters):
            return f"{max(letters, key=letters.count)!r} {description}, so the rules are not chains"
    return None


def count_steps_from_fact(tokens: Tokens) -> Int8[np.ndarray, "problem position"]:
    """Return each token's distance in steps from the initial fact; `UNREACHABLE` if beyond the level of `tokens`."""
    by_position = np.ascontiguousarray(tokens.T)
    steps = np.full(by_position.shape, UNREACHABLE, np.int8)
    # Letters are shifted by 1, so that 0 can mean that the chain has ended.
    letters = by_position + np.uint8(1)
    fact = letters[INITIAL_FACT]
    for step in range(get_problem_level(len(letters)) + 1):
        is_fact = letters == fact
        steps += is_fact * np.int8(step - UNREACHABLE)
        fact = (letters[CONSEQUENTS] * is_fact[ANTECEDENTS]).max(axis=0)
    return steps.T


def solve_batch(tokens: Tokens) -> Bool[np.ndarray, " problem"]:
    """Return the label of each problem in `tokens`, which must be well formed."""
    return np.asarray(count_steps_from_fact(tokens).max(axis=1) == get_problem_level(tokens.shape[1]))
