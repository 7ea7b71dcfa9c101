"""Derives each layer's `LayerStructure` from the autograd graph of one forward pass. No family has code here.

A layer's *blocks* are the modules that it calls itself. The graph says which block depends on which:

    attention          the block that calls the attention function; its heads end at the next weight matrix
    token mixer        any other block whose output at the last position has a gradient at earlier ones
    MLP                the feed-forward block, together with a branch that runs in parallel with it
    other branches     what still writes to the layer's output when all of those are cut out of the graph
"""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from deduction_lab.patching.backends.attention import PerHead, Scoring
from deduction_lab.patching.backends.interface import TokenIds
from deduction_lab.patching.backends.linear import LINEAR_TYPES
from deduction_lab.patching.backends.structure import (
    LayerStructure,
    UnsupportedModelError,
    find_layers,
    get_main_input,
    get_main_output,
    map_main_output,
    replace_main_input,
)
from deduction_lab.patching.backends.visitor import (
    ATTENTION_IMPLEMENTATION,
    CURRENT_VISITOR,
    StopForward,
    Visitor,
    set_context,
)
from deduction_lab.patching.model_copy import make_shallow_copy

# Blocks with these names are MLPs. OPT has no MLP module, only its two matrices.
_MLP_NAMES = ("mlp", "feed_forward", "block_sparse_moe", "ffn", "fc2")
_MATMUL_NODES = ("MmBackward", "AddmmBackward", "BmmBackward")
GraphNode = Any


def _find_ancestors(node: GraphNode, boundary: Collection[GraphNode] = ()) -> set[GraphNode]:
    """Return `node` and the autograd nodes that it depends on, without entering those in `boundary`."""
    found, pending = set(), [node]
    while pending:
        node = pending.pop()
        if node is not None and node not in found and node not in boundary:
            found.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return found


def _get_tuple_length(output: Any) -> int:
    return len(output) if isinstance(output, tuple | list) else 0


@dataclass(eq=False)
class _ModuleCall:
    name: str
    module: nn.Module
    node: GraphNode  # Of its output.
    output_length: int
    mixes_positions: bool

    @cached_property
    def ancestors(self) -> set[GraphNode]:
        return _find_ancestors(self.node)

    @cached_property
    def matrix_size(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters() if weight.ndim > 1)

    def depends_on(self, other: "_ModuleCall") -> bool:
        return other.node in self.ancestors


@dataclass
class _AttentionCall:
    block: str
    k: PerHead
    output: PerHead
    projection: str | None = None
    projection_node: GraphNode = None
    mixes_heads: bool = False


@dataclass
class _LayerTracer(Visitor):
    """Observes one call of one layer."""

    index: int
    batch_shape: torch.Size
    blocks: list[_ModuleCall] = field(default_factory=list)
    attention: _AttentionCall | None = None
    call_stack: list[str] = field(default_factory=list)
    # The inputs and outputs of linear layers, each with the value of its in-place version counter.
    versions: list[tuple[Tensor, int]] = field(default_factory=list)

    def attend(self, q: PerHead, k: PerHead, v: PerHead, scoring: Scoring) -> PerHead:
        if self.attention:
            raise UnsupportedModelError(f"its layer {self.index} computes attention more than once")
        self.attention = _AttentionCall(self.call_stack[0], k, super().attend(q, k, v, scoring))
        return self.attention.output

    def enter_module(self, name: str, module: nn.Module, args: Any) -> None:
        self.call_stack.append(name)

    def exit_module(self, name: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        self.call_stack.pop()
        x, y = get_main_input(args, kwargs), get_main_output(output)
        if not isinstance(y, Tensor):
            return
        if type(module) in LINEAR_TYPES:
            self.versions += [(x, x._version), (y, y._version)]
        if self.attention and not self.attention.projection:
            self._check_output_projection(self.attention, name, module, x, y)
        if not self.call_stack:
            is_known = name in _MLP_NAMES or (self.attention is not None and self.attention.block == name)
            mixes_positions = not is_known and self._is_mixer(module, x, y)
            self.blocks.append(
                _ModuleCall(name, module, y.grad_fn, _get_tuple_length(output), mixes_positions)
            )

    @staticmethod
    def _check_output_projection(
        attention: _AttentionCall, name: str, module: nn.Module, x: Any, y: Tensor
    ) -> None:
        """Record `module` as the output projection if it is a matrix that reads the heads' outputs."""
        heads, weight = attention.output, getattr(module, "weight", None)
        if not isinstance(weight, Tensor) or weight.ndim != 2 or not isinstance(x, Tensor):
            return
        is_concatenation = x.numel() == heads.numel() and x.shape[-1] == heads.shape[2:].numel()
        if is_concatenation and heads.grad_fn in _find_ancestors(x.grad_fn):
            attention.projection, attention.projection_node = name, y.grad_fn
            first_head = x.reshape(heads.shape)[:, :, 0]
            [gradient] = torch.autograd.grad(first_head.square().sum(), heads, retain_graph=True)
            attention.mixes_heads = bool(gradient[:, :, 1:].any())

    def _is_mixer(self, module: nn.Module, x: Any, y: Tensor) -> bool:
        if type(module) in LINEAR_TYPES or not any(weight.ndim > 1 for weight in module.parameters()):
            return False
        if not all(
            isinstance(t, Tensor) and t.requires_grad and t.shape[:-1] == self.batch_shape for t in (x, y)
        ):
            return False
        [gradient] = torch.autograd.grad(y[:, -1].sum(), x, retain_graph=True, materialize_grads=True)
        return bool(gradient[:, :-1].any())


def _find_mlp_branches(blocks: Sequence[_ModuleCall], mixing: Sequence[_ModuleCall]) -> list[_ModuleCall]:
    """Return the last block of each parallel feed-forward branch, in call order. `mixing` blocks are in none."""
    candidates = [block for block in blocks if block.matrix_size and block not in mixing]
    named = [block for name in _MLP_NAMES for block in candidates if block.name == name]
    composite = [block for block in candidates if type(block.module) not in LINEAR_TYPES]
    if not named and not composite:
        return []
    mlp = named[0] if named else max(composite, key=lambda block: block.matrix_size)
    parallel = [
        block
        for block in candidates
        if block.node is not None
        and not block.depends_on(mlp)
        and not any(other.depends_on(block) for other in (mlp, *mixing))
    ]
    if not parallel:
        return [mlp]

    def find_last_block(own: Sequence[_ModuleCall], others: Sequence[_ModuleCall]) -> _ModuleCall:
        return [b for b in blocks if any(map(b.depends_on, own)) and not any(map(b.depends_on, others))][-1]

    return sorted([find_last_block([mlp], parallel), find_last_block(parallel, [mlp])], key=blocks.index)


@torch.no_grad()
def _are_summed(layer: nn.Module, args: Any, kwargs: Any, branches: Sequence[_ModuleCall]) -> bool:
    """Return whether `layer` reads only the sum of the two `branches`."""
    first_outputs: list[Tensor] = []

    def withhold_output(output: Tensor) -> Tensor:
        first_outputs.append(output)
        return torch.zeros_like(output)

    def add_withheld(output: Tensor) -> Tensor:
        first = first_outputs.pop()
        return output + first.view_as(output) if first.numel() == output.numel() else output

    with set_context(CURRENT_VISITOR, Visitor()), ExitStack() as hooks:
        expected = get_main_output(layer.forward(*args, **kwargs)).float()
        for branch, function in zip(branches, (withhold_output, add_withheld), strict=True):
            hook = partial(lambda f, module, inputs, output: map_main_output(output, f), function)
            hooks.enter_context(branch.module.register_forward_hook(hook))
        actual = get_main_output(layer.forward(*args, **kwargs))
    tolerance = max(1e-5, torch.finfo(actual.dtype).eps)
    return bool((actual - expected).norm() <= tolerance * expected.norm())


class _Detector:
    """Runs the layers of one model in order, each under a `_LayerTracer`."""

    def __init__(self, batch_shape: torch.Size) -> None:
        self.structures: list[LayerStructure] = []
        self._batch_shape = batch_shape
        self._keys: dict[int, PerHead] = {}

    def run_layer(self, index: int, layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if index != len(self.structures):
            raise UnsupportedModelError("it does not run each of its layers once, in order")
        hidden_states = get_main_input(args, kwargs).detach().requires_grad_().clone()
        input_node, tracer = hidden_states.grad_fn, _LayerTracer(index, self._batch_shape)
        args, kwargs = replace_main_input(args, kwargs, hidden_states)
        del layer.forward  # The class's own `forward` is used from here on.
        with set_context(CURRENT_VISITOR, tracer), ExitStack() as hooks:
            for name, module in list(layer.named_modules())[1:]:
                hooks.enter_context(module.register_forward_pre_hook(partial(tracer.enter_module, name)))
                hooks.enter_context(
                    module.register_forward_hook(partial(tracer.exit_module, name), with_kwargs=True)
                )
            output = layer.forward(*args, **kwargs)
        self.structures.append(
            self._describe_layer(tracer, input_node, output, partial(_are_summed, layer, args, kwargs))
        )
        layer.forward = partial(self.run_layer, index, layer)
        return output

    def _find_kv_source(self, index: int, k: PerHead, input_node: GraphNode) -> int | None:
        if input_node in _find_ancestors(k.grad_fn):
            self._keys[index] = k.detach()
            return None
        for source, keys in self._keys.items():
            if torch.equal(keys, k):
                return source
        raise UnsupportedModelError(
            f"the keys of its layer {index} come neither from that layer nor from an earlier one"
        )

    def _describe_layer(
        self, tracer: _LayerTracer, input_node: GraphNode, output: Any, are_summed: Any
    ) -> LayerStructure:
        index, blocks, attention = tracer.index, tracer.blocks, tracer.attention
        mixers = [block for block in blocks if block.mixes_positions]
        if len(mixers) > 1:
            raise UnsupportedModelError(f"its layer {index} has more than one token mixer")
        attention_blocks = [block for block in blocks if attention and block.name == attention.block]
        branches = _find_mlp_branches(blocks, [*attention_blocks, *mixers])

        # The nodes add up to what the layer writes if no weight matrix reaches its output except through them.
        boundary = {input_node, *(block.node for block in [*(attention_blocks or mixers), *branches])}
        boundary |= {attention.projection_node} if attention else set()
        hidden_states = get_main_output(output)
        remainder = _find_ancestors(hidden_states.grad_fn, boundary)
        others = [b for b in blocks if b.matrix_size and b.node in remainder and b not in attention_blocks]
        has_bare_matmul = not others and any(node.name().startswith(_MATMUL_NODES) for node in remainder)

        limitations = {}
        if len(branches) > 1 and not are_summed(branches):
            names = " and ".join(f"`{branch.name}`" for branch in branches)
            limitations["mlp"] = f"layer {index} combines {names} other than by adding them"
        elif (others and not branches) or (has_bare_matmul and hidden_states.ndim == 3):
            limitations["mlp"] = f"the heads and MLP of layer {index} do not add up to what that layer writes"
        if attention and not attention.projection:
            reason = f"the heads of layer {index} are not followed by one output projection"
            limitations |= dict.fromkeys("qkvz", reason)
        elif attention and attention.mixes_heads:
            reason = f"layer {index} normalizes its heads together, so one head's input changes the others"
            limitations |= dict.fromkeys("qkv", reason)
        return LayerStructure(
            head_count=attention.output.shape[2] if attention else 0,
            kv_head_count=attention.k.shape[2] if attention else 0,
            output_projection=attention.projection if attention else None,
            kv_source=self._find_kv_source(index, attention.k, input_node) if attention else None,
            mixer=mixers[0].name if mixers else None,
            mlp_branches=() if "mlp" in limitations else tuple(branch.name for branch in branches),
            other_branches=tuple(dict.fromkeys(block.name for block in others)),
            limitations=limitations,
            modifies_in_place=any(tensor._version != version for tensor, version in tracer.versions),
            output_length=_get_tuple_length(output),
            mixer_output_length=mixers[0].output_length if mixers else 0,
        )


def _stop_forward(*args: Any, **kwargs: Any) -> None:
    raise StopForward


@torch.enable_grad()
def detect_structures(model: Any, tokens: TokenIds) -> list[LayerStructure]:
    """Return the structure of each layer of a Hugging Face `model`, from a forward pass over `tokens`.

    Raises `UnsupportedModelError` if the fast engine cannot call its layers one at a time.
    """
    if not model.get_decoder()._can_set_attn_implementation():
        raise UnsupportedModelError("its attention does not go through transformers' attention interface")
    model = make_shallow_copy(model)
    model.config._attn_implementation = ATTENTION_IMPLEMENTATION
    model.get_output_embeddings().forward = _stop_forward
    detector, layers = _Detector(tokens.shape), find_layers(model)
    for index, layer in enumerate(layers):
        layer.forward = partial(detector.run_layer, index, layer)
    with suppress(StopForward):
        model(input_ids=tokens, use_cache=False)
    if len(detector.structures) != len(layers):
        raise UnsupportedModelError("it does not run each of its layers once, in order")
    return detector.structures
