"""Train all small encoders in one job, with the seeds of each architecture on parallel CUDA streams.

A small model trains on a GPU in less time than a job takes to start, so separate jobs would gain little from one.
Each run is still its own cache entry, so `train_encoder` later has a cache hit.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import batched

import torch

from deduction_lab.storage.cache import Entry, commit_entry, lock_staging_directory
from deduction_lab.storage.checksums import hash_data
from deduction_lab.storage.provenance import PROVENANCE, read_json
from deduction_lab.studies.ponens.model.multi_seed import MAX_CONCURRENT_SEEDS, train_together
from deduction_lab.studies.ponens.model.runs import TrainingJob
from deduction_lab.studies.ponens.problems.tokens import read_tokens

log = logging.getLogger(__name__)


def train_small_encoders(entries: Iterable[Entry], device: torch.device, checkpoint_seconds: float) -> None:
    """Train on `device` those of the `ponens_train` `entries` that are not stored. Their problems must be stored."""
    groups = list(_group_seeds(entries))
    for number, group in enumerate(groups, 1):
        name = group[0].arguments["run"].name.rpartition("/")[0]
        log.info("%d of %d: %s, %d at a time", number, len(groups), name, len(group))
        _train_group(group, device, checkpoint_seconds)


def _group_seeds(entries: Iterable[Entry]) -> Iterator[Sequence[Entry]]:
    """Group runs that differ only in their seeds. Those that start from another run's weights come last."""
    groups = defaultdict(list)
    for entry in {entry.key: entry for entry in entries}.values():
        if not entry.is_stored():
            arguments = entry.arguments
            group_key = hash_data([arguments["run"].describe() | {"seed": 0}, arguments["problems"].key])
            groups[arguments["start_from"] is not None, group_key].append(entry)
    for _, group in sorted(groups.items()):
        yield from batched(sorted(group, key=lambda entry: entry.arguments["run"].seed), MAX_CONCURRENT_SEEDS)


def _train_group(group: Sequence[Entry], device: torch.device, checkpoint_seconds: float) -> None:
    split_files = group[0].arguments["problems"].stored_files
    splits = {path.stem: read_tokens(path) for name, path in split_files.items() if name != PROVENANCE}
    with ExitStack() as locks:
        staging_directories, jobs = {}, []
        for entry in group:
            if directory := locks.enter_context(lock_staging_directory(entry.directory, entry.is_stored)):
                staging_directories[entry] = directory
                # A job that was killed after training has left its provenance, but no checkpoint.
                if not (directory / PROVENANCE).exists():
                    run, parent = entry.arguments["run"], entry.arguments["start_from"]
                    start_from = parent.directory if parent else None
                    jobs.append(TrainingJob(run, splits, directory, device, checkpoint_seconds, start_from))
        train_together(jobs)
        for entry, directory in staging_directories.items():
            commit_entry(entry, directory, read_json(directory / PROVENANCE))
