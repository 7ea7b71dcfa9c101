"""The engine's monitor inside a job: progress goes to the log, and completed values to a checkpoint."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch import Tensor

from deduction_lab.patching.monitor import Monitor
from deduction_lab.storage.checkpoints import Checkpoint

log = logging.getLogger(__name__)
_PROGRESS_SECONDS = 20


class Journal(Monitor):
    """Saves the state of each batch loop to `checkpoint`, and resumes from the states that it holds.

    The states are per prompt, so the checkpoint's key needs neither the batch size nor the free memory.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._loop_count = checkpoint, 0
        self._states: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
        saved = checkpoint.load()
        for key, tensor in (saved[0] if saved else {}).items():
            loop, _, name = key.partition(".")
            self._states[loop][name] = tensor

    def track_progress[Step](self, steps: Sequence[Step], description: str) -> Iterator[Step]:
        logged_at = time.monotonic()
        for index, step in enumerate(steps):
            if time.monotonic() - logged_at > _PROGRESS_SECONDS:
                log.info("%s: %d%%", description, 100 * index // len(steps))
                logged_at = time.monotonic()
            yield step

    def open_state(self) -> dict[str, Tensor]:
        self._loop_count += 1
        return self._states[str(self._loop_count)]

    def save_if_due(self) -> None:
        if self._checkpoint.is_due():
            self._checkpoint.save(
                {
                    f"{loop}.{name}": tensor
                    for loop, state in self._states.items()
                    for name, tensor in state.items()
                }
            )
