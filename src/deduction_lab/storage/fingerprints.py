"""Fingerprints of cheap outputs: tables, figures and pages.

A fingerprint hashes the content of a job's inputs and outputs, its parameters, and the source of every module
that its Python inputs import. It is saved with the results, so unlike timestamps it survives a copy.
"""

import ast
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from deduction_lab.locations import PACKAGE
from deduction_lab.storage.cache import serialize_value
from deduction_lab.storage.checksums import compute_checksum, hash_data


def hash_inputs(inputs: Mapping[str, str | Iterable[str]], params: Mapping[str, Any]) -> str:
    """Return a hash of a job's named `inputs` and `params`. Raises `FileNotFoundError` for a missing input."""
    files = {
        name: [Path(value)] if isinstance(value, str) else [*map(Path, value)]
        for name, value in inputs.items()
    }
    # Tables name the directories of their runs, so relative paths count. The package's own location does not.
    checksums = {
        name: [[None if path.is_absolute() else str(path), compute_checksum(path)] for path in paths]
        for name, paths in files.items()
    }
    modules = list_imported_files(path for paths in files.values() for path in paths if path.suffix == ".py")
    # A caption only labels the file in Snakemake's report.
    hashed_params = {name: serialize_value(value) for name, value in params.items() if name != "caption"}
    return hash_data([checksums, hashed_params, [compute_checksum(path) for path in modules]])


def _compute_fingerprint(input_hash: str, outputs: Iterable[str]) -> str:
    return hash_data([input_hash, [compute_checksum(path) for path in outputs]])


def _get_fingerprint_path(log_path: str) -> Path:
    return Path(log_path).parent.with_name("fingerprints") / Path(log_path).stem


def save_fingerprint(log_path: str, input_hash: str, outputs: Iterable[str]) -> None:
    """Record that the job with the log `log_path` made `outputs` from inputs with `input_hash`."""
    path = _get_fingerprint_path(log_path)
    path.parent.mkdir(exist_ok=True)
    path.write_text(_compute_fingerprint(input_hash, outputs))


def is_up_to_date(
    log_path: str,
    inputs: Mapping[str, str | Iterable[str]],
    params: Mapping[str, Any],
    outputs: Iterable[str],
) -> bool:
    """Return whether `outputs` are the files that the job with the log `log_path` made from these arguments."""
    try:
        saved_fingerprint = _get_fingerprint_path(log_path).read_text()
        return saved_fingerprint == _compute_fingerprint(hash_inputs(inputs, params), outputs)
    except FileNotFoundError:
        return False


def list_imported_files(paths: Iterable[Path]) -> list[Path]:
    """Return the package's modules that the Python files at `paths` import, directly or indirectly."""
    found: set[Path] = set()
    pending = set(paths)
    while pending:
        pending = {module for path in pending for module in _parse_imports(path, path.read_bytes())} - found
        found |= pending
    return sorted(found)


@cache
def _parse_imports(path: Path, source: bytes) -> set[Path]:
    """The package's `__init__.py` files hold no logic, and are left out."""
    package = ".".join(path.parent.parts[len(PACKAGE.parent.parts) :])
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names |= {origin, *(f"{origin}.{alias.name}" for alias in node.names)}
    own_names = (name for name in names if name.startswith(f"{PACKAGE.name}."))
    files = (PACKAGE.parent.joinpath(*name.split(".")).with_suffix(".py") for name in own_names)
    return {file for file in files if file.is_file()}
