from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.reporting.pages.docs import write_docs
    from deduction_lab.tables import read_table

    figures = dict(zip(snakemake.output.figures, snakemake.input.figures, strict=True))
    write_docs(
        snakemake.output.page,
        read_table(snakemake.input.scorecard),
        snakemake.params.page["options"],
        figures,
    )
