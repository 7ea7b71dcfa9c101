"""Selects the fastest backend that reproduces a model's own forward pass."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from deduction_lab.errors import InputError, get_first_line
from deduction_lab.patching.backends.decoder import Decoder
from deduction_lab.patching.backends.detection import detect_structures
from deduction_lab.patching.backends.fast import FastBackend
from deduction_lab.patching.backends.hooks import BridgeRunner, HookedBackend, LayerRunner, build_bridge
from deduction_lab.patching.backends.interface import Backend
from deduction_lab.patching.backends.precision import Arithmetic, choose_arithmetic
from deduction_lab.patching.backends.probe import Probe, check_logits_close, make_probe_prompts
from deduction_lab.patching.backends.structure import LayerStructure, UnsupportedModelError
from deduction_lab.patching.backends.upcasting import upcast_activations
from deduction_lab.patching.backends.visitor import UnknownAttentionOptionError
from deduction_lab.patching.choices import Precision
from deduction_lab.patching.model_copy import make_shallow_copy

log = logging.getLogger(__name__)
# bfloat16 activations are used only if they move the probe's patching effect by less than this fraction.
_MAX_BFLOAT16_EFFECT_ERROR = 0.05


class Selection(NamedTuple):
    """A model's backend, and the one to use where activations must be float32, if there is one."""

    backend: Backend
    float32_backend: Backend | None
    arithmetic: Arithmetic


def _describe_error(error: Exception) -> str:
    return (
        str(error)
        if isinstance(error, UnsupportedModelError)
        else f"{type(error).__name__}: {get_first_line(error)}"
    )


def _build_checked_backend(
    model: Any, structures: list[LayerStructure], arithmetic: Arithmetic, probe: Probe
) -> FastBackend:
    """Return a fast backend that passes `probe`. It skips the positions before a patch unless that fails."""
    backend = FastBackend(Decoder(model, structures, arithmetic))
    try:
        probe.check_backend(backend, arithmetic.activation_dtype)
    except (UnsupportedModelError, RuntimeError, KeyError):
        # Positions also meet outside attention and the token mixer, for example in a convolution of the keys.
        backend.decoder.skips_positions = False
        probe.check_backend(backend, arithmetic.activation_dtype)
    return backend


def _select_for_bfloat16(
    name: str, model: Any, structures: list[LayerStructure], arithmetic: Arithmetic
) -> Selection:
    """Check the engine with float32 activations, where rounding cannot hide an error, and then the rounding."""
    upcast_model, precise_arithmetic = (
        make_shallow_copy(model),
        replace(arithmetic, activation_dtype=torch.float32),
    )
    upcast_activations(upcast_model)
    try:
        probe = Probe(upcast_model)
    except RuntimeError:  # The model multiplies by a linear layer's weight without calling that layer.
        rounded = _build_checked_backend(model, structures, Arithmetic(model.dtype), Probe(model))
        return Selection(rounded, None, Arithmetic(model.dtype))
    precise = _build_checked_backend(model, structures, precise_arithmetic, probe)
    if arithmetic.activation_dtype != torch.float32:
        rounded = FastBackend(Decoder(model, structures, arithmetic))
        rounded.decoder.skips_positions = precise.decoder.skips_positions
        if (error := probe.measure_effect_error(rounded)) <= _MAX_BFLOAT16_EFFECT_ERROR:
            return Selection(rounded, precise, arithmetic)
        message = (
            "`%s` keeps its activations in float32: in bfloat16, the effect of a test patch is off by %.0f%%"
        )
        log.warning(message, name, 100 * error)
    return Selection(precise, precise, precise_arithmetic)


def _select_fast(name: str, model: Any, arithmetic: Arithmetic, bridge: Any) -> Selection:
    tokens, _ = make_probe_prompts(len(model.get_input_embeddings().weight), model.device)
    if bridge is not None:
        bridge_logits = HookedBackend(BridgeRunner(bridge)).compute_logits(tokens)
        check_logits_close(Probe(model).unpatched, bridge_logits, model.dtype, "unwrapped")
    structures = detect_structures(model, tokens)
    if model.dtype == torch.float32:
        backend = _build_checked_backend(model, structures, arithmetic, Probe(model))
        selection = Selection(backend, backend, arithmetic)
    else:
        selection = _select_for_bfloat16(name, model, structures, arithmetic)
    if others := sorted({branch for structure in structures for branch in structure.other_branches}):
        message = "the layers of `%s` also write through %s, which belong to no node and are never patched or ablated"
        log.warning(message, name, ", ".join(f"`{branch}`" for branch in others))
    return selection


def _build_bridge_backend(model: Any, bridge: Any) -> HookedBackend:
    backend = HookedBackend(BridgeRunner(build_bridge(model) if bridge is None else bridge))
    trace = backend.record_trace(
        make_probe_prompts(len(model.get_input_embeddings().weight), model.device)[0]
    )
    for layer, structure in enumerate(backend.structures):
        if trace.get_activation("z", layer).shape[2] != structure.head_count:
            raise UnsupportedModelError(
                f"its layer {layer} has a different head count than its configuration says"
            )
    if bridge is None:
        Probe(model).check_backend(backend, model.dtype)
    return backend


def _select_hooks(name: str, model: Any, bridge: Any, fast_error: Exception) -> HookedBackend:
    reason = _describe_error(fast_error)
    # TransformerLens might drop an unknown option too, and a short probe need not show that.
    if bridge is not None or not isinstance(fast_error, UnknownAttentionOptionError):
        try:
            backend = _build_bridge_backend(model, bridge)
            log.warning("`%s` takes one whole TransformerLens pass for each cell: %s", name, reason)
            return backend
        except Exception as error:
            reason = f"{reason}; through TransformerLens, {_describe_error(error)}"
            if bridge is not None:
                raise InputError(f"cannot patch `{name}`: {reason}") from None
    try:
        backend = HookedBackend(LayerRunner(model, reason))
    except Exception as error:
        raise InputError(f"cannot run `{name}` on token ids alone: {_describe_error(error)}") from None
    calls = (
        "`behaviour`" if "resid" in backend.structures[0].limitations else "`behaviour` and residual patching"
    )
    log.warning("`%s` supports only %s: %s", name, calls, reason)
    return backend


@torch.no_grad()
def select_backend(name: str, model: Any, precision: Precision, bridge: Any = None) -> Selection:
    """Return the fast backend for a Hugging Face `model`, or else TransformerLens's hooks, or else torch hooks.

    `name` is for messages. A user's `bridge` is what they mean to study, so `model`, which was taken out of it,
    must match it. Raises `InputError` if `precision` does not apply, or if the model or the bridge cannot be run.
    """
    arithmetic = choose_arithmetic(model, precision)
    try:
        return _select_fast(name, model, arithmetic, bridge)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # A layer of an unknown kind can fail in any way when it is called by itself.
        log.debug("the fast engine cannot run `%s`", name, exc_info=True)
        backend = _select_hooks(name, model, bridge, error)
    return Selection(backend, backend if model.dtype == torch.float32 else None, Arithmetic(model.dtype))
