"""The tables of Figure 3, the subject corruption and the paper's Tables 1, 3 and 4."""

import pandas as pd

from deduction_lab.studies.syllogism import findings
from deduction_lab.studies.syllogism.schemes import BARBARA, SCHEMES, make_propositions
from deduction_lab.tables import Tables

_DROP_COLUMNS = ["drop", "drop_low", "drop_high", "drop_sd", "drop_share"]


def _format_sentences(code: str, subject: str, middle: str, predicate: str) -> dict[str, str]:
    texts = (
        f"{text.format(s=subject, m1=middle, m2=middle, p=predicate)}." for text in make_propositions(code)
    )
    return dict(zip(("minor_premise", "major_premise", "conclusion"), texts, strict=True))


def summarise_accuracy_by_size(behaviour: pd.DataFrame) -> Tables:
    """Return the accuracies in `behaviour` sorted by model size (`main`), and the gains between sizes (`findings`)."""
    table = behaviour.drop(columns=_DROP_COLUMNS).sort_values("parameters", kind="stable")
    return {"main": table, "findings": findings.compute_size_findings(table)}


def summarise_subject_corruption(behaviour: pd.DataFrame) -> Tables:
    """Return `main`: the logit difference of each row of `behaviour`, and its drop when the subject is replaced."""
    return {
        "main": behaviour[
            ["set", "logit_diff", "logit_diff_low", "logit_diff_high", *_DROP_COLUMNS, "prompts", "model"]
        ]
    }


def tabulate_examples(terms: pd.DataFrame) -> Tables:
    """Return `main`: the first row of each set in `terms`, written as an AAA-1 syllogism."""
    first_rows = terms.groupby("set", sort=False).head(1).to_dict("records")
    rows = [
        {"set": row["set"], **_format_sentences(BARBARA, row["subject"], row["middle"], row["predicate"])}
        for row in first_rows
    ]
    return {"main": pd.DataFrame(rows)}


def tabulate_valid_schemes() -> Tables:
    """Return `main`: each valid scheme with its name, mood, figure and sentences."""
    rows = [
        {
            "scheme": code,
            "name": name,
            "mood": code[:3],
            "figure": code[-1],
            **_format_sentences(code, "A", "B", "C"),
        }
        for code, name in SCHEMES.items()
    ]
    return {"main": pd.DataFrame(rows)}


def tabulate_set_sizes(terms: pd.DataFrame) -> Tables:
    """Return `main`: the numbers of prompts, tokens, excluded rows and distinct terms of each set in `terms`."""
    unique = {f"unique_{role}s": (role, "nunique") for role in ("subject", "middle", "predicate")}
    counts = {"prompts": ("prompt", "size"), "tokens": ("tokens", "max"), "left_out": ("left_out", "first")}
    return {"main": terms.groupby("set", sort=False).agg(**counts, **unique).reset_index()}
