import os
import re
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def lab():
    """Runs the workflow as a user would, in a directory, and returns its output."""

    def run_workflow(
        directory,
        *arguments,
        command=(sys.executable, "-m", "deduction_lab.cli"),
        fails=False,
        env=None,
    ):
        process = subprocess.run(
            [*map(str, command), *map(str, arguments)],
            cwd=directory,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )
        assert (process.returncode != 0) == fails, process.stdout[-6000:]
        return process.stdout

    return run_workflow


@pytest.fixture(scope="session")
def planned(lab):
    """The number of jobs of each rule that a run would start."""

    def count_planned_jobs(directory, *arguments, **options):
        output = lab(directory, *arguments, "--dry-run", "--quiet", "rules", **options)
        counts = {rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", output, re.MULTILINE)}
        return {rule: count for rule, count in counts.items() if rule not in ("total", "all")}

    return count_planned_jobs
