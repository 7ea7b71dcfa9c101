"""`dl.edges` against a plain hook version of EAP-IG, and against TransformerLens's edge attribution."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from plain_edges import PlainEdges
from timing import time_call
from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch
from transformers import AutoModelForCausalLM

import deduction_lab as dl
from deduction_lab.locations import ROOT
from deduction_lab.patching.backends.hooks import build_bridge
from deduction_lab.patching.edges.ranking import rank_edges
from deduction_lab.patching.edges.runs import decompose_model
from deduction_lab.patching.prompt_set import prepare_prompts

MODEL_NAME, BATCH_SIZE, STEP_COUNT = "openai-community/gpt2", 12, 5


def compare_with_baselines() -> Iterator[dict[str, Any]]:
    """Yield a row for each comparison. A baseline's time is extrapolated from one batch, or from one prompt."""
    model = dl.load_model(MODEL_NAME, start_token=True)
    prompts = dl.read_prompts(ROOT / "data/tasks/ioi.csv")
    selection_prompts, evaluation_prompts = prompts[::2], prompts[1::2]
    table, scoring_seconds = time_call(partial(dl.edges, model, selection_prompts, steps=STEP_COUNT))
    curve, curve_seconds = time_call(partial(dl.faithfulness, model, evaluation_prompts, table))
    _, gradient_seconds = time_call(partial(dl.edges, model, selection_prompts, "gradient"))

    hf_model = AutoModelForCausalLM.from_pretrained(MODEL_NAME).to(model.device).requires_grad_(False)
    graph, batch_count = decompose_model(model).graph, len(selection_prompts) / BATCH_SIZE
    all_prompts = PlainEdges(hf_model, graph, prepare_prompts(model, selection_prompts).rows)
    forward_seconds = min(
        time_call(lambda: float(hf_model(all_prompts.clean).logits.sum()))[1] for _ in range(2)
    )
    plain = PlainEdges(hf_model, graph, prepare_prompts(model, selection_prompts[:BATCH_SIZE]).rows)
    expected, seconds = time_call(lambda: plain.sum_effects(STEP_COUNT).cpu().numpy() / BATCH_SIZE)
    actual = dl.edges(model, selection_prompts[:BATCH_SIZE], steps=STEP_COUNT)
    error = np.abs(expected[graph.get_edge_indices(actual)] - actual["effect"]).max()
    against = f"plain hooks, {seconds * batch_count / forward_seconds:.0f} forward passes"
    yield {
        "work": "ig scores",
        "against": against,
        "own_seconds": scoring_seconds,
        "baseline_seconds": seconds * batch_count,
        "error": error,
    }

    senders, receivers = rank_edges(graph, table, "size")
    circuits = [
        torch.from_numpy(graph.make_pruned_circuit(senders[:n], receivers[:n])).to(model.device)
        for n in curve["edges"]
    ]
    # The baseline's time does not depend on the circuit's size.
    expected, seconds = time_call(
        lambda: [float(plain.run_circuit(edges).mean()) for edges in circuits[1::3]]
    )
    error = np.abs(
        dl.faithfulness(model, selection_prompts[:BATCH_SIZE], table, curve["edges"][1::3])["value"]
        - expected
    ).max()
    seconds *= batch_count * len(circuits) / len(expected)
    against = f"plain hooks, {seconds / forward_seconds:.0f} forward passes"
    yield {
        "work": "ten-point curve",
        "against": against,
        "own_seconds": curve_seconds,
        "baseline_seconds": seconds,
        "error": error,
    }

    [row], bridge = (
        prepare_prompts(model, selection_prompts[:1]).rows,
        build_bridge(hf_model).requires_grad_(True),
    )
    tokens = (torch.tensor([ids], device=model.device) for ids in (row.clean, row.corrupt))

    def compute_metric(logits: torch.Tensor) -> torch.Tensor:
        return logits[0, -1, row.answers[0]] - logits[0, -1, row.wrong_answers[0]]

    with torch.enable_grad():
        _, seconds = time_call(
            partial(attribution_patch, bridge, *tokens, compute_metric, EdgeAttributionConfig("edge"))
        )
    yield {
        "work": "gradient scores",
        "against": "TransformerLens",
        "own_seconds": gradient_seconds,
        "baseline_seconds": seconds * len(selection_prompts),
    }


@torch.no_grad()
def run_benchmark() -> pd.DataFrame:
    """Return the table of this benchmark."""
    return pd.DataFrame(compare_with_baselines()).eval("ratio = baseline_seconds / own_seconds")
