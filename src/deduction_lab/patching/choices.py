"""The values that the engine's options can take. Does not import torch, so settings validate quickly."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

from deduction_lab.errors import InputError

Method = Literal["exact", "screened"]
EdgeMethod = Literal["gradient", "ig", "learned"]
MetricName = Literal["logit_diff", "prob_diff", "log_prob", "kl"]
# What an ablated node's output is replaced by.
Replacement = Literal["corrupt", "mean", "zero"]
Precision = Literal["auto", "float32", "mixed"]
WeightType = Literal["float32", "bfloat16"]


def check_choice(option: str, value: object, choices: Any) -> None:
    """Raise InputError, naming `option`, unless `value` is one of the `Literal` type `choices`."""
    if value not in get_args(choices):
        raise InputError(f"{option} must be one of {', '.join(get_args(choices))}, not {value!r}")


def to_list(values: Any) -> list[Any]:
    """Return `values` as a list, wrapping a string or other single value."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
