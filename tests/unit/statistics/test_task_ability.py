"""The tests of whether a model does a task, on tables of predictions."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.rows import Row
from deduction_lab.studies.tasks.ability import diagnose_below_chance, diagnose_constant_answer


def make_predictions(count, correct_count, top1_count=None):
    indices = np.arange(count)
    top1 = indices < (correct_count if top1_count is None else top1_count)
    return pd.DataFrame(
        {
            "logit_diff": np.where(indices < correct_count, 1, -1) * (1 + indices / 100),
            "prediction": np.where(top1, "Yes", "No"),
            "correct": indices < correct_count,
            "top1": top1,
            "group": indices,
        }
    )


@pytest.mark.parametrize(("count", "is_above_chance"), [(1, False), (4, False), (5, False), (6, True)])
def test_perfect_accuracy_needs_six_prompts_to_beat_chance(count, is_above_chance):
    prompt_set = SimpleNamespace(table=pd.DataFrame(), rows=[Row([0, 1], [0, 2])])
    predictions = {"clean": make_predictions(count, count), "corrupt": make_predictions(count, 0)}
    assert (diagnose_below_chance(prompt_set, predictions, LOGIT_DIFF) is None) == is_above_chance


@pytest.mark.parametrize("dropped_columns", [[], ["correct"], ["correct", "top1"]])
def test_an_answer_that_never_changes_is_diagnosed(dropped_columns):
    table = make_predictions(24, 24).drop(columns=dropped_columns)
    diagnosis = diagnose_constant_answer({"clean": table, "corrupt": table}, LOGIT_DIFF)
    assert "corruption never changes its answer" in diagnosis


def test_an_answer_that_rarely_changes_is_diagnosed():
    predictions = {"clean": make_predictions(24, 24), "corrupt": make_predictions(24, 23)}
    assert "in only 1 of 24 pairs" in diagnose_constant_answer(predictions, LOGIT_DIFF)


@pytest.mark.parametrize(("correct_count", "top1_count"), [(0, 0), (12, 12), (24, 0)])
def test_a_corruption_that_removes_the_answer_passes(correct_count, top1_count):
    predictions = {
        "clean": make_predictions(24, 24),
        "corrupt": make_predictions(24, correct_count, top1_count),
    }
    assert diagnose_constant_answer(predictions, LOGIT_DIFF) is None
