"""The workflow's own result tables, as CSV that is safe to open in a spreadsheet."""

from collections.abc import Mapping
from os import PathLike

import pandas as pd

Tables = dict[str, pd.DataFrame]
AnyPath = str | PathLike[str]

# A spreadsheet runs a cell that starts like a formula. A leading apostrophe keeps it text.
_FORMULA = r"^(\s*[=+@-]|['\t\r])"
# Columns of users' words and of head names, where `007` and `11.10` are not numbers.
_TEXT = ("token", "name", "clean", "corrupt", "answer", "wrong_answer", "receiver", "prediction")


def _replace_in_text_columns(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    text = table.select_dtypes(["object", "string"]).columns
    return table.replace(dict.fromkeys(text, pattern), replacement, regex=True) if len(text) else table


def write_table(table: pd.DataFrame, path: AnyPath) -> None:
    """Write `table` to `path` as CSV, without its index."""
    _replace_in_text_columns(table, _FORMULA, r"'\1").to_csv(path, index=False, float_format="%.7g")


def read_table(path: AnyPath) -> pd.DataFrame:
    """Return the table that `write_table` wrote to `path`. Only an empty cell is missing; `NA` stays text."""
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=dict.fromkeys(_TEXT, "str"))
    return _replace_in_text_columns(table, "^'", "")


def write_tables(tables: Mapping[str, pd.DataFrame], paths: Mapping[str, AnyPath]) -> None:
    """Write each of `tables` that has an entry in `paths`."""
    for panel, path in paths.items():
        write_table(tables[panel], path)


def read_parquet_files(*paths: AnyPath) -> pd.DataFrame:
    """Return the concatenated rows of the Parquet files at `paths`."""
    return pd.concat([pd.read_parquet(path) for path in paths], ignore_index=True)
