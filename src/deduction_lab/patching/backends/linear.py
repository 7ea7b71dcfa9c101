"""Linear layers, whose matmuls take most of a sweep's time."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from deduction_lab.devices import has_bfloat16

# Exact types only: a subclass, such as a quantized layer, computes something else.
LINEAR_TYPES = (nn.Linear, Conv1D)
# torch sends float32 matmuls to MKL, which runs at under half of oneDNN's speed on AMD processors with AVX-512.
# With AVX2 alone, MKL is up to twice as fast.
USES_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _multiply_split(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Multiply a float32 `x` by a bfloat16 `weight` on tensor cores, with a relative error near 1e-5.

    `x` is split into two bfloat16 terms, which keep 16 of its bits, and the matmul accumulates in float32.
    """
    rows = x.reshape(-1, x.shape[-1])
    terms = rows.new_empty(2, *rows.shape, dtype=torch.bfloat16)
    torch.sub(rows, terms[0].copy_(rows), out=terms[1])
    if x.is_cuda:
        outputs = torch.mm(terms.flatten(0, 1), weight.T, out_dtype=torch.float32)
    else:  # Only CUDA has `out_dtype`.
        outputs = terms.flatten(0, 1).float() @ weight.T.float()
    y = torch.add(*outputs.chunk(2)).view(*x.shape[:-1], -1)
    return y if bias is None else y.add_(bias)


def _compute_matmul(x: Tensor, weight: Tensor, bias: Tensor | None, splits_inputs: bool = False) -> Tensor:
    if x.dtype == torch.float32 and splits_inputs:
        return _multiply_split(x, weight.bfloat16(), bias)
    if weight.dtype != x.dtype:
        weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    if weight.is_mkldnn or (USES_ONEDNN and x.is_cpu and x.dtype == torch.float32):
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class _InputGradient(torch.autograd.Function):
    """Gives a matmul a gradient for its input. oneDNN's has none, and no weight needs one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: "Linear", compute_output: Callable[[], Tensor]) -> Tensor:
        ctx.linear = linear
        # A custom function may not return a view that the model then modifies in place.
        return compute_output().detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _compute_matmul(gradient, ctx.linear.weight.T, None, ctx.linear.splits_inputs), None, None


class Linear:
    """A linear layer that shares its weights with the model. Its output has the dtype of its input.

    With `uses_tensor_cores`, a float32 input is multiplied in two bfloat16 terms if `weight` is exact in bfloat16.
    """

    def __init__(
        self,
        weight: Float[Tensor, "output input"],
        bias: Float[Tensor, " output"] | None,
        uses_tensor_cores: bool = False,
    ) -> None:
        # oneDNN is a thousand times slower on a slice of a larger matrix.
        self.weight = weight if weight.is_contiguous() else weight.T.contiguous().T
        self.bias = None if bias is None else bias.contiguous()
        self.splits_inputs = uses_tensor_cores and bool((weight.bfloat16() == weight).all())

    @classmethod
    def from_module(cls, module: Any, uses_tensor_cores: bool = False) -> "Linear":
        """Return the `Linear` of an `nn.Linear`, or of GPT-2's `Conv1D`, which stores the transpose."""
        return cls(
            module.weight.T if isinstance(module, Conv1D) else module.weight, module.bias, uses_tensor_cores
        )

    def __call__(self, x: Float[Tensor, "... input"]) -> Float[Tensor, "... output"]:
        compute_output = partial(_compute_matmul, x, self.weight, self.bias, self.splits_inputs)
        return _InputGradient.apply(x, self, compute_output) if x.requires_grad else compute_output()

    def attach_gradient(self, x: Float[Tensor, "... input"], y: Float[Tensor, "... output"]) -> Tensor:
        """Return the recorded output `y` of the input `x`, differentiable but without a forward matmul."""
        return _InputGradient.apply(x, self, y.clone)

    @cached_property
    def _bfloat16_weight(self) -> Tensor:
        weight = self.weight.bfloat16().contiguous()
        if USES_ONEDNN and weight.is_cpu and has_bfloat16(weight.device):
            return torch.ops.mkldnn._reorder_linear_weight(weight, 512)
        return weight

    @cached_property
    def float16_scale(self) -> float:
        """The power of two that bounds the weights. Divided by it, they neither overflow nor underflow float16."""
        return 2.0 ** math.frexp(float(torch.linalg.vector_norm(self.weight, math.inf)))[1]

    def multiply_difference(self, difference: Float[Tensor, "... input"]) -> Float[Tensor, "... output"]:
        """Return the change of the output for a half-precision `difference` of the input, in the same dtype.

        In float16 the result is divided by `float16_scale`. The weights are then converted for each call: that is
        cheap beside the matmul of a large pass, and needs no second copy of the model.
        """
        if difference.dtype == torch.bfloat16:
            return _compute_matmul(difference, self._bfloat16_weight, None)
        weight = torch.empty_like(self.weight, dtype=torch.float16)
        return F.linear(difference, torch.mul(self.weight, 1 / self.float16_scale, out=weight))


class DenseMlp(NamedTuple):
    """An MLP that computes down(activation(gate(x)) × up(x)), or without `up`, down(activation(gate(x)))."""

    gate: Linear
    up: Linear | None
    down: Linear
    activation: Literal["silu", "gelu_tanh"]
