"""A recipe's optimizers (Section 4)."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from deduction_lab.studies.ponens.model.encoder import Encoder
from deduction_lab.studies.ponens.model.recipe import Recipe

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class StackedMuon(Optimizer):
    """`torch.optim.Muon` (`match_rms_adamw`, no weight decay), batched over matrices of equal shape.

    Torch's version updates one matrix at a time and reads the learning rate on the host, which is slow for a
    small model and cannot be captured in a CUDA graph.
    """

    def __init__(self, matrices: list[Tensor], learning_rate: Float[Tensor, ""], dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[_transpose_if_tall(matrix).shape].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": learning_rate})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update each matrix along its orthogonalised Nesterov momentum."""
        for group in self.param_groups:
            matrices = group["params"]
            gradient = torch.stack([_transpose_if_tall(matrix.grad) for matrix in matrices])
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
            momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            update = _orthogonalise_matrices(gradient.lerp(momentum, _MOMENTUM).to(self.dtype)).float()
            update *= group["lr"] * (0.2 * update.shape[-1] ** 0.5)
            torch._foreach_sub_([_transpose_if_tall(matrix) for matrix in matrices], update.unbind())


def _transpose_if_tall(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


def _orthogonalise_matrices(stack: Float[Tensor, "matrix row column"]) -> Float[Tensor, "matrix row column"]:
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    stack = stack / stack.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = stack @ stack.mT
        stack = stack.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), stack, beta=linear)
    return stack


def make_optimizers(model: Encoder, recipe: Recipe, uses_bfloat16: bool) -> list[Optimizer]:
    """Return optimizers that together update every parameter of `model`.

    Learning rates are tensors on the model's device, so that a CUDA graph reads their current values.
    """
    parameters: list[Tensor] = list(model.parameters())
    device = model.letters.device
    if recipe.optimiser == "sgd":
        return [SGD(parameters, torch.zeros((), device=device), momentum=0.9, fused=True)]
    optimizers: list[Optimizer] = []
    adam_group: dict[str, Any] = {"params": parameters}
    if recipe.optimiser == "muon":
        matrices = model.get_weight_matrices()
        dtype = torch.bfloat16 if uses_bfloat16 else torch.float32
        optimizers.append(StackedMuon(matrices, torch.zeros((), device=device), dtype))
        others = [
            parameter for parameter in parameters if not any(parameter is matrix for matrix in matrices)
        ]
        adam_group = {"params": others, "lr_scale": recipe.adam_share}
    adam = (AdamW if recipe.optimiser == "adamw" else Adam)(
        [adam_group],
        torch.zeros((), device=device),
        betas=(0.9, recipe.beta2),
        fused=True,
        capturable=device.type == "cuda",
    )
    return [*optimizers, adam]


def set_learning_rate(optimizers: Iterable[Optimizer], learning_rate: float) -> None:
    """Set each parameter group's rate, in place, to `learning_rate` times its `lr_scale`."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"].fill_(learning_rate * group.get("lr_scale", 1))
