"""Layer structures, the load-time checks, refusals, and the arithmetic of the fast engine."""

import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from caller_settings import CALLER_SETTINGS
from family_reference import compare_family
from tiny_families import build_family, load_family, make_prompts
from torch import nn

import deduction_lab as dl
from deduction_lab.patching.backends import selection, threads
from deduction_lab.patching.backends.attention import Scoring, compute_attention_output
from deduction_lab.patching.backends.difference import Float16Form
from deduction_lab.patching.backends.fusion import match_dense_mlp, match_rms_norm
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.backends.patched import PatchedForward
from deduction_lab.patching.backends.precision import Arithmetic
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.patching.sweeps import build_sweep


def load_with_prompts(name, **options):
    hf_model = build_family(name)
    return load_family(hf_model, **options), make_prompts(hf_model)


def scale_differences(monkeypatch, factor):
    multiply = Linear.multiply_difference
    monkeypatch.setattr(Linear, "multiply_difference", lambda self, x: factor * multiply(self, x))


@pytest.mark.parametrize("name", ["Gemma 4 MoE", "Granite MoE shared", "AFMoE", "Qwen3.5", "Gemma 4 E2B"])
def test_each_kind_of_layer_agrees_with_hooks(name):
    model, _, support = compare_family(name)
    assert model.engine == "fast" and all(support.values())


def test_a_layer_without_attention_is_one_node():
    model, prompts = load_with_prompts("Qwen3.5")
    assert list(dl.patch(model, prompts)["name"][:6]) == ["a0", "a1.h0", "a1.h1", "a1.h2", "a1.h3", "a2"]
    assert set(dl.patch(model, prompts, "value")["layer"]) == {1, 3}
    with pytest.raises(dl.InputError, match="its token mixer is the one node a0"):
        dl.evaluate(model, prompts, ["0.1"])
    with pytest.raises(dl.InputError, match="a2 has no queries"):
        dl.attention(model, prompts, ["a2"])


@pytest.mark.parametrize(
    ("name", "site", "reason"),
    [
        ("DeepSeek-V3.2", "head", "an option `indices` that is not supported"),
        ("Mamba", "whole_mlp", "none of its layers has an MLP"),
        ("BitNet", "key", "normalizes its heads together"),
    ],
)
def test_an_unsupported_call_is_refused_alone_with_its_reason(name, site, reason):
    model, prompts = load_with_prompts(name)
    with pytest.raises(dl.InputError, match=reason):
        dl.patch(model, prompts, site)
    assert dl.patch(model, prompts, "residual")["score"].iloc[-1] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("combine", "reason"),
    [
        (lambda layer, x: layer.mlp(x) * layer.extra(x), "other than by adding them"),
        (lambda layer, x: layer.mlp(x) + x @ layer.extra.weight, "do not add up to what that layer writes"),
    ],
)
def test_an_mlp_that_does_not_add_up_to_the_layers_output_is_refused(combine, reason):
    hf_model = build_family("Llama")
    layer = hf_model.model.layers[1]

    class TwoBranchLayer(type(layer)):
        def forward(self, x, **options):
            x = x + self.self_attn(self.input_layernorm(x), **options)[0]
            return x + combine(self, self.post_attention_layernorm(x))

    layer.__class__, layer.extra = TwoBranchLayer, nn.Linear(32, 32).requires_grad_(False)
    model, prompts = load_family(hf_model), make_prompts(hf_model)
    assert model.engine == "fast" and len(dl.patch(model, prompts)) == 16
    with pytest.raises(dl.InputError, match=reason):
        dl.patch(model, prompts, "whole_mlp")


@pytest.mark.parametrize("setting", CALLER_SETTINGS)
def test_a_sweep_does_not_depend_on_the_callers_torch_settings(setting):
    hf_model = build_family("Llama")
    prompts = make_prompts(hf_model)
    expected = dl.patch(load_family(hf_model), prompts, method="screened")
    with CALLER_SETTINGS[setting]():
        actual = dl.patch(load_family(hf_model), prompts, method="screened")
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_probe_finds_an_error_of_one_percent_in_a_patched_pass(monkeypatch, caplog, dtype):
    monkeypatch.setattr(PatchedForward, "apply_linear", lambda self, linear, x: 1.01 * linear(x))
    assert load_family(build_family("Llama"), dtype=dtype).engine == "hooks"
    assert "its patched logits are off by" in caplog.text


def test_a_model_that_bfloat16_distorts_gets_float32_activations(caplog):
    """As in Pythia, the keys share a large bias, beside which bfloat16 loses their differences."""
    hf_model = build_family("GPT-2")
    for block in hf_model.transformer.h:
        block.attn.c_attn.bias[32:64] = 1024
    prompts, model = make_prompts(hf_model), load_family(hf_model, dtype="bfloat16")
    assert model.activation_dtype == torch.float32 and "keeps its activations in float32" in caplog.text
    actual, expected = (dl.patch(each, prompts)["score"] for each in (model, load_family(hf_model)))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["GPT-2", "Qwen3-MoE"])
def test_bfloat16_keeps_one_copy_of_the_matrices(name):
    hf_model = build_family(name)
    prompts, expected = make_prompts(hf_model), load_family(hf_model)
    model = load_family(hf_model.bfloat16(), dtype="bfloat16")
    half, full = (dl.patch(m, prompts, method="screened", metric="kl")["effect"] for m in (model, expected))
    assert (half - full).abs().max() < 0.1 * full.abs().max()
    assert model.engine == "fast" and not model.used_mixed_precision
    for backend in (model.backend, model.float32_backend):
        held = {weight.data_ptr() for weight in backend.decoder._model.parameters()}
        assert held >= {
            weight.data_ptr() for weight in hf_model.parameters() if weight.ndim > 1 and len(weight) > 4
        }
    assert dl.evaluate(model, prompts, ["1.1", "m0"], "mean", metric="log_prob")["whole"][0] < 0


def test_nothing_is_installed_for_a_multimodal_model(multimodal_directory, monkeypatch):
    commands = []
    monkeypatch.setattr(
        subprocess.Popen, "__init__", lambda self, command, *_, **__: commands.append(command) or 1 / 0
    )
    monkeypatch.setitem(sys.modules, "torchvision", None)
    assert dl.load_model(multimodal_directory).engine == "fast"
    monkeypatch.setattr(
        selection, "Decoder", None
    )  # Forces the fallback, where TransformerLens would install.
    assert dl.load_model(multimodal_directory).heads == 4
    assert not [command for command in commands if "install" in str(command)]


def test_transformerlens_is_not_used_if_it_disagrees_with_the_model(monkeypatch):
    monkeypatch.setattr(selection, "Decoder", None)
    hf_model = build_family("GPT-2", scale_attn_weights=False)
    with pytest.raises(dl.InputError, match="through TransformerLens, its unpatched logits are off by"):
        dl.patch(load_family(hf_model), make_prompts(hf_model))


def measure_mixed_error(model, prompts, site):
    experiment = Experiment(model, prepare_prompts(model, prompts).rows)
    sweep = build_sweep(experiment, site)
    mixed, full = (experiment.compute_effects(sweep, sweep.cells, is_mixed) for is_mixed in (True, False))
    return np.linalg.norm(mixed - full) / np.linalg.norm(full)


@pytest.mark.parametrize("name", ["GPT-2", "GPT-NeoX (Pythia)", "OPT", "Llama", "Qwen3", "OLMo", "LFM2"])
@pytest.mark.parametrize("site", ["head", "residual"])
def test_mixed_precision_is_close_before_any_audit(name, site, monkeypatch):
    model, prompts = load_with_prompts(name, precision="mixed")
    assert 0 < measure_mixed_error(model, prompts, site) < model.mixed_rounding_error == 0.01
    scale_differences(monkeypatch, 1.05)
    assert measure_mixed_error(model, prompts, site) > 0.01  # So a faulty kernel would be seen.


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_gpus_arithmetic_is_close_to_float32(dtype, monkeypatch):
    reference, prompts = load_with_prompts("Llama")
    arithmetic = Arithmetic(torch.float32, 1, Float16Form(), uses_tensor_cores=True)
    monkeypatch.setattr(selection, "choose_arithmetic", lambda model, precision: arithmetic)
    model, _ = load_with_prompts("Llama", dtype=dtype)
    assert 0 < measure_mixed_error(model, prompts, "head") < model.mixed_rounding_error
    actual, expected = (dl.patch(each, prompts, method="screened") for each in (model, reference))
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-3, rtol=3e-3)
    np.testing.assert_allclose(actual["gap"], expected["gap"], rtol=1e-4)


@pytest.mark.parametrize(("input_scale", "weight_scale"), [(1, 1), (1e-9, 1e-7), (1e7, 1e6)])
def test_float16_differences_are_scaled_into_range(input_scale, weight_scale):
    x, weight = torch.randn(2, 64, 64, generator=torch.Generator().manual_seed(0))
    x, linear, form = input_scale * x[None, None], Linear(weight_scale * weight, None), Float16Form()
    actual = form.compute_output(linear, form.encode_difference(x, 0 * x[0]), 0 * x[0])
    assert (actual - linear(x)).norm() < 1e-3 * linear(x).norm()


def test_only_equivalent_modules_are_fused():
    layer = build_family("Llama").model.layers[0]
    linears = {
        module: Linear.from_module(module) for module in layer.modules() if isinstance(module, nn.Linear)
    }
    assert match_dense_mlp(layer.mlp, linears).gate is linears[layer.mlp.gate_proj]
    assert match_rms_norm(layer.input_layernorm) and not match_rms_norm(nn.LayerNorm(32, bias=False))
    layer.mlp.act_fn = nn.Sequential(nn.Hardtanh(-50, 50), nn.SiLU())
    assert match_dense_mlp(layer.mlp, linears) is None


def test_the_audit_catches_a_model_that_rounds_badly(monkeypatch):
    scale_differences(monkeypatch, 1.2)
    mixed, full = (dl.patch(*load_with_prompts("GPT-2", precision=p)) for p in ("mixed", "float32"))
    np.testing.assert_allclose(mixed["score"], full["score"], atol=1e-3, rtol=3e-3)


def test_huge_attention_scores_cost_no_accuracy():
    """As in Pythia, the queries and keys share large biases. The reference is in float64."""
    hf_model = build_family("GPT-2")
    hf_model.transformer.h[2].attn.c_attn.bias[:64] += torch.tensor([30, 1000]).repeat_interleave(32)
    assert load_family(hf_model).backend.record_trace(torch.tensor([[3, 4, 5]])).recording.sharp_layers == {2}

    q, k, v = torch.randn(3, 2, 5, 4, 64, generator=torch.Generator().manual_seed(0))
    q, k = q + 800, k / 1000 + 40
    scoring = Scoring(torch.full((1, 1, 5, 5), -torch.inf).triu(1), 1 / 8, None, None)
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k.double()) / 8 + scoring.mask
    expected = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v.double())
    np.testing.assert_allclose(compute_attention_output(q, k, v, scoring), expected, atol=1e-4)


@pytest.mark.parametrize("options", [{"site": "residual"}, {"site": "path", "receiver": "2.1"}])
def test_concurrent_passes_change_no_score(monkeypatch, options):
    (model, prompts), workers = load_with_prompts("Llama", precision="mixed"), set()
    model.backend.pass_tokens, run_variants = 1, PatchedForward.run_variants
    expected, thread_count = dl.patch(model, prompts, **options), torch.get_num_threads()

    def record_worker(*arguments):
        workers.add((threading.current_thread().name[:4], torch.get_num_threads()))
        return run_variants(*arguments)

    monkeypatch.setattr(PatchedForward, "run_variants", record_worker)
    monkeypatch.setattr(threads, "_MIN_WIDTH", 1)
    torch.set_num_threads(2)
    try:
        pd.testing.assert_frame_equal(dl.patch(model, prompts, **options), expected, atol=1e-3, rtol=3e-3)
        assert ("pass", 1) in workers and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(thread_count)
