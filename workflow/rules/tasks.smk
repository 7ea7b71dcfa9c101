# The circuit analysis of a user's prompts. All four steps are cached.


rule sweep_task:
    """Split a task's prompts, measure the model on them, and sweep its heads, MLPs and residual stream."""
    input:
        track_entry(
            get_task_sweeps_entry,
            model=get_model_record,
            prompts=list_user_files,
        ),
    output:
        **name_files(
            TASK,
            "heads.csv",
            "whole_mlp.csv",
            "mlp.csv",
            "residual.csv",
            "paths.csv",
            "attention.csv",
            "notes.csv",
            "accuracy.csv",
            "prompts.csv",
        ),
        provenance=f"{TASK}/provenance.json",
    log:
        f"{LOGS}/sweep_task/{{task}}.log",
    benchmark:
        f"{BENCHMARKS}/sweep_task/{{task}}.tsv"
    group:
        group_cache_hits(get_task_sweeps_entry)
    conda:
        ENV
    threads: request_cached_threads(get_task_sweeps_entry, 8)
    resources:
        **request_model_resources(get_task_sweeps_entry, minutes=60),
    params:
        entry=bind_entry(get_task_sweeps_entry),
    script:
        "../scripts/analyse_task.py"


use rule sweep_task as evaluate_task_circuit with:
    """Choose a circuit from the sweeps, and evaluate it on the held-out prompts."""
    input:
        track_entry(
            get_task_circuit_entry,
            model=get_model_record,
            prompts=list_user_files,
            split=f"{TASK}/prompts.csv",
            **name_files(TASK, "heads.csv", "whole_mlp.csv", "paths.csv"),
        ),
    output:
        **name_files(TASK, "circuit.csv", "evaluation.csv", "faithfulness.csv", "circuit_notes.csv"),
        provenance=f"{TASK}/circuit_provenance.json",
    log:
        f"{LOGS}/evaluate_task_circuit/{{task}}.log",
    benchmark:
        f"{BENCHMARKS}/evaluate_task_circuit/{{task}}.tsv"
    group:
        group_cache_hits(get_task_circuit_entry)
    threads: request_cached_threads(get_task_circuit_entry, 8)
    resources:
        **request_model_resources(get_task_circuit_entry, minutes=30),
    params:
        entry=bind_entry(get_task_circuit_entry),


use rule sweep_task as find_task_edges with:
    """Choose a faithful circuit of edges, and evaluate it on the held-out prompts."""
    input:
        track_entry(
            get_task_edges_entry,
            model=get_model_record,
            prompts=list_user_files,
            split=f"{TASK}/prompts.csv",
        ),
    output:
        **name_files(TASK, "edges.csv", "edge_curve.csv", "edge_circuit.csv", "edge_search.csv"),
        provenance=f"{TASK}/edges_provenance.json",
    log:
        f"{LOGS}/find_task_edges/{{task}}.log",
    benchmark:
        f"{BENCHMARKS}/find_task_edges/{{task}}.tsv"
    group:
        group_cache_hits(get_task_edges_entry)
    threads: request_cached_threads(get_task_edges_entry, 8)
    resources:
        **request_model_resources(get_task_edges_entry, minutes=30),
    params:
        entry=bind_entry(get_task_edges_entry),


use rule sweep_task as record_task_views with:
    """Record what only a task's page shows: attention on single prompts, and small circuits of edges."""
    input:
        track_entry(
            get_task_views_entry,
            model=get_model_record,
            prompts=list_user_files,
            split=f"{TASK}/prompts.csv",
            **name_files(TASK, "attention.csv", "circuit.csv"),
            edges=[f"{TASK}/edges.csv"] if search.edges else [],
        ),
    output:
        **name_files(TASK, "patterns.csv", "pattern_tokens.csv", "edge_sizes.csv"),
        provenance=f"{TASK}/views_provenance.json",
    log:
        f"{LOGS}/record_task_views/{{task}}.log",
    benchmark:
        f"{BENCHMARKS}/record_task_views/{{task}}.tsv"
    group:
        group_cache_hits(get_task_views_entry)
    threads: request_cached_threads(get_task_views_entry, 8)
    resources:
        **request_model_resources(get_task_views_entry, minutes=30),
    params:
        entry=bind_entry(get_task_views_entry),
