"""Activation patching and path patching: each sweep's cells, and the one edit that a cell makes to the base run.

To follow a sweep, read `patch` below, then `Experiment` in experiment.py, then the patched pass in backends/fast.py.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool
from torch import Tensor

from deduction_lab.errors import InputError
from deduction_lab.patching.backends.interface import (
    Activation,
    ActivationEdit,
    Point,
    Trace,
    compute_metric_gradients,
)
from deduction_lab.patching.backends.torch_state import default_torch_state
from deduction_lab.patching.choices import Method, check_choice, to_list
from deduction_lab.patching.experiment import BatchRuns, Cell, Experiment, GradientSource, Sweep
from deduction_lab.patching.metrics import MetricChoice, resolve_metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import Head, Mlp, Receiver
from deduction_lab.patching.positions import Position, get_position_columns
from deduction_lab.patching.prompt_set import PromptSet, prepare_prompts
from deduction_lab.patching.screening import PathScreeningPolicy, PositionScreeningPolicy, ScreeningPolicy

SweepSite = Literal["head", "residual", "mlp", "whole_mlp", "query", "key", "value", "path"]
_SITE_POINTS: dict[SweepSite, Point] = {
    "head": "z",
    "path": "z",
    "residual": "resid",
    "mlp": "mlp",
    "whole_mlp": "mlp",
    "query": "q",
    "key": "k",
    "value": "v",
}


@default_torch_state()
def patch(
    model: Model,
    prompts: pd.DataFrame | PromptSet,
    site: SweepSite = "head",
    method: Method = "exact",
    receiver: str | None = None,
    *,
    metric: MetricChoice = "logit_diff",
    positions: Sequence[Position] | Position | None = None,
) -> pd.DataFrame:
    """Patch every activation of one kind in turn, from the clean run into the corrupt one.

    Args:
        model: The result of `load_model`.
        prompts: A table with `clean`, `corrupt` and the answers that `metric` needs.
        site: What one cell patches; docs/python.md describes each site. "path" patches corrupt into clean.
        method: "exact" computes every cell; "screened" estimates all, and computes the largest.
        receiver: Where paths end, if `site` is "path": "9.9", "a9.h9<q>" or "logits".
        metric: A metric's name, or a function of the logits.
        positions: The token positions to patch; by default all.

    Returns:
        A row for each cell: `layer`, `head` or `position`, `score` with `low` and `high`, `exact`, `effect` and the
        clean − corrupt `gap` with their intervals, and the node's `name` or the position's `token`.

    Raises:
        InputError: If an argument is invalid, the model does not support `site`, or the gap could be zero.
    """
    check_choice("site", site, SweepSite)
    check_choice("method", method, Method)
    if (site == "path") != (receiver is not None):
        raise InputError('site="path" and a receiver, such as "9.9", "a9.h9<q>" or "logits", go together')
    positions = None if positions is None else to_list(positions)
    prompt_set, metric = (
        prepare_prompts(model, prompts, get_position_columns(positions)),
        resolve_metric(metric),
    )
    prompt_set.require_columns(["corrupt"], "patching")
    prompt_set.require_metric_columns(metric)
    experiment = Experiment(model, prompt_set.rows, metric, noising=site == "path")
    return run_sweep(experiment, prompt_set, site, method, receiver, positions)


def run_sweep(
    experiment: Experiment,
    prompt_set: PromptSet,
    site: SweepSite,
    method: Method,
    receiver: str | None = None,
    positions: Sequence[Position] | None = None,
) -> pd.DataFrame:
    """Check the gap and return the table of `patch`. Sweeps that share `experiment` share its unpatched runs."""
    parsed_receiver = None if receiver is None else Receiver.parse(receiver)
    sweep = build_sweep(experiment, site, positions, parsed_receiver)
    prompt_set = prompt_set.check_gap(experiment.metric, *experiment.unpatched)
    table = add_cell_labels(experiment, experiment.compute_scores(sweep, method))
    if parsed_receiver:
        table = table.assign(receiver=str(parsed_receiver))
    return prompt_set.attach_notes(table, experiment.metric)


def build_sweep(
    experiment: Experiment,
    site: SweepSite,
    positions: Sequence[Position] | None = None,
    receiver: Receiver | None = None,
) -> Sweep:
    """Return the sweep of `site` at `positions`. Raises InputError if the model does not support it."""
    point = _SITE_POINTS[site]
    experiment.model.check_point(point)
    builder = _SweepBuilder(
        experiment, None if positions is None else experiment.layout.resolve_positions(positions)
    )
    if receiver:
        return builder.build_path_sweep(receiver)
    if site in ("residual", "mlp"):
        return builder.build_position_sweep(point)
    if site == "whole_mlp":
        return builder.build_mlp_sweep()
    return builder.build_head_sweep() if site == "head" else builder.build_head_input_sweep(point)


def add_cell_labels(experiment: Experiment, table: pd.DataFrame) -> pd.DataFrame:
    """Return the scores in `table` with each position's `token`, or each node's `name`."""
    if "position" in table:
        return table.assign(token=[experiment.layout.labels[position] for position in table["position"]])
    nodes = map(Head, table["layer"], table["head"]) if "head" in table else map(Mlp, table["layer"])
    return table.drop(columns="mlp", errors="ignore").assign(
        name=pd.array(list(map(str, nodes)), dtype="str")
    )


def _make_gradient_source(point: Point) -> GradientSource:
    return GradientSource(point, lambda runs: runs.base.compute_gradients(point, runs.measure))


def _read_source(runs: BatchRuns, point: Point, cells: Sequence[Cell]) -> dict[int, Activation]:
    return {layer: runs.source.get_activation(point, layer) for layer in {layer for layer, _ in cells}}


class _SweepBuilder:
    """Builds the sweeps of one experiment, at some `columns` of its layout or at all."""

    def __init__(self, experiment: Experiment, columns: list[int] | None) -> None:
        self._experiment, self._columns, self._model = experiment, columns, experiment.model
        self._full_mask = self._make_mask(np.ones((1, 1, 1, 1)))

    def _make_mask(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.bool, device=self._model.device)

    def _get_head_mask(self, layer: int, head: int) -> Bool[Tensor, "1 1 head 1"]:
        return self._model.make_head_mask([Head(layer, head)])

    def _make_position_mask(
        self, runs: BatchRuns, columns: list[int] | None
    ) -> tuple[Bool[Tensor, "#prompt #position 1"], int | None]:
        """Return the mask of the tokens in `columns`, and the first of them after the shared prefix, if any."""
        if columns is None:
            return self._full_mask[0], runs.prefix_length
        mask = self._experiment.layout.get_token_mask(runs.row_indices, columns)
        offsets = np.flatnonzero(mask[:, runs.prefix_length :].any(axis=0))
        return self._make_mask(mask[..., None]), runs.prefix_length + int(offsets[0]) if len(
            offsets
        ) else None

    def _make_head_edits(
        self, runs: BatchRuns, cells: Sequence[Cell], mixed: bool
    ) -> list[ActivationEdit | None]:
        position_mask, first = self._make_position_mask(runs, self._columns)
        if first is None:
            return [None] * len(cells)
        values, masks = _read_source(runs, "z", cells), [self._get_head_mask(*cell) for cell in cells]
        if self._columns is not None:
            masks = [position_mask[..., None] & mask for mask in masks]
        return [
            ActivationEdit("z", layer, values[layer], mask, first)
            for (layer, _), mask in zip(cells, masks, strict=True)
        ]

    def build_head_sweep(self) -> Sweep:
        """Each cell patches one head's output."""
        cells, make_edits = list[Cell](self._model.list_heads()), self._make_head_edits
        return Sweep("head", cells, make_edits, make_edits, _make_gradient_source("z"), ScreeningPolicy())

    def build_mlp_sweep(self) -> Sweep:
        """Each cell patches one MLP's output."""

        def make_edits(runs: BatchRuns, cells: Sequence[Cell], mixed: bool) -> list[ActivationEdit | None]:
            mask, first = self._make_position_mask(runs, self._columns)
            if first is None:
                return [None] * len(cells)
            return [
                ActivationEdit("mlp", layer, runs.source.get_activation("mlp", layer), mask, first)
                for layer, _ in cells
            ]

        cells = [(mlp.layer, 0) for mlp in self._model.list_mlps()]
        return Sweep("mlp", cells, make_edits, make_edits, _make_gradient_source("mlp"), ScreeningPolicy())

    def build_position_sweep(self, point: Point) -> Sweep:
        """Each cell patches one column of a layer's or an MLP's output."""
        model = self._model

        def make_edits(runs: BatchRuns, cells: Sequence[Cell], mixed: bool) -> list[ActivationEdit | None]:
            masks = {
                column: self._make_position_mask(runs, [column]) for column in {cell[1] for cell in cells}
            }
            values = _read_source(runs, point, cells)

            def make_edit(layer: int, column: int) -> ActivationEdit | None:
                mask, first = masks[column]
                # After the last layer, only the last position reaches the logits.
                if first is None or (layer == model.layers - 1 and not mask[:, -1].any()):
                    return None
                return ActivationEdit(point, layer, values[layer], mask, first)

            return [make_edit(*cell) for cell in cells]

        layers = [mlp.layer for mlp in model.list_mlps()] if point == "mlp" else range(model.layers)
        cells = list(product(layers, self._columns or range(len(self._experiment.layout.labels))))
        policy = PositionScreeningPolicy(self._experiment.count_differing_tokens())
        return Sweep("position", cells, make_edits, make_edits, _make_gradient_source(point), policy)

    def build_head_input_sweep(self, point: Point) -> Sweep:
        """Each cell patches one attention head's queries, keys or values.

        The heads of a layer are independent, so one pass that patches them all gives each one's new output.
        A head that shares its keys and values with others is thereby patched alone.
        """

        def make_edits(runs: BatchRuns, cells: Sequence[Cell], mixed: bool) -> list[ActivationEdit | None]:
            mask, first = self._make_position_mask(runs, self._columns)
            if first is None:
                return [None] * len(cells)
            outputs = {}
            for layer, values in _read_source(runs, point, cells).items():
                edit = ActivationEdit(point, layer, values, mask[..., None], first)
                [outputs[layer]] = runs.base.compute_patched_activations(
                    [[edit]], "z", layer, lambda z: z, mixed
                )
            return [
                ActivationEdit("z", layer, outputs[layer], self._get_head_mask(layer, head), first)
                for layer, head in cells
            ]

        cells = list[Cell](self._model.list_heads(mixers=False))
        return Sweep("head", cells, make_edits, make_edits, _make_gradient_source("z"), ScreeningPolicy())

    def build_path_sweep(self, receiver: Receiver) -> Sweep:
        """Each cell patches one earlier head's output for `receiver` alone: other heads frozen, MLPs recomputed."""
        model, head, full_mask = self._model, receiver.head, self._full_mask
        model.check_nodes([head] if head else [])
        if head and receiver.input:
            model.check_point(receiver.input)
            model.check_attention([head])
        end_layer = head.layer if head else model.layers
        senders = [sender for sender in model.list_heads() if sender.layer < end_layer]
        sender_layers = sorted({sender.layer for sender in senders})

        def select_receiver(activation: Activation) -> Activation:
            """Select the receiver's head or key/value head or, for the logits, the last position."""
            if head is None:
                return activation[:, -1:]
            return activation[:, :, [head.head * activation.shape[2] // len(model.list_heads(head.layer))]]

        def freeze_heads(runs: BatchRuns, first: int) -> list[ActivationEdit]:
            """Hold every earlier head at its base value, in a pass that changes nothing before position `first`."""
            # With every head frozen, only the last position reaches the logits.
            first = first if head else len(self._experiment.rows[runs.row_indices[0]].clean) - 1
            return [
                ActivationEdit("z", layer, runs.base.get_activation("z", layer), full_mask, first)
                for layer in sender_layers
            ]

        def make_receiver_edits(
            base: Trace, variants: list[list[ActivationEdit]], mixed: bool
        ) -> list[ActivationEdit]:
            """Return, for each variant, the edit that gives the receiver its output under that variant."""
            first = variants[0][0].first
            if head is None:
                states = base.compute_patched_activations(
                    variants, "resid", end_layer - 1, select_receiver, mixed
                )
                return [
                    ActivationEdit("resid", end_layer - 1, state, full_mask[0], first) for state in states
                ]
            if point := receiver.input:
                inputs = base.compute_patched_activations(variants, point, end_layer, select_receiver, mixed)
                variants = [[ActivationEdit(point, end_layer, values, full_mask, first)] for values in inputs]
            outputs = base.compute_patched_activations(variants, "z", end_layer, select_receiver, mixed)
            return [
                ActivationEdit("z", end_layer, output, self._get_head_mask(*head), first)
                for output in outputs
            ]

        def make_edits(
            runs: BatchRuns, cells: Sequence[Cell], mixed: bool
        ) -> Sequence[ActivationEdit | None]:
            sender_edits = [edit for edit in self._make_head_edits(runs, cells, mixed) if edit]
            if not sender_edits:
                return [None] * len(cells)
            frozen = freeze_heads(runs, sender_edits[0].first)
            variants = [
                [
                    replace(edit, first=frozen[0].first),
                    *(other for other in frozen if other.layer > edit.layer),
                ]
                for edit in sender_edits
            ]
            return make_receiver_edits(runs.base, variants, mixed)

        @torch.enable_grad()
        def compute_path_gradients(runs: BatchRuns) -> dict[int, Activation]:
            """These are along the direct paths alone, since no gradient flows through a frozen head."""
            frozen = freeze_heads(runs, self._make_position_mask(runs, self._columns)[1] or 0)
            frozen = [replace(edit, values=edit.values.detach().requires_grad_()) for edit in frozen]
            [values] = runs.base.run_patched(
                [make_receiver_edits(runs.base, [frozen], False)], runs.measure, False
            )
            gradients = compute_metric_gradients(values, [edit.values for edit in frozen])
            return dict(zip(sender_layers, gradients, strict=True))

        # Finding the edit at the receiver takes a forward pass, so an estimate starts from the sender's edit.
        gradients = GradientSource((receiver, *(self._columns or ())), compute_path_gradients)
        cells = list[Cell](senders)
        return Sweep("head", cells, make_edits, self._make_head_edits, gradients, PathScreeningPolicy())
