"""Float32 activations over bfloat16 weights, without a float32 copy of the model."""

import copy
import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from deduction_lab.patching.backends.linear import LINEAR_TYPES, Linear


def holds_experts(module: nn.Module) -> bool:
    """Return whether `module` itself has a stack of weight matrices, as a mixture of experts does."""
    return not isinstance(module, nn.Conv1d) and any(
        weight.ndim > 2 and min(weight.shape) > 1 for weight in module.parameters(recurse=False)
    )


def _upcast_parameters(module: nn.Module) -> dict[str, Any]:
    return {
        name: nn.Parameter(weight.float(), False)
        if weight is not None and weight.is_floating_point()
        else weight
        for name, weight in module._parameters.items()
    }


def _run_upcast(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Call `module` with float32 weights that live only as long as the call."""
    upcast = copy.copy(module)
    vars(upcast)["_parameters"] = _upcast_parameters(module)
    return type(module).forward(upcast, *args, **kwargs)


def _embed_upcast(module: nn.Embedding, ids: Tensor) -> Tensor:
    """Call an embedding, which may scale its output, on a float32 table of only the rows `ids`."""
    upcast = copy.copy(module)
    vars(upcast).update(_parameters={"weight": module.weight[ids.flatten()].float()}, padding_idx=None)
    return type(module).forward(upcast, torch.arange(ids.numel(), device=ids.device).view(ids.shape))


def upcast_activations(model: Any, uses_tensor_cores: bool = False) -> None:
    """Make a shallow copy of a bfloat16 `model` compute in float32, in place.

    Linear layers, token embeddings and experts keep their bfloat16 weights. The small remainder is converted.
    `uses_tensor_cores` is passed to each `Linear`.
    """
    for module in model.modules():
        if type(module) in LINEAR_TYPES:
            module.forward = Linear.from_module(module, uses_tensor_cores)
        elif isinstance(module, nn.Embedding) and len(inspect.signature(module.forward).parameters) == 1:
            module.forward = partial(_embed_upcast, module)  # type: ignore[method-assign]
        elif holds_experts(module):
            module.forward = partial(_run_upcast, module)
        else:
            module._parameters = _upcast_parameters(module)
