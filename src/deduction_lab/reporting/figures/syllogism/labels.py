"""Labels, notes and colours that several syllogism figures use."""

import pandas as pd

from deduction_lab.reporting.figures.theme import BLUE, GREEN, GREY, ORANGE, PURPLE, RED

SET_LABELS = {
    "symbolic": "letters",
    "consistent": "belief-consistent words",
    "inconsistent": "belief-inconsistent words",
    "digits": "digits",
    "quantifiers": "“Every” or “Each”",
}
PROMPT_TEMPLATE = "All [s] are [m1]. All [m2] are [p]. Therefore, all [s] are"
TERMS_NOTE = "[s]: subject; [m1] and [m2]: the middle term, twice; [p]: predicate, the right answer"
LOGIT_DIFF_NOTE = "the logit difference is the predicate's logit minus the middle term's"
ABLATION_NOTE = "a head is ablated by replacing its output with its mean"
ROLE_COLOURS = {
    "induction": GREEN,
    "suppression": RED,
    "positive copy": BLUE,
    "positive suppression": PURPLE,
    "negative copy": ORANGE,
    "negative suppression": GREY,
}


def shorten_model_name(model: object) -> str:
    """Return the last component of `model`, a hub name or a directory."""
    return str(model).rstrip("/").rpartition("/")[2]


def format_footer(table: pd.DataFrame, *notes: str) -> str:
    """Return the models and prompt counts of `table`, whether its sweeps were screened, and then `notes`."""
    models = ", ".join(shorten_model_name(model) for model in table["model"].unique())
    prompt_counts = " or ".join(str(count) for count in sorted(table["prompts"].unique()))
    method = [] if "exact" not in table else ["exact sweeps" if table["exact"].all() else "screened sweeps"]
    return " · ".join(
        [models, f"{prompt_counts} prompt{'' if prompt_counts == '1' else 's'}", *method, *notes]
    )
