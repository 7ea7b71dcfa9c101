from deduction_lab.jobs.cached import run_cached_job


def compute_result(directory):
    from deduction_lab.studies.ponens.problems.datasets import make_splits

    arguments = snakemake.params.entry.arguments
    own_files = dict(zip(arguments["own"], snakemake.input.own, strict=True))
    splits = make_splits(arguments["level"], dict(arguments["sizes"]), arguments["seed"], own_files)
    for split, problems in splits.items():
        problems.to_parquet(directory / f"{split}.parquet")
    return {}


run_cached_job(snakemake, compute_result)
