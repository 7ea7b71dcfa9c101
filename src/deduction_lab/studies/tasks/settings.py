"""Settings of a circuit analysis on a table of prompts."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from deduction_lab.patching.choices import EdgeMethod, Method, MetricName, Replacement, WeightType
from deduction_lab.patching.nodes import parse_node
from deduction_lab.section import Section

TaskName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
_RESERVED_CIRCUIT_NAMES = ("found", "found_heads", "found_suppression", "found_two_copy")
Column = Literal[
    "clean",
    "corrupt",
    "answer",
    "wrong_answer",
    "answer_id",
    "wrong_answer_id",
    "group",
    "clean_text",
    "corrupt_text",
    "clean_ids",
    "corrupt_ids",
    "answer_index",
    "wrong_answer_index",
    "choices",
]


def _validate_nodes(names: Any) -> Any:
    if isinstance(names, list):
        if any(isinstance(name, float) for name in names):
            raise ValueError('quote each head, as in "11.10": as a number, 11.10 is 11.1')
        for name in names:
            parse_node(name)
    return names


def _reject_reserved_name(name: str) -> str:
    if name in _RESERVED_CIRCUIT_NAMES or name.startswith("random"):
        raise ValueError(
            f"{', '.join(_RESERVED_CIRCUIT_NAMES)} and random… name the circuits that the workflow makes itself"
        )
    return name


def _parse_template_value(value: Any) -> Any:
    """Nested `--config` values arrive as strings, and a chat template takes the string "false" for true."""
    is_literal = isinstance(value, str) and re.fullmatch(r"(?i)true|false|0|-?[1-9][0-9]*", value)
    return json.loads(value.lower()) if is_literal else value


_TemplateValue = Annotated[JsonValue, BeforeValidator(_parse_template_value)]
# Circuits by name. null switches one off.
NamedNodes = dict[
    Annotated[str, AfterValidator(_reject_reserved_name)],
    Annotated[list[str] | None, BeforeValidator(_validate_nodes)],
]


class CircuitSearch(Section):
    method: Method
    edges: EdgeMethod | None
    held_out: float = Field(gt=0, lt=1)
    receivers: PositiveInt
    max_heads: PositiveInt
    random_circuits: PositiveInt
    seed: NonNegativeInt


class Task(Section):
    model: str | Annotated[list[str], Field(min_length=1)]
    prompts: str
    revision: str | None = None
    start_token: bool | None = None
    answer_space: bool | None = None
    chat: bool = False
    chat_options: dict[str, _TemplateValue] = Field(default_factory=dict)
    dtype: WeightType = "float32"
    columns: dict[Column, str] = Field(default_factory=dict)
    positions: list[str] = Field(default_factory=list)
    metric: MetricName = "logit_diff"
    ablation: Replacement = "corrupt"
    circuits: NamedNodes = Field(default_factory=dict)
    even_at_chance: bool = False

    @model_validator(mode="after")
    def _check_revision(self) -> Self:
        if self.revision and isinstance(self.model, list):
            raise ValueError("a `revision` belongs to one model, but `model` is a list")
        return self
