"""Reading, validation and tokenization of prompt files."""

import json

import pandas as pd
import pytest

import deduction_lab as dl
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.tables import read_table, write_table

HEADER = ["clean", "corrupt", "answer", "wrong_answer"]
ROWS = [['So, "NA" costs $5', "=1+1; <b>", "NA", "None"], ["007", "null", "007", "1.50"]]
CSV = 'clean,corrupt,answer,wrong_answer\n"So, ""NA"" costs $5",=1+1; <b>,NA,None\n007,null,007,1.50\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", "My prompts, second try\n\n" + CSV.replace("\n", "\n,,,\n\n")),
        (
            "a.csv",
            CSV.replace("clean,corrupt,answer,wrong_answer", "Clean, CORRUPT , Answer,Wrong Answer,Notes"),
        ),
        (
            "a.csv",
            'id;clean;corrupt;answer;wrong_answer\n1;So, "NA" costs $5;"=1+1; <b>"; NA;None\n2;007;null;007;1.50',
        ),
        ("a.tsv", "\n".join("\t".join(row) for row in [HEADER, *ROWS])),
        ("a.jsonl", "\n\n".join(json.dumps(dict(zip(HEADER, row, strict=True), tags=[1])) for row in ROWS)),
    ],
)
def test_file_variants_give_the_same_table(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert dl.read_prompts(tmp_path / name).to_numpy().tolist() == ROWS


def test_parquet_gives_the_same_table(tmp_path):
    pd.DataFrame(ROWS, columns=[name.title() for name in HEADER]).to_parquet(tmp_path / "a.parquet")
    assert dl.read_prompts(tmp_path / "a.parquet").to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"good,bad\na,b", "no column holds `clean`. The columns are: good, bad. .*`columns: {clean: NAME}`"),
        (
            b"prompt,text,answer\na,b,c",
            "both `prompt` and `text` could be `clean`.*`columns: {clean: prompt}`",
        ),
        (b"clean,answer_id\na,12\nb,is", "row 2, `answer_id`: 'is' is not a token id"),
        (b"clean,answer\na,\"['a', 'b'\"", "row 1, `answer`: .* looks like a list"),
        (b"clean,answer\na,b\nclean,answer\nc,d", "row 2 repeats the header"),
        (b"clean,answer\n" + b" a,b\n" * 20 + b"c,d", "nearly all prompts begin with a space.* row 21"),
        (b"", "no header"),
        (CSV.encode() + b"a,b,,d", "row 3 has no `answer`"),
        (CSV.encode() + b"So, a,So, b,c,d", "row 3 has 6 cells under 4 headers"),
        (CSV.encode() + b'"a,b,c,d', "row 3 has unbalanced quotes"),
        (b"clean,corrupt,answer,wrong_answer,Clean\na,b,c,d,e", "`clean` appears twice"),
        (b"clean,corrupt,answer,wrong_answer\n", "no rows"),
        (CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_file_error_names_the_path_and_cause(tmp_path, content, message):
    (tmp_path / "prompts.csv").write_bytes(content)
    with pytest.raises(dl.InputError, match=f"prompts.csv: .*{message}"):
        dl.read_prompts(tmp_path / "prompts.csv")


def test_result_tables_keep_text_as_text(tmp_path):
    table = pd.DataFrame({"token": ["=1+1", "NA", "007", "'s", "-x"], "name": "11.10", "score": -0.5})
    write_table(table, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "'=1+1,11.10,-0.5"
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.csv"), table)


VALID_ROW = ["All A are B", "All A are C", "B", "C"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["All A", "All A", "B", "C"], r"`clean` and `corrupt` are identical: \['All', ' A'\]"),
        (["All A", "All B", "C", " C"], r"`answer` and `wrong_answer` are identical: \[' C'\]"),
        (
            ["All" + " A" * 128, "All" + " B" * 128, "B", "C"],
            r"129 tokens, more than .* context of 128: \['All'",
        ),
    ],
)
def test_invalid_row_error_names_the_row(tiny_model, row, message):
    with pytest.raises(dl.InputError, match=f"^row 7: .*{message}"):
        dl.patch(tiny_model("gpt2"), pd.DataFrame([VALID_ROW] * 6 + [row, VALID_ROW], columns=HEADER))


def test_too_many_prompts_are_refused(tiny_model):
    with pytest.raises(dl.InputError, match="limit of 100,000"):
        dl.patch(tiny_model("gpt2"), pd.DataFrame([VALID_ROW] * 100_001, columns=HEADER))


@pytest.mark.parametrize(
    ("family", "start_token", "prefix", "start_token_count"),
    [
        ("gpt2", None, "", 0),
        ("gpt2", True, "", 1),
        ("gpt2", True, "<s>", 1),
        ("llama", None, "", 1),
        ("llama", None, "<s>", 1),
        ("llama", True, "", 1),
        ("llama", False, "", 0),
    ],
)
def test_start_token(tiny_model, family, start_token, prefix, start_token_count):
    tokenizer = tiny_model(family, start_token=start_token).tokenizer
    [row] = tokenize_all_rows(
        tokenizer, pd.DataFrame([[prefix + "All A", prefix + "All B", "B", "C"]], columns=HEADER)
    )
    assert [tokenizer.decode_token(token) for token in row.clean] == ["<s>"] * start_token_count + [
        "All",
        " A",
    ]
    assert tokenizer.find_token_spans(prefix + "All A", [(len(prefix) + 4, len(prefix) + 5)]) == [
        range(start_token_count + 1, start_token_count + 2)
    ]


def test_a_space_token_before_a_digit_is_appended_to_the_prompt(tiny_model):
    tokenizer = tiny_model("gpt2").tokenizer
    [row] = tokenize_all_rows(tokenizer, pd.DataFrame([["All A", "All B", "3", "4"]], columns=HEADER))
    assert [tokenizer.decode_token(token) for token in [*row.clean, *row.answers]] == ["All", " A", " ", "3"]


@pytest.mark.parametrize(
    ("ending", "answer", "answer_space", "expected"),
    [
        (" are", "C", True, " C"),
        (" are", "C", False, "C"),
        (" are $", "C", True, "C"),
        (' are "', "C", True, "C"),
        (' are."', "C", True, " C"),
        (" are\n", "C", True, "C"),
        (" are", ".", True, "."),
    ],
)
def test_the_space_before_an_answer(tiny_model, ending, answer, answer_space, expected):
    model = tiny_model("gpt2", answer_space=answer_space)
    tokenizer = model.tokenizer
    [row] = prepare_prompts(
        model, pd.DataFrame([["All A" + ending, "All B" + ending, answer, "D"]], columns=HEADER)
    ).rows
    assert "".join(map(tokenizer.decode_token, [*row.clean, *row.answers])) == "All A" + ending + expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('clean,corrupt\n" Oslo is"," Rome is"\n" Bonn is"," Nice is"', " "),
        ("clean,corrupt\n Oslo is, Rome is\n  Bonn is , Nice is", " "),
        ('id, clean, corrupt\n1, " Oslo is", " Rome is"\n2, " Bonn is", " Nice is"', " "),
        ("id, clean, corrupt\n1, Oslo is, Rome is\n2, Bonn is, Nice is", ""),
        ("clean,corrupt\nOslo is, Rome is\nBonn is, Nice is", ""),
        ("clean,corrupt\n Oslo is, Rome is\nBonn is,Nice is", ""),
    ],
)
def test_a_common_leading_space_is_kept(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    prompts = dl.read_prompts(tmp_path / "a.csv")
    assert prompts.to_numpy().ravel().tolist() == [
        f"{expected}{city} is" for city in ("Oslo", "Rome", "Bonn", "Nice")
    ]


PAIR = {"clean": "a b", "corrupt": "a c"}
SETS = {**PAIR, "answer": ["x", "it's"], "wrong_answer": "07"}
IDS = {**PAIR, "answer_id": [3, 4], "wrong_answer_id": 5}
ROME = {
    "prompt": "{} is in",
    "subject": "Oslo",
    "target_true": {"str": "Norway"},
    "target_new": {"str": "Peru"},
}


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.csv", ',clean,corrupted,correct_idx,incorrect_idx\n0,a b,a c,"[3, 4]",5.0', {}, IDS),
        ("a.csv", "clean,corrupted,answers_idx,corrupted_answers_idx\na b,a c,[3 4],[5]", {}, IDS),
        (
            "a.csv",
            """clean,corrupted,answers,corrupted_answers\na b,a c,"['x', ""it's""]",['07']""",
            {},
            SETS,
        ),
        ("a.tsv", """clean\tcorrupt\tanswers\twrong\na b\ta c\t['x' "it's"]\t[07]""", {}, SETS),
        ("a.json", [{**PAIR, "answers": [" x", " it's"], "wrong_answers": ["07"]}], {}, SETS),
        ("a.json", {"note": "n", "labels": ["a"], "prompts": [SETS]}, {}, SETS),
        ("a.json", {name: {"0": cell} for name, cell in IDS.items()}, {}, IDS),
        ("a.jsonl", SETS, {}, SETS),
        ("a.tsv", """clean\tcorrupt\tanswers\twrong\na b\ta c\t('x', "it's")\t[np.str_('07')]""", {}, SETS),
        ("a.csv", "clean,corrupt,answer_id,wrong_answer_id,correct\na b,a c,[3 4],5,True", {}, IDS),
        ("a.json", {"columns": list(PAIR), "index": [0], "data": [list(PAIR.values())]}, {}, PAIR),
        (
            "a.json",
            {"clean_prefix": "a b", "patch_prefix": "a c", "clean_answer": " x"},
            {},
            {**PAIR, "answer": "x"},
        ),
        (
            "a.jsonl",
            {"sentence_good": "z", "two_prefix_prefix_good": "a b", "two_prefix_prefix_bad": "a c"},
            {},
            PAIR,
        ),
        (
            "a.json",
            [{"requested_rewrite": ROME}],
            {},
            {"clean": "Oslo is in", "answer": "Norway", "wrong_answer": "Peru"},
        ),
        ("a.csv", "clean,corrupted,Hard One,label\na b,z,a c,52", {"columns": {"corrupt": "hard one"}}, PAIR),
        ("a.csv", "A title\nGood;Bad\na b;a c", {"columns": {"clean": "good", "corrupt": "bad"}}, PAIR),
        (
            "a.csv",
            "clean,answer\na b,3",
            {"columns": {"answer_id": "answer"}},
            {"clean": "a b", "answer_id": 3},
        ),
        ("a.csv", "clean,answer,answer_id\na b,[MASK],17", {}, {"clean": "a b", "answer": "[MASK]"}),
        ("a.csv", "clean,corrupt,Verb\na b,a c, b", {"positions": ["verb"]}, {**PAIR, "position:verb": "b"}),
    ],
)
def test_other_tools_formats_are_normalized(tmp_path, name, content, options, expected):
    (tmp_path / name).write_text(
        content if isinstance(content, str) else json.dumps(content, indent=name[2:] == "json" or None)
    )
    prompts = dl.read_prompts(tmp_path / name, **options)
    assert prompts.to_dict("records") == [expected]
    prompts.to_parquet(tmp_path / "again.parquet")
    assert dl.read_prompts(tmp_path / "again.parquet").to_dict("records") == [expected]


def test_a_missing_column_is_named_when_it_is_needed(tiny_model, tmp_path):
    (tmp_path / "a.csv").write_text("clean,corrupted,label\nAll A are,All B are,52")
    model, prompts = tiny_model("gpt2"), dl.read_prompts(tmp_path / "a.csv")
    with pytest.raises(
        dl.InputError, match=r"no column holds `answer`.* clean, corrupted, label.*threshold.*`kl`"
    ):
        dl.patch(model, prompts)
    assert dl.patch(model, prompts, "residual", metric="kl")["score"].iloc[-1] == pytest.approx(1, abs=1e-3)
    with pytest.raises(dl.InputError, match=r"no column holds `wrong_answer`.*`log_prob`"):
        dl.patch(model, prompts.assign(answer="C"))
    clean_only = prompts[["clean"]].assign(answer="C")
    assert list(dl.behaviour(model, clean_only, metric="log_prob")["run"]) == ["clean"]
    with pytest.raises(dl.InputError, match="no column holds `corrupt`, which patching needs"):
        dl.patch(model, clean_only, metric="log_prob")


def test_multi_token_answers_are_compared_at_the_first_difference(tiny_model, caplog):
    model = tiny_model("gpt2")
    multi_token = pd.DataFrame(
        [["All A", "All B", "are C D", "are E"], ["No A", "No B", "C D", "E D"]], columns=HEADER
    )
    single_token = pd.DataFrame(
        [["All A are", "All B are", "C", "E"], ["No A", "No B", "C", "E"]], columns=HEADER
    )
    pd.testing.assert_frame_equal(dl.patch(model, multi_token), dl.patch(model, single_token))
    assert "first token in which they differ: in row 1, [' C'] against [' E']" in caplog.text


def test_pairs_of_unequal_length_are_excluded_and_listed(tiny_model, caplog):
    model, unequal = tiny_model("gpt2"), ["All A are B", "All A are", "B", "C"]
    actual = dl.patch(model, pd.DataFrame([VALID_ROW, unequal, VALID_ROW, unequal], columns=HEADER))
    pd.testing.assert_frame_equal(actual, dl.patch(model, pd.DataFrame([VALID_ROW] * 2, columns=HEADER)))
    assert actual.attrs["left_out"] == [2, 4] and "Left out 2 of 4 pairs" in caplog.text
    with pytest.raises(dl.InputError, match=r"^row 2: .*have 4 and 3 tokens.* 2 of 3: rows 2, 3"):
        dl.patch(model, pd.DataFrame([VALID_ROW, unequal, unequal], columns=HEADER))


def test_a_chat_template_wraps_the_prompt_and_opens_the_assistant_turn(tiny_directory, tiny_model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_directory("llama"))
    tokenizer.chat_template = (
        "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:\n{% endif %}"
    )
    model = dl.load_model(tiny_directory("llama"), tokenizer=tokenizer, chat=True)
    [row] = prepare_prompts(
        model, pd.DataFrame([[*VALID_ROW, "A"]], columns=[*HEADER, "term"]), ["term"]
    ).rows
    assert tokenizer.decode([*row.clean, *row.answers]) == "<s>user: All A are B\nassistant:\nB"
    assert tokenizer.decode([row.clean[position] for position in row.words["term"]]) == " A"


def test_indistinguishable_answers_are_excluded(tiny_model, caplog):
    rows = [VALID_ROW, ["All A", "All C", "B C", "B"], VALID_ROW, ["All A", "All C", "B C", "['B D', 'E']"]]
    assert dl.patch(tiny_model("gpt2"), pd.DataFrame(rows, columns=HEADER)).attrs["left_out"] == [2, 4]
    assert "whose answers no one token tells apart: rows 2, 4" in caplog.text
    with pytest.raises(dl.InputError, match=r"row 1: one answer, \[' B'\], is only the beginning of another"):
        dl.patch(tiny_model("gpt2"), pd.DataFrame(rows[1:2], columns=HEADER))


def test_a_prompt_with_a_malformed_message_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"prompt": [{"role": "user"}], "answer": "a"}\n' * 2)
    with pytest.raises(dl.InputError, match=r"row 1, `clean`: .* is no chat message"):
        dl.read_prompts(tmp_path / "a.jsonl")
