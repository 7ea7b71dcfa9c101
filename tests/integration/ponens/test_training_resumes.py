"""Training and pruning, killed with SIGKILL and started again, give the same bytes as an uninterrupted run."""

import logging
import multiprocessing
import os
import random
import signal
import time

import pytest
import torch

from deduction_lab.studies.ponens.experiments.plan import make_changes
from deduction_lab.studies.ponens.model import runs
from deduction_lab.studies.ponens.model.runs import CHECKPOINT, CURVE, PROVENANCE, WEIGHTS, train_run

CPU = torch.device("cpu")
KILL_COUNT = 12
# Every source of randomness is on, and every evaluation is followed by a save.
SMALL = {"width": 12, "batch": 16, "epochs": 3, "check_steps": 3, "probe": 16, "dropout": 0.1}
VARIANTS = {
    "training": make_changes(**SMALL, loose=0.3, resampled_letters=True, rising_steps=30, decay=True),
    "pruning": make_changes(**SMALL, prune_share=0.005),
}


def read_result_bytes(directory):
    return [(directory / name).read_bytes() for name in (WEIGHTS, CURVE)]


def train_in_child(run, splits, directory, during_save):
    if during_save:

        def truncate_and_kill(descriptor):
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = truncate_and_kill
    train_run(run, splits, directory, CPU, 0)


@pytest.fixture(autouse=True)
def single_thread():
    """A forked child cannot use its parent's thread pool."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.skipif(torch.cuda.is_available(), reason="autograd's CUDA threads do not survive a fork")
@pytest.mark.parametrize("variant", VARIANTS)
def test_kills_at_random_moments_change_nothing(fast, splits, tmp_path, caplog, variant):
    run, directory, rng = fast.run(2, 2, 0, VARIANTS[variant]), tmp_path / "killed", random.Random(variant)
    train_run(run, splits, tmp_path / "uninterrupted", CPU, 0)

    def get_checkpoint_time():
        return (directory / CHECKPOINT).stat().st_mtime_ns if (directory / CHECKPOINT).exists() else None

    for kill in range(KILL_COUNT):
        before, during_save = get_checkpoint_time(), kill == KILL_COUNT // 2
        child = multiprocessing.get_context("fork").Process(
            target=train_in_child, args=(run, splits, directory, during_save)
        )
        child.start()
        if not during_save:
            # One kill in three lands while starting up; the others once there is new progress to lose.
            while kill % 3 and get_checkpoint_time() == before and child.is_alive():
                time.sleep(0.001)
            time.sleep(rng.uniform(0, 0.03))
            child.kill()
        child.join(60)
        assert child.exitcode == -signal.SIGKILL
        assert not (directory / PROVENANCE).exists()
    with caplog.at_level(logging.INFO):
        train_run(run, splits, directory, CPU, 0)
    assert "resuming from step" in caplog.text
    assert read_result_bytes(directory) == read_result_bytes(tmp_path / "uninterrupted")


@pytest.mark.parametrize("difference", ["settings", "data", "truncated"])
def test_a_foreign_or_damaged_checkpoint_is_not_used(fast, splits, tmp_path, monkeypatch, caplog, difference):
    short = make_changes(**SMALL | {"epochs": 0.05})
    run = fast.run(2, 2, 0, short)
    with monkeypatch.context() as patch:
        patch.setattr(runs.Checkpoint, "remove", lambda self: None)
        train_run(run, splits, tmp_path, CPU, 0)
    if difference == "settings":
        run = fast.run(2, 2, 0, short, make_changes(learning_rate=0.01))
    elif difference == "data":
        splits = splits | {"train": splits["train"][::-1]}
    else:
        os.truncate(tmp_path / CHECKPOINT, 1000)
    with caplog.at_level(logging.INFO):
        train_run(run, splits, tmp_path, CPU, 0)
    assert "starting afresh" in caplog.text
    assert "resuming" not in caplog.text
