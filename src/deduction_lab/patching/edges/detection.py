"""Describes a layer by calling it: which linear layers feed its heads, and how its branches are added up."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from deduction_lab.patching.backends.attention import PerHead, Scoring
from deduction_lab.patching.backends.decoder import Decoder
from deduction_lab.patching.backends.interface import LayerwiseTrace
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.backends.structure import LayerStructure, UnsupportedModelError
from deduction_lab.patching.edges.description import (
    AttentionDescription,
    LayerDescription,
    MlpDescription,
    OutputTransform,
)
from deduction_lab.patching.edges.folding import find_folded_projections, is_close
from deduction_lab.patching.edges.graph import LayerNodes
from deduction_lab.patching.edges.partial_calls import call_layer, skip_attention, skip_projection, stop_call
from deduction_lab.patching.model_copy import make_shallow_copy

_NOT_ADDITIVE = "does not add the outputs of its heads and MLP to the residual stream"


def _find_dependencies(output: Tensor, inputs: Sequence[Tensor]) -> list[bool]:
    """Return whether `output` depends on each of `inputs`."""
    if not output.requires_grad:
        return [False] * len(inputs)
    gradients = torch.autograd.grad(output.sum(), inputs, retain_graph=True, allow_unused=True)
    return [gradient is not None for gradient in gradients]


def _fit_scale(actual: Tensor, unscaled: Tensor) -> float:
    """Return the factor that turns `unscaled` into `actual`.

    Raises:
        UnsupportedModelError: if there is none.
    """
    scale = float((actual.double() * unscaled).sum() / unscaled.double().square().sum())
    if not is_close(scale * unscaled, actual):
        raise UnsupportedModelError(_NOT_ADDITIVE)
    return scale


class _LayerProbe:
    """Calls of one layer on the prompts of `run`, with chosen outputs for its branches."""

    def __init__(self, decoder: Decoder, layer: int, run: LayerwiseTrace) -> None:
        self.decoder, self.layer, self.run = decoder, layer, run
        self.arguments, self.layer_input = (
            run.get_layer_arguments(layer),
            run.get_activation("resid", layer - 1),
        )
        self.output_projection = decoder.get_output_projection(layer)
        generator = torch.Generator().manual_seed(0)
        self.noise = torch.randn(self.layer_input.shape, generator=generator).to(self.layer_input)
        self.residual_scale = _fit_scale(self.replace_branches(self.layer_input), self.layer_input)

    def call_layer(self, hidden_states: Tensor, **steps: Any) -> tuple[Any, ...]:
        return call_layer(self.decoder, self.layer, hidden_states, self.arguments, **steps)

    def replace_branches(self, hidden_states: Tensor, **outputs: Tensor) -> Tensor:
        """Return the layer's output if `attention`, `mixer` and `mlp` give these `outputs`, and by default zeros."""

        def get_output(branch: str) -> Tensor:
            return outputs.get(branch, torch.zeros_like(hidden_states)).clone()

        def project(linear: Linear, x: Tensor) -> Tensor:
            return get_output("attention") if linear is self.output_projection else skip_projection(linear, x)

        return self.call_layer(
            hidden_states,
            project=project,
            run_mixer=lambda *_: get_output("mixer"),
            mlp_output=lambda output: get_output("mlp").view_as(output),
        )[0]

    def find_transform(self, branch: str) -> OutputTransform:
        """Return the norm and the scale between the output of `branch` and the residual stream."""
        norms = []

        def record_norm(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            if not (inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor)):
                return
            reads_branch = torch.equal(inputs[0].flatten(), self.noise.flatten())
            if reads_branch and not torch.equal(output, inputs[0]):
                norms.append(module)

        with ExitStack() as hooks:
            for module in self.decoder.get_layer_module(self.layer).modules():
                if next(module.children(), None) is None:
                    hooks.enter_context(module.register_forward_hook(record_norm))
            self.replace_branches(self.layer_input, **{branch: self.noise})
        norm = make_shallow_copy(norms[0], dtype=torch.float32) if norms else None
        added = self.replace_branches(0 * self.noise, **{branch: self.noise}) / self.residual_scale
        return OutputTransform(norm, _fit_scale(added, OutputTransform(norm)(self.noise)))


@torch.enable_grad()
def _describe_attention(probe: _LayerProbe, structure: LayerStructure) -> AttentionDescription:
    if probe.output_projection is None:
        raise UnsupportedModelError("has no plain linear layer that projects the outputs of its heads")
    projections: dict[Linear, Tensor] = {}
    attended: list[Tensor] = []

    def project(linear: Linear, x: Tensor) -> Tensor:
        projections[linear] = linear(x)
        return projections[linear].clone()

    def attend(q: PerHead, k: PerHead, v: PerHead, scoring: Scoring) -> PerHead:
        attended.extend([q, k, v, (skip_attention(q, k, v, scoring) + 1).requires_grad_()])
        return attended[-1].clone()

    layer_input = probe.layer_input.clone().requires_grad_()
    [z] = probe.call_layer(layer_input, project=project, attend=attend, head_output=stop_call)
    q, k, v, ungated = attended
    z = z.reshape(ungated.shape)
    dependencies = tuple(
        frozenset(compress(projections, _find_dependencies(output, list(projections.values()))))
        for output in (q.sum() + z.sum(), k, v)
    )
    linears, folded = tuple(projections), None
    if torch.equal(z, ungated) and structure.kv_source is None and q.shape[3] == v.shape[3]:
        folded = find_folded_projections(probe.call_layer, probe.layer_input, linears, structure, q.shape[3])
    transform, group_size = probe.find_transform("attention"), structure.head_count // structure.kv_head_count
    return AttentionDescription(linears, probe.output_projection, transform, group_size, dependencies, folded)


@torch.enable_grad()
def _is_parallel(probe: _LayerProbe) -> bool:
    """Return whether the MLP's output is independent of the layer's other branches."""
    branch_output = probe.noise.clone().requires_grad_()
    [output] = probe.call_layer(
        probe.layer_input,
        project=lambda linear, x: branch_output.clone() if linear is probe.output_projection else linear(x),
        run_mixer=lambda *_: branch_output.clone(),
        mlp_output=stop_call,
    )
    return not output.requires_grad


@torch.enable_grad()
def _find_token_inputs(probe: _LayerProbe, other_run: LayerwiseTrace) -> tuple[int, ...]:
    """Return the indices of the layer's arguments that differ between two runs' prompts, and that its MLP reads."""
    leaves, structure = tree_flatten(probe.arguments)
    others = tree_leaves(other_run.get_layer_arguments(probe.layer))
    indices = [
        index
        for index, (leaf, other) in enumerate(zip(leaves, others, strict=True))
        if isinstance(leaf, Tensor) and leaf.is_floating_point() and not torch.equal(leaf, other)
    ]
    for index in indices:
        leaves[index] = leaves[index].clone().requires_grad_()
    if not indices:
        return ()
    [output] = call_layer(probe.decoder, probe.layer, probe.layer_input, tree_unflatten(leaves, structure))
    return tuple(compress(indices, _find_dependencies(output, [leaves[index] for index in indices])))


def _describe_mlp(probe: _LayerProbe, structure: LayerStructure, other_run: LayerwiseTrace) -> MlpDescription:
    transform = None if structure.other_branches else probe.find_transform("mlp")
    return MlpDescription(transform, _find_token_inputs(probe, other_run))


def describe_layer(
    decoder: Decoder, layer: int, structure: LayerStructure, runs: tuple[LayerwiseTrace, LayerwiseTrace]
) -> LayerDescription:
    """Return the description of `layer`, whose nodes `structure` lists.

    `runs` are unpatched runs over all positions of two batches of different prompts.

    Raises:
        UnsupportedModelError: if the layer is not of the form in `description`. The message continues "layer N …".
    """
    probe, has_heads = _LayerProbe(decoder, layer, runs[0]), bool(structure.head_count or structure.has_mixer)
    is_parallel = structure.has_mlp and has_heads and _is_parallel(probe)
    return LayerDescription(
        index=layer,
        nodes=LayerNodes(
            structure.head_count, is_parallel, structure.has_mixer, structure.has_mlp, structure.kv_source
        ),
        attention=_describe_attention(probe, structure) if structure.head_count else None,
        mixer_transform=probe.find_transform("mixer") if structure.has_mixer else None,
        mlp=_describe_mlp(probe, structure, runs[1]) if structure.has_mlp else None,
        residual_scale=probe.residual_scale,
    )
