import pytest

from deduction_lab.config.settings import load_settings
from deduction_lab.studies.ponens.experiments.plan import Planner
from deduction_lab.studies.ponens.problems.generation import generate_splits
from deduction_lab.studies.ponens.problems.tokens import encode_problems


@pytest.fixture(scope="session")
def fast():
    return Planner(load_settings().ponens, "fast")


@pytest.fixture(scope="session")
def scaled():
    return Planner(load_settings().ponens, "scaled")


@pytest.fixture(scope="session")
def paper():
    return Planner(load_settings({"preset": "paper"}).ponens, "paper")


@pytest.fixture(scope="session")
def bert(paper):
    return paper.select_recipe("bert")


@pytest.fixture(scope="session")
def splits():
    problems = generate_splits(2, {"train": 2048, "validation": 256, "test": 256}, seed=0)
    return {name: encode_problems(split.text) for name, split in problems.items()}
