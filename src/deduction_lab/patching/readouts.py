"""Readouts of an unpatched model: its predictions and its attention."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from deduction_lab.intervals import estimate_mean, make_interval_columns
from deduction_lab.patching.batch_loop import iterate_batches
from deduction_lab.patching.metrics import LOGIT_DIFF, PROB_DIFF, BatchMetric, Logits, Metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import Head
from deduction_lab.patching.positions import compute_layout
from deduction_lab.patching.rows import Row, get_row_groups

ATTENTION_COLUMNS = ["name", "query", "position", "token", "attention", "low", "high", "sd"]


def iterate_last_logits(
    model: Model, rows: Sequence[Row], metric: Metric, corrupt: bool = False
) -> Iterator[tuple[list[int], Logits, BatchMetric]]:
    """Yield each batch's indices into `rows`, its logits at the last position, and `metric` bound to its answers."""
    for indices, batch_rows in iterate_batches(model, rows, "answering"):
        batch = model.make_batch(batch_rows, metric)
        with torch.no_grad():
            logits = model.backend.compute_logits(batch.corrupt if corrupt else batch.clean)
        yield indices, logits, batch.measure


@torch.no_grad()
def predict_answers(
    model: Model, rows: Sequence[Row], metric: Metric = LOGIT_DIFF, corrupt: bool = False
) -> pd.DataFrame:
    """Return, for each clean or `corrupt` prompt, the metric, the likeliest token and the sampling unit (`group`).

    With answers, `rank` is the best right answer's rank among all tokens, and `top1` whether that is 1. With wrong
    answers, `correct` is whether the right ones beat them: by probability under `prob_diff`, otherwise by logit.
    """
    values, margins = np.empty((2, len(rows)))
    top_tokens, ranks = np.zeros((2, len(rows)), dtype=int)
    margin_metric = PROB_DIFF if metric is PROB_DIFF else LOGIT_DIFF
    for indices, logits, measure in iterate_last_logits(model, rows, metric, corrupt):
        values[indices], top_tokens[indices] = (
            measure.compute_from_logits(logits).cpu(),
            logits.argmax(dim=-1).cpu(),
        )
        margins[indices] = BatchMetric(margin_metric, measure.answers).compute_from_logits(logits).cpu()
        best_logits = logits.where(measure.answers.right, -torch.inf).amax(dim=-1, keepdim=True)
        ranks[indices] = 1 + (logits > best_logits).sum(dim=-1).cpu()
    columns: dict[str, Any] = {
        metric.name: values,
        "prediction": [model.tokenizer.decode_token(token).strip() for token in top_tokens],
    }
    if rows[0].answers:
        columns["top1"] = ranks == 1
        columns["rank"] = ranks
    if rows[0].wrong_answers:
        columns["correct"] = margins > 0
    return pd.DataFrame(columns).assign(group=get_row_groups(rows))


def summarize_predictions(predictions: pd.DataFrame, metric: Metric = LOGIT_DIFF) -> dict[str, float]:
    """Return the accuracy, top-1 accuracy and mean `metric` of `predictions` with intervals, where it has them."""
    if metric.name == "custom" and predictions[metric.name].isin([0, 1]).all():
        predictions = predictions.astype({metric.name: bool})  # A 0/1 metric's mean is a proportion.
    summary: dict[str, float] = {"prompts": len(predictions)}
    for name, column in (("accuracy", "correct"), ("top1", "top1"), (metric.name, metric.name)):
        if column in predictions:
            summary |= make_interval_columns(name, predictions[column], predictions["group"])
    return summary


@torch.no_grad()
def compute_mean_patterns(model: Model, rows: Sequence[Row]) -> Float[np.ndarray, "layer head query key"]:
    """Return every head's mean attention on clean prompts of one length, with zeros where a layer has no such head."""
    model.check_point("pattern")
    layers, length = {head.layer for head in model.list_heads(mixers=False)}, len(rows[0].clean)
    batch_sums = []
    for _, batch_rows in iterate_batches(model, rows, "attention"):
        trace = model.backend.record_trace(model.make_batch(batch_rows, LOGIT_DIFF).clean)
        batch_sums.append(torch.zeros(model.layers, model.heads, length, length, device=model.device))
        for layer in layers:
            pattern = trace.compute_pattern(layer).float().sum(0)
            batch_sums[-1][layer, : len(pattern)] = pattern
    return (torch.stack(batch_sums).sum(0) / len(rows)).cpu().numpy()


@torch.no_grad()
def compute_mean_attention(
    model: Model, rows: Sequence[Row], queries: Sequence[tuple[Head, int]]
) -> pd.DataFrame:
    """Return each head's mean attention from one column of the layout (−1: the last token) to every column.

    Where a column holds several tokens, attention from it is its last token's, and attention to it is their sum.
    Raises InputError if a head of `queries` has no attention.
    """
    model.check_attention([head for head, _ in queries])
    layout = compute_layout(model.tokenizer, rows, align_first=True)
    weights = np.zeros((len(queries), len(layout.labels), len(rows)), dtype=np.float32)
    for indices, batch_rows in iterate_batches(model, rows, "attention"):
        trace = model.backend.record_trace(model.make_batch(batch_rows, LOGIT_DIFF).clean)
        columns = np.array([layout.columns[index] for index in indices])
        for head_weights, (head, query) in zip(weights, queries, strict=True):
            is_query = layout.get_token_mask(indices, [query]) | (query == -1)
            query_positions = columns.shape[1] - 1 - is_query[:, ::-1].argmax(axis=1)
            pattern = trace.compute_pattern(head.layer)[:, head.head].cpu().numpy()
            # A prompt that lacks the query's column adds zero, as in a sweep by position.
            attended = pattern[np.arange(len(indices)), query_positions] * is_query.any(1)[:, None]
            np.add.at(head_weights, (columns, np.array(indices)[:, None]), attended)
            for column, position in layout.boundary_columns.items():
                head_weights[column, indices] = attended[:, position]
    upper_limit = float(weights.max(initial=1))  # A sum of weights can exceed 1 by a rounding error.
    mean, low, high = (
        part.ravel().clip(0, upper_limit) for part in estimate_mean(weights, get_row_groups(rows))
    )
    table = pd.DataFrame(
        [(str(head), query, *position) for head, query in queries for position in enumerate(layout.labels)],
        columns=ATTENTION_COLUMNS[:4],
    )
    return table.assign(attention=mean, low=low, high=high, sd=weights.std(axis=-1).ravel())
