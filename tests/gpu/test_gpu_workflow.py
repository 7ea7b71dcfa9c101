"""The real workflow under `./check gpu`: offline, on tiny settings, with a random language model.

`all` and `train_together` run at the same time, in two directories. With `--stand-in`, `all` runs on the CPU.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import deduction_lab as dl
from deduction_lab.locations import ROOT
from deduction_lab.tables import read_table

pytestmark = [
    pytest.mark.xdist_group("workflow"),
    pytest.mark.skipif("DEDUCTION_LAB_TEST_CUDA" not in os.environ, reason="runs under `./check gpu`"),
]
PROMPT_COLUMNS = ["clean", "corrupt", "answer", "wrong_answer"]
# Enough epochs for the run to request a GPU. It stops at its first evaluation.
GPU_RUN_CHANGES = {"epochs": 1_000_000, "stop_above": 0}
TIMEOUT_SECONDS = 900


@torch.no_grad()
def compute_logit_diffs(model_directory, texts, answers, wrong_answers):
    """The reference: plain transformers, in float32 on the CPU."""
    model = AutoModelForCausalLM.from_pretrained(model_directory)
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    differences = []
    for text, *words in zip(texts, answers, wrong_answers, strict=True):
        logits = model(**tokenizer(text, return_tensors="pt")).logits[0, -1]
        [answer], [wrong_answer] = (tokenizer.encode(f" {word}", add_special_tokens=False) for word in words)
        differences.append((logits[answer] - logits[wrong_answer]).item())
    return np.array(differences)


def make_prompts(model_directory):
    """A random model has no task, so each answer is the word that the clean prompt favours more than the corrupt."""
    rows = [(f"All {letter} are", "All Z are", "X", "Y") for letter in "ABCDEFGHIJKLMNOP"]
    prompts = pd.DataFrame(rows, columns=PROMPT_COLUMNS)
    clean, corrupt = (
        compute_logit_diffs(model_directory, prompts[column], prompts["answer"], prompts["wrong_answer"])
        for column in ("clean", "corrupt")
    )
    prompts.loc[clean < corrupt, ["answer", "wrong_answer"]] = ["Y", "X"]
    return prompts


def write_settings(directory, model_directory):
    """One model and one task, since `--resources gpu=1` runs their jobs one at a time."""
    model, prompts_path = str(model_directory), directory / "prompts.csv"
    make_prompts(model_directory).to_csv(prompts_path, index=False)
    settings = {
        "ponens": {"model": {"changes": GPU_RUN_CHANGES}, "grid": {"seeds": 2}},
        "syllogism": {
            "model": model,
            "sizes": [model],
            "circuits": {model: {"paper": ["2.1", "1.0"]}},
            "stability": {"seeds": 1},
        },
        "tasks": {
            "random": {
                "model": model,
                "prompts": str(prompts_path),
                "answer_space": True,
                "even_at_chance": True,
            }
        },
    }
    (path := directory / "settings.yaml").write_text(yaml.safe_dump(settings))
    return path


def run_snakemake(directory, settings_path, *targets):
    directory.mkdir()
    process = subprocess.run(
        [
            *(
                sys.executable,
                "-m",
                "snakemake",
                *targets,
                "--cores",
                "8",
                "--resources",
                "gpu=1",
                "--keep-going",
            ),
            *("--snakefile", ROOT / "Snakefile", "--workflow-profile", ROOT / "profiles/default"),
            *("--configfile", *sorted((ROOT / "tests/tiny").glob("*.yaml")), settings_path),
        ],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if process.returncode:
        logs = [log.read_text() for log in directory.glob("results/*/logs/**/*.log")]
        failures = [log[-2500:] for log in logs if "\nerror: " in f"\n{log}"]
        pytest.fail("\n\n".join([process.stdout[-2500:], *failures[:4]]), pytrace=False)
    return directory / "results"


def read_provenances(results):
    return {path.parent: json.loads(path.read_text()) for path in results.glob("store/*/*/provenance.json")}


@pytest.fixture(scope="module")
def model_directory(tiny_directory):
    return tiny_directory("llama")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, model_directory, is_real_gpu):
    """Futures of each run's results directory, so that one run's failure leaves the other's tests."""
    directory = tmp_path_factory.mktemp("workflow")
    settings_path = write_settings(directory, model_directory)
    targets = {
        "all": ["all", "ponens_model"],
        **({"train_together": ["train_together"]} if is_real_gpu else {}),
    }
    with ThreadPoolExecutor() as pool:
        return {
            name: pool.submit(run_snakemake, directory / name, settings_path, *targets[name])
            for name in targets
        }


@pytest.fixture
def results(runs):
    return runs["all"].result()


def test_gpu_jobs_ran_on_the_gpu_and_other_jobs_on_the_cpu(results, is_real_gpu):
    records = read_provenances(results).values()
    analyses = [record for record in records if "engine" in record]
    trainings = [record for record in records if record["stage"] == "ponens_train"]
    [long_training] = [record for record in trainings if "1000000" in json.dumps(record["arguments"])]
    device_name = torch.cuda.get_device_name() if is_real_gpu else "cpu"
    assert len(analyses) >= 8 and len(trainings) >= 8
    assert all(record["device"].startswith(device_name) for record in [*analyses, long_training])
    assert all(record["device"].startswith("cpu") for record in trainings if record is not long_training)


def test_the_report_and_the_figures_are_made(results):
    assert (results / "quick/report.html").stat().st_size > 100_000
    for name in ("ponens_fig3", "ponens_model", "syllogism_fig4", "syllogism_edges"):
        assert (results / f"quick/figures/{name}.png").read_bytes().startswith(b"\x89PNG")


def test_a_tasks_numbers_agree_with_the_cpu(results, model_directory):
    prompts, heads = (read_table(results / f"quick/tasks/random/{name}.csv") for name in ("prompts", "heads"))
    expected = compute_logit_diffs(
        model_directory, prompts["clean"], prompts["answer"], prompts["wrong_answer"]
    )
    np.testing.assert_allclose(prompts["logit_diff"], expected, atol=1e-3)
    model = dl.load_model(model_directory, device="cpu", answer_space=True, precision="float32")
    expected = dl.patch(model, prompts.loc[prompts["part"] == "choosing", PROMPT_COLUMNS], method="exact")
    is_exact = heads["exact"]
    assert is_exact.any() and expected["score"].abs().max() > 0.05
    np.testing.assert_allclose(heads["score"][is_exact], expected["score"][is_exact], atol=1e-3)


def test_a_model_without_heads_has_no_preference(results):
    """With every head ablated the model sees no terms, and the six orders of a triple cancel."""
    steps = read_table(results / "quick/tables/syllogism_fig5.csv")
    first = steps.query("condition == 'symbolic' and circuit == 'paper' and step == 0").set_index("test")
    assert np.isfinite(steps["logit_diff"]).all()
    assert first.loc["sufficiency", "logit_diff"] == pytest.approx(0, abs=1e-3)


def test_train_together_ran_on_the_gpu_and_agrees_with_separate_jobs(real_gpu_device, runs, results):
    together = read_provenances(runs["train_together"].result())
    trainings = {
        directory: record for directory, record in together.items() if record["stage"] == "ponens_train"
    }
    assert len(trainings) >= 8
    for directory, record in trainings.items():
        assert record["device"] == torch.cuda.get_device_name(real_gpu_device)
        assert all(
            weight.isfinite().all() for weight in load_file(directory / "weights.safetensors").values()
        )
        separate = results / "store/ponens_train" / directory.name
        actual, expected = (pd.read_parquet(run / "curve.parquet") for run in (directory, separate))
        # The tolerance is that of bfloat16 training against the CPU's float32.
        np.testing.assert_allclose(actual["train_loss"][:2], expected["train_loss"][:2], atol=3e-2)
