"""Train, load and query one encoder from Python."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from scipy.special import expit
from tqdm.auto import tqdm

from deduction_lab.config.settings import load_settings
from deduction_lab.devices import get_default_device
from deduction_lab.errors import InputError
from deduction_lab.patching.backends.torch_state import default_torch_state
from deduction_lab.storage.provenance import PROVENANCE, read_json
from deduction_lab.studies.ponens.experiments.plan import Planner, plan_single_run
from deduction_lab.studies.ponens.model import runs
from deduction_lab.studies.ponens.model.encoder import Encoder
from deduction_lab.studies.ponens.model.evaluation import compute_logits
from deduction_lab.studies.ponens.model.recipe import Run
from deduction_lab.studies.ponens.model.schedule import Schedule
from deduction_lab.studies.ponens.model.trainer import Evaluation
from deduction_lab.studies.ponens.problems.generation import generate_splits
from deduction_lab.studies.ponens.problems.solver import solve
from deduction_lab.studies.ponens.problems.tokens import encode_problems, get_problem_level
from deduction_lab.tables import AnyPath

_RUN_FILES = (runs.WEIGHTS, runs.CURVE, PROVENANCE)
_EVALUATED_PROBLEM_COUNT = 5000


@dataclass(frozen=True, eq=False)
class TrainedEncoder:
    """A torch module, with the settings, learning curve and result of the run that trained it."""

    model: Encoder = field(repr=False)
    run: Run = field(repr=False)
    curve: pd.DataFrame = field(repr=False)
    result: dict[str, float]

    @default_torch_state()
    def predict(self, problems: str | Iterable[str] | pd.DataFrame) -> pd.Series:
        """Return the probability of True for each problem, as a Series named `probability`.

        Args:
            problems: One string, several, or a table with a `text` column.

        Raises:
            InputError: If a problem is malformed, or its level is not the encoder's.
        """
        if isinstance(problems, pd.DataFrame):
            if "text" not in problems:
                raise InputError("A table of problems needs a `text` column.")
            problems = problems["text"]
        texts = [problems] if isinstance(problems, str) else list(problems)
        for text in texts:
            solve(text)  # Refuses a malformed problem.
            if (level := get_problem_level(len(text))) != self.run.level:
                raise InputError(
                    f"{text!r} is a level-{level} problem, and this encoder is for level {self.run.level}."
                )
        probabilities = expit(compute_logits(self.model, encode_problems(pd.Series(texts)))) if texts else []
        index = problems.index if isinstance(problems, pd.Series) else None
        return pd.Series(probabilities, index, float, "probability")


predict = TrainedEncoder.predict


@default_torch_state()
def load_encoder(folder: AnyPath) -> TrainedEncoder:
    """Return the `TrainedEncoder` of a stored run.

    Args:
        folder: The run's directory, written by the workflow or by `train_encoder`.

    Raises:
        InputError: If the directory lacks one of a run's files, or has a format that this version cannot read.
    """
    folder = Path(folder).expanduser()
    for name in _RUN_FILES:
        if not (folder / name).is_file():
            raise InputError(f"{folder}: not the directory of a trained encoder, since it has no {name}")
    model, curve = runs.load_encoder(folder, get_default_device()), pd.read_parquet(folder / runs.CURVE)
    return TrainedEncoder(model, runs.load_run(folder), curve, read_json(folder / PROVENANCE)["result"])


@default_torch_state()
def train_encoder(
    layers: int = 3,
    heads: int = 4,
    level: int = 2,
    seed: int = 0,
    *,
    recipe: str = "scaled",
    folder: AnyPath | None = None,
    progress: bool = True,
    **changes: Any,
) -> TrainedEncoder:
    """Train an encoder until its validation accuracy exceeds 99% or the recipe's epochs are used up.

    Args:
        layers: The number of layers.
        heads: The number of attention heads in each layer.
        level: The number of inference steps in a problem, from 1 to 7.
        seed: The seed of the initial weights and of the order of the batches.
        recipe: The name of a recipe in config/config.yaml.
        folder: A directory in which to keep the run for `load_encoder`. The same call resumes an interrupted run.
        progress: Whether to show a progress bar.
        **changes: Values of the recipe to override, such as `width=48` or `epochs=0.5`.

    Returns:
        A `TrainedEncoder`, whose `result["solved"]` says whether it reached 99%.

    Raises:
        InputError: If an argument is invalid, or `folder` already holds a finished run.
    """
    model = {"layers": layers, "heads": heads, "level": level, "seed": seed, "changes": changes}
    settings = load_settings(
        {
            "preset": "full",
            "ponens": {"recipe": recipe, "model": model, "evaluated": _EVALUATED_PROBLEM_COUNT},
        }
    ).ponens
    run = plan_single_run(Planner(settings, settings.recipe))
    if folder is not None and (Path(folder).expanduser() / PROVENANCE).exists():
        raise InputError(
            f"{folder}: already holds a finished run; open it with load_encoder, or pass another `folder`"
        )
    problems = generate_splits(run.level, dict(settings.problems), settings.problem_seed)
    splits = {name: encode_problems(split.text) for name, split in problems.items()}
    example_count = Schedule(run.recipe, len(splits["train"])).steps * run.recipe.batch
    with (
        TemporaryDirectory() if folder is None else nullcontext(folder) as directory,
        tqdm(
            total=example_count, unit=" examples", unit_scale=True, disable=None if progress else True
        ) as bar,
        torch.random.fork_rng(),  # Training seeds torch's generator, which is the caller's too.
    ):

        def show_progress(evaluation: Evaluation) -> None:
            bar.set_postfix(validation=f"{evaluation['validation_accuracy']:.1%}", refresh=False)
            bar.update(evaluation["examples"] - bar.n)

        path = Path(directory).expanduser()
        runs.train_run(
            run, splits, path, get_default_device(), settings.checkpoint_seconds, on_evaluation=show_progress
        )
        bar.total = bar.n
        return load_encoder(path)
