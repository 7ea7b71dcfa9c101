"""A stage whose numbers move must raise its version, or the store would pass off old results as new.

`pinned.json` holds a few numbers for each cache key. To add those of new settings, stages or versions:

    DEDUCTION_LAB_PIN=1 pytest tests/integration/workflow/test_versions.py

That never changes the numbers of a key that is already there.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from in_process import TINY, get_globals, merge_settings, open_workflow, run_targets
from safetensors.numpy import load_file
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from deduction_lab.patching.hub import fetch_model
from deduction_lab.tables import read_table

PINNED = Path(__file__).with_name("pinned.json")


def write_model_and_prompts():
    """The same bytes on every machine, which torch's generators and a trained tokenizer do not promise."""
    model = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=2, n_head=2, n_positions=64)).eval()
    tokenizer, rng = (
        AutoTokenizer.from_pretrained(fetch_model("openai-community/gpt2").folder),
        np.random.default_rng(0),
    )
    for weight in model.requires_grad_(False).parameters():
        weight.copy_(torch.from_numpy(rng.integers(-64, 65, weight.shape) / 64))
    model.save_pretrained("model")
    tokenizer.init_kwargs["is_local"] = False  # It is saved, and so is part of the pinned keys.
    tokenizer.save_pretrained("model")

    # A task that a random model can do: two answers on which its clean and corrupt runs disagree.
    rows, ids = [], tokenizer(" one two three four five six seven eight nine ten")["input_ids"]
    words = [tokenizer.decode([token]) for token in ids]
    for letter in "ABCDEFGHIJKLMNOP":
        texts = [f"All {letter} are", "All Z are"]
        clean, corrupt = model(**tokenizer(texts, return_tensors="pt")).logits[:, -1, ids]
        margins = torch.minimum(clean[:, None] - clean, corrupt - corrupt[:, None])
        rows.append([*texts, *(words[index].strip() for index in divmod(int(margins.argmax()), len(ids)))])
    pd.DataFrame(rows, columns=["clean", "corrupt", "answer", "wrong_answer"]).to_csv(
        "prompts.csv", index=False
    )


def summarize_file(file):
    """For each column or tensor, a mean that is weighted by index, so that order counts too."""
    if file.suffix == ".safetensors":
        columns = {"weights": np.concatenate([v.ravel() for _, v in sorted(load_file(file).items())])}
    else:
        table = read_table(file) if file.suffix == ".csv" else pd.read_parquet(file)
        columns = dict(table.select_dtypes(["number", "bool"]).astype(float).items())
        for text in {"text", "prompt", "new_middle", "other_middle", "subject"} & set(table):
            columns[text] = np.array([*"".join(table[text]).encode()]) - ord("a")
    return {
        f"{file.stem}.{name}": float(
            f"{np.mean(np.nan_to_num(values) * np.linspace(1, 2, len(values)) ** 2):.5g}"
        )
        for name, values in sorted(columns.items())
        if len(values)
    }


def test_numbers_move_only_with_a_version(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    write_model_and_prompts()
    settings = merge_settings(*TINY.glob("*.yaml"), {"precision": "float32"})
    generics = {"file": str(TINY / "generics.tsv"), "judge": "model"}
    settings["syllogism"] |= {"model": "model", "sizes": [], "generics": generics}
    settings["tasks"]["mine"] = {"model": "model", "prompts": "prompts.csv"}
    with open_workflow(tmp_path, settings) as api:
        entries = get_globals(api).list_planned_entries()
    run_targets(tmp_path, settings, *(str(entry.outputs["provenance.json"]) for entry in entries))
    found = {
        f"{entry.stage}/{entry.key}": {
            name: value
            for file in entry.stored_files.values()
            if file.suffix != ".json"
            for name, value in summarize_file(file).items()
        }
        for entry in entries
    }

    pinned = json.loads(PINNED.read_text())
    for key in found.keys() & pinned.keys():
        for name, value in pinned[key].items():
            # Another processor's rounding may flip one answer in a hundred.
            close = pytest.approx(value, rel=2e-3, abs=0.04 if "accuracy" in name else 1e-4)
            assert found[key].get(name) == close, f"{name} of {key} moved: raise that stage's version"
    if os.getenv("DEDUCTION_LAB_PIN"):
        lines = (f" {json.dumps(key)}: {json.dumps(pinned.get(key, found[key]))}" for key in sorted(found))
        PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    else:
        assert sorted(found) == sorted(pinned), (
            "cache keys have changed; if you meant that, see this file's docstring"
        )
