"""The split of a task's rows into those that select a circuit (`choosing`) and those that evaluate it (`judging`)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deduction_lab.errors import InputError
from deduction_lab.patching.prompt_set import MIN_GROUP_COUNT
from deduction_lab.patching.rows import Row, get_row_groups

_MIN_UNITS_PER_PART = 2


def assign_parts(rows: Sequence[Row], held_out_fraction: float, seed: int) -> NDArray[np.str_]:
    """Return `choosing`, `judging` or `left out` for each row, and keep each sampling unit in one part.

    Where reversed pairs link too many units to keep together, a held-out row whose reverse selects the circuit is
    left out. Raises InputError if a part has too few units or groups.
    """
    unit_indices, units = pd.factorize(pd.Series(get_row_groups(rows)))
    if len(units) < 2 * _MIN_UNITS_PER_PART:
        raise InputError(
            f"selecting and evaluating a circuit takes at least {2 * _MIN_UNITS_PER_PART} different prompts or "
            f"groups, not {len(units)}; repeats and both directions of a pair count once"
        )
    count = np.clip(
        round(held_out_fraction * len(units)), _MIN_UNITS_PER_PART, len(units) - _MIN_UNITS_PER_PART
    )
    is_held_out = np.isin(unit_indices, np.random.default_rng(seed).permutation(len(units))[:count])
    pair_indices = pd.factorize(
        pd.Series([frozenset((tuple(row.clean), tuple(row.corrupt))) for row in rows])
    )[0]
    is_leaked = np.isin(pair_indices, pair_indices[~is_held_out])
    if len(set(unit_indices[~is_leaked])) < _MIN_UNITS_PER_PART:
        raise InputError(
            "nearly every held-out pair is also used, in the other direction, to select the circuit; add prompts"
        )
    return np.select([~is_held_out, is_leaked], ["choosing", "left out"], "judging")


def check_group_counts(rows: Sequence[Row], parts: NDArray[np.str_]) -> None:
    """Raise InputError if the user's `group` column leaves either of the `parts` too few groups."""
    groups = np.array([row.group for row in rows])
    counts = [len(set(groups[parts == part])) for part in ("choosing", "judging")]
    if rows[0].group and min(counts) < MIN_GROUP_COUNT:
        raise InputError(
            f"the column `group` leaves {counts[0]} groups to choose a circuit on and {counts[1]} to judge it on, "
            f"but each part needs {MIN_GROUP_COUNT} for its intervals; add groups"
        )
