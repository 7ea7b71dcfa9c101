"""Computes the verdict on each claim from the result tables, and counts the verdicts."""

from collections.abc import Mapping, Sequence
from math import isnan, nan
from typing import Any, NamedTuple

import pandas as pd

from deduction_lab.reporting.claims.claim import Claim, ClaimKind

VERDICTS = ("agrees", "differs", "inconclusive", "not tested")
STRICTER_BASIS = "stricter test"
MIN_SEED_COUNT = 2
_EPSILON = 1e-9


class RecipeScope(NamedTuple):
    """The basis of a training recipe's verdicts, and the reason for each kind of claim that it cannot test."""

    basis: str
    untestable: Mapping[ClaimKind, str]


_PUBLISHED_SCOPE = RecipeScope("as published", {})
# A recipe that is not listed, such as `fast`, tests no claim.
RECIPE_SCOPES = {
    "paper": _PUBLISHED_SCOPE,
    "bert": _PUBLISHED_SCOPE,
    "scaled": RecipeScope(
        "scaled",
        {
            "convergence": "the scaled recipe was tuned on this task and trains far less than the paper, "
            "so whether its models converge says nothing about the paper's",
            "size": "this number depends on the model's size, and the scaled models are much smaller than the paper's",
            "initialization": "the scaled recipe's initial weights match letters in the first layer, "
            "which decides this outcome",
        },
    ),
}
_SHIPPED_COLUMNS = ("ours", "low", "high", "verdict", "reason", "basis", "seeds")


def _filter_rows(table: pd.DataFrame, query: str | None) -> pd.DataFrame:
    return table.query(query) if query and len(table) else table


def _reduce_rows(claim: Claim, rows: pd.DataFrame) -> float:
    values = pd.Series(rows.eval(claim.value) if len(rows) else [], dtype=float).dropna()
    return float(values.agg(claim.reduce)) if len(values) else nan


def _get_recipe_scope(recipes: str) -> RecipeScope | None:
    """`recipes` is one name, or several joined by `; ` in a summary row. They must all have the same scope."""
    first, *others = (RECIPE_SCOPES.get(name) for name in recipes.split("; "))
    return first if all(scope == first for scope in others) else None


def _select_evidence(claim: Claim, table: pd.DataFrame) -> tuple[pd.DataFrame, str, list[str]]:
    """Return the rows of `table` that may bear on `claim`, their basis, and any reason why they cannot test it."""
    if claim.kind is None:
        return table, claim.basis, []
    if table.empty:
        return table, "", []
    scopes = [_get_recipe_scope(recipes) for recipes in table["recipe"]]
    usable = [scope if aids == "none" else None for scope, aids in zip(scopes, table["aids"], strict=True)]
    scope = next(filter(None, usable), None)
    if scope is None:
        return table, "", ["these models had hints or other aids, or the fast recipe"]
    reasons = [scope.untestable[claim.kind]] if claim.kind in scope.untestable else []
    return table[[other == scope for other in usable]], scope.basis, reasons


def select_claim_rows(claim: Claim, table: pd.DataFrame, query: str | None) -> pd.DataFrame:
    """Return the rows of `table` that `query`, the claim's `where` or `minus`, contributes to its verdict."""
    return _filter_rows(_select_evidence(claim, table)[0], query)


def _count_seeds(runs: pd.DataFrame) -> int:
    """The median over architectures, so that one architecture with many seeds does not count for the others."""
    return int(runs.groupby(["layers", "heads"])["seed"].nunique().median()) if len(runs) else 0


def _check_runs(claim: Claim, runs: pd.DataFrame) -> list[str]:
    """Return the reasons why the training runs are too few for a verdict on `claim`."""
    if _count_seeds(runs) < MIN_SEED_COUNT:
        return ["it rests on one seed, and another seed may give another result"]
    return [reason for expression, reason in claim.run_requirements.items() if not runs.eval(expression)]


def _get_interval(claim: Claim, rows: pd.DataFrame) -> tuple[float, float]:
    if not claim.interval or rows.empty:
        return nan, nan
    prefix = f"{claim.value}_" if f"{claim.value}_low" in rows else ""
    return rows[f"{prefix}low"].mean(), rows[f"{prefix}high"].mean()


def _compute_tolerance(claim: Claim, rows: pd.DataFrame, actual: float, low: float, high: float) -> float:
    sampling = claim.sampling
    if not sampling or rows.empty:
        return claim.rounding
    sample_size = len(rows) if sampling.count_column == "rows" else rows[sampling.count_column].min()
    if claim.interval:
        margin = high - actual if actual < claim.paper else actual - low
        return claim.rounding + sampling.compute_tolerance_from_margin(claim.paper, margin, sample_size)
    return sampling.compute_tolerance(claim.paper, sample_size)


def _list_inconclusive_reasons(
    claim: Claim, table: pd.DataFrame, actual: float, low: float, high: float
) -> list[str]:
    reasons = [
        reason
        for query, reason in claim.search_requirements.items()
        if actual < claim.paper and table.query(query).empty
    ]
    if claim.interval and isnan(low):
        reasons.append("there are too few observations for an interval")
    if claim.test != "equal" and low <= claim.paper <= high:
        reasons.append("our 95% interval includes the threshold")
    return reasons


def _is_test_passed(claim: Claim, actual: float, tolerance: float) -> bool:
    return {
        "equal": abs(actual - claim.paper) <= tolerance + _EPSILON,
        "above": actual > claim.paper - tolerance,
        "below": actual < claim.paper + tolerance,
    }[claim.test]


def evaluate_claim(
    claim: Claim, table: pd.DataFrame, settings: Mapping[str, str], run_table: pd.DataFrame | None = None
) -> dict[str, Any]:
    """Return the scorecard row of `claim`, computed from its result `table`.

    `settings` has the run's `model` and `problems`. `run_table` is the table that `claim.runs` names, if any.
    """
    table, basis, untested_reasons = _select_evidence(claim, table)
    rows = _filter_rows(table, claim.where)
    actual = _reduce_rows(claim, rows)
    if claim.minus:
        other_rows = _filter_rows(table, claim.minus)
        # With one depth or one head count, both queries select the same rows, and there is nothing to compare.
        actual -= nan if other_rows.index.equals(rows.index) else _reduce_rows(claim, other_rows)
    low, high = _get_interval(claim, rows)
    tolerance = _compute_tolerance(claim, rows, actual, low, high)
    untested_reasons += [
        f"it is about the {key} “{expected}”, and this run used “{settings[key]}”"
        for key, expected in claim.applies_to.items()
        if settings[key] != expected
    ]
    inconclusive_reasons = [
        reason for query, reason in claim.inconclusive_if.items() if len(_filter_rows(rows, query))
    ]
    if isnan(actual) and not inconclusive_reasons:
        untested_reasons.append(claim.missing_reason)
    seed_count = nan
    if claim.kind:
        runs = rows
        if claim.runs:
            runs = select_claim_rows(claim, pd.DataFrame(run_table), claim.runs.where)
        seed_count = _count_seeds(runs)
        inconclusive_reasons += _check_runs(claim, runs)
    inconclusive_reasons += _list_inconclusive_reasons(claim, table, actual, low, high)

    if untested_reasons:
        verdict, reason = "not tested", untested_reasons[0]
    elif inconclusive_reasons:
        verdict, reason = "inconclusive", inconclusive_reasons[0]
    elif _is_test_passed(claim, actual, tolerance):
        verdict, reason = "agrees", ""
    else:
        verdict, reason = "differs", claim.differs_reason
    return {
        **claim.model_dump(include={"claim", "place", "central", "paper"}),
        "test": claim.test,
        "ours": actual,
        "low": low,
        "high": high,
        "tolerance": tolerance,
        "verdict": verdict,
        "reason": reason,
        "basis": basis,
        "table": claim.table,
        "seeds": seed_count,
    }


def _evaluate_on_tables(
    claim: Claim, tables: Mapping[str, pd.DataFrame], settings: Mapping[str, str]
) -> dict[str, Any]:
    if claim.table not in tables:
        row = evaluate_claim(claim, pd.DataFrame(), settings)
        return row | {"reason": f"this run did not make the target {claim.target}"}
    return evaluate_claim(
        claim, tables[claim.table], settings, tables[claim.runs.table] if claim.runs else None
    )


def _evaluate_on_shipped_tables(
    claim: Claim, shipped_tables: Mapping[str, pd.DataFrame], settings: Mapping[str, str]
) -> dict[str, Any]:
    """The `shipped_` columns are empty unless the shipped runs give a value for `claim`."""
    row = _evaluate_on_tables(claim, shipped_tables, settings) if claim.kind else {"ours": nan}
    return {f"shipped_{column}": None if isnan(row["ours"]) else row[column] for column in _SHIPPED_COLUMNS}


def build_scorecard(
    claims: Mapping[str, Sequence[Claim]],
    tables: Mapping[str, pd.DataFrame],
    settings: Mapping[str, str],
    shipped_tables: Mapping[str, pd.DataFrame] | None = None,
) -> pd.DataFrame:
    """Return one row for each claim: by study, with central claims first and arithmetic last.

    `claims` is by study. `tables` and `shipped_tables` are by file stem; a claim whose table is missing is not
    tested. `settings` has the run's `recipe`, `model` and `problems`, which become columns.
    """
    rows = [
        {
            "study": study,
            **_evaluate_on_tables(claim, tables, settings),
            **_evaluate_on_shipped_tables(claim, shipped_tables or {}, settings),
        }
        for study, study_claims in claims.items()
        for claim in sorted(study_claims, key=lambda claim: (not claim.central, claim.basis == "arithmetic"))
    ]
    return pd.DataFrame(rows).assign(**settings)


def combine_verdicts(verdicts: pd.Series) -> str:
    """Return the verdict on a claim with several parts: it agrees if all parts do, and differs if any does."""
    if (verdicts == "differs").any():
        return "differs"
    return verdicts.iloc[0] if verdicts.nunique() == 1 else "inconclusive"


def _format_counts(rows: pd.DataFrame) -> str:
    """The rows of one central claim count once, and so do the other rows about one table of a paper."""
    table_name = rows["place"].where(rows["place"].str.startswith("Table"), rows["claim"])
    unit = rows["central"].where(rows["central"] != "", table_name)
    verdicts = rows.groupby(["study", unit])["verdict"].agg(combine_verdicts)
    counts = verdicts.value_counts().reindex(VERDICTS).dropna()
    parts = (
        f"{count:.0f} {name if count == 1 else str(name).removesuffix('s')}" for name, count in counts.items()
    )
    return f"({len(verdicts)}): {', '.join(parts)}"


def format_verdict_counts(scorecard_table: pd.DataFrame) -> str:
    """Return the counts of the verdicts in `scorecard_table` as text, central claims first."""
    scorecard_table = scorecard_table.fillna({"central": ""})
    is_stricter, is_arithmetic = (
        scorecard_table["basis"] == STRICTER_BASIS,
        scorecard_table["basis"] == "arithmetic",
    )
    is_finding, is_central = ~is_stricter & ~is_arithmetic, scorecard_table["central"] != ""
    categories = {
        "central claims": is_finding & is_central,
        "other findings": is_finding & ~is_central,
        "our stricter tests": is_stricter,
        "checks of arithmetic and data": is_arithmetic,
    }
    return "; ".join(
        f"{name} {_format_counts(scorecard_table[mask])}" for name, mask in categories.items() if mask.any()
    ).capitalize()
