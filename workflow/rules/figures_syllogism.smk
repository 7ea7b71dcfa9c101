# The second paper's figures and tables, and our own tests of it. Inputs are named after the panels that they fill.
WORD_CIRCUIT = f"circuit_{syllogism.word_set}"
MAP_PANELS = ["residual_middle", "lens", "residual_all", "suppressors"]
CIRCUIT_PANELS = ["residual_middle", "lens", "residual_all", "attention", "suppressors"]


rule syllogism_fig1_tables:
    input:
        track_inputs(
            "syllogism_fig1_tables",
            main=list_analysis_files("circuit_symbolic", "circuit"),
            attention=list_analysis_files("circuit_symbolic", "attention"),
            senders=list_analysis_files("circuit_symbolic", "paths"),
            previous=list_analysis_files("previous_tokens", "previous"),
        ),
    output:
        **name_table_files("syllogism_fig1", "attention", "senders", "previous"),
    log:
        f"{LOGS}/<name>.log",
    benchmark:
        f"{BENCHMARKS}/<name>.tsv"
    pathvars:
        name="syllogism_fig1_tables",
    priority: 10
    localrule: True
    conda:
        ENV
    resources:
        **request_resources(mem_mb=500, minutes=10),
    params:
        target="syllogism_fig1",
    script:
        "../scripts/summarize_syllogisms.py"


use rule ponens_fig1 as syllogism_fig1 with:
    """The circuit found in this run, drawn over token positions."""
    input:
        track_inputs(
            "syllogism_fig1", code=FIGURE_CODE / "syllogism/fig1.py", **rules.syllogism_fig1_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig1"),
    pathvars:
        name="syllogism_fig1",


use rule syllogism_fig1_tables as syllogism_fig2_tables with:
    input:
        track_inputs(
            "syllogism_fig2_tables",
            main=list_analysis_files("circuit_symbolic", "example"),
            lens=list_analysis_files("circuit_symbolic", "lens"),
        ),
    output:
        **name_table_files("syllogism_fig2", "lens"),
    pathvars:
        name="syllogism_fig2_tables",
    params:
        target="syllogism_fig2",


use rule ponens_fig1 as syllogism_fig2 with:
    """Activation patching and the OV lens, on one real prompt with its real numbers."""
    input:
        track_inputs(
            "syllogism_fig2", code=FIGURE_CODE / "syllogism/fig2.py", **rules.syllogism_fig2_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig2"),
    pathvars:
        name="syllogism_fig2",


use rule syllogism_fig1_tables as syllogism_fig3_tables with:
    input:
        track_inputs(
            "syllogism_fig3_tables",
            main=list_analysis_files("behaviour", "behaviour", dict.fromkeys([*SIZES, STUDIED])),
        ),
    output:
        **name_table_files("syllogism_fig3", "findings"),
    pathvars:
        name="syllogism_fig3_tables",
    params:
        target="syllogism_fig3",


use rule ponens_fig1 as syllogism_fig3 with:
    """Accuracy by model size, on letters and on both word sets."""
    input:
        track_inputs(
            "syllogism_fig3", code=FIGURE_CODE / "syllogism/fig3.py", **rules.syllogism_fig3_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig3"),
    pathvars:
        name="syllogism_fig3",


use rule syllogism_fig1_tables as syllogism_fig4_tables with:
    input:
        track_inputs(
            "syllogism_fig4_tables",
            main=list_analysis_files("circuit_symbolic", "heads"),
            **{table: list_analysis_files("circuit_symbolic", table) for table in CIRCUIT_PANELS},
        ),
    output:
        **name_table_files(
            "syllogism_fig4",
            "residual_middle",
            "lens",
            "residual_all",
            "attention",
            "suppressors",
            "findings",
        ),
    pathvars:
        name="syllogism_fig4_tables",
    params:
        target="syllogism_fig4",


use rule ponens_fig1 as syllogism_fig4 with:
    """Head and residual sweeps, the suppression head's OV lens and the circuit's attention, on letters."""
    input:
        track_inputs(
            "syllogism_fig4", code=FIGURE_CODE / "syllogism/fig4.py", **rules.syllogism_fig4_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig4"),
    pathvars:
        name="syllogism_fig4",


use rule syllogism_fig1_tables as syllogism_fig5_tables with:
    input:
        track_inputs("syllogism_fig5_tables", main=list_analysis_files("robustness", "curves")),
    output:
        **name_table_files("syllogism_fig5"),
    pathvars:
        name="syllogism_fig5_tables",
    params:
        target="syllogism_fig5",


use rule ponens_fig1 as syllogism_fig5 with:
    """Necessity and sufficiency beside random circuits, and with digits and other quantifiers."""
    input:
        track_inputs(
            "syllogism_fig5", code=FIGURE_CODE / "syllogism/fig5.py", **rules.syllogism_fig5_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig5"),
    pathvars:
        name="syllogism_fig5",


use rule syllogism_fig1_tables as syllogism_fig6_tables with:
    input:
        track_inputs("syllogism_fig6_tables", main=list_analysis_files("words", "curves")),
    output:
        **name_table_files("syllogism_fig6"),
    pathvars:
        name="syllogism_fig6_tables",
    params:
        target="syllogism_fig6",


use rule ponens_fig1 as syllogism_fig6 with:
    """Necessity and sufficiency on belief-consistent and belief-inconsistent words."""
    input:
        track_inputs(
            "syllogism_fig6", code=FIGURE_CODE / "syllogism/fig6.py", **rules.syllogism_fig6_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig6"),
    pathvars:
        name="syllogism_fig6",


use rule syllogism_fig1_tables as syllogism_fig7_tables with:
    input:
        track_inputs(
            "syllogism_fig7_tables",
            main=[
                *list_analysis_files("circuit_symbolic", "paths"),
                *list_analysis_files(WORD_CIRCUIT, "paths"),
            ],
        ),
    output:
        **name_table_files("syllogism_fig7"),
    pathvars:
        name="syllogism_fig7_tables",
    params:
        target="syllogism_fig7",


use rule ponens_fig1 as syllogism_fig7 with:
    """Path patching into the suppression head, on letters and on words."""
    input:
        track_inputs(
            "syllogism_fig7", code=FIGURE_CODE / "syllogism/fig7.py", **rules.syllogism_fig7_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig7"),
    pathvars:
        name="syllogism_fig7",


use rule syllogism_fig1_tables as syllogism_fig8_tables with:
    input:
        track_inputs(
            "syllogism_fig8_tables",
            main=[
                *list_analysis_files("circuit_symbolic", "movers"),
                *list_analysis_files(WORD_CIRCUIT, "movers"),
            ],
        ),
    output:
        **name_table_files("syllogism_fig8"),
    pathvars:
        name="syllogism_fig8_tables",
    params:
        target="syllogism_fig8",


use rule ponens_fig1 as syllogism_fig8 with:
    """Mover heads by value-patching score and positional patching difference, on letters and on words."""
    input:
        track_inputs(
            "syllogism_fig8", code=FIGURE_CODE / "syllogism/fig8.py", **rules.syllogism_fig8_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig8"),
    pathvars:
        name="syllogism_fig8",


use rule syllogism_fig1_tables as syllogism_fig9_tables with:
    input:
        track_inputs(
            "syllogism_fig9_tables",
            main=list_analysis_files(WORD_CIRCUIT, "heads"),
            **{table: list_analysis_files(WORD_CIRCUIT, table) for table in CIRCUIT_PANELS},
        ),
    output:
        **name_table_files(
            "syllogism_fig9", "residual_middle", "lens", "residual_all", "attention", "suppressors"
        ),
    pathvars:
        name="syllogism_fig9_tables",
    params:
        target="syllogism_fig9",


use rule ponens_fig1 as syllogism_fig9 with:
    """The eight panels of Figure 4, on words."""
    input:
        track_inputs(
            "syllogism_fig9", code=FIGURE_CODE / "syllogism/fig4.py", **rules.syllogism_fig9_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig9"),
    pathvars:
        name="syllogism_fig9",


use rule syllogism_fig1_tables as syllogism_fig10_tables with:
    input:
        track_inputs("syllogism_fig10_tables", main=list_analysis_files("schemes", "curves")),
    output:
        **name_table_files("syllogism_fig10"),
    pathvars:
        name="syllogism_fig10_tables",
    params:
        target="syllogism_fig10",


use rule ponens_fig1 as syllogism_fig10 with:
    """Necessity and sufficiency, as heads are taken away or restored, on every valid scheme."""
    input:
        track_inputs(
            "syllogism_fig10", code=FIGURE_CODE / "syllogism/fig10.py", **rules.syllogism_fig10_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig10"),
    pathvars:
        name="syllogism_fig10",


use rule syllogism_fig1_tables as syllogism_fig11_tables with:
    input:
        track_inputs(
            "syllogism_fig11_tables",
            main=list_analysis_files("size", "heads", OTHER_SIZES),
            **{table: list_analysis_files("size", table, OTHER_SIZES) for table in MAP_PANELS},
        ),
    output:
        **name_table_files(
            "syllogism_fig11", "residual_middle", "lens", "residual_all", "suppressors", "findings"
        ),
    pathvars:
        name="syllogism_fig11_tables",
    params:
        target="syllogism_fig11",


use rule ponens_fig1 as syllogism_fig11 with:
    """The sweeps and OV lens on the other model sizes, each with its own suppression head."""
    input:
        track_inputs(
            "syllogism_fig11", code=FIGURE_CODE / "syllogism/fig11.py", **rules.syllogism_fig11_tables.output
        ),
    output:
        **name_figure_files("syllogism_fig11"),
    pathvars:
        name="syllogism_fig11",


use rule syllogism_fig1_tables as syllogism_subject_tables with:
    input:
        track_inputs("syllogism_subject_tables", main=list_analysis_files("behaviour", "behaviour")),
    output:
        **name_table_files("syllogism_subject"),
    pathvars:
        name="syllogism_subject_tables",
    params:
        target="syllogism_subject",


use rule ponens_fig1 as syllogism_subject with:
    """How far the logit difference drops when the subject is replaced, letters against words."""
    input:
        track_inputs(
            "syllogism_subject",
            code=FIGURE_CODE / "syllogism/subject.py",
            **rules.syllogism_subject_tables.output,
        ),
    output:
        **name_figure_files("syllogism_subject"),
    pathvars:
        name="syllogism_subject",


use rule syllogism_fig1_tables as syllogism_table1_tables with:
    input:
        track_inputs(
            "syllogism_table1_tables",
            main=expand(f"{TERMS}/{{term_set}}.parquet", model=STUDIED, term_set=TERM_SETS),
        ),
    output:
        **name_table_files("syllogism_table1"),
    pathvars:
        name="syllogism_table1_tables",
    params:
        target="syllogism_table1",


rule syllogism_table1:
    """One example of AAA-1 from each set."""
    input:
        rules.syllogism_table1_tables.output,


use rule syllogism_fig1_tables as syllogism_table2_tables with:
    input:
        track_inputs(
            "syllogism_table2_tables",
            accuracy=list_analysis_files("schemes", "accuracy"),
            curves=list_analysis_files("schemes", "curves"),
        ),
    output:
        **name_table_files("syllogism_table2", "found", "cells"),
    pathvars:
        name="syllogism_table2_tables",
    params:
        target="syllogism_table2",


rule syllogism_table2:
    """Accuracy, necessity and sufficiency for every valid scheme."""
    input:
        rules.syllogism_table2_tables.output,


use rule syllogism_fig1_tables as syllogism_table3_tables with:
    input:
        track_inputs("syllogism_table3_tables"),
    output:
        **name_table_files("syllogism_table3"),
    pathvars:
        name="syllogism_table3_tables",
    params:
        target="syllogism_table3",


rule syllogism_table3:
    """The 15 unconditionally valid schemes."""
    input:
        rules.syllogism_table3_tables.output,


use rule syllogism_fig1_tables as syllogism_table4_tables with:
    input:
        track_inputs(
            "syllogism_table4_tables",
            main=expand(f"{TERMS}/{{term_set}}.parquet", model=STUDIED, term_set=TERM_SETS),
        ),
    output:
        **name_table_files("syllogism_table4"),
    pathvars:
        name="syllogism_table4_tables",
    params:
        target="syllogism_table4",


rule syllogism_table4:
    """Size, length and distinct terms of each set."""
    input:
        rules.syllogism_table4_tables.output,


use rule syllogism_fig1_tables as syllogism_controls_tables with:
    input:
        track_inputs("syllogism_controls_tables", main=list_analysis_files("controls", "controls")),
    output:
        **name_table_files("syllogism_controls"),
    pathvars:
        name="syllogism_controls_tables",
    params:
        target="syllogism_controls",


use rule ponens_fig1 as syllogism_controls with:
    """The paper's tests of its circuit, beside tests that ask whether it tells valid from broken syllogisms."""
    input:
        track_inputs(
            "syllogism_controls",
            code=FIGURE_CODE / "syllogism/controls.py",
            **rules.syllogism_controls_tables.output,
        ),
    output:
        **name_figure_files("syllogism_controls"),
    pathvars:
        name="syllogism_controls",


use rule syllogism_fig1_tables as syllogism_edges_tables with:
    input:
        track_inputs(
            "syllogism_edges_tables",
            main=list_analysis_files("edges", "edge_circuit"),
            edges=list_analysis_files("edges", "edges"),
            curve=list_analysis_files("edges", "edge_curve"),
            nodes=list_analysis_files("edges", "edge_nodes"),
            transfer=list_analysis_files("edges", "edge_transfer"),
        ),
    output:
        **name_table_files("syllogism_edges", "edges", "curve", "nodes", "transfer"),
    pathvars:
        name="syllogism_edges_tables",
    params:
        target="syllogism_edges",


use rule ponens_fig1 as syllogism_edges with:
    """A small circuit of edges that restores the gap between valid and broken syllogisms."""
    input:
        track_inputs(
            "syllogism_edges", code=FIGURE_CODE / "syllogism/edges.py", **rules.syllogism_edges_tables.output
        ),
    output:
        **name_figure_files("syllogism_edges"),
    pathvars:
        name="syllogism_edges",


use rule syllogism_fig1_tables as syllogism_stability_tables with:
    input:
        track_inputs(
            "syllogism_stability_tables",
            suppressors=list_circuit_files("suppressors", draws=range(syllogism.stability.seeds)),
            paths=list_circuit_files("paths", draws=range(syllogism.stability.seeds)),
            movers=list_circuit_files("movers", draws=range(syllogism.stability.seeds)),
        ),
    output:
        **name_table_files("syllogism_stability", "circuits", "senders"),
    pathvars:
        name="syllogism_stability_tables",
    params:
        target="syllogism_stability",
        thresholds=syllogism.stability,


use rule ponens_fig1 as syllogism_stability with:
    """How often each head is chosen, over draws of letters and over thresholds."""
    input:
        track_inputs(
            "syllogism_stability",
            code=FIGURE_CODE / "syllogism/stability.py",
            **rules.syllogism_stability_tables.output,
        ),
    output:
        **name_figure_files("syllogism_stability"),
    pathvars:
        name="syllogism_stability",


use rule syllogism_fig1_tables as syllogism_models_tables with:
    input:
        track_inputs(
            "syllogism_models_tables",
            main=list_analysis_files("behaviour", "behaviour", COMPARED_MODELS),
            suppressors=list_circuit_files("suppressors", COMPARED_MODELS),
            controls=list_analysis_files("controls", "controls", COMPARED_MODELS),
        ),
    output:
        **name_table_files("syllogism_models", "suppressors", "controls"),
    pathvars:
        name="syllogism_models_tables",
    params:
        target="syllogism_models",


use rule ponens_fig1 as syllogism_models with:
    """Each model's accuracy, its suppression head against a null, and the controls of its own circuit."""
    input:
        track_inputs(
            "syllogism_models",
            code=FIGURE_CODE / "syllogism/models.py",
            **rules.syllogism_models_tables.output,
        ),
    output:
        **name_figure_files("syllogism_models"),
    pathvars:
        name="syllogism_models",


use rule syllogism_fig1_tables as syllogism_words_tables with:
    input:
        track_inputs(
            "syllogism_words_tables",
            main=list_analysis_files("words", "orders"),
            circuits=list_analysis_files("words", "counterbalanced"),
            movers=[
                *list_analysis_files("circuit_symbolic", "movers"),
                *list_analysis_files(WORD_CIRCUIT, "movers"),
            ],
        ),
    output:
        **name_table_files("syllogism_words", "circuits", "movers"),
    pathvars:
        name="syllogism_words_tables",
    params:
        target="syllogism_words",


use rule ponens_fig1 as syllogism_words with:
    """Accuracy and the circuit on words, counterbalanced so that a taste for some words cannot decide."""
    input:
        track_inputs(
            "syllogism_words", code=FIGURE_CODE / "syllogism/words.py", **rules.syllogism_words_tables.output
        ),
    output:
        **name_figure_files("syllogism_words"),
    pathvars:
        name="syllogism_words",


SYLLOGISM_EXHIBITS = describe_targets(
    "syllogism_fig1",
    "syllogism_fig2",
    "syllogism_fig3",
    "syllogism_fig4",
    "syllogism_fig5",
    "syllogism_fig6",
    "syllogism_fig7",
    "syllogism_fig8",
    "syllogism_fig9",
    "syllogism_fig10",
    "syllogism_fig11",
    "syllogism_subject",
    "syllogism_table1",
    "syllogism_table2",
    "syllogism_table3",
    "syllogism_table4",
    "syllogism_controls",
    "syllogism_edges",
    "syllogism_stability",
    "syllogism_models",
    "syllogism_words",
)


rule syllogism:
    """Every figure and table of `syllogism`."""
    input:
        list_exhibit_files(SYLLOGISM_EXHIBITS),
        f"{RESULTS}/syllogism.html",
        [getattr(rules, exhibit["rule"]).output for exhibit in SYLLOGISM_EXHIBITS],
