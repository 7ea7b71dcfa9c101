"""The operations of a model's own layer that the engine intercepts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from deduction_lab.patching.backends.attention import PerHead, Scoring, compute_attention_output
from deduction_lab.patching.backends.linear import DenseMlp, Linear
from deduction_lab.patching.backends.structure import UnsupportedModelError

ATTENTION_IMPLEMENTATION = "deduction_lab"
# Options that do not change eager attention in evaluation mode: the mask encodes them, or a layer only forwards them.
_INERT_OPTIONS = frozenset(
    {
        "sliding_window",
        "is_causal",
        "position_ids",
        "cache_position",
        "position_embeddings",
        "use_cache",
        "logits_to_keep",
        "return_dict",
        "output_attentions",
        "output_hidden_states",
        "output_router_logits",
    }
)


class StopForward(Exception):
    """Exits the model's forward pass early, and carries the `value` that the caller needs."""

    def __init__(self, value: Any = None) -> None:
        self.value = value


class UnknownAttentionOptionError(UnsupportedModelError):
    """The model passes its attention function an option that the engine does not implement."""


class Visitor:
    """Receives the intercepted operations of one layer call. The defaults compute what the model would."""

    def project(self, linear: Linear, x: Tensor) -> Tensor:
        """Return the output of a linear layer for the input `x`."""
        return linear(x)

    def attend(self, q: PerHead, k: PerHead, v: PerHead, scoring: Scoring) -> PerHead:
        """Return the heads' outputs, before any gate."""
        return compute_attention_output(q, k, v, scoring)

    def visit_head_output(self, x: Tensor) -> Tensor:
        """Return the input of the output projection, given the heads' concatenated outputs after any gate."""
        return x

    def run_mixer(self, forward: Callable[..., Tensor], x: Tensor) -> Tensor:
        """Return the output of a token mixer, which `forward(x)` computes."""
        return forward(x)

    def run_dense_mlp(self, mlp: DenseMlp, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Return the output of an MLP that has a fused kernel. `forward(x)` computes it without that kernel."""
        return forward(x)

    def visit_mlp_output(self, output: Tensor) -> Tensor:
        """Return the MLP's output, given the sum of its branches."""
        return output


CURRENT_VISITOR: ContextVar[Visitor] = ContextVar("visitor")


@contextmanager
def set_context[Value](variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Give a context `variable` a `value` within a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _visit_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    for name, option in options.items():
        is_off = option is None or (isinstance(option, int | float) and not option)
        if not is_off and name not in _INERT_OPTIONS:
            raise UnknownAttentionOptionError(f"its attention takes an option `{name}` that is not supported")
    if attention_mask is None:
        raise UnsupportedModelError("its attention has no causal mask")
    scoring = Scoring(attention_mask, scaling or query.shape[-1] ** -0.5, softcap, s_aux)
    q, k, v = (part.transpose(1, 2) for part in (query, key, value))
    return CURRENT_VISITOR.get().attend(q, k, v, scoring), None


AttentionInterface.register(ATTENTION_IMPLEMENTATION, _visit_attention)
AttentionMaskInterface.register(ATTENTION_IMPLEMENTATION, eager_mask)
