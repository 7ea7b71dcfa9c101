"""Independent passes on separate CPU cores.

A pass is hundreds of short operations. Split over cores, each ends in a barrier, and all but one core idle while
Python runs. Concurrent whole passes need no barrier, since torch releases the GIL during an operation.
"""

import math
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

# More concurrent passes than this, or narrower ones, would contend for the GIL.
_MAX_WORKERS, _MIN_WIDTH = 4, 384


def run_in_threads[Result](passes: Sequence[Callable[[], Result]], hidden_states: Tensor) -> list[Result]:
    """Return the results of `passes`, which divide torch's threads. `hidden_states` gives the device and width."""
    thread_count = torch.get_num_threads()
    worker_count = math.gcd(thread_count, _MAX_WORKERS)
    if (
        not hidden_states.is_cpu
        or hidden_states.shape[-1] < _MIN_WIDTH
        or not 1 < worker_count <= len(passes)
    ):
        return [run_pass() for run_pass in passes]
    try:
        with ThreadPoolExecutor(
            worker_count, "pass", torch.set_num_threads, (thread_count // worker_count,)
        ) as pool:
            return list(pool.map(operator.call, passes))
    finally:
        torch.set_num_threads(thread_count)  # Otherwise every later thread would inherit the workers' count.
