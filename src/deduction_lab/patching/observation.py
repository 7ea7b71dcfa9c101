"""`behaviour` and `attention`: a model on a user's prompts, with nothing patched."""

from collections.abc import Sequence

import pandas as pd

from deduction_lab.errors import InputError
from deduction_lab.patching import readouts
from deduction_lab.patching.backends.torch_state import default_torch_state
from deduction_lab.patching.choices import to_list
from deduction_lab.patching.metrics import Metric, MetricChoice, resolve_metric
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import Head
from deduction_lab.patching.positions import Position, compute_layout, get_position_columns
from deduction_lab.patching.prompt_set import PromptSet, is_implausible, prepare_prompts


def predict_runs(model: Model, prompt_set: PromptSet, metric: Metric) -> dict[str, pd.DataFrame]:
    """Return each row's predictions for the `clean` run, and for the `corrupt` run if the table has one."""
    prompt_set.require_metric_columns(metric)
    runs = [run for run in ("clean", "corrupt") if prompt_set.has_column(run)]
    return {
        run: readouts.predict_answers(model, prompt_set.rows, metric, corrupt=run == "corrupt")
        for run in runs
    }


def diagnose_ids_read_as_text(prompt_set: PromptSet, clean: pd.DataFrame) -> str | None:
    """Return advice if every answer is a number that the `clean` predictions rank implausibly low."""
    texts = [text for cell in prompt_set.table.get("answer", []) for text in to_list(cell)]
    if not texts or not all(text.isdigit() for text in texts) or not is_implausible(clean["rank"]):
        return None
    return (
        f"The answers, such as {texts[0]}, look like token ids, but were read as text. If they are ids, name their "
        "columns `answer_id` and `wrong_answer_id`, or set "
        "`columns: {answer_id: answer, wrong_answer_id: wrong_answer}`"
    )


@default_torch_state()
def behaviour(
    model: Model, prompts: pd.DataFrame | PromptSet, *, metric: MetricChoice = "logit_diff"
) -> pd.DataFrame:
    """Measure whether a model can do a task.

    Args:
        model: The result of `load_model`.
        prompts: A table with `clean`, the answers that `metric` needs, and optionally `corrupt`.
        metric: A metric's name, or a function of the logits.

    Returns:
        One row for the clean prompts and one for the corrupt ones, scored against the same answers. `accuracy` is
        the fraction of prompts on which the right answers beat the wrong ones, `top1` the fraction on which the
        likeliest token is right, and the metric's mean is under its name; each has `_low` and `_high`.
        `first_answer` and `first_wrong_answer` show the tokens that were scored in the first row.

    Raises:
        InputError: If `prompts` or `metric` is invalid.
    """
    prompt_set, metric = prepare_prompts(model, prompts), resolve_metric(metric)
    predictions = predict_runs(model, prompt_set, metric)
    table = pd.DataFrame(
        {"run": run, **readouts.summarize_predictions(predictions[run], metric)} for run in predictions
    )
    if advice := diagnose_ids_read_as_text(prompt_set, predictions["clean"]):
        prompt_set = prompt_set.add_warning(f"{advice}.")
    first_row = prompt_set.rows[0]
    for name, tokens in (
        ("first_answer", first_row.answers),
        ("first_wrong_answer", first_row.wrong_answers),
    ):
        if tokens:
            table[name] = model.tokenizer.format_tokens(tokens)
    table["commonest_prediction"] = [predictions[run]["prediction"].mode()[0] for run in predictions]
    return prompt_set.attach_notes(table.assign(left_out=len(prompt_set.left_out)), metric)


@default_torch_state()
def attention(
    model: Model,
    prompts: pd.DataFrame | PromptSet,
    heads: Sequence[str],
    *,
    query: Position = -1,
    positions: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Measure where heads attend on the clean prompts.

    Args:
        model: The result of `load_model`.
        prompts: A table with `clean`.
        heads: Names such as "9.6" or "a9.h6".
        query: The position that attends; by default the last token.
        positions: Columns of `prompts` by whose words the prompts are aligned.

    Returns:
        A row for each head (`name`) and `position`, with its `token`, and the mean `attention` with `low`, `high`
        and `sd`.

    Raises:
        InputError: If `heads` is empty or names a node without attention, or `prompts` or a position is invalid.
    """
    parsed_heads = list(dict.fromkeys(map(Head.parse, to_list(heads))))
    if not parsed_heads:
        raise InputError('`heads` is empty; name some, such as ["9.9"]')
    prompt_set = prepare_prompts(model, prompts, get_position_columns([*to_list(positions or ()), query]))
    rows = prompt_set.rows
    column = (
        -1
        if query in (-1, "last")
        else compute_layout(model.tokenizer, rows, True).resolve_positions([query])[0]
    )
    return prompt_set.attach_notes(
        readouts.compute_mean_attention(model, rows, [(head, column) for head in parsed_heads])
    )
