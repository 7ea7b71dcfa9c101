"""Runs circuits of edges, and measures their faithfulness."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from deduction_lab.intervals import estimate_ratio
from deduction_lab.patching.batch_loop import map_batches
from deduction_lab.patching.edges.graph import EdgeMask
from deduction_lab.patching.edges.runs import get_batch_token_limit, make_edge_batch
from deduction_lab.patching.metrics import Metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.prompt_set import PromptSet
from deduction_lab.patching.rows import Row, get_row_groups


def compute_circuit_values(
    model: Model, rows: Sequence[Row], metric: Metric, circuits: Sequence[EdgeMask]
) -> Float[np.ndarray, "circuit prompt"]:
    """Return `metric` on `rows` with all edges, with none, and then with each of the pruned `circuits`."""

    def compute_values(batch_rows: list[Row]) -> Tensor:
        batch, measure = make_edge_batch(model, batch_rows, metric)
        states = [batch.clean.final_state, batch.corrupt.final_state]
        for circuit in circuits:
            is_complete = np.array_equal(circuit, batch.model.graph.edges)
            states.append(batch.clean.final_state if is_complete else batch.run_circuit(circuit))
        return batch.corrupt.trace.compute_final_metric(torch.stack(states), measure)

    description = f"running {len(circuits)} circuits"
    return map_batches(model, rows, description, compute_values, token_limit=get_batch_token_limit(model))


def evaluate_circuits(
    model: Model, prompts: PromptSet, metric: Metric, circuits: Sequence[EdgeMask]
) -> pd.DataFrame:
    """Return each circuit's `faithfulness` with `low` and `high`, its edge count `kept`, and `metric`'s `value`.

    Raises:
        InputError: if the clean − corrupt gap of `metric` on `prompts` could be zero.
    """
    clean, corrupt, *values = compute_circuit_values(model, prompts.rows, metric, circuits)
    prompts.check_gap(metric, clean, corrupt)
    faithfulness, low, high = estimate_ratio(
        np.array(values) - corrupt, clean - corrupt, get_row_groups(prompts.rows)
    )
    kept = [int(circuit.sum()) for circuit in circuits]
    return pd.DataFrame(
        {"faithfulness": faithfulness, "low": low, "high": high, "kept": kept, "value": np.mean(values, 1)}
    )
