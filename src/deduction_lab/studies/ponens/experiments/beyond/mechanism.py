"""The second paper's activation patching, on the first paper's models."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from deduction_lab.intervals import estimate_ratio
from deduction_lab.studies.ponens.experiments.beyond.pairs import CUTS, ProblemPairs, sample_minimal_pairs
from deduction_lab.studies.ponens.model.encoder import Encoder, HiddenStates, Site
from deduction_lab.studies.ponens.model.evaluation import compute_logits

_SEED = 0


def patch_roles(model: Encoder, pairs: ProblemPairs) -> pd.DataFrame:
    """Return the patching score of each layer and role of `model`, with its interval over `pairs`.

    The True problem's residual stream is patched into the False problem's, at the layer's input and the role's
    position.
    """
    clean_hidden_states: dict[int, HiddenStates] = {}

    def cache_hidden_states(site: Site, layer: int, value: Tensor) -> Tensor:
        if site == "input":
            clean_hidden_states[layer] = value
        return value

    def run_patched(
        patched_layer: int, is_patched: Bool[np.ndarray, "problem position"]
    ) -> Float[np.ndarray, " problem"]:
        mask = torch.tensor(is_patched[..., None], device=model.letters.device)

        def patch_hidden_states(site: Site, layer: int, value: Tensor) -> Tensor:
            return (
                clean_hidden_states[layer].where(mask, value)
                if (site, layer) == ("input", patched_layer)
                else value
            )

        return compute_logits(model, pairs.false, patch_hidden_states, batch_size=len(is_patched))

    clean = compute_logits(model, pairs.true, cache_hidden_states, batch_size=len(pairs.true))
    empty_mask = np.zeros(pairs.true.shape, bool)
    corrupt = run_patched(0, empty_mask)

    def iterate_effects() -> Iterator[dict[str, object]]:
        for layer in range(model.layers):
            for index, role in enumerate(pairs.roles):
                is_patched = pairs.positions[:, [index]] == np.arange(len(pairs.roles))
                effect = run_patched(layer, is_patched) - corrupt
                yield {"layer": layer + 1, "position": index, "role": role, "effect": effect}

    table = pd.DataFrame(iterate_effects())
    score, low, high = estimate_ratio(np.stack(list(table.pop("effect"))), clean - corrupt)
    return table.assign(
        changed=table.role.isin(pairs.changed),
        score=score,
        low=low,
        high=high,
        pairs=len(clean),
        pairs_right=np.mean((clean > 0) & (corrupt < 0)),
    )


def measure_patching_scores(model: Encoder, pair_count: int) -> pd.DataFrame:
    """Return the scores of `model` by layer and role, on `pair_count` pairs of each kind in `CUTS`."""
    tables = [
        patch_roles(
            model, sample_minimal_pairs(model.level, pair_count, cut, np.random.default_rng(_SEED))
        ).assign(cut=cut)
        for cut in CUTS
    ]
    return pd.concat(tables)
