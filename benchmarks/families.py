"""python benchmarks/run.py families: exact head sweeps of random models, against a Hugging Face pass for each cell."""

from functools import partial
from typing import Any

import pandas as pd
import torch
from loops import make_hugging_face_scorer
from patching import compare_with_baseline, make_letter_prompts
from timing import time_call
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import deduction_lab as dl
from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.rows import tokenize_all_rows

PROMPT_COUNT = 30
# About 150 million weights each, with GPT-2's vocabulary so that its tokenizer serves.
SIZE = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "vocab_size": 50257}
HEADS = {"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 64, "tie_word_embeddings": True}
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen3": {},
    "gemma3_text": {"sliding_window": 8},
    # As published, three of four layers have linear attention.
    "qwen3_5_text": {
        "linear_num_key_heads": 12,
        "linear_num_value_heads": 12,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
    },
    # As in E2B, with per-layer inputs and shared keys.
    "gemma4_text": {
        "sliding_window": 8,
        "global_head_dim": 128,
        "num_kv_shared_layers": 6,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": 50257,
    },
}


def measure_family(family: str) -> dict[str, Any]:
    """Return the row for a random model of `family`, a key of `FAMILIES`."""
    torch.manual_seed(0)
    hf_model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, **SIZE, **HEADS, **FAMILIES[family])
    ).eval()
    model = dl.load_model(
        hf_model, tokenizer=AutoTokenizer.from_pretrained("openai-community/gpt2"), answer_space=True
    )
    prompts = make_letter_prompts(model, PROMPT_COUNT)
    clean, corrupt, batch_metric = model.make_batch(tokenize_all_rows(model.tokenizer, prompts), LOGIT_DIFF)

    def compute_metric(tokens: torch.Tensor) -> torch.Tensor:
        return batch_metric.compute_from_logits(hf_model(tokens, use_cache=False).logits[:, -1])

    # A random model has no gap of its own, so each row's answers are ordered to give it one.
    is_reversed = (compute_metric(clean) < compute_metric(corrupt)).cpu().numpy()
    prompts.loc[is_reversed, ["answer", "wrong_answer"]] = prompts.loc[
        is_reversed, ["wrong_answer", "answer"]
    ].to_numpy()
    table, seconds = time_call(partial(dl.patch, model, prompts))
    score_cell = make_hugging_face_scorer(hf_model, model, tokenize_all_rows(model.tokenizer, prompts))
    work = (
        f"exact head sweep, random {family} of {model.parameters / 1e6:.0f} million, {PROMPT_COUNT} prompts"
    )
    return {
        "work": work,
        "against": "Hugging Face, float32",
        "own_seconds": seconds,
        **compare_with_baseline(table, score_cell),
    }


@torch.no_grad()
def run_benchmark() -> pd.DataFrame:
    """Return the table of this benchmark."""
    return pd.DataFrame(map(measure_family, FAMILIES)).eval("ratio = baseline_seconds / own_seconds")
