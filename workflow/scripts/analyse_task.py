from deduction_lab.jobs.cached import analyse_model, run_cached_job


def compute_tables(model, prompts, metric):
    from deduction_lab.errors import InputError
    from deduction_lab.studies.tasks import analysis, edge_circuit, views
    from deduction_lab.tables import read_table

    arguments, inputs = snakemake.params.entry.arguments, snakemake.input
    split = read_table(inputs.split) if inputs.get("split") else None

    match snakemake.params.entry.stage:
        case "task_sweeps":
            options = {name: arguments[name] for name in ("seed", "method", "receivers", "even_at_chance")}
            return analysis.run_task_sweeps(
                model, prompts, metric, held_out_fraction=arguments["held_out"], **options
            )
        case "task_circuit":
            sweeps = {name: read_table(inputs[name]) for name in ("heads", "whole_mlp", "paths")}
            options = {
                name: arguments[name] for name in ("named", "ablation", "max_heads", "controls", "seed")
            }
            return analysis.evaluate_task_circuits(
                model, prompts, metric, sweeps=sweeps | {"prompts": split}, **options
            )
        case "task_edges":
            parts = [analysis.select_part(prompts, split, part) for part in ("choosing", "judging")]
            options = (arguments[name] for name in ("method", "controls", "seed"))
            try:
                return edge_circuit.find_edge_circuit(model, *parts, metric, *options)
            except InputError as error:
                return edge_circuit.make_refusal_tables(error)
        case "task_views":
            held_out = analysis.select_part(prompts, split, "judging")
            strongest, circuit = read_table(inputs.attention), read_table(inputs.circuit)
            heads = dict.fromkeys([*strongest["name"], *circuit["name"][circuit["head"].notna()]])
            edges = read_table(inputs.edges[0]) if inputs.edges else None
            tables = views.compute_attention_patterns(model, prompts.rows[: views.EXAMPLE_COUNT], list(heads))
            return tables | {"edge_sizes": views.evaluate_small_circuits(model, held_out, metric, edges)}


def compute_result(directory):
    from deduction_lab.errors import prefix_errors
    from deduction_lab.patching.metrics import resolve_metric
    from deduction_lab.patching.prompt_set import prepare_prompts
    from deduction_lab.patching.prompts import read_prompts

    reading, [path] = snakemake.params.entry.arguments["reading"], snakemake.input.prompts
    # Read before the model is loaded, so that an error in the file is reported at once.
    table = read_prompts(path, reading["columns"], reading["positions"])

    def analyse_prompts(model):
        with prefix_errors(path):
            return compute_tables(model, prepare_prompts(model, table), resolve_metric(reading["metric"]))

    return analyse_model(snakemake, directory, analyse_prompts)


run_cached_job(snakemake, compute_result)
