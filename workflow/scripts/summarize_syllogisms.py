from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.studies.syllogism import comparisons, conditions, findings, summaries
    from deduction_lab.tables import read_parquet_files, write_tables

    # A target that has no case below writes its inputs as they are.
    files = {name: paths for name, paths in snakemake.input.items() if name != "script"}
    tables = {name: read_parquet_files(*paths) for name, paths in files.items()}
    match snakemake.params.target:
        case "syllogism_fig1":
            tables["main"] = comparisons.add_paper_roles(tables["main"])
            tables["senders"] = comparisons.rank_senders(tables["senders"])
        case "syllogism_fig3":
            tables = summaries.summarise_accuracy_by_size(tables["main"])
        case "syllogism_fig4" | "syllogism_fig11":
            tables = findings.add_sweep_findings(tables)
        case "syllogism_subject":
            tables = summaries.summarise_subject_corruption(tables["main"])
        case "syllogism_table1":
            tables = summaries.tabulate_examples(tables["main"])
        case "syllogism_table2":
            tables = conditions.evaluate_conditions(tables["accuracy"], tables["curves"])
        case "syllogism_table3":
            tables = summaries.tabulate_valid_schemes()
        case "syllogism_table4":
            tables = summaries.tabulate_set_sizes(tables["main"])
        case "syllogism_edges":
            tables["nodes"] = comparisons.add_paper_roles(tables["nodes"], "node")
        case "syllogism_stability":
            draws = [
                dict(zip(files, map(read_parquet_files, paths), strict=True))
                for paths in zip(*files.values(), strict=True)
            ]
            thresholds = snakemake.params.thresholds
            tables = comparisons.summarise_stability(
                draws, thresholds.mover_deviations, thresholds.sender_shares
            )
        case "syllogism_models":
            tables = comparisons.compare_models(tables["main"], tables["suppressors"], tables["controls"])
        case "syllogism_words":
            tables["movers"] = comparisons.compare_movers(tables["movers"])
    write_tables(tables, snakemake.output)
