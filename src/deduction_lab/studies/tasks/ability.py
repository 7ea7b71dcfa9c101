"""Whether a model can do a task at all. A circuit for a task that it cannot do would describe noise."""

from collections.abc import Mapping

import pandas as pd

from deduction_lab.intervals import differs_from_zero, estimate_mean
from deduction_lab.patching.metrics import Metric
from deduction_lab.patching.observation import diagnose_ids_read_as_text
from deduction_lab.patching.prompt_set import PromptSet, is_implausible

_CHANCE_ACCURACY = 0.5
# Corruption must lower the accuracy by at least this much for the answer to depend on it.
_MIN_ACCURACY_DROP = 0.1


def _describe_metric_means(clean: pd.DataFrame, corrupt: pd.DataFrame, metric: Metric) -> str:
    return (
        f"Its mean {metric.name} is {clean[metric.name].mean():.3g} on the {len(clean)} clean prompts "
        f"and {corrupt[metric.name].mean():.3g} on the corrupt ones."
    )


def _suggest_cause(prompt_set: PromptSet, clean: pd.DataFrame, is_reversed: bool) -> str:
    if advice := diagnose_ids_read_as_text(prompt_set, clean):
        return advice
    if is_reversed:
        return "The model prefers the opposite, so the two answers, or the two prompts, may be swapped"
    if not any(row.shared for row in prompt_set.rows):
        return (
            "The prompts differ in their very first token, of which models often keep little; "
            "try `start_token: true`, or put a few words before it"
        )
    if "top1" in clean and not clean["top1"].any():
        return (
            f"No answer is ever its likeliest token, which is most often {clean['prediction'].mode()[0]!r}, "
            "so the prompts may not lead up to the answers"
        )
    return "The task may be too hard for this model, or the distinct prompts too few to tell"


def diagnose_below_chance(
    prompt_set: PromptSet, predictions: Mapping[str, pd.DataFrame], metric: Metric
) -> str | None:
    """Return the numbers and the likely cause if the model is not above chance or does better on corrupt prompts.

    `predictions` has the tables of the `clean` and `corrupt` runs. Returns None if the model passes.
    """
    clean, corrupt = predictions["clean"], predictions["corrupt"]
    gaps = clean[metric.name] - corrupt[metric.name]
    is_reversed = gaps.mean() < 0 and differs_from_zero(gaps, metric.min_gap, clean["group"])
    means = _describe_metric_means(clean, corrupt, metric)
    if "correct" in clean:
        accuracy, low, high = estimate_mean(clean["correct"], clean["group"])
        if not low > _CHANCE_ACCURACY:
            interval = "one distinct prompt" if pd.isna(low) else f"95% interval {low:.0%} to {high:.0%}"
            cause = _suggest_cause(prompt_set, clean, is_reversed or bool(high < _CHANCE_ACCURACY))
            return (
                f"it prefers the right answer on {accuracy:.0%} of the clean prompts ({interval}; chance is "
                f"{_CHANCE_ACCURACY:.0%}) and on {corrupt['correct'].mean():.0%} of the corrupt ones. {means} {cause}."
            )
    cause = _suggest_cause(prompt_set, clean, is_reversed)
    if is_reversed:
        return f"it does better on the corrupt prompts. {means} {cause}."
    # A model that only prefers one unlikely token to another passes the tests above.
    if (
        "rank" in clean
        and is_implausible(clean["rank"])
        and ("correct" not in clean or diagnose_ids_read_as_text(prompt_set, clean))
    ):
        rank = clean["rank"].median()
        return f"it typically ranks the right answer {rank:,.0f}th among all tokens. {means} {cause}."
    return None


def detect_changed_answers(clean: pd.DataFrame, corrupt: pd.DataFrame) -> pd.Series:
    """Return, for each pair, whether corruption changes `correct` or `top1`; without wrong answers, the top token."""
    columns = ["correct", "top1"] if "correct" in clean else ["prediction"]
    return (clean[columns] != corrupt[columns]).any(axis="columns")


def diagnose_constant_answer(predictions: Mapping[str, pd.DataFrame], metric: Metric) -> str | None:
    """Return the numbers if corruption never changes the model's answer, or does not clearly lower its accuracy.

    A model that always says Yes is right on every clean prompt whose answer is Yes, and may still have a gap.
    """
    clean, corrupt = predictions["clean"], predictions["corrupt"]
    changed_count = int(detect_changed_answers(clean, corrupt).sum())
    drops = [clean[name].astype(int) - corrupt[name] for name in ("correct", "top1") if name in clean]
    is_mostly_right = "correct" in clean or ("top1" in clean and clean["top1"].mean() > _CHANCE_ACCURACY)
    has_clear_drop = any(
        drop.mean() > 0 and differs_from_zero(drop, _MIN_ACCURACY_DROP, clean["group"]) for drop in drops
    )
    if not changed_count:
        finding = f"corruption never changes its answer, in any of the {len(clean)} pairs"
    elif is_mostly_right and not has_clear_drop:
        finding = (
            f"corruption changes its answer in only {changed_count} of {len(clean)} pairs, "
            "which does not clearly lower its accuracy"
        )
    else:
        return None
    return (
        f"{finding}. {_describe_metric_means(clean, corrupt, metric)} "
        "A circuit then explains a shift in that number, not the choice of answer."
    )
