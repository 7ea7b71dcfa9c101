"""EAP-IG as its users run it, in plain hooks on Hugging Face's GPT-2: every head gets three copies of its input.

The published package needs an older TransformerLens than the pinned one, so this is the baseline instead.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from deduction_lab.patching.edges.graph import Graph
from deduction_lab.patching.rows import Row

# Given some receivers and their inputs, as (prompt, position, receiver, width): what they read instead.
PatchInputs = Callable[[slice, Tensor], Tensor]


class PlainEdges:
    """Edge attribution and circuit evaluation for one batch, padded on the right."""

    def __init__(self, model: Any, graph: Graph, rows: Sequence[Row]) -> None:
        self.model, self.graph, longest = model, graph, max(len(row.clean) for row in rows)
        self.clean, self.corrupt = (
            torch.tensor([ids + [0] * (longest - len(ids)) for ids in prompts], device=model.device)
            for prompts in ([row.clean for row in rows], [row.corrupt for row in rows])
        )
        self._last = [len(row.clean) - 1 for row in rows]
        self._answers = torch.tensor([row.answers + row.wrong_answers for row in rows], device=model.device)

    def compute_metric(self, logits: Tensor) -> Tensor:
        """Return each prompt's logit difference at its last token in `logits`."""
        right, wrong = logits[range(len(logits)), self._last].gather(1, self._answers).T
        return right - wrong

    def _run_with_hooks(
        self,
        tokens: Tensor,
        outputs: Tensor | None,
        patch_inputs: PatchInputs,
        embedded: Tensor | None = None,
    ) -> Tensor:
        """Each prompt's metric. Every sender's output is written to `outputs`."""
        body, heads, layer_inputs = self.model.transformer, self.graph.heads, {}

        def record_outputs(senders: slice, values: Tensor) -> None:
            if outputs is not None:
                outputs[:, :, senders] = values.detach()

        def make_input_hook(receiver: int) -> Callable[..., Tensor]:
            return lambda _, inputs: patch_inputs(slice(receiver, receiver + 1), inputs[0][:, :, None])[
                :, :, 0
            ]

        def record_embedding(module: Any, inputs: Any, output: Tensor) -> Tensor:
            record_outputs(slice(0, 1), output[:, :, None])
            return output if embedded is None else embedded

        with ExitStack() as hooks:
            add = hooks.enter_context
            add(body.drop.register_forward_hook(record_embedding))
            add(body.ln_f.register_forward_pre_hook(make_input_hook(len(self.graph.receivers) - 1)))
            for layer, block in enumerate(body.h):
                senders, inputs = self.graph.layer_spans[layer].heads

                def project_per_head(
                    linear: Any, _: Any, output: Tensor, block: Any = block, inputs: slice = inputs
                ) -> Tensor:
                    copies = patch_inputs(inputs, layer_inputs[block][:, :, None].repeat(1, 1, 3 * heads, 1))
                    weights = linear.weight.unflatten(1, (3 * heads, -1))
                    return (
                        torch.einsum("bprw,wrs->bprs", block.ln_1(copies), weights).flatten(2) + linear.bias
                    )

                def record_heads(linear: Any, z: Any, senders: slice = senders) -> None:
                    weights = linear.weight.unflatten(0, (heads, -1))
                    record_outputs(
                        senders,
                        torch.einsum("bphs,hsw->bphw", z[0].detach().unflatten(2, (heads, -1)), weights),
                    )

                def record_mlp(module: Any, _: Any, output: Tensor, senders: slice = senders) -> None:
                    record_outputs(slice(senders.stop, senders.stop + 1), output[:, :, None])

                add(
                    block.register_forward_pre_hook(
                        lambda block, inputs: layer_inputs.update({block: inputs[0]})
                    )
                )
                add(block.attn.c_attn.register_forward_hook(project_per_head))
                add(block.attn.c_proj.register_forward_pre_hook(record_heads))
                add(block.ln_2.register_forward_pre_hook(make_input_hook(inputs.stop)))
                add(block.mlp.register_forward_hook(record_mlp))
            return self.compute_metric(self.model(tokens, use_cache=False).logits)

    def _compute_outputs(self, tokens: Tensor) -> Tensor:
        outputs = torch.zeros(
            *tokens.shape, len(self.graph.senders), self.model.config.n_embd, device=tokens.device
        )
        self._run_with_hooks(tokens, outputs, lambda _, inputs: inputs)
        return outputs

    def _count_senders(self, receivers: slice) -> int:
        return int(self.graph.edges[:, receivers.start].sum())

    def sum_effects(self, steps: int) -> Tensor:
        """Return each edge's EAP-IG effect over `steps` interpolation steps, summed over the prompts."""
        corrupt = self._compute_outputs(self.corrupt)
        differences, effects = (
            self._compute_outputs(self.clean) - corrupt,
            corrupt.new_zeros(self.graph.edges.shape),
        )

        def patch_inputs(receivers: slice, inputs: Tensor) -> Tensor:
            def accumulate_effects(gradient: Tensor) -> None:
                senders = self._count_senders(receivers)
                effects[:senders, receivers] += torch.einsum(
                    "bpsw,bprw->sr", differences[:, :, :senders], gradient
                )

            inputs = inputs.clone()
            inputs.register_hook(accumulate_effects)
            return inputs

        for step in range(steps):
            embedded = (corrupt[:, :, 0] + step / steps * differences[:, :, 0]).requires_grad_()
            with torch.enable_grad():
                self._run_with_hooks(self.clean, None, patch_inputs, embedded).sum().backward()
        return effects / steps

    def run_circuit(self, edges: Tensor) -> Tensor:
        """Return each prompt's metric when every edge outside the mask `edges` carries its corrupt output."""
        corrupt = self._compute_outputs(self.corrupt)
        outputs = torch.zeros_like(corrupt)

        def patch_inputs(receivers: slice, inputs: Tensor) -> Tensor:
            senders = self._count_senders(receivers)
            changes = corrupt[:, :, :senders] - outputs[:, :, :senders]
            return inputs + torch.einsum("bpsw,sr->bprw", changes, (~edges[:senders, receivers]).float())

        return self._run_with_hooks(self.clean, outputs, patch_inputs)
