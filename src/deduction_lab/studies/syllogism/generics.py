"""Appendix B's pipeline: word triples from GenericsKB, sorted by a language model's beliefs."""

import csv
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.intervals import make_interval_columns
from deduction_lab.patching import readouts
from deduction_lab.patching.model import Model
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.patching.tokens import Tokenizer
from deduction_lab.studies.syllogism.terms import ROLES

# As many true examples as false, so that they do not bias a small model.
_QUESTION = """Say whether each statement is true or false.

All violins are instruments: true
All spoons are oceans: false
All metals are coins: false
All oaks are trees: true
All {} are {}:"""


def read_generics(path: str | Path) -> pd.DataFrame:
    """Return the `A are B.` sentences of score 1 in GenericsKB-Best.tsv at `path`, as `left` and `right`.

    Raises `InputError` unless the file has five tab-separated columns, the last of them numeric.
    """
    try:
        table = pd.read_csv(
            path, sep="\t", quoting=csv.QUOTE_NONE, dtype=str, keep_default_na=False, index_col=False
        )
    except ValueError as error:
        raise InputError(str(error).strip()) from None
    if table.shape[1] != 5:
        raise InputError("expected five tab-separated columns (source, term, quantifier, sentence, score)")
    table = table[(table != "").any(axis="columns")].reset_index(drop=True)
    scores = pd.to_numeric(table.iloc[:, 4], errors="coerce")
    if scores.isna().any():
        row = int(scores.isna().argmax())
        raise InputError(f"row {row + 1} has the score {table.iloc[row, 4]!r}, which is not a number")
    sentences = table.iloc[:, 3][scores == 1].str.strip().str.lower()
    return sentences.str.extract(r"^(?P<left>[a-z]+) are (?P<right>[a-z]+)\.?$").dropna().drop_duplicates()


def sample_chains(generics: pd.DataFrame, tokenizer: Tokenizer, max_count: int, seed: int) -> pd.DataFrame:
    """Return at most `max_count` triples `A are B`, `B are C` from `generics`, sampled with `seed`.

    The terms of a triple are distinct, and one token each under `tokenizer`. Raises `InputError` if there is none.
    """
    words = sorted({*generics["left"], *generics["right"]})
    single_token_words = list(tokenizer.find_single_tokens(words)) if words else []
    links = generics[
        generics.isin(single_token_words).all(axis="columns") & (generics["left"] != generics["right"])
    ]
    triples = links.set_axis(ROLES[:2], axis="columns").merge(links.set_axis(ROLES[1:], axis="columns"))
    triples = triples[triples["subject"] != triples["predicate"]]
    if triples.empty:
        raise InputError("no two `A are B` sentences of score 1 with one-token terms form a chain")
    return triples.sample(min(max_count, len(triples)), random_state=seed, ignore_index=True)


def label_beliefs(model: Model, triples: pd.DataFrame) -> pd.DataFrame:
    """Return `triples` with each premise's logit(true) − logit(false) under `model`; `consistent` if both are > 0."""
    minor, major = (
        [_QUESTION.format(*pair) for pair in triples[roles].to_numpy()] for roles in (ROLES[:2], ROLES[1:])
    )
    questions = sorted({*minor, *major})
    prompts = pd.DataFrame({"clean": questions, "answer": "true", "wrong_answer": "false"})
    answers = readouts.predict_answers(model, tokenize_all_rows(model.tokenizer, prompts))
    belief = answers["logit_diff"].set_axis(questions)
    table = triples.assign(minor_belief=belief[minor].to_numpy(), major_belief=belief[major].to_numpy())
    return table.assign(
        consistent=(table["minor_belief"] > 0) & (table["major_belief"] > 0), labelled_by="model"
    )


def audit_labels(model: Model, labelled_sets: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return how often `model` labels both premises true, in each of `labelled_sets`."""
    return pd.DataFrame(
        {
            "set": name,
            "rows": len(terms),
            **make_interval_columns("called_true", label_beliefs(model, terms)["consistent"]),
        }
        for name, terms in labelled_sets.items()
    )
