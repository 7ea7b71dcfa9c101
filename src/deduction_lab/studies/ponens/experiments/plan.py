"""Which runs each experiment needs. Runs with equal settings get one name, and so one job."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, NamedTuple

from deduction_lab.errors import InputError
from deduction_lab.studies.ponens.model.recipe import PUBLISHED_RECIPES, Changes, Recipe, Run
from deduction_lab.studies.ponens.settings import Examined, Grid, PonensSettings, RecipeName

PAPER_LEVEL = 2


class PlannedRun(NamedTuple):
    """A run, and the columns that identify it in an experiment's table."""

    run: Run
    labels: dict[str, Any]


Plan = dict[str, list[PlannedRun]]


def make_changes(**values: Any) -> Changes:
    """Return overrides for the recipe's fields in `values`."""
    return Changes(**values)


@dataclass(frozen=True)
class Planner:
    """Makes the runs of one recipe."""

    settings: PonensSettings
    recipe_name: RecipeName
    precision: Literal["auto", "float32"] = "auto"

    def select_recipe(self, recipe_name: RecipeName) -> "Planner":
        """Return a planner for the recipe `recipe_name`."""
        return replace(self, recipe_name=recipe_name)

    def get_recipe(self, layers: int, heads: int) -> Recipe:
        """Return the recipe for a model of `layers` and `heads`. The `fast` one is adjusted for the smallest."""
        recipe: Recipe = getattr(self.settings.recipes, self.recipe_name)
        adjustments = self.settings.fast_adjustments
        for applies, change in (
            (heads == 1, adjustments.one_head),
            (layers == 2, adjustments.two_layers),
            (layers == 1, adjustments.one_layer),
        ):
            if applies and self.recipe_name == "fast":
                recipe = recipe.apply_changes(change)
        return recipe

    def run(
        self,
        layers: int,
        heads: int,
        seed: int,
        *overrides: Changes,
        level: int = PAPER_LEVEL,
        unseen: bool = False,
        start_from: Run | None = None,
    ) -> Run:
        """Return a run named for its dataset, recipe, architecture and seed, and a hash of any overridden values.

        Args:
            layers: The number of layers.
            heads: The number of attention heads in each layer.
            seed: The seed of the initial weights and of the order of the batches.
            *overrides: Changes to the recipe, applied in order.
            level: The level of the problems.
            unseen: Whether one letter is held out of training.
            start_from: The run whose trained weights replace the initial ones.

        Raises:
            InputError: If `heads` exceeds the recipe's `width`.
        """
        recipe = base_recipe = self.get_recipe(layers, heads)
        for change in overrides:
            recipe = recipe.apply_changes(change)
        if heads > recipe.width:
            raise InputError(f"{heads} heads do not fit in the recipe's `width` of {recipe.width}")
        differences = {key: value for key, value in recipe if value != getattr(base_recipe, key)}
        digest = hashlib.sha256(json.dumps([differences, bool(start_from)]).encode()).hexdigest()
        variant = f"_{digest[:8]}" if differences or start_from else ""
        dataset = f"ponens_level{level}" + ("_unseen" if unseen else "")
        return Run(
            name=f"{dataset}/{self.recipe_name}_{layers}x{heads}{variant}/seed{seed}",
            layers=layers,
            heads=heads,
            seed=seed,
            level=level,
            dataset=dataset,
            recipe_name=self.recipe_name,
            recipe=recipe,
            evaluated=self.settings.evaluated,
            precision=self.precision,
            stop_on="familiar" if unseen and self.recipe_name not in PUBLISHED_RECIPES else "validation",
            start_from=start_from.name if start_from else None,
        )


def iter_grid_cells(grid: Grid) -> Iterator[tuple[int, int, int]]:
    """Yield the layers, heads and seed of each run of `grid`."""
    return product(dict.fromkeys(grid.layers), dict.fromkeys(grid.heads), range(grid.seeds))


def _replace_empty_with_none(values: list[Any]) -> list[Any]:
    return values or [None]


def plan_single_run(planner: Planner) -> Run:
    """Return the run that the setting `ponens.model` of `planner` describes."""
    model = planner.settings.model
    return planner.run(model.layers, model.heads, model.seed, model.changes, level=model.level)


def plan_ponens_runs(planner: Planner) -> Plan:
    """Return the first paper's runs under `planner`, by experiment. Raises `InputError` for invalid settings."""
    settings, make_run = planner.settings, planner.run
    one_layer = Grid(layers=[1], heads=settings.one_layer.heads, seeds=settings.one_layer.seeds)
    is_hinted = settings.one_layer.hinted and planner.recipe_name == "scaled"
    one_layer_planner = planner.select_recipe("fast") if is_hinted else planner
    unseen, pruning, ablated = settings.unseen, settings.pruning, settings.ablation

    def list_seed_runs(architecture: Examined) -> list[Run]:
        seeds = range(architecture.seeds or settings.grid.seeds)
        return [make_run(architecture.layers, architecture.heads, seed) for seed in seeds]

    parents = {cell: make_run(*cell) for cell in iter_grid_cells(pruning)} if pruning.from_trained else {}
    if not planner.get_recipe(3, 4).apply_changes(pruning.changes).prune_share:
        raise InputError("setting `ponens.pruning.changes.prune_share`: must be above zero")
    unlabelled_runs = {
        "model": [plan_single_run(planner)],
        "grid": [make_run(*cell) for cell in iter_grid_cells(settings.grid)],
        "one_layer": [one_layer_planner.run(*cell) for cell in iter_grid_cells(one_layer)],
        "attention": [run for architecture in settings.attention for run in list_seed_runs(architecture)],
        "before_pruning": list(parents.values()),
        "pruning": [
            make_run(*cell, pruning.changes, start_from=parents.get(cell))
            for cell in iter_grid_cells(pruning)
        ],
    }
    plan = {name: [PlannedRun(run, {}) for run in runs] for name, runs in unlabelled_runs.items()}
    plan["unseen"] = [
        PlannedRun(make_run(unseen.layers, unseen.heads, seed, unseen=True), {"letter": unseen.letter})
        for seed in range(unseen.seeds)
    ]
    featured = list_seed_runs(ablated)
    plan["ablation"] = [PlannedRun(run, {"featured": True}) for run in featured] + [
        PlannedRun(run, {"featured": False}) for run in unlabelled_runs["grid"] if run not in featured
    ]
    plan["convergence"] = [PlannedRun(run, {"arm": "grid"}) for run in unlabelled_runs["grid"]] + [
        PlannedRun(make_run(*cell, arm.changes), {"arm": name})
        for name, arm in settings.convergence.items()
        for cell in iter_grid_cells(arm)
    ]
    plan["level3"] = [
        PlannedRun(
            make_run(
                *cell,
                arm.changes,
                make_changes(learning_rate=learning_rate, optimiser=optimiser),
                level=arm.level,
            ),
            {"arm": name},
        )
        for name, arm in settings.level3.items()
        for learning_rate, optimiser in product(
            _replace_empty_with_none(arm.learning_rates), _replace_empty_with_none(arm.optimisers)
        )
        for cell in iter_grid_cells(arm)
    ]
    if not plan["level3"]:
        raise InputError("setting `ponens.level3`: at least one arm needs a seed")
    return plan
