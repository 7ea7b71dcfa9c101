# The input functions. They decide by content which jobs must run, since timestamps mean nothing after a copy.
import atexit
from collections import Counter, defaultdict

from deduction_lab.storage import fingerprints
from deduction_lab.storage.cache import Entry, UnknownKeyError, UserFile, import_outputs
from deduction_lab.studies.migration import migrate_results

STALE_FILES = set()
DEPENDENT_FILES = defaultdict(set)  # The tables, figures and pages that are made from each file.
TRACKED_RULES = {}  # The inputs of the table, figure and page rules in the job graph.
CACHE_HITS = set()
PLANNED_JOBS = {}  # For each entry whose outputs are stale, its cache status.


def force_rerun(paths):
    """Rerun the jobs that make `paths`, and the tables, figures and pages that depend on them.

    Snakemake has no public way to do this: it does not rerun an existing output for a changed parameter
    once .snakemake/ is gone, nor for a missing input.
    """
    for path in set(map(str, paths)) - STALE_FILES:
        STALE_FILES.add(path)
        workflow.dag.forcefiles.add(path)
        force_rerun(DEPENDENT_FILES[path])


def prepare_store():
    """Before a job can delete published files, store those that are nowhere else, and migrate format 1."""
    entries, is_dry_run = [*list_planned_entries(), *list_published_runs()], workflow.output_settings.dryrun
    if is_dry_run:
        atexit.register(print_cache_summary)
    else:
        for entry in entries:
            import_outputs(entry.outputs)
    CACHE_HITS.update(migrate_results(entries, is_dry_run))


def print_cache_summary():
    if counts := Counter(PLANNED_JOBS.values()):
        computed_count = counts.total() - counts["hit"]
        print(f"Results to compute: {computed_count}. Results to copy from the cache: {counts['hit']}.")


def get_cache_status(entry):
    """Return `hit`, `miss` or `recompute`. A miss is checked again, as fetching a model can reveal the key."""
    if settings.recompute and Path(settings.recompute) in entry.outputs.values():
        return "recompute"
    if entry in CACHE_HITS or entry.is_stored() or entry.is_published():
        CACHE_HITS.add(entry)
        return "hit"
    return "miss"


def map_paths(function, inputs):
    """Return the named `inputs`, each a path or a list of paths, with `function` applied to every path."""
    return {
        name: [function(str(path)) for path in value] if isinstance(value, list) else function(str(value))
        for name, value in inputs.items()
    }


def track_entry(get_entry, **inputs):
    """For `input:` of a cached rule: return `inputs`, and rerun the job unless its outputs have the entry's key.

    Each input is a pattern, a list of patterns, or a function of the entry.
    """

    def get_inputs(wildcards):
        entry = get_entry(**wildcards)
        files = map_paths(
            lambda path: path.format(**wildcards), {k: v for k, v in inputs.items() if not callable(v)}
        )
        files |= map_paths(str, {name: value(entry) for name, value in inputs.items() if callable(value)})
        status = get_cache_status(entry)
        if status != "hit" or not entry.is_published():
            PLANNED_JOBS[entry] = status
            force_rerun(entry.outputs.values())
        if status == "hit":
            # A hit reads nothing. It keeps the inputs that are here, so that the graph still shows its origin.
            if not all(model.is_fetched() for model in entry.list_inputs(LanguageModel)):
                return {}
            paths = {name: value if isinstance(value, list) else [value] for name, value in files.items()}
            return {
                name: [ancient(path) for path in value if os.path.exists(path)]
                for name, value in paths.items()
            }
        # Given a missing input, Snakemake would skip the rule and use whatever is at its outputs.
        for file in entry.list_inputs(UserFile):
            if not file.path.is_file():
                exit_with_error(f"{file.path}: no such file")
        return files

    return unpack(get_inputs)


def track_model(wildcards):
    """For `input:` of `fetch_model`: rerun it unless the revision in use is on this machine."""
    if not (model := get_model(wildcards.model)).is_fetched():
        force_rerun([model.record_path])
    return []


def is_rule_up_to_date(rule_name):
    tracked = getattr(rules, rule_name)
    return fingerprints.is_up_to_date(
        str(tracked.log[0]), TRACKED_RULES[rule_name], tracked.params, tracked.output
    )


def track_inputs(rule_name, /, **inputs):
    """For `input:` of a table, figure or page: return `inputs` and the script, and rerun the job if any changed."""

    def get_inputs(wildcards):
        tracked = getattr(rules, rule_name)
        script = os.path.normpath(ROOT / "workflow" / "rules" / tracked.rule.script)
        files = TRACKED_RULES[rule_name] = map_paths(str, inputs | {"script": script})
        if not workflow.is_main_process:
            return files
        paths = {path for value in files.values() for path in (value if isinstance(value, list) else [value])}
        for path in paths:
            DEPENDENT_FILES[path].update(tracked.output)
        if paths & STALE_FILES or not is_rule_up_to_date(rule_name):
            force_rerun(tracked.output)
            return files
        # Only where the timestamp misleads, since `ancient` also keeps --forcerun from reaching this job.
        made_at = min(map(os.path.getmtime, filter(os.path.exists, [*tracked.output, tracked.benchmark])))
        return map_paths(lambda path: ancient(path) if os.path.getmtime(path) > made_at else path, files)

    return unpack(get_inputs)


def get_recomputed_file(wildcards):
    """For `input:` of `recompute`. `get_cache_status` makes the job of this file compute again."""
    entries = [*list_planned_entries(), *list_published_runs()]
    if not any(get_cache_status(entry) == "recompute" for entry in entries):
        exit_with_error(f"setting `recompute`: name a file of a cached result, such as {RUN}/curve.parquet")
    return str(Path(settings.recompute))
