"""A task's circuit of edges: the search for its size, its tables, and its file for MIB."""

import json

import numpy as np
import pandas as pd
import pytest
from tiny_families import build_family, load_family, make_prompts

import deduction_lab as dl
from deduction_lab.patching.edges import learning
from deduction_lab.patching.edges.graph import Graph, LayerNodes
from deduction_lab.patching.edges.random_circuits import sample_random_circuit
from deduction_lab.patching.edges.size_search import search_circuit_size, summarize_search
from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.studies.tasks import edge_circuit as task_edges
from deduction_lab.studies.tasks.graph_file import write_graph
from deduction_lab.tables import read_table, write_table


def save_and_read(table, path):
    write_table(table, path)
    return read_table(path)


def search_curve(get_faithfulness, edge_count):
    """Return the trials and the summary of a search in which n edges have the faithfulness `get_faithfulness(n)`."""

    def evaluate_sizes(sizes):
        values = [1 if size == edge_count else get_faithfulness(size) for size in sizes]
        evaluated.extend(sizes)
        return pd.DataFrame({"edges": sizes, "faithfulness": values})

    evaluated = []
    trials = search_circuit_size(evaluate_sizes, edge_count)
    assert list(trials["edges"]) == sorted(set(evaluated)) == sorted(evaluated)
    return trials, summarize_search(trials)


@pytest.mark.parametrize(("edge_count", "low", "high"), [(1000, 100, 120), (90, 90, 90), (5, 5, 5)])
def test_the_chosen_circuit_does_not_overshoot(edge_count, low, high):
    _, search = search_curve(lambda size: 0.5 if size < 20 else 1.3 if size < 100 else 1.05, edge_count)
    assert low <= search["edges"] <= high and search["stable"]


def test_a_steep_curve_is_bisected_but_its_crossing_is_not_faithful():
    trials, search = search_curve(lambda size: (size - 495) / 20, 5000)
    assert 513 <= search["edges"] <= 517 and not search["stable"] and not trials["faithful"].any()


def test_a_circuit_is_faithful_only_after_the_last_dip():
    trials, search = search_curve(lambda size: 0 if size < 100 or 700 < size < 1000 else 0.95, 30_000)
    assert 1000 <= search["edges"] <= 1200 and search["stable"] and search["largest_tried"] == 30_000
    assert list(trials["faithful"]) == list(trials["edges"] >= search["edges"])
    assert (trials["within_tolerance"] & ~trials["faithful"]).any()


def test_a_dip_among_the_largest_circuits_counts_too():
    _, search = search_curve(lambda size: 0 if size < 100 or 8000 < size < 9000 else 1, 30_000)
    assert 100 <= search["edges"] <= 120 and not search["stable"]


@pytest.mark.parametrize("size", [30, 100, 400])
def test_a_random_circuit_keeps_as_many_edges_among_the_same_nodes(size):
    graph, rng = Graph(layers=4, heads=4, parallel=False), np.random.default_rng(size)
    edges = rng.permutation(np.argwhere(graph.edges))
    circuit = next(
        c for n in range(len(edges)) if (c := graph.make_pruned_circuit(*edges[:n].T)).sum() >= size
    )
    samples = np.array([sample_random_circuit(graph, circuit, rng) for _ in range(10)])
    for sample in samples:
        assert graph.make_pruned_circuit(*sample.nonzero()).sum() == sample.sum() == circuit.sum()
        assert (sample.any(axis=1) == circuit.any(axis=1)).all() and not (sample & ~graph.edges).any()
    by_chance = circuit.sum() / graph.get_induced_edges(circuit).sum()
    assert samples[:, circuit].mean() == pytest.approx(by_chance, abs=0.1)


@pytest.mark.parametrize("method", ["gradient", "ig", "learned"])
def test_cpr_and_cmd_follow_from_the_exported_scores(
    tiny_model, lettered_prompts, monkeypatch, tmp_path, method
):
    """MIB's procedure, on `edges.json` alone: sort float32 scores, take the top n, prune, and integrate."""
    monkeypatch.setattr(learning, "STEPS", 20)
    model = tiny_model("gpt2")
    prompts = prepare_prompts(model, lettered_prompts)
    tables = task_edges.find_edge_circuit(model, prompts, prompts, LOGIT_DIFF, method, controls=1, seed=0)
    edges, summary = (save_and_read(tables[name], tmp_path / name) for name in ("edges", "edge_circuit"))
    write_graph(edges, summary, tmp_path / "edges.json")
    exported = json.loads((tmp_path / "edges.json").read_text())["edges"]
    fractions = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]) / 100
    for name, key, height in (("cpr", np.float32, lambda f: f), ("cmd", abs, lambda f: abs(1 - f))):
        names = sorted(exported, key=lambda edge: -np.float32(key(exported[edge]["score"])))
        table = pd.DataFrame([edge.split("->") for edge in names], columns=["sender", "receiver"])
        sizes = [int(fraction * len(names)) for fraction in fractions]
        curve = dl.faithfulness(model, prompts, table.assign(effect=range(len(names), 0, -1)), sizes)
        assert summary[name][0] == pytest.approx(
            np.trapezoid(height(curve["faithfulness"]), fractions), abs=1e-5
        )


def test_the_tables_say_what_was_searched_and_on_which_prompts():
    hf_model = build_family("GPT-2", num_hidden_layers=3)
    model, prompts = load_family(hf_model), make_prompts(hf_model, count=16)
    choosing, judging = (prepare_prompts(model, prompts[start::2]) for start in (0, 1))
    tables = task_edges.find_edge_circuit(model, choosing, judging, LOGIT_DIFF, "ig", controls=1, seed=0)
    edges, trials, found = tables["edges"], tables["edge_search"], tables["edge_circuit"].iloc[0]
    expected = dl.faithfulness(model, choosing, edges, trials["edges"])["faithfulness"]
    np.testing.assert_allclose(trials["faithfulness"], expected, atol=1e-5)
    [chosen] = trials.query("chosen").itertuples()
    assert (found["edges"], found["kept"], found["sizes_tried"]) == (chosen.edges, chosen.kept, len(trials))
    assert found["choosing_faithfulness"] == chosen.faithfulness != found["faithfulness"]
    assert set(tables["edge_circuit"]["kept"]) == {chosen.kept}
    assert edges.query("in_circuit")[:20]["exact_score"].notna().all()


def test_an_irregular_graph_is_rebuilt_from_its_stored_summary(tmp_path):
    layers = (LayerNodes(0, False, has_mixer=True), LayerNodes(1, False), LayerNodes(1, False, kv_layer=1))
    summary = save_and_read(pd.DataFrame([Graph.from_layers(layers).to_summary()]), tmp_path / "summary.csv")
    graph = Graph.from_summary(summary.iloc[0])
    senders = {name: list(graph.senders[graph.edges[:, index]]) for index, name in enumerate(graph.receivers)}
    assert senders["a0"] == ["input"] and senders["m0"] == ["input", "a0"]
    assert senders["a2.h0<k>"] == senders["a1.h0<k>"] == ["input", "a0", "m0"]
    assert senders["a2.h0<q>"] == ["input", "a0", "m0", "a1.h0", "m1"]
