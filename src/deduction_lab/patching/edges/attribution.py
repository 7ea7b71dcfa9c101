"""Every edge's effect from gradients: (clean − corrupt output of the sender) · (gradient at the receiver's input)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from deduction_lab.patching.backends.interface import compute_metric_gradients
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.edges.batch import EdgePatchingBatch, EdgeWeights
from deduction_lab.patching.edges.description import HiddenStates
from deduction_lab.patching.edges.layers import HeadBranch, PerSender
from deduction_lab.patching.metrics import BatchMetric


@dataclass
class _GradientPass:
    """A run on one copy of the batch for each interpolation step."""

    # With the input of the logits last.
    layer_inputs: list[HiddenStates] = field(default_factory=list)
    # The tensors that `Heads.run_unpatched` tracks.
    head_tensors: dict[HeadBranch, Tensor] = field(default_factory=dict)
    # Of the branches that normalize them.
    head_sums: dict[HeadBranch, HiddenStates] = field(default_factory=dict)
    # By layer: the MLP's input from the residual stream, and then its per-token embeddings.
    mlp_inputs: dict[int, list[Tensor]] = field(default_factory=dict)


def _interpolate(corrupt: Tensor, clean: Tensor, fractions: Sequence[float]) -> Tensor:
    return torch.cat([corrupt.lerp(clean, fraction) for fraction in fractions])


def _run_interpolated(batch: EdgePatchingBatch, fractions: Sequence[float]) -> _GradientPass:
    """Run the model on embeddings that lie these `fractions` of the way from corrupt to clean."""
    runs, trace, record = (batch.corrupt, batch.clean), batch.corrupt.trace, _GradientPass()
    hidden_states = _interpolate(batch.corrupt.get_layer_input(0), batch.clean.get_layer_input(0), fractions)
    for index, layer in enumerate(batch.model.layers):
        record.layer_inputs.append(hidden_states)
        for branch in layer.head_branches:
            z, record.head_tensors[branch] = branch.heads.run_unpatched(trace, record.layer_inputs)
            head_sum = branch.sum_heads(z)
            hidden_states = hidden_states + branch.transform(head_sum)
            if branch.has_norm:
                record.head_sums[branch] = head_sum.detach()
        mlp_input = record.layer_inputs[-1] if layer.description.nodes.is_parallel else hidden_states
        if index == len(batch.model.layers) - 1:  # Only the last position of the last MLP's output is read.
            mlp_input, hidden_states = mlp_input[:, -1:], hidden_states[:, -1:]
        if mlp := layer.mlp:
            corrupt, clean = (mlp.get_token_inputs(run.trace, mlp_input.shape[1]) for run in runs)
            token_inputs = [
                _interpolate(start, end, fractions) for start, end in zip(corrupt, clean, strict=True)
            ]
            # Views of their own, so that their gradients are the MLP's alone.
            inputs = [part.view_as(part).requires_grad_() for part in (mlp_input, *token_inputs)]
            record.mlp_inputs[index] = inputs
            hidden_states = hidden_states + mlp.compute_output(trace, inputs[0], inputs[1:])
        if layer.description.residual_scale != 1:
            hidden_states = hidden_states * layer.description.residual_scale
    record.layer_inputs.append(hidden_states)
    return record


def _linearize_head_norms(batch: EdgePatchingBatch, record: _GradientPass) -> PerSender:
    """Return the senders' differences, with each head's multiplied by the Jacobian of the norm after the heads."""
    differences = batch.differences.clone()
    for branch, head_sum in record.head_sums.items():
        changes = batch.differences[branch.span.senders]
        sums = head_sum.expand_as(changes).contiguous()
        differences[branch.span.senders] = torch.autograd.functional.jvp(branch.transform, sums, changes)[1]
    return differences


def _sum_pass_effects(
    batch: EdgePatchingBatch, measure: BatchMetric, fractions: Sequence[float]
) -> EdgeWeights:
    graph, trace, copy_count = batch.model.graph, batch.corrupt.trace, len(fractions)
    with torch.enable_grad():
        record = _run_interpolated(batch, fractions)
        final = record.layer_inputs[-1]
        values = trace.compute_final_metric(final[:, -1].unflatten(0, (copy_count, -1)), measure)
        mlp_inputs = [part for parts in record.mlp_inputs.values() for part in parts]
        tracked = [*record.head_tensors.values(), *mlp_inputs, final]
        gradients = dict(zip(tracked, compute_metric_gradients(values, tracked), strict=True))
    layer_inputs = [hidden_states.detach() for hidden_states in record.layer_inputs]
    differences = _linearize_head_norms(batch, record) if record.head_sums else batch.differences
    effects, token_effects = (
        differences.new_zeros(graph.edges.shape),
        differences.new_zeros(len(graph.receivers)),
    )

    def multiply_by_gradient(changes: Tensor, receiver_input: Tensor) -> Tensor:
        summed = gradients[receiver_input].unflatten(0, (copy_count, -1)).sum(0)
        return changes[:, :, -summed.shape[1] :].flatten(1) @ summed.flatten()

    for branch, tensor in record.head_tensors.items():
        senders, receivers = branch.span
        at_inputs = branch.heads.compute_input_gradients(
            trace, layer_inputs, tensor.detach(), gradients[tensor], copy_count
        )
        earlier = differences[: senders.start].flatten(1)
        effects[: senders.start, receivers] = Linear(at_inputs.flatten(1), None)(earlier)
    for mlp in filter(None, (layer.mlp for layer in batch.model.layers)):
        mlp_input, *token_inputs = record.mlp_inputs[mlp.layer.index]
        effects[: mlp.sender, mlp.receiver] = multiply_by_gradient(differences[: mlp.sender], mlp_input)
        clean, corrupt = mlp.get_token_inputs(batch.clean.trace), mlp.get_token_inputs(trace)
        for end, start, token_input in zip(clean, corrupt, token_inputs, strict=True):
            token_effects[mlp.receiver] += multiply_by_gradient((end - start)[None], token_input)[0]
    effects[:, -1] = multiply_by_gradient(differences, final)
    effects *= batch.model.edge_scales
    effects[0] += token_effects
    return effects


def sum_edge_effects(
    batch: EdgePatchingBatch, measure: BatchMetric, fractions: Sequence[float], token_limit: int
) -> EdgeWeights:
    """Return every edge's effect in float64 on the CPU, summed over the batch's prompts and over `fractions`.

    Args:
        batch: the clean and corrupt runs.
        measure: the metric whose gradient is taken.
        fractions: for each gradient, how far the run's embeddings lie from corrupt (0) toward clean (1).
        token_limit: how many tokens one gradient pass may hold.
    """
    # A norm's Jacobian differs between runs, so their gradients cannot be summed before the senders multiply them.
    has_norm = any(branch.has_norm for branch in batch.model.head_branches)
    size = 1 if has_norm else max(1, token_limit // (batch.prompt_count * batch.position_count))
    total = torch.zeros(batch.model.graph.edges.shape, dtype=torch.float64)
    for start in range(0, len(fractions), size):
        total += _sum_pass_effects(batch, measure, fractions[start : start + size]).cpu()
    return total
