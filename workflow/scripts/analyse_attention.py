from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.studies.ponens.experiments import attention
    from deduction_lab.studies.ponens.experiments.records import read_runs
    from deduction_lab.studies.ponens.problems.tokens import read_tokens
    from deduction_lab.tables import write_tables

    runs = read_runs(snakemake.input.runs, snakemake.params.labels)
    write_tables(attention.analyse_attention(runs, read_tokens(snakemake.input.test)), snakemake.output)
