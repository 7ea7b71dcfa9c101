"""The body of a script that makes a table, a figure or a page."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from deduction_lab.jobs.context import run_job
from deduction_lab.storage.fingerprints import hash_inputs, save_fingerprint


@contextmanager
def run_fingerprinted_job(snakemake: Any) -> Iterator[None]:
    """Run the block as a job, and then save the fingerprint by which later runs find its outputs up to date."""
    with run_job(snakemake):
        # Hashed first, so that an input that changes during the job makes its outputs stale.
        input_hash = hash_inputs(snakemake.input, snakemake.params)
        yield
        save_fingerprint(snakemake.log[0], input_hash, snakemake.output)
