"""A task's smallest faithful circuit of edges: selected on some prompts, and evaluated on the others."""

import logging
from functools import partial

import numpy as np
import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching.choices import EdgeMethod
from deduction_lab.patching.edges.calls import edges, faithfulness
from deduction_lab.patching.edges.evaluation import compute_circuit_values, evaluate_circuits
from deduction_lab.patching.edges.random_circuits import sample_random_circuit
from deduction_lab.patching.edges.ranking import MIB_FRACTIONS, Order, rank_edges
from deduction_lab.patching.edges.runs import decompose_model
from deduction_lab.patching.edges.scoring import measure_exact_effects
from deduction_lab.patching.edges.size_search import search_circuit_size, summarize_search
from deduction_lab.patching.metrics import KL, Metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.prompt_set import PromptSet
from deduction_lab.tables import Tables

log = logging.getLogger(__name__)
_EXACT_EDGE_COUNT = 20


def add_exact_effects(model: Model, prompts: PromptSet, metric: Metric, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the exact effects of its first edges, and of the first that are `in_circuit`."""
    index = table.index[:_EXACT_EDGE_COUNT].union(table.index[table["in_circuit"]][:_EXACT_EDGE_COUNT])
    return table.join(measure_exact_effects(model, prompts.rows, metric, table.loc[index]))


def find_edge_circuit(
    model: Model,
    choosing: PromptSet,
    judging: PromptSet,
    metric: Metric,
    method: EdgeMethod,
    controls: int,
    seed: int,
) -> Tables:
    """Select a circuit on the prompts `choosing`, and evaluate it and `controls` random ones on `judging`.

    Returns:
        The tables `edges`, `edge_search`, `edge_curve` and `edge_circuit`, as docs/edges.md describes them.

    Raises:
        InputError: if the model has no graph of edges, or the metric's gap could be zero.
    """
    graph = decompose_model(model).graph
    log.info("scoring %s edges by `%s` on %d prompts", f"{graph.edges.sum():,}", method, len(choosing.rows))
    table = edges(model, choosing, method, metric=metric, seed=seed)
    trials = search_circuit_size(partial(faithfulness, model, choosing, table, metric=metric), len(table))
    search = summarize_search(trials)
    circuit = graph.make_pruned_circuit(
        *(indices[: search["edges"]] for indices in rank_edges(graph, table, "size"))
    )
    table = add_exact_effects(
        model, choosing, metric, table.assign(in_circuit=circuit[graph.get_edge_indices(table)])
    )

    log.info("evaluating a circuit of %d edges on %d other prompts", circuit.sum(), len(judging.rows))
    orders: tuple[Order, ...] = ("size", "sign")
    curves = {order: faithfulness(model, judging, table, order=order, metric=metric) for order in orders}
    rng = np.random.default_rng(seed)
    circuits = [circuit, *(sample_random_circuit(graph, circuit, rng) for _ in range(controls))]
    summary = evaluate_circuits(model, judging, metric, circuits).assign(
        kl=-compute_circuit_values(model, judging.rows, KL, circuits)[2:].mean(axis=1)
    )
    summary.insert(0, "circuit", ["found", *(f"random_{index}" for index in range(controls))])
    return {
        "edges": table,
        "edge_search": trials,
        "edge_curve": pd.concat(
            curve.assign(order=order, share=MIB_FRACTIONS) for order, curve in curves.items()
        ),
        "edge_circuit": summary.assign(
            **search,
            cpr=curves["sign"].attrs["cpr"],
            cmd=curves["size"].attrs["cmd"],
            method=method,
            metric=metric.name,
            chosen_on=len(choosing.rows),
            prompts=len(judging.rows),
            width=model.width,
            **graph.to_summary(),
        ),
    }


def make_refusal_tables(error: InputError) -> Tables:
    """Return the same tables for a task that has no circuit of edges because of `error`. Its other results stand."""
    log.warning("no circuit of edges: %s", error)
    empty = dict.fromkeys(("edges", "edge_search", "edge_curve"), pd.DataFrame(columns=["edges"]))
    return empty | {"edge_circuit": pd.DataFrame({"refusal": [str(error)]})}
