"""Parsing of the cells that hold answers: one answer, or a list as JSON, Python or NumPy write it. No torch."""

import ast
import re
from collections.abc import Collection
from functools import cache
from typing import Any

import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching.prompt_cells import to_python
from deduction_lab.user_files import (
    UnquotedText,
    convert_cells,
    get_cell_text,
    normalize_column_name,
    strip_padding,
)

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMBER = r"-?\d+(?:\.\d*)?"
_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|{_NUMBER})\)?(?:[\s,]+|\Z)")
_WORD_LIST = re.compile(r"\[[\w -]+(,[\w -]+)+\]")
_LIST_LIKE = re.compile(r"""[\[({]\s*(?:['"‘“].|np\.)|\[.*,.*\]""", re.DOTALL)


def _unquote_item(item: str) -> str:
    if item[0] not in "'\"":
        return item
    try:
        # JSON writes a character beyond U+FFFF as a surrogate pair.
        return ast.literal_eval(item.replace("\n", "\\n")).encode("utf-16", "surrogatepass").decode("utf-16")
    except (SyntaxError, UnicodeError):
        raise InputError(f"the answer {item} has an invalid escape sequence") from None


def _split_list(text: str) -> list[str] | None:
    """Return the items, still quoted, if `text` has the syntax of a list, tuple or set. `(1)` is no tuple."""
    brackets, content = text[:1] + text[-1:], text[1:-1].strip()
    if brackets in ("[]", "()", "{}") and (content or text == "[]") and not _ITEM.sub("", content):
        items = _ITEM.findall(content)
        return None if brackets == "()" and len(items) == 1 and not content.endswith(",") else items
    return [word.strip() for word in content.split(",")] if _WORD_LIST.fullmatch(text) else None


def _is_certain_list(text: str, has_native_lists: bool) -> bool:
    """Lists of quoted items are. So is `[1, 2]`, where the file format has no other way to store it."""
    items = _split_list(text)
    if not items:
        return items is not None
    return (
        items[0][:1] in ("'", '"')
        or "np." in text
        or (text[0] == "[" and len(items) > 1 and not has_native_lists)
    )


def _remove_separating_space(answer: str) -> str:
    """One leading space separates an answer from its prompt, which `answer_space` decides for all rows."""
    return answer[1:] if answer[:1] == " " and answer[1:2].strip() else answer


def parse_text_columns(columns: Collection[pd.Series], has_native_lists: bool) -> list[list[list[str]]]:
    """Return the answers in each cell of each of `columns`.

    Brackets around unquoted items, as in `[1]`, are text unless a header is plural or another cell is certainly a
    list. `has_native_lists` says whether the file format can store lists. Raises InputError for a malformed list.
    """
    texts = {cell.strip() for column in columns for cell in column.tolist() if isinstance(cell, str)}
    has_lists = any(normalize_column_name(column.name).endswith("s") for column in columns) or any(
        _is_certain_list(text, has_native_lists) for text in texts if text[:1] in "[({"
    )

    @cache
    def parse_text(text: str) -> list[str]:
        items = _split_list(text.strip())
        if items is None and not has_native_lists and _LIST_LIKE.match(text.strip()):
            raise InputError(
                f"""{text[:60]} looks like a list, but cannot be read as one; write it as ["a", "b"]"""
            )
        answers = map(_unquote_item, items) if items is not None and has_lists else [text]
        return [_remove_separating_space(answer) for answer in answers if answer]

    def parse_cell(cell: Any) -> list[str]:
        if isinstance(cell, UnquotedText):
            return parse_text(strip_padding(cell))
        if isinstance(cell, str) or not isinstance(cell := to_python(cell), list):
            return parse_text(get_cell_text(cell))
        return [_remove_separating_space(answer) for answer in map(get_cell_text, cell) if answer]

    return [convert_cells(column, str(column.name).strip(), parse_cell) for column in columns]


def make_answer_column(answers: list[list[Any]], force_lists: bool = False) -> pd.Series:
    """Return a column of single `answers`, with "" for none, or of lists if a row has several or `force_lists`.

    Text that looks like a list stays inside one, so that parsing the column again does not change it.
    """
    texts = {items[0] for items in answers if items and isinstance(items[0], str)}
    as_lists = (
        force_lists
        or any(len(items) > 1 for items in answers)
        or any(
            text.strip() == "[]" or _LIST_LIKE.match(text.strip()) or _is_certain_list(text.strip(), False)
            for text in texts
            if text.lstrip()[:1] in "[({"
        )
    )
    values = [(list(items) if as_lists else items[0]) if items else "" for items in answers]
    return pd.Series(values, dtype="str" if texts and not as_lists else object)
