"""Isolation of a call from the caller's global torch settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_AUTOCAST_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")


def _override_attribute(stack: ExitStack, owner: Any, name: str, value: Any) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _use_ieee_float32(stack: ExitStack) -> None:
    """Disable TF32 and bfloat16 inside float32 matmuls and convolutions until `stack` exits."""
    backends: Any = torch.backends
    operations = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)
    reduced = [operation for operation in operations if operation.fp32_precision not in ("none", "ieee")]
    for operation in reduced:
        stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    # torch keeps this older setting beside `fp32_precision`, and raises on reading it if the two disagree.
    with suppress(RuntimeError):
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            for operation in (backends.cuda.matmul, backends.mkldnn.matmul):
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
            stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
    for operation in reduced:
        operation.fp32_precision = "ieee"
    if backends.cuda.matmul.allow_fp16_accumulation:
        _override_attribute(stack, backends.cuda.matmul, "allow_fp16_accumulation", False)


@contextmanager
def default_torch_state() -> Iterator[None]:
    """Run a block, or a decorated function, independently of the caller's torch settings, and then restore them.

    Inside, autocast and inference mode are off, gradients are enabled, float32 arithmetic is IEEE float32, and
    new tensors default to float32 on the CPU. The precision and the default dtype are process-wide in torch.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in filter(torch.is_autocast_enabled, _AUTOCAST_DEVICE_TYPES):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        # A device context slows down every torch function, so it is entered only to override the caller's.
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if torch.get_default_dtype() != torch.float32:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
        _use_ieee_float32(stack)
        yield
