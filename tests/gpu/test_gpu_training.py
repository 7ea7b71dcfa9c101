import logging

import numpy as np
import pandas as pd
import pytest
import torch
from fake_gpu import DeviceMismatchError
from torch.utils._python_dispatch import TorchDispatchMode

from deduction_lab.config.settings import load_settings
from deduction_lab.storage import provenance
from deduction_lab.studies.ponens.experiments.ablation import measure_ablations
from deduction_lab.studies.ponens.experiments.attention import get_attention_patterns
from deduction_lab.studies.ponens.experiments.plan import Planner, make_changes
from deduction_lab.studies.ponens.model import acceleration
from deduction_lab.studies.ponens.model.batches import make_device_batch
from deduction_lab.studies.ponens.model.evaluation import compute_logits
from deduction_lab.studies.ponens.model.initialisation import make_initial_encoder
from deduction_lab.studies.ponens.model.multi_seed import train_together
from deduction_lab.studies.ponens.model.runs import CURVE, WEIGHTS, TrainingJob, load_encoder, train_run
from deduction_lab.studies.ponens.model.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
CPU, SETTINGS = torch.device("cpu"), load_settings().ponens
# Three intervals of four steps. A GPU replays a graph from the fourth step on.
SHORT = {"width": 24, "batch": 32, "epochs": 0.75, "check_steps": 4, "probe": 32}
VARIANTS = {
    "scaled": ("scaled", 3, {}),
    "one layer": ("fast", 1, {"optimiser": "sgd"}),
    "pruning": ("fast", 2, {"prune_share": 0.1, "optimiser": "adamw"}),
    "curriculum": ("fast", 2, {"loose": 0.5, "rising_steps": 5}),
}
RANDOM = {"dropout": 0.1, "resampled_letters": True}


def make_short_run(recipe, layers, overrides, seed=0, precision="float32"):
    return Planner(SETTINGS, recipe, precision).run(layers, 4, seed, make_changes(**SHORT | overrides))


def read_result_bytes(directory):
    return [(directory / name).read_bytes() for name in (WEIGHTS, CURVE)]


def assert_agrees_with_the_cpu(run, problems, directory, gpu_device, tolerance):
    """The CPU trains in float32. Logits are compared, as Adam makes noise of the weights that change nothing."""
    train_run(run, problems, directory / "gpu", gpu_device, 60)
    train_run(run.model_copy(update={"precision": "float32"}), problems, directory / "cpu", CPU, 60)
    actual, expected = (pd.read_parquet(directory / name / CURVE).train_loss for name in ("gpu", "cpu"))
    np.testing.assert_allclose(actual, expected, atol=tolerance)
    models = (
        load_encoder(directory / "gpu", gpu_device),
        load_encoder(directory / "cpu", CPU),
        make_initial_encoder(run),
    )
    actual, expected, untrained = (compute_logits(model, problems["test"]) for model in models)
    assert np.linalg.norm(actual - expected) < 10 * tolerance * np.linalg.norm(expected - untrained)


@pytest.mark.parametrize("variant", VARIANTS)
def test_training_agrees_with_the_cpu(gpu_device, problems, tmp_path, variant):
    assert_agrees_with_the_cpu(make_short_run(*VARIANTS[variant]), problems, tmp_path, gpu_device, 1e-3)


@pytest.mark.parametrize(("recipe", "layers"), [("scaled", 3), ("bert", 3), ("paper", 1)])
def test_a_recipes_own_width_in_bfloat16_agrees_with_the_cpu(
    real_gpu_device, problems, tmp_path, recipe, layers
):
    """At the paper's width the loss is compiled."""
    width = getattr(SETTINGS.recipes, recipe).width
    run = make_short_run(recipe, layers, {"width": width, "dropout": 0, "warmup_steps": 1}, precision="auto")
    assert_agrees_with_the_cpu(run, problems, tmp_path, real_gpu_device, 3e-2)


@pytest.mark.parametrize(
    "overrides", [RANDOM, {"prune_share": 0.1, "optimiser": "sgd"}], ids=["random", "pruning"]
)
def test_a_resumed_run_gives_the_same_bytes_as_an_uninterrupted_one(
    gpu_device, problems, tmp_path, caplog, overrides
):
    run = make_short_run("fast", 2, overrides)
    train_run(run, problems, tmp_path / "alone", gpu_device, 0)
    TrainingJob(run, problems, tmp_path / "stopped", gpu_device, 0).run_interval()
    with caplog.at_level(logging.INFO):
        train_run(run, problems, tmp_path / "stopped", gpu_device, 0)
    assert "resuming from step 4" in caplog.text
    assert read_result_bytes(tmp_path / "stopped") == read_result_bytes(tmp_path / "alone")


@pytest.mark.parametrize("overrides", [{}, RANDOM], ids=["concurrent", "sequential"])
def test_a_seeds_bytes_do_not_depend_on_the_other_seeds(gpu_device, problems, tmp_path, overrides):
    runs = [make_short_run("scaled", 2, overrides, seed, "auto") for seed in range(3)]
    jobs = [TrainingJob(run, problems, tmp_path / str(run.seed), gpu_device, 60) for run in runs]
    train_together(jobs)
    train_run(runs[1], problems, tmp_path / "alone", gpu_device, 60)
    assert [
        read_result_bytes(tmp_path / seed) == read_result_bytes(tmp_path / "alone") for seed in "012"
    ] == [False, True, False]


def test_a_run_is_stored_where_a_library_is_not_installed(gpu_device, problems, tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "_LIBRARIES", ("torch", "no-such-library"))
    train_run(make_short_run("scaled", 2, {}), problems, tmp_path, gpu_device, 60)
    libraries = provenance.read_json(tmp_path / provenance.PROVENANCE)["libraries"]
    assert list(libraries) == ["python", "torch"] and torch.__version__.startswith(libraries["torch"])


@pytest.mark.parametrize("layers", [1, 3])
def test_the_papers_loss_compiles_as_one_graph(problems, layers):
    """Here, so that `./check gpu` tries it with the GPU machine's version of torch."""
    run = make_short_run("paper", layers, {"dropout": 0}, precision="auto")
    trainer, batch = Trainer(run, problems, CPU), make_device_batch(problems["train"][:32], CPU)
    compiled = torch.compile(trainer.compute_loss, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(batch), trainer.compute_loss(batch))


def test_training_is_eager_where_compiling_fails(gpu_device, problems, monkeypatch, caplog):
    def raise_compile_error(*arguments, **keywords):
        raise RuntimeError("torch.compile is not supported on this Python")

    monkeypatch.setattr(torch, "compile", raise_compile_error)
    monkeypatch.setattr(acceleration, "_can_compile", acceleration._can_compile.__wrapped__)
    run = make_short_run("bert", 1, {"width": 512, "feedforward": 1, "dropout": 0, "epochs": 0.25})
    [actual], [expected] = (Trainer(run, problems, device).train() for device in (gpu_device, CPU))
    assert "training in eager mode" in caplog.text
    assert actual["train_loss"] == pytest.approx(expected["train_loss"], abs=1e-4)


def test_the_data_stays_on_the_device(gpu_device, problems):
    run, transferred_shapes = make_short_run("scaled", 2, {}), []

    class TransferRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and not result.is_cpu:
                transferred_shapes.extend(
                    x.shape for x in args if isinstance(x, torch.Tensor) and x.is_cpu and x.ndim
                )
            return result

    evaluations = Trainer(run, problems, gpu_device).train()
    next(evaluations)
    with TransferRecorder():
        assert len(list(evaluations)) == 2
        torch.zeros(7).to(gpu_device)
    assert transferred_shapes == [(7,)]


def test_a_step_never_waits_for_the_device(real_gpu_device, problems):
    run = make_short_run("fast", 3, RANDOM, precision="auto")
    trainer = Trainer(run, problems, real_gpu_device)
    next(trainer.train())
    trainer.train_step()
    before = trainer.model.readout.weight.clone()
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.train_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not trainer.model.readout.weight.equal(before)


def test_ablations_and_attention_agree_with_the_cpu(gpu_device, problems):
    actual, expected = (
        make_initial_encoder(make_short_run("fast", 2, {})).to(device) for device in (gpu_device, CPU)
    )
    tokens = problems["test"]
    pd.testing.assert_frame_equal(
        measure_ablations(actual, tokens), measure_ablations(expected, tokens), atol=1.5 / len(tokens)
    )
    np.testing.assert_allclose(
        get_attention_patterns(actual, tokens)[0], get_attention_patterns(expected, tokens)[0], atol=1e-4
    )


def test_injected_errors_in_a_step_are_caught(gpu_device, is_real_gpu, problems):
    if is_real_gpu:
        pytest.skip("a failed capture would corrupt the CUDA context for the other tests")
    run = make_short_run(*VARIANTS["pruning"])
    with_host_tensor, with_host_read = (Trainer(run, problems, gpu_device) for _ in range(2))
    with_host_tensor.pruner.masks[0] = with_host_tensor.pruner.masks[0].cpu()
    with_host_read.model.register_forward_hook(
        lambda model, inputs, prediction: print(prediction.logit[0].item())
    )
    for trainer, message in (with_host_tensor, "not on the device"), (with_host_read, "needs the host"):
        with pytest.raises(DeviceMismatchError, match=message):
            list(trainer.train())
