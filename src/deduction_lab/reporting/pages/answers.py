"""The questions and answers with which a circuit's page opens."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.pages.formatting import (
    format_count,
    format_node,
    format_node_counts,
    format_percent,
    format_percent_interval,
    format_score,
    join_with_and,
)
from deduction_lab.reporting.pages.scores import normalize_score_sign

Tables = Mapping[str, pd.DataFrame]
# The threshold of the scorecard's claims of sufficiency.
SUFFICIENCY_THRESHOLD = 0.9
_OVERSHOOT_THRESHOLD = 1.1
# A random circuit is as necessary as the found one if its removal costs at least this fraction as much.
_SAME_NECESSITY_FRACTION = 0.9
_LISTED_NODE_COUNT = 3
_ABILITY_QUESTION, _NODES_QUESTION = "Can the model do it?", "Which nodes matter?"
_SUFFICIENCY_QUESTION, _EDGES_QUESTION = "Do these nodes suffice?", "Does a circuit of edges suffice?"
_CONTROLS_QUESTION = "Do they beat random nodes?"
_SYLLOGISM_GAP = "the gap between valid and broken syllogisms"


class Answer(NamedTuple):
    """`summary` answers `question` in a few words, and `detail` gives the numbers."""

    question: str
    summary: str
    detail: str


def _describe_accuracy(row: pd.Series) -> str:
    accuracy = format_percent_interval(row["accuracy"], row["accuracy_low"], row["accuracy_high"])
    return f"It prefers the right answer to the wrong one on {accuracy} of {format_count(row['prompts'], 'prompt')}"


def _build_task_ability_answer(row: pd.Series) -> Answer:
    metric = row["metric"]
    if "accuracy" in row:
        detail = f"{_describe_accuracy(row)}, and on {format_percent(row['corrupt_accuracy'])} once they are corrupted."
    else:
        detail = (
            f"With no wrong answers there is no accuracy. Its mean {metric} is {row[metric]:z.3g} on "
            f"{format_count(row['prompts'], 'prompt')}, and {row[f'corrupt_{metric}']:z.3g} once they are corrupted."
        )
    if "top1" in row:
        detail += f" A right answer is its likeliest next token on {format_percent(row['top1'])}."
    if row.get("answer_changed") == 0:
        return Answer(
            _ABILITY_QUESTION,
            "It cannot be shown to: corruption never changes the answer.",
            f"{detail} A model that ignores the corrupted tokens would score the same. "
            "All that follows describes a change in its confidence, and not in its answer.",
        )
    if not row["able"]:
        if pd.notna(diagnosis := row.get("diagnosis")) and diagnosis:
            detail = diagnosis[0].upper() + diagnosis[1:]
        return Answer(
            _ABILITY_QUESTION, "It cannot be shown to.", f"{detail} All that follows may describe noise."
        )
    return Answer(
        _ABILITY_QUESTION, "Yes." if "accuracy" in row else "Its accuracy was not measured.", detail
    )


def _describe_ranking(measure: str, scores: pd.DataFrame) -> str:
    """One sentence on the largest positive and negative `scores`, which are all of one `measure`."""
    ranked = scores.sort_values("score", key=abs, ascending=False)
    clauses = []
    for direction, nodes in {"help": ranked.query("score > 0"), "harm": ranked.query("score < 0")}.items():
        top = nodes[:_LISTED_NODE_COUNT].to_dict("records")
        names = [f"{format_node(node['name'])} ({format_score(node['score'])})" for node in top]
        if names:
            clauses.append(f"the most {direction} comes from {join_with_and(names)}")
    return f"{measure}, {'; '.join(clauses)}." if clauses else ""


def _build_task_nodes_answer(tables: Tables) -> Answer:
    names = tables["circuit"]["name"]
    whole_nodes = normalize_score_sign(pd.concat([tables["heads"], tables["whole_mlp"]]))
    direct_paths = normalize_score_sign(tables["paths"].query("receiver == 'logits'"), is_noising=True)
    measures = {"By total effect": whole_nodes, "By direct effect on the logits": direct_paths}
    sentences = [
        _describe_ranking(measure, scores[scores["exact"].astype(bool) & scores["name"].isin(names)])
        for measure, scores in measures.items()
    ]
    return Answer(_NODES_QUESTION, f"{format_node_counts(names)}.", " ".join(filter(None, sentences)))


def _format_faithfulness(circuit: pd.Series) -> str:
    return format_percent_interval(circuit["faithfulness"], circuit["low"], circuit["high"])


def _evaluate_sufficiency(circuit: pd.Series) -> tuple[str, str]:
    """Return the verdict on a row with `faithfulness`, `low` and `high`, and a sentence with its threshold."""
    threshold = f"the threshold of {format_percent(SUFFICIENCY_THRESHOLD)}"
    if circuit["low"] > _OVERSHOOT_THRESHOLD:
        return (
            "Yes, but it overshoots",
            f"That is above {threshold}, but it lacks parts that oppose the answer.",
        )
    if circuit["low"] > SUFFICIENCY_THRESHOLD:
        return "Yes", f"The whole interval is above {threshold}."
    if circuit["high"] < SUFFICIENCY_THRESHOLD:
        return "No", f"The whole interval is below {threshold}."
    return "Not settled", f"The interval does not exclude {threshold}."


def _build_sufficiency_answer(question: str, circuit: pd.Series, subject: str, denominator: str) -> Answer:
    """`subject` names the circuit, and `denominator` names the quantity of which faithfulness is a fraction."""
    prompts = format_count(circuit["prompts"], "held-out prompt")
    if pd.isna(circuit["faithfulness"]):
        return Answer(question, "There is no verdict.", f"On {prompts}, {denominator} could be zero.")
    verdict, threshold = _evaluate_sufficiency(circuit)
    return Answer(
        question,
        f"{verdict}: {format_percent(circuit['faithfulness'])} is restored.",
        f"With all else ablated, {subject} restores {_format_faithfulness(circuit)} of {denominator}, "
        f"on {prompts}. {threshold}",
    )


def describe_edge_search(circuit: pd.Series) -> str:
    """Return a sentence on how the size of `circuit`, the first row of an edge summary table, was chosen."""
    sizes = format_count(circuit["sizes_tried"], "size") if "sizes_tried" in circuit else "the sizes"
    criterion = f"came within {format_percent(circuit.get('tolerance', 0.1))} of the whole model"
    if circuit.get("stable", False):
        criterion += ", as every larger one did,"
    return (
        f"Of {sizes} tried along one ranking of the edges, it is the smallest that {criterion} on the "
        f"{format_count(circuit['chosen_on'], 'prompt')} that chose it. "
    ) + (
        "A smaller circuit may score as well on the held-out prompts, which never choose the size."
        if circuit.get("stable", True)
        else "A larger one did not, so the curve only crosses that range, and this circuit is not faithful."
    )


def _build_edges_answer(summary: pd.DataFrame, denominator: str) -> Answer:
    """The first row of `summary` is the found circuit, or has the `refusal` that says why there is none."""
    circuit = summary.iloc[0]
    if "refusal" in circuit:
        return Answer(
            _EDGES_QUESTION, "There is no circuit of edges.", f"The search was refused: {circuit['refusal']}"
        )
    subject = f"a different circuit, of {format_count(circuit['kept'], 'edge')} between heads and MLPs,"
    answer = _build_sufficiency_answer(_EDGES_QUESTION, circuit, subject, denominator)
    if not circuit.get("stable", True):
        answer = answer._replace(summary="None was found that stays faithful as edges are added.")
    return answer._replace(detail=f"{answer.detail} {describe_edge_search(circuit)}")


class _Comparison(NamedTuple):
    """`failure` is a few words if random circuits did as well as the found one, and otherwise empty."""

    failure: str
    sentence: str


def _compare_faithfulness(subject: str, found: float, controls: pd.Series, failure: str) -> _Comparison:
    better_count, best = int((controls >= found).sum()), format_percent(controls.max())
    start, total = f"{subject} {format_percent(found)}", format_count(len(controls), "random control")
    if better_count:
        return _Comparison(failure, f"{start}, no more than {better_count} of {total} (at best {best}).")
    return _Comparison("", f"{start}, against at most {best} for {total}.")


def _compare_necessity(subject: str, found: float, controls: pd.Series, failure: str) -> _Comparison:
    same_count = int((controls >= _SAME_NECESSITY_FRACTION * found).sum())
    start, most = f"Ablating {subject} costs {format_percent(found)}", format_percent(controls.max())
    if same_count:
        total = format_count(len(controls), "random control")
        return _Comparison(
            failure, f"{start}, but ablating {same_count} of {total} costs about as much or more."
        )
    return _Comparison("", f"{start}, against at most {most} for a control.")


def _build_controls_answers(comparisons: list[_Comparison], note: str = "") -> list[Answer]:
    """The result is empty if there are no `comparisons`."""
    failures = list(dict.fromkeys(comparison.failure for comparison in comparisons if comparison.failure))
    extent = "Only in part" if not all(comparison.failure for comparison in comparisons) else "No"
    summary = f"{extent}: {join_with_and(failures)}." if failures else "Yes."
    detail = " ".join([*(comparison.sentence for comparison in comparisons), note]).strip()
    return [Answer(_CONTROLS_QUESTION, summary, detail)] if comparisons else []


def _build_task_controls_answers(circuits: pd.DataFrame) -> list[Answer]:
    """`circuits` is a task's faithfulness table. `found_heads` is the found circuit with every MLP left intact."""
    necessity = (circuits["whole"] - circuits["without"]) / (circuits["whole"] - circuits["empty"])
    circuits = circuits.assign(necessity=necessity).dropna(subset="faithfulness").set_index("circuit")
    phrases = {
        "found": ("The circuit restores", "it", "circuits"),
        "found_heads": ("With every MLP intact, its heads restore", "only its heads", "heads"),
    }
    comparisons = []
    for name, (restores, ablated, noun) in phrases.items():
        controls = circuits[circuits["control_of"] == name]
        if name not in circuits.index or controls.empty:
            continue
        found = circuits.loc[[name]].iloc[0]
        is_worse = found["faithfulness"] < controls["faithfulness"].median()
        failure = f"random {noun} do {'better' if is_worse else 'as well'}"
        comparisons += [
            _compare_faithfulness(restores, found["faithfulness"], controls["faithfulness"], failure),
            _compare_necessity(
                ablated, found["necessity"], controls["necessity"], f"random {noun} are just as necessary"
            ),
        ]
    has_mlps = "found_heads" in circuits.index
    return _build_controls_answers(
        comparisons, "A random circuit keeps the found one’s MLPs." if has_mlps else ""
    )


def build_task_answers(tables: Tables) -> list[Answer]:
    """Return the answers for one task and model, from its `tables` by file stem. The edge tables may be missing."""
    circuits = tables["faithfulness"]
    subject = f"the circuit of {format_node_counts(tables['circuit']['name'])}"
    answers = [
        _build_task_ability_answer(tables["accuracy"].iloc[0]),
        _build_task_nodes_answer(tables),
        _build_sufficiency_answer(
            _SUFFICIENCY_QUESTION, circuits.iloc[0], subject, "the effect of ablating everything"
        ),
        *_build_task_controls_answers(circuits),
    ]
    if "edge_circuit" in tables:
        answers.append(
            _build_edges_answer(tables["edge_circuit"], "the gap between clean and corrupt prompts")
        )
    return answers


def _build_syllogism_nodes_answer(heads: pd.DataFrame) -> Answer:
    by_role = heads.groupby("role", sort=False)["name"]
    roles = "; ".join(f"{join_with_and([*names.map(format_node_label)])} ({role})" for role, names in by_role)
    detail = f"By role, this run found {roles}." if roles else ""
    distinct_heads = heads.drop_duplicates("name")
    if distinct_heads["in_paper"].any():
        detail += f" The paper names {distinct_heads['in_paper'].sum()} of them."
    return Answer(_NODES_QUESTION, f"{format_count(len(distinct_heads), 'head')}.", detail)


def _build_head_sufficiency_answer(question: str, controls: pd.DataFrame, name: str, owner: str) -> Answer:
    """The verdict on the circuit `name` of `controls`, beside any random circuits of its size."""
    circuit = controls[controls["circuit"] == name].iloc[0]
    subject = f"{owner} circuit of {format_count(circuit['size'], 'head')}"
    answer = _build_sufficiency_answer(question, circuit, subject, _SYLLOGISM_GAP)
    is_control = (controls["kind"] == "random") & (controls["size"] == circuit["size"])
    random = controls["faithfulness"][is_control].dropna()
    if random.empty:
        return answer
    comparison = _compare_faithfulness("It restores", circuit["faithfulness"], random, "")
    return answer._replace(detail=f"{answer.detail} {comparison.sentence}")


def _describe_paper_test(curves: pd.DataFrame) -> str:
    """Return the result of the paper's own test of sufficiency, from the ablation `curves` of Figure 5."""
    rows = curves.query(
        "circuit == 'paper' and step == size and test == 'sufficiency' and condition == 'discovery'"
    )
    if rows.empty:
        return ""
    alone, baseline = map(format_score, rows.iloc[0][["logit_diff", "baseline"]])
    return (
        " The paper’s own test never looks at a broken syllogism. By that test they give a logit difference of "
        f"{alone} alone, and the whole model gives {baseline}."
    )


def build_syllogism_answers(tables: Tables) -> list[Answer]:
    """Return the answers for the form AAA-1 on letters, from `tables` by file stem.

    The tables of Figure 5 and of the edges may be missing.
    """
    controls = tables["syllogism_controls"].rename(
        columns={"restored": "faithfulness", "restored_low": "low", "restored_high": "high"}
    )
    by_size = tables["syllogism_fig3"]
    accuracy = by_size[(by_size["set"] == "symbolic") & (by_size["model"] == controls["model"].iloc[0])].iloc[
        0
    ]
    ability = "Yes, above chance." if accuracy["accuracy_low"] > 0.5 else "It cannot be shown to."
    answers = [
        Answer(_ABILITY_QUESTION, ability, f"{_describe_accuracy(accuracy)}."),
        _build_syllogism_nodes_answer(tables["syllogism_fig1"]),
        _build_head_sufficiency_answer(_SUFFICIENCY_QUESTION, controls, "found", "this run’s"),
    ]
    if (controls["circuit"] == "paper").any():
        answer = _build_head_sufficiency_answer(
            "Do the paper’s heads suffice?", controls, "paper", "the paper’s"
        )
        paper_test = _describe_paper_test(tables["syllogism_fig5"]) if "syllogism_fig5" in tables else ""
        answers.append(
            answer._replace(detail=f"{answer.detail} This is the report’s stricter test.{paper_test}")
        )
    if "syllogism_edges" in tables:
        answers.append(_build_edges_answer(tables["syllogism_edges"], _SYLLOGISM_GAP))
    return answers
