from deduction_lab.jobs.cached import run_cached_job


def compute_result(directory):
    from pathlib import Path

    from deduction_lab.devices import get_default_device
    from deduction_lab.storage.provenance import PROVENANCE, read_json
    from deduction_lab.studies.ponens.model.runs import train_run
    from deduction_lab.studies.ponens.problems.tokens import read_tokens

    # A job that was killed after training has left its provenance, but no checkpoint.
    if not (directory / PROVENANCE).exists():
        run, parent_files = snakemake.params.entry.arguments["run"], snakemake.input.parent
        splits = {Path(path).stem: read_tokens(path) for path in snakemake.input.splits}
        start_from = Path(parent_files[0]).parent if parent_files else None
        train_run(
            run, splits, directory, get_default_device(), snakemake.params.checkpoint_seconds, start_from
        )
    return read_json(directory / PROVENANCE)


run_cached_job(snakemake, compute_result)
