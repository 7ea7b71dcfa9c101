rule fetch_model:
    """Download a language model once, on this machine, so that compute nodes need no network."""
    input:
        track_model,
    output:
        MODEL_RECORD,
    log:
        "data/generated/models/{model}.log",
    benchmark:
        f"{BENCHMARKS}/fetch_model/{{model}}.tsv"
    localrule: True
    conda:
        ENV
    resources:
        **request_resources(mem_mb=500, minutes=60),
    params:
        model=lambda wildcards: get_model(wildcards.model),
    script:
        "../scripts/fetch_model.py"
