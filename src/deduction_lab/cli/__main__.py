"""`deduction-lab [SNAKEMAKE ARGS]`: run the workflow in the current directory."""

import io
import sys
from argparse import Namespace
from contextlib import redirect_stderr
from pathlib import Path

from snakemake.cli import args_to_api, parse_args
from snakemake.common import SNAKEFILE_CHOICES
from snakemake.exceptions import print_exception
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

from deduction_lab.cli import progress
from deduction_lab.cli.arguments import SNAKEFILE, translate_arguments
from deduction_lab.errors import diagnose_full_disk
from deduction_lab.locations import ROOT

_FULL_LOG_OPTION = "--full-log"
_HELP = f"""\
Runs Deduction Lab's workflow in the current directory: all of it, or the targets that are named.

  --list-target-rules   list the targets
  --config KEY=VALUE    change a setting, such as preset=full
  {_FULL_LOG_OPTION}            print Snakemake's log and every job's, in place of the progress

Every option of Snakemake works too:
"""


def _needs_snakemake_log(args: Namespace) -> bool:
    """Return whether `args` has an option whose effect is on Snakemake's own log."""
    options = "dryrun", "logger", "quiet", "verbose", "printshellcmds", "show_failed_logs", "debug_dag"
    return any(getattr(args, option) for option in options)


def _warn_about_local_snakefile(selected_snakefile: Path) -> None:
    """Warn if `snakemake` would run a Snakefile of the working directory, and this command does not."""
    local = next(filter(Path.exists, SNAKEFILE_CHOICES), None)
    if local and selected_snakefile == SNAKEFILE and local.resolve() not in (SNAKEFILE, ROOT / "Snakefile"):
        print(
            f"warning: ./{local} is ignored, and Deduction Lab's own workflow runs. "
            f"To run that file, add `--snakefile {local}`.",
            file=sys.stderr,
        )


def _run_workflow(arguments: list[str]) -> bool:
    """Run Snakemake with the user's `arguments`, and return whether it succeeded."""
    if {"-h", "--help"} & set(arguments):
        print(_HELP)
    parser_output = io.StringIO()
    try:
        with redirect_stderr(parser_output):
            parser, args = parse_args(translate_arguments([a for a in arguments if a != _FULL_LOG_OPTION]))
    finally:
        # Without the notice of the default profile, which the user did not choose.
        lines = parser_output.getvalue().splitlines(keepends=True)
        sys.stderr.writelines(
            line for line in lines if not line.startswith("Using workflow specific profile")
        )
    _warn_about_local_snakefile(Path(args.snakefile))
    if _FULL_LOG_OPTION not in arguments and not _needs_snakemake_log(args):
        # Snakemake discovers only plugins that are separate packages.
        LoggerPluginRegistry().register_plugin("progress", progress)
        args.logger = ["progress"]
    # Under any such limit, each finished job leaves a timer that wakes the scheduler every second, until it fills
    # a core. Snakemake's default is more than this workflow ever starts.
    if vars(args.max_jobs_per_timespan) == {"max_jobs": 100, "timespan": 1}:
        args.max_jobs_per_timespan = None
    return bool(args_to_api(args, parser))


def main() -> None:
    """Run the command, and exit with status 0 on success, 130 on an interrupt, and 1 on an error."""
    sys.argv[0] = "deduction-lab"  # For the parser's messages.
    try:
        sys.exit(0 if _run_workflow(sys.argv[1:]) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if message := diagnose_full_disk(error):
            sys.exit(f"error: {message}")
        print_exception(error)
        sys.exit(1)


if __name__ == "__main__":
    main()
