"""Runs that `train_together` stores are those that a job for each would have made."""

from contextlib import chdir

import pytest
import torch
from in_process import TINY, get_globals, merge_settings, open_workflow, plan_targets, run_targets

from deduction_lab.storage.checkpoints import Checkpoint
from deduction_lab.studies.ponens import multi_seed_job

CPU = torch.device("cpu")
SETTINGS = merge_settings(TINY / "ponens.yaml", {"ponens": {"pruning": {"seeds": 3}}})


def list_small_runs(directory, settings):
    with open_workflow(directory, settings) as api:
        return get_globals(api).list_small_runs()


def test_seeds_trained_together_are_stored_as_if_each_had_its_own_job(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    alone, together = map(tmp_path_factory.mktemp, ("alone", "together"))
    pruned = [run for run in list_small_runs(alone, SETTINGS) if run.arguments["start_from"]]
    trained = [run.arguments["start_from"] for run in pruned]
    runs, group_sizes = [*trained, *pruned], []
    train_together, save = multi_seed_job.train_together, Checkpoint.save

    def read_stored_files(directory):
        with chdir(directory):
            return [[file.read_bytes() for file in run.stored_files.values()] for run in runs]

    def count_and_train(jobs):
        group_sizes.append(len(jobs))
        train_together(jobs)

    def save_and_interrupt(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    run_targets(alone, SETTINGS, *(str(run.outputs["curve.parquet"]) for run in runs))
    run_targets(together, SETTINGS, "data/generated/quick/ponens_level2/train.parquet")
    monkeypatch.chdir(together)
    monkeypatch.setattr(multi_seed_job, "train_together", count_and_train)
    multi_seed_job.train_small_encoders(trained[:1], CPU, 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_interrupt)
        multi_seed_job.train_small_encoders(runs, CPU, 0)
    assert [run.is_stored() for run in trained] == [True, False, False]
    for _ in range(2):
        multi_seed_job.train_small_encoders(reversed(runs), CPU, 0)
    assert group_sizes == [1, 2, 2, 3]
    assert read_stored_files(together) == read_stored_files(alone)


def test_problems_that_are_made_from_other_problems_are_made_first(tmp_path):
    jobs = plan_targets(tmp_path, SETTINGS, "train_together")
    assert jobs == {"generate_problems": 2, "hold_out_letter": 1, "train_together": 1}


def test_wide_models_are_left_to_jobs_of_their_own(tmp_path):
    recipes = {run.arguments["run"].recipe_name for run in list_small_runs(tmp_path, {"preset": "paper"})}
    assert recipes == {"scaled", "fast"}
