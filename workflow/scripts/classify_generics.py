from deduction_lab.jobs.cached import analyse_model, run_cached_job


def compute_result(directory):
    from deduction_lab.errors import prefix_errors
    from deduction_lab.patching.hub import FetchedModel
    from deduction_lab.patching.tokens import load_tokenizer
    from deduction_lab.studies.syllogism.generics import (
        audit_labels,
        label_beliefs,
        read_generics,
        sample_chains,
    )
    from deduction_lab.studies.syllogism.terms import read_terms

    arguments, (generics_path, *known_paths) = snakemake.params.entry.arguments, snakemake.input.files
    known = dict(zip(arguments["known"], map(read_terms, known_paths), strict=True))
    # Each term must be one token for the studied model.
    tokenizer = load_tokenizer(FetchedModel.read(snakemake.input.studied))
    with prefix_errors(generics_path):
        candidates = sample_chains(
            read_generics(generics_path), tokenizer, arguments["candidates"], arguments["seed"]
        )

    def classify_triples(model):
        with prefix_errors(generics_path):
            triples = label_beliefs(model, candidates)
        return {
            "belief_consistent": triples.query("consistent"),
            "belief_inconsistent": triples.query("not consistent"),
            "audit": audit_labels(model, known),
        }

    return analyse_model(snakemake, directory, classify_triples)


run_cached_job(snakemake, compute_result)
