"""A model's layers, decomposed into the nodes of its graph. No family has code here: each follows its description."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from deduction_lab.patching.backends.attention import PerHead
from deduction_lab.patching.backends.decoder import Decoder
from deduction_lab.patching.backends.interface import LayerwiseTrace
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.edges.description import (
    HiddenStates,
    LayerDescription,
    MlpDescription,
    OutputTransform,
)
from deduction_lab.patching.edges.graph import Graph, Indices, LayerSpans, Span
from deduction_lab.patching.edges.heads import AttentionHeads, FoldedHeads, GeneralHeads, Heads, MixerHead
from deduction_lab.patching.edges.partial_calls import call_layer, skip_projection, stop_call

PerSender = Float[Tensor, "sender prompt position width"]


@dataclass(frozen=True, eq=False)
class HeadBranch:
    """A layer's attention heads or its mixer, and the way from their outputs into the residual stream."""

    layer: int
    span: Span
    heads: Heads
    # None for a mixer, whose output has the residual stream's width.
    projection: Linear | None
    transform: OutputTransform

    @property
    def has_norm(self) -> bool:
        """Whether the heads' sum is normalized, so that their outputs do not add into the residual stream."""
        return self.transform.norm is not None

    def sum_heads(self, z: PerHead) -> HiddenStates:
        """Return the sum of all heads' projected outputs, before `transform`."""
        return self.projection(z.flatten(2)) if self.projection else z.flatten(2)

    def project_changes(self, changes: PerHead, heads: Indices | None = None) -> PerSender:
        """Return how `changes` in the outputs of `heads`, or of all heads, each move their sum.

        Unless `has_norm`, they are scaled as they enter the residual stream.
        """
        by_head = ((1 if self.has_norm else self.transform.scale) * changes).flatten(0, 1).transpose(0, 1)
        if self.projection:
            weights = self.projection.weight.T.unflatten(0, (-1, changes.shape[3]))
            by_head = torch.bmm(by_head, (weights if heads is None else weights[heads.tolist()]).float())
        return by_head.unflatten(1, changes.shape[:2])


@dataclass(frozen=True)
class MlpBranch:
    decoder: Decoder
    layer: LayerDescription
    description: MlpDescription
    sender: int
    receiver: int

    def get_token_inputs(self, run: LayerwiseTrace, position_count: int | None = None) -> list[Tensor]:
        """Return the per-token embeddings that this node reads in `run`, beside the residual stream."""
        if not self.description.token_input_indices:
            return []
        arguments = tree_leaves(run.get_layer_arguments(self.layer.index, position_count))
        return [arguments[index] for index in self.description.token_input_indices]

    def compute_output(
        self, run: LayerwiseTrace, hidden_states: HiddenStates, token_inputs: Sequence[Tensor]
    ) -> HiddenStates:
        """Return what the node adds if it reads these inputs: the layer itself, with heads that add nothing."""
        attention, transform = self.layer.attention, self.description.transform
        skipped = (*attention.input_projections, attention.output_projection) if attention else ()
        arguments = run.get_layer_arguments(self.layer.index, hidden_states.shape[1])
        if token_inputs:
            leaves, structure = tree_flatten(arguments)
            for index, token_input in zip(self.description.token_input_indices, token_inputs, strict=True):
                leaves[index] = token_input
            arguments = tree_unflatten(leaves, structure)
        [output] = call_layer(
            self.decoder,
            self.layer.index,
            hidden_states,
            arguments,
            project=lambda linear, x: skip_projection(linear, x) if linear in skipped else linear(x),
            mlp_output=lambda output: stop_call(output) if transform else output,
        )
        if transform:
            return transform(output.view_as(hidden_states))
        return output / self.layer.residual_scale - hidden_states


@dataclass(frozen=True)
class DecomposedLayer:
    description: LayerDescription
    head_branches: list[HeadBranch]
    mlp: MlpBranch | None


def _decompose_layer(
    decoder: Decoder, descriptions: Sequence[LayerDescription], index: int, spans: LayerSpans
) -> DecomposedLayer:
    layer, branches = descriptions[index], []
    if attention := layer.attention:
        head_count, kv_layer = layer.nodes.head_count, layer.nodes.kv_layer
        heads: Heads = GeneralHeads(decoder, index, head_count, attention)
        if attention.folded:
            heads = FoldedHeads(decoder, index, head_count, attention, attention.folded)
        elif kv_layer is not None and (source := descriptions[kv_layer].attention):
            kv_source = AttentionHeads(decoder, kv_layer, head_count, source)
            heads = GeneralHeads(decoder, index, head_count, attention, kv_source)
        branches.append(
            HeadBranch(index, spans.heads, heads, attention.output_projection, attention.transform)
        )
    if layer.mixer_transform:
        branches.append(
            HeadBranch(index, spans.mixer, MixerHead(decoder, index), None, layer.mixer_transform)
        )
    sender, receiver = spans.mlp.senders.start, spans.mlp.receivers.start
    mlp = MlpBranch(decoder, layer, layer.mlp, sender, receiver) if layer.mlp else None
    return DecomposedLayer(layer, branches, mlp)


class DecomposedModel:
    """The graph of a model with layers of these `descriptions`, and the code that runs its nodes."""

    def __init__(self, decoder: Decoder, descriptions: Sequence[LayerDescription]) -> None:
        self.decoder, self.graph = decoder, Graph.from_layers(tuple(layer.nodes for layer in descriptions))
        self.layers = [
            _decompose_layer(decoder, descriptions, index, spans)
            for index, spans in enumerate(self.graph.layer_spans)
        ]
        self.head_branches = [branch for layer in self.layers for branch in layer.head_branches]

    def find_head_branch(self, sender: int) -> HeadBranch | None:
        """Return the branch that holds `sender`, or None for the input or an MLP."""
        for branch in self.head_branches:
            if branch.span.senders.start <= sender < branch.span.senders.stop:
                return branch
        return None

    @cached_property
    def edge_scales(self) -> Float[Tensor, "sender receiver"]:
        """The product of the residual scales of the layers between each sender and each receiver; 0 off the graph."""
        graph, device = self.graph, self.decoder.embedding.device
        cumulative_scales = np.cumprod([1, *(layer.description.residual_scale for layer in self.layers)])
        scales = cumulative_scales[graph.receiver_layers] / cumulative_scales[graph.sender_layers, None]
        return torch.tensor(np.where(graph.edges, scales, 0), dtype=torch.float32, device=device)
