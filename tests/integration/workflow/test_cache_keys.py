"""cache_keys.csv holds the key of every result of each preset, as b1d581c computed it. Never regenerate it."""

import csv
import shutil
from pathlib import Path

import pytest
from in_process import get_globals, open_workflow

from deduction_lab.errors import InputError
from deduction_lab.storage.cache import STAGE_VERSIONS, UnknownKeyError
from deduction_lab.storage.provenance import PROVENANCE, write_json
from deduction_lab.studies.language_models import LanguageModel

# The stages whose version has been raised since, with their version then.
PINNED_VERSIONS = {
    "syllogism_behaviour": 2,
    "syllogism_ablate_robustness": 2,
    "syllogism_ablate_words": 2,
    "syllogism_ablate_schemes": 2,
    "syllogism_find_edges": 1,
    "syllogism_judge_generics": 1,
    "task_sweeps": 4,
    "task_circuit": 2,
    "task_edges": 1,
    "task_views": 1,
}


def write_model_record(model, model_type):
    directory = Path("hub", model.slug)
    write_json(directory / "config.json", {"model_type": model_type})
    write_json(model.record_path, {"revision": f"revision of {model.name}", "folder": str(directory)})


@pytest.mark.parametrize("preset", ["quick", "full", "paper"])
def test_the_same_method_and_settings_have_the_same_key(preset, tmp_path, monkeypatch):
    for stage, version in PINNED_VERSIONS.items():
        monkeypatch.setitem(STAGE_VERSIONS, stage, version)
    with Path(__file__).with_name("cache_keys.csv").open() as file:
        expected = {path: key for path, key in csv.reader(file) if f"/{preset}/" in path}
    settings = {"preset": preset, "syllogism": {"generics": {"file": "data/tasks/ioi.csv"}}}
    with open_workflow(tmp_path, settings) as api:
        workflow = get_globals(api)
        for model in workflow.MODELS.values():
            write_model_record(model, "gpt_neox" if "pythia" in model.name else "llama")
        actual = {str(entry.outputs[PROVENANCE]): entry.key for entry in workflow.list_planned_entries()}
    assert actual == expected


@pytest.mark.parametrize("model_type", ["llama", "afmoe", "gemma4", "granitemoeshared"])
def test_only_a_model_whose_patching_changed_has_a_new_key(model_type, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = LanguageModel("quick", "owner/model")
    write_model_record(model, model_type)
    assert (model.describe() == "revision of owner/model") == (model_type == "llama")

    # On a machine without the model, the pin gives the same key. One without a model type gives none.
    model.pin_revision()
    shutil.rmtree("hub")
    assert LanguageModel("quick", "owner/model").describe() == model.describe()
    write_json(Path("results/quick/models", f"{model.slug}.json"), {"revision": model.revision})
    with pytest.raises(UnknownKeyError):
        LanguageModel("quick", "owner/model").describe()


@pytest.mark.parametrize(
    ("syllogism", "first_key"),
    [
        ({"dtype": "bfloat16"}, "bd6aa71d89d18c38ce76"),
        ({"terms": {"symbolic": "letters.csv"}}, "873cad0ffb3780e6576c"),
    ],
)
def test_sweeps_whose_method_changed_for_these_settings_have_a_new_key(syllogism, first_key, tmp_path):
    (tmp_path / "letters.csv").write_text("D,E,F\nA,B,C\nG,H,I\n")
    with open_workflow(tmp_path, {"syllogism": syllogism}) as api:
        workflow = get_globals(api)
        write_model_record(workflow.MODELS[workflow.STUDIED], "gpt2")
        assert workflow.get_circuit_entry(model=workflow.STUDIED, term_set="symbolic").key != first_key


def test_a_local_model_with_an_adapter_is_refused_despite_an_earlier_record(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("config.json", "adapter_config.json", "model.safetensors"):
        write_json(Path("model", name), {})
    model = LanguageModel("quick", "model")
    write_json(model.record_path, {"name": "model", "folder": "model", "revision": model.revision})
    with pytest.raises(InputError, match="PEFT adapter"):
        model.verify()
