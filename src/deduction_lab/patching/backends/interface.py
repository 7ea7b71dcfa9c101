"""What experiments need from a model. `fast` and `hooks` both provide it, so each experiment is written once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from deduction_lab.errors import InputError
from deduction_lab.patching.backends.arguments import LayerArguments
from deduction_lab.patching.backends.attention import KeyValues
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.backends.structure import LayerStructure
from deduction_lab.patching.metrics import BatchMetric, Logits, Values
from deduction_lab.patching.nodes import Head

if TYPE_CHECKING:
    from deduction_lab.patching.backends.decoder import Decoder

# The points of a layer at which activations are read and edited. `z` is the input of the attention's output
# projection, or in a layer without attention the token mixer's output as a single head. `resid` is the layer's output.
Point = Literal["q", "k", "v", "z", "mlp", "resid"]
TokenIds = Int[Tensor, "prompt position"]
Activation = Float[Tensor, "prompt position *feature"]


@dataclass(frozen=True)
class ActivationEdit:
    """Replaces an activation by `values` wherever `mask` is true. Nothing changes before position `first`.

    A pass may omit leading positions, so positions are aligned at the last one.
    """

    point: Point
    layer: int
    values: Activation
    mask: Bool[Tensor, "#prompt #position *feature"]
    first: int = 0

    def apply_to(self, activation: Activation) -> Activation:
        """Return an edited copy of `activation`."""
        tail = slice(-activation.shape[1], None)
        return torch.where(self.mask[:, tail], self.values[:, tail], activation)


# The edits of one patched forward pass.
Variant = Sequence[ActivationEdit]


class Trace(Protocol):
    """An unpatched pass over one batch, and patched passes that start from it.

    `mixed` allows half-precision arithmetic, whose results the caller must audit.
    """

    def get_activation(self, point: Point, layer: int) -> Activation:
        """Return the unpatched activation at `point` of `layer`. It may omit the prefix that the pair shares."""

    def compute_pattern(self, layer: int) -> Float[Tensor, "prompt head query key"]:
        """Return the attention weights of `layer`."""

    def compute_logits(self) -> Logits:
        """Return the unpatched logits at the last position."""

    def compute_metric(self, measure: BatchMetric) -> Values:
        """Return each prompt's unpatched metric."""

    def compute_gradients(self, point: Point, measure: BatchMetric) -> Mapping[int, Activation]:
        """Return the gradient of each prompt's metric at `point`, for each layer that has this point."""

    def run_patched(
        self, variants: Sequence[Variant], measure: BatchMetric, mixed: bool
    ) -> Float[Tensor, "variant prompt"]:
        """Return each prompt's metric under each of the `variants`."""

    def compute_patched_activations(
        self,
        variants: Sequence[Variant],
        point: Point,
        layer: int,
        part: Callable[[Tensor], Tensor],
        mixed: bool,
    ) -> list[Activation]:
        """Return `part` of the activation at `point` of `layer` under each of the `variants`."""

    def make_cursor(self) -> "Cursor":
        """Return this pass paused before its first layer, for edits that leave the pair's shared prefix alone."""


class Cursor(Protocol):
    """A pass paused before a layer, so that several batches can advance in step."""

    def read_activation(self, point: Point, edits: Variant) -> Activation:
        """Return the next layer's activation at `point`, given `edits` of that layer."""

    def advance_layer(self, edits: Variant) -> "Cursor":
        """Return a cursor after the next layer, given `edits` of that layer."""

    def compute_metric(self, measure: BatchMetric) -> Values:
        """Return each prompt's metric. The cursor must be after the last layer."""


class Backend(Protocol):
    """Runs one model. `structures` says which points each layer has."""

    @property
    def structures(self) -> Sequence[LayerStructure]: ...

    def compute_logits(self, tokens: TokenIds) -> Logits:
        """Return the logits at the last position of `tokens`, without recording anything."""

    def record_trace(self, tokens: TokenIds) -> Trace:
        """Return a recorded pass over `tokens`."""

    def record_pair(self, base: TokenIds, source: TokenIds, shared: int, mixed: bool) -> tuple[Trace, Trace]:
        """Return the pass to patch and the pass to take values from, whose first `shared` tokens are equal."""

    def make_cursor(self, tokens: TokenIds, remembers: bool) -> Cursor:
        """Return a pass over `tokens` before its first layer. With `remembers` it caches the work of each read."""

    def compute_ov_circuit(self, head: Head, tokens: Sequence[int]) -> Float[Tensor, "attended output"]:
        """Return W_E W_V W_O W_U of `head` over `tokens`, without norms or biases."""


class LayerwiseTrace(Trace, Protocol):
    """A `Trace` whose layers can be called on other hidden states, as edge patching does."""

    def get_layer_arguments(self, layer: int, position_count: int | None = None) -> LayerArguments:
        """Return the arguments of `layer` for the last `position_count` positions, or for the recorded ones.

        Tensors that depend on the tokens have a row for each prompt; the others have one row.
        """

    def get_kv_cache(self, layer: int) -> KeyValues | None:
        """Return the keys and values of `layer` for the prefix that the pair shares, or None if there are none."""

    def get_projection_output(self, linear: Linear) -> Activation:
        """Return the recorded output of a linear layer that comes before its layer's point `z`."""

    def compute_final_metric(
        self, last: Float[Tensor, "variant prompt width"], measure: BatchMetric
    ) -> Float[Tensor, "variant prompt"]:
        """Return the metric for the `last` position's hidden states after the last layer."""


@runtime_checkable
class LayerwiseBackend(Backend, Protocol):
    """A `Backend` whose `decoder` calls the model's layers one at a time."""

    decoder: "Decoder"

    def record_pair(
        self, base: TokenIds, source: TokenIds, shared: int, mixed: bool
    ) -> tuple[LayerwiseTrace, LayerwiseTrace]: ...


def compute_metric_gradients(values: Values, activations: Sequence[Tensor]) -> list[Tensor]:
    """Return the gradient of the sum of `values` at each of the `activations`.

    Raises `InputError` if the metric that gave `values` is not differentiable.
    """
    if not values.requires_grad:
        raise InputError(
            'this metric has no gradient, which screening and edges need; patch with method="exact"'
        )
    return list(torch.autograd.grad(values.sum(), activations))
