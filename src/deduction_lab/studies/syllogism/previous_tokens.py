"""The paper's "long induction": whether previous-token heads help early movers to attend to the first premise."""

import numpy as np
import pandas as pd

from deduction_lab.intervals import make_interval_columns
from deduction_lab.patching.circuits import extract_heads
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import Receiver
from deduction_lab.patching.readouts import compute_mean_patterns
from deduction_lab.patching.rows import get_row_groups, tokenize_all_rows
from deduction_lab.patching.sweeps import add_cell_labels, build_sweep
from deduction_lab.studies.syllogism import corruptions

_SENDER_COUNT, _READER_COUNT = 10, 3


def analyse_previous_token_heads(model: Model, terms: pd.DataFrame, circuit: pd.DataFrame) -> pd.DataFrame:
    """Return the heads of `model` that attend most to the previous token on `terms`, each with its `effect`.

    The path from the head to the keys of the earliest movers of `circuit` that copy m1 is patched from a prompt
    with another subject, and the effects are summed over those movers. If they rely on the head to match `[s] are`,
    they then copy m1 less, and the effect on the logit difference is positive.
    """
    patterns = compute_mean_patterns(
        model, tokenize_all_rows(model.tokenizer, corruptions.make_prompts(terms))
    )
    # Skip the second token, whose previous token is the attention sink.
    previous_attention = np.diagonal(patterns, -1, 2, 3)[..., 1:].mean(axis=-1)
    table = pd.DataFrame(list(np.ndindex(previous_attention.shape)), columns=["layer", "head"])
    table = table.assign(attention=previous_attention.ravel())
    # A layer without attention has a pattern of zeros.
    table = table[table["attention"] > 0].nlargest(_SENDER_COUNT, "attention")
    m1_movers = circuit.query("part == 'mover' and effect < 0 and attends_to == 'm1'")
    senders, readers = extract_heads(table), extract_heads(m1_movers.nsmallest(_READER_COUNT, "layer"))
    rows = tokenize_all_rows(model.tokenizer, corruptions.make_prompts(terms, "subject"))
    experiment, effects = Experiment(model, rows, noising=True), np.zeros((len(senders), len(rows)))
    for reader in readers:
        earlier = [index for index, sender in enumerate(senders) if sender.layer < reader.layer]
        sweep = build_sweep(experiment, "path", receiver=Receiver(reader, "k"))
        effects[earlier] += experiment.compute_effects(
            sweep, [senders[index] for index in earlier], mixed=False
        )
    return add_cell_labels(experiment, table).assign(
        readers=" ".join(map(str, readers)),
        **make_interval_columns("effect", effects, get_row_groups(rows)),
        set=terms["set"].iloc[0],
        prompts=len(terms),
    )
