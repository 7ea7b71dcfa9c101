"""Numbers for the claims that the paper reads from its figures. A number that a run cannot determine is NaN."""

from collections.abc import Hashable, Iterator, Mapping
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from deduction_lab.tables import Tables

_SMALL, _MEDIUM, _LARGE, _XL = (f"openai-community/gpt2{size}" for size in ("", "-medium", "-large", "-xl"))
# The onset of the negative effect is the first layer that reaches this fraction of its minimum.
_ONSET_FRACTION = 0.25
Finding = tuple[str, float, float, float]


def _tabulate_findings(findings: list[Finding], **metadata: Any) -> pd.DataFrame:
    return pd.DataFrame(findings, columns=["finding", "value", "low", "high"]).assign(**metadata)


def _propagate_intervals(name: str, value: float, *terms: tuple[float, pd.Series], column: str) -> Finding:
    """Return the finding `value` with a first-order interval from two `terms`, each a slope and a row.

    The terms are taken as independent, so the interval of their difference is too wide if they correlate
    positively.
    """
    margin = np.hypot(*(slope * (row[f"{column}_high"] - row[f"{column}_low"]) / 2 for slope, row in terms))
    return name, value, value - margin, value + margin


def _measure_information_flow(scores: pd.DataFrame) -> Iterator[Finding]:
    """Yield the layer in which the effect at p rises most, and the change of the effect at m2 in that layer."""
    p, m2 = (scores[scores["token"] == token].set_index("layer") for token in ("[p]", "[m2]"))
    layer = 1 + int(np.diff(p["effect"]).argmax())
    yield "layer of the rise at p", layer if p["exact"][[layer - 1, layer]].all() else nan, nan, nan
    before, after = m2.iloc[layer - 1], m2.iloc[layer]
    change = after["effect"] - before["effect"] if before["exact"] and after["exact"] else nan
    yield _propagate_intervals("change at m2 in that layer", change, (1, after), (1, before), column="effect")


def _find_effect_onsets(scores: pd.DataFrame) -> Iterator[Finding]:
    """Yield the layers at which the effect at the last position starts to fall, and then turns positive."""
    last = scores[scores["position"] == scores["position"].max()].set_index("layer")
    effect = last["effect"]
    layers = {
        "negative onset": effect.index[(effect < 0) & (effect <= _ONSET_FRACTION * effect.min())],
        "positive onset": effect.index[(effect > 0) & (effect.index > effect.idxmin())],
    }
    for name, matching_layers in layers.items():
        # An onset that never occurs is reported as the number of layers.
        layer = matching_layers[0] if len(matching_layers) else len(effect)
        yield name, layer if last["exact"].iloc[max(layer - 1, 0) : layer + 1].all() else nan, nan, nan


def _get_term_effects(scores: pd.DataFrame) -> Iterator[Finding]:
    """Yield each term's effect after the first layer. Scores are not used, since the sign of their gap may be noise."""
    for row in scores.query("layer == 0 and token in ['[m1]', '[m2]', '[p]']").to_dict("records"):
        estimate = (row[f"effect{suffix}"] if row["exact"] else nan for suffix in ("", "_low", "_high"))
        yield f"effect at {row['token'][1:-1]}", next(estimate), next(estimate), next(estimate)


def add_sweep_findings(tables: Tables) -> Tables:
    """Return the `tables` of Figure 4 or Figure 11, with the table `findings` added."""
    by_model = []
    for model, all_terms in tables["residual_all"].groupby("model", sort=False):
        middle = tables["residual_middle"][tables["residual_middle"]["model"] == model]
        findings = [
            *_measure_information_flow(middle),
            *_get_term_effects(all_terms),
            *_find_effect_onsets(all_terms),
        ]
        by_model.append(_tabulate_findings(findings, model=model, prompts=all_terms["prompts"].iloc[0]))
    return tables | {"findings": pd.concat(by_model)}


def _compute_size_gains(by_model: Mapping[Hashable, pd.Series]) -> Iterator[Finding]:
    for name, smaller, larger in (("medium less small", _SMALL, _MEDIUM), ("XL less large", _LARGE, _XL)):
        if smaller in by_model and larger in by_model:
            before, after = by_model[smaller], by_model[larger]
            yield _propagate_intervals(
                name, after["top1"] - before["top1"], (1, before), (1, after), column="top1"
            )
    if _SMALL in by_model and _MEDIUM in by_model:
        small, medium = (by_model[name]["logit_diff"] for name in (_SMALL, _MEDIUM))
        slopes = (medium / small**2, by_model[_SMALL]), (1 / small, by_model[_MEDIUM])
        yield _propagate_intervals(
            "relative gain", (medium - small) / abs(small), *slopes, column="logit_diff"
        )


def compute_size_findings(behaviour: pd.DataFrame) -> pd.DataFrame:
    """Return the gains from smaller to larger GPT-2 models on each set in `behaviour`.

    As in the authors' notebook, accuracy is top-1, and the relative gain is that of the logit difference.
    """
    return pd.concat(
        _tabulate_findings(
            [*_compute_size_gains(dict(rows.set_index("model").iterrows()))],
            set=name,
            prompts=rows["prompts"].iloc[0],
        )
        for name, rows in behaviour.groupby("set", sort=False)
    )
