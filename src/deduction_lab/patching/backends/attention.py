"""Attention over a pass's own positions and the cached keys and values of the positions before them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

PerHead = Float[Tensor, "prompt position head size"]
KeyValues = tuple[PerHead, PerHead]
# The CPU kernel processes keys in blocks of 16 and the remainder one by one: 15 keys take three times as long as 16.
_KEY_BLOCK_SIZE = 16


class Scoring(NamedTuple):
    """How a layer turns query-key dot products into attention weights. `mask` includes any sliding window."""

    mask: Float[Tensor, "1 1 query key"]
    scaling: float
    softcap: float | None
    sinks: Float[Tensor, " head"] | None  # Each head's score for attending to no token.


def compute_attention_pattern(
    q: PerHead, k: PerHead, scoring: Scoring
) -> Float[Tensor, "prompt head query key"]:
    """Return the float32 attention weights of queries `q` on keys `k`."""
    k = k.repeat_interleave(q.shape[2] // k.shape[2], dim=2)
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * scoring.scaling
    if scoring.softcap:
        scores = (scores / scoring.softcap).tanh() * scoring.softcap
    scores = scores + scoring.mask
    if scoring.sinks is not None:
        scores = torch.cat([scores, scoring.sinks[:, None, None].expand(*scores.shape[:3], 1)], dim=-1)
    return scores.softmax(-1, dtype=torch.float32)[..., : k.shape[1]]


def concatenate_kv_cache(cached: Tensor | None, current: Tensor, padding: int = 0) -> Tensor:
    """Return a new tensor of the `cached` positions, the `current` ones, and `padding` positions of zeros.

    Both are (prompt, position, …). `current` may stack several copies of the batch, which all share `cached`.
    """
    by_copy = current.unflatten(0, (-1, len(current if cached is None else cached)))
    parts = [by_copy, current.new_zeros(()).expand(*by_copy.shape[:2], padding, *current.shape[2:])]
    if cached is not None:
        parts.insert(0, cached.expand(len(by_copy), *cached.shape))
    return torch.cat(parts, dim=2).flatten(0, 1)


def compute_attention_output(
    q: PerHead, k: PerHead, v: PerHead, scoring: Scoring, kv_cache: KeyValues | None = None
) -> PerHead:
    """Return the heads' outputs. `kv_cache` holds any positions before `k` and `v`, for one copy of the batch."""
    is_plain, key_count = not scoring.softcap and scoring.sinks is None, scoring.mask.shape[-1]
    padding = -key_count % _KEY_BLOCK_SIZE if is_plain else 0
    cached_k, cached_v = kv_cache or (None, None)
    k, v = concatenate_kv_cache(cached_k, k, padding), concatenate_kv_cache(cached_v, v, padding)
    if not is_plain:
        v = v.repeat_interleave(q.shape[2] // v.shape[2], dim=2)
        return torch.einsum("bhqk,bkhd->bqhd", compute_attention_pattern(q, k, scoring).to(v.dtype), v)
    if k.dtype == torch.float32:
        # Softmax is invariant to an offset that all keys share. In Pythia that offset makes scores of 10⁵,
        # which lose precision in float32.
        k -= k[:, key_count - 1 : key_count].detach().clone()
    return F.scaled_dot_product_attention(
        q.transpose(1, 2),
        k.transpose(1, 2),
        v.transpose(1, 2),
        attn_mask=F.pad(scoring.mask, (0, padding), value=-torch.inf),
        scale=scoring.scaling,
        enable_gqa=q.shape[2] != k.shape[2],
    ).transpose(1, 2)
