from deduction_lab.jobs.context import run_job

with run_job(snakemake):
    snakemake.params.model.fetch_files()
