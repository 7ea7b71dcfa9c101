"""The modus-ponens figures show the shipped paper-size runs beside the current run's, and mark them as shipped."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from legibility import find_legibility_errors, get_figure_text

from deduction_lab.reporting import shipped
from deduction_lab.reporting.figures.ponens import fig2, fig3, model, ood, table1
from deduction_lab.studies.ponens.experiments import ablation_summary, summaries
from deduction_lab.tables import write_table

ACCURACY_COLUMNS = [f"{split}_accuracy" for split in ("best_validation", "familiar", "validation", "test")]
SIZE_COLUMNS = [f"{split}_problems" for split in ("train", "familiar", "validation", "test", "tested")]
MODULES = {"fig2": fig2, "fig3": fig3, "model": model, "ood": ood, "table1": table1}


def make_runs(*rows):
    """Return a table of runs from rows of recipe, layers, heads, examples, accuracy, finished and dataset."""
    columns = ["recipe", "layers", "heads", "examples", "accuracy", "finished", "dataset"]
    runs = pd.DataFrame(rows, columns=columns)
    return runs.assign(
        **dict.fromkeys(ACCURACY_COLUMNS, runs.accuracy),
        **dict.fromkeys(SIZE_COLUMNS, 5000),
        solved=runs.accuracy > 0.99,
        examples_trained=runs.examples,
        epochs=runs.examples / 900_000,
        run=[f"run{index}" for index in runs.index],
        featured=runs.layers == 3,
        seed=runs.index,
        level=2,
        aids="none",
        letter="p",
    ).drop(columns="accuracy")


def summarise_runs(runs):
    """Return the tables of each figure. Only the learning curves include unfinished runs."""
    curves = pd.DataFrame(product(runs["run"], range(11)), columns=["run", "step"]).merge(runs)
    accuracy = 0.5 + (curves.validation_accuracy - 0.5) * (curves.step / 10) ** 4
    curves = curves[["run", "step"]].assign(
        examples=curves.examples * curves.step / 10, train_accuracy=accuracy, validation_accuracy=accuracy
    )
    is_unseen = runs.dataset.str.endswith("_unseen")
    finished = runs[runs.finished & ~is_unseen]
    paper = (
        ablation_summary.make_paper_table()
        .drop(columns=["layers", "heads"])
        .rename(columns={"paper": "accuracy"})
    )
    ablations = finished[finished.featured][["run"]].merge(paper.assign(problems=5000), how="cross")
    return {
        "fig2": summaries.summarise_one_layer(finished[finished.layers == 1]),
        "fig3": summaries.summarise_grid(finished[finished.layers > 1]),
        "model": summaries.summarise_model(runs, curves),
        "ood": summaries.summarise_unseen_letter(runs[is_unseen]),
        "table1": ablation_summary.summarise_ablations(finished, ablations),
    }


@pytest.fixture(scope="module")
def local_tables():
    runs = make_runs(
        ("scaled", 3, 4, 40_000, 0.995, True, "level2"),
        ("scaled", 3, 4, 90_000, 0.995, True, "level2"),
        ("scaled", 2, 1, 500_000, 0.8, True, "level2"),
        ("scaled", 1, 8, 2_000_000, 0.55, True, "level2"),
        ("scaled", 3, 4, 50_000, 0.992, True, "level2_unseen"),
    )
    tables = summarise_runs(runs)
    return tables | {
        "model": summaries.summarise_model(
            runs[:1], tables["model"]["curve"].drop(columns=["layers", "heads", "seed"])
        )
    }


@pytest.fixture
def shipped_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(shipped, "SHIPPED_DIRECTORY", tmp_path / "shipped")
    return tmp_path / "shipped"


@pytest.fixture
def with_shipped_runs(shipped_directory):
    runs = make_runs(
        ("bert", 3, 4, 45_000_000, 0.993, True, "level2"),
        ("paper", 3, 4, 900_000_000, 0.6, True, "level2"),
        ("bert", 6, 2, 12_000_000, 0.51, False, "level2"),
        ("bert", 1, 48, 300_000_000, 0.97, True, "level2"),
        ("bert", 1, 24, 7_000_000, 0.52, False, "level2"),
        ("bert", 3, 4, 33_000_000, 0.85, True, "level2_unseen"),
    )
    (shipped_directory / "tables").mkdir(parents=True)
    for name, tables in summarise_runs(runs).items():
        for panel, table in tables.items():
            stem = f"ponens_{name}_{panel}".removesuffix("_main")
            write_table(table, shipped_directory / "tables" / f"{stem}.csv")


def get_black_points(ax):
    """Return the x, y and fill style of each black marker of `ax`."""
    lines = [line for line in ax.lines if line.get_color() in ("black", (0, 0, 0))]
    return {(x, y, line.get_fillstyle()) for line in lines for x, y in np.asarray(line.get_xydata())}


@pytest.mark.parametrize("name", MODULES)
def test_without_shipped_runs_a_figure_does_not_mention_them(
    render_figure, local_tables, shipped_directory, name
):
    assert "shipped" not in get_figure_text(render_figure(MODULES[name].draw_figure, local_tables[name]))


@pytest.mark.parametrize("width", [3.25, None])
@pytest.mark.parametrize("name", MODULES)
def test_shipped_runs_are_marked_and_legible(render_figure, local_tables, with_shipped_runs, name, width):
    figure = render_figure(MODULES[name].draw_figure, local_tables[name], width=width)
    assert "shipped, as published" in get_figure_text(figure)
    assert find_legibility_errors(figure) == []


def test_figure_2_draws_an_unfinished_run_hollow(local_tables, with_shipped_runs):
    ax = fig2.draw_figure(local_tables["fig2"]).figure.axes[0]
    assert get_black_points(ax) == {(48, 0.97, "full"), (24, 0.52, "none")}


def test_figure_3_counts_an_unfinished_run_as_neither_solved_nor_unsolved(local_tables, with_shipped_runs):
    ax = fig3.draw_figure(local_tables["fig3"]).figure.subfigs[1].axes[0]
    assert [text.get_text() for text in ax.texts] == ["1/1 solved", "0/1 solved", "1 unfinished"]
    assert get_black_points(ax) == {(45e6, 0, "full"), (900e6, 1, "full"), (12e6, 2, "none")}


def test_the_unseen_letter_axis_reaches_a_low_shipped_accuracy(local_tables, with_shipped_runs):
    ax = ood.draw_figure(local_tables["ood"]).figure.axes[0]
    assert [y for _, y, _ in get_black_points(ax)] == [0.85] * 3 and ax.get_ylim()[0] < 0.85
