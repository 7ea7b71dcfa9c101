"""The data that a task computes for its page."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.studies.tasks.views import compute_attention_patterns


def test_patterns_match_the_models_attention(tiny_directory, tiny_model, uneven_prompts):
    model = tiny_model("llama")
    row = prepare_prompts(model, uneven_prompts).rows[1]
    cells = compute_attention_patterns(model, [row], ["a2.h3"])["patterns"].query(
        "run == 'corrupt' and row == 2"
    )
    reference = AutoModelForCausalLM.from_pretrained(tiny_directory("llama"), attn_implementation="eager")
    expected = reference(torch.tensor([row.corrupt]), output_attentions=True).attentions[2][0, 3].detach()
    actual = cells.pivot(index="query", columns="key", values="attention").reindex(
        columns=range(len(expected))
    )
    assert actual.fillna(0).to_numpy() == pytest.approx(expected.numpy(), abs=0.005)
