"""The circuit analysis of a model in which some layers have no attention."""

from tiny_families import build_family
from transformers import AutoTokenizer

import deduction_lab as dl
from deduction_lab.patching.nodes import MIXER
from deduction_lab.studies.syllogism.analysis import analyse_circuit
from deduction_lab.studies.syllogism.previous_tokens import analyse_previous_token_heads
from deduction_lab.studies.syllogism.terms import SYMBOLS, build_dataset, sample_symbol_terms


def test_token_mixers_are_patched_but_only_attention_heads_get_roles(tiny_directory):
    tokenizer, hf_model = AutoTokenizer.from_pretrained(tiny_directory("gpt2")), build_family("Qwen3.5")
    hf_model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = dl.load_model(hf_model, tokenizer=tokenizer, start_token=False, answer_space=True)
    letters = SYMBOLS["symbolic"]
    terms = build_dataset(sample_symbol_terms(letters, 2, 0), model.tokenizer, 0, letters).assign(
        set="symbolic"
    )

    tables = analyse_circuit(model, terms, "exact")
    assert {"a0", "a2"} <= set(tables["heads"]["name"])
    mixer_paths = tables["paths"].query(f"head == {MIXER}")
    assert len(mixer_paths) and mixer_paths["source"].isna().all() and not mixer_paths["induction"].any()
    assert set(tables["suppressors"]["layer"]) == {1, 3} and set(tables["circuit"]["layer"]) <= {1, 3}
    assert set(analyse_previous_token_heads(model, terms, tables["circuit"])["layer"]) == {1, 3}
