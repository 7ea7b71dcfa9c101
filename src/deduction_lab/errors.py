"""The error that users can act on, and one-line descriptions of other errors."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

# Matched as text, since safetensors, pyarrow and Snakemake pass on the message without the errno.
_FULL_DISK_MESSAGES = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


class InputError(ValueError):
    """A bad setting, file or row. Its message is one line that names the cause."""


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefix the message of an `InputError` raised in this block with `source`, such as a file's path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its repr if the message is empty."""
    return (str(error).strip() or repr(error)).splitlines()[0]


def diagnose_full_disk(error: BaseException | str | None) -> str | None:
    """Return a one-line message if `error`, or an exception that led to it, reports a full disk or quota."""
    while error is not None:
        for message in _FULL_DISK_MESSAGES:
            if message in str(error):
                path = getattr(error, "filename", None)
                return (
                    f"the disk is full ({message}{f': {path}' if path else ''}). "
                    "Free some space, and run the same command again"
                )
        error = getattr(error, "__cause__", None) or getattr(error, "__context__", None)
    return None
