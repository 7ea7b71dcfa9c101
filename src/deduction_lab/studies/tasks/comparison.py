"""One task on several models, as one table."""

from collections.abc import Mapping, Sequence

import pandas as pd

from deduction_lab.tables import Tables


def compare_models(models: Sequence[Mapping[str, pd.DataFrame]]) -> Tables:
    """Return a row for each of `models`, from its tables `accuracy`, `circuit` and `faithfulness`."""
    rows = []
    for tables in models:
        evaluation, names = tables["faithfulness"].set_index("circuit"), tables["circuit"]["name"]
        rows.append(
            {
                "model": evaluation["model"].iloc[0],
                **tables["accuracy"].drop(columns="part").to_dict("records")[0],
                "heads": names.str.startswith("a").sum(),
                "mlps": names.str.startswith("m").sum(),
                "strongest": " ".join(names[:5]),
                "faithfulness": evaluation["faithfulness"]["found"],
                "faithfulness_low": evaluation["low"]["found"],
                "faithfulness_high": evaluation["high"]["found"],
                "best_random": evaluation["faithfulness"][evaluation["control_of"] == "found"].max(),
            }
        )
    return {"models": pd.DataFrame(rows)}
