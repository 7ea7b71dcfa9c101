import pandas as pd
import pytest

from deduction_lab import InputError
from deduction_lab.studies.ponens.problems.datasets import make_splits, read_problems

EXPECTED = {"text": ["Sceynpybpzvscvz", "Smwomysjkqoggsq"], "label": [True, False]}


@pytest.mark.parametrize(
    "content",
    [
        "text,label\nSceynpybpzvscvz,True\nSmwomysjkqoggsq,False\n",
        "text,labels\nceynpybpzvscvz,T\nmwomysjkqoggsq,F\n",
        "\ufeffLabel;Text\r\n1;Sceynpybpzvscvz\r\n\r\n0; Smwomysjkqoggsq\r\n",
    ],
)
def test_reads_csv(tmp_path, content):
    (tmp_path / "own.csv").write_text(content, encoding="utf-8")
    assert read_problems(tmp_path / "own.csv", 2).to_dict("list") == EXPECTED


def test_reads_parquet(tmp_path):
    pd.DataFrame(EXPECTED).to_parquet(tmp_path / "own.parquet")
    assert read_problems(tmp_path / "own.parquet", 2).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Smwomysjkqoggsq,T", "mislabelled"),
        ("Smwomysjkqoggs,F", "14 characters"),
        ("Smwomysjkqoggsq,maybe", "'maybe' is not True or False"),
        ("Shexoehvbnrogwpgupvbw,T", "level-3 problem, not level 2"),
    ],
)
def test_names_the_first_bad_row(tmp_path, row, cause):
    (tmp_path / "own.csv").write_text(f"text,label\nSceynpybpzvscvz,T\n{row}\nnonsense,T\n")
    with pytest.raises(InputError, match=f"own.csv: row 2: .*{cause}"):
        read_problems(tmp_path / "own.csv", 2)


def test_a_file_replaces_a_split_and_does_not_leak_into_the_others(tmp_path):
    sizes = {"train": 100, "validation": 10, "test": 10}
    generated = make_splits(2, sizes, 0, {})
    generated["train"][:4].to_csv(tmp_path / "test.csv", index=False)
    splits = make_splits(2, sizes, 0, {"test": tmp_path / "test.csv"})
    assert sorted(splits["test"].text) == sorted(generated["train"].text[:4])
    assert splits["train"].text.tolist() == generated["train"].text[4:].tolist()
    assert splits["validation"].equals(generated["validation"])


def test_the_first_rows_of_a_file_sorted_by_label_hold_both_labels(tmp_path):
    sizes = {"train": 4000, "validation": 10, "test": 10}
    make_splits(2, sizes, 1, {})["train"].sort_values("label").to_csv(tmp_path / "own.csv", index=False)
    own = make_splits(2, sizes, 0, {"validation": tmp_path / "own.csv"})["validation"]
    assert own.label[:500].mean() == pytest.approx(0.5, abs=0.08)
