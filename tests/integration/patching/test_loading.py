"""Loading of models from a directory, the hub and memory."""

import json
import shutil
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.utils import filter_repo_objects
from plain_hooks import load_hf_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import deduction_lab as dl
from deduction_lab.patching import memory
from deduction_lab.patching.backends.hooks import build_bridge


def load_into_memory(directory, **options):
    return AutoModelForCausalLM.from_pretrained(directory, **options), AutoTokenizer.from_pretrained(
        directory
    )


def capture_state(model):
    modules = [(type(m), m.training, sorted(vars(m)), len(m._forward_hooks)) for m in model.modules()]
    weights = [(w.dtype, w.requires_grad, w.grad, w.sum().item()) for w in model.parameters()]
    return modules, weights, model.config.to_dict(), model.config._attn_implementation


@pytest.mark.parametrize(
    ("family", "dtype"), [("gpt2", "float32"), ("gemma2", "bfloat16"), ("gptj", "float32")]
)
def test_an_in_memory_model_is_not_modified(tiny_directory, tiny_model, uneven_prompts, family, dtype):
    hf_model, tokenizer = load_into_memory(tiny_directory(family), dtype=dtype)
    # This call makes transformers register its own hooks.
    hf_model(torch.tensor([[1, 2]]), output_hidden_states=True)
    before = capture_state(hf_model.train())
    model = dl.load_model(hf_model, tokenizer=tokenizer, answer_space=True)
    from_memory, from_disk = (
        dl.patch(m, uneven_prompts, method="screened") for m in (model, tiny_model(family))
    )
    np.testing.assert_allclose(from_memory["score"], from_disk["score"], atol=1e-3)
    assert capture_state(hf_model) == before


def test_a_transformerlens_bridge_is_loaded_and_not_modified(tiny_directory, tiny_model, uneven_prompts):
    bridge, tokenizer = (
        build_bridge(load_hf_model(tiny_directory("gpt2"))),
        load_into_memory(tiny_directory("gpt2"))[1],
    )
    expected, tokens = dl.patch(tiny_model("gpt2"), uneven_prompts)["score"], torch.tensor([[3, 4, 5]])
    before = bridge(tokens)
    model = dl.load_model(bridge, tokenizer=tokenizer, answer_space=True)
    np.testing.assert_allclose(dl.patch(model, uneven_prompts)["score"], expected, atol=1e-4)
    assert model.engine == "fast" and torch.equal(bridge(tokens), before)
    bridge.add_hook("blocks.1.attn.hook_z", lambda z, hook: 2 * z)
    with pytest.raises(dl.InputError, match="has a hook"):
        dl.patch(model, uneven_prompts)


def test_a_users_hook_is_refused_before_and_after_loading(tiny_directory, uneven_prompts):
    hf_model, tokenizer = load_into_memory(tiny_directory("llama"))
    model = dl.load_model(hf_model, tokenizer=tokenizer)
    with hf_model.model.layers[1].mlp.register_forward_hook(lambda module, inputs, output: output + 1):
        for call in (
            lambda: dl.load_model(hf_model, tokenizer=tokenizer),
            lambda: dl.behaviour(model, uneven_prompts),
        ):
            with pytest.raises(dl.InputError, match=r"has a hook.*`model.layers.1.mlp`"):
                call()
    assert len(dl.behaviour(model, uneven_prompts)) == 2


def test_the_engine_imports_neither_transformerlens_nor_the_workflow(tiny_directory):
    script = (
        f"import sys, deduction_lab as dl; model = dl.load_model({str(tiny_directory('qwen3'))!r}); "
        "dl.patch, dl.evaluate, dl.behaviour, dl.read_prompts; print(*sys.modules)"
    )
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    forbidden_prefixes = (
        "transformer_lens",
        "snakemake",
        *(f"deduction_lab.{part}" for part in ("cli", "config", "jobs", "storage", "studies", "reporting")),
    )
    assert "deduction_lab.patching.sweeps" in modules and not [
        name for name in modules if name.startswith(forbidden_prefixes)
    ]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_checkpoints_give_the_float32_results(
    tiny_directory, tiny_model, uneven_prompts, dtype
):
    half = dl.load_model(tiny_directory("llama", dtype), device="cpu", answer_space=True)
    pd.testing.assert_frame_equal(
        *(dl.patch(m, uneven_prompts) for m in (half, tiny_model("llama"))), atol=1e-5
    )


def test_insufficient_memory_error_suggests_dtype(tiny_directory, tiny_model, monkeypatch):
    weights = tiny_model("llama").parameters
    monkeypatch.setattr(memory, "get_free_bytes", lambda device: 3 * weights)
    with pytest.raises(dl.InputError, match=r"in float32, and cpu has .* `dtype: bfloat16` needs"):
        dl.load_model(tiny_directory("llama"), device="cpu")
    assert dl.load_model(tiny_directory("llama"), device="cpu", dtype="bfloat16").dtype == torch.bfloat16


def test_gpu_batch_size_scales_with_free_memory(monkeypatch):
    """Llama 3 8B in bfloat16 leaves about 7 GiB of a 24 GB GPU."""
    budgets = []
    for free in (7, 60):
        monkeypatch.setattr(memory, "get_free_bytes", lambda device, free=free: free * 2**30)
        budgets.append(memory.compute_budget(4096, 32, torch.bfloat16, torch.device("cuda")))
    # Each layer's q, k, v, z, MLP output and hidden states, and the matmul outputs before attention, for two runs.
    recorded_bytes = 2 * 32 * 2 * (6 * 4096 + 4 * 1024)
    assert (
        budgets[0].batch >= 100 and (budgets[0].recorded + 2 * budgets[0].batch) * recorded_bytes < 5 * 2**30
    )
    assert all(np.greater(budgets[1], budgets[0]))


def test_only_the_weights_in_the_index_are_downloaded(tiny_directory, tmp_path, monkeypatch):
    remote, local = tmp_path / "remote", tmp_path / "0123abc"
    hf_model, tokenizer = load_into_memory(tiny_directory("mistral"))
    hf_model.save_pretrained(remote, max_shard_size="100KB")
    tokenizer.save_pretrained(remote)
    (remote / "consolidated.safetensors").write_bytes(b"a second copy")
    local.mkdir()

    def download_snapshot(name, revision, **patterns):
        for file in filter_repo_objects([file.name for file in remote.iterdir()], **patterns):
            shutil.copy(remote / file, local)
        return local

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    assert dl.load_model("some/mistral").engine == "fast"
    assert {file.name for file in remote.iterdir()} - {file.name for file in local.iterdir()} == {
        "consolidated.safetensors"
    }


def test_gated_model_error_explains_how_to_log_in(monkeypatch):
    def download_snapshot(*_, **__):
        raise GatedRepoError(
            "403", response=httpx.Response(403, request=httpx.Request("GET", "http://localhost"))
        )

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    with pytest.raises(
        dl.InputError, match=r"Accept its terms at https://huggingface.co/some/gated, then log in"
    ):
        dl.load_model("some/gated")


def write_config(directory, **changes):
    (directory / "config.json").write_text(
        json.dumps(json.loads((directory / "config.json").read_text()) | changes)
    )


@pytest.mark.parametrize(
    ("modify_directory", "message"),
    [
        (shutil.rmtree, "not a local directory"),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"truncated"), ""),
        (
            lambda directory: (directory / "model.safetensors").rename(directory / "pytorch_model.bin"),
            "pickles are not loaded",
        ),
        (lambda directory: (directory / "adapter_config.json").write_text("{}"), "PEFT adapter"),
        (lambda directory: [file.unlink() for file in directory.glob("tokenizer*")], "tokenizer"),
        (lambda directory: write_config(directory, n_layer=4), "lack weights"),
        (lambda directory: write_config(directory, n_head=5), "divisible"),
        (
            lambda directory: (directory / "config.json").write_text('{"model_type": "vit"}'),
            "no causal language model",
        ),
    ],
)
def test_load_error_names_the_model_and_cause(tiny_directory, tmp_path, modify_directory, message):
    modify_directory(shutil.copytree(tiny_directory("gpt2"), tmp_path / "model"))
    with pytest.raises(dl.InputError, match=rf"cannot load model `.*model`: .*{message}"):
        dl.load_model(tmp_path / "model")


def test_invalid_in_memory_model_or_option_is_refused(tiny_directory):
    hf_model, tokenizer = load_into_memory(tiny_directory("gpt2"))
    for model, options, message in [
        (hf_model, {}, "needs its tokenizer"),
        (hf_model.transformer, {"tokenizer": tokenizer}, "with its head"),
        (hf_model, {"tokenizer": tokenizer, "dtype": "float16"}, "dtype must be one of float32, bfloat16"),
        (hf_model, {"tokenizer": tokenizer, "device": "cuda:99"}, "cannot use the device 'cuda:99'"),
        (hf_model, {"tokenizer": tokenizer, "chat": True}, "no chat template"),
    ]:
        with pytest.raises(dl.InputError, match=message):
            dl.load_model(model, **options)
