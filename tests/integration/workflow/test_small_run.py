"""One small run of the real command, from problems to a figure, and on to the manual's example of a user's rule."""

import re
import subprocess
import sys

import pandas as pd

from deduction_lab.locations import ROOT


def test_figure_3_is_made_and_a_users_rule_reads_its_run(tmp_path):
    def run_command(*arguments):
        process = subprocess.run(
            [sys.executable, "-m", *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    tiny = ROOT / "tests/tiny/ponens.yaml"
    assert "Jobs done: 4 of 4" in run_command("deduction_lab.cli", "ponens_fig3", "--configfile", tiny)
    assert (tmp_path / "results/quick/figures/ponens_fig3.png").read_bytes().startswith(b"\x89PNG")

    [snakefile] = re.findall(r"```python\n(.*?)```", (ROOT / "config/README.md").read_text(), re.DOTALL)
    (tmp_path / "Snakefile").write_text(snakefile.replace("seed=[17, 18]", "seed=[0]").replace("3x4", "2x2"))
    run_command("snakemake", "compare_seeds", "--cores=1", "--rerun-triggers=mtime", "--configfile", tiny)
    table = pd.read_csv(tmp_path / "seeds.csv")
    assert len(table) == 1 and table["best_accuracy"].equals(table["grid_best_accuracy"])
