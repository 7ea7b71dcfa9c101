"""Explicit descriptions of a decoder's layers and hidden states. detection.py derives them; the engine reads them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxtyping import Float
from torch import Tensor, nn

# The (prompt count, length) of two probe batches. An axis is identified by its sizes in both.
PROBE_SHAPES = ((2, 5), (3, 7))


class UnsupportedModelError(Exception):
    """A backend cannot run this model. The message is a clause about the model, such as "its layer 3 …"."""


@dataclass(frozen=True)
class LayerStructure:
    """The nodes of one layer, and the submodules that compute them. Modules are named by their path in the layer."""

    head_count: int = 0
    kv_head_count: int = 0
    # The module whose input is the heads' output, after any gate.
    output_projection: str | None = None
    # The earlier layer whose keys and values this layer reuses.
    kv_source: int | None = None
    # A module that mixes positions without softmax attention: linear attention, a state-space model, a convolution.
    mixer: str | None = None
    # The MLP's output is the sum of these modules' outputs: one module, or a dense branch and the experts.
    mlp_branches: tuple[str, ...] = ()
    # Modules with weight matrices that write to the residual stream and belong to no node.
    other_branches: tuple[str, ...] = ()
    # For each point that cannot be patched in this layer, the reason.
    limitations: Mapping[str, str] = field(default_factory=dict)
    # Whether the layer overwrites an input or an output of one of its linear layers.
    modifies_in_place: bool = False
    # The lengths of the tuples that the layer and its mixer return, or 0 for a plain tensor.
    output_length: int = 0
    mixer_output_length: int = 0

    @property
    def has_mixer(self) -> bool:
        return self.mixer is not None

    @property
    def has_mixer_node(self) -> bool:
        """Whether the mixer's output is this layer's point `z`. Beside attention heads, a mixer is no node."""
        return self.has_mixer and not self.head_count

    @property
    def has_mlp(self) -> bool:
        return bool(self.mlp_branches)


def find_axes(shapes: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
    """Return the prompt axes and the position axes of a tensor, from its `shapes` under `PROBE_SHAPES`.

    Raises `UnsupportedModelError` if any other axis varies.
    """
    sizes = list(zip(*shapes, strict=True))
    prompt_axes, position_axes = (
        [axis for axis, size in enumerate(sizes) if size == expected]
        for expected in zip(*PROBE_SHAPES, strict=True)
    )
    if sum(len(set(size)) > 1 for size in sizes) > len(prompt_axes) + len(position_axes):
        raise UnsupportedModelError("its layers exchange a tensor that is not indexed by prompt and position")
    return prompt_axes, position_axes


class StreamLayout(NamedTuple):
    """The axes of a model's hidden states. Several residual streams are concatenated along the width."""

    axes: tuple[int, int]  # Prompt and position.
    feature_shape: tuple[int, ...]

    @classmethod
    def from_shapes(cls, shapes: Sequence[Sequence[int]]) -> "StreamLayout":
        """Return the layout of hidden states with these `shapes` under `PROBE_SHAPES`, or raise
        `UnsupportedModelError`.
        """
        prompt_axes, position_axes = find_axes(shapes)
        if len(prompt_axes) != 1 or len(position_axes) != 1:
            raise UnsupportedModelError("its hidden states are not indexed by prompt and position")
        axes = (prompt_axes[0], position_axes[0])
        return cls(axes, tuple(size for axis, size in enumerate(shapes[0]) if axis not in axes))

    @property
    def is_standard(self) -> bool:
        return self.axes == (0, 1) and len(self.feature_shape) == 1

    def flatten_streams(self, hidden_states: Tensor) -> Float[Tensor, "prompt position width"]:
        return hidden_states if self.is_standard else hidden_states.movedim(self.axes, (0, 1)).flatten(2)

    def unflatten_streams(self, hidden_states: Float[Tensor, "prompt position width"]) -> Tensor:
        if self.is_standard:
            return hidden_states
        return hidden_states.unflatten(2, self.feature_shape).movedim((0, 1), self.axes).contiguous()


def find_layers(model: Any) -> nn.ModuleList:
    """Return the text decoder's layers: the list of modules that holds most weights. Raises `UnsupportedModelError`."""
    lists = [module for module in model.get_decoder().modules() if isinstance(module, nn.ModuleList)]
    layer_count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    candidates = [module for module in lists if len(module) == layer_count] or lists
    if not candidates:
        raise UnsupportedModelError("it has no list of layers")
    return max(candidates, key=lambda layers: sum(weight.numel() for weight in layers.parameters()))


def get_main_input(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return the hidden states among the arguments of a module call, or None."""
    return args[0] if args else kwargs.get("hidden_states")


def replace_main_input(args: Sequence[Any], kwargs: Mapping[str, Any], value: Tensor) -> tuple[Any, Any]:
    """Return the arguments of a module call with `value` as their hidden states."""
    return ((value, *args[1:]), kwargs) if args else (args, {**kwargs, "hidden_states": value})


def get_main_output(output: Any) -> Any:
    """Return a module's hidden states. Some modules return a tuple that adds, for example, router scores."""
    return output[0] if isinstance(output, tuple | list) else output


def map_main_output(output: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """Return a module's `output` with `function` applied to its hidden states."""
    if isinstance(output, tuple | list):
        return (function(output[0]), *output[1:])
    return function(output)


def pack_output(hidden_states: Tensor, length: int) -> Any:
    """Return `hidden_states` as a module would that returns a tuple of `length` items, or a tensor for 0."""
    return (hidden_states, *[None] * (length - 1)) if length else hidden_states
