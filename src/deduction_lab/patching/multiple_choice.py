"""Answers that are given as the index or letter of a choice. Imports no torch."""

import re
from collections.abc import Sequence
from contextlib import suppress
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching.answer_cells import parse_text_columns
from deduction_lab.user_files import convert_cells, get_cell_text, get_column, normalize_column_name

# Columns that list a row's choices, and columns that hold one choice each.
_LIST_COLUMN = re.compile(r"(.*[._])?(choices|options|endings|candidates|targets)(\.\w+)?")
_ITEM_COLUMN = re.compile(r"((option|choice|ending|sol|answer|op)[_.]?[0-9a-e]|[a-e])")
# A lowercase letter is often a variable, so it needs a parenthesis, or a period at the start of a line.
_ENUMERATORS = {
    ascii_uppercase: re.compile(r"(?<!\S)\(?([A-Z])[.):](?=\s)"),
    ascii_lowercase: re.compile(r"(?:(?<!\S)\(?(?=.\))|^(?=.\.))([a-z])[.)](?=\s)", re.MULTILINE),
}
_KEY = re.compile(r"(\d)(\.0*)?|[A-Z]")


def _find_letters(prompt: str) -> list[str]:
    """Return A, B, … or else a, b, … as far as `prompt` enumerates choices with them."""
    for alphabet, enumerator in _ENUMERATORS.items():
        letters: list[str] = []
        for letter in enumerator.findall(prompt):
            if letter == alphabet[len(letters) % 26]:
                letters.append(letter)
        if len(letters) > 1:
            return letters
    return []


def read_choices(table: pd.DataFrame, keys: Sequence[str]) -> list[list[str]]:
    """Return each row's choices, from one column of lists or several columns of single choices, named by `keys`."""
    columns = [get_column(table, key) for key in keys]
    if len(columns) == 1:
        return parse_text_columns([columns[0].rename("choices")], has_native_lists=False)[0]
    cells = [convert_cells(column, key, get_cell_text) for key, column in zip(keys, columns, strict=True)]
    return [[choice.strip() for choice in row if choice.strip()] for row in zip(*cells, strict=True)]


def _parse_key(cell: Any) -> int | str | None:
    text = get_cell_text(cell).strip().strip("().").upper()
    if re.fullmatch(r"\d{1,4}(\.0*)?", text, re.ASCII):
        return int(float(text))
    if text and text not in set(ascii_uppercase):
        raise InputError(f"{text[:60]!r} is neither the index nor the letter of a choice")
    return text or None


def select_choices(
    key_columns: dict[str, pd.Series], choices: list[list[str]] | None, prompts: Sequence[str]
) -> dict[str, list[list[str]]]:
    """Return the answers that `key_columns` (`answer_index`, and optionally `wrong_answer_index`) select.

    Without `choices`, a row's choices are the letters that its prompt enumerates. Indices count from 0, unless
    none is 0 and one equals the number of choices. The wrong answers default to all other choices.
    Raises InputError for a key that selects no choice.
    """
    choices = choices or list(map(_find_letters, prompts))
    keys = {name: convert_cells(column, name, _parse_key) for name, column in key_columns.items()}
    pairs = [pair for column in keys.values() for pair in zip(column, choices, strict=True)]
    is_one_based = all(key != 0 for key, _ in pairs) and any(
        key == len(row_choices) or isinstance(key, str) for key, row_choices in pairs
    )
    answers: dict[str, list[list[str]]] = {}
    for name, column in keys.items():
        selected = answers[name.removesuffix("_index")] = []
        for row_number, (key, row_choices) in enumerate(zip(column, choices, strict=True), 1):
            index = ascii_uppercase.index(key) if isinstance(key, str) else (key or 0) - is_one_based
            if key is not None and index >= len(row_choices):
                raise InputError(
                    f"row {row_number}, `{name}`: {key!r} is none of the row's {len(row_choices)} choices. They are "
                    "read from `columns: {choices: NAME}`, or else are the letters that the prompt enumerates"
                )
            selected.append([] if key is None else [row_choices[index]])
    if "answer" in answers:
        others = zip(choices, answers["answer"], strict=True)
        answers.setdefault("wrong_answer", [[c for c in row if c not in right] for row, right in others])
    return answers


def reject_choice_keys(
    table: pd.DataFrame, name: str, answers: list[list[Any]], prompts: Sequence[str]
) -> None:
    """Raise InputError if `answers`, from the column `name` of `table`, point at choices instead of being answers.

    A digit or letter is an answer if it is one of every row's choices, or if every prompt shows it. The second does
    not hold for a digit beside a column of choices that the prompts enumerate with letters.
    """
    if not any(answers) or not all(
        len(row) < 2 and _KEY.fullmatch(str(key)) for row in answers for key in row
    ):
        return
    rows = [(index, str(row[0]).partition(".")[0]) for index, row in enumerate(answers) if row]
    keys = list(dict.fromkeys(map(normalize_column_name, table.columns)))
    item_keys = list(filter(_ITEM_COLUMN.fullmatch, keys))
    sources = [[key] for key in keys if _LIST_COLUMN.fullmatch(key)] + [item_keys] * (len(item_keys) > 1)
    is_digit_for_letter = all(key.isdigit() and _find_letters(prompts[index]) for index, key in rows)
    is_in_prompts = all(re.search(rf"(?<!\w){key}(?!\w)", prompts[index]) for index, key in rows)
    if not (sources or is_digit_for_letter) or (is_in_prompts and not (sources and is_digit_for_letter)):
        return
    for source in sources:
        with suppress(InputError):
            choices = read_choices(table, source)
            if not source[0].endswith("label") and all(key in choices[index] for index, key in rows):
                return
    names = [", ".join(source) for source in sources if not source[0].endswith("label")] or ["NAME"]
    raise InputError(
        f"`{name}` holds {rows[0][1]!r}, which seems to point at a choice and would be scored literally. Set "
        f"`columns: {{answer_index: {name}}}` to score the letter that the prompt gives that choice, or "
        f'`columns: {{answer_index: {name}, choices: "{min(names, key=len)}"}}` to score its text. '
        "The other choices are then the wrong answers, unless you name a `wrong_answer_index`"
    )
