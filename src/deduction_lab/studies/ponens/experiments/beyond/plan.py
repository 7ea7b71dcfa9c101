"""Which runs the experiments beyond the papers need; many are shared with the first paper's."""

from collections.abc import Iterator
from itertools import product

from deduction_lab.errors import InputError
from deduction_lab.studies.ponens.experiments.beyond.settings import BeyondSettings, RecipeParts
from deduction_lab.studies.ponens.experiments.plan import Plan, PlannedRun, Planner, make_changes

WHOLE_RECIPE = "nothing"


def _plan_recipe_ablations(planner: Planner, parts: RecipeParts) -> Iterator[PlannedRun]:
    ablations = {component: change for component, change in parts.without.items() if change}
    for model in parts.models:
        for component in model.only or ():
            if component not in ablations:
                raise InputError(
                    f"setting `beyond.recipe.models`: `only` names `{component}`, but `without` does not"
                )
        selected_ablations = {
            component: change
            for component, change in ablations.items()
            if model.only is None or component in model.only
        }
        epoch_limit, seeds = make_changes(epochs=model.epochs), range(model.seeds or parts.seeds)
        for (component, change), seed in product(
            ({WHOLE_RECIPE: make_changes()} | selected_ablations).items(), seeds
        ):
            run = planner.run(model.layers, model.heads, seed, epoch_limit, change, level=model.level)
            yield PlannedRun(run, {"without": component, "epochs_allowed": run.recipe.epochs})


def plan_beyond_runs(planner: Planner, settings: BeyondSettings) -> Plan:
    """Return the runs of each experiment in `settings`. Each names its own recipe, whatever that of `planner` is.

    Raises `InputError` if `levels` or `probes` has no run, or `only` names an unknown component.
    """
    select_recipe, unseen, probes = planner.select_recipe, planner.settings.unseen, settings.probes
    plan = {
        "levels": [
            PlannedRun(
                select_recipe(trial.recipe).run(layers, trial.heads, seed, trial.changes, level=trial.level),
                {"arm": name},
            )
            for name, trial in settings.levels.items()
            for layers, seed in product(dict.fromkeys(trial.layers), range(trial.seeds))
        ],
        "unseen_letter": [
            PlannedRun(
                select_recipe("fast").run(unseen.layers, unseen.heads, seed, change, unseen=True),
                {"letter": unseen.letter},
            )
            for change in (make_changes(), settings.unseen_letter.changes)
            for seed in range(settings.unseen_letter.seeds)
        ],
        "recipe": list(_plan_recipe_ablations(select_recipe("scaled"), settings.recipe)),
        "probes": [
            PlannedRun(
                select_recipe(model.recipe).run(
                    model.layers, model.heads, seed, model.changes, level=model.level
                ),
                {"model": name},
            )
            for name, model in probes.models.items()
            if model
            for seed in range(model.seeds or probes.seeds)
        ],
    }
    if not plan["levels"]:
        raise InputError("setting `beyond.levels`: at least one trial needs a seed")
    if not plan["probes"]:
        raise InputError("setting `beyond.probes.models`: at least one model is needed")
    return plan
