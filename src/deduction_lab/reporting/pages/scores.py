"""The one sign convention of the pages: a positive score means that the node or edge helps the right answer."""

import numpy as np
import pandas as pd


def normalize_score_sign(scores: pd.DataFrame, *, is_noising: bool = False) -> pd.DataFrame:
    """Return the sweep table `scores` with `score`, `low` and `high` signed so that positive means "helps".

    A stored score is effect / gap, so its sign is reversed under noising, and again if the gap is negative.
    """
    if is_noising == bool((scores["gap"] < 0).any()):
        return scores
    return scores.assign(score=-scores["score"], low=-scores["high"], high=-scores["low"])


def normalize_edge_score_sign(edges: pd.DataFrame) -> pd.DataFrame:
    """Return `edges` with `score` and `exact_score` signed as their effects are. The latter is NaN if unknown."""
    gap_sign = np.sign((edges["score"] * edges["effect"]).sum()) or 1
    return edges.assign(
        score=gap_sign * edges["score"], exact_score=gap_sign * edges.get("exact_score", np.nan)
    )
