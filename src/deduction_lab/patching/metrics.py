"""Metrics: from the last position's logits to one number for each prompt. Higher is better."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from deduction_lab.errors import InputError
from deduction_lab.patching.choices import MetricName, check_choice

Logits = Float[Tensor, "prompt token"]
Values = Float[Tensor, " prompt"]


@dataclass
class Answers:
    """A batch's answers, for a metric. `signs` is 1 at a right answer, −1 at a wrong one, and 0 at padding."""

    rows: list[int]
    tokens: Int[Tensor, "prompt answer"]
    signs: Float[Tensor, "prompt answer"]
    vocabulary: int
    run_clean: Callable[[], Logits]

    @cached_property
    def clean_logits(self) -> Logits:
        with torch.no_grad():
            return self.run_clean()

    def _make_mask(self, sign: int) -> Bool[Tensor, "prompt token"]:
        counts = self.signs.new_zeros(len(self.rows), self.vocabulary)
        return counts.scatter_add_(1, self.tokens, (self.signs == sign).float()) > 0

    @property
    def right(self) -> Bool[Tensor, "prompt token"]:
        return self._make_mask(1)

    @property
    def wrong(self) -> Bool[Tensor, "prompt token"]:
        return self._make_mask(-1)


def _compute_logit_diff(
    logits: Float[Tensor, "... prompt answer"], answers: Answers
) -> Float[Tensor, "... prompt"]:
    right, wrong = answers.signs > 0, answers.signs < 0
    return (logits * right).sum(-1) / right.sum(-1) - (logits * wrong).sum(-1) / wrong.sum(-1)


def _compute_prob_diff(logits: Logits, answers: Answers) -> Values:
    return (logits.softmax(-1).gather(1, answers.tokens) * answers.signs).sum(-1)


def _compute_log_prob(logits: Logits, answers: Answers) -> Values:
    return logits.log_softmax(-1).gather(1, answers.tokens).where(answers.signs > 0, -torch.inf).logsumexp(-1)


def _compute_negative_kl(logits: Logits, answers: Answers) -> Values:
    clean = answers.clean_logits.log_softmax(-1)
    return (clean.exp() * (logits.log_softmax(-1) - clean)).sum(-1)


@dataclass(frozen=True)
class Metric:
    name: str
    function: Callable[[Tensor, Answers], Tensor]
    # The columns of the prompts that it reads.
    required_columns: tuple[str, ...]
    # A smaller clean − corrupt gap is refused, since scores divide by it.
    min_gap: float
    # Whether the function takes the logits of `Answers.tokens` alone, which skips most of the unembedding.
    answers_only: bool = False


LOGIT_DIFF = Metric("logit_diff", _compute_logit_diff, ("answer", "wrong_answer"), 0.01, answers_only=True)
PROB_DIFF = Metric("prob_diff", _compute_prob_diff, ("answer", "wrong_answer"), 1e-4)
LOG_PROB = Metric("log_prob", _compute_log_prob, ("answer",), 0.01)
KL = Metric("kl", _compute_negative_kl, (), 1e-4)
MetricChoice = MetricName | Metric | Callable[..., Tensor]


def resolve_metric(choice: MetricChoice) -> Metric:
    """Return the metric that `choice` names, or wrap a user's function of `logits`, or of `logits` and `answers`.

    Raises InputError for an unknown name.
    """
    if isinstance(choice, Metric):
        return choice
    if not callable(choice):
        check_choice("metric", choice, MetricName)
        return next(metric for metric in (LOGIT_DIFF, PROB_DIFF, LOG_PROB, KL) if metric.name == choice)
    parameters = inspect.signature(choice).parameters.values()
    takes_answers = sum(parameter.default is parameter.empty for parameter in parameters) > 1

    def call_and_validate(logits: Logits, answers: Answers) -> Values:
        values = choice(logits, answers) if takes_answers else choice(logits)
        if not isinstance(values, Tensor) or values.shape != logits.shape[:1]:
            raise InputError(
                f"a metric must return a tensor with one number for each of its {len(logits)} prompts, "
                f"not {getattr(values, 'shape', type(values).__name__)}"
            )
        return values.float()

    return Metric("custom", call_and_validate, (), 1e-6)


@dataclass(frozen=True)
class BatchMetric:
    """A metric bound to one batch's answers: a backend's only interface to either."""

    metric: Metric
    answers: Answers

    @property
    def tokens(self) -> Int[Tensor, "prompt answer"] | None:
        """The tokens whose logits are needed, or None for all."""
        return self.answers.tokens if self.metric.answers_only else None

    def __call__(self, logits: Float[Tensor, "variant prompt token"]) -> Float[Tensor, "variant prompt"]:
        """Compute the metric from the `logits` of `tokens`."""
        if self.metric.answers_only:
            return self.metric.function(logits, self.answers)
        return torch.stack([self.metric.function(variant, self.answers) for variant in logits])

    def compute_from_logits(self, logits: Logits) -> Values:
        """Compute the metric from the `logits` of the whole vocabulary."""
        return self((logits if self.tokens is None else logits.gather(1, self.tokens))[None])[0]
