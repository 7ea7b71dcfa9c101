"""A Hugging Face decoder whose own layers can be called one at a time.

No family has code here. A copy of the model that shares its weights is changed in two ways:

    the model's forward   embed ─▶ stub × layers ─▶ final norm ─▶ stub ─▶ scale or cap
                                   captures each layer's arguments,  unembeds only
                                   or returns given hidden states    the requested tokens
    a layer's forward     its linear layers, attention function, token mixer and MLP output go through the
                          `Visitor` that called it. Norms, rotation and activations stay the model's own.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from deduction_lab.patching.backends.arguments import (
    ArgumentLayout,
    Arguments,
    LayerArguments,
    stub_shared_kv,
)
from deduction_lab.patching.backends.fusion import (
    TANH_GELU_TYPES,
    compute_tanh_gelu,
    match_dense_mlp,
    match_rms_norm,
)
from deduction_lab.patching.backends.interface import TokenIds
from deduction_lab.patching.backends.linear import LINEAR_TYPES, DenseMlp, Linear
from deduction_lab.patching.backends.precision import Arithmetic
from deduction_lab.patching.backends.probe import make_probe_tokens
from deduction_lab.patching.backends.structure import (
    PROBE_SHAPES,
    LayerStructure,
    StreamLayout,
    find_layers,
    get_main_input,
    get_main_output,
    map_main_output,
    pack_output,
    replace_main_input,
)
from deduction_lab.patching.backends.upcasting import upcast_activations
from deduction_lab.patching.backends.visitor import (
    ATTENTION_IMPLEMENTATION,
    CURRENT_VISITOR,
    StopForward,
    Visitor,
    set_context,
)
from deduction_lab.patching.model_copy import make_shallow_copy

_UNEMBEDDING_CHUNK_ROWS = 8192
# Takes a layer's index, or None for the unembedding, with its hidden states and its other arguments.
Stub = Callable[[int | None, Tensor, LayerArguments], Tensor]
_CURRENT_STUB: ContextVar[Stub] = ContextVar("stub")
# The outputs of the current layer call's earlier MLP branches.
_WITHHELD_BRANCHES: ContextVar[list[Tensor]] = ContextVar("withheld_branches")


def _call_stub(
    layer: int | None, output_length: int, hidden_states: Tensor, *args: Any, **kwargs: Any
) -> Any:
    return pack_output(_CURRENT_STUB.get()(layer, hidden_states, (args, kwargs)), output_length)


def _visit_linear(linear: Linear, x: Tensor) -> Tensor:
    return CURRENT_VISITOR.get().project(linear, x)


def _visit_head_output(module: nn.Module, args: Any) -> Any:
    return CURRENT_VISITOR.get().visit_head_output(args[0]), *args[1:]


def _visit_dense_mlp(mlp: DenseMlp, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return CURRENT_VISITOR.get().run_dense_mlp(mlp, forward, x)


def _visit_mixer(forward: Callable[..., Any], output_length: int, *args: Any, **kwargs: Any) -> Any:
    def run_mixer(x: Tensor, replacements: Mapping[int, Tensor] | None = None) -> Tensor:
        """`replacements` maps the id of any other tensor argument to the tensor to use for it."""
        arguments = tree_map_only(Tensor, lambda t: (replacements or {}).get(id(t), t), (args, kwargs))
        new_args, new_kwargs = replace_main_input(arguments[0], arguments[1], x)
        return get_main_output(forward(*new_args, **new_kwargs))

    return pack_output(
        CURRENT_VISITOR.get().run_mixer(run_mixer, get_main_input(args, kwargs)), output_length
    )


def _visit_mlp_branch(is_last: bool, module: nn.Module, args: Any, output: Any) -> Any:
    """Earlier branches output zeros, and the last one outputs the sum of all, which the visitor may replace."""

    def visit_branch_output(branch_output: Tensor) -> Tensor:
        withheld = _WITHHELD_BRANCHES.get()
        if not is_last:
            withheld.append(branch_output)
            return torch.zeros_like(branch_output)
        while withheld:
            branch_output = withheld.pop().view_as(branch_output) + branch_output
        return CURRENT_VISITOR.get().visit_mlp_output(branch_output)

    return map_main_output(output, visit_branch_output)


class Decoder:
    """The layers of a Hugging Face `model` with the given `structures`, computed in the given `arithmetic`."""

    def __init__(self, model: Any, structures: Sequence[LayerStructure], arithmetic: Arithmetic) -> None:
        self.structures, self.arithmetic, self.layers = structures, arithmetic, len(structures)
        # Whether a pass may omit the positions before a patch. The load-time check clears it if that is wrong.
        self.skips_positions = True
        self.kv_sources = {structure.kv_source for structure in structures} - {None}
        self._model = model = make_shallow_copy(model)
        model.config._attn_implementation = ATTENTION_IMPLEMENTATION
        if arithmetic.activation_dtype != model.dtype:
            upcast_activations(model)
        self.embedding: Tensor = model.get_input_embeddings().weight
        self.unembedding = Linear.from_module(model.get_output_embeddings())
        model.get_output_embeddings().forward = partial(_call_stub, None, 0)
        self._layer_modules = find_layers(model)
        self._linears: dict[nn.Module, Linear] = {}
        self._layer_forwards = []
        for index, (layer, structure) in enumerate(zip(self._layer_modules, structures, strict=True)):
            self._instrument_layer(layer, structure)
            self._layer_forwards.append(layer.forward)
            layer.forward = partial(_call_stub, index, structure.output_length)
        self._stream_layout, self._argument_layouts = self._detect_layouts()
        self.stream_count = math.prod(self._stream_layout.feature_shape[:-1])
        self.has_token_arguments = any(layout.depends_on_tokens for layout in self._argument_layouts)

    def _instrument_layer(self, layer: nn.Module, structure: LayerStructure) -> None:
        for module in layer.modules():
            if type(module) in LINEAR_TYPES:
                self._linears[module] = Linear.from_module(module, self.arithmetic.uses_tensor_cores)
                module.forward = partial(_visit_linear, self._linears[module])
            elif type(module) in TANH_GELU_TYPES:
                module.forward = compute_tanh_gelu
            elif self.arithmetic.uses_tensor_cores and (norm := match_rms_norm(module)):
                module.forward = norm
        for index, name in enumerate(structure.mlp_branches):
            branch = layer.get_submodule(name)
            if self.arithmetic.fused_kernels and (mlp := match_dense_mlp(branch, self._linears)):
                branch.forward = partial(_visit_dense_mlp, mlp, branch.forward)
            branch.register_forward_hook(partial(_visit_mlp_branch, index == len(structure.mlp_branches) - 1))
        if structure.output_projection:
            layer.get_submodule(structure.output_projection).register_forward_pre_hook(_visit_head_output)
        if structure.mixer:
            mixer = layer.get_submodule(structure.mixer)
            mixer.forward = partial(_visit_mixer, mixer.forward, structure.mixer_output_length)

    def _detect_layouts(self) -> tuple[StreamLayout, list[ArgumentLayout]]:
        shapes = [*PROBE_SHAPES, PROBE_SHAPES[0]]
        batches = make_probe_tokens(len(self.embedding), self.embedding.device, shapes)
        hidden_states, arguments = zip(*map(self._capture_inputs, batches), strict=True)
        layouts = [ArgumentLayout(by_shape, other) for *by_shape, other in zip(*arguments, strict=True)]
        return StreamLayout.from_shapes([states.shape for states in hidden_states[:2]]), layouts

    def _run_with_stub(self, tokens: TokenIds, stub: Stub) -> Tensor:
        try:
            with set_context(_CURRENT_STUB, stub):
                return self._model(input_ids=tokens, use_cache=False).logits
        except StopForward as stop:
            return stop.value

    def _capture_inputs(self, tokens: TokenIds) -> tuple[Tensor, list[LayerArguments]]:
        """Return the first layer's hidden states, and every layer's other arguments."""
        captured: list[tuple[Tensor, LayerArguments]] = []

        def capture_layer_inputs(
            layer: int | None, hidden_states: Tensor, arguments: LayerArguments
        ) -> Tensor:
            captured.append((hidden_states, arguments))
            if layer == self.layers - 1:
                raise StopForward
            return hidden_states

        self._run_with_stub(tokens, capture_layer_inputs)
        return captured[0][0], [arguments for _, arguments in captured]

    def embed_tokens(self, tokens: TokenIds) -> Float[Tensor, "prompt position width"]:
        """Return the input of the first layer for `tokens`."""

        def stop(layer: int | None, hidden_states: Tensor, arguments: LayerArguments) -> NoReturn:
            raise StopForward(hidden_states)

        return self._stream_layout.flatten_streams(self._run_with_stub(tokens, stop))

    def capture_arguments(self, tokens: TokenIds) -> Arguments:
        """Return what the model passes to each layer for `tokens`, besides the hidden states."""
        _, by_layer = self._capture_inputs(tokens if self.has_token_arguments else tokens[:1])
        return Arguments(by_layer, self._argument_layouts, tokens.shape[1])

    def get_layer_module(self, layer: int) -> nn.Module:
        """Return the module of `layer` in this decoder's copy of the model. Run it through `call_layer` only."""
        return self._layer_modules[layer]

    def get_output_projection(self, layer: int) -> Linear | None:
        """Return the linear layer that reads the heads of `layer`, or None if there is no plain one."""
        name = self.structures[layer].output_projection
        return self._linears.get(self._layer_modules[layer].get_submodule(name)) if name else None

    def call_layer(
        self, layer: int, hidden_states: Tensor, arguments: LayerArguments, visitor: Visitor
    ) -> Tensor:
        """Run the model's own `layer` under `visitor`, and return its output.

        `hidden_states` is (prompt, position, width), and may stack several copies of the batch of `arguments`.
        """
        arguments = self._argument_layouts[layer].tile_prompts(arguments, len(hidden_states))
        if self.kv_sources:
            arguments = stub_shared_kv(arguments, hidden_states.new_zeros(1, 1, 1, 1))
        with set_context(CURRENT_VISITOR, visitor), set_context(_WITHHELD_BRANCHES, []):
            hidden_states = self._stream_layout.unflatten_streams(hidden_states)
            output = self._layer_forwards[layer](hidden_states, *arguments[0], **arguments[1])
        return self._stream_layout.flatten_streams(get_main_output(output))

    def compute_logits(
        self, last: Float[Tensor, "variant prompt width"], tokens: Int[Tensor, "prompt answer"] | None = None
    ) -> Float[Tensor, "variant prompt token"]:
        """Return float32 logits from the `last` position's final hidden states, for each prompt's `tokens` or all."""
        final_states = self._stream_layout.unflatten_streams(last.reshape(-1, 1, last.shape[-1]))

        def inject_final_states(
            layer: int | None, hidden_states: Tensor, arguments: LayerArguments
        ) -> Tensor:
            if layer is not None:
                return final_states
            logits = self._unembed_states(hidden_states.float().view(*last.shape[:2], -1), tokens)
            return logits.flatten(0, 1)[:, None]

        any_tokens = torch.full((last.shape[:2].numel(), 1), len(self.embedding) // 4, device=last.device)
        return self._run_with_stub(any_tokens, inject_final_states).view(*last.shape[:2], -1)

    def _unembed_states(self, x: Tensor, tokens: Tensor | None) -> Tensor:
        weight, bias = self.unembedding.weight, self.unembedding.bias
        if tokens is not None:
            logits = torch.einsum("vpw,paw->vpa", x, weight[tokens].float())
            return logits if bias is None else logits + bias[tokens]
        if weight.dtype == torch.float32:
            return self.unembedding(x)
        # In bfloat16, logits as large as GPT-2's would be rounded to multiples of 0.5.
        logits = torch.cat(
            [F.linear(x, rows.float()) for rows in weight.split(_UNEMBEDDING_CHUNK_ROWS)], dim=-1
        )
        return logits if bias is None else logits + bias
