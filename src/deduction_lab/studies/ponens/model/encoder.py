"""The one encoder behind every recipe, ablation and construction (Section 4)."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from deduction_lab.studies.ponens.model.recipe import Design
from deduction_lab.studies.ponens.problems.tokens import START_TOKEN, VOCABULARY_SIZE, get_problem_length

HiddenStates = Float[Tensor, "problem position width"]
Site = Literal[
    "positions",
    "input",
    "pattern",
    "attention",
    "first_residual",
    "feedforward",
    "second_residual",
    "output",
]
# Receives a site, a layer index and the activation there, and returns the activation to continue with.
Hook = Callable[[Site, int, Tensor], Tensor]
NORM_EPSILON = 1e-12


def identity_hook(site: Site, layer: int, value: Tensor) -> Tensor:
    """Return `value` unchanged."""
    return value


class Prediction(NamedTuple):
    """The logit of True, and logits for each token's steps from the initial fact."""

    logit: Float[Tensor, " problem"]
    hints: Float[Tensor, "problem steps position"] | None


class Attention(nn.Module):
    """Multi-head self-attention, with two cheaper methods that compute only the start token's output."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.size = heads, width // heads
        self.query, self.key, self.value = (nn.Linear(width, heads * self.size) for _ in range(3))
        self.output = nn.Linear(heads * self.size, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden_states: HiddenStates, layer: int, hook: Hook) -> HiddenStates:
        """Return the output at every position."""
        hidden_states = _cast_for_matmul(hidden_states)
        # An explicit copy is much faster than the one that a matmul makes of a transposed operand.
        query, key, value = (
            self._split_heads(projection(hidden_states)).transpose(1, 2).contiguous()
            for projection in (self.query, self.key, self.value)
        )
        pattern = self._compute_pattern((key @ query.mT).mT, layer, hook)
        return self.output.forward((pattern @ value).transpose(1, 2).flatten(2))

    def attend_from_start(self, hidden_states: HiddenStates, layer: int, hook: Hook) -> HiddenStates:
        """Return the start token's output.

        With one query, the key weights can be applied to the query and the value weights to the weighted sum of the
        inputs, so no keys or values are computed.
        """
        key, value = (p.weight.unflatten(0, (self.heads, -1)) for p in (self.key, self.value))
        hidden_states = _cast_for_matmul(hidden_states)
        query = self._split_heads(self.query(hidden_states[:, 0]))
        # The key's bias adds the same to every score, which the softmax ignores.
        scores = (hidden_states @ torch.einsum("bhd,hdw->bhw", query, key).contiguous().mT).mT
        pattern = self._compute_pattern(scores[:, :, None], layer, hook)[:, :, 0]
        head_outputs = torch.einsum("bhw,hdw->bhd", pattern @ hidden_states, value)
        head_outputs = head_outputs + pattern.sum(-1, keepdim=True) * self._split_heads(self.value.bias)
        return self.output.forward(head_outputs.flatten(1)[:, None])

    def attend_from_table(
        self, table: Float[Tensor, "position letter width"], tokens: Int[Tensor, "problem position"]
    ) -> HiddenStates:
        """Return the start token's output in a first layer, from the embedding of each letter at each position."""
        query = self._split_heads(self.query(table[0, START_TOKEN]))
        scores = (self._split_heads(self.key(table)) * query).sum(-1) * self.size**-0.5
        # Positions come first and heads last, which lets the CPU vectorise over many small heads.
        values = self._split_heads(self.value(table)).mT.flatten(2)
        one_hot = (tokens.T[..., None] == torch.arange(VOCABULARY_SIZE, device=tokens.device)).to(
            values.dtype
        )
        pattern = (one_hot @ scores).softmax(0)
        values = (one_hot @ values).unflatten(-1, (self.size, -1))
        return self.output.forward((pattern[:, :, None] * values).sum(0).mT.flatten(1)[:, None])

    def _split_heads(self, value: Tensor) -> Tensor:
        return value.unflatten(-1, (self.heads, self.size))

    def _compute_pattern(
        self, scores: Float[Tensor, "problem head query key"], layer: int, hook: Hook
    ) -> Float[Tensor, "problem head query key"]:
        # Over a short last axis the CPU's softmax is not vectorised, and ten times slower.
        keys = 0 if scores.is_cpu else -1
        pattern = (scores.movedim(-1, keys) * self.size**-0.5).softmax(keys).movedim(keys, -1)
        return hook("pattern", layer, self.dropout(pattern.contiguous()))


class Block(nn.Module):
    """Attention and a feed-forward network, each with its residual connection."""

    def __init__(self, design: Design, heads: int) -> None:
        super().__init__()
        self.attention = Attention(design.width, heads, design.dropout)
        self.expand = nn.Linear(design.width, design.feedforward * design.width)
        self.contract = nn.Linear(design.feedforward * design.width, design.width)
        self.activation = nn.GELU() if design.activation == "gelu" else nn.ReLU(inplace=True)
        self.dropout = nn.Dropout(design.dropout)
        self.before_attention, self.before_feedforward = (_make_norm(design, "pre") for _ in range(2))
        self.after_attention, self.after_feedforward = (_make_norm(design, "post") for _ in range(2))

    def forward(self, hidden_states: HiddenStates, layer: int, hook: Hook, start_only: bool) -> HiddenStates:
        """Return the block's output at every position or, if `start_only`, at the start token."""
        hidden_states = hook("input", layer, hidden_states)
        attend = self.attention.attend_from_start if start_only else self.attention
        attended = attend(self.before_attention(hidden_states), layer, hook)
        return self.apply_feedforward(
            hidden_states[:, :1] if start_only else hidden_states, attended, layer, hook
        )

    def apply_feedforward(
        self, hidden_states: HiddenStates, attended: HiddenStates, layer: int, hook: Hook
    ) -> HiddenStates:
        """Add `attended`, the attention's output, to the block's input, and apply the feed-forward network."""
        attended = hook("attention", layer, self.dropout(attended))
        hidden_states = self.after_attention(
            _add_residual(hook("first_residual", layer, hidden_states), attended)
        )
        # With three dimensions a linear layer's output is a view, and an in-place ReLU on it copies the gradient.
        mlp_output = self.contract(
            self.activation(self.expand(self.before_feedforward(hidden_states).flatten(0, 1)))
        )
        mlp_output = mlp_output.unflatten(0, attended.shape[:2])
        mlp_output = hook("feedforward", layer, self.dropout(mlp_output))
        hidden_states = self.after_feedforward(
            _add_residual(hook("second_residual", layer, hidden_states), mlp_output)
        )
        return hook("output", layer, hidden_states)


class Encoder(nn.Module):
    """Letter and position embeddings, blocks, and a linear readout of the start token."""

    def __init__(self, design: Design, layers: int, heads: int, level: int) -> None:
        super().__init__()
        self.layers, self.heads, self.level = layers, heads, level
        self.hints_from_start = design.hints_from_start or layers == 1
        self.letters = nn.Parameter(torch.zeros(VOCABULARY_SIZE, design.width))
        self.positions = nn.Parameter(torch.zeros(get_problem_length(level), design.width))
        self.token_type = nn.Parameter(torch.zeros(design.width)) if design.token_type_embedding else None
        self.frozen_start_embedding = design.frozen_start_embedding
        self.first_norm, self.last_norm = _make_norm(design, "post"), _make_norm(design, "pre")
        self.dropout = nn.Dropout(design.dropout)
        self.blocks = [Block(design, heads) for _ in range(1 if design.shared_layers else layers)]
        for index, block in enumerate(self.blocks):
            self.add_module(f"block{index}", block)
        self.readout = _make_readout(design)
        # Zero to `level` steps, or unreachable. The start token gives them for all positions at once.
        hint_logits = (level + 2) * (get_problem_length(level) if self.hints_from_start else 1)
        self.hint = nn.Linear(design.width, hint_logits) if design.hints else None

    def forward(
        self,
        tokens: Int[Tensor, "problem position"],
        hook: Hook = identity_hook,
        letters: Float[Tensor, "letter width"] | None = None,
    ) -> Prediction:
        """Classify `tokens`, with `hook` applied to each activation. `letters` replaces the letter embeddings."""
        letters = self.letters if letters is None else letters
        if self.frozen_start_embedding:
            letters = torch.cat([letters[:START_TOKEN], letters[START_TOKEN:].detach()])
        positions = hook("positions", 0, self.positions[: tokens.shape[1]])
        if self.token_type is not None:
            positions = positions + self.token_type
        table = self.first_norm(positions[:, None] + letters)
        if self.layers == 1 and hook is identity_hook and not (self.training and self.dropout.p):
            hint_input = start = self._run_single_layer(tokens, table)
        else:
            # The table has far fewer rows than a batch has tokens, so the first norm is applied to the table.
            rows = tokens + VOCABULARY_SIZE * torch.arange(len(positions), device=tokens.device)
            hidden_states = self.dropout(F.embedding(rows, table.flatten(0, 1)))
            for layer in range(self.layers):
                block_input, block = hidden_states, self.blocks[layer % len(self.blocks)]
                hidden_states = block(block_input, layer, hook, start_only=layer == self.layers - 1)
            start, hint_input = hidden_states, hidden_states if self.hints_from_start else block_input
        logit = self.readout(self.last_norm(start))[:, 0, 0].float()
        if self.hint is None or not self.training:
            return Prediction(logit, None)
        hints = self.hint(F.layer_norm(hint_input, hint_input.shape[-1:]))
        return Prediction(logit, hints.view(len(tokens), -1, self.level + 2).mT[..., : tokens.shape[1]])

    def get_weight_matrices(self) -> list[Tensor]:
        """Return the blocks' weight matrices, which Muon updates and pruning masks."""
        return [weight for block in self.blocks for weight in block.parameters() if weight.ndim == 2]

    def _run_single_layer(
        self, tokens: Int[Tensor, "problem position"], table: Float[Tensor, "position letter width"]
    ) -> HiddenStates:
        block = self.blocks[0]
        attended = block.attention.attend_from_table(block.before_attention(table), tokens)
        return block.apply_feedforward(table[:1, START_TOKEN:], attended, 0, identity_hook)


def _cast_for_matmul(hidden_states: HiddenStates) -> HiddenStates:
    """Cast once; autocast would cast the tensor and its gradient for each matmul that reads it."""
    device_type = hidden_states.device.type
    is_autocast = not hidden_states.is_meta and torch.is_autocast_enabled(device_type)
    return hidden_states.to(torch.get_autocast_dtype(device_type)) if is_autocast else hidden_states


def _add_residual(hidden_states: HiddenStates, update: HiddenStates) -> HiddenStates:
    """Adding different dtypes would upcast `update` into a temporary, so add in place to that copy."""
    return (
        hidden_states + update
        if update.dtype == hidden_states.dtype
        else update.to(hidden_states.dtype).add_(hidden_states)
    )


def _make_readout(design: Design) -> nn.Module:
    if not design.readout_width:
        return nn.Linear(design.width, 1)
    sizes = (design.width, design.readout_width, 1)
    return nn.Sequential(*(nn.Linear(inputs, outputs, bias=False) for inputs, outputs in pairwise(sizes)))


def _make_norm(design: Design, placement: str) -> nn.Module:
    return nn.LayerNorm(design.width, NORM_EPSILON) if design.norm == placement else nn.Identity()
