"""Mixed precision. A patched pass computes each linear layer as y = y₀ + (x − x₀)W.

x₀ and y₀ are the unpatched pass's float32 input and output. Only the matmul is in half precision, so its rounding
error is proportional to the effect of the patch, and not to the activation.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from deduction_lab.patching.backends.linear import Linear

Rows = Float[Tensor, "variant prompt position feature"]
# The unpatched pass at the same positions, which all variants share.
RecordedRows = Float[Tensor, "prompt position feature"]


class Difference(NamedTuple):
    """x − x₀ in half precision. In float16, each row of `values` has been divided by its entry of `scales`."""

    values: Rows
    scales: Float[Tensor, "variant prompt position 1"] | None = None


class Bfloat16Form:
    """The difference form for CPUs, whose half-precision instructions are for bfloat16."""

    # The relative error of one prompt's effect: up to about 1% in GPT-2 and SmolLM2.
    rounding_error = 0.01

    def encode_difference(self, x: Rows, x0: RecordedRows) -> Difference:
        """Return `x` − `x0` in half precision."""
        return Difference((x - x0).bfloat16())

    def compute_output(self, linear: Linear, difference: Difference, y0: RecordedRows) -> Rows:
        """Return the float32 output of `linear`, from the `difference` of its input and its recorded output."""
        return linear.multiply_difference(difference.values).float().add_(y0)


class Float16Form:
    """The difference form for GPUs. float16 has three more bits than bfloat16, but rows must be scaled into range."""

    rounding_error = Bfloat16Form.rounding_error / 8

    def encode_difference(self, x: Rows, x0: RecordedRows) -> Difference:
        """Return `x` − `x0` in float16, each row scaled to a largest magnitude of 1."""
        difference = x - x0
        scales = torch.linalg.vector_norm(difference, torch.inf, -1, keepdim=True).clamp_(min=1e-30)
        return Difference(torch.div(difference, scales, out=torch.empty_like(x, dtype=torch.float16)), scales)

    def compute_output(self, linear: Linear, difference: Difference, y0: RecordedRows) -> Rows:
        """Return the float32 output of `linear`, from the `difference` of its input and its recorded output."""
        assert difference.scales is not None
        change = linear.multiply_difference(difference.values)
        return torch.addcmul(y0, change, difference.scales, value=linear.float16_scale)


DifferenceForm = Bfloat16Form | Float16Form
