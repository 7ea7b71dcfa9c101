"""The body of a script whose outputs are a cache entry."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deduction_lab.jobs.context import log, run_job
from deduction_lab.storage.cache import RECOMPUTED_DIRECTORY, Entry, Metadata, compute_entry, publish_entry
from deduction_lab.storage.provenance import PROVENANCE, describe_hardware
from deduction_lab.studies.language_models import LanguageModel, Loading

if TYPE_CHECKING:
    from deduction_lab.patching.model import Model
    from deduction_lab.tables import Tables


def run_cached_job(snakemake: Any, compute: Callable[[Path], Metadata]) -> None:
    """Publish `snakemake.params.entry` at the job's outputs. On a cache miss, first call `compute`.

    `compute` writes the entry's files into the directory that it is given, and returns metadata for the
    provenance. It imports torch itself, so that a cache hit does not.
    """
    with run_job(snakemake):
        entry: Entry = snakemake.params.entry
        if entry.directory.is_dir() and not entry.is_stored():
            log.warning("%s is damaged, so it is computed again", entry.directory)
        is_hit = not compute_entry(entry, compute)
        if snakemake.resources.cache == "recompute":
            shutil.rmtree(RECOMPUTED_DIRECTORY, ignore_errors=True)
            RECOMPUTED_DIRECTORY.mkdir()
            entry.verify_inputs()
            compute(RECOMPUTED_DIRECTORY)
        elif is_hit:
            log.info("cache hit: reused %s", entry.directory)
        for model in entry.list_inputs(LanguageModel):
            model.pin_revision()
        publish_entry(entry)


def analyse_model(snakemake: Any, directory: Path, analyse: Callable[["Model"], "Tables"]) -> Metadata:
    """Load the job's model offline, and write the tables that `analyse` returns for it into `directory`.

    Call this after reading the job's other inputs. It verifies them, so that no checkpoint comes from a changed one.
    """
    from deduction_lab.jobs.journal import Journal
    from deduction_lab.patching.hub import FetchedModel
    from deduction_lab.patching.loading import load_model
    from deduction_lab.storage.checkpoints import Checkpoint
    from deduction_lab.tables import write_table

    entry: Entry = snakemake.params.entry
    fetched = FetchedModel.read(snakemake.input.model)
    model = load_model(fetched, **entry.arguments.get("loading", Loading()).model_dump(exclude_defaults=True))
    entry.verify_inputs()
    # The directory's name already identifies the settings, data and method.
    checkpoint_key = [model.device.type, model.engine, model.mixed_from_prompts]
    model.monitor = Journal(Checkpoint(directory / "checkpoint.bin", checkpoint_key))
    tables = analyse(model)
    for path in (directory / name for name in entry.outputs if name != PROVENANCE):
        table = tables[path.stem].assign(model=model.name)
        if path.suffix == ".csv":
            write_table(table, path)
        else:
            table.to_parquet(path, index=False)
    return {
        "model": fetched.name,
        "revision": fetched.revision,
        "engine": model.engine,
        "mixed_precision": model.used_mixed_precision,
        **describe_hardware(model.device),
    }
