"""The engine's sweeps against the baselines' loops, whose times are extrapolated from a sample of cells."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import product, starmap
from typing import Any

import numpy as np
import pandas as pd
import torch
from loops import TransformerLensBaseline, make_nnsight_scorer
from timing import time_call
from transformer_lens.model_bridge import TransformerBridge

import deduction_lab as dl
from deduction_lab.config.settings import load_settings
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.circuits import compute_ablation_curves, extract_heads
from deduction_lab.patching.hub import fetch_model
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import Head
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.patching.screening import compute_tolerance
from deduction_lab.studies.syllogism import corruptions
from deduction_lab.studies.syllogism.terms import SYMBOLS, build_dataset, sample_symbol_terms

TRANSFORMERLENS = "TransformerLens, float32"
GPT2_MEDIUM = "openai-community/gpt2-medium"
SAMPLE_SIZE = 4
Result = dict[str, Any]


def time_baseline_sample(
    scores: Sequence[float],
    compute_expected: Callable[[int], float],
    exact: bool = True,
    sample_size: int = SAMPLE_SIZE,
) -> Result:
    """Return the baseline's extrapolated time for all `scores`, and its largest difference from them.

    `compute_expected` gives the baseline's score for an index. It is called on `sample_size` indices: half are the
    largest scores, and half are random. If `exact`, a difference above the tolerance raises `AssertionError`.
    """
    order, half = np.argsort(-np.abs(scores)), sample_size // 2
    indices = [*order[:half], *np.random.default_rng(0).choice(order[half:], half)]
    expected, seconds = zip(*(time_call(partial(compute_expected, index)) for index in indices), strict=True)
    errors = np.abs(np.asarray(scores)[indices] - expected)
    if exact and (errors > compute_tolerance(expected)).any():
        raise AssertionError(f"not exact: actual {np.asarray(scores)[indices]}, expected {expected}")
    return {"baseline_seconds": statistics.median(seconds) * len(scores), "error": errors.max()}


def compare_with_baseline(
    table: pd.DataFrame,
    score_cell: Callable[[int, int], float],
    exact: bool = True,
    sample_size: int = SAMPLE_SIZE,
) -> Result:
    """Apply `time_baseline_sample` to the sweep `table`. `score_cell` takes a row's first two columns."""
    return time_baseline_sample(
        list(table["score"]), lambda index: score_cell(*map(int, table.iloc[index, :2])), exact, sample_size
    )


def measure_screening_error(screened: pd.DataFrame, exact: pd.DataFrame) -> float:
    """Return the largest difference between the scores of the sweeps `screened` and `exact`.

    Raises `AssertionError` if `screened` only estimated one of the 16 largest.
    """
    if not screened["exact"][exact["score"].abs().nlargest(16).index].all():
        raise AssertionError("screening missed one of the exact top 16")
    return (screened["score"] - exact["score"]).abs().max()


def time_matmuls(model: Model, token_layers: float) -> float:
    """Return the seconds of the matmuls alone in `token_layers` passes of a token through a block of `model`."""
    row_count = model.budget.patched_pass
    linear = Linear(torch.randn(4 * model.width, model.width, device=model.device), None)
    x = torch.randn(row_count, model.width, device=model.device)
    multiply = (
        partial(linear.multiply_difference, x.bfloat16())
        if model.used_mixed_precision
        else partial(linear, x)
    )
    min_seconds = (
        min(time_call(lambda: float([multiply() for _ in range(4)][-1][0, 0]))[1] for _ in range(8)) / 4
    )
    return min_seconds / row_count * 3 * token_layers  # A GPT-2 block has three times this matmul's weights.


def make_letter_prompts(model: Model, prompt_count: int) -> pd.DataFrame:
    """Return `prompt_count` syllogism prompts for `model`, without `group`: a small set has too few for `patch`."""
    letters = SYMBOLS["symbolic"]
    terms = build_dataset(sample_symbol_terms(letters, prompt_count // 6, 1), model.tokenizer, 1, letters)
    return corruptions.make_prompts(terms).drop(columns="group")


def measure_sweeps(name: str, prompt_count: int, all_comparisons: bool) -> Iterator[Result]:
    """Yield a row for each sweep of the model `name` on `prompt_count` prompts.

    `all_comparisons` adds paths, ablation curves, and the bfloat16 and nnsight baselines.
    """
    model = dl.load_model(name)  # Reloaded, so that the head sweep is a first call.
    prompts, directory = make_letter_prompts(model, prompt_count), fetch_model(name).folder
    rows = tokenize_all_rows(model.tokenizer, prompts)
    heads, head_seconds = time_call(partial(dl.patch, model, prompts, "head"))
    baseline = TransformerLensBaseline(
        model, rows, TransformerBridge.boot_transformers(directory, device=model.device)
    )
    position_count, later_layers = len(rows[0].clean) - rows[0].shared, model.layers * (model.layers - 1) / 2
    matmul_seconds = time_matmuls(model, prompt_count * position_count * later_layers * model.heads)
    baseline_result = compare_with_baseline(heads, baseline.score_head)
    yield {
        "work": "exact head sweep",
        "own_seconds": head_seconds,
        **baseline_result,
        "multiplying": matmul_seconds / head_seconds,
    }

    residual, seconds = time_call(partial(dl.patch, model, prompts, "residual"))
    matmul_seconds = time_matmuls(
        model, prompt_count * position_count * (position_count + 1) / 2 * later_layers
    )
    result = compare_with_baseline(residual, baseline.score_residual)
    yield {
        "work": "exact residual sweep",
        "own_seconds": seconds,
        **result,
        "multiplying": matmul_seconds / seconds,
    }

    screened, seconds = time_call(partial(dl.patch, model, prompts, "head", "screened"))
    error = measure_screening_error(screened, heads)
    yield {"work": "screened head sweep", "own_seconds": seconds, **baseline_result, "error": error}
    if not all_comparisons:
        return

    circuit = [Head.parse(head) for head in load_settings().syllogism.circuits[GPT2_MEDIUM]["paper"] or ()]
    receiver = min(extract_heads(heads.query("layer > 0").nlargest(2, "score")))
    paths, seconds = time_call(partial(dl.patch, model, prompts, "path", receiver=str(receiver)))
    yield {
        "work": f"paths into {receiver}",
        "own_seconds": seconds,
        **compare_with_baseline(paths, partial(baseline.score_path, receiver)),
    }

    curves, seconds = time_call(
        partial(compute_ablation_curves, model, rows, {"paper": circuit}, "mean", {"paper": 1})
    )
    all_heads = frozenset(starmap(Head, product(range(model.layers), range(model.heads))))
    steps = range(len(circuit) + 1)
    states = [frozenset(circuit[:k]) for k in steps] + [all_heads - set(circuit[::-1][:k]) for k in steps]
    result = time_baseline_sample(
        list(curves["logit_diff"]), lambda index: baseline.compute_ablated_logit_diff(states[index])
    )
    yield {"work": "necessity and sufficiency curves", "own_seconds": seconds, **result}

    own_row = {"work": "exact head sweep", "own_seconds": head_seconds}
    bfloat16_baseline = TransformerLensBaseline(
        model, rows, TransformerBridge.boot_transformers(directory, device=model.device, dtype=torch.bfloat16)
    )
    yield {
        **own_row,
        "against": "TransformerLens, bfloat16",
        **compare_with_baseline(heads, bfloat16_baseline.score_head, exact=False),
    }
    if find_spec("nnsight"):
        yield {
            **own_row,
            "against": "nnsight, float32",
            **compare_with_baseline(heads, make_nnsight_scorer(directory, baseline)),
        }


@torch.no_grad()
def run_benchmark(small: str = "openai-community/gpt2", medium: str = GPT2_MEDIUM) -> pd.DataFrame:
    """Return the table of this benchmark for the models `small` and `medium`."""
    results = []
    for name, prompt_count in product((small, medium), (30, 90)):
        for result in measure_sweeps(
            name, prompt_count, all_comparisons=(name, prompt_count) == (medium, 90)
        ):
            work = f"{result['work']}, {name.rpartition('/')[2]}, {prompt_count} prompts"
            ratio = result["baseline_seconds"] / result["own_seconds"]
            results.append({"against": TRANSFORMERLENS, **result, "work": work, "ratio": ratio})
            print(f"{work}: {ratio:.1f}×", flush=True)
    return pd.DataFrame(results)
