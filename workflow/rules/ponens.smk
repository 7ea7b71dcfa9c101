# The first paper's data, training runs and ablations. All are cached.
PROBLEMS_MEMORY_MB = 400 + sum(dict(ponens.problems).values()) // 4000


rule generate_problems:
    """Generate one level's three splits, or read the user's own."""
    input:
        track_entry(
            get_problems_entry,
            own=list_user_files,
        ),
    output:
        **name_files(f"{DATA}/ponens_level{{level}}", "train.parquet", "validation.parquet", "test.parquet"),
        provenance=f"{DATA}/ponens_level{{level}}/provenance.json",
    log:
        f"{LOGS}/generate_problems/ponens_level{{level}}.log",
    benchmark:
        f"{BENCHMARKS}/generate_problems/ponens_level{{level}}.tsv"
    group:
        group_cache_hits(get_problems_entry)
    conda:
        ENV
    resources:
        **request_cached_resources(get_problems_entry, mem_mb=PROBLEMS_MEMORY_MB, minutes=15),
    params:
        entry=bind_entry(get_problems_entry),
    script:
        "../scripts/generate_problems.py"


rule hold_out_letter:
    """Remove one letter from a level's training problems."""
    input:
        track_entry(
            get_unseen_entry,
            **name_files(
                f"{DATA}/ponens_level{{level}}", "train.parquet", "validation.parquet", "test.parquet"
            ),
        ),
    output:
        **name_files(
            f"{DATA}/ponens_level{{level}}_unseen",
            "train.parquet",
            "validation.parquet",
            "test.parquet",
            "familiar.parquet",
        ),
        provenance=f"{DATA}/ponens_level{{level}}_unseen/provenance.json",
    log:
        f"{LOGS}/hold_out_letter/ponens_level{{level}}.log",
    benchmark:
        f"{BENCHMARKS}/hold_out_letter/ponens_level{{level}}.tsv"
    group:
        group_cache_hits(get_unseen_entry)
    conda:
        ENV
    resources:
        **request_cached_resources(get_unseen_entry, mem_mb=PROBLEMS_MEMORY_MB, minutes=15),
    params:
        entry=bind_entry(get_unseen_entry),
    script:
        "../scripts/hold_out_letter.py"


rule train_encoder:
    """Train one encoder. A pruning run starts from the weights of another."""
    input:
        track_entry(
            get_training_entry,
            splits=list_split_files,  # The outputs of generate_problems or hold_out_letter, in {DATA}/{dataset}/.
            parent=list_parent_files,
        ),
    output:
        weights=f"{RUN}/weights.safetensors",
        curve=f"{RUN}/curve.parquet",
        provenance=f"{RUN}/provenance.json",
    log:
        f"{LOGS}/train_encoder/{RUN_NAME}.log",
    benchmark:
        f"{BENCHMARKS}/train_encoder/{RUN_NAME}.tsv"
    group:
        group_cache_hits(get_training_entry)
    conda:
        ENV
    threads: request_cached_threads(get_training_entry, lambda entry: estimate_cost(entry).threads)
    resources:
        **request_cached_resources(
            get_training_entry,
            mem_mb=lambda entry: estimate_cost(entry).memory_mb,
            minutes=lambda entry: estimate_cost(entry).minutes,
            gpu=lambda entry: estimate_cost(entry).needs_gpu,
        ),
    params:
        entry=bind_entry(get_training_entry),
        checkpoint_seconds=ponens.checkpoint_seconds,
    script:
        "../scripts/train_encoder.py"


rule ablate_encoder:
    """Measure an encoder's test accuracy with each component removed."""
    input:
        track_entry(
            get_ablation_entry,
            weights=f"{RUN}/weights.safetensors",
            run=f"{RUN}/provenance.json",
            test=lambda entry: entry.arguments["problems"].outputs["test.parquet"],
        ),
    output:
        ablation=f"{RUN}/ablation.parquet",
        provenance=f"{RUN}/ablation_provenance.json",
    log:
        f"{LOGS}/ablate_encoder/{RUN_NAME}.log",
    benchmark:
        f"{BENCHMARKS}/ablate_encoder/{RUN_NAME}.tsv"
    group:
        group_cache_hits(get_ablation_entry)
    conda:
        ENV
    threads: request_cached_threads(get_ablation_entry, lambda entry: estimate_cost(entry).threads)
    resources:
        **request_cached_resources(
            get_ablation_entry,
            mem_mb=lambda entry: 3000 if estimate_cost(entry).needs_gpu else 800,
            minutes=30,
            gpu=lambda entry: estimate_cost(entry).needs_gpu,
        ),
    params:
        entry=bind_entry(get_ablation_entry),
    script:
        "../scripts/ablate_encoder.py"


rule train_together:
    """Optional: train all small encoders in one GPU job, several seeds at a time. Later runs reuse them."""
    input:
        lambda wildcards: sorted({path for entry in list_small_runs() for path in list_split_files(entry)}),
    log:
        f"{LOGS}/train_together.log",
    conda:
        ENV
    resources:
        **request_resources(mem_mb=8000, minutes=240, gpu=True),
    params:
        entries=lambda wildcards: list_small_runs(),
        checkpoint_seconds=ponens.checkpoint_seconds,
    script:
        "../scripts/train_together.py"
