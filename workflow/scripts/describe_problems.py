from deduction_lab.jobs.fingerprinted import run_fingerprinted_job

with run_fingerprinted_job(snakemake):
    from deduction_lab.studies.ponens.experiments import data_tables
    from deduction_lab.studies.ponens.problems.tokens import read_tokens
    from deduction_lab.tables import write_tables

    match snakemake.params.target:
        case "ponens_fig1":
            level, seed = snakemake.params.level, snakemake.params.seed
            tables = {
                "main": data_tables.make_example_chain(level, seed),
                "arithmetic": data_tables.recompute_paper_values(level),
            }
        case "ponens_fig5":
            tables = {"main": data_tables.count_letters_by_position(read_tokens(snakemake.input.train))}
        case "ponens_fig6":
            tables = {"main": data_tables.compute_letter_correlations(read_tokens(snakemake.input.train))}
    write_tables(tables, snakemake.output)
