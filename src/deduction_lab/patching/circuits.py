"""Necessity, sufficiency and faithfulness of circuits, and random circuits as their controls."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.intervals import estimate_fraction, make_interval_columns
from deduction_lab.patching import readouts
from deduction_lab.patching.ablation import NodeSet, ablate_nodes
from deduction_lab.patching.backends.torch_state import default_torch_state
from deduction_lab.patching.choices import Replacement, check_choice, to_list
from deduction_lab.patching.metrics import LOGIT_DIFF, Metric, MetricChoice, resolve_metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import MIXER, Head, Mlp, Node, get_execution_order, parse_node
from deduction_lab.patching.prompt_set import PromptSet, prepare_prompts
from deduction_lab.patching.rows import Row, format_row_numbers, get_row_groups

# Nodes in the order in which they are ablated. They are restored in reverse.
Circuit = Sequence[Node]
NO_STRIDES: Mapping[str, int] = {}  # No circuit has a stride, so each is one point.
_MIN_PROMPTS_FOR_MEAN = 4
# Ablating every node must remove this fraction of the clean − corrupt gap, or faithfulness is undefined.
_MIN_GAP_FRACTION_LOST = 0.1


def list_ablatable_nodes(model: Model, circuit: Circuit) -> NodeSet:
    """Return the nodes that the empty model lacks: every head, and every MLP if `circuit` contains one."""
    has_mlps = any(isinstance(node, Mlp) for node in circuit)
    return frozenset([*model.list_heads(), *(model.list_mlps() if has_mlps else [])])


def extract_heads(table: pd.DataFrame) -> list[Head]:
    """Return the heads in the columns `layer` and `head` of `table`."""
    return [Head(int(layer), int(head)) for layer, head in zip(table["layer"], table["head"], strict=True)]


def sort_downstream_first(nodes: Collection[Node]) -> list[Node]:
    """Return the distinct `nodes`, from the last layer to the first."""
    return sorted(set(nodes), key=get_execution_order, reverse=True)


def sample_random_circuits(model: Model, reference: Circuit, count: int, seed: int) -> dict[str, Circuit]:
    """Return `count` circuits by name, with as many heads and token mixers as `reference`, drawn uniformly.

    They keep its MLPs, without which any heads would fail. If it has only MLPs, those are drawn instead.
    """
    rng, mlps = np.random.default_rng([seed, len(reference)]), model.list_mlps()
    attention_heads = model.list_heads(mixers=False)
    mixers = [head for head in model.list_heads() if head.head == MIXER]
    has_heads = any(isinstance(node, Head) for node in reference)
    pools: list[Circuit] = [attention_heads, mixers] if has_heads else [mlps]
    kept = [node for node in reference if has_heads and isinstance(node, Mlp)]

    def draw_circuit() -> Circuit:
        nodes: list[Node] = [*kept]
        for pool in pools:
            if size := sum(node in pool for node in reference):
                nodes += [pool[index] for index in rng.choice(len(pool), size, replace=False).tolist()]
        return sort_downstream_first(nodes)

    return {f"random_{len(reference)}_{index}": draw_circuit() for index in range(count)}


def _list_curve_points(order: Circuit, stride: int | None) -> list[tuple[int, Circuit]]:
    """Return the number of nodes taken at each point of a curve, and the nodes that label that point."""
    if stride is None:
        return [(len(order), order[-1:])]
    ends = [*range(0, len(order), stride), len(order)]
    return [(0, []), *((end, order[start:end]) for start, end in pairwise(ends))]


def compute_ablation_curves(
    model: Model,
    rows: Sequence[Row],
    circuits: Mapping[str, Circuit],
    replacement: Replacement,
    strides: Mapping[str, int] = NO_STRIDES,
    metric: Metric = LOGIT_DIFF,
    gap: float = 0,
) -> pd.DataFrame:
    """Return the metric with each circuit ablated, and with it alone; `strides[name]` nodes at a time, if given.

    `baseline` is the whole model's metric, `change` the paired difference from it, and `no_heads` the empty model's.
    `faithfulness` runs from 0 there to 1 at the baseline. It is NaN where the empty model differs from the whole
    one insignificantly, or by a small fraction of the clean − corrupt `gap`.
    """
    model.check_nodes(node for circuit in circuits.values() for node in circuit)
    points, ablated_sets, full_sets = [], list[NodeSet](), list[NodeSet]()
    for name, circuit in circuits.items():
        full_set = list_ablatable_nodes(model, circuit)
        for test, order in (("necessity", circuit), ("sufficiency", circuit[::-1])):
            for step, nodes in _list_curve_points(order, strides.get(name)):
                label, taken = " ".join(map(str, nodes)), frozenset(order[:step])
                points.append(
                    {"circuit": name, "size": len(order), "test": test, "step": step, "name": label}
                )
                ablated_sets.append(taken if test == "necessity" else full_set - taken)
                full_sets.append(full_set)
    distinct_sets = list(dict.fromkeys([frozenset(), *full_sets, *ablated_sets]))
    results = dict(
        zip(distinct_sets, ablate_nodes(model, rows, distinct_sets, metric, replacement), strict=True)
    )
    whole = results[frozenset()]
    values, empty = (np.stack([results[nodes] for nodes in sets]) for sets in (ablated_sets, full_sets))
    faithfulness, groups = np.empty((3, len(points))), get_row_groups(rows)
    min_loss = max(metric.min_gap, _MIN_GAP_FRACTION_LOST * abs(gap))
    for full_set in set(full_sets):
        mask, origin = [other == full_set for other in full_sets], results[full_set]
        faithfulness[:, mask] = estimate_fraction(values[mask] - origin, whole - origin, min_loss, groups)
    return pd.DataFrame(points).assign(
        **make_interval_columns(metric.name, values, groups),
        **make_interval_columns("change", values - whole, groups),
        **make_interval_columns("baseline", whole, groups),
        **make_interval_columns("no_heads", empty, groups),
        **dict(zip(("faithfulness", "faithfulness_low", "faithfulness_high"), faithfulness, strict=True)),
        prompts=len(rows),
    )


def _drop_rare_lengths(prompt_set: PromptSet) -> PromptSet:
    """Leave out the rows whose length has too few distinct prompts for mean ablation."""
    counts = Counter(map(len, {tuple(row.clean) for row in prompt_set.rows}))
    rare = [row.number for row in prompt_set.rows if counts[len(row.clean)] < _MIN_PROMPTS_FOR_MEAN]
    rule = f"a mean is taken over at least {_MIN_PROMPTS_FOR_MEAN} different prompts of one length"
    if len(rare) == len(prompt_set.rows):
        raise InputError(f"{rule}, and no length has so many; add prompts, or ablate from the `corrupt` run")
    if not rare:
        return prompt_set
    note = f"Left out {len(rare)} of {len(prompt_set.rows)} prompts, since {rule}: rows {format_row_numbers(rare)}."
    rows = [row for row in prompt_set.rows if counts[len(row.clean)] >= _MIN_PROMPTS_FOR_MEAN]
    return replace(prompt_set, rows=rows, left_out=sorted(prompt_set.left_out + rare)).add_warning(note)


def evaluate_circuits(
    model: Model,
    prompt_set: PromptSet,
    circuits: Mapping[str, Circuit],
    replacement: Replacement,
    metric: Metric,
    stepwise: Collection[str] = (),
) -> pd.DataFrame:
    """Validate a user's prompts and return the ablation curves, node by node for the circuits in `stepwise`."""
    check_choice("ablation", replacement, Replacement)
    prompt_set.require_columns(
        ["corrupt"] if replacement == "corrupt" else [], "ablation from the corrupt run"
    )
    prompt_set.require_metric_columns(metric)
    prompt_set = _drop_rare_lengths(prompt_set) if replacement == "mean" else prompt_set
    rows, gap = prompt_set.rows, 0.0
    if prompt_set.has_column("corrupt"):
        clean, corrupt = (
            readouts.predict_answers(model, rows, metric, is_corrupt) for is_corrupt in (False, True)
        )
        gap = clean[metric.name].mean() - corrupt[metric.name].mean()
    curves = compute_ablation_curves(
        model, rows, circuits, replacement, dict.fromkeys(stepwise, 1), metric, gap
    )
    if curves["faithfulness"].isna().any():
        point = curves[curves["faithfulness"].isna()].iloc[0]
        prompt_set = prompt_set.add_warning(
            f"No verdict: ablating everything ({replacement}) takes the {metric.name} from {point['baseline']:.3g} "
            f"to {point['no_heads']:.3g}, a change too small or too uncertain to tell one circuit from another."
        )
    return prompt_set.attach_notes(curves, metric)


def summarize_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each circuit of `curves`, a result of `evaluate_circuits`."""
    ends, metric = curves.query("step == size").set_index("circuit"), curves.attrs["metric"]
    without, alone = (ends[ends["test"] == test] for test in ("necessity", "sufficiency"))
    columns = {
        "whole": alone["baseline"],
        "empty": alone["no_heads"],
        "alone": alone[metric],
        "without": without[metric],
        "faithfulness": alone["faithfulness"],
        "low": alone["faithfulness_low"],
        "high": alone["faithfulness_high"],
        "prompts": alone["prompts"],
    }
    table = pd.DataFrame(columns)
    table.attrs = curves.attrs
    return table


@default_torch_state()
def evaluate(
    model: Model,
    prompts: pd.DataFrame | PromptSet,
    circuit: Sequence[str],
    ablation: Replacement = "corrupt",
    *,
    metric: MetricChoice = "logit_diff",
) -> pd.DataFrame:
    """Measure a circuit's necessity and sufficiency on the clean prompts.

    Args:
        model: The result of `load_model`.
        prompts: A table with `clean`, the answers that `metric` needs, and `corrupt` if `ablation` uses it.
        circuit: Names of heads and MLPs, such as ["9.9", "a9.h6", "m9"].
        ablation: What replaces an ablated node's output: "corrupt", "mean" or "zero".
        metric: A metric's name, or a function of the logits.

    Returns:
        One row: the metric of the `whole` model, of the `empty` one (every head ablated, and every MLP if the
        circuit names one), of the circuit `alone`, and of the model `without` it; then `faithfulness`, which is
        (alone − empty) / (whole − empty), with `low` and `high`. Those three are NaN if whole − empty is too small.

    Raises:
        InputError: If the model lacks a node of `circuit`, or `prompts`, `ablation` or `metric` is invalid.
    """
    circuits = {"circuit": sort_downstream_first([parse_node(name) for name in to_list(circuit)])}
    curves = evaluate_circuits(
        model, prepare_prompts(model, prompts), circuits, ablation, resolve_metric(metric)
    )
    return summarize_curves(curves).reset_index(drop=True)
