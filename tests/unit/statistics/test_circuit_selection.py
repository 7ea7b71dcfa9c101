"""The rules that turn a task's sweeps into a circuit."""

import pandas as pd

from deduction_lab.studies.tasks.analysis import select_circuit


def make_scores(*rows):
    table = pd.DataFrame(rows, columns=["name", "score", "low", "high", "exact"]).assign(gap=2.0, head=0)
    return table.assign(effect=2 * table["score"], effect_low=2 * table["low"], effect_high=2 * table["high"])


HEADS = make_scores(
    ("a3.h0", 0.8, 0.7, 0.9, True),
    ("a3.h1", -0.3, -0.4, -0.2, True),
    ("a2.h0", 0.2, -0.1, 0.5, True),
    ("a2.h1", 0.2, 0.1, 0.3, False),
    ("a1.h0", 0.01, 0.005, 0.02, True),
)
MLPS = make_scores(("m0", 0.9, 0.8, 1.0, True), ("m1", 0.03, 0.02, 0.04, True))
PATHS = make_scores(("a1.h0", -0.1, -0.2, -0.05, True), ("a3.h0", 0.9, 0.85, 0.95, True)).assign(
    receiver="a4.h0"
)


def test_a_circuit_takes_large_exact_nodes_that_differ_from_zero():
    circuit = select_circuit(HEADS, MLPS, PATHS, 10)
    assert list(circuit["name"]) == ["m0", "a3.h0", "a3.h1", "a1.h0"] and not circuit["heads_cut"].any()
    cut = select_circuit(HEADS, MLPS, PATHS, 1)
    assert list(cut["name"]) == ["m0", "a3.h0"] and list(cut["heads_cut"]) == [2, 2]


def test_positive_means_helps_whatever_found_the_node():
    sender = select_circuit(HEADS, MLPS, PATHS, 10).set_index("name").loc["a1.h0"]
    assert list(sender[["score", "low", "high", "effect", "effect_low"]]) == [0.1, 0.05, 0.2, 0.2, 0.1]


def test_a_helpful_head_that_feeds_a_harmful_one_still_reads_as_helpful():
    assert select_circuit(HEADS, MLPS, PATHS, 10).set_index("name")["score"]["a3.h0"] == 0.8
