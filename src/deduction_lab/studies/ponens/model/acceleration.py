"""Two ways to speed up a training step on a GPU: `torch.compile` and CUDA graphs."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import cache

import torch

from deduction_lab.errors import get_first_line
from deduction_lab.studies.ponens.model.batches import Batch

log = logging.getLogger(__name__)
# Optimizers allocate their state, and libraries select their kernels, in steps that precede the capture.
_WARMUP_STEPS = 3


@cache
def _can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda tensor: tensor + 1)(torch.zeros(2, device=device))
    except (
        Exception
    ) as error:  # The type depends on the cause: Python's version, Triton, the C compiler, the GPU.
        log.warning("training in eager mode, since torch.compile failed: %s", get_first_line(error))
        return False
    return True


def compile_if_supported[Result](
    function: Callable[[Batch], Result], device: torch.device
) -> Callable[[Batch], Result]:
    """Return `function` compiled, or unchanged if `torch.compile` does not work on `device`."""
    return torch.compile(function, dynamic=False) if _can_compile(device) else function


class CudaGraphStep:
    """Captures `step` as one CUDA graph for each batch shape, which removes the cost of kernel launches."""

    def __init__(self, step: Callable[[Batch], None]) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.call_counts: Counter[torch.Size] = Counter()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Batch]] = {}

    def __call__(self, batch: Batch) -> None:
        """Run `step` on `batch`: eagerly for the first `_WARMUP_STEPS` calls, and then as a graph."""
        shape = batch.tokens.shape
        self.call_counts[shape] += 1
        if self.call_counts[shape] <= _WARMUP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if shape not in self.graphs:
            graph, static_batch = torch.cuda.CUDAGraph(), Batch(*map(torch.clone, batch))
            with torch.cuda.graph(graph, stream=self.stream):
                self.step(static_batch)
            self.graphs[shape] = graph, static_batch
        graph, static_batch = self.graphs[shape]
        for target, source in zip(static_batch, batch, strict=True):
            target.copy_(source)
        graph.replay()
