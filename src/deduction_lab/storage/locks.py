"""A registry of the workflow runs that are alive in a directory."""

import atexit
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from deduction_lab.errors import InputError


def _is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


@cache
def register_run(state_directory: Path) -> bool:
    """Lock a file under `state_directory` until this process exits, and return whether no other run is alive.

    A killed run leaves Snakemake's lock behind. That is removed only if every unregistered run died on
    this host, since some shared file systems do not show one host the locks of another.
    """
    registry, hostname = state_directory / "runs", socket.gethostname()
    registry.mkdir(parents=True, exist_ok=True)
    with FileLock(state_directory / "runs.lock"):
        other_runs = list(registry.iterdir())
        is_only_run = not any(map(_is_locked, other_runs))
        if other_runs and is_only_run and all(run.name.split()[0] == hostname for run in other_runs):
            shutil.rmtree(state_directory / "locks", ignore_errors=True)
        if is_only_run and not any(state_directory.glob("locks/*")):
            for run in other_runs:
                run.unlink(missing_ok=True)
        lock = FileLock(registry / f"{hostname} {uuid4().hex}", thread_local=False)
        lock.acquire()
    atexit.register(lock.release)
    atexit.register(Path(lock.lock_file).unlink, missing_ok=True)
    return is_only_run


@contextmanager
def exclude_other_runs(state_directory: Path) -> Iterator[None]:
    """For a job: keep new runs from starting until the block ends.

    Raises:
        InputError: If a run other than the job's own is registered under `state_directory`.
    """
    with FileLock(state_directory / "runs.lock"):
        if len(list((state_directory / "runs").iterdir())) > 1:
            raise InputError(
                "another run is using this directory, so nothing was deleted; "
                "wait for it to end, or if it was killed on another machine, run once with `--unlock`"
            )
        yield
