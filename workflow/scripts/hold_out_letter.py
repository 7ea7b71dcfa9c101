from deduction_lab.jobs.cached import run_cached_job


def compute_result(directory):
    import pandas as pd

    from deduction_lab.studies.ponens.problems.generation import hold_out_letter

    splits = {split: pd.read_parquet(path) for split, path in snakemake.input.items()}
    for split, problems in hold_out_letter(splits, snakemake.params.entry.arguments["letter"]).items():
        problems.to_parquet(directory / f"{split}.parquet")
    return {}


run_cached_job(snakemake, compute_result)
