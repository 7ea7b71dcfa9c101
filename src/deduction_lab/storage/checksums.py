"""SHA-256 checksums of files, and short hashes of plain data."""

import atexit
import hashlib
import json
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

_MEMO_DIRECTORY = Path(".snakemake/checksums")
_MIN_MEMOIZED_BYTES = 2**20
# Checksums that this process computed, by the file in which they are saved when it exits.
_new_checksums: dict[Path, str] = {}


def hash_data(value: Any) -> str:
    """Return 20 hexadecimal digits that identify the JSON-serializable `value`, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def compute_checksum(path: str | PathLike[str]) -> str:
    """Return the SHA-256 of the file at `path`. A large file is read again only after it has been written to."""
    status = Path(path).stat()
    if status.st_size < _MIN_MEMOIZED_BYTES:
        return _hash_file(path)
    # Unlike the modification time, `ctime` cannot be set back by `mv`, `cp -p` or unzip.
    memo = _MEMO_DIRECTORY.absolute() / f"{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"
    if memo.is_file() and (checksum := memo.read_text()):
        return checksum
    if memo not in _new_checksums:
        _new_checksums[memo] = _hash_file(path)
    return _new_checksums[memo]


def _hash_file(path: str | PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@atexit.register
def _save_checksums() -> None:
    for memo, checksum in _new_checksums.items():
        with suppress(OSError):  # Outside a workflow's directory, or on a full disk, nothing is saved.
            memo.parent.mkdir(exist_ok=True)
            memo.write_text(checksum)
