"""Runs a sweep's cells over all prompts, batch by batch, and converts their effects to scores."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from deduction_lab.errors import InputError
from deduction_lab.intervals import estimate_ratio, make_interval_columns
from deduction_lab.patching import screening
from deduction_lab.patching.backends.interface import Activation, ActivationEdit, Trace
from deduction_lab.patching.batch_loop import Step, run_steps
from deduction_lab.patching.choices import Method
from deduction_lab.patching.metrics import KL, LOGIT_DIFF, BatchMetric, Metric, Values
from deduction_lab.patching.model import Model
from deduction_lab.patching.positions import Layout, compute_layout
from deduction_lab.patching.rows import Row, get_row_groups, split_into_batches
from deduction_lab.patching.screening import CellMask, Effects, ScreeningPolicy

Cell = tuple[int, int]  # A layer, and a head or a position.
LayerGradients = Mapping[int, Activation] | Sequence[Activation]  # Indexed by layer.
_CELLS_PER_CPU_STEP = 64


@dataclass
class BatchRuns:
    """One batch's two unpatched runs. Patches copy activations from `source` into `base`."""

    row_indices: list[int]
    prefix_length: int  # The number of leading tokens that the two prompts share, in every row.
    base: Trace
    source: Trace
    measure: BatchMetric
    # The most recent gradients: at one point of every layer, or along the paths into a receiver.
    gradient_cache: dict[Hashable, LayerGradients] = field(default_factory=dict)

    @cached_property
    def base_values(self) -> Values:
        return self.base.compute_metric(self.measure)


# Returns the edit for each cell, or None where it changes nothing, given whether mixed precision is allowed.
EditFactory = Callable[[BatchRuns, Sequence[Cell], bool], Sequence[ActivationEdit | None]]


class GradientSource(NamedTuple):
    """The metric's gradients at one point of every layer."""

    cache_key: Hashable  # Separate from `compute`, which would make a reference cycle with the experiment.
    compute: Callable[[BatchRuns], LayerGradients]


class Sweep(NamedTuple):
    """A cell's effect is measured with `make_edits`, and estimated from `make_linearized_edits` and `gradients`."""

    column: str
    cells: list[Cell]
    make_edits: EditFactory
    make_linearized_edits: EditFactory
    gradients: GradientSource
    policy: ScreeningPolicy


def _estimate_edit_effects(
    source: GradientSource, runs: BatchRuns, edits: list[ActivationEdit]
) -> Float[Tensor, "edit prompt"]:
    """(new − old activation) · gradient, over each edit's mask. Edits that differ only in mask share the product."""
    if source.cache_key not in runs.gradient_cache:
        runs.gradient_cache = {source.cache_key: source.compute(runs)}
    estimates = []
    for (layer, _), group in groupby(edits, lambda edit: (edit.layer, id(edit.values))):
        layer_edits, gradient = list(group), runs.gradient_cache[source.cache_key][layer]
        edit, suffix = layer_edits[0], slice(-gradient.shape[1], None)
        difference = edit.values[:, suffix] - runs.base.get_activation(edit.point, layer)[:, suffix]
        products = (difference.float() * gradient).sum(-1, keepdim=True)
        masks = torch.stack([edit.mask for edit in layer_edits])[:, :, suffix]
        estimates.append((products * masks).flatten(2).sum(2))
    return torch.cat(estimates)


class Experiment:
    """Patches from the clean prompts into the corrupt ones or, if `noising`, the reverse.

    The unpatched runs are cached between sweeps as far as they fit in memory.
    """

    def __init__(
        self, model: Model, rows: Sequence[Row], metric: Metric = LOGIT_DIFF, noising: bool = False
    ) -> None:
        self.model, self.rows, self.metric, self.noising = model, rows, metric, noising
        self.mixed = model.engine == "fast" and len(rows) >= (model.mixed_from_prompts or np.inf)
        self._batches = list(map(tuple, split_into_batches(rows, model.budget.batch)))
        self._run_cache: dict[int, BatchRuns] = {}
        self._free_cache_tokens = model.budget.recorded

    @cached_property
    def layout(self) -> Layout:
        return compute_layout(self.model.tokenizer, self.rows)

    def _get_batch_runs(self, batch_index: int) -> BatchRuns:
        if batch_index in self._run_cache:
            return self._run_cache[batch_index]
        row_indices = list(self._batches[batch_index])
        rows = [self.rows[index] for index in row_indices]
        clean, corrupt, measure = self.model.make_batch(rows, self.metric)
        prefix_length = min(row.shared for row in rows)
        base, source = (clean, corrupt) if self.noising else (corrupt, clean)
        traces = self.model.backend.record_pair(base, source, prefix_length, self.mixed)
        runs = BatchRuns(row_indices, prefix_length, *traces, measure)
        # The prefix stores only keys and values; a metric may store logits, which take about one token's memory.
        row_tokens = clean.shape[1] - prefix_length + prefix_length // 4 + (not self.metric.answers_only)
        if len(rows) * row_tokens <= self._free_cache_tokens:
            self._free_cache_tokens -= len(rows) * row_tokens
            self._run_cache[batch_index] = runs
        return runs

    def _map_runs(
        self, description: str, value_count: int, compute: Callable[[BatchRuns, slice], Tensor]
    ) -> Effects:
        """Call `compute` for each batch and each slice of the `value_count` results."""
        size = max(value_count, 1) if self.model.device.type == "cuda" else _CELLS_PER_CPU_STEP
        slices = [slice(start, start + size) for start in range(0, value_count, size)]
        steps = [Step(batch, value_slice) for batch in self._batches for value_slice in slices]

        @lru_cache(1)  # A batch that a checkpoint covers is never run.
        def get_runs(row_indices: tuple[int, ...]) -> BatchRuns:
            return self._get_batch_runs(self._batches.index(row_indices))

        def compute_step(step: Step) -> Tensor:
            return compute(get_runs(step.row_indices), step.value_slice)

        return run_steps(self.model, steps, description, compute_step, len(self.rows), value_count)

    @cached_property
    def unpatched(self) -> Float[np.ndarray, "2 prompt"]:
        """The metric of the clean and of the corrupt prompts."""
        values = self._map_runs(
            "unpatched runs",
            2,
            lambda runs, _: torch.stack([runs.source.compute_metric(runs.measure), runs.base_values]),
        )
        return values[::-1] if self.noising else values

    @property
    def gaps(self) -> NDArray[np.float64]:
        return self.unpatched[0] - self.unpatched[1]

    def _map_edits(
        self,
        description: str,
        make_edits: EditFactory,
        cells: Sequence[Cell],
        mixed: bool,
        compute: Callable[[BatchRuns, list[ActivationEdit]], Tensor],
    ) -> Effects:
        def compute_slice(runs: BatchRuns, cell_slice: slice) -> Tensor:
            edits = {
                index: edit for index, edit in enumerate(make_edits(runs, cells[cell_slice], mixed)) if edit
            }
            effects = runs.base_values.new_zeros(len(cells[cell_slice]), len(runs.row_indices))
            if edits:
                effects[list(edits)] = compute(runs, list(edits.values()))
            return effects

        return self._map_runs(f"{description} {len(cells)} cells", len(cells), compute_slice)

    def compute_effects(self, sweep: Sweep, cells: Sequence[Cell], mixed: bool) -> Effects:
        """Return patched − unpatched for each of `cells` and each prompt, in mixed precision if `mixed`."""

        def run_edits(runs: BatchRuns, edits: list[ActivationEdit]) -> Tensor:
            return runs.base.run_patched([[edit] for edit in edits], runs.measure, mixed) - runs.base_values

        self.model.used_mixed_precision |= mixed
        return self._map_edits("patching", sweep.make_edits, cells, mixed, run_edits)

    def estimate_effects(self, sweep: Sweep) -> Effects:
        """Return the first-order estimate of every cell's effect, from one backward pass."""
        estimate = partial(_estimate_edit_effects, sweep.gradients)
        return self._map_edits("estimating", sweep.make_linearized_edits, sweep.cells, self.mixed, estimate)

    def _compute_exact_effects(self, sweep: Sweep, cell_indices: NDArray[np.intp]) -> Effects:
        def compute_subset(indices: NDArray[np.intp], mixed: bool) -> Effects:
            return self.compute_effects(sweep, [sweep.cells[index] for index in cell_indices[indices]], mixed)

        if self.mixed:
            rounding = self.model.mixed_rounding_error
            return screening.compute_audited_effects(
                compute_subset, len(cell_indices), self.gaps.mean(), rounding
            )
        return compute_subset(np.arange(len(cell_indices)), mixed=False)

    def count_differing_tokens(self) -> NDArray[np.intp]:
        """Return, for each column of the layout, the number of tokens that differ between clean and corrupt."""
        columns = [
            column
            for row, row_columns in zip(self.rows, self.layout.columns, strict=True)
            for column, clean, corrupt in zip(row_columns, row.clean, row.corrupt, strict=True)
            if clean != corrupt
        ]
        counts = np.bincount(columns, minlength=len(self.layout.labels))
        for column, position in self.layout.boundary_columns.items():
            counts[column] = sum(row.clean[position] != row.corrupt[position] for row in self.rows)
        return counts

    def compute_scores(
        self, sweep: Sweep, method: Method, exact_mask: CellMask | None = None
    ) -> pd.DataFrame:
        """Return every cell's `score`, `effect` and `gap`, with intervals.

        If `method` is screened, `exact_mask` can select the cells to compute exactly.
        Raises InputError if the mean gap is zero or not finite.
        """
        if not np.isfinite(self.gaps).all() or not self.gaps.mean():
            raise InputError(f"`{self.model.name}` has no finite gap between the clean and corrupt prompts")
        is_exact, compute_exact = np.full(len(sweep.cells), True), partial(self._compute_exact_effects, sweep)
        # KL has its optimum on the clean run, and so no gradient there to screen by.
        if method == "exact" or not sweep.cells or (self.noising and self.metric is KL):
            effects = compute_exact(np.arange(len(sweep.cells)))
        else:
            effects = self.estimate_effects(sweep)
            is_exact = sweep.policy.refine_estimates(
                effects, np.array(sweep.cells), compute_exact, exact_mask
            )
        groups = get_row_groups(self.rows)
        # Adding zero converts negative zeros.
        score, low, high = (part + 0.0 for part in estimate_ratio(effects, self.gaps, groups))
        table = pd.DataFrame(sweep.cells, columns=["layer", sweep.column], dtype=int)
        means = {
            **make_interval_columns("effect", effects, groups),
            **make_interval_columns("gap", self.gaps, groups),
        }
        return table.assign(score=score, low=low, high=high, exact=is_exact, **means)
