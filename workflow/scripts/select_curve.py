from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.studies.ponens.experiments import convergence
    from deduction_lab.studies.ponens.experiments.records import read_details, read_runs
    from deduction_lab.tables import write_tables

    runs, curves = (
        read_runs(snakemake.input.runs, snakemake.params.labels),
        read_details(snakemake.input.curves),
    )
    write_tables(convergence.summarise_convergence(runs, curves, snakemake.params.pattern), snakemake.output)
