"""A million problems into Parquet, against a plain Python generator."""

import random
import string
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from deduction_lab import generate_problems, solve

PROBLEM_COUNT, LEVEL = 1_000_000, 2


def generate_in_plain_python(level: int, count: int) -> pd.DataFrame:
    """Return `count` problems of `level`, generated one at a time as in Section 3.1."""
    rng, problems, last = random.Random(0), {}, 3 * level + 2
    while len(problems) < count:
        label = len(problems) % 2 == 0
        removed = (level + 1, last - level) if label else (level, last - level + 1)
        letters = rng.sample(string.ascii_lowercase, last + 1)
        rules = [letters[k - 1] + letters[k] for k in range(1, last + 1) if k not in removed]
        rng.shuffle(rules)
        problems[f"S{letters[0]}{''.join(rules)}{letters[-1]}"] = label
    return pd.DataFrame({"text": list(problems), "label": list(problems.values())})


def run_benchmark() -> pd.DataFrame:
    """Return the table of this benchmark. Raises `AssertionError` if a generator's label differs from `solve`."""
    generators = (generate_problems, generate_in_plain_python)
    sample = pd.concat(generate(LEVEL, 2000) for generate in generators)
    error = (sample.text.map(solve) != sample.label).mean()
    if error:
        raise AssertionError(f"{error:.1%} of the problems are mislabelled")
    seconds = []
    with TemporaryDirectory() as directory:
        for generate in generators:
            start = time.perf_counter()
            generate(LEVEL, PROBLEM_COUNT).to_parquet(Path(directory) / "problems.parquet")
            seconds.append(time.perf_counter() - start)
    row = {"work": "One million problems into Parquet", "against": "a plain Python generator"}
    own_seconds, baseline_seconds = seconds
    return pd.DataFrame(
        [
            row
            | {
                "own_seconds": own_seconds,
                "baseline_seconds": baseline_seconds,
                "ratio": baseline_seconds / own_seconds,
                "error": error,
            }
        ]
    )
