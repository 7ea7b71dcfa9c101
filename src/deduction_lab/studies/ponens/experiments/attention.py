"""Attention by role, and Section 7's cases counted over a test set (Figure 4)."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from deduction_lab.errors import InputError
from deduction_lab.studies.ponens.experiments.records import select_representative_runs
from deduction_lab.studies.ponens.model.encoder import Encoder, Site
from deduction_lab.studies.ponens.model.evaluation import compute_logits
from deduction_lab.studies.ponens.model.initialisation import make_initial_encoder
from deduction_lab.studies.ponens.model.runs import analyse_runs, load_run
from deduction_lab.studies.ponens.problems.roles import assign_roles, get_role_sort_key
from deduction_lab.studies.ponens.problems.solver import solve_batch
from deduction_lab.studies.ponens.problems.tokens import ANTECEDENTS, CONSEQUENTS, Tokens, decode_problems

Pattern = Float[np.ndarray, "problem head query key"]
# Section 7's 3 x 1 and 2 x 6 models: by the anchor's role, what later layers attend to.
_PAPER_CASES = {
    (3, 1): {
        "F1": ["F0 + F2(a)", "F0"],
        "F2": ["F1(c)", "F0"],
        "B1": ["B0", "B2(c)"],
        "B2": ["B1(a)"],
        "N1": ["N2(a)"],
        "N2": ["N1(c)"],
    },
    (2, 6): {"F1": ["F2(a)"], "F2": ["F1(c)"], "B1": ["B2(c)"], "B2": ["B1(a)"]},
}


def get_attention_patterns(model: Encoder, tokens: Tokens) -> list[Pattern]:
    """Return each layer's attention in `model` on `tokens`. The last layer has only the start token's query."""
    by_layer: dict[int, list[Tensor]] = defaultdict(list)

    def cache_pattern(site: Site, layer: int, value: Tensor) -> Tensor:
        if site == "pattern":
            by_layer[layer].append(value.cpu())
        return value

    compute_logits(model, tokens, cache_pattern)
    return [torch.cat(batches).numpy() for batches in by_layer.values()]


def tabulate_attention(model: Encoder, tokens: Tokens) -> dict[str, pd.DataFrame]:
    """Summarise the attention of `model` on `tokens`.

    Returns the counts of Section 7's cases (`main`), two measures of similarity to that section (`seeds`), one
    problem's maps (`example`), the mean attention between `roles`, and how often each rule slot is the `anchor`.
    Raises `InputError` if no problem is cut as in the paper.
    """
    text = decode_problems(tokens)
    roles_by_row = {
        row: problem_roles for row, problem in enumerate(text) if (problem_roles := assign_roles(problem))
    }
    if not roles_by_row:
        raise InputError(
            "Figure 4 needs test problems that are cut as in the paper, so that their tokens have roles."
        )
    tokens, token_roles = tokens[list(roles_by_row)], np.array(list(roles_by_row.values()))
    patterns, labels = get_attention_patterns(model, tokens), solve_batch(tokens)
    example_index = int(labels.argmax())
    slots = find_anchor_slots(patterns[0])
    slot_fractions = np.bincount(slots, minlength=3 * model.level) / len(slots)
    by_role = [
        _average_attention_by_role(
            [pattern[labels == label] for pattern in patterns], token_roles[labels == label]
        ).assign(label=label)
        for label in np.unique(labels)[::-1]
    ]
    counts = _count_cases(
        classify_cases(patterns, token_roles).assign(label=lambda table: labels[table.problem]), model
    )
    similarity = {
        "anchor_attention": _get_rule_attention(patterns[0]).mean(0).max(),
        "cases_followed": _compute_followed_fraction(counts),
    }
    return {
        "main": counts,
        "seeds": pd.DataFrame([similarity]),
        "example": _tabulate_example(
            [pattern[example_index] for pattern in patterns],
            token_roles[example_index],
            text[list(roles_by_row)[example_index]],
        ),
        "roles": pd.concat(by_role),
        "anchor": pd.DataFrame(
            {"slot": np.arange(len(slot_fractions)) + 1, "share": slot_fractions, "problems": len(slots)}
        ),
    }


def analyse_attention(runs: pd.DataFrame, test_tokens: Tokens) -> dict[str, pd.DataFrame]:
    """Return the tables of `tabulate_attention` on `test_tokens` for each architecture's first solved run in `runs`.

    The table `seeds` covers every run, and adds the same measures before training.
    """

    def tabulate_with_control(model: Encoder, run: pd.Series) -> dict[str, pd.DataFrame]:
        tokens = test_tokens[: run.tested_problems]
        tables = tabulate_attention(model, tokens)
        untrained = tabulate_attention(make_initial_encoder(load_run(Path(run["run"]))), tokens)["seeds"]
        return tables | {"seeds": tables["seeds"].join(untrained.add_prefix("untrained_"))}

    selected = select_representative_runs(runs, ["layers", "heads"])[["layers", "heads", "seed"]]
    tables = analyse_runs(runs.drop_duplicates("run"), tabulate_with_control)
    return {name: table if name == "seeds" else table.merge(selected) for name, table in tables.items()}


def _get_rule_attention(layer: Pattern) -> Float[np.ndarray, "problem head slot"]:
    """Return the start token's attention to each rule, summed over its two letters."""
    return np.asarray(layer[:, :, 0, ANTECEDENTS] + layer[:, :, 0, CONSEQUENTS])


def find_anchor_slots(first_layer: Pattern) -> Int[np.ndarray, " problem"]:
    """Return each problem's anchor: the index of the rule that the start token attends to most in `first_layer`."""
    return np.asarray(_get_rule_attention(first_layer).sum(1).argmax(1))


def _compute_followed_fraction(counts: pd.DataFrame) -> float:
    """Return the fraction of Section 7's steps that are taken, counting for each the head that takes it most often."""
    steps = counts[counts.paper != ""]
    taken = [role in paper.split(" + ") for role, paper in zip(steps.role, steps.paper, strict=True)]
    by_head = steps.assign(taken=steps.problems * taken).groupby(["anchor", "layer", "head"])
    best = by_head[["taken", "problems"]].sum().groupby(["anchor", "layer"]).max()
    return float(best.taken.sum() / best.problems.sum()) if len(best) else np.nan


def classify_cases(patterns: list[Pattern], token_roles: np.ndarray) -> pd.DataFrame:
    """Return, for each problem, its anchor's role and the role that each head after layer 1 attends to most.

    `patterns` has each layer's attention, and `token_roles` the role of each token of each problem.
    """
    problems = np.arange(len(token_roles))
    anchor = np.strings.partition(token_roles[:, ANTECEDENTS][problems, find_anchor_slots(patterns[0])], "(")[
        0
    ]
    frames = [
        pd.DataFrame(
            {
                "problem": problems,
                "anchor": anchor,
                "layer": layer,
                "head": head,
                "role": token_roles[problems, top_positions],
            }
        )
        for layer, pattern in enumerate(patterns[1:], 2)
        for head, top_positions in enumerate(pattern[:, :, 0].argmax(-1).T, 1)
    ]
    return pd.concat(frames, ignore_index=True)


def _count_cases(classified: pd.DataFrame, model: Encoder) -> pd.DataFrame:
    """Return the number of problems in each case and role, beside the role that Section 7 expects (`paper`)."""
    case = ["label", "anchor", "layer", "head"]
    counts = classified.groupby([*case, "role"]).size().reset_index(name="problems")
    counts["share"] = counts.problems / counts.groupby(case).problems.transform("sum")
    paper = {
        (True, anchor, layer): role
        for anchor, path in _PAPER_CASES.get((model.layers, model.heads), {}).items()
        for layer, role in enumerate(path, 2)
    }
    return counts.assign(
        paper=[paper.get(key, "") for key in zip(counts.label, counts.anchor, counts.layer, strict=True)]
    )


def _average_attention_by_role(patterns: list[Pattern], token_roles: np.ndarray) -> pd.DataFrame:
    """Return the mean attention between roles. Problems of one label have the same roles, so sorting aligns them."""
    names = sorted(token_roles[0], key=get_role_sort_key)
    order = pd.Index(names).get_indexer(pd.Index(token_roles.ravel())).reshape(token_roles.shape).argsort(1)
    means = []
    for pattern in patterns:
        by_query = np.take_along_axis(pattern, order[:, None, : pattern.shape[2], None], 2)
        means.append(np.take_along_axis(by_query, order[:, None, None], 3).mean(0))
    table = pd.DataFrame(_iterate_attention_weights(means))
    return table.assign(query_role=np.take(names, table["query"]), key_role=np.take(names, table["key"]))


def _tabulate_example(
    maps: list[Float[np.ndarray, "head query key"]], token_roles: np.ndarray, problem: str
) -> pd.DataFrame:
    table = pd.DataFrame(_iterate_attention_weights(maps))
    return table.assign(
        query_role=token_roles[table["query"]], key_role=token_roles[table["key"]], text=problem
    )


def _iterate_attention_weights(maps: list[Float[np.ndarray, "head query key"]]) -> Iterator[dict[str, float]]:
    for layer, heads in enumerate(maps, 1):
        for (head, query, key), weight in np.ndenumerate(heads):
            yield {"layer": layer, "head": head + 1, "query": query, "key": key, "attention": weight}
