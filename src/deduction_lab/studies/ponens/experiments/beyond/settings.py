"""The `beyond` section of the settings; config/config.yaml explains each key."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from deduction_lab.section import Section
from deduction_lab.studies.ponens.model.recipe import Changes
from deduction_lab.studies.ponens.settings import Counts, Examined, Level, RecipeName, Seeds, SomeSeeds


class Trial(Section):
    """One entry of `beyond.levels`: a level, and the architectures and seeds to train on it."""

    recipe: RecipeName = "fast"
    level: Level
    layers: Counts
    heads: PositiveInt
    seeds: Seeds
    changes: Changes = Changes.model_construct()


class UnseenLetter(Section):
    """The seeds of `beyond_unseen_letter`, and the recipe changes that it compares with the plain recipe."""

    seeds: SomeSeeds
    changes: Changes


class RecipeModel(Examined):
    """An architecture for the recipe ablations. `only` restricts it to some keys of `without`."""

    level: Level
    epochs: PositiveFloat
    only: list[str] | None = None


class RecipeParts(Section):
    """The ablations of `beyond_recipe`. Each entry of `without` removes one component of the `scaled` recipe."""

    seeds: SomeSeeds
    models: Annotated[list[RecipeModel], Field(min_length=1)]
    without: dict[str, Changes | None]


class AnalysedModel(Examined):
    """A model that `beyond_mechanism` and `beyond_shortcuts` analyse."""

    recipe: RecipeName = "fast"
    level: Annotated[int, Field(ge=2, le=7)]
    changes: Changes = Changes.model_construct()


class Probes(Section):
    """The models and sample sizes of `beyond_mechanism` (`pairs`) and `beyond_shortcuts` (`problems`)."""

    seeds: SomeSeeds
    pairs: Annotated[int, Field(ge=2, le=100_000)]
    problems: Annotated[int, Field(ge=1, le=100_000)]
    models: Annotated[dict[str, AnalysedModel | None], Field(min_length=1)]


class BeyondSettings(Section):
    """The experiments that go beyond the papers."""

    levels: dict[str, Trial]
    unseen_letter: UnseenLetter
    recipe: RecipeParts
    probes: Probes
