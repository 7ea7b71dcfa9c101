"""Ablate one component of a trained model at a time (Appendix F)."""

from dataclasses import asdict, dataclass, field

import pandas as pd
from torch import Tensor

from deduction_lab.studies.ponens.model.encoder import Encoder, Site
from deduction_lab.studies.ponens.model.evaluation import compute_accuracy
from deduction_lab.studies.ponens.problems.tokens import Tokens

_LAYER_COMPONENTS = ("attention", "first_residual", "second_residual", "feedforward", "block")


@dataclass(frozen=True)
class Ablation:
    """One cell of Table 1. Layers and heads count from 1, as they do there."""

    component: str
    layer: int | None = None
    head: int | None = None


@dataclass
class AblationHook:
    """A hook that sets a component's output to zero, or replaces a block's output by its input."""

    ablation: Ablation
    block_input: Tensor = field(init=False)

    def __call__(self, site: Site, layer: int, value: Tensor) -> Tensor:
        """Return `value`, the activation at `site` of `layer`, with the component ablated."""
        component, head = self.ablation.component, self.ablation.head
        if self.ablation.layer not in (None, layer + 1):
            return value
        if site == component:
            return value * 0
        if site == "pattern" and head is not None:
            value = value.clone()
            value[:, head - 1] = 0
        elif site == "input":
            self.block_input = value
        elif site == "output" and component in ("block", "all_blocks"):
            return self.block_input[:, : value.shape[1]]
        return value


def list_ablations(layer_count: int, head_count: int) -> list[Ablation]:
    """Return every ablation of Table 1 for a model with `layer_count` layers of `head_count` heads."""
    layer_numbers = range(1, layer_count + 1)
    return [
        *(Ablation(component) for component in ("baseline", "all_blocks", "positions")),
        *(Ablation(component, layer) for component in _LAYER_COMPONENTS for layer in layer_numbers),
        *(Ablation("head", layer, head) for head in range(1, head_count + 1) for layer in layer_numbers),
    ]


def measure_ablations(model: Encoder, tokens: Tokens) -> pd.DataFrame:
    """Return the accuracy of `model` on `tokens` under each ablation of Table 1."""
    rows = [
        {**asdict(ablation), "accuracy": compute_accuracy(model, tokens, AblationHook(ablation))}
        for ablation in list_ablations(model.layers, model.heads)
    ]
    return pd.DataFrame(rows).astype({"layer": "Int64", "head": "Int64"}).assign(problems=len(tokens))
