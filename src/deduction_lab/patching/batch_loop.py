"""The loop over batches of prompts that every analysis uses, with progress reporting and checkpointing."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from deduction_lab.patching.model import Model
from deduction_lab.patching.rows import Row, split_into_batches


class Step(NamedTuple):
    """The unit of checkpointing: a block of a (value, prompt) result."""

    row_indices: tuple[int, ...]
    value_slice: slice = slice(None)


def iterate_batches(
    model: Model, rows: Sequence[Row], description: str, token_limit: int | None = None
) -> Iterator[tuple[list[int], list[Row]]]:
    """Yield each batch's indices into `rows` and its rows, and report progress. Nothing is checkpointed."""
    for indices in model.monitor.track_progress(
        list(split_into_batches(rows, token_limit or model.budget.batch)), description
    ):
        yield indices, [rows[index] for index in indices]


@torch.no_grad()
def run_steps(
    model: Model,
    steps: Sequence[Step],
    description: str,
    compute: Callable[[Step], Float[Tensor, "value prompt"]],
    prompt_count: int,
    value_count: int | None = None,
) -> Float[np.ndarray, "value prompt"]:
    """Assemble the blocks that `compute` returns, skipping the `steps` that a checkpoint covers.

    The checkpoint records completed values for each prompt, not completed steps, so it stays valid when a change of
    free memory changes the batches. `value_count` is required unless every step computes all values.
    """
    state = model.monitor.open_state()
    for step in model.monitor.track_progress(steps, description):
        block = step.value_slice, list(step.row_indices)
        if state and state["completed"][block].all():
            continue
        values = compute(step).cpu().double()
        if not state:
            shape = value_count or len(values), prompt_count
            state.update(values=values.new_zeros(shape), completed=values.new_zeros(shape, dtype=torch.bool))
        state["values"][block], state["completed"][block] = values, True
        model.monitor.save_if_due()
    # A copy, since callers modify the result and the monitor may save `state` again.
    return state["values"].numpy().copy() if state else np.empty((0, prompt_count))


def map_batches(
    model: Model,
    rows: Sequence[Row],
    description: str,
    compute: Callable[[list[Row]], Float[Tensor, "value prompt"]],
    *,
    token_limit: int | None = None,
) -> Float[np.ndarray, "value prompt"]:
    """Apply `compute` to each batch of `rows`, without gradients, and return its values in the order of `rows`."""
    steps = [Step(tuple(indices)) for indices in split_into_batches(rows, token_limit or model.budget.batch)]
    return run_steps(
        model,
        steps,
        description,
        lambda step: compute([rows[index] for index in step.row_indices]),
        len(rows),
    )
