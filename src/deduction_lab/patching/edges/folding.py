"""Detects whether each head's query, key and value are one block of a matmul on the layer's normalized input."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.backends.structure import LayerStructure
from deduction_lab.patching.edges.description import FoldedProjections, HiddenStates
from deduction_lab.patching.edges.partial_calls import stop_call

# `call_layer` for one layer and its arguments.
LayerCall = Callable[..., tuple[Any, ...]]


def is_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether the two differ by no more than float32 rounding does."""
    return bool((actual - expected).norm() <= 1e-4 * expected.norm() + 1e-6)


def _get_projection_inputs(call: LayerCall, hidden_states: HiddenStates) -> list[Tensor]:
    inputs = []

    def project(linear: Linear, x: Tensor) -> Tensor:
        inputs.append(x)
        return linear(x)

    call(hidden_states, project=project, attend=stop_call)
    return inputs


def _fit_norm(call: LayerCall, layer_input: HiddenStates) -> tuple[Tensor, Tensor, bool, float] | None:
    """Fit gain × x / √(mean x² + ε) + offset, with x perhaps centered, to the input of every input projection.

    Returns:
        The gain, the offset, whether x is centered, and ε; or None if they do not fit.
    """
    signs, small = 1 - 2 * (torch.arange(layer_input.shape[2], device=layer_input.device) % 2), 2e-3
    probes = torch.stack([0 * signs, 1e4 * signs, small * signs, 1 + 0 * signs])
    # Each probe fills a copy of the batch, so that any arguments for each prompt fit.
    filled = probes[:, None, None].expand(-1, *layer_input.shape).flatten(0, 1).contiguous()
    offset, large, shrunk, constant = call(filled, project=stop_call)[1][:: len(layer_input), 0]
    gain, is_centered = (large - offset) * signs, is_close(constant, offset)
    epsilon = float(small**2 * ((gain.norm() / (shrunk - offset).norm()) ** 2 - 1))
    norm = F.layer_norm if is_centered else F.rms_norm
    fitted = gain * norm(layer_input, layer_input.shape[-1:], eps=epsilon) + offset
    inputs = _get_projection_inputs(call, layer_input)
    # Without a norm, the fit is a huge gain and a huge ε, which holds only for small inputs.
    fits = epsilon < 1 and all(x.shape == fitted.shape and is_close(fitted, x) for x in inputs)
    return (gain, offset, is_centered, epsilon) if fits else None


@torch.enable_grad()
def _find_read_blocks(
    call: LayerCall, layer_input: HiddenStates, linears: Sequence[Linear], head_count: int, head_size: int
) -> Tensor:
    """Return a boolean (receiver, block) matrix of the blocks read.

    Copy i of a random batch gets a gradient from receiver i alone.
    """
    receivers, widths = torch.arange(3 * head_count), [len(linear.weight) for linear in linears]
    shape = (len(receivers) * len(layer_input), layer_input.shape[1])
    noise = torch.randn(*shape, sum(widths), generator=torch.Generator().manual_seed(0))
    # Small values, which clipping leaves alone.
    blocks = (1e-2 * noise).to(layer_input).requires_grad_()
    outputs = dict(zip(linears, map(torch.clone, blocks.split(widths, dim=-1)), strict=True))
    unused = layer_input.new_zeros(*shape, layer_input.shape[2])
    *qkv, _ = call(unused, project=lambda linear, _: outputs[linear], attend=stop_call)
    by_receiver = torch.cat(
        [part.repeat_interleave(head_count // part.shape[2], dim=2) for part in qkv], dim=2
    )
    own = by_receiver[:: len(layer_input)][receivers, -1, receivers]
    [gradient] = torch.autograd.grad(own.sin().sum(), blocks)
    return gradient[:: len(layer_input), -1].unflatten(1, (-1, head_size)).any(dim=2)


def find_folded_projections(
    call: LayerCall,
    layer_input: HiddenStates,
    linears: Sequence[Linear],
    structure: LayerStructure,
    head_size: int,
) -> FoldedProjections | None:
    """Return the folded form of a layer's input projections `linears`, or None if they have none.

    Args:
        call: calls the layer.
        layer_input: the layer's input in an unpatched run.
        linears: the linear layers before attention, in call order.
        structure: the layer's structure, with its numbers of heads.
        head_size: the size of a query, a key and a value.
    """
    head_count, kv_head_count = structure.head_count, structure.kv_head_count
    block_count = head_count + 2 * kv_head_count
    if sum(len(linear.weight) for linear in linears) != block_count * head_size:
        return None
    with torch.no_grad():
        if (norm := _fit_norm(call, layer_input)) is None:
            return None
    is_read = _find_read_blocks(call, layer_input, linears, head_count, head_size)
    if (is_read.sum(dim=1) != 1).any() or not is_read.any(dim=0).all():
        return None
    receiver_blocks, group_size = is_read.int().argmax(dim=1), head_count // kv_head_count
    # Copy g of the batch carries every query, and the keys and values of head g of each group.
    block_receivers = receiver_blocks.new_empty(group_size, block_count)
    for copy in range(group_size):
        receivers = [*range(head_count), *range(head_count + copy, 3 * head_count, group_size)]
        block_receivers[copy, receiver_blocks[receivers]] = receiver_blocks.new_tensor(receivers)
    gain, offset, is_centered, epsilon = norm
    biases = torch.cat([linear(offset[None, None]) for linear in linears], dim=-1).view(-1, head_size)
    return FoldedProjections(
        gain,
        biases[receiver_blocks],
        is_centered,
        epsilon,
        receiver_blocks,
        block_receivers,
        structure.modifies_in_place,
    )
