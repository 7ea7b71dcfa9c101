"""The baselines: one whole forward pass per cell, as TransformerLens, nnsight and Hugging Face users write it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from deduction_lab.patching.backends.hooks import HOOK_NAMES
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import MIXER, Head
from deduction_lab.patching.rows import Row

Hook = tuple[str, Callable[..., Tensor]]
ALL = slice(None)
# One for each layer. A token mixer's output is determined by the whole input of its projection.
_OUTPUT_PROJECTIONS = ("attn.c_proj", "attn.o_proj", "attention.dense", "linear_attn.out_proj")


class TransformerLensBaseline:
    """Scores of single cells, through TransformerLens hooks, on prompts of one length."""

    def __init__(self, model: Model, rows: Sequence[Row], bridge: Any) -> None:
        self.bridge = bridge
        self.clean, self.corrupt, batch_metric = model.make_batch(rows, LOGIT_DIFF)
        self.answers = batch_metric.answers.tokens
        self.clean_cache: dict[str, Tensor] = {}
        self.corrupt_cache: dict[str, Tensor] = {}
        names = [HOOK_NAMES[site].format(layer) for site in ("z", "resid") for layer in range(model.layers)]
        self.clean_diff = self.run_with_hooks(
            self.clean, [self._make_cache_hook(name, self.clean_cache) for name in names]
        )
        self.corrupt_diff = self.run_with_hooks(
            self.corrupt, [self._make_cache_hook(name, self.corrupt_cache) for name in names]
        )
        self.gap = self.clean_diff - self.corrupt_diff

    def compute_logit_diff(self, logits: Tensor) -> float:
        """Return the mean over prompts of answer − wrong answer at the last position of `logits`."""
        right, wrong = logits[:, -1].gather(1, self.answers).float().T
        return float((right - wrong).mean())

    def run_with_hooks(self, tokens: Tensor, hooks: Sequence[Hook]) -> float:
        """Return the mean logit difference on `tokens` under `hooks`."""
        return self.compute_logit_diff(self.bridge.run_with_hooks(tokens, fwd_hooks=list(hooks)))

    @staticmethod
    def _make_cache_hook(name: str, cache: dict[str, Tensor]) -> Hook:
        return name, lambda activation, hook: cache.setdefault(name, activation.clone())

    @staticmethod
    def _make_patch_hook(name: str, cache: dict[str, Tensor], *index: int | slice) -> Hook:
        def patch_activation(activation: Tensor, hook: Any) -> Tensor:
            activation[ALL, *index] = cache[name][ALL, *index]
            return activation

        return name, patch_activation

    def _compute_denoising_score(self, name: str, *index: int | slice) -> float:
        return (
            self.run_with_hooks(self.corrupt, [self._make_patch_hook(name, self.clean_cache, *index)])
            - self.corrupt_diff
        ) / self.gap

    def score_head(self, layer: int, head: int) -> float:
        """Return the denoising score of `head` in `layer`."""
        return self._compute_denoising_score(HOOK_NAMES["z"].format(layer), ALL, head)

    def score_residual(self, layer: int, position: int) -> float:
        """Return the denoising score of the output of `layer` at `position`."""
        return self._compute_denoising_score(HOOK_NAMES["resid"].format(layer), position)

    def score_path(self, receiver: Head, layer: int, head: int) -> float:
        """Return the noising score of the path from `head` in `layer` to `receiver`.

        The first pass computes the receiver's new output, and the second patches it into the clean run.
        """
        z, receiver_cache = HOOK_NAMES["z"].format, dict[str, Tensor]()
        frozen = [
            self._make_patch_hook(z(layer_index), self.clean_cache) for layer_index in range(receiver.layer)
        ]
        sender = self._make_patch_hook(z(layer), self.corrupt_cache, ALL, head)
        self.run_with_hooks(
            self.clean, [*frozen, sender, self._make_cache_hook(z(receiver.layer), receiver_cache)]
        )
        patched = self.run_with_hooks(
            self.clean, [self._make_patch_hook(z(receiver.layer), receiver_cache, ALL, receiver.head)]
        )
        return (patched - self.clean_diff) / self.gap

    def compute_ablated_logit_diff(self, heads: frozenset[Head]) -> float:
        """Return the mean logit difference on the clean prompts with `heads` mean-ablated."""

        def make_mean_ablation_hook(layer: int) -> Hook:
            head_indices = [head for layer_index, head in heads if layer_index == layer]

            def ablate(z: Tensor, hook: Any) -> Tensor:
                z[:, :, head_indices] = z[:, :, head_indices].mean(dim=0)
                return z

            return HOOK_NAMES["z"].format(layer), ablate

        return self.run_with_hooks(
            self.clean, [make_mean_ablation_hook(layer) for layer in {head.layer for head in heads}]
        )


class OneDnnMode(TorchFunctionMode):
    """Dispatches a baseline's float32 linear layers to the engine's oneDNN kernel, instead of torch's MKL."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        def apply_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
            return Linear(weight.detach(), bias)(input)

        if function is torch.addmm and not options:  # GPT-2's Conv1D.
            bias, x, weight = arguments
            return apply_linear(x, weight.T, bias)
        return (apply_linear if function is F.linear else function)(*arguments, **(options or {}))


def make_hugging_face_scorer(
    hf_model: Any, model: Model, rows: Sequence[Row], **forward_options: Any
) -> Callable[[int, int], float]:
    """Return a function from a layer and head to its denoising score on `rows`, by a torch hook on `hf_model`.

    `model` only builds the batch. `forward_options` go to each call of `hf_model`.
    """
    clean, corrupt, batch_metric = model.make_batch(rows, LOGIT_DIFF)
    projections = [module for name, module in hf_model.named_modules() if name.endswith(_OUTPUT_PROJECTIONS)]
    z: dict[Any, Tensor] = {}

    def compute_logit_diff(tokens: Tensor) -> float:
        return float(
            batch_metric.compute_from_logits(
                hf_model(tokens, use_cache=False, **forward_options).logits[:, -1].float()
            ).mean()
        )

    with ExitStack() as hooks:
        for projection in projections:
            hooks.enter_context(projection.register_forward_pre_hook(lambda key, x: z.update({key: x[0]})))
        clean_diff = compute_logit_diff(clean)
    corrupt_diff = compute_logit_diff(corrupt)

    def score_head(layer: int, head: int) -> float:
        def patch_activation(projection: Any, x: Any) -> None:
            chunk_count = 1 if head == MIXER else model.heads
            x[0].chunk(chunk_count, -1)[head].copy_(z[projection].chunk(chunk_count, -1)[head])

        with projections[layer].register_forward_pre_hook(patch_activation):
            return (compute_logit_diff(corrupt) - corrupt_diff) / (clean_diff - corrupt_diff)

    return score_head


def make_nnsight_scorer(directory: str, baseline: TransformerLensBaseline) -> Callable[[int, int], float]:
    """Return a function from a layer and head to its denoising score, by nnsight on the GPT-2 in `directory`.

    The prompts and the clean activations are those of `baseline`.
    """
    from nnsight import NNsight
    from transformers import AutoModelForCausalLM

    model = NNsight(
        AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32).to(baseline.clean.device)
    )

    def score_head(layer: int, head: int) -> float:
        clean = baseline.clean_cache[HOOK_NAMES["z"].format(layer)][:, :, head]
        size = clean.shape[-1]
        with model.trace(baseline.corrupt, use_cache=False):
            model.transformer.h[layer].attn.c_proj.input[:, :, head * size : (head + 1) * size] = clean
            logits = model.lm_head.output.save()
        return (baseline.compute_logit_diff(logits) - baseline.corrupt_diff) / baseline.gap

    return score_head
