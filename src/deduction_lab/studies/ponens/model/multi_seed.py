"""Train several seeds in one process, so that their small kernels run concurrently on a GPU.

    host      queue 0, queue 1, queue 0, queue 1, …
    stream 0         ──step of seed 0──▶──step of seed 0──▶
    stream 1                  ──step of seed 1──▶──step of seed 1──▶

The host queues one step at a time, so it never blocks on one stream's full queue while the others are idle.

Each seed runs the same kernels as it would alone, so its results do not depend on the other seeds. One batched
model would not guarantee that, since a matmul's rounding depends on the batch size.
"""

from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext

import torch

from deduction_lab.studies.ponens.model.runs import TrainingJob

# A seed uses two of torch's 32 CUDA streams. Graphs captured on the same stream would share cuBLAS's workspace.
MAX_CONCURRENT_SEEDS = 16


def train_together(jobs: Sequence[TrainingJob]) -> None:
    """Train `jobs` round-robin, and save each when it finishes.

    Raises:
        ValueError: If there are more than `MAX_CONCURRENT_SEEDS` jobs.
    """
    if len(jobs) > MAX_CONCURRENT_SEEDS:
        raise ValueError(f"at most {MAX_CONCURRENT_SEEDS} seeds can be trained together, not {len(jobs)}")
    # Runs with dropout or resampled letters share the RNG, so switch runs only at an evaluation, where it is reseeded.
    is_sequential = any(
        trainer.device.type == "cpu" or trainer.recipe.dropout or trainer.recipe.resampled_letters
        for trainer in (job.trainer for job in jobs)
    )
    queue = deque((job, None if is_sequential else torch.cuda.Stream()) for job in jobs)
    for _, stream in queue:
        if stream:  # The weights and data were copied to the device on the current stream.
            stream.wait_stream(torch.cuda.current_stream())
    while queue:
        job, stream = queue.popleft()
        with torch.cuda.stream(stream) if stream else nullcontext():
            if job.trainer.is_finished:
                job.save_results()
                continue
            job.run_interval() if is_sequential else job.run_step()
        queue.append((job, stream))
