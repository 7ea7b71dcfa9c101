# For each cached rule, a function from its wildcards to its cache entry.
# The stage's name, the arguments' names and their values are hashed, so renaming one discards every stored result.
import re
from glob import glob

from deduction_lab.storage.provenance import PROVENANCE
from deduction_lab.studies.ponens.problems.tokens import LEVELS
from deduction_lab.studies.ponens.settings import Recipes

RUN_PATTERN = re.compile(
    r"(?P<dataset>ponens_level[1-7](_unseen)?)/(?P<recipe>[a-z]+)_(?P<layers>\d+)x(?P<heads>\d+)"
    r"(?P<variant>(_[0-9a-f]{8})?)/seed(?P<seed>\d+)"
)
PLANNED_RUNS = {planned.run.name: planned.run for runs in EXPERIMENTS.values() for planned in runs}
LOADING = Loading(start_token=syllogism.start_token, dtype=syllogism.dtype)
get_user_file = cache(UserFile)  # So that a run hashes each file once.


def make_entry(stage, cached_rule, wildcards, arguments, defaults=None):
    outputs = {
        f"{name}{Path(pattern).suffix}": Path(str(pattern).format(**wildcards))
        for name, pattern in cached_rule.output.items()
    }
    return Entry(stage, outputs, arguments, defaults or {})


def bind_entry(get_entry):
    """For `params: entry=`."""
    return lambda wildcards: get_entry(**wildcards)


def get_model(model):
    if model not in MODELS:
        exit_with_error(f"these settings name no model `{model}`")
    return MODELS[model]


# Modus ponens


@cache
def get_problems_entry(level):
    own_files = getattr(ponens.own_problems, f"level{level}", ())
    arguments = {
        "level": int(level),
        "sizes": ponens.problems,
        "seed": ponens.problem_seed,
        "own": {split: get_user_file(path) for split, path in own_files if path},
    }
    return make_entry("ponens_problems", rules.generate_problems, {"level": level}, arguments)


@cache
def get_unseen_entry(level):
    arguments = {"problems": get_problems_entry(level=level), "letter": ponens.unseen.letter}
    return make_entry("ponens_unseen_problems", rules.hold_out_letter, {"level": level}, arguments)


def parse_run_name(name):
    return RUN_PATTERN.fullmatch(name).groupdict()


def find_run(name):
    """Return the run called `name`. A variant of a recipe must be in the settings, though with any seed."""
    if name in PLANNED_RUNS:
        return PLANNED_RUNS[name]
    parts = parse_run_name(name)
    layers, heads, seed = (int(parts[key]) for key in ("layers", "heads", "seed"))
    if not parts["variant"] and parts["recipe"] in Recipes.model_fields:
        level, _, suffix = parts["dataset"].removeprefix("ponens_level").partition("_")
        return planner.select_recipe(parts["recipe"]).run(
            layers, heads, seed, level=int(level), unseen=bool(suffix)
        )
    for run in PLANNED_RUNS.values():
        if Path(run.name).parent == Path(name).parent:
            parent = run.start_from and str(Path(run.start_from).with_name(f"seed{seed}"))
            return run.model_copy(update={"name": name, "seed": seed, "start_from": parent})
    raise InputError(f"these settings define no recipe or experiment for the run `{name}`")


def get_training_entry(**wildcards):
    try:
        return get_run_entry(RUN_NAME.format(**wildcards))
    except ValueError as error:
        exit_with_error(error)


@cache
def get_run_entry(name):
    run = find_run(name)
    get_dataset_entry = get_unseen_entry if run.dataset.endswith("_unseen") else get_problems_entry
    arguments = {
        "run": run,
        "problems": get_dataset_entry(level=str(run.level)),
        "start_from": get_run_entry(run.start_from) if run.start_from else None,
    }
    return make_entry(
        "ponens_train", rules.train_encoder, parse_run_name(name), arguments, {"start_from": None}
    )


@cache
def get_ablation_entry(**wildcards):
    trained = get_training_entry(**wildcards)
    run = trained.arguments["run"]
    is_featured = (run.layers, run.heads) == (ponens.ablation.layers, ponens.ablation.heads)
    arguments = {
        "trained": trained,
        "problems": get_problems_entry(level=str(run.level)),
        "count": run.evaluated if is_featured else ponens.ablation.grid_problems,
    }
    return make_entry("ponens_ablate", rules.ablate_encoder, wildcards, arguments)


def list_split_files(entry):
    return [path for name, path in entry.arguments["problems"].outputs.items() if name != PROVENANCE]


def list_parent_files(entry):
    return [*parent.outputs.values()] if (parent := entry.arguments["start_from"]) else []


def list_small_runs():
    return [
        get_run_entry(name) for name, run in PLANNED_RUNS.items() if run.recipe.width < MIN_COMPILED_WIDTH
    ]


# Syllogisms


@cache
def get_terms_entry(model, term_set):
    """A later draw, such as `symbolic_1`, has other letters or, from a file, other replacements."""
    name, draw = re.fullmatch(r"(\D+?)(?:_(\d+))?", term_set).groups(default="0")
    file = getattr(syllogism.terms, "symbolic" if name == "held_out" else name, None)
    arguments = {
        "model": get_model(model),
        "name": name,
        "source": get_user_file(file) if file else syllogism.letter_triples,
        "seed": syllogism.seed + int(draw),
        "start_token": syllogism.start_token,
    }
    if file and name in ("symbolic", "held_out"):
        arguments["reader_version"] = 2  # Version 1 could take the row `A,B,C` for the header.
    return make_entry(
        "syllogism_terms", rules.generate_terms, {"model": model, "term_set": term_set}, arguments
    )


def make_analysis_entry(stage, cached_rule, wildcards, term_sets, arguments, defaults=None):
    """Add the arguments that the analyses share. A sweep also depends on `precision`."""
    model, is_sweep = wildcards["model"], stage in (
        "syllogism_circuit",
        "syllogism_size",
        "syllogism_outline",
    )
    get_terms = lambda name: get_terms_entry(model=model, term_set=name)
    shared = {
        "model": get_model(model),
        "loading": LOADING.model_copy(update={"precision": settings.precision}) if is_sweep else LOADING,
        "terms": get_terms(term_sets) if isinstance(term_sets, str) else [*map(get_terms, term_sets)],
    }
    if stage != "syllogism_behaviour":
        shared["prompts"] = syllogism.sweep_prompts
    if syllogism.dtype == "bfloat16":
        shared["bfloat16_version"] = 2  # Version 1 kept bfloat16 activations where they distorted the scores.
    return make_entry(stage, cached_rule, wildcards, shared | arguments, defaults)


def list_named_circuits(circuits, model):
    """Return pairs and not a mapping, as the order decides which circuit leads."""
    return [(name, heads) for name, heads in circuits.get(get_model(model).name, {}).items() if heads]


@cache
def get_behaviour_entry(model):
    return make_analysis_entry(
        "syllogism_behaviour", rules.measure_behaviour, {"model": model}, TERM_SETS, {}
    )


@cache
def get_circuit_entry(model, term_set):
    is_symbolic = term_set == "symbolic"
    arguments = {
        "method": syllogism.method if is_symbolic else syllogism.repeat_method,
        "found": None if is_symbolic else get_circuit_entry(model=model, term_set="symbolic"),
    }
    wildcards, defaults = {"model": model, "term_set": term_set}, {"found": None}
    return make_analysis_entry(
        "syllogism_circuit", rules.sweep_circuit, wildcards, term_set, arguments, defaults
    )


@cache
def get_previous_tokens_entry(model):
    arguments = {"found": get_circuit_entry(model=model, term_set="symbolic")}
    return make_analysis_entry(
        "syllogism_previous_tokens", rules.find_previous_token_heads, {"model": model}, "symbolic", arguments
    )


@cache
def get_size_entry(model):
    arguments = {"method": syllogism.repeat_method}
    return make_analysis_entry(
        "syllogism_size", rules.sweep_other_size, {"model": model}, "symbolic", arguments
    )


@cache
def get_outline_entry(model, draw):
    wildcards, arguments = {"model": model, "draw": draw}, {"method": syllogism.repeat_method}
    term_set = f"symbolic_{draw}" if int(draw) else "symbolic"
    return make_analysis_entry("syllogism_outline", rules.outline_circuit, wildcards, term_set, arguments)


@cache
def get_controls_entry(model):
    defaults = {"parts": (), "random": 0, "seed": 0}
    if model == STUDIED:
        arguments = {
            "circuits": list_named_circuits(syllogism.circuits, model),
            "found": get_circuit_entry(model=model, term_set="symbolic"),
            "parts": list_named_circuits(syllogism.parts, model),
            "random": syllogism.random_circuits,
            "seed": syllogism.seed,
        }
    else:
        arguments = {"circuits": [], "found": get_outline_entry(model=model, draw="0"), **defaults}
    return make_analysis_entry(
        "syllogism_test_controls", rules.test_controls, {"model": model}, "held_out", arguments, defaults
    )


@cache
def get_edges_entry(model):
    arguments = {
        "circuits": list_named_circuits(syllogism.circuits, model),
        "codes": syllogism.schemes,
        "method": syllogism.edges,
        "controls": syllogism.random_circuits,
        "seed": syllogism.seed,
    }
    term_sets = ["symbolic", "held_out", "consistent", "inconsistent"]
    return make_analysis_entry(
        "syllogism_find_edges", rules.find_edges, {"model": model}, term_sets, arguments
    )


def make_ablation_entry(stage, cached_rule, model, term_sets, arguments):
    shared = {
        "circuits": list_named_circuits(syllogism.circuits, model),
        "found": get_circuit_entry(model=model, term_set="symbolic"),
        "stride": syllogism.ablation_stride,
    }
    return make_analysis_entry(
        stage, cached_rule, {"model": model}, term_sets, shared | arguments, {"stride": 1}
    )


@cache
def get_robustness_entry(model):
    # The circuit's own terms, which it also reads, are hashed as an argument of `found`.
    arguments = {"controls": syllogism.random_circuits, "seed": syllogism.seed}
    term_sets = ["held_out", "digits"]
    return make_ablation_entry(
        "syllogism_ablate_robustness", rules.ablate_robustness, model, term_sets, arguments
    )


@cache
def get_words_entry(model):
    return make_ablation_entry("syllogism_ablate_words", rules.ablate_words, model, TERM_SETS[1:], {})


@cache
def get_schemes_entry(model):
    term_sets, arguments = ["symbolic", "held_out"], {"codes": syllogism.schemes}
    return make_ablation_entry("syllogism_ablate_schemes", rules.ablate_schemes, model, term_sets, arguments)


@cache
def get_generics_entry():
    generics, terms = syllogism.generics, syllogism.terms
    if generics.file is None:
        exit_with_error("setting `syllogism.generics.file`: name your copy of GenericsKB-Best.tsv")
    known = {"consistent": terms.consistent, "inconsistent": terms.inconsistent, "audit": generics.audit}
    arguments = {
        "model": MODELS[JUDGE],
        "studied": MODELS[STUDIED],
        "generics": get_user_file(generics.file),
        "known": {name: get_user_file(path) for name, path in known.items() if path},
        "candidates": generics.candidates,
        "seed": syllogism.seed,
    }
    return make_entry("syllogism_judge_generics", rules.syllogism_generics, {}, arguments)


# Tasks


def get_task(task):
    if task not in TASKS:
        exit_with_error(f"these settings name no task `{task}`")
    return TASKS[task][0]


def make_task_entry(stage, cached_rule, task, arguments, precision="auto"):
    own = get_task(task)
    loading = own.model_dump(include={"start_token", "answer_space", "chat", "chat_options", "dtype"})
    shared = {
        "model": MODELS[TASKS[task][1]],
        "loading": Loading(**loading, precision=precision),
        "prompts": get_user_file(own.prompts),
        "reading": {"columns": own.columns, "positions": own.positions, "metric": own.metric},
    }
    return make_entry(stage, cached_rule, {"task": task}, shared | arguments)


@cache
def get_task_sweeps_entry(task):
    arguments = {
        "held_out": search.held_out,
        "seed": search.seed,
        "method": search.method,
        "receivers": search.receivers,
        "even_at_chance": get_task(task).even_at_chance,
    }
    return make_task_entry("task_sweeps", rules.sweep_task, task, arguments, settings.precision)


@cache
def get_task_circuit_entry(task):
    arguments = {
        "sweeps": get_task_sweeps_entry(task=task),
        "named": {name: nodes for name, nodes in get_task(task).circuits.items() if nodes},
        "ablation": get_task(task).ablation,
        "max_heads": search.max_heads,
        "controls": search.random_circuits,
        "seed": search.seed,
    }
    return make_task_entry("task_circuit", rules.evaluate_task_circuit, task, arguments)


@cache
def get_task_edges_entry(task):
    if not search.edges:
        exit_with_error("setting `circuit_search.edges`: it is null, so tasks have no circuit of edges")
    arguments = {
        "sweeps": get_task_sweeps_entry(task=task),
        "method": search.edges,
        "controls": search.random_circuits,
        "seed": search.seed,
    }
    return make_task_entry("task_edges", rules.find_task_edges, task, arguments)


@cache
def get_task_views_entry(task):
    arguments = {
        "sweeps": get_task_sweeps_entry(task=task),
        "circuit": get_task_circuit_entry(task=task),
        "edges": get_task_edges_entry(task=task) if search.edges else None,
    }
    return make_task_entry("task_views", rules.record_task_views, task, arguments)


# Inputs that only an entry can name


def get_model_record(entry):
    return entry.arguments["model"].record_path


def list_user_files(entry):
    return [file.path for file in entry.list_inputs(UserFile)]


# All entries


def list_planned_entries():
    """Return every entry that the settings ask for, each after those that it is made from."""
    studied_getters = get_previous_tokens_entry, get_edges_entry, get_robustness_entry, get_words_entry
    roots = [
        *(get_problems_entry(level=str(level)) for level in LEVELS),
        *map(get_run_entry, PLANNED_RUNS),
        *(get_ablation_entry(**parse_run_name(planned.run.name)) for planned in EXPERIMENTS["ablation"]),
        *(get_entry(model=STUDIED) for get_entry in (*studied_getters, get_schemes_entry)),
        get_circuit_entry(model=STUDIED, term_set=syllogism.word_set),
        *(get_outline_entry(model=STUDIED, draw=str(draw)) for draw in range(1, syllogism.stability.seeds)),
        *(get_size_entry(model=model) for model in OTHER_SIZES),
        *(get_behaviour_entry(model=model) for model in COMPARED_MODELS),
        *(get_controls_entry(model=model) for model in COMPARED_MODELS),
        *([get_generics_entry()] if syllogism.generics.file else []),
        *(get_task_views_entry(task=task) for task in TASKS),
    ]

    def list_upstream(entry):
        return [*(each for source in entry.list_inputs(Entry) for each in list_upstream(source)), entry]

    return list(dict.fromkeys(each for root in roots for each in list_upstream(root)))


def list_published_runs():
    """Return the training and ablation entries of the published runs that no experiment lists."""
    entries = []
    for name in glob("ponens_level*/*/seed*", root_dir=f"{RESULTS}/runs"):
        if name not in PLANNED_RUNS and RUN_PATTERN.fullmatch(name):
            try:
                entries += [get_run_entry(name), get_ablation_entry(**parse_run_name(name))]
            except ValueError:  # These settings cannot make it, so no job will delete it.
                continue
    return entries


def list_required_keys(wildcards):
    keys = []
    for entry in list_planned_entries():
        try:
            keys.append(entry.key)
        except UnknownKeyError:
            continue
    return keys
