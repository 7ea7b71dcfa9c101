"""No finished run is lost and no stale one is reused, on the real workflow with one tiny run."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from copy import deepcopy
from hashlib import sha256

import pytest
from filelock import FileLock
from in_process import TINY, get_globals, merge_settings, open_workflow, plan_targets, run_targets

from deduction_lab.locations import ROOT
from deduction_lab.storage import fingerprints
from deduction_lab.storage.cache import STAGE_VERSIONS, import_outputs
from deduction_lab.storage.provenance import write_json
from deduction_lab.tables import read_table

pytestmark = pytest.mark.xdist_group("store")
TABLE = "results/quick/tables/ponens_fig3.csv"
RUN = "results/quick/runs/ponens_level2/scaled_2x2/seed0"
WEIGHTS = f"{RUN}/weights.safetensors"
SETTINGS = merge_settings(TINY / "ponens.yaml")
FASTER = merge_settings(TINY / "ponens.yaml", {"ponens": {"recipes": {"scaled": {"learning_rate": 0.1}}}})
OPTIONS = "--configfile", TINY / "ponens.yaml"


def read_stored_weights(directory):
    return [file.read_bytes() for file in directory.glob("results/store/ponens_train/*/weights.safetensors")]


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    run_targets(directory, SETTINGS, TABLE)
    return directory


@pytest.fixture
def copy(original, tmp_path):
    """Only `results/`, at another path, with new timestamps and no `.snakemake/`."""
    shutil.copytree(original / "results", tmp_path / "a copy/results", copy_function=shutil.copyfile)
    return tmp_path / "a copy"


def test_comments_dates_and_paths_of_the_code_rerun_nothing(original, planned, tmp_path):
    for part in ("src", "workflow", "config", "profiles", "envs", "data/terms", "data/tasks"):
        shutil.copytree(ROOT / part, tmp_path / part, copy_function=shutil.copyfile)
    elsewhere = {"PYTHONPATH": str(tmp_path / "src")}
    assert planned(original, TABLE, *OPTIONS, env=elsewhere) == {}
    for file in tmp_path.rglob("*.py"):
        file.write_text(file.read_text() + "# A comment.\n")
    assert planned(original, TABLE, *OPTIONS, env=elsewhere) == {"ponens_fig3_tables": 1}


def test_a_copy_follows_its_settings_and_keeps_every_run(copy):
    first = (copy / TABLE).read_bytes(), (copy / WEIGHTS).read_bytes()
    assert plan_targets(copy, SETTINGS, TABLE) == {}

    expected = {"generate_problems (hit)": 1, "train_encoder": 1, "ponens_fig3_tables": 1}
    assert plan_targets(copy, FASTER, TABLE) == run_targets(copy, FASTER, TABLE) == expected
    assert list(read_table(copy / TABLE)["learning_rate"]) == [0.1]
    assert sorted(read_stored_weights(copy)) == sorted({first[1], (copy / WEIGHTS).read_bytes()})

    assert run_targets(copy, SETTINGS, TABLE) == {"train_encoder (hit)": 1, "ponens_fig3_tables": 1}
    assert ((copy / TABLE).read_bytes(), (copy / WEIGHTS).read_bytes()) == first

    run_targets(copy, SETTINGS, "unused")
    assert "in 1 results unused" in (copy / "results/quick/logs/unused.log").read_text()
    assert len(read_stored_weights(copy)) == 2
    run_targets(copy, SETTINGS, "remove_unused")
    assert read_stored_weights(copy) == [first[1]]


def test_published_unfinished_and_unlisted_results_are_not_removed(copy):
    run_targets(copy, FASTER, WEIGHTS)
    (
        checkpoint := copy / "results/store/ponens_train/0123456789abcdef0123.draft/checkpoint.bin"
    ).parent.mkdir()
    checkpoint.touch()
    # Without the settings that made them. The first call has no listing to act on.
    run_targets(copy, {}, "remove_unused")
    assert len(read_stored_weights(copy)) == 2
    run_targets(copy, {}, "remove_unused")
    assert read_stored_weights(copy) == [(copy / WEIGHTS).read_bytes()] and checkpoint.exists()
    assert plan_targets(copy, FASTER, WEIGHTS) == {}


def test_nothing_is_removed_beside_a_live_run(copy):
    run_targets(copy, FASTER, WEIGHTS, "unused")
    with FileLock(copy / ".snakemake/runs/another run"), pytest.raises(Exception, match="did not complete"):
        run_targets(copy, FASTER, "remove_unused")
    assert "another run is using" in (copy / "results/quick/logs/remove_unused.log").read_text()
    assert len(read_stored_weights(copy)) == 2


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("name", ["weights.safetensors", "curve.parquet", "provenance.json"])
def test_a_truncated_file_is_repaired_or_recomputed(copy, name, has_checksums):
    [stored] = copy.glob(f"results/store/ponens_train/*/{name}")
    published = copy / RUN / name
    for path in () if has_checksums else (each.with_name("provenance.json") for each in (stored, published)):
        provenance = json.loads(path.read_text())
        del provenance["checksums"]
        path.write_text(json.dumps(provenance, indent=2) + "\n")
    expected, weights = published.read_bytes(), (copy / WEIGHTS).read_bytes()
    assert plan_targets(copy, SETTINGS, WEIGHTS) == {}

    truncate_file(stored)
    assert run_targets(copy, SETTINGS, WEIGHTS) == {} and stored.read_bytes() == expected
    published.unlink()
    published.write_bytes(expected[:-9])
    assert run_targets(copy, SETTINGS, WEIGHTS) == {"train_encoder (hit)": 1}
    assert published.read_bytes() == expected
    for path in (stored, published):
        truncate_file(path)
    assert run_targets(copy, SETTINGS, WEIGHTS)["train_encoder"] == 1
    assert read_stored_weights(copy) == [weights] == [(copy / WEIGHTS).read_bytes()]


def test_a_preset_from_another_machine_keeps_its_own_weights(copy):
    weights, provenance_path = copy / WEIGHTS, copy / RUN / "provenance.json"
    expected = weights.read_bytes()[:-4] + b"\x01\x00\x00\x00"
    weights.write_bytes(expected)
    provenance = json.loads(provenance_path.read_text())
    provenance["checksums"][weights.name] = sha256(expected).hexdigest()
    provenance_path.write_text(json.dumps(provenance))
    assert run_targets(copy, SETTINGS, WEIGHTS) == {} and weights.read_bytes() == expected


@pytest.mark.parametrize("version", [1, STAGE_VERSIONS["task_edges"]])
def test_a_result_with_fewer_files_is_imported_only_from_an_earlier_version(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = {name: tmp_path / name for name in ("edges.csv", "edge_search.csv", "provenance.json")}
    outputs["edges.csv"].write_text("score\n1\n")
    write_json(outputs["provenance.json"], {"stage": "task_edges", "identity": "abc", "version": version})
    import_outputs(outputs)
    assert (tmp_path / "results/store/task_edges/abc/edges.csv").exists() == (version == 1)


def test_an_edited_provenance_is_restored(copy):
    path = copy / RUN / "provenance.json"
    expected = path.read_text()
    path.write_text(expected.replace('"solved": false', '"solved": true'))
    assert run_targets(copy, SETTINGS, WEIGHTS) == {"train_encoder (hit)": 1} and path.read_text() == expected


def test_an_edited_table_is_made_again(copy):
    expected = (copy / TABLE).read_bytes()
    (copy / TABLE).write_bytes(expected.replace(b"False", b"True"))
    assert run_targets(copy, SETTINGS, TABLE) == {"ponens_fig3_tables": 1}
    assert (copy / TABLE).read_bytes() == expected


def test_a_cluster_job_uses_the_settings_with_which_its_run_started(copy, monkeypatch):
    with open_workflow(copy, deepcopy(FASTER)) as api:
        workflow = get_globals(api)
        monkeypatch.setattr(type(api._workflow), "is_main_process", False)
        workflow.config["ponens"]["recipes"]["scaled"]["learning_rate"] = 0.2
        assert (
            workflow.resolve_settings(workflow.SNAPSHOT_VARIABLE).ponens.recipes.scaled.learning_rate == 0.1
        )


def test_any_seed_can_be_asked_for_and_is_kept_without_the_store(copy):
    path = "results/quick/runs/ponens_level2/scaled_3x2/seed17/weights.safetensors"
    assert run_targets(copy, SETTINGS, path)["train_encoder"] == 1
    run = json.loads((copy / path).with_name("provenance.json").read_text())["run"]
    assert (run["layers"], run["heads"], run["seed"]) == (3, 2, 17)
    shutil.rmtree(copy / "results/store")
    assert "train_encoder" not in run_targets(copy, SETTINGS, path, forceall=True)


def test_a_result_can_be_recomputed_and_compared(copy):
    [stored] = copy.glob("results/store/ponens_train/*/provenance.json")
    status = stored.stat()
    assert run_targets(copy, SETTINGS | {"recompute": WEIGHTS}, "recompute")["train_encoder"] == 1
    lines = (copy / "results/quick/logs/recompute.log").read_text().splitlines()
    assert lines[:2] == [f"{RUN}/curve.parquet: identical", f"{WEIGHTS}: identical"]
    assert stored.stat().st_mtime_ns == status.st_mtime_ns


def test_a_cache_hit_says_so_and_imports_no_torch(copy, lab, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    environment = {"PYTHONPATH": str(tmp_path)}
    assert "(cached)" in lab(copy, WEIGHTS, *OPTIONS, "--forcerun", "train_encoder", env=environment)
    (copy / WEIGHTS).unlink()
    plan = lab(copy, WEIGHTS, *OPTIONS, "--dry-run", env=environment)
    assert (
        "cache=hit" in plan
        and "gpu=0" in plan
        and "to compute: 0. Results to copy from the cache: 1." in plan
    )


def test_a_kill_loses_nothing_even_of_a_preset_that_was_copied_without_the_store(copy, lab):
    weights = (copy / WEIGHTS).read_bytes()
    shutil.rmtree(copy / "results/store")
    longer = "ponens={recipes: {scaled: {epochs: 1e5, stop_above: 1}}, checkpoint_seconds: 0}"
    command = [sys.executable, "-m", "deduction_lab.cli", TABLE, *OPTIONS, "--config", longer]
    process = subprocess.Popen(command, cwd=copy, start_new_session=True, stderr=subprocess.DEVNULL)
    try:
        while not list(copy.glob("results/store/*/*/checkpoint.bin")):
            assert process.poll() is None
            time.sleep(0.05)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert "train_encoder" not in run_targets(copy, SETTINGS, WEIGHTS, forceall=True)
    assert (copy / WEIGHTS).read_bytes() == weights


def test_presets_share_runs_and_keep_them_for_each_other(copy):
    full = WEIGHTS.replace("quick", "full")
    settings = merge_settings(TINY / "ponens.yaml", {"preset": "full", "ponens": {"evaluated": 5000}})
    assert run_targets(copy, settings, full) == {"train_encoder (hit)": 1}
    assert (copy / full).read_bytes() == (copy / WEIGHTS).read_bytes()
    shutil.rmtree(copy / "results/quick")
    for target in ("unused", "remove_unused"):
        run_targets(copy, FASTER, target)
    assert read_stored_weights(copy) == [(copy / full).read_bytes()]


def test_a_missing_file_is_named_although_earlier_results_exist(copy, lab):
    output = lab(copy, TABLE, *OPTIONS, "--config", "ponens.own_problems.level2.test=gone.csv", fails=True)
    assert output.splitlines()[-1] == "error: gone.csv: no such file"


def test_every_kind_of_import_is_followed(tmp_path, monkeypatch):
    package = tmp_path / "lab"
    (package / "inner").mkdir(parents=True)
    imports = (
        "from . import near\nfrom ..far import name\nimport lab.plain\ndef f():\n    from lab import late"
    )
    modules = {"inner/start": imports, "inner/near": "from .. import deep", "unused": ""}
    for name in ("far", "plain", "late", "deep", *modules):
        (package / f"{name}.py").write_text(modules.get(name, ""))
    monkeypatch.setattr(fingerprints, "PACKAGE", package)
    found = {file.stem for file in fingerprints.list_imported_files([package / "inner/start.py"])}
    assert found == {"near", "far", "plain", "late", "deep"}
