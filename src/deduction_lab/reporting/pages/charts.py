"""Converts result tables into the JSON from which a page's scripts draw its charts."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from deduction_lab.patching.edges.graph import Graph
from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.pages.formatting import format_node, get_node_kind
from deduction_lab.reporting.pages.scores import normalize_edge_score_sign

Chart = dict[str, Any]
MAX_LISTED_EDGES = 5000


def _select_records(table: pd.DataFrame, *columns: str) -> list[dict[str, Any]]:
    """Return the rows of `table` with those of `columns` that it has, and None for NaN."""
    return json.loads(table.filter(columns).to_json(orient="records", double_precision=5))


def _build_map(axis_title: str, column_labels: list[str], cells: pd.DataFrame) -> Chart:
    return {
        "axisTitle": axis_title,
        "columnLabels": column_labels,
        "hasUnclearGap": bool((cells["gap_low"] <= 0).any()),
        "cells": _select_records(
            cells, "layer", "column", "span", "label", "name", "score", "low", "high", "exact"
        ),
    }


def build_head_map(heads: pd.DataFrame, mlps: pd.DataFrame | None = None) -> Chart:
    """Return a map of the sweep `heads` by layer and head, with the sweep `mlps` as a last column.

    The token mixer of a layer without attention is one cell that spans all the head columns.
    """
    head_count = max([0, *heads["head"]]) + 1
    column_labels = [str(head) for head in range(head_count)]
    is_head = heads["name"].map(get_node_kind) == "head"
    cells = heads.assign(column=heads["head"].where(is_head, 0), span=np.where(is_head, 1, head_count))
    if mlps is not None and len(mlps):
        cells = pd.concat([cells, mlps.assign(column=head_count, span=1)])
        column_labels.append("MLP")
    labels = [label[0].upper() + label[1:] for label in map(format_node, cells["name"])]
    return _build_map("head", column_labels, cells.assign(label=labels))


def build_position_map(scores: pd.DataFrame) -> Chart:
    """Return a map of the sweep `scores` by layer and token position."""
    column, tokens = scores["position"].rank(method="dense").astype(int) - 1, scores["token"].fillna("")
    label = [f"Layer {layer} at “{token}”" for layer, token in zip(scores["layer"], tokens, strict=True)]
    column_labels = tokens.groupby(column).first().tolist()
    return _build_map("position", column_labels, scores.assign(column=column, span=1, label=label))


def build_mean_attention(table: pd.DataFrame) -> dict[str, Chart]:
    """Return, by head name, the mean attention from the head's query position to each position."""
    if table.empty:
        return {}
    charts = {}
    for name, rows in table.assign(token=table["token"].fillna("")).groupby("name", sort=False):
        first = rows.iloc[0]
        query_tokens = rows["token"][rows["position"] == first["query"]]
        source = "the last token" if first["query"] == -1 else f"“{query_tokens.iloc[0]}”"
        charts[str(name)] = {
            "description": f"Mean attention from {source} over {first['prompts']} prompts, with 95% intervals.",
            "role": first.get("role", ""),
            "bars": _select_records(rows, "token", "attention", "low", "high"),
        }
    return charts


def build_attention_patterns(tokens: pd.DataFrame, patterns: pd.DataFrame) -> list[Chart]:
    """Return, for each example prompt in `tokens`, its tokens and each head's [query, key, weight] triples."""
    if patterns.empty:
        return []
    weights = dict(list(patterns.groupby(["row", "run"])))
    return [
        {
            "label": f"Row {row}, {run}: {''.join(prompt['token'].fillna(''))}",
            "tokens": prompt["token"].fillna("").tolist(),
            "heads": {
                name: cells[["query", "key", "attention"]].astype(object).to_numpy().tolist()
                for name, cells in weights[row, run].groupby("name", sort=False)
            },
        }
        for (row, run), prompt in tokens.groupby(["row", "run"], sort=False)
    ]


def _describe_node(name: str, layer_count: int, head_count: int) -> dict[str, Any]:
    """`level` is the node's height in layers. `offset` is its preferred horizontal position, from 0 to 1."""
    if name in ("input", "logits"):
        level = -1 if name == "input" else layer_count
        return {"label": name, "title": f"the {name}", "isHead": False, "level": level, "offset": 0.5}
    kind, (layer, *head) = get_node_kind(name), map(int, re.findall(r"\d+", name))
    offset = head[0] / head_count if head else 1 if kind == "MLP" else 0.5
    return {
        "label": format_node_label(name),
        "title": format_node(name),
        "isHead": kind == "head",
        "level": layer + 0.5 * (kind == "MLP"),
        "offset": offset,
    }


def build_edge_graph(edges: pd.DataFrame, summary: pd.DataFrame, curve: pd.DataFrame) -> Chart:
    """Return the graph's nodes and edges, and the circuits among which its slider moves.

    `edges` is ranked best first, `summary` has the found circuit in its first row, and `curve` has the faithfulness
    of other sizes. Each circuit lists its best `MAX_LISTED_EDGES` edges after pruning, as indices into "edges".
    """
    found = summary.iloc[0]
    graph = Graph.from_summary(found)
    senders, receivers = graph.get_edge_indices(edges)
    circuits = []
    sizes = curve[curve["edges"].between(1, len(edges))]
    for circuit in _select_records(sizes, "edges", "faithfulness", "low", "high"):
        mask = graph.make_pruned_circuit(senders[: circuit["edges"]], receivers[: circuit["edges"]])
        circuits.append((circuit | {"isFound": False}, mask[senders, receivers]))
    [found_circuit] = _select_records(summary[:1], "faithfulness", "low", "high")
    circuits.append((found_circuit | {"isFound": True}, edges["in_circuit"].to_numpy()))
    # Pruning can leave the same circuit at two sizes. The later entry wins, so the found circuit is always kept.
    by_size = {
        int(mask.sum()): (circuit, np.flatnonzero(mask)[:MAX_LISTED_EDGES]) for circuit, mask in circuits
    }
    listed_rows = np.unique(np.concatenate([rows for _, rows in by_size.values()]))
    listed = normalize_edge_score_sign(edges).iloc[listed_rows]
    # `a9.h6<q>` is the query input of the node `a9.h6`.
    listed = listed.assign(
        receiver=listed["receiver"].str.replace(r"<.*", "", regex=True),
        input=listed["receiver"].str.extract(r"<(.)>", expand=False).fillna(""),
        exactScore=listed["exact_score"],
    )
    names = dict.fromkeys([*listed["sender"], *listed["receiver"]])
    return {
        "layerCount": graph.layers,
        "totalEdgeCount": int(found.get("all_edges", graph.edges.sum())),
        "nodes": {name: _describe_node(name, graph.layers, graph.heads) for name in names},
        "edges": _select_records(listed, "sender", "receiver", "input", "score", "exactScore"),
        "circuits": [
            circuit | {"size": size, "edgeIndices": np.searchsorted(listed_rows, rows).tolist()}
            for size, (circuit, rows) in sorted(by_size.items())
        ],
    }
