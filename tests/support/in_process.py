"""Run the real workflow in the test's own process, scripts included, to save the start-up of each job."""

import logging
import os
import runpy
from collections import Counter
from contextlib import chdir, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import yaml
from snakemake.api import SnakemakeApi
from snakemake.benchmark import benchmarked
from snakemake.scheduling.greedy import SchedulerSettings as GreedySettings
from snakemake.settings import types as options
from snakemake.utils import update_config

from deduction_lab.locations import ROOT

TINY = ROOT / "tests" / "tiny"


class WorkflowExit(BaseException):
    """The Snakefile ended the process with an error."""


def merge_settings(*layers):
    """Merge settings files and dicts."""
    merged = {}
    for layer in layers:
        update_config(merged, yaml.safe_load(layer.read_text()) if isinstance(layer, Path) else layer)
    return merged


def _raise_exit(status):
    raise WorkflowExit(status)


def _run_script(script):
    names = {"input": "input", "output": "output", "params": "params", "log": "log", "rule": "rulename"}
    fields = {name: getattr(script, attribute) for name, attribute in names.items()}
    snakemake = SimpleNamespace(**fields, wildcards=script.wildcards, resources=script.resources)
    log = logging.getLogger("deduction_lab")
    state = log.level, log.propagate, list(log.handlers), logging.raiseExceptions
    try:
        with patch("deduction_lab.jobs.context._configure_gc"), benchmarked(None, script.bench_record):
            runpy.run_path(script.path.get_path_or_uri(secret_free=True), {"snakemake": snakemake})
    except SystemExit:
        raise RuntimeError(Path(script.log[0]).read_text()) from None
    finally:
        for handler in set(log.handlers) - set(state[2]):
            handler.close()
        log.level, log.propagate, log.handlers, logging.raiseExceptions = state


@contextmanager
def open_workflow(directory, settings, dry_run=True):
    """Yield Snakemake's API for our workflow in `directory`."""
    output = options.OutputSettings(dryrun=dry_run, quiet={options.Quietness.ALL})
    with (
        chdir(directory),
        patch.dict(os.environ),
        patch("os._exit", _raise_exit),
        patch("snakemake.script.PythonScript.evaluate", lambda script, edit=False: _run_script(script)),
        SnakemakeApi(output) as api,
    ):
        yield api.workflow(
            options.ResourceSettings(cores=1),
            options.ConfigSettings(config=settings, config_args=[]),
            snakefile=ROOT / "workflow" / "Snakefile",
        )


def get_globals(api):
    """Return the Snakefile's functions and constants."""
    return SimpleNamespace(**api._workflow.globals)


def _execute_targets(directory, settings, targets, executor, dag_options):
    with open_workflow(directory, settings, executor == "dryrun") as api:
        triggers = {options.RerunTrigger.MTIME}
        dag = api.dag(
            options.DAGSettings(set(targets), rerun_triggers=triggers, force_incomplete=True, **dag_options)
        )
        dag.execute_workflow(
            executor,
            execution_settings=options.ExecutionSettings(keep_going=True),
            scheduling_settings=options.SchedulingSettings(scheduler="greedy"),
            scheduler_settings=GreedySettings(),
        )
        get_globals(api).PLANNED_JOBS.clear()  # Or a dry run prints its summary when the tests end.
        jobs = api._workflow.dag.needrun_jobs(exclude_finished=False)
        return Counter(
            f"{job.rule.name} (hit)" if job.resources.get("cache") == "hit" else job.rule.name
            for job in jobs
            if not job.is_norun
        )


def run_targets(directory, settings, *targets, **dag_options):
    """Make `targets`, and return the number of jobs of each rule. A cache hit counts as `RULE (hit)`."""
    return _execute_targets(directory, settings, targets, "local", dag_options)


def plan_targets(directory, settings, *targets, **dag_options):
    """As `run_targets`, in a dry run."""
    return _execute_targets(directory, settings, targets, "dryrun", dag_options)
