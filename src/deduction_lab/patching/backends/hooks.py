"""The fallback backend: one whole forward pass for each variant, with hooks.

TransformerLens provides every point, for the architectures that it knows. Torch hooks on the layers provide the
residual stream for any other model.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Protocol, get_args

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from deduction_lab.errors import InputError
from deduction_lab.patching.backends.interface import (
    Activation,
    ActivationEdit,
    Point,
    TokenIds,
    Variant,
    compute_metric_gradients,
)
from deduction_lab.patching.backends.probe import make_probe_tokens
from deduction_lab.patching.backends.structure import (
    PROBE_SHAPES,
    LayerStructure,
    StreamLayout,
    UnsupportedModelError,
    find_layers,
    get_main_input,
    get_main_output,
    map_main_output,
)
from deduction_lab.patching.metrics import BatchMetric, Logits, Values
from deduction_lab.patching.model_copy import make_shallow_copy
from deduction_lab.patching.nodes import Head

HOOK_NAMES = {
    "q": "blocks.{}.attn.hook_q",
    "k": "blocks.{}.attn.hook_k",
    "v": "blocks.{}.attn.hook_v",
    "z": "blocks.{}.attn.hook_z",
    "mlp": "blocks.{}.hook_mlp_out",
    "resid": "blocks.{}.hook_resid_post",
    "pattern": "blocks.{}.attn.hook_pattern",
}
Location = tuple[str, int]  # A point and a layer.
Hooks = Mapping[Location, Callable[[Tensor], Tensor]]


class HookRunner(Protocol):
    """Runs a whole model with hooks at its `points`."""

    points: Sequence[str]
    structures: Sequence[LayerStructure]

    def run_with_hooks(self, tokens: TokenIds, hooks: Hooks) -> Float[Tensor, "prompt position token"]:
        """Return the logits of `tokens`, with each activation replaced by the result of its hook."""

    def compute_ov_circuit(self, head: Head, tokens: list[int]) -> Float[Tensor, "attended output"]:
        """Return W_E W_V W_O W_U of `head` over `tokens`."""


def build_bridge(model: Any) -> Any:
    """Return a TransformerLens bridge around a shallow copy of a Hugging Face `model`.

    This avoids `boot_transformers`, which runs `pip install` when a multimodal model lacks its processor.
    """
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    model = make_shallow_copy(model)
    bridge = build_bridge_from_module(model, type(model).__name__, hf_config=model.config)
    bridge.eval()
    bridge.requires_grad_(False)
    return bridge


class BridgeRunner:
    """A `HookRunner` on a TransformerLens `bridge`."""

    def __init__(self, bridge: Any) -> None:
        self._bridge = bridge
        self.points: Sequence[str] = get_args(Point)
        structure = LayerStructure(head_count=bridge.cfg.n_heads, mlp_branches=("mlp",))
        self.structures: Sequence[LayerStructure] = [structure] * bridge.cfg.n_layers

    def run_with_hooks(self, tokens: TokenIds, hooks: Hooks) -> Float[Tensor, "prompt position token"]:
        def adapt_hook(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
            return lambda activation, hook: function(activation)

        named = [
            (HOOK_NAMES[point].format(layer), adapt_hook(hook)) for (point, layer), hook in hooks.items()
        ]
        return self._bridge.run_with_hooks(tokens, fwd_hooks=named)

    def compute_ov_circuit(self, head: Head, tokens: list[int]) -> Float[Tensor, "attended output"]:
        bridge, weights = self._bridge, self._bridge.blocks[head.layer].attn
        value = weights.W_V[head.head * len(weights.W_V) // bridge.cfg.n_heads]
        return (bridge.W_E[tokens] @ value @ weights.W_O[head.head] @ bridge.W_U[:, tokens]).float()


class LayerRunner:
    """A `HookRunner` with torch hooks on the layers of a Hugging Face `model`: only the residual stream.

    `reason` says why the other points cannot be patched. If the layers cannot be hooked either, only logits remain.
    """

    def __init__(self, model: Any, reason: str) -> None:
        self._model, self._reason = make_shallow_copy(model), reason
        limitations = dict.fromkeys([*get_args(Point), "pattern"], reason)
        self.points: Sequence[str] = ()
        try:
            self._layers = find_layers(self._model)
            layer_count, self._layout = len(self._layers), self._detect_layout()
            self.points = ("resid",)
            del limitations["resid"]
        except UnsupportedModelError as error:
            layer_count, limitations["resid"] = 1, str(error)
        self.structures: Sequence[LayerStructure] = [LayerStructure(limitations=limitations)] * layer_count

    def _detect_layout(self) -> StreamLayout:
        calls: list[tuple[Any, Any, Tensor]] = []

        def record_call(layer: Any, args: Any, kwargs: Any, output: Any) -> None:
            calls.append((layer, get_main_input(args, kwargs), get_main_output(output).clone()))

        shapes, vocabulary_size = [], len(self._model.get_input_embeddings().weight)
        for tokens in make_probe_tokens(vocabulary_size, self._model.device, PROBE_SHAPES):
            calls.clear()
            with ExitStack() as stack:
                for layer in self._layers:
                    stack.enter_context(layer.register_forward_hook(record_call, with_kwargs=True))
                self._model(input_ids=tokens, use_cache=False)
            if [layer for layer, _, _ in calls] != list(self._layers):
                raise UnsupportedModelError("it does not run each of its layers once, in order")
            for (_, _, output), (_, next_input, _) in pairwise(calls):
                # Some models rescale the hidden states between layers.
                if (
                    not isinstance(next_input, Tensor)
                    or next_input.shape != output.shape
                    or (
                        F.cosine_similarity(output.flatten().float(), next_input.flatten().float(), 0) < 0.999
                    )
                ):
                    raise UnsupportedModelError("one layer's output is not the next layer's input")
            shapes.append(calls[0][2].shape)
        return StreamLayout.from_shapes(shapes)

    def _apply_hook(self, hook: Callable[[Tensor], Tensor], module: Any, args: Any, output: Any) -> Any:
        layout = self._layout
        return map_main_output(
            output, lambda x: layout.unflatten_streams(hook(layout.flatten_streams(x))).clone()
        )

    def run_with_hooks(self, tokens: TokenIds, hooks: Hooks) -> Float[Tensor, "prompt position token"]:
        with ExitStack() as stack:
            for (point, layer), hook in hooks.items():
                if point not in self.points:
                    raise InputError(f"cannot read `{point}` in this model: {self._reason}")
                stack.enter_context(
                    self._layers[layer].register_forward_hook(partial(self._apply_hook, hook))
                )
            return self._model(input_ids=tokens, use_cache=False).logits

    def compute_ov_circuit(self, head: Head, tokens: list[int]) -> Float[Tensor, "attended output"]:
        raise InputError(f"cannot read the matrices of {head}: {self._reason}")


def _run_forward(
    runner: HookRunner, tokens: TokenIds, edits: Variant = (), locations: Sequence[Location] = ()
) -> tuple[Logits, dict[Location, Tensor]]:
    """Return the last position's logits under `edits`, and the activations at `locations`."""
    activations = {}

    def apply_hook(location: Location, activation: Tensor) -> Tensor:
        for edit in edits:
            if (edit.point, edit.layer) == location:
                activation = edit.apply_to(activation)
        if location in locations:
            if torch.is_grad_enabled():
                activation = activation + torch.zeros_like(activation, requires_grad=True)
            activations[location] = activation
        return activation

    hooked = {*locations, *((edit.point, edit.layer) for edit in edits)}
    logits = runner.run_with_hooks(tokens, {location: partial(apply_hook, location) for location in hooked})
    for point, layer in set(locations) - set(activations):
        raise UnsupportedModelError(f"the hook {HOOK_NAMES[point].format(layer)} is never called")
    return logits[:, -1].to(torch.float32, copy=True), activations


class HookedTrace:
    """A `Trace` of `tokens` that repeats the whole pass for each variant."""

    def __init__(self, runner: HookRunner, tokens: TokenIds) -> None:
        self._runner, self._tokens, self._layers = runner, tokens, range(len(runner.structures))
        locations = [(point, layer) for point in runner.points for layer in self._layers]
        self._logits, self._activations = _run_forward(runner, tokens, (), locations)

    def _read_activation(self, edits: Variant, location: Location) -> Tensor:
        return _run_forward(self._runner, self._tokens, edits, [location])[1][location]

    def get_activation(self, point: Point, layer: int) -> Activation:
        return self._activations[point, layer]

    def compute_pattern(self, layer: int) -> Float[Tensor, "prompt head query key"]:
        return self._read_activation((), ("pattern", layer)).float()

    def compute_logits(self) -> Logits:
        return self._logits

    def compute_metric(self, measure: BatchMetric) -> Values:
        return measure.compute_from_logits(self._logits)

    @torch.enable_grad()
    def compute_gradients(self, point: Point, measure: BatchMetric) -> dict[int, Activation]:
        locations = [(point, layer) for layer in self._layers]
        logits, activations = _run_forward(self._runner, self._tokens, (), locations)
        return dict(
            enumerate(
                compute_metric_gradients(
                    measure.compute_from_logits(logits), [activations[key] for key in locations]
                )
            )
        )

    def run_patched(
        self, variants: Sequence[Variant], measure: BatchMetric, mixed: bool
    ) -> Float[Tensor, "variant prompt"]:
        return torch.stack(
            [
                measure.compute_from_logits(_run_forward(self._runner, self._tokens, edits)[0])
                for edits in variants
            ]
        )

    def compute_patched_activations(
        self,
        variants: Sequence[Variant],
        point: Point,
        layer: int,
        part: Callable[[Tensor], Tensor],
        mixed: bool,
    ) -> list[Activation]:
        return [part(self._read_activation(variant, (point, layer))).clone() for variant in variants]

    def make_cursor(self) -> "HookedCursor":
        return HookedCursor(self._runner, self._tokens)


@dataclass(frozen=True)
class HookedCursor:
    """A `Cursor` that accumulates its edits, and runs the whole model for each result."""

    runner: HookRunner
    tokens: TokenIds
    layer: int = 0
    edits: tuple[ActivationEdit, ...] = ()

    def read_activation(self, point: Point, edits: Variant) -> Activation:
        location = (point, self.layer)
        return _run_forward(self.runner, self.tokens, (*self.edits, *edits), [location])[1][location]

    def advance_layer(self, edits: Variant) -> "HookedCursor":
        return replace(self, layer=self.layer + 1, edits=(*self.edits, *edits))

    def compute_metric(self, measure: BatchMetric) -> Values:
        return measure.compute_from_logits(_run_forward(self.runner, self.tokens, self.edits)[0])


class HookedBackend:
    """A `Backend` on a `HookRunner`."""

    def __init__(self, runner: HookRunner) -> None:
        self._runner, self.structures = runner, runner.structures

    def compute_logits(self, tokens: TokenIds) -> Logits:
        return _run_forward(self._runner, tokens)[0]

    def record_trace(self, tokens: TokenIds) -> HookedTrace:
        return HookedTrace(self._runner, tokens)

    def record_pair(
        self, base: TokenIds, source: TokenIds, shared: int, mixed: bool
    ) -> tuple[HookedTrace, HookedTrace]:
        return self.record_trace(base), self.record_trace(source)

    def make_cursor(self, tokens: TokenIds, remembers: bool) -> HookedCursor:
        return HookedCursor(self._runner, tokens)

    def compute_ov_circuit(self, head: Head, tokens: Sequence[int]) -> Float[Tensor, "attended output"]:
        return self._runner.compute_ov_circuit(head, list(tokens))
