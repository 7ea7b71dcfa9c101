"""Tables of edge effects: estimated from gradients, ranked by a learned mask, or measured one edge at a time."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from deduction_lab.intervals import estimate_mean
from deduction_lab.patching.batch_loop import iterate_batches, map_batches
from deduction_lab.patching.edges.attribution import sum_edge_effects
from deduction_lab.patching.edges.learning import train_edge_mask
from deduction_lab.patching.edges.runs import decompose_model, get_batch_token_limit, make_edge_batch
from deduction_lab.patching.metrics import KL, Metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.prompt_set import PromptSet
from deduction_lab.patching.rows import Row, get_row_groups

_CANDIDATE_COUNT, _EDITS_PER_CALL = 2000, 32


@torch.no_grad()
def estimate_edge_effects(
    model: Model, prompts: PromptSet, metric: Metric, fractions: Sequence[float]
) -> pd.DataFrame:
    """Return `sender`, `receiver`, `effect` and `score` of every edge, by descending absolute effect.

    The gradient is averaged over runs whose embeddings lie these `fractions` of the way from corrupt to clean.

    Raises:
        InputError: if the clean − corrupt gap of `metric` on `prompts` could be zero.
    """
    graph, rows, unpatched = decompose_model(model).graph, prompts.rows, np.empty((2, len(prompts.rows)))
    total = torch.zeros(graph.edges.shape, dtype=torch.float64)
    for indices, batch_rows in iterate_batches(
        model, rows, "attributing edges", get_batch_token_limit(model)
    ):
        batch, measure = make_edge_batch(model, batch_rows, metric)
        values = [run.trace.compute_metric(measure) for run in (batch.clean, batch.corrupt)]
        unpatched[:, indices] = torch.stack(values).cpu().numpy()
        total += sum_edge_effects(batch, measure, fractions, 2 * model.budget.batch)
    clean, corrupt = unpatched
    prompts = prompts.check_gap(metric, clean, corrupt)
    senders, receivers = graph.edges.nonzero()
    effects = total.numpy()[senders, receivers] / (len(rows) * len(fractions))
    table = pd.DataFrame(
        {"sender": graph.senders[senders], "receiver": graph.receivers[receivers], "effect": effects}
    )
    table["score"] = effects / (clean - corrupt).mean()
    table = table.sort_values("effect", key=np.abs, ascending=False, kind="stable", ignore_index=True)
    return prompts.attach_notes(table, metric)


def add_learned_rank(
    model: Model,
    prompts: PromptSet,
    metric: Metric,
    table: pd.DataFrame,
    fractions: Sequence[float],
    seed: int,
) -> pd.DataFrame:
    """Return `table`, from `estimate_edge_effects` with the same arguments, sorted by a new column `rank`."""
    # Edges that carry the rest of the model's output distribution are candidates too.
    by_kl = table if metric is KL else estimate_edge_effects(model, prompts, KL, fractions)
    priority = table["score"].abs() + table[["sender", "receiver"]].merge(by_kl, how="left")["score"].abs()
    table = table.loc[priority.sort_values(ascending=False, kind="stable").index]
    candidates = decompose_model(model).graph.get_edge_indices(table[:_CANDIDATE_COUNT])
    lifetimes = train_edge_mask(model, prompts.rows, metric, *candidates, seed)
    table = table.iloc[[*np.argsort(-lifetimes, kind="stable"), *range(len(lifetimes), len(table))]]
    return table.reset_index(drop=True).assign(rank=np.arange(1, len(table) + 1))


def measure_exact_effects(
    model: Model, rows: Sequence[Row], metric: Metric, table: pd.DataFrame
) -> pd.DataFrame:
    """Corrupt each edge of `table` alone, and return what `metric` loses, with `table`'s index.

    The columns are `exact_effect`, its interval `exact_low` and `exact_high`, and `exact_score`.
    """
    edges = list(zip(*decompose_model(model).graph.get_edge_indices(table), strict=True))

    def compute_losses(batch_rows: list[Row]) -> Tensor:
        """What the corrupt run loses, and then what each edge does."""
        batch, measure = make_edge_batch(model, batch_rows, metric)
        clean, values = batch.clean.trace, [batch.corrupt.trace.compute_metric(measure)[None]]
        for part in batched(edges, _EDITS_PER_CALL):
            values.append(clean.run_patched([[batch.make_edge_edit(*edge)] for edge in part], measure, False))
        return clean.compute_metric(measure) - torch.cat(values)

    description, token_limit = f"patching {len(table)} edges", get_batch_token_limit(model)
    losses = map_batches(model, rows, description, compute_losses, token_limit=token_limit)
    effect, low, high = estimate_mean(losses[1:], get_row_groups(rows))
    columns = {"exact_effect": effect, "exact_low": low, "exact_high": high}
    return pd.DataFrame(columns | {"exact_score": effect / losses[0].mean()}, index=table.index)
