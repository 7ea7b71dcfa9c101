"""The circuit analysis of a table of prompts: the same calls that a notebook makes, in order."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching import readouts
from deduction_lab.patching.backends.torch_state import default_torch_state
from deduction_lab.patching.choices import Method, Replacement
from deduction_lab.patching.circuits import (
    Circuit,
    evaluate_circuits,
    sample_random_circuits,
    sort_downstream_first,
    summarize_curves,
)
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.metrics import Metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import MIXER, Head, parse_node
from deduction_lab.patching.observation import attention, predict_runs
from deduction_lab.patching.prompt_set import PromptSet
from deduction_lab.patching.sweeps import run_sweep
from deduction_lab.studies.tasks.ability import (
    detect_changed_answers,
    diagnose_below_chance,
    diagnose_constant_answer,
)
from deduction_lab.studies.tasks.split import assign_parts, check_group_counts
from deduction_lab.tables import Tables

log = logging.getLogger(__name__)
# A node joins the circuit if its score is at least this fraction of the strongest head's.
_MIN_RELATIVE_SCORE = 0.05
_ATTENTION_HEAD_COUNT = 8
_SIGNED_COLUMNS = (("score", "low", "high"), ("effect", "effect_low", "effect_high"))


def _select_rows(prompt_set: PromptSet, mask: np.ndarray) -> PromptSet:
    return prompt_set.select_rows([prompt_set.rows[index] for index in np.flatnonzero(mask)])


def select_part(prompt_set: PromptSet, prompts: pd.DataFrame, part: str) -> PromptSet:
    """Return the rows that the stored table `prompts` assigns to `part`: `choosing` or `judging`."""
    return _select_rows(
        prompt_set, prompts["part"].to_numpy()[[row.number for row in prompt_set.rows]] == part
    )


def _make_prompts_table(model: Model, prompt_set: PromptSet, clean: pd.DataFrame) -> pd.DataFrame:
    """Every row of the file, with the tokens that were scored and the model's prediction."""
    rows = prompt_set.rows
    for name in ("answers", "wrong_answers"):
        if getattr(rows[0], name):
            scored = [[model.tokenizer.decode_token(token) for token in getattr(row, name)] for row in rows]
            clean = clean.assign(**{f"scored_{name}": pd.Series(scored)})
    clean = clean.drop(columns="group").set_axis([row.number for row in rows])
    table = prompt_set.table.join(clean).fillna({"part": "left out"})
    return table.map(lambda cell: json.dumps(cell, ensure_ascii=False) if isinstance(cell, list) else cell)


def _make_accuracy_table(
    predictions: Mapping[str, pd.DataFrame], parts: np.ndarray, metric: Metric
) -> pd.DataFrame:
    records = []
    for part in ("all", "choosing", "judging"):
        clean, corrupt = (predictions[run][(parts == part) | (part == "all")] for run in ("clean", "corrupt"))
        corrupt_summary = readouts.summarize_predictions(corrupt, metric)
        del corrupt_summary["prompts"]
        records.append(
            {
                "part": part,
                **readouts.summarize_predictions(clean, metric),
                **{f"corrupt_{name}": value for name, value in corrupt_summary.items()},
                "answer_changed": detect_changed_answers(clean, corrupt).mean(),
            }
        )
    return pd.DataFrame(records)


def find_refusal(model: Model, point: Any) -> str | None:
    """Return the reason that `model` cannot be read or patched at `point`, if there is one."""
    try:
        model.check_point(point)
    except InputError as error:
        return str(error)
    return None


def _sweep_sites(
    model: Model, prompt_set: PromptSet, metric: Metric, method: Method, receiver_count: int
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Return each site's table, and a note for each that is empty because the model does not support it."""
    log.info("sweeping heads, MLPs and the residual stream on %d prompts", len(prompt_set.rows))
    mlp_refusal, attention_refusal = find_refusal(model, "mlp"), find_refusal(model, "pattern")
    experiment = Experiment(model, prompt_set.rows, metric)
    heads, residual = (run_sweep(experiment, prompt_set, site, method) for site in ("head", "residual"))
    tables = {"heads": heads, "residual": residual}
    if mlp_refusal:
        tables |= {"whole_mlp": heads.drop(columns="head")[:0], "mlp": residual[:0]}
    else:
        tables |= {site: run_sweep(experiment, prompt_set, site, method) for site in ("whole_mlp", "mlp")}

    ranked = heads.sort_values("score", key=np.abs, ascending=False, kind="stable")
    receivers = ["logits", *ranked["name"][ranked["layer"] > heads["layer"].min()][:receiver_count]]
    log.info("tracing paths into %s", ", ".join(receivers))
    experiment = Experiment(model, prompt_set.rows, metric, noising=True)
    paths = [run_sweep(experiment, prompt_set, "path", method, receiver) for receiver in receivers]
    tables["paths"] = pd.concat(paths, ignore_index=True)

    top_heads = list(ranked["name"][ranked["head"] != MIXER][:_ATTENTION_HEAD_COUNT])
    if top_heads and not attention_refusal:
        tables["attention"] = attention(model, prompt_set, top_heads)
    else:
        tables["attention"] = pd.DataFrame(columns=readouts.ATTENTION_COLUMNS)
    refusals = {"MLPs were not patched": mlp_refusal, "Attention was not read": attention_refusal}
    return tables, [f"{summary}: {reason}." for summary, reason in refusals.items() if reason]


@default_torch_state()
def run_task_sweeps(
    model: Model,
    prompt_set: PromptSet,
    metric: Metric,
    *,
    held_out_fraction: float,
    seed: int,
    method: Method,
    receivers: int,
    even_at_chance: bool,
) -> Tables:
    """Measure behaviour on all prompts, and then sweep those that are not held out.

    Returns the tables of the sweeps, with paths into the top `receivers` heads, and `accuracy`, `prompts` and `notes`.
    Raises InputError if the model is not above chance (unless `even_at_chance`), the gap could be zero, or the
    prompts are too few to split.
    """
    prompt_set.require_columns(["corrupt"], "patching")
    model.check_point("z")
    predictions = predict_runs(model, prompt_set, metric)
    diagnosis = diagnose_below_chance(prompt_set, predictions, metric)
    if diagnosis and not even_at_chance:
        raise InputError(
            f"`{model.name}` cannot be shown to do this task, so nothing was swept: {diagnosis} "
            "To go on anyway, give the task `even_at_chance: true`."
        )
    if diagnosis := diagnosis or diagnose_constant_answer(predictions, metric):
        prompt_set = prompt_set.add_warning(f"The model cannot be shown to do this task: {diagnosis}")
    parts = assign_parts(prompt_set.rows, held_out_fraction, seed)
    check_group_counts(prompt_set.rows, parts)
    prompt_set = prompt_set.check_gap(
        metric, *(predictions[run][metric.name].to_numpy() for run in ("clean", "corrupt"))
    )
    choosing = _select_rows(prompt_set, parts == "choosing")
    sweeps, notes = _sweep_sites(model, choosing, metric, method, receivers)
    if leaked_count := np.count_nonzero(parts == "left out"):
        notes.append(
            f"{leaked_count} held-out rows do not judge the circuit, since their reversed pairs choose it."
        )
    for note in notes:
        prompt_set = prompt_set.add_warning(note)
    metadata: dict[str, Any] = {"metric": metric.name, "left_out": len(prompt_set.left_out)}
    accuracy = _make_accuracy_table(predictions, parts, metric)
    return {
        **{name: table.assign(prompts=len(choosing.rows), **metadata) for name, table in sweeps.items()},
        "accuracy": accuracy.assign(able=diagnosis is None, diagnosis=diagnosis or "", **metadata),
        "prompts": _make_prompts_table(model, prompt_set, predictions["clean"].assign(part=parts)),
        "notes": pd.DataFrame({"note": prompt_set.notes}, dtype="str"),
    }


def _normalize_score_sign(scores: pd.DataFrame, is_noising: bool) -> pd.DataFrame:
    """Make a positive value mean that the node helps. Noising removes a node, so a helpful one scores below 0."""
    scores = scores.copy()
    is_negated = {"score": is_noising != bool((scores["gap"] < 0).any()), "effect": is_noising}
    for mean, low, high in _SIGNED_COLUMNS:
        if is_negated[mean]:
            scores[[mean, low, high]] = -scores[[mean, high, low]].to_numpy()
    return scores


def select_circuit(
    heads: pd.DataFrame, mlps: pd.DataFrame, paths: pd.DataFrame, max_heads: int
) -> pd.DataFrame:
    """Return the nodes with a large exact score whose interval excludes zero, by themselves or as senders.

    A path into a head is listed only for a node with no direct evidence, since a helpful head that feeds a harmful
    one does harm along that path. `heads_cut` counts the heads that qualified beyond `max_heads`.
    Raises InputError if no node qualifies.
    """
    sweeps = {"head patch": heads, "MLP patch": mlps, "path patch": paths}
    evidence = pd.concat(
        _normalize_score_sign(scores, kind == "path patch").assign(found_by=kind)
        for kind, scores in sweeps.items()
        if len(scores)
    )
    evidence = evidence[evidence["exact"]].sort_values("score", key=np.abs, ascending=False, kind="stable")
    is_large = evidence["score"].abs() >= _MIN_RELATIVE_SCORE * heads["score"].abs().max()
    selected = evidence[is_large & (evidence["low"] * evidence["high"] > 0)]
    is_direct = selected["receiver"].fillna("logits") == "logits"
    has_direct_evidence = selected["name"].isin(selected["name"][is_direct])
    selected = selected[is_direct | ~has_direct_evidence].drop_duplicates("name")
    if selected.empty:
        raise InputError(
            "no node's effect differs significantly from zero, so there is no circuit to evaluate; add prompts"
        )
    is_head = selected["found_by"] != "MLP patch"
    is_cut = is_head & (is_head.cumsum() > max_heads)
    circuit = selected[~is_cut].drop(columns="exact").astype({"head": "Int64"}).reset_index(drop=True)
    return circuit.assign(heads_cut=is_cut.sum())


@default_torch_state()
def evaluate_task_circuits(
    model: Model,
    prompt_set: PromptSet,
    metric: Metric,
    sweeps: Tables,
    *,
    named: Mapping[str, Sequence[str]],
    ablation: Replacement,
    max_heads: int,
    controls: int,
    seed: int,
) -> Tables:
    """Select a circuit from `sweeps`, and evaluate it on the held-out prompts beside the user's circuits.

    Each is compared with `controls` random circuits. Returns `circuit`, `evaluation`, `faithfulness` and
    `circuit_notes`. Raises InputError if no node qualifies, or a user's circuit has a node that the model lacks.
    """
    circuit = select_circuit(sweeps["heads"], sweeps["whole_mlp"], sweeps["paths"], max_heads)
    notes = []
    if cut_count := circuit["heads_cut"][0]:
        notes.append(f"The circuit was cut at `max_heads`, {max_heads}: {cut_count} more qualified.")
        log.warning("%s", notes[-1])
    found = sort_downstream_first([parse_node(name) for name in circuit["name"]])
    circuits: dict[str, Circuit] = {"found": found}
    # The first MLP often carries a word's whole meaning, so ablating it says nothing about the heads.
    if 0 < len(heads := [node for node in found if isinstance(node, Head)]) < len(found):
        circuits["found_heads"] = heads
    circuits |= {
        name: sort_downstream_first([parse_node(node) for node in nodes]) for name, nodes in named.items()
    }
    model.check_nodes(node for nodes in circuits.values() for node in nodes)
    control_of = {}
    for name, nodes in list(circuits.items()):
        for index, control in enumerate(sample_random_circuits(model, nodes, controls, seed).values()):
            circuits[f"random_{name}_{index}"], control_of[f"random_{name}_{index}"] = control, name

    held_out = select_part(prompt_set, sweeps["prompts"], "judging")
    log.info("evaluating a circuit of %d nodes on %d held-out prompts", len(found), len(held_out.rows))
    curves = evaluate_circuits(model, held_out, circuits, ablation, metric, stepwise={"found"})
    notes += curves.attrs["notes"][len(prompt_set.notes) :]
    metadata: dict[str, Any] = {
        "metric": metric.name,
        "ablation": ablation,
        "left_out": len(curves.attrs["left_out"]),
    }
    tables = {"evaluation": curves, "faithfulness": summarize_curves(curves).reset_index()}
    return {
        "circuit": circuit,
        **{
            name: table.assign(control_of=table["circuit"].map(control_of), **metadata)
            for name, table in tables.items()
        },
        "circuit_notes": pd.DataFrame({"note": notes}, dtype="str"),
    }
