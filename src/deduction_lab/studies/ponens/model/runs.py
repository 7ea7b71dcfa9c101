"""A training run on disk: its checkpoint, weights, learning curve and provenance."""

import hashlib
import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file, save

from deduction_lab.devices import get_default_device
from deduction_lab.errors import InputError
from deduction_lab.storage.checkpoints import Checkpoint
from deduction_lab.storage.provenance import PROVENANCE, READABLE_FORMATS, describe_hardware, write_provenance
from deduction_lab.studies.ponens.model.encoder import Encoder
from deduction_lab.studies.ponens.model.evaluation import compute_accuracy, select_evaluated_problems
from deduction_lab.studies.ponens.model.recipe import SOLVED_THRESHOLD, Run
from deduction_lab.studies.ponens.model.trainer import Evaluation, Trainer
from deduction_lab.studies.ponens.problems.tokens import Tokens, hash_tokens

log = logging.getLogger(__name__)
WEIGHTS, CURVE = "weights.safetensors", "curve.parquet"
CHECKPOINT = "checkpoint.bin"
_LOG_INTERVAL_SECONDS = 10


class TrainingJob:
    """A `Trainer` that checkpoints into `directory`, and resumes from a checkpoint that it finds there.

    Args:
        run: The architecture, recipe and seed.
        splits: Tokens of each split, `test` included.
        directory: Where the checkpoint and the results are written.
        device: The device to train on.
        checkpoint_seconds: A checkpoint is saved at the first evaluation after each such interval.
        start_from: The directory of a finished run whose weights replace the initial ones.
    """

    def __init__(
        self,
        run: Run,
        splits: Mapping[str, Tokens],
        directory: Path,
        device: torch.device,
        checkpoint_seconds: float,
        start_from: Path | None = None,
    ) -> None:
        self.run, self.splits, self.directory = run, splits, directory
        self.trainer = Trainer(run, splits, device, load_encoder(start_from, device) if start_from else None)
        self._data_digests = {name: hash_tokens(tokens) for name, tokens in splits.items()}
        if start_from:
            self._data_digests["start_from"] = hashlib.sha256((start_from / WEIGHTS).read_bytes()).hexdigest()
        path = directory / CHECKPOINT
        self._checkpoint = Checkpoint(path, [run.describe(), self._data_digests], checkpoint_seconds)
        # In format 2, the key of a checkpoint that `dl.train_encoder` wrote includes the run's name.
        named_key = [run.model_dump(mode="json", exclude_defaults=True), self._data_digests]
        if saved := self._checkpoint.load() or Checkpoint(path, named_key).load():
            self._restore_checkpoint(*saved)
        self._logged_at = time.monotonic()

    def run_step(self) -> Evaluation | None:
        """Take one training step. If an evaluation follows it, return that evaluation."""
        self.trainer.train_step()
        if not self.trainer.is_evaluation_due:
            return None
        evaluation = self.trainer.evaluate()
        if self._checkpoint.is_due():
            self.save_checkpoint()
        if time.monotonic() - self._logged_at > _LOG_INTERVAL_SECONDS:
            log.info("seed %d: %s", self.run.seed, _format_evaluation(evaluation))
            self._logged_at = time.monotonic()
        return evaluation

    def run_interval(self) -> Evaluation:
        """Train up to the next evaluation, and return it."""
        while (evaluation := self.run_step()) is None:
            pass
        return evaluation

    def save_checkpoint(self) -> None:
        """Save the state at the last evaluation, with tensors named `model/NAME` and `OPTIMIZER/PARAMETER/NAME`."""
        state = self.trainer.state_dict()
        tensors = {f"model/{name}": tensor for name, tensor in state["model"].items()}
        for optimizer_index, parameters in enumerate(state["optimizers"]):
            for parameter_index, moments in parameters.items():
                tensors |= {f"{optimizer_index}/{parameter_index}/{name}": moments[name] for name in moments}
        self._checkpoint.save(tensors, state["curve"])

    def _restore_checkpoint(self, tensors: Mapping[str, torch.Tensor], curve: list[Evaluation]) -> None:
        weights, optimizers = {}, [defaultdict[int, Any](dict) for _ in self.trainer.optimizers]
        for key, tensor in tensors.items():
            match key.split("/"):
                case ["model", name]:
                    weights[name] = tensor
                case [optimizer_index, parameter_index, name]:
                    optimizers[int(optimizer_index)][int(parameter_index)][name] = tensor.clone()
        self.trainer.load_state_dict({"model": weights, "optimizers": optimizers, "curve": curve})
        log.info("resuming from step %d", self.trainer.step)

    def get_metadata(self) -> dict[str, Any]:
        """Return the provenance of the run so far, with the current model's test accuracy."""
        return {
            "run": self.run.model_dump(mode="json"),
            "seed": self.run.seed,
            "data": self._data_digests,
            **describe_hardware(self.trainer.device),
            "bfloat16": self.trainer.uses_bfloat16,
            "result": self._summarise_result(),
        }

    def _summarise_result(self) -> dict[str, float]:
        """`examples` and `epochs` count up to the first evaluation above `SOLVED_THRESHOLD`, or else to the last."""
        curve, model = pd.DataFrame(self.trainer.curve), self.trainer.model
        solved_rows = curve[curve[f"{self.run.stop_on}_accuracy"] > SOLVED_THRESHOLD]
        final_row = curve.iloc[-1] if solved_rows.empty else solved_rows.iloc[0]
        test_tokens = select_evaluated_problems(self.run, self.splits["test"])
        return {
            "solved": not solved_rows.empty,
            "examples": int(final_row.examples),
            "epochs": float(final_row.epochs),
            "examples_trained": int(curve.examples.iloc[-1]),
            **{str(name): float(value) for name, value in curve.filter(like="accuracy").iloc[-1].items()},
            "best_validation_accuracy": float(curve.validation_accuracy.max()),
            **{f"{name}_problems": len(tokens) for name, tokens in self.splits.items()},
            "train_problems": self.trainer.schedule.problems,
            "tested_problems": len(test_tokens),
            "parameters": sum(weight.numel() for weight in model.parameters()),
            "test_accuracy": compute_accuracy(model, test_tokens),
        }

    def save_results(self, keep_checkpoint: bool = False) -> None:
        """Write the weights, the curve and, last, the provenance. Then delete the checkpoint, unless it is kept."""
        log.info("finished: %s", _format_evaluation(self.trainer.curve[-1]))
        self.directory.mkdir(parents=True, exist_ok=True)
        weights = {name: tensor.cpu() for name, tensor in self.trainer.model.state_dict().items()}
        # safetensors' own `save_file` ignores the umask, and makes the file private to its owner.
        (self.directory / WEIGHTS).write_bytes(save(weights))
        pd.DataFrame(self.trainer.curve).to_parquet(self.directory / CURVE)
        write_provenance(self.directory / PROVENANCE, self.get_metadata())
        if not keep_checkpoint:
            self._checkpoint.remove()


def train_run(
    run: Run,
    splits: Mapping[str, Tokens],
    directory: Path,
    device: torch.device,
    checkpoint_seconds: float,
    start_from: Path | None = None,
    on_evaluation: Callable[[Evaluation], object] = lambda evaluation: None,
) -> None:
    """Run a `TrainingJob` with these arguments to its end, and call `on_evaluation` with each evaluation."""
    job = TrainingJob(run, splits, directory, device, checkpoint_seconds, start_from)
    while not job.trainer.is_finished:
        on_evaluation(job.run_interval())
    job.save_results()


def load_run(directory: Path) -> Run:
    """Return the settings of the run in `directory`.

    Raises:
        InputError: If this version cannot read the run's format.
    """
    provenance = json.loads((directory / PROVENANCE).read_bytes())
    if provenance.get("format_version") not in READABLE_FORMATS:
        raise InputError(
            f"{directory}: stored in format {provenance.get('format_version')}, "
            f"but this version reads formats {READABLE_FORMATS[0]} to {READABLE_FORMATS[-1]}"
        )
    return Run(**provenance["run"])


def load_encoder(directory: Path, device: torch.device) -> Encoder:
    """Return the trained model in `directory`, on `device` and in evaluation mode."""
    run = load_run(directory)
    model = Encoder(run.recipe, run.layers, run.heads, run.level)
    model.load_state_dict(load_file(directory / WEIGHTS))
    return model.to(device).eval()


def analyse_runs(
    runs: pd.DataFrame, analyse_run: Callable[[Encoder, pd.Series], Mapping[str, pd.DataFrame]], *labels: str
) -> dict[str, pd.DataFrame]:
    """Apply `analyse_run` to the model of each row of `runs`, and concatenate its tables by name.

    Each table gains the columns that identify its run, and the further columns named in `labels`.
    """
    columns = [*labels, "level", "layers", "heads", "seed", "recipe", "aids", "solved"]
    panels = defaultdict(list)
    for _, run in runs.iterrows():
        for panel, table in analyse_run(load_encoder(Path(run["run"]), get_default_device()), run).items():
            panels[panel].append(pd.DataFrame([run[columns]]).merge(table, how="cross"))
    return {panel: pd.concat(tables, ignore_index=True) for panel, tables in panels.items()}


def _format_evaluation(evaluation: Evaluation) -> str:
    return (
        f"{evaluation['examples']:,} examples, epoch {evaluation['epochs']:.2f}, "
        f"training {evaluation['train_accuracy']:.1%}, validation {evaluation['validation_accuracy']:.1%}"
    )
