import multiprocessing
import os
import random
import resource
import signal
import time

import pytest
import torch

import deduction_lab as dl
from deduction_lab.jobs.journal import Journal
from deduction_lab.storage.checkpoints import Checkpoint


def test_only_a_whole_checkpoint_with_the_same_key_is_loaded(tmp_path):
    path = tmp_path / "checkpoint"
    Checkpoint(path, [{"seed": 0}]).save({"x": torch.arange(3)}, {"step": 7})
    tensors, state = Checkpoint(path, [{"seed": 0}]).load()
    assert tensors["x"].tolist() == [0, 1, 2] and state == {"step": 7}
    assert Checkpoint(path, [{"seed": 1}]).load() is None
    path.write_bytes(path.read_bytes()[:-1])
    assert Checkpoint(path, [{"seed": 0}]).load() is None


def test_a_save_that_does_not_fit_leaves_the_last_one(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint", "key")
    checkpoint.save({}, "first")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        checkpoint.save({"x": torch.zeros(2**20)}, "second")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoint.load()[1] == "first" and os.listdir(tmp_path) == ["checkpoint"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="autograd's CUDA threads do not survive a fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_sweeps_killed_at_random_give_the_same_bytes(tiny_model, uneven_prompts, tmp_path):
    model = tiny_model("gpt2", batch_tokens=1)

    def run_sweeps():
        return b"".join(
            dl.patch(model, uneven_prompts, site).to_parquet() for site in ("head", "residual", "value")
        )

    def run_job(directory, is_killed_in_save):
        if is_killed_in_save:
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        model.monitor = Journal(Checkpoint(directory / "checkpoint", "key", seconds=0))
        (directory / "result").write_bytes(run_sweeps())

    start = time.perf_counter()
    expected = run_sweeps()
    seconds, rng, kill_count, round_count = time.perf_counter() - start, random.Random(0), 0, 0
    while kill_count < 20:
        directory, round_count = tmp_path / str(round_count), round_count + 1
        for attempt in range(6):
            process = multiprocessing.get_context("fork").Process(
                target=run_job, args=(directory, attempt == 0)
            )
            process.start()
            process.join(rng.uniform(0, seconds) if 0 < attempt < 5 else 120)
            process.kill()
            process.join()
            assert attempt or (directory / "checkpoint.part").exists()
            kill_count += process.exitcode == -signal.SIGKILL
        assert (directory / "result").read_bytes() == expected
