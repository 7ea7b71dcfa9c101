"""Tests of whether a circuit explains the gap between valid syllogisms and broken ones (a new second middle term)."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deduction_lab.intervals import estimate_fraction, make_interval_columns
from deduction_lab.patching.ablation import ablate_nodes
from deduction_lab.patching.choices import Replacement
from deduction_lab.patching.circuits import (
    Circuit,
    extract_heads,
    list_ablatable_nodes,
    sample_random_circuits,
)
from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.model import Model
from deduction_lab.patching.rows import Row, get_row_groups, tokenize_all_rows
from deduction_lab.studies.syllogism import corruptions
from deduction_lab.studies.syllogism.evaluation import Circuits
from deduction_lab.tables import Tables

log = logging.getLogger(__name__)


def extract_subcircuits(circuit: pd.DataFrame) -> Circuits:
    """Return two subcircuits of the table `circuit`, omitting an empty one.

    One is its induction and suppression heads. The other is two copy heads that attend to p, which cannot detect
    whether the middle term recurs.
    """
    subcircuits = {
        "found_suppression": circuit.query("part != 'mover'"),
        "found_two_copy": circuit.query("part == 'mover' and effect > 0 and attends_to == 'p'").head(2),
    }
    return {name: extract_heads(heads) for name, heads in subcircuits.items() if len(heads)}


def make_fraction_columns(name: str, parts: np.ndarray, whole: np.ndarray, rows: list[Row]) -> dict[str, Any]:
    """Return mean(`parts`) / mean(`whole`) over `rows` as the columns `name`, `name_low` and `name_high`.

    They are NaN if the mean of `whole`, a logit difference, could be zero.
    """
    fraction = estimate_fraction(parts, whole, LOGIT_DIFF.min_gap, get_row_groups(rows))
    return dict(zip((name, f"{name}_low", f"{name}_high"), fraction, strict=True))


def _run_ablations(
    model: Model, rows: list[Row], circuits: Circuits, replacement: Replacement, knock_out: bool = True
) -> list[np.ndarray]:
    """Return the logit differences of the full model, of each circuit alone and, if `knock_out`, without each."""
    alone = [list_ablatable_nodes(model, circuit) - set(circuit) for circuit in circuits.values()]
    without = [frozenset(circuit) for circuit in circuits.values() if knock_out]
    values = ablate_nodes(model, rows, [frozenset(), *alone, *without], LOGIT_DIFF, replacement)
    return np.split(values, [1, 1 + len(circuits)])


def _evaluate_with_mean_ablation(
    model: Model, valid: list[Row], broken: list[Row], circuits: Circuits
) -> pd.DataFrame:
    """Run the paper's tests. Ablating every head gives 0 on letters in all orders, so `alone_share` has no offset."""
    log.info("mean ablation of %d circuits, on valid and on broken prompts", len(circuits))
    [baseline], alone, without = _run_ablations(model, valid, circuits, "mean")
    _, alone_broken, _ = _run_ablations(model, broken, circuits, "mean", knock_out=False)
    measures = {
        "alone_valid": alone,
        "alone_broken": alone_broken,
        "alone_gap": alone - alone_broken,
        "knocked_out": without,
        "knockout_change": without - baseline,
    }
    table = pd.DataFrame(
        {"circuit": list(circuits), **make_fraction_columns("alone_share", alone, baseline, valid)}
    )
    for name, values in measures.items():
        table = table.assign(**make_interval_columns(name, values, get_row_groups(valid)))
    return table


def _evaluate_with_corrupt_ablation(
    model: Model, valid: list[Row], broken: list[Row], circuits: Circuits
) -> pd.DataFrame:
    """Ablate heads to their outputs on the broken prompt. `restored` and `removed` are fractions of the gap."""
    log.info("ablating %d circuits from the broken prompts", len(circuits))
    [on_valid], alone, without = _run_ablations(model, valid, circuits, "corrupt")
    [on_broken] = ablate_nodes(model, broken, [frozenset()], LOGIT_DIFF, "zero")
    measures = {
        "valid": on_valid,
        "broken": on_broken,
        "gap": on_valid - on_broken,
        "others_broken": alone,
        "itself_broken": without,
    }
    table = pd.DataFrame({"circuit": list(circuits), "size": map(len, circuits.values())})
    for name, values in measures.items():
        table = table.assign(**make_interval_columns(name, values, get_row_groups(valid)))
    return table.assign(
        **make_fraction_columns("restored", alone - on_broken, on_valid - on_broken, valid),
        **make_fraction_columns("removed", on_valid - without, on_valid - on_broken, valid),
    )


def run_controls(
    model: Model,
    terms: pd.DataFrame,
    circuits: Circuits,
    lead_circuit: Circuit = (),
    random_count: int = 0,
    seed: int = 0,
) -> Tables:
    """Evaluate `circuits` of `model` on `terms` with mean ablation, and with ablation from the broken prompt.

    Also evaluates `lead_circuit` minus each of its heads and, with the second kind of ablation only, `random_count`
    random circuits of its size drawn with `seed`. Returns the table `controls`, with a row for each circuit.
    """
    valid = tokenize_all_rows(model.tokenizer, corruptions.make_prompts(terms))
    broken = [replace(row, clean=row.corrupt) for row in valid]
    leave_one_out = {
        f"without {head}": [other for other in lead_circuit if other != head] for head in lead_circuit
    }
    random_controls = sample_random_circuits(model, lead_circuit, random_count, seed)
    kinds = {"circuit": circuits, "less one head": leave_one_out, "random": random_controls}
    table = _evaluate_with_corrupt_ablation(
        model, valid, broken, {**circuits, **leave_one_out, **random_controls}
    ).merge(_evaluate_with_mean_ablation(model, valid, broken, {**circuits, **leave_one_out}), how="left")
    table.insert(1, "kind", [kind for kind, group in kinds.items() for _ in group])
    table["heads"] = [" ".join(map(str, heads)) for group in kinds.values() for heads in group.values()]
    return {"controls": table.assign(prompts=len(valid))}
