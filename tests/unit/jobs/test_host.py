"""Memory limits, read from a fake cgroup tree, and the diagnosis of a full disk."""

import errno
import os
from types import SimpleNamespace

import pytest
import torch

from deduction_lab import host
from deduction_lab.errors import InputError, diagnose_full_disk
from deduction_lab.patching.memory import check_free_memory

GIB = 2**30


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """The machine has 64 GiB, of which 50 are available."""

    def write_files(membership, files):
        for name, value in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    monkeypatch.setattr(host, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64 * GIB, available=50 * GIB))
    host.get_memory_limit_mb.cache_clear()
    yield write_files
    host.get_memory_limit_mb.cache_clear()


def make_v2_files(directory, limit):
    stat = f"anon {2 * GIB}\nactive_file {GIB}\ninactive_file {2 * GIB}"
    files = {"memory.max": limit, "memory.current": 5 * GIB, "memory.stat": stat}
    return {f"{directory}/{name}": value for name, value in files.items()}


def make_v1_files(directory, limit):
    stat = f"inactive_file 0\ntotal_active_file {GIB}\ntotal_inactive_file {2 * GIB}"
    files = {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": 5 * GIB, "memory.stat": stat}
    return {f"memory/{directory}/{name}": value for name, value in files.items()}


@pytest.mark.parametrize(
    ("membership", "files", "expected_gib"),
    [
        ("0::/job/step", make_v2_files("job", 8 * GIB) | make_v2_files("job/step", "max"), (8, 6)),
        ("0::/job", make_v2_files("job", "max"), (64, 50)),
        ("0::/", make_v2_files(".", 8 * GIB), (8, 6)),
        ("4:memory:/slurm/job\n1:cpu:/\n0::/", make_v1_files("slurm/job", 8 * GIB), (8, 6)),
        ("4:memory:/not/mounted/in/a/container", make_v1_files(".", 8 * GIB), (8, 6)),
        ("4:memory:/", make_v1_files(".", 2**63 - 4096), (64, 50)),
    ],
    ids=["v2 ancestor", "v2 unlimited", "v2 container", "v1", "v1 container", "v1 unlimited"],
)
def test_the_lowest_limit_applies_and_the_page_cache_is_free(write_cgroups, membership, files, expected_gib):
    write_cgroups(membership, files)
    assert (host.get_memory_limit_mb() / 1024, host.get_available_memory_bytes() / GIB) == expected_gib


def test_a_model_that_exceeds_the_cgroup_limit_is_rejected(write_cgroups):
    write_cgroups("0::/job", make_v2_files("job", 8 * GIB))
    check_free_memory("small", 10**9, torch.float32, torch.device("cpu"))
    with pytest.raises(InputError, match=r"needs 8\.0 GB in float32, and cpu has 6\.4 GB free"):
        check_free_memory("large", 2 * 10**9, torch.float32, torch.device("cpu"))


def test_a_full_disk_is_found_behind_another_error_and_in_text():
    wrapper = InputError("cannot load the model")
    assert diagnose_full_disk(wrapper) is None
    wrapper.__context__ = OSError(errno.EDQUOT, os.strerror(errno.EDQUOT), "cache/weights")
    assert "cache/weights" in diagnose_full_disk(wrapper)
    text = f"Error recording metadata ({os.strerror(errno.ENOSPC)}). Please ensure write permissions"
    assert diagnose_full_disk(text).startswith("the disk is full") and "perm" not in diagnose_full_disk(text)
    assert diagnose_full_disk(OSError(errno.EACCES, os.strerror(errno.EACCES))) is None
