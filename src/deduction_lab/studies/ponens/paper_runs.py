"""Train paper-size runs from a priority list within a time limit, and export them without their weights.

A run's exported directory holds `provenance.json`, `curve.csv` and, if it is solved, its analyses. Exports from
different machines are merged by copying them into one directory.
"""

import logging
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from time import monotonic

import pandas as pd
import torch

from deduction_lab.storage.provenance import PROVENANCE, read_json, write_provenance
from deduction_lab.studies.ponens.experiments import ablation_summary, summaries
from deduction_lab.studies.ponens.experiments.ablation import measure_ablations
from deduction_lab.studies.ponens.experiments.attention import analyse_attention
from deduction_lab.studies.ponens.experiments.plan import PAPER_LEVEL, Planner
from deduction_lab.studies.ponens.experiments.records import read_runs
from deduction_lab.studies.ponens.model.encoder import Encoder
from deduction_lab.studies.ponens.model.evaluation import compute_accuracy
from deduction_lab.studies.ponens.model.initialisation import make_initial_encoder
from deduction_lab.studies.ponens.model.recipe import Run
from deduction_lab.studies.ponens.model.runs import TrainingJob
from deduction_lab.studies.ponens.problems.generation import generate_splits, hold_out_letter
from deduction_lab.studies.ponens.problems.tokens import ALPHABET, Tokens, encode_problems
from deduction_lab.studies.ponens.settings import PonensSettings
from deduction_lab.tables import Tables, read_table, write_table

log = logging.getLogger(__name__)
_ATTENTION_PROBLEM_COUNT = 2000
_ATTENTION_PANELS = ("main", "seeds", "anchor")


def plan_paper_runs(planner: Planner) -> list[Run]:
    """Return the runs of the setting `ponens.paper_runs` of `planner` in priority order, without duplicates."""
    runs = (
        planner.select_recipe(entry.recipe).run(entry.layers, entry.heads, seed, unseen=entry.unseen)
        for entry in planner.settings.paper_runs
        for seed in range(entry.seeds)
    )
    return list({run.name: run for run in runs}.values())


def train_paper_runs(
    planner: Planner, export_directory: Path, work_directory: Path, device: torch.device, seconds: float
) -> Iterator[Run]:
    """Train the planned runs that `export_directory` lacks or holds unfinished, and yield each once it is exported.

    Args:
        planner: The settings, with the priority list.
        export_directory: Earlier exports, to which the new ones are added.
        work_directory: Weights and checkpoints, from which a later call resumes.
        device: The device to train on.
        seconds: Training stops at the first evaluation after this time.
    """
    deadline, settings = monotonic() + seconds, planner.settings
    problems = generate_splits(PAPER_LEVEL, dict(settings.problems), settings.problem_seed)
    for run in plan_paper_runs(planner):
        exported = read_json(export_directory / run.name / PROVENANCE).get("result", {})
        if monotonic() >= deadline:
            return
        if exported.get("finished"):
            continue
        is_unseen = run.dataset.endswith("_unseen")
        tables = hold_out_letter(problems, settings.unseen.letter) if is_unseen else problems
        splits = {name: encode_problems(table.text) for name, table in tables.items()}
        log.info("training %s", run.name)
        job = TrainingJob(run, splits, work_directory / run.name, device, settings.checkpoint_seconds)
        while not job.trainer.is_finished:
            job.run_interval()
            if monotonic() >= deadline:
                break
        job.save_checkpoint()
        # An unfinished export from another machine is replaced only by a run that got further.
        if job.trainer.is_finished or job.trainer.curve[-1]["examples"] > exported.get("examples_trained", 0):
            _export_run(job, settings.unseen.letter, export_directory / run.name)
            yield run


def _export_run(job: TrainingJob, letter: str, directory: Path) -> None:
    metadata, model = job.get_metadata(), job.trainer.model
    metadata["result"]["finished"] = job.trainer.is_finished
    tables = {"curve": pd.DataFrame(job.trainer.curve)}
    if job.trainer.is_finished:
        job.save_results(keep_checkpoint=True)
    if metadata["result"]["solved"]:
        with job.trainer.autocast():
            tables["ablation"] = measure_ablations(model, job.splits["test"])
        tables["unseen_letter"] = _replace_letter_embedding(job.run, model, job.splits["test"], letter)
        if job.run.layers > 1:
            runs = read_runs([job.directory / PROVENANCE], [{}]).assign(
                tested_problems=_ATTENTION_PROBLEM_COUNT
            )
            attention = analyse_attention(runs, job.splits["test"])
            tables |= {f"attention_{panel}": attention[panel] for panel in _ATTENTION_PANELS}
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_table(table, directory / f"{name}.csv")
    write_provenance(directory / PROVENANCE, metadata)


@torch.no_grad()
def _replace_letter_embedding(run: Run, model: Encoder, test: Tokens, letter: str) -> pd.DataFrame:
    """Return the accuracy on the test problems with `letter`, under its trained, initial and a random embedding.

    A letter that is held out of training keeps its initial embedding. This differs from Section 5.1's experiment,
    which is a run of its own, since the other weights were trained on problems with the letter.
    """
    index, model = ALPHABET.index(letter), deepcopy(model)
    tokens = test[(test == index).any(axis=1)]
    embeddings = {
        "trained": model.letters[index].clone(),
        "initial": make_initial_encoder(run).letters[index],
        "random": make_initial_encoder(run.model_copy(update={"seed": run.seed + 1})).letters[index],
    }
    accuracies = {}
    for name, embedding in embeddings.items():
        model.letters[index] = embedding.to(model.letters.device)
        accuracies[name] = compute_accuracy(model, tokens)
    table = pd.DataFrame(accuracies.items(), columns=["embedding", "accuracy"])
    return table.assign(letter=letter, problems=len(tokens))


def summarise_paper_runs(export_directory: Path, settings: PonensSettings) -> Mapping[str, Tables]:
    """Return the tables of each target on which the runs in `export_directory` bear.

    `ponens_model` lists every run. The other targets use only finished runs, since a run that the time limit
    stopped says nothing about convergence.
    """
    paths = sorted(export_directory.glob(f"*/*/*/{PROVENANCE}"))
    if not paths:
        return {}
    labels = [
        {"dataset": provenance["run"]["dataset"], "device": provenance["device"]}
        for provenance in map(read_json, paths)
    ]
    runs = read_runs(paths, labels)
    runs["run"] = [path.parent.relative_to(export_directory).as_posix() for path in paths]

    def concatenate_tables(selected: pd.DataFrame, name: str) -> pd.DataFrame:
        tables = [
            read_table(export_directory / run / f"{name}.csv").assign(run=run) for run in selected["run"]
        ]
        return pd.concat(tables, ignore_index=True)

    curves = summaries.downsample_curves(concatenate_tables(runs, "curve"), runs, "recipe")
    targets = {"ponens_model": {"main": runs, "curve": curves}}
    is_unseen = runs.dataset.str.endswith("_unseen")
    finished = runs[runs.finished & ~is_unseen]
    solved = finished[finished.solved]
    if len(selected := finished[finished.layers == 1]):
        targets["ponens_fig2"] = summaries.summarise_one_layer(selected)
    if len(selected := finished[finished.layers > 1]):
        targets["ponens_fig3"] = summaries.summarise_grid(selected)
    if len(selected := runs[runs.finished & is_unseen]):
        targets["ponens_ood"] = summaries.summarise_unseen_letter(
            selected.assign(letter=settings.unseen.letter)
        )
    if len(selected := solved[solved.layers > 1]):
        targets["ponens_fig4"] = {
            panel: concatenate_tables(selected, f"attention_{panel}") for panel in _ATTENTION_PANELS
        }
        # Table 1 shows the paper's architecture or, until a run of that is solved, the first that is.
        is_featured = (selected.layers == settings.ablation.layers) & (
            selected.heads == settings.ablation.heads
        )
        ablation = concatenate_tables(selected, "ablation").astype({"layer": "Int64", "head": "Int64"})
        featured = is_featured if is_featured.any() else True
        targets["ponens_table1"] = ablation_summary.summarise_ablations(
            selected.assign(featured=featured), ablation
        )
    return targets
