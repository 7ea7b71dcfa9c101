"""Compare a recomputed file with its stored counterpart."""

from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from deduction_lab.tables import read_table


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    if path.suffix == ".safetensors":
        return load_file(path)
    table = read_table(path) if path.suffix == ".csv" else pd.read_parquet(path)
    numeric_columns = table.select_dtypes("number")
    return {
        str(name): column.to_numpy(float) if name in numeric_columns else column.map(str).to_numpy(str)
        for name, column in table.items()
    }


def describe_difference(actual_path: Path, expected_path: Path) -> str:
    """Return `identical`, or how the columns or tensors at `actual_path` differ from those at `expected_path`."""
    actual, expected = _read_arrays(actual_path), _read_arrays(expected_path)
    if {name: each.shape for name, each in actual.items()} != {
        name: each.shape for name, each in expected.items()
    }:
        return "differs in its columns, tensors or number of rows"
    differences = []
    for name, values in actual.items():
        is_numeric = values.dtype.kind == expected[name].dtype.kind == "f"
        if not np.array_equal(values, expected[name], equal_nan=is_numeric):
            size = f" by up to {np.nanmax(np.abs(values - expected[name])):.3g}" if is_numeric else ""
            differences.append(f"{name}{size}")
    return f"differs in {', '.join(differences)}" if differences else "identical"
