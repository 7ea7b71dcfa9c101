# Settings, paths, and the functions that list a rule's files.
import os
import shlex
import sys
from functools import cache, partial
from pathlib import Path

from snakemake.common.configfile import load_configfile

from deduction_lab.config.settings import load_settings
from deduction_lab.config.snapshot import allocate_snapshot_variable, read_snapshot, write_snapshot
from deduction_lab.errors import InputError
from deduction_lab.jobs.environment import prepare_job_environment
from deduction_lab.locations import PACKAGE, ROOT
from deduction_lab.reporting.pages.commands import format_command
from deduction_lab.reporting.shipped import list_shipped_files
from deduction_lab.storage.locks import register_run
from deduction_lab.studies.language_models import MODEL_RECORD, LanguageModel, Loading
from deduction_lab.studies.ponens.experiments.beyond.plan import plan_beyond_runs
from deduction_lab.studies.ponens.experiments.plan import PAPER_LEVEL, Planner, plan_ponens_runs
from deduction_lab.studies.ponens.model.recipe import PUBLISHED_RECIPES


def exit_with_error(message):
    """Print one line in place of Snakemake's traceback. Snakemake catches SystemExit, and no job has started."""
    print(f"error: {message}", file=sys.stderr, flush=True)
    os._exit(2)


def resolve_settings(variable):
    """Load the settings once. A cluster job parses this file again, and reads the snapshot that `variable` names."""
    if not workflow.is_main_process and os.getenv(variable):
        return read_snapshot(variable)
    # `config` holds only the user's overrides, with no defaults or preset.
    resolved = load_settings(config, [load_configfile(path) for path in workflow.config_settings.configfiles])
    write_snapshot(variable, resolved)
    return resolved


def format_options():
    """Return the command-line options that gave the settings, for the commands that pages show."""
    paths, words = workflow.config_settings.configfiles, workflow.config_settings.config_args
    options = [word for path in paths for word in ("--configfile", os.path.relpath(path))]
    return shlex.join([*options, "--config", *words] if words else options)


SNAPSHOT_VARIABLE = allocate_snapshot_variable()
try:
    settings = resolve_settings(SNAPSHOT_VARIABLE)
    ponens, syllogism, search = settings.ponens, settings.syllogism, settings.circuit_search
    planner = Planner(ponens, ponens.recipe, settings.precision)
    # The runs of each experiment, with the labels of their rows in its table.
    EXPERIMENTS = plan_ponens_runs(planner) | plan_beyond_runs(planner, settings.beyond)
except InputError as error:
    exit_with_error(error)


envvars:
    SNAPSHOT_VARIABLE,


prepare_job_environment()
IS_ONLY_RUN = workflow.is_main_process and register_run(Path(".snakemake").resolve())
OPTIONS = format_options()
ENV = str(ROOT / "envs" / "environment.yaml")

RESULTS = f"results/{settings.preset}"
DATA = f"data/generated/{settings.preset}"
LOGS = f"{RESULTS}/logs"
BENCHMARKS = f"{RESULTS}/benchmarks"
RUN_NAME = "{dataset}/{recipe}_{layers}x{heads}{variant}/seed{seed}"
RUN = f"{RESULTS}/runs/{RUN_NAME}"
TERMS = f"{DATA}/syllogism/{{model}}"
ANALYSES = f"{RESULTS}/runs/syllogism/{{model}}"
TASK = f"{RESULTS}/tasks/{{task}}"
FIGURE_CODE = PACKAGE / "reporting" / "figures"
PAGE_ASSETS = [
    path
    for pattern in ("pages/*.yaml", "pages/templates/*", "pages/scripts/*", "claims/*.yaml")
    for path in sorted((PACKAGE / "reporting").glob(pattern))
]


wildcard_constraints:
    level=r"[1-7]",
    dataset=r"ponens_level[1-7](_unseen)?",
    recipe=r"[a-z]+",
    layers=r"[1-9]\d*",
    heads=r"[1-9]\d*",
    variant=r"(_[0-9a-f]{8})?",  # A hash of an experiment's changes to the recipe.
    seed=r"0|[1-9]\d*",
    model=r"[^/]+",
    term_set=r"(symbolic|held_out|digits|consistent|inconsistent)(_\d+)?",
    draw=r"\d+",
    task=r"[^/]+(/[^/]+)?",  # A task, or one model of a task that lists several.


# The language models of the settings, by their names in paths.
MODELS = {}


def register_model(name, revision):
    model = LanguageModel(settings.preset, name, revision)
    return MODELS.setdefault(model.slug, model).slug


STUDIED = register_model(syllogism.model, syllogism.revisions.get(syllogism.model))
JUDGE = register_model(syllogism.generics.judge, syllogism.revisions.get(syllogism.generics.judge))
SIZES = [register_model(name, syllogism.revisions.get(name)) for name in syllogism.sizes]
OTHER_MODELS = [register_model(name, syllogism.revisions.get(name)) for name in syllogism.other_models]
OTHER_SIZES = [model for model in SIZES if model != STUDIED] or [STUDIED]
COMPARED_MODELS = list(dict.fromkeys([*SIZES, STUDIED, *OTHER_MODELS]))
TERM_SETS = ["symbolic", "consistent", "inconsistent"]

# Each directory under tasks/ that holds one model's results, with its task's settings and that model.
TASKS = {}
# The directories of each task that lists several models.
MULTI_MODEL_TASKS = {}
for task_name, task in settings.tasks.items():
    if task and isinstance(task.model, list):
        slugs = {f"{task_name}/{slug}": slug for slug in (register_model(name, None) for name in task.model)}
        TASKS |= {name: (task, slug) for name, slug in slugs.items()}
        MULTI_MODEL_TASKS[task_name] = list(slugs)
    elif task:
        TASKS[task_name] = task, register_model(task.model, task.revision)


def flatten_task_name(task):
    """Return a directory under tasks/ as part of a rule's name."""
    return "_".join(Path(task).parts)


def name_files(directory, *file_names):
    """Return the paths of `file_names` in `directory`, by their stems."""
    return {Path(name).stem: f"{directory}/{name}" for name in file_names}


def list_run_files(experiment, file_name):
    """Return the path of `file_name` for each run of `experiment`."""
    return [f"{RESULTS}/runs/{planned.run.name}/{file_name}" for planned in EXPERIMENTS[experiment]]


def list_run_labels(experiment):
    return [planned.labels for planned in EXPERIMENTS[experiment]]


def list_analysis_files(analysis, table, models=(STUDIED,)):
    """Return the path of one table of a syllogism analysis, for each of `models`."""
    return [f"{ANALYSES}/{analysis}/{table}.parquet".format(model=model) for model in models]


def get_circuit_analysis(model, draw=0):
    """Return the analysis that holds the heads of `model`'s circuit, for one draw of letters."""
    return "circuit_symbolic" if model == STUDIED and not draw else f"outline_{draw}"


def list_circuit_files(table, models=(STUDIED,), draws=(0,)):
    return [
        list_analysis_files(get_circuit_analysis(model, draw), table, [model])[0]
        for model in models
        for draw in draws
    ]


def mark_for_report(path, name):
    """Flag a figure or table for `snakemake --report`."""
    caption = str(ROOT / "workflow" / "report" / "figure.rst")
    return report(path, caption=caption, category=name.partition("_")[0], labels={"name": name})


def name_table_files(target, *panels):
    """Return the outputs of a target's tables: `main`, and one for each of `panels`."""
    stems = {"main": target, **{panel: f"{target}_{panel}" for panel in panels}}
    return {panel: f"{RESULTS}/tables/{stem}.csv" for panel, stem in stems.items()}


def name_figure_files(name, stem=None):
    """Return the outputs of a figure, by format."""
    paths = {kind: f"{RESULTS}/{stem or f'figures/{name}'}.{kind}" for kind in FIGURE_FORMATS}
    return paths | {"png": mark_for_report(paths["png"], name)}


FIGURE_FORMATS = ["pdf", "png", *settings.figures.formats]


def get_docstring(wildcards, output):
    """For `params: caption=`: return the docstring of the rule that has `output`."""
    return next(each.docstring for each in workflow.rules if output[0] in each.output)


def describe_exhibit(name, rule_name, caption, tables, task=""):
    """Return a figure and its tables as a page takes them."""
    figure = getattr(rules, rule_name).output
    return {
        "name": name,
        "rule": rule_name,
        "group": "tasks" if task else name.partition("_")[0],
        "task": task,
        "caption": caption,
        "command": format_command(rule_name, OPTIONS),
        "figure": {kind: str(figure[kind]) for kind in ("png", "pdf") if figure},
        "tables": [str(path) for path in tables],
    }


def describe_targets(*names):
    return [
        describe_exhibit(
            name, name, getattr(rules, name).rule.docstring, getattr(rules, f"{name}_tables").output
        )
        for name in names
    ]


def list_exhibit_files(exhibits):
    return [path for exhibit in exhibits for path in (*exhibit["figure"].values(), *exhibit["tables"])]


def describe_page(rule_name, **contents):
    """Return a page's arguments. Inside a dict, Snakemake does not take a command's braces for wildcards."""
    return {"preset": settings.preset, "command": format_command(rule_name, OPTIONS), **contents}


def describe_scope():
    """Return the recipe, model and problems of this run, which decide the claims that it bears on."""
    own_files = ponens.own_problems.level2
    sizes = ("own" if getattr(own_files, split) else str(size) for split, size in ponens.problems)
    return {"recipe": ponens.recipe, "model": syllogism.model, "problems": "/".join(sizes)}


def log_page_paths():
    """Name the pages that this run was asked for, and with the report, count its verdicts."""
    if "report" in TRACKED_RULES and is_rule_up_to_date("report"):
        from deduction_lab.reporting.claims.scorecard import format_verdict_counts
        from deduction_lab.tables import read_table

        summary = format_verdict_counts(read_table(rules.scorecard.output[0]))
        logger.info(f"{summary}.\nReport: {os.path.abspath(rules.report.output[0])}")
    else:
        for task, path in TASK_PAGES.items():
            rule_name = f"page_task_{flatten_task_name(task)}"
            if rule_name in TRACKED_RULES and is_rule_up_to_date(rule_name):
                logger.info(f"The page of `{task}`: {os.path.abspath(path)}")
