"""One batch's clean and corrupt runs in terms of senders and receivers, and the patched runs between the two.

Only the positions from the first differing token on are held, since the others carry no difference.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from deduction_lab.patching.backends.attention import PerHead
from deduction_lab.patching.backends.interface import ActivationEdit, LayerwiseTrace
from deduction_lab.patching.edges.description import HiddenStates, OutputTransform
from deduction_lab.patching.edges.graph import EdgeMask, Indices
from deduction_lab.patching.edges.heads import MixerHead, PerReceiver
from deduction_lab.patching.edges.layers import DecomposedModel, HeadBranch, MlpBranch, PerSender

FinalState = Float[Tensor, "prompt width"]
EdgeWeights = Float[Tensor, "sender receiver"]


class NodeActivations:
    """The inputs and outputs of the nodes in one unpatched run. What `trace` lacks is computed on first use."""

    def __init__(self, model: DecomposedModel, trace: LayerwiseTrace) -> None:
        self._layers, self.trace = model.layers, trace
        self._mixer_outputs: dict[HeadBranch, PerHead] = {}
        self._head_sums: dict[HeadBranch, HiddenStates] = {}

    @property
    def final_state(self) -> FinalState:
        return self.get_layer_input(len(self._layers))[:, -1]

    def get_layer_input(self, layer: int) -> HiddenStates:
        return self.trace.get_activation("resid", layer - 1)

    def get_head_outputs(self, branch: HeadBranch) -> PerHead:
        if not isinstance(branch.heads, MixerHead):
            return self.trace.get_activation("z", branch.layer)
        if branch not in self._mixer_outputs:
            layer_input = self.get_layer_input(branch.layer)
            self._mixer_outputs[branch] = branch.heads.compute_output(self.trace, layer_input)
        return self._mixer_outputs[branch]

    def get_head_sum(self, branch: HeadBranch) -> HiddenStates:
        if branch not in self._head_sums:
            self._head_sums[branch] = branch.sum_heads(self.get_head_outputs(branch))
        return self._head_sums[branch]

    def _get_unscaled_output(self, mlp: MlpBranch) -> HiddenStates:
        output, scale = self.get_layer_input(mlp.layer.index + 1), mlp.layer.residual_scale
        return output if scale == 1 else output / scale

    def get_mlp_output(self, mlp: MlpBranch) -> HiddenStates:
        layer = mlp.layer.index
        if transform := mlp.description.transform:
            return transform(self.trace.get_activation("mlp", layer))
        added = (branch.transform(self.get_head_sum(branch)) for branch in self._layers[layer].head_branches)
        return self._get_unscaled_output(mlp) - sum(added, self.get_layer_input(layer))

    def get_mlp_input(self, mlp: MlpBranch) -> HiddenStates:
        if mlp.layer.nodes.is_parallel:
            return self.get_layer_input(mlp.layer.index)
        return self._get_unscaled_output(mlp) - self.get_mlp_output(mlp)


class _NormalizedHeads(NamedTuple):
    """Some heads of a layer that normalizes their sum, and how far each has moved from the corrupt run."""

    senders: Indices
    changes: PerSender
    corrupt_sum: HiddenStates
    transform: OutputTransform


def _add_weighted(base: HiddenStates, weights: EdgeWeights, changes: PerSender) -> PerReceiver:
    return torch.addmm(base.reshape(1, -1), weights.T, changes.flatten(1)).view(-1, *base.shape)


class _CircuitChanges:
    """How far the outputs of a circuit's senders are from the corrupt run's, and the inputs that they make."""

    def __init__(
        self, model: DecomposedModel, corrupt: NodeActivations, circuit: EdgeMask, gates: EdgeWeights | None
    ) -> None:
        self._model, self._corrupt, self._circuit = model, corrupt, circuit
        embeddings = corrupt.get_layer_input(0)
        self.weights = torch.from_numpy(circuit).to(embeddings) if gates is None else gates
        self._scaled_weights = self.weights * model.edge_scales
        # Without gradients, the changes go into one buffer, and are not concatenated again for each sender.
        self._uses_buffer = gates is None
        self._changes = embeddings.new_empty(circuit.any(axis=1).sum() * self._uses_buffer, *embeddings.shape)
        self._senders: list[int] = []
        self._normalized_heads: list[_NormalizedHeads] = []

    def add_senders(self, senders: list[int], changes: PerSender) -> None:
        if self._uses_buffer:
            self._changes[len(self._senders) : len(self._senders) + len(senders)] = changes
        else:
            self._changes = torch.cat([self._changes, changes])
        self._senders += senders

    def add_heads(self, branch: HeadBranch, heads: Indices, z: PerHead) -> None:
        corrupt_z, senders = self._corrupt.get_head_outputs(branch), branch.span.senders.start + heads
        changes = branch.project_changes(z - corrupt_z[:, :, heads.tolist()], heads)
        if branch.has_norm:
            corrupt_sum = self._corrupt.get_head_sum(branch)
            self._normalized_heads.append(_NormalizedHeads(senders, changes, corrupt_sum, branch.transform))
        else:
            self.add_senders(senders.tolist(), changes)

    def compute_inputs(self, receivers: Indices, corrupt_input: HiddenStates) -> PerReceiver:
        """Return the inputs of `receivers`, which all read `corrupt_input` in the corrupt run."""
        weights = self._scaled_weights[:, receivers.tolist()][self._senders]
        inputs = _add_weighted(corrupt_input, weights, self._changes[: len(self._senders)])
        for senders, changes, corrupt_sum, transform in self._normalized_heads:
            rows = np.flatnonzero(self._circuit[np.ix_(senders, receivers)].any(axis=0)).tolist()
            if columns := receivers[rows].tolist():
                sums = _add_weighted(corrupt_sum, self.weights[:, columns][senders.tolist()], changes)
                scales = self._model.edge_scales[senders[0], columns].view(-1, 1, 1, 1)
                inputs[rows] += scales * (transform(sums) - transform(corrupt_sum))
        return inputs

    def read_layer_inputs(self, offset: int, receivers: Indices) -> PerReceiver:
        """Return the inputs of `offset` + `receivers`, which all read the input of one layer."""
        layer = self._model.graph.receiver_layers[offset + receivers[0]]
        return self.compute_inputs(offset + receivers, self._corrupt.get_layer_input(layer))


class EdgePatchingBatch:
    def __init__(self, model: DecomposedModel, clean: LayerwiseTrace, corrupt: LayerwiseTrace) -> None:
        self.model = model
        self.clean, self.corrupt = NodeActivations(model, clean), NodeActivations(model, corrupt)
        self.prompt_count, self.position_count = self.clean.get_layer_input(0).shape[:2]

    def _compute_clean_minus_corrupt_input(self) -> PerSender:
        return (self.clean.get_layer_input(0) - self.corrupt.get_layer_input(0))[None]

    @cached_property
    def differences(self) -> PerSender:
        """Each sender's clean output minus its corrupt one. A head's is taken before any norm of the heads' sum."""
        parts, clean, corrupt = [self._compute_clean_minus_corrupt_input()], self.clean, self.corrupt
        for layer in self.model.layers:
            for branch in layer.head_branches:
                parts.append(
                    branch.project_changes(clean.get_head_outputs(branch) - corrupt.get_head_outputs(branch))
                )
            if layer.mlp:
                parts.append((clean.get_mlp_output(layer.mlp) - corrupt.get_mlp_output(layer.mlp))[None])
        return torch.cat(parts)

    def _compute_mlp_output_change(
        self, mlp: MlpBranch, run: NodeActivations, mlp_input: HiddenStates, input_edge_weight: Tensor | float
    ) -> HiddenStates:
        """Return how far `mlp` moves from `run`. Its per-token embeddings travel on its edge from the input."""
        clean, corrupt = mlp.get_token_inputs(self.clean.trace), mlp.get_token_inputs(self.corrupt.trace)
        token_inputs = [start.lerp(end, input_edge_weight) for start, end in zip(corrupt, clean, strict=True)]
        return mlp.compute_output(run.trace, mlp_input, token_inputs) - run.get_mlp_output(mlp)

    def run_circuit(self, circuit: EdgeMask, gates: EdgeWeights | None = None) -> FinalState:
        """Return the final state when only the pruned `circuit`'s edges carry this run's outputs, times `gates`.

        A node with no incoming edge gives its corrupt output. So each receiver reads the corrupt run's input plus its
        senders' changes from that run, and nodes outside the circuit are never computed.
        """
        if not circuit.any():
            return self.corrupt.final_state
        changes = _CircuitChanges(self.model, self.corrupt, circuit, gates)
        changes.add_senders([0], self._compute_clean_minus_corrupt_input())
        for layer in self.model.layers:
            for branch in layer.head_branches:
                senders, receivers = branch.span
                if len(heads := np.flatnonzero(circuit[senders].any(axis=1))):
                    changed = np.flatnonzero(circuit[:, receivers].any(axis=0))
                    read_inputs = partial(changes.read_layer_inputs, receivers.start)
                    z = branch.heads.compute_outputs(self.corrupt.trace, heads, changed, read_inputs)
                    changes.add_heads(branch, heads, z)
            if (mlp := layer.mlp) and circuit[mlp.sender].any():
                [mlp_input] = changes.compute_inputs(
                    np.array([mlp.receiver]), self.corrupt.get_mlp_input(mlp)
                )
                change = self._compute_mlp_output_change(
                    mlp, self.corrupt, mlp_input, changes.weights[0, mlp.receiver]
                )
                changes.add_senders([mlp.sender], change[None])
        return changes.read_layer_inputs(0, np.array([circuit.shape[1] - 1]))[0, :, -1]

    def _compute_input_change(self, sender: int, receiver: int) -> HiddenStates:
        """Return how the clean run's input to `receiver` changes if this edge carries the corrupt output."""
        change, branch = -self.differences[sender], self.model.find_head_branch(sender)
        if branch and branch.has_norm:
            head_sum = self.clean.get_head_sum(branch)
            change = branch.transform(head_sum + change) - branch.transform(head_sum)
        return self.model.edge_scales[sender, receiver] * change

    def _compute_head_output(self, branch: HeadBranch, receiver: int, change: HiddenStates) -> PerHead:
        """Return all of `branch`'s outputs in the clean run, if `change` is added to the input of `receiver`."""
        graph, (senders, receivers) = self.model.graph, branch.span

        def read_inputs(indices: Indices) -> PerReceiver:
            [index] = receivers.start + indices
            layer_input = self.clean.get_layer_input(graph.receiver_layers[index])
            return (layer_input + change if index == receiver else layer_input)[None]

        head, z = graph.receiver_nodes[receiver] - senders.start, self.clean.get_head_outputs(branch).clone()
        z[:, :, head : head + 1] = branch.heads.compute_outputs(
            self.clean.trace, np.array([head]), np.array([receiver - receivers.start]), read_inputs
        )
        return z

    def make_edge_edit(self, sender: int, receiver: int) -> ActivationEdit:
        """Return the edit to the clean run by which this edge, and no other, carries its sender's corrupt output."""
        graph, clean, change = self.model.graph, self.clean, self._compute_input_change(sender, receiver)
        everywhere = torch.ones(1, 1, 1, dtype=torch.bool, device=change.device)
        if (node := graph.receiver_nodes[receiver]) < 0:
            return ActivationEdit(
                "resid", graph.layers - 1, clean.get_layer_input(graph.layers) + change, everywhere
            )
        index = int(graph.sender_layers[node])
        layer, added = self.model.layers[index], torch.zeros_like(change)
        if branch := self.model.find_head_branch(node):
            z = self._compute_head_output(branch, receiver, change)
            if not isinstance(branch.heads, MixerHead):
                return ActivationEdit("z", index, z, everywhere[..., None])
            added = branch.transform(branch.sum_heads(z)) - branch.transform(clean.get_head_sum(branch))
            change = added * (not layer.description.nodes.is_parallel)
        if mlp := layer.mlp:
            is_input_edge = (sender, receiver) == (0, mlp.receiver)
            added = added + self._compute_mlp_output_change(
                mlp, clean, clean.get_mlp_input(mlp) + change, float(not is_input_edge)
            )
        output = clean.get_layer_input(index + 1) + layer.description.residual_scale * added
        return ActivationEdit("resid", index, output, everywhere)
