"""The context in which every workflow script runs: a log file, a device, and one-line errors."""

import atexit
import errno
import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from deduction_lab.errors import InputError, diagnose_full_disk, get_first_line
from deduction_lab.jobs.log_file import DISPLAY_VARIABLE, INTERRUPTED_MESSAGE, LevelFormatter, format_job_name

log = logging.getLogger("deduction_lab")
# On a full disk the log cannot hold the cause, so the exit status carries it.
FULL_DISK_STATUS = errno.ENOSPC


def _assign_gpu(stack: ExitStack) -> None:
    """Restrict the job to one GPU until `stack` closes. Raises `InputError` if torch cannot use it."""
    from deduction_lab import host
    from deduction_lab.devices import diagnose_gpu

    if len(host.list_gpus()) > 1:
        os.environ["CUDA_VISIBLE_DEVICES"], lock = host.select_least_loaded_gpu(Path(".snakemake/gpu-leases"))
        stack.callback(lock.release)
    if error := diagnose_gpu():
        raise InputError(
            f"this job was given a GPU, but {error}; choose another build of torch "
            "(docs/install.md), or run with `--config device=cpu`"
        )


def _configure_logging(path: str, label: str) -> None:
    """Log to the file at `path`, and without the progress display also to stderr, prefixed with `label`."""
    logging.raiseExceptions = False  # Otherwise each message that a full disk rejects prints a traceback.
    log.setLevel(logging.INFO)
    log.propagate = False
    if not os.getenv(DISPLAY_VARIABLE):
        stderr_handler = logging.StreamHandler()
        stderr_handler.setFormatter(LevelFormatter(f"[{label}] "))
        log.addHandler(stderr_handler)
    file_handler = logging.FileHandler(path, "w", "utf-8")
    file_handler.setFormatter(LevelFormatter())
    log.addHandler(file_handler)
    if os.getenv(DISPLAY_VARIABLE) and file_handler.stream:
        # Libraries' output would corrupt the progress display, so it goes to the log too.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file_handler.stream.fileno(), stream.fileno())
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # transformers reads it too.


def _skip_final_collection() -> None:
    gc.freeze()
    # Triton's bindings then report the uncollected objects as leaks, which would follow the job's error.
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _configure_gc() -> None:
    """Avoid full collections, which traverse all of the libraries' objects and take a third of a short job.

    The young generations, which may hold tensors, are collected as often as by default.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_final_collection)


def _log_failure(error: Exception) -> int:
    """End the log with the cause of `error`, and return the job's exit status."""
    if message := diagnose_full_disk(error):
        log.error("%s", message)
        return FULL_DISK_STATUS
    if isinstance(error, InputError):
        log.error("%s", error)
    else:
        log.info("failed", exc_info=error)
        log.error("%s: %s", type(error).__name__, get_first_line(error))
    return 1


@contextmanager
def run_job(snakemake: Any) -> Iterator[None]:
    """Run the block as the job of a script's `snakemake` object: with its log file, and only its own GPU.

    An exception is logged, and exits the process. Scripts import the rest of the package inside the block, so
    that it covers those imports too. It imports torch only if the job has the resource `gpu`.
    """
    _configure_gc()
    with ExitStack() as stack:
        try:
            log_path = str(snakemake.log[0])
            _configure_logging(log_path, format_job_name(snakemake.rule, log_path, snakemake.wildcards))
            if snakemake.resources.get("gpu"):
                _assign_gpu(stack)
            else:
                os.environ["CUDA_VISIBLE_DEVICES"] = ""
            yield
        except KeyboardInterrupt:
            log.info(INTERRUPTED_MESSAGE)
            sys.exit(130)
        except Exception as error:
            sys.exit(_log_failure(error))
