"""Load-time checks of a backend against the model's own forward pass, both unpatched and patched."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from deduction_lab.patching.backends.interface import ActivationEdit, Backend, TokenIds
from deduction_lab.patching.backends.structure import (
    PROBE_SHAPES,
    StreamLayout,
    UnsupportedModelError,
    find_layers,
    get_main_output,
    map_main_output,
)
from deduction_lab.patching.backends.visitor import StopForward
from deduction_lab.patching.metrics import Answers, BatchMetric, Logits, Metric

_LENGTH, _SHARED_LENGTH, _PATCH_START, _SAMPLED_TOKEN_COUNT = 8, 3, 5, 256
# The largest mean error of bfloat16 logits, as a fraction of their standard deviation.
_BFLOAT16_TOLERANCE = 0.05


def make_probe_tokens(
    vocabulary_size: int, device: torch.device, shapes: Sequence[Sequence[int]]
) -> list[Tensor]:
    """Return seeded random token ids in each of the `shapes`. The highest ids often stand for images, or nothing."""
    limit, generator = vocabulary_size // 2, torch.Generator().manual_seed(0)
    return [
        torch.randint(limit // 8, limit, tuple(shape), generator=generator).to(device) for shape in shapes
    ]


def make_probe_prompts(vocabulary: int, device: torch.device) -> tuple[TokenIds, TokenIds]:
    """Return two batches of random tokens with a common prefix, for a `vocabulary` of this size."""
    [[base, source]] = make_probe_tokens(vocabulary, device, [(2, 2, _LENGTH)])
    source[:, :_SHARED_LENGTH] = base[:, :_SHARED_LENGTH]
    return base, source


def check_logits_close(actual: Logits, expected: Logits, dtype: torch.dtype, kind: str) -> None:
    """Raise `UnsupportedModelError` unless two computations in `dtype` agree.

    `kind` names the logits in the message.
    """
    actual, expected = (logits - logits.mean(-1, keepdim=True) for logits in (actual, expected))
    error = (actual - expected).abs()
    if dtype == torch.float32:
        is_close = bool(error.max() <= 1e-3 * (1 + expected.abs().max()))
    else:
        is_close = bool(error.mean() <= _BFLOAT16_TOLERANCE * expected.std())
    if not is_close:
        raise UnsupportedModelError(f"its {kind} logits are off by {error.max():.2g} from the model's own")


class Probe:
    """Reference logits of a Hugging Face `model`, from its own forward pass.

    The patch gives the last positions of the first layer's output their values from other prompts.
    """

    def __init__(self, model: Any) -> None:
        self._model, device = model, model.device
        self.tokens, self._source_tokens = make_probe_prompts(
            len(model.get_input_embeddings().weight), device
        )
        self._mask = (torch.arange(_LENGTH, device=device) >= _PATCH_START)[None, :, None]
        self._source_states = self._read_first_layer(self._source_tokens)
        batches = make_probe_tokens(len(model.get_input_embeddings().weight), device, PROBE_SHAPES)
        self._layout = StreamLayout.from_shapes([self._read_first_layer(tokens).shape for tokens in batches])
        self.unpatched = self._run_model(self.tokens)
        # A sample of the logits serves as the metric, so that unembedding only the answers is checked too.
        sample = torch.linspace(0, self.unpatched.shape[1] - 1, _SAMPLED_TOKEN_COUNT, device=device)
        self._sample = sample.long().expand(2, -1)
        self._patched = self._run_model(self.tokens, self._patch_first_layer).gather(1, self._sample)

    def _run_model(self, tokens: TokenIds, hook: Any = None) -> Logits:
        with ExitStack() as stack:
            if hook:
                stack.enter_context(find_layers(self._model)[0].register_forward_hook(hook))
            return self._model(input_ids=tokens, use_cache=False).logits[:, -1].float()

    def _read_first_layer(self, tokens: TokenIds) -> Tensor:
        def stop_forward(module: Any, args: Any, output: Any) -> None:
            raise StopForward(get_main_output(output))

        try:
            self._run_model(tokens, stop_forward)
        except StopForward as stop:
            return stop.value
        raise UnsupportedModelError("it does not run its first layer")

    def _patch_first_layer(self, module: Any, args: Any, output: Any) -> Any:
        def patch_states(hidden_states: Tensor) -> Tensor:
            source, base = map(self._layout.flatten_streams, (self._source_states, hidden_states))
            return self._layout.unflatten_streams(torch.where(self._mask, source, base))

        return map_main_output(output, patch_states)

    def _run_backend(self, backend: Backend) -> tuple[Logits, Logits]:
        """Return the backend's unpatched logits, and the sample of its patched ones."""
        base, source = backend.record_pair(self.tokens, self._source_tokens, _SHARED_LENGTH, mixed=False)
        edit = ActivationEdit("resid", 0, source.get_activation("resid", 0), self._mask, _PATCH_START)
        answers = Answers(
            [0, 1], self._sample, self._sample.float(), self.unpatched.shape[1], base.compute_logits
        )
        measure = BatchMetric(Metric("logits", lambda logits, _: logits, (), 0, answers_only=True), answers)
        return base.compute_logits(), base.run_patched([[edit]], measure, mixed=False)[0]

    def check_backend(self, backend: Backend, dtype: torch.dtype) -> None:
        """Raise `UnsupportedModelError` unless `backend`, whose activations are in `dtype`, reproduces both
        references.
        """
        unpatched, patched = self._run_backend(backend)
        check_logits_close(unpatched, self.unpatched, dtype, "unpatched")
        check_logits_close(patched, self._patched, dtype, "patched")

    def measure_effect_error(self, backend: Backend) -> float:
        """Return the error of the patch's effect on the logits under `backend`, relative to that effect."""
        unpatched, patched = self._run_backend(backend)
        actual, expected = (
            effect - effect.mean(-1, keepdim=True)
            for effect in (
                patched - unpatched.gather(1, self._sample),
                self._patched - self.unpatched.gather(1, self._sample),
            )
        )
        return float((actual - expected).norm() / expected.norm())
