"""Problems as a chain of 3 × level rules whose links are kept or cut (Section 3.1).

Link 0 joins the initial fact to the first rule, and the last link joins the last rule to the final fact. Removing a
rule from the paper's base chain is the same as cutting one link here.
"""

import numpy as np
from jaxtyping import Bool, Int, UInt8

from deduction_lab.studies.ponens.problems.tokens import (
    ANTECEDENTS,
    CONSEQUENTS,
    LETTER_COUNT,
    START_TOKEN,
    Tokens,
)

Cuts = Bool[np.ndarray, "problem link"]
ALL_LETTERS = np.arange(LETTER_COUNT, dtype=np.uint8)


def make_cuts(
    level: int, forward_lengths: Int[np.ndarray, " problem"], backward_lengths: Int[np.ndarray, " problem"]
) -> Cuts:
    """Return two cuts for each problem of `level`, which leave chains of the given numbers of rules.

    `forward_lengths` rules stay joined to the initial fact, and `backward_lengths` to the final fact.
    """
    links = np.arange(3 * level + 1)[:, None]
    return np.asarray((links == forward_lengths) | (links == 3 * level - backward_lengths)).T


def make_paper_cuts(level: int, labels: Bool[np.ndarray, " problem"]) -> Cuts:
    """Return the paper's cuts: both chains have `level` rules where `labels` is True, and one fewer elsewhere."""
    steps = labels + (level - 1)
    return make_cuts(level, steps, steps)


def sample_loose_cuts(level: int, problem_count: int, letter_count: int, rng: np.random.Generator) -> Cuts:
    """Return cuts for `problem_count` problems of `level`, with each link cut independently by `rng`.

    The probability makes half of the problems True. No problem needs more than `letter_count` letters.
    """
    cuts = rng.random((problem_count, 3 * level + 1)) > 0.5 ** (1 / level)
    # Each cut takes one more letter, and one is needed to keep the final fact underivable.
    cuts &= cuts.cumsum(axis=1) <= letter_count - cuts.shape[1]
    uncut = np.flatnonzero(~cuts.any(axis=1))
    cuts[uncut, rng.integers(level, 3 * level + 1, len(uncut))] = True
    return cuts


def assign_letters(
    cuts: Cuts, rng: np.random.Generator, alphabet: UInt8[np.ndarray, " letter"] = ALL_LETTERS
) -> Tokens:
    """Return problems with these `cuts` and their rules in chain order. `rng` samples their letters from `alphabet`."""
    problem_count, link_count = cuts.shape
    before_link = np.arange(link_count)[:, None]
    after_link = before_link + cuts.T.cumsum(axis=0)
    letters = _sample_without_replacement(alphabet, int(after_link.max(initial=0)) + 1, problem_count, rng)
    problem_indices = np.arange(problem_count)
    tokens = np.full((2 * link_count + 1, problem_count), START_TOKEN, np.uint8)
    tokens[1::2] = letters.take((after_link - cuts.T) * problem_count + problem_indices)
    tokens[2::2] = letters.take(after_link * problem_count + problem_indices)
    return tokens.T


def sample_rule_permutation(
    level: int, problem_count: int, rng: np.random.Generator
) -> Int[np.ndarray, "problem position"]:
    """Return indices that shuffle the rules of `problem_count` chain-ordered problems of `level`, sampled by `rng`.

    Each entry is the position that the token comes from.
    """
    rules = np.arange(3 * level, dtype=np.uint8)
    order = _sample_without_replacement(rules, len(rules), problem_count, rng)
    source = np.repeat(np.arange(2 * len(rules) + 3)[:, None], problem_count, axis=1)
    source[ANTECEDENTS] = 2 * order + 2
    source[CONSEQUENTS] = 2 * order + 3
    return source.T


def sample_problems(
    cuts: Cuts, rng: np.random.Generator, alphabet: UInt8[np.ndarray, " letter"] = ALL_LETTERS
) -> Tokens:
    """Return problems with these `cuts`. `rng` samples their letters from `alphabet`, and the order of their rules."""
    problem_count, link_count = cuts.shape
    ordered = assign_letters(cuts, rng, alphabet)
    source = sample_rule_permutation(link_count // 3, problem_count, rng)
    return ordered.T.take(source.T * problem_count + np.arange(problem_count)).T


def _sample_without_replacement(
    items: UInt8[np.ndarray, " item"], sample_size: int, problem_count: int, rng: np.random.Generator
) -> UInt8[np.ndarray, "draw problem"]:
    """Sample `sample_size` of `items` for each of `problem_count` problems, by decoding random Lehmer codes."""
    ranks = np.stack(
        [rng.integers(len(items) - index, size=problem_count, dtype=np.uint8) for index in range(sample_size)]
    )
    for index in range(sample_size - 2, -1, -1):
        ranks[index + 1 :] += ranks[index + 1 :] >= ranks[index]
    return items.take(ranks)
