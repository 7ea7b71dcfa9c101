"""The entry to edge patching: a model's checked decomposition, and batches of prompts that run on it."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import torch

from deduction_lab.errors import InputError, get_first_line
from deduction_lab.patching.backends.interface import LayerwiseBackend
from deduction_lab.patching.backends.probe import check_logits_close, make_probe_prompts
from deduction_lab.patching.backends.structure import UnsupportedModelError
from deduction_lab.patching.edges.batch import EdgePatchingBatch
from deduction_lab.patching.edges.detection import describe_layer
from deduction_lab.patching.edges.layers import DecomposedModel
from deduction_lab.patching.memory import RECORDED_VECTORS
from deduction_lab.patching.metrics import BatchMetric, Metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.rows import Row

_DECOMPOSITIONS: WeakKeyDictionary[LayerwiseBackend, DecomposedModel] = WeakKeyDictionary()


def _get_backend(model: Model) -> LayerwiseBackend:
    """Edges are differences between runs, which need float32 activations whatever the weights' dtype."""
    for structure in model.layer_structures:
        for reason in structure.limitations.values():
            raise UnsupportedModelError(reason)
    backend = model.float32_backend
    if not isinstance(backend, LayerwiseBackend):
        raise UnsupportedModelError("it runs through TransformerLens's hooks, and edges need the fast engine")
    if backend.decoder.arithmetic.activation_dtype != torch.float32:
        raise UnsupportedModelError(
            'with bfloat16 weights it cannot run in float32; load it with dtype="float32"'
        )
    return backend


@torch.no_grad()
def _build_decomposition(model: Model, backend: LayerwiseBackend) -> DecomposedModel:
    if (stream_count := backend.decoder.stream_count) > 1:
        raise UnsupportedModelError(
            f"its layers mix {stream_count} residual streams, and an edge is a term of a single one"
        )
    clean, corrupt = backend.record_pair(*make_probe_prompts(model.vocabulary, model.device), 0, mixed=False)
    descriptions = []
    for layer, structure in enumerate(model.layer_structures):
        try:
            descriptions.append(describe_layer(backend.decoder, layer, structure, (clean, corrupt)))
        except UnsupportedModelError as error:
            raise UnsupportedModelError(f"layer {layer} {error}") from None
    decomposed = DecomposedModel(backend.decoder, descriptions)
    final_state = EdgePatchingBatch(decomposed, clean, corrupt).run_circuit(decomposed.graph.edges)
    try:
        check_logits_close(
            backend.decoder.compute_logits(final_state[None])[0],
            clean.compute_logits(),
            torch.float32,
            "all-edge",
        )
    except UnsupportedModelError as error:
        raise UnsupportedModelError(
            f"its nodes exchange information outside the residual stream, as {error}"
        ) from None
    return decomposed


def decompose_model(model: Model) -> DecomposedModel:
    """Return `model`'s graph and decomposed layers, once all edges together have reproduced its logits.

    Raises:
        InputError: if the model has no graph of edges, with the reason.
    """
    try:
        backend = _get_backend(model)
        if backend not in _DECOMPOSITIONS:
            _DECOMPOSITIONS[backend] = _build_decomposition(model, backend)
        return _DECOMPOSITIONS[backend]
    except UnsupportedModelError as error:
        raise InputError(f"`{model.name}` has no graph of edges: {error}") from None
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # A layer of an unknown kind can fail in any way when a part of it is called.
        raise InputError(
            f"`{model.name}` has no graph of edges: its layers cannot be run with a separate input for each node "
            f"({type(error).__name__}: {get_first_line(error)})"
        ) from error


def make_edge_batch(
    model: Model, rows: Sequence[Row], metric: Metric
) -> tuple[EdgePatchingBatch, BatchMetric]:
    """Run the clean and corrupt prompts of `rows`, which have one length, and return them with `metric` on them."""
    decomposed, backend = decompose_model(model), _get_backend(model)
    clean, corrupt, measure = replace(model, backend=backend).make_batch(rows, metric)
    # A mixer carries a state from the first position on, so it cannot skip the positions that both prompts share.
    has_mixer = any(nodes.has_mixer for nodes in decomposed.graph.layer_nodes)
    runs = backend.record_pair(
        clean, corrupt, 0 if has_mixer else min(row.shared for row in rows), mixed=False
    )
    return EdgePatchingBatch(decomposed, *runs), measure


def get_recorded_token_limit(model: Model) -> int:
    """Return how many tokens' runs fit in the memory for recorded runs, with activations in float32."""
    return model.budget.recorded * model.activation_dtype.itemsize // torch.float32.itemsize


def get_batch_token_limit(model: Model) -> int:
    """Return the most tokens in a batch, whose senders' outputs may take a quarter of that memory."""
    sender_limit = get_recorded_token_limit(model) * RECORDED_VECTORS // (4 * (model.heads + 1))
    return max(1, min(model.budget.batch, sender_limit))
