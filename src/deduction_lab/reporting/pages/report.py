"""Writes the report: whether each paper held, every claim with the rows behind it, and every figure and table."""

import re
from collections.abc import Mapping, Sequence
from os.path import relpath
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from deduction_lab.reporting.claims.claim import Claim, load_claims
from deduction_lab.reporting.claims.scorecard import VERDICTS, format_verdict_counts, select_claim_rows
from deduction_lab.reporting.pages.answers import build_task_answers
from deduction_lab.reporting.pages.exhibits import (
    Exhibit,
    ExhibitFiles,
    Table,
    get_frames,
    load_exhibit,
    load_headings,
    load_table,
)
from deduction_lab.reporting.pages.rendering import write_page
from deduction_lab.reporting.pages.summary import (
    describe_run_size,
    describe_shipped_runs,
    is_reduced_run,
    summarize_paper,
)
from deduction_lab.tables import AnyPath

_SHIPPED_RUNS_TABLE = "ponens_model"


class Evidence(NamedTuple):
    """The cells from which a verdict was computed: each query's row indices in `table`, and the `columns` read."""

    table: Table
    selections: list[tuple[str | None, list[int]]]
    columns: list[str]


class ClaimView(NamedTuple):
    """One row of the scorecard. `exhibit` and `evidence` are None if this run did not make the claim's table."""

    number: int
    row: Mapping[Any, Any]
    claim: Claim
    exhibit: Exhibit | None
    evidence: Evidence | None
    shipped_evidence: Evidence | None


def _collect_evidence(claim: Claim, table: Table) -> Evidence:
    queries = [claim.where, *([claim.minus] if claim.minus else [])]
    names = re.findall(r"\w+", " ".join(filter(None, [claim.value, claim.where, claim.minus])))
    if claim.interval:
        names[1:1] = [f"{prefix}{bound}" for prefix in (f"{claim.value}_", "") for bound in ("low", "high")]
    return Evidence(
        table,
        [(query, select_claim_rows(claim, table.frame, query).index.tolist()) for query in queries],
        [name for name in dict.fromkeys(names) if name in table.frame],
    )


def _build_claim_views(
    scorecard_table: pd.DataFrame, exhibits: Sequence[Exhibit], shipped_tables: Mapping[str, Table]
) -> list[ClaimView]:
    sources = {Path(table.path).stem: (exhibit, table) for exhibit in exhibits for table in exhibit.tables}
    claims = {claim.claim: claim for study_claims in load_claims().values() for claim in study_claims}
    text_columns = ["central", "reason", "basis", "shipped_verdict", "shipped_reason", "shipped_basis"]
    scorecard_table = scorecard_table.assign(
        **{column: scorecard_table[column].astype("string").fillna("") for column in text_columns}
    )
    views = []
    for number, row in enumerate(scorecard_table.to_dict("records")):
        claim = claims[row["claim"]]
        exhibit, table = sources.get(claim.table, (None, None))
        shipped_table = shipped_tables.get(claim.table) if row["shipped_verdict"] else None
        evidence, shipped_evidence = (
            _collect_evidence(claim, source) if source else None for source in (table, shipped_table)
        )
        views.append(ClaimView(number, row, claim, exhibit, evidence, shipped_evidence))
    return views


def _build_paper_summaries(scorecard_table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """By study. "central" maps each central clause to the numbers of the claims that test it."""
    return {
        str(study): {
            **load_headings()["groups"][str(study)],
            "verdict": summarize_paper(rows),
            "central": {
                clause: tests.index.tolist() for clause, tests in rows.groupby("central", sort=False)
            },
            "counts": format_verdict_counts(rows),
        }
        for study, rows in scorecard_table.groupby("study", sort=False)
    }


def _build_task_summaries(exhibits: Sequence[Exhibit], urls: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """By directory under tasks/. A task that compares several models has no answers of its own."""
    tasks = {}
    for directory, url in urls.items():
        task_exhibits = [exhibit for exhibit in exhibits if exhibit.files["task"] == directory]
        frames = get_frames(task_exhibits)
        answers = build_task_answers(frames) if "circuit" in frames else []
        tasks[directory] = {"exhibits": task_exhibits, "answers": answers, "url": url}
    return tasks


def write_report(
    path: str,
    scorecard_path: AnyPath,
    preset: str,
    command: str,
    exhibit_files: Sequence[ExhibitFiles],
    pages: Mapping[str, Mapping[str, AnyPath]],
    *,
    omitted: Mapping[str, str] | None = None,
    shipped: Sequence[AnyPath] = (),
) -> None:
    """Write the report to `path`. `command` regenerates it under `preset`.

    `exhibit_files` are the figures and tables of every target and task that the run made. `pages` has the paths of
    the circuits' pages: under "tasks" by directory, and under "syllogism" as "circuit". `omitted` maps each target
    that the run left out to the command that makes it. `shipped` lists the tables of the shipped paper-size runs.
    """
    headings = load_headings()
    ranks = {name: rank for rank, name in enumerate(headings["targets"])}
    exhibits = sorted(
        map(load_exhibit, exhibit_files), key=lambda exhibit: ranks.get(exhibit.files["name"], len(ranks))
    )
    study_exhibits = [exhibit for exhibit in exhibits if not exhibit.files["task"]]
    urls = {
        group: {name: relpath(page, Path(path).parent) for name, page in pages.get(group, {}).items()}
        for group in ("tasks", "syllogism")
    }
    scorecard_table, frames = load_table(scorecard_path), get_frames(study_exhibits)
    shipped_tables = {Path(table_path).stem: load_table(table_path) for table_path in shipped}
    shipped_runs = shipped_tables.get(_SHIPPED_RUNS_TABLE)
    write_page(
        path,
        "report.html",
        ["claims"],
        title="Did the papers hold up?",
        preset=preset,
        command=command,
        papers=_build_paper_summaries(scorecard_table.frame),
        run_size=describe_run_size(frames),
        is_reduced=is_reduced_run(frames),
        claims=_build_claim_views(scorecard_table.frame, study_exhibits, shipped_tables),
        verdict_counts=scorecard_table.frame["verdict"]
        .value_counts()
        .reindex(VERDICTS, fill_value=0)
        .to_dict(),
        scorecard_table=scorecard_table,
        shipped_tables=list(shipped_tables.values()),
        shipped_summary=describe_shipped_runs(shipped_runs.frame) if shipped_runs else "",
        extra_tables=[scorecard_table, *shipped_tables.values()],
        headings=headings,
        exhibits=exhibits,
        study_exhibits=study_exhibits,
        omitted=omitted or {},
        tasks=_build_task_summaries(exhibits, urls["tasks"]),
        syllogism_url=urls["syllogism"].get("circuit"),
    )
