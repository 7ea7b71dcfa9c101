"""Tuning of glibc's allocator, against the page faults of mapping the same memory repeatedly."""

import torch


def reuse_freed_memory() -> None:
    """Allocate and free 31 MiB, which raises glibc's dynamic M_MMAP_THRESHOLD to that size; see mallopt(3).

    Smaller blocks then stay in the heap. On a CPU that saves a sixth of a sweep's time, and a quarter of a small
    model's training step.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
