"""The tokens and the labels of a heat map's columns."""

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import torch
from plain_hooks import build_references, load_hf_model

import deduction_lab as dl

NAMED = pd.DataFrame(
    [
        ("All A are B. Some A are", "All C are B. Some C are", "B", "C", "A", "B", "A"),
        ("No E F are not D. All D are", "No G H are not D. All D are", "E", "G", "D#1", "E F", "D#2"),
    ],
    columns=["clean", "corrupt", "answer", "wrong_answer", "Term", "other", "again"],
)
NAMES = ["term", "other", "again"]
# The tokens of each column, in each of the two prompts.
TOKENS = {
    "first": ([0], [0]),
    "other": ([3], [1, 2]),
    "after other": ([4, 5], [3, 4]),
    "term": ([1], [5]),
    "after term": ([2], [6, 7]),
    "again": ([6], [8]),
    "last": ([7], [9]),
}


def test_sweeps_and_attention_align_by_named_words(tiny_directory, tiny_model, tmp_path):
    NAMED.to_csv(tmp_path / "a.csv")
    model, prompts = tiny_model("gpt2"), dl.read_prompts(tmp_path / "a.csv", positions=NAMES)
    references = build_references(load_hf_model(tiny_directory("gpt2")), model, prompts)

    def compute_expected(label, site, **options):
        return np.mean(
            [
                reference.compute_denoising_effect(site, token_indices, **options)
                for reference, token_indices in zip(references, TOKENS[label], strict=True)
            ]
        )

    table = dl.patch(model, prompts, "residual").query("layer == 0")
    assert list(table["token"]) == list(TOKENS)
    np.testing.assert_allclose(
        table["effect"], [compute_expected(label, ("resid", 0)) for label in TOKENS], atol=1e-5
    )
    heads = dl.patch(model, prompts, positions="term").set_index("name")
    assert heads["effect"]["a0.h2"] == pytest.approx(compute_expected("term", ("z", 0), heads=[2]), abs=1e-5)
    mlp_scores = dl.patch(model, NAMED, "mlp", positions=["other"])
    assert mlp_scores["effect"][0] == pytest.approx(compute_expected("other", ("mlp", 0)), abs=1e-5)

    outputs = [
        reference.model(torch.tensor([reference.row.clean]), output_attentions=True)
        for reference in references
    ]
    rows = [
        output.attentions[1][0, 2, query].detach()
        for output, [query] in zip(outputs, TOKENS["again"], strict=True)
    ]
    sums = [
        np.mean([row[token_indices].sum() for row, token_indices in zip(rows, tokens, strict=True)])
        for tokens in TOKENS.values()
    ]
    np.testing.assert_allclose(
        dl.attention(model, prompts, ["1.2"], query="again")["attention"], sums, atol=1e-5
    )


@pytest.mark.parametrize(
    ("word", "message"),
    [("A", "has 2 times; write A#1"), ("Z", "has that word 0 times"), ("Al", "0 times"), ("A#3", "2 times")],
)
def test_a_missing_or_ambiguous_word_is_refused(tiny_model, word, message):
    with pytest.raises(dl.InputError, match=f"row 1: `term` .*{message}"):
        dl.patch(tiny_model("gpt2"), NAMED[:1].assign(Term=word), positions="term")


def test_no_column_is_labelled_with_a_token_that_most_rows_lack(tiny_model):
    clean = ["<s>All A are", "<s>No B are", "<s>No C are", "<s>Some D E F G are"]
    prompts = pd.DataFrame({"clean": clean, "corrupt": [text.replace("are", "is") for text in clean]})
    model = tiny_model("gpt2")
    assert list(dl.patch(model, prompts, "mlp", metric="kl").query("layer == 0")["token"]) == [
        *("(last−6)", "(last−5)", "(last−4)", "[<s>]", "(last−2)", "(last−1)", "are")
    ]
    # In attention, every prompt's first token is in the first column, and in no other.
    assert list(dl.attention(model, prompts, ["0.0"])["token"][:4]) == [
        "<s>",
        "(last−5)",
        "(last−4)",
        "(last−3)",
    ]


def test_a_partial_character_is_labelled_with_its_bytes(tiny_model):
    table = dl.attention(tiny_model("gpt2"), pd.DataFrame({"clean": ["All é"]}), ["0.0"])
    assert list(table["token"][-2:]) == ["\\xc3", "\\xa9"]


def test_every_table_is_plotted_without_changing_rcparams(tiny_model, lettered_prompts, tmp_path):
    model, prompts = tiny_model("gpt2"), lettered_prompts[:4].replace("are", "$x^$", regex=True)
    tables = {
        "logit difference": dl.behaviour(model, prompts),
        "head": dl.patch(model, prompts),
        "Paths into 2.1<q>: blue senders help": dl.patch(model, prompts, "path", receiver="a2.h1<q>"),
        "^": dl.patch(model, prompts, "residual"),
        "layer": dl.patch(model, prompts, "whole_mlp"),
        "attention": dl.attention(model, prompts, ["1.1"]),
        "into query": (edges := dl.edges(model, prompts)),
        "faithfulness": dl.faithfulness(model, prompts, edges),
        "circuit alone": dl.evaluate(model, prompts, ["1.1"]),
    }
    with mpl.rc_context({"backend": "svg", "font.size": 17}):
        before = dict(mpl.rcParams)
        for text, table in tables.items():
            figure = dl.plot(table)
            assert text in {artist.get_text().partition("\n")[0] for artist in figure.findobj(mpl.text.Text)}
        assert figure._repr_png_().startswith(b"\x89PNG") and dict(mpl.rcParams) == before
    with pytest.raises(dl.InputError, match="plot takes a table from"):
        dl.plot(prompts)


def test_last_is_the_last_position_and_not_a_word(tiny_model):
    prompts = pd.DataFrame({"clean": ["All A last are"], "corrupt": ["All B last are"]})
    with torch.inference_mode():
        named, numbered = (
            dl.patch(tiny_model("gpt2"), prompts, "residual", "screened", metric="kl", positions=positions)
            for positions in ("last", np.array([-1]))
        )
    pd.testing.assert_frame_equal(named, numbered)


def test_a_filtered_sweep_keeps_its_layer_and_head_indices(tiny_model, uneven_prompts):
    table = dl.patch(tiny_model("gpt2"), uneven_prompts).query("layer == 2 and head == 3")
    assert dl.plot(table).axes[0].images[0].get_array()[2, 3] == table["score"].item()
