"""The sentences of the report's summary: whether each paper held, and how large the run was."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

import pandas as pd

from deduction_lab.reporting.claims.scorecard import RECIPE_SCOPES, STRICTER_BASIS, combine_verdicts
from deduction_lab.reporting.pages.formatting import format_count, format_range, join_with_and

# The singular and the plural predicate of each verdict.
_PREDICATES = {
    "agrees": ("held", "held"),
    "differs": ("did not hold", "did not hold"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
    "not tested": ("was not tested", "were not tested"),
}
_PAPER_SEED_COUNT, _PAPER_PROMPT_COUNT = 10, 90


class PaperVerdict(NamedTuple):
    """`detail` continues the sentence that `headline` begins."""

    headline: str
    detail: str


def _choose_headline(verdicts: pd.Series) -> str:
    """A headline says that a paper held, or did not, only if most of its central claims are settled."""
    agree_count, differ_count = (verdicts == "agrees").sum(), (verdicts == "differs").sum()
    settled_count = agree_count + differ_count
    if not settled_count:
        return "Not settled" if (verdicts == "inconclusive").any() else "Not tested"
    if settled_count <= len(verdicts) / 2:
        return "Mostly not settled"
    if agree_count == len(verdicts):
        return "Held"
    if differ_count == len(verdicts):
        return "Did not hold"
    return "Held in part" if agree_count else "Mostly did not hold"


def _describe_basis(tested: pd.DataFrame) -> str:
    first = tested.iloc[0]
    if first["study"] != "ponens":
        return f"by the paper’s own tests on {PurePath(first['model']).name}"
    is_scaled = (tested["basis"] == "scaled").any()
    return (
        "on small encoders in place of the paper’s"
        if is_scaled
        else "on encoders trained by the paper’s own recipe"
    )


def _describe_counts(verdicts: pd.Series, total: str) -> str:
    """Return, for example, "2 of `total` held and 1 is inconclusive"."""
    counts = verdicts.value_counts()
    (first_count, first_predicate), *others = (
        (counts[verdict], predicates[int(counts[verdict] > 1)])
        for verdict, predicates in _PREDICATES.items()
        if verdict in counts
    )
    clauses = [f"{count} {predicate}" for count, predicate in others]
    return join_with_and([f"{first_count} of {total} {first_predicate}", *clauses])


def summarize_paper(rows: pd.DataFrame) -> PaperVerdict:
    """Return whether a paper held, from the central claims among its scorecard `rows`.

    Our stricter test of a claim is reported apart. It changes the headline only where it differs from the paper.
    """
    central = rows[rows["central"].fillna("") != ""]
    is_stricter = central["basis"] == STRICTER_BASIS
    verdicts, stricter_verdicts = (
        central[mask].groupby("central")["verdict"].agg(combine_verdicts)
        for mask in (~is_stricter, is_stricter)
    )
    total = f"its {format_count(len(verdicts), 'central claim')}"
    tested = central[central["verdict"] != "not tested"]
    if tested.empty:
        return PaperVerdict(
            "Not tested", f"this run gives no verdict on {total} ({central['reason'].mode()[0]})."
        )
    detail = f"{_describe_basis(tested)}, {_describe_counts(verdicts, total)}."
    if len(stricter_verdicts):
        counts = _describe_counts(stricter_verdicts, f"the {len(stricter_verdicts)} that we retest")
        detail += f" By our stricter tests, {counts}."
    is_refuted = (stricter_verdicts == "differs").reindex(verdicts.index, fill_value=False)
    return PaperVerdict(_choose_headline(verdicts.mask(is_refuted, "differs")), detail)


def describe_run_size(tables: Mapping[str, pd.DataFrame]) -> str:
    """Return a sentence on the models, seeds and prompts behind `tables`, which are by file stem."""
    run_tables = [
        table
        for stem, table in tables.items()
        if stem.startswith("ponens") and {"parameters", "run"} <= {*table}
    ]
    runs = pd.concat(run_tables).drop_duplicates("run")
    models = pd.concat(
        tables[stem]["model"] for stem in ("syllogism_fig3", "syllogism_models") if stem in tables
    )
    return (
        f"It used {format_count(len(runs), 'encoder')} of {format_range(runs['parameters'])} parameters, with "
        f"{format_count(tables['ponens_fig3']['seed'].nunique(), 'seed')} for each architecture in Figure 3 "
        f"(the paper has {_PAPER_SEED_COUNT}); and {format_count(models.nunique(), 'language model')}, with "
        f"{format_count(tables['syllogism_fig4']['prompts'].iloc[0], 'prompt')} in each sweep "
        f"(the paper has {_PAPER_PROMPT_COUNT}) and "
        f"{format_count(tables['syllogism_table2']['scheme'].nunique(), 'form')} of syllogism."
    )


def is_reduced_run(tables: Mapping[str, pd.DataFrame]) -> bool:
    """Return whether the run behind `tables` had smaller encoders, fewer seeds or fewer prompts than the papers."""
    grid = tables["ponens_fig3"]
    scope = RECIPE_SCOPES.get(grid["recipe"].iloc[0])
    return bool(
        scope is None
        or scope.basis != "as published"
        or grid["seed"].nunique() < _PAPER_SEED_COUNT
        or tables["syllogism_fig4"]["prompts"].iloc[0] < _PAPER_PROMPT_COUNT
    )


def describe_shipped_runs(runs: pd.DataFrame) -> str:
    """Return a sentence on the outcomes of the shipped paper-size `runs`."""
    counts = {
        "solved the task": runs["solved"].sum(),
        "used all epochs without solving it": (runs["finished"] & ~runs["solved"]).sum(),
        "stopped at a time limit, which is evidence of nothing": (~runs["finished"]).sum(),
    }
    outcomes = join_with_and([f"{count} {outcome}" for outcome, count in counts.items() if count])
    return f"Of {format_count(len(runs), 'run')} at the paper’s size, {outcomes}."
