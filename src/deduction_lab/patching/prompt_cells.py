"""Parsing of the cells that hold prompts: text, token ids or chat messages. Imports no torch."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.user_files import (
    UnquotedText,
    convert_cells,
    get_cell_text,
    reject_repeated_header,
    strip_padding,
)

Messages = list[dict[str, Any]]
Prompt = str | list[int] | Messages
PromptFormat = Literal["text", "ids"]

# What Python, NumPy and torch print around numbers: `tensor([1, 2], device='cuda:0')`, `[np.int64(1), np.int64(2)]`.
_ARRAY_SYNTAX = re.compile(
    r"\b(?:(?:np|numpy|torch)\.)?(?:array|tensor|u?int\d*|float\d*)(?=\()|\b(?:device|dtype)=[^,)]+|\bshape=\([^)]*\)"
)
_INTEGER = r"-?\d+(?:\.0*)?"
_ID_LIST = re.compile(rf"([\[({{\s]*)({_INTEGER}(?:[\s,;()]+(?:{_INTEGER}|\.\.\.))*)[\s,;\])}}]*", re.ASCII)
_MESSAGES_START = re.compile(r"""\s*\[\s*\{.*?["'](?:role|from)["']\s*:""", re.DOTALL)
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_MAX_SMALL_NUMBER = 255


def to_python(cell: Any) -> Any:
    """Return a tuple, NumPy value or tensor as a Python list or scalar, and any other `cell` unchanged."""
    return cell.tolist() if hasattr(cell, "tolist") else list(cell) if isinstance(cell, tuple) else cell


def parse_token_id(value: Any) -> int:
    """Return `value` as a token id. Raises InputError unless it is a non-negative whole number."""
    text = str(to_python(value)).strip()
    if not re.fullmatch(r"\d{1,9}(\.0*)?", text, re.ASCII):
        raise InputError(f"{text[:60]!r} is not a token id")
    return int(float(text))


def _match_id_list(text: str) -> re.Match[str] | None:
    text = _ARRAY_SYNTAX.sub("", text) if "(" in text else text
    return _ID_LIST.fullmatch(text)


def parse_token_ids(cell: Any) -> list[int]:
    """Return the ids in `cell`: a number, a sequence, or text as Python, NumPy or torch print one.

    An empty cell gives an empty list. Raises InputError for anything else.
    """
    cell = to_python(cell)
    if isinstance(cell, list):
        if len(cell) == 1 and isinstance(to_python(cell[0]), list):  # A batch of one.
            return parse_token_ids(cell[0])
        is_parsed = set(map(type, cell)) == {int} and min(cell) >= 0
        return cell if is_parsed else list(map(parse_token_id, cell))
    text = strip_padding(get_cell_text(cell))
    if text in ("", "[]"):
        return []
    if not (match := _match_id_list(re.sub("[\"']", "", text))):
        raise InputError(f"{text[:60]!r} is not a token id or a list of them")
    if "..." in match[2]:
        raise InputError(
            f"{text[:60]!r} was abbreviated with `...` when it was saved; save `tolist()` instead"
        )
    return list(map(parse_token_id, re.findall(_INTEGER, match[2])))


def _is_id_list(cell: Any) -> bool:
    if isinstance(cell, str):
        match = _match_id_list(cell)
        return bool(match and match[1].strip())
    cell = to_python(cell)
    return isinstance(cell, list) and bool(cell) and not isinstance(cell[0], dict)


def _is_empty(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def detect_format(columns: Mapping[str, pd.Series], has_id_answers: bool) -> PromptFormat:
    """Return whether the prompt `columns` hold token ids, or else text or messages.

    Raises InputError if they hold both, or numbers without brackets that could be either.
    """
    cells = [cell for column in columns.values() for cell in column.tolist() if not _is_empty(cell)]
    setting = "`columns: {{clean_{0}: NAME, corrupt_{0}: NAME}}`"
    choice = f"Set {setting.format('ids')} for token ids, or {setting.format('text')} for text"
    id_count = sum(map(_is_id_list, cells))
    if id_count and id_count == len(cells):
        return "ids"
    if id_count and 2 * id_count >= len(cells):
        for name, column in columns.items():
            for row_number, cell in enumerate(column.tolist(), 1):
                if not _is_empty(cell) and not _is_id_list(cell):
                    raise InputError(
                        f"row {row_number}, `{name}`: {str(cell)[:60]!r} is no list of token ids, "
                        f"as other prompts are. {choice}"
                    )
    if cells and all(isinstance(cell, str) and _match_id_list(cell) for cell in cells):
        numbers = [re.findall(r"\d+", cell) for cell in cells]
        is_large = any(float(number) > _MAX_SMALL_NUMBER for row in numbers for number in row)
        if min(map(len, numbers)) > 2 and (has_id_answers or is_large):
            raise InputError(f"prompts such as {cells[0][:60]!r} could be token ids or text. {choice}")
    return "text"


def _parse_message(message: Any) -> dict[str, Any]:
    if isinstance(message, dict) and {"from", "value"} <= set(message):
        message = {"role": _SHAREGPT_ROLES.get(message["from"], message["from"]), "content": message["value"]}
    content = to_python(message.get("content")) if isinstance(message, dict) else None
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("text") for part in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str) or not isinstance(message.get("role"), str):
        raise InputError(f"{str(message)[:60]} is no chat message with a `role` and text as `content`")
    return {key: to_python(value) for key, value in message.items() if value is not None} | {
        "content": content
    }


def _decode_messages(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(re.sub(r"\}\n +\{", "}, {", text.strip()))  # NumPy prints no commas.
    raise InputError(f"{text[:60]!r} looks like a list of messages, but is neither JSON nor Python")


def _parse_text_or_messages(cell: Any) -> Prompt:
    if isinstance(cell, str):
        if isinstance(cell, UnquotedText):
            strip_padding(cell)  # Rejects invisible characters; `_resolve_padding` needs the padding.
        if not _MESSAGES_START.match(cell):
            return cell
        cell = _decode_messages(cell)
    cell = to_python(cell)
    if isinstance(cell, list) and cell and isinstance(cell[0], dict):
        return list(map(_parse_message, cell))
    return get_cell_text(cell)


def _get_leading(text: str) -> str:
    return text[: len(text) - len(text.lstrip(" \t"))]


def _get_trailing(text: str) -> str:
    return text[len(text.rstrip(" \t")) :]


def _find_common_leading(rows: Mapping[int, list[str]]) -> str:
    margins = [(number, text, _get_leading(text)) for number, texts in rows.items() for text in texts]
    lacking = [number for number, _, margin in margins if not margin]
    is_ambiguous = any(margin and isinstance(text, UnquotedText) for _, text, margin in margins)
    if is_ambiguous and 0 < len(lacking) < len(margins) / 10:
        raise InputError(
            f"nearly all prompts begin with a space, which changes their first token, but row {lacking[0]} "
            "does not; add the space to every prompt, or to none, or quote the prompts"
        )
    return min((margin for _, _, margin in margins), key=len, default="")


def _find_common_trailing(rows: Mapping[int, list[str]]) -> str:
    """White space after only one prompt of a pair is padding. After both, it may be intended."""
    padded = {number: texts for number, texts in rows.items() if all(map(_get_trailing, texts))}
    margins = {
        _get_trailing(text): number
        for number, texts in reversed(padded.items())
        for text in texts
        if isinstance(text, UnquotedText)
    }
    if len(margins) > 1 or (margins and len(padded) < len(rows)):
        margin, number = max(margins.items(), key=lambda item: len(item[0]))
        raise InputError(
            f"row {number}: the prompt ends in {margin!r}, which changes its last token, but other rows end "
            "differently; remove that white space, or quote the prompts to keep it"
        )
    return next(iter(margins), "")


def _resolve_padding(
    prompts: Mapping[str, list[Prompt]], headers: list[str], has_padded_answers: bool
) -> dict[str, list[Prompt]]:
    """Strip unquoted prompts, except for white space that all prompts share and that their headers lack."""
    rows = {
        number: texts
        for number, cells in enumerate(zip(*prompts.values(), strict=True), 1)
        if (texts := [cell for cell in cells if isinstance(cell, str) and cell.strip()])
    }
    leading = "" if all(map(_get_leading, headers)) else _find_common_leading(rows)
    trailing = "" if has_padded_answers or all(map(_get_trailing, headers)) else _find_common_trailing(rows)
    return {
        name: [
            (text := strip_padding(cell)) and leading + text + trailing
            if isinstance(cell, UnquotedText)
            else cell
            for cell in cells
        ]
        for name, cells in prompts.items()
    }


def parse_prompt_columns(
    columns: Mapping[str, pd.Series], prompt_format: PromptFormat, is_literal: bool, answers: pd.Series | None
) -> dict[str, list[Prompt]]:
    """Return the prompts of `columns` in `prompt_format`, with "" for an empty cell.

    With `is_literal`, text is never decoded as messages. Trailing white space in all `answers` shows that a CSV
    file is padded. Raises InputError, with the row number, for a malformed or ambiguous cell.
    """
    for column in columns.values():
        reject_repeated_header(column)
    if prompt_format == "ids":
        return {
            name: [ids or "" for ids in convert_cells(column, name, parse_token_ids)]
            for name, column in columns.items()
        }

    def parse_cell(cell: Any) -> Prompt:
        return cell if is_literal and type(cell) is str else _parse_text_or_messages(cell)

    prompts = {name: convert_cells(column, name, parse_cell) for name, column in columns.items()}
    if not any(UnquotedText in map(type, cells) for cells in prompts.values()):
        return prompts
    has_padded_answers = answers is not None and all(
        isinstance(cell, UnquotedText) and _get_trailing(cell) for cell in answers
    )
    return _resolve_padding(prompts, [str(column.name) for column in columns.values()], has_padded_answers)
