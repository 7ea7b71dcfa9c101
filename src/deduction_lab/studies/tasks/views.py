"""Data that only a task's page shows: attention on single prompts, and the faithfulness of small circuits of edges."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from deduction_lab.patching.backends.torch_state import default_torch_state
from deduction_lab.patching.edges.calls import faithfulness
from deduction_lab.patching.metrics import LOGIT_DIFF, Metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import Head
from deduction_lab.patching.prompt_set import PromptSet
from deduction_lab.patching.rows import Row
from deduction_lab.studies.tasks.analysis import find_refusal
from deduction_lab.tables import Tables

EXAMPLE_COUNT = 6
# A pattern grows with the square of a prompt's length, so only the last queries' larger weights are stored.
_QUERY_COUNT, _MIN_WEIGHT = 24, 0.005
# The task's own curve starts at a thousandth of all edges, which may already be too many to read.
_CIRCUIT_SIZES = (10, 20, 50, 100, 200, 500)
_PATTERN_COLUMNS = ["row", "run", "name", "query", "key", "attention"]


def _sparsify_pattern(weights: np.ndarray) -> dict[str, np.ndarray]:
    is_stored = (weights >= _MIN_WEIGHT) | (weights == weights.max(axis=1, keepdims=True))
    is_stored[:-_QUERY_COUNT] = False
    query, key = np.nonzero(is_stored)
    return {"query": query, "key": key, "attention": weights[is_stored].astype(float).round(3)}


@default_torch_state()
@torch.no_grad()
def compute_attention_patterns(model: Model, rows: Sequence[Row], heads: Sequence[str]) -> Tables:
    """Return the tokens of each row's two prompts, and the weights of those `heads` whose attention can be read.

    The column `row` counts from 1.
    """
    readable = [] if find_refusal(model, "pattern") else model.list_heads(mixers=False)
    attention_heads = [head for head in map(Head.parse, heads) if head in readable]
    tokens, patterns = [], []
    for row in rows:
        batch = model.make_batch([row], LOGIT_DIFF)
        for run, ids, inputs in (("clean", row.clean, batch.clean), ("corrupt", row.corrupt, batch.corrupt)):
            prompt, trace = {"row": row.number + 1, "run": run}, model.backend.record_trace(inputs)
            texts = [model.tokenizer.decode_token(token) for token in ids]
            tokens.append(pd.DataFrame({**prompt, "position": range(len(ids)), "token": texts}))
            for head in attention_heads:
                weights = trace.compute_pattern(head.layer)[0, head.head].float().cpu().numpy()
                patterns.append(pd.DataFrame({**prompt, "name": str(head), **_sparsify_pattern(weights)}))
    return {
        "pattern_tokens": pd.concat(tokens),
        "patterns": pd.concat(patterns) if patterns else pd.DataFrame(columns=_PATTERN_COLUMNS),
    }


def evaluate_small_circuits(
    model: Model, held_out: PromptSet, metric: Metric, edges: pd.DataFrame | None
) -> pd.DataFrame:
    """Return the faithfulness of the top 10 to 500 `edges` on `held_out`; an empty table if there are no edges."""
    if edges is None or len(edges) < min(_CIRCUIT_SIZES):
        return pd.DataFrame(columns=["edges"])
    return faithfulness(
        model, held_out, edges, [size for size in _CIRCUIT_SIZES if size <= len(edges)], metric=metric
    )
