"""Balanced sets of distinct problems, and the paper's splits (Sections 3.1 and 5.1)."""

import math
from collections.abc import Mapping
from numbers import Integral

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from deduction_lab.errors import InputError
from deduction_lab.studies.ponens.problems.chains import make_paper_cuts, sample_problems
from deduction_lab.studies.ponens.problems.tokens import (
    LETTER_COUNT,
    LEVELS,
    Tokens,
    decode_problems,
    get_problem_length,
)

MAX_PROBLEMS = 50_000_000
_CHUNK_SIZE = 8192  # Problems sampled at a time, so that the arrays fit in the CPU's cache.


def count_possible_problems(level: int) -> int:
    """Return the number of distinct problems of `level` (Equation 1)."""
    return 2 * math.perm(LETTER_COUNT, 3 * level + 3) * math.factorial(3 * level)


def generate_problems(level: int, count: int, seed: int = 0) -> pd.DataFrame:
    """Return `count` distinct problems of `level` in random order, exactly half of them True, generated from `seed`.

    The columns are `text` and `label`. Raises `InputError` unless `level` is from 1 to 7, `seed` is not negative,
    and `count` is positive, even and at most 50 million.
    """
    return generate_splits(level, {"all": count}, seed)["all"]


def generate_splits(level: int, sizes: Mapping[str, int], seed: int) -> dict[str, pd.DataFrame]:
    """Return balanced, disjoint splits of `level` with these `sizes`, generated from `seed`.

    Raises `InputError` for the same arguments as `generate_problems`.
    """
    _validate_arguments(level, sizes, seed)
    level = int(level)
    rng = np.random.default_rng([seed, level])
    # Each pair of rows holds both labels, so that the first part of a split is balanced too.
    first_labels = rng.random(sum(sizes.values()) // 2) < 0.5
    labels = np.column_stack([first_labels, ~first_labels]).ravel()
    tokens = _sample_labelled_problems(level, labels, rng)
    while len(duplicates := _find_duplicate_rows(tokens)):
        tokens[duplicates] = _sample_labelled_problems(level, labels[duplicates], rng)
    problems = pd.DataFrame({"text": decode_problems(tokens), "label": labels})
    ends = np.cumsum(list(sizes.values()))
    return {
        name: problems.iloc[end - size : end].reset_index(drop=True)
        for (name, size), end in zip(sizes.items(), ends, strict=True)
    }


def hold_out_letter(splits: Mapping[str, pd.DataFrame], letter: str) -> dict[str, pd.DataFrame]:
    """Return `splits` with `letter` in no training problem, and in every validation and test problem (Section 5.1).

    An extra split, `familiar`, has the validation problems without it. Raises `InputError` if a split would be
    empty.
    """
    held_out = {}
    for name, source, with_letter in (
        ("train", "train", False),
        ("familiar", "validation", False),
        ("validation", "validation", True),
        ("test", "test", True),
    ):
        problems = splits[source]
        kept = problems[problems.text.str.contains(letter, regex=False) == with_letter]
        if kept.empty:
            preposition = "with" if with_letter else "without"
            raise InputError(f"The {source} split has no problem {preposition} the letter {letter!r}.")
        held_out[name] = kept.reset_index(drop=True)
    return held_out


def _validate_arguments(level: int, sizes: Mapping[str, int], seed: int) -> None:
    for name, value in (("level", level), ("seed", seed), *(("count", size) for size in sizes.values())):
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise InputError(f"The {name} must be a whole number, not {value!r}.")
    if level not in LEVELS:
        raise InputError(
            f"Level {level} is impossible: a chain takes 3 x level + 3 of the {LETTER_COUNT} letters, "
            f"so levels run from {LEVELS[0]} to {LEVELS[-1]}."
        )
    if seed < 0:
        raise InputError(f"The seed must not be negative, and is {seed}.")
    count, possible_count = sum(sizes.values()), count_possible_problems(level)
    if count > possible_count:
        raise InputError(f"Only {possible_count:,} problems exist at level {level}, not {count:,}.")
    if count > MAX_PROBLEMS:
        raise InputError(f"A count of {count:,} problems exceeds the limit of {MAX_PROBLEMS:,}.")
    for size in sizes.values():
        if size <= 0 or size % 2:
            raise InputError(f"A balanced set needs a positive, even count, not {size}.")


def _sample_labelled_problems(
    level: int, labels: Bool[np.ndarray, " problem"], rng: np.random.Generator
) -> Tokens:
    tokens = np.empty((len(labels), get_problem_length(level)), np.uint8)
    for start in range(0, len(labels), _CHUNK_SIZE):
        rows = slice(start, start + _CHUNK_SIZE)
        tokens[rows] = sample_problems(make_paper_cuts(level, labels[rows]), rng)
    return tokens


def _find_duplicate_rows(tokens: Tokens) -> Int[np.ndarray, " repeat"]:
    """Return the indices of the rows that equal an earlier one. A hash collision only causes a needless resample."""
    hashes = np.zeros(len(tokens), np.uint64)
    for column in tokens.T:
        hashes *= np.uint64(LETTER_COUNT + 1)
        hashes += column
    sorted_hashes = np.sort(hashes)
    candidates = np.flatnonzero(np.isin(hashes, sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]))
    return candidates[pd.Index(hashes[candidates]).duplicated()]
