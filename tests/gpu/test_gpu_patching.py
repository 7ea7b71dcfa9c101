from dataclasses import replace
from functools import cache, partial

import pandas as pd
import pytest
import torch
from tiny_families import build_family, load_family, make_prompts
from transformers import AutoModelForCausalLM, AutoTokenizer

import deduction_lab as dl
from deduction_lab import intervals
from deduction_lab.jobs.journal import Journal
from deduction_lab.patching.backends.attention import Scoring, compute_attention_output
from deduction_lab.patching.backends.precision import load_fused_kernels
from deduction_lab.patching.circuits import compute_ablation_curves
from deduction_lab.patching.edges import learning
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import Head
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.storage.checkpoints import Checkpoint

CPU, CIRCUIT = torch.device("cpu"), ["2.1", "0.3", "m1"]


def compute_curves(model, prompts):
    rows = tokenize_all_rows(model.tokenizer, prompts)
    return compute_ablation_curves(model, rows, {"some": [Head(2, 1), Head(0, 3)]}, "mean", {"some": 1})


def rank_edges(model, prompts, method, **options):
    """In the graph's order, since rounding may swap two edges of nearly the same score."""
    table = dl.edges(model, prompts, method, steps=2, **options)
    return table.sort_values(["sender", "receiver"], ignore_index=True)


def compute_edge_curve(model, prompts):
    table = rank_edges(model, prompts, "gradient")
    return dl.faithfulness(model, prompts, table, sizes=[len(table) // 2, len(table) - 5])


CALLS = {
    "head": dl.patch,
    "screened residual": partial(dl.patch, site="residual", method="screened"),
    "mlp": partial(dl.patch, site="mlp", metric="kl"),
    "value": partial(dl.patch, site="value", metric="prob_diff", positions=-1),
    "path": partial(dl.patch, site="path", receiver="2.1", metric="log_prob"),
    "behaviour": dl.behaviour,
    "attention": partial(dl.attention, heads=["1.2"]),
    "corrupt ablation": partial(dl.evaluate, circuit=CIRCUIT),
    "zero ablation": partial(dl.evaluate, circuit=CIRCUIT, ablation="zero", metric="kl"),
    "mean ablation": compute_curves,
    "edges": partial(rank_edges, method="ig", exact=2),
    "edge curve": compute_edge_curve,
}


@pytest.fixture(scope="module")
def load_model(tiny_directory):
    @cache
    def load_on_device(family, device, **options):
        directory = tiny_directory(family)
        if device.type != "meta":
            return dl.load_model(directory, device=device, answer_space=True, **options)
        # From a directory, transformers takes a weight on `meta` for one that is yet to be read.
        hf_model, tokenizer = (
            AutoModelForCausalLM.from_pretrained(directory),
            AutoTokenizer.from_pretrained(directory),
        )
        return dl.load_model(hf_model, tokenizer=tokenizer, device=device, answer_space=True, **options)

    return load_on_device


@pytest.fixture
def prompts(uneven_prompts, monkeypatch):
    """Two prompts of a random model have no significant gap, which these comparisons do not need."""
    monkeypatch.setattr(intervals, "_has_certain_sign", lambda values, groups: True)
    return uneven_prompts[1:3]


def assert_close(actual, expected, tolerance=1e-3):
    pd.testing.assert_frame_equal(actual, expected, atol=tolerance, rtol=3e-3)


@pytest.mark.parametrize("call", CALLS)
def test_a_call_agrees_with_the_cpu(gpu_device, load_model, prompts, call):
    assert_close(*(CALLS[call](load_model("gpt2", device), prompts) for device in (gpu_device, CPU)))


@pytest.mark.parametrize(
    ("family", "representative_call"),
    [
        ("gpt_neox", "edge curve"),
        ("qwen3", "edge curve"),
        ("llama", "value"),
        ("gemma2", "screened residual"),
    ],
)
def test_another_family_agrees_with_the_cpu(
    gpu_device, is_real_gpu, load_model, prompts, family, representative_call
):
    """The fake device is slow, so it gets one representative call for each family."""
    actual, expected = load_model(family, gpu_device), load_model(family, CPU)
    for call in CALLS if is_real_gpu else [representative_call]:
        assert_close(CALLS[call](actual, prompts), CALLS[call](expected, prompts))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("GPT-2", "float32"),
        ("Llama", "bfloat16"),
        ("Gemma 2", "float32"),
        ("Gemma 4 E2B", "bfloat16"),
        ("Qwen3.5", "float32"),
    ],
)
def test_mixed_precision_is_within_tolerance_of_the_cpus_float32(gpu_device, is_real_gpu, name, dtype):
    if not is_real_gpu and name not in ("GPT-2", "Llama"):
        pytest.skip("too slow on the fake device")
    hf_model = build_family(name)
    prompts, model = (
        make_prompts(hf_model, 12),
        load_family(hf_model, device=gpu_device, dtype=dtype, precision="mixed"),
    )
    actual, expected = (
        dl.patch(loaded_model, prompts)[["score"]] for loaded_model in (model, load_family(hf_model))
    )
    assert model.used_mixed_precision and model.backend.decoder.skips_positions
    assert (model.backend.decoder.arithmetic.fused_kernels is not None) == is_real_gpu
    assert_close(actual, expected)


@pytest.mark.parametrize(("cached_count", "softcap", "size"), [(0, None, 64), (37, 2.0, 80), (7, None, 256)])
def test_the_attention_kernel_agrees_with_torch(real_gpu_device, cached_count, softcap, size):
    """Two copies of three prompts, with grouped heads and a sliding window."""
    torch.manual_seed(0)
    q, (k, v) = (
        torch.randn(6, 19, 6, size, device=real_gpu_device),
        torch.randn(2, 6, 19, 2, size, device=real_gpu_device),
    )
    kv_cache = (
        tuple(torch.randn(2, 3, cached_count, 2, size, device=real_gpu_device)) if cached_count else None
    )
    distances = torch.arange(19)[:, None] + cached_count - torch.arange(19 + cached_count)
    mask = torch.where((distances >= 0) & (distances < 20), 0, torch.finfo().min)[None, None].to(
        real_gpu_device
    )
    arguments = (q, k, v, Scoring(mask, size**-0.5, softcap, None), kv_cache)
    actual = load_fused_kernels(real_gpu_device).try_attention(*arguments)
    torch.testing.assert_close(actual, compute_attention_output(*arguments), atol=2e-5, rtol=1e-4)


def test_a_learned_mask_keeps_the_cpus_edges(gpu_device, load_model, prompts, monkeypatch):
    monkeypatch.setattr(learning, "STEPS", 3)
    actual, expected = (
        rank_edges(load_model("gpt2", device), prompts, "learned") for device in (gpu_device, CPU)
    )
    assert actual["rank"].corr(expected["rank"]) > 0.95


def test_a_resumed_sweep_gives_the_table_of_an_uninterrupted_one(gpu_device, load_model, prompts, tmp_path):
    model, checkpoint = (
        replace(load_model("gpt2", gpu_device)),
        Checkpoint(tmp_path / "checkpoint", "key", seconds=0),
    )
    model.monitor = Journal(checkpoint)
    uninterrupted = dl.patch(model, prompts)
    states, _ = checkpoint.load()
    first_loop = {key: tensor for key, tensor in states.items() if key.startswith("1.")}
    assert 0 < len(first_loop) < len(states)
    checkpoint.save(first_loop)
    model.monitor = Journal(checkpoint)
    pd.testing.assert_frame_equal(dl.patch(model, prompts), uninterrupted, check_exact=True)
    assert checkpoint.load()[0].keys() == states.keys()


def test_an_injected_mask_on_the_cpu_is_caught(gpu_device, load_model, prompts, monkeypatch):
    model = load_model("gpt2", gpu_device)
    monkeypatch.setattr(Model, "make_head_mask", lambda self, heads: torch.ones(1, 1, 4, 1, dtype=torch.bool))
    with pytest.raises(RuntimeError, match=r"not on the|device"):
        dl.patch(model, prompts)
