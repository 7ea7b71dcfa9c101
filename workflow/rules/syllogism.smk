# The second paper's terms, sweeps and ablations. All are cached.


rule generate_terms:
    """Draw or read one set of terms, with the replacements that corrupt them."""
    input:
        track_entry(
            get_terms_entry,
            model=MODEL_RECORD,
            source=list_user_files,
        ),
    output:
        terms=f"{TERMS}/{{term_set}}.parquet",
        provenance=f"{TERMS}/{{term_set}}.json",
    log:
        f"{LOGS}/generate_terms/{{model}}/{{term_set}}.log",
    benchmark:
        f"{BENCHMARKS}/generate_terms/{{model}}/{{term_set}}.tsv"
    group:
        group_cache_hits(get_terms_entry)
    conda:
        ENV
    resources:
        **request_cached_resources(get_terms_entry, mem_mb=1000, minutes=10),
    params:
        entry=bind_entry(get_terms_entry),
    script:
        "../scripts/generate_terms.py"


rule measure_behaviour:
    """Measure a model's accuracy on letters and on both word sets."""
    input:
        track_entry(
            get_behaviour_entry,
            model=MODEL_RECORD,
            terms=[
                f"{TERMS}/symbolic.parquet",
                f"{TERMS}/consistent.parquet",
                f"{TERMS}/inconsistent.parquet",
            ],
        ),
    output:
        **name_files(f"{ANALYSES}/behaviour", "behaviour.parquet"),
        provenance=f"{ANALYSES}/behaviour/provenance.json",
    log:
        f"{LOGS}/measure_behaviour/{{model}}.log",
    benchmark:
        f"{BENCHMARKS}/measure_behaviour/{{model}}.tsv"
    group:
        group_cache_hits(get_behaviour_entry)
    conda:
        ENV
    threads: request_cached_threads(get_behaviour_entry, 8)
    resources:
        **request_model_resources(get_behaviour_entry, minutes=1),
    params:
        entry=bind_entry(get_behaviour_entry),
    script:
        "../scripts/analyse_syllogisms.py"


use rule measure_behaviour as sweep_circuit with:
    """Sweep a model and find its circuit. Words are analysed with the suppression head found on letters."""
    input:
        track_entry(
            get_circuit_entry,
            model=MODEL_RECORD,
            terms=[f"{TERMS}/{{term_set}}.parquet"],
            suppressors=lambda entry: (
                [found.outputs["suppressors.parquet"]] if (found := entry.arguments["found"]) else []
            ),
        ),
    output:
        **name_files(
            f"{ANALYSES}/circuit_{{term_set}}",
            "heads.parquet",
            "residual_middle.parquet",
            "residual_all.parquet",
            "suppressors.parquet",
            "lens.parquet",
            "example.parquet",
            "movers.parquet",
            "paths.parquet",
            "circuit.parquet",
            "attention.parquet",
        ),
        provenance=f"{ANALYSES}/circuit_{{term_set}}/provenance.json",
    log:
        f"{LOGS}/sweep_circuit/{{model}}/{{term_set}}.log",
    benchmark:
        f"{BENCHMARKS}/sweep_circuit/{{model}}/{{term_set}}.tsv"
    group:
        group_cache_hits(get_circuit_entry)
    threads: request_cached_threads(get_circuit_entry, 8)
    resources:
        **request_model_resources(get_circuit_entry, minutes=20),
    params:
        entry=bind_entry(get_circuit_entry),


use rule measure_behaviour as find_previous_token_heads with:
    """Find the heads that pass the previous token to the circuit's heads."""
    input:
        track_entry(
            get_previous_tokens_entry,
            model=MODEL_RECORD,
            terms=[f"{TERMS}/symbolic.parquet"],
            circuit=f"{ANALYSES}/circuit_symbolic/circuit.parquet",
        ),
    output:
        **name_files(f"{ANALYSES}/previous_tokens", "previous.parquet"),
        provenance=f"{ANALYSES}/previous_tokens/provenance.json",
    log:
        f"{LOGS}/find_previous_token_heads/{{model}}.log",
    benchmark:
        f"{BENCHMARKS}/find_previous_token_heads/{{model}}.tsv"
    group:
        group_cache_hits(get_previous_tokens_entry)
    threads: request_cached_threads(get_previous_tokens_entry, 8)
    resources:
        **request_model_resources(get_previous_tokens_entry, minutes=2),
    params:
        entry=bind_entry(get_previous_tokens_entry),


use rule measure_behaviour as sweep_other_size with:
    """Sweep another size of the model, without looking for its circuit."""
    input:
        track_entry(
            get_size_entry,
            model=MODEL_RECORD,
            terms=[f"{TERMS}/symbolic.parquet"],
        ),
    output:
        **name_files(
            f"{ANALYSES}/size",
            "heads.parquet",
            "residual_middle.parquet",
            "residual_all.parquet",
            "suppressors.parquet",
            "lens.parquet",
            "example.parquet",
        ),
        provenance=f"{ANALYSES}/size/provenance.json",
    log:
        f"{LOGS}/sweep_other_size/{{model}}.log",
    benchmark:
        f"{BENCHMARKS}/sweep_other_size/{{model}}.tsv"
    group:
        group_cache_hits(get_size_entry)
    threads: request_cached_threads(get_size_entry, 8)
    resources:
        **request_model_resources(get_size_entry, minutes=20),
    params:
        entry=bind_entry(get_size_entry),


use rule measure_behaviour as outline_circuit with:
    """Find a circuit's heads without the maps, for other draws of letters and other models."""
    input:
        track_entry(
            get_outline_entry,
            model=MODEL_RECORD,
            terms=lambda entry: [entry.arguments["terms"].outputs["terms.parquet"]],
        ),
    output:
        **name_files(
            f"{ANALYSES}/outline_{{draw}}",
            "suppressors.parquet",
            "movers.parquet",
            "paths.parquet",
            "circuit.parquet",
        ),
        provenance=f"{ANALYSES}/outline_{{draw}}/provenance.json",
    log:
        f"{LOGS}/outline_circuit/{{model}}/{{draw}}.log",
    benchmark:
        f"{BENCHMARKS}/outline_circuit/{{model}}/{{draw}}.tsv"
    group:
        group_cache_hits(get_outline_entry)
    threads: request_cached_threads(get_outline_entry, 8)
    resources:
        **request_model_resources(get_outline_entry, minutes=20),
    params:
        entry=bind_entry(get_outline_entry),


use rule measure_behaviour as test_controls with:
    """Test whether each circuit tells valid from broken syllogisms."""
    input:
        track_entry(
            get_controls_entry,
            model=MODEL_RECORD,
            terms=[f"{TERMS}/held_out.parquet"],
            circuit=lambda entry: entry.arguments["found"].outputs["circuit.parquet"],
        ),
    output:
        **name_files(f"{ANALYSES}/controls", "controls.parquet"),
        provenance=f"{ANALYSES}/controls/provenance.json",
    log:
        f"{LOGS}/test_controls/{{model}}.log",
    benchmark:
        f"{BENCHMARKS}/test_controls/{{model}}.tsv"
    group:
        group_cache_hits(get_controls_entry)
    threads: request_cached_threads(get_controls_entry, 8)
    resources:
        **request_model_resources(get_controls_entry, minutes=10),
    params:
        entry=bind_entry(get_controls_entry),


use rule measure_behaviour as find_edges with:
    """Choose a circuit of edges on letters, and evaluate it on other letters, schemes and words."""
    input:
        track_entry(
            get_edges_entry,
            model=MODEL_RECORD,
            terms=[
                f"{TERMS}/symbolic.parquet",
                f"{TERMS}/held_out.parquet",
                f"{TERMS}/consistent.parquet",
                f"{TERMS}/inconsistent.parquet",
            ],
        ),
    output:
        **name_files(
            f"{ANALYSES}/edges",
            "edge_circuit.parquet",
            "edges.parquet",
            "edge_curve.parquet",
            "edge_nodes.parquet",
            "edge_transfer.parquet",
        ),
        provenance=f"{ANALYSES}/edges/provenance.json",
    log:
        f"{LOGS}/find_edges/{{model}}.log",
    benchmark:
        f"{BENCHMARKS}/find_edges/{{model}}.tsv"
    group:
        group_cache_hits(get_edges_entry)
    threads: request_cached_threads(get_edges_entry, 8)
    resources:
        **request_model_resources(get_edges_entry, minutes=20),
    params:
        entry=bind_entry(get_edges_entry),


use rule measure_behaviour as ablate_robustness with:
    """Test necessity and sufficiency on letters, digits and other quantifiers."""
    input:
        track_entry(
            get_robustness_entry,
            model=MODEL_RECORD,
            terms=[f"{TERMS}/held_out.parquet", f"{TERMS}/digits.parquet", f"{TERMS}/symbolic.parquet"],
            circuit=f"{ANALYSES}/circuit_symbolic/circuit.parquet",
        ),
    output:
        **name_files(f"{ANALYSES}/robustness", "curves.parquet"),
        provenance=f"{ANALYSES}/robustness/provenance.json",
    log:
        f"{LOGS}/ablate_robustness/{{model}}.log",
    benchmark:
        f"{BENCHMARKS}/ablate_robustness/{{model}}.tsv"
    group:
        group_cache_hits(get_robustness_entry)
    threads: request_cached_threads(get_robustness_entry, 8)
    resources:
        **request_model_resources(get_robustness_entry, minutes=10),
    params:
        entry=bind_entry(get_robustness_entry),


use rule measure_behaviour as ablate_words with:
    """Test necessity and sufficiency on words."""
    input:
        track_entry(
            get_words_entry,
            model=MODEL_RECORD,
            terms=[f"{TERMS}/consistent.parquet", f"{TERMS}/inconsistent.parquet"],
            circuit=f"{ANALYSES}/circuit_symbolic/circuit.parquet",
        ),
    output:
        **name_files(f"{ANALYSES}/words", "curves.parquet", "counterbalanced.parquet", "orders.parquet"),
        provenance=f"{ANALYSES}/words/provenance.json",
    log:
        f"{LOGS}/ablate_words/{{model}}.log",
    benchmark:
        f"{BENCHMARKS}/ablate_words/{{model}}.tsv"
    group:
        group_cache_hits(get_words_entry)
    threads: request_cached_threads(get_words_entry, 8)
    resources:
        **request_model_resources(get_words_entry, minutes=10),
    params:
        entry=bind_entry(get_words_entry),


use rule measure_behaviour as ablate_schemes with:
    """Test accuracy, necessity and sufficiency on every valid scheme."""
    input:
        track_entry(
            get_schemes_entry,
            model=MODEL_RECORD,
            terms=[f"{TERMS}/symbolic.parquet", f"{TERMS}/held_out.parquet"],
            circuit=f"{ANALYSES}/circuit_symbolic/circuit.parquet",
        ),
    output:
        **name_files(f"{ANALYSES}/schemes", "accuracy.parquet", "curves.parquet"),
        provenance=f"{ANALYSES}/schemes/provenance.json",
    log:
        f"{LOGS}/ablate_schemes/{{model}}.log",
    benchmark:
        f"{BENCHMARKS}/ablate_schemes/{{model}}.tsv"
    group:
        group_cache_hits(get_schemes_entry)
    threads: request_cached_threads(get_schemes_entry, 8)
    resources:
        **request_model_resources(get_schemes_entry, minutes=10),
    params:
        entry=bind_entry(get_schemes_entry),


rule syllogism_generics:
    """Optional: word sets from your GenericsKB-Best.tsv, labelled by a language model (Appendix B)."""
    input:
        track_entry(
            get_generics_entry,
            model=MODEL_RECORD.format(model=JUDGE),
            studied=MODEL_RECORD.format(model=STUDIED),
            files=list_user_files,
        ),
    output:
        **name_files(f"{RESULTS}/generics", "belief_consistent.csv", "belief_inconsistent.csv", "audit.csv"),
        provenance=f"{RESULTS}/generics/provenance.json",
    log:
        f"{LOGS}/syllogism_generics.log",
    benchmark:
        f"{BENCHMARKS}/syllogism_generics.tsv"
    group:
        group_cache_hits(get_generics_entry)
    conda:
        ENV
    threads: request_cached_threads(get_generics_entry, 8)
    resources:
        **request_model_resources(get_generics_entry, minutes=10),
    params:
        entry=bind_entry(get_generics_entry),
    script:
        "../scripts/classify_generics.py"
