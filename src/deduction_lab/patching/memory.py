"""Free memory of a device, and the batch sizes that fit in it."""

from typing import NamedTuple

import torch

from deduction_lab.errors import InputError
from deduction_lab.host import get_available_memory_bytes

# Approximate counts of vectors of the model's width: those that a clean and a corrupt run record for each token
# and layer, and those that a patched pass holds for each token.
RECORDED_VECTORS, _PASS_VECTORS = 28, 48


class Budget(NamedTuple):
    """Token limits for all cached runs together, for one batch of prompts, and for one patched pass."""

    recorded: int
    batch: int
    patched_pass: int


def get_free_bytes(device: torch.device) -> int:
    """Return the bytes that can still be allocated on `device`. On a CPU, cgroup limits count."""
    if device.type != "cuda":
        return get_available_memory_bytes()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def check_free_memory(name: str, parameter_count: int, dtype: torch.dtype, device: torch.device) -> None:
    """Raise `InputError` if the parameters of the model `name` do not fit on `device` in `dtype`."""
    required, free = parameter_count * dtype.itemsize, get_free_bytes(device)
    if required > free:
        advice = f"`dtype: bfloat16` needs {required / 2e9:.1f} GB" if dtype == torch.float32 else ""
        raise InputError(
            f"`{name}` needs {required / 1e9:.1f} GB in {str(dtype).removeprefix('torch.')}, and {device} has "
            f"{free / 1e9:.1f} GB free; {advice or 'no smaller `dtype` is offered'}"
        )


def compute_budget(width: int, layer_count: int, dtype: torch.dtype, device: torch.device) -> Budget:
    """Return the token limits for a model of this size and `dtype` that is already loaded on `device`.

    On a CPU they are fixed, with passes that stay in its cache. On a GPU they fill the free memory.
    """
    vector_bytes = width * dtype.itemsize
    recorded_token_bytes = RECORDED_VECTORS * vector_bytes * layer_count
    if device.type != "cuda":
        recorded = 3 * 2**30 // recorded_token_bytes
        return Budget(recorded, min(700, recorded), 512)
    # In whole GiB, so that repeated runs on one GPU have the same batches, and so the same rounding.
    free = max(get_free_bytes(device) >> 30, 1) << 30
    # A third for the cached runs, a third for one more batch with its gradients, and the rest for a pass.
    recorded = free // 3 // recorded_token_bytes
    return Budget(
        recorded, max(1, min(8192, recorded // 2)), min(32_768, free // 4 // (_PASS_VECTORS * vector_bytes))
    )
