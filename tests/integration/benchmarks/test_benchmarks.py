"""The benchmarks on tiny models, so that they stay compatible with the code that they time. No timing is asserted."""

from functools import partial
from unittest.mock import Mock

import calls
import patching
import pytest
import torch

import deduction_lab as dl
from deduction_lab.patching.prompt_set import PromptSet


@pytest.fixture(autouse=True)
def accept_random_models(monkeypatch):
    """A random model prefers neither spelling of an answer, and cannot do the task, which `patch` would refuse."""
    monkeypatch.setattr(dl, "load_model", partial(dl.load_model, answer_space=True))
    monkeypatch.setattr(PromptSet, "check_gap", lambda self, *_: self)


def test_the_python_calls_benchmark_times_the_sweep_that_it_names(tiny_directory, capsys, monkeypatch):
    monkeypatch.setattr(calls, "NAMES", [*"ABC"])  # One token each.
    patch = Mock(wraps=dl.patch)
    monkeypatch.setattr(dl, "patch", patch)
    calls.time_sweeps(str(tiny_directory("gpt2")), [(6, 15, "screened")])
    [(model, prompts, site, method)] = [call.args for call in patch.call_args_list]
    assert (len(prompts), site, method) == (6, "head", "screened")
    token_count = len(model.tokenizer.encode_prompt(prompts["clean"][0])[1])
    assert f"screened heads, 6 prompts of {token_count} tokens" in capsys.readouterr().out


def test_every_sweep_agrees_with_its_baseline(tiny_directory, monkeypatch):
    settings = patching.load_settings(
        {"syllogism": {"circuits": {patching.GPT2_MEDIUM: {"paper": ["2.1", "1.0"]}}}}
    )
    monkeypatch.setattr(patching, "load_settings", lambda: settings)
    with torch.no_grad():
        results = list(patching.measure_sweeps(str(tiny_directory("gpt2")), 12, all_comparisons=True))
    errors = {
        (result["work"], result.get("against", patching.TRANSFORMERLENS)): result["error"]
        for result in results
    }
    # The baseline in bfloat16 is inexact, which shows that the comparison can fail.
    assert errors.pop(("exact head sweep", "TransformerLens, bfloat16")) > 1e-3
    assert len(errors) >= 5 and max(errors.values()) < 1e-3
