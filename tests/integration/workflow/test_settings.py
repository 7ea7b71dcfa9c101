import json
import re
import subprocess
import sys

import pytest
import yaml
from in_process import get_globals, open_workflow
from snakemake.cli import parse_args, parse_config

from deduction_lab import InputError
from deduction_lab.cli.arguments import translate_arguments
from deduction_lab.config.settings import Settings, load_settings
from deduction_lab.config.snapshot import read_snapshot, write_snapshot
from deduction_lab.locations import ROOT


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"presets": "full"}, "`presets`: no such setting; did you mean `preset`"),
        ({"preset": "quik"}, "no preset `quik`; did you mean `quick`"),
        ({"syllogism": {"terms": {"consistant": "a.csv"}}}, "`syllogism.terms.consistant`.*`consistent`"),
        ({"ponens": {"grid": {"layer": [2]}}}, "`ponens.grid.layer`.*`layers`"),
        ({"tasks": {"mine": {"model": "a", "promts": "b"}}}, "`tasks.mine.promts`.*`prompts`"),
        ({"tasks": {"../up": {"model": "a", "prompts": "b"}}}, "`tasks.../up`"),
        ({"syllogism": {"schemes": ["AAA1"]}}, "did you mean `AAA-1`"),
        ({"syllogism": {"sweep_prompts": "many"}}, "`syllogism.sweep_prompts`.*integer"),
        ({"syllogism": {"circuits": {"gpt2": {"mine": [11.10]}}}}, "quote each head"),
        ({"ponens": {"problems": {"train": 10**12}}}, "`ponens.problems`.*past the limit"),
        ({"tasks": {"IOI": None}}, "`tasks.IOI`.*`ioi`"),
        ({"beyond": {"recipe": {"without": {"moun": None}}}}, "`beyond.recipe.without.moun`.*`muon`"),
        ({"ponens": {"level3": {"plian": {"seeds": 0}}}}, "`ponens.level3.plian`.*`plain`"),
        ({"ponens": {"level3": {"plian": {"layers": [5]}}}}, "`ponens.level3.plian`.*`plain`"),
        ({"tasks": {"mine": {"model": "gpt2"}}}, "`tasks.mine.prompts`: Field required"),
        ({"syllogism": {"revisions": {"gpt2-medium": "abc"}}}, "mean `openai-community/gpt2-medium`"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        load_settings(overrides)


def test_later_settings_win_and_strings_become_numbers():
    assert load_settings().syllogism.sweep_prompts == 30
    assert load_settings({"preset": "full"}).syllogism.sweep_prompts == 90
    study = load_settings({"syllogism": {"sweep_prompts": "12"}}).syllogism
    assert (study.sweep_prompts, study.method) == (12, "screened")
    assert load_settings({"tasks": {"ioi": "null"}}).tasks["ioi"] is None


def test_chat_options_from_the_command_line_keep_their_types():
    options = {"enable_thinking": "false", "thinking": "True", "thinking_budget": "0", "effort": "low"}
    actual = load_settings({"tasks": {"ioi": {"chat_options": options}}}).tasks["ioi"].chat_options
    assert json.dumps([*actual.values()]) == '[false, true, 0, "low"]'


def test_precision_reaches_training_and_sweeps(tmp_path):
    def list_entries(precision):
        with open_workflow(tmp_path, {"precision": precision}) as api:
            return get_globals(api).list_planned_entries()

    pairs = list(zip(list_entries("auto"), list_entries("float32"), strict=True))
    assert {a.stage for a, b in pairs if a.arguments.get("run") != b.arguments.get("run")} == {"ponens_train"}
    changed = {a.stage for a, b in pairs if a.arguments.get("loading") != b.arguments.get("loading")}
    assert changed == {"syllogism_circuit", "syllogism_outline", "syllogism_size", "task_sweeps"}


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_a_snapshot_restores_the_same_settings(preset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SNAPSHOT", "")
    settings = load_settings({"preset": preset})
    write_snapshot("SNAPSHOT", settings)
    assert read_snapshot("SNAPSHOT").model_dump_json() == settings.model_dump_json()


def test_a_bad_setting_stops_the_workflow_with_one_line(lab, tmp_path):
    output = lab(tmp_path, "--config", "syllogism={modle: gpt2}", fails=True)
    assert output == "error: setting `syllogism.modle`: no such setting; did you mean `model`?\n"


def test_ones_own_task_can_be_switched_off(planned, tmp_path):
    (tmp_path / "own.yaml").write_text("tasks: {ioi2: {model: gpt2, prompts: data/tasks/ioi.csv}}")
    plan = planned(tmp_path, "tasks", "--configfile", "own.yaml", "--config", "tasks.ioi2=null")
    assert "draw_ioi_sweeps" in plan and "draw_ioi2_sweeps" not in plan


def test_an_empty_settings_file_and_a_home_that_cannot_be_written(lab, tmp_path):
    (tmp_path / "empty.yaml").write_text("# Nothing yet.\n")
    # Root can write in any directory, but nobody can make one under a file.
    home = {"HOME": str(tmp_path / "empty.yaml" / "home"), "XDG_CACHE_HOME": "", "XDG_CONFIG_HOME": ""}
    lab(tmp_path, "ponens_fig1", "--configfile", "empty.yaml", env=home)
    assert (tmp_path / "results/quick/figures/ponens_fig1.png").exists()


def test_the_schema_is_current():
    """If not: python -m deduction_lab.config.settings > workflow/schemas/config.schema.json"""
    assert (
        json.loads((ROOT / "workflow/schemas/config.schema.json").read_text()) == Settings.model_json_schema()
    )


def test_the_conda_environment_has_our_pins():
    pins = (ROOT / "envs/requirements.txt").read_text().splitlines()
    assert set(yaml.safe_load((ROOT / "envs/environment.yaml").read_text())["dependencies"][-1]["pip"]) < set(
        pins
    )


def test_targets_may_come_last():
    words = translate_arguments(
        ["--cores", "8", "--resources", "gpu=1", "all", "--config", "preset=full", "tasks"]
    )
    assert words[:2] == ["all", "tasks"]
    assert words[-6:] == ["--cores", "8", "--resources", "gpu=1", "--config", "preset=full"]


def test_repeated_options_are_all_kept_and_settings_may_be_dotted():
    typed = (
        "--config preset=paper --configfile a.yaml results/a.png -n -C ponens.grid.seeds=2 --configfile b.yml"
    )
    parsed = parse_args(
        translate_arguments(
            [*typed.split(), "--config", "ponens.grid.layers=[3]", "tasks.ioi.prompts=a, b.csv"]
        )
    )[1]
    assert (parsed.targets, [file.name for file in parsed.configfile]) == (
        ["results/a.png"],
        ["a.yaml", "b.yml"],
    )
    settings = load_settings(parse_config(parsed.config))
    assert (settings.preset, settings.ponens.grid.seeds, settings.ponens.grid.layers) == ("paper", 2, [3])
    assert settings.tasks["ioi"].prompts == "a, b.csv"


def test_gpt2s_short_name_keeps_the_papers_circuit():
    study = load_settings({"syllogism": {"model": "gpt2-medium"}}).syllogism
    assert "paper" in study.circuits[study.model]


def test_each_target_says_what_it_shows(lab, tmp_path):
    output = lab(tmp_path, "--list-target-rules")
    figures = [f"{study}_fig{number}" for study in ("ponens", "syllogism") for number in range(1, 12)]
    assert [name for name in figures if not re.search(rf"^{name} \(.{{20,}}\)$", output, re.MULTILINE)] == []


def test_neither_the_job_graph_nor_figures_import_torch(lab, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    assert "total" in lab(
        tmp_path, "-n", "-q", "rules", "--config", "preset=paper", env={"PYTHONPATH": str(tmp_path)}
    )
    figures = (ROOT / "src").glob("deduction_lab/reporting/figures/*/[!_]*.py")
    modules = ", ".join(".".join(file.with_suffix("").parts[-5:]) for file in figures)
    subprocess.run([sys.executable, "-c", f"import {modules}"], cwd=tmp_path, check=True)
