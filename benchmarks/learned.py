"""python benchmarks/learned.py: how many edges `learned` and `ig` need, on prompts that did not rank them."""

from functools import partial

import numpy as np
import pandas as pd
from timing import time_call

import deduction_lab as dl
from deduction_lab.locations import ROOT
from deduction_lab.patching.edges.size_search import FAITHFULNESS_TOLERANCE

# The metric, and whether prompts get a start token.
TASKS = {"ioi": ("logit_diff", True), "greater_than": ("prob_diff", False)}
SIZES = np.geomspace(40, 720, 23).astype(int)


def main() -> None:
    """A random half of the prompts ranks the edges, and the other half evaluates them."""
    for task, (metric, start_token) in TASKS.items():
        model = dl.load_model("openai-community/gpt2", start_token=start_token)
        prompts, curves = dl.read_prompts(ROOT / f"data/tasks/{task}.csv"), {}
        selection_prompts = prompts.sample(frac=0.5, random_state=0)
        evaluation_prompts = prompts.drop(selection_prompts.index)
        for method in ("ig", "learned"):
            edges, seconds = time_call(partial(dl.edges, model, selection_prompts, method, metric=metric))
            curve, kl = (
                dl.faithfulness(model, evaluation_prompts, edges, SIZES, metric=name)
                for name in (metric, "kl")
            )
            curve = curve.assign(kl=-kl["value"])[["kept", "faithfulness", "kl"]]
            curves[method] = curve[(curve["faithfulness"] - 1).abs() <= FAITHFULNESS_TOLERANCE].assign(
                seconds=seconds
            )
        ig, learned = curves["ig"].head(1), curves["learned"]
        no_worse = learned[learned["kl"] <= ig["kl"].min()]
        smallest = {"ig": ig, "learned": learned.head(1), "learned, KL no worse": no_worse.head(1)}
        print(
            task,
            pd.concat(smallest).droplevel(1).to_string(float_format="{:.3f}".format),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
