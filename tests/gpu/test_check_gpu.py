"""The code of `./check gpu` itself, which needs no GPU."""

import os
import runpy
import subprocess
import sys
import time

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from deduction_lab.locations import ROOT

RUNNER = ROOT / "tests/gpu/run.py"


def test_without_a_gpu_it_fails_in_one_line():
    process = subprocess.run(
        [ROOT / "check", "gpu"], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    [line] = process.stderr.splitlines()
    assert process.returncode == 1 and "needs a CUDA GPU" in line and "--stand-in" in line


def test_it_says_how_to_get_missing_packages(monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(SystemExit, match=r"lacks yaml\. .*\n.* pip wheel .* pyyaml\n"):
        runpy.run_path(RUNNER)["check_packages"]()


def test_the_benchmarks_agree_with_their_baselines_and_time_the_right_work(monkeypatch):
    """The clock counts floating-point operations, so the ratios do not depend on the machine's load."""
    import gpu

    with FlopCounterMode(display=False) as counter:
        monkeypatch.setattr(time, "perf_counter", counter.get_total_flops)
        sweeps, seeds, steps = gpu.iterate_tables(torch.device("cpu"), gpu.TINY)
    assert sweeps["tolerances"][0] < 1 and sweeps["error"].max() < 0.05
    # The engine skips the shared prefix and the layers before a patch, and the encoder most of its last layer.
    assert sweeps["ratio"][0] > 1 and (steps["ratio"] > 1).all()
    # Seeds that train together take the same steps as seeds that train one after another.
    assert seeds["ratio"].iloc[-1] == pytest.approx(1)
