"""Which cells of a sweep get the costlier computation: exact instead of estimated, float32 instead of mixed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike, NDArray

Effects = Float[np.ndarray, "cell prompt"]
Cells = Int[np.ndarray, "cell 2"]  # Each cell's layer, and its head or position.
CellMask = NDArray[np.bool]
ComputeExact = Callable[[NDArray[np.intp]], Effects]
# Cells that a screened sweep computes exactly: in trials, twice the number that must be found.
EXACT_CELL_COUNT = 32
_FIRST_AUDIT_SIZE = 3


def compute_tolerance(scores: ArrayLike) -> NDArray[np.float64]:
    """Return how far each of the exact `scores` may lie from its float32 value."""
    return 0.001 + 0.003 * np.abs(np.asarray(scores, dtype=np.float64))


def compute_audited_effects(
    compute: Callable[[NDArray[np.intp], bool], Effects],
    cell_count: int,
    gap: float,
    rounding_error: float = 0.01,
) -> Effects:
    """Compute all cells in mixed precision, then the riskiest in float32 until a round is well within tolerance.

    `compute` takes cell indices and whether to use mixed precision. `rounding_error` is mixed precision's
    relative error
    in one prompt's effect: up to about 1% for bfloat16 in GPT-2 and SmolLM2.
    """
    if cell_count <= 2 * _FIRST_AUDIT_SIZE:
        return compute(np.arange(cell_count), False)
    effects = compute(np.arange(cell_count), True)
    # Rounding error grows with the effects on single prompts; the tolerance, only with their mean.
    risk = np.sqrt((effects**2).mean(axis=1)) / compute_tolerance(effects.mean(axis=1) / gap)
    # In these cells the typical rounding error is near the tolerance, however well other cells agreed.
    must_audit = risk * rounding_error / abs(gap) / np.sqrt(effects.shape[1]) > 1 / 2
    pending, audit_size = np.argsort(-risk, kind="stable")[: np.count_nonzero(risk)], _FIRST_AUDIT_SIZE
    while len(pending):
        indices, pending = pending[:audit_size], pending[audit_size:]
        mixed_effects = effects[indices]
        effects[indices] = compute(indices, False)
        errors = (mixed_effects - effects[indices]) / gap
        # The standard error is added, since a mean error can be small by chance and other cells' will not be.
        error_bounds = np.abs(errors.mean(axis=1)) + errors.std(axis=1) / np.sqrt(errors.shape[1])
        is_accurate = (error_bounds <= compute_tolerance(effects[indices].mean(axis=1) / gap) / 2).all()
        if is_accurate and not must_audit[pending].any():
            break
        audit_size *= 2
    return effects


def _mask_largest(values: NDArray[np.float64], count: int) -> CellMask:
    return np.isin(np.arange(len(values)), np.argsort(-values, kind="stable")[:count])


class ScreeningPolicy:
    """Which estimates are replaced by exact effects: the largest, and some in the first layer.

    There a patch can be most of the residual stream, so a first-order estimate is unreliable.
    """

    def select_first_layer(self, mean_squares: NDArray[np.float64], columns: NDArray[np.intp]) -> CellMask:
        """Select among the first layer's cells, given each one's mean squared effect and its head or position."""
        return _mask_largest(mean_squares, -(-len(mean_squares) // 4))

    def refine_estimates(
        self, effects: Effects, cells: Cells, compute_exact: ComputeExact, mask: CellMask | None
    ) -> CellMask:
        """Overwrite some of the estimated `effects`, or those in `mask`, and return which are now exact."""
        if mask is None:
            mask, is_first = _mask_largest(np.abs(effects.mean(axis=1)), EXACT_CELL_COUNT), cells[:, 0] == 0
            mask[is_first] |= self.select_first_layer(
                (effects[is_first] ** 2).mean(axis=1), cells[is_first, 1]
            )
        effects[mask] = compute_exact(np.flatnonzero(mask))
        return mask


class PathScreeningPolicy(ScreeningPolicy):
    """Paths from the first layer all pass through the first MLP, and can be underestimated tenfold."""

    def select_first_layer(self, mean_squares: NDArray[np.float64], columns: NDArray[np.intp]) -> CellMask:
        return np.full(len(mean_squares), True)


@dataclass
class PositionScreeningPolicy(ScreeningPolicy):
    """For a sweep by position. `differing_counts` has each column's number of tokens that corruption changes."""

    differing_counts: NDArray[np.intp]

    def select_first_layer(self, mean_squares: NDArray[np.float64], columns: NDArray[np.intp]) -> CellMask:
        priorities = (self.differing_counts[columns] > 0) + mean_squares / (1 + mean_squares)
        return _mask_largest(priorities, EXACT_CELL_COUNT)

    def refine_estimates(
        self, effects: Effects, cells: Cells, compute_exact: ComputeExact, mask: CellMask | None
    ) -> CellMask:
        """Also compute every column in which an estimate proves inaccurate. A patch that changes nothing is exact."""
        estimates, is_unchanged, columns = effects.mean(axis=1), ~effects.any(axis=1), cells[:, 1]
        is_exact = super().refine_estimates(effects, cells, compute_exact, mask)
        means = effects.mean(axis=1)
        is_inaccurate = np.abs(means - estimates) > 0.1 * np.abs(means).max()
        remaining = np.isin(columns, columns[is_inaccurate]) & ~is_exact
        return is_exact | super().refine_estimates(effects, cells, compute_exact, remaining) | is_unchanged
