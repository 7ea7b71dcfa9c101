# mypy: disable-error-code="no-untyped-def"
"""Fused CUDA kernels for the memory-bound work between the matmuls of a patched pass.

Rows are (variant, prompt, position). Consecutive programs take the same token of all variants, so that the
recorded row which they share stays in the L2 cache.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from deduction_lab.patching.backends.attention import KeyValues, PerHead, Scoring
from deduction_lab.patching.backends.difference import Difference, Float16Form, RecordedRows, Rows
from deduction_lab.patching.backends.linear import DenseMlp, Linear

_MAX_HEAD_SIZE = 256
_OUTPUT_BLOCK = 1024
_ROW_COUNTS = ["variant_count", "prompt_count", "position_count"]


@triton.jit
def _locate_row(program, variant_count, prompt_count, position_count):
    """Return the index of a program's row, and its prompt and position."""
    token = (program // variant_count).to(tl.int64)
    row = (program % variant_count).to(tl.int64) * prompt_count * position_count + token
    return row, token // position_count, token % position_count


@triton.jit
def _store_scaled(difference, values, scales, row, columns, WIDTH: tl.constexpr):
    scale = tl.maximum(tl.max(tl.abs(difference), axis=0), 1e-30)
    tl.store(values + row * WIDTH + columns, (difference * (1.0 / scale)).to(tl.float16), columns < WIDTH)
    tl.store(scales + row, scale)


@triton.jit(do_not_specialize=_ROW_COUNTS)
def _encode_kernel(
    x, x0, values, scales, prompt_stride, variant_count, prompt_count, position_count,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row, prompt, position = _locate_row(tl.program_id(0), variant_count, prompt_count, position_count)
    columns = tl.arange(0, BLOCK)
    current = tl.load(x + row * WIDTH + columns, columns < WIDTH, 0.0)
    recorded = tl.load(x0 + prompt * prompt_stride + position * WIDTH + columns, columns < WIDTH, 0.0)
    _store_scaled(current - recorded, values, scales, row, columns, WIDTH)


@triton.jit(do_not_specialize=_ROW_COUNTS)
def _output_kernel(
    change, scales, weight_scale, y0, y, prompt_stride, variant_count, prompt_count, position_count,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    block_count: tl.constexpr = (WIDTH + BLOCK - 1) // BLOCK
    program = tl.program_id(0)
    row, prompt, position = _locate_row(program // block_count, variant_count, prompt_count, position_count)
    columns = (program % block_count) * BLOCK + tl.arange(0, BLOCK)
    recorded = tl.load(y0 + prompt * prompt_stride + position * WIDTH + columns, columns < WIDTH)
    moved = tl.load(change + row * WIDTH + columns, columns < WIDTH).to(tl.float32)
    tl.store(
        y + row * WIDTH + columns, recorded + moved * (tl.load(scales + row) * weight_scale), columns < WIDTH
    )


@triton.jit
def _apply_activation(x, IS_SILU: tl.constexpr):
    if IS_SILU:
        return x * tl.sigmoid(x)
    else:  # GELU's tanh approximation, by tanh(u) = 2 sigmoid(2u) − 1.
        return x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))


@triton.jit(do_not_specialize=_ROW_COUNTS)
def _activation_kernel(
    gate_change, up_change, input_scales, gate_scale, up_scale, gate0, up0, values, scales,
    prompt_stride, variant_count, prompt_count, position_count,
    IS_SILU: tl.constexpr, IS_GATED: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row, prompt, position = _locate_row(tl.program_id(0), variant_count, prompt_count, position_count)
    columns = tl.arange(0, BLOCK)
    is_valid, scale = columns < WIDTH, tl.load(input_scales + row)
    offsets, recorded_offsets = row * WIDTH + columns, prompt * prompt_stride + position * WIDTH + columns
    gate = tl.load(gate0 + recorded_offsets, is_valid, 0.0)
    moved = tl.load(gate_change + offsets, is_valid, 0.0).to(tl.float32) * (scale * gate_scale)
    recorded, current = _apply_activation(gate, IS_SILU), _apply_activation(gate + moved, IS_SILU)
    if IS_GATED:
        up = tl.load(up0 + recorded_offsets, is_valid, 0.0)
        moved = tl.load(up_change + offsets, is_valid, 0.0).to(tl.float32) * (scale * up_scale)
        difference = (current - recorded) * up + current * moved
    else:
        difference = current - recorded
    _store_scaled(difference, values, scales, row, columns, WIDTH)


@triton.jit
def _load_heads(pointer, strides, row, positions, heads, is_valid, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    """Load a (position or head, size) tile of a (row, position, head, size) tensor, with zeros where invalid."""
    features = tl.arange(0, BLOCK)
    offsets = row * strides[0] + positions * strides[1] + heads * strides[2]
    return tl.load(
        pointer + offsets[:, None] + features[None, :], is_valid[:, None] & (features < SIZE)[None, :], 0.0
    )


@triton.jit(do_not_specialize=["prompt_count", "query_count", "cached_count", "key_count", "mask_stride"])
def _attention_kernel(
    q, k, v, cached_k, cached_v, mask, output, q_strides, k_strides, v_strides, cached_k_strides, cached_v_strides,
    mask_stride, prompt_count, query_count, cached_count, key_count, scaling, softcap,
    HAS_SOFTCAP: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr, SIZE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr, BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr,
):  # fmt: skip
    """Attention with an online softmax, for the queries of all heads that share one key-value head."""
    row, kv_head = (tl.program_id(0) // KV_HEADS).to(tl.int64), tl.program_id(0) % KV_HEADS
    prompt, features = row % prompt_count, tl.arange(0, BLOCK_SIZE)
    pairs = tl.program_id(1) * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)
    positions, heads = pairs // GROUP, kv_head * GROUP + pairs % GROUP
    is_query = positions < query_count
    queries = _load_heads(q, q_strides, row, positions, heads, is_query, SIZE, BLOCK_SIZE)
    # Keys are centred on the last one, as in `compute_attention_output`.
    last_key = k + row * k_strides[0] + (key_count - cached_count - 1) * k_strides[1] + kv_head * k_strides[2]
    centre = tl.load(last_key + features, features < SIZE, 0.0)

    largest = tl.full([BLOCK_QUERIES], -1e30, tl.float32)
    total = tl.zeros([BLOCK_QUERIES], tl.float32)
    weighted = tl.zeros([BLOCK_QUERIES, BLOCK_SIZE], tl.float32)
    start = key_count * 0
    while start < key_count:
        indices = start + tl.arange(0, BLOCK_KEYS)
        is_key, is_cached, own = indices < key_count, indices < cached_count, indices - cached_count
        is_own = is_key & (own >= 0)
        keys = _load_heads(cached_k, cached_k_strides, prompt, indices, kv_head, is_cached, SIZE, BLOCK_SIZE)
        keys += _load_heads(k, k_strides, row, own, kv_head, is_own, SIZE, BLOCK_SIZE)
        scores = tl.dot(queries, tl.trans(keys - centre[None, :]), input_precision="tf32x3")
        if HAS_SOFTCAP:  # A cap is not invariant to the offset, which is therefore added back.
            scores = (scores + tl.sum(queries * centre[None, :], axis=1)[:, None]) * scaling
            scores = softcap * (2.0 * tl.sigmoid(2.0 * scores / softcap) - 1.0)
        else:
            scores *= scaling
        is_pair = is_query[:, None] & is_key[None, :]
        scores += tl.maximum(
            tl.load(mask + positions[:, None] * mask_stride + indices[None, :], is_pair, -1e30), -1e30
        )
        new_largest = tl.maximum(largest, tl.max(scores, axis=1))
        weights, decay = tl.exp(scores - new_largest[:, None]), tl.exp(largest - new_largest)
        values = _load_heads(
            cached_v, cached_v_strides, prompt, indices, kv_head, is_cached, SIZE, BLOCK_SIZE
        )
        values += _load_heads(v, v_strides, row, own, kv_head, is_own, SIZE, BLOCK_SIZE)
        weighted = weighted * decay[:, None] + tl.dot(weights, values, input_precision="tf32x3")
        total, largest = total * decay + tl.sum(weights, axis=1), new_largest
        start += BLOCK_KEYS
    offsets = ((row * query_count + positions) * (KV_HEADS * GROUP) + heads) * SIZE
    is_output = is_query[:, None] & (features < SIZE)[None, :]
    tl.store(output + offsets[:, None] + features[None, :], weighted / total[:, None], is_output)


def _make_rows_dense(recorded: RecordedRows) -> RecordedRows:
    """Return `recorded` with each prompt's positions contiguous, which a slice of the last positions already is."""
    return recorded if recorded.stride()[1:] == (recorded.shape[2], 1) else recorded.contiguous()


def _allocate_difference(like: Rows) -> tuple[Tensor, Tensor]:
    values = like.new_empty(like.shape, dtype=torch.float16)
    return values, like.new_empty(*like.shape[:3], 1, dtype=torch.float32)


def _get_row_options(width: int) -> dict[str, int]:
    """Return the launch options of a kernel that holds a whole row in registers."""
    block = triton.next_power_of_2(width)
    return {"WIDTH": width, "BLOCK": block, "num_warps": min(32, max(4, block // 512))}


def _launch_kernel(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    with torch.cuda.device_of(args[0]):  # Triton launches on the current device.
        kernel[grid](*args, **options)


class FusedFloat16Form(Float16Form):
    """`Float16Form` with one kernel between any two matmuls, and a float32 attention kernel for short prompts."""

    def encode_difference(self, x: Rows, x0: RecordedRows) -> Difference:
        """Return `x` − `x0` in float16, each row scaled to a largest magnitude of 1."""
        (values, scales), x0 = _allocate_difference(x), _make_rows_dense(x0)
        args = (x.contiguous(), x0, values, scales, x0.stride(0), *x.shape[:3])
        _launch_kernel(_encode_kernel, (scales.numel(),), *args, **_get_row_options(x.shape[3]))
        return Difference(values, scales)

    def compute_output(self, linear: Linear, difference: Difference, y0: RecordedRows) -> Rows:
        """Return the float32 output of `linear`, from the `difference` of its input and its recorded output."""
        change, y0 = linear.multiply_difference(difference.values), _make_rows_dense(y0)
        y, width = change.new_empty(change.shape, dtype=torch.float32), change.shape[3]
        grid = (y.shape[:3].numel() * triton.cdiv(width, _OUTPUT_BLOCK),)
        args = (change, difference.scales, linear.float16_scale, y0, y, y0.stride(0), *y.shape[:3])
        _launch_kernel(_output_kernel, grid, *args, WIDTH=width, BLOCK=_OUTPUT_BLOCK)
        return y

    def encode_hidden_difference(
        self, mlp: DenseMlp, difference: Difference, gate0: RecordedRows, up0: RecordedRows
    ) -> Difference:
        """Return the difference of the input of `mlp.down`, without storing the MLP's hidden layer in float32.

        `difference` is that of the MLP's input. `gate0` and `up0` are the recorded outputs of its first matrices.
        """
        gate_change, up = mlp.gate.multiply_difference(difference.values), mlp.up or mlp.gate
        up_change = mlp.up.multiply_difference(difference.values) if mlp.up else gate_change
        values, scales = _allocate_difference(gate_change)
        gate0, up0 = _make_rows_dense(gate0), _make_rows_dense(up0)
        _launch_kernel(
            _activation_kernel,
            (scales.numel(),),
            *(gate_change, up_change, difference.scales, mlp.gate.float16_scale, up.float16_scale),
            *(gate0, up0, values, scales, gate0.stride(0), *values.shape[:3]),
            IS_SILU=mlp.activation == "silu",
            IS_GATED=mlp.up is not None,
            **_get_row_options(values.shape[3]),
        )
        return Difference(values, scales)

    def try_attention(
        self, q: PerHead, k: PerHead, v: PerHead, scoring: Scoring, kv_cache: KeyValues | None
    ) -> PerHead | None:
        """Like `compute_attention_output`, without copying `kv_cache`. Returns None if the kernel does not apply."""
        tensors, mask = (q, k, v, *(kv_cache or (k, v))), scoring.mask
        (row_count, query_count, head_count, size), key_count = q.shape, mask.shape[-1]
        if (
            any(t.requires_grad or t.dtype != torch.float32 or t.stride(3) != 1 for t in tensors)
            or scoring.sinks is not None
            or not v.shape[3] == size <= _MAX_HEAD_SIZE
            or mask.shape != (1, 1, query_count, key_count)
            or mask.stride(3) != 1
        ):
            return None
        output, group = q.new_empty(q.shape), head_count // k.shape[2]
        block_size = max(16, triton.next_power_of_2(size))
        block_queries = 32 if query_count * group > 16 and block_size <= 128 else 16
        _launch_kernel(
            _attention_kernel,
            (row_count * k.shape[2], triton.cdiv(query_count * group, block_queries)),
            *(*tensors, mask, output, *(tensor.stride()[:3] for tensor in tensors), mask.stride(2)),
            *(len(tensors[3]), query_count, key_count - k.shape[1], key_count),
            *(float(scoring.scaling), float(scoring.softcap or 0)),
            HAS_SOFTCAP=bool(scoring.softcap),
            KV_HEADS=k.shape[2],
            GROUP=group,
            SIZE=size,
            BLOCK_SIZE=block_size,
            BLOCK_QUERIES=block_queries,
            BLOCK_KEYS=16,
            num_warps=max(1, block_queries * block_size // 1024),
        )
        return output
