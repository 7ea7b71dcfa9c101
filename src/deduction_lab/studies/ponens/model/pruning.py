"""Random unstructured pruning (Appendix D)."""

import numpy as np
import torch
from torch import Tensor


class Pruner:
    """Prunes weights in an order that `seed` fixes, so the pruned fraction alone determines the masks."""

    def __init__(self, matrices: list[Tensor], seed: int) -> None:
        self.matrices = [matrix.detach() for matrix in matrices]
        sizes = [matrix.numel() for matrix in matrices]
        self.weight_count = self.active_count = sum(sizes)
        ranks = np.random.default_rng(seed).permutation(self.weight_count).astype(np.int32)
        self.ranks = torch.from_numpy(ranks).to(matrices[0].device).split(sizes)
        self.masks = [torch.ones_like(matrix) for matrix in matrices]

    def prune(self, fraction: float) -> None:
        """Set `fraction` of the original number of weights to zero, and update `active_count`."""
        pruned_count = min(round(fraction * self.weight_count), self.weight_count)
        for mask, ranks in zip(self.masks, self.ranks, strict=True):
            mask.copy_((ranks >= pruned_count).view_as(mask))
        self.apply_masks()
        self.active_count = self.weight_count - pruned_count

    def apply_masks(self) -> None:
        """Set the pruned weights to zero again after an optimizer step."""
        torch._foreach_mul_(self.matrices, self.masks)
