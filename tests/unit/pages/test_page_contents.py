"""What the pages say and embed, as far as that needs no browser."""

import numpy as np
import pandas as pd
import pytest
from page_tables import (
    SETTINGS,
    build_syllogism_page,
    build_task_page,
    make_faithfulness,
    make_head_sweep,
    make_runs,
    make_shipped_tables,
    make_study_tables,
    make_syllogism_tables,
    make_task_tables,
)

from deduction_lab.locations import ROOT
from deduction_lab.reporting.claims.claim import load_claims
from deduction_lab.reporting.claims.scorecard import build_scorecard
from deduction_lab.reporting.pages import charts
from deduction_lab.reporting.pages.answers import (
    SUFFICIENCY_THRESHOLD,
    build_syllogism_answers,
    build_task_answers,
)
from deduction_lab.reporting.pages.commands import format_command
from deduction_lab.reporting.pages.docs import write_docs
from deduction_lab.reporting.pages.summary import is_reduced_run, summarize_paper


def make_scorecard(*verdicts, basis="scaled"):
    """Central claims with `verdicts`, and arithmetic checks that agree and must not count."""
    rows = [
        {"central": f"clause {index}", "verdict": verdict, "basis": basis}
        for index, verdict in enumerate(verdicts)
    ]
    rows += [{"central": None, "verdict": "agrees", "basis": "arithmetic"}] * 16
    return pd.DataFrame(rows).assign(study="ponens", model="a/b", reason="these models had hints")


@pytest.mark.parametrize(
    ("verdicts", "headline", "ending"),
    [
        (["agrees", "agrees"], "Held", "2 of its 2 central claims held."),
        (["differs"], "Did not hold", "1 of its 1 central claim did not hold."),
        (
            ["differs", "agrees", "inconclusive"],
            "Held in part",
            "held, 1 did not hold and 1 is inconclusive.",
        ),
        (["agrees", "agrees", "not tested"], "Held in part", "held and 1 was not tested."),
        (["differs", "differs", "not tested"], "Mostly did not hold", "did not hold and 1 was not tested."),
        (["agrees", *["not tested"] * 4], "Mostly not settled", "claims held and 4 were not tested."),
        (["inconclusive", "not tested"], "Not settled", "is inconclusive and 1 was not tested."),
        (["not tested", "not tested"], "Not tested", "its 2 central claims (these models had hints)."),
    ],
)
def test_paper_summary_follows_central_claims(verdicts, headline, ending):
    summary = summarize_paper(make_scorecard(*verdicts))
    assert summary.headline == headline and summary.detail.endswith(ending)


def test_paper_summary_names_its_basis_and_counts_a_shared_clause_once():
    assert "small encoders" in summarize_paper(make_scorecard("agrees")).detail
    published = make_scorecard("agrees", "differs", basis="as published").replace("clause 1", "clause 0")
    assert "own recipe" in summarize_paper(published).detail
    assert summarize_paper(published.assign(study="syllogism")) == (
        "Did not hold",
        "by the paper’s own tests on b, 1 of its 1 central claim did not hold.",
    )


@pytest.mark.parametrize(
    ("verdict", "headline", "predicate"),
    [("differs", "Held in part", "did not hold"), ("inconclusive", "Held", "is inconclusive")],
)
def test_paper_summary_reports_stricter_tests_separately(verdict, headline, predicate):
    scorecard_tables = [
        make_scorecard("agrees", "agrees", basis="as published"),
        make_scorecard(verdict, basis="stricter test"),
    ]
    summary = summarize_paper(pd.concat(scorecard_tables).assign(study="syllogism"))
    assert summary.headline == headline
    assert summary.detail.endswith(
        f"claims held. By our stricter tests, 1 of the 1 that we retest {predicate}."
    )


@pytest.mark.parametrize(
    ("recipe", "seed_count", "prompt_count", "expected"),
    [("bert", 10, 90, False), ("scaled", 10, 90, True), ("bert", 3, 90, True), ("paper", 10, 30, True)],
)
def test_run_is_reduced_unless_it_has_the_papers_size(recipe, seed_count, prompt_count, expected):
    tables = {
        "ponens_fig3": make_runs(recipe, seed_count),
        "syllogism_fig4": pd.DataFrame({"prompts": [prompt_count]}),
    }
    assert is_reduced_run(tables) == expected


def get_task_answer(keyword, **tables):
    [answer] = [
        answer for answer in build_task_answers(make_task_tables() | tables) if keyword in answer.question
    ]
    return answer


@pytest.mark.parametrize("able", [True, False])
def test_constant_answer_is_not_reported_as_ability(able):
    accuracy = make_task_tables()["accuracy"].assign(
        accuracy=1.0, corrupt_accuracy=1.0, answer_changed=0, able=able
    )
    assert get_task_answer("model do").summary == "Yes."
    summary = get_task_answer("model do", accuracy=accuracy).summary
    assert summary == "It cannot be shown to: corruption never changes the answer."


def test_inability_is_reported_with_its_diagnosis():
    accuracy = make_task_tables()["accuracy"].assign(
        able=False, diagnosis="it does better on the corrupt prompts."
    )
    answer = get_task_answer("model do", accuracy=accuracy)
    assert answer.summary == "It cannot be shown to." and answer.detail.startswith(
        "It does better on the corrupt"
    )


@pytest.mark.parametrize("gap", [2.0, -2.0])
def test_nodes_are_ranked_within_one_named_measure_and_positive_helps(gap):
    answer = get_task_answer("Which nodes", **make_task_tables(gap=gap))
    assert answer.summary == "3 heads and 1 MLP."
    assert answer.detail == (
        "By total effect, the most help comes from MLP 0 (0.80) and head 9.9 (0.50); "
        "the most harm comes from head 11.10 (−0.20) and head 9.6 (−0.06). "
        "By direct effect on the logits, the most help comes from head 9.9 (0.68) and head 9.6 (0.28); "
        "the most harm comes from head 11.10 (−0.30)."
    )


@pytest.mark.parametrize(
    ("faithfulness", "verdict"),
    [
        (0.97, "Yes: 97%"),
        (0.92, "Not settled: 92%"),
        (0.88, "Not settled: 88%"),
        (0.5, "No: 50%"),
        (1.5, "Yes, but"),
    ],
)
def test_sufficiency_verdict_uses_the_interval_and_names_the_threshold(faithfulness, verdict):
    answer = get_task_answer("these nodes suffice", faithfulness=make_faithfulness(found=(faithfulness, 1)))
    assert answer.summary.startswith(verdict)
    assert "threshold of 90%" in answer.detail and "circuit of 3 heads and 1 MLP" in answer.detail


def test_pages_and_scorecard_share_the_sufficiency_threshold():
    claims = [claim for claim in load_claims()["syllogism"] if claim.value in ("restored", "faithfulness")]
    assert {claim.paper for claim in claims} == {SUFFICIENCY_THRESHOLD}


@pytest.mark.parametrize(
    ("circuits", "summary"),
    [
        ({}, "Yes."),
        ({"found_heads": (-0.1, 1)}, "Only in part: random heads do better."),
        ({"random": (0.1, 0.95)}, "Only in part: random circuits are just as necessary."),
        (
            {"random": (0.97, 1), "random_heads": (1, 1)},
            "No: random circuits do as well, random circuits are just as necessary, "
            "random heads do better and random heads are just as necessary.",
        ),
    ],
)
def test_summary_says_when_random_controls_do_as_well(circuits, summary):
    assert get_task_answer("random", faithfulness=make_faithfulness(**circuits)).summary == summary


def test_edge_answer_says_what_was_searched():
    answer = get_task_answer("edges")
    assert answer.summary == "Not settled: 106% is restored."
    assert (
        "Of 7 sizes tried" in answer.detail
        and "within 10% of the whole model on the 30 prompts" in answer.detail
    )


def test_edge_circuit_that_larger_ones_contradict_is_not_called_sufficient():
    summary = make_task_tables()["edge_circuit"].assign(low=0.95, high=1.08)
    stable, unstable = (
        get_task_answer("edges", edge_circuit=summary.assign(stable=value)) for value in (True, False)
    )
    assert stable.summary.startswith("Yes") and "as every larger one did" in stable.detail
    assert unstable.summary.startswith("None was found") and "is not faithful" in unstable.detail


def test_task_without_verdicts_says_so():
    accuracy = pd.DataFrame([{"metric": "kl", "kl": 0.0, "corrupt_kl": -2.0, "prompts": 8, "able": False}])
    tables = make_task_tables() | {
        "accuracy": accuracy,
        "faithfulness": make_faithfulness().assign(faithfulness=np.nan),
        "edge_circuit": pd.DataFrame({"refusal": ["this model has no graph"]}),
    }
    ability, _, sufficiency, edges = build_task_answers(tables)
    assert ability.summary == "It cannot be shown to." and sufficiency.summary == "There is no verdict."
    assert edges.detail.endswith("this model has no graph")


def test_syllogism_answers_name_each_circuit_and_match_the_scorecard():
    tables = make_syllogism_tables()
    found, paper, edges = build_syllogism_answers(tables)[2:]
    assert found.summary == "No: 27% is restored." and "this run’s circuit of 2 heads" in found.detail
    assert (paper.question, paper.summary) == ("Do the paper’s heads suffice?", "No: 18% is restored.")
    assert "the paper’s circuit of 11 heads" in paper.detail
    assert "1.45 alone" in paper.detail and "a different circuit, of 6 edges" in edges.detail
    scorecard_table = build_scorecard(load_claims(), tables, SETTINGS).query(
        "central == 'its circuit is sufficient'"
    )
    assert dict(zip(scorecard_table["basis"], scorecard_table["verdict"], strict=True)) == {
        "as published": "agrees",
        "stricter test": "differs",
    }


def test_pages_are_written_without_edges(tmp_path):
    empty = pd.DataFrame(columns=["edges"])
    refused = {"edges": empty, "edge_curve": empty, "edge_sizes": empty}
    refused["edge_circuit"] = pd.DataFrame({"refusal": ["its layers share a norm"]})
    task = build_task_page(tmp_path, make_task_tables() | refused, "both/a-model").read_text(encoding="utf-8")
    assert "its layers share a norm" in task and 'id="graph"' not in task
    assert 'href="../../../report.html#tasks"' in task
    tables = {stem: table for stem, table in make_syllogism_tables().items() if "edges" not in stem}
    assert 'id="graph"' not in build_syllogism_page(tmp_path, tables).read_text(encoding="utf-8")


def test_task_page_is_written_for_a_model_without_attention_or_mlps(tmp_path):
    tables = make_task_tables()
    empty = {stem: tables[stem][:0] for stem in ("attention", "patterns", "whole_mlp", "mlp")}
    page = build_task_page(tmp_path, tables | empty).read_text(encoding="utf-8")
    assert 'id="map"' in page and 'id="attention"' not in page and "<option>MLPs by position" not in page


def test_token_mixer_is_one_cell_across_the_head_columns():
    heads = make_head_sweep({}).query("layer != 1 or head == 0")
    heads.loc[heads["layer"] == 1, ["head", "name"]] = [-1, "a1"]
    [cell] = [cell for cell in charts.build_head_map(heads)["cells"] if cell["layer"] == 1]
    assert (cell["label"], cell["column"], cell["span"]) == ("Token mixer 1", 0, 12)


def test_slider_circuits_have_only_edges_that_reach_the_logits():
    pairs = [("a0.h0", "logits"), ("m0", "logits"), ("input", "m0"), ("input", "a0.h0<v>")]
    edges = pd.DataFrame(pairs, columns=["sender", "receiver"]).assign(score=-1, effect=2, in_circuit=True)
    interval = {"faithfulness": 1, "low": 1, "high": 1}
    curve = pd.DataFrame({"edges": [2, 3, 4, 99], **interval})
    graph = charts.build_edge_graph(edges, pd.DataFrame([{"layers": 1, "heads": 1, **interval}]), curve)
    circuits = [
        (circuit["size"], circuit["edgeIndices"], circuit["isFound"]) for circuit in graph["circuits"]
    ]
    assert circuits == [(0, [], False), (2, [1, 2], False), (4, [0, 1, 2, 3], True)]
    # The gap is negative, so the score of a helpful edge changes sign.
    assert graph["edges"][3] == {
        "sender": "input",
        "receiver": "a0.h0",
        "input": "v",
        "score": 1,
        "exactScore": None,
    }


def test_command_names_reproduce_only_in_the_checkout(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    assert format_command("report") == "./reproduce report"
    monkeypatch.chdir(tmp_path)
    assert format_command("report", "--config preset=full") == "deduction-lab report --config preset=full"


def test_markdown_scorecard_marks_shipped_results(tmp_path):
    scorecard_table = build_scorecard(load_claims(), make_study_tables(), SETTINGS, make_shipped_tables())
    write_docs(tmp_path / "scorecard.md", scorecard_table, "", {})
    lines = (tmp_path / "scorecard.md").read_text(encoding="utf-8").splitlines()
    [index] = [
        index for index, line in enumerate(lines) if line.startswith("| Every model with more than two")
    ]
    assert "| 1, 1 seed | scaled | not tested: " in lines[index]
    assert (
        lines[index + 1]
        == "| *Shipped result* for the claim above | | | 1, 2 seeds | as published | agrees |"
    )
