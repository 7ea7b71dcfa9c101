import re
from itertools import product

import pandas as pd
import pytest

from deduction_lab import InputError
from deduction_lab.locations import ROOT
from deduction_lab.studies.syllogism import corruptions
from deduction_lab.studies.syllogism.schemes import SCHEMES, make_propositions, make_template
from deduction_lab.studies.syllogism.terms import (
    ROLES,
    SYMBOLS,
    build_dataset,
    read_terms,
    sample_symbol_terms,
    split_terms,
)


def is_true_in_world(sentence, world):
    quantifier, left, negated, right = re.fullmatch(r"(\w+) (\w) are (not )?(\w)", sentence).groups()
    members = [(right in individual) != bool(negated) for individual in world if left in individual]
    return {"All": all(members), "No": not any(members), "Some": any(members)}[quantifier]


def test_exactly_these_15_of_the_256_are_valid_without_existential_import():
    kinds = ["", "s", "m", "p", "sm", "sp", "mp", "smp"]
    worlds = [
        [kind for kind, is_present in zip(kinds, bits, strict=True) if is_present]
        for bits in product([0, 1], repeat=8)
    ]
    valid = set()
    for *mood, figure in product("AEIO", "AEIO", "AEIO", "1234"):
        code = f"{''.join(mood)}-{figure}"
        minor, major, conclusion = (
            text.format(s="s", m1="m", m2="m", p="p") for text in make_propositions(code)
        )
        if all(
            is_true_in_world(conclusion, world)
            for world in worlds
            if is_true_in_world(minor, world) and is_true_in_world(major, world)
        ):
            valid.add(code)
    assert valid == set(SCHEMES) and len(valid) == 15


@pytest.mark.parametrize(
    ("code", "prompt"),
    [
        ("AAA-1", "All A are B. All B are C. Therefore, all A are"),
        ("AOO-2", "Some A are not B. All C are B. Therefore, some A are not"),
        ("IAI-3", "All B are A. Some B are C. Therefore, some A are"),
        ("IAI-4", "All B are A. Some C are B. Therefore, some A are"),
        ("AEE-4", "No B are A. All C are B. Therefore, no A are"),
    ],
)
def test_prompts_are_those_of_table_3(code, prompt):
    assert make_template(code).format(s="A", m1="B", m2="B", p="C") == prompt


@pytest.fixture
def tokenizer(tiny_model):
    return tiny_model("gpt2").tokenizer


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["symbolic", "digits", "consistent", "inconsistent"])
def test_sets_have_90_rows_and_unused_replacements(tokenizer, name, seed):
    symbols = SYMBOLS.get(name, "")
    terms = (
        sample_symbol_terms(symbols, 15, seed)
        if symbols
        else read_terms(ROOT / f"data/terms/belief_{name}.csv")
    )
    table = build_dataset(terms, tokenizer, seed, symbols)
    assert len(table.drop_duplicates(ROLES)) == 90
    assert (table[[*ROLES, "new_middle"]].nunique(axis="columns") == 4).all()
    assert (table[[*ROLES, *(f"other_{role}" for role in ROLES)]].nunique(axis="columns") == 6).all()
    assert set(table["new_middle"]) <= set(symbols or table["middle"])
    pd.testing.assert_frame_equal(table, build_dataset(terms, tokenizer, seed, symbols))


def test_corruptions_and_quantifier_templates_give_the_expected_prompts():
    columns = [*ROLES, "new_middle", *(f"other_{role}" for role in ROLES)]
    terms = pd.DataFrame([list("ABCDEFG")] * 24, columns=columns)
    assert [corruptions.make_prompts(terms, kind)["corrupt"][0] for kind in ("middle", "all", "subject")] == [
        "All A are B. All D are C. Therefore, all A are",
        "All E are F. All F are G. Therefore, all E are",
        "All E are B. All B are C. Therefore, all E are",
    ]
    assert list(corruptions.make_prompts(terms, "all").iloc[0])[2:] == ["C", "B", "A B C"]
    reworded = corruptions.make_prompts(terms, templates=corruptions.make_quantifier_templates())["clean"]
    assert reworded[0] == "Every A is B. All B are C. Therefore, all A are"
    assert reworded[23] == "All A are B. Each B is C. Therefore, all A are"


@pytest.mark.parametrize(("family", "offset"), [("gpt2", 0), ("llama", 1)])
def test_term_positions_account_for_the_start_token(tiny_model, family, offset):
    positions = corruptions.find_term_positions(
        sample_symbol_terms("ABCD", 2, 0), tiny_model(family).tokenizer
    )
    assert positions == {
        1 + offset: "s",
        3 + offset: "m1",
        6 + offset: "m2",
        8 + offset: "p",
        13 + offset: "s",
    }


def test_the_authors_format_is_read(tmp_path):
    (tmp_path / "a.csv").write_text(
        'input,label,A,B,C\n"All cats are pets. So, all", toys, cats, pets, toys\n'
    )
    assert read_terms(tmp_path / "a.csv").to_dict("records") == [
        {"subject": "cats", "middle": "pets", "predicate": "toys"}
    ]
    (tmp_path / "a.csv").write_text("subject,middle,predicate\na,b,c\na,b,a")
    with pytest.raises(InputError, match="row 2 repeats a term"):
        read_terms(tmp_path / "a.csv")


def test_rows_with_multi_token_terms_are_dropped_and_counted(tokenizer):
    terms = read_terms(ROOT / "data/terms/belief_consistent.csv")
    terms.loc[3, "middle"] = "xylophonists"
    table = build_dataset(terms, tokenizer, 0)
    assert len(table) == 89 and set(table["left_out"]) == {1} and "xylophonists" not in table.to_numpy()
    with pytest.raises(InputError, match="too few different terms"):
        build_dataset(terms.head(1), tokenizer, 0)


def test_held_out_triples_are_disjoint_whether_sampled_or_read():
    first, second = (sample_symbol_terms(SYMBOLS["symbolic"], 15, 3, skip) for skip in (0, 15))
    parts = split_terms(pd.concat([first, second]).sample(frac=1, random_state=0))
    for one, other in ((first, second), parts.values()):
        assert len(one) == len(other) == 90
        assert not set(map(frozenset, one.to_numpy())) & set(map(frozenset, other.to_numpy()))


def test_counterbalancing_makes_each_word_the_answer_as_often_as_the_wrong_answer():
    terms = read_terms(ROOT / "data/terms/belief_consistent.csv").assign(new_middle="hats")
    written, balanced = (
        corruptions.make_prompts(terms),
        corruptions.make_prompts(corruptions.counterbalance_terms(terms)),
    )
    assert sorted(written["answer"]) != sorted(written["wrong_answer"])
    assert sorted(balanced["answer"]) == sorted(balanced["wrong_answer"])
    assert list(balanced["clean"][::2]) == list(written["clean"])
    assert list(balanced["group"][::2]) == list(balanced["group"][1::2])
