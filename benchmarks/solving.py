"""Training a `scaled` 3×4 model to 99% on one core, against a plain eager loop with `torch.optim.Muon`.

The loop trains BertModel from the same initial weights, on the same batches, with the same evaluations. Times are the
process's CPU time. Rounding moves the step at which a run passes 99%, so the time for each example is given too.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from bert import BertClassifier

from deduction_lab.config.settings import load_settings
from deduction_lab.devices import has_bfloat16
from deduction_lab.studies.ponens.experiments.plan import Planner
from deduction_lab.studies.ponens.model.batches import BatchSampler, make_device_batch
from deduction_lab.studies.ponens.model.evaluation import select_evaluated_problems
from deduction_lab.studies.ponens.model.initialisation import make_initial_encoder
from deduction_lab.studies.ponens.model.recipe import SOLVED_THRESHOLD, Run
from deduction_lab.studies.ponens.model.schedule import Schedule
from deduction_lab.studies.ponens.model.trainer import FULL_EVALUATION_THRESHOLD, Trainer
from deduction_lab.studies.ponens.problems.generation import generate_splits
from deduction_lab.studies.ponens.problems.tokens import Tokens, encode_problems

CPU = torch.device("cpu")
# On a CPU, the fused attention is a little faster in float32, and four times slower in bfloat16.
ATTENTION = {"float32": "sdpa", "bfloat16": "eager"}
# The examples so far, the training loss since the last evaluation, and the validation accuracy.
Progress = Iterator[tuple[float, float, float]]


def train_with_trainer(run: Run, splits: Mapping[str, Tokens]) -> Progress:
    """Train `run` on `splits` with `Trainer`, and yield each evaluation."""
    for evaluation in Trainer(run, splits, CPU).train():
        yield evaluation["examples"], evaluation["train_loss"], evaluation["validation_accuracy"]


def train_with_plain_loop(
    run: Run, splits: Mapping[str, Tokens], precision: str, device: torch.device = CPU
) -> Progress:
    """Train `run` on `splits` as a BertModel, in `precision` on `device`, and yield each evaluation."""
    recipe, model = run.recipe, BertClassifier(make_initial_encoder(run)).to(device)
    model.bert.set_attn_implementation(ATTENTION[precision] if device == CPU else "sdpa")
    matrices = [weight for weight in model.bert.encoder.parameters() if weight.ndim == 2]
    others = [weight for weight in model.parameters() if not any(weight is matrix for matrix in matrices)]
    optimizers = [
        torch.optim.Muon(matrices, recipe.learning_rate, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, recipe.learning_rate * recipe.adam_share, (0.9, recipe.beta2)),
    ]

    def compute_logits(tokens: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, precision == "bfloat16"):
            return model(tokens.long()).float()

    @torch.no_grad()
    def measure_accuracy(count: int | None) -> float:
        answers = torch.cat([compute_logits(chunk) > 0 for chunk in validation.tokens[:count].split(512)])
        return (answers == validation.labels[:count]).double().mean().item()

    schedule, validation = (
        Schedule(recipe, len(splits["train"])),
        make_device_batch(select_evaluated_problems(run, splits["validation"]), device),
    )
    batches = BatchSampler(splits["train"], schedule, run.seed, device)
    for first in range(0, schedule.steps, schedule.check_steps):
        last, losses = min(first + schedule.check_steps, schedule.steps), []
        for batch in batches.iterate_batches(first, last):
            model.zero_grad()
            loss = F.binary_cross_entropy_with_logits(compute_logits(batch.tokens), batch.labels.float())
            loss.backward()
            losses.append(loss.detach())
            for optimizer in optimizers:
                optimizer.step()
        accuracy = measure_accuracy(recipe.probe)
        accuracy = accuracy if accuracy < FULL_EVALUATION_THRESHOLD else measure_accuracy(None)
        yield last * recipe.batch, torch.stack(losses).mean().item(), accuracy
        if accuracy > recipe.stop_above:
            return


def time_until_solved(work: Callable[[], Progress]) -> tuple[float, float, float]:
    """Return the CPU seconds and example count of `work`, and its loss up to the first evaluation.

    Raises `AssertionError` if the final accuracy does not exceed `SOLVED_THRESHOLD`.
    """
    start = time.process_time()
    evaluations = list(work())
    seconds, (examples, _, accuracy) = time.process_time() - start, evaluations[-1]
    if accuracy <= SOLVED_THRESHOLD:
        raise AssertionError(f"still at {accuracy:.1%} after {examples:,} examples")
    return seconds, examples, evaluations[0][1]


def compare_training(seed: int) -> Iterator[dict[str, Any]]:
    """Yield the rows for `seed`. `error` is the difference in mean loss before the first evaluation."""
    settings = load_settings().ponens
    run = Planner(settings, "scaled").run(3, 4, seed)
    problems = generate_splits(run.level, dict(settings.problems), settings.problem_seed)
    splits = {name: encode_problems(split.text) for name, split in problems.items()}
    seconds, examples, loss = time_until_solved(partial(train_with_trainer, run, splits))
    for precision in ["float32", "bfloat16"] if has_bfloat16(CPU) else ["float32"]:
        baseline_seconds, baseline_examples, baseline_loss = time_until_solved(
            partial(train_with_plain_loop, run, splits, precision)
        )
        row = {"against": f"a plain loop, {precision}", "error": abs(loss - baseline_loss)}
        work = f"Scaled 3×4 to 99%, {examples:,} examples against {baseline_examples:,}"
        yield row | {"work": work, "own_seconds": seconds, "baseline_seconds": baseline_seconds}
        yield row | {
            "work": "The same, for each 100,000 examples",
            "own_seconds": 1e5 * seconds / examples,
            "baseline_seconds": 1e5 * baseline_seconds / baseline_examples,
        }


def run_benchmark(seed: int = 0) -> pd.DataFrame:
    """Return the table of this benchmark for `seed`, measured on one thread."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    table = pd.DataFrame(compare_training(seed)).eval("ratio = baseline_seconds / own_seconds")
    torch.set_num_threads(thread_count)
    return table
