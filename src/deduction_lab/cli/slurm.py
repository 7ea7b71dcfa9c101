"""What Snakemake's SLURM plugin leaves unhandled: jobs of a killed run, pre-empted jobs, and purged jobs."""

import logging
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from itertools import count
from threading import Thread

from deduction_lab.errors import InputError, get_first_line

SUBMISSION_PATTERN = re.compile(r"(?:Submitted job|Job) (\d+) .*with (?:SLURM|external) jobid '?([^\s']+)")
_ACTIVE_STATES = {"PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "COMPLETING"}
# With `--slurm-requeue` the plugin waits indefinitely on these, although they are final.
_DROPPED_STATES = {"PREEMPTED", "NODE_FAIL"}
_QUERY_TIMEOUT_SECONDS = 60
_STARTUP_ATTEMPTS = 10
# At the default interval that is ten minutes, in which the plugin queries at least three times.
_PURGED_POLL_COUNT = 20


def _print_message(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _run_command(*command: str) -> str:
    """Return the output of a SLURM command. Raises `SubprocessError` if it fails or times out."""
    return subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=_QUERY_TIMEOUT_SECONDS
    ).stdout


def _describe_failure(error: subprocess.SubprocessError) -> str:
    stderr = error.stderr.strip() if isinstance(error, subprocess.CalledProcessError) else ""
    return stderr.rpartition("\n")[2] or get_first_line(error)


def _query_job_states() -> dict[str, str]:
    """Return the state, by job id, of the user's jobs that Snakemake submitted from the working directory."""
    output = _run_command("squeue", "--me", "--noheader", "--states=all", "--format=%i\t%T\t%Z\t%k")
    rows = (line.split("\t", 2) for line in output.splitlines())
    return {row[0]: row[1] for row in rows if row[-1].startswith(f"{os.getcwd()}\trule_")}


def _filter_jobs(job_states: dict[str, str], states: Collection[str]) -> set[str]:
    return {job_id for job_id, state in job_states.items() if state in states}


def _query_with_retries(interval_seconds: float) -> dict[str, str]:
    for attempt in count(1):
        try:
            job_states = _query_job_states()
            break
        except subprocess.SubprocessError as error:
            cause = _describe_failure(error)
            if attempt == _STARTUP_ATTEMPTS:
                raise InputError(f"`squeue` failed {attempt} times in a row: {cause}") from None
            _print_message(f"warning: `squeue` failed, and is tried again: {cause}")
            time.sleep(interval_seconds)
    return job_states


def wait_for_earlier_jobs(interval_seconds: float) -> None:
    """Wait for the jobs that a killed run left in the queue, so that none is submitted twice.

    Polls every `interval_seconds`. Raises `InputError` if `squeue` fails ten times in a row.
    """
    if job_ids := _filter_jobs(_query_with_retries(interval_seconds), _ACTIVE_STATES):
        _print_message(
            "Waiting for the jobs of an earlier run in this directory. To have them submitted again, and "
            f"resumed from their checkpoints: scancel {' '.join(sorted(job_ids))}"
        )
    while job_ids:
        time.sleep(interval_seconds)
        job_ids &= _filter_jobs(_query_with_retries(interval_seconds), _ACTIVE_STATES)


class QueueMonitor(logging.Filter):
    """Compares the queue with the jobs that Snakemake waits for, which it learns as a filter of Snakemake's log."""

    def __init__(self, earlier_job_ids: Collection[str]) -> None:
        super().__init__()
        self._earlier_job_ids = set(earlier_job_ids)
        self._awaited: dict[int, str] = {}  # SLURM's job ids, by Snakemake's.
        self._purged_poll_count = 0

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        if fields.get("event") in ("job_finished", "job_error"):
            self._awaited.pop(fields.get("job_id", fields.get("jobid", -1)), None)
        elif submission := SUBMISSION_PATTERN.match(str(record.msg)):
            self._awaited[int(submission[1])] = submission[2]
        return True

    def poll_queue(self) -> None:
        """Requeue dropped jobs, and interrupt the run if it waits only for jobs that SLURM has purged."""
        job_states = _query_job_states()
        for job_id in _filter_jobs(job_states, _DROPPED_STATES) - self._earlier_job_ids:
            _run_command("scontrol", "requeue", job_id)
            _print_message(f"SLURM dropped job {job_id}, so it was requeued.")
        awaited = sorted(self._awaited.copy().values())
        is_stuck = awaited and job_states.keys().isdisjoint(awaited)
        self._purged_poll_count = self._purged_poll_count + 1 if is_stuck else 0
        if self._purged_poll_count == _PURGED_POLL_COUNT:
            _print_message(
                f"error: SLURM no longer lists job {', '.join(awaited)}, and Snakemake has not seen it end. "
                "Finished results are kept; run the same command again."
            )
            os.kill(os.getpid(), signal.SIGINT)


def start_queue_monitor(interval_seconds: float) -> None:
    """Poll the queue every `interval_seconds` until this process ends; see `QueueMonitor.poll_queue`.

    Call it before any job is submitted. Raises `InputError` if the first `squeue` fails ten times in a row.
    """
    monitor = QueueMonitor(_query_with_retries(interval_seconds))
    logging.getLogger("snakemake.logging").addFilter(monitor)

    def poll_forever() -> None:
        while True:
            time.sleep(interval_seconds)
            try:
                monitor.poll_queue()
            except subprocess.SubprocessError as error:  # A busy controller answers a later poll.
                _print_message(f"warning: {_describe_failure(error)}")

    Thread(target=poll_forever, daemon=True).start()


def choose_status_command() -> str:
    """Return `sacct` if the cluster has an accounting database, which never purges a job, and else `squeue`.

    The plugin's default is `sacct` wherever it is installed, and then waits indefinitely without accounting.
    """
    try:
        _run_command("sacct", "--allocations", "--noheader", "--clusters=all", "--starttime=now")
    except (OSError, subprocess.SubprocessError):
        return "squeue"
    return "sacct"
