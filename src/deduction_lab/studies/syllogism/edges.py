"""The smallest circuit of edges that carries the difference between valid and broken syllogisms."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.intervals import make_interval_columns
from deduction_lab.patching.choices import EdgeMethod
from deduction_lab.patching.edges.calls import edges, faithfulness
from deduction_lab.patching.edges.evaluation import compute_circuit_values
from deduction_lab.patching.edges.graph import EdgeMask, Graph
from deduction_lab.patching.edges.random_circuits import sample_random_circuit
from deduction_lab.patching.edges.ranking import Order, rank_edges
from deduction_lab.patching.edges.runs import decompose_model
from deduction_lab.patching.edges.size_search import search_circuit_size, summarize_search
from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.model import Model
from deduction_lab.patching.prompt_set import PromptSet
from deduction_lab.patching.rows import get_row_groups, tokenize_all_rows
from deduction_lab.studies.syllogism import corruptions
from deduction_lab.studies.syllogism.controls import make_fraction_columns
from deduction_lab.studies.syllogism.evaluation import Circuits
from deduction_lab.studies.syllogism.schemes import INVALID_SCHEMES, make_template
from deduction_lab.tables import Tables

log = logging.getLogger(__name__)
_TABLE_NAMES = ("edge_circuit", "edges", "edge_curve", "edge_nodes", "edge_transfer")
_CURVE_SIZES = [32 * 2**step for step in range(11)]
_STORED_EDGE_COUNT, _ABLATED_HEAD_COUNT = 5000, 12
_TRAINING_BATCH_SIZE = 12  # Prompts in each step of `learned`, whose cost is proportional to it.
# A table of edges, and the order in which they enter a circuit.
_Ranking = tuple[pd.DataFrame, Order]


def _make_prompt_set(model: Model, prompts: pd.DataFrame) -> PromptSet:
    return PromptSet(prompts, tokenize_all_rows(model.tokenizer, prompts), [], [])


def _evaluate_circuits(model: Model, prompts: PromptSet, circuits: Mapping[str, EdgeMask]) -> pd.DataFrame:
    """`correlation` is between the circuit's and the model's valid − broken gaps, over the prompts."""
    valid, broken, *values = compute_circuit_values(model, prompts.rows, LOGIT_DIFF, list(circuits.values()))
    gaps, restored = valid - broken, np.array(values) - broken
    fractions = make_fraction_columns("faithfulness", restored, gaps, prompts.rows)
    return pd.DataFrame(
        {
            "circuit": list(circuits),
            "kept": [int(circuit.sum()) for circuit in circuits.values()],
            **dict(zip(("faithfulness", "low", "high"), fractions.values(), strict=True)),
            "correlation": [np.corrcoef(row, gaps)[0, 1] if row.std() > 1e-6 else np.nan for row in restored],
            **make_interval_columns("gap", gaps, get_row_groups(prompts.rows)),
            "prompts": len(prompts.rows),
        }
    )


def _remove_nodes(graph: Graph, circuit: EdgeMask, nodes: Sequence[str]) -> EdgeMask:
    return graph.make_pruned_circuit(*(circuit & ~graph.senders.isin(nodes)[:, None]).nonzero())


def _compute_rankings(model: Model, prompts: PromptSet, method: EdgeMethod, seed: int) -> dict[str, _Ranking]:
    if method != "learned":
        return {"most helpful first": (edges(model, prompts, method), "sign")}
    budget = model.budget._replace(batch=_TRAINING_BATCH_SIZE * len(prompts.rows[0].clean))
    table = edges(replace(model, budget=budget), prompts, method, seed=seed)
    return {"most helpful first": (table.drop(columns="rank"), "sign"), "learned": (table, "size")}


def _summarize_nodes(table: pd.DataFrame) -> pd.DataFrame:
    """Return the circuit's senders, sorted by the summed scores of their edges in it."""
    nodes = table[table["in_circuit"]].groupby("sender").agg(edges=("score", "size"), score=("score", "sum"))
    nodes = nodes.rename_axis("node").reset_index().sort_values("score", ascending=False, ignore_index=True)
    return nodes.assign(kind=nodes["node"].str[0].map({"a": "head", "m": "MLP", "i": "input"}))


def _compute_curves(
    model: Model, prompts: PromptSet, rankings: Mapping[str, _Ranking], sizes: Mapping[str, int]
) -> pd.DataFrame:
    curves = []
    for name, (table, order) in {
        **rankings,
        "largest first": (rankings["most helpful first"][0], "size"),
    }.items():
        # Beyond a few thousand edges the helpful ones only overshoot further, and no others were learned.
        limit = len(table) if name == "largest first" else min(len(table), max(2048, 2 * sizes[name]))
        curve = faithfulness(model, prompts, table, [n for n in _CURVE_SIZES if n <= limit] or [limit], order)
        curves.append(curve.assign(order=name))
    return pd.concat(curves)


def _find_circuit(
    model: Model,
    selection_set: PromptSet,
    evaluation_set: PromptSet,
    heads: Circuits,
    method: EdgeMethod,
    controls: int,
    seed: int,
) -> tuple[EdgeMask, Tables]:
    graph, rankings = decompose_model(model).graph, _compute_rankings(model, selection_set, method, seed)
    log.info("choosing a size on %d prompts", len(selection_set.rows))
    searches = {
        name: summarize_search(
            search_circuit_size(partial(faithfulness, model, selection_set, table, order=order), len(table))
        )
        for name, (table, order) in rankings.items()
    }
    sizes = {name: search["edges"] for name, search in searches.items()}
    circuits = {
        name: graph.make_pruned_circuit(*(indices[: sizes[name]] for indices in rank_edges(graph, *ranking)))
        for name, ranking in rankings.items()
    }
    best = min(circuits, key=lambda name: (not searches[name]["stable"], circuits[name].sum()))
    found, (table, order) = circuits.pop(best), rankings[best]
    table = table if order == "size" else table.sort_values("effect", ascending=False, kind="stable")
    table = table.assign(in_circuit=found[graph.get_edge_indices(table)])
    nodes = _summarize_nodes(table)
    found_heads, found_mlps = (nodes["node"][nodes["kind"] == kind] for kind in ("head", "MLP"))

    circuits = {
        "found": found,
        **circuits,
        "without later MLPs": _remove_nodes(graph, found, [*found_mlps[found_mlps != "m0"]]),
    }
    for name, members in heads.items():
        is_member = found_heads.isin(list(map(str, members)))
        circuits[f"only heads of {name}"] = _remove_nodes(graph, found, [*found_heads[~is_member]])
        circuits[f"without heads of {name}"] = _remove_nodes(graph, found, [*found_heads[is_member]])
    rng = np.random.default_rng(seed)
    circuits |= {f"random_{index}": sample_random_circuit(graph, found, rng) for index in range(controls)}
    ablations = {head: _remove_nodes(graph, found, [head]) for head in found_heads[:_ABLATED_HEAD_COUNT]}

    log.info("evaluating a circuit of %d edges on %d other prompts", found.sum(), len(evaluation_set.rows))
    results = _evaluate_circuits(model, evaluation_set, circuits | ablations)
    ablated = results[len(circuits) :][["circuit", "faithfulness", "low", "high"]]
    ablated.columns = pd.Index(["node", "without", "without_low", "without_high"])
    summary = results[: len(circuits)].assign(
        ranking=best,
        chosen_on=len(selection_set.rows),
        all_edges=len(table),
        **graph.to_summary(),
        method=method,
    )
    return found, {
        "edge_circuit": summary.assign(**searches[best]),
        "edges": table[: max(_STORED_EDGE_COUNT, sizes[best])],
        "edge_curve": _compute_curves(model, evaluation_set, rankings, sizes),
        "edge_nodes": nodes.merge(ablated, how="left"),
    }


def find_edge_circuit(
    model: Model,
    selection_set: pd.DataFrame,
    evaluation_set: pd.DataFrame,
    words: Sequence[pd.DataFrame],
    schemes: Sequence[str],
    heads: Circuits,
    method: EdgeMethod,
    controls: int,
    seed: int,
) -> Tables:
    """Select a circuit on AAA-1 with the terms `selection_set`, and evaluate it with other terms and on other forms.

    Args:
        model: the language model.
        selection_set: the terms that rank the edges and select the circuit's size.
        evaluation_set: the terms of the evaluation on AAA-1, on `schemes` and on the invalid forms.
        words: more sets of terms, evaluated on AAA-1.
        schemes: the codes of valid schemes.
        heads: named sets of heads, each of which is kept alone in the circuit, and removed from it.
        method: how edges are ranked.
        controls: the number of random circuits.
        seed: for `learned`, and for the random circuits.

    Returns:
        The tables `edge_circuit`, `edges`, `edge_curve`, `edge_nodes` and `edge_transfer`. If there is no circuit,
        each holds only the reason, as `refusal`.
    """
    prompt_sets = (
        _make_prompt_set(model, corruptions.make_prompts(terms)) for terms in (selection_set, evaluation_set)
    )
    try:
        found, tables = _find_circuit(
            model, next(prompt_sets), next(prompt_sets), heads, method, controls, seed
        )
    except InputError as error:
        log.warning("no circuit of edges: %s", error)
        return dict.fromkeys(_TABLE_NAMES, pd.DataFrame({"refusal": [str(error)]}))
    conditions = {
        (kind, code): corruptions.make_prompts(evaluation_set, templates=[make_template(code)])
        for kind, codes in (("valid scheme", schemes), ("invalid form", INVALID_SCHEMES))
        for code in codes
    } | {("words", terms["set"].iloc[0]): corruptions.make_prompts(terms) for terms in words}
    log.info("testing it on %d other kinds of prompt", len(conditions))
    transfer = pd.concat(
        _evaluate_circuits(model, _make_prompt_set(model, prompts), {"found": found}).assign(
            kind=kind, condition=condition
        )
        for (kind, condition), prompts in conditions.items()
    )
    return tables | {"edge_transfer": transfer}
