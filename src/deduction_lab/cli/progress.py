"""A Snakemake logger plugin that shows a run's progress, warnings and failures in place of Snakemake's log.

The published `rich` plugin shows nothing of a job's own log, and prints no line for a job when piped.
"""

import logging
import os
import re
import signal
import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from deduction_lab.cli.slurm import SUBMISSION_PATTERN
from deduction_lab.errors import diagnose_full_disk
from deduction_lab.jobs import log_file
from deduction_lab.jobs.context import FULL_DISK_STATUS

_MAX_JOB_ROWS, _TAIL_LINE_COUNT = 12, 5
_LISTING_RULES = "unused", "remove_unused", "recompute"  # Their log is the requested output.
_CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Messages without an event are identified by their text. Any that matches no pattern is printed.
_ROUTINE_MESSAGE = re.compile(
    "Assuming unrestricted|Building DAG|Using shell|Conda environments: ignored|Select jobs|Elapsed time"
    "|Activating conda|Shutting down|Exiting because|Removing output files of failed|SLURM run ID|Auto-selected"
    "|Cleaning up SLURM|Updating checkpoint|Group jobs: inactive"
    "|(WorkflowError:\n)?At least one job did not complete"
)
_RESTART = re.compile(r"Trying to restart job (\d+)")
_MISSING_OUTPUT = re.compile(r"Job (\d+) +completed successfully, but")
_EXIT_STATUS = re.compile(r"returned non-zero exit status (\d+)|died with <Signals\.\w+: (\d+)>")
_LOG_PATH_PREFIX = "Complete log(s): "


@dataclass
class _Job:
    name: str
    log_path: str
    start_time: float
    cluster_id: str = ""


def _format_elapsed(start_time: float) -> str:
    return str(timedelta(seconds=round(time.time() - start_time)))


def _make_text(message: str, style: str = "") -> Text:
    """Users' names and prompts reach the logs, and must not be read as markup or move the cursor."""
    return Text(_CONTROL_SEQUENCE.sub("", message), style)


def _describe_exit_status(status: int) -> str:
    """A shell reports 128 plus the number of the signal that ended a command."""
    if status == FULL_DISK_STATUS:
        return f"error: {diagnose_full_disk(os.strerror(status))}"
    if status - 128 == signal.SIGKILL:
        return "error: the job was killed, most likely because memory ran out"
    if status - 128 in signal.valid_signals():
        return f"error: the job ended on signal {status - 128} ({signal.strsignal(status - 128)})"
    return f"error: the job ended with exit status {status}"


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The run outlives a reader such as `head`."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    def print_text(self, message: str, style: str = "") -> None:
        self.print(_make_text(message, style), soft_wrap=True)


class LogHandler(LogHandlerBase):
    """Writes progress to stdout, and warnings and errors to stderr."""

    writes_to_stream = has_filter = has_formatter = True
    writes_to_file = needs_rulegraph = False

    def __post_init__(self) -> None:
        os.environ[log_file.DISPLAY_VARIABLE] = "1"
        self._job_count = self._finished_count = self._cached_count = 0
        self._start_time = time.time()
        self._running: dict[int, _Job] = {}
        self._failures: dict[int, tuple[str, str]] = {}  # Each job's name and the last line of its cause.
        self._printed_warnings: set[str] = set()
        # By thread: a local job's exit status is logged just before its JOB_ERROR, and names no job.
        self._exit_statuses: dict[int | None, int] = {}
        self._is_interrupted = False
        no_color = self.common_settings.nocolor or None  # None leaves it to NO_COLOR.
        self._stdout = _Console(no_color=no_color)
        self._is_live = self._stdout.is_interactive and sys.stdout.isatty()
        is_shared = self._is_live and sys.stderr.isatty()
        self._stderr = self._stdout if is_shared else _Console(stderr=True, no_color=no_color)
        self._live = Live(
            get_renderable=self._render_progress,
            console=self._stdout,
            refresh_per_second=1,
            transient=True,
            redirect_stderr=is_shared,
        )

    def emit(self, record: Any) -> None:
        try:
            self._handle_event(record)
        except Exception:
            self.handleError(record)

    def close(self) -> None:
        self._live.stop()
        super().close()

    def _handle_event(self, record: Any) -> None:
        match getattr(record, "event", None):
            case LogEvent.RUN_INFO:
                self._start_run(record.stats["total"])
            case LogEvent.PROGRESS:
                self._job_count = record.total
            case LogEvent.JOB_INFO:
                log_path = str(record.log[0]) if record.log else ""
                name = log_file.format_job_name(record.rule_name, log_path, record.wildcards.values())
                self._running[record.jobid] = _Job(name, log_path, record.created)
            case LogEvent.JOB_FINISHED:
                self._finish_job(self._running.pop(record.job_id))
            case LogEvent.JOB_ERROR:
                status = self._exit_statuses.pop(record.thread, None)
                self._fail_job(record.jobid, record.rule_msg or "", status, record.log)
            case None | LogEvent.ERROR:
                self._handle_message(record)

    def _handle_message(self, record: logging.LogRecord) -> None:
        text, is_error = record.getMessage().rstrip(), record.levelno >= logging.ERROR
        if _ROUTINE_MESSAGE.match(text):
            return
        if self._running and is_error and (found := _EXIT_STATUS.search(text)):
            self._exit_statuses[record.thread] = int(found[1]) if found[1] else 128 + int(found[2])
        elif is_error and (found := _MISSING_OUTPUT.search(text)):
            self._fail_job(int(found[1]), text)
        elif is_error and (message := diagnose_full_disk(text)):  # Snakemake's text blames write permissions.
            self._stderr.print_text(f"error: {message}", "red")
        elif (found := SUBMISSION_PATTERN.match(text)) and (job := self._running.get(int(found[1]))):
            job.cluster_id = found[2]
            if not self._is_live:
                self._stdout.print_text(f"submitted {job.name} as job {job.cluster_id}")
        elif found := _RESTART.match(text):
            self._stderr.print_text(f"trying again: {self._failures.pop(int(found[1]), [text])[0]}", "yellow")
        elif text.startswith("Terminating processes on user request"):
            self._is_interrupted = True
            self._stderr.print_text("Stopping the running jobs.", "yellow")
        elif text.startswith(_LOG_PATH_PREFIX):
            self._end_run(text.removeprefix(_LOG_PATH_PREFIX))
        elif record.levelno >= logging.WARNING:
            self._stderr.print_text(text, "red" if is_error else "yellow")
        else:
            # Before any job, stdout may carry the requested output, such as a graph.
            (self._stdout if self._job_count else self._stderr).print_text(text)

    def _start_run(self, job_count: int) -> None:
        self._job_count = job_count
        if self._is_live:
            self._live.start(refresh=True)
            self._stdout.show_cursor()  # Otherwise a killed run would leave it hidden.
        else:
            self._stdout.print_text(f"Jobs to run: {job_count}")

    def _render_progress(self) -> Group:
        """Return the bar, and for each running job its time, its name and the last line of its log."""
        failed = f", {len(self._failures)} failed" if self._failures else ""
        counts = f"{self._finished_count}/{self._job_count} jobs{failed}, {_format_elapsed(self._start_time)}"
        header = Table.grid(padding=(0, 1))
        header.add_row(ProgressBar(self._job_count, self._finished_count, self._stdout.width // 4), counts)
        jobs, rows = list(self._running.values()), []
        for job in jobs[:_MAX_JOB_ROWS]:
            lines = log_file.read_log_lines(job.log_path) or [job.cluster_id and f"job {job.cluster_id}"]
            row = _make_text(f"{_format_elapsed(job.start_time):>9}  {job.name}  ") + _make_text(
                lines[-1], "dim"
            )
            # Leaves space for the terminal to echo ^C, which would otherwise wrap the line.
            row.truncate(self._stdout.width - 3, overflow="ellipsis")
            rows.append(row)
        return Group(
            header, *rows, *([f"{'':11}and {len(jobs) - len(rows)} more"] if jobs[len(rows) :] else [])
        )

    def _print_warnings(self, job: _Job, lines: list[str]) -> None:
        for line in lines:
            # Once each, since every job on the same file or model repeats it.
            if line.startswith(log_file.WARNING_PREFIX) and line not in self._printed_warnings:
                self._printed_warnings.add(line)
                self._stderr.print_text(f"[{job.name}] {line}", "yellow")

    def _finish_job(self, job: _Job) -> None:
        self._finished_count += 1
        lines = log_file.read_log_lines(job.log_path)
        self._print_warnings(job, lines)
        is_cached = any(line.startswith(log_file.CACHE_HIT_PREFIX) for line in lines)
        self._cached_count += is_cached
        if not self._is_live:
            count = f"{self._finished_count}/{max(self._job_count, self._finished_count)}"
            detail = "cached" if is_cached else _format_elapsed(job.start_time)
            self._stdout.print_text(f"[{count}] {job.name} ({detail})")
        if job.name.partition(" ")[0] in _LISTING_RULES:
            self._stdout.print_text("\n".join(lines))

    def _fail_job(self, job_id: int, reason: str, status: int | None = None, log_paths: Any = ()) -> None:
        """`reason` is Snakemake's or the scheduler's message, and `log_paths` may include the scheduler's log."""
        if (job := self._running.pop(job_id, None)) is None:
            return
        lines = log_file.read_log_lines(job.log_path)
        self._print_warnings(job, lines)
        if (
            self._is_interrupted
            or status == 128 + signal.SIGINT
            or log_file.INTERRUPTED_MESSAGE in lines[-1:]
        ):
            return
        fallback = [*lines[-_TAIL_LINE_COUNT:], _describe_exit_status(status) if status else reason.strip()]
        cause = log_file.get_error_lines(lines) or list(filter(None, fallback))
        self._failures[job_id] = job.name, (cause or ["see its log"])[-1]
        paths = filter(os.path.exists, dict.fromkeys([job.log_path, *map(str, log_paths)]))
        self._stderr.print_text(f"FAILED {job.name}", "bold red")
        self._stderr.print_text("\n".join(f"  {line}" for line in [*cause, *map("log: {}".format, paths)]))

    def _end_run(self, log_path: str) -> None:
        self._live.stop()
        self._stdout.print_text(f"Snakemake's log: {log_path}", "dim")
        summary = (
            f"Jobs done: {self._finished_count} of {self._job_count}, in {_format_elapsed(self._start_time)}."
        )
        summary += f" Reused from the cache: {self._cached_count}." if self._cached_count else ""
        if self._failures:
            names, causes = zip(*self._failures.values(), strict=True)
            self._stderr.print_text(f"{summary} Failed: {', '.join(names)}", "bold red")
            self._stderr.print_text(
                "\n".join(dict.fromkeys(causes)), "red"
            )  # Other jobs' lines may have followed.
        elif self._finished_count < self._job_count:
            self._stderr.print_text(f"{summary} Run the same command again to resume.", "yellow")
        else:
            self._stdout.print_text(summary, "green")
