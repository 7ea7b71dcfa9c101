# The figures, exports and pages of the tasks. Their rules are named after the user's tasks, so they are made in loops.
# For each kind of figure: its caption, the tables that it draws, and those that only the page shows.
TASK_FIGURES = {
    "sweeps": (
        "Head, MLP and residual sweeps, the paths into the top heads, and their attention.",
        ["heads", "whole_mlp", "mlp", "residual", "paths", "attention", "notes"],
        ["patterns", "pattern_tokens"],
    ),
    "circuit": (
        "The circuit that the sweeps suggest, evaluated on other prompts against random circuits.",
        ["accuracy", "notes", "circuit", "evaluation", "faithfulness", "circuit_notes"],
        ["prompts"],
    ),
    "edges": (
        "The circuit of edges chosen on some prompts, and evaluated on the others.",
        ["accuracy", "notes", "edges", "edge_curve", "edge_circuit"],
        ["edge_sizes", "edge_search"],
    ),
    "models": ("Each model's behaviour on the task, and how faithful its circuit is.", ["models"], []),
}
TASK_EXHIBITS, TASK_PAGES = [], {}

# A task with several models comes after their directories, since its page links to their pages.
for task in [*TASKS, *MULTI_MODEL_TASKS]:
    task_directory, task_slug = TASK.format(task=task), flatten_task_name(task)
    model_tasks = MULTI_MODEL_TASKS.get(task, [])
    kinds = ["models"] if model_tasks else ["sweeps", "circuit", *(["edges"] if search.edges else [])]

    if model_tasks:
        rule_name = f"compare_{task}"

        rule:
            """Compare the models of one task."""
            name:
                rule_name
            input:
                track_inputs(
                    rule_name,
                    **{
                        table: expand(f"{TASK}/{table}.csv", task=model_tasks)
                        for table in ("accuracy", "circuit", "faithfulness")
                    },
                ),
            output:
                models=f"{task_directory}/models.csv",
            log:
                f"{LOGS}/{rule_name}.log",
            benchmark:
                f"{BENCHMARKS}/{rule_name}.tsv"
            localrule: True
            conda:
                ENV
            resources:
                **request_resources(mem_mb=500, minutes=10),
            script:
                "../scripts/compare_models.py"

    elif search.edges:
        rule_name = f"export_{task_slug}"

        rule:
            """Write one task's circuit of edges as JSON, for other tools."""
            name:
                rule_name
            input:
                track_inputs(rule_name, **name_files(task_directory, "edges.csv", "edge_circuit.csv")),
            output:
                f"{task_directory}/edges.json",
            log:
                f"{LOGS}/{rule_name}.log",
            benchmark:
                f"{BENCHMARKS}/{rule_name}.tsv"
            localrule: True
            conda:
                ENV
            resources:
                **request_resources(mem_mb=500, minutes=10),
            script:
                "../scripts/export_edges.py"

    for kind in kinds:
        rule_name, (task_caption, drawn, undrawn) = f"draw_{task_slug}_{kind}", TASK_FIGURES[kind]
        task_tables = {table: f"{task_directory}/{table}.csv" for table in [*drawn, *undrawn]}

        rule:
            """Draw one figure of one task."""
            name:
                rule_name
            input:
                track_inputs(
                    rule_name,
                    code=FIGURE_CODE / f"tasks/{kind}.py",
                    **{table: task_tables[table] for table in drawn},
                ),
            output:
                **name_figure_files(f"tasks_{task_slug}_{kind}", f"tasks/{task}/{kind}"),
            log:
                f"{LOGS}/{rule_name}.log",
            benchmark:
                f"{BENCHMARKS}/{rule_name}.tsv"
            localrule: True
            conda:
                ENV
            resources:
                **request_resources(mem_mb=500, minutes=10),
            params:
                caption=task_caption,
                preset=settings.preset,
                style=settings.figures,
            script:
                "../scripts/draw_figure.py"

        TASK_EXHIBITS.append(
            describe_exhibit(f"{task}: {kind}", rule_name, task_caption, task_tables.values(), task)
        )
        rule_name, TASK_PAGES[task] = f"page_task_{task_slug}", f"{task_directory}/report.html"
        task_exhibits = [exhibit for exhibit in TASK_EXHIBITS if exhibit["task"] in (task, *model_tasks)]
        model_pages = {name: TASK_PAGES[name] for name in model_tasks}

    rule:
        """The page of one task."""
        name:
            rule_name
        input:
            track_inputs(
                rule_name,
                exhibits=list_exhibit_files(task_exhibits),
                pages=[*model_pages.values()],
                assets=PAGE_ASSETS,
            ),
        output:
            TASK_PAGES[task],
        log:
            f"{LOGS}/{rule_name}.log",
        benchmark:
            f"{BENCHMARKS}/{rule_name}.tsv"
        localrule: True
        conda:
            ENV
        resources:
            **request_resources(mem_mb=500, minutes=10),
        params:
            kind="models" if model_tasks else "task",
            page=describe_page(rule_name, exhibits=task_exhibits, links=model_pages),
        script:
            "../scripts/write_page.py"


rule tasks:
    """Every figure, table and page of `tasks`."""
    input:
        [getattr(rules, exhibit["rule"]).output for exhibit in TASK_EXHIBITS],
        [*TASK_PAGES.values()],
        [f"{RESULTS}/tasks/{task}/edges.json" for task in TASKS if search.edges],
