"""`deduction-lab-paper-runs`: train the next paper-size runs for a given time, and export them as one archive.

It needs neither Snakemake nor a network. To add the archive to the shipped results, unpack it in
docs/results/paper_runs/.
"""

import argparse
import logging
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from deduction_lab.config.settings import Settings, load_settings
from deduction_lab.devices import get_default_device
from deduction_lab.errors import InputError
from deduction_lab.reporting import shipped
from deduction_lab.studies.ponens.experiments.plan import Planner
from deduction_lab.studies.ponens.paper_runs import summarise_paper_runs, train_paper_runs
from deduction_lab.tables import write_table

log = logging.getLogger("deduction_lab.cli.paper_runs")  # `__name__` differs under `python -m`.


def export_paper_runs(settings: Settings, minutes: float, work_directory: Path, archive: Path) -> None:
    """Train for `minutes`, and write the shipped runs, the new runs and their summary tables to `archive`.

    The archive is rewritten after each run, so an interrupted call keeps the runs that it completed.
    """
    planner = Planner(settings.ponens, settings.ponens.recipe, settings.precision)
    device = get_default_device()
    if minutes and device.type == "cpu":
        log.warning("no usable GPU was found; one epoch of a paper-size model takes hours on a CPU")
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        if (shipped.SHIPPED_DIRECTORY / "runs").is_dir():
            shutil.copytree(shipped.SHIPPED_DIRECTORY / "runs", root / "runs")

        def write_archive() -> None:
            (root / "tables").mkdir(exist_ok=True)
            for target, tables in summarise_paper_runs(root / "runs", settings.ponens).items():
                for panel, table in tables.items():
                    name = target if panel == "main" else f"{target}_{panel}"
                    write_table(table, root / "tables" / f"{name}.csv")
            Path(shutil.make_archive(f"{archive}.part", "zip", root)).replace(archive)

        for run in train_paper_runs(planner, root / "runs", work_directory, device, 60 * minutes):
            write_archive()
            log.info("exported %s to %s", run.name, archive)
        write_archive()


def main() -> None:
    """Parse the command line, and call `export_paper_runs`."""
    parser = argparse.ArgumentParser("deduction-lab-paper-runs", description=__doc__)
    parser.add_argument(
        "--minutes", type=float, required=True, help="the training time; 0 only rebuilds the tables"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("results/paper_runs.zip"), help="the archive to write"
    )
    parser.add_argument(
        "--work-directory", type=Path, default=Path("results/paper_runs"), help="for checkpoints and weights"
    )
    parser.add_argument(
        "--configfile", type=Path, help="settings, such as another list of `ponens.paper_runs`"
    )
    options = parser.parse_args()
    if not options.minutes >= 0:
        parser.error(f"--minutes must be 0 or more, not {options.minutes}")
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("deduction_lab").setLevel(logging.INFO)
    try:
        overrides = yaml.safe_load(options.configfile.read_bytes()) if options.configfile else {}
        settings = load_settings((overrides or {}) | {"preset": "paper"})
        export_paper_runs(settings, options.minutes, options.work_directory, options.output)
    except (InputError, OSError, yaml.YAMLError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
