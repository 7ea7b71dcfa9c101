"""Find and delete the cache entries that nothing uses."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from deduction_lab.storage.cache import (
    STAGE_VERSIONS,
    STAGING_SUFFIX,
    STORE,
    get_lock_path,
    get_stored_directory,
)

_KEY_PATTERN = re.compile(r'"([0-9a-f]{20})"')


def list_unused_directories(required_keys: Iterable[str]) -> list[Path]:
    """Return the store's directories that are not in use.

    An entry is in use if its key is in `required_keys`, if it is unfinished, if any preset publishes it,
    or if it is an input of a published entry.
    """
    used_keys = set(required_keys)
    for root in {*STORE.parent.glob("*/"), Path("data/generated")} - {STORE}:
        for path in root.rglob("*.json"):
            if get_stored_directory(path):
                used_keys.update(_KEY_PATTERN.findall(path.read_text(encoding="utf-8")))
    return sorted(
        directory
        for stage in STAGE_VERSIONS
        for directory in (STORE / stage).glob("*/")
        if directory.name not in used_keys and directory.suffix != STAGING_SUFFIX
    )


def remove_directory(directory: Path) -> None:
    """Delete one directory of the store."""
    with FileLock(get_lock_path(directory)):
        # Renamed first, so that a kill cannot leave a partial entry under its key.
        shutil.rmtree(directory.rename(directory.with_suffix(".removed")))
