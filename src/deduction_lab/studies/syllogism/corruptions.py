"""Clean and corrupt prompts from terms and a scheme, and the terms' token positions."""

from collections.abc import Sequence
from itertools import cycle
from string import Formatter
from typing import Literal

import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching.tokens import Tokenizer
from deduction_lab.studies.syllogism.schemes import BARBARA, make_template

Corruption = Literal["middle", "all", "subject"]

# The dataset column that fills each field of a template.
_CLEAN_COLUMNS = {"s": "subject", "m1": "middle", "m2": "middle", "p": "predicate"}
_CORRUPT_COLUMNS = {
    "middle": {**_CLEAN_COLUMNS, "m2": "new_middle"},
    "all": {field: f"other_{column}" for field, column in _CLEAN_COLUMNS.items()},
    "subject": {**_CLEAN_COLUMNS, "s": "other_subject"},
}
_ORDERS_PER_TRIPLE = 6


def make_quantifier_templates() -> list[str]:
    """Return AAA-1 with `Every … is` or `Each … is` in one premise. A triple's six orders get one wording."""
    return [
        make_template(BARBARA).replace(f"All {term} are", f"{word} {term} is", 1)
        for word in ("Every", "Each")
        for term in ("{s}", "{m2}")
        for _ in range(_ORDERS_PER_TRIPLE)
    ]


def get_triple_keys(terms: pd.DataFrame) -> list[str]:
    """Return a key for each row of `terms` that is the same for all orders of its three terms."""
    return [" ".join(sorted(row)) for row in terms[["subject", "middle", "predicate"]].to_numpy()]


def counterbalance_terms(terms: pd.DataFrame) -> pd.DataFrame:
    """Return each row of `terms`, followed by a copy with the middle term and the predicate exchanged.

    Every word is then the right answer as often as the wrong one, so the model's prior for individual words
    cancels.
    """
    exchanged = terms.assign(middle=terms["predicate"], predicate=terms["middle"])
    return pd.concat([terms, exchanged]).sort_index(kind="stable").reset_index(drop=True)


def make_prompts(
    terms: pd.DataFrame,
    corruption: Corruption = "middle",
    templates: Sequence[str] = (make_template(BARBARA),),
) -> pd.DataFrame:
    """Return a clean prompt and its `corruption` for each row of `terms`, cycling through `templates`.

    The answers are always the clean terms. The orders of one triple have the same `group`.
    """

    def fill_templates(columns: dict[str, str]) -> list[str]:
        return [
            text.format(**{field: row[column] for field, column in columns.items()})
            for row, text in zip(terms.to_dict("records"), cycle(templates))
        ]

    return pd.DataFrame(
        {
            "clean": fill_templates(_CLEAN_COLUMNS),
            "corrupt": fill_templates(_CORRUPT_COLUMNS[corruption]),
            "answer": list(terms["predicate"]),
            "wrong_answer": list(terms["middle"]),
            "group": get_triple_keys(terms),
        }
    )


def find_term_positions(terms: pd.DataFrame, tokenizer: Tokenizer) -> dict[int, str]:
    """Return the name of each term of AAA-1 (s, m1, m2, p, and s again) by its token position under `tokenizer`.

    Raises `InputError` if the positions differ between rows of `terms`.
    """
    layouts = []
    for row in terms.to_dict("records"):
        text, ends = "", []
        for literal, field, _, _ in Formatter().parse(make_template(BARBARA)):
            text += literal
            if field:
                text += row[_CLEAN_COLUMNS[field]]
                ends.append((len(text), field))
        spans = tokenizer.find_token_spans(text, [(end - 1, end) for end, _ in ends])
        layouts.append({span[0]: field for span, (_, field) in zip(spans, ends, strict=True)})
        if layouts[-1] != layouts[0]:
            raise InputError(f"the terms of `{text}` fall at other token positions than the first row's")
    return layouts[0]
