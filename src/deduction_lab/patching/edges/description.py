"""What edge patching knows about one layer. `detection` finds it, and `layers` and `heads` execute it.

Every supported layer computes, from its input x,

    h = x + attention.transform(output_projection(heads(x))) + mixer_transform(mixer(x))
    y = residual_scale × (h + mlp.transform(mlp(x if is_parallel else h)))

and may lack any of the three branches.
"""

from dataclasses import dataclass
from typing import NamedTuple

from jaxtyping import Float, Int
from torch import Tensor, nn

from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.edges.graph import LayerNodes

HiddenStates = Float[Tensor, "*prompt position width"]


class OutputTransform(NamedTuple):
    """What a layer applies to a branch's output before the residual addition."""

    norm: nn.Module | None = None
    scale: float = 1.0

    def __call__(self, output: HiddenStates) -> HiddenStates:
        normalized = output if self.norm is None else self.norm(output)
        return normalized if self.scale == 1 else self.scale * normalized


@dataclass(frozen=True)
class FoldedProjections:
    """Each receiver's projection as W (`gain` × x̂) + `biases`, where x̂ is its input divided by √(mean x² + ε).

    The norm's offset is folded into `biases`. The concatenated outputs of the input projections are a row of blocks
    of the head size, and each receiver reads one block.
    """

    gain: Float[Tensor, " width"]
    biases: Float[Tensor, "receiver size"]
    is_centered: bool
    epsilon: float
    receiver_blocks: Int[Tensor, " receiver"]
    # Heads that share keys and values need one copy of the batch each. This is the receiver that fills each block.
    block_receivers: Int[Tensor, "copy block"]
    # Whether the layer changes the projections' outputs in place, as it does to clip them.
    is_modified_in_place: bool


@dataclass(frozen=True)
class AttentionDescription:
    """A layer's attention heads."""

    # In call order.
    input_projections: tuple[Linear, ...]
    output_projection: Linear
    transform: OutputTransform
    # Query heads for each key/value head.
    group_size: int
    # The input projections that the queries (with any gate), the keys and the values each depend on.
    dependencies: tuple[frozenset[Linear], ...]
    # None if a receiver's projection is not one block of a matmul on the normalized input.
    folded: FoldedProjections | None


@dataclass(frozen=True)
class MlpDescription:
    """Everything that a layer computes after, or parallel to, its heads and mixer."""

    # None if another branch follows the MLP. The node is then all that the rest of the layer adds.
    transform: OutputTransform | None
    # Among the flattened layer arguments, the indices of the per-token embeddings that this node reads.
    token_input_indices: tuple[int, ...] = ()


@dataclass(frozen=True)
class LayerDescription:
    index: int
    nodes: LayerNodes
    attention: AttentionDescription | None
    mixer_transform: OutputTransform | None
    mlp: MlpDescription | None
    residual_scale: float
