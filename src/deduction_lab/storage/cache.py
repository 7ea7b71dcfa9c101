"""The content-addressed cache of expensive results, which all presets share.

    results/store/<stage>/<key>.draft/   the staging directory of a running or killed job, with its checkpoint
    results/store/<stage>/<key>/         the same directory once committed
    results/<preset>/runs/…              the published copy, which is a rule's declared output

Snakemake deletes a job's outputs as the job starts, so it is never told of the stored files.
"""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from deduction_lab.errors import InputError
from deduction_lab.locations import ROOT
from deduction_lab.storage.checksums import compute_checksum, hash_data
from deduction_lab.storage.provenance import PROVENANCE, read_json, write_provenance

STORE = Path("results/store")
STAGING_SUFFIX = ".draft"
RECOMPUTED_DIRECTORY = STORE / "recomputed"  # The latest output of the target `recompute`.
# Raise a stage's version whenever the same arguments would give other numbers. Its name is hashed too.
STAGE_VERSIONS = {
    "ponens_problems": 1,
    "ponens_unseen_problems": 1,
    "ponens_train": 1,
    "ponens_ablate": 1,
    "syllogism_terms": 2,
    "syllogism_behaviour": 3,
    "syllogism_circuit": 4,
    "syllogism_previous_tokens": 1,
    "syllogism_size": 2,
    "syllogism_outline": 2,
    "syllogism_test_controls": 1,
    "syllogism_find_edges": 2,
    "syllogism_ablate_robustness": 3,
    "syllogism_ablate_words": 3,
    "syllogism_ablate_schemes": 3,
    "syllogism_judge_generics": 2,
    "task_sweeps": 5,
    "task_circuit": 3,
    "task_edges": 2,
    "task_views": 2,
}

Metadata = dict[str, Any]
Files = Mapping[str, Path]  # By their names in the store.


class UnknownKeyError(Exception):
    """A cache key depends on a model that has not been fetched, or on a file that does not exist."""


class InputChangedError(InputError):
    """An input no longer has the content that was hashed into the job's cache key."""

    def __init__(self, name: object) -> None:
        super().__init__(f"{name} has changed since the workflow started; start it again")


class Input(ABC):
    """An argument that is hashed by its content."""

    @abstractmethod
    def describe(self) -> str:
        """Return the same string for the same content, wherever it is. May raise `UnknownKeyError`."""

    @abstractmethod
    def verify(self) -> None:
        """Raise `InputChangedError` unless the content on disk is still what `describe` first returned."""


@dataclass(frozen=True)
class UserFile(Input):
    """The file that a setting names: the user's, or else the shipped file of that name."""

    setting: str

    @cached_property
    def path(self) -> Path:
        path = Path(self.setting).expanduser()
        return ROOT / path if not path.exists() and (ROOT / path).is_file() else path

    @cached_property
    def checksum(self) -> str:
        if not self.path.is_file():
            raise UnknownKeyError(self.setting)
        return compute_checksum(self.path)

    def describe(self) -> str:
        return self.checksum

    def verify(self) -> None:
        if not self.path.is_file() or compute_checksum(self.path) != self.checksum:
            raise InputChangedError(self.path)


@dataclass(frozen=True, eq=False)
class Entry(Input):
    """One result of a stage, whether or not it has been computed.

    Attributes:
        stage: A key of `STAGE_VERSIONS`.
        outputs: The published path of each file, with the provenance last.
        arguments: All that determines the result: plain values, settings sections and `Input`s.
        defaults: An argument with such a value is not hashed, so that a stage can gain one and keep its keys.
    """

    stage: str
    outputs: Files = field(repr=False)
    arguments: Mapping[str, Any] = field(repr=False)
    defaults: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def description(self) -> Metadata:
        arguments = {
            name: serialize_value(value)
            for name, value in self.arguments.items()
            if name not in self.defaults or value != self.defaults[name]
        }
        return {"stage": self.stage, "version": STAGE_VERSIONS[self.stage], "arguments": arguments}

    @cached_property
    def key(self) -> str:
        return hash_data(self.description)

    @property
    def directory(self) -> Path:
        return STORE / self.stage / self.key

    @property
    def stored_files(self) -> Files:
        return {name: self.directory / name for name in self.outputs}

    def describe(self) -> str:
        return self.key

    def verify(self) -> None:
        if not self.is_published():
            raise InputChangedError(self.outputs[PROVENANCE].parent)

    def list_inputs[Kind](self, kind: type[Kind]) -> list[Kind]:
        """Return the arguments of the class `kind`, including those in lists and mappings."""
        return [value for value in _flatten_values(self.arguments) if isinstance(value, kind)]

    def verify_inputs(self) -> None:
        """Raise `InputChangedError` if a file, model or upstream result differs from what the key says."""
        for argument in _flatten_values(self.arguments):
            if isinstance(argument, Input):
                argument.verify()

    def is_stored(self) -> bool:
        """Return whether the store has an intact copy."""
        try:
            return verify_files(self.stored_files) is not None
        except UnknownKeyError:
            return False

    def is_published(self) -> bool:
        """Return whether the outputs are an intact copy of this entry, and not of another with the same path."""
        try:
            if get_stored_directory(self.outputs[PROVENANCE]) != self.directory:
                return False
        except UnknownKeyError:
            return False
        if (published := verify_files(self.outputs)) is None:
            return False
        if (stored := verify_files(self.stored_files)) is None or stored == published:
            return True
        # Another machine computes other bytes for the same key. Replacing them would lose a copied preset's files.
        checksums = read_json(self.outputs[PROVENANCE]).get("checksums", {})
        return any(checksums[name] != stored[name] for name in checksums.keys() & stored.keys())


def serialize_value(value: Any) -> Any:
    """Return `value` as JSON data. An object with a `describe` method is replaced by what that returns."""
    if hasattr(value, "describe"):
        return value.describe()
    if isinstance(value, BaseModel):
        # So a new setting, whose default keeps the old numbers, changes no key.
        return value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, Mapping):
        return {key: serialize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_value(item) for item in value]
    return value


def _flatten_values(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _flatten_values(item)
    else:
        yield value


def verify_files(files: Files) -> dict[str, str] | None:
    """Return the checksums of one copy of an entry, or None if a file is missing or differs from its provenance."""
    provenance = read_json(files[PROVENANCE])
    if not provenance or not all(path.is_file() for path in files.values()):
        return None
    actual = {name: compute_checksum(path) for name, path in files.items()}
    if expected := provenance.get("checksums"):
        is_intact = all(actual[name] == expected.get(name) for name in files if name != PROVENANCE)
    else:
        is_intact = not any(map(_is_truncated, files.values()))
    return actual if is_intact else None


def _is_truncated(path: Path) -> bool:
    """Check the end of a file whose provenance was written without checksums."""
    if path.suffix == ".safetensors":
        from safetensors import SafetensorError, safe_open

        try:
            with safe_open(path, "numpy"):
                return False
        except SafetensorError:
            return True
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4))
        return not file.read().endswith(b"PAR1" if path.suffix == ".parquet" else b"\n")


def get_stored_directory(provenance_path: Path) -> Path | None:
    """Return the store's directory that a published provenance names. The file may be anyone's, so is validated."""
    provenance = read_json(provenance_path)
    stage, key = (str(provenance.get(name, "")) for name in ("stage", "identity"))
    return STORE / stage / key if stage.isidentifier() and key.isalnum() else None


def get_lock_path(directory: Path) -> Path:
    """Return the file that a process locks while it writes or deletes the stored `directory`."""
    return STORE / ".locks" / directory.stem


@contextmanager
def lock_staging_directory(directory: Path, is_complete: Callable[[], bool]) -> Iterator[Path | None]:
    """Yield the staging directory of `directory`, or None if `is_complete()`. A second caller waits for the first."""
    with FileLock(get_lock_path(directory)):
        if is_complete():
            yield None
        else:
            staging_directory = directory.with_suffix(STAGING_SUFFIX)
            staging_directory.mkdir(parents=True, exist_ok=True)
            yield staging_directory


def _rename_staging_directory(staging_directory: Path, file_names: Iterable[str]) -> None:
    directory = staging_directory.with_suffix("")
    for name in file_names:
        with (staging_directory / name).open("rb") as file:
            os.fsync(file.fileno())
    if directory.exists():  # It failed verification.
        shutil.rmtree(directory)
    staging_directory.rename(directory)
    for name in set(os.listdir(directory)).difference(file_names):
        (directory / name).unlink()


def commit_entry(entry: Entry, staging_directory: Path, metadata: Metadata) -> None:
    """Add a provenance with `metadata` and checksums to `staging_directory`, and rename it into the store."""
    names = [name for name in entry.outputs if name != PROVENANCE]
    record = {
        "identity": entry.key,
        "made_for": str(entry.outputs[PROVENANCE].parent),
        "checksums": {name: compute_checksum(staging_directory / name) for name in names},
    }
    write_provenance(staging_directory / PROVENANCE, metadata | entry.description | record)
    _rename_staging_directory(staging_directory, entry.outputs)


def compute_entry(entry: Entry, compute: Callable[[Path], Metadata]) -> bool:
    """Store `entry` unless the store has it, and return whether it was computed.

    `compute` writes the entry's files into the directory that it is given, and returns metadata for the provenance.

    Raises:
        InputChangedError: If an input differs from the key, before or after the computation.
    """
    with lock_staging_directory(entry.directory, entry.is_stored) as staging_directory:
        if staging_directory is None:
            return False
        entry.verify_inputs()
        try:
            metadata = compute(staging_directory)
            entry.verify_inputs()
        except InputChangedError:
            shutil.rmtree(staging_directory)  # Its checkpoint may come from the changed input.
            raise
        commit_entry(entry, staging_directory, metadata)
        return True


def copy_file(source: Path, destination: Path) -> None:
    """Atomically copy a file. Weights are hard-linked to save space; tables are not, since users edit them."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = destination.with_name(f"{destination.name}.part")
    for path in (destination, temporary_path):
        path.unlink(missing_ok=True)
    try:
        (os.link if source.suffix == ".safetensors" else shutil.copyfile)(source, temporary_path)
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(source, temporary_path)
    temporary_path.replace(destination)


def publish_entry(entry: Entry) -> None:
    """Copy the stored files of `entry` to its outputs."""
    for name, path in entry.outputs.items():
        copy_file(entry.directory / name, path)


def store_files(files: Files, directory: Path, is_complete: Callable[[], bool]) -> None:
    """Copy `files` into the store as `directory`, unless `is_complete()`."""
    if not is_complete():
        with lock_staging_directory(directory, is_complete) as staging_directory:
            if staging_directory:
                for name, path in files.items():
                    copy_file(path, staging_directory / name)
                _rename_staging_directory(staging_directory, files)


def import_outputs(outputs: Files) -> None:
    """Copy published files into the store if they are intact, and the stored ones are missing or damaged.

    A preset's directory that was copied without the store has the only copy of its weights.
    """
    if directory := get_stored_directory(outputs[PROVENANCE]):
        if read_json(outputs[PROVENANCE]).get("version") != STAGE_VERSIONS.get(directory.parent.name):
            # An earlier version of the stage may have had fewer files.
            outputs = {name: path for name, path in outputs.items() if path.is_file()}
        stored = {name: directory / name for name in outputs}
        is_identical = all(_is_same_content(outputs[name], stored[name]) for name in outputs)
        if not is_identical and verify_files(outputs):
            store_files(outputs, directory, lambda: verify_files(stored) is not None)


def _is_same_content(first: Path, second: Path) -> bool:
    if not (first.is_file() and second.is_file()):
        return False
    return first.samefile(second) or compute_checksum(first) == compute_checksum(second)
