"""The format of a job's log file, which the job writes and the progress display reads."""

import logging
from collections.abc import Iterable
from pathlib import Path

# The progress display sets this environment variable. Jobs then write to their log files only.
DISPLAY_VARIABLE = "DEDUCTION_LAB_WATCHED"
INTERRUPTED_MESSAGE = "interrupted"
WARNING_PREFIX, ERROR_PREFIX, CACHE_HIT_PREFIX = "warning: ", "error: ", "cache hit:"


class LevelFormatter(logging.Formatter):
    """Starts each message with `prefix`, followed by the level if it is a warning or an error."""

    def __init__(self, prefix: str = "") -> None:
        super().__init__()
        self._prefix = prefix

    def formatMessage(self, record: logging.LogRecord) -> str:
        level = {logging.WARNING: WARNING_PREFIX, logging.ERROR: ERROR_PREFIX}.get(record.levelno, "")
        return f"{self._prefix}{level}{record.message}"


def format_job_name(rule: str, log_path: str, wildcards: Iterable[str]) -> str:
    """Return `rule`, followed by NAME if `log_path` ends in logs/<rule>/NAME.log, and else by the `wildcards`."""
    _, found, name = log_path.partition(f"logs/{rule}/")
    return " ".join([rule, *([name.removesuffix(".log")] if found else wildcards)])


def read_log_lines(path: str) -> list[str]:
    """Return the non-blank lines of the log at `path`, or none if it cannot be read."""
    try:
        return [line for line in Path(path).read_text("utf-8", "replace").splitlines() if line.strip()]
    except OSError:
        return []


def get_error_lines(lines: list[str]) -> list[str]:
    """Return `lines` from the last error on, or none if the job logged no error."""
    starts = [index for index, line in enumerate(lines) if line.startswith(ERROR_PREFIX)]
    return lines[starts[-1] :] if starts else []
