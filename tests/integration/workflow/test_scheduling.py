"""How local and generic-cluster jobs get cores and GPUs, with a probe rule and a fake nvidia-smi."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from deduction_lab.locations import ROOT

SNAKEFILE = f"""
include: {str(ROOT / "workflow/Snakefile")!r}
host.get_core_count = lambda: config_cores
config_cores = int(os.environ["CORES"])
rule probe:
    output: "probe{{n}}.json"
    log: "probe{{n}}.log"
    threads: request_threads(int(os.environ.get("THREADS", 1)))
    resources: **request_resources(mem_mb=10, minutes=1, gpu=True)
    script: "probe.py"
"""
# Waits for as many jobs as should run concurrently.
PROBE = """
import glob, json, os, time
from deduction_lab.jobs.context import run_job
with run_job(snakemake):
    start = time.time()
    open(f"started{snakemake.wildcards.n}", "w").close()
    while len(glob.glob("started*")) < int(os.environ["CONCURRENT_JOBS"]) and time.time() < start + 60:
        time.sleep(0.05)
    time.sleep(0.3)
    json.dump([os.environ["CUDA_VISIBLE_DEVICES"], start, time.time()], open(snakemake.output[0], "w"))
"""
# A build with no kernels for the GPUs in UNSUPPORTED_GPUS, which fails as torch does on one.
TORCH = """
import os, types
__version__, device = "2.0+stub", str
def ones(size, device):
    if os.environ["CUDA_VISIBLE_DEVICES"].split(",")[int(device[5:] or 0)] in os.getenv("UNSUPPORTED_GPUS", "").split():
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\\nMore.")
    return types.SimpleNamespace(item=float)
"""
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--rerun-incomplete"]


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    (tmp_path / "probe.py").write_text(PROBE)
    (tmp_path / "stub").mkdir()
    (tmp_path / "stub/torch.py").write_text(TORCH)

    def make_environment(gpus, cores=8, concurrent_jobs=1, **variables):
        write_executable(tmp_path / "nvidia-smi", f"seq 0 {gpus - 1}")
        path = os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])
        modules = os.pathsep.join([str(tmp_path / "stub"), str(ROOT / "src")])
        return {
            "PATH": path,
            "PYTHONPATH": modules,
            "CORES": str(cores),
            "CONCURRENT_JOBS": str(concurrent_jobs),
            **variables,
        }

    return make_environment


def write_executable(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def run_probes(lab, directory, env, *options):
    """Return the devices that four jobs saw, and the maximum number of concurrent jobs."""
    names = [f"probe{n}.json" for n in range(4)]
    lab(directory, *names, "--cores", "8", *options, command=SNAKEMAKE, env=env)
    jobs = [json.loads((directory / name).read_text()) for name in names]
    return sorted(job[0] for job in jobs), max(sum(a <= t < b for _, a, b in jobs) for _, t, _ in jobs)


def test_four_jobs_get_four_of_the_users_gpus(lab, tmp_path, machine):
    env = machine(gpus=8, concurrent_jobs=4, THREADS="8", CUDA_VISIBLE_DEVICES="7,2,5,3")
    assert run_probes(lab, tmp_path, env, "--resources", "gpu=4") == (["2", "3", "5", "7"], 4)


def test_without_a_gpu_jobs_share_the_real_cores(lab, tmp_path, machine):
    assert run_probes(lab, tmp_path, machine(gpus=0, cores=2, concurrent_jobs=2), "--resources", "gpu=1") == (
        [""] * 4,
        2,
    )


def test_the_scheduler_sets_no_timers_unless_the_user_limits_its_rate(lab, tmp_path, machine):
    with (tmp_path / "Snakefile").open("a") as file:
        file.write(
            "workflow.onsuccess(lambda log: Path('limit').write_text(str(workflow.scheduler.job_rate_limiter)))"
        )
    for number, options in enumerate([(), ("--max-jobs-per-timespan", "5/1s")]):
        lab(tmp_path, f"probe{number}.json", "--snakefile", "Snakefile", *options, env=machine(gpus=0))
        assert ((tmp_path / "limit").read_text() == "None") == (not options)


def test_a_gpu_that_torch_cannot_use_means_the_cpu_and_one_line(lab, tmp_path, machine):
    # The real torch, which finds no such GPU whatever its build.
    env = machine(gpus=1, CUDA_VISIBLE_DEVICES="GPU-that-is-not-there", PYTHONPATH=str(ROOT / "src"))
    output = lab(tmp_path, "probe0.json", "probe1.json", "--snakefile", "Snakefile", env=env)
    [warning] = [line for line in output.splitlines() if "GPU" in line]
    assert warning.startswith("warning: using the CPU: there is GPU GPU-that-is-not-there, but torch 2.")
    assert json.loads((tmp_path / "probe0.json").read_text())[0] == ""


def test_jobs_keep_to_the_gpus_that_torch_can_use(lab, tmp_path, machine):
    env = machine(gpus=3, concurrent_jobs=2, UNSUPPORTED_GPUS="1", CUDA_VISIBLE_DEVICES="1,2,0")
    devices, max_concurrent = run_probes(lab, tmp_path, env)
    assert (set(devices), max_concurrent) == ({"0", "2"}, 2)


def test_a_cluster_job_that_cannot_use_its_gpu_fails(lab, tmp_path, machine):
    write_executable(tmp_path / "qsub", 'for a; do :; done; sh "$a" >/dev/null 2>&1; echo 1')
    options = "--profile", "profiles/generic", "--retries", "0", "--seconds-between-status-checks", "1"
    env = machine(gpus=1, UNSUPPORTED_GPUS="0", CUDA_VISIBLE_DEVICES="0")
    output = lab(tmp_path, "probe0.json", "--snakefile", "Snakefile", *options, env=env, fails=True)
    assert "error: this job was given a GPU, but torch 2.0+stub cannot use it (CUDA error: no k" in output


def test_from_python_such_a_gpu_means_the_cpu_too():
    code = (
        "import torch; torch.cuda.is_available = lambda: True\n"
        "from deduction_lab.devices import get_default_device\n"
        "print(get_default_device(), get_default_device())"
    )
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.stdout == "cpu cpu\n" and done.stderr.count("using the CPU: there is a GPU, but torch") == 1


def test_the_generic_profile_asks_for_resources_and_more_on_retry(lab, tmp_path, machine):
    # A scheduler whose first submission fails.
    write_executable(
        tmp_path / "qsub",
        'echo "$@" >> asked; [ $(wc -l < asked) = 1 ] && exit 1\nfor a; do :; done; sh "$a" >&2; echo 1',
    )
    env = machine(gpus=0, CUDA_VISIBLE_DEVICES="0")
    options = "--profile", ROOT / "profiles/generic", "--seconds-between-status-checks", "1"
    lab(tmp_path, "probe0.json", *options, command=SNAKEMAKE, env=env)
    first, second = (tmp_path / "asked").read_text().splitlines()
    assert "walltime=1:00 -l select=1:ncpus=1:mem=10mb:ngpus=1" in first
    assert "walltime=2:00 -l select=1:ncpus=1:mem=15mb:ngpus=1" in second


def test_a_live_run_keeps_its_lock_and_a_killed_one_does_not(lab, tmp_path, machine):
    command = [*SNAKEMAKE, "probe0.json", "--cores", "1"]
    env = {**os.environ, **machine(gpus=0, concurrent_jobs=2)}
    first = subprocess.Popen(
        command, cwd=tmp_path, env=env, start_new_session=True, stderr=subprocess.DEVNULL
    )
    try:
        while not (tmp_path / "started0").exists():
            assert first.poll() is None
            time.sleep(0.1)
        # The second run sees a clock that has been set, and with it every process's start time.
        (tmp_path / "clock").mkdir()
        (tmp_path / "clock/sitecustomize.py").write_text(
            "import psutil\nstart = psutil.Process.create_time\n"
            "psutil.Process.create_time = lambda process: start(process) + 5"
        )
        shifted = env | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "clock"), str(ROOT / "src")])}
        assert "cannot be locked" in lab(tmp_path, command=command, env=shifted, fails=True)
    finally:
        os.killpg(first.pid, signal.SIGKILL)
        first.wait()
    lab(tmp_path, command=command, env=machine(gpus=0))
    assert (tmp_path / "probe0.json").exists()
