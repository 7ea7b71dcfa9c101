"""The base class of the fast engine's passes: several variants of a batch, over its last positions only."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress

from jaxtyping import Float
from torch import Tensor

from deduction_lab.patching.backends.arguments import Arguments
from deduction_lab.patching.backends.attention import (
    KeyValues,
    PerHead,
    Scoring,
    compute_attention_output,
    concatenate_kv_cache,
)
from deduction_lab.patching.backends.decoder import Decoder
from deduction_lab.patching.backends.interface import Point
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.backends.visitor import StopForward, Visitor

HiddenStates = Float[Tensor, "variant prompt position width"]
# What later positions need from earlier ones in one layer, each as (prompt, position, …): attention's "k" and "v",
# a token mixer's "mixer_input", and under each `Linear` of that mixer, its output.
LayerCache = Mapping[Hashable, Tensor]


class _KeysComputed(Exception):
    """Ends a call of the last layer that only had to compute the keys and values."""


class Forward(Visitor):
    """A pass over the positions before `stop`, or over all. Subclasses record it or patch it.

    The hidden states may omit leading positions. `prefix_caches` must then cover them, for each layer.
    """

    # Only the last position of the last layer's output is ever read.
    trims_last_layer = True

    def __init__(
        self, decoder: Decoder, arguments: Arguments, prefix_caches: Sequence[LayerCache] = (), stop: int = 0
    ) -> None:
        self.decoder, self.arguments, self.prefix_caches = decoder, arguments, prefix_caches
        self.stop = stop or arguments.length
        # The keys and values of the layers whose successors reuse them.
        self.shared_kv: dict[int, KeyValues] = {}

    def hook_activation(self, point: Point, layer: int, activation: Tensor) -> Tensor:
        """Return what the model continues with, given an `activation` of (variant, prompt, position, …)."""
        return activation

    def cache_tensor(self, key: Hashable, tensor: Tensor) -> None:
        """Receive an entry of the current layer's `LayerCache`, at this pass's own positions."""

    def apply_linear(self, linear: Linear, x: Tensor) -> Tensor:
        """Return the output of a linear layer at this pass's own positions."""
        return linear(x)

    def run_layer(self, layer: int, hidden_states: HiddenStates, until: Point = "resid") -> Tensor:
        """Return the output of `layer`, or its activation at the point `until`."""
        self.layer, self.structure, self._until = layer, self.decoder.structures[layer], until
        self._kv: KeyValues | None = None
        is_trimmed = self.trims_last_layer and layer == self.decoder.layers - 1 and hidden_states.shape[2] > 1
        try:
            if is_trimmed and self.decoder.skips_positions and not self.structure.has_mixer:
                # All positions run as far as their keys and values, and then the last position runs alone.
                if self.structure.head_count:
                    with suppress(_KeysComputed):
                        self._call_layer(hidden_states, keys_only=True)
                hidden_states = hidden_states[:, :, -1:]
            output = self._call_layer(hidden_states, keys_only=False)
        except StopForward as stop:
            return stop.value
        return self.hook_activation("resid", layer, output[:, :, -1:] if is_trimmed else output)

    def run_layers(self, hidden_states: HiddenStates) -> HiddenStates:
        """Return the last layer's output for the first layer's input."""
        for layer in range(self.decoder.layers):
            hidden_states = self.run_layer(layer, hidden_states)
        return hidden_states

    def _call_layer(self, hidden_states: HiddenStates, keys_only: bool) -> HiddenStates:
        self.shape, self._keys_only, self._is_in_mixer = hidden_states.shape[:3], keys_only, False
        # Whether the call has passed the layer's point `z`, before which no edit of `z` or `mlp` has an effect.
        self.is_after_heads = not (self.structure.head_count or self.structure.has_mixer)
        arguments = self.arguments.slice_positions(self.layer, self.stop - self.shape[2], self.stop)
        return self.decoder.call_layer(self.layer, hidden_states.flatten(0, 1), arguments, self).reshape(
            hidden_states.shape
        )

    def _visit_point(self, point: Point, activation: Tensor) -> Tensor:
        activation = self.hook_activation(point, self.layer, activation.unflatten(0, self.shape[:2]))
        if point == self._until:
            raise StopForward(activation)
        return activation.flatten(0, 1)

    def _prepend_prefix(self, key: Hashable, tensor: Tensor) -> Tensor:
        """Return `tensor` extended by the cached positions that this pass omits."""
        self.cache_tensor(key, tensor)
        if not (omitted := self.stop - tensor.shape[1]):
            return tensor
        return concatenate_kv_cache(self.prefix_caches[self.layer][key][:, :omitted], tensor)

    def project(self, linear: Linear, x: Tensor) -> Tensor:
        if not self._is_in_mixer:
            return self.apply_linear(linear, x)
        # A mixer runs over all positions, but the outputs of its linear layers at the omitted ones are cached.
        omitted = self.stop - self.shape[2]
        is_per_position = x.shape[:-1] == (self.shape[:2].numel(), self.stop)
        if not is_per_position or (omitted and linear not in self.prefix_caches[self.layer]):
            return linear(x)
        y = self._prepend_prefix(linear, self.apply_linear(linear, x[:, omitted:]))
        return y.clone() if self.structure.modifies_in_place else y

    def get_shared_kv(self, source: int) -> KeyValues:
        """Return the keys and values of the layer `source` for the current layer call's rows."""
        return self.shared_kv[source]

    def compute_attention(self, q: PerHead, k: PerHead, v: PerHead, scoring: Scoring) -> PerHead:
        """Return the heads' outputs. `k` and `v` may omit leading positions."""
        kv_cache = None
        if omitted := self.stop - k.shape[1]:
            cache = self.prefix_caches[self.layer]
            kv_cache = cache["k"][:, :omitted], cache["v"][:, :omitted]
        kernels = self.decoder.arithmetic.fused_kernels
        output = kernels.try_attention(q, k, v, scoring, kv_cache) if kernels else None
        return compute_attention_output(q, k, v, scoring, kv_cache) if output is None else output

    def attend(self, q: PerHead, k: PerHead, v: PerHead, scoring: Scoring) -> PerHead:
        if self._kv is None:
            if self.structure.kv_source is not None:
                k, v = self.get_shared_kv(self.structure.kv_source)
            self._kv = self._visit_point("k", k), self._visit_point("v", v)
            self.cache_tensor("k", self._kv[0])
            self.cache_tensor("v", self._kv[1])
            if self.layer in self.decoder.kv_sources:
                self.shared_kv[self.layer] = self._kv
        if self._keys_only:
            raise _KeysComputed
        output = self.compute_attention(self._visit_point("q", q), *self._kv, scoring)
        self.is_after_heads = self.structure.output_projection is None
        return output

    def visit_head_output(self, x: Tensor) -> Tensor:
        self.is_after_heads = True
        z = x.reshape(self.shape[:2].numel(), self.shape[2], self.structure.head_count, -1)
        return self._visit_point("z", z).reshape(x.shape)

    def compute_mixer(self, forward: Callable[..., Tensor], x: Tensor) -> Tensor:
        """Return a token mixer's output at this pass's own positions, by running it over all positions."""
        start = self.stop - x.shape[1]
        extensions = self.arguments.get_prefix_extensions(self.layer, start, self.stop)
        self._is_in_mixer = True
        output = forward(self._prepend_prefix("mixer_input", x), extensions)
        self._is_in_mixer = False
        return output[:, start:]

    def run_mixer(self, forward: Callable[..., Tensor], x: Tensor) -> Tensor:
        output = self.compute_mixer(forward, x)
        if not self.structure.has_mixer_node:
            return output
        self.is_after_heads = True
        return self._visit_point("z", output[:, :, None])[:, :, 0]

    def visit_mlp_output(self, output: Tensor) -> Tensor:
        return self._visit_point("mlp", output.reshape(-1, self.shape[2], output.shape[-1])).reshape(
            output.shape
        )
