# The scorecard, the report, and the syllogism circuit's page.
STUDY_EXHIBITS = [*PONENS_EXHIBITS, *SYLLOGISM_EXHIBITS, *BEYOND_EXHIBITS]
CIRCUIT_EXHIBITS = describe_targets(
    *(f"syllogism_{name}" for name in ("fig1", "fig3", "fig4", "fig5", "controls", "edges"))
)
DOCS_FIGURES = [
    "ponens_fig3",
    "ponens_level3",
    "ponens_table1",
    "syllogism_fig1",
    "syllogism_controls",
    "syllogism_edges",
]


rule page_syllogism:
    """The page of the syllogism circuit."""
    input:
        track_inputs("page_syllogism", exhibits=list_exhibit_files(CIRCUIT_EXHIBITS), assets=PAGE_ASSETS),
    output:
        f"{RESULTS}/syllogism.html",
    log:
        f"{LOGS}/page_syllogism.log",
    benchmark:
        f"{BENCHMARKS}/page_syllogism.tsv"
    localrule: True
    conda:
        ENV
    resources:
        **request_resources(mem_mb=500, minutes=10),
    params:
        kind="syllogism",
        page=describe_page("page_syllogism", exhibits=CIRCUIT_EXHIBITS),
    script:
        "../scripts/write_page.py"


rule scorecard:
    """The papers' claims against our tables: agrees, differs or not tested."""
    input:
        track_inputs(
            "scorecard",
            tables=[path for exhibit in STUDY_EXHIBITS for path in exhibit["tables"]],
            shipped=list_shipped_files(),
            claims=sorted(PACKAGE.glob("reporting/claims/*.yaml")),
        ),
    output:
        mark_for_report(f"{RESULTS}/scorecard.csv", "scorecard"),
    log:
        f"{LOGS}/scorecard.log",
    benchmark:
        f"{BENCHMARKS}/scorecard.tsv"
    localrule: True
    conda:
        ENV
    resources:
        **request_resources(mem_mb=500, minutes=10),
    params:
        caption=get_docstring,
        preset=settings.preset,
        scope=describe_scope(),
    script:
        "../scripts/evaluate_claims.py"


rule report:
    """One offline page with the verdicts, and every figure and table."""
    input:
        track_inputs(
            "report",
            scorecard=f"{RESULTS}/scorecard.csv",
            exhibits=list_exhibit_files([*STUDY_EXHIBITS, *TASK_EXHIBITS]),
            pages=[f"{RESULTS}/syllogism.html", *TASK_PAGES.values()],
            shipped=list_shipped_files(),
            assets=PAGE_ASSETS,
        ),
    output:
        f"{RESULTS}/report.html",
    log:
        f"{LOGS}/report.log",
    benchmark:
        f"{BENCHMARKS}/report.tsv"
    localrule: True
    conda:
        ENV
    resources:
        **request_resources(mem_mb=500, minutes=10),
    params:
        kind="report",
        page=describe_page(
            "report",
            exhibits=[*STUDY_EXHIBITS, *TASK_EXHIBITS],
            links={"tasks": TASK_PAGES, "syllogism": {"circuit": f"{RESULTS}/syllogism.html"}},
        ),
    script:
        "../scripts/write_page.py"


rule docs_results:
    """For maintainers: copy this preset's scorecard and main figures into docs/."""
    input:
        track_inputs(
            "docs_results",
            scorecard=f"{RESULTS}/scorecard.csv",
            figures=[f"{RESULTS}/figures/{name}.png" for name in DOCS_FIGURES],
            assets=PAGE_ASSETS,
        ),
    output:
        page="docs/scorecard.md",
        figures=[f"docs/figures/{name}.png" for name in DOCS_FIGURES],
    log:
        f"{LOGS}/docs_results.log",
    benchmark:
        f"{BENCHMARKS}/docs_results.tsv"
    localrule: True
    conda:
        ENV
    resources:
        **request_resources(mem_mb=500, minutes=10),
    params:
        page={"options": OPTIONS},
    script:
        "../scripts/write_docs.py"


report: "../report/workflow.rst"
