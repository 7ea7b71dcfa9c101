"""python benchmarks/rounding.py [MODEL ...]: how far mixed precision moves heads' scores, and what the audit misses."""

import sys

import numpy as np
from patching import make_letter_prompts

import deduction_lab as dl
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.patching.screening import Effects, compute_audited_effects, compute_tolerance
from deduction_lab.patching.sweeps import build_sweep

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-160m"]
PROMPT_COUNT, SIZES, RESAMPLE_COUNT = 24, (24, 48, 90), 400


def measure_largest_error(effects: Effects, full: Effects, gap: float) -> float:
    """Return the largest score error of `effects` against the float32 effects `full` over `gap`, in tolerances."""
    return (np.abs((effects - full).mean(axis=1) / gap) / compute_tolerance(full.mean(axis=1) / gap)).max()


def measure_audited_error(
    mixed: Effects, full: Effects, gaps: np.ndarray, size: int, rng: np.random.Generator
) -> float:
    """Return `measure_largest_error` after the audit, on `size` prompts that `rng` resamples from `gaps`.

    The errors `mixed` − `full` get random signs, since two similar prompts still round differently.
    """
    indices = rng.integers(0, len(gaps), size)
    exact, gap = full[:, indices], gaps[indices].mean()
    rounded = exact + (mixed - full)[:, indices] * rng.choice([-1, 1], exact.shape)
    effects = compute_audited_effects(
        lambda cells, is_mixed: (rounded if is_mixed else exact)[cells], len(exact), gap
    )
    return measure_largest_error(effects, exact, gap)


def main() -> None:
    for name in sys.argv[1:] or MODELS:
        model = dl.load_model(name, precision="mixed", answer_space=True)
        experiment = Experiment(
            model, tokenize_all_rows(model.tokenizer, make_letter_prompts(model, 6 * PROMPT_COUNT)[::6])
        )
        sweep, gaps, errors = build_sweep(experiment, "head"), experiment.gaps, []
        mixed, full = (experiment.compute_effects(sweep, sweep.cells, is_mixed) for is_mixed in (True, False))
        for size in SIZES:
            rng = np.random.default_rng(0)
            errors += [measure_audited_error(mixed, full, gaps, size, rng) for _ in range(RESAMPLE_COUNT)]
        missed = f"{sum(error > 1 for error in errors)} of {len(errors)} resamples beyond it"
        before = measure_largest_error(mixed, full, gaps.mean())
        print(f"{name}: {before:.2f} of the tolerance before the audit; {missed}, largest {max(errors):.2f}")


if __name__ == "__main__":
    main()
