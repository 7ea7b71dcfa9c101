"""The search for the smallest faithful circuit among the best edges of a ranking.

A circuit is faithful if its faithfulness is within `FAITHFULNESS_TOLERANCE` of 1, and so is that of every larger
circuit that is tried. The second condition rejects a size at which an unsteady curve merely crosses 1.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

# Given sizes, returns a table with their `edges` and `faithfulness`.
SizeEvaluator = Callable[[list[int]], pd.DataFrame]
FAITHFULNESS_TOLERANCE = 0.1
_MIN_SIZE, _SIZE_RATIO, _SIZES_PER_CALL = 8, 1.2, 8
# A faithful circuit is sought up to this multiple of the first size within tolerance, or this many edges if more.
_LIMIT_MULTIPLE, _MIN_LIMIT = 4, 2048


class _Trials:
    """The sizes evaluated so far."""

    def __init__(self, evaluate_sizes: SizeEvaluator) -> None:
        self._evaluate_sizes, self._tables, self._sides = (
            evaluate_sizes,
            list[pd.DataFrame](),
            dict[int, int](),
        )

    def classify_sizes(self, sizes: Sequence[int]) -> list[int]:
        """Return −1 for a faithfulness that is too low, 0 for one within tolerance, and 1 for one too high."""
        if untried := [size for size in sizes if size not in self._sides]:
            table = self._evaluate_sizes(untried)
            distance = table["faithfulness"].to_numpy() - 1
            is_within = np.abs(distance) <= FAITHFULNESS_TOLERANCE
            self._sides |= zip(
                untried, np.where(is_within, 0, np.where(distance > 0, 1, -1)).tolist(), strict=True
            )
            self._tables.append(table.assign(within_tolerance=is_within))
        return [self._sides[size] for size in sizes]

    def check_sizes(self, groups: Iterable[Sequence[int]]) -> bool:
        """Return whether all sizes are within tolerance, and evaluate no group after the first that is not."""
        return not any(any(self.classify_sizes(group)) for group in groups)

    def to_table(self) -> pd.DataFrame:
        table = pd.concat(self._tables).sort_values("edges", ignore_index=True)
        return table.assign(faithful=table["within_tolerance"][::-1].cummin())


def _find_first_size(trials: _Trials, sizes: Sequence[int]) -> int:
    """Return the first of `sizes` within tolerance, or one between two that step over it, or else the last."""
    too_small = None  # The previous size, if its faithfulness was too low.
    for group in batched(sizes, _SIZES_PER_CALL):
        for size, side in zip(group, trials.classify_sizes(group), strict=True):
            while side > 0 and too_small is not None and size - too_small > 1:
                middle = (too_small + size) // 2
                [middle_side] = trials.classify_sizes([middle])
                if middle_side < 0:
                    too_small = middle
                else:
                    size, side = middle, middle_side
            if not side:
                return size
            too_small = size if side < 0 else None
    return sizes[-1]


def search_circuit_size(evaluate_sizes: SizeEvaluator, edge_count: int) -> pd.DataFrame:
    """Search a ranking of `edge_count` edges for its smallest faithful circuit, with `evaluate_sizes`.

    Sizes grow by a fifth up to a limit, and double from there to the whole ranking. If one from the limit on is
    outside the tolerance, the first size within tolerance is chosen, though it is not faithful.

    Returns:
        A row for every size tried, ascending, with the boolean columns `within_tolerance`, `faithful` and `chosen`.
    """
    step_count = int(np.log(edge_count / _MIN_SIZE) / np.log(_SIZE_RATIO)) + 1
    sizes = sorted({int(_MIN_SIZE * _SIZE_RATIO**step) for step in range(step_count)} | {edge_count})
    trials = _Trials(evaluate_sizes)
    first = _find_first_size(trials, sizes)
    limit = max(_LIMIT_MULTIPLE * first, _MIN_LIMIT)
    large = sorted({min(limit * 2**step, edge_count) for step in range(edge_count.bit_length())})
    # Large circuits are the expensive ones, and an unsteady curve usually fails at the first.
    if is_stable := trials.check_sizes([large[:1], large[1:]]):
        trials.check_sizes(
            batched([size for size in reversed(sizes) if first < size < limit], _SIZES_PER_CALL)
        )
    table = trials.to_table()
    size = table["edges"][table["faithful"]].min() if is_stable else first
    return table.assign(chosen=table["edges"] == size)


def summarize_search(trials: pd.DataFrame) -> dict[str, Any]:
    """Return the columns that tell, beside a circuit, what `search_circuit_size` tried for it."""
    [chosen] = trials[trials["chosen"]].to_dict("records")
    return {
        "edges": chosen["edges"],
        "choosing_faithfulness": chosen["faithfulness"],
        "stable": chosen["faithful"],
        "tolerance": FAITHFULNESS_TOLERANCE,
        "sizes_tried": len(trials),
        "largest_tried": trials["edges"].max(),
    }
