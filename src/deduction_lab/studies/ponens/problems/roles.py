"""Each token's role in the deduction (Section 7)."""

from deduction_lab.studies.ponens.problems.tokens import (
    ANTECEDENTS,
    CONSEQUENTS,
    FINAL_FACT,
    INITIAL_FACT,
    get_problem_level,
)


def assign_roles(problem: str) -> list[str] | None:
    """Return the role of each token of `problem`, or None if its chains are not cut as in the paper.

    F rules follow from the initial fact F0, B rules lead to the final fact B0, and N rules are the rest. `(a)`
    marks a rule's antecedent and `(c)` its consequent.
    """
    successors = dict(zip(problem[ANTECEDENTS], problem[CONSEQUENTS], strict=True))
    predecessors = {consequent: antecedent for antecedent, consequent in successors.items()}
    forward = _follow_rules(problem[INITIAL_FACT], successors)[:-1]
    backward = _follow_rules(problem[FINAL_FACT], predecessors)[1:]
    starts = successors.keys() - predecessors.keys() - {*forward, *backward}
    level = get_problem_level(len(problem))
    if len(starts) != 1 or len(forward) != len(backward) or len(forward) not in (level - 1, level):
        return None
    chains = {"F": forward, "N": _follow_rules(starts.pop(), successors)[:-1], "B": backward}
    names = {
        letter: f"{kind}{number}" for kind, chain in chains.items() for number, letter in enumerate(chain, 1)
    }
    if len(names) != len(successors):
        return None
    return ["S", "F0", *(f"{names[letter]}({side})" for letter in successors for side in "ac"), "B0"]


def get_role_sort_key(role: str) -> tuple[int, int, str]:
    """Return a key that sorts `role` by its position in the base chain."""
    number = int(role[1:].partition("(")[0] or 0)
    return "SFNB".index(role[0]), -number if role[0] == "B" else number, role


def _follow_rules(letter: str, rules: dict[str, str]) -> list[str]:
    path = [letter]
    while path[-1] in rules and len(path) <= len(rules):
        path.append(rules[path[-1]])
    return path
