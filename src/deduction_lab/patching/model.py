"""A causal language model that is ready to patch: its backend, its nodes and its memory limits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor

from deduction_lab.errors import InputError
from deduction_lab.patching.backends.fast import FastBackend
from deduction_lab.patching.backends.interface import Backend, TokenIds
from deduction_lab.patching.backends.selection import select_backend
from deduction_lab.patching.backends.structure import LayerStructure
from deduction_lab.patching.choices import Precision
from deduction_lab.patching.memory import Budget, compute_budget
from deduction_lab.patching.metrics import Answers, BatchMetric, Metric
from deduction_lab.patching.monitor import Monitor
from deduction_lab.patching.nodes import MIXER, Head, Mlp, Node
from deduction_lab.patching.rows import Row
from deduction_lab.patching.tokens import Tokenizer

_POINT_DESCRIPTIONS = {
    "q": "queries",
    "k": "keys",
    "v": "values",
    "z": "heads",
    "mlp": "MLPs",
    "resid": "residual stream",
    "pattern": "attention patterns",
}


class PromptBatch(NamedTuple):
    """Rows of one length, on the model's device."""

    clean: TokenIds
    corrupt: TokenIds
    measure: BatchMetric


@lru_cache(maxsize=1024)
def _make_head_mask(indices: frozenset[int], head_count: int, device: torch.device) -> Tensor:
    """Cached, since a copy to a GPU waits for all of its queued work."""
    return torch.tensor([[[[index in indices] for index in range(head_count)]]], device=device)


@dataclass
class Model:
    """What `load_model` returns. `heads` is the largest head count of any layer."""

    name: str
    tokenizer: Tokenizer = field(repr=False)
    backend: Backend = field(repr=False)
    device: torch.device
    dtype: torch.dtype
    parameters: int
    layers: int
    heads: int
    width: int
    vocabulary: int
    budget: Budget = field(repr=False)
    activation_dtype: torch.dtype = field(repr=False)
    # A backend on the same weights with float32 activations, or `backend` if there is none.
    float32_backend: Backend = field(repr=False)
    # Sweeps of at least this many prompts use mixed precision. None: no sweep does.
    mixed_from_prompts: int | None = field(repr=False)
    # The relative error that mixed precision may cause in one prompt's effect.
    mixed_rounding_error: float = field(repr=False)
    # The user's own object, if the model came from memory.
    source: Any = field(default=None, repr=False)
    monitor: Monitor = field(default_factory=Monitor, repr=False)
    used_mixed_precision: bool = field(default=False, repr=False)

    @property
    def engine(self) -> Literal["fast", "hooks"]:
        return "fast" if isinstance(self.backend, FastBackend) else "hooks"

    @property
    def layer_structures(self) -> Sequence[LayerStructure]:
        return self.backend.structures

    def make_batch(self, rows: Sequence[Row], metric: Metric) -> PromptBatch:
        """Return the tokens of `rows`, which have one length, and `metric` on their answers."""

        def make_tensor(lists: list[Any], dtype: torch.dtype = torch.long) -> Tensor:
            return torch.tensor(lists, dtype=dtype, device=self.device)

        count = max(len(row.answers) + len(row.wrong_answers) for row in rows)
        tokens = [[*row.answers, *row.wrong_answers, *[0] * count][:count] for row in rows]
        signs = [
            ([1] * len(row.answers) + [-1] * len(row.wrong_answers) + [0] * count)[:count] for row in rows
        ]
        clean, corrupt = make_tensor([row.clean for row in rows]), make_tensor([row.corrupt for row in rows])
        answers = Answers(
            [row.number for row in rows],
            make_tensor(tokens),
            make_tensor(signs, torch.float32),
            self.vocabulary,
            lambda: self.backend.compute_logits(clean),
        )
        return PromptBatch(clean, corrupt, BatchMetric(metric, answers))

    def list_heads(self, layer: int | None = None, mixers: bool = True) -> list[Head]:
        """Return the heads of `layer`, or of all layers, in order.

        With `mixers`, a layer without attention contributes its token mixer, `Head(layer, MIXER)`.
        """
        heads = []
        for index in range(self.layers) if layer is None else [layer]:
            structure = self.layer_structures[index]
            heads += [Head(index, head) for head in range(structure.head_count)]
            heads += [Head(index, MIXER)] if mixers and structure.has_mixer_node else []
        return heads

    def list_mlps(self) -> list[Mlp]:
        """Return the MLP of each layer that has one."""
        return [Mlp(layer) for layer, structure in enumerate(self.layer_structures) if structure.has_mlp]

    def make_head_mask(self, heads: Iterable[Head]) -> Bool[Tensor, "1 1 head 1"]:
        """Return the mask that selects `heads`, at least one and all of one layer, at the point `z`. It is shared."""
        layers, indices = zip(*heads, strict=True)
        head_count = max(self.layer_structures[layers[0]].head_count, 1)
        return _make_head_mask(frozenset(index % head_count for index in indices), head_count, self.device)

    def check_point(self, point: str) -> None:
        """Raise `InputError`, with the reason, unless the model's activations at `point` can be read and patched.

        `point` is a `Point`, or "pattern" for the attention weights.
        """
        reasons = [
            structure.limitations[point]
            for structure in self.layer_structures
            if point in structure.limitations
        ]
        if point == "mlp" and not self.list_mlps():
            reasons.append("none of its layers has an MLP")
        if point not in ("mlp", "resid") and not self.list_heads(mixers=point == "z"):
            reasons.append("none of its layers has attention heads")
        if reasons:
            raise InputError(
                f"cannot analyse the {_POINT_DESCRIPTIONS[point]} of `{self.name}`: {reasons[0]}"
            )

    def check_nodes(self, nodes: Iterable[Node]) -> None:
        """Raise `InputError`, with the reason, if one of the `nodes` does not exist or cannot be patched."""
        for node in nodes:
            self.check_point("z" if isinstance(node, Head) else "mlp")
            self._check_existence(node)

    def check_attention(self, heads: Iterable[Head]) -> None:
        """Raise `InputError` unless each of the `heads` is an attention head, with queries, keys and a pattern."""
        for head in heads:
            self.check_point("pattern")
            self._check_existence(head)
            if head.head == MIXER:
                raise InputError(
                    f"layer {head.layer} of `{self.name}` has no attention, so {head} has no queries, keys, "
                    "values or attention pattern"
                )

    def _check_existence(self, node: Node) -> None:
        structure = self.layer_structures[node.layer] if node.layer < self.layers else None
        if structure is None:
            reason = f"it has {self.layers} layers of {self.heads} heads, counted from 0"
        elif not isinstance(node, Head):
            reason = "" if structure.has_mlp else f"layer {node.layer} has no MLP"
        elif structure.head_count:
            reason = f"layer {node.layer} has {structure.head_count} heads, counted from 0"
            reason = "" if 0 <= node.head < structure.head_count else reason
        elif structure.has_mixer:
            reason = f"layer {node.layer} has no attention; its token mixer is the one node a{node.layer}"
            reason = "" if node.head == MIXER else reason
        else:
            reason = f"layer {node.layer} has no attention"
        if reason:
            raise InputError(
                f"`{self.name}` has no {'head' if isinstance(node, Head) else 'MLP'} {node}: {reason}"
            )


def build_model(
    name: str,
    hf_model: Any,
    tokenizer: Tokenizer,
    *,
    precision: Precision,
    batch_tokens: int,
    bridge: Any = None,
    source: Any = None,
) -> Model:
    """Return a `Model` called `name` for `hf_model`, a Hugging Face model that is already on its device.

    `precision` and `batch_tokens` are the options of `load_model`. `bridge` is the user's TransformerLens bridge
    around `hf_model`, and `source` is the object that the user passed, if any. Raises `InputError` if `precision`
    does not apply to the model, or if no backend can run it.
    """
    backend, float32_backend, arithmetic = select_backend(name, hf_model, precision, bridge)
    config, embedding = hf_model.config.get_text_config(), hf_model.get_input_embeddings().weight
    width, layer_count = getattr(config, "hidden_size", embedding.shape[1]), len(backend.structures)
    stream_count = backend.decoder.stream_count if isinstance(backend, FastBackend) else 1
    limits = compute_budget(width * stream_count, layer_count, arithmetic.activation_dtype, hf_model.device)
    for fast_backend in (backend, float32_backend):
        if isinstance(fast_backend, FastBackend):
            fast_backend.pass_tokens = limits.patched_pass
    return Model(
        name=name,
        tokenizer=tokenizer,
        backend=backend,
        device=hf_model.device,
        dtype=hf_model.dtype,
        parameters=hf_model.num_parameters(),
        layers=layer_count,
        heads=max(structure.head_count for structure in backend.structures),
        width=width,
        vocabulary=getattr(config, "vocab_size", len(embedding)),
        budget=limits._replace(batch=batch_tokens or limits.batch),
        activation_dtype=arithmetic.activation_dtype,
        float32_backend=float32_backend or backend,
        mixed_from_prompts=arithmetic.mixed_min_prompts,
        mixed_rounding_error=arithmetic.difference_form.rounding_error,
        source=source,
    )
