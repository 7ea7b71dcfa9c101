from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.studies.tasks.comparison import compare_models
    from deduction_lab.tables import read_table, write_tables

    names = "accuracy", "circuit", "faithfulness"
    files_by_model = zip(*(snakemake.input[name] for name in names), strict=True)
    models = [dict(zip(names, map(read_table, paths), strict=True)) for paths in files_by_model]
    write_tables(compare_models(models), snakemake.output)
