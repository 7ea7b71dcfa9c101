import numpy as np
import pandas as pd
import pytest
from page_tables import SETTINGS, make_runs, make_shipped_tables, make_study_tables
from pydantic import ValidationError

from deduction_lab.reporting.claims.claim import Claim, Sampling, load_claims
from deduction_lab.reporting.claims.scorecard import build_scorecard, evaluate_claim, format_verdict_counts
from deduction_lab.studies.ponens.experiments.data_tables import recompute_paper_values
from deduction_lab.studies.ponens.experiments.summaries import summarise_grid
from deduction_lab.studies.syllogism.schemes import SCHEMES

CLAIMS = {claim.claim: claim for claims in load_claims().values() for claim in claims}


def test_each_scheme_has_its_own_claim():
    assert [
        code for code, name in SCHEMES.items() if f"Top-1 accuracy on {code} ({name})" not in CLAIMS
    ] == []


@pytest.mark.parametrize(
    ("scheme", "accuracy", "verdict"),
    [("IAI-4", 0.6, "agrees"), ("IAI-4", 0.3, "differs"), ("AAA-1", 0.68, "not tested")],
)
def test_a_changed_table_changes_the_verdict(scheme, accuracy, verdict):
    table = pd.DataFrame({"scheme": [scheme], "top1": accuracy, "prompts": 90})
    table = table.assign(top1_low=accuracy - 0.1, top1_high=accuracy + 0.1)
    assert evaluate_claim(CLAIMS["Top-1 accuracy on IAI-4 (Dimaris)"], table, SETTINGS)["verdict"] == verdict


def evaluate_named_claim(prefix, table, run_table=None):
    [claim] = [claim for name, claim in CLAIMS.items() if name.startswith(prefix)]
    return evaluate_claim(claim, table, SETTINGS, run_table)


@pytest.mark.parametrize(
    ("baseline_low", "faithfulness", "verdict"),
    [
        (0.3, (2, 1.5, 3), "agrees"),
        (0.3, (0.5, 0.3, 0.7), "differs"),
        (0.3, (1.2, 0.6, 2), "inconclusive"),
        (-0.1, [np.nan] * 3, "inconclusive"),
    ],
)
def test_sufficiency_needs_its_interval_and_a_baseline_that_excludes_zero(
    baseline_low, faithfulness, verdict
):
    table = pd.DataFrame(
        [faithfulness], columns=["faithfulness", "faithfulness_low", "faithfulness_high"]
    ).assign(
        circuit="paper", step=11, size=11, test="sufficiency", condition="digits", baseline_low=baseline_low
    )
    row = evaluate_named_claim(
        "By the paper's test, the circuit's 11 heads are sufficient when the terms are digits", table
    )
    assert row["verdict"] == verdict and [row["ours"], row["low"], row["high"]] == pytest.approx(
        faithfulness, nan_ok=True
    )


@pytest.mark.parametrize(
    ("cells", "verdict"),
    [
        ("agrees agrees", "agrees"),
        ("agrees inconclusive", "inconclusive"),
        ("differs inconclusive", "differs"),
    ],
)
def test_a_column_of_table_2_agrees_only_if_every_cell_does(cells, verdict):
    table = pd.DataFrame({"verdict": cells.split(), "condition": "c2", "circuit": "paper"})
    assert evaluate_named_claim("Column C2", table.assign(schemes=15))["verdict"] == verdict
    assert evaluate_named_claim("Column C2", table.assign(schemes=2))["verdict"] != "agrees"


def test_zero_accuracy_with_a_zero_width_interval_agrees_with_a_small_accuracy():
    table = pd.DataFrame({"scheme": ["AEE-2"], "top1": 0, "top1_low": 0, "top1_high": 0, "prompts": 90})
    assert evaluate_named_claim("Top-1 accuracy on AEE-2", table)["verdict"] == "agrees"


@pytest.mark.parametrize(("change", "verdict"), [(1.07, "agrees"), (-0.4, "differs")])
def test_the_papers_test_on_words_compares_with_the_whole_model(change, verdict):
    # With every head ablated these words give 1.28, more than the whole model's 0.49, which inverts faithfulness.
    table = pd.DataFrame(
        [{"change": change, "change_low": change - 0.3, "change_high": change + 0.3}]
    ).assign(circuit="paper", step=11, size=11, test="sufficiency", condition="consistent", baseline_low=0.24)
    table["faithfulness"] = (0.49 + change - 1.28) / (0.49 - 1.28)
    prefix = "By the paper's test, the circuit's 11 heads are sufficient on belief-consistent words ("
    assert evaluate_named_claim(prefix, table)["verdict"] == verdict


def make_grid_tables(shallow, deep, recipe="scaled", aids="none"):
    """`shallow` and `deep` are the examples that each seed needed with 2 and with 6 layers."""
    runs = pd.DataFrame({"layers": [2] * len(shallow) + [6] * len(deep), "examples": shallow + deep})
    seeds = runs.groupby("layers").cumcount()
    return summarise_grid(runs.assign(seed=seeds, heads=4, solved=True, epochs=1.0, recipe=recipe, aids=aids))


def evaluate_depth_claim(tables):
    return evaluate_named_claim("Deeper models", tables["findings"], tables["main"])


@pytest.mark.parametrize(
    ("shallow", "deep", "verdict"),
    [
        ([80, 90, 100], [10, 11, 12], "agrees"),
        ([10, 11, 12], [80, 90, 100], "differs"),
        ([10, 90, 100], [10, 11, 80], "inconclusive"),
        ([100], [10], "inconclusive"),
        ([80, 90, 100], [], "not tested"),
    ],
)
def test_a_direction_needs_its_whole_interval_on_one_side(shallow, deep, verdict):
    assert evaluate_depth_claim(make_grid_tables(shallow, deep))["verdict"] == verdict


@pytest.mark.parametrize(
    ("heads", "seeds", "reason"),
    [([1, 4, 6] * 2, 0, "one seed"), ([4, 4, 4, 2, 2, 2], [0, 1, 2] * 2, "same numbers of heads")],
)
def test_a_clear_interval_is_inconclusive_with_one_seed_or_confounded_architectures(heads, seeds, reason):
    runs = make_grid_tables([80, 90, 100], [10, 11, 12])["main"].assign(heads=heads, seed=seeds)
    row = evaluate_depth_claim(summarise_grid(runs))
    assert row["high"] < 0 and row["verdict"] == "inconclusive" and reason in row["reason"]


@pytest.mark.parametrize(
    ("recipe", "aids", "basis", "direction", "convergence"),
    [
        ("paper", "none", "as published", "agrees", "agrees"),
        ("bert", "none", "as published", "agrees", "agrees"),
        ("bert; paper", "none", "as published", "agrees", "agrees"),
        ("scaled", "none", "scaled", "agrees", "not tested"),
        ("scaled", "hints", "", "not tested", "not tested"),
        ("fast", "hints", "", "not tested", "not tested"),
    ],
)
def test_the_basis_decides_which_claims_get_a_verdict(recipe, aids, basis, direction, convergence):
    row = evaluate_depth_claim(make_grid_tables([80, 90, 100], [10, 11, 12], recipe, aids))
    assert (row["basis"], row["verdict"], round(row["ours"])) == (basis, direction, -3)
    runs = make_runs(recipe, 2).assign(aids=aids)
    assert evaluate_named_claim("Every model with more", runs)["verdict"] == convergence


def test_a_claim_about_all_depths_is_inconclusive_with_two():
    assert (
        evaluate_named_claim("Nearly all models", make_runs("bert", 5, [3, 6]))["verdict"] == "inconclusive"
    )


@pytest.mark.parametrize(
    ("recipe", "seed_count", "is_control_solved", "examples", "accuracy", "verdict"),
    [
        ("paper", 2, True, 9e8, 0.5, "agrees"),
        ("paper", 2, True, 2.1e6, 0.5, "inconclusive"),
        ("paper", 2, False, 9e8, 0.5, "inconclusive"),
        ("paper", 2, False, 1e5, 0.995, "differs"),
        ("paper", 1, True, 9e8, 0.5, "inconclusive"),
        ("paper", 1, True, 9e8, 0.995, "inconclusive"),
        ("scaled", 10, True, 9e8, 0.5, "not tested"),
    ],
)
def test_a_failure_counts_only_after_long_published_runs_beside_a_solved_control(
    recipe, seed_count, is_control_solved, examples, accuracy, verdict
):
    arms = pd.DataFrame(
        {
            "level": [2, 3, 3],
            "aids": ["none", "none", "hints"],
            "solved": [is_control_solved, accuracy > 0.99, True],
            "best_validation_accuracy": [1, accuracy, 1],
        }
    )
    runs = arms.merge(pd.DataFrame({"seed": range(seed_count)}), how="cross")
    runs = runs.assign(layers=4, heads=4, recipe=recipe, examples_trained=examples)
    row = evaluate_named_claim("No model generalises at level 3", runs)
    assert (row["verdict"], row["ours"], row["seeds"]) == (verdict, accuracy, seed_count)


@pytest.mark.parametrize(
    ("recipe", "layers", "verdict"),
    [("bert", 3, "differs"), ("bert", 6, "not tested"), ("scaled", 3, "not tested")],
)
def test_the_unseen_letter_needs_the_papers_architecture_and_initial_weights(recipe, layers, verdict):
    runs = make_runs(recipe, 5, [layers]).assign(best_validation_accuracy=0.995, familiar_accuracy=1)
    assert evaluate_named_claim("No model solves problems that contain", runs)["verdict"] == verdict


def test_a_claim_about_trained_encoders_must_declare_its_kind():
    with pytest.raises(ValidationError, match="`kind`"):
        Claim(claim="", place="", paper=1, table="ponens_fig3", value="solved", basis="trained")


def test_claim_texts_are_unique_and_each_central_claim_has_a_test_of_the_papers():
    assert len(CLAIMS) == sum(map(len, load_claims().values()))
    clauses = {claim.central for claim in CLAIMS.values()}
    assert clauses == {claim.central for claim in CLAIMS.values() if claim.basis != "stricter test"}


def test_shipped_verdicts_stand_beside_the_runs_own():
    tables = make_study_tables()
    scorecard_table = build_scorecard(load_claims(), tables, SETTINGS, make_shipped_tables())
    shipped = scorecard_table.dropna(subset="shipped_verdict")
    assert shipped[["place", "verdict", "basis", "shipped_verdict", "shipped_basis"]].to_numpy().tolist() == [
        [place, "not tested", "scaled", "agrees", "as published"] for place in ("Section 4", "Footnote 4")
    ]
    assert scorecard_table["verdict"].equals(build_scorecard(load_claims(), tables, SETTINGS)["verdict"])


def test_central_claims_come_first_and_a_missing_table_leaves_its_claims_untested():
    scorecard_table = build_scorecard(load_claims(), {}, SETTINGS)
    assert set(scorecard_table["verdict"]) == {"not tested"} and "ponens_fig2" in scorecard_table["reason"][0]
    for _, rows in scorecard_table.groupby("study"):
        assert (rows["central"] != "").is_monotonic_decreasing


def test_arithmetic_is_counted_apart_from_findings():
    rows = [
        evaluate_claim(claim, recompute_paper_values(2), SETTINGS)
        for claim in CLAIMS.values()
        if "arithmetic" in claim.table
    ]
    assert [row["ours"] for row in rows] == pytest.approx([1.6327e15, 3, 440, 0.041], rel=1e-3)
    rows.append(evaluate_depth_claim(make_grid_tables([80, 90], [10, 11])))
    assert format_verdict_counts(pd.DataFrame(rows).assign(study="ponens")) == (
        "Central claims (1): 1 agrees; checks of arithmetic and data (4): 4 differ"
    )


@pytest.mark.parametrize(("last_verdict", "counts"), [("agrees", "1 agrees"), ("differs", "1 differs")])
def test_a_table_counts_once(last_verdict, counts):
    scorecard_table = build_scorecard(load_claims(), {}, SETTINGS).query(
        "place == 'Table 2' and central == ''"
    )
    verdicts = ["agrees"] * (len(scorecard_table) - 1) + [last_verdict]
    assert (
        len(scorecard_table) > 15
        and format_verdict_counts(scorecard_table.assign(verdict=verdicts)) == f"Other findings (1): {counts}"
    )


def test_the_tolerance_holds_95_of_100_true_replications():
    rng = np.random.default_rng(0)
    expected, actual = rng.binomial(90, 0.67, 10_000) / 90, rng.binomial(30, 0.67, 10_000) / 30
    tolerance = Sampling(n=90).compute_tolerance(0.67, 30)
    assert np.mean(abs(actual - expected) <= tolerance) == pytest.approx(0.95, abs=0.015)
