"""The rules that identify a model's suppression head, induction heads and movers from tables of patching scores."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

CANDIDATE_COUNT = 8  # The heads with the largest effects are the candidates for suppression head.
SENDER_FRACTION = 0.1  # A sender counts if its effect is at least this fraction of the strongest.
MOVER_DEVIATIONS = 2  # Appendix G's threshold.
_NULL_SAMPLE_COUNT = 20_000
QUADRANTS = {
    (True, True): "positive copy",
    (True, False): "positive suppression",
    (False, False): "negative copy",
    (False, True): "negative suppression",
}


def rank_suppressors(candidates: pd.DataFrame, all_dips: pd.Series) -> pd.DataFrame:
    """Return `candidates` sorted by `strength`: effect × attention from p to m2 × the `dip` of the OV lens's diagonal.

    About half of all heads have a positive dip, so some candidate nearly always `fits`. The null distribution gives
    the candidates dips sampled from `all_dips`, which are those of every head. `null_p` is the probability that the
    best of them is then as strong, and `null_fits` that any of them fits.
    """
    weight = (candidates["effect"].clip(lower=0) * candidates["attention"]).to_numpy()
    strength = weight * candidates["dip"].to_numpy()
    null_maxima = (weight * np.random.default_rng(0).choice(all_dips, (_NULL_SAMPLE_COUNT, len(weight)))).max(
        axis=1
    )
    ranked = candidates.assign(
        fits=strength > 0,
        strength=strength,
        null_p=(null_maxima >= strength[:, None]).mean(axis=1),
        null_fits=(null_maxima > 0).mean(),
    )
    return ranked.sort_values("strength", ascending=False, kind="stable", ignore_index=True)


def select_strong_senders(paths: pd.DataFrame, sender_fraction: float = SENDER_FRACTION) -> pd.DataFrame:
    """Return the rows of `paths` whose effect is significant and at least `sender_fraction` of the strongest.

    The strongest comes first. The paths are patched by noising, so a sender that the receiver needs has a negative
    effect.
    """
    significant = paths[paths["exact"] & (paths["effect_high"] < 0)].sort_values("effect", kind="stable")
    return significant[significant["effect"] <= sender_fraction * significant["effect"].min()]


def mark_movers(values: pd.DataFrame, deviations: float = MOVER_DEVIATIONS) -> pd.DataFrame:
    """Return `values` with `mover`: whether the absolute score exceeds the mean plus `deviations` SDs (Appendix G)."""
    # "Positive" means raising the answer. Where clean − corrupt is negative, the score has the other sign.
    signed = np.copysign(values["score"], values["effect"])
    threshold = signed.mean() + deviations * signed.std(ddof=0)
    return values.assign(threshold=threshold, mover=np.abs(values["score"]) > threshold)


def add_quadrants(values: pd.DataFrame, by_term: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return `values` with the positional patching difference (`ppd`) and the `quadrant` of each head (Appendix G).

    `by_term` has the scores from patching at p, m1 and m2 alone.
    """
    scores = {term: table["score"] for term, table in by_term.items()}
    ppd = scores["p"].abs() - (scores["m1"] + scores["m2"]).abs()
    return values.assign(
        **{
            f"{column}_{term}": table[column]
            for term, table in by_term.items()
            for column in ("score", "low", "high")
        },
        ppd=ppd,
        quadrant=[QUADRANTS[signs] for signs in zip(values["effect"] > 0, ppd > 0, strict=True)],
    )


def select_circuit_heads(
    suppressors: pd.DataFrame,
    paths: pd.DataFrame,
    values: pd.DataFrame,
    sender_fraction: float = SENDER_FRACTION,
    deviations: float = MOVER_DEVIATIONS,
) -> pd.DataFrame:
    """Return the circuit's heads, with a row for each `part` that a head has.

    Those are the first of `suppressors`, the induction heads among the senders of `paths` that pass
    `sender_fraction`, and the movers among `values` at `deviations`.
    """
    movers = mark_movers(values, deviations).query("mover").sort_values("score", key=np.abs, ascending=False)
    senders = select_strong_senders(paths, sender_fraction)
    parts = {"induction": senders[senders["induction"]], "suppression": suppressors.head(1), "mover": movers}
    return pd.concat([heads.assign(part=part) for part, heads in parts.items()], ignore_index=True)
