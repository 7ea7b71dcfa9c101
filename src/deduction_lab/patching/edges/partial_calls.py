"""Calls of one of the model's own layers that replace some of its steps, and stop at the value of interest."""

from collections.abc import Callable, Collection
from typing import Any, NoReturn

import torch
from torch import Tensor

from deduction_lab.patching.backends.attention import PerHead, Scoring
from deduction_lab.patching.backends.decoder import Decoder
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.backends.visitor import StopForward, Visitor

Project = Callable[[Linear, Tensor], Tensor]


def stop_call(*values: Any) -> NoReturn:
    """End the layer's call, and make `values` the result of `call_layer`."""
    raise StopForward(values)


def apply_projection(linear: Linear, x: Tensor) -> Tensor:
    return linear(x)


def skip_projection(linear: Linear, x: Tensor) -> Tensor:
    """Return zeros in the shape of `linear(x)`."""
    return x.new_zeros(*x.shape[:-1], len(linear.weight))


def skip_attention(q: PerHead, k: PerHead, v: PerHead, scoring: Scoring) -> PerHead:
    """Return zeros in the shape of the heads' outputs. A layer that shares values gets a placeholder as `v`."""
    return q.new_zeros(*q.shape[:3], (q if v.numel() == 1 else v).shape[3])


def skip_mixer(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return torch.zeros_like(x)


def keep_output(output: Tensor) -> Tensor:
    return output


def make_projector(computed: Collection[Linear]) -> Project:
    """Return a `project` step that skips the linear layers outside `computed`."""
    return lambda linear, x: linear(x) if linear in computed else skip_projection(linear, x)


def call_layer(
    decoder: Decoder,
    layer: int,
    hidden_states: Tensor,
    arguments: Any,
    *,
    project: Project = apply_projection,
    attend: Callable[[PerHead, PerHead, PerHead, Scoring], PerHead] = skip_attention,
    head_output: Callable[[Tensor], Tensor] = keep_output,
    run_mixer: Callable[[Callable[[Tensor], Tensor], Tensor], Tensor] = skip_mixer,
    mlp_output: Callable[[Tensor], Tensor] = keep_output,
) -> tuple[Any, ...]:
    """Call `layer` with these functions as the corresponding methods of its `Visitor`.

    Returns:
        The arguments of the first `stop_call`, or else the layer's output alone.
    """
    visitor = Visitor()
    vars(visitor).update(
        project=project,
        attend=attend,
        visit_head_output=head_output,
        run_mixer=run_mixer,
        visit_mlp_output=mlp_output,
    )
    try:
        return (decoder.call_layer(layer, hidden_states, arguments, visitor),)
    except StopForward as stop:
        return stop.value
