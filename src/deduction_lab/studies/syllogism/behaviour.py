"""The unpatched model's behaviour: accuracy (Figure 3), subject corruption, and counterbalanced word sets."""

from collections.abc import Sequence

import pandas as pd

from deduction_lab.intervals import make_interval_columns
from deduction_lab.patching import readouts
from deduction_lab.patching.model import Model
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.studies.syllogism import corruptions


def measure_behaviour(model: Model, term_sets: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the accuracy of `model` on each of `term_sets`, and its drop in logit difference with a new subject."""
    results = []
    for terms in term_sets:
        rows = tokenize_all_rows(model.tokenizer, corruptions.make_prompts(terms, "subject"))
        clean = readouts.predict_answers(model, rows)
        drop = clean["logit_diff"] - readouts.predict_answers(model, rows, corrupt=True)["logit_diff"]
        results.append(
            {
                "set": terms["set"].iloc[0],
                "parameters": model.parameters,
                **readouts.summarize_predictions(clean),
                **make_interval_columns("drop", drop, clean["group"]),
                "drop_sd": drop.std(),
                "drop_share": drop.mean() / abs(clean["logit_diff"].mean()),
            }
        )
    return pd.DataFrame(results)


def measure_accuracy_by_order(model: Model, term_sets: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the accuracy of `model` on each of `term_sets` in three orders.

    Those are as written, with the middle term and the predicate exchanged, and counterbalanced (both together).
    """
    results = []
    for terms in term_sets:
        prompts = corruptions.make_prompts(corruptions.counterbalance_terms(terms))
        answers = readouts.predict_answers(model, tokenize_all_rows(model.tokenizer, prompts))
        orders = {"as written": answers[::2], "exchanged": answers[1::2], "counterbalanced": answers}
        results += [
            {"set": terms["set"].iloc[0], "order": order, **readouts.summarize_predictions(order_answers)}
            for order, order_answers in orders.items()
        ]
    return pd.DataFrame(results)
