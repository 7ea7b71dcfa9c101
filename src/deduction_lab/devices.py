"""Device selection and capability checks."""

import logging
import warnings
from functools import cache

import torch

from deduction_lab.errors import get_first_line

log = logging.getLogger(__name__)


def diagnose_gpu(device: str = "cuda") -> str | None:
    """Return why torch cannot compute on `device`, or None if it can.

    It runs a kernel, since `torch.cuda.is_available` is also true for a GPU that the build has no kernels for.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # They repeat the exception.
            torch.ones(1, device=device).item()
    except Exception as error:  # Its type differs with the build and the cause.
        return f"torch {torch.__version__} cannot use it ({get_first_line(error).split('. ')[0]})"
    return None


@cache
def _has_usable_gpu() -> bool:
    if not torch.cuda.is_available():
        return False
    if error := diagnose_gpu():
        log.warning("using the CPU: there is a GPU, but %s", error)
    return not error


def get_default_device() -> torch.device:
    """Return `cuda` if this process can use a GPU, else `cpu`. A workflow job sees only its assigned GPU."""
    return torch.device("cuda" if _has_usable_gpu() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native instructions for bfloat16 matmuls."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
