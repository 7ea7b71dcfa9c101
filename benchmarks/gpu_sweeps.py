"""python benchmarks/gpu_sweeps.py [SHAPE ...]: head sweeps on a GPU against a Hugging Face pass for each cell.

Weights are random and made on the device. The baseline runs in bfloat16 on a sample of cells, and its time is scaled
to all cells. Errors are those of the sampled scores against Hugging Face in float32: `error` is the largest, and
`tolerances` is the largest multiple of 0.001 plus 0.3% of the score.
"""

import json
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from loops import make_hugging_face_scorer
from timing import time_after_warmup, time_call
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

import deduction_lab as dl
from deduction_lab.patching.model_copy import make_shallow_copy
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.patching.screening import compute_tolerance

# As in the syllogism prompts, a pair has 15 tokens and first differs at the eighth.
TOKEN_COUNT, DIFFERING_POSITION, WORD_COUNT = 15, 7, 128


class Shape(NamedTuple):
    model_type: str
    config: dict[str, Any]
    checkpoint_dtype: torch.dtype  # The published checkpoint's. Random weights are rounded to it.


class Sizes(NamedTuple):
    shapes: dict[str, Shape]
    prompt_count: int
    sampled_cell_count: int


def _make_llama(width: int, mlp_width: int, layer_count: int, **changes: Any) -> Shape:
    config = {"hidden_size": width, "intermediate_size": mlp_width, "num_hidden_layers": layer_count}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}
    return Shape("llama", config | changes, torch.bfloat16)


REAL = Sizes(
    {
        "GPT-2 medium": Shape("gpt2", {"n_embd": 1024, "n_layer": 24, "n_head": 16}, torch.float32),
        "Llama 1B": _make_llama(2048, 8192, 16, tie_word_embeddings=True),
        "Llama 8B": _make_llama(4096, 14_336, 32),
    },
    prompt_count=90,
    sampled_cell_count=16,
)
_TINY_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
TINY = Sizes(
    {"tiny Llama": _make_llama(16, 32, 2, **_TINY_HEADS, vocab_size=128, initializer_range=0.3)}, 12, 4
)


def make_random_prompts(hf_model: Any, count: int) -> tuple[Any, pd.DataFrame]:
    """Return a tokenizer and `count` prompts. The answers are the words that the corruption moves most."""
    words = np.array([f"w{index}" for index in range(WORD_COUNT)])
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words.tolist())}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    clean = torch.randint(1, WORD_COUNT, (count, TOKEN_COUNT), generator=torch.Generator().manual_seed(0))
    corrupt = clean.clone()
    corrupt[:, DIFFERING_POSITION] = 1 + clean[:, DIFFERING_POSITION] % (WORD_COUNT - 1)
    before, after = (
        hf_model(ids.to(hf_model.device), use_cache=False, logits_to_keep=1).logits[:, 0, 1:WORD_COUNT].cpu()
        for ids in (clean, corrupt)
    )
    prompts = {
        "clean": map(" ".join, words[clean.numpy()]),
        "corrupt": map(" ".join, words[corrupt.numpy()]),
        "answer": words[1 + (before - after).argmax(1).numpy()],
        "wrong_answer": words[1 + (before - after).argmin(1).numpy()],
    }
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer), pd.DataFrame(prompts)


def build_random_model(shape: Shape, device: torch.device) -> Any:
    """Return a float32 Hugging Face model of this `shape` on `device`."""
    config = AutoConfig.for_model(shape.model_type, **shape.config, bos_token_id=0, eos_token_id=0)
    torch.manual_seed(0)
    with device:
        hf_model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in hf_model.parameters():
        weight.copy_(weight.to(shape.checkpoint_dtype))
    return hf_model


def _measure_errors(actual: Any, expected: np.ndarray) -> dict[str, float]:
    errors = np.abs(np.asarray(actual) - expected)
    return {"error": float(errors.max()), "tolerances": float((errors / compute_tolerance(expected)).max())}


@torch.no_grad()
def measure_shape(name: str, device: torch.device, sizes: Sizes) -> Iterator[dict[str, Any]]:
    """Yield rows for the exact and screened sweeps of the shape `name`, under each `dtype` that keeps its weights."""
    shape = sizes.shapes[name]
    hf_model = build_random_model(shape, device)
    tokenizer, prompts = make_random_prompts(hf_model, sizes.prompt_count)
    load = partial(dl.load_model, tokenizer=tokenizer, start_token=False, answer_space=True)
    load = partial(load, precision="auto" if device.type == "cpu" else "mixed")
    model = load(hf_model)
    rows, methods = prepare_prompts(model, prompts).rows, ("exact", "screened")
    sweeps = {
        ("float32", method): time_after_warmup(partial(dl.patch, model, prompts, method=method))
        for method in methods
    }

    # Half of the sample has the largest scores, and half is random.
    exact, half = sweeps["float32", "exact"][0], sizes.sampled_cell_count // 2
    order = np.argsort(-exact["score"].abs().to_numpy())
    sample = [*order[:half], *np.random.default_rng(0).choice(order[half:], half, replace=False)]
    cells = exact[["layer", "head"]].to_numpy()[sample].tolist()
    score_cell = make_hugging_face_scorer(hf_model, model, rows, logits_to_keep=1)
    expected = np.array([score_cell(*cell) for cell in cells])

    hf_model = make_shallow_copy(hf_model, dtype=torch.bfloat16)
    del model, score_cell  # They hold the float32 weights.
    model = load(hf_model, dtype="bfloat16")
    score_cell = make_hugging_face_scorer(hf_model, model, rows, logits_to_keep=1)
    score_cell(*cells[0])
    baseline_scores, seconds = zip(*(time_call(partial(score_cell, *cell)) for cell in cells), strict=True)
    baseline = {
        "against": "a Hugging Face pass for each cell, bfloat16",
        "baseline_seconds": statistics.median(seconds) * len(exact),
        "baseline_error": _measure_errors(baseline_scores, expected)["error"],
    }
    for method in methods if shape.checkpoint_dtype == torch.bfloat16 else ():
        sweeps["bfloat16", method] = time_after_warmup(partial(dl.patch, model, prompts, method=method))
    for (dtype, method), (table, own_seconds) in sweeps.items():
        yield {
            "work": f"{name}, dtype {dtype}, {method} head sweep, {len(prompts)} prompts",
            "own_seconds": own_seconds,
            **baseline,
            **_measure_errors(table["score"][sample], expected),
        }


def measure_sweeps(device: torch.device, sizes: Sizes) -> Iterator[dict[str, Any]]:
    """Yield the rows of `measure_shape` for every shape of `sizes`."""
    for name in sizes.shapes:
        yield from measure_shape(name, device, sizes)


if __name__ == "__main__":
    for shape_name in sys.argv[1:] or REAL.shapes:
        for row in measure_shape(shape_name, torch.device("cuda"), REAL):
            print(json.dumps(row | {"ratio": row["baseline_seconds"] / row["own_seconds"]}), flush=True)
