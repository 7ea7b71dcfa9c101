"""Unpatched passes that keep their activations, or their gradients."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from deduction_lab.patching.backends.arguments import Arguments
from deduction_lab.patching.backends.attention import PerHead, Scoring, concatenate_kv_cache
from deduction_lab.patching.backends.decoder import Decoder
from deduction_lab.patching.backends.difference import RecordedRows
from deduction_lab.patching.backends.forward import Forward, LayerCache
from deduction_lab.patching.backends.interface import Point
from deduction_lab.patching.backends.linear import Linear

# Attention scores that can exceed this magnify half-precision rounding of the queries and keys too much.
_MAX_MIXED_SCORE = 2000


class Recording(Forward):
    """Keeps every activation, and the input and output of each linear layer before the point `z`.

    With `keeps_all_linears` it keeps those of the later linear layers too, which mixed precision needs.
    """

    trims_last_layer = False

    def __init__(
        self,
        decoder: Decoder,
        arguments: Arguments,
        prefix_caches: Sequence[LayerCache] = (),
        stop: int = 0,
        keeps_all_linears: bool = False,
    ) -> None:
        super().__init__(decoder, arguments, prefix_caches, stop)
        self.keeps_all_linears = keeps_all_linears
        self.activations: dict[tuple[Point, int], Tensor] = {}
        self.linear_inputs: dict[Linear, RecordedRows] = {}
        self.linear_outputs: dict[Linear, RecordedRows] = {}
        self.scorings: dict[int, Scoring] = {}
        self._called_linears: set[Linear] = set()
        self._caches: dict[int, dict[Hashable, Tensor]] = defaultdict(dict)

    def _preserve_tensor(self, tensor: Tensor) -> Tensor:
        return tensor.clone() if self.structure.modifies_in_place else tensor

    def hook_activation(self, point: Point, layer: int, activation: Tensor) -> Tensor:
        self.activations[point, layer] = self._preserve_tensor(activation[0])
        return activation

    def cache_tensor(self, key: Hashable, tensor: Tensor) -> None:
        self._caches[self.layer][key] = tensor

    def apply_linear(self, linear: Linear, x: Tensor) -> Tensor:
        y, is_repeated = linear(x), linear in self._called_linears
        self._called_linears.add(linear)
        if is_repeated:  # One recorded output cannot stand for several calls.
            self.linear_inputs.pop(linear, None)
            self.linear_outputs.pop(linear, None)
        # An expert's input has only the tokens that are routed to it.
        elif (self.keeps_all_linears or not self.is_after_heads) and x.shape[
            :-1
        ].numel() == self.shape.numel():
            self.linear_inputs[linear] = self._preserve_tensor(x).reshape(*self.shape[1:], -1)
            self.linear_outputs[linear] = self._preserve_tensor(y).reshape(*self.shape[1:], -1)
        return y

    def compute_attention(self, q: PerHead, k: PerHead, v: PerHead, scoring: Scoring) -> PerHead:
        self.scorings[self.layer] = scoring
        return super().compute_attention(q, k, v, scoring)

    @cached_property
    def sharp_layers(self) -> set[int]:
        """The layers whose attention scores can be so large that their queries and keys must be float32."""

        def bound_score(layer: int) -> Tensor:
            q, k = (self.activations[point, layer].norm(dim=-1).amax((0, 1)) for point in ("q", "k"))
            return (q.view(len(k), -1) * k[:, None]).max() * self.scorings[layer].scaling

        bounds = torch.stack([*map(bound_score, self.scorings)]).cpu().tolist() if self.scorings else []
        return {layer for layer, bound in zip(self.scorings, bounds, strict=True) if bound > _MAX_MIXED_SCORE}

    def build_cache(self, layer: int) -> LayerCache:
        """Return the cache of `layer` at every position, including those that this pass omitted."""
        if not self.prefix_caches:
            return self._caches[layer]
        prefix = self.prefix_caches[layer]
        return {key: concatenate_kv_cache(prefix[key], own) for key, own in self._caches[layer].items()}


class GradientForward(Forward):
    """Repeats a `recording` with a graph, and keeps each layer's activation at `point` to differentiate against."""

    def __init__(self, recording: Recording, point: Point) -> None:
        super().__init__(recording.decoder, recording.arguments, recording.prefix_caches)
        self._point, self._linear_outputs = point, recording.linear_outputs
        self.activations: dict[int, Tensor] = {}

    def apply_linear(self, linear: Linear, x: Tensor) -> Tensor:
        if linear not in self._linear_outputs:
            return linear(x)
        recorded = self._linear_outputs[linear][:, -self.shape[2] :]
        return linear.attach_gradient(x, recorded.reshape(*x.shape[:-1], -1))

    def hook_activation(self, point: Point, layer: int, activation: Tensor) -> Tensor:
        if point == self._point:
            self.activations[layer] = activation
            if self.structure.modifies_in_place:
                return activation.clone()
        return activation
