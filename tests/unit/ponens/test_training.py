import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from deduction_lab import InputError
from deduction_lab.studies.ponens.experiments.attention import get_attention_patterns
from deduction_lab.studies.ponens.experiments.plan import make_changes
from deduction_lab.studies.ponens.model.batches import BatchSampler
from deduction_lab.studies.ponens.model.evaluation import compute_accuracy
from deduction_lab.studies.ponens.model.initialisation import make_initial_encoder
from deduction_lab.studies.ponens.model.optimizers import StackedMuon
from deduction_lab.studies.ponens.model.runs import load_encoder, train_run
from deduction_lab.studies.ponens.model.schedule import Schedule
from deduction_lab.studies.ponens.model.trainer import Trainer
from deduction_lab.studies.ponens.problems.generation import generate_splits
from deduction_lab.studies.ponens.problems.tokens import encode_problems

CPU = torch.device("cpu")


def train_to_end(run, splits):
    trainer = Trainer(run, splits, CPU)
    return trainer, pd.DataFrame(trainer.train())


def test_the_fast_recipe_solves_level_2_and_stores_the_run(fast, tmp_path):
    problems = generate_splits(2, {"train": 200_000, "validation": 2000, "test": 2000}, seed=1)
    splits = {name: encode_problems(split.text) for name, split in problems.items()}
    train_run(fast.run(3, 4, 0, make_changes(epochs=1)), splits, tmp_path, CPU, checkpoint_seconds=1)
    assert {file.name for file in tmp_path.iterdir()} == {
        "weights.safetensors",
        "curve.parquet",
        "provenance.json",
    }
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1
    provenance = json.loads((tmp_path / "provenance.json").read_text())
    assert provenance["result"]["solved"]
    assert provenance["result"]["examples"] == pd.read_parquet(tmp_path / "curve.parquet").examples.max()
    assert (
        compute_accuracy(load_encoder(tmp_path, CPU), splits["test"])
        == provenance["result"]["test_accuracy"]
        > 0.98
    )
    (tmp_path / "provenance.json").write_text(json.dumps(provenance | {"format_version": 0}))
    with pytest.raises(InputError, match="format 0"):
        load_encoder(tmp_path, CPU)


def test_the_scaled_recipe_starts_by_matching_letters_and_by_averaging(scaled, splits):
    tokens = splits["test"][:32]
    model = make_initial_encoder(scaled.run(3, 4, 0))
    first, _, last = get_attention_patterns(model, tokens)
    same_letter = tokens[:, :, None] == tokens[:, None]
    assert (first[:, 0] * same_letter).sum(-1).mean() > 0.9
    np.testing.assert_allclose(last, 1 / 15, atol=1e-6)
    torch.testing.assert_close(
        model.letters @ model.letters.T, 64 * 0.3**2 * torch.eye(27), atol=1e-4, rtol=0
    )


def test_beside_muon_adam_uses_a_fraction_of_the_learning_rate(scaled, splits):
    run = scaled.run(2, 4, 0, make_changes(batch=8, problems=8, epochs=1))
    moved = train_to_end(run, splits)[0].model.readout.weight - make_initial_encoder(run).readout.weight
    assert moved.abs().max().item() == pytest.approx(
        run.recipe.learning_rate * run.recipe.adam_share, rel=1e-2
    )


def test_the_paper_recipe_is_the_papers(paper):
    recipe = paper.get_recipe(3, 4)
    assert (recipe.width, recipe.feedforward, recipe.dropout, recipe.batch, recipe.aids) == (
        768,
        4,
        0.1,
        2048,
        "none",
    )
    schedule = Schedule(recipe, paper.settings.problems.train)
    assert (schedule.epoch_steps, schedule.check_steps, schedule.steps) == (440, 440, 440_000)
    rates = [schedule.get_learning_rate(step) for step in (0, 219, 439, 220_220, 440_000)]
    assert rates == pytest.approx([1e-5 / 440, 5e-6, 1e-5, 5e-6, 0])


def test_the_paper_recipe_takes_real_steps(paper, splits):
    run = paper.run(2, 5, 0, make_changes(batch=16, problems=16, epochs=8))
    trainer, curve = train_to_end(run, {name: tokens[:16] for name, tokens in splits.items()})
    assert [type(optimiser) for optimiser in trainer.optimizers] == [torch.optim.Adam]
    assert curve.train_loss[-2:].mean() < curve.train_loss[:2].mean()
    for before, after in zip(
        make_initial_encoder(run).get_weight_matrices(), trainer.model.get_weight_matrices(), strict=True
    ):
        assert 0 < (after - before).abs().max() < 8e-5


def test_microbatches_give_the_gradient_of_the_whole_batch(fast, splits):
    run = fast.run(3, 4, 0, make_changes(batch=100)).model_copy(update={"precision": "float32"})
    whole, split = (Trainer(run, splits, CPU) for _ in range(2))
    split.microbatch_size = 32
    for trainer in (whole, split):
        trainer.train_step()
    torch.testing.assert_close(split.metric_sums, whole.metric_sums)
    for actual, expected in zip(split.model.parameters(), whole.model.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad)


def test_stacked_muon_matches_torchs():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(24, 24), (48, 24), (24, 48), (24, 24)]]
    actual, expected = ([matrix.clone() for matrix in start] for _ in range(2))
    optimizers = [
        StackedMuon(actual, torch.tensor(0.01), torch.float32),
        torch.optim.Muon(expected, lr=0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(5):
        for actual_matrix, expected_matrix in zip(actual, expected, strict=True):
            actual_matrix.grad = expected_matrix.grad = torch.randn_like(actual_matrix)
        for optimiser in optimizers:
            optimiser.step()
    for first, actual_matrix, expected_matrix in zip(start, actual, expected, strict=True):
        assert (actual_matrix - expected_matrix).norm() < 0.05 * (expected_matrix - first).norm()


@pytest.mark.parametrize("optimiser", ["muon", "adam", "adamw", "sgd"])
def test_pruned_weights_stay_zero(fast, splits, optimiser):
    run = fast.run(
        2, 2, 0, make_changes(width=12, optimiser=optimiser, prune_share=0.2, check_steps=3, epochs=10)
    )
    trainer, was_pruned, counts = Trainer(run, splits, CPU), False, []
    for evaluation in trainer.train():
        zero = torch.cat([matrix.flatten() for matrix in trainer.model.get_weight_matrices()]) == 0
        if counts:  # Queries and keys start with zeros of their own.
            assert (zero | was_pruned).equal(zero)
            assert (~zero).sum() == evaluation["active_weights"]
            was_pruned = zero
        counts.append(evaluation["active_weights"] / len(zero))
    assert counts == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0], abs=1e-3)


def test_an_epoch_shows_every_problem_once(fast, splits):
    schedule = Schedule(fast.get_recipe(3, 4).apply_changes(make_changes(problems=256)), 2048)
    seen = torch.cat(
        [batch.tokens for batch in BatchSampler(splits["train"], schedule, 0, CPU).iterate_batches(0, 4)]
    )
    epochs = [list(map(bytes, part.numpy())) for part in seen.split(256)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(map(bytes, splits["train"][:256]))
    assert epochs[0] != epochs[1]


def test_generated_problems_rise_in_level_and_respect_a_held_out_letter(fast):
    tokens = encode_problems(generate_splits(3, {"train": 2000}, 0)["train"].text)
    tokens = tokens[(tokens != 15).all(axis=1)]
    schedule = Schedule(
        fast.get_recipe(3, 4).apply_changes(make_changes(loose=0.5, rising_steps=2)), len(tokens)
    )
    batches = [
        next(BatchSampler(tokens, schedule, 0, CPU).iterate_batches(step, step + 1)) for step in range(6)
    ]
    assert [batch.tokens.shape[1] for batch in batches] == [9, 9, 15, 15, 21, 21]
    assert not any((batch.tokens == 15).any() for batch in batches)


@pytest.mark.parametrize("check_steps", [1, 2, 3, 10])
def test_a_curriculum_rises_on_time_whatever_the_evaluation_interval(fast, check_steps):
    tokens = encode_problems(generate_splits(4, {"train": 96}, 0)["train"].text)
    change = make_changes(width=12, batch=8, rising_steps=2, epochs=1, check_steps=check_steps)
    run, lengths = fast.run(2, 2, 0, change, level=4), []
    trainer = Trainer(run, {"train": tokens, "validation": tokens}, CPU)
    trainer.model.register_forward_pre_hook(
        lambda model, inputs: lengths.append(inputs[0].shape[1]) if model.training else None
    )
    list(trainer.train())
    assert lengths == [9, 9, 15, 15, 21, 21] + [27] * 6


def test_resampled_letters_are_never_learnt(fast, splits):
    run = fast.run(2, 4, 0, make_changes(resampled_letters=True, epochs=0.2))
    before, after = make_initial_encoder(run).letters, train_to_end(run, splits)[0].model.letters
    assert (before != after).any(dim=1).tolist() == [False] * 26 + [True]


@pytest.mark.parametrize("layers", [1, 3])
def test_a_step_reads_no_value_on_the_host(fast, splits, layers):
    run = fast.run(layers, 4, 0, make_changes(batch=8, resampled_letters=True, prune_share=0.1))
    trainer, called = Trainer(run, splits, CPU), set()
    trainer.train_step()

    class OperationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            called.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    with OperationRecorder():
        trainer.train_step()
    assert "_fused_adam_" in called
    assert not called & {"_local_scalar_dense", "nonzero", "masked_select", "index"}
