"""Settings of the syllogism study."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from deduction_lab.patching.choices import EdgeMethod, Method, WeightType
from deduction_lab.section import Section, find_nearest
from deduction_lab.studies.language_models import GPT2_SIZES
from deduction_lab.studies.syllogism.schemes import SCHEMES
from deduction_lab.studies.tasks.settings import NamedNodes

_GPT2 = [f"openai-community/{name}" for name in GPT2_SIZES]


def _expand_model_name(name: str) -> str:
    """The hub also accepts GPT-2's short names, but circuits and claims are keyed by the full ones."""
    full = f"openai-community/{name}"
    return full if full in _GPT2 and not Path(name).is_dir() else name


ModelName = Annotated[str, AfterValidator(_expand_model_name)]


class TermFiles(Section):
    symbolic: str | None
    consistent: str
    inconsistent: str


class Generics(Section):
    file: str | None
    judge: str
    candidates: PositiveInt
    audit: str | None


class Stability(Section):
    seeds: PositiveInt
    mover_deviations: list[PositiveFloat] = Field(min_length=1)
    sender_shares: list[Annotated[float, Field(gt=0, le=1)]] = Field(min_length=1)


class SyllogismSettings(Section):
    model: ModelName
    sizes: list[ModelName]
    other_models: list[ModelName]
    revisions: dict[str, str]
    start_token: bool | None
    dtype: WeightType
    method: Method
    repeat_method: Method
    edges: EdgeMethod
    sweep_prompts: PositiveInt
    seed: NonNegativeInt
    letter_triples: int = Field(ge=1, le=1300)
    terms: TermFiles
    word_set: Literal["consistent", "inconsistent"]
    schemes: list[str] = Field(min_length=1)
    ablation_stride: PositiveInt
    circuits: dict[str, NamedNodes]
    parts: dict[str, NamedNodes]
    random_circuits: PositiveInt
    stability: Stability
    generics: Generics

    @field_validator("schemes", mode="before")
    @classmethod
    def _validate_schemes(cls, schemes: Any) -> Any:
        if schemes == "all":
            return list(SCHEMES)
        for code in schemes if isinstance(schemes, list) else ():
            if code not in SCHEMES:
                raise ValueError(
                    f"no valid scheme `{code}`; did you mean `{find_nearest(str(code), list(SCHEMES))}`?"
                )
        return schemes

    @model_validator(mode="after")
    def _validate_model_names(self) -> Self:
        known = [self.model, *self.sizes, *self.other_models, self.generics.judge, *_GPT2]
        for setting in ("revisions", "circuits", "parts"):
            for name in getattr(self, setting):
                if name not in known:
                    raise ValueError(
                        f"`{setting}` names `{name}`, which is not a model of this run; "
                        f"did you mean `{find_nearest(_expand_model_name(name), known)}`?"
                    )
        return self
