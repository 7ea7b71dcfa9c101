import re
import runpy

import nbformat
import pytest

from deduction_lab.locations import ROOT
from deduction_lab.tables import read_table


@pytest.mark.xdist_group("gpt2")
def test_the_manuals_example_finds_a_circuit_from_a_table(lab, tmp_path, monkeypatch):
    page = (ROOT / "docs/own-model.md").read_text()
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    for name, kind in (("capitals.csv", "csv"), ("my_settings.yaml", "yaml")):
        (tmp_path / name).write_text(blocks[kind])
    [python] = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.MULTILINE | re.DOTALL
    )
    (tmp_path / "example.py").write_text(python)
    command, *arguments = blocks["bash"].split()
    assert command == "./reproduce"
    lab(tmp_path, *arguments)
    task = tmp_path / "results/quick/tasks/capitals"
    assert {*re.findall(r"`(\w+\.csv)`", page), "circuit.png"} - {"capitals.csv"} <= {
        f.name for f in task.iterdir()
    }
    faithfulness = read_table(task / "faithfulness.csv").set_index("circuit")
    controls = faithfulness[faithfulness["control_of"] == "found_heads"]
    assert faithfulness["without"]["found_heads"] < 0 < controls["without"].min()
    assert faithfulness["faithfulness"]["found_heads"] > 0.5 > controls["faithfulness"].max()

    monkeypatch.chdir(tmp_path)
    example = runpy.run_path("example.py")
    assert len(example["heads"]) == 144 and example["residual"]["score"].iloc[-1] == pytest.approx(
        1, abs=1e-3
    )


@pytest.mark.xdist_group("gpt2")
def test_the_example_notebook_finds_the_name_movers():
    variables = {}
    for cell in nbformat.read(ROOT / "docs/example.ipynb", as_version=4).cells:
        if cell.cell_type == "code":
            exec(cell.source, variables)
    assert set(variables["movers"]) == {"a9.h9", "a9.h6", "a10.h0"}
    assert variables["evaluation"]["low"][0] > 0.7
