"""A layer's heads, when each head's query, key and value are computed from a residual stream of their own.

Within a layer, receivers are numbered as in `Graph`: all heads' queries, then their keys, then their values.
`FoldedHeads` and `GeneralHeads` compute the same function. The first is faster, and the second fits any attention.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from deduction_lab.patching.backends.attention import PerHead, Scoring, compute_attention_output
from deduction_lab.patching.backends.decoder import Decoder
from deduction_lab.patching.backends.interface import LayerwiseTrace
from deduction_lab.patching.edges.description import AttentionDescription, FoldedProjections, HiddenStates
from deduction_lab.patching.edges.graph import Indices
from deduction_lab.patching.edges.partial_calls import call_layer, make_projector, stop_call

PerReceiver = Float[Tensor, "receiver prompt position width"]
# Given receivers that all read the residual stream at one layer, returns the input of each.
InputReader = Callable[[Indices], PerReceiver]
Projections = Float[Tensor, "prompt position receiver size"]


class Heads(Protocol):
    def compute_outputs(
        self, run: LayerwiseTrace, heads: Indices, changed: Indices, read_inputs: InputReader
    ) -> PerHead:
        """Return the outputs of `heads`. Only the `changed` receivers have other inputs than in `run`."""

    def run_unpatched(
        self, run: LayerwiseTrace, layer_inputs: Sequence[HiddenStates]
    ) -> tuple[PerHead, Tensor]:
        """Return all heads' outputs on copies of `run`'s batch, and the tensor at which to take the gradient.

        `layer_inputs` holds the input of each layer up to this one.
        """

    def compute_input_gradients(
        self,
        run: LayerwiseTrace,
        layer_inputs: Sequence[HiddenStates],
        tracked: Tensor,
        gradient: Tensor,
        copy_count: int,
    ) -> Float[Tensor, "receiver token width"]:
        """Return the gradient at each receiver's input, summed over the copies, from `gradient` at `tracked`."""


def _concatenate_parts(parts: list[Tensor], dim: int) -> Tensor:
    """Like `torch.cat`, without copying a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def _reorder_blocks(blocks: Projections, order: Tensor) -> Projections:
    """Most models need no reordering, and a copy would cost a tenth of their time."""
    return blocks if order.tolist() == list(range(blocks.shape[2])) else blocks.index_select(2, order)


def _select_own_heads(by_copy: PerHead, heads: Indices) -> PerHead:
    """From one copy of the batch for each entry of `heads`, take head `heads[i]` of copy i."""
    copies = by_copy.unflatten(0, (len(heads), -1))
    return copies[list(range(len(heads))), :, :, heads.tolist()].movedim(0, 2)


@dataclass
class AttentionHeads:
    """What both implementations for attention share."""

    decoder: Decoder
    layer: int
    head_count: int
    attention: AttentionDescription

    def _call_layer(self, run: LayerwiseTrace, hidden_states: Tensor, **steps: Any) -> tuple[Any, ...]:
        return call_layer(
            self.decoder, self.layer, hidden_states, run.get_layer_arguments(self.layer), **steps
        )

    def _compute_attention(
        self, run: LayerwiseTrace, heads: Indices, q: PerHead, k: PerHead, v: PerHead, scoring: Scoring
    ) -> PerHead:
        """Run attention for `heads`, given a query, a key and a value for each of them."""
        if scoring.sinks is not None:
            scoring = scoring._replace(sinks=scoring.sinks[heads.tolist()])
        if (kv_cache := run.get_kv_cache(self.layer)) is None:
            return compute_attention_output(q, k, v, scoring)
        keys, values = (part[:, :, (heads // self.attention.group_size).tolist()] for part in kv_cache)
        return compute_attention_output(q, k, v, scoring, (keys, values))

    def compute_keys_or_values(self, run: LayerwiseTrace, part: int, hidden_states: HiddenStates) -> PerHead:
        """Return the layer's own keys (`part` 1) or values (`part` 2) for `hidden_states`."""
        project = make_projector(self.attention.dependencies[part])
        return self._call_layer(run, hidden_states, project=project, attend=stop_call)[part]


@dataclass
class FoldedHeads(AttentionHeads):
    """Computes only a receiver's own block of the input projections.

    No gradient pass holds a copy of the residual stream for each receiver. A projection y = W x̂ + c reads the
    standardized input x̂ = x / σ, so with g the gradient at y, the gradient at that receiver's own copy of x is

        (Wᵀ g − x̂ (g · (y − c)) / width) / σ.

    g / σ has only the head's size, so it is summed over the copies of the batch before it is multiplied by W.
    """

    folded: FoldedProjections

    def _fold_weights(self) -> Float[Tensor, "receiver size width"]:
        blocks = torch.cat([linear.weight for linear in self.attention.input_projections])
        weights = blocks.unflatten(0, (-1, self.folded.biases.shape[1]))[self.folded.receiver_blocks]
        weights = weights * self.folded.gain
        return weights - weights.mean(-1, keepdim=True) if self.folded.is_centered else weights

    _cached_weights = cached_property(_fold_weights)

    def _get_weights(self) -> Float[Tensor, "receiver size width"]:
        """A model in bfloat16 is so to save memory, and keeps no float32 copy of its weights."""
        is_float32 = self.attention.output_projection.weight.dtype == torch.float32
        return self._cached_weights if is_float32 else self._fold_weights()

    def _split_by_receiver(self, outputs: list[Tensor]) -> Projections:
        blocks = _concatenate_parts(outputs, -1).unflatten(-1, (-1, self.folded.biases.shape[1]))
        return _reorder_blocks(blocks, self.folded.receiver_blocks)

    def _attend_from_projections(
        self, run: LayerwiseTrace, heads: Indices, projections: Projections
    ) -> PerHead:
        """Run the layer's own steps between the projections and attention, such as rotation, and then attention."""
        prompt_count, linears = len(projections), self.attention.input_projections
        copies = [_reorder_blocks(projections, order) for order in self.folded.block_receivers]
        parts = (
            _concatenate_parts(copies, 0).flatten(2).split([len(linear.weight) for linear in linears], dim=-1)
        )
        outputs = dict(
            zip(linears, map(torch.clone, parts) if self.folded.is_modified_in_place else parts, strict=True)
        )
        unused = projections.new_zeros(*parts[0].shape[:2], len(self.folded.gain))
        q, k, v, scoring = self._call_layer(
            run, unused, project=lambda linear, _: outputs[linear], attend=stop_call
        )
        k, v = (part.unflatten(0, (-1, prompt_count)).movedim(0, 3).flatten(2, 3) for part in (k, v))
        selected = slice(None) if len(heads) == self.head_count else heads.tolist()
        return self._compute_attention(
            run, heads, q[:prompt_count, :, selected], k[:, :, selected], v[:, :, selected], scoring
        )

    def compute_outputs(
        self, run: LayerwiseTrace, heads: Indices, changed: Indices, read_inputs: InputReader
    ) -> PerHead:
        folded, inputs = self.folded, read_inputs(changed)
        receivers = torch.tensor(changed, device=inputs.device)
        norm = F.layer_norm if folded.is_centered else F.rms_norm
        standardized = norm(inputs.flatten(1, 2), inputs.shape[-1:], eps=folded.epsilon)
        weights = self._get_weights()
        weights = weights if len(changed) == len(weights) else weights[receivers]
        projected = torch.baddbmm(folded.biases[receivers, None], standardized, weights.mT)
        recorded = [run.get_projection_output(linear) for linear in self.attention.input_projections]
        projections = self._split_by_receiver(recorded).index_copy(
            2, receivers, projected.unflatten(1, inputs.shape[1:3]).movedim(0, 2)
        )
        return self._attend_from_projections(run, heads, projections)

    def run_unpatched(
        self, run: LayerwiseTrace, layer_inputs: Sequence[HiddenStates]
    ) -> tuple[PerHead, Tensor]:
        _, normalized = self._call_layer(run, layer_inputs[self.layer], project=stop_call)
        outputs = [linear(normalized) for linear in self.attention.input_projections]
        projections = self._split_by_receiver(outputs).requires_grad_()
        return self._attend_from_projections(run, np.arange(self.head_count), projections), projections

    def compute_input_gradients(
        self,
        run: LayerwiseTrace,
        layer_inputs: Sequence[HiddenStates],
        tracked: Tensor,
        gradient: Tensor,
        copy_count: int,
    ) -> Float[Tensor, "receiver token width"]:
        x, folded = layer_inputs[self.layer], self.folded
        x = x - x.mean(-1, keepdim=True) if folded.is_centered else x
        inverse_sigma = (x.square().mean(-1, keepdim=True) + folded.epsilon).rsqrt()
        gradient = gradient * inverse_sigma[..., None]
        radial = (gradient * (tracked - folded.biases)).sum(-1) / x.shape[-1]
        gradient, radial, standardized = (
            part.flatten(0, 1).unflatten(0, (copy_count, -1))
            for part in (gradient, radial, x * inverse_sigma)
        )
        input_gradients = torch.bmm(gradient.sum(0).transpose(0, 1), self._get_weights())
        return input_gradients.sub_(torch.einsum("ctr,ctw->rtw", radial, standardized))


@dataclass
class GeneralHeads(AttentionHeads):
    """Calls the layer itself on one copy of the batch for each receiver, and keeps that receiver's head.

    So it needs to know nothing about latent projections, norms across heads, or gates, which read the query's input.
    """

    # The heads of the layer that computes the keys and values, if that is an earlier one.
    kv_source: AttentionHeads | None = None

    def _compute_from_queries(
        self, run: LayerwiseTrace, hidden_states: HiddenStates, attend: Callable[..., PerHead]
    ) -> PerHead:
        project = make_projector(self.attention.dependencies[0])
        [z] = self._call_layer(run, hidden_states, project=project, attend=attend, head_output=stop_call)
        return z.reshape(*hidden_states.shape[:2], self.head_count, -1)

    def _compute_from_inputs(
        self, run: LayerwiseTrace, heads: Indices, inputs: Sequence[PerReceiver]
    ) -> PerHead:
        source, kv_heads = self.kv_source or self, heads // self.attention.group_size
        k, v = (
            _select_own_heads(source.compute_keys_or_values(run, part, inputs[part].flatten(0, 1)), kv_heads)
            for part in (1, 2)
        )

        def attend(q: PerHead, _k: PerHead, _v: PerHead, scoring: Scoring) -> PerHead:
            z = self._compute_attention(run, heads, _select_own_heads(q, heads), k, v, scoring)
            return z.movedim(2, 0).flatten(0, 1)[:, :, None].repeat(1, 1, self.head_count, 1)

        return _select_own_heads(self._compute_from_queries(run, inputs[0].flatten(0, 1), attend), heads)

    def compute_outputs(
        self, run: LayerwiseTrace, heads: Indices, changed: Indices, read_inputs: InputReader
    ) -> PerHead:
        inputs = [read_inputs(part * self.head_count + heads) for part in range(3)]
        return self._compute_from_inputs(run, heads, inputs)

    def run_unpatched(
        self, run: LayerwiseTrace, layer_inputs: Sequence[HiddenStates]
    ) -> tuple[PerHead, Tensor]:
        source = self.kv_source or self
        k, v = (source.compute_keys_or_values(run, part, layer_inputs[source.layer]) for part in (1, 2))

        def attend(q: PerHead, _k: PerHead, _v: PerHead, scoring: Scoring) -> PerHead:
            return compute_attention_output(q, k, v, scoring, run.get_kv_cache(self.layer))

        z = self._compute_from_queries(run, layer_inputs[self.layer], attend).requires_grad_()
        return z, z

    @torch.enable_grad()
    def compute_input_gradients(
        self,
        run: LayerwiseTrace,
        layer_inputs: Sequence[HiddenStates],
        tracked: Tensor,
        gradient: Tensor,
        copy_count: int,
    ) -> Float[Tensor, "receiver token width"]:
        """Repeats this layer's attention with an input for each receiver, so that only one layer's are in memory."""
        kv_layer = (self.kv_source or self).layer
        inputs = [
            layer_inputs[layer].repeat(self.head_count, 1, 1, 1).requires_grad_()
            for layer in (self.layer, kv_layer, kv_layer)
        ]
        z = self._compute_from_inputs(run, np.arange(self.head_count), inputs)
        by_part = torch.autograd.grad(z, inputs, gradient)
        return torch.cat([part.flatten(1, 2).unflatten(1, (copy_count, -1)).sum(1) for part in by_part])


@dataclass
class MixerHead:
    """A recurrent or convolutional mixer, as one head with one receiver. It runs on whole prompts."""

    decoder: Decoder
    layer: int

    def compute_output(self, run: LayerwiseTrace, hidden_states: HiddenStates) -> PerHead:
        """Return the mixer's output for the input `hidden_states`."""
        arguments = run.get_layer_arguments(self.layer)
        [output] = call_layer(
            self.decoder,
            self.layer,
            hidden_states,
            arguments,
            run_mixer=lambda forward, x: stop_call(forward(x)),
        )
        return output[:, :, None]

    def compute_outputs(
        self, run: LayerwiseTrace, heads: Indices, changed: Indices, read_inputs: InputReader
    ) -> PerHead:
        return self.compute_output(run, read_inputs(changed)[0])

    def run_unpatched(
        self, run: LayerwiseTrace, layer_inputs: Sequence[HiddenStates]
    ) -> tuple[PerHead, Tensor]:
        # A view of its own, so that its gradient is the mixer's alone.
        mixer_input = layer_inputs[self.layer].view_as(layer_inputs[self.layer]).requires_grad_()
        return self.compute_output(run, mixer_input), mixer_input

    def compute_input_gradients(
        self,
        run: LayerwiseTrace,
        layer_inputs: Sequence[HiddenStates],
        tracked: Tensor,
        gradient: Tensor,
        copy_count: int,
    ) -> Float[Tensor, "receiver token width"]:
        return gradient.flatten(0, 1).unflatten(0, (copy_count, -1)).sum(0, keepdim=True)
