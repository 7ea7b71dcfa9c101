"""Which rows are not independent evidence, and so form one sampling unit in intervals and held-out splits."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

# The token ids of a clean prompt and of its corrupt prompt.
TokenPair = tuple[tuple[int, ...], tuple[int, ...]]
# Reversed pairs merge at most this fraction of the units. In a table of all ordered pairs they would merge every one.
_MAX_MERGED_FRACTION = 1 / 4


def _find_components(*keys: Iterable[Hashable]) -> NDArray[np.intp]:
    """Link the rows that have an equal value in any one of `keys`, and return each row's component index."""
    from scipy.sparse import coo_array, csgraph  # Slow to import, and not needed to build the job graph.

    first_row: dict[Hashable, int] = {}
    sources, targets = np.array(
        [
            (row, first_row.setdefault((key_index, value), row))
            for key_index, values in enumerate(keys)
            for row, value in enumerate(values)
        ]
    ).T
    links = coo_array((np.ones(len(sources)), (sources, targets)), shape=(sources.max() + 1,) * 2)
    return np.asarray(csgraph.connected_components(links, directed=False)[1], dtype=np.intp)


def label_sampling_units(pairs: Sequence[TokenPair], groups: Sequence[str]) -> list[str]:
    """Return a label for each row, shared by the rows of one group, one clean prompt, or one pair in both directions.

    `groups` has each row's value in the user's `group` column, or "" without one. A unit takes the smallest label of
    its rows. Sharing only a corrupt prompt links no rows, since one corrupt prompt may serve a whole table.
    """
    labels = [group or f"{index:09}" for index, group in enumerate(groups)]
    units = _find_components(labels, (clean for clean, _ in pairs))
    merged = _find_components(units, map(frozenset, pairs))
    unit_counts = np.bincount(merged[np.unique(units, return_index=True)[1]])
    is_small = unit_counts[merged] <= max(2, _MAX_MERGED_FRACTION * unit_counts.sum())
    units = np.where(is_small, merged, len(labels) + units)
    # In descending order, so that the smallest label of a unit is written last.
    unit_labels = {unit: label for label, unit in sorted(zip(labels, units, strict=True), reverse=True)}
    return [unit_labels[unit] for unit in units]
