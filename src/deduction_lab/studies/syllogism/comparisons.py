"""Comparisons of circuits across random letters and thresholds, across models, and between letters and words."""

from collections.abc import Sequence
from itertools import product

import pandas as pd

from deduction_lab.studies.syllogism import discovery
from deduction_lab.studies.syllogism.published import get_paper_roles
from deduction_lab.tables import Tables

_INTERVAL_SUFFIXES = ("", "_low", "_high")
_SIGNIFICANCE_LEVEL = 0.05


def add_paper_roles(table: pd.DataFrame, column: str = "name") -> pd.DataFrame:
    """Return `table` with `in_paper` and `paper_role` for the heads in `column`; unchanged if it lacks that column."""
    if column not in table:
        return table
    role = table[column].map(get_paper_roles(next(iter(table["model"]), "")))
    return table.assign(in_paper=role.notna(), paper_role=role)


def rank_senders(paths: pd.DataFrame) -> pd.DataFrame:
    """Return the strong senders among `paths` with their rank. The circuit keeps only the `induction` heads."""
    strong = discovery.select_strong_senders(paths)
    return add_paper_roles(strong.assign(rank=range(1, len(strong) + 1)))


def summarise_stability(
    draws: Sequence[Tables], deviations: Sequence[float], sender_fractions: Sequence[float]
) -> Tables:
    """Count how often each head is selected over `draws` of letters, each of which is one circuit analysis's tables.

    Heads are selected at the default thresholds, and at every pair of `deviations` (movers) and `sender_fractions`.
    Returns `main` (a row for each head), `circuits` (for each draw and pair of thresholds) and `senders`.
    """
    default_thresholds = (discovery.SENDER_FRACTION, discovery.MOVER_DEVIATIONS)
    thresholds = dict.fromkeys([default_thresholds, *product(sender_fractions, deviations)])
    metadata = {name: draws[0]["suppressors"][name].iloc[0] for name in ("model", "prompts")}
    members = pd.concat(
        discovery.select_circuit_heads(tables["suppressors"], tables["paths"], tables["movers"], *pair)
        .drop_duplicates("name")
        .assign(draw=draw, sender_share=pair[0], mover_deviations=pair[1], usual=pair == default_thresholds)
        for (draw, tables), pair in product(enumerate(draws), thresholds)
    )
    members, paper_roles = add_paper_roles(members), get_paper_roles(metadata["model"])
    strong = pd.concat(rank_senders(tables["paths"]).assign(draw=draw) for draw, tables in enumerate(draws))
    dropped = strong[~strong["induction"]]
    names = pd.Index([*members["name"], *dropped["name"], *paper_roles], name="name").unique()
    frequencies = {
        "share_of_draws": members[members["usual"]]["name"].value_counts() / len(draws),
        "share_of_all": members["name"].value_counts() / (len(draws) * len(thresholds)),
        "share_dropped": dropped["name"].value_counts() / len(draws),
    }
    heads = pd.DataFrame(frequencies).reindex(names).fillna(0)
    heads.insert(0, "part", members.groupby("name")["part"].agg(lambda parts: parts.mode()[0]))
    heads = heads.sort_values(list(frequencies), ascending=False, kind="stable").reset_index()
    keys = ["draw", "sender_share", "mover_deviations", "usual"]
    circuits = members.groupby(keys).agg(heads=("name", "size"), in_paper=("in_paper", "sum")).reset_index()
    circuits["others"] = circuits["heads"] - circuits["in_paper"]
    circuits["as_in_paper"] = (circuits["in_paper"] == len(paper_roles)) & (circuits["others"] == 0)
    return {
        "main": add_paper_roles(heads.assign(**metadata, draws=len(draws), thresholds=len(thresholds))),
        "circuits": circuits.assign(**metadata),
        "senders": strong,
    }


def _select_estimates(table: pd.DataFrame, **source_columns: str) -> pd.DataFrame:
    """Return the `source_columns` of `table` and their intervals, indexed by model and named by their keywords."""
    names = {
        old + suffix: new + suffix for new, old in source_columns.items() for suffix in _INTERVAL_SUFFIXES
    }
    return table.set_index("model")[list(names)].rename(columns=names)


def compare_models(behaviour: pd.DataFrame, suppressors: pd.DataFrame, controls: pd.DataFrame) -> Tables:
    """Return `main`, with a row for each model in `behaviour`, and the `suppressors` and `controls` unchanged.

    `mechanism_shown` is true if the model's gap is positive, its suppression head is significant against the null,
    and ablating that head with its induction heads removes part of the gap on held-out triples.
    """
    on_letters, best_suppressors = behaviour.query("set == 'symbolic'"), suppressors.drop_duplicates("model")
    found, suppression, copying = (
        controls[controls["circuit"] == name] for name in ("found", "found_suppression", "found_two_copy")
    )
    column_groups = [
        on_letters.set_index("model")[["parameters"]],
        _select_estimates(on_letters, accuracy="accuracy"),
        best_suppressors.set_index("model")[
            ["name", "score", "low", "high", "attention", "dip", "null_p", "null_fits"]
        ],
        found.set_index("model")[["size", "prompts"]],
        _select_estimates(found, gap="gap", restored="restored", removed="removed", alone_gap="alone_gap"),
        _select_estimates(found, valid="valid", alone_valid="alone_valid"),
        _select_estimates(suppression, suppression_removed="removed"),
        _select_estimates(copying, two_copy_alone="alone_valid", two_copy_restored="restored"),
    ]
    table = pd.concat(column_groups, axis="columns").reset_index()
    has_mechanism = (
        (table["null_p"] < _SIGNIFICANCE_LEVEL)
        & (table["gap_low"] > 0)
        & (table["suppression_removed_low"] > 0)
    )
    return {
        "main": table.assign(mechanism_shown=has_mechanism),
        "suppressors": suppressors,
        "controls": controls,
    }


def compare_movers(movers: pd.DataFrame) -> pd.DataFrame:
    """Return each head of `movers` that is a mover on letters or on words, with its effect on both."""
    on_letters, on_words = (rows.set_index("name") for _, rows in movers.groupby("set", sort=False))
    columns = ["mover", "effect"]
    both = on_letters[columns].add_suffix("_on_letters").join(on_words[columns].add_suffix("_on_words"))
    both = both[on_letters["mover"] | on_words["mover"]].reset_index()
    return add_paper_roles(both.assign(set=on_words["set"].iloc[0], model=on_words["model"].iloc[0]))
