"""`learned`: a ranking of edges from a mask that is trained while its budget shrinks.

Each candidate edge has a gate between 0 and 1. A step runs the gated circuit on one batch, and updates the gates to
make it behave more like the model. Their sum is held to a budget that falls from step to step, and the edges with
the lowest gates are dropped permanently. An edge's rank is its lifetime. So the best n edges are a circuit that was
really trained, whatever n is. If dropped edges could return, they would be a mixture of circuits, which overshoots.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from deduction_lab.patching.batch_loop import iterate_batches
from deduction_lab.patching.edges.batch import EdgePatchingBatch
from deduction_lab.patching.edges.graph import Indices
from deduction_lab.patching.edges.runs import (
    decompose_model,
    get_batch_token_limit,
    get_recorded_token_limit,
    make_edge_batch,
)
from deduction_lab.patching.metrics import KL, BatchMetric, Metric, Values
from deduction_lab.patching.model import Model
from deduction_lab.patching.rows import Row

Gates = Float[Tensor, " edge"]
STEPS = 400
_LEARNING_RATE = 0.2
# In steps, for the moving averages of the gradient and of its square.
_MEAN_WINDOW, _SQUARE_WINDOW = 5, 50
# The first and the last budget, as fractions of the candidates.
_BUDGET_FRACTIONS = (0.4, 0.02)
# The metric's weight in the loss, beside KL's. Each term is divided by its value in the corrupt run.
_METRIC_WEIGHT = 0.3
# The active edges number this multiple of the budget. In a run their gates are moved this fraction toward 1.
_ACTIVE_MULTIPLE, _ROUNDING_FRACTION = 1.25, 0.5
# The runs of the prompts that train the mask are all kept in memory.
_MAX_PROMPTS = 256


class _TrainingBatch(NamedTuple):
    runs: EdgePatchingBatch
    measure: BatchMetric
    kl: BatchMetric
    clean_values: Values


def _update_gates(gates: Gates, mean_gradient: Gates, rms_gradient: Gates, budget: float) -> Gates:
    """Take a step like Adam's on the loss plus an L1 penalty, whose weight keeps the gates' sum within `budget`.

    The penalty is added before the step is normalized. Otherwise a low-variance edge would beat an important one.
    """

    def apply_step(log_penalty: float) -> Gates:
        penalty = np.exp(log_penalty)
        return (gates - _LEARNING_RATE * (mean_gradient + penalty) / (rms_gradient + penalty)).clamp(0, 1)

    low, high = -20.0, 5.0
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if apply_step(middle).sum() > budget else (low, middle)
    return apply_step(high)


def _make_training_batches(model: Model, rows: Sequence[Row], metric: Metric) -> list[_TrainingBatch]:
    batches = []
    for _, batch_rows in iterate_batches(model, rows, "unpatched runs", get_batch_token_limit(model)):
        runs, measure = make_edge_batch(model, batch_rows, metric)
        clean_values = runs.clean.trace.compute_metric(measure)
        batches.append(_TrainingBatch(runs, measure, BatchMetric(KL, measure.answers), clean_values))
    return batches


@torch.no_grad()
def train_edge_mask(
    model: Model, rows: Sequence[Row], metric: Metric, senders: Indices, receivers: Indices, seed: int
) -> Float[np.ndarray, " edge"]:
    """Return each candidate edge's lifetime in steps, with ties broken by its gate.

    `senders` and `receivers` are the candidates, best first. `seed` selects the prompts from `rows`, and the batches.
    """
    decomposed, rng = decompose_model(model), np.random.default_rng(seed)
    max_prompts = min(_MAX_PROMPTS, get_recorded_token_limit(model) // max(len(row.clean) for row in rows))
    rows = [rows[index] for index in sorted(rng.permutation(len(rows))[: max(1, max_prompts)].tolist())]
    batches = _make_training_batches(model, rows, metric)
    probabilities = [batch.runs.prompt_count / len(rows) for batch in batches]
    gaps = [batch.clean_values - batch.runs.corrupt.trace.compute_metric(batch.measure) for batch in batches]
    gap = torch.cat(gaps).abs().mean()
    divergence = torch.cat([batch.runs.corrupt.trace.compute_metric(batch.kl) for batch in batches]).mean()
    edge_indices = tuple(torch.tensor(indices, device=model.device) for indices in (senders, receivers))

    @torch.enable_grad()
    def compute_gradient(gates: Gates, is_active: Tensor, batch: _TrainingBatch) -> Gates:
        active = is_active.cpu().numpy()
        circuit = decomposed.graph.make_pruned_circuit(senders[active], receivers[active])
        if not circuit.any():
            return torch.zeros_like(gates)
        rounded = gates.lerp(is_active.float(), _ROUNDING_FRACTION).requires_grad_()
        state = batch.runs.run_circuit(
            circuit, rounded.new_zeros(circuit.shape).index_put(edge_indices, rounded)
        )
        [logits] = decomposed.decoder.compute_logits(state[None])
        # The circuit should match the model's metric from either side, and its whole output distribution.
        metric_error = (batch.measure.compute_from_logits(logits) - batch.clean_values).abs().mean() / gap
        loss = _METRIC_WEIGHT * metric_error + batch.kl.compute_from_logits(logits).mean() / divergence
        return torch.autograd.grad(loss, rounded)[0]

    budgets = len(senders) * np.geomspace(*_BUDGET_FRACTIONS, STEPS)
    # The best candidates start at 1 and the worst at 0, with a ramp between that sums to the first budget.
    gates = (3 - 2.5 * torch.arange(len(senders), device=model.device) / budgets[0]).clamp(0, 1)
    mean_gradient, mean_square, lifetimes = (torch.zeros_like(gates) for _ in range(3))
    is_active, mean_gates = gates > 0, gates.clone()
    for step, budget in enumerate(model.monitor.track_progress(list(budgets), "learning a mask"), 1):
        gradient = compute_gradient(gates, is_active, batches[rng.choice(len(batches), p=probabilities)])
        mean_gradient.lerp_(gradient, 1 / min(step, _MEAN_WINDOW))
        mean_square.lerp_(gradient**2, 1 / min(step, _SQUARE_WINDOW))
        gates[is_active] = _update_gates(
            gates[is_active], mean_gradient[is_active], mean_square[is_active].sqrt(), budget
        )
        mean_gates.lerp_(gates, 1 / _MEAN_WINDOW)
        lifetimes += is_active * (1 + 1e-4 * gates)
        retained = (mean_gates + is_active).topk(round(_ACTIVE_MULTIPLE * budget)).indices
        is_active &= torch.zeros_like(is_active).index_fill(0, retained, True)
        gates *= is_active
    return lifetimes.cpu().numpy()
