"""The training loop of every recipe, aid and pruning schedule (Section 4, Appendix D)."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from deduction_lab.allocator import reuse_freed_memory
from deduction_lab.devices import has_bfloat16
from deduction_lab.studies.ponens.model.acceleration import CudaGraphStep, compile_if_supported
from deduction_lab.studies.ponens.model.batches import Batch, BatchSampler, make_device_batch
from deduction_lab.studies.ponens.model.cost import CPU_MICROBATCH_SIZE, MIN_COMPILED_WIDTH
from deduction_lab.studies.ponens.model.encoder import Encoder
from deduction_lab.studies.ponens.model.evaluation import count_correct, select_evaluated_problems
from deduction_lab.studies.ponens.model.initialisation import make_initial_encoder, resample_letter_embeddings
from deduction_lab.studies.ponens.model.optimizers import make_optimizers, set_learning_rate
from deduction_lab.studies.ponens.model.pruning import Pruner
from deduction_lab.studies.ponens.model.recipe import SOLVED_THRESHOLD, Run, apply_problem_limit
from deduction_lab.studies.ponens.model.schedule import Schedule
from deduction_lab.studies.ponens.problems.solver import UNREACHABLE
from deduction_lab.studies.ponens.problems.tokens import Tokens

# One row of the learning curve.
Evaluation = dict[str, float]
# Pruning ends once a solved model's accuracy falls below this.
_COLLAPSE_ACCURACY = 0.6
# An accuracy of at least this on the recipe's `probe` is measured again on all evaluated problems.
FULL_EVALUATION_THRESHOLD = SOLVED_THRESHOLD - 0.005


class Trainer:
    """Trains one encoder. `train_step` only queues work on a GPU; `evaluate` waits for it.

    Args:
        run: The architecture, recipe and seed.
        splits: Tokens of `train`, `validation` and, for the unseen-letter experiment, `familiar`.
        device: The device to train on.
        model: Weights to start from, in place of the run's initial weights.
    """

    def __init__(
        self, run: Run, splits: Mapping[str, Tokens], device: torch.device, model: Encoder | None = None
    ) -> None:
        reuse_freed_memory()
        self.run, self.recipe, self.device = run, run.recipe, device
        self.model = (model or make_initial_encoder(run)).to(device)
        self.schedule = Schedule(run.recipe, len(splits["train"]))
        self.sampler = BatchSampler(splits["train"], self.schedule, run.seed, device)
        self.validation_sets = {
            split: make_device_batch(select_evaluated_problems(run, splits[split]), device)
            for split in ("validation", "familiar")
            if split in splits
        }
        self.uses_bfloat16 = run.precision == "auto" and has_bfloat16(device)
        self.optimizers = make_optimizers(self.model, run.recipe, self.uses_bfloat16)
        self.pruner = Pruner(self.model.get_weight_matrices(), run.seed) if run.recipe.prune_share else None
        self.step = 0
        self.curve: list[Evaluation] = []
        # The sums of the training loss and accuracy over the steps since the last evaluation.
        self.metric_sums = torch.zeros(2, device=device)
        self._batches: Iterator[Batch] = iter(())

        is_on_gpu, is_wide = device.type != "cpu", run.recipe.width >= MIN_COMPILED_WIDTH
        self.microbatch_size = CPU_MICROBATCH_SIZE if is_wide and not is_on_gpu else run.recipe.batch
        self._compute_loss = (
            compile_if_supported(self.compute_loss, device) if is_wide and is_on_gpu else self.compute_loss
        )
        self._update_weights: Callable[[Batch], None] = (
            CudaGraphStep(self.update_weights) if is_on_gpu else self.update_weights
        )

    @property
    def is_evaluation_due(self) -> bool:
        """Whether `evaluate` must be called before the next `train_step`."""
        return self.step == self._next_evaluation_step

    @property
    def is_finished(self) -> bool:
        """Whether the last evaluation met a stopping condition."""
        if not self.curve:
            return False
        if self._last_evaluation_step >= self.schedule.steps:
            return True
        column = f"{self.run.stop_on}_accuracy"
        accuracy = self.curve[-1][column]
        if not self.pruner:
            return accuracy > self.recipe.stop_above
        has_collapsed = accuracy < _COLLAPSE_ACCURACY and any(
            row[column] > SOLVED_THRESHOLD for row in self.curve
        )
        return has_collapsed or self.curve[-1]["active_weights"] == 0

    @property
    def _last_evaluation_step(self) -> int:
        return int(self.curve[-1]["step"]) if self.curve else 0

    @property
    def _next_evaluation_step(self) -> int:
        return min(self._last_evaluation_step + self.schedule.check_steps, self.schedule.steps)

    def train(self) -> Iterator[Evaluation]:
        """Train until `is_finished`, and yield each evaluation."""
        while not self.is_finished:
            while not self.is_evaluation_due:
                self.train_step()
            yield self.evaluate()

    def train_step(self) -> None:
        """Take one optimizer step on the next batch."""
        if self.step == self._last_evaluation_step:
            self._start_interval()
        set_learning_rate(self.optimizers, self.schedule.get_learning_rate(self.step))
        self._update_weights(next(self._batches))
        self.step += 1

    def _start_interval(self) -> None:
        """Prepare the steps up to the next evaluation."""
        if self.pruner:
            self.pruner.prune(len(self.curve) * self.recipe.prune_share)
        # The RNG is reseeded from the step, so a checkpoint needs no RNG state.
        torch.manual_seed(int(np.random.SeedSequence([self.run.seed, self.step]).generate_state(1)[0]))
        self.model.train()
        self.metric_sums.zero_()
        self._batches = self.sampler.iterate_batches(self.step, self._next_evaluation_step)

    def evaluate(self) -> Evaluation:
        """Measure validation accuracy, append the result to `curve`, and return it."""
        evaluation: Evaluation = {
            "step": self.step,
            "examples": self.step * self.recipe.batch,
            "epochs": self.step / self.schedule.epoch_steps,
        }
        if self.pruner:
            evaluation["active_weights"] = self.pruner.active_count
        means = self.metric_sums / (self.step - self._last_evaluation_step)
        evaluation["train_loss"], evaluation["train_accuracy"] = means.tolist()
        for split, problems in self.validation_sets.items():
            evaluation[f"{split}_accuracy"] = self._measure_accuracy(problems)
        self.curve.append(evaluation)
        return evaluation

    def _measure_accuracy(self, problems: Batch) -> float:
        problem_count = len(problems.tokens)
        probe_count = apply_problem_limit(self.recipe.probe, problem_count)
        with self.autocast():
            correct_count = count_correct(self.model, Batch(*(tensor[:probe_count] for tensor in problems)))
            if correct_count / probe_count < FULL_EVALUATION_THRESHOLD or probe_count == problem_count:
                return correct_count / probe_count
            correct_count += count_correct(self.model, Batch(*(tensor[probe_count:] for tensor in problems)))
        return correct_count / problem_count

    def autocast(self) -> AbstractContextManager[object]:
        """The context that sets the precision of this run's forward passes."""
        if not self.uses_bfloat16:
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def compute_loss(self, batch: Batch) -> tuple[Float[Tensor, ""], Float[Tensor, " 2"]]:
        """Return the loss to minimise, and the loss and accuracy on the labels alone."""
        labels = batch.labels
        letters = (
            resample_letter_embeddings(self.model, self.recipe) if self.recipe.resampled_letters else None
        )
        with self.autocast():
            logit, hints = self.model(batch.tokens.long(), letters=letters)
        loss = F.binary_cross_entropy_with_logits(logit, labels.float())
        metrics = torch.stack([loss.detach(), ((logit > 0) == labels).float().mean()])
        if hints is not None:
            hint_loss = F.cross_entropy(hints.float(), batch.steps.long() - UNREACHABLE)
            loss = loss + self.recipe.hint_weight * hint_loss
        return loss, metrics

    def update_weights(self, batch: Batch) -> None:
        """Run the forward pass, the backward pass and the optimizers. A CUDA graph captures this call."""
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        for microbatch in batch.split(self.microbatch_size):
            loss, metrics = self._compute_loss(microbatch)
            fraction = len(microbatch.tokens) / len(batch.tokens)
            (fraction * loss).backward()
            self.metric_sums += fraction * metrics
        for optimizer in self.optimizers:
            optimizer.step()
        if self.pruner:
            self.pruner.apply_masks()

    def state_dict(self) -> dict[str, Any]:
        """Return the `model`, `optimizers` and `curve` to resume from. Call it right after `evaluate`."""
        return {
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict()["state"] for optimizer in self.optimizers],
            "curve": self.curve,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from the result of `state_dict`. Call it before the first `train_step`."""
        self.model.load_state_dict(state["model"])
        for optimizer, moments in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        self.curve = list(state["curve"])
        self.step = self._last_evaluation_step
