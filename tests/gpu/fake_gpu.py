"""A fake GPU: tensors on the `meta` device, whose values the CPU keeps and computes.

Like CUDA, it rejects an operation on tensors of both devices, and NumPy cannot read its tensors. It records and
replays graphs as CUDA does, so a step that reads a value on the host, or that relies on Python running again, fails
here too. It does not model CUDA's kernels, memory, autocast or compiler, and its streams run in program order.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock, patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

DEVICE, HOST = torch.device("meta"), torch.device("cpu")
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class DeviceMismatchError(RuntimeError):
    """An operation that CUDA would reject, for a tensor or generator on the host."""


def _list_tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _view_storage(storage, like):
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


def _get_values(tensor):
    return _view_storage(tensor.untyped_storage().values, tensor) if tensor.is_meta else tensor


def _list_written_tensors(operation, args, kwargs):
    declared = operation._schema.arguments
    inputs = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    return _list_tensors([inputs.get(argument.name) for argument in declared if argument.is_write])


def _check_same_device(operation, args, kwargs):
    """CUDA takes from the host only what it copies, indices into its own tensors, and scalars."""
    name = operation.overloadpacket.__name__
    if name in ("copy_", "_to_copy") or name.endswith("_like"):
        return
    checked = [args[0], args[2:]] if name in _INDEXING and args[0].is_meta else [args, kwargs]
    accepts_scalars = torch.Tag.pointwise in operation.tags or name in {*_INDEXING, "fill_", "masked_fill_"}
    host_tensors = [
        tensor for tensor in _list_tensors(checked) if tensor.is_cpu and (tensor.ndim or not accepts_scalars)
    ]
    host_tensors += [tensor for tensor in _list_written_tensors(operation, args, kwargs) if tensor.is_cpu]
    if host_tensors:
        raise DeviceMismatchError(
            f"{operation} got a tensor of shape {tuple(host_tensors[0].shape)} that is not on the device"
        )
    if kwargs.get("generator") is not None:
        raise DeviceMismatchError(f"{operation} got the CPU's generator")


class _FakeGraph:
    """Operations on fixed memory. Recording them changes nothing."""

    def __init__(self):
        self.operations, self.overwritten = [], []

    def replay(self):
        for operation, args, kwargs, results in self.operations:
            for result, new in zip(results, _list_tensors(operation(*args, **kwargs)), strict=True):
                if result.data_ptr() != new.data_ptr():
                    result.copy_(new)


class _FakeDeviceMode(TorchDispatchMode):
    graph = None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        inputs, target = _list_tensors([args, kwargs]), kwargs.get("device")
        if target != DEVICE and not any(tensor.is_meta for tensor in inputs):
            return operation(*args, **kwargs)
        _check_same_device(operation, args, kwargs)
        host_args, host_kwargs = tree_map_only(Tensor, _get_values, (args, kwargs))
        host_kwargs |= {"device": HOST} if target else {}
        if self.graph:
            reads = target == HOST or torch.Tag.data_dependent_output in operation.tags
            reads |= operation.overloadpacket.__name__ in ("nonzero", "masked_select")
            if reads or any(tensor.is_cpu and tensor.ndim for tensor in inputs):
                raise DeviceMismatchError(f"{operation} needs the host while a graph is recorded")
            self.graph.overwritten += [
                (old, old.clone()) for old in _list_written_tensors(operation, host_args, host_kwargs)
            ]
        results = operation(*host_args, **host_kwargs)
        if self.graph and not operation.is_view:
            self.graph.operations.append((operation, host_args, host_kwargs, _list_tensors(results)))
        if target == HOST:
            return results

        originals = dict(zip(map(id, _list_tensors([host_args, host_kwargs])), inputs, strict=True))
        storages = {id(t.untyped_storage().values): t.untyped_storage() for t in inputs if t.is_meta}

        def move_to_device(result):
            original, values = originals.get(id(result)), result.untyped_storage()
            if original is not None:
                if torch.Tag.inplace_view in operation.tags:
                    operation(*args, **kwargs)
                return original
            if id(values) not in storages:
                storages[id(values)] = torch.UntypedStorage(values.nbytes(), device=DEVICE)
                storages[id(values)].values = values
            return _view_storage(storages[id(values)], result)

        return tree_map_only(Tensor, move_to_device, results)

    @contextmanager
    def record_graph(self, graph, stream):
        self.graph = graph
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            self.graph = None
        for tensor, before in reversed(graph.overwritten):
            tensor.copy_(before)


class _LiteralMode(TorchFunctionMode):
    """Torch drops the values of a list that it makes into a `meta` tensor, before any operation sees them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (
            function in (torch.tensor, torch.as_tensor)
            and torch.device(kwargs.get("device") or HOST) == DEVICE
        ):
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function is Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        if function in (Tensor.__getitem__, Tensor.__setitem__) and args[0].is_meta:
            index = tree_map(_convert_index, args[1], is_leaf=lambda part: not isinstance(part, tuple))
            args = (args[0], index, *args[2:])
        return function(*args, **kwargs)


def _convert_index(part):
    if not isinstance(part, list | range | np.ndarray):
        return part
    return torch.tensor(part, dtype=None if len(part) else torch.long).to(DEVICE)


@contextmanager
def use_fake_gpu():
    """Within this block, `meta` is the GPU."""
    operations = _FakeDeviceMode()
    cuda = {"Stream": Mock, "current_stream": Mock, "stream": nullcontext}
    with (
        patch.multiple(torch.cuda, **cuda, CUDAGraph=_FakeGraph, graph=operations.record_graph),
        patch("torch.optim.optimizer._get_fused_kernels_supported_devices", lambda: ["cpu", "meta"]),
        operations,
        _LiteralMode(),
    ):
        yield DEVICE
