import gc
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import deduction_lab as dl
from deduction_lab.jobs.journal import Journal
from deduction_lab.patching import screening
from deduction_lab.patching.circuits import compute_ablation_curves
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.nodes import Head, Receiver
from deduction_lab.patching.rows import split_into_batches, tokenize_all_rows
from deduction_lab.patching.sweeps import build_sweep
from deduction_lab.storage.checkpoints import Checkpoint


def test_the_last_residual_cell_restores_the_clean_run(tiny_model, uneven_prompts):
    last = dl.patch(tiny_model("gpt2"), uneven_prompts, "residual").iloc[-1]
    assert list(last[["score", "low", "high"]]) == pytest.approx([1, 1, 1], abs=1e-3)


@pytest.mark.parametrize("site", ["head", "residual", "value"])
def test_batch_size_changes_no_score(tiny_model, lettered_prompts, site):
    models = [tiny_model("llama", batch_tokens=n) for n in (1, 20, 1000)]
    rows = tokenize_all_rows(models[0].tokenizer, lettered_prompts)
    assert [len(list(split_into_batches(rows, model.budget.batch))) for model in models] == [8, 3, 2]
    alone, *together = (dl.patch(model, lettered_prompts, site) for model in models)
    for table in together:
        pd.testing.assert_frame_equal(alone, table, atol=1e-4, rtol=1e-3)


def test_runs_that_do_not_fit_in_memory_are_recomputed(tiny_model, uneven_prompts, monkeypatch):
    model = tiny_model("gpt2")
    cached = dl.patch(model, uneven_prompts)
    monkeypatch.setattr(model, "budget", model.budget._replace(recorded=0))
    pd.testing.assert_frame_equal(dl.patch(model, uneven_prompts), cached)


@pytest.mark.parametrize("site", ["head", "residual"])
def test_screening_recomputes_the_largest_cells_and_marks_the_rest(
    tiny_model, uneven_prompts, monkeypatch, site
):
    monkeypatch.setattr(screening, "EXACT_CELL_COUNT", 4)
    model = tiny_model("gpt2")
    exact, screened = (dl.patch(model, uneven_prompts, site, method) for method in ("exact", "screened"))
    is_exact = screened["exact"]
    assert 4 <= is_exact.sum() < len(is_exact)
    np.testing.assert_allclose(screened["score"][is_exact], exact["score"][is_exact], atol=1e-3, rtol=3e-3)
    assert is_exact[exact["score"].abs().idxmax()]


def test_screened_paths_from_the_first_layer_are_exact(tiny_model, uneven_prompts, monkeypatch):
    monkeypatch.setattr(screening, "EXACT_CELL_COUNT", 1)
    paths = dl.patch(tiny_model("gpt2"), uneven_prompts, "path", "screened", "logits")
    assert paths.query("layer == 0")["exact"].all() and paths.query("layer > 0")["exact"].sum() <= 1


@pytest.mark.parametrize("site", ["head", "path"])
def test_a_sweeps_runs_are_freed_without_the_garbage_collector(tiny_model, uneven_prompts, site):
    model = tiny_model("gpt2")
    experiment = Experiment(model, tokenize_all_rows(model.tokenizer, uneven_prompts))
    gc.disable()
    try:
        experiment.compute_scores(
            build_sweep(experiment, site, None, Receiver(None) if site == "path" else None), "screened"
        )
        run = weakref.ref(experiment._run_cache[0])
        del experiment
        assert run() is None
    finally:
        gc.enable()


def test_a_curve_with_a_stride_passes_through_the_same_points(tiny_model, lettered_prompts):
    model, circuit = tiny_model("gpt2"), [Head(2, 1), Head(2, 0), Head(1, 3), Head(1, 1), Head(0, 2)]
    rows = tokenize_all_rows(model.tokenizer, lettered_prompts)
    stepwise, strided = (
        compute_ablation_curves(model, rows, {"c": circuit}, "mean", {"c": n}) for n in (1, 2)
    )
    assert list(strided["name"][:4]) == ["", "a2.h1 a2.h0", "a1.h3 a1.h1", "a0.h2"]
    expected = stepwise.query("step in (0, 2, 4, 5)").reset_index(drop=True)
    pd.testing.assert_frame_equal(strided.drop(columns="name"), expected.drop(columns="name"), atol=1e-5)


def test_the_audit_recomputes_cells_that_may_round_badly_though_the_first_did_not():
    float32 = np.outer(np.linspace(4, 2, 12), [1, -1] * 12)  # Large effects that cancel in the mean.
    rounded = float32 + np.where(np.arange(12) == 11, 0.002, 0)[:, None]
    audited = screening.compute_audited_effects(
        lambda cells, mixed: (rounded if mixed else float32)[cells], 12, gap=1
    )
    np.testing.assert_array_equal(audited, float32)


def test_a_model_records_whether_mixed_precision_was_used(tiny_model, lettered_prompts):
    available = replace(tiny_model("gpt2"), mixed_from_prompts=24, used_mixed_precision=False)
    for model, copies, expected in (
        (available, 1, False),
        (tiny_model("gpt_neox"), 3, False),
        (available, 3, True),
    ):
        dl.patch(model, pd.concat([lettered_prompts] * copies), metric="kl")
        dl.evaluate(model, lettered_prompts, ["1.1"])
        assert model.used_mixed_precision == expected


def test_screening_a_long_prompt_recomputes_few_cells_and_finds_the_largest(tiny_model):
    words = " ".join("ABCDEFGHIJ" * 6)
    prompts = pd.DataFrame(
        [(f"All {a} {words} {b} {words}", f"All {b} {words} {a} {words}", a, b) for a, b in ("KL", "MN")],
        columns=["clean", "corrupt", "answer", "wrong_answer"],
    )
    exact, screened = (
        dl.patch(tiny_model("llama"), prompts, "residual", m, metric="kl") for m in ("exact", "screened")
    )
    assert screened["exact"][exact["score"].abs().nlargest(16).index].all()
    assert (
        screened.query("layer == 0")["exact"].sum()
        <= 2 * screening.EXACT_CELL_COUNT
        < exact["position"].max()
    )


def test_a_users_metric_is_checked(tiny_model, uneven_prompts):
    model = tiny_model("gpt2")
    with pytest.raises(dl.InputError, match="one number for each of its"):
        dl.patch(model, uneven_prompts, metric=lambda logits: logits.mean())
    assert dl.patch(model, uneven_prompts, metric=lambda logits: logits[:, 7].detach())["exact"].all()
    with pytest.raises(dl.InputError, match="no gradient"):
        dl.patch(model, uneven_prompts, method="screened", metric=lambda logits: logits[:, 7].detach())


def test_a_mean_needs_four_prompts_of_one_length(tiny_model, lettered_prompts, caplog):
    model = tiny_model("gpt2")
    actual, expected = (dl.evaluate(model, lettered_prompts[:n], ["1.1"], "mean") for n in (7, 4))
    pd.testing.assert_frame_equal(actual, expected)
    assert actual.attrs["left_out"] == [5, 6, 7] and "Left out 3 of 7 prompts" in caplog.text
    with pytest.raises(dl.InputError, match="no length has so many"):
        dl.evaluate(model, lettered_prompts[:3], ["1.1"], "mean")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"site": "heads"}, "site must be one of head"),
        ({"method": "fast"}, "method must be one of exact"),
        ({"site": "path"}, "receiver"),
        ({"site": "path", "receiver": "9.9"}, "no head a9.h9"),
        ({"site": "path", "receiver": 1.1}, "string"),
        ({"site": "path", "receiver": "m1"}, "a receiver is"),
        ({"metric": "accuracy"}, "metric must be one of logit_diff"),
        ({"positions": [99]}, "no position 99"),
        ({"positions": ["verb"]}, "`positions` names `verb`"),
    ],
)
def test_bad_options_are_named(tiny_model, uneven_prompts, options, message):
    with pytest.raises(dl.InputError, match=message):
        dl.patch(tiny_model("gpt2"), uneven_prompts, **options)


@pytest.mark.parametrize("stop", range(1, 14, 3))
def test_an_interrupted_sweep_resumes_to_the_same_bytes(
    tiny_model, uneven_prompts, tmp_path, monkeypatch, stop
):
    model, run_batch = tiny_model("gpt2", precision="mixed"), Experiment._get_batch_runs

    def run_sweep(limit):
        calls = []

        def count_calls(self, index):
            if len(calls) == limit:
                raise KeyboardInterrupt
            calls.append(index)
            return run_batch(self, index)

        monkeypatch.setattr(Experiment, "_get_batch_runs", count_calls)
        monkeypatch.setattr(model, "monitor", Journal(Checkpoint(tmp_path / "checkpoint", "key", seconds=0)))
        return dl.patch(model, uneven_prompts, method="screened").to_parquet(), len(calls)

    expected, call_count = run_sweep(None)
    (tmp_path / "checkpoint").unlink()
    with pytest.raises(KeyboardInterrupt):
        run_sweep(stop)
    assert run_sweep(None) == (expected, call_count - stop)


@pytest.mark.parametrize("resumed_batch_tokens", [1, 20, 1000])
def test_a_checkpoint_survives_a_change_of_batch_size(
    tiny_model, lettered_prompts, tmp_path, monkeypatch, resumed_batch_tokens
):
    """A GPU's batch size follows its free memory. The ablation finishes, and the sweep is interrupted."""
    model, run_batch, run_rows = tiny_model("gpt2"), Experiment._get_batch_runs, []

    def run_analysis(batch_tokens, row_limit=None):
        def record_rows(self, index):
            if row_limit and len(run_rows) >= row_limit:
                raise KeyboardInterrupt
            run_rows.extend(self._batches[index])
            return run_batch(self, index)

        run_rows.clear()
        monkeypatch.setattr(Experiment, "_get_batch_runs", record_rows)
        monkeypatch.setattr(model, "budget", model.budget._replace(batch=batch_tokens))
        monkeypatch.setattr(model, "monitor", Journal(Checkpoint(tmp_path / "checkpoint", "key", seconds=0)))
        return [dl.evaluate(model, lettered_prompts, ["1.1"], "mean"), dl.patch(model, lettered_prompts)]

    expected = run_analysis(8)
    (tmp_path / "checkpoint").unlink()
    with pytest.raises(KeyboardInterrupt):
        run_analysis(
            8, row_limit=12
        )  # The unpatched runs of all eight rows, and the patches of the four short ones.
    for actual_table, expected_table in zip(run_analysis(resumed_batch_tokens), expected, strict=True):
        pd.testing.assert_frame_equal(actual_table, expected_table, atol=1e-4, rtol=1e-3)
    assert sorted(run_rows) == [4, 5, 6, 7]
