"""The record of how a stored result was made."""

import json
import platform
import shutil
import subprocess
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from deduction_lab.locations import INSTALLED, ROOT

if TYPE_CHECKING:
    import torch

PROVENANCE = "provenance.json"
FORMAT_VERSION = 2
READABLE_FORMATS = (1, 2)
_LIBRARIES = ("deduction-lab", "torch", "numpy", "pandas", "transformers", "transformer-lens")


def _get_commit() -> str | None:
    if INSTALLED or not (ROOT / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--abbrev=40"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def _get_library_versions() -> dict[str, str]:
    """Libraries that are not installed are left out: a source tree runs on a GPU machine without some."""
    return {name: found.version for name in _LIBRARIES for found in islice(distributions(name=name), 1)}


def describe_hardware(device: "torch.device") -> dict[str, Any]:
    """Return the name of `device` and torch's thread count, as provenance metadata."""
    import torch

    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu ({platform.machine()})"
    return {"device": name, "threads": torch.get_num_threads()}


def write_provenance(path: Path, metadata: dict[str, Any]) -> None:
    """Write `metadata` to `path`, with the current commit and library versions unless it has its own."""
    record = {
        "code": {"commit": _get_commit()},
        "libraries": {"python": platform.python_version(), **_get_library_versions()},
        **metadata,
        "format_version": FORMAT_VERSION,
    }
    write_json(path, record)


def write_json(path: Path, record: dict[str, Any]) -> None:
    """Write `record` to `path` atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{uuid4().hex}.part")
    temporary_path.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    temporary_path.replace(path)


def read_json(path: str | Path) -> dict[str, Any]:
    """Return the JSON object at `path`, or an empty one if the file is missing or damaged."""
    try:
        record = json.loads(Path(path).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}
