"""Table 2: for each scheme, is the circuit necessary (C1) and sufficient (C2), and is the model's answer right (C3)?

The paper gives no thresholds, so they are set here. A mark is `yes` or `no` only if the whole interval is on one
side of its threshold.
"""

import numpy as np
import pandas as pd

from deduction_lab.studies.syllogism.published import PAPER_MODEL, SCHEMES_BY_CONDITION
from deduction_lab.studies.syllogism.schemes import SCHEMES
from deduction_lab.tables import Tables

SUFFICIENT_FAITHFULNESS = 0.9
_INTERVAL_SUFFIXES = ("", "_low", "_high")
_VERDICTS = ["not tested", "inconclusive", "agrees"]


def _select_mark(yes: pd.Series, no: pd.Series) -> np.ndarray:
    return np.select([yes, no], ["yes", "no"], "unsettled")


def _mark_conditions(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each condition's marks. C2 needs a positive logit difference and a faithfulness of 90%.

    Faithfulness divides by the baseline, so it counts only where the baseline's interval excludes zero.
    """
    positive, negative = table["ablation_baseline_low"] > 0, table["ablation_baseline_high"] < 0
    return {
        "c1": _select_mark(table["knockout_change_high"] < 0, table["knockout_change_low"] > 0),
        "c2": _select_mark(
            (positive & (table["share_low"] >= SUFFICIENT_FAITHFULNESS))
            | (negative & (table["alone_low"] > 0)),
            (positive & (table["share_high"] < SUFFICIENT_FAITHFULNESS)) | (table["alone_high"] < 0),
        ),
        "c3": _select_mark(table["logit_diff_low"] > 0, table["logit_diff_high"] < 0),
    }


def _compare_with_paper(table: pd.DataFrame) -> pd.DataFrame:
    cells = table.melt(
        ["scheme", "circuit", "model", "schemes"],
        [f"{name}_mark" for name in SCHEMES_BY_CONDITION],
        "condition",
        "ours",
    ).assign(condition=lambda cells: cells["condition"].str.removesuffix("_mark"))
    holds_in_paper = [
        code in SCHEMES_BY_CONDITION[name]
        for code, name in zip(cells["scheme"], cells["condition"], strict=True)
    ]
    cells["paper"] = np.where(holds_in_paper, "yes", "no")
    verdict_conditions = [
        cells["model"] != PAPER_MODEL,
        cells["ours"] == "unsettled",
        cells["ours"] == cells["paper"],
    ]
    return cells.assign(verdict=np.select(verdict_conditions, _VERDICTS, "differs"))


def evaluate_conditions(accuracy: pd.DataFrame, curves: pd.DataFrame) -> Tables:
    """Mark C1 to C3 for each scheme, from the model's `accuracy` and the ablation `curves`.

    Returns `main` (the lead circuit) and `found` (the circuit found), in which `c1` to `c3` are true where the mark
    is `yes`, and `cells`, which compares each of the lead circuit's marks with the paper's.
    """
    last_steps = curves.query("step == size")
    knocked_out, alone = (
        last_steps[last_steps["test"] == test].set_index(["scheme", "circuit"])
        for test in ("necessity", "sufficiency")
    )
    columns = {
        "ablation_baseline": (knocked_out, "baseline"),
        "knockout_change": (knocked_out, "change"),
        "alone": (alone, "logit_diff"),
        "share": (alone, "faithfulness"),
    }
    ablated = pd.DataFrame(
        {
            name + suffix: values[column + suffix]
            for name, (values, column) in columns.items()
            for suffix in _INTERVAL_SUFFIXES
        }
    ).assign(ablation_prompts=knocked_out["prompts"])
    table = accuracy.merge(ablated.reset_index(), on="scheme").sort_values(
        "accuracy", ascending=False, kind="stable"
    )
    marks = _mark_conditions(table)
    table = table.assign(**{name: values == "yes" for name, values in marks.items()})
    table = table.assign(**{f"{name}_mark": values for name, values in marks.items()}, schemes=len(accuracy))
    table.insert(1, "name", table["scheme"].map(SCHEMES))
    lead_circuit = table[table["circuit"] == last_steps["circuit"].iloc[0]]
    return {
        "main": lead_circuit,
        "found": table[table["circuit"] == "found"],
        "cells": _compare_with_paper(lead_circuit),
    }
