"""The ratios that `./check gpu` prints. Weights are random, and every baseline is plain torch or Hugging Face."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import gpu_sweeps
import pandas as pd
import solving
import torch
import training
from timing import time_after_warmup, time_call

import deduction_lab as dl
from deduction_lab.config.settings import load_settings
from deduction_lab.devices import has_bfloat16
from deduction_lab.studies.ponens.experiments.plan import Planner, make_changes
from deduction_lab.studies.ponens.model.multi_seed import train_together
from deduction_lab.studies.ponens.model.runs import TrainingJob
from deduction_lab.studies.ponens.problems.tokens import encode_problems

Row = dict[str, Any]


class Sizes(NamedTuple):
    sweeps: gpu_sweeps.Sizes
    seed_count: int
    step_count: int
    recipe_changes: dict[str, int]


REAL = Sizes(gpu_sweeps.REAL, seed_count=10, step_count=500, recipe_changes={})
TINY = Sizes(gpu_sweeps.TINY, seed_count=2, step_count=2, recipe_changes={"width": 48, "batch": 8})


def _make_row(work: str, against: str, seconds: float, baseline_seconds: float) -> Row:
    return {"work": work, "against": against, "own_seconds": seconds, "baseline_seconds": baseline_seconds}


def measure_small_encoders(device: torch.device, sizes: Sizes) -> Iterator[Row]:
    """Yield rows for training on `device` at `sizes`. No run stops early, so both sides take the same steps."""
    planner = Planner(load_settings().ponens, "scaled")
    overrides = make_changes(**sizes.recipe_changes, epochs=1, stop_above=1)
    runs = [planner.run(3, 4, seed, overrides) for seed in range(sizes.seed_count)]
    tokens = encode_problems(dl.generate_problems(2, sizes.step_count * runs[0].recipe.batch).text)
    splits = {"train": tokens, "validation": tokens[: runs[0].recipe.probe], "test": tokens[:8]}

    def train_seeds(selected: list[Any]) -> None:
        with TemporaryDirectory() as directory:
            train_together(
                [TrainingJob(run, splits, Path(directory, run.name), device, 60) for run in selected]
            )

    work, (_, single_seed_seconds) = (
        f"{sizes.step_count} steps of a scaled 3×4",
        time_after_warmup(partial(train_seeds, runs[:1])),
    )
    for precision in ["float32", "bfloat16"] if has_bfloat16(device) else ["float32"]:
        _, baseline_seconds = time_call(
            partial(list, solving.train_with_plain_loop(runs[0], splits, precision, device))
        )
        yield _make_row(work, f"a plain loop, {precision}", single_seed_seconds, baseline_seconds)
    _, seconds = time_call(partial(train_seeds, runs))
    yield _make_row(
        f"{work}, {len(runs)} seeds together",
        "ours, one after another",
        seconds,
        single_seed_seconds * len(runs),
    )


def iterate_tables(device: torch.device, sizes: Sizes) -> Iterator[pd.DataFrame]:
    """Yield a table for each benchmark on `device` at `sizes`, so that a failure does not lose earlier results."""
    for rows in (
        gpu_sweeps.measure_sweeps(device, sizes.sweeps),
        measure_small_encoders(device, sizes),
        training.compare_steps(device, make_changes(**sizes.recipe_changes)),
    ):
        yield pd.DataFrame(rows).eval("ratio = baseline_seconds / own_seconds")
