"""The cores, memory and GPUs that this process may use, found without importing torch."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import psutil
from filelock import FileLock, Timeout

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which is unnamed in cgroup v2: the limit's file, the usage's file, and the prefix in memory.stat.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_GPU_PROBE = """
import json, sys
from deduction_lab import devices
print(json.dumps([devices.diagnose_gpu(f"cuda:{index}") for index in range(int(sys.argv[1]))]))
"""


class _MemoryLimit(NamedTuple):
    """In bytes."""

    total: int
    available: int


def _read_cgroup_limit(directory: Path, controller: str) -> _MemoryLimit | None:
    """Return the memory limit of the cgroup at `directory`, or None if it has none or is not visible."""
    limit_file, usage_file, prefix = _CGROUP_FILES[controller]
    try:
        limit, usage = (int((directory / file).read_text()) for file in (limit_file, usage_file))
        counters = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):  # An unlimited v2 cgroup has the limit "max".
        return None
    # The usage includes the page cache, which the kernel reclaims before it kills a process.
    page_cache = sum(int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
    return _MemoryLimit(limit, max(limit - usage + page_cache, 0))


def _list_memory_limits() -> Iterator[_MemoryLimit]:
    """Yield the machine's memory, then the limits of this process's cgroup and of its ancestors."""
    machine = psutil.virtual_memory()
    yield _MemoryLimit(machine.total, machine.available)
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in _CGROUP_FILES:
            cgroup = Path(path.lstrip("/"))
            for ancestor in (cgroup, *cgroup.parents):
                if limit := _read_cgroup_limit(_CGROUP_ROOT / controller / ancestor, controller):
                    yield limit


@cache
def get_memory_limit_mb() -> int:
    """Return the machine's memory in MiB, or the cgroup limit of a cluster job or container if that is lower."""
    return min(limit.total for limit in _list_memory_limits()) >> 20


def get_available_memory_bytes() -> int:
    """Return the bytes that this process can still allocate within the machine's memory and its cgroup limits."""
    return min(limit.available for limit in _list_memory_limits())


@cache
def get_core_count() -> int:
    """Return the number of cores in this process's affinity mask."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def list_gpus() -> list[str]:
    """Return the visible NVIDIA devices, as entries of CUDA_VISIBLE_DEVICES."""
    if not shutil.which("nvidia-smi"):
        return []
    query = subprocess.run(["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"], capture_output=True)
    installed = query.stdout.decode().split() if query.returncode == 0 else []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not installed:
        return installed
    # CUDA stops reading the list at the first invalid entry, such as -1.
    return list(takewhile(lambda name: name and name[0] != "-", map(str.strip, visible.split(","))))


def hide_unusable_gpus() -> dict[str, str]:
    """Remove from CUDA_VISIBLE_DEVICES the GPUs that torch cannot use, and return the reason for each."""
    if not (names := list_gpus()):
        return {}
    # In a subprocess, so that this process neither imports torch nor keeps a CUDA context.
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _GPU_PROBE, str(len(names))],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(names)},
        capture_output=True,
        text=True,
    )
    if probe.returncode:
        last_line = probe.stderr.strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
        diagnoses = [f"torch failed when trying it ({last_line})"] * len(names)
    else:
        diagnoses = json.loads(probe.stdout.splitlines()[-1])
    errors = {name: error for name, error in zip(names, diagnoses, strict=True) if error}
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(name for name in names if name not in errors)
    list_gpus.cache_clear()
    return errors


def select_least_loaded_gpu(lock_directory: Path) -> tuple[str, FileLock]:
    """Return the GPU with the fewest jobs, and the acquired lock in `lock_directory` that counts this job.

    The operating system releases the lock if the job dies.
    """
    lock_directory.mkdir(parents=True, exist_ok=True)
    for slot in count():
        lock = FileLock(lock_directory / f"{slot}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        break
    return list_gpus()[slot % len(list_gpus())], lock
