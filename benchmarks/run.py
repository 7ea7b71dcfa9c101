"""python benchmarks/run.py [NAME ...]: the tables of docs/performance.md."""

import sys
from importlib import import_module

import pandas as pd

COLUMNS = ["work", "against", "own_seconds", "baseline_seconds", "ratio", "error", "multiplying"]

if __name__ == "__main__":
    names = sys.argv[1:] or ["patching", "families", "edges", "training", "solving", "generation"]
    table = pd.concat([import_module(name).run_benchmark() for name in names]).reindex(columns=COLUMNS)
    print(table.to_string(index=False, na_rep="", float_format="{:.4g}".format))
