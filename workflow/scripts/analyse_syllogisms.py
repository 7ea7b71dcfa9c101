from deduction_lab.jobs.cached import analyse_model, run_cached_job


def compute_tables(model):
    import pandas as pd

    from deduction_lab.patching.circuits import extract_heads
    from deduction_lab.patching.nodes import parse_node
    from deduction_lab.studies.syllogism import (
        analysis,
        behaviour,
        controls,
        edges,
        evaluation,
        previous_tokens,
    )

    arguments = snakemake.params.entry.arguments
    term_sets, prompt_count = [*map(pd.read_parquet, snakemake.input.terms)], arguments.get("prompts")
    terms = term_sets[0][:prompt_count]
    if circuit_path := snakemake.input.get("circuit"):
        found = pd.read_parquet(circuit_path)
        circuits = evaluation.collect_circuits(dict(arguments.get("circuits", [])), found)

    match snakemake.params.entry.stage:
        case "syllogism_behaviour":
            return {"behaviour": behaviour.measure_behaviour(model, term_sets)}
        case "syllogism_circuit":
            paths = snakemake.input.suppressors
            suppression_head = extract_heads(pd.read_parquet(paths[0]))[0] if paths else None
            return analysis.analyse_circuit(model, terms, arguments["method"], suppression_head)
        case "syllogism_previous_tokens":
            return {"previous": previous_tokens.analyse_previous_token_heads(model, terms, found)}
        case "syllogism_size":
            return analysis.analyse_circuit(model, terms, arguments["method"], with_circuit=False)
        case "syllogism_outline":
            return analysis.analyse_circuit(model, terms, arguments["method"], with_maps=False)
        case "syllogism_test_controls":
            # With random circuits, the lead circuit is also tested without each of its heads.
            lead = next(iter(circuits.values())) if arguments["random"] else ()
            tested = evaluation.collect_circuits(dict([*arguments["circuits"], *arguments["parts"]]), found)
            tested = {**tested, **controls.extract_subcircuits(found)}
            return controls.run_controls(model, terms, tested, lead, arguments["random"], arguments["seed"])
        case "syllogism_find_edges":
            _, held_out, *words = (each[:prompt_count] for each in term_sets)
            heads = {name: [*map(parse_node, nodes)] for name, nodes in arguments["circuits"]}
            options = (arguments[name] for name in ("method", "controls", "seed"))
            return edges.find_edge_circuit(model, terms, held_out, words, arguments["codes"], heads, *options)
        case "syllogism_ablate_robustness":
            letters, digits, discovery_letters = term_sets
            options = (arguments[name] for name in ("controls", "seed", "stride"))
            return evaluation.evaluate_robustness(
                model, circuits, prompt_count, letters, digits, *options, discovery_letters
            )
        case "syllogism_ablate_words":
            tables = evaluation.evaluate_on_words(
                model, circuits, prompt_count, *term_sets, stride=arguments["stride"]
            )
            return tables | {"orders": behaviour.measure_accuracy_by_order(model, term_sets)}
        case "syllogism_ablate_schemes":
            codes, stride = arguments["codes"], arguments["stride"]
            return evaluation.evaluate_on_schemes(model, circuits, prompt_count, *term_sets, codes, stride)


def compute_result(directory):
    return analyse_model(snakemake, directory, compute_tables)


run_cached_job(snakemake, compute_result)
