"""Term triples, and the unused terms that corrupt them (Appendix B)."""

import logging
import string
from collections.abc import Mapping, Sequence
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.patching.tokens import Tokenizer
from deduction_lab.studies.syllogism.corruptions import get_triple_keys, make_prompts
from deduction_lab.user_files import read_columns

log = logging.getLogger(__name__)
ROLES = ["subject", "middle", "predicate"]
SYMBOLS = {"symbolic": string.ascii_uppercase, "held_out": string.ascii_uppercase, "digits": "123456789"}


def sample_symbol_terms(symbols: str, triples: int, seed: int, skip: int = 0) -> pd.DataFrame:
    """Return `triples` random triples of `symbols`, each in all six orders, after the first `skip` of `seed`."""
    possible = list(combinations(symbols, 3))
    indices = np.random.default_rng(seed).permutation(len(possible))[skip : skip + triples]
    return pd.DataFrame(
        [order for index in indices for order in permutations(possible[index])], columns=ROLES
    )


def read_terms(path: str | Path) -> pd.DataFrame:
    """Return the columns `subject, middle, predicate`, or the authors' `A, B, C`, of the file at `path`.

    Raises `InputError` if the file is invalid, its header is ambiguous, or a row repeats a term.
    """
    table = read_columns(path, [ROLES, ("a", "b", "c")])
    if "a" in table and "input" not in table.attrs["columns"] and (table["a"].str.len() == 1).any():
        raise InputError(
            f"{path}: the line `{', '.join(table.attrs['columns']).upper()}` could be a header or a row of terms; "
            f"begin the file with the header `{', '.join(ROLES)}`"
        )
    terms = table.set_axis(ROLES, axis="columns")
    terms.attrs = {}
    repeats = np.flatnonzero(terms.nunique(axis="columns") < len(ROLES))
    if len(repeats):
        raise InputError(f"{path}: row {repeats[0] + 1} repeats a term: {', '.join(terms.iloc[repeats[0]])}")
    return terms


def split_terms(terms: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return `terms` split by triple into `symbolic`, on which a circuit is found, and `held_out`.

    Raises `InputError` if there are fewer than 4 distinct triples.
    """
    codes, triples = pd.factorize(pd.Series(get_triple_keys(terms)))
    if len(triples) < 4:
        raise InputError(
            f"finding and evaluating a circuit takes at least 4 different triples, not {len(triples)}"
        )
    return {"symbolic": terms[codes < len(triples) / 2], "held_out": terms[codes >= len(triples) / 2]}


def _sample_unused_term(pool: Sequence[str], used_terms: Sequence[str], rng: np.random.Generator) -> str:
    for index in rng.choice(len(pool), min(len(pool), len(used_terms) + 1), replace=False).tolist():
        if pool[index] not in used_terms:
            return pool[index]
    raise InputError(f"too few different terms to replace {', '.join(used_terms[:3])}; add rows")


def _add_replacements(terms: pd.DataFrame, pools: Mapping[str, list[str]], seed: int) -> pd.DataFrame:
    rng = np.random.default_rng([seed, 1])
    rows = []
    for triple in terms.to_numpy().tolist():
        replacements: list[str] = []
        for role in ROLES:
            replacements.append(_sample_unused_term(pools[role], triple + replacements, rng))
        rows.append([*triple, _sample_unused_term(pools["middle"], triple, rng), *replacements])
    return pd.DataFrame(rows, columns=[*ROLES, "new_middle", *(f"other_{role}" for role in ROLES)])


def build_dataset(terms: pd.DataFrame, tokenizer: Tokenizer, seed: int, symbols: str = "") -> pd.DataFrame:
    """Return the rows of `terms` that are single tokens under `tokenizer`, with their prompts and replacement terms.

    Replacements are sampled with `seed` from `symbols`, or else from other rows. Raises `InputError` if no row
    remains, or there are too few distinct terms to replace a row's.
    """
    words = sorted({*terms.to_numpy().ravel(), *symbols})
    single_token_words = set(tokenizer.find_single_tokens(words))
    kept = terms[terms.isin(single_token_words).all(axis="columns")]
    if len(kept) < len(terms):
        multi_token_terms = ", ".join(sorted(set(words) - single_token_words)[:10])
        if kept.empty:
            raise InputError(f"every row has a term of several tokens, such as {multi_token_terms}")
        log.warning(
            "left out %d of %d rows for terms of several tokens: %s",
            len(terms) - len(kept),
            len(terms),
            multi_token_terms,
        )
    pools = {role: sorted(single_token_words.intersection(symbols or kept[role])) for role in ROLES}
    table = _add_replacements(kept, pools, seed)
    pairs = make_prompts(table)
    lengths = [len(row.clean) for row in tokenize_all_rows(tokenizer, pairs)]
    return table.assign(prompt=pairs["clean"], tokens=lengths, left_out=len(terms) - len(kept))
