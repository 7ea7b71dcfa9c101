"""Writes the scorecard as a page of the docs."""

from collections.abc import Mapping

import pandas as pd
from PIL import Image

from deduction_lab.reporting.claims.scorecard import format_verdict_counts
from deduction_lab.reporting.pages.exhibits import load_headings
from deduction_lab.reporting.pages.rendering import write_template
from deduction_lab.tables import AnyPath


def write_docs(
    path: str, scorecard_table: pd.DataFrame, options: str, figures: Mapping[str, AnyPath]
) -> None:
    """Write `scorecard_table` to `path` as Markdown, naming the command-line `options` of its run.

    Each key of `figures` is a path that receives a 256-colour copy of the PNG file that is its value.
    """
    studies = {
        "{name} ({authors})".format(**load_headings()["groups"][str(study)]): (
            format_verdict_counts(rows),
            rows.to_dict("records"),
        )
        for study, rows in scorecard_table.groupby("study", sort=False)
    }
    write_template(
        path,
        "scorecard.md",
        counts=format_verdict_counts(scorecard_table),
        studies=studies,
        run=scorecard_table.iloc[0],
        options=options,
    )
    for copy_path, source_path in figures.items():
        Image.open(source_path).convert("RGB").quantize(256).save(copy_path, optimize=True)
