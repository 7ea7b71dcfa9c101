"""An upgrade from format 1, on results that the last version of that format made."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from in_process import merge_settings, plan_targets, run_targets

from deduction_lab.studies.ponens.model.runs import load_encoder
from deduction_lab.tables import read_table

OLD = Path(__file__).parent / "format1"
SETTINGS = merge_settings(OLD / "settings.yaml")


def list_tables(*targets):
    return [f"results/quick/tables/{target}.csv" for target in targets]


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(OLD, tmp_path / "upgraded")


def test_results_are_adopted_unless_their_method_changed(directory):
    jobs = plan_targets(directory, SETTINGS, *list_tables("ponens_pruning", "ponens_level3", "ponens_ood"))
    # One curriculum rises between evaluations, which format 1 got wrong. The other level-3 run is valid.
    computed = {name: count for name, count in jobs.items() if not name.endswith(("(hit)", "_tables"))}
    assert computed == {"generate_problems": 1, "train_encoder": 1}
    assert not (directory / "results/store").exists()
    run_targets(directory, SETTINGS, *list_tables("ponens_pruning", "ponens_level3"))
    [table] = list_tables("ponens_pruning")
    expected = read_table(OLD / table)
    pd.testing.assert_frame_equal(read_table(directory / table)[expected.columns], expected)

    archived = {
        file.read_bytes(): file.parent for file in directory.glob("results/store/format1/**/*.safetensors")
    }
    published = {file.read_bytes() for file in directory.glob("results/quick/**/*.safetensors")}
    [replaced] = {file.read_bytes() for file in OLD.rglob("*.safetensors")} - published
    assert load_encoder(archived[replaced], torch.device("cpu")).level == 3


@pytest.mark.parametrize("ponens", [{"problem_seed": 1}, {"recipes": {"fast": {"beta2": 0.9}}}])
def test_results_of_other_data_or_settings_are_not_adopted(directory, ponens):
    settings = merge_settings(SETTINGS, {"ponens": ponens})
    assert "train_encoder" in plan_targets(directory, settings, *list_tables("ponens_fig3"))


def test_a_truncated_run_is_not_adopted(directory):
    weights = "results/quick/runs/ponens_level2/fast_2x2/seed0/weights.safetensors"
    assert plan_targets(directory, SETTINGS, weights) == {"train_encoder (hit)": 1}
    (directory / weights).write_bytes((OLD / weights).read_bytes()[:-9])
    assert plan_targets(directory, SETTINGS, weights)["train_encoder"] == 1


def test_sweeps_are_made_again_and_the_old_ones_kept(directory, lab):
    files = {
        "task_sweeps": "results/quick/tasks/ioi/heads.csv",
        "syllogism_circuit": "results/quick/runs/syllogism/openai-community--gpt2/circuit_symbolic/heads.parquet",
    }
    assert {"sweep_task", "sweep_circuit"} <= set(plan_targets(directory, SETTINGS, *files.values()))
    lab(directory, *files.values(), "--configfile", "settings.yaml", "--delete-all-output")
    for stage, file in files.items():
        [archived] = directory.glob(f"results/store/format1/{stage}/**/{Path(file).name}")
        assert not (directory / file).exists() and archived.read_bytes() == (OLD / file).read_bytes()
