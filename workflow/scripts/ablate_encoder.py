from deduction_lab.jobs.cached import run_cached_job


def compute_result(directory):
    from pathlib import Path

    from deduction_lab.devices import get_default_device
    from deduction_lab.storage.provenance import describe_hardware
    from deduction_lab.studies.ponens.experiments.ablation import measure_ablations
    from deduction_lab.studies.ponens.model.recipe import apply_problem_limit
    from deduction_lab.studies.ponens.model.runs import load_encoder
    from deduction_lab.studies.ponens.problems.tokens import read_tokens

    model = load_encoder(Path(snakemake.input.weights).parent, get_default_device())
    tokens = read_tokens(snakemake.input.test)
    problem_count = apply_problem_limit(snakemake.params.entry.arguments["count"], len(tokens))
    measure_ablations(model, tokens[:problem_count]).to_parquet(directory / "ablation.parquet")
    return describe_hardware(get_default_device())


run_cached_job(snakemake, compute_result)
