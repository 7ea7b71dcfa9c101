"""The real GPT-2 small and medium, against values from an independent float32 implementation."""

from itertools import permutations

import pandas as pd
import pytest

import deduction_lab as dl
from deduction_lab.config.settings import load_settings
from deduction_lab.locations import ROOT
from deduction_lab.patching import readouts
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.nodes import Head, parse_node
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.patching.sweeps import build_sweep
from deduction_lab.reporting.claims.claim import load_claims
from deduction_lab.reporting.claims.scorecard import evaluate_claim
from deduction_lab.studies.syllogism import corruptions
from deduction_lab.studies.syllogism.controls import run_controls
from deduction_lab.studies.syllogism.edges import find_edge_circuit
from deduction_lab.studies.syllogism.terms import (
    ROLES,
    SYMBOLS,
    build_dataset,
    read_terms,
    sample_symbol_terms,
)

pytestmark = pytest.mark.xdist_group("gpt2")
TRIPLES = "ESZ UMZ TYA KAU XAQ HVY DFU QVG SBP RWY DYF BJW FQH QLS XAM"
NEW_MIDDLES = "CJDQPQGDQANOZPJIUETBOYHPIPRTIMPKAOSWLEMZSPKKURSNINOYGMXLCOXQSONRARVUUOXGAIUUJOMPIYUWSFSTHP"


def approximate_reference(value):
    return pytest.approx(value, abs=0.001 + 0.003 * abs(value))


def make_reference_terms():
    terms = pd.DataFrame(
        [order for triple in TRIPLES.split() for order in permutations(triple)], columns=ROLES
    )
    return terms.assign(new_middle=list(NEW_MIDDLES))


def compute_head_scores(model, heads):
    """Return the float32 scores of `heads` on the reference prompts, without sweeping the other heads."""
    experiment = Experiment(
        model, tokenize_all_rows(model.tokenizer, corruptions.make_prompts(make_reference_terms()))
    )
    effects = experiment.compute_effects(build_sweep(experiment, "head"), list(heads), mixed=False)
    return list(effects.mean(axis=1) / experiment.gaps.mean())


def test_gpt2_small_matches_reference_values(gpt2):
    prompts = corruptions.make_prompts(make_reference_terms())
    assert readouts.predict_answers(gpt2, tokenize_all_rows(gpt2.tokenizer, prompts))[
        "logit_diff"
    ].mean() == approximate_reference(-0.87896)
    heads = {(10, 7): 0.62158, (6, 6): 0.27403, (11, 10): 0.211, (8, 10): 0.181}
    assert compute_head_scores(gpt2, heads) == [*map(approximate_reference, heads.values())]
    residual = dl.patch(gpt2, prompts, "residual", positions=[5, 6]).set_index(["layer", "position"])["score"]
    assert residual[2, 6] == approximate_reference(1.17453)
    assert (residual[:, 5] == 0).all()


def test_screening_finds_the_top_16_though_a_gradient_misses_the_first_layer(gpt2):
    letters = SYMBOLS["symbolic"]
    prompts = corruptions.make_prompts(
        build_dataset(sample_symbol_terms(letters, 5, 1), gpt2.tokenizer, 1, letters)
    )
    prompts = prompts.drop(columns="group")
    exact, screened = (dl.patch(gpt2, prompts, "head", method) for method in ("exact", "screened"))
    top = exact["score"].abs().nlargest(16).index
    assert 0 in set(exact["layer"][top]) and screened["exact"][top].all()


def test_the_shipped_words_are_one_token_each(gpt2):
    words = sorted(
        {word for file in (ROOT / "data/terms").glob("*.csv") for word in read_terms(file).to_numpy().flat}
    )
    assert list(gpt2.tokenizer.find_single_tokens(words)) == words


def test_gpt2_medium_controls_match_reference_values_and_reject_two_copy_heads():
    name, settings = "openai-community/gpt2-medium", load_settings().syllogism
    model = dl.load_model(name, precision="float32")
    named = {"paper": settings.circuits[name]["paper"], "two": settings.parts[name]["two_copy_heads"]}
    circuits = {key: [*map(parse_node, heads)] for key, heads in named.items()}
    table = run_controls(model, make_reference_terms(), circuits)["controls"].set_index("circuit")
    columns = [
        "valid",
        "broken",
        "alone_valid",
        "alone_broken",
        "knocked_out",
        "others_broken",
        "itself_broken",
    ]
    for key, values in {
        "paper": (0.5384, -0.3521, 1.4478, 2.2297, -0.3185, -0.2165, -0.1712),
        "two": (0.5384, -0.3521, 2.0239, 2.3273, -0.1749, -0.5709, 0.4868),
    }.items():
        assert list(table.loc[key, columns]) == [approximate_reference(value) for value in values]

    # By the paper's two tests the copy heads are the circuit. The scorecard's own claims distinguish them.
    assert table.loc["two", "knockout_change_high"] < 0 and table.loc["two", "alone_share_low"] > 0.9
    claims = [claim for claim in load_claims()["syllogism"] if claim.table == "syllogism_controls"][:2]
    for key, verdicts in {"paper": ["agrees", "differs"], "two": ["differs", "differs"]}.items():
        as_paper = table.loc[[key]].assign(circuit="paper").reset_index(drop=True)
        assert [evaluate_claim(claim, as_paper, {"model": name})["verdict"] for claim in claims] == verdicts

    assert compute_head_scores(model, [(19, 1), (11, 10), (23, 10)]) == [
        approximate_reference(value) for value in (0.456, 0.430, -0.204)
    ]


def test_edge_circuit_is_evaluated_on_held_out_triples(gpt2):
    selection_terms, evaluation_terms = make_reference_terms()[:24], make_reference_terms()[24:42]
    tables = find_edge_circuit(
        gpt2, selection_terms, evaluation_terms, [], ["AAA-1"], {"own": [Head(10, 7)]}, "gradient", 1, 0
    )
    circuits, edges = tables["edge_circuit"].set_index("circuit"), tables["edges"].query("in_circuit")
    assert len(edges) == circuits.loc["found", "kept"]
    for terms, expected, tolerance in (
        (selection_terms, 1, 0.1),
        (evaluation_terms, circuits.loc["found", "faithfulness"], 1e-4),
    ):
        prompts = corruptions.make_prompts(terms).drop(columns="group")
        [restored] = dl.faithfulness(gpt2, prompts, edges, [len(edges)])["faithfulness"]
        assert restored == pytest.approx(expected, abs=tolerance)
    assert circuits.loc["without heads of own", "faithfulness"] < circuits.loc["found", "faithfulness"] - 0.3
    assert list(tables["edge_transfer"]["kind"]) == ["valid scheme", *["invalid form"] * 4]
