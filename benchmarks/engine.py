"""The engine's main ratios in one short run. Each baseline is timed as is, and through oneDNN if the engine uses it."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import pandas as pd
import torch
from loops import OneDnnMode, TransformerLensBaseline, make_hugging_face_scorer
from patching import (
    GPT2_MEDIUM,
    TRANSFORMERLENS,
    Result,
    compare_with_baseline,
    make_letter_prompts,
    measure_screening_error,
)
from timing import time_call
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM

import deduction_lab as dl
from deduction_lab.locations import ROOT
from deduction_lab.patching.backends.linear import USES_ONEDNN
from deduction_lab.patching.hub import fetch_model
from deduction_lab.patching.rows import tokenize_all_rows

SAMPLE_SIZE = 2
# Each reads the model's directory and a file of prompts from its arguments.
OWN_STARTUP_SCRIPT = """
import sys, deduction_lab as dl
dl.behaviour(dl.load_model(sys.argv[1]), dl.read_prompts(sys.argv[2])[:8])
"""
TRANSFORMERLENS_STARTUP_SCRIPT = """
import csv, sys, torch
from transformer_lens.model_bridge import TransformerBridge
prompts = [row["clean"] for row in csv.DictReader(open(sys.argv[2]))][:8]
torch.no_grad()(TransformerBridge.boot_transformers(sys.argv[1]))(prompts)
"""


def compare_with_both_kernels(
    own_row: Result,
    baseline_name: str,
    table: pd.DataFrame,
    score_cell: Callable[[int, int], float],
    exact: bool = True,
) -> Iterator[Result]:
    """Yield `own_row` with the time of the baseline `score_cell` on the sweep `table`, without and with oneDNN.

    `baseline_name` labels the rows. `exact` is as in `time_baseline_sample`.
    """
    yield {
        "against": baseline_name,
        **compare_with_baseline(table, score_cell, exact, SAMPLE_SIZE),
        **own_row,
    }
    if USES_ONEDNN:
        with OneDnnMode():
            result = compare_with_baseline(table, score_cell, exact, SAMPLE_SIZE)
        yield {"against": f"{baseline_name} through oneDNN", **result, **own_row}


def _make_row(work: str, name: str, prompt_count: int, seconds: float) -> Result:
    return {"work": f"{work}, {name.rpartition('/')[2]}, {prompt_count} prompts", "own_seconds": seconds}


def compare_with_transformerlens(name: str, prompt_count: int, is_screened: bool) -> Iterator[Result]:
    """Yield rows for the model `name` on `prompt_count` prompts.

    They time the exact head sweep, and then the screened one if `is_screened`, or else the exact residual sweep.
    """
    model = dl.load_model(name)
    prompts = make_letter_prompts(model, prompt_count)
    heads, head_seconds = time_call(partial(dl.patch, model, prompts))
    other, seconds = time_call(
        partial(dl.patch, model, prompts, *(("head", "screened") if is_screened else ["residual"]))
    )
    bridge = TransformerBridge.boot_transformers(fetch_model(name).folder, device=model.device)
    with OneDnnMode():  # Only to save time: the unpatched runs do not count toward the baseline's time.
        baseline = TransformerLensBaseline(model, tokenize_all_rows(model.tokenizer, prompts), bridge)
    for result in compare_with_both_kernels(
        _make_row("exact head sweep", name, prompt_count, head_seconds),
        TRANSFORMERLENS,
        heads,
        baseline.score_head,
    ):
        yield result
        if is_screened:
            error = measure_screening_error(other, heads)
            yield {**result, **_make_row("screened head sweep", name, prompt_count, seconds), "error": error}
    if not is_screened:
        yield from compare_with_both_kernels(
            _make_row("exact residual sweep", name, prompt_count, seconds),
            TRANSFORMERLENS,
            other,
            baseline.score_residual,
        )


def compare_with_hugging_face(name: str, prompt_count: int) -> Iterator[Result]:
    """Yield rows for the exact head sweep of the model `name` on `prompt_count` prompts.

    Scores are verified against float64, since the rounding error of Pythia's float32 pass is too large.
    """
    model, hf_model = (
        dl.load_model(name),
        AutoModelForCausalLM.from_pretrained(fetch_model(name).folder, dtype="float32"),
    )
    prompts = make_letter_prompts(model, prompt_count)
    heads, seconds = time_call(partial(dl.patch, model, prompts))
    score_cell = partial(
        make_hugging_face_scorer,
        hf_model.to(model.device),
        model,
        tokenize_all_rows(model.tokenizer, prompts),
    )
    own_row = _make_row("exact head sweep", name, prompt_count, seconds)
    yield from compare_with_both_kernels(own_row, "Hugging Face, float32", heads, score_cell(), exact=False)
    hf_model.double()
    compare_with_baseline(heads, score_cell(), sample_size=SAMPLE_SIZE)


def measure_startup(name: str) -> Iterator[Result]:
    """Yield a row with the time from a process's start to its first result on the model `name`."""
    arguments = [fetch_model(name).folder, ROOT / "data/tasks/ioi.csv"]
    run = partial(subprocess.run, check=True, capture_output=True)
    own_seconds, baseline_seconds = (
        time_call(partial(run, [sys.executable, "-c", program, *arguments]))[1]
        for program in (OWN_STARTUP_SCRIPT, TRANSFORMERLENS_STARTUP_SCRIPT)
    )
    yield {
        **_make_row("a new process's first result", name, 8, own_seconds),
        "against": TRANSFORMERLENS,
        "baseline_seconds": baseline_seconds,
    }


@torch.no_grad()
def run_benchmark(
    small: str = "openai-community/gpt2",
    medium: str = GPT2_MEDIUM,
    others: Sequence[str] = ("HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-160m"),
    prompt_count: int = 90,
    other_prompt_count: int = 36,
) -> pd.DataFrame:
    """Return the table for `small` and `medium` on `prompt_count` prompts, and `others` on `other_prompt_count`."""
    results = []
    for result in chain(
        compare_with_transformerlens(small, prompt_count, is_screened=True),
        measure_startup(small),  # Once its files are in the page cache, for both sides alike.
        *(compare_with_hugging_face(name, other_prompt_count) for name in others),
        compare_with_transformerlens(medium, prompt_count, is_screened=False),
    ):
        results.append({**result, "ratio": result["baseline_seconds"] / result["own_seconds"]})
        line = "{work}, against {against}: {own_seconds:.1f} s and {baseline_seconds:.1f} s, {ratio:.1f}×"
        print(line.format(**results[-1]), flush=True)
    return pd.DataFrame(results)
