import json
import zipfile

import pandas as pd
import pytest

from deduction_lab.cli.paper_runs import export_paper_runs
from deduction_lab.config.settings import load_settings
from deduction_lab.reporting import shipped
from deduction_lab.studies.ponens import paper_runs
from deduction_lab.studies.ponens.experiments.plan import Planner
from deduction_lab.studies.ponens.model import runs
from deduction_lab.studies.ponens.model.recipe import Run

TINY_RECIPE = {"width": 12, "batch": 32, "epochs": 4}
ENTRIES = [
    {"recipe": "bert", "layers": 3, "heads": 4},
    {"recipe": "paper", "layers": 1, "heads": 2},
    {"recipe": "bert", "layers": 2, "heads": 2, "unseen": True},
]
FIRST_RUN = "runs/ponens_level2/bert_3x4/seed0"


@pytest.fixture
def settings():
    ponens = {
        "problems": {"train": 128, "validation": 64, "test": 64},
        "recipes": {"bert": TINY_RECIPE, "paper": TINY_RECIPE},
        "paper_runs": ENTRIES,
    }
    return load_settings({"preset": "paper", "precision": "float32", "ponens": ponens})


@pytest.fixture
def train_and_ship(settings, tmp_path, monkeypatch):
    """Runs the command for some epochs, with a clock that advances a minute per epoch, and unpacks its archive."""
    monkeypatch.setattr(shipped, "SHIPPED_DIRECTORY", tmp_path / "shipped")
    evaluations, evaluate = [], runs.Trainer.evaluate

    def record_evaluation(trainer):
        evaluations.append(trainer.run.name)
        return evaluate(trainer)

    monkeypatch.setattr(runs.Trainer, "evaluate", record_evaluation)
    monkeypatch.setattr(paper_runs, "monotonic", lambda: 60 * len(evaluations))

    def run_command(epoch_count, work_directory="work"):
        start = len(evaluations)
        export_paper_runs(settings, epoch_count, tmp_path / work_directory, tmp_path / "runs.zip")
        with zipfile.ZipFile(tmp_path / "runs.zip") as archive:
            assert all(name.endswith(("/", ".csv", ".json")) for name in archive.namelist())
            archive.extractall(tmp_path / "shipped")
        return evaluations[start:]

    return run_command


def test_training_time_adds_up_across_calls(train_and_ship, tmp_path):
    curve = tmp_path / "shipped" / FIRST_RUN / "curve.csv"
    train_and_ship(3)
    assert shipped.read_shipped_tables("ponens_model")["main"].finished.tolist() == [False]
    assert not shipped.read_shipped_tables("ponens_fig3")  # A run that was stopped is not an unsolved one.
    first_epochs = pd.read_csv(curve)

    train_and_ship(1, "other_machine")
    pd.testing.assert_frame_equal(pd.read_csv(curve), first_epochs)

    assert len(train_and_ship(100)) == 1 + 4 + 4
    pd.testing.assert_frame_equal(pd.read_csv(curve)[:3], first_epochs)
    for target, layers in {"ponens_fig3": 3, "ponens_fig2": 1, "ponens_ood": 2}.items():
        assert shipped.read_shipped_tables(target)["main"].layers.tolist() == [layers]
    assert train_and_ship(100, "third_machine") == []


def test_a_solved_run_is_analysed(train_and_ship, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "SOLVED_THRESHOLD", 0)
    train_and_ship(4)
    directory = tmp_path / "shipped" / FIRST_RUN
    test_accuracy = json.loads((directory / "provenance.json").read_text())["result"]["test_accuracy"]
    table1 = shipped.read_shipped_tables("ponens_table1")["main"]
    assert table1.paper.count() == 30
    assert table1.query("component == 'baseline'").accuracy.item() == pytest.approx(test_accuracy)
    assert shipped.read_shipped_tables("ponens_fig4")["anchor"].share.sum() == pytest.approx(1)
    assert pd.read_csv(directory / "unseen_letter.csv").embedding.tolist() == ["trained", "initial", "random"]


def test_shipped_runs_have_the_published_settings_and_current_tables(tmp_path):
    settings = load_settings({"preset": "paper"})
    planned = {run.name: run for run in paper_runs.plan_paper_runs(Planner(settings.ponens, "paper"))}
    for path in shipped.SHIPPED_DIRECTORY.rglob("provenance.json"):
        provenance = json.loads(path.read_text())
        assert Run(**provenance["run"]) == planned[provenance["run"]["name"]]
        assert provenance["result"]["validation_problems"] > 15_000
    export_paper_runs(settings, 0, tmp_path, tmp_path / "runs.zip")
    tables = zipfile.Path(tmp_path / "runs.zip", "tables/")
    assert sorted(table.name for table in tables.iterdir()) == [
        path.name for path in shipped.list_shipped_files()
    ]
    for path in shipped.list_shipped_files():
        with (tables / path.name).open() as file:
            pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(file))
