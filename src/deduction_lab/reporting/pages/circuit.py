"""Writes the page of one circuit, a task's or the syllogism study's: answers in words, then interactive charts."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.pages import charts
from deduction_lab.reporting.pages.answers import (
    build_syllogism_answers,
    build_task_answers,
    describe_edge_search,
)
from deduction_lab.reporting.pages.exhibits import (
    Exhibit,
    ExhibitFiles,
    Table,
    get_frames,
    get_tables,
    load_exhibit,
)
from deduction_lab.reporting.pages.formatting import format_node
from deduction_lab.reporting.pages.rendering import write_page
from deduction_lab.reporting.pages.scores import normalize_score_sign

_SCRIPTS = ["charts", "maps", "attention", "graph", "edges", "circuit"]
_LISTED_ANSWER_COUNT = 6
_TOTAL_EFFECT = "Total effect: each cell copies {} from the clean run into the corrupt one."
_RESIDUAL_EFFECT = _TOTAL_EFFECT.format("the residual stream at one layer and position")
_PATH_EFFECT = (
    "Direct effect: each cell corrupts one head’s output only where it reaches {}, and shows what is lost. "
    "The sign can differ from the total effect’s, which includes the reactions of later heads. "
    "The saved table has the change itself, so its scores have the opposite sign."
)


class ScoreMap(NamedTuple):
    """One option of a page's heat map, with the `tables` that its buttons save."""

    title: str
    description: str
    chart: charts.Chart
    tables: list[Table]


def _build_position_map(title: str, description: str, table: Table) -> ScoreMap:
    return ScoreMap(title, description, charts.build_position_map(normalize_score_sign(table.frame)), [table])


def _build_task_maps(tables: Mapping[str, Table]) -> list[ScoreMap]:
    node_tables = [tables["heads"], tables["whole_mlp"]]
    maps = [
        ScoreMap(
            "Heads and MLPs",
            _TOTAL_EFFECT.format("the output of one head or MLP"),
            charts.build_head_map(*(normalize_score_sign(table.frame) for table in node_tables)),
            node_tables,
        ),
        _build_position_map("Residual stream", _RESIDUAL_EFFECT, tables["residual"]),
        _build_position_map(
            "MLPs by position", _TOTAL_EFFECT.format("one MLP’s output at one position"), tables["mlp"]
        ),
    ]
    for receiver, paths in tables["paths"].frame.groupby("receiver", sort=False):
        name = "the logits" if receiver == "logits" else format_node(str(receiver))
        chart = charts.build_head_map(normalize_score_sign(paths, is_noising=True))
        maps.append(ScoreMap(f"Paths into {name}", _PATH_EFFECT.format(name), chart, [tables["paths"]]))
    return [score_map for score_map in maps if score_map.chart["cells"]]


def _build_example(prompts: pd.DataFrame) -> dict[str, str]:
    """Return the first pair of `prompts` that was used, with its answers as they were scored."""
    row = prompts[prompts["part"] != "left out"].iloc[0]
    example = {"clean": row["clean"], "corrupt": row["corrupt"]}
    for name, column in (("answer", "scored_answers"), ("wrong answer", "scored_wrong_answers")):
        if tokens := [f"“{token}”" for token in json.loads(row.get(column, "[]"))]:
            omitted_count = len(tokens) - _LISTED_ANSWER_COUNT
            suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
            example[name] = ", ".join(tokens[:_LISTED_ANSWER_COUNT]) + suffix
    return example


def _has_edge_circuit(summary: pd.DataFrame | None) -> bool:
    return summary is not None and "refusal" not in summary


def _get_report_url(task_directory: str) -> str:
    """Return the report's URL relative to a page in tasks/`task_directory`."""
    return "../" * (1 + len(Path(task_directory).parts)) + "report.html#tasks"


def _write_circuit_page(
    path: str,
    exhibits: Sequence[Exhibit],
    maps: Sequence[ScoreMap],
    head_names: Sequence[str],
    chart_data: Mapping[str, object],
    **fields: object,
) -> None:
    heads = [{"name": name, "label": format_node_label(name)} for name in head_names]
    data = {"maps": [score_map.chart for score_map in maps], "heads": heads, **chart_data}
    write_page(path, "circuit.html", _SCRIPTS, data, exhibits=exhibits, maps=maps, **fields)


def write_task_page(path: str, preset: str, command: str, exhibit_files: Sequence[ExhibitFiles]) -> None:
    """Write to `path` the page of one task on one model.

    `exhibit_files` are the task's figures and tables, and `command` regenerates the page under `preset`.
    """
    exhibits = [load_exhibit(files) for files in exhibit_files]
    frames, task_directory = get_frames(exhibits), exhibit_files[0]["task"]
    graph, edge_search = None, ""
    if _has_edge_circuit(frames.get("edge_circuit")):
        curve = pd.concat([frames["edge_sizes"], frames["edge_curve"].query("order == 'size'")])
        graph = charts.build_edge_graph(frames["edges"], frames["edge_circuit"], curve)
        edge_search = describe_edge_search(frames["edge_circuit"].iloc[0])
    accuracy = frames["accuracy"].iloc[0]
    _write_circuit_page(
        path,
        exhibits,
        _build_task_maps(get_tables(exhibits)),
        frames["patterns"]["name"].unique().tolist() if len(frames["patterns"]) else [],
        {
            "meanAttention": charts.build_mean_attention(frames["attention"]),
            "prompts": charts.build_attention_patterns(frames["pattern_tokens"], frames["patterns"]),
            "graph": graph,
            "roles": {},
        },
        title=f"Task: {Path(task_directory).parts[0]}",
        subtitle=f"{accuracy['model']} · metric {accuracy['metric']} · preset {preset}",
        command=command,
        report_url=_get_report_url(task_directory),
        answers=build_task_answers(frames),
        example=_build_example(frames["prompts"]),
        notes=[*frames["notes"]["note"], *frames["circuit_notes"]["note"]],
        edge_search=edge_search,
    )


def write_models_page(
    path: str, preset: str, command: str, exhibit_files: Sequence[ExhibitFiles], pages: Mapping[str, object]
) -> None:
    """Write to `path` the page that compares one task's answers on several models.

    The keys of `pages` are the models' directories under tasks/. The other parameters are as in `write_task_page`.
    """
    exhibits = [load_exhibit(files) for files in exhibit_files]
    comparisons = [exhibit for exhibit in exhibits if exhibit.files["task"] not in pages]
    models = {}
    for directory in pages:
        frames = get_frames(exhibit for exhibit in exhibits if exhibit.files["task"] == directory)
        models[Path(directory).name] = (frames["accuracy"]["model"].iloc[0], build_task_answers(frames))
    task_directory = comparisons[0].files["task"]
    write_page(
        path,
        "models.html",
        [],
        exhibits=comparisons,
        title=f"Task: {task_directory}",
        preset=preset,
        command=command,
        report_url=_get_report_url(task_directory),
        models=models,
    )


def _build_syllogism_maps(tables: Mapping[str, Table]) -> list[ScoreMap]:
    middle_term, all_terms = (
        "The corrupt prompts break the middle term.",
        "The corrupt prompts replace every term.",
    )
    heads = tables["syllogism_fig4"]
    return [
        ScoreMap(
            "Heads",
            f"{_TOTAL_EFFECT.format('one head’s output')} {middle_term}",
            charts.build_head_map(normalize_score_sign(heads.frame)),
            [heads],
        ),
        _build_position_map(
            "Residual stream, middle term",
            f"{_RESIDUAL_EFFECT} {middle_term}",
            tables["syllogism_fig4_residual_middle"],
        ),
        _build_position_map(
            "Residual stream, all terms",
            f"{_RESIDUAL_EFFECT} {all_terms}",
            tables["syllogism_fig4_residual_all"],
        ),
    ]


def write_syllogism_page(path: str, preset: str, command: str, exhibit_files: Sequence[ExhibitFiles]) -> None:
    """Write to `path` the page of the circuit for the form AAA-1 on letters.

    `exhibit_files` are those of Figures 1, 3, 4 and 5, the controls and, optionally, the edges.
    The other parameters are as in `write_task_page`.
    """
    exhibits = [load_exhibit(files) for files in exhibit_files]
    frames = get_frames(exhibits)
    mean_attention = charts.build_mean_attention(frames["syllogism_fig4_attention"])
    graph, roles, edge_search = None, {}, ""
    if _has_edge_circuit(frames.get("syllogism_edges")):
        summary, curve = frames["syllogism_edges"], frames["syllogism_edges_curve"]
        curve = curve[curve["order"] == summary["ranking"].iloc[0]]
        graph = charts.build_edge_graph(frames["syllogism_edges_edges"], summary, curve)
        paper_nodes = frames["syllogism_edges_nodes"].query("in_paper")
        roles = dict(zip(paper_nodes["node"], paper_nodes["paper_role"], strict=True))
        edge_search = describe_edge_search(summary.iloc[0])
    _write_circuit_page(
        path,
        exhibits,
        _build_syllogism_maps(get_tables(exhibits)),
        list(mean_attention),
        {"meanAttention": mean_attention, "prompts": [], "graph": graph, "roles": roles},
        title="The syllogism circuit",
        subtitle=f"{frames['syllogism_fig4']['model'].iloc[0]} · metric logit_diff · preset {preset}",
        command=command,
        report_url="report.html#claims-syllogism",
        answers=build_syllogism_answers(frames),
        example={
            "positions": "All [s] are [m1]. All [m2] are [p]. Therefore, all [s] are",
            "clean (valid)": "All A are B. All B are C. Therefore, all A are",
            "corrupt (broken)": "All A are B. All D are C. Therefore, all A are",
            "answer": "C",
            "wrong answer": "B",
        },
        notes=[],
        edge_search=edge_search,
    )
