"""The engine's two callbacks into its caller: progress reporting and checkpointing."""

from collections.abc import Iterable, Sequence

from torch import Tensor
from tqdm.auto import tqdm


class Monitor:
    """Shows a progress bar on a terminal, and saves nothing. Assign a subclass to `model.monitor` to change that."""

    def track_progress[Step](self, steps: Sequence[Step], description: str) -> Iterable[Step]:
        """Iterate over `steps`, with a progress bar if they take over two seconds and stderr is a terminal."""
        return tqdm(steps, desc=description, delay=2, leave=False, unit="step", disable=None)

    def open_state(self) -> dict[str, Tensor]:
        """Return the mutable state of the next batch loop: empty, or as a checkpoint restored it.

        A resumed analysis opens the same loops in the same order, so a counter identifies them.
        """
        return {}

    def save_if_due(self) -> None:
        """Called after each step, when the state of every loop is consistent."""
