"""The graph of EAP-IG (Hanna et al., 2024) and MIB (Mueller et al., 2025). No torch.

A set of edges is a boolean (sender, receiver) matrix. Both axes are in the order of computation:

    senders     input │ a0.h0 … m0 │ a1.h0 … m1 │ …
    receivers         │ a0.h0<q> … a0.h0<k> … a0.h0<v> … m0 │ … │ logits

A recurrent or convolutional mixer is one node with one receiver, such as `a3`. It follows any heads of its layer.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from deduction_lab.errors import InputError
from deduction_lab.patching.nodes import MIXER, Head, Mlp

EdgeMask = Bool[np.ndarray, "sender receiver"]
Indices = Int[np.ndarray, " index"]


class LayerNodes(NamedTuple):
    """The nodes of one layer, and what they read."""

    head_count: int
    # Whether the MLP reads the layer's input, without the outputs of the layer's heads and mixer.
    is_parallel: bool
    has_mixer: bool = False
    has_mlp: bool = True
    # The earlier layer that computes this layer's keys and values, if any.
    kv_layer: int | None = None


class Span(NamedTuple):
    """Some consecutive nodes' rows and columns in `EdgeMask`."""

    senders: slice
    receivers: slice


class LayerSpans(NamedTuple):
    """The span of a part that the layer lacks is empty."""

    heads: Span
    mixer: Span
    mlp: Span


@dataclass(frozen=True)
class Graph:
    """The senders, receivers and edges of a model.

    Every layer has `heads` heads and one MLP, unless `irregular_layers` describes each layer.
    """

    layers: int
    heads: int
    parallel: bool
    irregular_layers: tuple[LayerNodes, ...] = ()

    @classmethod
    def from_layers(cls, layer_nodes: tuple[LayerNodes, ...]) -> "Graph":
        """Return the graph of a model with these layers."""
        head_count = max(nodes.head_count for nodes in layer_nodes)
        regular = cls(len(layer_nodes), head_count, layer_nodes[0].is_parallel)
        if regular.layer_nodes == layer_nodes:
            return regular
        return cls(regular.layers, head_count, regular.parallel, layer_nodes)

    @classmethod
    def from_summary(cls, row: "Mapping[Any, Any] | pd.Series") -> "Graph":
        """Return the graph that `to_summary` stored in `row` of a table."""
        stored = json.loads(row.get("irregular_layers", "[]"))
        irregular_layers = tuple(LayerNodes(**nodes) for nodes in stored)
        return cls(int(row["layers"]), int(row["heads"]), bool(row.get("parallel", False)), irregular_layers)

    def to_summary(self) -> dict[str, Any]:
        """Return the table columns from which `from_summary` rebuilds this graph."""
        columns: dict[str, Any] = {"layers": self.layers, "heads": self.heads, "parallel": self.parallel}
        if self.irregular_layers:
            columns["irregular_layers"] = json.dumps([nodes._asdict() for nodes in self.irregular_layers])
        return columns

    @cached_property
    def layer_nodes(self) -> tuple[LayerNodes, ...]:
        return self.irregular_layers or (LayerNodes(self.heads, self.parallel),) * self.layers

    @cached_property
    def layer_spans(self) -> list[LayerSpans]:
        layers, sender, receiver = [], 1, 0
        for nodes in self.layer_nodes:
            spans = []
            for node_count, input_count in ((nodes.head_count, 3), (nodes.has_mixer, 1), (nodes.has_mlp, 1)):
                receiver_count = node_count * input_count
                spans.append(
                    Span(slice(sender, sender + node_count), slice(receiver, receiver + receiver_count))
                )
                sender, receiver = sender + node_count, receiver + receiver_count
            layers.append(LayerSpans(*spans))
        return layers

    def _list_node_names(self, head_suffixes: list[str]) -> list[str]:
        names = []
        for layer, nodes in enumerate(self.layer_nodes):
            heads = [Head(layer, head) for head in range(nodes.head_count)]
            names += [f"{head}{suffix}" for suffix in head_suffixes for head in heads]
            names += [str(Head(layer, MIXER))] * nodes.has_mixer + [str(Mlp(layer))] * nodes.has_mlp
        return names

    @cached_property
    def senders(self) -> pd.Index:
        return pd.Index(["input", *self._list_node_names([""])])

    @cached_property
    def receivers(self) -> pd.Index:
        return pd.Index([*self._list_node_names(["<q>", "<k>", "<v>"]), "logits"])

    @cached_property
    def receiver_nodes(self) -> Indices:
        """For each receiver, the sender index of the node whose input it is; −1 for the logits."""
        return self.senders.get_indexer(self.receivers.str.partition("<").get_level_values(0))

    @cached_property
    def sender_layers(self) -> Indices:
        """For each sender, the layer that adds its output to the residual stream; 0 for the input."""
        starts = [spans.heads.senders.start for spans in self.layer_spans]
        return np.searchsorted(starts[1:], np.arange(len(self.senders)), side="right")

    @cached_property
    def receiver_layers(self) -> Indices:
        """For each receiver, the layer at which it reads the residual stream; `layers` for the logits."""
        layers = np.append(self.sender_layers[self.receiver_nodes[:-1]], self.layers)
        for nodes, spans in zip(self.layer_nodes, self.layer_spans, strict=True):
            if nodes.kv_layer is not None:
                receivers = spans.heads.receivers
                layers[receivers.start + nodes.head_count : receivers.stop] = nodes.kv_layer
        return layers

    @cached_property
    def edges(self) -> EdgeMask:
        mask = self.sender_layers[:, None] < self.receiver_layers
        mask[0] = True
        for nodes, spans in zip(self.layer_nodes, self.layer_spans, strict=True):
            if not nodes.is_parallel:
                mask[: spans.mlp.senders.start, spans.mlp.receivers] = True
        return mask

    def get_edge_indices(self, table: pd.DataFrame) -> tuple[Indices, Indices]:
        """Return the indices of `table`'s `sender` and `receiver` columns.

        Raises:
            InputError: if a row is not an edge of this graph.
        """
        senders = self.senders.get_indexer(pd.Index(table["sender"]))
        receivers = self.receivers.get_indexer(pd.Index(table["receiver"]))
        for row in np.flatnonzero((senders < 0) | (receivers < 0) | ~self.edges[senders, receivers]):
            raise InputError(
                f"this model has no edge {table['sender'].iloc[row]} → {table['receiver'].iloc[row]}"
            )
        return senders, receivers

    def make_pruned_circuit(self, senders: Indices, receivers: Indices) -> EdgeMask:
        """Return the mask of these edges, less those of nodes that have no incoming or no outgoing edge."""
        while True:
            nodes = self.receiver_nodes[receivers]
            is_kept = ((senders == 0) | np.isin(senders, nodes)) & ((nodes < 0) | np.isin(nodes, senders))
            if is_kept.all():
                break
            senders, receivers = senders[is_kept], receivers[is_kept]
        mask = np.zeros_like(self.edges)
        mask[senders, receivers] = True
        return mask

    def get_induced_edges(self, circuit: EdgeMask) -> EdgeMask:
        """Return every edge of the graph that joins two nodes of the pruned `circuit`."""
        is_member = np.asarray(circuit.any(axis=1))
        return self.edges & is_member[:, None] & (is_member[self.receiver_nodes] | (self.receiver_nodes < 0))
