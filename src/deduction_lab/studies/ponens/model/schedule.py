"""A run's length, learning rate and evaluation interval, counted in steps (Section 4)."""

import math
from dataclasses import dataclass

from deduction_lab.studies.ponens.model.recipe import Recipe, apply_problem_limit


@dataclass(frozen=True)
class Schedule:
    """A recipe applied to a training split of a given size."""

    recipe: Recipe
    available: int

    @property
    def problems(self) -> int:
        """The number of training problems in use."""
        return apply_problem_limit(self.recipe.problems, self.available)

    @property
    def epoch_steps(self) -> int:
        """Steps per epoch. The last batch is completed from the next epoch, so that all batches have one shape."""
        return math.ceil(self.problems / self.recipe.batch)

    @property
    def steps(self) -> int:
        """The maximum number of steps."""
        return math.ceil(self.recipe.epochs * self.epoch_steps)

    @property
    def check_steps(self) -> int:
        """The number of steps between evaluations."""
        return self.epoch_steps if self.recipe.check_steps == "epoch" else self.recipe.check_steps

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate at `step`: linear warm-up, then a constant or a linear decay to zero."""
        warmup = self.recipe.warmup_steps
        warmup = self.epoch_steps if warmup == "epoch" else warmup
        if step < warmup:
            return self.recipe.learning_rate * (step + 1) / warmup
        decay_factor = (self.steps - step) / (self.steps - warmup) if self.recipe.decay else 1
        return self.recipe.learning_rate * decay_factor
