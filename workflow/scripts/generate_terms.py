from deduction_lab.jobs.cached import run_cached_job


def compute_result(directory):
    from deduction_lab.errors import prefix_errors
    from deduction_lab.patching.hub import FetchedModel
    from deduction_lab.patching.tokens import load_tokenizer
    from deduction_lab.studies.syllogism.terms import (
        SYMBOLS,
        build_dataset,
        read_terms,
        sample_symbol_terms,
        split_terms,
    )

    arguments = snakemake.params.entry.arguments
    name, seed = arguments["name"], arguments["seed"]
    if snakemake.input.source:
        symbols, origin = "", snakemake.input.source[0]
        terms = read_terms(origin)
    else:
        symbols, origin, triple_count = SYMBOLS[name], name, arguments["source"]
        terms = sample_symbol_terms(
            symbols, triple_count, seed, skip=triple_count if name == "held_out" else 0
        )
    tokenizer = load_tokenizer(FetchedModel.read(snakemake.input.model), arguments["start_token"])
    with prefix_errors(origin):
        terms = split_terms(terms)[name] if name in SYMBOLS and not symbols else terms
        build_dataset(terms, tokenizer, seed, symbols).assign(set=name).to_parquet(
            directory / "terms.parquet"
        )
    return {"model": arguments["model"].name}


run_cached_job(snakemake, compute_result)
