"""Translation of the command's arguments into Snakemake's."""

import json
from codecs import BOM_UTF8
from pathlib import Path

from deduction_lab.locations import ROOT

SNAKEFILE = ROOT / "workflow" / "Snakefile"
# These take any number of KEY=VALUE arguments, so Snakemake's parser consumes a target that follows them.
_KEY_VALUE_OPTIONS = {
    "--resources",
    "--config",
    "--set-threads",
    "--set-resources",
    "--default-resources",
    "--set-resource-scopes",
}
_CONFIG_FILES_OPTION = "--configfiles"
_ALIASES = {"--res": "--resources", "-C": "--config", "--configfile": _CONFIG_FILES_OPTION}
_PROFILE_OPTIONS = {"--profile", "--workflow-profile"}


def _expand_dotted_key(setting: str) -> str:
    """Return `a.b.c=2` in Snakemake's syntax, `a={b: {c: "2"}}`."""
    name, _, value = setting.partition("=")
    first_key, *keys = name.split(".")
    if keys and not value.startswith(("[", "{")):
        value = json.dumps(value, ensure_ascii=False)
    for key in reversed(keys):
        value = f"{{{key}: {value}}}"
    return f"{first_key}={value}"


def _has_only_comments(file: Path) -> bool:
    """Snakemake rejects such a config file."""
    return file.is_file() and all(
        line.partition(b"#")[0].strip() in (b"", b"---")
        for line in file.read_bytes().removeprefix(BOM_UTF8).splitlines()
    )


def translate_arguments(arguments: list[str]) -> list[str]:
    """Return Snakemake's arguments for the user's `arguments`.

    Targets may be at any position, repeated options add up, and shipped profiles are found from any directory.
    """
    targets, options, option = list[str](), list[str](), ""
    # Snakemake keeps only the last occurrence of an option, so the values of these are merged.
    merged: dict[str, list[str]] = {}
    for argument in arguments:
        if argument.startswith("-"):
            option = _ALIASES.get(argument, argument)
            if option in _KEY_VALUE_OPTIONS or option == _CONFIG_FILES_OPTION:
                merged.setdefault(option, [])
            else:
                options.append(argument)
        elif option == _CONFIG_FILES_OPTION:
            is_file = not merged[option] or argument.endswith((".yaml", ".yml", ".json"))
            (merged[option] if is_file else targets).append(argument)
        elif option in _KEY_VALUE_OPTIONS and "=" in argument:
            merged[option].append(_expand_dotted_key(argument) if option == "--config" else argument)
        elif not option or option in _KEY_VALUE_OPTIONS:
            targets.append(argument)
        elif option in _PROFILE_OPTIONS and options[-1] == option and not Path(argument).exists():
            options.append(str(ROOT / argument) if (ROOT / argument).is_dir() else argument)
        else:
            options.append(argument)
    if files := [file for file in merged.pop(_CONFIG_FILES_OPTION, ()) if not _has_only_comments(Path(file))]:
        options += [_CONFIG_FILES_OPTION, *files]
    options += [argument for option, values in merged.items() for argument in (option, *values)]
    profile = (
        [] if "--workflow-profile" in options else ["--workflow-profile", str(ROOT / "profiles/default")]
    )
    return [*targets, "--snakefile", str(SNAKEFILE), *profile, *options]
