"""A training step of the `bert` recipe, against Hugging Face's BertModel with the same weights.

On a GPU the baseline is compiled, and uses fused Adam.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from bert import BertClassifier

from deduction_lab import generate_problems
from deduction_lab.config.settings import load_settings
from deduction_lab.devices import get_default_device, has_bfloat16
from deduction_lab.studies.ponens.experiments.plan import Planner, make_changes
from deduction_lab.studies.ponens.model.recipe import Changes
from deduction_lab.studies.ponens.model.trainer import Trainer
from deduction_lab.studies.ponens.problems.tokens import encode_problems

# Warm-up steps, timed repetitions, and steps in a repetition.
STEP_COUNTS = {"cpu": (1, 2, 1), "cuda": (6, 5, 20)}
ARCHITECTURES = [(3, 4), (1, 48)]
TOLERANCE = 0.03


def time_step(step: Callable[[], None], device: torch.device) -> float:
    """Return the median time of `step` in seconds."""
    warmup_count, repetition_count, step_count = STEP_COUNTS[device.type]
    seconds = []
    for count in [warmup_count, *[step_count] * repetition_count]:
        start = time.perf_counter()
        for _ in range(count):
            step()
        torch.get_device_module(device).synchronize()
        seconds.append((time.perf_counter() - start) / count)
    return statistics.median(seconds[1:])


def make_trainer(layers: int, heads: int, device: torch.device, *overrides: Changes) -> Trainer:
    """Return a trainer whose first evaluation comes after all the timed steps."""
    run = Planner(load_settings().ponens, "bert").run(
        layers, heads, 0, make_changes(check_steps=1000), *overrides
    )
    tokens = encode_problems(generate_problems(2, 8 * run.recipe.batch).text)
    return Trainer(run, {"train": tokens}, device)


def make_baseline_step(trainer: Trainer, uses_bfloat16: bool) -> Callable[[], None]:
    """Return a function that takes one Adam step of a BertModel with the weights of `trainer`."""
    device, batch = trainer.device, next(trainer.sampler.iterate_batches(0, 1))
    tokens, labels = batch.tokens.long(), batch.labels.float()
    model = BertClassifier(trainer.model).to(device).train()
    is_on_gpu = device.type == "cuda"
    optimizer = torch.optim.Adam(model.parameters(), trainer.recipe.learning_rate, fused=is_on_gpu)
    forward = torch.compile(model, dynamic=False) if is_on_gpu else model

    def take_step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, uses_bfloat16):
            logit = forward(tokens)
        F.binary_cross_entropy_with_logits(logit.float(), labels).backward()
        optimizer.step()

    return take_step


@torch.no_grad()
def measure_logit_error(trainer: Trainer) -> float:
    """Return the largest difference between the trainer's logits and BertModel's in float32."""
    tokens = trainer.sampler.problems.tokens[:64].long()
    expected = BertClassifier(trainer.model).to(trainer.device).eval()(tokens)
    with trainer.autocast():
        return (trainer.model.eval()(tokens).logit - expected).abs().max().item()


def compare_steps(device: torch.device, *overrides: Changes) -> Iterator[dict[str, Any]]:
    """Yield one row for each architecture, against BertModel in the fastest precision of `device`."""
    for layers, heads in ARCHITECTURES:
        trainer, uses_bfloat16 = make_trainer(layers, heads, device, *overrides), has_bfloat16(device)
        if (error := measure_logit_error(trainer)) > TOLERANCE:
            raise AssertionError(f"{layers}×{heads}: logits differ from BertModel's by {error:.3f}")
        baseline = f"BertModel in {'bfloat16' if uses_bfloat16 else 'float32'}"
        yield {
            "work": f"Training step of {layers}×{heads}, batch {trainer.recipe.batch}",
            "against": baseline + (", compiled" if device.type == "cuda" else ""),
            "own_seconds": time_step(trainer.train_step, device),
            "baseline_seconds": time_step(make_baseline_step(trainer, uses_bfloat16), device),
            "error": error,
        }


def run_benchmark() -> pd.DataFrame:
    """Return the table of this benchmark."""
    return pd.DataFrame(compare_steps(get_default_device())).eval("ratio = baseline_seconds / own_seconds")
