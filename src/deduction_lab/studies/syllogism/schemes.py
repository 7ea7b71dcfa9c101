"""The unconditionally valid syllogisms (Table 3), built from mood and figure."""

SCHEMES = {
    "AAA-1": "Barbara",
    "EAE-1": "Celarent",
    "AII-1": "Darii",
    "EIO-1": "Ferio",
    "AEE-2": "Camestres",
    "EAE-2": "Cesare",
    "AOO-2": "Baroco",
    "EIO-2": "Festino",
    "IAI-3": "Disamis",
    "AII-3": "Datisi",
    "EIO-3": "Ferison",
    "OAO-3": "Bocardo",
    "IAI-4": "Dimaris",
    "AEE-4": "Camenes",
    "EIO-4": "Fresison",
}
BARBARA = "AAA-1"
# AAA-1 with one quantifier changed. The middle term still recurs, but the conclusion does not follow.
INVALID_SCHEMES = ["IAA-1", "AIA-1", "EAA-1", "AEA-1"]

_PROPOSITIONS = {"A": "All {} are {}", "E": "No {} are {}", "I": "Some {} are {}", "O": "Some {} are not {}"}
# The terms of the minor and the major premise. As in the paper, the minor premise is stated first.
_FIGURES = {
    "1": (("{s}", "{m1}"), ("{m2}", "{p}")),
    "2": (("{s}", "{m1}"), ("{p}", "{m2}")),
    "3": (("{m1}", "{s}"), ("{m2}", "{p}")),
    "4": (("{m1}", "{s}"), ("{p}", "{m2}")),
}


def make_propositions(code: str) -> tuple[str, str, str]:
    """Return the minor premise, major premise and conclusion of the scheme `code` (`AAA-1`), as format strings."""
    major, minor, conclusion = code[0], code[1], code[2]
    minor_terms, major_terms = _FIGURES[code[-1]]
    return (
        _PROPOSITIONS[minor].format(*minor_terms),
        _PROPOSITIONS[major].format(*major_terms),
        _PROPOSITIONS[conclusion].format("{s}", "{p}"),
    )


def make_template(code: str) -> str:
    """Return the scheme `code` as a format string for a prompt that stops before its last term."""
    minor, major, conclusion = make_propositions(code)
    return f"{minor}. {major}. Therefore, {conclusion[0].lower()}{conclusion[1:].removesuffix(' {p}')}"
