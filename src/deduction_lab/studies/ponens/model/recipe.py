"""How one model is built and trained. Training aids and pruning are settings of a recipe."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    create_model,
)

from deduction_lab.section import Section

Fraction = Annotated[float, Field(ge=0, le=1)]
Optimiser = Literal["muon", "adam", "adamw", "sgd"]
SOLVED_THRESHOLD = 0.99
# The recipes that follow the authors' code and the paper's text.
PUBLISHED_RECIPES = ("bert", "paper")


class Design(Section):
    """The part of a recipe that defines the encoder's modules."""

    width: Annotated[int, Field(ge=3, le=8192)]
    feedforward: Annotated[int, Field(ge=1, le=64)]
    norm: Literal["pre", "post", "none"]
    dropout: Annotated[float, Field(ge=0, lt=1)]
    shared_layers: bool
    hints: bool
    hints_from_start: bool
    # Defaults are left out of cache keys, so a new field's default must reproduce the earlier behaviour.
    activation: Literal["relu", "gelu"] = "relu"
    token_type_embedding: bool = False
    frozen_start_embedding: bool = False
    readout_width: NonNegativeInt = 0


class Recipe(Design):
    """Everything about a run but its depth, heads, data and seed; see config/config.yaml."""

    initialisation: Literal["bert", "fan_in"]
    residual_scale: PositiveFloat
    query_scale: PositiveFloat
    key_correlation: Fraction
    rule_correlation: Fraction
    divided_embeddings: bool
    key_scale: PositiveFloat = 1
    last_query_scale: NonNegativeFloat = 1
    position_scale: PositiveFloat = 1
    orthogonal_embeddings: bool = False

    optimiser: Optimiser
    learning_rate: PositiveFloat
    adam_share: PositiveFloat = 1
    beta2: Annotated[float, Field(ge=0, lt=1)]
    batch: PositiveInt
    warmup_steps: PositiveInt | Literal["epoch"]
    decay: bool

    hint_weight: PositiveFloat
    loose: Fraction
    resampled_letters: bool
    rising_steps: NonNegativeInt

    problems: PositiveInt | Literal["all"]
    epochs: PositiveFloat
    check_steps: PositiveInt | Literal["epoch"]
    probe: PositiveInt | Literal["all"]
    stop_above: Fraction
    prune_share: Annotated[NonNegativeFloat, Field(lt=1)]

    @property
    def aids(self) -> str:
        """The training aids that this recipe adds to the paper's, for tables and legends."""
        aids = {
            "hints": self.hints,
            "loose problems": self.loose,
            "resampled letters": self.resampled_letters,
            "rising level": self.rising_steps,
            "shared layers": self.shared_layers,
        }
        return " + ".join(name for name, used in aids.items() if used) or "none"

    def apply_changes(self, changes: "Changes") -> "Recipe":
        """Return a copy of this recipe with the values that `changes` sets."""
        return Recipe(**(self.model_dump() | changes.model_dump(exclude_none=True)))


if TYPE_CHECKING:
    Changes = Recipe
else:
    Changes = create_model(
        "Changes",
        __base__=Section,
        __doc__="Any of a recipe's values.",
        **{name: (field.rebuild_annotation() | None, None) for name, field in Recipe.model_fields.items()},
    )


class Architecture(Section):
    """Layers and attention heads."""

    layers: Annotated[int, Field(ge=1, le=128)]
    heads: PositiveInt


class Run(Architecture):
    """One architecture with one seed: all that decides its weights, besides data and code."""

    name: str
    seed: NonNegativeInt
    level: int
    dataset: str
    recipe_name: str
    recipe: Recipe
    evaluated: PositiveInt | Literal["all"]
    precision: Literal["auto", "float32"]
    stop_on: Literal["validation", "familiar"] = "validation"
    start_from: str | None = None

    def describe(self) -> dict[str, Any]:
        """Return the fields that a cache key hashes: all but those that name directories."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"name", "dataset", "start_from"})


def apply_problem_limit(limit: int | Literal["all"], available: int) -> int:
    """Return the number of problems that `limit` selects from `available` ones."""
    return available if limit == "all" else min(limit, available)
