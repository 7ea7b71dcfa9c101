"""Ablation of heads and MLPs: each gets its output on the corrupt prompt, its mean, or zero."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, groupby

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from deduction_lab.patching.backends.interface import ActivationEdit, Cursor, Point, Trace
from deduction_lab.patching.batch_loop import Step, run_steps
from deduction_lab.patching.choices import Replacement
from deduction_lab.patching.metrics import Metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import Head, Mlp, Node
from deduction_lab.patching.rows import Row, split_into_batches

NodeSet = frozenset[Node]
# Sharing layers between node sets holds a few dozen copies of the hidden states; one set by itself holds two.
_MAX_SHARED_BYTES = 2**26


class _BatchGroup:
    """Batches that cross each layer together, since a mean is taken over all of them within the ablated run."""

    def __init__(self, model: Model, rows: list[list[Row]], metric: Metric, replacement: Replacement) -> None:
        self._model, self._replacement = model, replacement
        self._batches = [model.make_batch(batch_rows, metric) for batch_rows in rows]
        self._traces: tuple[Trace, Trace] | None = None
        if replacement == "corrupt":  # Nothing changes in the prefix that the two prompts share.
            [[clean, corrupt, _]], prefix_length = self._batches, min(row.shared for row in rows[0])
            self._traces = model.backend.record_pair(clean, corrupt, prefix_length, mixed=False)

    def _compute_replacement(
        self, point: Point, layer: int, cursors: list[Cursor], edits: list[ActivationEdit]
    ) -> Tensor:
        if self._traces:
            return self._traces[1].get_activation(point, layer)
        dtype, device = self._model.activation_dtype, self._model.device
        if self._replacement == "zero":
            return torch.zeros([1] * (4 if point == "z" else 3), dtype=dtype, device=device)
        sums = [
            cursor.read_activation(point, edits).sum(0, keepdim=True, dtype=torch.float32)
            for cursor in cursors
        ]
        return (torch.stack(sums).sum(0) / sum(len(batch.clean) for batch in self._batches)).to(dtype)

    def _make_edits(self, layer: int, cursors: list[Cursor], layer_nodes: NodeSet) -> list[ActivationEdit]:
        edits: list[ActivationEdit] = []
        if heads := [node for node in layer_nodes if isinstance(node, Head)]:
            values = self._compute_replacement("z", layer, cursors, [])
            edits.append(ActivationEdit("z", layer, values, self._model.make_head_mask(heads)))
        if Mlp(layer) in layer_nodes:
            values = self._compute_replacement("mlp", layer, cursors, edits)
            edits.append(ActivationEdit("mlp", layer, values, values.new_ones(1, 1, 1, dtype=torch.bool)))
        return edits

    def compute_metric(self, node_sets: Sequence[NodeSet]) -> Float[Tensor, "node_set prompt"]:
        """Run a depth-first traversal in which sets that agree on the first layers share those layers' passes."""
        results: dict[int, Tensor] = {}

        def run_branch(first_layer: int, cursors: list[Cursor], set_indices: list[int]) -> None:
            for layer in range(first_layer, self._model.layers):
                branches = defaultdict(list)
                for index in set_indices:
                    layer_nodes = frozenset(node for node in node_sets[index] if node.layer == layer)
                    branches[layer_nodes].append(index)
                # The largest branch runs last and in place, so that few copies of the hidden states are alive.
                *smaller, (nodes, set_indices) = sorted(branches.items(), key=lambda branch: len(branch[1]))
                for branch_nodes, branch_indices in smaller:
                    edits = self._make_edits(layer, cursors, branch_nodes)
                    run_branch(layer + 1, [cursor.advance_layer(edits) for cursor in cursors], branch_indices)
                edits = self._make_edits(layer, cursors, nodes)
                for index in range(len(cursors)):
                    cursors[index] = cursors[index].advance_layer(edits)
            values = [
                cursor.compute_metric(batch.measure)
                for cursor, batch in zip(cursors, self._batches, strict=True)
            ]
            results.update(dict.fromkeys(set_indices, torch.cat(values)))

        if self._traces:
            cursors = [self._traces[0].make_cursor()]
        else:
            cursors = [
                self._model.backend.make_cursor(batch.clean, len(node_sets) > 1) for batch in self._batches
            ]
        run_branch(0, cursors, list(range(len(node_sets))))
        return torch.stack([results[index] for index in range(len(node_sets))])


def ablate_nodes(
    model: Model, rows: Sequence[Row], node_sets: Sequence[NodeSet], metric: Metric, replacement: Replacement
) -> Float[np.ndarray, "node_set prompt"]:
    """Return the clean prompts' `metric` with each of `node_sets` ablated. Means are over prompts of one length.

    Raises InputError if the model lacks a node, or cannot be edited there.
    """
    model.check_nodes(frozenset[Node]().union(*node_sets))
    batch_indices = list(split_into_batches(rows, model.budget.batch))
    if replacement == "mean":
        groups = [list(group) for _, group in groupby(batch_indices, lambda batch: len(rows[batch[0]].clean))]
    else:
        groups = [[batch] for batch in batch_indices]
    groups_by_rows = {tuple(chain(*group)): group for group in groups}
    steps = []
    for row_indices in groups_by_rows:
        if 4 * model.width * sum(len(rows[index].clean) for index in row_indices) <= _MAX_SHARED_BYTES:
            steps.append(Step(row_indices))
        else:
            steps += [Step(row_indices, slice(index, index + 1)) for index in range(len(node_sets))]

    def compute_step(step: Step) -> Tensor:
        group_rows = [[rows[index] for index in batch] for batch in groups_by_rows[step.row_indices]]
        return _BatchGroup(model, group_rows, metric, replacement).compute_metric(node_sets[step.value_slice])

    description = f"ablating {len(node_sets)} sets of nodes"
    return run_steps(model, steps, description, compute_step, len(rows), len(node_sets))
