"""Small invented result tables, and functions that write pages from them without a model or a workflow run."""

import json

import numpy as np
import pandas as pd
from PIL import Image

from deduction_lab.reporting.claims.claim import load_claims
from deduction_lab.reporting.claims.scorecard import build_scorecard
from deduction_lab.reporting.pages import circuit, report
from deduction_lab.tables import write_table

MODEL = "openai-community/gpt2-medium"
LAYER_COUNT, HEAD_COUNT = 12, 12
TOKENS = ["When", " Leo", " met", " Leo", " and"]
SETTINGS = {"recipe": "scaled", "model": MODEL, "problems": "900000/50000/50000"}
# Sender, receiver, estimated score and exact score, best estimate first.
EDGES = [
    ("input", "m0", 0.8, 0.9),
    ("m0", "a9.h9<v>", 0.5, 0.4),
    ("a9.h9", "logits", 0.45, 0.45),
    ("m0", "a5.h5<k>", 0.3, np.nan),
    ("a5.h5", "a9.h9<q>", 0.141, 0.016),
    ("input", "a9.h9<k>", -0.1, np.nan),
    *((f"a10.h{head}", "logits", 0.05, np.nan) for head in range(HEAD_COUNT)),
    *(("m0", f"a10.h{head}<v>", 0.04, np.nan) for head in range(HEAD_COUNT)),
]


def make_interval(name, value, margin):
    return {name: value, f"{name}_low": value - margin, f"{name}_high": value + margin}


def make_sweep(cells, scores, gap=2.0):
    """`scores` are effects as fractions of the absolute `gap`."""
    effect = np.asarray(scores, dtype=float) * abs(gap)
    return cells.assign(
        score=effect / gap,
        low=effect / gap - 0.02,
        high=effect / gap + 0.02,
        exact=True,
        effect=effect,
        **make_interval("gap", gap, 0.5),
        prompts=30,
        model=MODEL,
    )


def make_head_sweep(scores, gap=2.0):
    """Heads that `scores` does not name score 0."""
    cells = pd.DataFrame(
        [(layer, head, f"a{layer}.h{head}") for layer in range(LAYER_COUNT) for head in range(HEAD_COUNT)],
        columns=["layer", "head", "name"],
    )
    return make_sweep(cells, cells["name"].map(scores).fillna(0), gap)


def make_position_sweep(tokens=TOKENS, gap=2.0):
    cells = pd.DataFrame(
        [(layer, position, token) for layer in range(LAYER_COUNT) for position, token in enumerate(tokens)],
        columns=["layer", "position", "token"],
    )
    return make_sweep(cells, cells["position"] / 10, gap)


def make_mean_attention(tokens=TOKENS):
    rows = [
        {
            "name": name,
            "query": -1,
            "position": position,
            "token": token,
            "attention": 0.2,
            "low": 0.1,
            "high": 0.3,
        }
        for name in ("a9.h9", "a9.h6")
        for position, token in enumerate(tokens)
    ]
    return pd.DataFrame(rows).assign(prompts=30)


def make_edge_tables(gap=2.0):
    """Return the edges, the found circuit's summary, and the curve."""
    edges = pd.DataFrame(EDGES, columns=["sender", "receiver", "score", "exact_score"])
    edges = edges.assign(effect=edges["score"] * abs(gap), in_circuit=edges.index < 6)
    edges[["score", "exact_score"]] *= np.sign(gap)
    summary = {"circuit": "found", "kept": 6, "faithfulness": 1.06, "low": 0.76, "high": 1.3, "prompts": 24}
    summary |= {
        "chosen_on": 30,
        "sizes_tried": 7,
        "tolerance": 0.1,
        "layers": LAYER_COUNT,
        "heads": HEAD_COUNT,
    }
    curve = pd.DataFrame(
        {"edges": [3, len(EDGES)], "faithfulness": [0.4, 0.97], "low": [0.3, 0.95], "high": [0.5, 1]}
    )
    return edges, pd.DataFrame([summary]), curve.assign(order="size")


def make_faithfulness(found=(0.97, 1.0), found_heads=(0.97, 1.0), random=(0.1, 0.2), random_heads=(0.0, 0.1)):
    """Each argument is (faithfulness, necessity). Each kind of random control appears twice."""
    circuits = [
        ("found", None, *found),
        ("found_heads", None, *found_heads),
        *((f"random_found_{index}", "found", *random) for index in range(2)),
        *((f"random_found_heads_{index}", "found_heads", *random_heads) for index in range(2)),
    ]
    table = pd.DataFrame(circuits, columns=["circuit", "control_of", "faithfulness", "necessity"])
    without = 3 - 4 * table.pop("necessity")
    bounds = {"low": table["faithfulness"] - 0.04, "high": table["faithfulness"] + 0.04}
    return table.assign(whole=3, empty=-1, without=without, prompts=24, **bounds)


def make_task_tables(tokens=TOKENS, gap=2.0):
    """Head 9.6 helps along its direct path, and harms in total. Head 9.9 gives the second " Leo" no attention."""
    mlps = pd.DataFrame({"layer": range(LAYER_COUNT), "name": [f"m{layer}" for layer in range(LAYER_COUNT)]})
    heads = make_head_sweep({"a9.h9": 0.5, "a9.h6": -0.06, "a11.h10": -0.2, "a3.h0": 0.1}, gap)
    accuracy = {"model": MODEL, "metric": "logit_diff", "prompts": 54, **make_interval("accuracy", 0.9, 0.08)}
    prompts = [{"row": 1, "run": run} for run in ("clean", "corrupt")]
    weights = [(query, 0, 1.0) for query in range(4)] + [(4, 0, 0.3), (4, 1, 0.661), (4, 2, 0.039)]
    edges, edge_circuit, edge_curve = make_edge_tables(gap)
    pair = {"clean": "".join(tokens), "corrupt": "".join(tokens[::-1]), "part": "choosing"}
    return {
        "heads": heads.assign(exact=heads["name"] != "a3.h0"),
        "whole_mlp": make_sweep(mlps, (mlps["layer"] == 0) * 0.8, gap),
        "mlp": make_position_sweep(tokens, gap),
        "residual": make_position_sweep(tokens, gap),
        "paths": make_head_sweep({"a9.h9": -0.68, "a9.h6": -0.28, "a11.h10": 0.3}, gap).assign(
            receiver="logits"
        ),
        "attention": make_mean_attention(tokens),
        "pattern_tokens": pd.DataFrame(
            [{**prompt, "token": token} for prompt in prompts for token in tokens]
        ),
        "patterns": pd.DataFrame(
            [
                {**prompt, "name": name, "query": query, "key": key, "attention": weight}
                for prompt in prompts
                for name in ("a9.h9", "a9.h6")
                for query, key, weight in weights
            ]
        ),
        "accuracy": pd.DataFrame([accuracy | {"corrupt_accuracy": 0.1, "answer_changed": 0.8, "able": True}]),
        "prompts": pd.DataFrame([pair | {"scored_answers": json.dumps([tokens[1]])}]),
        "notes": pd.DataFrame({"note": [f"A note on {tokens[0]}."]}),
        "circuit": pd.DataFrame({"name": ["m0", "a9.h9", "a9.h6", "a11.h10"]}),
        "circuit_notes": pd.DataFrame({"note": []}),
        "faithfulness": make_faithfulness(),
        "edges": edges,
        "edge_circuit": edge_circuit,
        "edge_curve": edge_curve,
        "edge_sizes": edge_curve[:1],
    }


def make_syllogism_tables():
    """The heads pass the paper's own tests, and restore little of the gap."""
    circuits = pd.DataFrame({"circuit": ["paper", "found"], "kind": "circuit", "size": [11, 2]})
    restored = pd.Series([0.18, 0.27])
    curves = pd.DataFrame({"test": ["necessity", "sufficiency"], "logit_diff": [-0.3, 1.45]}).assign(
        circuit="paper", step=11, size=11, condition="discovery", **make_interval("baseline", 0.54, 0.2)
    )
    edges, edge_circuit, edge_curve = make_edge_tables()
    heads = {"name": ["a9.h9", "a9.h6"], "role": ["suppression", "induction"], "in_paper": [True, False]}
    return {
        "syllogism_fig1": pd.DataFrame(heads).assign(attends_to="p", prompts=30),
        "syllogism_fig3": pd.DataFrame(
            [{"set": "symbolic", "model": MODEL, "prompts": 90, **make_interval("accuracy", 0.67, 0.1)}]
        ),
        "syllogism_fig4": make_head_sweep({"a11.h10": 0.43}),
        "syllogism_fig4_attention": make_mean_attention(["[s]", "[m1]", "[m2]"]).assign(role="suppression"),
        "syllogism_fig4_residual_middle": make_position_sweep(["[s]", "[m1]", "[m2]"]),
        "syllogism_fig4_residual_all": make_position_sweep(["[s]", "[m1]", "[m2]"]),
        "syllogism_fig5": curves.assign(
            **make_interval("change", -0.8, 0.1), **make_interval("faithfulness", 2.7, 1)
        ),
        "syllogism_controls": circuits.assign(
            **make_interval("restored", restored, 0.1),
            **make_interval("removed", 0.9, 0.1),
            **make_interval("gap", 0.7, 0.2),
            prompts=30,
            model=MODEL,
        ),
        "syllogism_edges": edge_circuit.assign(ranking="size"),
        "syllogism_edges_edges": edges,
        "syllogism_edges_curve": edge_curve,
        "syllogism_edges_nodes": pd.DataFrame(
            {"node": ["a9.h9"], "in_paper": True, "paper_role": "negative copy"}
        ),
    }


def make_runs(recipe, seed_count, layers=(2, 3, 4, 5, 6), heads=4):
    rows = [
        {"layers": depth, "seed": seed, "run": f"{recipe}/{depth}/{seed}"}
        for depth in layers
        for seed in range(seed_count)
    ]
    return pd.DataFrame(rows).assign(heads=heads, recipe=recipe, aids="none", solved=True, parameters=1000)


def make_study_tables():
    """The tables of a run that left out most targets."""
    correlations = pd.DataFrame(
        {"first": ["label", "a"] * 26, "second": "b", "correlation": 0.001, "problems": 100}
    )
    quantities = ["problems", "letters both antecedent and consequent", "steps an epoch"]
    scheme = {
        "scheme": "AAA-1",
        "circuit": "paper",
        "prompts": 90,
        "schemes": 1,
        **make_interval("top1", 0.67, 0.1),
    }
    return make_syllogism_tables() | {
        "ponens_fig1_arithmetic": pd.DataFrame({"quantity": quantities, "value": [1.6e15, 3, 440]}),
        "ponens_fig3": make_runs("scaled", 1),
        "ponens_fig6": correlations,
        "syllogism_table2": pd.DataFrame(
            [scheme | {"c1": True, "c2": True, "c1_mark": "yes", "c2_mark": "yes"}]
        ),
    }


def make_shipped_tables():
    runs = make_runs("bert", 2)
    stopped = runs[:1].assign(solved=False, finished=False)
    return {"ponens_fig3": runs, "ponens_model": pd.concat([runs.assign(finished=True), stopped])}


def write_tables_by_stem(directory, tables):
    directory.mkdir(parents=True, exist_ok=True)
    for stem, table in tables.items():
        write_table(table, directory / f"{stem}.csv")
    return [directory / f"{stem}.csv" for stem in tables]


def write_exhibit(directory, name, rule, tables, task=""):
    """Write `tables` and a blank figure into `directory`, and return the exhibit's files."""
    paths = write_tables_by_stem(directory, tables)
    figure = {extension: directory / f"{rule}.{extension}" for extension in ("png", "pdf")}
    for path in figure.values():
        Image.new("RGB", (1600, 600), (len(rule), 100, 200)).save(path)
    group = "tasks" if task else name.partition("_")[0]
    text = {"name": name, "rule": rule, "group": group, "task": task, "caption": f"The caption of {name}."}
    return text | {"command": f"deduction-lab {rule}", "figure": figure, "tables": paths}


def write_task_exhibits(root, task, tables):
    rule = f"draw_{task.replace('/', '_')}_sweeps"
    return [write_exhibit(root / "tasks" / task, f"{task}: sweeps", rule, tables, task)]


def write_study_exhibits(root, tables):
    targets = {}
    for stem, table in tables.items():
        targets.setdefault("_".join(stem.split("_")[:2]), {})[stem] = table
    return [write_exhibit(root / "tables", target, target, panels) for target, panels in targets.items()]


def build_task_page(root, tables, task="mine", command="deduction-lab page"):
    path = root / "tasks" / task / "report.html"
    circuit.write_task_page(path, "quick", command, write_task_exhibits(root, task, tables))
    return path


def build_syllogism_page(root, tables):
    path = root / "syllogism.html"
    circuit.write_syllogism_page(
        path, "quick", "deduction-lab page_syllogism", write_study_exhibits(root, tables)
    )
    return path


def build_report_page(root, tables, tasks, shipped_tables):
    """`tasks` has each task's tables, by directory."""
    path = root / "report.html"
    exhibits = write_study_exhibits(root, tables)
    exhibits += [
        files for task, task_tables in tasks.items() for files in write_task_exhibits(root, task, task_tables)
    ]
    write_table(build_scorecard(load_claims(), tables, SETTINGS, shipped_tables), root / "scorecard.csv")
    pages = {
        "tasks": {task: root / "tasks" / task / "report.html" for task in tasks},
        "syllogism": {"circuit": root / "syllogism.html"},
    }
    report.write_report(
        path,
        root / "scorecard.csv",
        "quick",
        "deduction-lab report",
        exhibits,
        pages,
        omitted={"syllogism_stability": "deduction-lab syllogism_stability"},
        shipped=write_tables_by_stem(root / "shipped", shipped_tables),
    )
    return path
