"""Training batches as a pure function of seed and step, so that a run can resume anywhere."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Int, Int8, UInt8
from torch import Tensor

from deduction_lab.studies.ponens.model.schedule import Schedule
from deduction_lab.studies.ponens.problems.chains import make_paper_cuts, sample_loose_cuts, sample_problems
from deduction_lab.studies.ponens.problems.solver import count_steps_from_fact
from deduction_lab.studies.ponens.problems.tokens import LETTER_COUNT, Tokens, get_problem_level

_ORDER_STREAM, _GENERATION_STREAM = range(2)  # Independent RNG streams of one seed.
_SOLVER_CHUNK_SIZE = 10_000  # A chunk of this many problems fits in the CPU cache.


class Batch(NamedTuple):
    """Problems, with each token's number of inference steps from the initial fact, which determines the label."""

    tokens: UInt8[Tensor, "problem position"]
    steps: Int8[Tensor, "problem position"]

    @property
    def labels(self) -> Bool[Tensor, " problem"]:
        return self.steps.amax(1) == get_problem_level(self.tokens.shape[1])

    def split(self, size: int) -> Iterator["Batch"]:
        """Split into batches of at most `size` problems."""
        return map(Batch, self.tokens.split(size), self.steps.split(size))


def make_device_batch(tokens: Tokens, device: torch.device) -> Batch:
    """Solve the problems in `tokens`, and copy them to `device`."""
    chunks = np.array_split(tokens, 1 + len(tokens) // _SOLVER_CHUNK_SIZE)
    arrays = tokens, np.concatenate([count_steps_from_fact(chunk) for chunk in chunks])
    return Batch(*(torch.from_numpy(np.array(array, order="C")).to(device) for array in arrays))


class BatchSampler:
    """A shuffled training set, mixed with the loose and lower-level problems of its recipe.

    The set stays on the device. Only each epoch's permutation and newly generated problems are copied there later.
    """

    def __init__(self, tokens: Tokens, schedule: Schedule, seed: int, device: torch.device) -> None:
        tokens = tokens[: schedule.problems]
        self.problems, self.level = make_device_batch(tokens, device), get_problem_level(tokens.shape[1])
        self.recipe, self.seed, self.device = schedule.recipe, seed, device
        # Generated problems must not contain a letter that was held out of training.
        letter_counts = np.bincount(tokens[:10_000].ravel(), minlength=LETTER_COUNT)[:LETTER_COUNT]
        self.alphabet = np.flatnonzero(letter_counts).astype(np.uint8)
        self.permutations: dict[int, Int[Tensor, " problem"]] = {}

    def iterate_batches(self, start_step: int, end_step: int) -> Iterator[Batch]:
        """Yield the batches of the steps in [`start_step`, `end_step`). Those of one level are sampled together."""
        level_changes = [self.recipe.rising_steps * level for level in range(1, self.level)]
        for start, end in pairwise(
            [start_step, *(step for step in level_changes if start_step < step < end_step), end_step]
        ):
            yield from self._sample_problems(start, end).split(self.recipe.batch)

    def _sample_problems(self, start_step: int, end_step: int) -> Batch:
        recipe, rng = self.recipe, np.random.default_rng([self.seed, _GENERATION_STREAM, start_step])
        count, level = (end_step - start_step) * recipe.batch, self.level
        if start_step < recipe.rising_steps * (level - 1):
            level = 1 + start_step // recipe.rising_steps
            cuts = make_paper_cuts(level, rng.random(count) < 0.5)
            batch = make_device_batch(sample_problems(cuts, rng, self.alphabet), self.device)
        else:
            rows = self._get_row_indices(start_step * recipe.batch, count)
            batch = Batch(*(tensor.index_select(0, rows) for tensor in self.problems))
        if recipe.loose:
            loose = np.flatnonzero(rng.random(count) < recipe.loose)
            cuts = sample_loose_cuts(level, len(loose), len(self.alphabet), rng)
            generated = make_device_batch(sample_problems(cuts, rng, self.alphabet), self.device)
            rows = torch.from_numpy(loose).to(self.device)
            batch.tokens[rows], batch.steps[rows] = generated
        return batch

    def _get_row_indices(self, start: int, count: int) -> Int[Tensor, " problem"]:
        size = len(self.problems.tokens)
        epochs = range(start // size, (start + count - 1) // size + 1)
        self.permutations = {epoch: self._get_permutation(epoch) for epoch in epochs}
        return torch.cat(
            [
                self.permutations[epoch][max(start - epoch * size, 0) : start + count - epoch * size]
                for epoch in epochs
            ]
        )

    def _get_permutation(self, epoch: int) -> Int[Tensor, " problem"]:
        if epoch in self.permutations:
            return self.permutations[epoch]
        order = np.random.default_rng([self.seed, _ORDER_STREAM, epoch]).permutation(
            len(self.problems.tokens)
        )
        return torch.from_numpy(order).to(self.device)
