"""python benchmarks/half.py: how far scores move when the weights are bfloat16 and not float32."""

import numpy as np

import deduction_lab as dl
from deduction_lab.locations import ROOT
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.patching.sweeps import build_sweep

MODELS = ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2-large"]
PROMPT_COUNT, TOP_HEAD_COUNT = 24, 16


def main() -> None:
    """Print each model's error on the shortest IOI prompts, over the top heads and as many random ones."""
    for name in MODELS:
        scores, cells = [], []
        for dtype in ("float32", "bfloat16"):
            model = dl.load_model(name, dtype=dtype, precision="float32", answer_space=True)
            rows = prepare_prompts(model, dl.read_prompts(ROOT / "data/tasks/ioi.csv")).rows
            experiment = Experiment(model, sorted(rows, key=lambda row: len(row.clean))[:PROMPT_COUNT])
            sweep = build_sweep(experiment, "head")
            if not cells:
                order = np.argsort(-np.abs(experiment.estimate_effects(sweep).mean(axis=1)))
                indices = [
                    *order[:TOP_HEAD_COUNT],
                    *np.random.default_rng(0).choice(order[TOP_HEAD_COUNT:], TOP_HEAD_COUNT, replace=False),
                ]
                cells = [sweep.cells[index] for index in indices]
            scores.append(
                experiment.compute_effects(sweep, cells, mixed=False).mean(axis=1) / experiment.gaps.mean()
            )
        errors = np.abs(scores[1] - scores[0])
        summary = f"median {np.median(errors):.4f}, largest {errors.max():.4f}"
        print(f"{name}: largest score {np.abs(scores[0]).max():.3f}, error {summary}")


if __name__ == "__main__":
    main()
