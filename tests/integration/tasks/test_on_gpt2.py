"""Users' tasks on the real GPT-2 small, where the right answer is known."""

from itertools import permutations, product

import pandas as pd
import pytest

import deduction_lab as dl
from deduction_lab.locations import ROOT
from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.studies.tasks.analysis import run_task_sweeps

pytestmark = pytest.mark.xdist_group("gpt2")
COLUMNS = ["clean", "corrupt", "answer", "wrong_answer"]
# Every clean prompt has the same answer.
PLURALS = pd.DataFrame(
    [
        (f"The {noun}s behind the {location}", f"The {noun} behind the {location}", "are", "is")
        for noun, location in product(["doctor", "singer", "player", "student"], ["wall", "tree", "door"])
    ],
    columns=COLUMNS,
)
SWAPPED = PLURALS.set_axis(["corrupt", "clean", "wrong_answer", "answer"], axis="columns")
BALANCED = pd.concat([PLURALS, SWAPPED], ignore_index=True)
CITIES = pd.DataFrame(
    [
        (f" {city} lies in", f" {other} lies in", country, wrong)
        for (city, country), (other, wrong) in permutations(
            {"Oslo": "Norway", "Cairo": "Egypt", "Lima": "Peru"}.items(), 2
        )
    ],
    columns=COLUMNS,
)
# Wang et al. (2022), Figure 2.
WANG_CIRCUIT = "9.9 9.6 10.0 10.7 11.10 9.0 9.7 10.1 10.2 10.6 10.10 11.2 11.9"
WANG_CIRCUIT += " 7.3 7.9 8.6 8.10 5.5 6.9 5.8 5.9 0.1 0.10 3.0 2.2 4.11"


def run_task(model, prompts):
    prompt_set = prepare_prompts(model, prompts)
    return run_task_sweeps(
        model,
        prompt_set,
        LOGIT_DIFF,
        held_out_fraction=0.8,
        seed=0,
        method="screened",
        receivers=1,
        even_at_chance=False,
    )


def test_the_ioi_example_shows_the_heads_of_wang_et_al(gpt2):
    prompts = dl.read_prompts(ROOT / "data/tasks/ioi.csv", positions=["io", "s1", "s2"])[:24]
    heads = dl.patch(gpt2, prompts, method="screened").set_index("name")
    assert set(heads["score"].nsmallest(2).index) == {"a10.h7", "a11.h10"}
    assert heads["low"]["a9.h9"] > 0 and heads["low"]["a10.h0"] > 0
    attention = dl.attention(gpt2, prompts, ["9.9", "8.6"]).query("token != 'first'")
    assert list(attention.loc[attention.groupby("name")["attention"].idxmax(), "token"]) == ["s2", "io"]
    assert dl.evaluate(gpt2, prompts, WANG_CIRCUIT.split())["low"][0] > 0.8


def test_a_mean_that_carries_the_answer_gives_no_verdict(gpt2):
    circuit = ["10.9", "7.4", "8.5", "10.5", "11.10", "6.0"]
    mean, corrupt = (dl.evaluate(gpt2, PLURALS, circuit, *kind).iloc[0] for kind in (["mean"], []))
    assert mean["without"] > 0.9 * mean["whole"] and pd.isna(mean["faithfulness"])
    assert corrupt["without"] < 0 < corrupt["whole"] and corrupt["low"] > 0.25


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        (
            BALANCED.replace({"are": "389", "is": "318"}),
            r"chance is 50%.*look like token ids.*`answer_id`",
        ),
        (PLURALS.assign(answer="is", wrong_answer="are"), r"on 0% of the clean.*may be swapped"),
        (
            PLURALS.assign(answer="467", wrong_answer="2925"),
            "look like token ids",
        ),  # One number just beats another.
        (CITIES, "very first token.*`start_token: true`"),
        (SWAPPED.assign(answer="are", wrong_answer="banana"), "better on the corrupt prompts"),
    ],
)
def test_a_task_that_the_model_cannot_do_stops_before_any_sweep(gpt2, prompts, message, monkeypatch):
    monkeypatch.setattr("deduction_lab.studies.tasks.analysis.run_sweep", None)
    with pytest.raises(dl.InputError, match=f"{message}.*`even_at_chance: true`"):
        run_task(gpt2, prompts)


def test_ids_are_decoded_and_another_tokenizers_are_refused(gpt2):
    def make_id_prompts(are, is_):
        table = BALANCED.replace({"are": str(are), "is": str(is_)})
        return table.rename(columns={"answer": "answer_id", "wrong_answer": "wrong_answer_id"})

    table = dl.behaviour(gpt2, make_id_prompts(389, 318))
    pd.testing.assert_frame_equal(table, dl.behaviour(gpt2, BALANCED))
    assert table["first_answer"][0] == "[' are']" and table["accuracy"][0] > 0.9
    for ids in ((403, 310), (525, 374), (60_000, 318)):  # Pythia's, Qwen's, and one outside the vocabulary.
        with pytest.raises(dl.InputError, match="another tokenizer"):
            dl.behaviour(gpt2, make_id_prompts(*ids))


def test_greater_than_takes_no_space_and_runs_through_late_mlps(gpt2):
    prompts = dl.read_prompts(ROOT / "data/tasks/greater_than.csv")[:12]
    table = dl.behaviour(gpt2, prompts, metric="prob_diff")
    assert "no space" in table.attrs["notes"][0] and table["top1"][0] == 1
    mlps = dl.patch(gpt2, prompts, "whole_mlp", metric="prob_diff").query("layer > 0")
    assert set(mlps.nlargest(2, "score")["name"]) == {"m9", "m10"}  # As in Hanna et al. (2023).
    assert "after a space" in dl.behaviour(gpt2, PLURALS).attrs["notes"][0]


def test_edges_match_the_eap_ig_package():
    """Reference values on our IOI prompts with a start token: effects from the even rows, curves on the odd ones."""
    model = dl.load_model("openai-community/gpt2", start_token=True)
    prompts = dl.read_prompts(ROOT / "data/tasks/ioi.csv")
    table = dl.edges(model, prompts[::2])
    expected_effects = {
        ("a9.h9", "logits"): 4.06774,
        ("input", "m0"): 3.14982,
        ("a9.h9", "a11.h10<q>"): -1.33089,
        ("a5.h5", "a8.h6<v>"): 0.94286,
        ("m3", "m4"): -0.27576,
    }
    effects = table.set_index(["sender", "receiver"])["effect"]
    assert {edge: effects[edge] for edge in expected_effects} == pytest.approx(expected_effects, abs=1e-3)
    for order, expected in (("size", [0.0902, 0.8079, 0.9779]), ("sign", [0.2948, 1.7437, 2.2275])):
        curve = dl.faithfulness(model, prompts[1::2], table, [32, 324, 649], order)
        assert list(curve["faithfulness"]) == pytest.approx(expected, abs=2e-3)
