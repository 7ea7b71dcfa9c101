"""Appendix E's matching-aggregation network, whose weights are constructed and not trained.

Attention matches: for each letter, one head detects whether it is the initial fact, one in which rule it is the
antecedent, and one in which rule it is the consequent. The feed-forward network aggregates: it has one unit for
each chain x, x -> y, y -> anything and each slot of the rule x -> y.
"""

from itertools import permutations, product

import pandas as pd
import torch

from deduction_lab.studies.ponens.model.encoder import Attention, Block, Encoder
from deduction_lab.studies.ponens.model.evaluation import compute_accuracy
from deduction_lab.studies.ponens.model.recipe import Design
from deduction_lab.studies.ponens.problems.tokens import (
    ANTECEDENTS,
    CONSEQUENTS,
    INITIAL_FACT,
    LETTER_COUNT,
    START_TOKEN,
    VOCABULARY_SIZE,
    Tokens,
    get_problem_length,
)

LEVEL = 2
_SLOT_COUNT, _LENGTH = 3 * LEVEL, get_problem_length(LEVEL)
_FACT, _ANTECEDENT, _CONSEQUENT = range(3)
_POSITIONS_BY_KIND = ([INITIAL_FACT], range(_LENGTH)[ANTECEDENTS], range(_LENGTH)[CONSEQUENTS])
_HEAD_COUNT = len(_POSITIONS_BY_KIND) * LETTER_COUNT
# The residual stream: a letter's one-hot, a position's one-hot, the label, then the heads' matches.
_POSITION_OFFSET, _LABEL_INDEX = VOCABULARY_SIZE, VOCABULARY_SIZE + _LENGTH
_QUERY_SCALE, _LOGIT_SCALE = 100.0, 10.0


def _get_match_index(kind: int, letter: int, slot: int) -> int:
    """Return the residual dimension that is 1 if `letter` is in the position `slot` of `kind`."""
    offset = LETTER_COUNT * sum(map(len, _POSITIONS_BY_KIND[:kind]))
    return _LABEL_INDEX + 1 + offset + letter * len(_POSITIONS_BY_KIND[kind]) + slot


@torch.no_grad()
def construct_encoder() -> Encoder:
    """Return a one-layer encoder that solves level 2."""
    design = Design(
        width=_HEAD_COUNT * _SLOT_COUNT,
        feedforward=9,
        norm="none",
        dropout=0,
        shared_layers=False,
        hints=False,
        hints_from_start=False,
    )
    model = Encoder(design, layers=1, heads=_HEAD_COUNT, level=LEVEL)
    for weight in model.parameters():
        weight.zero_()
    model.letters[:, :_POSITION_OFFSET] = torch.eye(VOCABULARY_SIZE)
    model.positions[:, _POSITION_OFFSET:_LABEL_INDEX] = torch.eye(_LENGTH)
    _set_matching_weights(model.blocks[0].attention)
    _set_aggregation_weights(model.blocks[0])
    model.readout.get_parameter("weight")[0, _LABEL_INDEX] = 2 * _LOGIT_SCALE
    model.readout.get_parameter("bias")[0] = -_LOGIT_SCALE
    return model.eval()


def _set_matching_weights(attention: Attention) -> None:
    for head, (kind, letter) in enumerate(product(range(len(_POSITIONS_BY_KIND)), range(LETTER_COUNT))):
        head_offset = head * attention.size
        attention.query.bias[head_offset] = _QUERY_SCALE
        # The right letter in one of the head's positions scores 2, and either alone 1. The start token's
        # 1.5 lies between, so a head with no match attends to it and outputs zero.
        attention.key.weight[head_offset, letter] = 1
        attention.key.weight[head_offset, START_TOKEN] = 1.5
        for slot, position in enumerate(_POSITIONS_BY_KIND[kind]):
            attention.key.weight[head_offset, _POSITION_OFFSET + position] = 1
            attention.value.weight[head_offset + slot, _POSITION_OFFSET + position] = 1
            attention.output.weight[_get_match_index(kind, letter, slot), head_offset + slot] = 1


def _set_aggregation_weights(block: Block) -> None:
    chains = [
        [
            _get_match_index(_FACT, x, 0),
            _get_match_index(_ANTECEDENT, x, slot),
            _get_match_index(_CONSEQUENT, y, slot),
        ]
        + [_get_match_index(_ANTECEDENT, y, any_slot) for any_slot in range(_SLOT_COUNT)]
        for (x, y), slot in product(permutations(range(LETTER_COUNT), 2), range(_SLOT_COUNT))
    ]
    block.expand.weight.scatter_(1, torch.tensor(chains), 1)
    block.expand.bias[: len(chains)] = -3
    block.contract.weight[_LABEL_INDEX, : len(chains)] = 1


def compute_brute_force_counts() -> pd.DataFrame:
    """Return Section 6's counts, computed from its formulas, beside the values that it prints."""
    rule_count = LETTER_COUNT * (LETTER_COUNT - 1)
    rows = [
        ("heads", LETTER_COUNT + rule_count + LETTER_COUNT, 702),
        ("level-2 chains, both directions", 2 * LETTER_COUNT * rule_count * (rule_count - 1), 21_936_200),
        ("level-2 chains, one direction", LETTER_COUNT * rule_count * (LETTER_COUNT - 1), 422_500),
        (
            "level-3 chains, one direction",
            LETTER_COUNT * rule_count * (rule_count - 1) * (LETTER_COUNT - 1),
            274_202_500,
        ),
    ]
    return pd.DataFrame(rows, columns=["quantity", "count", "paper"])


def evaluate_construction(tokens: Tokens) -> dict[str, pd.DataFrame]:
    """Return the constructed network's size and its accuracy on `tokens` (`main`), and Section 6's `counts`."""
    model = construct_encoder()
    main = {
        "layers": model.layers,
        "heads": model.heads,
        "feedforward_units": int(model.blocks[0].contract.weight.count_nonzero()),
        "problems": len(tokens),
        "test_accuracy": compute_accuracy(model, tokens),
    }
    return {"main": pd.DataFrame([main]), "counts": compute_brute_force_counts()}
