"""The SLURM profile against the one-node cluster of tests/slurm/cluster."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
import yaml

from deduction_lab.locations import ROOT

pytestmark = [
    pytest.mark.xdist_group("slurm"),
    pytest.mark.skipif(
        not os.getenv("DEDUCTION_LAB_TEST_SLURM"),
        reason="needs the test cluster: as root, `tests/slurm/cluster start`, then DEDUCTION_LAB_TEST_SLURM=1",
    ),
]
PROFILE_OPTIONS = (
    *("--profile", "profiles/slurm", "--latency-wait", "3"),
    *("--slurm-init-seconds-before-status-checks", "2", "--seconds-between-status-checks", "1"),
)


def list_submitted_jobs(directory):
    """Return the fields of each job that was submitted from `directory`, oldest first."""
    jobs = subprocess.run(["scontrol", "--oneliner", "show", "job"], capture_output=True, text=True).stdout
    fields = [
        dict(re.findall(r"(\w+)=(\S*)", job)) for job in jobs.splitlines() if f"WorkDir={directory} " in job
    ]
    return sorted(fields, key=lambda job: int(job["JobId"]))


def test_only_gpu_jobs_get_the_gpu_model_and_the_gpu_partition(lab, tmp_path, tiny_directory):
    task = {"model": str(tiny_directory("gpt2")), "prompts": "data/tasks/ioi.csv"}
    (tmp_path / "own.yaml").write_text(yaml.safe_dump({"tasks": {"ioi": task, "greater_than": None}}))
    [partitions] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)
    (tmp_path / "partitions.yaml").write_text(partitions)
    problems = "data/generated/quick/ponens_level2/test.parquet"
    options = (
        *("--configfile", ROOT / "tests/tiny/ponens.yaml", "own.yaml", *PROFILE_OPTIONS, "--retries", "0"),
        *("--default-resources", "gpu_model=a100", "--slurm-partition-config", "partitions.yaml"),
    )
    # The cluster's GPU is fake, so the job that gets it must fail, and not fall back to the CPU.
    output = lab(tmp_path, "tasks", problems, *options, fails=True)
    requests = {
        job["Comment"].split("_wildcards")[0]: (
            job["Partition"],
            job.get("TresPerJob", "").partition("gpu:")[2],
        )
        for job in list_submitted_jobs(tmp_path)
    }
    # The model is fetched locally.
    assert requests == {"rule_generate_problems": ("cpu", ""), "rule_sweep_task": ("gpu", "a100:1")}
    assert "was given a GPU" in output.splitlines()[-1]

    (tmp_path / problems).unlink()
    assert "(cached)" in lab(tmp_path, problems, *options)
    cache_hit = list_submitted_jobs(tmp_path)[-1]
    assert cache_hit["Partition"] == "cpu" and "TresPerJob" not in cache_hit


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_training_survives_the_scheduler_and_a_killed_controller(lab, tmp_path):
    """One run is cancelled, pre-empted in both of SLURM's ways, and left without its controller."""
    weights = "results/quick/runs/ponens_level2/scaled_2x2/seed0/weights.safetensors"
    settings = {
        "checkpoint_seconds": 0,
        "recipes": {"scaled": {"epochs": 60, "check_steps": 16, "stop_above": 1}},
    }
    options = "--configfile", ROOT / "tests/tiny/ponens.yaml", "--config", f"ponens={json.dumps(settings)}"
    local, cluster, log = tmp_path / "local", tmp_path / "cluster", tmp_path / "controller.log"
    for directory in (local, cluster):
        directory.mkdir()
    lab(cluster, "data/generated/quick/ponens_level2/test.parquet", *options)

    def start_controller():
        partition = "--default-resources", "slurm_partition=test"
        command = [sys.executable, "-m", "deduction_lab.cli", weights, *options, *PROFILE_OPTIONS, *partition]
        return subprocess.Popen(command, cwd=cluster, stderr=log.open("w"), start_new_session=True)

    def run_slurm_command(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    def get_checkpoint_times():
        return [file.stat().st_mtime_ns for file in cluster.glob("results/store/*/*/checkpoint.bin")]

    def wait_for_training():
        """Return the newest job's id, once it has saved a further checkpoint."""
        wait_until(
            lambda: list_submitted_jobs(cluster) and list_submitted_jobs(cluster)[-1]["JobState"] == "RUNNING"
        )
        before = get_checkpoint_times()
        wait_until(lambda: get_checkpoint_times() != before)
        return list_submitted_jobs(cluster)[-1]["JobId"]

    def preempt_job():
        job = wait_for_training()
        run_slurm_command(
            "sbatch", "--partition=urgent", "--cpus-per-task=8", "--output=/dev/null", "--wrap=true"
        )
        wait_until(lambda: list_submitted_jobs(cluster)[-1]["JobState"] == "PENDING")
        return job

    def release_job(job, partition):
        """SLURM holds a requeued job for two minutes."""
        run_slurm_command("scontrol", "update", f"JobId={job}", f"Partition={partition}", "StartTime=now")

    job_log = cluster / "results/quick/logs/train_encoder/ponens_level2/scaled_2x2/seed0.log"
    controller = start_controller()
    try:
        run_slurm_command("scancel", wait_for_training())
        wait_until(lambda: len(list_submitted_jobs(cluster)) == 2)
        release_job(preempt_job(), "cancelling")
        assert "requeued" not in log.read_text()
        job = preempt_job()
        wait_until(lambda: f"SLURM dropped job {job}, so it was requeued" in log.read_text())
        assert "resuming from step" in job_log.read_text()
        os.killpg(controller.pid, signal.SIGKILL)
        controller.wait()
        controller = start_controller()
        wait_until(lambda: f"scancel {job}" in log.read_text())
        release_job(job, "test")
        lab(local, weights, *options)
        assert controller.wait(600) == 0
    finally:
        controller.kill()
        subprocess.run(
            ["scancel", *(job["JobId"] for job in list_submitted_jobs(cluster))], capture_output=True
        )
    ends = [(job["JobState"], job["Restarts"]) for job in list_submitted_jobs(cluster)]
    # The second controller's own job only links the result that the first one's job stored.
    assert ends == [("CANCELLED", "0"), ("COMPLETED", "2"), ("COMPLETED", "0")]
    assert job_log.read_text().startswith("cache hit:")
    assert (cluster / weights).read_bytes() == (local / weights).read_bytes()
