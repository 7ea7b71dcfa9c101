"""The patched pass: many variants of one recorded pass, computed together."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from deduction_lab.patching.backends.attention import KeyValues, PerHead, Scoring
from deduction_lab.patching.backends.difference import Difference, RecordedRows
from deduction_lab.patching.backends.forward import Forward, HiddenStates, LayerCache
from deduction_lab.patching.backends.interface import Activation, ActivationEdit, Point, Variant
from deduction_lab.patching.backends.linear import DenseMlp, Linear
from deduction_lab.patching.backends.recording import Recording


def get_entry_layer(variant: Variant) -> int:
    """Return the first layer that `variant` must run. Editing a layer's output edits the next layer's input."""
    return min(edit.layer + (edit.point == "resid") for edit in variant)


class PatchedForward(Forward):
    """`variants` of the recorded pass `base`. Each joins the batch at the first layer that it changes:

        layer       3       4       5       6
        variant 0   edit ─▶ run ──▶ run ──▶ run (last token only)
        variant 1           edit ─▶ run ──▶ run

    With `mixed`, linear layers use the difference form of difference.py.
    """

    def __init__(
        self, base: Recording, prefix_caches: Sequence[LayerCache], variants: Sequence[Variant], mixed: bool
    ) -> None:
        super().__init__(base.decoder, base.arguments, prefix_caches)
        self._base, self._variants, self._is_mixed = base, variants, mixed and base.keeps_all_linears
        self._form = base.decoder.arithmetic.difference_form
        # The layer that, in every variant, equals the recorded pass up to its point `z`, and is not recomputed.
        self.unchanged_layer: int | None = None
        self._last_difference: tuple[Tensor, Difference] | None = None
        self._edits: dict[tuple[Point, int], list[tuple[int, ActivationEdit]]] = defaultdict(list)
        for index, variant in enumerate(variants):
            for edit in variant:
                self._edits[edit.point, edit.layer].append((index, edit))

    def run_variants(self, start: int, until: Point, last_layer: int) -> Tensor:
        """Return every variant's activation at the point `until` of `last_layer`, from position `start` on.

        The variants must be sorted by `get_entry_layer`.
        """
        entries, running = [get_entry_layer(variant) for variant in self._variants], list[HiddenStates]()
        for layer in range(entries[0], last_layer + 2):
            recorded = self._base.activations["resid", layer - 1]
            recorded = recorded[:, -1 if layer == self.decoder.layers else start - self.stop :]
            joining = [
                self._edit_input(index, recorded) for index, entry in enumerate(entries) if entry == layer
            ]
            hidden_states = torch.cat(running + joining) if joining else running[0]
            if layer > last_layer:
                break
            inputs = {("resid", layer - 1), ("q", layer), ("k", layer), ("v", layer)}
            if not running and inputs.isdisjoint(self._edits):
                self.unchanged_layer = layer
            running = [self.run_layer(layer, hidden_states, until if layer == last_layer else "resid")]
            if layer == last_layer and until != "resid":
                return running[0]
        return hidden_states

    def _edit_input(self, index: int, recorded: Activation) -> HiddenStates:
        """Return the input of the entry layer of variant `index`."""
        variant = self._variants[index]
        for edit in variant:
            if edit.layer < get_entry_layer(variant):
                recorded = edit.apply_to(recorded)
        return recorded[None]

    def hook_activation(self, point: Point, layer: int, activation: Tensor) -> Tensor:
        edits = [
            (index, edit) for index, edit in self._edits.get((point, layer), ()) if index < len(activation)
        ]
        if edits:
            activation = activation.clone()
            for index, edit in edits:
                activation[index] = edit.apply_to(activation[index])
        return activation

    def _slice_recorded(self, recorded: Tensor) -> RecordedRows:
        return recorded[:, -self.shape[2] :]

    def _tile_recorded(self, recorded: Tensor, variant_count: int) -> Tensor:
        """Return a copy of a `recorded` tensor at the current positions for each of `variant_count` variants."""
        return self._slice_recorded(recorded).repeat(variant_count, *[1] * (recorded.ndim - 1))

    def _is_recorded(self, linear: Linear, x: Tensor) -> bool:
        return linear in self._base.linear_outputs and x.shape[:-1].numel() == self.shape.numel()

    def _encode_input(self, linear: Linear, x: Tensor) -> Difference:
        # The projections of queries, keys and values often read the same input.
        if self._last_difference is None or self._last_difference[0] is not x:
            x0 = self._slice_recorded(self._base.linear_inputs[linear])
            self._last_difference = x, self._form.encode_difference(x.reshape(*self.shape, -1), x0)
        difference = self._last_difference[1]
        if self.structure.modifies_in_place:
            self._last_difference = None
        return difference

    def apply_linear(self, linear: Linear, x: Tensor) -> Tensor:
        if not self._is_recorded(linear, x):
            return linear(x)
        y0 = self._base.linear_outputs[linear]
        if self.layer == self.unchanged_layer and not self.is_after_heads:
            return self._tile_recorded(y0, self.shape[0]).view(*x.shape[:-1], -1)
        if not self._is_mixed or (not self.is_after_heads and self.layer in self._base.sharp_layers):
            return linear(x)
        y = self._form.compute_output(linear, self._encode_input(linear, x), self._slice_recorded(y0))
        return y.view(*x.shape[:-1], -1)

    def run_dense_mlp(self, mlp: DenseMlp, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        kernels = self.decoder.arithmetic.fused_kernels
        if not kernels or not self._is_mixed or not self._is_recorded(mlp.gate, x):
            return forward(x)
        gate0, up0, down0 = (
            self._slice_recorded(self._base.linear_outputs[linear])
            for linear in (mlp.gate, mlp.up or mlp.gate, mlp.down)
        )
        hidden = kernels.encode_hidden_difference(mlp, self._encode_input(mlp.gate, x), gate0, up0)
        return kernels.compute_output(mlp.down, hidden, down0).view(x.shape)

    def get_shared_kv(self, source: int) -> KeyValues:
        """Variants that joined after the layer `source` take its recorded keys and values."""
        computed = self.shared_kv.get(source)
        late_count = self.shape[0] - (len(computed[0]) // self.shape[1] if computed else 0)
        if computed and not late_count:
            return computed
        k, v = (self._tile_recorded(recorded, late_count) for recorded in self._base.shared_kv[source])
        return (torch.cat([computed[0], k]), torch.cat([computed[1], v])) if computed else (k, v)

    def _get_unchanged_z(self) -> Tensor | None:
        z = self._base.activations.get(("z", self.layer)) if self.layer == self.unchanged_layer else None
        return None if z is None else self._tile_recorded(z, self.shape[0])

    def compute_attention(self, q: PerHead, k: PerHead, v: PerHead, scoring: Scoring) -> PerHead:
        # In an unchanged layer only the shape matters: a gate may follow, so `head_output` restores the values.
        z = self._get_unchanged_z()
        return super().compute_attention(q, k, v, scoring) if z is None else z

    def visit_head_output(self, x: Tensor) -> Tensor:
        z = self._get_unchanged_z()
        return super().visit_head_output(x if z is None else z.view(x.shape))

    def compute_mixer(self, forward: Callable[..., Tensor], x: Tensor) -> Tensor:
        z = self._get_unchanged_z() if self.structure.has_mixer_node else None
        return super().compute_mixer(forward, x) if z is None else z[:, :, 0]
