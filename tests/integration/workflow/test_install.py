"""Outside the checkout: a wheel, a git URL, a Snakemake module and a conda environment."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import snakemake

from deduction_lab.locations import ROOT
from deduction_lab.tables import read_table

TABLE = "results/quick/tables/syllogism_table3.csv"
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_runs_in_an_empty_directory(lab, tmp_path, source):
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT], check=True)
        package = next(tmp_path.glob("*.whl"))
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    environment, work_directory = tmp_path / "an environment", tmp_path / "my work"
    work_directory.mkdir()
    venv.create(environment)
    # The dependencies are shared with this environment; its editable copy of the package is not.
    site = next(environment.glob("lib/*/site-packages"))
    (site / "shared.pth").write_text(str(Path(snakemake.__file__).parents[1]))
    install = [environment / "bin/python", *PIP[1:], "install", *OFFLINE, "--ignore-installed", package]
    subprocess.run(install, check=True)

    installed = {"command": [environment / "bin/deduction-lab"], "env": {"PYTHONPATH": ""}}
    output = lab(work_directory, "syllogism_table3", "ponens_fig1", **installed)
    assert "Jobs done: 4 of 4" in output
    assert len(read_table(work_directory / TABLE)) == 15
    assert (work_directory / "results/quick/figures/ponens_fig1.png").exists()
    plan = lab(work_directory, "--dry-run", **installed)
    assert "belief_consistent.csv" in plan and "an environment" in plan and str(ROOT / "src") not in plan


def test_another_workflow_can_use_this_one_as_a_module(lab, tmp_path):
    (tmp_path / "Snakefile").write_text(
        "from deduction_lab.locations import ROOT\n"
        "module lab:\n"
        "    snakefile: str(ROOT / 'workflow' / 'Snakefile')\n"
        "    config: {'preset': 'full'}\n"
        "use rule * from lab as lab_*\n"
        "rule count:\n"
        "    input: rules.lab_syllogism_table3.input, rules.lab_ponens_fig1.output\n"
        "    output: 'lines.txt'\n"
        "    shell: 'wc -l < {input[0]} > {output}'\n"
    )
    lab(tmp_path, "count", "--cores", "1", command=[sys.executable, "-m", "snakemake"])
    assert int((tmp_path / "lines.txt").read_text()) == 16
    assert (tmp_path / "results/full/figures/ponens_fig1.png").exists()


@pytest.mark.skipif(
    not (os.getenv("DEDUCTION_LAB_TEST_CONDA") and shutil.which("conda")),
    reason="installs torch in a conda environment; needs conda and DEDUCTION_LAB_TEST_CONDA=1",
)
def test_rules_run_in_their_conda_environment(lab, tmp_path):
    output = lab(
        tmp_path,
        "syllogism_fig3",
        "--full-log",
        "--sdm",
        "conda",
        "--config",
        "syllogism={model: openai-community/gpt2, sizes: []}",
    )
    assert "Activating conda environment" in output
    assert list(read_table(tmp_path / "results/quick/tables/syllogism_fig3.csv")["prompts"]) == [90, 90, 90]
