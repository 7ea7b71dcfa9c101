"""Run one analysis on trained models and on Appendix E's construction, whose mechanism is known."""

from collections.abc import Callable

import pandas as pd

from deduction_lab.studies.ponens.experiments.beyond.mechanism import measure_patching_scores
from deduction_lab.studies.ponens.experiments.beyond.shortcuts import measure_accuracy_by_chain_lengths
from deduction_lab.studies.ponens.experiments.construction import construct_encoder
from deduction_lab.studies.ponens.model.encoder import Encoder
from deduction_lab.studies.ponens.model.runs import analyse_runs

Analysis = Callable[[Encoder, int], pd.DataFrame]


def _analyse_with_construction(runs: pd.DataFrame, analysis: Analysis, sample_size: int) -> pd.DataFrame:
    """Return `analysis` of each of `runs` and then of the construction, with `sample_size` problems or pairs a cell."""
    trained = analyse_runs(runs, lambda model, _: {"main": analysis(model, sample_size)}, "model")["main"]
    construction = construct_encoder()
    architecture = {
        "level": construction.level,
        "layers": construction.layers,
        "heads": construction.heads,
        "seed": 0,
    }
    constructed = analysis(construction, sample_size).assign(
        model="construction", **architecture, recipe="set weights", aids="none", solved=True
    )
    return pd.concat([trained, constructed], ignore_index=True)


def analyse_mechanism(runs: pd.DataFrame, pair_count: int) -> pd.DataFrame:
    """Return patching scores by layer and role for each of `runs` and the construction, on `pair_count` pairs."""
    return _analyse_with_construction(runs, measure_patching_scores, pair_count)


def analyse_shortcuts(runs: pd.DataFrame, problem_count: int) -> pd.DataFrame:
    """Return accuracy by chain lengths for each of `runs` and the construction, on `problem_count` problems a cell."""
    return _analyse_with_construction(runs, measure_accuracy_by_chain_lengths, problem_count)
