"""A circuit of edges in the JSON format of EAP-IG's `Graph.from_json`, which MIB's code loads."""

import json
from pathlib import Path

import pandas as pd

from deduction_lab.patching.edges.graph import Graph
from deduction_lab.patching.edges.ranking import get_ranking_scores


def write_graph(edges: pd.DataFrame, summary: pd.DataFrame, path: str) -> None:
    """Write a task's tables `edges` and `summary` (`edge_circuit`) to `path`, or else the reason that it has none.

    The scores are those that `faithfulness` sorts by, so MIB builds the same circuits from them.
    """
    found = summary.to_dict("records")[0]
    if "refusal" in found:
        Path(path).write_text(json.dumps({"error": found["refusal"]}), encoding="utf-8")
        return
    graph, names = Graph.from_summary(found), edges["sender"] + "->" + edges["receiver"]
    circuit_nodes = {*edges["sender"][edges["in_circuit"]], "logits"}
    content = {
        "cfg": {
            "n_layers": graph.layers,
            "n_heads": graph.heads,
            "parallel_attn_mlp": graph.parallel,
            "d_model": found["width"],
        },
        "nodes": {name: {"in_graph": name in circuit_nodes} for name in [*graph.senders, "logits"]},
        "edges": {
            name: {"score": score, "in_graph": in_circuit}
            for name, score, in_circuit in zip(
                names, get_ranking_scores(edges), edges["in_circuit"], strict=True
            )
        },
    }
    Path(path).write_text(json.dumps(content), encoding="utf-8")
