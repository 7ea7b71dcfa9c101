"""Alignment of prompts of different shapes in the columns of a heat map, and the labels of those columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np
from jaxtyping import Bool

from deduction_lab.errors import InputError
from deduction_lab.patching.prompts import RESERVED_POSITIONS
from deduction_lab.patching.rows import Row
from deduction_lab.patching.tokens import Tokenizer
from deduction_lab.user_files import normalize_column_name

Position = int | str


@dataclass(frozen=True)
class Layout:
    labels: list[str]
    # For each row, one column index per token. A token of a named word has that word's column.
    columns: list[list[int]]
    # The column index of each name that `positions` accepts.
    named_columns: Mapping[str, int] = field(default_factory=dict)
    # The columns `first` and `last`, with their token index (0 or -1). They hold that token of every row,
    # also where a named word's column holds it too.
    boundary_columns: Mapping[int, int] = field(default_factory=dict)

    def resolve_positions(self, positions: Sequence[Position]) -> list[int]:
        """Return the sorted column indices of `positions`, which are indices (negative from the end) or names.

        Raises InputError if `positions` is empty or has an unknown position.
        """
        column_count, columns = len(self.labels), set()
        names = {"last": column_count - 1, **self.named_columns}
        for position in positions:
            if isinstance(position, str) and normalize_column_name(position) in names:
                columns.add(names[normalize_column_name(position)])
            elif isinstance(position, Integral) and -column_count <= int(position) < column_count:
                columns.add(int(position) % column_count)
            else:
                raise InputError(
                    f"no position {position!r}: they run from 0 to {column_count - 1}, or back from −1; "
                    f"the names are {', '.join(names)}"
                )
        if not columns:
            raise InputError("`positions` is empty; omit it to use all positions")
        return sorted(columns)

    def get_token_mask(
        self, row_indices: Sequence[int], columns: Sequence[int]
    ) -> Bool[np.ndarray, "prompt position"]:
        """Return which tokens belong to any of `columns`, for rows of equal length at `row_indices`."""
        mask = np.isin([self.columns[index] for index in row_indices], columns)
        mask[:, [token for column, token in self.boundary_columns.items() if column in columns]] = True
        return mask


def get_position_columns(positions: Sequence[Position] | None) -> list[str]:
    """Return the names of the prompt table's columns that `positions` refers to."""
    names = [position.removeprefix("after ") for position in positions or () if isinstance(position, str)]
    return [name for name in dict.fromkeys(names) if normalize_column_name(name) not in RESERVED_POSITIONS]


def _make_label(tokenizer: Tokenizer, tokens: list[int], row_count: int, default: str) -> str:
    """Return the token that all rows have, or in brackets one that most have, or else `default`."""
    token, count = Counter(tokens).most_common(1)[0] if tokens else (0, 0)
    if 2 * count <= row_count:
        return default
    text = tokenizer.decode_token(token)
    text = text.strip() or repr(text)
    return text if count == row_count else f"[{text}]"


def _align_by_last_token(tokenizer: Tokenizer, rows: Sequence[Row], align_first: bool) -> Layout:
    max_length = max(len(row.clean) for row in rows)
    columns = [list(range(max_length - len(row.clean), max_length)) for row in rows]
    column_tokens: list[list[int]] = [[] for _ in range(max_length)]
    for row, row_columns in zip(rows, columns, strict=True):
        if align_first:
            row_columns[0] = 0
        for token, column in zip(row.clean, row_columns, strict=True):
            column_tokens[column].append(token)
    defaults = [f"(last−{offset})" if offset else "(last)" for offset in reversed(range(max_length))]
    if align_first:
        defaults[0] = "(first)"
    labels = [
        _make_label(tokenizer, tokens, len(rows), default)
        for tokens, default in zip(column_tokens, defaults, strict=True)
    ]
    return Layout(labels, columns)


def _label_tokens(row: Row) -> list[str]:
    labels = ["first"] + ["opening"] * (len(row.clean) - 1)
    spans = sorted(row.words.items(), key=lambda word: word[1].start)
    for name, span in spans:
        labels[span.start :] = [name] * len(span) + [f"after {name}"] * (len(labels) - span.stop)
    if spans[-1][1].stop < len(labels):
        labels[-1] = "last"
    return labels


def _align_by_words(rows: Sequence[Row]) -> Layout:
    """Give each named word a column, in whatever order a prompt has the words.

    When  |  Leo  |  and  |  Emma  |  left ,  |  Leo  |  gave it  |  to
    first    s1    after s1   io     after io    s2     after s2    last

    `first` or `last` is omitted only if it would duplicate a named word's column in every row.
    """
    names = sorted(rows[0].words, key=lambda name: np.mean([row.words[name].start for row in rows]))
    token_labels = [_label_tokens(row) for row in rows]
    used = {label for row_labels in token_labels for label in row_labels}
    if any(row.words[names[0]] != range(1) for row in rows):
        used.add("first")
    if any(row.words[names[-1]] != range(len(row.clean) - 1, len(row.clean)) for row in rows):
        used.add("last")
    order = ["first", "opening", *(label for name in names for label in (name, f"after {name}")), "last"]
    indices = {label: index for index, label in enumerate(filter(used.__contains__, order))}
    return Layout(
        list(indices),
        [[indices[label] for label in row_labels] for row_labels in token_labels],
        {"first": 0} | {normalize_column_name(label): index for label, index in indices.items()},
        {indices[label]: token for label, token in (("first", 0), ("last", -1)) if label in indices},
    )


def compute_layout(tokenizer: Tokenizer, rows: Sequence[Row], align_first: bool = False) -> Layout:
    """Align `rows` by their named words if they have any, or else at their last token.

    With `align_first`, column 0 holds the first token of every prompt, which is the usual attention sink.
    `tokenizer` decodes the labels.
    """
    return _align_by_words(rows) if rows[0].words else _align_by_last_token(tokenizer, rows, align_first)
