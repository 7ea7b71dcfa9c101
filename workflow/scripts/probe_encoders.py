from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.studies.ponens.experiments.beyond import probes
    from deduction_lab.studies.ponens.experiments.records import read_runs
    from deduction_lab.tables import write_table

    probe = {"beyond_mechanism": probes.analyse_mechanism, "beyond_shortcuts": probes.analyse_shortcuts}[
        snakemake.params.target
    ]
    runs = read_runs(snakemake.input.runs, snakemake.params.labels)
    write_table(probe(runs, snakemake.params.sample_size), snakemake.output.main)
