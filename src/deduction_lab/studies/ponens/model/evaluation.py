"""A model's logits and accuracy, computed in batches and without gradients."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from deduction_lab.studies.ponens.model.batches import Batch, make_device_batch
from deduction_lab.studies.ponens.model.encoder import Encoder, Hook, identity_hook
from deduction_lab.studies.ponens.model.recipe import Run, apply_problem_limit
from deduction_lab.studies.ponens.problems.tokens import Tokens

_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 256, 4096


@torch.no_grad()
def _run_batches(
    model: Encoder, tokens: Int[Tensor, "problem position"], hook: Hook, batch_size: int | None = None
) -> Float[Tensor, " problem"]:
    model.eval()
    batches = tokens.long().split(batch_size or (_CPU_BATCH_SIZE if tokens.is_cpu else _GPU_BATCH_SIZE))
    return torch.cat([model(batch, hook).logit for batch in batches])


def compute_logits(
    model: Encoder, tokens: Tokens, hook: Hook = identity_hook, batch_size: int | None = None
) -> Float[np.ndarray, " problem"]:
    """Return the logit of True for each row of `tokens`, with `hook` applied to the activations."""
    return (
        _run_batches(model, torch.tensor(tokens, device=model.letters.device), hook, batch_size).cpu().numpy()
    )


def count_correct(model: Encoder, problems: Batch, hook: Hook = identity_hook) -> int:
    """Count the `problems`, which are on the model's device, that the model labels as Algorithm 1 does."""
    return int(((_run_batches(model, problems.tokens, hook) > 0) == problems.labels).sum())


def compute_accuracy(model: Encoder, tokens: Tokens, hook: Hook = identity_hook) -> float:
    """Return the fraction of the rows of `tokens` that the model labels as Algorithm 1 does."""
    return count_correct(model, make_device_batch(tokens, model.letters.device), hook) / len(tokens)


def select_evaluated_problems(run: Run, tokens: Tokens) -> Tokens:
    """Return the first `run.evaluated` rows of a split, on which the run's accuracies are measured."""
    return tokens[: apply_problem_limit(run.evaluated, len(tokens))]
