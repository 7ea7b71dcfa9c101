"""Typed settings. In rising precedence: config.yaml, the preset, the user's overrides."""

import json
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal

import yaml
from pydantic import ValidationError

from deduction_lab.errors import InputError
from deduction_lab.locations import ROOT
from deduction_lab.reporting.figures.settings import FigureSettings
from deduction_lab.section import NO_SUCH_SETTING, Section, find_nearest
from deduction_lab.studies.ponens.experiments.beyond.settings import BeyondSettings
from deduction_lab.studies.ponens.settings import PonensSettings
from deduction_lab.studies.syllogism.settings import SyllogismSettings
from deduction_lab.studies.tasks.settings import CircuitSearch, Task, TaskName


class Settings(Section):
    preset: str
    device: Literal["auto", "cpu"]
    precision: Literal["auto", "float32"]
    recompute: str | None
    figures: FigureSettings
    ponens: PonensSettings
    beyond: BeyondSettings
    syllogism: SyllogismSettings
    circuit_search: CircuitSearch
    tasks: dict[TaskName, Task | None]


def _parse_nulls(value: Any) -> Any:
    """Nested `--config` values arrive as strings. Validation restores numbers and booleans, but not null."""
    if isinstance(value, Mapping):
        return {key: _parse_nulls(item) for key, item in value.items()}
    return None if value in ("null", "~") else value


def _merge_mappings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge_mappings(base[key], value) if both else _parse_nulls(value)
    return merged


def _list_defined_names(layer: Any, path: Sequence[Any]) -> list[Any]:
    """Return the names that one `layer` of settings defines in the mapping at `path`."""
    for key in path:
        layer = layer.get(key) if isinstance(layer, Mapping) else None
    return [name for name, value in layer.items() if value] if isinstance(layer, Mapping) else []


def _reject_misspelled_key(path: Sequence[Any], layers: Sequence[Mapping[str, Any]]) -> None:
    """Users name their own tasks and arms, but a partial or null entry can only override an existing one."""
    names = [str(name) for layer in layers for name in _list_defined_names(layer, path[:-1])]
    if str(path[-1]) not in names:
        for match in get_close_matches(str(path[-1]).lower(), names, n=1, cutoff=0.7):
            raise InputError(f"setting `{'.'.join(map(str, path))}`: {NO_SUCH_SETTING.format(nearest=match)}")


def _find_disabled_entries(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Yield the path of each null entry in the validated mappings of names."""
    if isinstance(value, Section | dict):
        for key, item in dict(value).items():
            if item is None and isinstance(value, dict):
                yield (*path, key)
            yield from _find_disabled_entries(item, (*path, key))


def _read_shipped_settings(name: str) -> dict[str, Any]:
    return yaml.load((ROOT / "config" / f"{name}.yaml").read_bytes(), yaml.CSafeLoader) or {}


def load_settings(
    overrides: Mapping[str, Any] | None = None, files: Sequence[Mapping[str, Any]] = ()
) -> Settings:
    """Return the validated settings, with `overrides` on top of the preset that they name.

    `files` are the user's settings files. They are already merged into `overrides`, but may define what it disables.

    Raises:
        InputError: With the first invalid key, and the nearest valid one.
    """
    overrides = overrides or {}
    defaults = _read_shipped_settings("config")
    preset = str(overrides.get("preset", defaults["preset"]))
    presets = sorted(path.stem for path in (ROOT / "config" / "presets").glob("*.yaml"))
    if preset not in presets:
        raise InputError(
            f"setting `preset`: no preset `{preset}`; did you mean `{find_nearest(preset, presets)}`? "
            f"(there are {', '.join(presets)})"
        )
    shipped = defaults, _read_shipped_settings(f"presets/{preset}")
    try:
        settings = Settings.model_validate(_merge_mappings(_merge_mappings(*shipped), overrides))
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "missing":
            _reject_misspelled_key(first["loc"][:-1], shipped)
        unknown = [first["ctx"]["key"]] if first["type"] == "unknown_setting" else []
        key = ".".join(str(part) for part in [*first["loc"], *unknown] if part != "[key]")
        got = "" if unknown or isinstance(first["input"], dict) else f" (got {first['input']!r})"
        raise InputError(f"setting `{key}`: {first['msg'].removeprefix('Value error, ')}{got}") from None
    for path in _find_disabled_entries(settings):
        _reject_misspelled_key(path, [*shipped, *files])
    return settings


if __name__ == "__main__":
    print(json.dumps(Settings.model_json_schema(), indent=1))
