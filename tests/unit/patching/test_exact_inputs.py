"""Prompts, answers and checkpoints are read as they were saved, or refused with the cause."""

import json
import selectors
import shutil
import socket

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import deduction_lab as dl
from deduction_lab.patching.hub import fetch_model
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.patching.prompts import normalize_prompts
from deduction_lab.studies.syllogism.terms import read_terms


@pytest.fixture
def read_text(tmp_path):
    def read_file(content, name="a.csv", **options):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        prompts = dl.read_prompts(tmp_path / name, **options)
        pd.testing.assert_frame_equal(normalize_prompts(prompts), prompts)
        return prompts.to_numpy().tolist()

    return read_file


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("clean,corrupt\n1 = ,2 = \n3 = ,4 = ", [["1 = ", "2 = "], ["3 = ", "4 = "]]),
        ('clean,corrupt\n"a\n\t"," b"\nc,d ', [["a\n\t", " b"], ["c", "d"]]),
        ("clean ,corrupt \na ,b ", [["a", "b"]]),
        ("clean,answer\na\xa0,(1)", [["a", "(1)"]]),
        ([{"clean": "a\t", "answer": True, "wrong": "[1]"}], [["a\t", "true", "[1]"]]),
        ([{"clean": "a", "answer": "\t", "wrong": "[1, 2]"}], [["a", "\t", ["[1, 2]"]]]),
    ],
)
def test_text_is_exact(read_text, content, expected):
    assert read_text(content, "a.csv" if isinstance(content, str) else "a.json") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("clean,corrupt\na ,b \nc,d", "row 1: the prompt ends in ' '"),
        ("clean\na\u200bb", "row 1.*ZERO WIDTH SPACE"),
        ("PK\x03\x04", "Excel"),
        ("clean\n[1 2 ... 9]", "abbreviated"),
        ("clean\n1621 1403 1980", "could be token ids or text"),
        ('clean,choices,answer\nPick:,"[""x"", ""y""]",1', "answer_index: answer"),
        ('clean,answer\n"A. x\nB. y\nAnswer:",0', "answer_index: answer"),
        ('clean,answer\n"(a) x (b) y Answer:",0', "answer_index: answer"),
        ('clean,choices,answer\n"0 + 5 =\nA. 5\nB. 6\nAnswer:","[""5"", ""6""]",0', "answer_index: answer"),
        ("clean,option1,option2,answer\nPick:,x,y,B", 'choices: "option1, option2"'),
        ("clean,position:last\na b,b", "reserved"),
    ],
)
def test_ambiguous_files_are_refused(read_text, content, message):
    with pytest.raises(dl.InputError, match=message):
        read_text(content)


def test_struct_columns_are_flattened_and_an_index_selects_a_choice(tmp_path):
    rows = [{"prompt": "A. x\nB. y\nAnswer:", "item": {"choices": ["x", "y"], "key": key}} for key in (0, 1)]
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    for columns, expected in (({}, ["A", "B"]), ({"choices": "item.choices"}, ["x", "y"])):
        prompts = dl.read_prompts(tmp_path / "a.parquet", {"answer_index": "item.key", **columns})
        assert list(prompts["answer"]) == expected == list(prompts["wrong_answer"])[::-1]


@pytest.mark.parametrize("prompt", ["(a) x (b) y", "a) x b) y", "Pick:\na. x\nb. y\n"])
def test_an_index_selects_a_lowercase_letter(read_text, prompt):
    rows = read_text([{"clean": prompt, "key": 1}], "a.json", columns={"answer_index": "key"})
    assert rows == [[prompt, "b", "a"]]


@pytest.mark.parametrize(
    "row",
    [{"clean": "a: 1 b: 2 Add a. Add b. Sum:"}, {"clean": "A. 3\nB. 4\nValue:", "choices": ["3", "4"]}],
)
def test_a_digit_that_is_no_index_stays_the_answer(read_text, row):
    assert read_text([row | {"answer": 3}], "a.json") == [[row["clean"], "3"]]


def test_arguments_of_the_wrong_type_are_refused(read_text, tiny_model, lettered_prompts):
    with pytest.raises(dl.InputError, match="`columns` must map"):
        read_text("clean\na", columns=["clean"])
    with pytest.raises(dl.InputError, match="the edges must be a table"):
        dl.faithfulness(tiny_model("gpt2"), lettered_prompts, None)


@pytest.mark.parametrize("content", ["x,y,z\nK,L,M\nC,A,B\nD,E,F", "C,A,B\nD,E,F"])
def test_a_row_of_terms_is_not_taken_for_the_header(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(dl.InputError, match="subject, middle, predicate"):
        read_terms(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "convert",
    [list, str, np.array, torch.tensor, lambda x: str(np.array(x)), lambda x: str(torch.tensor([x]))],
)
def test_token_ids_give_the_logits_of_a_plain_forward_pass(tiny_directory, tiny_model, convert):
    ids = [40, 7, 300, 12]
    logits = AutoModelForCausalLM.from_pretrained(tiny_directory("llama"))(torch.tensor([ids])).logits[0, -1]
    prompts = pd.DataFrame({"clean": pd.Series([0]).map(lambda _: convert(ids)), "answer": 50, "wrong": 60})
    actual = dl.behaviour(tiny_model("llama"), prompts)["logit_diff"][0]
    assert actual == pytest.approx((logits[50] - logits[60]).item(), abs=1e-4)


def test_ids_that_contradict_the_answers_text_are_refused(tiny_model):
    model = tiny_model("gpt2")
    [[right], [wrong]] = model.tokenizer.encode_texts([" B", " C"])
    prompts = pd.DataFrame(
        {"clean": ["All A\xa0are\u0301"], "answer": "B", "correct_idx": right, "incorrect_idx": wrong}
    )
    prompt_set = prepare_prompts(model, prompts)
    assert prompt_set.rows[0].wrong_answers == (wrong,) and "NO-BREAK SPACE" in prompt_set.notes[0]
    assert "(NFD)" in prompt_set.notes[1]
    with pytest.raises(dl.InputError, match="another tokenizer"):
        prepare_prompts(model, prompts.assign(correct_idx=wrong))


MESSAGES = [{"role": "system", "content": "A is"}, {"role": "user", "content": "B"}]
SWITCH = "{% if enable_thinking is false %}</think>{% endif %}"


@pytest.mark.parametrize(
    ("ending", "options", "prompt", "expected"),
    [
        (SWITCH, {}, "A", "A;<think>\n</think>"),
        (SWITCH, {"enable_thinking": True}, "A", "A;<think>\n"),
        ("", {}, MESSAGES, "A is;B;<think>\n\n</think>\n\n"),
        ("{{ tone }}", {"tone": "So"}, json.dumps(MESSAGES), "A is;B;<think>\nSo"),
        ("", {}, [*MESSAGES, {"role": "assistant", "content": "It is"}], "A is;B;It is"),
    ],
)
def test_chat_prompts_end_where_the_answer_begins(tiny_directory, ending, options, prompt, expected):
    tokenizer = AutoTokenizer.from_pretrained(tiny_directory("gpt2"))
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.content }};{% endfor %}"
        "{% if add_generation_prompt %}{{ '<think>\\n' }}" + ending + "{% endif %}"
    )
    model = dl.load_model(tiny_directory("gpt2"), tokenizer=tokenizer, chat=True, chat_options=options)
    [row] = prepare_prompts(model, pd.DataFrame({"clean": [prompt], "term": "A"}), ["term"]).rows
    assert tokenizer.decode(row.clean) == expected and row.words["term"] == range(1)


def test_last_is_the_last_token_also_in_a_named_word(tiny_model):
    prompts = pd.DataFrame({"clean": ["All A are B", "No B are"], "corrupt": ["All C are B", "No D are"]})
    named, unnamed = (
        dl.patch(tiny_model("gpt2"), table.assign(answer="E", wrong="F"), positions="last", metric="kl")
        for table in (prompts.assign(**{"position:term": "B"}), prompts)
    )
    np.testing.assert_allclose(named["effect"], unnamed["effect"], atol=1e-5)


@pytest.mark.parametrize(
    ("key", "is_ignorable"),
    [
        ("transformer.h.0.attn.c_attn.lora_A.weight", False),
        ("transformer.h.0.mlp.c_fc.weight_scale", False),
        ("transformer.h.3.ln_1.weight", False),
        ("transformer.h.0.attn.masked_bias", True),
        ("vision_tower.patch.weight", True),
        ("mtp.fc.weight", True),
    ],
)
def test_unused_checkpoint_keys(tiny_directory, tmp_path, capfd, key, is_ignorable):
    directory = shutil.copytree(tiny_directory("gpt2"), tmp_path / "model")
    save_file(
        load_file(tiny_directory("gpt2") / "model.safetensors") | {key: torch.ones(2)},
        directory / "model.safetensors",
    )
    capfd.readouterr()
    if is_ignorable:
        assert dl.load_model(directory).layers == 3 and "it/s" not in capfd.readouterr().err
    else:
        with pytest.raises(dl.InputError, match=key):
            dl.load_model(directory)


def test_a_local_directory_has_no_revision(tiny_directory):
    with pytest.raises(dl.InputError, match="no revisions"):
        dl.load_model(tiny_directory("gpt2"), revision="step1000")


@pytest.mark.parametrize("revision", [None, "a" * 40])
def test_an_offline_cache_needs_no_licence_file(tiny_directory, tmp_path, monkeypatch, revision):
    from huggingface_hub import _snapshot_download as hub_download

    repository, commit = tmp_path / "models--some--model", "a" * 40
    snapshot = shutil.copytree(tiny_directory("gpt2"), repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    names = ["LICENSE.txt", *(file.name for file in snapshot.iterdir())]
    entries = {name: hub_download.TreeCacheEntry(size=1, blob_id="b" * 40) for name in names}
    hub_download.write_tree_cache(str(repository), commit, entries)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert fetch_model("some/model", revision).folder == str(snapshot)
    (snapshot / "tokenizer_config.json").unlink()
    with pytest.raises(dl.InputError, match="did not supply"):
        fetch_model("some/model", revision)


def test_a_hub_timeout_of_years_does_not_overflow(tiny_directory, monkeypatch):
    from huggingface_hub import constants

    def download_snapshot(*_, **__):
        sender, receiver = socket.socketpair()
        with sender, receiver, selectors.DefaultSelector() as selector:
            selector.register(sender, selectors.EVENT_WRITE)
            selector.select(constants.HF_HUB_ETAG_TIMEOUT)
        return tiny_directory("gpt2")

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    assert fetch_model("some/model").folder == str(tiny_directory("gpt2"))
