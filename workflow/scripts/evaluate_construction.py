from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.studies.ponens.experiments import construction
    from deduction_lab.studies.ponens.problems.tokens import read_tokens
    from deduction_lab.tables import write_tables

    write_tables(construction.evaluate_construction(read_tokens(snakemake.input.test)), snakemake.output)
