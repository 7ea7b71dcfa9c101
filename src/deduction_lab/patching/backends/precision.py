"""Which arithmetic the fast engine uses, by device, weight dtype and the `precision` option."""

import logging
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from deduction_lab.devices import has_bfloat16
from deduction_lab.errors import InputError, get_first_line
from deduction_lab.patching.backends.difference import Bfloat16Form, DifferenceForm, Float16Form
from deduction_lab.patching.choices import Precision

if TYPE_CHECKING:
    from deduction_lab.patching.backends.triton_kernels import FusedFloat16Form

log = logging.getLogger(__name__)
# On a CPU, bfloat16's rounding must average out over prompts: with six, single cells missed the tolerance.
# Pythia's attention magnifies it so much that the audit recomputes most cells. Other families are unmeasured.
_CPU_MIXED_FAMILIES = {"gpt2", "llama"}
_CPU_MIXED_MIN_PROMPTS = 24


@dataclass(frozen=True)
class Arithmetic:
    """How the fast engine computes a model's layers."""

    activation_dtype: torch.dtype = torch.float32
    # Sweeps of at least this many prompts use the difference form. None: no sweep does.
    mixed_min_prompts: int | None = None
    difference_form: DifferenceForm = field(default_factory=Bfloat16Form)
    # Whether float32 inputs of weights that are exact in bfloat16 are split into two bfloat16 terms.
    uses_tensor_cores: bool = False
    fused_kernels: "FusedFloat16Form | None" = None


@cache
def load_fused_kernels(device: torch.device) -> "FusedFloat16Form | None":
    """Return the Triton kernels if they run on `device`, or else None. Triton needs a C compiler."""
    if device.type != "cuda":
        return None
    try:
        from deduction_lab.patching.backends.triton_kernels import FusedFloat16Form

        kernels, x = FusedFloat16Form(), torch.ones(1, 1, 1, 16, device=device)
        kernels.encode_difference(x, x[0])
    except Exception as error:  # Its type depends on what is missing.
        log.warning(
            "sweeps run without fused kernels, and so slower: Triton failed with %s", get_first_line(error)
        )
        return None
    return kernels


def choose_arithmetic(model: Any, precision: Precision) -> Arithmetic:
    """Return the arithmetic for a Hugging Face `model` on its device, under the user's `precision`.

    Raises `InputError` for mixed precision with bfloat16 weights on a CPU.
    """
    device, dtype = model.device, model.dtype
    if precision == "float32":
        return Arithmetic(dtype)
    if device.type == "cpu":
        if precision == "mixed" and dtype != torch.float32:
            raise InputError(
                'on a CPU, precision="mixed" corrects a float32 run, so it needs dtype="float32"'
            )
        is_measured = model.config.get_text_config().model_type in _CPU_MIXED_FAMILIES
        is_default = is_measured and dtype == torch.float32 and has_bfloat16(device)
        return Arithmetic(
            dtype, 1 if precision == "mixed" else _CPU_MIXED_MIN_PROMPTS if is_default else None
        )
    if precision == "auto":  # The difference form has not been measured on a GPU.
        return Arithmetic(dtype)
    kernels = load_fused_kernels(device)
    uses_tensor_cores = device.type != "cuda" or has_bfloat16(device)
    return Arithmetic(torch.float32, 1, kernels or Float16Form(), uses_tensor_cores, kernels)
