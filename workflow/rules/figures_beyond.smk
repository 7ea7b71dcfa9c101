# The experiments that neither paper ran.


use rule ponens_fig2_tables as beyond_levels_tables with:
    input:
        track_inputs(
            "beyond_levels_tables",
            runs=list_run_files("levels", "provenance.json"),
            curves=list_run_files("levels", "curve.parquet"),
        ),
    output:
        **name_table_files("beyond_levels", "summary", "depth", "curves"),
    pathvars:
        name="beyond_levels_tables",
    params:
        target="beyond_levels",
        labels=list_run_labels("levels"),


use rule ponens_fig1 as beyond_levels with:
    """The depths that solve levels above 2 with step hints, and attempts from labels alone."""
    input:
        track_inputs(
            "beyond_levels", code=FIGURE_CODE / "beyond/levels.py", **rules.beyond_levels_tables.output
        ),
    output:
        **name_figure_files("beyond_levels"),
    pathvars:
        name="beyond_levels",


use rule ponens_fig2_tables as beyond_unseen_letter_tables with:
    input:
        track_inputs("beyond_unseen_letter_tables", runs=list_run_files("unseen_letter", "provenance.json")),
    output:
        **name_table_files("beyond_unseen_letter"),
    pathvars:
        name="beyond_unseen_letter_tables",
    params:
        target="beyond_unseen_letter",
        labels=list_run_labels("unseen_letter"),


use rule ponens_fig1 as beyond_unseen_letter with:
    """Accuracy on a letter never trained on, with and without resampled letter embeddings."""
    input:
        track_inputs(
            "beyond_unseen_letter",
            code=FIGURE_CODE / "beyond/unseen_letter.py",
            **rules.beyond_unseen_letter_tables.output,
        ),
    output:
        **name_figure_files("beyond_unseen_letter"),
    pathvars:
        name="beyond_unseen_letter",


use rule ponens_fig2_tables as beyond_recipe_tables with:
    input:
        track_inputs("beyond_recipe_tables", runs=list_run_files("recipe", "provenance.json")),
    output:
        **name_table_files("beyond_recipe", "summary"),
    pathvars:
        name="beyond_recipe_tables",
    params:
        target="beyond_recipe",
        labels=list_run_labels("recipe"),


use rule ponens_fig1 as beyond_recipe with:
    """What each part of the scaled recipe is worth, found by training without it."""
    input:
        track_inputs(
            "beyond_recipe", code=FIGURE_CODE / "beyond/recipe.py", **rules.beyond_recipe_tables.output
        ),
    output:
        **name_figure_files("beyond_recipe"),
    pathvars:
        name="beyond_recipe",


rule beyond_mechanism_tables:
    input:
        track_inputs(
            "beyond_mechanism_tables",
            runs=list_run_files("probes", "provenance.json"),
            weights=list_run_files("probes", "weights.safetensors"),
        ),
    output:
        **name_table_files("beyond_mechanism"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="beyond_mechanism_tables",
    priority: 10
    conda:
        ENV
    resources:
        **request_resources(mem_mb=800 + settings.beyond.probes.pairs // 4, minutes=60),
    params:
        target="beyond_mechanism",
        labels=list_run_labels("probes"),
        sample_size=settings.beyond.probes.pairs,
    script:
        "../scripts/probe_encoders.py"


use rule ponens_fig1 as beyond_mechanism with:
    """Activation patching by layer and token role, between problems of opposite labels."""
    input:
        track_inputs(
            "beyond_mechanism",
            code=FIGURE_CODE / "beyond/mechanism.py",
            **rules.beyond_mechanism_tables.output,
        ),
    output:
        **name_figure_files("beyond_mechanism"),
    pathvars:
        name="beyond_mechanism",


use rule beyond_mechanism_tables as beyond_shortcuts_tables with:
    input:
        track_inputs(
            "beyond_shortcuts_tables",
            runs=list_run_files("probes", "provenance.json"),
            weights=list_run_files("probes", "weights.safetensors"),
        ),
    output:
        **name_table_files("beyond_shortcuts"),
    pathvars:
        name="beyond_shortcuts_tables",
    resources:
        **request_resources(mem_mb=800 + settings.beyond.probes.problems // 4, minutes=60),
    params:
        target="beyond_shortcuts",
        labels=list_run_labels("probes"),
        sample_size=settings.beyond.probes.problems,


use rule ponens_fig1 as beyond_shortcuts with:
    """Solved models on chains that are cut elsewhere, so that their two ends disagree."""
    input:
        track_inputs(
            "beyond_shortcuts",
            code=FIGURE_CODE / "beyond/shortcuts.py",
            **rules.beyond_shortcuts_tables.output,
        ),
    output:
        **name_figure_files("beyond_shortcuts"),
    pathvars:
        name="beyond_shortcuts",


BEYOND_EXHIBITS = describe_targets(
    "beyond_levels", "beyond_unseen_letter", "beyond_recipe", "beyond_mechanism", "beyond_shortcuts"
)


rule beyond:
    """Every figure and table of `beyond`."""
    input:
        list_exhibit_files(BEYOND_EXHIBITS),
        [getattr(rules, exhibit["rule"]).output for exhibit in BEYOND_EXHIBITS],
