"""`read_prompts`: a user's table of prompts, with standard column names and parsed cells. Imports no torch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching.answer_cells import make_answer_column, parse_text_columns
from deduction_lab.patching.choices import to_list
from deduction_lab.patching.column_roles import KNOWN_NAMES, assign_roles, find_column_key, list_columns
from deduction_lab.patching.multiple_choice import read_choices, reject_choice_keys, select_choices
from deduction_lab.patching.prompt_cells import (
    Prompt,
    PromptFormat,
    detect_format,
    parse_prompt_columns,
    parse_token_ids,
)
from deduction_lab.user_files import (
    HAS_NATIVE_LISTS,
    PADDING,
    convert_cells,
    drop_blank_rows,
    flatten_columns,
    get_cell_text,
    get_column,
    normalize_column_name,
    open_table,
)

MAX_PROMPTS = 100_000
# A column with this prefix holds the word at a named position.
POSITION_PREFIX = "position:"
RESERVED_POSITIONS = ("first", "opening", "last")
_PROMPT_ROLES = ("clean", "corrupt")
_ANSWER_ROLES = ("answer", "wrong_answer")
# ROME's prompts have a placeholder for the subject.
_SUBJECT_KEYS = ("subject", "requested_rewrite.subject")


def join_prompt_text(prompt: Prompt) -> str:
    """Return a text `prompt` itself, the contents of messages on separate lines, and "" for token ids."""
    if isinstance(prompt, str):
        return prompt
    return "\n".join(item["content"] for item in prompt if isinstance(item, dict))


def _read_words(column: pd.Series, name: str) -> list[str]:
    return convert_cells(column, name, lambda cell: get_cell_text(cell).strip(PADDING))


def _get_declared_format(table: pd.DataFrame, roles: Mapping[str, str]) -> PromptFormat | None:
    """Return the prompts' format if the setting `columns`, a header or an earlier reading declares it."""
    formats = {role.partition("_")[2] for role in roles if role.startswith(("clean_", "corrupt_"))}
    if len(formats) > 1:
        raise InputError("`columns` names one prompt as text and the other as token ids; use one format")
    if formats:
        return "ids" if formats == {"ids"} else "text"
    if roles["clean"].endswith("_ids"):
        return "ids"
    return "text" if table.attrs.get("literal_prompts") else None


def _insert_subjects(table: pd.DataFrame, prompts: dict[str, list[Prompt]]) -> None:
    for key in set(_SUBJECT_KEYS).intersection(map(normalize_column_name, table.columns)):
        for role, cells in prompts.items():
            if all(isinstance(cell, str) and "{}" in cell for cell in cells if cell):
                pairs = zip(cells, _read_words(get_column(table, key), key), strict=True)
                prompts[role] = [str(cell).replace("{}", subject) for cell, subject in pairs]


def _reinterpret_as_ids(columns: dict[str, pd.Series]) -> None:
    """Move answers to the id roles if they are all unquoted whole numbers, as they are beside prompts of ids."""
    for role in _ANSWER_ROLES:
        if role in columns and not any("'" in repr(cell)[1:-1] or '"' in str(cell) for cell in columns[role]):
            with suppress(InputError):
                convert_cells(columns[role], role, parse_token_ids)
                columns[f"{role}_id"] = columns.pop(role)


def _parse_answers(
    table: pd.DataFrame, columns: Mapping[str, pd.Series], choice_names: str | None, prompts: list[Prompt]
) -> dict[str, list[list[Any]]]:
    """Return the right and wrong answers of each row, as text or as ids, by role."""
    text_roles = [role for role in _ANSWER_ROLES if role in columns]
    parsed = parse_text_columns([columns[role] for role in text_roles], HAS_NATIVE_LISTS in table.attrs)
    answers: dict[str, list[list[Any]]] = dict(zip(text_roles, parsed, strict=True))
    for role in filter(columns.__contains__, ("answer_id", "wrong_answer_id")):
        answers[role] = convert_cells(columns[role], role, parse_token_ids)
    texts = list(map(join_prompt_text, prompts))
    for role in filter(answers.__contains__, ("answer", "answer_id")):
        if any(texts):
            reject_choice_keys(table, str(columns[role].name).strip(), answers[role], texts)
    if key_columns := {role: column for role, column in columns.items() if role.endswith("_index")}:
        choices, headers = None, list(map(str, table.columns))
        if choice_names:
            choices = read_choices(
                table, [find_column_key(name, headers) for name in choice_names.split(",")]
            )
        for role, selected in select_choices(key_columns, choices, texts).items():
            if role not in answers and f"{role}_id" not in answers:
                answers[role] = selected
    return {
        role: answers[role] for role in (*_ANSWER_ROLES, "answer_id", "wrong_answer_id") if role in answers
    }


def _read_positions(table: pd.DataFrame, positions: Sequence[str]) -> dict[str, list[str]]:
    keys = list(map(normalize_column_name, table.columns))
    sources = {key.removeprefix(POSITION_PREFIX): key for key in keys if key.startswith(POSITION_PREFIX)}
    for name in map(normalize_column_name, to_list(positions)):
        if name not in sources and name not in keys:
            raise InputError(
                f"`positions` names `{name}`, but the columns are: {list_columns(list(table.columns))}. If the file "
                f"has that column, pass positions={[name]} to read_prompts; if not, give the task `positions: []`"
            )
        sources.setdefault(name, name)
    for name in sources:
        if name in (*RESERVED_POSITIONS, *(f"after_{other}" for other in sources)):
            raise InputError(
                f"`positions` names the column `{name}`, but that name is reserved for the tokens around the "
                f"named words; rename the column, for example to `{name}_word`"
            )
    return {
        POSITION_PREFIX + name: _read_words(get_column(table, key), name) for name, key in sources.items()
    }


def normalize_prompts(
    table: pd.DataFrame, columns: Mapping[str, str] | None = None, positions: Sequence[str] = ()
) -> pd.DataFrame:
    """Return `table` with only the standard columns, and parsed cells. A normalized table is returned unchanged.

    `columns` and `positions` are as in `read_prompts`. Raises InputError, naming the invalid row or column.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"prompts must be a DataFrame, such as read_prompts gives, not a {type(table).__name__}"
        )
    if len(table) > MAX_PROMPTS:
        raise InputError(f"{len(table):,} prompts are more than the limit of {MAX_PROMPTS:,}; take a sample")
    if not len(table.columns):
        raise InputError("there is no header and there are no rows")
    attrs, columns = table.attrs, columns or {}
    table = flatten_columns(table)
    headers = [str(name).strip() for name in table.columns]
    roles = assign_roles(headers, columns)
    sources = {role: get_column(table, key) for role, key in roles.items()}

    prompt_columns = {
        role: sources[name] for role in _PROMPT_ROLES for name in sources if name.partition("_")[0] == role
    }
    declared = _get_declared_format(table, roles)
    prompt_format = declared or detect_format(prompt_columns, "answer_id" in roles)
    answer_column = sources.get("answer", sources.get("answer_id"))
    prompts = parse_prompt_columns(prompt_columns, prompt_format, declared == "text", answer_column)
    _insert_subjects(table, prompts)
    if prompt_format == "ids":
        _reinterpret_as_ids(sources)

    result: dict[str, Any] = {role: pd.Series(cells, dtype=object) for role, cells in prompts.items()}
    if "group" in sources:
        result["group"] = _read_words(sources["group"], "group")
    for role, answers in _parse_answers(table, sources, columns.get("choices"), prompts["clean"]).items():
        # Beside prompts of ids, a number is text only inside a list.
        is_numeric_text = prompt_format == "ids" and all(str(a).isdigit() for row in answers for a in row)
        result[role] = make_answer_column(answers, force_lists=is_numeric_text and role in _ANSWER_ROLES)
    normalized = drop_blank_rows(pd.DataFrame(result | _read_positions(table, positions))).infer_objects()
    normalized.attrs["columns"] = attrs.get("columns", headers)  # For the message about a missing column.
    if declared == "text":
        normalized.attrs["literal_prompts"] = True
    return normalized


def read_prompts(
    path: str | Path, columns: Mapping[str, str] | None = None, positions: Sequence[str] = ()
) -> pd.DataFrame:
    """Read a table of prompts from the CSV, TSV, Parquet, JSON or JSON Lines file at `path`.

    `columns` maps a role, such as `clean`, `corrupt`, `answer`, `answer_id` or `answer_index`, to the file's name
    for that column; docs/prompts.md lists the roles. `positions` names columns that each hold a word of the clean
    prompt. Returns a DataFrame with one row per prompt pair and the standard column names.
    Raises InputError, naming the file and the row or column, if the file is malformed or ambiguous.
    """
    if columns and not isinstance(columns, Mapping):
        raise InputError(
            f"`columns` must map roles to column names, as in {{'clean': 'NAME'}}, not be {columns!r}"
        )
    with open_table(path, KNOWN_NAMES | set(map(normalize_column_name, (columns or {}).values()))) as table:
        return normalize_prompts(table, columns, positions)
