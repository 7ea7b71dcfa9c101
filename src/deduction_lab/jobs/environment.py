"""The environment variables that the workflow's jobs inherit."""

import os
import sys

from deduction_lab.locations import INSTALLED, PACKAGE


def _prepend_path(variable: str, directory: str) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [directory, os.getenv(variable)]))


def prepare_job_environment() -> None:
    """Set PATH and PYTHONPATH, so that jobs find this interpreter and this package."""
    if " " in sys.executable:
        # Snakemake puts the interpreter's path into commands unquoted, so let PATH find it.
        directory, sys.executable = os.path.split(sys.executable)
        _prepend_path("PATH", directory)
    if not INSTALLED:
        # Jobs in a conda environment import the package from this checkout.
        _prepend_path("PYTHONPATH", str(PACKAGE.parent))
