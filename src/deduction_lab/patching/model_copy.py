"""Shallow copies of a model, which share its weights, so that the user's own object is never changed."""

import copy
from typing import Any

import torch
from torch import nn

from deduction_lab.errors import InputError

_HOOK_TABLES = [name for name in vars(nn.Module()) if "hooks" in name]
# The libraries' own hooks, which only collect activations.
_LIBRARY_HOOK_MODULES = ("transformers.utils.output_capturing", "transformer_lens.model_bridge")


def make_shallow_copy(
    model: Any, device: torch.device | None = None, dtype: torch.dtype | None = None
) -> Any:
    """Return new modules and configs around the weights of `model`: frozen, in evaluation mode, without hooks.

    A weight is copied only to move it to `device` or convert it to `dtype`. TransformerLens's wrappers are removed.
    """
    weights: dict[int, nn.Parameter] = {}
    configs: dict[int, Any] = {}

    def freeze_weight(weight: nn.Parameter) -> nn.Parameter:
        if id(weight) not in weights:
            moved = weight.detach().to(device, dtype if weight.is_floating_point() else None)
            weights[id(weight)] = nn.Parameter(moved, requires_grad=False)
        return weights[id(weight)]

    def copy_module(module: Any) -> nn.Module:
        while module._modules.get("_original_component") is not None:
            module = module._modules["_original_component"]
        module_copy = copy.copy(module)
        state = vars(module_copy)
        state.pop("forward", None)
        state |= {name: type(state[name])() for name in _HOOK_TABLES}
        state["_parameters"] = {
            k: w if w is None else freeze_weight(w) for k, w in module._parameters.items()
        }
        state["_buffers"] = {k: b if b is None else b.to(device) for k, b in module._buffers.items()}
        state["_non_persistent_buffers_set"] = set(module._non_persistent_buffers_set)
        state["_modules"] = {k: m if m is None else copy_module(m) for k, m in module._modules.items()}
        if "config" in state:
            state["config"] = copy.deepcopy(state["config"], configs)
        return module_copy

    return copy_module(model).eval()


def reject_user_hooks(model: nn.Module) -> None:
    """Raise `InputError` if `model` has a user's hook. A patched pass has other shapes than a hook expects."""
    for name, module in model.named_modules():
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        hooks += [vars(module)["forward"]] if "forward" in vars(module) else []
        if not all(str(getattr(hook, "__module__", "")).startswith(_LIBRARY_HOOK_MODULES) for hook in hooks):
            raise InputError(
                f"the model has a hook, or a replaced `forward`, on `{name or type(module).__name__}`, which "
                "patching would ignore. Remove it, or put its effect into the weights. "
                "A model that is spread over several devices has such hooks too; load it on one."
            )
