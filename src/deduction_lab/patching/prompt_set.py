"""A user's prompts, validated and tokenized for one model, without the pairs that cannot be patched."""

import logging
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from deduction_lab.errors import InputError
from deduction_lab.intervals import differs_from_zero, estimate_mean
from deduction_lab.patching.choices import to_list
from deduction_lab.patching.column_roles import make_missing_column_error
from deduction_lab.patching.metrics import LOGIT_DIFF, Metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.model_copy import reject_user_hooks
from deduction_lab.patching.prompts import join_prompt_text, normalize_prompts
from deduction_lab.patching.readouts import iterate_last_logits
from deduction_lab.patching.rows import Row, format_row_numbers, get_row_groups, tokenize_rows
from deduction_lab.user_files import describe_invisible_character

log = logging.getLogger(__name__)
_SAMPLE_SIZE, _FIRST_SAMPLE_SIZE = 48, 6
MIN_GROUP_COUNT = 8
# A trained model puts the right answer to a sensible prompt among its first few hundred tokens.
_IMPLAUSIBLE_RANK, _MIN_TOP_PROBABILITY = 500, 0.01


@dataclass(frozen=True)
class PromptSet:
    table: pd.DataFrame
    rows: list[Row]
    left_out: list[int]  # Rows of `table`, from 0.
    notes: list[str]  # What was decided for the user, in sentences.

    def has_column(self, column: str) -> bool:
        """Return whether the table has `column`, as text or as ids."""
        return column in self.table or f"{column}_id" in self.table

    def require_columns(self, columns: Iterable[str], needed_by: str, advice: str = "") -> None:
        """Raise InputError, naming `needed_by` and ending in `advice`, if one of `columns` is absent."""
        for column in columns:
            if not self.has_column(column):
                error = make_missing_column_error(
                    column, self.table.attrs["columns"], f", which {needed_by} needs"
                )
                raise InputError(f"{error}{advice}")

    def require_metric_columns(self, metric: Metric) -> None:
        """Raise InputError if a column that `metric` needs is absent."""
        advice = (
            ". Or use the metric `log_prob`, which needs no wrong answer"
            if self.has_column("answer")
            else ". A label or a threshold is no answer: list the tokens that count as right, "
            "or use the metric `kl`, which needs no answers"
        )
        self.require_columns(metric.required_columns, f"the metric `{metric.name}`", advice)

    def add_warning(self, note: str) -> "PromptSet":
        """Log `note` as a warning, once, and return a copy that has it in `notes`."""
        if note in self.notes:
            return self
        log.warning("%s", note)
        return replace(self, notes=[*self.notes, note])

    def check_gap(self, metric: Metric, clean: np.ndarray, corrupt: np.ndarray) -> "PromptSet":
        """Scores divide by clean − corrupt. Refuse a gap that is tiny or could be zero, and note a negative one."""
        gaps, groups = clean - corrupt, get_row_groups(self.rows)
        if not differs_from_zero(gaps, metric.min_gap, groups):
            gap, low, high = estimate_mean(gaps, groups)
            raise InputError(
                f"the clean and corrupt runs barely differ: on {len(clean)} prompts their mean {metric.name} is "
                f"{clean.mean():.3g} and {corrupt.mean():.3g}, a gap of {gap:.3g} (95% interval {low:.3g} to "
                f"{high:.3g}). Scores divide by that gap, so they would be noise. Use a corruption that changes "
                f"the model's answer, or more {'groups of' if self.rows[0].group else 'distinct'} prompts."
            )
        if gaps.mean() > 0:
            return self
        return self.add_warning(
            "The model does better on the corrupt prompts, so a score's sign is opposite to its effect's."
        )

    def select_rows(self, rows: Sequence[Row]) -> "PromptSet":
        """Return a copy with only `rows`."""
        return replace(self, rows=list(rows))

    def attach_notes(self, result: pd.DataFrame, metric: Metric | None = None) -> pd.DataFrame:
        """Return `result` with the prompt count, the excluded rows, the notes and `metric` in its `attrs`."""
        left_out = [number + 1 for number in self.left_out]
        result.attrs = {"prompts": len(self.rows), "left_out": left_out, "notes": self.notes}
        result.attrs |= {"metric": metric.name} if metric else {}
        return result


def _compute_log_probabilities(model: Model, rows: Sequence[Row]) -> Tensor:
    results = torch.empty(len(rows), model.vocabulary)
    for indices, logits, _ in iterate_last_logits(model, rows, LOGIT_DIFF):
        results[indices] = logits.log_softmax(-1).cpu()
    return results


def _infer_answer_space(model: Model, table: pd.DataFrame, sample: int = _FIRST_SAMPLE_SIZE) -> bool | None:
    """Return whether the answers' first tokens are likelier after a space, on a sample of the clean prompts.

    The sample grows unless all of its rows agree. Returns None if a space changes no token.
    """
    tokenizer, rows = model.tokenizer, []
    for cells in table.iloc[np.unique(np.linspace(0, len(table) - 1, sample).astype(int))].to_dict("records"):
        try:
            prompt, ids = tokenizer.encode_prompt(cells["clean"])
        except InputError:
            continue  # `tokenize_rows` reports it, with the row number.
        ids, words = ids[-tokenizer.context_length :], to_list(cells["answer"])
        spaced, bare = (
            tuple({tokens[0] for tokens in tokenizer.encode_continuations(prompt, words, space) if tokens})
            for space in (True, False)
        )
        if spaced != bare:
            rows.append(Row(ids, ids, spaced, bare))
    votes = [
        bool(likelihoods[list(row.answers)].logsumexp(0) >= likelihoods[list(row.wrong_answers)].logsumexp(0))
        for row, likelihoods in zip(rows, _compute_log_probabilities(model, rows), strict=True)
    ]
    if len(set(votes)) != 1 and sample < min(_SAMPLE_SIZE, len(table)):
        return _infer_answer_space(model, table, _SAMPLE_SIZE)
    return 2 * sum(votes) >= len(votes) if votes else None


def is_implausible(ranks: ArrayLike) -> bool:
    """Return whether more than a third of the answers' `ranks` are too low for a trained model."""
    return bool(np.mean(np.asarray(ranks) > _IMPLAUSIBLE_RANK) > 1 / 3)


def _compute_ranks(log_probabilities: Tensor, answers: Sequence[tuple[int, ...]]) -> np.ndarray:
    pairs = zip(log_probabilities, answers, strict=True)
    return np.array([int((values > values[list(ids)].max()).sum()) + 1 for values, ids in pairs])


def _make_foreign_ids_error(model: Model, row: Row, ids: Sequence[int], evidence: str) -> InputError:
    return InputError(
        f"the ids seem to come from another tokenizer than that of `{model.name}`: in row {row.number + 1}, "
        f"{list(map(int, ids[:5]))} reads {model.tokenizer.format_tokens(ids[:5])}, {evidence}. "
        "If the answers are right, give them as text, in `answer` and `wrong_answer`"
    )


def _check_ids_match_text(model: Model, table: pd.DataFrame, rows: Sequence[Row], name: str) -> None:
    mismatches = []
    for row in rows:
        ids, words = (to_list(table[column][row.number]) for column in (f"{name}_id", name))
        model.tokenizer.check_token_ids(ids, f"{name}_id")
        pieces = [model.tokenizer.decode_token(token).strip() for token in ids]
        if not any(word.lstrip().startswith(piece) for word in words for piece in pieces):
            mismatches.append(_make_foreign_ids_error(model, row, ids, f"but `{name}` is {words[0]!r}"))
    if 3 * len(mismatches) > len(rows):
        raise mismatches[0]


def _check_answer_ids(model: Model, table: pd.DataFrame, rows: Sequence[Row]) -> None:
    """Refuse ids of another tokenizer: they contradict the same answer's text, or else are improbable tokens."""
    rows = rows[:: -(-len(rows) // _SAMPLE_SIZE)]
    for name in ("answer", "wrong_answer"):
        if name in table and f"{name}_id" in table:
            return _check_ids_match_text(model, table, rows, name)
    answers = [row.answers if "answer_id" in table else row.wrong_answers for row in rows]
    if not all(answers):
        return
    log_probabilities = _compute_log_probabilities(model, rows)
    ranks = _compute_ranks(log_probabilities, answers)
    if "answer_id" not in table:  # A wrong answer is often the corrupt prompt's right one.
        corrupt_rows = [replace(row, clean=row.corrupt) for row in rows]
        ranks = np.minimum(ranks, _compute_ranks(_compute_log_probabilities(model, corrupt_rows), answers))
    if log_probabilities.amax(-1).exp().median() > _MIN_TOP_PROBABILITY and is_implausible(ranks):
        worst = int(ranks.argmax())
        raise _make_foreign_ids_error(
            model, rows[worst], answers[worst], f"which the model ranks {ranks[worst]:,}th"
        )


def _list_invisible_characters(table: pd.DataFrame) -> list[str]:
    """Return one warning for each kind of non-breaking, zero-width or combining character in `table`."""
    row_indices: dict[str, set[int]] = {}
    for name in filter(table.__contains__, ("clean", "corrupt", "answer", "wrong_answer")):
        get_text = join_prompt_text if name in ("clean", "corrupt") else lambda cell: "".join(to_list(cell))
        for index, cell in enumerate(table[name].tolist()):
            text = get_text(cell)
            if character := describe_invisible_character(text):
                row_indices.setdefault(f"The invisible character {character}", set()).add(index)
            if not unicodedata.is_normalized("NFC", text):
                row_indices.setdefault("An accent stored as a separate character (NFD)", set()).add(index)
    return [
        f"{cause} changes the tokens of rows {format_row_numbers(sorted(indices))}."
        for cause, indices in row_indices.items()
    ]


def _describe_comparison(model: Model, row: Row) -> str:
    sides = (model.tokenizer.format_tokens(ids[:3]) for ids in (row.answers, row.wrong_answers) if ids)
    return f"in row {row.number + 1}, {' against '.join(sides)}"


def _describe_groups(rows: Sequence[Row]) -> str:
    count = len({row.group for row in rows})
    if count < MIN_GROUP_COUNT:
        raise InputError(
            f"the column `group` has only {count} different values. Intervals resample whole groups of prompts, "
            f"and need at least {MIN_GROUP_COUNT}. If the column means something else, rename it"
        )
    return f"Intervals resample the {count} groups in the column `group`, and not single prompts."


def prepare_prompts(
    model: Model, prompts: pd.DataFrame | PromptSet, positions: Sequence[str] = ()
) -> PromptSet:
    """Validate and tokenize `prompts` for `model`, and log what was inferred. `positions` is as in `read_prompts`.

    Raises InputError for an invalid row, ids of another tokenizer, or if most pairs are unusable.
    """
    if not isinstance(model, Model):
        raise InputError(f"the model must come from load_model, but is a {type(model).__name__}")
    if model.source is not None:
        reject_user_hooks(model.source)  # One may have been added since it was loaded.
    if isinstance(prompts, PromptSet):
        return prompts
    table, tokenizer, notes = normalize_prompts(prompts, positions=positions), model.tokenizer, []
    space = tokenizer.answer_space
    if space is None and "answer" in table and (space := _infer_answer_space(model, table)) is not None:
        notes.append(
            f"Answers are scored {'after a space' if space else 'with no space before them'}, "
            "which the model finds likelier; `answer_space` overrides that."
        )
        log.log(logging.INFO if space else logging.WARNING, "%s", notes[-1])
    warnings = _list_invisible_characters(table)
    for warning in warnings:  # Before tokenizing, whose errors they may explain.
        log.warning("%s", warning)
    notes += warnings
    all_rows = tokenize_rows(tokenizer, table, space is not False)

    rows, excluded = (
        [row for row in all_rows if not row.exclusion_reason],
        [row for row in all_rows if row.exclusion_reason],
    )
    left_out = [row.number for row in excluded]
    if len(left_out) > len(rows):
        raise InputError(
            f"row {left_out[0] + 1}: {excluded[0].exclusion_reason}. Such pairs are left out, "
            f"but here they are {len(left_out)} of {len(all_rows)}: rows {format_row_numbers(left_out)}"
        )
    if "group" in table:
        notes.append(_describe_groups(rows))
        log.info("%s", notes[-1])
    if "answer_id" in table or "wrong_answer_id" in table:
        _check_answer_ids(model, table, rows)
        notes.append(f"Answers are token ids: {_describe_comparison(model, rows[0])}.")
        log.info("%s", notes[-1])
    prompt_set = PromptSet(table, rows, left_out, notes)
    for is_unequal, reason in (
        (True, "prompts differ in length"),
        (False, "answers no one token tells apart"),
    ):
        if numbers := [row.number for row in excluded if (len(row.clean) != len(row.corrupt)) == is_unequal]:
            prompt_set = prompt_set.add_warning(
                f"Left out {len(numbers)} of {len(all_rows)} pairs, whose {reason}: "
                f"rows {format_row_numbers(numbers, 30)}."
            )
    if truncated := [row for row in rows if row.has_truncated_answer]:
        prompt_set = prompt_set.add_warning(
            f"In {len(truncated)} of {len(rows)} rows an answer has several tokens. Answers are compared at the "
            f"first token in which they differ: {_describe_comparison(model, truncated[0])}."
        )
    return prompt_set
