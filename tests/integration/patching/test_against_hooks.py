"""Every family's sweeps and ablations against plain hooks on the Hugging Face model."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from plain_hooks import build_references, compute_ablated_metrics, get_first_attribute, load_hf_model

import deduction_lab as dl
from deduction_lab.patching.ablation import ablate_nodes
from deduction_lab.patching.backends.hooks import BridgeRunner, HookedBackend, build_bridge
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.metrics import LOGIT_DIFF, resolve_metric
from deduction_lab.patching.nodes import Head, Mlp, Receiver
from deduction_lab.patching.sweeps import build_sweep

SIXTEEN = "gpt2 gpt_neox opt llama mistral qwen2 qwen3 qwen3_moe"
SIXTEEN += " gemma gemma2 gemma3_text olmo2 phi phi3 smollm3 granite"
# Our prompts have 4 to 15 tokens, so longrope gives some of them its short frequencies and some its long ones.
SCALED = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 8}
ROPES = {
    "linear": {"rope_theta": 100.0, "factor": 4.0},
    "dynamic": {"rope_theta": 100.0, "factor": 4.0},
    "yarn": SCALED,
    "llama3": {**SCALED, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "longrope": {**SCALED, "short_factor": [1.0] * 4, "long_factor": [3.0] * 4},
}
CASES = {
    **{family: (family, {}) for family in [*SIXTEEN.split(), "gpt_oss", "gptj"]},
    **{kind: ("llama", {"rope_parameters": {"rope_type": kind, **rope}}) for kind, rope in ROPES.items()},
    "unscaled": ("gpt2", {"scale_attn_weights": False}),
    "scaled by layer": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "post-norm": ("opt", {"do_layer_norm_before": False}),
    "multimodal": None,
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tiny_directory, uneven_prompts):
    """Our model, the prompts, and a plain-hook reference for each."""
    if request.param == "multimodal":
        directory = request.getfixturevalue("multimodal_directory")
    else:
        directory = tiny_directory(CASES[request.param][0], **CASES[request.param][1])
    model = dl.load_model(directory, device="cpu", answer_space=True)
    assert model.engine == ("hooks" if request.param == "gptj" else "fast")
    prompts = uneven_prompts[[True, True, False, True, False]]
    return model, prompts, build_references(load_hf_model(directory), model, prompts)


def assert_effects_match(table, references, effect):
    gap = sum(reference.clean_value - reference.corrupt_value for reference in references)
    cells = table.iloc[:, :2].to_numpy().astype(int).tolist()
    effects = np.array([sum(effect(reference, *cell) for reference in references) for cell in cells])
    assert np.abs(effects).max() > 1e-3
    np.testing.assert_allclose(table["effect"], effects / len(references), atol=2e-5, rtol=1e-3)
    np.testing.assert_allclose(table["score"], effects / gap, atol=1e-3, rtol=3e-3)
    assert table["exact"].all()


def test_every_site(case):
    """One test, so that a model is loaded once."""
    model, prompts, references = case
    heads = dl.patch(model, prompts)
    assert list(heads)[:7] == ["layer", "head", "score", "low", "high", "exact", "effect"]
    assert_effects_match(
        heads,
        references,
        lambda reference, layer, head: reference.compute_denoising_effect(("z", layer), heads=[head]),
    )
    assert_effects_match(
        dl.patch(model, prompts, "whole_mlp"),
        references,
        lambda reference, layer, _: reference.compute_denoising_effect(("mlp", layer)),
    )

    longest = max(len(reference.row.clean) for reference in references)
    for site, point in (("residual", "resid"), ("mlp", "mlp")):

        def compute_position_effect(reference, layer, position, point=point):
            offset = position - longest  # Prompts are lined up at their last token.
            return (
                reference.compute_denoising_effect((point, layer), [offset])
                if -offset <= len(reference.row.clean)
                else 0
            )

        assert_effects_match(dl.patch(model, prompts, site), references, compute_position_effect)

    for site in ("query", "key", "value"):
        table = dl.patch(model, prompts, site)[1::2]
        assert_effects_match(
            table,
            references,
            lambda reference, layer, head, site=site: reference.compute_head_input_effect(
                site[0], layer, head
            ),
        )

    for name in ("a2.h1", "a2.h2<k>", "logits"):
        table = dl.patch(model, prompts, "path", receiver=name)[::3]
        assert_effects_match(
            table,
            references,
            lambda reference, layer, head, name=name: reference.path(layer, head, Receiver.parse(name)),
        )

    def compute_slope(reference, layer, head):
        site = ("z", layer)
        corrupt, clean = (
            reference.read(reference.row.corrupt, site),
            reference.read(reference.row.clean, site),
        )
        up, down = (
            reference.make_patch_hook(site, corrupt.lerp(clean, step), heads=[head])
            for step in (0.005, -0.005)
        )
        return (reference.run(reference.row.corrupt, up) - reference.run(reference.row.corrupt, down)) / 0.01

    experiment = Experiment(model, [reference.row for reference in references])
    sweep = build_sweep(experiment, "head")
    slopes = [[compute_slope(reference, *cell) for reference in references] for cell in sweep.cells[::3]]
    np.testing.assert_allclose(experiment.estimate_effects(sweep)[::3], slopes, atol=2e-3, rtol=0.03)
    noising = Experiment(model, experiment.rows, noising=True)
    for receiver in map(Receiver.parse, ("a2.h1", "a2.h2<k>", "logits")):
        sweep = build_sweep(noising, "path", receiver=receiver)
        up, down = (
            np.array(
                [
                    [reference.path(*cell, receiver, fraction) for reference in references]
                    for cell in sweep.cells[::5]
                ]
            )
            for fraction in (0.005, -0.005)
        )
        np.testing.assert_allclose(
            noising.estimate_effects(sweep)[::5], (up - down) / 0.01, atol=2e-3, rtol=0.03
        )
    for site in ("head", "residual", "value"):
        exact, screened = (dl.patch(model, prompts, site, method) for method in ("exact", "screened"))
        np.testing.assert_allclose(screened["score"], exact["score"], atol=1e-3, rtol=3e-3)  # Under 32 cells.

    nodes = frozenset({Head(0, 1), Mlp(1), Head(1, 0), Head(2, 3)})
    for replacement in ("corrupt", "mean", "zero"):
        actual = ablate_nodes(model, experiment.rows, [frozenset(), nodes], LOGIT_DIFF, replacement)
        expected_values = [
            [reference.clean_value for reference in references],
            compute_ablated_metrics(references, nodes, replacement),
        ]
        np.testing.assert_allclose(actual, expected_values, atol=1e-4)

    with torch.no_grad():
        outputs = [
            reference.model(torch.tensor([reference.row.clean]), output_attentions=True)
            for reference in references
        ]
    patterns = [output.attentions[2][0, 3, -1].numpy() for output in outputs]
    padded = [np.insert(pattern, 1, [0] * (longest - len(pattern))) for pattern in patterns]
    np.testing.assert_allclose(
        dl.attention(model, prompts, ["2.3"])["attention"], np.mean(padded, 0), atol=1e-5
    )


@pytest.fixture
def llama(tiny_directory, tiny_model, lettered_prompts):
    model = tiny_model("llama")
    return (
        model,
        lettered_prompts,
        build_references(load_hf_model(tiny_directory("llama")), model, lettered_prompts),
    )


@pytest.mark.parametrize("name", ["a1.h2<q>", "a1.h2<v>", "a2.h0<q>", "a2.h3<v>", "1.2"])
def test_paths_into_one_input(llama, name):
    model, prompts, references = llama
    table = dl.patch(model, prompts, "path", receiver=name)
    assert (table["low"] <= table["high"]).all() and table["receiver"][0].startswith("a")
    assert_effects_match(
        table, references, lambda reference, layer, head: reference.path(layer, head, Receiver.parse(name))
    )


def test_some_positions_only(llama):
    model, prompts, references = llama
    assert_effects_match(
        dl.patch(model, prompts, "head", positions=[-1, -3]),
        references,
        lambda reference, layer, head: reference.compute_denoising_effect(("z", layer), [-1, -3], [head]),
    )
    assert_effects_match(
        dl.patch(model, prompts, "value", positions=-3),
        references,
        lambda reference, *cell: reference.compute_head_input_effect("v", *cell, [-3]),
    )
    some, every = dl.patch(model, prompts, "residual", positions=[6]), dl.patch(model, prompts, "residual")
    np.testing.assert_allclose(some["score"], every.query("position == 6")["score"], atol=1e-5)


@pytest.mark.parametrize("replacement", ["corrupt", "mean", "zero"])
@pytest.mark.parametrize("circuit", [["1.2", "a0.h1", "a2.h3"], ["1.2", "m0", "M2"]])
@pytest.mark.parametrize("in_one_batch", [True, False])
def test_evaluate(llama, circuit, replacement, in_one_batch, monkeypatch):
    model, prompts, references = llama
    if not in_one_batch:
        monkeypatch.setattr("deduction_lab.patching.ablation._MAX_SHARED_BYTES", 0)
        model = replace(model, budget=model.budget._replace(batch=20))
    members = {Head(1, 2), Mlp(0), Mlp(2)} if "m0" in circuit else {Head(1, 2), Head(0, 1), Head(2, 3)}
    all_nodes = {Head(*cell) for cell in product(range(3), range(4))} | {
        Mlp(n) for n in range(3) if "m0" in circuit
    }
    states = {"whole": set(), "empty": all_nodes, "alone": all_nodes - members, "without": members}
    expected = {
        name: np.mean(compute_ablated_metrics(references, nodes, replacement))
        for name, nodes in states.items()
    }
    [row] = dl.evaluate(model, prompts, circuit, replacement).to_dict("records")
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    fraction = (expected["alone"] - expected["empty"]) / (expected["whole"] - expected["empty"])
    if replacement == "corrupt" or not np.isnan(row["faithfulness"]):
        assert (
            row["low"] < row["faithfulness"] == pytest.approx(fraction, abs=2e-3) and fraction < row["high"]
        )


METRICS = {
    "logit_diff": lambda x, reference: (
        x[list(reference.row.answers)].mean() - x[list(reference.row.wrong_answers)].mean()
    ),
    "prob_diff": lambda x, reference: (
        sum(x.softmax(0)[list(reference.row.answers)]) - sum(x.softmax(0)[list(reference.row.wrong_answers)])
    ),
    "log_prob": lambda x, reference: x.softmax(0)[list(reference.row.answers)].sum().log(),
    "kl": lambda x, reference: (
        -torch.distributions.kl_divergence(
            torch.distributions.Categorical(logits=reference.clean_logits),
            torch.distributions.Categorical(logits=x),
        )
    ),
    "function": lambda x, reference: x[list(reference.row.answers)].max() - x.std(),
}


@pytest.mark.parametrize("family", ["gemma2", "gptj"])
@pytest.mark.parametrize("name", METRICS)
def test_every_metric_on_sets_of_answers(tiny_directory, tiny_model, lettered_prompts, family, name):
    def function(logits, answers):
        return logits.where(answers.right, -torch.inf).amax(-1) - logits.std(-1)

    model, metric = tiny_model(family), function if name == "function" else name
    prompts = lettered_prompts[1:6].assign(
        answer=[["A", "B", "C"], ["D"], ["E", "F"], ["G"], ["H", "A"]],
        wrong_answer=[["Z"], ["X", "Y"], *[["Z"]] * 3],
    )
    references = build_references(load_hf_model(tiny_directory(family)), model, prompts, METRICS[name])
    experiment = Experiment(model, [reference.row for reference in references], resolve_metric(metric))
    expected = [
        [reference.clean_value for reference in references],
        [reference.corrupt_value for reference in references],
    ]
    np.testing.assert_allclose(experiment.unpatched, expected, atol=1e-5, rtol=1e-3)

    sweep = build_sweep(experiment, "head")
    effects = np.array(
        [
            [reference.compute_denoising_effect(("z", layer), heads=[head]) for reference in references]
            for layer, head in sweep.cells
        ]
    )
    scale = np.abs(effects).max()
    np.testing.assert_allclose(
        experiment.compute_effects(sweep, sweep.cells, False), effects, atol=0.005 * scale
    )
    assert np.corrcoef(experiment.estimate_effects(sweep)[4:].ravel(), effects[4:].ravel())[0, 1] > 0.8

    noising = Experiment(model, experiment.rows, experiment.metric, noising=True)
    paths = noising.compute_scores(build_sweep(noising, "path", receiver=Receiver(None)), "screened")[::5]
    expected_values = [
        np.mean([reference.path(*cell, Receiver(None)) for reference in references])
        for cell in sweep.cells[::5]
    ]
    np.testing.assert_allclose(paths["effect"], expected_values, atol=0.005 * scale)
    without = dl.evaluate(model, prompts, ["1.1", "m1"], metric=metric)["without"][0]
    assert without == pytest.approx(
        np.mean(compute_ablated_metrics(references, {Head(1, 1), Mlp(1)}, "corrupt")), abs=0.005 * scale
    )


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "gemma2"])
def test_transformerlens_agrees(tiny_directory, tiny_model, uneven_prompts, family):
    fast, hf_model = tiny_model(family), load_hf_model(tiny_directory(family))
    lens = replace(fast, backend=HookedBackend(BridgeRunner(build_bridge(hf_model))))
    for site in ("head", "residual", "value"):
        actual, expected_values = (
            dl.patch(model, uneven_prompts[:3], site)["score"] for model in (fast, lens)
        )
        np.testing.assert_allclose(actual, expected_values, atol=1e-3, rtol=3e-3)
    with torch.no_grad():
        actual, expected_values = (
            model.backend.compute_ov_circuit(Head(1, 3), [5, 9, 300]) for model in (fast, lens)
        )
    np.testing.assert_allclose(actual, expected_values, atol=1e-5)


def test_the_ov_circuit_is_the_product_of_four_matrices(tiny_directory, tiny_model):
    hf_model, tokens = load_hf_model(tiny_directory("qwen2")).requires_grad_(False), [5, 9, 300]
    attention = get_first_attribute(hf_model.model.layers[1], "self_attn")
    value, output = (
        attention.v_proj.weight[8:],
        attention.o_proj.weight[:, 24:],
    )  # Head 3 uses the second values.
    expected = (
        hf_model.model.embed_tokens.weight[tokens] @ value.T @ output.T @ hf_model.lm_head.weight[tokens].T
    )
    np.testing.assert_allclose(
        tiny_model("qwen2").backend.compute_ov_circuit(Head(1, 3), tokens), expected, atol=1e-5
    )
