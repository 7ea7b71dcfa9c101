import numpy as np
import pandas as pd
import pytest
from scipy import stats

from deduction_lab.studies.ponens.experiments import attention
from deduction_lab.studies.ponens.experiments.convergence import RULES, summarise_convergence
from deduction_lab.studies.ponens.experiments.findings import estimate_contrast
from deduction_lab.studies.ponens.experiments.pruning_summary import fit_equation_5, summarise_pruning
from deduction_lab.studies.ponens.experiments.summaries import aggregate_seeds, summarise_grid
from deduction_lab.studies.ponens.model.initialisation import make_initial_encoder
from deduction_lab.studies.ponens.problems.roles import assign_roles
from deduction_lab.studies.ponens.problems.solver import solve_batch
from deduction_lab.studies.ponens.problems.tokens import decode_problems


def test_roles_are_those_of_section_7():
    rules = ["B2", "F1", "B1", "N1", "F2", "N2"]
    assert assign_roles("Srfmrtmpaytwybp") == [
        "S",
        "F0",
        *(f"{r}({part})" for r in rules for part in "ac"),
        "B0",
    ]
    assert {role[:2] for role in assign_roles("Smwomysjkqoggsq")} == {
        "S",
        "F0",
        "F1",
        "N1",
        "N2",
        "N3",
        "N4",
        "B1",
        "B0",
    }
    assert assign_roles("Saabbccdefghijj") is None


def test_cases_are_counted_from_synthetic_attention(fast, splits, monkeypatch):
    """The start token reads the third rule, then F1's consequent, then the final fact."""
    tokens = splits["test"]
    token_roles = np.array([assign_roles(text) for text in decode_problems(tokens)])
    rows = [np.arange(15) == 6, token_roles == "F1(c)", token_roles == "B0"]
    patterns = [np.broadcast_to(row, token_roles.shape)[:, None, None].astype(float) for row in rows]
    monkeypatch.setattr(attention, "get_attention_patterns", lambda model, tokens: patterns)
    tables = attention.tabulate_attention(make_initial_encoder(fast.run(3, 1, 0)), tokens)
    cases = tables["main"]
    assert tables["anchor"].share.tolist() == [0, 0, 1, 0, 0, 0]
    assert set(zip(cases.layer, cases.role, cases.share, strict=True)) == {(2, "F1(c)", 1), (3, "B0", 1)}
    assert cases.query("layer == 2 and anchor == 'B1'").problems.sum() == (token_roles[:, 6] == "B1(a)").sum()
    assert cases.query("label and layer == 2 and anchor == 'F2'").paper.item() == "F1(c)"
    # Of Section 7's steps, the patterns take only Case 2's second.
    anchors = pd.Series(token_roles[solve_batch(tokens), 6]).str[:2]
    steps = anchors.map({"F1": 2, "F2": 2, "B1": 2, "B2": 1, "N1": 1, "N2": 1}).sum()
    assert tables["seeds"].iloc[0].tolist() == pytest.approx([1, (anchors == "F2").sum() / steps])
    assert tables["roles"].query("layer == 2 and attention == 1").key_role.tolist() == ["F1(c)"] * 2


def make_curve(validation_points, train_gap):
    steps = np.arange(100)
    accuracy = np.interp(steps, *zip(*validation_points, strict=True))
    return pd.DataFrame(
        {
            "step": steps,
            "validation_accuracy": accuracy,
            "train_accuracy": np.minimum(accuracy + train_gap, 1),
        }
    )


JUMP = [(0, 0.5), (80, 0.5), (90, 1)]
CURVES = {
    "grokking": make_curve(JUMP, 0.4),
    "aligned": make_curve(JUMP, 0),
    "single bump": make_curve([(0, 0.5), (90, 0.5), (92, 1)], 0.06),
    "multiple bumps": make_curve([(0, 0.5), (30, 0.5), (35, 0.75), (80, 0.75), (85, 1)], 0),
    "gradual": make_curve([(0, 0.5), (99, 1)], 0),
    "not converged": make_curve([(0, 0.5), (99, 0.5)], 0.5),
}


def classify_curves(names, pattern):
    curves = {**CURVES, "late": make_curve([(0, 0.5), (70, 0.5), (95, 1)], 0.05)}
    columns = dict.fromkeys(["layers", "heads", "seed", "train_problems"], 1)
    runs = pd.DataFrame({"run": names, "arm": "grid", "recipe": "scaled", "aids": "none", **columns})
    return summarise_convergence(
        runs, pd.concat([curves[name].assign(run=name) for name in names], ignore_index=True), pattern
    )


@pytest.mark.parametrize("pattern", RULES)
def test_idealised_curves_get_their_patterns(pattern):
    tables = classify_curves(list(CURVES), pattern)
    assert tables["main"].pattern.tolist() == [
        "grokking, single bump",
        "grokking, aligned, single bump",
        "grokking, single bump",
        "multiple bumps",
        "gradual",
        "not converged",
    ]
    assert set(tables["curve"]["run"]) == {pattern}


def test_a_sudden_late_rise_is_grokking_without_any_lead_in_training():
    findings = classify_curves(["aligned", "gradual", "not converged"], "grokking")["findings"]
    assert (findings.value.item(), findings.runs.item()) == (0.5, 2)


def test_without_a_fit_the_nearest_curve_is_chosen_and_keeps_its_own_pattern():
    table = classify_curves(["multiple bumps", "gradual", "not converged"], "grokking")["main"]
    assert not table.fits.any()
    assert table[table.shown].pattern.item() == "multiple bumps"


def test_each_pattern_gets_a_different_example_if_there_are_enough():
    # Nothing is gradual, and the nearest curve is the one that has several bumps.
    names = ["grokking", "aligned", "single bump", "multiple bumps", "late"]
    examples = {pattern: classify_curves(names, pattern)["curve"]["run"].iloc[0] for pattern in RULES}
    assert examples["multiple bumps"] == "multiple bumps" and sorted(examples.values()) == sorted(names)


def test_a_contrast_has_welchs_interval():
    first, second = pd.Series([1.0, 4, 6, 7]), pd.Series([0.0, 0.5, 0.7])
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert estimate_contrast((1, first), (-1, second))[1:3] == pytest.approx(tuple(expected))
    assert np.isnan(estimate_contrast((1, first), (-1, second[:1])).low)


@pytest.mark.parametrize(("sixth", "diminishes"), [(300, True), (100, False)])
def test_the_plateau_compares_the_sixth_layers_gain_with_the_earlier_ones(sixth, diminishes):
    runs = pd.DataFrame({"layers": [2, 5, 6], "examples": [600, 300, sixth]})
    runs = runs.assign(heads=1, solved=True, epochs=1, recipe="scaled", aids="none")
    assert summarise_grid(runs)["findings"].value.iloc[-1] == pytest.approx(100 if diminishes else -100)


def test_regression_recovers_equation_5():
    table = pd.DataFrame([(n, a) for n in range(2, 7) for a in range(1, 7)] * 5, columns=["layers", "heads"])
    exact = table.eval("9.5e5 + 7.2e4 * layers - 1.7e5 * heads + 3.8e4 * layers * heads")
    fit = fit_equation_5(table.assign(active_weights=exact))
    assert fit.estimate.tolist() == pytest.approx(fit.paper.tolist())
    rng = np.random.default_rng(0)
    noisy = pd.concat(fit_equation_5(table.assign(active_weights=rng.normal(exact, 1e5))) for _ in range(200))
    assert noisy.paper.between(noisy.low, noisy.high).mean() == pytest.approx(0.95, abs=0.03)
    assert fit_equation_5(table[:6].assign(active_weights=exact)).estimate.isna().all()


def test_the_smallest_network_is_the_last_above_99_percent():
    runs = pd.DataFrame({"run": ["a", "b"], "solved": [True, False], "heads": [1, 2]})
    runs = runs.assign(layers=2, seed=0, recipe="fast", aids="none", parameters=120)
    scores = {"a": [1, 0.98, 0.995, 0.99], "b": [0.5] * 4}
    curves = pd.concat(
        [
            pd.DataFrame(
                {
                    "run": run,
                    "step": range(4),
                    "active_weights": [100, 75, 50, 25],
                    "validation_accuracy": accuracies,
                }
            )
            for run, accuracies in scores.items()
        ],
        ignore_index=True,
    )
    assert summarise_pruning(runs, curves)["main"].active_share.tolist() == pytest.approx(
        [0.5, np.nan], nan_ok=True
    )


def test_unsolved_runs_are_counted_but_not_averaged():
    runs = pd.DataFrame(
        {"layers": 2, "heads": 1, "solved": [True, True, False], "epochs": [1, 3, 50], "examples": 1}
    )
    summary = summarise_grid(runs.assign(recipe="scaled", aids="none"))["summary"].iloc[0]
    assert (summary.runs, summary.solved, summary.epochs) == (3, 2, 2)


def test_intervals_over_seeds_are_students_t_within_the_possible_values():
    runs = pd.DataFrame(
        {"heads": [1, 1, 1, 2, 2, 3], "examples": [100, 110, 130, 10, 500, 7], "solved": True}
    )
    runs["test_accuracy"] = [0.5, 0.51, 0.53, 0.9, 1, 1]
    narrow, wide, single = aggregate_seeds(runs, ["heads"], "examples", "test_accuracy").itertuples()
    expected = stats.ttest_1samp([100, 110, 130], 0).confidence_interval()
    assert (narrow.examples_low, narrow.examples_high) == pytest.approx(tuple(expected))
    assert (wide.examples_low, wide.test_accuracy_high) == (0, 1) and wide.examples_high > 500
    assert np.isnan([single.examples_low, single.examples_high]).all()
