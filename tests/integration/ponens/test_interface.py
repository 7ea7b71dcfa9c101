import sys

import pandas as pd
import pytest
import torch

import deduction_lab as dl

pytestmark = pytest.mark.xdist_group("encoder")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("encoder")


@pytest.fixture(scope="module")
def encoder(directory):
    return dl.train_encoder(layers=3, heads=4, level=2, seed=0, epochs=0.5, folder=directory, progress=False)


def test_the_scaled_recipe_solves_level_2_from_labels_alone(encoder):
    assert (encoder.run.recipe.aids, encoder.model.hint, encoder.result["solved"]) == ("none", None, True)
    problems = dl.generate_problems(level=2, count=1000, seed=5)
    assert ((encoder.predict(problems) > 0.5) == problems.label).mean() > 0.98


def test_a_stored_encoder_predicts_the_same(encoder, directory):
    texts = ["Sceynpybpzvscvz", "Smwomysjkqoggsq"]
    loaded = dl.load_encoder(str(directory))
    assert dl.predict(loaded, texts).equals(encoder.predict(texts))
    assert loaded.predict(texts[0]).item() == pytest.approx(encoder.predict(texts)[0])
    assert loaded.predict(pd.Series(texts, [7, 3])).index.tolist() == [7, 3]
    assert loaded.predict([]).empty


def test_training_shows_progress_and_leaves_the_callers_random_state(capsys, monkeypatch):
    dl.train_encoder(2, 2, width=12, epochs=0.001)
    assert not capsys.readouterr().err  # It is not a terminal.
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    before = torch.get_rng_state()
    with torch.no_grad():
        short = dl.train_encoder(2, 2, width=12, epochs=0.001)
    assert torch.get_rng_state().equal(before)
    assert (short.result["solved"], short.model.letters.shape[1]) == (False, 12)
    assert "validation=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda encoder, directory: encoder.predict(["Shexoehvbnrogwpgupvbw"]),
            "level-3 problem.*for level 2",
        ),
        (lambda encoder, directory: encoder.predict(["hello"]), "Malformed problem 'hello'"),
        (lambda encoder, directory: dl.load_encoder(directory / "absent"), "absent: not the directory"),
        (lambda encoder, directory: dl.train_encoder(folder=directory), "already holds a finished run"),
        (lambda encoder, directory: dl.train_encoder(widht=48), "widht.*did you mean `width`"),
        (lambda encoder, directory: dl.train_encoder(level=8), "level"),
    ],
)
def test_bad_input_is_named(encoder, directory, call, message):
    with pytest.raises(dl.InputError, match=message):
        call(encoder, directory)


def test_training_and_prediction_ignore_the_callers_torch_settings():
    def train_and_predict():
        return (
            dl.train_encoder(2, 2, width=12, epochs=0.001, progress=False).predict("Sceynpybpzvscvz").item()
        )

    expected = train_and_predict()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert train_and_predict() == expected
