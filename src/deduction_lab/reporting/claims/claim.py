"""The schema of a paper's claim: which table and rows give our value, and how it is compared with the paper's."""

from collections.abc import Mapping
from math import sqrt
from pathlib import Path
from typing import Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, model_validator

CLAIM_FILES = [Path(__file__).with_name(f"{study}.yaml") for study in ("ponens", "syllogism")]

# What the outcome of a claim about trained encoders depends on. scorecard.py lists the kinds that a recipe can test.
ClaimKind = Literal["direction", "convergence", "size", "initialization"]


class Sampling(BaseModel):
    """The paper's value is a mean of `n` observations. They are 0 or 1, unless `sd` or our interval is given."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    n: int
    sd: float | None = None
    # Also apply the binomial tolerance beside our interval, which can have zero width at a value of 0 or 1.
    is_proportion: bool = False
    count_column: str = "prompts"  # The column with our sample size; `rows` means the number of rows.

    def compute_tolerance(self, expected: float, sample_size: float) -> float:
        """Return the 95% bound on the difference between the paper's mean, `expected`, and one of `sample_size`."""
        sd = sqrt(expected * (1 - expected)) if self.sd is None else self.sd
        return 1.96 * sd * sqrt(1 / self.n + 1 / sample_size)

    def compute_tolerance_from_margin(self, expected: float, margin: float, sample_size: float) -> float:
        """Return the same bound from `margin`, the half-width of our interval, assuming equal variances."""
        binomial = self.compute_tolerance(expected, sample_size) if self.is_proportion else 0
        return max(margin * sqrt(1 + sample_size / self.n), binomial)


class RunSelection(BaseModel):
    """The training runs from which a summary table was computed: the rows of `table` that match `where`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    table: str
    where: str | None = None


class Claim(BaseModel):
    """One entry of ponens.yaml or syllogism.yaml. Queries and `value` are pandas expressions."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    claim: str
    place: str  # The figure, table or section of the paper that makes the claim.
    # For a claim on which the paper's conclusions rest: a clause that can follow "that".
    # The paper's own test and our stricter test of one claim have the same clause.
    central: str = ""
    paper: float
    table: str  # The stem of a CSV file.
    # Our value is `reduce` of `value` over the rows that match `where`, less the same over those that match `minus`.
    value: str
    where: str | None = None
    minus: str | None = None
    reduce: Literal["mean", "min", "max", "sum"] = "mean"
    test: Literal["equal", "above", "below"] = "equal"
    sampling: Sampling | None = None
    rounding: float = 0  # Half of the last digit that the paper prints.
    # The row has a 95% interval, in `<value>_low` and `<value>_high` or else in `low` and `high`.
    # An `above` or `below` test is inconclusive if the interval includes `paper`.
    interval: bool = False
    # `trained` stands for the basis of the encoders' recipe, which is `as published` or `scaled`.
    basis: Literal["as published", "stricter test", "trained", "arithmetic"] = "as published"
    kind: ClaimKind | None = None  # Required with the basis `trained`.
    runs: RunSelection | None = None  # Where to count seeds, if not in the claim's own rows.
    # Each expression must be true of the runs. Otherwise the claim is inconclusive, with that text as the reason.
    run_requirements: Mapping[str, str] = {}
    # A value below the paper's means that something was not found. It is inconclusive, with that text as the
    # reason, unless some row of the table matches each query.
    search_requirements: Mapping[str, str] = {}
    # If one of the claim's rows matches a query, the claim is inconclusive, with that text as the reason.
    inconclusive_if: Mapping[str, str] = {}
    differs_reason: str = ""  # The known cause of the verdict `differs`.
    # The model or split sizes that the claim is about. A run with others does not test it.
    applies_to: Mapping[Literal["model", "problems"], str] = {}
    missing_reason: str = "this run has no model, architecture or solved run of the kind that it needs"
    has_figure: bool = True  # Whether the figure of the table's target shows this claim.

    @model_validator(mode="after")
    def _require_kind(self) -> Self:
        if (self.basis == "trained") != (self.kind is not None):
            raise ValueError("a claim has a `kind` if and only if its `basis` is `trained`")
        return self

    @property
    def target(self) -> str:
        """The workflow target that makes `table`, such as `ponens_fig3` for `ponens_fig3_findings`."""
        return "_".join(self.table.split("_")[:2])


def load_claims() -> dict[str, list[Claim]]:
    """Return each study's claims, in file order. Raises `pydantic.ValidationError` for a malformed entry."""
    return {
        path.stem: [Claim(**entry) for entry in yaml.load(path.read_bytes(), yaml.CSafeLoader)]
        for path in CLAIM_FILES
    }
