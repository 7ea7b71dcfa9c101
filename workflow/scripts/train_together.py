from deduction_lab.jobs.context import run_job

with run_job(snakemake):
    from deduction_lab.errors import InputError

    if not snakemake.resources.get("gpu"):
        raise InputError(
            "`train_together` needs a GPU. Without one, the other targets train faster, on all cores"
        )

    from deduction_lab.devices import get_default_device
    from deduction_lab.studies.ponens.multi_seed_job import train_small_encoders

    train_small_encoders(snakemake.params.entries, get_default_device(), snakemake.params.checkpoint_seconds)
