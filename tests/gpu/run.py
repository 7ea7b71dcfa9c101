"""./check gpu [--stand-in] [PYTEST ARGS]: compare a GPU with the CPU, run the workflow on it, and time it.

It installs and downloads nothing. With --stand-in it needs no GPU: a fake one runs on the CPU, at tiny sizes.
With arguments for pytest, such as `-k workflow`, it skips the benchmarks.
"""

import argparse
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE_PATHS = [str(ROOT / "src"), str(ROOT / "benchmarks")]
MODULES = (
    "torch transformers accelerate filelock itables jaxtyping jinja2 matplotlib numpy pandas psutil pyarrow "
    "pydantic pytest rich scipy seaborn snakemake xdist yaml"
)
PACKAGE_NAMES = {"xdist": "pytest-xdist", "yaml": "pyyaml"}
MAX_WORKERS = 6  # The workflow's jobs need the other cores.


def check_packages() -> None:
    """Exit, with the commands that bring them to an offline machine, if any of `MODULES` is missing."""
    missing = [module for module in MODULES.split() if not find_spec(module)]
    if not missing:
        return
    packages = " ".join(PACKAGE_NAMES.get(module, module) for module in missing)
    sys.exit(
        f"error: {sys.executable} lacks {', '.join(missing)}. On a machine of this kind with a network, run\n"
        f"  python3.{sys.version_info[1]} -m pip wheel -c envs/requirements.txt -w .wheels {packages}\n"
        "Then copy .wheels here, and run\n"
        "  python3 -m pip install --no-index --no-deps --target .wheels/site .wheels/*.whl\n"
        "  PYTHONPATH=.wheels/site ./check gpu"
    )


def check_gpu() -> None:
    from deduction_lab.devices import diagnose_gpu

    if error := diagnose_gpu():
        sys.exit(f"error: `./check gpu` needs a CUDA GPU, but {error}. `./check gpu --stand-in` needs none.")


def run_tests(is_real_gpu: bool, pytest_arguments: list[str]) -> int:
    """Run the comparisons with the CPU and the workflow at the same time, and return pytest's exit status."""
    # Absolute, since the workflow runs in temporary directories.
    inherited_paths = map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep)))
    environment = os.environ | {
        "DEDUCTION_LAB_TEST_CUDA": str(int(is_real_gpu)),
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": os.pathsep.join([*SOURCE_PATHS, *inherited_paths]),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Otherwise every job compiles the libraries again.
    worker_count = min(MAX_WORKERS, os.cpu_count() or 1)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests/gpu",
        f"--numprocesses={worker_count}",
        "--dist=loadgroup",
    ]
    return subprocess.run(
        [*command, "--durations=5", *pytest_arguments], cwd=ROOT, env=environment
    ).returncode


def print_ratios(is_real_gpu: bool) -> None:
    import gpu
    import torch

    device, sizes = (torch.device("cuda"), gpu.REAL) if is_real_gpu else (torch.device("cpu"), gpu.TINY)
    name = torch.cuda.get_device_name() if is_real_gpu else "the CPU at tiny sizes, where they mean nothing"
    print(f"\nRatios with torch {torch.__version__} on {name}:", flush=True)
    for table in gpu.iterate_tables(device, sizes):
        print(table.to_string(index=False, na_rep="", float_format="{:.3g}".format), end="\n\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser("./check gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--stand-in", action="store_true", help="use a fake GPU that runs on the CPU")
    options, pytest_arguments = parser.parse_known_args()
    start_time = time.monotonic()
    check_packages()
    sys.path[:0] = SOURCE_PATHS
    if is_real_gpu := not options.stand_in:
        check_gpu()
    status = run_tests(is_real_gpu, pytest_arguments)
    if not pytest_arguments:
        print_ratios(is_real_gpu)  # After the tests, so that nothing shares the GPU with a timing.
    print(
        f"The tests {'FAILED; see above' if status else 'passed'}. In all: {time.monotonic() - start_time:.0f} s."
    )
    return status


if __name__ == "__main__":
    sys.exit(main())
