"""Edges against brute force on tiny models of every kind of layer, and their invariants."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from edge_reference import EdgeReference, make_reference_model, prune_edges
from tiny_families import build_family, load_family, make_prompts

import deduction_lab as dl
from deduction_lab.patching.edges import learning
from deduction_lab.patching.edges.graph import Graph
from deduction_lab.patching.edges.runs import decompose_model, make_edge_batch
from deduction_lab.patching.edges.scoring import measure_exact_effects
from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.prompt_set import prepare_prompts

# Each head's query, key and value are one block of a matmul, and the branches add into the residual stream.
PLAIN = ["GPT-2", "GPT-NeoX (Pythia)", "OPT", "Llama", "Mistral", "Qwen2", "Qwen3", "Qwen3-MoE", "Gemma"]
PLAIN += ["Phi", "Phi-3", "SmolLM3", "Granite", "gpt-oss", "OLMo", "Granite MoE shared"]
# Norms after the heads, latent and gated attention, shared keys, per-token inputs, and mixers.
OTHER_KINDS = [
    "Gemma 2",
    "OLMo-2",
    "DeepSeek-V3",
    "AFMoE",
    "Gemma 4 MoE",
    "Gemma 4 E2B",
    "Qwen3.5",
    "Falcon-H1",
]
CHANGES = {
    "Gemma 4 MoE": {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "Falcon-H1": {"num_hidden_layers": 2, "ssm_out_multiplier": 0.5, "attention_out_multiplier": 0.7},
    **{family: {"num_hidden_layers": 3} for family in PLAIN},
}


@cache
def load_case(family, **options):
    """Return a Hugging Face model, our model of it, and two prompts of one length."""
    hf_model = build_family(family, **CHANGES.get(family, {}))
    for name, buffer in hf_model.named_buffers():
        if name.endswith(
            "layer_scalar"
        ):  # It scales the whole residual stream, and is 1 in an untrained model.
            buffer.fill_(0.75)
    return hf_model, load_family(hf_model, **options), make_prompts(hf_model, count=2)


def make_references(hf_model, model, prompts):
    reference_model = make_reference_model(hf_model)
    return [EdgeReference(reference_model, row) for row in prepare_prompts(model, prompts).rows]


def list_edges(table):
    return list(zip(table["sender"], table["receiver"], strict=True))


@pytest.mark.parametrize("family", [*PLAIN, *OTHER_KINDS, "Granite 4 hybrid"])
def test_effects_and_circuits_match_one_hook_per_edge(family):
    hf_model, model, prompts = load_case(family)
    if family in PLAIN:  # Two lengths, of which one has no shared prefix.
        prompts = pd.concat([prompts[:1], make_prompts(hf_model, 1, 4, (0,))], ignore_index=True)
    references = make_references(hf_model, model, prompts)
    for method, fractions in (("gradient", [1]), ("ig", [0, 0.5])):
        table = dl.edges(model, prompts, method, steps=2)
        names = list_edges(table)
        expected = pd.DataFrame(reference.compute_effects(fractions) for reference in references).mean()
        assert set(names) == set(expected.index)
        np.testing.assert_allclose(table["effect"], [expected[name] for name in names], atol=2e-5, rtol=2e-3)

    clean, corrupt = np.mean([[each.clean_value, each.corrupt_value] for each in references], axis=0)
    sizes = [0, len(names) // 7, len(names) // 2, len(names) - 1, len(names)]
    curve = dl.faithfulness(model, prompts, table, sizes)
    circuits = [prune_edges(set(names[:size])) for size in sizes]
    values = [np.mean([reference.run_circuit(edges) for reference in references]) for edges in circuits]
    assert [values[0], values[-1]] == pytest.approx([corrupt, clean], abs=1e-4)
    assert list(curve["kept"]) == [len(edges) for edges in circuits]
    np.testing.assert_allclose(curve["value"], values, atol=1e-4)
    np.testing.assert_allclose(
        curve["faithfulness"], (np.array(values) - corrupt) / (clean - corrupt), atol=2e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    "family", ["Llama", "GPT-NeoX (Pythia)", "DeepSeek-V3", "Gemma 4 E2B", "Qwen3.5", "Falcon-H1"]
)
def test_exact_effects_match_for_each_kind_of_edge(family):
    hf_model, model, prompts = load_case(family)
    [reference] = make_references(hf_model, model, prompts := prompts[:1])
    table = dl.edges(model, prompts, "gradient")
    kinds = [table[end].str.replace(r"\d+", "", regex=True) for end in ("sender", "receiver")]
    strongest = table.groupby(kinds).head(1)
    exact = measure_exact_effects(model, prepare_prompts(model, prompts).rows, LOGIT_DIFF, strongest)
    names = set(list_edges(table))
    expected = [
        reference.clean_value - reference.run_circuit(names - {edge}) for edge in list_edges(strongest)
    ]
    assert len(expected) >= 15
    np.testing.assert_allclose(exact["exact_effect"], expected, atol=1e-4)
    gap = reference.clean_value - reference.corrupt_value
    np.testing.assert_allclose(exact["exact_score"] * gap, expected, atol=1e-4)


def test_exact_patches_only_the_first_edges(tiny_model, lettered_prompts):
    table = dl.edges(tiny_model("gpt2"), lettered_prompts, exact=4)
    assert list(table.dropna(subset="exact_effect").index) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "metric", ["logit_diff", "prob_diff", "log_prob", "kl", lambda logits: logits.std(-1)]
)
def test_the_inputs_edges_add_up_to_the_gap(tiny_model, lettered_prompts, metric):
    """Integrated gradients are complete."""
    prompts = lettered_prompts[:4].assign(answer=[list("ABCDEFGHIJKLM")] * 4, wrong_answer="Z")
    table = dl.edges(tiny_model("qwen2"), prompts, steps=200, metric=metric)
    assert table.query("sender == 'input'")["score"].sum() == pytest.approx(1, abs=0.04)


def test_a_learned_circuit_is_nearer_the_model_than_igs(tiny_model, lettered_prompts, monkeypatch):
    monkeypatch.setattr(learning, "STEPS", 150)
    model = tiny_model("gpt2")
    tables = [dl.edges(model, lettered_prompts, method) for method in ("learned", "ig")]
    learned, ig = (
        -dl.faithfulness(model, lettered_prompts, t, [30, 60], metric="kl")["value"] for t in tables
    )
    assert learned.sum() < 0.9 * ig.sum() and len(tables[0]) == len(tables[1])


@pytest.mark.parametrize("family", [*OTHER_KINDS, "Nemotron-H", "Mamba-2"])
def test_the_gradient_at_open_gates_is_each_edges_effect(family):
    """`learned` differentiates circuit runs, which share no backward pass with `gradient`."""
    _, model, prompts = load_case(family)
    table, graph = dl.edges(model, prompts, "gradient"), decompose_model(model).graph
    batch, measure = make_edge_batch(model, prepare_prompts(model, prompts).rows, LOGIT_DIFF)
    gates = torch.from_numpy(graph.edges).float().requires_grad_()
    batch.corrupt.trace.compute_final_metric(
        batch.run_circuit(graph.edges, gates)[None], measure
    ).mean().backward()
    np.testing.assert_allclose(
        gates.grad.numpy()[graph.get_edge_indices(table)], table["effect"], atol=2e-5, rtol=2e-3
    )


@pytest.mark.parametrize("family", ["GPT-2", "Gemma 2", "DeepSeek-V3", "Gemma 4 E2B", "Qwen3.5"])
def test_bfloat16_weights_give_the_float32_results(family):
    """The tiny models' weights are exact in bfloat16."""
    _, model, prompts = load_case(family)
    models = model, load_case(family, dtype="bfloat16")[1]
    assert models[1].dtype == torch.bfloat16
    expected, actual = (dl.edges(model, prompts, steps=2, exact=3) for model in models)
    both = expected.merge(actual, on=["sender", "receiver"])
    for column in ("effect", "exact_effect"):
        np.testing.assert_allclose(both[f"{column}_y"], both[f"{column}_x"], atol=1e-4)
    curves = [dl.faithfulness(model, prompts, expected)["value"] for model in models]
    np.testing.assert_allclose(curves[1], curves[0], atol=1e-4)


def test_results_do_not_depend_on_the_callers_torch_settings(tiny_directory, tiny_model, lettered_prompts):
    def compute_tables(model):
        table = dl.edges(model, lettered_prompts, steps=2, exact=2)
        return table, dl.faithfulness(model, lettered_prompts, table, [50])

    # A model of its own, so that its layers are first described inside the context too.
    model = dl.load_model(tiny_directory("llama"), device="cpu", answer_space=True)
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        tables = compute_tables(model)
    for actual, expected in zip(tables, compute_tables(tiny_model("llama")), strict=True):
        pd.testing.assert_frame_equal(actual, expected)


def test_mibs_summaries_are_areas_under_the_curve(tiny_model, lettered_prompts):
    model = tiny_model("gpt2")
    table = dl.edges(model, lettered_prompts)
    fractions = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]) / 100
    for order, name, height in (("sign", "cpr", lambda f: f), ("size", "cmd", lambda f: abs(1 - f))):
        curve = dl.faithfulness(model, lettered_prompts, table, order=order)
        heights = height(curve["faithfulness"].to_numpy())
        assert curve.attrs[name] == pytest.approx(
            ((heights[1:] + heights[:-1]) / 2 * np.diff(fractions)).sum()
        )


def test_gpt2_smalls_graph_has_the_published_size():
    assert Graph(layers=12, heads=12, parallel=False).edges.sum() == 32_491


@pytest.mark.parametrize("family", [*PLAIN, "Gemma 2"])
def test_plain_attention_takes_the_folded_projections(family):
    assert all(layer.description.attention.folded for layer in decompose_model(load_case(family)[1]).layers)


@pytest.mark.parametrize(
    ("family", "changes", "reason"),
    [
        ("GPT-J", {}, "edges need the fast engine"),
        ("Gemma 3n", {}, "its layers mix 4 residual streams"),
        ("BitNet", {}, "layer 0 normalizes its heads together"),
        ("OPT", {"do_layer_norm_before": False}, "layer 0 does not add the outputs of its heads and MLP"),
    ],
)
def test_a_model_without_edges_is_refused_for_that_call_alone(family, changes, reason):
    hf_model = build_family(family, **changes)
    model, prompts = load_family(hf_model), make_prompts(hf_model)
    with pytest.raises(dl.InputError, match=f"has no graph of edges: .*{reason}"):
        dl.edges(model, prompts)
    assert dl.patch(model, prompts, site="residual")["effect"].abs().max() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gradient", "metric": "kl"}, 'no gradient at the clean run.*"ig"'),
        ({"steps": 0}, "steps must be an integer of at least 1"),
    ],
)
def test_invalid_options_are_refused(tiny_model, lettered_prompts, options, message):
    with pytest.raises(dl.InputError, match=message):
        dl.edges(tiny_model("gpt2"), lettered_prompts, **options)


def test_edges_of_another_model_are_refused(tiny_model, lettered_prompts):
    table = pd.DataFrame({"sender": ["input", "m2"], "receiver": ["m0", "m1"], "effect": [2.0, 1.0]})
    with pytest.raises(dl.InputError, match="no edge m2 → m1"):
        dl.faithfulness(tiny_model("gpt2"), lettered_prompts, table, [1])
