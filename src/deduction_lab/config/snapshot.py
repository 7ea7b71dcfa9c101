"""A snapshot of a run's resolved settings, so that editing a settings file does not affect its remaining jobs."""

import os
from itertools import count
from pathlib import Path

from deduction_lab.config.settings import Settings
from deduction_lab.storage.checksums import hash_data
from deduction_lab.storage.provenance import read_json, write_json

_instance_numbers = count()


def allocate_snapshot_variable() -> str:
    """Return a new name for an environment variable. A workflow may load this one as a module more than once."""
    return f"DEDUCTION_LAB_SETTINGS_{next(_instance_numbers)}"


def write_snapshot(variable: str, settings: Settings) -> None:
    """Save `settings` under .snakemake/, and set the environment `variable` to the file's path."""
    # As a string, since the order of keys matters here, and `hash_data` ignores it.
    path = Path(".snakemake/settings", f"{hash_data(settings.model_dump_json())}.json")
    write_json(path, settings.model_dump(mode="json"))
    os.environ[variable] = str(path)


def read_snapshot(variable: str) -> Settings:
    """Return the settings in the file that the environment `variable` names."""
    return Settings.model_validate(read_json(os.environ[variable]))
