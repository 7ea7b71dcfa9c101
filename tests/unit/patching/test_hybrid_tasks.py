"""A task on models in which some or all layers lack attention heads or MLPs."""

import pytest
from tiny_families import build_family, load_family, make_prompts

from deduction_lab.patching.circuits import sample_random_circuits
from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.nodes import MIXER, Head, Mlp
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.studies.tasks.analysis import evaluate_task_circuits, run_task_sweeps
from deduction_lab.studies.tasks.views import compute_attention_patterns
from deduction_lab.tables import read_table, write_table


@pytest.mark.parametrize(
    ("family", "mixers", "attention_layers", "mlps"),
    [
        ("Qwen3.5", ["a0", "a2"], [1, 3], ["m0", "m1", "m2", "m3"]),
        ("Nemotron-H", ["a0"], [2], ["m1", "m3"]),
        ("Mamba", ["a0", "a1", "a2", "a3"], [], []),
    ],
)
def test_a_task_covers_the_nodes_that_the_model_has(tmp_path, family, mixers, attention_layers, mlps):
    hf_model = build_family(family)
    model = load_family(hf_model)
    prompt_set = prepare_prompts(model, make_prompts(hf_model, count=16))
    tables = run_task_sweeps(
        model,
        prompt_set,
        LOGIT_DIFF,
        held_out_fraction=0.5,
        seed=0,
        method="screened",
        receivers=2,
        even_at_chance=True,
    )
    for name, table in tables.items():  # The next stage reads them from files, the empty ones too.
        write_table(table, tmp_path / f"{name}.csv")
        tables[name] = read_table(tmp_path / f"{name}.csv")
    heads = [f"a{layer}.h{head}" for layer in attention_layers for head in range(4)]
    assert sorted(tables["heads"]["name"]) == sorted(mixers + heads)
    assert list(tables["whole_mlp"]["name"]) == mlps and set(tables["attention"]["name"]) == set(heads)
    assert any("MLPs were not patched" in note for note in tables["notes"]["note"]) == (not mlps)
    patterns = compute_attention_patterns(model, prompt_set.rows[:1], mixers + heads)["patterns"]
    assert set(patterns["name"]) == set(heads)

    circuits = {"all": mixers + heads + mlps}
    results = evaluate_task_circuits(
        model,
        prompt_set,
        LOGIT_DIFF,
        tables,
        named=circuits,
        ablation="corrupt",
        max_heads=3,
        controls=2,
        seed=0,
    )
    assert results["faithfulness"].set_index("circuit")["faithfulness"]["all"] == pytest.approx(1, abs=1e-4)


def test_random_circuits_keep_the_counts_of_heads_and_mixers():
    model = load_family(build_family("Qwen3.5"))
    for circuit in sample_random_circuits(
        model, [Head(3, 0), Head(1, 2), Head(0, MIXER), Mlp(0)], 10, 0
    ).values():
        assert sorted(node.head == MIXER for node in circuit if node != Mlp(0)) == [False, False, True]
