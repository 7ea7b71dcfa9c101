"""What a model passes to each layer besides the hidden states: masks, rotary embeddings, per-token inputs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from deduction_lab.patching.backends.structure import find_axes

# The positional and the keyword arguments of one layer call.
LayerArguments = tuple[tuple[Any, ...], dict[str, Any]]


class _TensorLayout(NamedTuple):
    prompt_axes: list[int]
    position_axes: list[int]  # One, or for a mask the queries' and the keys'.
    depends_on_tokens: bool

    def slice_positions(self, tensor: Tensor, start: int, stop: int) -> Tensor:
        if not self.depends_on_tokens:
            for axis in self.prompt_axes:
                tensor = tensor.narrow(axis, 0, 1)
        for axis, first in zip(self.position_axes, (start, 0), strict=False):
            tensor = tensor.narrow(axis, first, stop - first)
        return tensor


def _is_empty_mapping(value: Any) -> bool:
    return isinstance(value, Mapping) and not value


class ArgumentLayout:
    """Which axes of one layer's tensor arguments are prompts and positions, and which depend on the tokens."""

    def __init__(self, by_shape: Sequence[LayerArguments], other_tokens: LayerArguments) -> None:
        """`by_shape` has the arguments under `PROBE_SHAPES`; `other_tokens`, under the first with other tokens."""
        self._layouts = [
            _TensorLayout(*find_axes([first.shape, second.shape]), not torch.equal(first, other))
            for first, second, other in zip(*map(_list_tensors, (*by_shape, other_tokens)), strict=True)
        ]
        self.depends_on_tokens = any(layout.depends_on_tokens for layout in self._layouts)

    def _map_tensors(self, arguments: LayerArguments, function: Any) -> LayerArguments:
        leaves, specification = tree_flatten(arguments)
        layouts = iter(self._layouts)
        leaves = [function(next(layouts), leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        return tree_unflatten(leaves, specification)

    def slice_positions(self, arguments: LayerArguments, start: int, stop: int) -> LayerArguments:
        """Return the `arguments` of whole prompts, cut to the positions from `start` to before `stop`."""
        return self._map_tensors(
            arguments, lambda layout, tensor: layout.slice_positions(tensor, start, stop)
        )

    def tile_prompts(self, arguments: LayerArguments, row_count: int) -> LayerArguments:
        """Return the `arguments` for `row_count` rows of hidden states, which stack copies of the batch."""

        def tile(layout: _TensorLayout, tensor: Tensor) -> Tensor:
            for axis in layout.prompt_axes if layout.depends_on_tokens else ():
                if (copy_count := row_count // tensor.shape[axis]) > 1:
                    tensor = torch.cat([tensor] * copy_count, axis)
            return tensor

        return self._map_tensors(arguments, tile) if self.depends_on_tokens else arguments


def _list_tensors(arguments: LayerArguments) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]


def stub_shared_kv(arguments: LayerArguments, placeholder: Tensor) -> LayerArguments:
    """Return `arguments` with a private table in place of the one through which layers share keys and values.

    The table returns a `placeholder` for any layer, as the visitor supplies the real keys and values.
    """

    def replace(value: Any) -> Any:
        return defaultdict(lambda: (placeholder, placeholder)) if _is_empty_mapping(value) else value

    args, kwargs = arguments
    return tuple(map(replace, args)), {name: replace(value) for name, value in kwargs.items()}


class Arguments:
    """Every layer's arguments for one batch.

    They are captured for whole prompts, since some rotary embeddings choose their frequencies by the length.
    """

    def __init__(
        self, by_layer: Sequence[LayerArguments], layouts: Sequence[ArgumentLayout], length: int
    ) -> None:
        self._by_layer, self._layouts, self.length = by_layer, layouts, length
        self._slices: dict[tuple[int, int, int], LayerArguments] = {}

    def slice_positions(self, layer: int, start: int, stop: int) -> LayerArguments:
        """Return the arguments of `layer` for the positions from `start` to before `stop`."""
        key = (layer, start, stop)
        if key not in self._slices:
            # Concurrent passes must get the same tensor objects, which `get_prefix_extensions` identifies by id.
            self._slices.setdefault(
                key, self._layouts[layer].slice_positions(self._by_layer[layer], start, stop)
            )
        return self._slices[key]

    def get_prefix_extensions(self, layer: int, start: int, stop: int) -> dict[int, Tensor]:
        """Map the id of each tensor of `slice_positions(layer, start, stop)` to its slice from position 0."""
        sliced, extended = (_list_tensors(self.slice_positions(layer, first, stop)) for first in (start, 0))
        return dict(zip(map(id, sliced), extended, strict=True))
