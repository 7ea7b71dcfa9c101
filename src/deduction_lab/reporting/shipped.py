"""The tables of the paper-size runs that ship with the project; `cli/paper_runs.py` makes them."""

from pathlib import Path

from deduction_lab.locations import ROOT
from deduction_lab.tables import Tables, read_table

SHIPPED_DIRECTORY = ROOT / "docs" / "results" / "paper_runs"


def list_shipped_files() -> list[Path]:
    """Return the path of every shipped table."""
    return sorted((SHIPPED_DIRECTORY / "tables").glob("*.csv"))


def read_shipped_tables(target: str) -> Tables:
    """Return the shipped tables of `target` by panel name, with the same columns as a run's own.

    The result is empty if no shipped run bears on `target`.
    """
    return {
        path.stem.removeprefix(target).removeprefix("_") or "main": read_table(path)
        for path in list_shipped_files()
        if path.stem == target or path.stem.startswith(f"{target}_")
    }
