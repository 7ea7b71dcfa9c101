"""The public functions `edges` and `faithfulness`. docs/edges.md has the definitions."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching.backends.torch_state import default_torch_state
from deduction_lab.patching.choices import EdgeMethod, check_choice, to_list
from deduction_lab.patching.edges.evaluation import evaluate_circuits
from deduction_lab.patching.edges.ranking import MIB_FRACTIONS, Order, rank_edges
from deduction_lab.patching.edges.runs import decompose_model
from deduction_lab.patching.edges.scoring import (
    add_learned_rank,
    estimate_edge_effects,
    measure_exact_effects,
)
from deduction_lab.patching.metrics import KL, Metric, MetricChoice, resolve_metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.prompt_set import PromptSet, prepare_prompts


def _prepare_pairs(model: Model, prompts: pd.DataFrame | PromptSet, metric: Metric) -> PromptSet:
    prompt_set = prepare_prompts(model, prompts)
    prompt_set.require_columns(["corrupt"], "a graph of edges")
    prompt_set.require_metric_columns(metric)
    return prompt_set


def _check_integer(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")


@default_torch_state()
def edges(
    model: Model,
    prompts: pd.DataFrame | PromptSet,
    method: EdgeMethod = "ig",
    steps: int = 5,
    *,
    metric: MetricChoice = "logit_diff",
    exact: int = 0,
    seed: int = 0,
) -> pd.DataFrame:
    """Score every edge of the model.

    Args:
        model: from `load_model`.
        prompts: a table with `clean`, `corrupt` and the answers that `metric` needs.
        method: `gradient` takes the gradient on the clean run, and `ig` averages it over `steps` runs between corrupt
            and clean. `learned` starts from `ig`, and adds a `rank` that makes smaller circuits.
        steps: the number of runs under `ig` and `learned`.
        metric: a metric's name, or a function of the logits.
        exact: how many of the first edges are also patched one at a time, which adds `exact_effect`, `exact_low`,
            `exact_high` and `exact_score`.
        seed: selects the prompts and batches that `learned` trains on.

    Returns:
        One row for each edge, best first: `sender`, `receiver`, `effect` (positive helps), `score` and `metric`.

    Raises:
        InputError: if an argument is invalid, the model has no graph of edges, or the metric's gap could be zero.
    """
    check_choice("method", method, EdgeMethod)
    for name, value, minimum in (("steps", steps, 1), ("exact", exact, 0), ("seed", seed, 0)):
        _check_integer(name, value, minimum)
    resolved_metric = resolve_metric(metric)
    if method == "gradient" and resolved_metric is KL:
        raise InputError(
            'KL has no gradient at the clean run, so every effect would be zero; use method="ig"'
        )
    prompt_set = _prepare_pairs(model, prompts, resolved_metric)
    fractions = [1.0] if method == "gradient" else [step / steps for step in range(steps)]
    table = estimate_edge_effects(model, prompt_set, resolved_metric, fractions)
    metadata = table.attrs
    if method == "learned":
        table = add_learned_rank(model, prompt_set, resolved_metric, table, fractions, seed)
    if exact:
        table = table.join(measure_exact_effects(model, prompt_set.rows, resolved_metric, table[:exact]))
    table = table.assign(metric=resolved_metric.name)
    table.attrs = metadata
    return table


@default_torch_state()
def faithfulness(
    model: Model,
    prompts: pd.DataFrame | PromptSet,
    edges: pd.DataFrame,
    sizes: Sequence[int] | None = None,
    order: Order = "size",
    *,
    metric: MetricChoice | None = None,
) -> pd.DataFrame:
    """Measure how much of the clean − corrupt gap the circuits of the best `edges` restore.

    Args:
        model: from `load_model`.
        prompts: a table with `clean`, `corrupt` and the answers that `metric` needs.
        edges: a table from `edges`.
        sizes: the circuits' edge counts before pruning. By default they are MIB's, and `attrs` has `cmd` or `cpr`.
        order: `size` ranks edges by absolute score, and `sign` by signed score. The score is `effect`, or
            1 / `rank` with the sign of `effect` if the table has a `rank`.
        metric: by default, the one that scored the edges.

    Returns:
        One row for each size: `edges`, `faithfulness`, `low`, `high`, the edges `kept` by pruning, and the
        circuit's metric as `value`.

    Raises:
        InputError: if an argument is invalid, the model lacks one of the edges, or the metric's gap could be zero.
    """
    has_metric = isinstance(edges, pd.DataFrame) and "metric" in edges  # `rank_edges` validates the table.
    table_metric: Any = next(iter(edges["metric"]), "logit_diff") if has_metric else "logit_diff"
    if metric is None and table_metric == "custom":
        raise InputError("these edges were scored by your own function; pass it as `metric` here too")
    resolved_metric = resolve_metric(metric or table_metric)
    prompt_set, graph = _prepare_pairs(model, prompts, resolved_metric), decompose_model(model).graph
    senders, receivers = rank_edges(graph, edges, order)
    counts = [int(part * graph.edges.sum()) for part in MIB_FRACTIONS] if sizes is None else to_list(sizes)
    if not counts:
        raise InputError("`sizes` is empty; leave it out for MIB's ten sizes")
    for count in counts:
        _check_integer("a size", count, 0)
        if count > len(edges):
            raise InputError(f"a circuit of {count:,} edges is more than the table's {len(edges):,}")
    circuits = [graph.make_pruned_circuit(senders[:count], receivers[:count]) for count in counts]
    curve = evaluate_circuits(model, prompt_set, resolved_metric, circuits)
    curve.insert(0, "edges", counts)
    curve = prompt_set.attach_notes(curve, resolved_metric)
    if sizes is None:
        values = curve["faithfulness"].to_numpy()
        name, heights = ("cmd", np.abs(1 - values)) if order == "size" else ("cpr", values)
        curve.attrs[name] = float(np.trapezoid(heights, MIB_FRACTIONS))
    return curve
