"""Loads exhibits for a page. An exhibit is one target's figure and tables, with their headings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd
import yaml

from deduction_lab.tables import AnyPath, read_table

# GPT-2 medium has 231,877 edges. Of a longer table, a page embeds only the first rows.
MAX_ROW_COUNT, EXCERPT_ROW_COUNT = 250_000, 20_000


class ExhibitFiles(TypedDict):
    """The files of one exhibit. `rule` is its unique id, and `task` its directory under tasks/, or empty."""

    name: str
    rule: str
    group: str
    task: str
    caption: str
    command: str
    figure: Mapping[str, AnyPath]  # By file extension.
    tables: list[AnyPath]


@cache
def load_headings() -> dict[str, dict[str, Any]]:
    """Return the contents of headings.yaml."""
    return yaml.safe_load(package_files(__package__).joinpath("headings.yaml").read_bytes())


@dataclass(frozen=True)
class Table:
    """A CSV file, with the title under which a page lists it."""

    path: str
    title: str
    frame: pd.DataFrame

    @property
    def file_name(self) -> str:
        return Path(self.path).name

    @property
    def is_complete(self) -> bool:
        """Whether a page embeds every row."""
        return len(self.frame) <= MAX_ROW_COUNT

    @property
    def embedded_row_count(self) -> int:
        return len(self.frame) if self.is_complete else EXCERPT_ROW_COUNT

    @property
    def payload(self) -> dict[str, object]:
        """The cells as the file spells them, so that a saved copy equals it. They compress best by column."""
        cells = pd.read_csv(self.path, dtype=str, na_filter=False, nrows=self.embedded_row_count)
        numeric_columns = self.frame.select_dtypes("number").columns
        excerpt_name = f"{Path(self.path).stem}_first_{self.embedded_row_count}_rows.csv"
        return {
            "fileName": self.file_name if self.is_complete else excerpt_name,
            "columns": [
                {"title": title, "isNumeric": title in numeric_columns, "cells": column.tolist()}
                for title, column in cells.items()
            ],
        }


def _get_table_title(stem: str) -> str:
    """A study's table is named `<study>_<target>` or `<study>_<target>_<panel>`. A task's has only its own name."""
    headings = load_headings()
    target, panel = "_".join(stem.split("_")[:2]), "_".join(stem.split("_")[2:])
    if stem in headings["tables"]:
        return headings["tables"][stem]
    if target not in headings["targets"]:
        return stem.replace("_", " ").capitalize()
    if not panel:
        return headings["targets"][target]["title"]
    return headings["panels"].get(panel, panel.replace("_", " ").capitalize())


def load_table(path: AnyPath) -> Table:
    """Read the CSV file at `path`. A table that headings.yaml does not list is titled by its file name."""
    return Table(str(Path(path)), _get_table_title(Path(path).stem), read_table(path))


@dataclass(frozen=True)
class Exhibit:
    """`label` is the number in the paper, such as "Figure 4". `figure` has the image files by extension."""

    files: ExhibitFiles
    label: str
    title: str
    figure: dict[str, bytes]
    tables: list[Table]

    @property
    def heading(self) -> str:
        return f"{self.label}. {self.title}" if self.label else self.title


def load_exhibit(files: ExhibitFiles) -> Exhibit:
    """Read the figure and tables of `files`. A target that headings.yaml does not list is titled by its name."""
    key = files["name"].rpartition(": ")[2]
    heading = load_headings()["tasks" if files["task"] else "targets"].get(key, {"title": files["name"]})
    return Exhibit(
        files,
        heading.get("label", ""),
        heading["title"],
        {extension: Path(path).read_bytes() for extension, path in files["figure"].items()},
        [load_table(path) for path in files["tables"]],
    )


def get_tables(exhibits: Iterable[Exhibit]) -> dict[str, Table]:
    """Return the tables of `exhibits` by file stem."""
    return {Path(table.path).stem: table for exhibit in exhibits for table in exhibit.tables}


def get_frames(exhibits: Iterable[Exhibit]) -> dict[str, pd.DataFrame]:
    """Return the contents of the tables of `exhibits` by file stem."""
    return {stem: table.frame for stem, table in get_tables(exhibits).items()}
