"""The `ponens` section of the settings; config/config.yaml explains each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from deduction_lab.section import Section
from deduction_lab.studies.ponens.model.recipe import Architecture, Changes, Optimiser, Recipe
from deduction_lab.studies.ponens.problems.generation import MAX_PROBLEMS

Seeds = Annotated[int, Field(ge=0, le=1000)]
SomeSeeds = Annotated[int, Field(ge=1, le=1000)]
Counts = Annotated[list[Annotated[int, Field(ge=1, le=128)]], Field(min_length=1)]
RecipeName = Literal["scaled", "fast", "paper", "bert"]
Level = Annotated[int, Field(ge=1, le=7)]
SplitSize = Annotated[int, Field(ge=2, multiple_of=2)]


class Sizes(Section):
    train: SplitSize
    validation: SplitSize
    test: SplitSize

    @model_validator(mode="after")
    def _check_total_size(self) -> Self:
        if (count := self.train + self.validation + self.test) > MAX_PROBLEMS:
            raise ValueError(f"{count:,} problems in all are past the limit of {MAX_PROBLEMS:,}")
        return self


class Files(Section):
    train: str | None
    validation: str | None
    test: str | None


class OwnProblems(Section):
    level2: Files
    level3: Files


class Recipes(Section):
    scaled: Recipe
    fast: Recipe
    paper: Recipe
    bert: Recipe


class Adjustments(Section):
    one_layer: Changes
    two_layers: Changes
    one_head: Changes


class Grid(Section):
    layers: Counts
    heads: Counts
    seeds: SomeSeeds


class OneLayer(Section):
    heads: Counts
    seeds: SomeSeeds
    hinted: bool


class Arm(Grid):
    seeds: Seeds
    changes: Changes = Changes.model_construct()


class Level3Arm(Arm):
    level: Level = 3
    learning_rates: list[PositiveFloat] = Field(default_factory=list)
    optimisers: list[Optimiser] = Field(default_factory=list)


class Unseen(Architecture):
    letter: Annotated[str, Field(pattern="^[a-z]$")]
    seeds: SomeSeeds


class Pruning(Grid):
    from_trained: bool
    changes: Changes


class Examined(Architecture):
    seeds: SomeSeeds | None = None


class Ablation(Examined):
    grid_problems: PositiveInt | Literal["all"]


class OneModel(Architecture):
    level: Level
    seed: NonNegativeInt
    changes: Changes


class PaperRuns(Architecture):
    """An entry of the priority list of paper-size runs."""

    recipe: Literal["bert", "paper"]
    seeds: SomeSeeds = 1
    unseen: bool = False


class PonensSettings(Section):
    recipe: RecipeName
    problems: Sizes
    problem_seed: NonNegativeInt
    own_problems: OwnProblems
    evaluated: PositiveInt | Literal["all"]
    checkpoint_seconds: NonNegativeFloat
    model: OneModel
    grid: Grid
    one_layer: OneLayer
    attention: Annotated[list[Examined], Field(min_length=1)]
    convergence: dict[str, Arm]
    unseen: Unseen
    level3: dict[str, Level3Arm]
    pruning: Pruning
    ablation: Ablation
    paper_runs: list[PaperRuns]
    recipes: Recipes
    fast_adjustments: Adjustments
