"""Circuits under mean ablation: perturbations and words (Figures 5, 6), and schemes (Figure 10, Table 2)."""

import logging
from collections.abc import Mapping, Sequence

import pandas as pd

from deduction_lab.patching import readouts
from deduction_lab.patching.circuits import (
    NO_STRIDES,
    Circuit,
    compute_ablation_curves,
    extract_heads,
    sample_random_circuits,
    sort_downstream_first,
)
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import parse_node
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.studies.syllogism import corruptions
from deduction_lab.studies.syllogism.schemes import make_template
from deduction_lab.tables import Tables

log = logging.getLogger(__name__)
Circuits = Mapping[str, Circuit]


def collect_circuits(named_circuits: Mapping[str, Sequence[str]], found_heads: pd.DataFrame) -> Circuits:
    """Return the `named_circuits` of the settings, then the table `found_heads` as `found`.

    The first is the lead circuit.
    """
    parsed = {name: [parse_node(head) for head in heads] for name, heads in named_circuits.items()}
    return {**parsed, "found": sort_downstream_first(extract_heads(found_heads))}


def _get_lead_name(circuits: Circuits) -> str:
    return next(iter(circuits))


def _ablate_conditions(
    model: Model,
    conditions: Mapping[str, pd.DataFrame],
    circuits: Circuits,
    prompt_count: int,
    strides: Mapping[str, int],
) -> pd.DataFrame:
    """Return the mean-ablation curves of `circuits` on the first `prompt_count` prompts of each of `conditions`."""
    tables = []
    for condition, prompts in conditions.items():
        log.info("ablating on %s", condition)
        table = compute_ablation_curves(
            model, tokenize_all_rows(model.tokenizer, prompts[:prompt_count]), circuits, "mean", strides
        )
        tables.append(table.assign(condition=condition))
    return pd.concat(tables, ignore_index=True)


def evaluate_robustness(
    model: Model,
    circuits: Circuits,
    prompt_count: int,
    letters: pd.DataFrame,
    digits: pd.DataFrame,
    random_count: int,
    seed: int,
    stride: int = 1,
    discovery_letters: pd.DataFrame | None = None,
) -> Tables:
    """Ablate `circuits` of `model` on the first `prompt_count` AAA-1 prompts of each condition (Figure 5).

    Returns `curves`, with these values of `condition`:

    - `symbolic`: the held-out `letters`, with `random_count` random circuits of each size, drawn with `seed`.
    - `digits` and `quantifiers`: `digits`, and `letters` reworded. The lead circuit goes `stride` heads at a time.
    - `discovery`: complete circuits on `discovery_letters`, if given. The paper tests its circuit on the prompts that
      it was found on.
    """
    by_size = sorted(circuits.values(), key=len)
    random_controls = {
        name: control
        for circuit in by_size
        for name, control in sample_random_circuits(model, circuit, random_count, seed).items()
    }
    log.info("ablating on letters, with %d random circuits", len(random_controls))
    rows = tokenize_all_rows(model.tokenizer, corruptions.make_prompts(letters[:prompt_count]))
    letter_curves = compute_ablation_curves(
        model, rows, {**circuits, **random_controls}, "mean", {_get_lead_name(circuits): 1, "found": 1}
    )
    perturbed = {
        "digits": corruptions.make_prompts(digits),
        "quantifiers": corruptions.make_prompts(letters, templates=corruptions.make_quantifier_templates()),
    }
    perturbed_curves = _ablate_conditions(
        model, perturbed, circuits, prompt_count, {_get_lead_name(circuits): stride}
    )
    curves = [letter_curves.assign(condition="symbolic"), perturbed_curves]
    if discovery_letters is not None:
        discovery = {"discovery": corruptions.make_prompts(discovery_letters)}
        curves.append(_ablate_conditions(model, discovery, circuits, prompt_count, NO_STRIDES))
    return {"curves": pd.concat(curves)}


def evaluate_on_words(
    model: Model, circuits: Circuits, prompt_count: int, *term_sets: pd.DataFrame, stride: int = 1
) -> Tables:
    """Ablate `circuits` of `model` on the first `prompt_count` AAA-1 prompts of each of `term_sets` (Figure 6).

    Returns `curves`, in which the lead circuit is ablated `stride` heads at a time, and `counterbalanced`, which
    has complete circuits on the same triples in both orders.
    """
    conditions = {terms["set"].iloc[0]: corruptions.make_prompts(terms) for terms in term_sets}
    balanced = {
        terms["set"].iloc[0]: corruptions.make_prompts(corruptions.counterbalance_terms(terms))
        for terms in term_sets
    }
    return {
        "curves": _ablate_conditions(
            model, conditions, circuits, prompt_count, {_get_lead_name(circuits): stride}
        ),
        "counterbalanced": _ablate_conditions(model, balanced, circuits, 2 * prompt_count, NO_STRIDES),
    }


def evaluate_on_schemes(
    model: Model,
    circuits: Circuits,
    prompt_count: int,
    letters: pd.DataFrame,
    held_out: pd.DataFrame,
    scheme_codes: Sequence[str],
    stride: int = 1,
) -> Tables:
    """Evaluate `model` and its lead and found `circuits` on each of `scheme_codes` (Figure 10 and Table 2).

    Returns the `accuracy` on all `letters`, and the ablation `curves` on the first `prompt_count` rows of
    `held_out`, in which the lead circuit is ablated `stride` heads at a time.
    """
    letter_prompts, held_out_prompts = (
        {code: corruptions.make_prompts(terms, templates=[make_template(code)]) for code in scheme_codes}
        for terms in (letters, held_out)
    )
    evaluated_circuits = {name: circuits[name] for name in (_get_lead_name(circuits), "found")}
    accuracy = [
        {
            "scheme": code,
            **readouts.summarize_predictions(
                readouts.predict_answers(model, tokenize_all_rows(model.tokenizer, prompts))
            ),
        }
        for code, prompts in letter_prompts.items()
    ]
    curves = _ablate_conditions(
        model, held_out_prompts, evaluated_circuits, prompt_count, {_get_lead_name(circuits): stride}
    )
    return {"accuracy": pd.DataFrame(accuracy), "curves": curves.rename(columns={"condition": "scheme"})}
