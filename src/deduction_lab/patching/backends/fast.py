"""The fast backend: it computes only the layers and positions that a patch can change."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, groupby

import torch
from jaxtyping import Float
from torch import Tensor

from deduction_lab.allocator import reuse_freed_memory
from deduction_lab.patching.backends.arguments import Arguments, LayerArguments
from deduction_lab.patching.backends.attention import KeyValues, compute_attention_pattern
from deduction_lab.patching.backends.decoder import Decoder
from deduction_lab.patching.backends.forward import Forward, HiddenStates, LayerCache
from deduction_lab.patching.backends.interface import (
    Activation,
    Point,
    TokenIds,
    Variant,
    compute_metric_gradients,
)
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.backends.ov_circuit import compute_ov_circuit
from deduction_lab.patching.backends.patched import PatchedForward, get_entry_layer
from deduction_lab.patching.backends.recording import GradientForward, Recording
from deduction_lab.patching.backends.threads import run_in_threads
from deduction_lab.patching.metrics import BatchMetric, Logits, Values
from deduction_lab.patching.nodes import Head

_MAX_LOGITS_PER_CHUNK = 2**24
# The cached keys and values of this many positions take the memory of one token in a pass.
_CACHED_POSITIONS_PER_TOKEN = 8
# Token mixers pad a prompt to a chunk of about this length.
_MIXER_CHUNK_LENGTH = 64


def _compute_final_metric(
    decoder: Decoder, last: Float[Tensor, "variant prompt width"], measure: BatchMetric
) -> Float[Tensor, "variant prompt"]:
    token_count = len(decoder.unembedding.weight) if measure.tokens is None else measure.tokens.shape[1]
    chunks = last.split(max(1, _MAX_LOGITS_PER_CHUNK // (token_count * last.shape[1])))
    return torch.cat([measure(decoder.compute_logits(chunk, measure.tokens)) for chunk in chunks])


class FastTrace:
    """A `LayerwiseTrace`: runs `recording` on the first layer's input `embedded`.

    A patched pass holds about `pass_tokens` tokens.
    """

    def __init__(self, recording: Recording, embedded: Activation, pass_tokens: int) -> None:
        self.recording, self._decoder, self._pass_tokens = recording, recording.decoder, pass_tokens
        self._prompt_count, self._start = len(embedded), recording.stop - embedded.shape[1]
        recording.activations["resid", -1] = embedded
        self._last = recording.run_layers(embedded[None])[:, :, -1]

    @cached_property
    def caches(self) -> list[LayerCache]:
        """Each layer's cache at every position."""
        return [self.recording.build_cache(layer) for layer in range(self._decoder.layers)]

    def get_layer_arguments(self, layer: int, position_count: int | None = None) -> LayerArguments:
        stop = self.recording.stop
        return self.recording.arguments.slice_positions(
            layer, stop - position_count if position_count else self._start, stop
        )

    def get_kv_cache(self, layer: int) -> KeyValues | None:
        cache = self.recording.prefix_caches[layer] if self._start else {}
        return (cache["k"], cache["v"]) if "k" in cache else None

    def get_projection_output(self, linear: Linear) -> Activation:
        return self.recording.linear_outputs[linear]

    def compute_final_metric(
        self, last: Float[Tensor, "variant prompt width"], measure: BatchMetric
    ) -> Float[Tensor, "variant prompt"]:
        return _compute_final_metric(self._decoder, last, measure)

    def get_activation(self, point: Point, layer: int) -> Activation:
        return self.recording.activations[point, layer]

    def compute_pattern(self, layer: int) -> Float[Tensor, "prompt head query key"]:
        return compute_attention_pattern(
            self.get_activation("q", layer), self.caches[layer]["k"], self.recording.scorings[layer]
        )

    def compute_logits(self) -> Logits:
        return self._decoder.compute_logits(self._last)[0]

    def compute_metric(self, measure: BatchMetric) -> Values:
        return self.compute_final_metric(self._last, measure)[0]

    @torch.enable_grad()
    def compute_gradients(self, point: Point, measure: BatchMetric) -> dict[int, Activation]:
        forward = GradientForward(self.recording, point)
        last = forward.run_layers(self.get_activation("resid", -1)[None].detach().requires_grad_())[:, :, -1]
        gradients = compute_metric_gradients(
            self.compute_final_metric(last, measure)[0], [*forward.activations.values()]
        )
        return {layer: gradient[0] for layer, gradient in zip(forward.activations, gradients, strict=True)}

    def _count_variants_per_pass(self, start: int) -> int:
        stop = self.recording.stop
        # Each variant also gets a copy of the cached keys and values.
        token_count = max(stop - start, stop / _CACHED_POSITIONS_PER_TOKEN)
        if any(structure.has_mixer for structure in self._decoder.structures):
            token_count = max(stop, _MIXER_CHUNK_LENGTH)
        return max(1, round(self._pass_tokens / (self._prompt_count * token_count)))

    def _run_passes(
        self,
        variants: Sequence[Variant],
        point: Point,
        layer: int,
        select: Callable[[Tensor], Tensor],
        mixed: bool,
    ) -> dict[int, Activation]:
        """Map each variant's index to `select` of its activation. Variants that start at one position share passes."""
        starts = [
            max(self._start, min(edit.first for edit in variant)) if self._decoder.skips_positions else 0
            for variant in variants
        ]
        order = sorted(
            range(len(variants)), key=lambda index: (starts[index], get_entry_layer(variants[index]))
        )

        def run_pass(
            indices: list[int], start: int, caches: Sequence[LayerCache]
        ) -> list[tuple[int, Activation]]:
            forward = PatchedForward(self.recording, caches, [variants[index] for index in indices], mixed)
            activations = forward.run_variants(start, point, layer)
            return [(index, select(own).clone()) for index, own in zip(indices, activations, strict=True)]

        passes = []
        for start, group in groupby(order, key=starts.__getitem__):
            indices, size = list(group), self._count_variants_per_pass(start)
            caches = self.recording.prefix_caches if start == self._start else self.caches
            passes += [
                partial(run_pass, indices[i : i + size], start, caches) for i in range(0, len(indices), size)
            ]
        return dict(chain(*run_in_threads(passes, self._last)))

    def run_patched(
        self, variants: Sequence[Variant], measure: BatchMetric, mixed: bool
    ) -> Float[Tensor, "variant prompt"]:
        last = self._run_passes(
            variants, "resid", self._decoder.layers - 1, lambda resid: resid[:, -1], mixed
        )
        return self.compute_final_metric(torch.stack([last[index] for index in range(len(last))]), measure)

    def compute_patched_activations(
        self,
        variants: Sequence[Variant],
        point: Point,
        layer: int,
        part: Callable[[Tensor], Tensor],
        mixed: bool,
    ) -> list[Activation]:
        results = [part(self.get_activation(point, layer)).clone() for _ in variants]
        for index, changed in self._run_passes(variants, point, layer, part, mixed).items():
            results[index][:, -changed.shape[1] :] = changed
        return results

    def make_cursor(self) -> "FastCursor":
        return FastCursor(self.recording, 0, self.get_activation("resid", -1)[None], {}, caches_reads=False)


class FastCursor:
    """A `Cursor` before `layer`, with the decoder, arguments and prefix caches of `template`."""

    def __init__(
        self,
        template: Forward,
        layer: int,
        hidden_states: HiddenStates,
        shared_kv: Mapping[int, KeyValues],
        caches_reads: bool,
    ) -> None:
        self._layer, self._hidden_states, self._caches_reads = layer, hidden_states, caches_reads
        self._recording = Recording(template.decoder, template.arguments, template.prefix_caches)
        self._recording.shared_kv.update(shared_kv)

    def _make_forward(self, edits: Variant) -> PatchedForward:
        forward = PatchedForward(self._recording, self._recording.prefix_caches, [edits], mixed=False)
        if self._recording.activations:
            forward.unchanged_layer = self._layer
        return forward

    def read_activation(self, point: Point, edits: Variant) -> Activation:
        if self._caches_reads and not self._recording.activations:
            self._recording.run_layer(self._layer, self._hidden_states, until="z")
        if self._caches_reads and point == "z":
            return self._recording.activations["z", self._layer]
        return self._make_forward(edits).run_layer(self._layer, self._hidden_states, point)[0]

    def advance_layer(self, edits: Variant) -> "FastCursor":
        forward = self._make_forward(edits)
        output = forward.run_layer(self._layer, self._hidden_states)
        shared_kv = self._recording.shared_kv | forward.shared_kv
        return FastCursor(self._recording, self._layer + 1, output, shared_kv, self._caches_reads)

    def compute_metric(self, measure: BatchMetric) -> Values:
        return _compute_final_metric(self._recording.decoder, self._hidden_states[:, :, -1], measure)[0]


class FastBackend:
    """A `LayerwiseBackend` on `decoder`. A patched pass holds about `pass_tokens` tokens."""

    def __init__(self, decoder: Decoder, pass_tokens: int = 512) -> None:
        self.decoder, self.pass_tokens, self.structures = decoder, pass_tokens, decoder.structures
        reuse_freed_memory()

    def compute_logits(self, tokens: TokenIds) -> Logits:
        forward = Forward(self.decoder, self.decoder.capture_arguments(tokens))
        return self.decoder.compute_logits(
            forward.run_layers(self.decoder.embed_tokens(tokens)[None])[:, :, -1]
        )[0]

    def record_trace(self, tokens: TokenIds) -> FastTrace:
        recording = Recording(self.decoder, self.decoder.capture_arguments(tokens))
        return FastTrace(recording, self.decoder.embed_tokens(tokens), self.pass_tokens)

    def record_pair(
        self, base: TokenIds, source: TokenIds, shared: int, mixed: bool
    ) -> tuple[FastTrace, FastTrace]:
        decoder, prefix_length = self.decoder, shared if self.decoder.skips_positions else 0
        arguments, embedded = decoder.capture_arguments(base), decoder.embed_tokens(base)
        source_arguments = decoder.capture_arguments(source) if decoder.has_token_arguments else arguments
        caches: list[LayerCache] = []
        if prefix_length:
            recording = Recording(decoder, arguments, stop=prefix_length)
            prefix = FastTrace(recording, embedded[:, :prefix_length], self.pass_tokens)
            caches = [{key: tensor.contiguous() for key, tensor in cache.items()} for cache in prefix.caches]

        def run_trace(inputs: Activation, own_arguments: Arguments, keeps_all_linears: bool) -> FastTrace:
            recording = Recording(decoder, own_arguments, caches, keeps_all_linears=keeps_all_linears)
            return FastTrace(recording, inputs[:, prefix_length:], self.pass_tokens)

        runs = [
            partial(run_trace, embedded, arguments, mixed),
            partial(run_trace, decoder.embed_tokens(source), source_arguments, False),
        ]
        base_trace, source_trace = run_in_threads(runs, embedded)
        return base_trace, source_trace

    def make_cursor(self, tokens: TokenIds, remembers: bool) -> FastCursor:
        template = Forward(self.decoder, self.decoder.capture_arguments(tokens))
        return FastCursor(template, 0, self.decoder.embed_tokens(tokens)[None], {}, remembers)

    def compute_ov_circuit(self, head: Head, tokens: Sequence[int]) -> Float[Tensor, "attended output"]:
        return compute_ov_circuit(
            self.decoder, head, torch.tensor(tokens, device=self.decoder.embedding.device)
        )
