"""The base class of every settings section."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

NO_SUCH_SETTING = "no such setting; did you mean `{nearest}`?"


def find_nearest(word: str, choices: list[str]) -> str:
    """Return the element of `choices` that is most similar to the misspelled `word`."""
    return get_close_matches(word, choices, n=1, cutoff=0)[0]


class Section(BaseModel):
    """Frozen, typed settings that reject unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                context = {"key": key, "nearest": find_nearest(str(key), list(cls.model_fields))}
                raise PydanticCustomError("unknown_setting", NO_SUCH_SETTING, context)
        return values
