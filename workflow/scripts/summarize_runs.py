from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.studies.ponens.experiments import ablation_summary, pruning_summary, summaries
    from deduction_lab.studies.ponens.experiments.beyond import summaries as beyond
    from deduction_lab.studies.ponens.experiments.records import read_details, read_runs
    from deduction_lab.tables import write_tables

    summarize = {
        "ponens_fig2": summaries.summarise_one_layer,
        "ponens_fig3": summaries.summarise_grid,
        "ponens_table1": ablation_summary.summarise_ablations,
        "ponens_ood": summaries.summarise_unseen_letter,
        "ponens_level3": summaries.summarise_level3,
        "ponens_pruning": pruning_summary.summarise_pruning,
        "ponens_model": summaries.summarise_model,
        "beyond_levels": beyond.summarise_levels,
        "beyond_unseen_letter": beyond.summarise_unseen_letter,
        "beyond_recipe": beyond.summarise_recipe_ablations,
    }[snakemake.params.target]
    runs = read_runs(snakemake.input.runs, snakemake.params.labels)
    details = [
        read_details(paths) for name, paths in snakemake.input.items() if name in ("curves", "ablations")
    ]
    write_tables(summarize(runs, *details), snakemake.output)
