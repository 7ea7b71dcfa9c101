"""Estimates of the time, memory and hardware that a run needs."""

from dataclasses import dataclass

from deduction_lab.studies.ponens.model.recipe import Run
from deduction_lab.studies.ponens.model.schedule import Schedule
from deduction_lab.studies.ponens.problems.tokens import get_problem_length

# Deliberately below what current hardware does, in operations per second.
_CORE_FLOPS, _GPU_FLOPS = 3e10, 1e14
_GPU_STEP_SECONDS = 0.01
_MAX_CPU_SECONDS = 3600
# A model at least this wide is compiled on a GPU; compiling takes longer than a narrower model's whole run.
MIN_COMPILED_WIDTH = 512
# On a CPU, such a model is trained in microbatches, whose activations reuse memory and cause no page faults.
CPU_MICROBATCH_SIZE = 256


@dataclass(frozen=True)
class Cost:
    """The cost of a run that uses all of its epochs on a training split of `problems`."""

    run: Run
    problems: int

    @property
    def steps(self) -> int:
        """The number of optimizer steps. Pruning ends sooner if no weights remain."""
        schedule, prune_fraction = Schedule(self.run.recipe, self.problems), self.run.recipe.prune_share
        return (
            min(schedule.steps, round(schedule.check_steps * (1 / prune_fraction + 1)))
            if prune_fraction
            else schedule.steps
        )

    @property
    def operations(self) -> float:
        """Floating-point operations; the last layer computes only the start token."""
        recipe = self.run.recipe
        block_weights = (4 + 2 * recipe.feedforward) * recipe.width**2
        tokens = (self.run.layers - 1) * get_problem_length(self.run.level) + 1
        return 6.0 * block_weights * tokens * recipe.batch * self.steps

    @property
    def needs_gpu(self) -> bool:
        """Whether one core would take over an hour. A small model trains faster than CUDA starts."""
        return self.operations / _CORE_FLOPS > _MAX_CPU_SECONDS

    @property
    def threads(self) -> int:
        """The number of threads. A narrow model's matmuls are too small to parallelise."""
        return max(1, self.run.recipe.width // 192)

    @property
    def minutes(self) -> int:
        """A conservative time limit."""
        gpu_seconds = self.operations / _GPU_FLOPS + self.steps * _GPU_STEP_SECONDS
        seconds = gpu_seconds if self.needs_gpu else self.operations / _CORE_FLOPS
        return 15 + round(seconds / 60)

    @property
    def memory_mb(self) -> int:
        """Host memory, including the activations in float32 for a run without a GPU."""
        recipe = self.run.recipe
        microbatch_size = (
            min(recipe.batch, CPU_MICROBATCH_SIZE) if recipe.width >= MIN_COMPILED_WIDTH else recipe.batch
        )
        hidden_state_size = microbatch_size * get_problem_length(self.run.level) * recipe.width
        activations = hidden_state_size * self.run.layers * (12 + 2 * recipe.feedforward)
        return (3000 if self.needs_gpu else 900) + 4 * activations // 2**20
