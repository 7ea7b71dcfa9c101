"""Repeated rows, reversed pairs and groups are one observation, in intervals and in the held-out split."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import deduction_lab as dl
from deduction_lab.patching.metrics import KL
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.patching.rows import Row, get_row_groups
from deduction_lab.studies.tasks.analysis import run_task_sweeps
from deduction_lab.studies.tasks.split import assign_parts

PROMPTS = pd.DataFrame(
    [(f"All {letter} are", "All Z are", "C", "B") for letter in "ADEFGHIJK"],
    columns=["clean", "corrupt", "answer", "wrong_answer"],
)
GROUPED_PROMPTS = PROMPTS.assign(**{" Group": list("ADEFGHIJK")})


@pytest.mark.parametrize("prompts", [PROMPTS, PROMPTS[:6], GROUPED_PROMPTS], ids=["nine", "six", "grouped"])
def test_repeated_rows_narrow_no_interval(tiny_model, prompts):
    model = tiny_model("gpt2")
    edges = dl.edges(model, prompts, metric="kl")
    calls = (
        lambda table: dl.patch(model, table, metric="kl")[["low", "effect_high", "gap_low"]],
        lambda table: dl.behaviour(model, table)[["accuracy_low", "accuracy_high", "logit_diff_high"]],
        lambda table: dl.attention(model, table, ["1.1"])[["low", "high"]],
        lambda table: dl.evaluate(model, table, ["0.1", "1.1"], metric="kl")[["low", "high"]],
        lambda table: dl.faithfulness(model, table, edges, [60])[["low"]],
    )
    for call in calls:
        pd.testing.assert_frame_equal(call(pd.concat([prompts] * 4)), call(prompts), atol=1e-3)


def test_too_few_groups_are_refused(tiny_model):
    model = tiny_model("gpt2")
    with pytest.raises(dl.InputError, match="`group` has only 3 different values"):
        dl.behaviour(model, GROUPED_PROMPTS[:3])
    prompt_set = prepare_prompts(model, GROUPED_PROMPTS)
    with pytest.raises(dl.InputError, match="5 groups to choose a circuit on and 4 to judge"):
        run_task_sweeps(
            model,
            prompt_set,
            KL,
            held_out_fraction=0.5,
            seed=0,
            method="exact",
            receivers=1,
            even_at_chance=True,
        )


@pytest.mark.parametrize(("pair_count", "extra_count"), [(1, 1), (2, 1), (4, 1), (5, 0), (5, 1)])
def test_a_gap_that_cancels_is_refused(tiny_model, uneven_prompts, pair_count, extra_count):
    pairs = uneven_prompts.head(pair_count)
    swapped = pairs.rename(columns={"clean": "corrupt", "corrupt": "clean"})
    with pytest.raises(dl.InputError, match="barely differ"):
        dl.patch(tiny_model("gpt2"), pd.concat([pairs, swapped, pairs.head(extra_count)]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_binary_metric_has_finite_intervals(tiny_model):
    """The metric is 1 on six of nine clean prompts, so some resamples have no gap."""

    def compute_binary_metric(logits, answers):
        is_close = (logits - answers.clean_logits).abs().amax(-1) < 1e-3
        return is_close & (logits.new_tensor(answers.rows) < 6)

    model = tiny_model("gpt2")
    table = dl.patch(model, PROMPTS, "residual", metric=compute_binary_metric)
    assert np.isfinite(table[["low", "high"]]).all(axis=None) and (table["low"] < table["high"]).all()
    assert table["score"].iloc[-1] == 1
    corrupt = dl.behaviour(model, PROMPTS, metric=compute_binary_metric).iloc[1]
    assert list(corrupt[["custom", "custom_high"]]) == pytest.approx([0, 1 - 0.025 ** (1 / 9)])


def test_only_a_shared_clean_prompt_or_a_reversed_pair_links_rows():
    pairs = [(0, 1), (1, 0), (2, 9), (3, 9), (3, 8), (4, 5), (5, 6), (6, 7)]
    units = pd.factorize(pd.Series(get_row_groups([Row([clean], [corrupt]) for clean, corrupt in pairs])))[0]
    assert list(units) == [0, 0, 1, 2, 2, 3, 4, 5]


@pytest.mark.parametrize("seed", range(5))
def test_repeats_and_both_directions_stay_in_one_part(seed):
    rows = [Row([index], [100 + index]) for index in range(10)]
    rows += [*rows, *(Row(row.corrupt, row.clean) for row in rows)]
    parts = assign_parts(rows, 0.5, seed).reshape(3, 10)
    assert (parts == parts[0]).all() and sorted(parts[0]) == ["choosing"] * 5 + ["judging"] * 5


@pytest.mark.parametrize("seed", range(5))
def test_a_table_of_all_ordered_pairs_is_split_without_leaks(seed):
    pairs = np.array(list(permutations(range(8), 2)))
    parts = assign_parts([Row([clean], [corrupt]) for clean, corrupt in pairs], 0.5, seed)
    choosing, judging = (set(map(frozenset, pairs[parts == part])) for part in ("choosing", "judging"))
    assert not choosing & judging and len(judging) == 6 and len(choosing) == 22


@pytest.mark.parametrize("seed", range(5))
def test_groups_that_share_a_prompt_stay_in_one_part(seed):
    tokens = [(0, "a"), (1, "a"), (1, "b"), (2, "b"), *((3 + n, f"c{n // 2}") for n in range(10))]
    parts = assign_parts([Row([token], [99], group=group) for token, group in tokens], 0.5, seed)
    assert len(set(parts[:4])) == 1 and list(parts[4::2]) == list(parts[5::2])
    assert list(parts[3::2]).count("judging") == 3
