import numpy as np
import pytest

from deduction_lab import InputError, solve
from deduction_lab.config.settings import load_settings
from deduction_lab.studies.ponens.experiments.beyond.mechanism import measure_patching_scores, patch_roles
from deduction_lab.studies.ponens.experiments.beyond.pairs import CUTS, sample_minimal_pairs
from deduction_lab.studies.ponens.experiments.beyond.plan import plan_beyond_runs
from deduction_lab.studies.ponens.experiments.beyond.shortcuts import measure_accuracy_by_chain_lengths
from deduction_lab.studies.ponens.experiments.construction import construct_encoder
from deduction_lab.studies.ponens.experiments.plan import Planner, plan_ponens_runs
from deduction_lab.studies.ponens.model.evaluation import compute_logits
from deduction_lab.studies.ponens.model.initialisation import make_initial_encoder
from deduction_lab.studies.ponens.problems.roles import assign_roles
from deduction_lab.studies.ponens.problems.tokens import decode_problems


@pytest.fixture(scope="module")
def construction():
    return construct_encoder()


@pytest.mark.parametrize("level", [2, 3, 7])
@pytest.mark.parametrize(("cut", "differences"), list(zip(CUTS, (2, 4), strict=True)))
def test_minimal_pairs_are_the_papers_problems_with_opposite_labels(level, cut, differences):
    pairs = sample_minimal_pairs(level, 50, cut, np.random.default_rng(0))
    for true, false, positions in zip(
        decode_problems(pairs.true), decode_problems(pairs.false), pairs.positions, strict=True
    ):
        assert (solve(true), solve(false)) == (True, False)
        assert assign_roles(false) is not None
        assert [assign_roles(true)[position] for position in positions] == pairs.roles
        changed = {role for role, a, b in zip(assign_roles(true), true, false, strict=True) if a != b}
        assert changed == set(pairs.changed)
        assert len(changed) == differences


def test_patching_finds_the_constructions_known_mechanism(construction):
    scores = measure_patching_scores(construction, 16).query("cut == @CUTS[0]").set_index("role").score
    assert scores["F2(a)"] == pytest.approx(1, abs=1e-4)
    assert scores.drop("F2(a)").abs().max() < 1e-4


def test_patching_the_first_layer_is_editing_the_problem():
    model = make_initial_encoder(Planner(load_settings().ponens, "fast").run(3, 4, 0))
    pairs = sample_minimal_pairs(2, 32, CUTS[0], np.random.default_rng(0))
    edited_index = np.arange(32), pairs.positions[:, pairs.roles.index("B2(c)")]
    edited = pairs.false.copy()
    edited[edited_index] = pairs.true[edited_index]
    clean, corrupt, patched = (
        compute_logits(model, tokens).mean() for tokens in (pairs.true, pairs.false, edited)
    )
    cell = patch_roles(model, pairs).query("layer == 1 and role == 'B2(c)'")
    assert cell.score.item() == pytest.approx((patched - corrupt) / (clean - corrupt), rel=1e-2)


def test_a_forward_reasoner_is_right_wherever_the_chain_is_cut(construction):
    table = measure_accuracy_by_chain_lengths(construction, 20)
    assert (table.accuracy == 1).all()
    assert (table.label == (table.forward >= 2)).all()
    assert table[table.in_distribution][["forward", "backward"]].to_numpy().tolist() == [[1, 1], [2, 2]]
    assert table.ends_disagree.sum() == 8


def test_beyond_probes_the_grids_own_models():
    settings = load_settings()
    planner = Planner(settings.ponens, "scaled")
    grid = [entry.run for entry in plan_ponens_runs(planner)["grid"]]
    probed = plan_beyond_runs(planner, settings.beyond)["probes"]
    assert {entry.labels["model"] for entry in probed if entry.run in grid} == {"scaled", "scaled_shallow"}


def test_each_ablated_component_changes_the_scaled_recipe():
    settings = load_settings({"preset": "full"})
    entries = plan_beyond_runs(Planner(settings.ponens, "paper"), settings.beyond)["recipe"]
    assert {entry.run.recipe_name for entry in entries} == {"scaled"}
    assert len({entry.run.recipe for entry in entries}) == len(settings.beyond.recipe.without) + 1


def test_an_unknown_component_is_named_in_the_error():
    model = {"level": 2, "layers": 3, "heads": 4, "epochs": 1, "only": ["moun"]}
    settings = load_settings({"beyond": {"recipe": {"models": [model]}}})
    with pytest.raises(InputError, match=r"beyond\.recipe\.models.*`moun`"):
        plan_beyond_runs(Planner(settings.ponens, "scaled"), settings.beyond)
