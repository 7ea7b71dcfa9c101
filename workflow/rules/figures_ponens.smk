# The first paper's figures and tables. `TARGET_tables` computes the numbers, and `TARGET` draws them.
# The path variable `name` gives a rule that inherits from another its own log and benchmark.


rule ponens_fig1_tables:
    input:
        track_inputs("ponens_fig1_tables"),
    output:
        **name_table_files("ponens_fig1", "arithmetic"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="ponens_fig1_tables",
    priority: 10
    localrule: True
    conda:
        ENV
    resources:
        **request_resources(mem_mb=500, minutes=10),
    params:
        target="ponens_fig1",
        level=PAPER_LEVEL,
        seed=ponens.problem_seed,
    script:
        "../scripts/describe_problems.py"


rule ponens_fig1:
    """A generated chain of rules, and the True and the False problem that are cut from it."""
    input:
        track_inputs("ponens_fig1", code=FIGURE_CODE / "ponens/fig1.py", **rules.ponens_fig1_tables.output),
    output:
        **name_figure_files("ponens_fig1"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="ponens_fig1",
    priority: 10
    localrule: True
    conda:
        ENV
    resources:
        **request_resources(mem_mb=500, minutes=10),
    params:
        caption=get_docstring,
        preset=settings.preset,
        style=settings.figures,
    script:
        "../scripts/draw_figure.py"


rule ponens_fig2_tables:
    input:
        track_inputs("ponens_fig2_tables", runs=list_run_files("one_layer", "provenance.json")),
    output:
        **name_table_files("ponens_fig2", "summary", "findings"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="ponens_fig2_tables",
    priority: 10
    conda:
        ENV
    resources:
        **request_resources(mem_mb=600, minutes=10),
    params:
        target="ponens_fig2",
        labels=list_run_labels("one_layer"),
    script:
        "../scripts/summarize_runs.py"


use rule ponens_fig1 as ponens_fig2 with:
    """The best validation accuracy of one-layer models, against their number of attention heads."""
    input:
        track_inputs(
            "ponens_fig2",
            code=FIGURE_CODE / "ponens/fig2.py",
            shipped=list_shipped_files(),
            **rules.ponens_fig2_tables.output,
        ),
    output:
        **name_figure_files("ponens_fig2"),
    pathvars:
        name="ponens_fig2",


use rule ponens_fig2_tables as ponens_fig3_tables with:
    input:
        track_inputs("ponens_fig3_tables", runs=list_run_files("grid", "provenance.json")),
    output:
        **name_table_files("ponens_fig3", "summary", "findings"),
    pathvars:
        name="ponens_fig3_tables",
    params:
        target="ponens_fig3",
        labels=list_run_labels("grid"),


use rule ponens_fig1 as ponens_fig3 with:
    """How long each depth and number of heads takes to solve level 2, and how many runs do."""
    input:
        track_inputs(
            "ponens_fig3",
            code=FIGURE_CODE / "ponens/fig3.py",
            shipped=list_shipped_files(),
            **rules.ponens_fig3_tables.output,
        ),
    output:
        **name_figure_files("ponens_fig3"),
    pathvars:
        name="ponens_fig3",


rule ponens_fig4_tables:
    input:
        track_inputs(
            "ponens_fig4_tables",
            runs=list_run_files("attention", "provenance.json"),
            weights=list_run_files("attention", "weights.safetensors"),
            test=f"{DATA}/ponens_level{PAPER_LEVEL}/test.parquet",
        ),
    output:
        **name_table_files("ponens_fig4", "example", "roles", "anchor", "seeds"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="ponens_fig4_tables",
    priority: 10
    conda:
        ENV
    resources:
        **request_resources(mem_mb=3000 if ponens.recipe in PUBLISHED_RECIPES else 1000, minutes=60),
    params:
        labels=list_run_labels("attention"),
    script:
        "../scripts/analyse_attention.py"


use rule ponens_fig1 as ponens_fig4 with:
    """Attention maps with each token's role, and Section 7's cases counted over the test set."""
    input:
        track_inputs("ponens_fig4", code=FIGURE_CODE / "ponens/fig4.py", **rules.ponens_fig4_tables.output),
    output:
        **name_figure_files("ponens_fig4"),
    pathvars:
        name="ponens_fig4",


rule ponens_fig5_tables:
    input:
        track_inputs("ponens_fig5_tables", train=f"{DATA}/ponens_level{PAPER_LEVEL}/train.parquet"),
    output:
        **name_table_files("ponens_fig5"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="ponens_fig5_tables",
    priority: 10
    conda:
        ENV
    resources:
        **request_resources(mem_mb=800, minutes=15),
    params:
        target="ponens_fig5",
    script:
        "../scripts/describe_problems.py"


use rule ponens_fig1 as ponens_fig5 with:
    """How often each letter stands at each position of a training problem."""
    input:
        track_inputs("ponens_fig5", code=FIGURE_CODE / "ponens/fig5.py", **rules.ponens_fig5_tables.output),
    output:
        **name_figure_files("ponens_fig5"),
    pathvars:
        name="ponens_fig5",


use rule ponens_fig5_tables as ponens_fig6_tables with:
    input:
        track_inputs("ponens_fig6_tables", train=f"{DATA}/ponens_level{PAPER_LEVEL}/train.parquet"),
    output:
        **name_table_files("ponens_fig6"),
    pathvars:
        name="ponens_fig6_tables",
    params:
        target="ponens_fig6",


use rule ponens_fig1 as ponens_fig6 with:
    """Correlations between the letters that a training problem holds, and its label."""
    input:
        track_inputs("ponens_fig6", code=FIGURE_CODE / "ponens/fig6.py", **rules.ponens_fig6_tables.output),
    output:
        **name_figure_files("ponens_fig6"),
    pathvars:
        name="ponens_fig6",


rule ponens_fig7_tables:
    input:
        track_inputs(
            "ponens_fig7_tables",
            runs=list_run_files("convergence", "provenance.json"),
            curves=list_run_files("convergence", "curve.parquet"),
        ),
    output:
        **name_table_files("ponens_fig7", "curve", "findings"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="ponens_fig7_tables",
    priority: 10
    conda:
        ENV
    resources:
        **request_resources(mem_mb=600, minutes=10),
    params:
        labels=list_run_labels("convergence"),
        pattern="grokking",
    script:
        "../scripts/select_curve.py"


use rule ponens_fig1 as ponens_fig7 with:
    """Grokking: validation accuracy stays at chance, and then rises suddenly."""
    input:
        track_inputs(
            "ponens_fig7", code=FIGURE_CODE / "ponens/convergence.py", **rules.ponens_fig7_tables.output
        ),
    output:
        **name_figure_files("ponens_fig7"),
    pathvars:
        name="ponens_fig7",


use rule ponens_fig7_tables as ponens_fig8_tables with:
    input:
        track_inputs(
            "ponens_fig8_tables",
            runs=list_run_files("convergence", "provenance.json"),
            curves=list_run_files("convergence", "curve.parquet"),
        ),
    output:
        **name_table_files("ponens_fig8", "curve", "findings"),
    pathvars:
        name="ponens_fig8_tables",
    params:
        labels=list_run_labels("convergence"),
        pattern="aligned",


use rule ponens_fig1 as ponens_fig8 with:
    """A run whose training and validation accuracy rise together."""
    input:
        track_inputs(
            "ponens_fig8", code=FIGURE_CODE / "ponens/convergence.py", **rules.ponens_fig8_tables.output
        ),
    output:
        **name_figure_files("ponens_fig8"),
    pathvars:
        name="ponens_fig8",


use rule ponens_fig7_tables as ponens_fig9_tables with:
    input:
        track_inputs(
            "ponens_fig9_tables",
            runs=list_run_files("convergence", "provenance.json"),
            curves=list_run_files("convergence", "curve.parquet"),
        ),
    output:
        **name_table_files("ponens_fig9", "curve", "findings"),
    pathvars:
        name="ponens_fig9_tables",
    params:
        labels=list_run_labels("convergence"),
        pattern="single bump",


use rule ponens_fig1 as ponens_fig9 with:
    """A run that converges in a single bump."""
    input:
        track_inputs(
            "ponens_fig9", code=FIGURE_CODE / "ponens/convergence.py", **rules.ponens_fig9_tables.output
        ),
    output:
        **name_figure_files("ponens_fig9"),
    pathvars:
        name="ponens_fig9",


use rule ponens_fig7_tables as ponens_fig10_tables with:
    input:
        track_inputs(
            "ponens_fig10_tables",
            runs=list_run_files("convergence", "provenance.json"),
            curves=list_run_files("convergence", "curve.parquet"),
        ),
    output:
        **name_table_files("ponens_fig10", "curve", "findings"),
    pathvars:
        name="ponens_fig10_tables",
    params:
        labels=list_run_labels("convergence"),
        pattern="multiple bumps",


use rule ponens_fig1 as ponens_fig10 with:
    """A run that converges in several bumps, with pauses between them."""
    input:
        track_inputs(
            "ponens_fig10", code=FIGURE_CODE / "ponens/convergence.py", **rules.ponens_fig10_tables.output
        ),
    output:
        **name_figure_files("ponens_fig10"),
    pathvars:
        name="ponens_fig10",


use rule ponens_fig7_tables as ponens_fig11_tables with:
    input:
        track_inputs(
            "ponens_fig11_tables",
            runs=list_run_files("convergence", "provenance.json"),
            curves=list_run_files("convergence", "curve.parquet"),
        ),
    output:
        **name_table_files("ponens_fig11", "curve", "findings"),
    pathvars:
        name="ponens_fig11_tables",
    params:
        labels=list_run_labels("convergence"),
        pattern="gradual",


use rule ponens_fig1 as ponens_fig11 with:
    """A run that learns gradually."""
    input:
        track_inputs(
            "ponens_fig11", code=FIGURE_CODE / "ponens/convergence.py", **rules.ponens_fig11_tables.output
        ),
    output:
        **name_figure_files("ponens_fig11"),
    pathvars:
        name="ponens_fig11",


use rule ponens_fig2_tables as ponens_table1_tables with:
    input:
        track_inputs(
            "ponens_table1_tables",
            runs=list_run_files("ablation", "provenance.json"),
            ablations=list_run_files("ablation", "ablation.parquet"),
        ),
    output:
        **name_table_files("ponens_table1", "grid", "findings"),
    pathvars:
        name="ponens_table1_tables",
    params:
        target="ponens_table1",
        labels=list_run_labels("ablation"),


use rule ponens_fig1 as ponens_table1 with:
    """Test accuracy with each component removed, beside the paper's Table 1 and over all solved models."""
    input:
        track_inputs(
            "ponens_table1",
            code=FIGURE_CODE / "ponens/table1.py",
            shipped=list_shipped_files(),
            **rules.ponens_table1_tables.output,
        ),
    output:
        **name_figure_files("ponens_table1"),
    pathvars:
        name="ponens_table1",


use rule ponens_fig2_tables as ponens_ood_tables with:
    input:
        track_inputs("ponens_ood_tables", runs=list_run_files("unseen", "provenance.json")),
    output:
        **name_table_files("ponens_ood", "sizes"),
    pathvars:
        name="ponens_ood_tables",
    params:
        target="ponens_ood",
        labels=list_run_labels("unseen"),


use rule ponens_fig1 as ponens_ood with:
    """Accuracy on problems that hold a letter never seen in training."""
    input:
        track_inputs(
            "ponens_ood",
            code=FIGURE_CODE / "ponens/ood.py",
            shipped=list_shipped_files(),
            **rules.ponens_ood_tables.output,
        ),
    output:
        **name_figure_files("ponens_ood"),
    pathvars:
        name="ponens_ood",


use rule ponens_fig2_tables as ponens_level3_tables with:
    input:
        track_inputs(
            "ponens_level3_tables",
            runs=list_run_files("level3", "provenance.json"),
            curves=list_run_files("level3", "curve.parquet"),
        ),
    output:
        **name_table_files("ponens_level3", "curves"),
    pathvars:
        name="ponens_level3_tables",
    params:
        target="ponens_level3",
        labels=list_run_labels("level3"),


use rule ponens_fig1 as ponens_level3 with:
    """Training and validation curves on level-3 problems, beside level-2 controls."""
    input:
        track_inputs(
            "ponens_level3", code=FIGURE_CODE / "ponens/level3.py", **rules.ponens_level3_tables.output
        ),
    output:
        **name_figure_files("ponens_level3"),
    pathvars:
        name="ponens_level3",


use rule ponens_fig2_tables as ponens_pruning_tables with:
    input:
        track_inputs(
            "ponens_pruning_tables",
            runs=list_run_files("pruning", "provenance.json"),
            curves=list_run_files("pruning", "curve.parquet"),
        ),
    output:
        **name_table_files("ponens_pruning", "smallest", "curves", "regression"),
    pathvars:
        name="ponens_pruning_tables",
    params:
        target="ponens_pruning",
        labels=list_run_labels("pruning"),


use rule ponens_fig1 as ponens_pruning with:
    """Accuracy as weights are pruned at random, the smallest working networks, and Equation 5."""
    input:
        track_inputs(
            "ponens_pruning", code=FIGURE_CODE / "ponens/pruning.py", **rules.ponens_pruning_tables.output
        ),
    output:
        **name_figure_files("ponens_pruning"),
    pathvars:
        name="ponens_pruning",


rule ponens_construction_tables:
    input:
        track_inputs("ponens_construction_tables", test=f"{DATA}/ponens_level{PAPER_LEVEL}/test.parquet"),
    output:
        **name_table_files("ponens_construction", "counts"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="ponens_construction_tables",
    priority: 10
    conda:
        ENV
    resources:
        **request_resources(mem_mb=800, minutes=15),
    script:
        "../scripts/evaluate_construction.py"


use rule ponens_fig1 as ponens_construction with:
    """Appendix E's network with set weights, its test accuracy, and the paper's brute-force counts."""
    input:
        track_inputs(
            "ponens_construction",
            code=FIGURE_CODE / "ponens/construction.py",
            **rules.ponens_construction_tables.output,
        ),
    output:
        **name_figure_files("ponens_construction"),
    pathvars:
        name="ponens_construction",


rule ponens_model_tables:
    input:
        track_inputs(
            "ponens_model_tables",
            runs=list_run_files("model", "provenance.json"),
            curves=list_run_files("model", "curve.parquet"),
        ),
    output:
        **name_table_files("ponens_model", "curve"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="ponens_model_tables",
    priority: 10
    localrule: True
    conda:
        ENV
    resources:
        **request_resources(mem_mb=500, minutes=10),
    params:
        target="ponens_model",
        labels=list_run_labels("model"),
    script:
        "../scripts/summarize_runs.py"


use rule ponens_fig1 as ponens_model with:
    """The learning curve of the one encoder that `ponens.model` describes."""
    input:
        track_inputs(
            "ponens_model",
            code=FIGURE_CODE / "ponens/model.py",
            shipped=list_shipped_files(),
            **rules.ponens_model_tables.output,
        ),
    output:
        **name_figure_files("ponens_model"),
    pathvars:
        name="ponens_model",


PONENS_EXHIBITS = describe_targets(
    "ponens_fig1",
    "ponens_fig2",
    "ponens_fig3",
    "ponens_fig4",
    "ponens_fig5",
    "ponens_fig6",
    "ponens_fig7",
    "ponens_fig8",
    "ponens_fig9",
    "ponens_fig10",
    "ponens_fig11",
    "ponens_table1",
    "ponens_ood",
    "ponens_level3",
    "ponens_pruning",
    "ponens_construction",
    "ponens_model",
)


rule ponens:
    """Every figure and table of `ponens`."""
    input:
        list_exhibit_files(PONENS_EXHIBITS),
        [getattr(rules, exhibit["rule"]).output for exhibit in PONENS_EXHIBITS],
