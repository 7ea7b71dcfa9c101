"""Recognizes modules that have a faster equivalent, by comparing their outputs with that equivalent's."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.activations import FastGELUActivation, GELUTanh, NewGELUActivation

from deduction_lab.patching.backends.linear import DenseMlp, Linear
from deduction_lab.patching.backends.visitor import CURRENT_VISITOR, Visitor, set_context

TANH_GELU_TYPES = (NewGELUActivation, FastGELUActivation, GELUTanh)
_ACTIVATIONS: dict[Any, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}


def compute_tanh_gelu(x: Tensor) -> Tensor:
    """Return GELU's tanh approximation of `x`. On a CPU, torch's sigmoid is much faster than its tanh."""
    if x.requires_grad or not x.is_cpu or x.dtype != torch.float32:
        return F.gelu(x, approximate="tanh")
    slope = 2 * (2 / torch.pi) ** 0.5
    return torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope).mul_(x).sigmoid_().mul_(x)


def _is_equivalent(module: nn.Module, function: Callable[[Tensor], Tensor], width: int, device: Any) -> bool:
    """Compare on small, ordinary and large inputs, so that an epsilon or a clamp shows."""
    if len(inspect.signature(module.forward).parameters) != 1:
        return False
    x = torch.randn(1, 3, width, generator=torch.Generator().manual_seed(0))
    x = (x * torch.tensor([[1e-3], [1], [1e3]])).to(device)
    with set_context(CURRENT_VISITOR, Visitor()):
        actual, expected = function(x), module.forward(x)
    if not isinstance(expected, Tensor) or expected.shape != actual.shape:
        return False
    return bool(((actual - expected).norm(dim=-1) <= 1e-5 * expected.norm(dim=-1)).all())


def match_rms_norm(module: Any) -> Callable[[Tensor], Tensor] | None:
    """Return torch's fused RMS norm if it computes what `module` does in several kernels, or else None."""
    epsilon = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    weights = list(module.parameters())
    if epsilon is None or len(weights) != 1 or weights[0].ndim != 1:
        return None
    for gain in (weights[0], 1 + weights[0]):
        norm = partial(F.rms_norm, normalized_shape=gain.shape, weight=gain, eps=epsilon)
        if _is_equivalent(module, norm, len(gain), gain.device):
            return norm
    return None


def _run_dense_mlp(mlp: DenseMlp, x: Tensor) -> Tensor:
    hidden = _ACTIVATIONS[mlp.activation](mlp.gate(x))
    return mlp.down(hidden * mlp.up(x) if mlp.up else hidden)


def match_dense_mlp(module: nn.Module, linears: Mapping[nn.Module, Linear]) -> DenseMlp | None:
    """Return the `DenseMlp` that computes what `module` does, or None. `linears` has the model's linear layers."""
    own = [linears[child] for child in module.children() if child in linears]
    if len(own) not in (2, 3):
        return None
    for gate, down, activation in product(own, own, _ACTIVATIONS):
        up = next((linear for linear in own if linear not in (gate, down)), None)
        shape = gate.weight.shape
        if gate is down or down.weight.T.shape != shape or (up and up.weight.shape != shape):
            continue
        mlp = DenseMlp(gate, up, down, activation)
        if _is_equivalent(module, partial(_run_dense_mlp, mlp), shape[1], gate.weight.device):
            return mlp
    return None
