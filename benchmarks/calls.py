"""python benchmarks/calls.py: the time of each Python call, on small and large inputs."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, islice, permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from timing import time_call

import deduction_lab as dl
from deduction_lab.patching.rows import tokenize_all_rows

NAMES = ["John", "Mary", "Tom", "James", "Paul", "Anna", "David", "Mark", "Sarah", "Peter", "Jack", "Sam"]
FILLER = ["and", "then", "they", "all", "sat", "down", "to", "talk", "for", "a", "long", "time"]
# For each model, the sweeps to time: prompts, tokens and method.
SMALL = [(6, 15, "exact"), (6, 100, "screened"), (90, 15, "screened")]
MODELS = {
    "openai-community/gpt2": [*SMALL, (90, 100, "screened"), (900, 15, "screened")],
    "HuggingFaceTB/SmolLM2-135M": [*SMALL, (900, 15, "screened")],
    "openai-community/gpt2-medium": SMALL,
}


def make_prompts(prompt_count: int, token_count: int) -> pd.DataFrame:
    """Return `prompt_count` indirect-object prompts of `token_count` tokens.

    Half of the padding comes before the one name that differs, and half after.
    """
    padding = " ".join(islice(cycle(FILLER), (token_count - 15) // 2))
    extra = "very " * ((token_count - 15) % 2)
    text = f"When {{}} and {{}} went to the {extra}big store {padding}, {{}} {padding} gave a drink to"
    text = " ".join(text.split()).replace(" ,", ",")
    pairs = islice(cycle(permutations(NAMES, 2)), prompt_count)
    rows = [(text.format(a, b, b), text.format(a, b, a), a, b) for a, b in pairs]
    return pd.DataFrame(rows, columns=["clean", "corrupt", "answer", "wrong_answer"])


def print_time(name: str, call: Callable[[], Any]) -> Any:
    """Print the duration of `call`, labelled `name`, and return its result."""
    result, seconds = time_call(call)
    print(f"{seconds:9.3f} s  {name}", flush=True)
    return result


def time_sweeps(name: str, sweeps: list[tuple[int, int, str]]) -> None:
    """Print the time of loading the model `name`, and of each of `sweeps`: prompt count, token count and method."""
    model = print_time(f"load_model, {name}", partial(dl.load_model, name))
    for prompt_count, token_count, method in sweeps:
        table = make_prompts(prompt_count, token_count)
        length = len(tokenize_all_rows(model.tokenizer, table[:1])[0].clean)
        label = f"patch, {method} heads, {prompt_count} prompts of {length} tokens"
        print_time(label, partial(dl.patch, model, table, "head", method))


def main() -> None:
    for count in (1000, 10_000_000):
        print_time(f"generate_problems, {count:,}", partial(dl.generate_problems, 2, count))
    print_time("solve, 1,000 calls", partial(list, map(dl.solve, dl.generate_problems(2, 1000)["text"])))
    with TemporaryDirectory() as directory:
        for count in (6, 100_000):
            make_prompts(count, 100).to_csv(file := Path(directory) / "prompts.csv", index=False)
            print_time(f"read_prompts, {count:,} of 100 tokens", partial(dl.read_prompts, file))
    print_time("importing torch and transformers", lambda: dl.load_model)
    for name, sweeps in MODELS.items():
        time_sweeps(name, sweeps)


if __name__ == "__main__":
    main()
