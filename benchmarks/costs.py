"""Rewrite the Cost column of docs/figures.md from the benchmark files of a finished `quick` run.

    python benchmarks/costs.py

Run it in the directory of that run. A target's cost is the elapsed seconds of all of its jobs.
"""

import re
from pathlib import Path

import pandas as pd
from snakemake.api import SnakemakeApi
from snakemake.settings.types import DAGSettings, OutputSettings, Quietness, ResourceSettings

from deduction_lab.locations import ROOT

# A table row that ends with a cost, or the sentence that gives a group's.
COST_PATTERN = re.compile(
    r"^(\|.*\| )[\d,]+( \|)$|^(The target `\w+` .* at a cost of )[\d,]*\d()", re.MULTILINE
)


def measure_seconds(targets):
    """Return the total seconds of the jobs of `targets`. Exit if a job has no benchmark or was a cache hit."""
    with SnakemakeApi(OutputSettings(dryrun=True, quiet={Quietness.ALL})) as api:
        workflow = api.workflow(ResourceSettings(cores=1), snakefile=ROOT / "workflow" / "Snakefile")
        workflow.dag(DAGSettings(targets=set(targets))).execute_workflow("dryrun")
        jobs = [
            job for job in workflow._workflow.dag.jobs if job.benchmark and job.rule.name != "fetch_model"
        ]
    for job in jobs:
        if not Path(job.benchmark).exists() or "cache hit:" in Path(job.log[0]).read_text():
            raise SystemExit(
                f"{job.benchmark} does not time a computation; run the workflow in an empty directory"
            )
    return sum(pd.read_csv(str(job.benchmark), sep="\t")["s"].mean() for job in jobs)


def replace_cost(match):
    """Return the text of `match`, a match of `COST_PATTERN`, with the measured cost of its targets."""
    prefix, suffix = (group for group in match.groups() if group is not None)
    cell = next(cell for cell in prefix.split("|") if "`" in cell)
    seconds = measure_seconds(re.findall(r"`(\w+)`", cell))
    return f"{prefix}{max(5, int(float(f'{seconds:.2g}'))):,}{suffix}"


if __name__ == "__main__":
    page = ROOT / "docs" / "figures.md"
    page.write_text(COST_PATTERN.sub(replace_cost, page.read_text()))
