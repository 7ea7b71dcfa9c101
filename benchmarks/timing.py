"""Wall-clock timing. This module does not import torch, so it can time that import too."""

import time
from collections.abc import Callable
from typing import Any


def time_call(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `work` and its duration in seconds. `work` must synchronize with the GPU itself."""
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def time_after_warmup(work: Callable[[], Any]) -> tuple[Any, float]:
    """Time the second call of `work`. On a GPU, the first compiles kernels and grows the allocator's cache."""
    work()
    return time_call(work)
