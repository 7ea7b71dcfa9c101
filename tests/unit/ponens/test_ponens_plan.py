from itertools import product

import pytest

from deduction_lab import InputError
from deduction_lab.config.settings import load_settings
from deduction_lab.studies.ponens.experiments.plan import Planner, plan_ponens_runs
from deduction_lab.studies.ponens.model.cost import Cost


def make_plan(preset="quick", **ponens):
    settings = load_settings({"preset": preset, "ponens": ponens}).ponens
    return plan_ponens_runs(Planner(settings, settings.recipe))


def get_runs_by_name(plan):
    return {entry.run.name: entry.run for entries in plan.values() for entry in entries}


def get_grid_cells(entries):
    return {(entry.run.layers, entry.run.heads, entry.run.seed) for entry in entries}


def test_the_paper_preset_holds_every_run_of_the_paper():
    plan = make_plan("paper")
    assert get_grid_cells(plan["grid"]) == set(product(range(2, 7), range(1, 7), range(10)))
    assert get_grid_cells(plan["one_layer"]) >= set(product([1], [1, 48], range(10)))
    assert get_grid_cells(plan["pruning"]) == set(product(range(2, 7), range(1, 7), range(5)))
    assert get_grid_cells(plan["unseen"]) == set(product([3], [4], range(5)))
    for entry in plan["pruning"]:
        recipe = entry.run.recipe
        assert (recipe.prune_share, recipe.check_steps, recipe.epochs) == (0.001, "epoch", 1000)
        assert entry.run.start_from is None
    assert {entry.run.stop_on for entry in plan["unseen"]} == {"validation"}
    level3 = [entry.run for entry in plan["level3"] if entry.labels["arm"] != "control"]
    assert {(run.level, run.recipe.epochs) for run in level3} == {(3, 10_000)}
    assert (
        len({(run.layers, run.heads, run.recipe.learning_rate, run.recipe.optimiser) for run in level3}) == 16
    )
    assert {(run.recipe.width, run.recipe.aids) for run in get_runs_by_name(plan).values()} == {(768, "none")}


@pytest.mark.parametrize("preset", ["quick", "full", "paper"])
def test_experiments_share_the_grids_runs(preset):
    plan = make_plan(preset)
    grid = [entry.run for entry in plan["grid"]]
    for experiment in ("attention", "ablation", "before_pruning"):
        assert all(entry.run in grid for entry in plan[experiment])


@pytest.mark.parametrize("preset", ["quick", "full"])
def test_the_papers_figures_come_from_one_recipe_without_aids(preset):
    plan = make_plan(preset)
    assert len({entry.run.recipe for entry in plan["grid"]}) == 1
    aided = {
        run.layers
        for run in get_runs_by_name(plan).values()
        if (run.recipe_name, run.recipe.aids) != ("scaled", "none")
    }
    assert aided == ({1} if preset == "quick" else set())
    assert {entry.run.level for entry in plan["level3"]} == {2, 3}


def test_more_seeds_and_architectures_leave_existing_runs_as_they_are():
    before, after = (
        get_runs_by_name(make_plan()),
        get_runs_by_name(make_plan(grid={"layers": [2, 3, 4, 6], "seeds": 2})),
    )
    assert all(after[name] == run for name, run in before.items())
    assert len(after) - len(before) == 4 * 3 * 2 - 9 - 1  # One 4 x 4 run is already the control of level 3.


def test_a_setting_reaches_only_the_runs_that_use_it():
    before = get_runs_by_name(make_plan())
    assert get_runs_by_name(make_plan(recipes={"paper": {"width": 512}}, checkpoint_seconds=1)) == before
    after = get_runs_by_name(make_plan(fast_adjustments={"one_layer": {"width": 96}}))
    assert {run.layers for name, run in after.items() if run != before[name]} == {1}


def test_resources_follow_the_models_size(fast, paper):
    small, shallow, deep = (
        Cost(run, 900_000) for run in (fast.run(3, 4, 0), paper.run(2, 4, 0), paper.run(6, 4, 0))
    )
    assert (small.needs_gpu, shallow.needs_gpu, deep.needs_gpu) == (False, True, True)
    assert small.minutes < shallow.minutes < deep.minutes
    assert small.memory_mb < shallow.memory_mb < deep.memory_mb


@pytest.mark.parametrize(
    ("ponens", "message"),
    [
        ({"pruning": {"changes": {"prune_shar": 0.1}}}, "ponens.pruning.changes.prune_shar.*`prune_share`"),
        ({"level3": {"plain": {"changes": {"loose": 2}}}}, "ponens.level3.plain.changes.loose"),
        ({"grid": {"heads": [97]}}, "97 heads do not fit"),
        ({"problems": {"train": 11}}, "ponens.problems.train"),
    ],
)
def test_bad_settings_are_named(ponens, message):
    with pytest.raises(InputError, match=message):
        make_plan(**ponens)
