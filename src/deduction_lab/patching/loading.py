"""`load_model`: from a name, a directory or an object in memory to a model that is ready to patch."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from deduction_lab.devices import get_default_device
from deduction_lab.errors import InputError, get_first_line
from deduction_lab.patching.backends.torch_state import default_torch_state
from deduction_lab.patching.choices import Precision, WeightType, check_choice
from deduction_lab.patching.hub import FetchedModel, fetch_model, load_pretrained, wrap_load_errors
from deduction_lab.patching.memory import check_free_memory
from deduction_lab.patching.model import Model, build_model
from deduction_lab.patching.model_copy import make_shallow_copy, reject_user_hooks
from deduction_lab.patching.tokens import Tokenizer

# Checkpoint keys that cannot affect the next-token logits of a text prompt.
_IGNORABLE_KEY = re.compile(
    # Masks and position tables that older versions of transformers stored, and that are now computed.
    r"\.(attn|attention)\.bias$|(^|\.)(masked_bias|causal_mask|inv_freq|(cos|sin)_cached|position_ids|_extra_state)$"
    r"|\.attn\.embed_positions$"
    # Encoders of other modalities, multi-token prediction, and the heads of other tasks.
    r"|(^|\.)(visual|(vision|audio|image|video)_\w+|embed_(vision|audio)|(multi_modal|mm)_projector)(\.|$)"
    r"|(^|\.)(mtp|nextn)\w*\.|^(model\.)?(v_head|value_head|score|classifier|multiple_choice_head|medusa_head)\."
)


def _list_unused_keys(unexpected_keys: Iterable[str], config: Any) -> list[str]:
    """Return those of a checkpoint's `unexpected_keys` without which the model computes something else."""
    config = config.get_text_config()
    # Some families store their multi-token prediction layers after the last decoder layer.
    extra_count = getattr(config, "num_nextn_predict_layers", 0) or getattr(config, "num_mtp_layers", 0) or 0
    extra_layers = [f"layers.{config.num_hidden_layers + index}." for index in range(extra_count)]
    return sorted(
        key
        for key in unexpected_keys
        if not _IGNORABLE_KEY.search(key) and not any(layer in key for layer in extra_layers)
    )


def _resolve_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"cannot use the device {str(device)!r}: {get_first_line(error)}") from None


def _load_from_disk(fetched: FetchedModel, dtype: torch.dtype, device: torch.device) -> Any:
    config = load_pretrained(transformers.AutoConfig, fetched)
    is_text = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_text and type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        raise InputError(
            f"cannot load model `{fetched.name}`: a `{config.model_type}` is no causal language model"
        )
    loader = transformers.AutoModelForCausalLM if is_text else transformers.AutoModelForImageTextToText
    with wrap_load_errors(fetched.name), torch.device("meta"):
        weights = loader.from_config(config, trust_remote_code=False).num_parameters()
    check_free_memory(fetched.name, weights, dtype, device)
    options = {"dtype": dtype, "device_map": device, "use_safetensors": True, "attn_implementation": "eager"}
    model, report = load_pretrained(loader, fetched, **options, output_loading_info=True)
    if unused := _list_unused_keys(report["unexpected_keys"], config):
        raise InputError(
            f"cannot load model `{fetched.name}`: {len(unused)} weights in its files would be ignored, such as "
            f"{', '.join(unused[:3])}. Merge any adapter with `merge_and_unload()`, dequantize a quantized model, "
            "or correct config.json, and save the result"
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"cannot load model `{fetched.name}`: its files lack weights such as {missing[0]}")
    return model.eval().requires_grad_(False)


def _copy_from_memory(name: str, model: Any, dtype: torch.dtype, device: torch.device) -> Any:
    shared = make_shallow_copy(model)
    moved = [w for w in shared.parameters() if w.dtype != dtype or w.device != device]
    check_free_memory(name, sum(weight.numel() for weight in moved), dtype, device)
    shared = make_shallow_copy(shared, device, dtype)
    shared.config._attn_implementation = "eager"  # The others may skip part of the model, such as a soft cap.
    return shared


@default_torch_state()
def load_model(
    name: str | Path | FetchedModel | nn.Module,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    start_token: bool | None = None,
    answer_space: bool | None = None,
    chat: bool = False,
    chat_options: Mapping[str, Any] | None = None,
    device: str | torch.device | None = None,
    dtype: WeightType | torch.dtype = "float32",
    precision: Precision = "auto",
    batch_tokens: int = 0,
) -> Model:
    """Load a hub model or a local directory, or take a Hugging Face model or a TransformerLens bridge from memory.

    An object in memory is left as it was, and shares its weights. docs/models.md describes the options.
    Raises InputError if an option is invalid, or the model cannot be loaded exactly as it was saved.
    """
    type_name = str(dtype).removeprefix("torch.")
    check_choice("dtype", type_name, WeightType)
    check_choice("precision", precision, Precision)
    weight_type: torch.dtype = getattr(torch, type_name)

    if revision and not isinstance(name, str | Path):
        raise InputError(f"`revision` is {revision!r}, but only a model's name on the hub has revisions")

    source, bridge = name if isinstance(name, nn.Module) else None, None
    if source is None:
        fetched = name if isinstance(name, FetchedModel) else fetch_model(str(name), revision)
        label, device = fetched.name, _resolve_device(device or get_default_device())
        model = _load_from_disk(fetched, weight_type, device)
        tokenizer = load_pretrained(transformers.AutoTokenizer, fetched) if tokenizer is None else tokenizer
    else:
        reject_user_hooks(source)
        hf_model: Any = source
        if hasattr(hf_model, "run_with_hooks") and hasattr(hf_model, "original_model"):
            bridge, hf_model, tokenizer = (
                hf_model,
                hf_model.original_model,
                hf_model.tokenizer if tokenizer is None else tokenizer,
            )
        if not isinstance(hf_model, transformers.PreTrainedModel) or hf_model.get_output_embeddings() is None:
            raise InputError(
                f"cannot patch a {type(hf_model).__name__}: pass a Hugging Face causal language model with its head, "
                "or a TransformerLens bridge. Merge a PEFT adapter first, with `merge_and_unload()`"
            )
        if tokenizer is None:
            raise InputError(
                "a model from memory needs its tokenizer: load_model(model, tokenizer=tokenizer)"
            )
        label, device = (
            hf_model.name_or_path or type(hf_model).__name__,
            _resolve_device(device or hf_model.device),
        )
        model = _copy_from_memory(label, hf_model, weight_type, device)

    with wrap_load_errors(label):
        wrapped_tokenizer = Tokenizer(
            tokenizer, model.config.get_text_config(), start_token, answer_space, chat, chat_options
        )
    return build_model(
        label,
        model,
        wrapped_tokenizer,
        precision=precision,
        batch_tokens=batch_tokens,
        bridge=bridge,
        source=source,
    )
