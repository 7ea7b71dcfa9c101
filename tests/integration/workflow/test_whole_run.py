"""The whole workflow on a tiny configuration, in a directory with spaces."""

import html
import json
import os
import re
import shlex
import shutil
from functools import partial
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
import yaml
from in_process import TINY, get_globals, merge_settings, open_workflow, plan_targets, run_targets
from PIL import Image

from deduction_lab.locations import ROOT
from deduction_lab.storage import fingerprints
from deduction_lab.storage.cache import Entry
from deduction_lab.tables import read_table

pytestmark = pytest.mark.xdist_group("whole run")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("a study")


@pytest.fixture(scope="module")
def settings(directory, tiny_directory, tiny_model):
    from deduction_lab.patching.experiment import Experiment
    from deduction_lab.patching.rows import tokenize_all_rows

    model, other_model = str(tiny_directory("llama")), str(tiny_directory("gpt2"))
    # A task with a gap for a random model: whichever answer its own clean run favours more than its corrupt one.
    rows = [
        (f"={'$' * (1 + i % 2)}<b> {a} are", f"={'$' * (1 + i % 2)}<b> Z are", "NA", "None")
        for i, a in enumerate("ABCDEFGHIJKLMNOP")
    ]
    prompts = pd.DataFrame(rows, columns=["Clean", "Corrupt", "Answer", "Wrong answer"])
    loaded = tiny_model("llama")
    is_reversed = Experiment(loaded, tokenize_all_rows(loaded.tokenizer, prompts)).gaps < 0
    prompts.loc[is_reversed, ["Answer", "Wrong answer"]] = ["None", "NA"]
    prompts.loc[16] = ["All A are", "All are", "NA", "None"]  # Of unequal length.
    prompts.to_csv(directory / "my prompts.csv", sep=";", index=False)

    task = {"prompts": "my prompts.csv", "answer_space": True, "even_at_chance": True}
    own = {
        "syllogism": {
            "model": model,
            "sizes": [other_model],
            "circuits": {model: {"paper": ["2.1", "1.0"]}},
            "generics": {"file": str(TINY / "generics.tsv"), "judge": other_model},
        },
        "tasks": {
            "mine": {**task, "model": model, "circuits": {"own": ["1.1", "m0"]}},
            "both": {**task, "model": [model, other_model], "metric": "kl"},
        },
    }
    merged = merge_settings(*TINY.glob("*.yaml"), own)
    (directory / "own.yaml").write_text(yaml.safe_dump(merged, sort_keys=False))
    return merged


@pytest.fixture(scope="module")
def results(directory, settings):
    run_targets(directory, settings, "all", "syllogism_generics")
    return directory / "results" / "quick"


@pytest.fixture
def plan(directory, settings, results):
    return lambda *targets, **changes: plan_targets(directory, merge_settings(settings, changes), *targets)


def test_every_target_is_made(results):
    targets = re.findall(r"`((?:ponens|syllogism|beyond)_\w+)`", (ROOT / "docs/figures.md").read_text())
    assert len(targets) > 25
    for target in set(targets) - {"syllogism_generics"}:
        assert len(read_table(results / "tables" / f"{target}.csv").columns) > 1
        if not target.startswith("syllogism_table"):
            assert (results / "figures" / f"{target}.png").read_bytes().startswith(b"\x89PNG")
            assert (results / "figures" / f"{target}.pdf").read_bytes().startswith(b"%PDF")


def test_tables_agree_with_each_other(results):
    table2, fig3, fig5 = (
        read_table(results / f"tables/syllogism_{name}.csv") for name in ("table2", "fig3", "fig5")
    )
    assert {"scheme", "accuracy", "logit_diff", "c1", "c2", "c3"} <= set(table2)
    barbara = table2.set_index("scheme").loc["AAA-1"]
    letters = fig3[(fig3["set"] == "symbolic") & (fig3["model"] == barbara["model"])].iloc[0]
    assert barbara["accuracy"] == letters["accuracy"]
    steps = fig5.query("condition == 'symbolic' and circuit == 'paper' and step == 0").set_index("test")
    held_out = read_table(results / "tables/syllogism_controls.csv")["valid"][0]
    assert [steps.loc["necessity", "logit_diff"], barbara["ablation_baseline"]] == pytest.approx(
        [held_out] * 2, abs=1e-4
    )
    assert held_out != pytest.approx(letters["logit_diff"], abs=1e-3)
    # With every head ablated the model sees no terms, and the six orders cancel.
    assert steps.loc["sufficiency", "logit_diff"] == pytest.approx(0, abs=1e-4)


def test_a_users_text_stays_text(results):
    task = results / "tasks" / "mine"
    assert (task / "prompts.csv").read_text().splitlines()[1].startswith("'=$<b> A are,'=$<b> Z are,N")
    assert "$" in "".join(read_table(task / "residual.csv")["token"])
    assert list(read_table(task / "accuracy.csv")["prompts"]) == [16, 8, 8]
    assert (task / "sweeps.png").exists() and (task / "circuit.pdf").exists()


def test_a_task_names_what_it_left_out_and_its_nodes_survive_pandas(results):
    task = results / "tasks" / "mine"
    assert read_table(task / "prompts.csv")["part"].iloc[16] == "left out"
    assert "Left out 1 of 17 pairs, whose prompts differ in length: rows 17." in set(
        read_table(task / "notes.csv")["note"]
    )
    assert pd.read_csv(task / "heads.csv")["name"][6] == "a1.h2"
    judged = read_table(task / "faithfulness.csv")
    assert {"found", "own"} <= set(judged["circuit"]) and set(judged["ablation"]) == {"corrupt"}
    assert (judged["control_of"] == "own").sum() == 2
    assert json.loads((task / "provenance.json").read_text())["mixed_precision"] is False


def test_a_tasks_edges_are_written_for_other_tools_too(results):
    task = results / "tasks" / "mine"
    graph, edges = json.loads((task / "edges.json").read_text()), read_table(task / "edges.csv")
    assert graph["cfg"] == {"n_layers": 3, "n_heads": 4, "parallel_attn_mlp": False, "d_model": 32}
    inside = {tuple(name.split("->")) for name, edge in graph["edges"].items() if edge["in_graph"]}
    assert inside == set(edges[edges["in_circuit"]][["sender", "receiver"]].itertuples(index=False))
    assert len(inside) == read_table(task / "edge_circuit.csv")["kept"][0] > 0
    assert list(read_table(task / "edge_curve.csv").query("share == 1")["faithfulness"]) == [1, 1]


def test_a_list_of_models_is_compared(results):
    table = read_table(results / "tasks/both/models.csv")
    own = {t["model"][0]: t for t in map(read_table, (results / "tasks/both").glob("*/faithfulness.csv"))}
    assert len(own) == 2 and list(table["faithfulness"]) == [
        own[name]["faithfulness"][0] for name in table["model"]
    ]
    assert (table["kl"].abs() < 1e-5).all() and (table["corrupt_kl"] < 0).all()


def test_generics_are_sorted_into_two_sets(results):
    sets = [read_table(results / f"generics/belief_{name}.csv") for name in ("consistent", "inconsistent")]
    assert sorted(pd.concat(sets)["subject"]) == ["cats", "dogs", "roses"]
    assert list(read_table(results / "generics/audit.csv")["rows"]) == [90, 90]


def test_runs_record_what_made_them(directory, results):
    record = json.loads((results / "tasks/mine/provenance.json").read_text())
    assert (record["format_version"], record["stage"], record["arguments"]["seed"]) == (2, "task_sweeps", 0)
    assert record["arguments"]["prompts"] == sha256((directory / "my prompts.csv").read_bytes()).hexdigest()
    assert record["revision"] and record["libraries"]["torch"] and record["device"]


def test_the_scorecard_judges_only_what_the_run_bears_on(results):
    card = read_table(results / "scorecard.csv")
    verdicts = card.set_index("claim")["verdict"]
    # Counting holds in any run. The second paper is about GPT-2, on which a tiny Llama has no bearing.
    assert len(card) >= 40 and verdicts.filter(like="needs 702 heads").item() == "agrees"
    assert set(card.query("study == 'syllogism'")["verdict"]) == {"not tested"}
    has_reason = card["reason"].notna()
    assert has_reason[card["verdict"].isin(["inconclusive", "not tested"])].all()
    assert not has_reason[card["verdict"] == "agrees"].any()


def test_a_second_run_does_nothing(plan):
    assert plan("all") == {}


def test_every_job_has_a_benchmark_and_a_log(results):
    logs, benchmarks = (
        {path.relative_to(results / kind).with_suffix("") for path in (results / kind).rglob(pattern)}
        for kind, pattern in (("logs", "*.log"), ("benchmarks", "*.tsv"))
    )
    assert len(logs) > 150 and logs <= benchmarks


def test_the_rule_graph_of_a_finished_run_shows_each_results_origin(directory, settings, results):
    with open_workflow(directory, settings) as api:
        api.dag().execute_workflow("dryrun")
        dag = api._workflow.dag
        cached_jobs = [job for job in dag.jobs if "entry" in job.params.keys()]  # noqa: SIM118
        for job in cached_jobs:
            upstream = {each.params.get("entry") for each in dag.job_dependencies(job)}
            assert set(job.params.entry.list_inputs(Entry)) <= upstream, job
        assert {job.params.entry for job in cached_jobs} <= set(get_globals(api).list_planned_entries())
    assert len(cached_jobs) > 50


def test_a_users_files_count_by_content_and_not_by_date(directory, plan, tiny_directory):
    for file in (*tiny_directory("llama").iterdir(), prompts := directory / "my prompts.csv"):
        file.touch()
    assert plan("all") == {}
    text = prompts.read_text()
    try:
        prompts.write_text(text.replace("Z are", "Y are"))
        os.utime(prompts, (0, 0))
        assert {"sweep_task", "evaluate_task_circuit", "draw_mine_sweeps", "report"} <= set(plan("all"))
    finally:
        prompts.write_text(text)


@pytest.fixture
def copy(directory, results, tmp_path):
    shutil.copytree(results.parent, tmp_path / "results", copy_function=shutil.copyfile)
    for name in ("own.yaml", "my prompts.csv"):
        shutil.copyfile(directory / name, tmp_path / name)
    return tmp_path


def test_a_copy_of_the_results_needs_no_model_job(copy, settings):
    jobs = plan_targets(copy, settings, "all")
    assert {name for name in jobs if "generate" in name} == {
        "generate_problems (hit)",
        "generate_terms (hit)",
    }
    expected = (
        r"generate_\w+ \(hit\)|ponens_(fig[456]|construction)\w*|syllogism_table[14]_tables|scorecard|report"
    )
    assert [name for name in jobs if not re.fullmatch(expected, name)] == []


def test_an_edited_table_is_restored_before_a_page_reads_it(copy, settings, results):
    page, table = (copy / "results/quick/tasks/mine" / name for name in ("report.html", "accuracy.csv"))
    table.write_text(table.read_text().replace(",16,", ",99,"))
    page.unlink()
    jobs = run_targets(copy, settings, "page_task_mine")
    assert jobs["sweep_task (hit)"] == 1 and "sweep_task" not in jobs
    assert table.read_bytes() == (results / "tasks/mine/accuracy.csv").read_bytes()


def test_a_prompts_file_that_is_saved_during_its_job_is_not_stored(copy, settings, monkeypatch):
    from deduction_lab.patching import prompts

    path, read_prompts = copy / "my prompts.csv", prompts.read_prompts
    path.write_text(path.read_text().replace("All A are", "All B are"))

    def save_and_read(*arguments, **options):
        path.write_text(path.read_text().replace("Z are", "Y are"))
        return read_prompts(*arguments, **options)

    monkeypatch.setattr(prompts, "read_prompts", save_and_read)
    stored = set(copy.glob("results/store/task_sweeps/*"))
    with pytest.raises(Exception, match="did not complete"):
        run_targets(copy, settings, "results/quick/tasks/mine/heads.csv")
    assert "my prompts.csv has changed" in (copy / "results/quick/logs/sweep_task/mine.log").read_text()
    assert set(copy.glob("results/store/task_sweeps/*")) == stored


def test_a_pages_command_remakes_its_figure(copy, lab, results):
    assert (results / "report.html").exists() and (results / "syllogism.html").exists()
    text = html.unescape((results / "tasks/mine/report.html").read_text())
    _, *words = shlex.split(re.search(r"<code>([^<]* draw_mine_circuit[^<]*)</code>", text)[1])
    (figure := copy / "results/quick/tasks/mine/circuit.png").unlink()
    lab(copy, *words, "--configfile", "own.yaml")
    # The fixture drew in this process, where an earlier test may have created legend handles in another style.
    actual, expected = (np.asarray(Image.open(path)) for path in (figure, results / "tasks/mine/circuit.png"))
    assert actual.shape == expected.shape and (actual != expected).mean() < 0.001


def test_snakemakes_own_report(directory, results, lab):
    lab(directory, "--report", "own.html", "--configfile", "own.yaml")
    assert "drawn over token positions" in (directory / "own.html").read_text()


def test_a_tasks_page_needs_that_task_alone(tmp_path):
    jobs = plan_targets(tmp_path, {}, "page_task_ioi")
    assert jobs["sweep_task"] == 1 and not [
        name for name in jobs if re.search("ponens|syllogism|greater", name)
    ]


def test_editing_a_figure_redraws_only_that_figure(plan, monkeypatch):
    def compute_edited_checksum(compute_checksum, path):
        is_edited = str(path).endswith(("figures/ponens/fig3.py", "figures/syllogism/fig3.py"))
        return "edited" if is_edited else compute_checksum(path)

    monkeypatch.setattr(
        fingerprints, "compute_checksum", partial(compute_edited_checksum, fingerprints.compute_checksum)
    )
    assert plan("all") == {"ponens_fig3": 1, "syllogism_fig3": 1, "page_syllogism": 1, "report": 1}


def test_figure_settings_change_figures_and_nothing_that_they_are_made_from(plan, results):
    figures = {path.stem for path in results.glob("figures/*.png") if not path.stem.startswith("syllogism")}
    assert set(plan("ponens", "beyond", figures={"width": 3.25, "formats": "svg"})) == figures


def test_a_setting_reruns_what_depends_on_it(plan):
    expected = {
        f"syllogism_{name}{part}"
        for name in ("fig5", "controls", "edges", "models")
        for part in ("", "_tables")
    }
    expected |= {"ablate_robustness", "test_controls", "find_edges", "page_syllogism"}
    assert set(plan("syllogism", "tasks", syllogism={"random_circuits": 3})) == expected


def test_more_random_circuits_repeat_no_sweep(plan):
    changed = plan("tasks", circuit_search={"random_circuits": 3})
    steps = {name for name in changed if "task" in name and not name.startswith("page_")}
    assert steps == {"evaluate_task_circuit", "find_task_edges", "record_task_views"}
    assert "draw_mine_circuit" in changed and "draw_mine_sweeps" not in changed


def test_a_model_that_cannot_be_loaded_fails_its_own_jobs(copy, lab):
    options = "--configfile", "own.yaml", "--config", "syllogism={sizes: [./no/such/model]}"
    assert "error: cannot load model `./no/such/model`" in lab(copy, "syllogism_fig11", *options, fails=True)
