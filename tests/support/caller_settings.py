"""Global torch settings that a caller may have changed, as factories of context managers."""

from contextlib import contextmanager
from functools import partial

import torch


@contextmanager
def override_setting(get, set_value, value):
    previous = get()
    set_value(value)
    try:
        yield
    finally:
        set_value(previous)


def override_fp32_precision(operation, value):
    set_value = partial(setattr, operation, "fp32_precision")
    return override_setting(lambda: operation.fp32_precision, set_value, value)


CALLER_SETTINGS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "inference mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "default device": lambda: torch.device("meta"),
    "default dtype": lambda: override_setting(
        torch.get_default_dtype, torch.set_default_dtype, torch.float64
    ),
    "matmul precision": lambda: override_setting(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
    ),
    "TF32 on CUDA": lambda: override_fp32_precision(torch.backends.cuda.matmul, "tf32"),
    "bfloat16 in oneDNN": lambda: override_fp32_precision(torch.backends.mkldnn.matmul, "bf16"),
}
