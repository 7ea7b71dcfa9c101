"""Checkpoints that survive a kill, a full disk and a change of settings.

Snakemake deletes a failed job's outputs, so a checkpoint is never a declared output.
"""

import hashlib
import json
import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save

log = logging.getLogger(__name__)
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_STATE_TENSOR = "__state__"


def _compute_checksum(key: Sequence[Any], body: bytes) -> bytes:
    checksum = hashlib.sha256(json.dumps(key, sort_keys=True).encode())
    checksum.update(body)
    return checksum.digest()


class Checkpoint:
    """One file at `path`, valid only for `key`: JSON-serializable metadata on the job's settings and data.

    `seconds` is the minimum interval between saves.
    """

    def __init__(self, path: str | Path, key: Sequence[Any], seconds: float = 60) -> None:
        self.path = Path(path)
        self._temporary_path = self.path.with_name(self.path.name + ".part")
        self._key = key
        self._interval_seconds = seconds
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        """Return whether the save interval has elapsed."""
        return time.monotonic() - self._saved_at >= self._interval_seconds

    def save(self, tensors: Mapping[str, torch.Tensor], state: Any = None) -> None:
        """Atomically save `tensors` and the JSON-serializable `state`.

        If the write fails, as on a full disk, this logs a warning and keeps the previous checkpoint.
        """
        stored = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        stored[_STATE_TENSOR] = torch.frombuffer(bytearray(json.dumps(state).encode()), dtype=torch.uint8)
        body = save(stored)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._temporary_path.open("wb") as file:
                file.writelines([_compute_checksum(self._key, body), body])
                file.flush()
                os.fsync(file.fileno())
            self._temporary_path.replace(self.path)
        except OSError as error:
            self._temporary_path.unlink(missing_ok=True)
            log.warning("could not save %s: %s", self.path, error)
        self._saved_at = time.monotonic()

    def load(self) -> tuple[dict[str, torch.Tensor], Any] | None:
        """Return the saved tensors and state, or None if the file is missing, damaged or has another key."""
        if not self.path.is_file():
            return None
        with self.path.open("rb") as file:
            checksum, body = file.read(_CHECKSUM_SIZE), file.read()
        if checksum != _compute_checksum(self._key, body):
            log.info("%s is damaged or from other settings or data; starting afresh", self.path)
            return None
        tensors = load(body)
        return tensors, json.loads(tensors.pop(_STATE_TENSOR).numpy().tobytes())

    def remove(self) -> None:
        """Delete the checkpoint and any partial write."""
        self.path.unlink(missing_ok=True)
        self._temporary_path.unlink(missing_ok=True)
