"""The training, validation and test splits of one level, generated or read from a user's files."""

import logging
import reprlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.studies.ponens.problems.generation import generate_splits
from deduction_lab.studies.ponens.problems.solver import solve
from deduction_lab.studies.ponens.problems.tokens import get_problem_length, get_problem_level
from deduction_lab.user_files import read_columns

log = logging.getLogger(__name__)
_COLUMN_NAMES = (("text", "label"), ("text", "labels"))
_LABELS = dict.fromkeys(("true", "t", "yes", "1", "1.0"), True)
_LABELS |= dict.fromkeys(("false", "f", "no", "0", "0.0"), False)


def read_problems(path: str | Path, level: int) -> pd.DataFrame:
    """Return the problems at `path`, a table with the columns `text` and `label` (or the first author's `labels`).

    Raises `InputError` with the row's number if a problem is malformed, mislabelled or not of `level`.
    """
    rows = read_columns(path, _COLUMN_NAMES).to_numpy().tolist()
    problems = []
    for row_number, (text, label) in enumerate(rows, 1):
        try:
            problems.append(_parse_problem(text, label, level))
        except InputError as error:
            raise InputError(f"{path}: row {row_number}: {error}") from None
    return pd.DataFrame(problems, columns=["text", "label"])


def _parse_problem(text: str, label: str, level: int) -> tuple[str, bool]:
    # The first author's files have no start token.
    text = f"S{text}" if text[0].islower() and len(text) % 2 == 0 else text
    answer = solve(text)
    if len(text) != get_problem_length(level):
        raise InputError(f"{text!r} is a level-{get_problem_level(len(text))} problem, not level {level}.")
    if label.lower() not in _LABELS:
        raise InputError(f"The label {reprlib.repr(label)} is not True or False, T or F, or 1 or 0.")
    if _LABELS[label.lower()] != answer:
        raise InputError(f"{text!r} is mislabelled: the file says {label}, but it is {answer}.")
    return text, answer


def make_splits(
    level: int, sizes: Mapping[str, int], seed: int, files: Mapping[str, str | Path]
) -> dict[str, pd.DataFrame]:
    """Return splits of `level` with these `sizes`, generated from `seed`, except that those in `files` are read.

    Generated problems that also occur in a file are dropped. Raises `InputError` if a file is invalid, or if that
    leaves a split empty.
    """
    # Accuracies are often measured on a split's first rows, and a file may be sorted by label.
    from_files = {
        split: read_problems(path, level).sample(
            frac=1, random_state=np.random.default_rng(seed), ignore_index=True
        )
        for split, path in files.items()
    }
    splits = generate_splits(level, sizes, seed) | from_files
    for split, problems in from_files.items():
        for other in splits.keys() - {split}:
            is_duplicate = splits[other].text.isin(problems.text)
            if other not in from_files:
                splits[other] = splits[other][~is_duplicate].reset_index(drop=True)
                if splits[other].empty:
                    raise InputError(f"{files[split]}: holds every problem of the generated {other} split.")
            elif is_duplicate.any() and split < other:
                log.warning(
                    "warning: %d problems of %s are also in %s",
                    is_duplicate.sum(),
                    files[other],
                    files[split],
                )
    return splits
