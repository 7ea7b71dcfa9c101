"""Reading of user-supplied tables: CSV with any common separator, TSV, Parquet, JSON or JSON Lines."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deduction_lab.errors import InputError

MAX_BYTES = 2**30
# A key of `DataFrame.attrs`: whether the file format can store lists, so that a string need not stand for one.
HAS_NATIVE_LISTS = "has_native_lists"
_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50
_NON_SPACE = re.compile(r"\S")
# Non-breaking and zero-width characters that come with pasted text. The two joiners belong to words and emoji.
_INVISIBLE = "\xa0\xad\u2007\u200b\u200e\u200f\u202f\u2060\ufeff"
_JOINERS = "\u200c\u200d"
_INVISIBLE_OR_JOINER = re.compile(f"[{_INVISIBLE}]|(?<![^\\x00-\\x7f])[{_JOINERS}]")
PADDING = " \t" + _INVISIBLE + _JOINERS  # No line breaks: a prompt may end in one.
_BINARY_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or another ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel 97–2003 workbook",
}


class UnquotedText(str):
    """A CSV cell with padding or an invisible character, and no quotes to show that these are intended."""

    __slots__ = ()


def normalize_column_name(name: object) -> str:
    """Return the key by which the column `name` is matched: `Wrong Answer` becomes `wrong_answer`."""
    return re.sub(r"[\s_-]+", "_", str(name).strip(PADDING).strip().lower())


def describe_invisible_character(text: str) -> str | None:
    """Return the code point and name of the first non-breaking or zero-width character in `text`, if any."""
    if text.isascii() or not (match := _INVISIBLE_OR_JOINER.search(text)):
        return None
    return f"U+{ord(match[0]):04X} {unicodedata.name(match[0])}"


def strip_padding(text: str, advice: str = ", or quote the cell if it is intended") -> str:
    """Return `text` without padding. Raises InputError, with `advice`, if an invisible character is inside."""
    text = text.strip(PADDING)
    if character := describe_invisible_character(text):
        raise InputError(f"{text[:60]!r} contains the invisible character {character}; replace it{advice}")
    return text


def get_cell_text(cell: Any) -> str:
    """Return a scalar `cell` as text, and a missing value as "". Raises InputError for a list or a mapping."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | tuple | dict) or np.ndim(cell):
        raise InputError(f"a cell holds {str(cell)[:60]}, where text is expected")
    return cell.decode() if isinstance(cell, bytes) else "" if pd.isna(cell) else str(cell)


def convert_cells(column: pd.Series, name: str, convert: Callable[[Any], Any]) -> list[Any]:
    """Return `convert(cell)` for each cell of `column`. An InputError gets the row number and the column `name`."""
    values: list[Any] = []
    try:
        for cell in column.tolist():
            values.append(convert(cell))
    except InputError as error:
        raise InputError(f"row {len(values) + 1}, `{name}`: {error}") from None
    return values


def _find_header(lines: Sequence[str], known_names: Collection[str]) -> tuple[int, str]:
    """Return the line index and separator that give the most `known_names`, or else the first with several cells."""
    candidates = []
    for separator in _SEPARATORS:
        max_title_width = 0
        for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            keys = list(filter(None, map(normalize_column_name, cells)))
            matches = set(keys).intersection(known_names)
            # Below a line of equal width, this is a data row, unless it has several distinctive names.
            if len(keys) > max_title_width or sum(len(key) > 1 for key in matches) > 1:
                candidates.append((len(matches), len(keys) > 1, -index, separator))
            max_title_width = max(max_title_width, len(keys))
    _, _, index, separator = max(candidates, key=lambda candidate: candidate[:3], default=(0, 0, 0, ","))
    return -index, separator


def _mark_unquoted(cells: list[str], record_text: str) -> list[str]:
    return [
        UnquotedText(cell)
        if (cell != cell.strip(PADDING) or describe_invisible_character(cell))
        and '"' + cell.replace('"', '""') + '"' not in record_text
        else cell
        for cell in cells
    ]


def _parse_records(lines: list[str], separator: str, skip_spaces: bool) -> list[list[str]]:
    """Return the header, and the rows that are not blank, each truncated or padded to the header's width."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=skip_spaces, strict=True)
    records: list[list[str]] = []
    try:
        records.append(next(reader, []))
        width, start = len(records[0]), reader.line_num
        for cells in reader:
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise InputError(
                        f"row {len(records)} has {len(cells)} cells under {width} headers; "
                        f"put quotes around a cell that holds {separator!r}"
                    )
                cells = (cells + [""] * width)[:width]
            if any(map(str.strip, cells)):
                records.append(_mark_unquoted(cells, "".join(lines[start : reader.line_num])))
            start = reader.line_num
    except csv.Error as error:
        raise InputError(f"row {len(records)} has unbalanced quotes or is too long ({error})") from None
    return records


def _parse_delimited(text: str, known_names: Collection[str]) -> pd.DataFrame:
    """Spaces after a separator stay in the cell, unless the file has them before a quoted cell."""
    # In a file with Unix line endings, a carriage return inside quotes is part of the text.
    lines = list(io.StringIO(text, newline=None if "\r" in text[: text.find("\n")] else ""))
    header_index, separator = _find_header(lines, known_names)
    lines, may_be_padded = lines[header_index:], ' "' in text
    records = _parse_records(lines, separator, skip_spaces=may_be_padded)
    if may_be_padded:
        with suppress(InputError):
            verbatim = _parse_records(lines, separator, skip_spaces=False)
            if [list(map(str.strip, row)) for row in verbatim] == [
                list(map(str.strip, row)) for row in records
            ]:
                records = verbatim
    return pd.DataFrame(records[1:], columns=records[0], dtype=object)


def _decode_json_values(text: str) -> list[Any]:
    """Return one value for a JSON file, and one per line for JSON Lines. Floats keep their spelling, as text."""
    decoder, values, offset = json.JSONDecoder(parse_float=str), list[Any](), 0
    while start := _NON_SPACE.search(text, offset):
        try:
            value, offset = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno} is not JSON ({error.msg})") from None
        values.append(value)
    return values


def _spell_json_booleans(cell: Any) -> Any:
    if isinstance(cell, list) and bool in map(type, cell):
        return list(map(_spell_json_booleans, cell))
    return json.dumps(cell) if isinstance(cell, bool) else cell


def _parse_json(text: str, known_names: Collection[str]) -> pd.DataFrame:
    rows = _decode_json_values(text)
    if len(rows) == 1 and isinstance(rows[0], list):
        rows = rows[0]
    elif len(rows) == 1 and isinstance(document := rows[0], dict):
        row_keys = [
            key
            for key, value in document.items()
            if isinstance(value, list) and value and isinstance(value[0], dict) and "role" not in value[0]
        ]
        is_row = any(
            isinstance(value, str) and normalize_column_name(key) in known_names
            for key, value in document.items()
        )
        if len(row_keys) > 1:
            raise InputError(f"several keys hold rows ({', '.join(row_keys)}); save one of them as a file")
        if row_keys:
            rows = document[row_keys[0]]
        elif {"columns", "data"} <= set(document):
            return pd.DataFrame(document["data"], columns=document["columns"], dtype=object)
        elif not is_row and all(isinstance(value, list | dict) for value in document.values()):
            return pd.DataFrame(document, dtype=object)  # pandas' default orientation, by column.
    for row_number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise InputError(f"row {row_number} is not a JSON object")
    return pd.DataFrame(rows, dtype=object)


def flatten_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with each column of mappings replaced by one column per key, named `outer.inner`."""
    columns, is_changed = [], False
    for name, column in table.reset_index(drop=True).items():
        if column.dtype == object and (values := column.dropna()).size and set(map(type, values)) == {dict}:
            inner = pd.DataFrame([cell if isinstance(cell, dict) else {} for cell in column], dtype=object)
            columns.append(flatten_columns(inner).add_prefix(f"{name}."))
            is_changed = True
        else:
            columns.append(column.to_frame())
    return pd.concat(columns, axis="columns") if is_changed else table


def _read_table(path: Path, known_names: Collection[str]) -> pd.DataFrame:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"larger than the limit of {MAX_BYTES >> 30} GiB")
    if path.suffix.lower() in (".parquet", ".pq"):
        table = flatten_columns(pd.read_parquet(path))
    else:
        content = path.read_bytes()
        if file_format := _BINARY_FORMATS.get(content[:4]):
            raise InputError(f"this is {file_format}, which is not read; save the table as CSV UTF-8")
        text = content.decode("utf-8-sig")
        if path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
            return _parse_delimited(text, known_names)
        table = flatten_columns(_parse_json(text, known_names))
        if "true" in text or "false" in text:
            table = table.map(_spell_json_booleans)
    table.attrs[HAS_NATIVE_LISTS] = True
    return table


@contextmanager
def open_table(path: str | Path, known_names: Collection[str]) -> Iterator[pd.DataFrame]:
    """Yield the cells of the file at `path`, under the header line that has the most `known_names`.

    Raises InputError if the file cannot be read. That error, and any ValueError in the block, names `path`.
    Row numbers in messages count from 1 below the header, and skip blank rows.
    """
    try:
        yield _read_table(Path(path), known_names)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def get_column(table: pd.DataFrame, key: str) -> pd.Series:
    """Return the column of `table` whose normalized name is `key`. Raises InputError if there are several."""
    [index, *duplicates] = [i for i, name in enumerate(table.columns) if normalize_column_name(name) == key]
    if duplicates:
        raise InputError(f"the column `{key}` appears twice")
    return table.iloc[:, index]


def reject_repeated_header(column: pd.Series) -> None:
    """Raise InputError if a cell of `column` equals the column's name."""
    for row_number, cell in enumerate(column.tolist(), 1):
        if isinstance(cell, str) and cell == column.name:
            raise InputError(f"row {row_number} repeats the header, as when files are joined; remove it")


def drop_blank_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `table` that are not blank. Raises InputError if there is none, or one has an empty cell."""
    is_empty = (table == "").to_numpy()
    filled = np.flatnonzero(~is_empty.all(axis=1))
    table, is_empty = table.iloc[filled].reset_index(drop=True), is_empty[filled]
    if table.empty:
        raise InputError("there are no rows under the header")
    for row, column in islice(zip(*is_empty.nonzero(), strict=True), 1):
        raise InputError(f"row {row + 1} has no `{table.columns[column]}`")
    return table


def read_columns(path: str | Path, layouts: Sequence[Sequence[str]]) -> pd.DataFrame:
    """Read the file at `path`, and return the columns of the first of `layouts` that it has, as stripped text.

    `attrs["columns"]` of the result lists the keys of all columns in the file.
    Raises InputError if the file has none of the layouts, an empty cell or an invisible character.
    """
    with open_table(path, {name for layout in layouts for name in layout}) as table:
        keys = list(map(normalize_column_name, table.columns))
        for layout in filter(set(keys).issuperset, layouts):
            columns = {
                key: convert_cells(
                    get_column(table, key), key, lambda cell: strip_padding(get_cell_text(cell), "")
                )
                for key in layout
            }
            result = drop_blank_rows(pd.DataFrame(columns, dtype="str"))
            if len(layout[0]) > 1:  # A single letter may be a value.
                reject_repeated_header(
                    get_column(table, layout[0]).where(result[layout[-1]].str.lower() == layout[-1])
                )
            result.attrs["columns"] = keys
            return result
        expected = " or ".join(f"`{', '.join(layout)}`" for layout in layouts)
        raise InputError(f"no header with the columns {expected}; found {str(list(table.columns))[:120]}")
