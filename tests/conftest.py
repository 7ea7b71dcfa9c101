"""Tiny random language models of several families, stored as local model directories."""

import json
import os
import string
from functools import cache

import pandas as pd
import pytest

from deduction_lab.locations import ROOT

os.environ.setdefault("OMP_NUM_THREADS", "1")

SIZE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 128}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2}
WINDOWED = {**GROUPED, "head_dim": 8, "sliding_window": 3}
FAMILIES = {
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 64},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "activation_function": "gelu"},
    "llama": GROUPED,
    "mistral": WINDOWED,
    "qwen2": GROUPED,
    "qwen3": {**WINDOWED, "use_sliding_window": True, "max_window_layers": 1},
    "qwen3_moe": {**GROUPED, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gemma": {**GROUPED, "head_dim": 16},
    "gemma2": {**WINDOWED, "attn_logit_softcapping": 0.3, "final_logit_softcapping": 3.0},
    "gemma3_text": {**WINDOWED, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    "olmo2": GROUPED,
    "phi": GROUPED,
    "phi3": {**GROUPED, "pad_token_id": 0},
    "smollm3": {**GROUPED, "pad_token_id": 0, "no_rope_layer_interval": 2},
    "granite": {**GROUPED, "logits_scaling": 2.0, "residual_multiplier": 0.7, "embedding_multiplier": 3.0},
    "gpt_oss": {**WINDOWED, "num_local_experts": 4, "num_experts_per_tok": 2},
    "gptj": {"rotary_dim": 4},
    "bloom": {},
}


@cache
def make_tiny_tokenizer(adds_start):
    """Byte-level BPE trained on the shipped terms. Like Llama's, it gives the space before a digit its own token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    lines = [line.rsplit(",", 3)[0] for line in (ROOT / "data/tasks/ioi.csv").read_text().splitlines()]
    lines += [file.read_text() for file in sorted((ROOT / "data/terms").glob("*.csv"))]
    text = " ".join(lines).replace(",", " ")
    text += " true false NA None null all no some not are is Therefore All Some No Every Each "
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    corpus = [*text.split(), *string.ascii_uppercase]
    tokenizer.train_from_iterator(
        [*(f" {word}" for word in corpus), "All", "Some", "No", "Every", "Each"], trainer
    )
    if adds_start:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="<s>")


@pytest.fixture(scope="session")
def tiny_directory(tmp_path_factory):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    def get_directory(family, dtype=torch.float32, **changes):
        return save_model(family, dtype, json.dumps(changes))

    @cache
    def save_model(family, dtype, changes):
        directory = tmp_path_factory.mktemp(f"tiny {family}")
        tokenizer = make_tiny_tokenizer(adds_start=family == "llama")
        options = {**SIZE, **FAMILIES[family], "bos_token_id": 0, "eos_token_id": 0, **json.loads(changes)}
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(family, vocab_size=len(tokenizer), **options)
        )
        with torch.no_grad():
            # Large enough for every weight and bias to matter, and exact in half precision.
            for weight in model.parameters():
                weight.copy_((weight + 0.2 * torch.randn_like(weight)).bfloat16())
        model.to(dtype).save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return directory

    return get_directory


@pytest.fixture(scope="session")
def tiny_model(tiny_directory):
    import deduction_lab as dl

    @cache
    def load_model(family, device="cpu", answer_space=True, **options):
        """`answer_space` is fixed, since a random model prefers neither spelling of an answer."""
        return dl.load_model(tiny_directory(family), device=device, answer_space=answer_space, **options)

    return load_model


@pytest.fixture(scope="session")
def uneven_prompts():
    """Four lengths, with the difference at the first token, the last, and between."""
    return pd.DataFrame(
        [
            ("All A are B. All B are C", "All A are B. All D are C", "C", "B"),
            ("All E are F. All F are G", "All H are F. All F are G", "G", "F"),
            ("All dogs are mammals", "All dogs are trees", "animals", "birds"),
            ("Some K are not L", "No K are not M", "L", "K"),
            (
                "All Q are R. No R are S. Therefore, no Q are",
                "All Q are R. No T are S. Therefore, no Q are",
                "S",
                "R",
            ),
        ],
        columns=["clean", "corrupt", "answer", "wrong_answer"],
    )


@pytest.fixture(scope="session")
def gpt2():
    """The real GPT-2 small. Tests that use it belong to the xdist group `gpt2`."""
    import deduction_lab as dl

    return dl.load_model("openai-community/gpt2")
