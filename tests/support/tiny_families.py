"""Tiny random models of each family in docs/models.md, built in memory, with a word-level tokenizer."""

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY_SIZE = 96
_COMMON = {"hidden_size": 32, "num_hidden_layers": 4, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
_HEADS = {"num_attention_heads": 4, "max_position_embeddings": 64}
_DENSE = {**_HEADS, "num_key_value_heads": 2, "intermediate_size": 48}
_SIZED = {**_DENSE, "head_dim": 8}
_WINDOWED = {**_SIZED, "sliding_window": 3}
_ALTERNATING = {**_WINDOWED, "layer_types": ["sliding_attention", "full_attention"] * 2}
_LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_ROUTED = {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "n_group": 1,
    "topk_group": 1,
}
_LATENT = {
    **_DENSE,
    **_ROUTED,
    "num_key_value_heads": 4,
    "first_k_dense_replace": 2,
    "q_lora_rank": 16,
    "kv_lora_rank": 8,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 4,
    "v_head_dim": 6,
}
_DELTA_NET = {
    **_SIZED,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
_MAMBA2 = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 4}
_PER_LAYER_INPUTS = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": VOCABULARY_SIZE}
_GEMMA4 = {**_ALTERNATING, "global_head_dim": 16}

# For each name in the table: the model type, and the settings that make it small.
FAMILIES = {
    "AFMoE": ("afmoe", {**_ALTERNATING, **_EXPERTS, "num_dense_layers": 1, "num_shared_experts": 1}),
    "Bamba": ("bamba", {**_DENSE, **_MAMBA2, "attn_layer_indices": [1]}),
    "BitNet": ("bitnet", _DENSE),
    "BLOOM": ("bloom", {"num_attention_heads": 4}),
    "Cohere": ("cohere", _DENSE),
    "DeepSeek-V3": ("deepseek_v3", _LATENT),
    "DeepSeek-V3.2": ("deepseek_v32", {**_LATENT, "index_n_heads": 2, "index_head_dim": 8, "index_topk": 4}),
    "Falcon-H1": ("falcon_h1", {**_SIZED, **_MAMBA2, "mamba_d_ssm": 64}),
    "Gemma": ("gemma", _SIZED),
    "Gemma 2": ("gemma2", {**_WINDOWED, "attn_logit_softcapping": 0.3, "final_logit_softcapping": 3.0}),
    "Gemma 3": ("gemma3_text", _ALTERNATING),
    "Gemma 3n": (
        "gemma3n_text",
        {
            **_ALTERNATING,
            **_PER_LAYER_INPUTS,
            "num_kv_shared_layers": 2,
            "laurel_rank": 4,
            "activation_sparsity_pattern": [0.5, 0.0, 0.0, 0.0],
        },
    ),
    "Gemma 4 E2B": ("gemma4_text", {**_GEMMA4, **_PER_LAYER_INPUTS, "num_kv_shared_layers": 2}),
    "Gemma 4 MoE": (
        "gemma4_text",
        {
            **_GEMMA4,
            "hidden_size_per_layer_input": 0,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 16,
        },
    ),
    "GLM-4": ("glm4", _SIZED),
    "GPT-2": ("gpt2", _HEADS),
    "GPT-J": ("gptj", {**_HEADS, "rotary_dim": 4}),
    "GPT-NeoX (Pythia)": ("gpt_neox", {**_HEADS, "intermediate_size": 64}),
    "gpt-oss": ("gpt_oss", {**_WINDOWED, **_LOCAL_EXPERTS}),
    "Granite": ("granite", {**_DENSE, "logits_scaling": 2.0, "residual_multiplier": 0.7}),
    "Granite MoE shared": ("granitemoeshared", {**_DENSE, **_LOCAL_EXPERTS, "shared_intermediate_size": 24}),
    "Granite 4 hybrid": (
        "granitemoehybrid",
        {
            **_DENSE,
            **_LOCAL_EXPERTS,
            **_MAMBA2,
            "shared_intermediate_size": 24,
            "layer_types": ["linear_attention", "full_attention"] * 2,
        },
    ),
    "Jamba": (
        "jamba",
        {**_DENSE, "num_experts": 2, "attn_layer_period": 2, "attn_layer_offset": 1, "mamba_d_state": 4},
    ),
    "LFM2": ("lfm2", {**_DENSE, "layer_types": ["conv", "full_attention", "full_attention", "conv"]}),
    "Llama": ("llama", _DENSE),
    "Llama 4": ("llama4_text", {**_SIZED, "num_local_experts": 2, "intermediate_size_mlp": 48}),
    "Mamba": ("mamba", {"state_size": 4}),
    "Mamba-2": ("mamba2", {"state_size": 4, "num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 4}),
    "MiniMax": ("minimax", {**_SIZED, **_LOCAL_EXPERTS, "block_size": 4}),
    "Mistral": ("mistral", _WINDOWED),
    "Mixtral": ("mixtral", {**_SIZED, **_LOCAL_EXPERTS}),
    "Nemotron-H": (
        "nemotron_h",
        {
            **_SIZED,
            "hybrid_override_pattern": "M-*-",
            "mamba_num_heads": 4,
            "mamba_head_dim": 16,
            "ssm_state_size": 4,
            "n_groups": 1,
            "chunk_size": 4,
        },
    ),
    "OLMo": ("olmo", {**_DENSE, "clip_qkv": 1.0}),
    "OLMo-2": ("olmo2", _DENSE),
    "OLMo-3": ("olmo3", _ALTERNATING),
    "OPT": ("opt", {**_HEADS, "ffn_dim": 48, "word_embed_proj_dim": 32}),
    "Phi": ("phi", _DENSE),
    "Phi-3": ("phi3", _DENSE),
    "Qwen2": ("qwen2", _DENSE),
    "Qwen3": ("qwen3", _SIZED),
    "Qwen3-MoE": ("qwen3_moe", {**_DENSE, **_EXPERTS}),
    "Qwen3-Next": ("qwen3_next", {**_DELTA_NET, **_EXPERTS, "shared_expert_intermediate_size": 16}),
    "Qwen3.5": ("qwen3_5_text", _DELTA_NET),
    "RWKV": ("rwkv", {"intermediate_size": 48, "context_length": 64}),
    "SmolLM3": ("smollm3", {**_DENSE, "no_rope_layer_interval": 2}),
}


def make_word_tokenizer():
    """Return a tokenizer whose token `i` is the word `w{i}`."""
    tokenizer = Tokenizer(models.WordLevel({f"w{index}": index for index in range(VOCABULARY_SIZE)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def build_family(name, **changes):
    """Return a Hugging Face model of the family `name`, with weights that are exact in bfloat16."""
    model_type, settings = FAMILIES[name]
    config = AutoConfig.for_model(model_type, vocab_size=VOCABULARY_SIZE, **_COMMON | settings | changes)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    for weight in model.parameters():  # Large enough for every weight and bias to matter.
        weight.copy_((weight + 0.2 * torch.randn_like(weight)).bfloat16())
    return model


def load_family(hf_model, **options):
    """Return our `Model` of a model from `build_family`."""
    import deduction_lab as dl

    return dl.load_model(
        hf_model, tokenizer=make_word_tokenizer(), start_token=False, answer_space=True, **options
    )


def make_prompts(hf_model, count=4, length=7, differing=(3, 5)):
    """Return random prompts. A random model has no task, so the answers are the words that corruption moves most."""
    clean = torch.randint(1, VOCABULARY_SIZE, (count, length), generator=torch.Generator().manual_seed(0))
    corrupt = clean.clone()
    corrupt[:, differing] = 1 + clean[:, differing] % (VOCABULARY_SIZE - 1)
    before, after = (hf_model(tokens, use_cache=False).logits[:, -1, 1:] for tokens in (clean, corrupt))
    words = np.array([f"w{index}" for index in range(VOCABULARY_SIZE)])
    return pd.DataFrame(
        {
            "clean": map(" ".join, words[clean.numpy()]),
            "corrupt": map(" ".join, words[corrupt.numpy()]),
            "answer": words[1 + (before - after).argmax(1).numpy()],
            "wrong_answer": words[1 + (before - after).argmin(1).numpy()],
        }
    )
