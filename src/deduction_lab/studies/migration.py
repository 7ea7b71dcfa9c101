"""Import results of format 1, which had no store.

Format 1 has no cache keys, but it records a result's settings and the SHA-256 of its inputs. Every such file is
archived. Training runs are also adopted as cache entries, if those records match.
The methods of the other stages have changed since.
"""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.storage.cache import (
    STAGE_VERSIONS,
    STORE,
    Entry,
    Files,
    Metadata,
    UnknownKeyError,
    commit_entry,
    copy_file,
    get_stored_directory,
    lock_staging_directory,
    store_files,
    verify_files,
)
from deduction_lab.storage.checksums import compute_checksum
from deduction_lab.storage.provenance import PROVENANCE, read_json
from deduction_lab.studies.ponens.model.recipe import Run
from deduction_lab.studies.ponens.model.schedule import Schedule
from deduction_lab.studies.ponens.problems.datasets import make_splits
from deduction_lab.studies.ponens.problems.generation import hold_out_letter
from deduction_lab.studies.ponens.problems.tokens import encode_problems, hash_tokens

_ARCHIVE = STORE / "format1"
_PUBLISHED_PREFIX = re.compile(r"(results|data/generated)/[^/]+/(runs/|tasks/)?(syllogism/)?")


def migrate_results(entries: Iterable[Entry], dry_run: bool) -> set[Entry]:
    """Archive the format-1 files at the outputs of `entries`, and store those that match. Return the matches.

    With `dry_run`, nothing is written.
    """
    adopted = set()
    for entry in entries:
        if not dry_run:
            _archive_outputs(entry)
        if files := _find_matching_files(entry):
            adopted.add(entry)
            if not dry_run:
                _adopt_files(entry, files)
    return adopted


def _get_archive_directory(entry: Entry) -> Path:
    return _ARCHIVE / entry.stage / _PUBLISHED_PREFIX.sub("", entry.outputs[PROVENANCE].parent.as_posix(), 1)


def _archive_outputs(entry: Entry) -> None:
    files = {name: path for name, path in entry.outputs.items() if path.is_file()}
    if files and not get_stored_directory(entry.outputs[PROVENANCE]):
        directory = _get_archive_directory(entry) / compute_checksum([*files.values()][-1])[:20]
        store_files(files, directory, directory.is_dir)


def _adopt_files(entry: Entry, files: Files) -> None:
    with lock_staging_directory(entry.directory, entry.is_stored) as staging_directory:
        if staging_directory:
            for name, path in files.items():
                copy_file(path, staging_directory / name)
            checksums = {name: compute_checksum(path) for name, path in files.items()}
            commit_entry(entry, staging_directory, read_json(files[PROVENANCE]) | {"adopted": checksums})


def _find_matching_files(entry: Entry) -> Files | None:
    """Return intact published or archived format-1 files with the numbers of `entry`, unless the store has it."""
    if entry.stage != "ponens_train" or STAGE_VERSIONS[entry.stage] != 1:
        return None
    directories = sorted(_get_archive_directory(entry).glob("*/"))
    for files in (entry.outputs, *({name: path / name for name in entry.outputs} for path in directories)):
        record = read_json(files[PROVENANCE])
        if record.get("format_version") == 1 and verify_files(files):
            try:
                if not entry.is_stored() and _is_same_run(entry, record):
                    return files
            except (InputError, UnknownKeyError):  # The entry's own job reports it.
                break
    return None


def _is_same_run(entry: Entry, record: Metadata) -> bool:
    run, parent = Run(**record["run"]), entry.arguments["start_from"]
    if run.describe() != entry.arguments["run"].describe():
        return False
    # In format 1, a curriculum moved up a level only at an evaluation.
    if run.recipe.rising_steps % Schedule(run.recipe, record["result"]["train_problems"]).check_steps:
        return False
    split_checksums = dict(record["data"])
    parent_checksum = split_checksums.pop("start_from", None)
    is_same_parent = parent_checksum in _list_adopted_checksums(parent) if parent else parent_checksum is None
    return is_same_parent and split_checksums == _compute_split_checksums(entry.arguments["problems"])


def _list_adopted_checksums(entry: Entry) -> list[str]:
    if files := _find_matching_files(entry):
        return [compute_checksum(path) for path in files.values()]
    return [*read_json(entry.directory / PROVENANCE).get("adopted", {}).values()]


def _generate_splits(problems: Entry) -> dict[str, pd.DataFrame]:
    arguments = problems.arguments
    if problems.stage == "ponens_unseen_problems":
        return hold_out_letter(_generate_splits(arguments["problems"]), arguments["letter"])
    files = {split: file.path for split, file in arguments["own"].items()}
    return make_splits(arguments["level"], dict(arguments["sizes"]), arguments["seed"], files)


@cache
def _compute_split_checksums(problems: Entry) -> dict[str, str]:
    return {
        name: hash_tokens(encode_problems(split.text)) for name, split in _generate_splits(problems).items()
    }
