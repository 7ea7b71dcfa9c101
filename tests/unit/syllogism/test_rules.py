"""The rules that turn scores into findings, on small tables with known answers."""

import numpy as np
import pandas as pd
import pytest

from deduction_lab import InputError
from deduction_lab.studies.syllogism import comparisons, discovery, findings, generics
from deduction_lab.studies.syllogism.conditions import evaluate_conditions


def test_the_suppressor_must_lower_the_attended_letter_and_attend_to_m2():
    candidates = pd.DataFrame(
        [("copies", 0.9, 0.9, -1.0), ("attends elsewhere", 0.5, 0.01, 1.0), ("fits", 0.4, 0.2, 1.0)],
        columns=["name", "effect", "attention", "dip"],
    )
    ranked = discovery.rank_suppressors(candidates, candidates["dip"])
    assert list(ranked["name"]) == ["fits", "attends elsewhere", "copies"]
    assert list(ranked["fits"]) == [True, True, False]


def test_null_p_is_calibrated_although_random_heads_nearly_always_fit():
    rng, best = np.random.default_rng(0), []
    for _ in range(300):
        dips = pd.Series(rng.normal(size=384))
        candidates = pd.DataFrame(
            {"effect": rng.exponential(size=8), "attention": rng.random(8), "dip": dips[:8]}
        )
        best.append(discovery.rank_suppressors(candidates, dips).iloc[0])
    best = pd.DataFrame(best)
    assert best["fits"].mean() > 0.98 and best["null_fits"].mean() > 0.98
    assert (best["null_p"] < 0.05).mean() == pytest.approx(0.05, abs=0.03)


def make_draw_tables(*mover_scores):
    """Return one draw's tables: a suppression head, two strong senders (one an induction head), and `mover_scores`."""
    metadata = {"model": "openai-community/gpt2-medium", "prompts": 90}
    paths = pd.DataFrame({"name": ["a6.h15", "a9.h3"], "effect": [-1, -0.5], "induction": [True, False]})
    values = pd.DataFrame({"name": [f"a14.h{head}" for head in range(14, 114)], "score": 0.0})
    values.loc[: len(mover_scores) - 1, "score"] = mover_scores
    return {
        "suppressors": pd.DataFrame({"name": ["a11.h10"], **metadata}),
        "paths": paths.assign(exact=True, effect_high=-0.1, **metadata),
        "movers": values.eval("effect = score").assign(**metadata),
    }


def test_stability_counts_draws_thresholds_and_what_the_filter_drops():
    tables = comparisons.summarise_stability(
        [make_draw_tables(1, 1), make_draw_tables(1, 0.1)], [2, 9], [0.1]
    )
    heads = tables["main"].set_index("name")[["share_of_draws", "share_of_all", "share_dropped", "in_paper"]]
    assert list(heads.loc["a14.h14"]) == [1, 0.75, 0, True]
    assert list(heads.loc["a14.h15"]) == [0.5, 0.25, 0, False]
    assert list(heads.loc["a9.h3"]) == [0, 0, 1, False]
    assert list(heads.loc["a19.h1"]) == [0, 0, 0, True]
    assert list(tables["circuits"].query("usual")["others"]) == [1, 0]


def test_sweep_findings_use_effects_whatever_the_sign_of_the_gap():
    def make_sweep(**by_token):
        rows = [
            (layer, position, f"[{token}]", effect)
            for position, (token, effects) in enumerate(by_token.items())
            for layer, effect in enumerate(effects)
        ]
        table = pd.DataFrame(rows, columns=["layer", "position", "token", "effect"])
        return table.eval("effect_low = effect - 0.1\neffect_high = effect + 0.1\nscore = -effect").assign(
            exact=True, model="m", prompts=6
        )

    maps = {
        "residual_middle": make_sweep(m2=[1, 1, 0.4, 0.4, 0], p=[0, 0.1, 0.7, 0.5, 0]),
        "residual_all": make_sweep(p=[2, 2, 1, 0, 0], last=[-0.1, -0.6, -2, 0.5, -0.2]),
    }
    values = findings.add_sweep_findings(maps)["findings"].set_index("finding")["value"]
    assert values.to_dict() == pytest.approx(
        {
            "layer of the rise at p": 2,
            "change at m2 in that layer": -0.6,
            "effect at p": 2,
            "negative onset": 1,
            "positive onset": 3,
        }
    )


def test_movers_fall_in_the_quadrants_of_appendix_g():
    def make_scores(*leading_scores):
        return pd.DataFrame({"score": [*leading_scores, *[0.0] * 96], "low": 0.0, "high": 0.0})

    by_term = {
        "p": make_scores(1, 0, 0, -1),
        "m1": make_scores(0, 0.5, -1, 0.4),
        "m2": make_scores(0, 0.5, 0, -0.4),
    }
    movers = discovery.mark_movers(make_scores(1, 1, -1, -1).eval("effect = score"))
    movers = discovery.add_quadrants(movers, by_term).query("mover")
    assert list(movers["quadrant"]) == [
        "positive copy",
        "positive suppression",
        "negative copy",
        "negative suppression",
    ]
    assert list(movers["ppd"]) == [1, -1, -1, 1]


@pytest.mark.parametrize(
    ("baseline", "change", "alone", "marks", "verdicts"),
    [
        (1, -1, 1.5, "yes yes yes", "agrees agrees agrees"),
        (1, 0.1, 0.5, "unsettled no yes", "inconclusive differs agrees"),
        (1, 1, 0.95, "no unsettled yes", "differs inconclusive agrees"),
        (0.02, -1, 0.38, "yes unsettled unsettled", "agrees inconclusive inconclusive"),
        (-1, -1, -0.5, "yes no no", "agrees differs differs"),
    ],
)
def test_table_2_conditions_are_marked_by_their_intervals(baseline, change, alone, marks, verdicts):
    def add_intervals(**values):
        offsets = {"": 0, "_low": -0.2, "_high": 0.2}
        return {
            name + suffix: value + offset
            for name, value in values.items()
            for suffix, offset in offsets.items()
        }

    measured = add_intervals(
        baseline=baseline, change=change, logit_diff=alone, faithfulness=alone / baseline
    )
    curves = pd.DataFrame({"test": ["necessity", "sufficiency"], **measured}).assign(
        scheme="AAA-1", circuit="paper", step=2, size=2, prompts=6
    )
    accuracy = pd.DataFrame(
        {
            "scheme": ["AAA-1"],
            "accuracy": 0.5,
            "model": "openai-community/gpt2-medium",
            **add_intervals(logit_diff=baseline),
        }
    )
    tables = evaluate_conditions(accuracy, curves)
    assert (
        list(tables["cells"]["ours"]) == marks.split()
        and list(tables["cells"]["verdict"]) == verdicts.split()
    )
    assert list(tables["main"].iloc[0][["c1", "c2", "c3"]]) == [mark == "yes" for mark in marks.split()]


def test_generics_are_extracted_chained_and_labelled(tiny_model, request):
    model = tiny_model("gpt2", start_token=False)
    links = generics.read_generics(request.path.parents[2] / "tiny" / "generics.tsv")
    triples = generics.sample_chains(links, model.tokenizer, max_count=100, seed=0)
    assert sorted(map(" ".join, triples.to_numpy())) == [
        "cats mammals animals",
        "dogs mammals animals",
        "roses flowers plants",
    ]
    table = generics.label_beliefs(model, triples).set_index("subject")
    assert table.loc["cats", "major_belief"] == table.loc["dogs", "major_belief"]
    assert table.loc["cats", "minor_belief"] != table.loc["dogs", "minor_belief"]
    assert list(table["consistent"]) == list(table[["minor_belief", "major_belief"]].min(axis="columns") > 0)


def test_an_invalid_generics_score_is_named_in_the_error(tmp_path):
    (tmp_path / "kb.tsv").write_text(
        "a\tb\tc\td\te\nx\tdog\t\tDogs are pets.\t1.0\nx\tcat\t\tCats are pets.\thigh\n"
    )
    with pytest.raises(InputError, match="row 2 has the score 'high'"):
        generics.read_generics(tmp_path / "kb.tsv")
