from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from pathlib import Path

    from deduction_lab.reporting.claims.claim import load_claims
    from deduction_lab.reporting.claims.scorecard import build_scorecard
    from deduction_lab.tables import read_table, write_table

    tables = {Path(path).stem: read_table(path) for path in snakemake.input.tables}
    shipped = {Path(path).stem: read_table(path) for path in snakemake.input.shipped}
    write_table(build_scorecard(load_claims(), tables, snakemake.params.scope, shipped), snakemake.output[0])
