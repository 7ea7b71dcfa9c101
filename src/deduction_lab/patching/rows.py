"""Prompts as tokens: checked row by row, and batched by length so that nothing is ever padded."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import Any

import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching.choices import to_list
from deduction_lab.patching.prompt_cells import Prompt
from deduction_lab.patching.prompts import POSITION_PREFIX, normalize_prompts
from deduction_lab.patching.sampling import label_sampling_units
from deduction_lab.patching.tokens import Tokenizer

_MAX_LISTED_ROWS = 10


@dataclass(frozen=True)
class Row:
    """Where the table has no corrupt prompts, `corrupt` is the clean one."""

    clean: list[int]
    corrupt: list[int]
    answers: tuple[int, ...] = ()
    wrong_answers: tuple[int, ...] = ()
    number: int = 0  # Its index in the table, from 0.
    words: Mapping[str, range] = field(default_factory=dict)  # The tokens of each named position.
    has_truncated_answer: bool = False  # Whether one token stands for an answer of several.
    exclusion_reason: str = ""  # Why the pair cannot be used, if it cannot.
    group: str = (
        ""  # Rows of one group are resampled together, and never split between selection and evaluation.
    )

    @property
    def shared(self) -> int:
        """How many leading tokens the two prompts have in common."""
        return len(_find_common_prefix([self.clean, self.corrupt]))


def _find_common_prefix(lists: Sequence[list[int]]) -> list[int]:
    return [same[0] for same in takewhile(lambda ids: len(set(ids)) == 1, zip(*lists, strict=False))]


def get_row_groups(rows: Sequence[Row]) -> list[str]:
    """Return each row's sampling unit: its `group`, merged with those of its repeats and its reversed pair."""
    pairs = [(tuple(row.clean), tuple(row.corrupt)) for row in rows]
    return label_sampling_units(pairs, [row.group for row in rows])


def split_into_batches(rows: Sequence[Row], tokens: int) -> Iterator[list[int]]:
    """Yield indices into `rows`, in batches of one length and of at most `tokens` tokens, or of one row."""
    order = sorted(range(len(rows)), key=lambda i: (len(rows[i].clean), rows[i].shared))
    for length, group in groupby(order, key=lambda i: len(rows[i].clean)):
        indices = list(group)
        count = -(-len(indices) // max(1, tokens // length))
        for part in range(count):
            yield indices[part * len(indices) // count : (part + 1) * len(indices) // count]


def format_row_numbers(numbers: Sequence[int], limit: int = _MAX_LISTED_ROWS) -> str:
    """Return at most `limit` of the row indices `numbers` as text for a message, counting from 1."""
    return ", ".join(str(number + 1) for number in numbers[:limit]) + ", …" * (len(numbers) > limit)


def _encode_answers(
    tokenizer: Tokenizer, cells: Mapping[Any, Any], name: str, prompt: str, add_space: bool
) -> list[list[int]]:
    """Return the tokens of each answer in the column `name`, or else in its column of ids."""
    if name not in cells and f"{name}_id" in cells:
        ids = to_list(cells[f"{name}_id"])
        tokenizer.check_token_ids(ids, f"{name}_id")
        return [[token] for token in ids]
    words = to_list(cells.get(name, []))
    encodings = tokenizer.encode_continuations(prompt, words, add_space) if words else []
    if not all(encodings):
        raise InputError(f"`{name}` {words[encodings.index([])]!r} merges with the prompt's last token")
    return encodings


class _IndistinguishableAnswersError(Exception):
    """No one token tells the right answers from the wrong ones."""


def _find_deciding_tokens(
    tokenizer: Tokenizer, right: list[list[int]], wrong: list[list[int]]
) -> tuple[list[int], tuple[int, ...], tuple[int, ...]]:
    """Return the answers' common prefix, which is appended to the prompts, and the right and wrong next tokens."""
    if same := [ids for ids in right if ids in wrong]:
        raise InputError(f"`answer` and `wrong_answer` are identical: {tokenizer.format_tokens(same[0])}")
    prefix = _find_common_prefix(right + wrong)
    if not wrong:
        prefix = prefix[:1] if prefix and tokenizer.is_space(prefix[0]) and min(map(len, right)) > 1 else []
    if prefix in right + wrong:
        raise _IndistinguishableAnswersError(
            f"one answer, {tokenizer.format_tokens(prefix)}, is only the beginning of another"
        )
    rights, wrongs = (tuple(dict.fromkeys(ids[len(prefix)] for ids in kind)) for kind in (right, wrong))
    if both := set(rights) & set(wrongs):
        raise _IndistinguishableAnswersError(
            f"a right and a wrong answer both begin with {tokenizer.format_tokens([*prefix, min(both)])}, and others "
            "do not, so no one token tells them all apart; that happens to numbers if a tokenizer splits digits"
        )
    return prefix, rights, wrongs


def _find_word_spans(tokenizer: Tokenizer, prompt: Prompt, words: Mapping[str, str]) -> dict[str, range]:
    """Positions that hold the same word take its occurrences in order. `Leo#2` is the second `Leo`."""
    text, character_ranges = tokenizer.get_searchable_text(prompt) if words else "", []
    for name, cell in words.items():
        numbered = re.fullmatch(r"(.+)#([1-9]\d*)", cell) if cell not in text else None
        word = numbered[1] if numbered else cell
        # Whole words, in the scripts that put spaces between words.
        found = [
            match.span() for match in re.finditer(rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])", text)
        ]
        same_word_names = [other for other in words if words[other] == cell]
        index = int(numbered[2]) - 1 if numbered else same_word_names.index(name)
        if index >= len(found):
            raise InputError(f"`{name}` is {cell!r}, but the clean prompt has that word {len(found)} times")
        if not numbered and len(found) > len(same_word_names):
            raise InputError(
                f"`{name}` is {cell!r}, which the clean prompt has {len(found)} times; write {cell}#1 for the first"
            )
        character_ranges.append(found[index])
    spans = tokenizer.find_token_spans(prompt, character_ranges) if words else []
    if sum(map(len, spans)) > len(set().union(*spans)):
        raise InputError(f"the positions {', '.join(words)} overlap: two of them share a token")
    return dict(zip(words, spans, strict=True))


def _tokenize_row(tokenizer: Tokenizer, number: int, cells: Mapping[Any, Any], add_space: bool) -> Row:
    encoded = [tokenizer.encode_prompt(cells[name], name) for name in ("clean", "corrupt") if name in cells]
    right, wrong = (
        _encode_answers(tokenizer, cells, name, encoded[0][0], add_space)
        for name in ("answer", "wrong_answer")
    )
    try:
        prefix, answers, wrong_answers = (
            _find_deciding_tokens(tokenizer, right, wrong) if right else ([], (), ())
        )
    except _IndistinguishableAnswersError as error:
        return Row([], [], number=number, exclusion_reason=str(error))
    prompts = [ids + prefix for _, ids in encoded]
    for name, ids in zip(("clean", "corrupt"), prompts, strict=False):
        if len(ids) > tokenizer.context_length:
            raise InputError(
                f"`{name}` has {len(ids)} tokens, more than the model's context of {tokenizer.context_length}: "
                + tokenizer.format_tokens(ids)
            )
    if prompts[:1] == prompts[1:]:
        raise InputError(f"`clean` and `corrupt` are identical: {tokenizer.format_tokens(prompts[0])}")
    words = {
        name.removeprefix(POSITION_PREFIX): word
        for name, word in cells.items()
        if name.startswith(POSITION_PREFIX)
    }
    single_token_length = 1 + bool(prefix and tokenizer.is_space(prefix[0]))
    has_truncated_answer = any(len(ids) > single_token_length for ids in right + wrong)
    spans = _find_word_spans(tokenizer, cells["clean"], words)
    clean, corrupt, exclusion_reason = prompts[0], prompts[-1], ""
    if len(clean) != len(corrupt):
        exclusion_reason = (
            f"`clean` and `corrupt` must be of equal length, but have {len(clean)} and {len(corrupt)} "
            f"tokens: {tokenizer.format_tokens(clean)} and {tokenizer.format_tokens(corrupt)}"
        )
    return Row(
        clean,
        corrupt,
        answers,
        wrong_answers,
        number,
        spans,
        has_truncated_answer,
        exclusion_reason,
        cells.get("group", ""),
    )


def tokenize_rows(tokenizer: Tokenizer, table: pd.DataFrame, add_space: bool) -> list[Row]:
    """Return every row of a normalized `table`, unusable ones too. `add_space` puts a space before answers.

    Raises InputError, naming the first invalid row, counted from 1.
    """
    rows, errors = [], {}
    for number, cells in enumerate(table.to_dict("records")):
        try:
            rows.append(_tokenize_row(tokenizer, number, cells, add_space))
        except InputError as error:
            errors[number] = error
    if errors:
        first, *others = errors
        raise InputError(
            f"row {first + 1}: {errors[first]}"
            + f" (also refused: {format_row_numbers(others)})" * bool(others)
        )
    return rows


def tokenize_all_rows(tokenizer: Tokenizer, prompts: pd.DataFrame) -> list[Row]:
    """Tokenize `prompts` that a study generated, with a space before answers. Raises InputError for an unusable row."""
    rows = tokenize_rows(tokenizer, normalize_prompts(prompts), add_space=True)
    for row in rows:
        if row.exclusion_reason:
            raise InputError(f"row {row.number + 1}: {row.exclusion_reason}")
    return rows
